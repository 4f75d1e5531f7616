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
    fn eval<I: Isa>(self, _: I) {
        self.out.fill(0.0);
        for (number, weight) in self.weights.iter().enumerate() {
            for (out, value) in self.out.iter_mut().zip(self.matrix.row(number)) {
                *out += weight * value;
            }
        }
    }
}
