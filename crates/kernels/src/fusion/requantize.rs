//! Ends a chain in bytes, and computes as few floats on the way as it can.

use std::rc::Rc;

use rten_simd::ops::{BitOps, FloatOps, NumOps, ToFloat};
use rten_simd::{Isa, SimdOp};

use crate::fusion::program::{Binary, Unary};
use crate::fusion::rounding::{Requantization, Rounding};
use crate::fusion::term::{Kind, Term};
use crate::runtime::array::{Array, permuted};
use crate::runtime::levels::{self, Grid, Levels};
use crate::runtime::threads::GRAIN;

/// The levels of `term / divisor`, where the divisor is positive.
pub fn quantize(term: Rc<Term>, divisor: f32, rounding: Rounding) -> Array {
    let (rest, by, limited) = peeled(&term, divisor, rounding);
    let shortcut = [unchanged, from_sums, added].iter().find_map(|shortcut| shortcut(rest, by, limited));
    shortcut.unwrap_or_else(|| term.evaluate_rounded(divisor, rounding))
}

/// Moves a last division, and limits before it, into the rounding.
fn peeled(mut term: &Term, mut divisor: f32, mut rounding: Rounding) -> (&Term, f32, Rounding) {
    if let Kind::Unary(Unary::Over(number), x) = &term.kind
        && (divisor == 1.0 && number.is_normal() && *number > 0.0)
    {
        (term, divisor) = (x, *number);
    }
    if let Kind::Unary(Unary::Clamp(low, high), x) = &term.kind
        && low <= high
    {
        (term, rounding) = (x, rounding.within(low / divisor, high / divisor));
    }
    (term, divisor, rounding)
}

/// What was only moved or pooled is often quantised again as it was.
fn unchanged(term: &Term, divisor: f32, Rounding { grid, low, high }: Rounding) -> Option<Array> {
    let is_exact = divisor.is_normal() && (255.0 * divisor).is_finite() && high - low == 255.0;
    let x = term.levels().filter(|x| is_exact && x.grid == Grid { step: divisor, zero: grid.zero })?;
    Some(x.with_step(grid.step).array)
}

/// An integer layer gives bytes itself, also after a bias and a scale.
fn from_sums(mut term: &Term, divisor: f32, rounding: Rounding) -> Option<Array> {
    let (shape, mut shifts, mut factors, mut factor) = (&term.shape, None, None, 1.0);
    match &term.kind {
        Kind::Unary(Unary::Affine(a, b), x) if *b == 0.0 => (term, factor) = (x, *a),
        Kind::Binary(Binary::Mul, x, y) => (term, factors) = (x, Some(y)),
        _ => {}
    }
    if let Kind::Binary(Binary::Add, x, y) = &term.kind {
        (term, shifts) = (x, Some(y));
    }
    let Kind::Layer(order, _, Some(fill)) = &term.kind else { return None };
    let channels = |term: Option<&Rc<Term>>, usual| term.map_or(Some(vec![usual]), |term| along(term, order));
    let (shifts, mut factors) = (channels(shifts, 0.0)?, channels(factors, factor)?);
    factors.iter_mut().for_each(|factor| *factor /= divisor);
    (term.shape == *shape && factors.iter().all(|factor| factor.is_finite())).then(|| {
        let requantization = Requantization { shifts: &shifts, factors: &factors, rounding };
        Levels::new(&permuted(shape, order), rounding.grid, |out| fill(out, &requantization)).array.unpermute(order)
    })
}

/// The values of a term that varies at most along the last axis in this order.
fn along(term: &Rc<Term>, order: &[usize]) -> Option<Vec<f32>> {
    let is_vector = order[..order.len() - 1].iter().all(|&axis| term.shape[axis] == 1);
    is_vector.then(|| term.clone().evaluate().contiguous().values().to_vec())
}

/// The sum of two arrays of levels that lie alike, as at the end of a residual block.
fn added(term: &Term, divisor: f32, rounding: Rounding) -> Option<Array> {
    let Kind::Binary(Binary::Add, a, b) = &term.kind else { return None };
    let (a, b) = (a.levels()?, b.levels().filter(|_| a.shape == b.shape)?);
    let order = a.array.order();
    let terms = [a, b].map(|x| x.permute(&order));
    terms.iter().all(|x| x.array.0.is_contiguous()).then(|| {
        let add = |first: usize, out: &mut [u8]| Sum { terms: &terms, first, divisor, rounding, out }.dispatch();
        let sum =
            Levels::new(terms[0].array.shape(), rounding.grid, |out| levels::for_each_chunk(out, 2 * GRAIN, &add));
        sum.array.unpermute(&order)
    })
}

struct Sum<'a> {
    terms: &'a [Levels; 2],
    first: usize,
    divisor: f32,
    rounding: Rounding,
    out: &'a mut [u8],
}

impl SimdOp for Sum<'_> {
    type Output = ();

    #[inline(always)]
    #[allow(clippy::needless_range_loop)] // indices keep the vectors in registers
    fn eval<I: Isa>(self, isa: I) {
        let (floats, words, size) = (isa.f32(), isa.i32(), isa.u8().len());
        let grids = self.terms.each_ref().map(|x| x.grid);
        let [a, b] = self.terms.each_ref().map(|x| x.bytes()[self.first..].chunks_exact(size));
        for (out, (a, b)) in self.out.chunks_mut(size).zip(a.zip(b)) {
            let (mut sums, mut values) = ([floats.zero(); 4], [floats.zero(); 2]);
            for v in 0..4 {
                for k in 0..2 {
                    // SAFETY: a chunk has a byte for each lane of four vectors.
                    let bytes = unsafe { levels::widened(isa, [a, b][k].as_ptr().add(v * floats.len())) };
                    let steps = words.to_float(words.sub(bytes, words.splat(grids[k].zero.into())));
                    values[k] = floats.mul(steps, floats.splat(grids[k].step));
                }
                sums[v] = floats.div(floats.add(values[0], values[1]), floats.splat(self.divisor));
            }
            self.rounding.write(isa, sums, out);
        }
    }
}
