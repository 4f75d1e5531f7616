//! What Burn 0.21 lacks, or has in another form.

use burn::tensor::ops::PaddedConvOptions;
use burn::tensor::{BasicOps, Numeric};
use burn_store::BurnpackError;
use core::marker::PhantomData;

// helper Reshaped: BasicOps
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

// helper ReadScalar: BasicOps, Element
trait ReadScalar {
    /// `into_scalar`, without passing through the backend's default type.
    fn read_scalar<T: Element>(self) -> T;
}

impl<B: Backend, const D: usize, K: BasicOps<B>> ReadScalar for Tensor<B, D, K> {
    fn read_scalar<T: Element>(self) -> T {
        self.into_data().iter().next().expect("a scalar is missing")
    }
}

// helper keeping_type: Param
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

// helper placeholder: BasicOps, Param, ParamId, Parameter, TensorCreationOptions
fn placeholder<B: Backend, const D: usize, K: BasicOps<B>>(
    shape: [usize; D],
    options: TensorCreationOptions<B>,
    trains: bool,
) -> Param<Tensor<B, D, K>>
where
    Tensor<B, D, K>: Parameter<Device = B::Device>,
{
    let device = options.device.clone();
    let zeros = move |_: &B::Device, trains| {
        Parameter::set_require_grad(Tensor::<B, D, K>::zeros(shape, options.clone()), trains)
    };
    Param::uninitialized(ParamId::new(), zeros, device, trains, shape.into())
}

// helper fixed: BasicOps, Param, Parameter, TensorCreationOptions, placeholder
/// A stored tensor that training leaves alone. It is zero until it is loaded.
fn fixed<B: Backend, const D: usize, K: BasicOps<B>>(
    shape: [usize; D],
    options: impl Into<TensorCreationOptions<B>>,
) -> Param<Tensor<B, D, K>>
where
    Tensor<B, D, K>: Parameter<Device = B::Device>,
{
    placeholder(shape, options.into(), false)
}

// helper narrowed: DType, IntDType
fn narrowed<B: Backend, const D: usize>(x: Tensor<B, D>, dtype: DType) -> Tensor<B, D, Int> {
    x.cast(IntDType::from(dtype))
}

// helper float_remainder: expanded
/// `remainder`, which is exact also for a dividend that is tiny beside the divisor.
fn float_remainder<B: Backend, const D: usize>(a: Tensor<B, D>, b: Tensor<B, D>) -> Tensor<B, D> {
    let is_smaller = a.clone().abs().lower(b.clone().abs());
    let (a, b) = (expanded(a, is_smaller.dims()), expanded(b, is_smaller.dims()));
    let signs_differ = (a.clone().sign() * b.clone().sign()).lower_elem(0);
    let unwrapped = a.clone().mask_where(signs_differ, a.clone() + b.clone());
    a.remainder(b).mask_where(is_smaller, unwrapped)
}

// helper on_flex
/// Whether `x` is on Burn's CPU backend, and not being trained.
fn on_flex<B: Backend, const D: usize>(_: &Tensor<B, D>) -> bool {
    core::any::type_name::<B>().starts_with("burn_flex::")
}

// helper resized: InterpolateOptions, interpolate
/// `interpolate`, also to an empty image.
fn resized<B: Backend>(x: Tensor<B, 4>, [height, width]: [usize; 2], options: InterpolateOptions) -> Tensor<B, 4> {
    let [batch, channels, ..] = x.dims();
    if batch * channels * height * width == 0 {
        return Tensor::empty([batch, channels, height, width], (&x.device(), x.dtype()));
    }
    interpolate(x, [height, width], options)
}

// helper layer_norm: rms_norm
fn layer_norm<B: Backend, const D: usize>(
    x: Tensor<B, D>,
    gamma: Tensor<B, 1>,
    beta: Option<Tensor<B, 1>>,
    epsilon: f64,
) -> Tensor<B, D> {
    let scaled = rms_norm(x.clone() - x.mean_dim(D - 1), gamma, epsilon);
    beta.into_iter().fold(scaled, |x, beta| x + beta.unsqueeze())
}

// helper batch_norm
fn batch_norm<B: Backend, const D: usize>(
    x: Tensor<B, D>,
    gamma: Tensor<B, 1>,
    beta: Tensor<B, 1>,
    mean: Tensor<B, 1>,
    variance: Tensor<B, 1>,
    epsilon: f64,
) -> Tensor<B, D> {
    let shape: [usize; D] = core::array::from_fn(|axis| if axis == 1 { x.dims()[1] } else { 1 });
    let scale = gamma / (variance + epsilon).sqrt();
    (x - mean.reshape(shape)) * scale.reshape(shape) + beta.reshape(shape)
}
