//! Sizes that would wrap around end in a panic, and not in a read outside the buffer.

use burn::prelude::*;
use burn::tensor::ops::{ConvOptions, ConvTransposeOptions, MaxPoolOptions};
use pyburnonnx_kernels::{self as kernels, lazy};

use crate::assert_close;

/// Its square wraps to 0.
const ROOT: usize = 1 << (usize::BITS / 2);
/// Three times this wraps to 2.
const THIRD: usize = usize::MAX / 3 + 1;

/// One number, repeated without taking memory.
fn repeated<const D: usize>(shape: [usize; D]) -> Tensor<D> {
    Tensor::<D>::ones([1; D], &Device::default()).expand(shape)
}

fn convolve(outputs: usize, stride: usize, padding: (usize, usize), dilation: usize) -> Tensor<3> {
    let options = ConvOptions::new_with_padding([stride], [padding], [dilation], 1);
    kernels::conv1d(repeated([1, 1, 8]), repeated([outputs, 1, 4]), None, options).eval()
}

macro_rules! too_large {
    ($($name:ident, $call:expr;)*) => {$(
        #[test]
        #[should_panic = "a size is too large"]
        fn $name() {
            let _ = $call;
        }
    )*};
}

too_large! {
    dilation_of_a_pool, kernels::max_pool1d(repeated([1, 1, 8]), MaxPoolOptions::new([4]).with_dilation([THIRD])).eval();
    dilation_of_a_depthwise_convolution, convolve(1, 1, (0, 0), THIRD);
    dilation_of_a_convolution, convolve(2, 1, (0, 0), THIRD);
    padding, convolve(2, 1, (usize::MAX, 2), 1);
    transposed_stride, kernels::conv_transpose1d(
        repeated([1, 1, 4]), repeated([1, 1, 2]), None, ConvTransposeOptions::new([THIRD], [0], [0], [1], 1)
    );
    broadcast_result, (lazy(repeated([ROOT, 1])) + repeated([1, ROOT])).eval();
    packed_weight, kernels::linear(repeated([1, ROOT / 4 * ROOT]), repeated([ROOT / 4 * ROOT, 1]), None);
    batch_of_products, kernels::matmul(repeated([ROOT, 1, 1, 1]), repeated([1, ROOT, 1, 1]));
    joined, kernels::cat(vec![repeated([ROOT / 4 * ROOT]); 4], 0);
    upsampled, kernels::upsample(repeated([1; 4]), [ROOT; 2]);
    reshaped, kernels::reshape(repeated([2]), [3, THIRD]);
}

#[test]
fn a_stride_beyond_the_image_gives_one_window() {
    for outputs in [1, 2] {
        assert_close(convolve(outputs, usize::MAX, (0, 0), 1), repeated([1, outputs, 1]) * 4);
    }
}
