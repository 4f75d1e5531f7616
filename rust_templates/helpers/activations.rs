// helper gelu_erf: gelu, map_values, polynomial
/// `gelu`, by a formula with an error of 1.5e-7 (Abramowitz and Stegun, 26.2.19).
fn gelu_erf<const D: usize>(x: Tensor<D>) -> Tensor<D> {
    map_values(x, gelu, |x| {
        let size = x.abs().clamp(0.0, 8.0);
        let root = polynomial([5.383e-6, 4.88906e-5, 3.80036e-5, 0.0032776263, 0.021141006, 0.049867347, 1.0], size);
        x * f32::from(x > 0.0) - 0.5 * size / (0..4).fold(root, |power, _| power * power)
    })
}

// helper gelu_tanh: map_values, quick_exp, sigmoid
/// GELU in its approximation by `tanh`.
fn gelu_tanh<const D: usize>(x: Tensor<D>) -> Tensor<D> {
    let on_device =
        |x: Tensor<D>| sigmoid((x.clone().square() * 0.07135481627260025 + 1.5957691216057308) * x.clone()) * x;
    map_values(x, on_device, |x| x / (1.0 + quick_exp((x * x * -0.07135481 - 1.5957692) * x)))
}

// helper logistic: map_values, quick_exp, sigmoid
/// `sigmoid`.
fn logistic<const D: usize>(x: Tensor<D>) -> Tensor<D> {
    map_values(x, sigmoid, |x| 1.0 / (1.0 + quick_exp(-x)))
}

// helper swish: map_values, quick_exp, silu
/// `silu`.
fn swish<const D: usize>(x: Tensor<D>) -> Tensor<D> {
    map_values(x, silu, |x| x / (1.0 + quick_exp(-x)))
}

// helper hard_swish: hard_sigmoid, map_values
/// `x` times a ramp from 0 at -3 to 1 at 3.
fn hard_swish<const D: usize>(x: Tensor<D>) -> Tensor<D> {
    map_values(x, |x| hard_sigmoid(x.clone(), 1.0 / 6.0, 0.5) * x, |x| x * (x * (1.0 / 6.0) + 0.5).clamp(0.0, 1.0))
}

// helper map_values: DType, on_flex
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

// helper quick_exp: polynomial
/// `x.exp()`, in a form that the compiler vectorises: a series times a power of two.
#[inline]
fn quick_exp(x: f32) -> f32 {
    const ROUNDER: f32 = (3 << 22) as f32; // adding it leaves a whole number in the lowest bits
    let x = x.clamp(-87.0, 88.8);
    let shifted = x * core::f32::consts::LOG2_E + ROUNDER;
    let rest = x - (shifted - ROUNDER) * (355.0 / 512.0) + (shifted - ROUNDER) * 2.1219444e-4;
    let series = polynomial([1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0], rest);
    series * f32::from_bits(shifted.to_bits().wrapping_add(127) << 23)
}

// helper polynomial
#[inline]
fn polynomial(factors: [f32; 7], x: f32) -> f32 {
    factors[1..].iter().fold(factors[0], |sum, factor| sum * x + factor)
}
