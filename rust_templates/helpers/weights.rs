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

// helper check_mark: PackError
/// Refuses weights of another layout, or from another model. A file that Burn saved records neither, and passes.
/// The result adds the likely cause to an error about keys that do not fit.
fn check_mark(contents: &[u8], code: [&str; 3]) -> Result<impl FnOnce(PackError) -> PackError + use<>, PackError> {
    let [mark, layout, flags] = code;
    let size = contents.get(6..10).and_then(|size| size.try_into().ok()).map_or(0, u32::from_le_bytes);
    let header = contents.get(10..).and_then(|rest| rest.get(..size as usize)).unwrap_or_default();
    let after = |label: &[u8]| Some(&header[header.windows(label.len()).position(|x| x == label)? + label.len()..]);
    let stored = after(b"weights_layout\x61").and_then(|rest| core::str::from_utf8(rest.get(..1)?).ok());
    if let Some(stored) = stored.filter(|&text| text != layout) {
        let problem = ["the file has weights layout ", stored, " and the code has layout ", layout].concat();
        return Err(PackError::ValidationError(problem + "; convert the model with --weights-layout " + stored));
    }
    let only_in = |side: &str, own: &str, other: &str| {
        let flags = own.split_terminator(';').filter(|&flag| other.split(';').all(|x| x != flag));
        flags.fold([""].concat(), |text, flag| text + "; only the " + side + " was converted with " + flag)
    };
    let cause = match after(b"flags[").and_then(|rest| core::str::from_utf8(rest.split(|&x| x == b']').next()?).ok()) {
        Some(stored) => only_in("file", stored, flags) + &only_in("code", flags, stored),
        None => {
            let advice = "; convert it with the settings that the file was saved from, such as --dim";
            ["; the code was converted with ", &flags.replace(';', " "), "--weights-layout ", layout, advice].concat()
        }
    };
    let found = header.windows(mark.len()).take(64).find(|text| text.starts_with(b"onnx-graph:"));
    if found.is_some_and(|found| found != mark.as_bytes()) {
        let problem = "the weights and the code come from different models or settings";
        return Err(PackError::ValidationError([problem, &cause, "; convert the model again"].concat()));
    }
    Ok(move |error| match error {
        PackError::ValidationError(text) if text.starts_with("Missing tensors") || text.starts_with("Import") => {
            PackError::ValidationError(text + &cause)
        }
        other => other,
    })
}

// helper header_of_file
/// The part of a weights file that holds its metadata. If the file cannot be read, the store will say why.
fn header_of_file(path: &std::path::Path) -> std::io::Result<std::vec::Vec<u8>> {
    use std::io::Read;
    let mut file = std::fs::File::open(path.with_extension(path.extension().unwrap_or("bpk".as_ref())))?;
    let (mut start, mut header) = ([0; 10], std::vec::Vec::new());
    file.read_exact(&mut start)?;
    let size = u32::from_le_bytes([start[6], start[7], start[8], start[9]]).min(100 << 20); // Burn's limit
    start.chain(file.take(size.into())).read_to_end(&mut header)?;
    Ok(header)
}
