// Generated from ONNX "model.onnx" by pyburnonnx

extern crate alloc;
extern crate std;
use burn::prelude::*;
use alloc::format;
use burn::module::Param;
use burn::nn::{Linear, LinearConfig, PaddingConfig2d};
use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::tensor::{Bytes, DType};
use burn::tensor::activation::{hard_sigmoid, relu};
use burn::tensor::kind::Basic;
use burn::tensor::module::max_pool2d;
use burn::tensor::ops::MaxPoolOptions;
use burn_store::{BurnpackStore, FloatCastAdapter, ModuleSnapshot};
use burn_store::burn_pack::Error as PackError;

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
        let x = relu(self.stem.forward(image));
        let x = hard_swish(self.depthwise.forward(x.clone())) + x;
        let x = max_pool2d(x, MaxPoolOptions::new([2, 2]).with_stride([2, 2]));
        let size = height.div_ceil(2);
        let size = size / 2;
        let size_2 = width.div_ceil(2);
        let size_2 = size_2 / 2;
        let x = x.reshaped([batch, 8, size * size_2]).mean_dim(2);
        self.head.forward(x.squeeze_dim::<2>(2))
    }
}

#[allow(dead_code)]
impl Model {
    /// The ONNX graph, the weights layout and the settings, as the weights file records them too.
    const MARK: [&str; 3] = ["onnx-graph:d588e7ebdcdd0065", "1", ""];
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

/// `x` times a ramp from 0 at -3 to 1 at 3.
fn hard_swish<const D: usize>(x: Tensor<D>) -> Tensor<D> {
    map_values(x, |x| hard_sigmoid(x.clone(), 1.0 / 6.0, 0.5) * x, |x| x * (x * (1.0 / 6.0) + 0.5).clamp(0.0, 1.0))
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
