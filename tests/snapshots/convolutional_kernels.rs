// Generated from ONNX "model.onnx" by pyburnonnx

use burn::prelude::*;
use burn::nn::{Linear, LinearConfig, PaddingConfig2d};
use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::tensor::ops::MaxPoolOptions;
use pyburnonnx_kernels::{self as kernels, LazyLayer};

#[derive(Module, Debug)]
pub struct Model {
    pub stem: Conv2d,
    pub depthwise: Conv2d,
    pub head: Linear,
}

impl Model {
    /// A model whose weights are not loaded yet.
    pub fn new(device: &Device) -> Self {
        Self {
            stem: Conv2dConfig::new([3, 8], [3, 3])
                .with_stride([2, 2])
                .with_padding(PaddingConfig2d::Explicit(1, 1, 1, 1))
                .init(device),
            depthwise: Conv2dConfig::new([8, 8], [3, 3])
                .with_padding(PaddingConfig2d::Explicit(1, 1, 1, 1))
                .with_groups(8)
                .with_bias(false)
                .init(device),
            head: LinearConfig::new(8, 5).init(device),
        }
    }

    /// Inputs:
    /// - `image`: `float32 [batch, 3, height, width]`
    ///
    /// Outputs:
    /// - `scores`: `float32 [batch, 5]`
    pub fn forward(&self, image: Tensor<4>) -> Tensor<2> {
        let [batch, _, height, width] = image.dims();
        assert_eq!(
            image.dims(), [batch, 3, height, width], "input `image` has the wrong shape"
        );
        let x = self.stem.lazy(image).relu().eval();
        let x = (self.depthwise.lazy(x.clone()).hard_swish() + x).eval();
        let x = kernels::max_pool2d(x, MaxPoolOptions::new([2, 2]).with_stride([2, 2]))
            .eval();
        let size = height.div_ceil(2);
        let size = size / 2;
        let size_2 = width.div_ceil(2);
        let size_2 = size_2 / 2;
        let x = kernels::mean_dim(kernels::reshape(x, [batch, 8, size * size_2]), 2);
        self.head.lazy(kernels::squeeze_dim::<_, 2>(x, 2)).eval()
    }
}
