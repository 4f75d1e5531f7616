//! A chain of element-wise steps. It runs on a few elements at a time, which stay in the cache.

use std::cell::Cell;

use rten_simd::ops::{BitOps, FloatOps, NumOps};
use rten_simd::{Isa, Simd, SimdOp, SimdUnaryOp};
use rten_vecmath as math;

use crate::runtime::array::Array;
use crate::runtime::levels::Levels;
use crate::runtime::memory::Buffer;
use crate::runtime::strided::Reader;

const CHUNK: usize = 512; // elements

#[derive(Clone, Copy)]
pub enum Unary {
    /// `x * a + b`, with one rounding; so only where `a` is 1 or -1, or `b` is 0.
    Affine(f32, f32),
    Over(f32),
    Clamp(f32, f32),
    LeakyRelu(f32),
    Abs,
    Cos,
    Erf,
    Exp,
    Gelu,
    GeluTanh,
    HardSwish,
    Log,
    Recip,
    Round,
    Sigmoid,
    Silu,
    Sin,
    Sqrt,
    Square,
    Tanh,
}

#[derive(Clone, Copy)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    Div,
}

/// Operands are earlier steps, by their number.
#[derive(Clone, Copy)]
pub enum Step {
    /// What the output holds when the program starts.
    Output,
    Input(usize),
    Unary(Unary, usize),
    Binary(Binary, usize, usize),
}

pub struct Program<'a> {
    steps: &'a [Step],
    inputs: Vec<Input<'a>>,
}

enum Input<'a> {
    Floats(Reader<'a>),
    /// Contiguous.
    Bytes(Levels),
}

impl<'a> Input<'a> {
    fn new(x: &'a Array) -> Self {
        Levels::of(x)
            .filter(|_| x.0.is_contiguous())
            .map_or_else(|| Self::Floats(Reader::new(x.strided())), Self::Bytes)
    }

    /// As many elements from `first` on as `spare` has, there or in place.
    #[inline(always)]
    fn read<'b>(&'b self, first: usize, spare: &'b mut [f32]) -> &'b [f32] {
        match self {
            Self::Floats(reader) => reader.read(first, spare),
            Self::Bytes(levels) => {
                levels.grid.decode(&levels.bytes()[first..], spare);
                spare
            }
        }
    }
}

impl<'a> Program<'a> {
    /// The inputs have the output's shape. The last step gives the output.
    pub fn new(steps: &'a [Step], inputs: &'a [Array]) -> Self {
        Self { steps, inputs: inputs.iter().map(Input::new).collect() }
    }

    /// The elements from number `first` on of a chain without a layer, in `spare` or in place.
    pub fn values<'b>(&'b self, first: usize, spare: &'b mut [f32]) -> &'b [f32] {
        if let [Step::Input(k)] = *self.steps {
            return self.inputs[k].read(first, spare);
        }
        self.run(first, spare);
        spare
    }

    /// Computes the output's elements from number `first` on.
    pub fn run(&self, first: usize, out: &mut [f32]) {
        thread_local!(static REGISTERS: Cell<Option<(Buffer, Vec<*const f32>)>> = const { Cell::new(None) });
        if self.steps.len() > 1 {
            let needed = self.steps.len() * CHUNK;
            let kept = REGISTERS.take().filter(|(registers, _)| registers.len() >= needed);
            let (mut registers, mut values) = kept.unwrap_or_else(|| (Buffer::new(needed), Vec::new()));
            Run { program: self, first, out, registers: &mut registers, values: &mut values }.dispatch();
            REGISTERS.set(Some((registers, values)));
        }
    }
}

struct Run<'a> {
    program: &'a Program<'a>,
    first: usize,
    out: &'a mut [f32],
    registers: &'a mut [f32],
    values: &'a mut Vec<*const f32>, // where each step so far has its result
}

impl SimdOp for Run<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let Self { program: Program { steps, inputs }, values, .. } = self;
        for (first, out) in (self.first..).step_by(CHUNK).zip(self.out.chunks_mut(CHUNK)) {
            let (len, out) = (out.len(), out.as_mut_ptr());
            values.clear();
            for (step, register) in steps.iter().zip(self.registers.chunks_exact_mut(CHUNK)) {
                let to = if values.len() + 1 == steps.len() { out } else { register.as_mut_ptr() };
                values.push(match *step {
                    Step::Output => out,
                    Step::Input(k) => inputs[k].read(first, &mut register[..len])[..len].as_ptr(),
                    // SAFETY: `to` and every earlier value point to `len` floats: of `out`, a register or an input.
                    Step::Unary(op, x) => unsafe { unary(isa, op, Pass([values[x]; 2], to, len)) },
                    // SAFETY: as above.
                    Step::Binary(op, a, b) => unsafe { binary(isa, op, Pass([values[a], values[b]], to, len)) },
                });
            }
        }
    }
}

