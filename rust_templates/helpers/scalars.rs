// helper broadcast_size
/// The size of an axis on which two operands meet.
fn broadcast_size(a: usize, b: usize) -> usize {
    if a == 1 { b } else { a }
}

// helper floor
/// `f64::floor`, which `core` lacks.
fn floor(x: f64) -> f64 {
    let whole = if x.abs() < 1e16 { x as i64 as f64 } else { x };
    if whole > x { whole - 1.0 } else { whole }
}

// helper ceil: floor
/// `f64::ceil`, which `core` lacks.
fn ceil(x: f64) -> f64 {
    -floor(-x)
}

// helper read_all: Basic, Element, Vec
/// Reads a tensor back from the device.
fn read_all<T: Element, const D: usize, K: Basic>(x: Tensor<D, K>) -> Vec<T> {
    if x.dims().contains(&0) {
        return Vec::new();
    }
    let data = x.into_data();
    data.as_slice().map_or_else(|_| data.iter().collect(), <[T]>::to_vec)
}

// helper read_values: Basic, Element, read_all
/// Reads a tensor of `N` elements back from the device.
fn read_values<T: Element, const N: usize>(x: Tensor<1, impl Basic>) -> [T; N] {
    read_all(x).try_into().expect("a parameter has the wrong number of values")
}

// helper index_tensor: DType, Vec
/// Sends positions to the device.
fn index_tensor(positions: impl IntoIterator<Item = usize>, device: &Device) -> Tensor<1, Int> {
    let positions: Vec<i64> = positions.into_iter().map(|k| k as i64).collect();
    if positions.is_empty() {
        return Tensor::empty([0], (device, DType::I64));
    }
    Tensor::from_data(positions.as_slice(), (device, DType::I64))
}

// helper reinterpret: Basic, DType
/// The same bits, read as another type.
fn reinterpret<const D: usize, K: Basic>(x: Tensor<D, impl Basic>, dtype: DType) -> Tensor<D, K> {
    let (device, shape) = (x.device(), x.shape());
    let bytes = x.into_data().as_bytes().to_vec();
    Tensor::from_data(TensorData::from_bytes_vec(bytes, shape, dtype), (&device, dtype))
}
