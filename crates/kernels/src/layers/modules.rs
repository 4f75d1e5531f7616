//! Runs the layers of `burn::nn` on the kernels.

use burn::module::Param;
use burn::nn::conv::{Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d};
use burn::nn::{GroupNorm, InstanceNorm, LayerNorm, Linear, PaddingConfig1d, PaddingConfig2d, PaddingConfig3d};
use burn::tensor::ops::{ConvOptions, ConvTransposeOptions};
use burn::tensor::{DType, Tensor};

use crate::fusion::lazy::{Lazy, lazy};
use crate::layers::{conv, rows};
use crate::products::linear::linear;

/// A layer that can start a chain of element-wise steps.
pub trait LazyLayer<const D: usize> {
    /// `forward`, to which element-wise steps can be added.
    fn lazy(&self, x: Tensor<D>) -> Lazy<D>;
}

/// Layer normalisation on the kernels.
pub trait Normalize {
    /// `forward`. Burn keeps the layer's epsilon private, so the caller repeats it.
    fn normalize<const D: usize>(&self, x: Tensor<D>, epsilon: f64) -> Tensor<D>;
}

fn value(weight: &Option<Param<Tensor<1>>>) -> Option<Tensor<1>> {
    weight.as_ref().map(Param::val)
}

impl Normalize for LayerNorm {
    fn normalize<const D: usize>(&self, x: Tensor<D>, epsilon: f64) -> Tensor<D> {
        match x.dtype() {
            DType::F32 => rows::layer_norm(x, self.gamma.val(), value(&self.beta), epsilon),
            _ => self.forward(x),
        }
    }
}

impl<const D: usize> LazyLayer<D> for Linear {
    fn lazy(&self, x: Tensor<D>) -> Lazy<D> {
        linear(x, self.weight.val(), value(&self.bias))
    }
}

impl LazyLayer<3> for Conv1d {
    fn lazy(&self, x: Tensor<3>) -> Lazy<3> {
        let padding = match self.padding {
            PaddingConfig1d::Same => return lazy(self.forward(x)),
            PaddingConfig1d::Valid => (0, 0),
            PaddingConfig1d::Explicit(left, right) => (left, right),
        };
        let options = ConvOptions::new_with_padding([self.stride], [padding], [self.dilation], self.groups);
        conv::conv1d(x, self.weight.val(), value(&self.bias), options)
    }
}

impl LazyLayer<4> for Conv2d {
    fn lazy(&self, x: Tensor<4>) -> Lazy<4> {
        let padding = match self.padding {
            PaddingConfig2d::Same => return lazy(self.forward(x)),
            PaddingConfig2d::Valid => [(0, 0); 2],
            PaddingConfig2d::Explicit(top, left, bottom, right) => [(top, bottom), (left, right)],
        };
        let options = ConvOptions::new_with_padding(self.stride, padding, self.dilation, self.groups);
        conv::conv2d(x, self.weight.val(), value(&self.bias), options)
    }
}

impl LazyLayer<5> for Conv3d {
    fn lazy(&self, x: Tensor<5>) -> Lazy<5> {
        let padding = match self.padding {
            PaddingConfig3d::Same => return lazy(self.forward(x)),
            PaddingConfig3d::Valid => [0; 3],
            PaddingConfig3d::Explicit(depth, height, width) => [depth, height, width],
        };
        let options = ConvOptions::new(self.stride, padding, self.dilation, self.groups);
        conv::conv3d(x, self.weight.val(), value(&self.bias), options)
    }
}

impl LazyLayer<3> for ConvTranspose1d {
    fn lazy(&self, x: Tensor<3>) -> Lazy<3> {
        let options =
            ConvTransposeOptions::new([self.stride], [self.padding], [self.padding_out], [self.dilation], self.groups);
        conv::conv_transpose1d(x, self.weight.val(), value(&self.bias), options)
    }
}

impl LazyLayer<4> for ConvTranspose2d {
    fn lazy(&self, x: Tensor<4>) -> Lazy<4> {
        let options =
            ConvTransposeOptions::new(self.stride, self.padding, self.padding_out, self.dilation, self.groups);
        conv::conv_transpose2d(x, self.weight.val(), value(&self.bias), options)
    }
}

macro_rules! norms {
    ($($layer:ty, $groups:ident;)*) => {$(
        impl<const D: usize> LazyLayer<D> for $layer {
            fn lazy(&self, x: Tensor<D>) -> Lazy<D> {
                match (value(&self.gamma), value(&self.beta)) {
                    (Some(gamma), Some(beta)) => rows::group_norm(x, gamma, beta, self.$groups, self.epsilon),
                    _ => lazy(self.forward(x)),
                }
            }
        }
    )*};
}

norms! {
    GroupNorm, num_groups;
    InstanceNorm, num_channels;
}
