//! Linear layers with weights of 4 bits.

use std::mem::MaybeUninit;

use burn::backend::flex::FlexTensor;
use burn::tensor::{FloatDType, Int, Tensor};
use rten_gemm::{BlockQuantizedGemm, BlockQuantizedMatrix, GemmExecutor, GemmInputA, GemmInputB, GemmOptions};
use rten_tensor::{Contiguous, NdTensorView};

use crate::fusion::lazy::{Lazy, lazy};
use crate::products::linear::burn_linear;
use crate::runtime::array::{Array, integers};

/// A linear layer with weights `[outputs, blocks, bytes]` of 4 bits, the lower half of a byte first. Each
/// block has a scale, and a step that is 0: by default 8.
pub fn packed_linear<const D: usize>(
    x: Tensor<D>,
    weight: Tensor<3, Int>,
    scales: Tensor<2>,
    zeros: Option<Tensor<2>>,
    bias: Option<Tensor<1>>,
) -> Lazy<D> {
    let ([outputs, blocks, bytes], mut shape) = (weight.dims(), x.dims());
    let fast = || block_product(Array::of(&x)?, &integers(&weight)?.to_contiguous(), Array::of(&scales)?);
    let Some(product) = fast() else {
        let halves = vec![weight.clone().bitwise_and_scalar(15), weight.bitwise_right_shift_scalar(4)];
        let steps = Tensor::stack::<4>(halves, 3).reshape([outputs, blocks, 2 * bytes]).cast(FloatDType::F32);
        let steps = steps - zeros.unwrap_or_else(|| scales.full_like(8)).unsqueeze_dim(2);
        let rows = (steps * scales.unsqueeze_dim(2)).flatten::<2>(1, 2).slice_dim(1, ..shape[D - 1]);
        return lazy(burn_linear(x, rows.transpose(), bias));
    };
    let mut y = lazy(product.into_tensor());
    if let Some(zeros) = zeros {
        // The product took 8 for every zero; the difference weighs on the sum of each block's inputs.
        shape[D - 1] = blocks;
        let sums = x.reshape([-1, 2 * bytes as i64]).sum_dim(1).reshape(shape);
        y = y - burn_linear(sums, ((lazy(zeros) - 8.0) * scales).eval().transpose(), None);
    }
    bias.into_iter().fold(y, |y, bias| y + bias.unsqueeze())
}

fn block_product(x: Array, weight: &FlexTensor, scales: Array) -> Option<Array> {
    let ([outputs, blocks, bytes], x, scales) = (weight.layout().shape().dims(), x.contiguous(), scales.contiguous());
    (x.width() == 2 * blocks * bytes && scales.shape() == [outputs, blocks]).then_some(())?;
    let steps = Contiguous::new(NdTensorView::from_data([outputs, blocks, bytes], weight.as_slice::<u8>()?))?;
    let scales = Contiguous::new(NdTensorView::from_data([outputs, blocks], scales.values()))?;
    let (matrix, rows) = (BlockQuantizedMatrix::new(steps, scales, 4).ok()?, x.len() / x.width());
    let mut done = false;
    let result = Array::new(&x.shape_with_width(outputs), |out| {
        done = if rows == 1 {
            // SAFETY: the product writes only initialised floats.
            let out = unsafe { &mut *(out as *mut [f32] as *mut [MaybeUninit<f32>]) };
            BlockQuantizedGemm::new()
                .batched_gemm_uninit(out, NdTensorView::from_data([1, 1, x.width()], x.values()), matrix)
                .is_ok()
        } else {
            let a = GemmInputA::Unpacked(NdTensorView::from_data([rows, x.width()], x.values()));
            GemmExecutor::<f32>::new().gemm(out, a, GemmInputB::BlockQuantized(matrix), GemmOptions::default()).is_ok()
        }
    });
    done.then_some(result)
}
