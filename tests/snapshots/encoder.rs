// Generated from ONNX "model.onnx" by pyburnonnx

extern crate alloc;
extern crate std;
use burn::prelude::*;
use alloc::format;
use alloc::vec::Vec;
use burn::module::Param;
use burn::nn::{LayerNorm, LayerNormConfig, Linear, LinearConfig};
use burn::tensor::{Bytes, DType};
use burn::tensor::activation::gelu;
use burn::tensor::kind::Basic;
use burn::tensor::module::{attention, linear};
use burn::tensor::ops::AttentionModuleOptions;
use burn_store::{BurnpackStore, FloatCastAdapter, ModuleSnapshot};
use burn_store::burn_pack::Error as PackError;

#[derive(Module, Debug)]
pub struct Model {
    pub blocks: Vec<Block>,
}

impl Model {
    /// A model whose weights are not loaded yet.
    pub fn new(device: &Device) -> Self {
        let model = Self {
            blocks: (0..3).map(|_| Block::new(device)).collect(),
        };
        keeping_type(model, burn::tensor::DType::F32)
    }

    /// Inputs:
    /// - `x0`: `float32 [batch, seq, 16]`
    ///
    /// Outputs:
    /// - `x3`: `float32 [batch, seq, 16]`
    pub fn forward(&self, x0: Tensor<3>) -> Tensor<3> {
        let [batch, seq, _] = x0.dims();
        assert_eq!(x0.dims(), [batch, seq, 16], "input `x0` has the wrong shape");
        let mut x3 = x0;
        for layer in &self.blocks {
            x3 = layer.forward(x3);
        }
        x3
    }
}

#[derive(Module, Debug)]
pub struct Block {
    pub query: Linear,
    pub key: Linear,
    pub value: Linear,
    pub output: Linear,
    pub norm: LayerNorm,
}

impl Block {
    pub fn new(device: &Device) -> Self {
        Self {
            query: LinearConfig::new(16, 16).init(device),
            key: LinearConfig::new(16, 16).init(device),
            value: LinearConfig::new(16, 16).init(device),
            output: LinearConfig::new(16, 16).init(device),
            norm: LayerNormConfig::new(16).init(device),
        }
    }

    pub fn forward(&self, x0: Tensor<3>) -> Tensor<3> {
        let x = split_heads(project(&self.query, x0.clone()), 2);
        let value = split_heads(project(&self.value, x0.clone()), 2);
        let x = attend(
            x,
            split_heads(project(&self.key, x0.clone()), 2),
            value,
            None,
            0.35355338,
        );
        let x = gelu_erf(project(&self.output, merge_heads(x))) + x0;
        self.norm.forward(x)
    }
}

#[allow(dead_code)]
impl Model {
    /// The ONNX graph, the weights layout and the settings, as the weights file records them too.
    const MARK: [&str; 3] = ["onnx-graph:3c1cd94c14f8bf2d", "1", ""];
    /// Loads the weights from a `.bpk` file.
    pub fn from_file<P: AsRef<std::path::Path>>(file: P, device: &Device) -> Self {
        let path = file.as_ref().display();
        Self::try_from_file(&file, device)
            .unwrap_or_else(|e| panic!("Failed to load burnpack file {path}: {e}"))
    }

    pub fn try_from_file<P: AsRef<std::path::Path>>(
        file: P,
        device: &Device,
    ) -> Result<Self, PackError> {
        let explained = check_mark(
            &header_of_file(file.as_ref()).unwrap_or_default(),
            Self::MARK,
        )?;
        Self::load(BurnpackStore::from_file(file), device).map_err(explained)
    }

    /// Loads the weights from the contents of a `.bpk` file.
    pub fn from_bytes(bytes: Bytes, device: &Device) -> Self {
        Self::try_from_bytes(bytes, device).expect("Failed to load burnpack bytes")
    }

    pub fn try_from_bytes(bytes: Bytes, device: &Device) -> Result<Self, PackError> {
        let explained = check_mark(&bytes, Self::MARK)?;
        Self::load(BurnpackStore::from_bytes(Some(bytes)), device).map_err(explained)
    }

