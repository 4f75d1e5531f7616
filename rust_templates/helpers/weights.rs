/// A weight that training changes. It is zero until it is loaded.
fn learned<const D: usize>(shape: [usize; D], options: impl Into<TensorCreationOptions>) -> Param<Tensor<D>> {
    placeholder(shape, options.into(), true)
}

/// A stored tensor that training leaves alone. It is zero until it is loaded.
fn fixed<const D: usize, K: Basic>(shape: [usize; D], options: impl Into<TensorCreationOptions>) -> Param<Tensor<D, K>>
where
    Tensor<D, K>: Parameter,
{
    placeholder(shape, options.into(), false)
}

fn placeholder<const D: usize, K: Basic>(
    shape: [usize; D],
    options: TensorCreationOptions,
    trains: bool,
) -> Param<Tensor<D, K>>
where
    Tensor<D, K>: Parameter,
{
    let device = options.device.clone();
    let zeros = move |_: &Device, trains| Parameter::set_require_grad(Tensor::<D, K>::zeros(shape, options), trains);
    Param::uninitialized(ParamId::new(), zeros, device, trains, shape.into())
}

/// Unpacks a tensor of a type that Burn lacks: `table` has a row of values for each byte.
fn decode<const D: usize, K: Basic>(table: Tensor<2, K>, bytes: Tensor<1, Int>, shape: [usize; D]) -> Tensor<D, K> {
    let count = shape.iter().product::<usize>();
    let values = table.select(0, bytes.cast(DType::I32)).flatten::<1>(0, 1);
    values.slice_dim(0, ..count).reshape(shape)
}
