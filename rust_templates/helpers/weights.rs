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

// helper decode: Basic, DType
/// Unpacks a tensor of a type that Burn lacks: `table` has a row of values for each byte.
fn decode<const D: usize, K: Basic>(table: Tensor<2, K>, bytes: Tensor<1, Int>, shape: [usize; D]) -> Tensor<D, K> {
    let count = shape.iter().product::<usize>();
    let values = table.select(0, bytes.cast(DType::I32)).flatten::<1>(0, 1);
    values.slice_dim(0, ..count).reshape(shape)
}

// helper check_mark: PackError
/// Refuses weights that were converted from another model. A file that Burn saved has no mark, and passes.
fn check_mark(contents: &[u8], mark: &str) -> Result<(), PackError> {
    let found = contents.windows(mark.len()).take(64).find(|text| text.starts_with(b"onnx-graph:"));
    if found.is_some_and(|found| found != mark.as_bytes()) {
        let problem = "the weights and the code come from different models or settings; convert the model again";
        return Err(PackError::ValidationError(problem.into()));
    }
    Ok(())
}

// helper start_of_file
/// The part of a weights file that holds its mark. If the file cannot be read, the store will say why.
fn start_of_file(path: &std::path::Path) -> [u8; 128] {
    let mut start = [0; 128];
    if let Ok(mut file) = std::fs::File::open(path.with_extension(path.extension().unwrap_or("bpk".as_ref()))) {
        std::io::Read::read_exact(&mut file, &mut start).ok();
    }
    start
}
