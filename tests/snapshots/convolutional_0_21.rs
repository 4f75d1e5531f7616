// Generated from ONNX "model.onnx" by pyburnonnx

use burn::prelude::*;
use burn::module::Param;
use burn::nn::{BatchNorm, BatchNormConfig, Linear, LinearConfig, PaddingConfig2d};
use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::tensor::{BasicOps, DType};
use burn::tensor::activation::{hard_sigmoid, relu};
use burn::tensor::module::max_pool2d;

#[derive(Module, Debug)]
pub struct Model<B: Backend> {
    pub stem: Conv2d<B>,
    pub batch_norm1: BatchNorm<B>,
    pub depthwise: Conv2d<B>,
    pub head: Linear<B>,
}

impl<B: Backend> Model<B> {
    /// A model whose weights are not loaded yet.
    pub fn new(device: &B::Device) -> Self {
        let model = Self {
            stem: Conv2dConfig::new([3, 8], [3, 3])
                .with_stride([2, 2])
                .with_padding(PaddingConfig2d::Explicit(1, 1, 1, 1))
                .with_bias(false)
                .init(device),
            batch_norm1: BatchNormConfig::new(8).init(device),
            depthwise: Conv2dConfig::new([8, 8], [3, 3])
                .with_padding(PaddingConfig2d::Explicit(1, 1, 1, 1))
                .with_groups(8)
                .with_bias(false)
                .init(device),
            head: LinearConfig::new(8, 5).init(device),
        };
        keeping_type(model, burn::tensor::DType::F32)
    }

    /// Inputs, whose limits [`Model::try_forward`] checks:
    /// - `image`: `float32 [batch, 3, height, width]`; needs `height >= 3`, `width >= 3`
    ///
    /// Outputs:
    /// - `scores`: `float32 [batch, 5]`
    pub fn forward(&self, image: Tensor<B, 4>) -> Tensor<B, 2> {
        let [batch, _, height, width] = image.dims();
        assert_eq!(
            image.dims(), [batch, 3, height, width], "input `image` has the wrong shape"
        );
        let x = relu(self.batch_norm1.forward(self.stem.forward(image)));
        let x = hard_swish(self.depthwise.forward(x.clone())) + x;
        let x = max_pool2d(x, [2, 2], [2, 2], [0, 0], [1, 1], false);
        let size = height.div_ceil(2);
        let size = size / 2;
        let size_2 = width.div_ceil(2);
        let size_2 = size_2 / 2;
        let x = x.reshaped([batch, 8, size * size_2]).mean_dim(2);
        self.head.forward(x.squeeze_dim::<2>(2))
    }
}

#[allow(unused_imports)]
pub use self::named_values::*;

pub mod named_values {
    #![allow(dead_code)]
    extern crate alloc;
    use super::Model;
    use burn::prelude::*;
    use alloc::format;
    use alloc::vec::Vec;
    use burn::tensor::{BasicOps, DType};
    use alloc::string::String;

    /// The size of axis 1 of `image`.
    pub const IMAGE_DIM_1: usize = 3;

    /// The size of axis 1 of `scores`.
    pub const SCORES_DIM_1: usize = 5;

    /// What [`Model::try_forward`] takes.
    #[derive(Clone, Debug)]
    pub struct Inputs<B: Backend> {
        /// `float32 [batch, 3, height, width]`
        ///
        /// - Needs `height >= 3`.
        /// - Needs `width >= 3`.
        pub image: Tensor<B, 4>,
    }

    /// What [`Model::try_forward`] gives.
    #[derive(Clone, Debug)]
    pub struct Outputs<B: Backend> {
        /// `float32 [batch, 5]`
        pub scores: Tensor<B, 2>,
    }

    impl<B: Backend> Model<B> {
        /// [`Model::forward`] with named values, and an error for inputs that the model cannot take.
        #[allow(clippy::all)]
        pub fn try_forward(&self, inputs: Inputs<B>) -> Result<Outputs<B>, InputError> {
            let [batch, _, height, width] = sizes_of(&inputs.image);
            check_tensor("image", &inputs.image, DType::F32, [batch, 3, height, width])?;
            let size = (height + 1) / 2;
            let size_2 = (width + 1) / 2;
            check_sizes("image", size >= 2, &[("height", height)], "height >= 3")?;
            check_sizes("image", size_2 >= 2, &[("width", width)], "width >= 3")?;
            let results = self.forward(inputs.image);
            Ok(Outputs { scores: results })
        }
    }

    /// An input that the model cannot take.
    #[derive(Debug)]
    pub struct InputError {
        /// The model's name for the input.
        pub input: &'static str,
        /// What it has, such as `shape [2, 7]`.
        pub got: String,
        /// What it must have.
        pub needs: String,
    }

