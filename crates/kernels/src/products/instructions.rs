//! The dot products of processors that have no instruction for them.

use rten_simd::{Isa, SimdOp};

use crate::products::dot::{DotOp, Shifts};

/// Runs `op` with the best instructions that the processor has.
pub fn dispatch<Op: DotOp>(op: Op) -> Op::Output {
    WithShifts(op).dispatch()
}

struct WithShifts<Op>(Op);

impl<Op: DotOp> SimdOp for WithShifts<Op> {
    type Output = Op::Output;

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) -> Op::Output {
        self.0.eval(Shifts(isa))
    }
}
