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
use burn_store::burn_pack::Error as PackError;

#[derive(Module, Debug)]
pub struct Model {
    pub layers: Vec<Layer>,
}

impl Model {
    /// A model whose weights are not loaded yet.
    pub fn new(device: &Device) -> Self {
        let model = Self {
            layers: (0..3).map(|_| Layer::new(device)).collect(),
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
        let mut x0 = x0;
        for layer in &self.layers {
            x0 = layer.forward(x0);
        }
        x0
    }
}

#[derive(Module, Debug)]
pub struct Layer {
    pub query: Linear,
    pub key: Linear,
    pub value: Linear,
    pub output: Linear,
    pub norm: LayerNorm,
}

impl Layer {
    pub fn new(device: &Device) -> Self {
        Self {
            query: LinearConfig::new(16, 16).init(device),
            key: LinearConfig::new(16, 16).init(device),
            value: LinearConfig::new(16, 16).init(device),
            output: LinearConfig::new(16, 16).init(device),
            norm: LayerNormConfig::new(16).init(device),
        }
    }

    pub fn forward(&self, x: Tensor<3>) -> Tensor<3> {
        let query = split_heads(project(&self.query, x.clone()), 2);
        let value = split_heads(project(&self.value, x.clone()), 2);
        let context = attend(
            query,
            split_heads(project(&self.key, x.clone()), 2),
            value,
            None,
            0.35355338,
        );
        let x = gelu_erf(project(&self.output, merge_heads(context))) + x;
        self.norm.forward(x)
    }
}

#[allow(dead_code)]
impl Model {
    const WEIGHTS: weights_file::Expected = weights_file::Expected {
        mark: "onnx-graph:11a8f8bcb0cb4f33",
        flags: "",
        prefix: "",
        widen: true,
    };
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
        Self::WEIGHTS.load_file(file.as_ref(), || Self::new(device))
    }

    /// Loads the weights from the contents of a `.bpk` file.
    pub fn from_bytes(bytes: Bytes, device: &Device) -> Self {
        Self::try_from_bytes(bytes, device).expect("Failed to load burnpack bytes")
    }

    pub fn try_from_bytes(bytes: Bytes, device: &Device) -> Result<Self, PackError> {
        Self::WEIGHTS.load_bytes(bytes, || Self::new(device))
    }
}

