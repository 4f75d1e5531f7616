//! Products of one vector with a matrix that is read where it lies. For so little work, packing would cost the most.

use std::ops::Range;

use burn::tensor::DType;
use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

use crate::runtime::array::Array;
use crate::runtime::halves::widen_rows;
use crate::runtime::lanes::load;

/// Rows of f32.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    storage: &'a [f32],
    stride: usize,
    width: usize,
}

impl<'a> Matrix<'a> {
    /// Whether the array's rows are dense and in order.
    pub fn can_read(x: &Array) -> bool {
        matches!(x.strides(), &[.., stride, 1] if stride >= 0)
    }

    /// Some rows of the matrix in the last two axes that begins at `start`. Narrow ones are widened in `spare`.
    pub fn new(x: &'a Array, start: usize, rows: Range<usize>, spare: &'a mut Vec<f32>) -> Self {
        assert!(Self::can_read(x));
        let (stride, width) = (x.strides()[x.rank() - 2] as usize, x.width());
        if x.0.dtype() == DType::F32 {
            return Self { storage: &x.storage()[start + rows.start * stride..], stride, width };
        }
        spare.resize(rows.len() * width, 0.0);
        widen_rows(x, start + rows.start * stride, spare);
        Self { storage: spare, stride: width, width }
    }

    #[inline(always)]
    fn row(&self, number: usize) -> &'a [f32] {
        &self.storage[number * self.stride..][..self.width]
    }
}

/// Sets each element of `out` to the dot product of `vector` with one row.
pub struct Dots<'a> {
    pub vector: &'a [f32],
    pub matrix: Matrix<'a>,
    pub out: &'a mut [f32],
}

impl SimdOp for Dots<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        const ROWS: usize = 4; // whose sums grow side by side
        let (ops, Self { vector, matrix, out }) = (isa.f32(), self);
        let (lanes, count) = (ops.len(), out.len());
        assert_eq!(vector.len(), matrix.width);
        for (first, out) in (0..).step_by(ROWS).zip(out.chunks_mut(ROWS)) {
            let (mut rows, mut sums) = ([vector.as_ptr(); ROWS], [ops.zero(); ROWS]);
            for (k, row) in rows.iter_mut().enumerate() {
                *row = matrix.row((first + k).min(count - 1)).as_ptr();
            }
            for column in (0..vector.len()).step_by(lanes) {
                // SAFETY: the vector and the rows have this many floats left.
                unsafe {
                    let left = vector.len() - column;
                    let x = load(isa, vector.as_ptr().add(column), left);
                    for (sum, row) in sums.iter_mut().zip(rows) {
                        *sum = ops.mul_add(x, load(isa, row.add(column), left), *sum);
                    }
                }
            }
            for (out, sum) in out.iter_mut().zip(sums) {
                *out = ops.sum(sum);
            }
        }
    }
}

/// Adds to `out` the rows, each times its weight.
pub struct WeightedSum<'a> {
    pub weights: &'a [f32],
    pub matrix: Matrix<'a>,
    pub out: &'a mut [f32],
}

impl SimdOp for WeightedSum<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        const VECTORS: usize = 8; // that are summed in registers
        let (ops, Self { weights, matrix, out }) = (isa.f32(), self);
        let (whole, rest) = out.split_at_mut(out.len() - out.len() % ops.len());
        for (first, out) in (0..).step_by(VECTORS * ops.len()).zip(whole.chunks_mut(VECTORS * ops.len())) {
            let (count, mut sums) = (out.len() / ops.len(), [ops.zero(); VECTORS]);
            for (number, &weight) in weights.iter().enumerate() {
                let row = &matrix.row(number)[first..][..out.len()];
                for (k, sum) in sums.iter_mut().enumerate().filter(|(k, _)| *k < count) {
                    // SAFETY: the row has `count` vectors.
                    *sum =
                        ops.mul_add(ops.splat(weight), unsafe { ops.load_ptr(row.as_ptr().add(k * ops.len())) }, *sum);
                }
            }
            for (sum, out) in sums.into_iter().zip(out.chunks_exact_mut(ops.len())) {
                ops.store(ops.add(sum, ops.load(out)), out);
            }
        }
        for (column, out) in (whole.len()..).zip(rest) {
            *out += weights.iter().enumerate().map(|(number, weight)| weight * matrix.row(number)[column]).sum::<f32>();
        }
    }
}
