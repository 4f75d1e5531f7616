// Generated from ONNX "model.onnx" by pyburnonnx

use burn::prelude::*;
use burn::module::Param;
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
        let model = Self {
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
        };
        keeping_type(model, burn::tensor::DType::F32)
    }

    /// Inputs, whose limits [`Model::try_forward`] checks:
    /// - `image`: `float32 [batch, 3, height, width]`; needs `height >= 3`, `width >= 3`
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

#[allow(unused_imports)]
pub use self::named_values::*;

pub mod named_values {
    #![allow(dead_code)]
    extern crate alloc;
    use super::Model;
    use burn::prelude::*;
    use alloc::format;
    use alloc::vec::Vec;
    use burn::tensor::DType;
    use burn::tensor::kind::Basic;
    use alloc::string::String;

    /// The size of axis 1 of `image`.
    pub const IMAGE_DIM_1: usize = 3;

    /// The size of axis 1 of `scores`.
    pub const SCORES_DIM_1: usize = 5;

    /// What [`Model::try_forward`] takes.
    #[derive(Clone, Debug)]
    pub struct Inputs {
        /// `float32 [batch, 3, height, width]`
        ///
        /// - Needs `height >= 3`.
        /// - Needs `width >= 3`.
        pub image: Tensor<4>,
    }

    /// What [`Model::try_forward`] gives.
    #[derive(Clone, Debug)]
    pub struct Outputs {
        /// `float32 [batch, 5]`
        pub scores: Tensor<2>,
    }

    impl Model {
        /// [`Model::forward`] with named values, and an error for inputs that the model cannot take.
        #[allow(clippy::all)]
        pub fn try_forward(&self, inputs: Inputs) -> Result<Outputs, InputError> {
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

    fn check_tensor<const D: usize, K: Basic>(
        input: &'static str,
        x: &Tensor<D, K>,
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
    fn sizes_of<const D: usize, K: Basic>(x: &Tensor<D, K>) -> [i128; D] {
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

/// Makes each float weight take this type when it is loaded, whichever the file has.
fn keeping_type<M: Module>(model: M, dtype: burn::tensor::DType) -> M {
    use burn::module::ModuleMapper;
    struct Keep(burn::tensor::DType);
    impl ModuleMapper for Keep {
        fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
            // A layer may have its own step on loading. Only a loaded copy gives that away.
            let (dtype, one) = (self.0, Tensor::zeros([1; D], &param.lazy_device()));
            let (_, _, own) = param.clone().transform_for_load(one, param.id).consume();
            param.load_mapper(move |x| own.on_load(if x.dtype().is_float() { x.cast(dtype) } else { x }))
        }
    }
    model.map(&mut Keep(dtype))
}