impl Default for Model {
    fn default() -> Self {
        Self::from_file(beside_this_file("model.bpk"), &Device::default())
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
        x * f32::from(x > 0.0) - 0.5 * size / (0..4).fold(root, |power, _| power * power)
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
    burn_attention(query, key, value, bias, scale) + faults
}

/// `attention`, on operands that broadcast or are empty.
fn burn_attention(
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

/// Where a file lay when this one was compiled. `file!()` may start at the root of a workspace above the package.
#[allow(clippy::join_absolute_paths)]
fn beside_this_file(name: &str) -> std::path::PathBuf {
    let package = std::path::Path::new(option_env!("CARGO_MANIFEST_DIR").unwrap_or_default());
    let under = |root: &std::path::Path| root.join(file!()).with_file_name(name);
    package.ancestors().map(under).find(|path| path.exists()).unwrap_or_else(|| under(package))
}

mod weights_file {
    //! Reads a weights file whole, checks it, and fills a module with it.
    //!
    //! For a repeated weight, the file may have an empty tensor named `KEY=ORIGINAL`, or `KEY=ORIGINAL'` for the
    //! transpose. Such weights share their memory until one changes, but they are separate parameters.

    extern crate alloc;
    extern crate std;

    use alloc::collections::{BTreeMap, BTreeSet};
    use alloc::{boxed::Box, format, string::String, string::ToString, vec, vec::Vec};
    use burn::module::{ModuleMapper, Param, ParamId};
    use burn::prelude::*;
    use burn::tensor::{Bytes, DType, kind::Basic};
    use burn_store::burn_pack::{Error, Reader, Tensor as Stored};
    use core::any::Any;
    use std::{fs, io, io::Read, path::Path};

    /// What the code expects of a file. One that Burn saved records nothing, and only its keys are checked.
    pub struct Expected {
        /// A digest of the ONNX graph.
        pub mark: &'static str,
        /// The settings that bear on keys or sizes.
        pub flags: &'static str,
        /// Of the module's keys in a file of several graphs.
        pub prefix: &'static str,
        /// Whether every float becomes an f32.
        pub widen: bool,
    }

    impl Expected {
        pub fn load_file<M: Module>(&self, path: &Path, new: impl Fn() -> M) -> Result<M, Error> {
            let path = path.with_extension(path.extension().unwrap_or("bpk".as_ref()));
            let failed = |error: io::Error| Error::IoError(format!("cannot read '{}': {error}", path.display()));
            let mut file = fs::File::open(&path).map_err(failed)?;
            let opened = file.metadata().map(version).map_err(failed)?;
            let (_, checksum) = header_and_checksum(&mut file).map_err(failed)?;
            let module = Reader::from_file(&path).and_then(|reader| self.load(reader, checksum, new));
            // Burn opens the path again, so the tensors are those that were checked only if it is still the same file.
            if fs::metadata(&path).map(version).map_err(failed)? != opened {
                return Err(Error::IoError(format!("'{}' changed while it was read", path.display())));
            }
            module
        }

        pub fn load_bytes<M: Module>(&self, contents: Bytes, new: impl Fn() -> M) -> Result<M, Error> {
            let checksum = Crc32::new().finish(contents.get(start_of_data(&contents)..).unwrap_or_default());
            self.load(Reader::from_bytes(contents)?, checksum, new)
        }

        fn load<M: Module>(&self, reader: Reader, checksum: u32, new: impl Fn() -> M) -> Result<M, Error> {
            let recorded = |name: &str| reader.metadata().get(name).map(String::as_str);
            let cause = self.check(recorded, checksum).map_err(Error::ValidationError)?;
            let tensors = &reader.into_tensors()?.into_iter().map(|tensor| (tensor.name.clone(), tensor)).collect();
            let fill = |prefix| Loader::new(tensors, prefix, self.widen).fill(new());
            match fill(self.prefix) {
                Err(problem) if !self.prefix.is_empty() => fill("").map_err(|_| problem),
                result => result,
            }
            .map_err(|problem| Error::ValidationError(problem + &cause))
        }

        /// Gives the likely cause, should the keys not fit.
        fn check<'a>(&self, recorded: impl Fn(&str) -> Option<&'a str>, checksum: u32) -> Result<String, String> {
            const MIGRATE: &str = "`pyburnonnx migrate OLD.bpk MODEL NEW.bpk` carries it over";
            let flags = self.flags;
            if let Some(stored) = recorded("weights_layout").filter(|&stored| stored != "2") {
                return Err(format!("the file has weights layout {stored} and the code has layout 2; {MIGRATE}"));
            }
            let only_in = |side: &str, own: &str, other: &str| {
                let flags = own.split_terminator(';').filter(|&flag| other.split(';').all(|x| x != flag));
                flags.fold(String::new(), |text, flag| text + "; only the " + side + " was converted with " + flag)
            };
            let cause = match recorded("settings").and_then(|text| text.strip_prefix("flags[")?.strip_suffix(']')) {
                Some(stored) => only_in("file", stored, flags) + &only_in("code", flags, stored),
                None => {
                    let own = if flags.is_empty() { "no flags".into() } else { flags.trim_end_matches(';').replace(';', " ") };
                    format!("; the code was converted with {own}, and the file may be from other settings or an earlier converter; {MIGRATE}")
                }
            };
            if recorded("mark").is_some_and(|mark| mark != self.mark) {
                let problem = "the weights and the code come from different models or settings";
                return Err(format!("{problem}{cause}; convert the model again"));
            }
            if recorded("checksum").is_some_and(|stored| stored != format!("{checksum:08x}")) {
                return Err("the weights do not match their checksum: the file is damaged, or was edited".into());
            }
            Ok(cause)
        }
    }

    /// The header starts with ten bytes, of which the last four give the length of the rest.
    fn start_of_data(header: &[u8]) -> usize {
        let length = header.get(6..10).and_then(|length| length.try_into().ok()).map_or(0, u32::from_le_bytes);
        (10 + length.min(100 << 20) as usize).next_multiple_of(256) // Burn refuses a longer header
    }

    fn header_and_checksum(file: &mut fs::File) -> io::Result<(Vec<u8>, u32)> {
        const BLOCK: usize = 1 << 16;
        let (mut header, mut block, mut checksum) = (Vec::new(), Vec::with_capacity(BLOCK), Crc32::new());
        file.take(10).read_to_end(&mut header)?;
        file.take(start_of_data(&header) as u64 - 10).read_to_end(&mut header)?;
        while file.take(BLOCK as u64).read_to_end(&mut block)? == BLOCK {
            checksum.add(block.as_chunks().0);
            block.clear();
        }
        Ok((header, checksum.finish(&block)))
    }

    /// What changes when a file is written or replaced.
    fn version(file: fs::Metadata) -> impl PartialEq {
        #[cfg(unix)]
        let identity = std::os::unix::fs::MetadataExt::ino(&file);
        #[cfg(not(unix))]
        let identity = file.created().ok();
        (identity, file.len(), file.modified().ok())
    }

    /// zlib's CRC-32, without tables. Its polynomial divides x^300 + x^155 + x^117 + x^89 + 1, also with x^128 for x. So a
    /// word can be removed by adding it to four later ones, until only the last 300 are left.
    struct Crc32 {
        ring: Box<[u128; 512]>,
        count: usize,
    }

    impl Crc32 {
        fn new() -> Self {
            let mut ring: Box<[u128; 512]> = vec![0; 512].try_into().expect("it has that length");
            ring[511] = 0x9226_f562 << 96; // leads from zero to the usual start, all ones
            Self { ring, count: 512 }
        }

        fn add(&mut self, words: &[[u8; 16]]) {
            let (ring, mut at) = (&mut *self.ring, self.count);
            for &word in words {
                let oldest = ring[(at - 300) % 512];
                ring[(at - 155) % 512] ^= oldest;
                ring[(at - 117) % 512] ^= oldest;
                ring[(at - 89) % 512] ^= oldest;
                ring[at % 512] = oldest ^ u128::from_le_bytes(word);
                at += 1;
            }
            self.count = at;
        }

        fn finish(mut self, bytes: &[u8]) -> u32 {
            let (words, rest) = bytes.as_chunks();
            self.add(words);
            let left = (self.count - 300..self.count).flat_map(|at| self.ring[at % 512].to_le_bytes());
            let divide = |sum: u32, byte: u8| (0..8).fold(sum ^ u32::from(byte), |x, _| (x >> 1) ^ ((x & 1) * 0xedb8_8320));
            !left.chain(rest.iter().copied()).fold(0, divide)
        }
    }

    struct Loader<'a> {
        tensors: &'a BTreeMap<String, Stored>,
        links: BTreeMap<&'a str, &'a str>,
        /// The tensors that links lead to, once they are read.
        originals: BTreeMap<&'a str, Option<Box<dyn Any>>>,
        unused: BTreeSet<&'a str>,
        prefix: &'a str,
        widen: bool,
        path: Vec<String>,
        problem: Option<String>,
    }

