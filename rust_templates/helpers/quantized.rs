// helper quantize_dynamically: DType, Reshaped, narrowed
/// `x` in 256 steps that span its range and 0: the steps, their size, and the step that is 0.
fn quantize_dynamically<const D: usize>(x: Tensor<D>) -> (Tensor<D, Int>, Tensor<1>, Tensor<1, Int>) {
    let flat = x.clone().reshaped([x.shape().num_elements()]);
    let (low, high) = match flat.dims() {
        [0] => (flat.clone().sum(), flat.sum()),
        _ => (flat.clone().min().clamp_max(0), flat.max().clamp_min(0)),
    };
    let scale = (high - low.clone()) / 255;
    let scale = scale.clone().mask_fill(scale.equal_elem(0), 1);
    let zero = (-low / scale.clone()).round().clamp(0, 255);
    let steps = (x / scale.clone().unsqueeze()).round() + zero.clone().unsqueeze();
    (narrowed(steps.clamp(0, 255), DType::U8), scale, narrowed(zero, DType::U8))
}

// helper integer_linear: FloatDType, IntDType, linear_on_rows
/// The product of 8-bit matrices less their zero points. Floats are far faster than integers, and
/// exact for sums of up to `run` terms.
fn integer_linear<const D: usize>(
    x: Tensor<D, Int>,
    x_zero: Tensor<1, Int>,
    weight: Tensor<2, Int>,
    zero: Option<Tensor<1, Int>>,
    run: usize,
) -> Tensor<D, Int> {
    let [depth, _] = weight.dims();
    let x = x.cast(FloatDType::F32) - x_zero.cast(FloatDType::F32).unsqueeze();
    let zero = zero.map(|zero| zero.cast(FloatDType::F32).unsqueeze());
    let weight = zero.into_iter().fold(weight.cast(FloatDType::F32), |weight, zero| weight - zero);
    let part = |start: usize| {
        let terms = start..depth.min(start + run);
        let rows = weight.clone().slice_dim(0, terms.clone());
        linear_on_rows(x.clone().slice_dim(D - 1, terms), rows, None).cast(IntDType::I32)
    };
    (run..depth).step_by(run).fold(part(0), |sums, start| sums + part(start))
}

// helper quantized_linear: FloatDType, integer_linear, quantize_dynamically
/// A linear layer with 8-bit weights, whose input is quantised as it comes.
fn quantized_linear<const D: usize>(
    x: Tensor<D>,
    weight: Tensor<2, Int>,
    zero: Option<Tensor<1, Int>>,
    scale: Tensor<1>,
    bias: Option<Tensor<1>>,
    run: usize,
) -> Tensor<D> {
    let (steps, x_scale, x_zero) = quantize_dynamically(x);
    let sums = integer_linear(steps, x_zero, weight, zero, run).cast(FloatDType::F32);
    let y = sums * (x_scale * scale).unsqueeze();
    bias.into_iter().fold(y, |y, bias| y + bias.unsqueeze())
}

// helper packed_linear: FloatDType, linear_on_rows, vec
/// A linear layer with weights `[outputs, blocks, bytes]` of 4 bits, two to a byte. Each block has
/// a scale, and a step that is 0: by default 8.
fn packed_linear<const D: usize>(
    x: Tensor<D>,
    weight: Tensor<3, Int>,
    scales: Tensor<2>,
    zeros: Option<Tensor<2>>,
    bias: Option<Tensor<1>>,
) -> Tensor<D> {
    let ([outputs, blocks, bytes], depth) = (weight.dims(), x.dims()[D - 1]);
    let pairs = weight.cast(FloatDType::F32);
    let high = (pairs.clone() / 16).floor();
    let steps = Tensor::stack::<4>(vec![pairs - high.clone() * 16, high], 3);
    let steps = steps.reshape([outputs, blocks, 2 * bytes]);
    let centred = match zeros {
        Some(zeros) => steps - zeros.unsqueeze_dim(2),
        None => steps - 8,
    };
    let weight = (centred * scales.unsqueeze_dim(2)).flatten::<2>(1, 2).slice_dim(1, ..depth);
    linear_on_rows(x, weight.transpose(), bias)
}
