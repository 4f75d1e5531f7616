//! The names that generated code may use, besides `burn::prelude::*`.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;
use burn::module::{Param, ParamId, Parameter};
use burn::nn::conv::{Conv1d, Conv1dConfig, Conv2d, Conv2dConfig, Conv3d, Conv3dConfig};
use burn::nn::conv::{ConvTranspose1d, ConvTranspose1dConfig, ConvTranspose2d};
use burn::nn::conv::{ConvTranspose2dConfig, ConvTranspose3d, ConvTranspose3dConfig};
use burn::nn::{BatchNorm, BatchNormConfig, GroupNorm, GroupNormConfig, InstanceNorm};
use burn::nn::{InstanceNormConfig, LayerNorm, LayerNormConfig, Linear, LinearConfig, PRelu};
use burn::nn::{PReluConfig, PaddingConfig1d, PaddingConfig2d, PaddingConfig3d};
use burn::tensor::activation::{elu, gelu, leaky_relu, log_softmax, prelu, relu, sigmoid};
use burn::tensor::activation::{hard_sigmoid, silu, softmax};
use burn::tensor::kind::{Basic, Numeric};
use burn::tensor::module::{attention, interpolate, layer_norm, linear, max_pool1d, max_pool2d};
use burn::tensor::module::{avg_pool1d, avg_pool2d, batch_norm, conv1d, conv2d, conv3d};
use burn::tensor::module::{conv_transpose1d, conv_transpose2d, conv_transpose3d, deform_conv2d};
use burn::tensor::ops::{AttentionModuleOptions, MaxPoolOptions, PadMode};
use burn::tensor::ops::{AvgPoolOptions, ConvOptions, ConvTransposeOptions};
use burn::tensor::ops::{DeformConvOptions, InterpolateMode, InterpolateOptions};
use burn::tensor::{Bytes, DType, Distribution, Element, FloatDType, IndexingUpdateOp, IntDType};
use burn::tensor::{Slice, TensorCreationOptions};
use burn_store::burn_pack::Error as PackError;
use pyburnonnx_kernels::{self as kernels, LazyLayer, Normalize, QuantizedWeight, lazy};
