// helper held_as: DType
/// How this device computes with integers of 8 or 16 bits. WGSL has none, so there they are i32.
fn held_as(device: &Device, dtype: DType) -> (&Device, DType) {
    (device, if device.supports_dtype(dtype) { dtype } else { DType::I32 })
}

// helper narrowed: DType, IntDType, held_as
fn narrowed<const D: usize>(x: Tensor<D>, dtype: DType) -> Tensor<D, Int> {
    let (_, held) = held_as(&x.device(), dtype);
    x.cast(IntDType::from(held))
}

// helper wrapped: DType
/// The low bits of each integer, as a narrow type has them.
fn wrapped<const D: usize>(x: Tensor<D, Int>, dtype: DType) -> Tensor<D, Int> {
    if x.device().supports_dtype(dtype) {
        return x.cast(dtype);
    }
    let count = 1 << (8 * dtype.size());
    let least = if dtype.is_uint() { 0 } else { -count / 2 };
    (x.cast(DType::I32) - least).bitwise_and_scalar(count - 1) + least
}

// helper converted: DType
/// A cast by way of the host, for a type that the device may only be able to store.
fn converted<const D: usize>(x: Tensor<D, Int>, dtype: DType) -> Tensor<D, Int> {
    let device = x.device();
    if x.dtype() == dtype { x } else { Tensor::from_data(x.into_data(), (&device, dtype)) }
}

// helper admitted: converted, held_as
/// Narrow integers from outside, in a type that the device computes with.
fn admitted<const D: usize>(x: Tensor<D, Int>) -> Tensor<D, Int> {
    let (_, held) = held_as(&x.device(), x.dtype());
    converted(x, held)
}

// helper narrow: DType, Param, converted, fixed, held_as, in_words, out_of_words
/// Stored integers of 8 or 16 bits. A device that lacks their type has them packed in words.
fn narrow<const D: usize>(shape: [usize; D], device: &Device, dtype: DType) -> Param<Tensor<D, Int>> {
    let working = move |x: Tensor<D, Int>| {
        let (_, held) = held_as(&x.device(), dtype);
        converted(x, held)
    };
    let is_large = shape.iter().product::<usize>() >= 1024;
    fixed(shape, held_as(device, dtype))
        .load_mapper(move |x| match is_large && !x.device().supports_dtype(dtype) {
            true => in_words(converted(x, dtype)),
            false => working(x),
        })
        .save_mapper(move |x| if x.dtype() == DType::U32 { out_of_words(x, shape, dtype) } else { working(x) })
}

// helper in_words: DType
fn in_words<const D: usize>(x: Tensor<D, Int>) -> Tensor<D, Int> {
    let (device, mut shape) = (x.device(), [1; D]);
    let mut bytes = x.into_data().as_bytes().to_vec();
    shape[0] = bytes.len().div_ceil(4);
    bytes.resize(4 * shape[0], 0);
    Tensor::from_data(TensorData::from_bytes_vec(bytes, shape, DType::U32), (&device, DType::U32))
}

// helper out_of_words: DType, wrapped
fn out_of_words<const D: usize>(words: Tensor<D, Int>, shape: [usize; D], dtype: DType) -> Tensor<D, Int> {
    // With Burn's fusion, `arange` panics for an unsigned type.
    let shifts: &[u32] = if dtype.size() == 1 { &[0, 8, 16, 24] } else { &[0, 16] };
    let shifts = Tensor::<1, Int>::from_data(shifts, (&words.device(), DType::U32));
    let parts = words.reshape([-1, 1]).bitwise_right_shift(shifts.unsqueeze());
    wrapped(parts, dtype).flatten::<1>(0, 1).slice_dim(0, ..shape.iter().product::<usize>()).reshape(shape)
}

// helper Unpacked: Param
trait Unpacked<const D: usize> {
    /// `val`, for a weight from `narrow`.
    fn unpacked(&self) -> Tensor<D, Int>;
}

impl<const D: usize> Unpacked<D> for Param<Tensor<D, Int>> {
    fn unpacked(&self) -> Tensor<D, Int> {
        self.transform_for_save().val()
    }
}