    impl<'a> Loader<'a> {
        fn new(tensors: &'a BTreeMap<String, Stored>, prefix: &'a str, widen: bool) -> Self {
            let links: BTreeMap<_, _> = tensors.keys().filter_map(|name| name.split_once('=')).collect();
            let originals = links.values().map(|link| (link.trim_end_matches('\''), None)).collect();
            let keys = tensors.keys().filter_map(|name| name.split('=').next());
            let unused = keys.filter(|key| key.starts_with(prefix)).collect();
            Self { tensors, links, originals, unused, prefix, widen, path: Vec::new(), problem: None }
        }

        fn fill<M: Module>(mut self, module: M) -> Result<M, String> {
            let module = module.map(&mut self);
            let unused = self.unused.first().map(|key| format!("the file has the weight {key:?}, which the code does not use"));
            self.problem.or(unused).map_or(Ok(module), Err)
        }

        /// The tensor for the current path, and the id that Burn saved with it.
        fn tensor<const D: usize, K: Basic + 'static>(
            &mut self,
            shape: Shape,
            device: &Device,
            accepts: fn(&DType) -> bool,
        ) -> Result<(Tensor<D, K>, Option<ParamId>), String> {
            let key = format!("{}{}", self.prefix, self.path.join("."));
            self.unused.remove(key.as_str());
            let link = self.links.get(key.as_str()).copied().unwrap_or(&key);
            let original = link.trim_end_matches('\'');
            let stored = self.tensors.get(original).ok_or_else(|| format!("Missing tensors: {original}"))?;
            let mut sizes = stored.shape.to_vec();
            let is_transposed = link != original && D == 2;
            if is_transposed {
                sizes.reverse();
            }
            if sizes != shape.to_vec() || !accepts(&stored.dtype) {
                return Err(format!("Import errors: {key} is {:?} {sizes:?}, which does not fit {shape:?}", stored.dtype));
            }
            let known = self.originals.get(original).and_then(|tensor| tensor.as_ref()?.downcast_ref::<Tensor<D, K>>());
            let tensor = match known {
                Some(tensor) => tensor.clone(),
                None => {
                    let data = burn_store::bridge::to_data(stored).map_err(|error| error.to_string())?;
                    // Burn would read the file when the weight is first used.
                    data.bytes().read(Default::default()).map_err(|error| format!("cannot read {key}: {error:?}"))?;
                    let dtype = if self.widen && stored.dtype.is_float() { DType::F32 } else { stored.dtype };
                    Tensor::from_data(data, (device, dtype))
                }
            };
            if let Some(place) = self.originals.get_mut(original) {
                *place = Some(Box::new(tensor.clone()));
            }
            let id = stored.param_id.map(ParamId::from).filter(|_| link == key);
            // A device that can only store narrow integers cannot transpose them.
            let tensor = match is_transposed && !device.supports_dtype(tensor.dtype()) && !tensor.dtype().is_float() {
                true => Tensor::from_data(tensor.into_data(), (device, DType::I32)),
                false => tensor,
            };
            Ok((if is_transposed { tensor.transpose() } else { tensor }, id))
        }
    }

    macro_rules! fill {
        ($method:ident, $kind:ty, $accepts:expr) => {
            fn $method<const D: usize>(&mut self, param: Param<Tensor<D, $kind>>) -> Param<Tensor<D, $kind>> {
                match self.tensor(param.lazy_shape(), &param.lazy_device(), $accepts) {
                    Ok((tensor, id)) => {
                        let id = id.unwrap_or(param.id);
                        param.transform_for_load(tensor, id)
                    }
                    Err(problem) => {
                        self.problem.get_or_insert(problem);
                        param
                    }
                }
            }
        };
    }

    impl ModuleMapper for Loader<'_> {
        fn enter_module(&mut self, name: &str, _: &str) {
            self.path.push(name.into());
        }

        fn exit_module(&mut self, _: &str, _: &str) {
            self.path.pop();
        }

        fill!(map_float, Float, |dtype| dtype.is_float() || matches!(dtype, DType::QFloat(_)));
        fill!(map_int, Int, |dtype| dtype.is_int() || dtype.is_uint());
        fill!(map_bool, Bool, |dtype| dtype.is_bool() || matches!(dtype, DType::U8 | DType::U32));
    }
}
