//! The layers of `burn::nn`, against their own `forward`.

use burn::module::{ModuleMapper, Param};
use burn::nn::conv::{Conv1dConfig, Conv2dConfig, Conv3dConfig, ConvTranspose1dConfig, ConvTranspose2dConfig};
use burn::nn::{InstanceNormConfig, LayerNormConfig, PaddingConfig1d, PaddingConfig2d, PaddingConfig3d};
use burn::prelude::*;
use pyburnonnx_kernels::{LazyLayer, Normalize};

use crate::{Random, assert_close, for_each_case};

/// Gives a layer seeded weights.
impl ModuleMapper for Random {
    fn map_float<const D: usize>(&mut self, weight: Param<Tensor<D>>) -> Param<Tensor<D>> {
        Param::from_tensor(self.tensor(weight.dims()))
    }
}

#[test]
fn layers_pass_on_their_options() {
    for_each_case(|random| {
        macro_rules! check {
            ($config:expr, $shape:expr) => {
                let (layer, x) = ($config.init(&Device::default()).map(random), random.tensor($shape));
                assert_close(layer.lazy(x.clone()).eval(), layer.forward(x));
            };
        }
        let [batch, inputs, outputs] = random.sizes([2, 5, 5]);
        let ([deep, tall, wide], [a, b, c, d]) = (random.sizes([4; 3]).map(|size| size + 5), random.sizes([2; 4]));
        let (line, image) = ([batch, inputs, wide], [batch, inputs, tall, wide]);
        let config = Conv1dConfig::new(inputs, outputs, 3).with_stride(a).with_dilation(b);
        check!(config.with_padding(PaddingConfig1d::Explicit(c, d)), line);
        let config = Conv2dConfig::new([inputs, outputs], [2, 3]).with_stride([a, c]).with_dilation([b, d]);
        check!(config.with_padding(PaddingConfig2d::Explicit(a, b, c, d)), image);
        let config = Conv3dConfig::new([inputs, outputs], [1, 2, 3]).with_stride([d, a, b]);
        check!(config.with_padding(PaddingConfig3d::Explicit(a, b, c)), [batch, inputs, deep, tall, wide]);
        let config = ConvTranspose1dConfig::new([inputs, outputs], 3).with_stride(a).with_dilation(b);
        check!(config.with_padding(c).with_padding_out(a - 1), line);
        let config = ConvTranspose2dConfig::new([inputs, outputs], [2, 3]).with_stride([a, b]).with_dilation([d, c]);
        check!(config.with_padding([c, d]).with_padding_out([a - 1, b - 1]), image);
        check!(InstanceNormConfig::new(inputs).with_epsilon(0.1), image);
        let layer = LayerNormConfig::new(wide).with_epsilon(0.1).init(&Device::default()).map(random);
        let x = random.tensor(image);
        assert_close(layer.normalize(x.clone(), 0.1), layer.forward(x));
    });
}
