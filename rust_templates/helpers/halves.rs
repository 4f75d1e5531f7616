// helper through_half: DType, is_all_finite, on_flex
/// A linear layer or a convolution whose weights have 16 bits, from f32 to f32.
/// On flex, what overflows in between is computed again from a smaller input.
fn through_half<const D: usize>(x: Tensor<D>, dtype: DType, layer: impl Fn(Tensor<D>) -> Tensor<D>) -> Tensor<D> {
    const HEADROOM: f32 = 1024.0;
    let layer = |x: Tensor<D>| layer(x.cast(dtype)).cast(DType::F32);
    let y = layer(x.clone());
    if !on_flex(&y) || is_all_finite(&y) {
        return y;
    }
    let bias = layer(x.zeros_like());
    let again = (layer(x / HEADROOM) - bias.clone()) * HEADROOM + bias;
    again.mask_where(y.clone().is_finite(), y)
}

// helper is_all_finite
/// Waits for the device.
fn is_all_finite<const D: usize>(x: &Tensor<D>) -> bool {
    x.dims().contains(&0) || x.clone().sum().into_data().iter().all(f64::is_finite)
}

// helper half_project: Linear, Param, half_linear
/// `layer.forward(x)` in f32, for weights of 16 bits.
fn half_project<const D: usize>(layer: &Linear, x: Tensor<D>) -> Tensor<D> {
    half_linear(x, layer.weight.val(), layer.bias.as_ref().map(Param::val))
}

// helper half_linear: DType, linear_on_rows, through_half
/// `linear` in f32, for weights of 16 bits.
fn half_linear<const D: usize>(x: Tensor<D>, weight: Tensor<2>, bias: Option<Tensor<1>>) -> Tensor<D> {
    let product = through_half(x, weight.dtype(), |x| linear_on_rows(x, weight.clone(), None));
    bias.into_iter().fold(product, |y, bias| y + bias.cast(DType::F32).unsqueeze())
}

// helper half_layer_norm: DType, layer_norm
/// `layer_norm` in f32, for weights of 16 bits.
fn half_layer_norm<const D: usize>(x: Tensor<D>, gamma: Tensor<1>, beta: Option<Tensor<1>>, epsilon: f64) -> Tensor<D> {
    layer_norm(x, gamma.cast(DType::F32), beta.map(|beta| beta.cast(DType::F32)), epsilon)
}

// helper half_matmul: DType, broadcast_matmul, on_flex
/// `a.matmul(b)` in f32, where `b` has 16 bits. If it is the larger one, as a cache is, it is never cast as a whole:
/// flex widens a strip at a time, and other devices sum in f32 by themselves.
fn half_matmul<const D: usize>(a: Tensor<D>, b: Tensor<D>) -> Tensor<D> {
    const STRIP: usize = 128;
    if b.shape().num_elements() <= a.shape().num_elements() || a.dims().contains(&0) {
        return broadcast_matmul(a, b.cast(DType::F32));
    }
    if !on_flex(&b) {
        return a.cast(b.dtype()).matmul(b).cast(DType::F32);
    }
    let strips = |length: usize| (0..length).step_by(STRIP).map(move |first| first..length.min(first + STRIP));
    let (depth, width) = (b.dims()[D - 2], b.dims()[D - 1]);
    if width > depth {
        // Keys lie in memory as the rows of this transpose.
        let columns = |strip| b.clone().transpose().slice_dim(D - 2, strip).cast(DType::F32).transpose();
        return Tensor::cat(strips(width).map(|strip| a.clone().matmul(columns(strip))).collect(), D - 1);
    }
    let terms = strips(depth).map(|strip| {
        a.clone().slice_dim(D - 1, strip.clone()).matmul(b.clone().slice_dim(D - 2, strip).cast(DType::F32))
    });
    terms.reduce(|sum, term| sum + term).expect("the matrices are not empty")
}