    fn load(store: BurnpackStore, device: &Device) -> Result<Self, PackError> {
        let mut store = store.with_from_adapter(FloatCastAdapter::to(DType::F32));
        let mut model = Self::new(device);
        model.load_from(&mut store).map(|_| model)
    }
}

impl Default for Model {
    fn default() -> Self {
        Self::from_file("model.bpk", &Device::default())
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
    use burn::tensor::DType;
    use burn::tensor::kind::Basic;
    use alloc::string::String;

    /// The size of axis 2 of `x0`.
    pub const X0_DIM_2: usize = 16;

    /// The size of axis 2 of `x3`.
    pub const X3_DIM_2: usize = 16;

    /// What [`Model::try_forward`] takes.
    #[derive(Clone, Debug)]
    pub struct Inputs {
        /// `float32 [batch, seq, 16]`
        pub x0: Tensor<3>,
    }

    /// What [`Model::try_forward`] gives.
    #[derive(Clone, Debug)]
    pub struct Outputs {
        /// `float32 [batch, seq, 16]`
        pub x3: Tensor<3>,
    }

    impl Model {
        /// [`Model::forward`] with named values, and an error for inputs that the model cannot take.
        pub fn try_forward(&self, inputs: Inputs) -> Result<Outputs, InputError> {
            let [batch, seq, _] = sizes_of(&inputs.x0);
            check_tensor("x0", &inputs.x0, DType::F32, [batch, seq, 16])?;
            let results = self.forward(inputs.x0);
            Ok(Outputs { x3: results })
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
}

/// `gelu`, by a formula with an error of 1.5e-7 (Abramowitz and Stegun, 26.2.19).
fn gelu_erf<const D: usize>(x: Tensor<D>) -> Tensor<D> {
    map_values(x, gelu, |x| {
        let size = x.abs().clamp(0.0, 8.0);
        let root = polynomial([5.383e-6, 4.88906e-5, 3.80036e-5, 0.0032776263, 0.021141006, 0.049867347, 1.0], size);
        x.max(0.0) - 0.5 * size / (0..4).fold(root, |power, _| power * power)
    })
}

/// `on_device(x)`. On flex, a loop over the buffer is several times as fast, once it is optimised.
fn map_values<const D: usize>(
    x: Tensor<D>,
    on_device: impl FnOnce(Tensor<D>) -> Tensor<D>,
    on_host: impl Fn(f32) -> f32,
) -> Tensor<D> {
    if x.dtype() != DType::F32 || x.dims().contains(&0) || !on_flex(&x) {
        return on_device(x);
    }
    let (device, mut data) = (x.device(), x.into_data());
    for value in data.as_mut_slice().expect("the values are f32") {
        *value = on_host(*value);
    }
    Tensor::from_data(data, (&device, DType::F32))
}

#[inline]
fn polynomial(factors: [f32; 7], x: f32) -> f32 {
    factors[1..].iter().fold(factors[0], |sum, factor| sum * x + factor)
}

/// From `[batch, length, heads * size]` to `[batch, heads, length, size]`.
fn split_heads<K: Basic>(x: Tensor<3, K>, heads: usize) -> Tensor<4, K> {
    let [batch, length, width] = x.dims();
    x.reshape([batch, length, heads, width / heads]).swap_dims(1, 2)
}

/// From `[batch, heads, length, size]` to `[batch, length, heads * size]`.
fn merge_heads<K: Basic>(x: Tensor<4, K>) -> Tensor<3, K> {
    let [batch, heads, length, size] = x.dims();
    x.swap_dims(1, 2).reshape([batch, length, heads * size])
}

/// Scaled dot-product attention over `[batch, heads, length, size]`.
fn attend(query: Tensor<4>, key: Tensor<4>, value: Tensor<4>, bias: Option<Tensor<4>>, scale: f64) -> Tensor<4> {
    // Burn gives zeros for a query without a finite score, where a softmax gives NaN.
    let faults = bias.iter().fold((query.clone() * 0.0).sum_dim(3), |faults, bias| match bias.dims().contains(&0) {
        true => faults,
        false => faults + bias.clone().max_dim(3) * 0.0,
    });
    attend_or_zero(query, key, value, bias, scale) + faults
}

/// `attend`, with zeros for a query from which the bias hides every key.
fn attend_or_zero(
    query: Tensor<4>,
    key: Tensor<4>,
    value: Tensor<4>,
    bias: Option<Tensor<4>>,
    scale: f64,
) -> Tensor<4> {
    let shapes = [query.dims(), key.dims(), value.dims()];
    let [batch, heads] = [0, 1].map(|axis| shapes.iter().fold(1, |size, shape| broadcast_size(size, shape[axis])));
    if shapes.iter().any(|shape| shape.contains(&0)) {
        return Tensor::zeros([batch, heads, shapes[0][2], shapes[2][3]], (&value.device(), value.dtype()));
    }
    let whole = |x: Tensor<4>| x.expand([batch as i32, heads as i32, -1, -1]);
    let bias = bias.map(|bias| bias.expand([-1, -1, shapes[0][2] as i32, shapes[1][2] as i32]));
    let options = AttentionModuleOptions { scale: Some(scale), ..Default::default() };
    attention(whole(query), whole(key), whole(value), None, bias, options)
}

/// The size of an axis on which two operands meet.
fn broadcast_size(a: usize, b: usize) -> usize {
    if a == 1 { b } else { a }
}

trait Reshaped<K: Basic> {
    /// `reshape`, except that a size of 0 means an empty axis.
    fn reshaped<const R: usize>(self, shape: [usize; R]) -> Tensor<R, K>;
}

impl<const D: usize, K: Basic> Reshaped<K> for Tensor<D, K> {
    fn reshaped<const R: usize>(self, shape: [usize; R]) -> Tensor<R, K> {
        if shape.contains(&0) && self.dims().contains(&0) {
            return Tensor::empty(shape, (&self.device(), self.dtype()));
        }
        self.reshape(shape)
    }
}

/// `layer.forward(x)`, on one matrix of all rows.
fn project<const D: usize>(layer: &Linear, x: Tensor<D>) -> Tensor<D> {
    linear_on_rows(x, layer.weight.val(), layer.bias.as_ref().map(Param::val))
}

/// Given a batch of matrices, `linear` copies a transposed weight, and fails if the batch is empty.
fn linear_on_rows<const D: usize>(x: Tensor<D>, weight: Tensor<2>, bias: Option<Tensor<1>>) -> Tensor<D> {
    let (mut shape, [inputs, outputs]) = (x.dims(), weight.dims());
    let rows = shape[..D - 1].iter().product();
    shape[D - 1] = outputs;
    linear(x.reshaped([rows, inputs]), weight, bias).reshaped(shape)
}

/// Whether `x` is on Burn's CPU backend, and not being trained. Without a cargo feature only
/// a device's name tells, so that is read once for each kind of device.
fn on_flex<const D: usize>(x: &Tensor<D>) -> bool {
    use core::sync::atomic::{AtomicU8, Ordering::Relaxed};
    static ANSWERS: [AtomicU8; 16] = [const { AtomicU8::new(UNKNOWN) }; 16];
    const UNKNOWN: u8 = 2;

    /// A discriminant shows its number only to a hasher.
    struct Kind(u8);
    impl core::hash::Hasher for Kind {
        fn write(&mut self, bytes: &[u8]) {
            self.0 = bytes.iter().fold(self.0, |kind, byte| kind | byte);
        }
        fn finish(&self) -> u64 {
            self.0.into()
        }
    }

    let (device, mut kind) = (x.device(), Kind(0));
    core::hash::Hash::hash(&core::mem::discriminant(device.as_dispatch()), &mut kind);
    let Some(answer) = ANSWERS.get(usize::from(kind.0)) else { return false };
    if answer.load(Relaxed) == UNKNOWN {
        answer.store(format!("{device:?}").starts_with("Device<Flex").into(), Relaxed);
    }
    answer.load(Relaxed) == 1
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
