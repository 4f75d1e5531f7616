/// GELU in its approximation by `tanh`, written with the faster `sigmoid`.
fn gelu_tanh<const D: usize>(x: Tensor<D>) -> Tensor<D> {
    let cubic = (x.clone().square() * 0.07135481627260025 + 1.5957691216057308) * x.clone();
    sigmoid(cubic) * x
}

/// Scaled dot-product attention over `[batch, heads, length, size]`.
fn attend(
    query: Tensor<4>,
    key: Tensor<4>,
    value: Tensor<4>,
    bias: Option<Tensor<4>>,
    scale: f64,
) -> Tensor<4> {
    let scores = (query * scale).matmul(key.transpose());
    let scores = match bias {
        Some(bias) => scores + bias,
        None => scores,
    };
    softmax(scores, 3).matmul(value)
}

/// Normalises each group of channels, then scales and shifts each channel.
fn group_norm<const D: usize>(
    x: Tensor<D>,
    gamma: Tensor<1>,
    beta: Tensor<1>,
    groups: usize,
    epsilon: f64,
) -> Tensor<D> {
    let shape = x.dims();
    let group_size = shape[1..].iter().product::<usize>() / groups;
    let x = reshaped(x, [shape[0], groups, group_size]);
    let centred = x.clone() - x.mean_dim(2);
    let spread = (centred.clone().square().mean_dim(2) + epsilon).sqrt();
    let channels: [usize; D] = core::array::from_fn(|axis| if axis == 1 { shape[1] } else { 1 });
    reshaped(centred / spread, shape) * gamma.reshape(channels) + beta.reshape(channels)
}
