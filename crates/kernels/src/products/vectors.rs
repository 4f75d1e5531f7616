//! Products of one vector with a matrix that is read where it lies. For so little work, packing would cost the most.

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

use crate::runtime::array::Array;

/// One of the matrices in the last two axes of an array.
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

    pub fn new(x: &'a Array, start: usize) -> Self {
        assert!(Self::can_read(x));
        Self { storage: &x.storage()[start..], stride: x.strides()[x.rank() - 2] as usize, width: x.width() }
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
        let ops = isa.f32();
        let (whole, rest) = self.vector.split_at(self.vector.len() / ops.len() * ops.len());
        for (number, out) in self.out.iter_mut().enumerate() {
            let (row, mut sums) = (self.matrix.row(number), ops.zero());
            for (a, b) in whole.chunks_exact(ops.len()).zip(row.chunks_exact(ops.len())) {
                sums = ops.mul_add(ops.load(a), ops.load(b), sums);
            }
            *out = ops.sum(sums) + rest.iter().zip(&row[whole.len()..]).map(|(a, b)| a * b).sum::<f32>();
        }
    }
}

/// Sets `out` to the sum of the rows, each times its weight.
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
                ops.store(sum, out);
            }
        }
        for (column, out) in (whole.len()..).zip(rest) {
            *out = weights.iter().enumerate().map(|(number, weight)| weight * matrix.row(number)[column]).sum();
        }
    }
}
