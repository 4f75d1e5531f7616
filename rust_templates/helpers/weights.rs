// helper learned: Param, TensorCreationOptions, placeholder
/// A weight that training changes. It is zero until it is loaded.
fn learned<const D: usize>(shape: [usize; D], options: impl Into<TensorCreationOptions>) -> Param<Tensor<D>> {
    placeholder(shape, options.into(), true)
}

// helper fixed: Basic, Param, Parameter, TensorCreationOptions, placeholder
/// A stored tensor that training leaves alone. It is zero until it is loaded.
fn fixed<const D: usize, K: Basic>(shape: [usize; D], options: impl Into<TensorCreationOptions>) -> Param<Tensor<D, K>>
where
    Tensor<D, K>: Parameter,
{
    placeholder(shape, options.into(), false)
}

// helper placeholder: Basic, Param, ParamId, Parameter, TensorCreationOptions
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

// helper keeping_type: Param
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

// helper decode: Basic, DType
/// Unpacks a tensor of a type that Burn lacks: `table` has a row of values for each byte.
fn decode<const D: usize, K: Basic>(table: Tensor<2, K>, bytes: Tensor<1, Int>, shape: [usize; D]) -> Tensor<D, K> {
    let count = shape.iter().product::<usize>();
    let values = table.select(0, bytes.cast(DType::I32)).flatten::<1>(0, 1);
    values.slice_dim(0, ..count).reshape(shape)
}

// helper beside_this_file
/// Where a file lay when this one was compiled. `file!()` may start at the root of a workspace above the package.
#[allow(clippy::join_absolute_paths)]
fn beside_this_file(name: &str) -> std::path::PathBuf {
    let package = std::path::Path::new(option_env!("CARGO_MANIFEST_DIR").unwrap_or_default());
    let under = |root: &std::path::Path| root.join(file!()).with_file_name(name);
    package.ancestors().map(under).find(|path| path.exists()).unwrap_or_else(|| under(package))
}
