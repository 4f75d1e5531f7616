// helper split_heads: Basic
/// From `[batch, length, heads * size]` to `[batch, heads, length, size]`.
fn split_heads<K: Basic>(x: Tensor<3, K>, heads: usize) -> Tensor<4, K> {
    let [batch, length, width] = x.dims();
    x.reshape([batch, length, heads, width / heads]).swap_dims(1, 2)
}

// helper merge_heads: Basic
/// From `[batch, heads, length, size]` to `[batch, length, heads * size]`.
fn merge_heads<K: Basic>(x: Tensor<4, K>) -> Tensor<3, K> {
    let [batch, heads, length, size] = x.dims();
    x.swap_dims(1, 2).reshape([batch, length, heads * size])
}

// helper embed: gather
/// The row of `table` for each id.
fn embed(table: Tensor<2>, ids: Tensor<2, Int>) -> Tensor<3> {
    gather(table, 0, ids)
}

// helper attend: burn_attention
/// Scaled dot-product attention over `[batch, heads, length, size]`.
fn attend(query: Tensor<4>, key: Tensor<4>, value: Tensor<4>, bias: Option<Tensor<4>>, scale: f64) -> Tensor<4> {
    // Burn gives zeros for a query without a finite score, where a softmax gives NaN.
    let faults = bias.iter().fold((query.clone() * 0.0).sum_dim(3), |faults, bias| match bias.dims().contains(&0) {
        true => faults,
        false => faults + bias.clone().max_dim(3) * 0.0,
    });
    burn_attention(query, key, value, bias, scale) + faults
}

// helper attend_or_zero: burn_attention, is_all_finite, on_flex
/// `attend`, where weights that are NaN become 0, as for a query from which the bias hides every key.
fn attend_or_zero(
    query: Tensor<4>,
    key: Tensor<4>,
    value: Tensor<4>,
    bias: Option<Tensor<4>>,
    scale: f64,
) -> Tensor<4> {
    let mixed = burn_attention(query, key, value.clone(), bias, scale);
    if value.dims().contains(&0) || mixed.dims().contains(&0) || (on_flex(&mixed) && is_all_finite(&mixed)) {
        return mixed;
    }
    let without_weights = (value * 0.0).sum_dim(2).expand(mixed.dims());
    mixed.clone().mask_where(mixed.is_nan(), without_weights)
}

// helper burn_attention: AttentionModuleOptions, attention, broadcast_size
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

// helper attend_masked: broadcast_matmul, masked_weights
/// `attend`, where a bias of -1e30 or less replaces the score, whatever the key holds.
fn attend_masked(query: Tensor<4>, key: Tensor<4>, value: Tensor<4>, bias: Option<Tensor<4>>, scale: f64) -> Tensor<4> {
    broadcast_matmul(masked_weights(query, key, bias, scale), value)
}

// helper attend_masked_or_zero: broadcast_matmul, masked_weights
/// `attend_masked`, where weights that are NaN become 0.
fn attend_masked_or_zero(
    query: Tensor<4>,
    key: Tensor<4>,
    value: Tensor<4>,
    bias: Option<Tensor<4>>,
    scale: f64,
) -> Tensor<4> {
    let weights = masked_weights(query, key, bias, scale);
    broadcast_matmul(weights.clone().mask_fill(weights.is_nan(), 0), value)
}

// helper masked_weights: broadcast_matmul, hide, softmax
fn masked_weights(query: Tensor<4>, key: Tensor<4>, bias: Option<Tensor<4>>, scale: f64) -> Tensor<4> {
    softmax(bias.into_iter().fold(broadcast_matmul(query * scale, key.transpose()), hide), 3)
}

// helper hide
/// `scores + bias`, but only `bias` where that is -1e30 or less.
fn hide<const D: usize>(scores: Tensor<D>, bias: Tensor<D>) -> Tensor<D> {
    (scores + bias.clone()).mask_where(bias.clone().lower_equal_elem(-1e30), bias)
}

// helper standardize
/// Gives the last axis a mean of 0 and a variance of 1.
fn standardize<const D: usize>(x: Tensor<D>, epsilon: f64) -> Tensor<D> {
    let centred = x.clone() - x.mean_dim(D - 1);
    let spread = (centred.clone().square().mean_dim(D - 1) + epsilon).sqrt();
    centred / spread
}

// helper rms_norm
/// Scales the last axis to a root mean square of 1, and then by `gamma`.
fn rms_norm<const D: usize>(x: Tensor<D>, gamma: Tensor<1>, epsilon: f64) -> Tensor<D> {
    let spread = (x.clone().square().mean_dim(D - 1) + epsilon).sqrt();
    x / spread * gamma.unsqueeze()
}

// helper rotary: vec
/// Rotary embedding: each element of the last axis's first half turns with its fellow in the second.
fn rotary<const D: usize>(x: Tensor<D>, cos: Tensor<D>, sin: Tensor<D>) -> Tensor<D> {
    let half = x.dims()[D - 1] / 2;
    let turned = vec![-x.clone().slice_dim(D - 1, half..), x.clone().slice_dim(D - 1, ..half)];
    x * cos + Tensor::cat(turned, D - 1) * sin
}

// helper group_norm: Reshaped, standardize
/// Normalises each group of channels, then scales and shifts each channel.
fn group_norm<const D: usize>(
    x: Tensor<D>,
    gamma: Tensor<1>,
    beta: Tensor<1>,
    groups: usize,
    epsilon: f64,
) -> Tensor<D> {
    let shape = x.dims();
    if shape.contains(&0) {
        return x;
    }
    let group_size = shape[1..].iter().product::<usize>() / groups;
    let x = x.reshaped([shape[0], groups, group_size]);
    let channels: [usize; D] = core::array::from_fn(|axis| if axis == 1 { shape[1] } else { 1 });
    standardize(x, epsilon).reshaped(shape) * gamma.reshape(channels) + beta.reshape(channels)
}

// helper normalize_groups: Param, group_norm
/// The `forward` of a `GroupNorm` or an `InstanceNorm`, also for an input that is tiny or empty.
fn normalize_groups<const D: usize>(
    x: Tensor<D>,
    gamma: &Option<Param<Tensor<1>>>,
    beta: &Option<Param<Tensor<1>>>,
    groups: usize,
    epsilon: f64,
) -> Tensor<D> {
    let [gamma, beta] = [gamma, beta].map(|part| part.as_ref().expect("the layer is affine").val());
    group_norm(x, gamma, beta, groups, epsilon)
}