    impl core::fmt::Display for InputError {
        fn fmt(&self, f: &mut core::fmt::Formatter) -> core::fmt::Result {
            write!(
                f, "input `{}` has {}, but needs {}", self.input.escape_debug(), self.got,
                self.needs
            )
        }
    }

    impl core::error::Error for InputError {}

    fn check_tensor<B: Backend, const D: usize, K: BasicOps<B>>(
        input: &'static str,
        x: &Tensor<B, D, K>,
        dtype: DType,
        shape: [i128; D],
    ) -> Result<(), InputError> {
        let (got, needs) = if x.dtype() != dtype {
            (format!("dtype {:?}", x.dtype()), format!("dtype {dtype:?}"))
        } else if sizes_of(x) != shape {
            (format!("shape {:?}", x.dims()), format!("shape {shape:?}"))
        } else {
            return Ok(());
        };
        Err(InputError { input, got, needs })
    }

    /// In a type in which arithmetic on them cannot overflow.
    fn sizes_of<B: Backend, const D: usize, K: BasicOps<B>>(
        x: &Tensor<B, D, K>,
    ) -> [i128; D] {
        x.dims().map(|size| size as i128)
    }

    fn check_sizes(
        input: &'static str,
        fits: bool,
        sizes: &[(&str, i128)],
        needs: &str,
    ) -> Result<(), InputError> {
        if fits {
            return Ok(());
        }

        let got: Vec<_> = sizes
            .iter()
            .map(|(name, size)| format!("{name} = {size}"))
            .collect();
        Err(InputError {
            input,
            got: got.join(" and "),
            needs: needs.into(),
        })
    }
}

/// `x` times a ramp from 0 at -3 to 1 at 3.
fn hard_swish<B: Backend, const D: usize>(x: Tensor<B, D>) -> Tensor<B, D> {
    map_values(x, |x| hard_sigmoid(x.clone(), 1.0 / 6.0, 0.5) * x, |x| x * (x * (1.0 / 6.0) + 0.5).clamp(0.0, 1.0))
}

/// `on_device(x)`. On flex, a loop over the buffer is several times as fast, once it is optimised.
fn map_values<B: Backend, const D: usize>(
    x: Tensor<B, D>,
    on_device: impl FnOnce(Tensor<B, D>) -> Tensor<B, D>,
    on_host: impl Fn(f32) -> f32,
) -> Tensor<B, D> {
    if x.dtype() != DType::F32 || x.dims().contains(&0) || !on_flex(&x) {
        return on_device(x);
    }
    let (device, mut data) = (x.device(), x.into_data());
    for value in data.as_mut_slice().expect("the values are f32") {
        *value = on_host(*value);
    }
    Tensor::from_data(data, (&device, DType::F32))
}

trait Reshaped<B: Backend, K: BasicOps<B>> {
    /// `reshape`, except that a size of 0 means an empty axis.
    fn reshaped<const R: usize>(self, shape: [usize; R]) -> Tensor<B, R, K>;
}

impl<B: Backend, const D: usize, K: BasicOps<B>> Reshaped<B, K> for Tensor<B, D, K> {
    fn reshaped<const R: usize>(self, shape: [usize; R]) -> Tensor<B, R, K> {
        if shape.contains(&0) && self.dims().contains(&0) {
            return Tensor::empty(shape, (&self.device(), self.dtype()));
        }
        self.reshape(shape)
    }
}

/// Whether `x` is on Burn's CPU backend, and not being trained.
fn on_flex<B: Backend, const D: usize>(_: &Tensor<B, D>) -> bool {
    core::any::type_name::<B>().starts_with("burn_flex::")
}

/// Makes each float weight take this type when it is loaded, whichever the file has.
fn keeping_type<B: Backend, M: Module<B>>(model: M, dtype: burn::tensor::DType) -> M {
    use burn::module::ModuleMapper;
    struct Keep(burn::tensor::DType);
    impl<B: Backend> ModuleMapper<B> for Keep {
        fn map_float<const D: usize>(&mut self, param: Param<Tensor<B, D>>) -> Param<Tensor<B, D>> {
            // A layer may have its own step on loading. Only a loaded copy gives that away.
            let (dtype, one) = (self.0, Tensor::zeros([1; D], &param.lazy_device()));
            let (_, _, own) = param.clone().transform_for_load(one, param.id).consume();
            param.load_mapper(move |x| own.on_load(if x.dtype().is_float() { x.cast(dtype) } else { x }))
        }
    }
    model.map(&mut Keep(dtype))
}