/// Two operands, the result, which may be one of them, and the length of each.
struct Pass([*const f32; 2], *mut f32, usize);

/// Writes `$result` for each vector of a pass. A closure would not get the vector instructions.
macro_rules! each {
    ($ops:ident, $pass:ident, |$a:pat_param, $b:pat_param| $result:expr) => {{
        let (Pass([a, b], to, len), mut k) = ($pass, 0);
        // SAFETY: the caller vouches for `len` floats, and the mask keeps the last vector inside them.
        unsafe {
            while k + $ops.len() <= len {
                let ($a, $b) = ($ops.load_ptr(a.add(k)), $ops.load_ptr(b.add(k)));
                $ops.store_ptr($result, to.add(k));
                k += $ops.len();
            }
            if k < len {
                let mask = $ops.first_n_mask(len - k);
                let ($a, $b) = ($ops.load_ptr_mask(a.add(k), mask), $ops.load_ptr_mask(b.add(k), mask));
                $ops.store_ptr_mask($result, to.add(k), mask);
            }
        }
        to.cast_const()
    }};
}

/// # Safety
/// Each pointer of the pass must have its length of floats, and nothing else may touch the result.
#[inline(always)]
unsafe fn binary<I: Isa>(isa: I, op: Binary, pass: Pass) -> *const f32 {
    let ops = isa.f32();
    match op {
        Binary::Add => each!(ops, pass, |a, b| ops.add(a, b)),
        Binary::Sub => each!(ops, pass, |a, b| ops.sub(a, b)),
        Binary::Mul => each!(ops, pass, |a, b| ops.mul(a, b)),
        Binary::Div => each!(ops, pass, |a, b| ops.div(a, b)),
    }
}

/// # Safety
/// As for [`binary`].
#[inline(always)]
unsafe fn unary<I: Isa>(isa: I, op: Unary, pass: Pass) -> *const f32 {
    let ops = isa.f32();
    macro_rules! map {
        (|$x:ident| $result:expr) => {
            each!(ops, pass, |$x, _| $result)
        };
        ($function:expr) => {
            map!(|x| $function.eval(isa, x))
        };
    }
    match op {
        Unary::Affine(a, b) => map!(|x| ops.mul_add(x, ops.splat(a), ops.splat(b))),
        Unary::Over(divisor) => map!(|x| ops.div(x, ops.splat(divisor))),
        Unary::Clamp(low, high) => map!(|x| clamp(isa, x, low, high)),
        Unary::LeakyRelu(alpha) => map!(|x| ops.select(ops.mul(x, ops.splat(alpha)), x, ops.lt(x, ops.zero()))),
        Unary::Abs => map!(|x| ops.abs(x)),
        Unary::Cos => map!(math::Cos::new()),
        Unary::Erf => map!(math::Erf {}),
        Unary::Exp => map!(math::Exp {}),
        Unary::Gelu => map!(math::Gelu {}),
        Unary::GeluTanh => map!(math::ApproxGelu {}),
        Unary::HardSwish => {
            map!(|x| ops.mul(x, clamp(isa, ops.mul_add(x, ops.splat(1.0 / 6.0), ops.splat(0.5)), 0.0, 1.0)))
        }
        Unary::Log => map!(math::Ln::default()),
        Unary::Recip => map!(|x| ops.div(ops.one(), x)),
        Unary::Round => map!(|x| ops.round_ties_even(x)),
        Unary::Sigmoid => map!(math::Sigmoid {}),
        Unary::Silu => map!(math::Silu {}),
        Unary::Sin => map!(math::Sin::new()),
        Unary::Sqrt => map!(|x| sqrt(isa, x)),
        Unary::Square => map!(|x| ops.mul(x, x)),
        Unary::Tanh => map!(math::Tanh {}),
    }
}

/// `min` and `max` give their second operand where one is NaN, so a NaN stays.
#[inline(always)]
fn clamp<I: Isa>(isa: I, x: I::F32, low: f32, high: f32) -> I::F32 {
    let ops = isa.f32();
    ops.min(ops.splat(high), ops.max(ops.splat(low), x))
}

#[inline(always)]
fn sqrt<I: Isa>(isa: I, x: I::F32) -> I::F32 {
    let mut lanes = x.to_array();
    for k in 0..isa.f32().len() {
        lanes[k] = lanes[k].sqrt();
    }
    isa.f32().load(lanes.as_ref())
}
