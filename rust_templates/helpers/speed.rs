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

/// `layer.forward(x)` for many channels. On few pixels, one product with all patches is faster.
fn convolve2d(layer: &Conv2d, x: Tensor<4>) -> Tensor<4> {
    let [batch, _, height, width] = x.dims();
    let few = (1..=512 * layer.stride[0] * layer.stride[1]).contains(&(batch * height * width));
    let pads = match layer.padding {
        _ if !(few && on_flex(&x)) => return layer.forward(x),
        PaddingConfig2d::Explicit(top, left, bottom, right) => [(top, bottom), (left, right)],
        _ => [(0, 0); 2],
    };
    let x = x.pad(pads, PadMode::Constant(0.0));
    patch_product(x, layer.weight.val(), layer.bias.as_ref().map(Param::val), layer.stride)
}

/// `layer.forward(x)` for many channels. On few steps, one product with all patches is faster.
fn convolve1d(layer: &Conv1d, x: Tensor<3>) -> Tensor<3> {
    let [batch, _, length] = x.dims();
    let few = (1..=512 * layer.stride).contains(&(batch * length));
    let pads = match layer.padding {
        _ if !(few && on_flex(&x)) => return layer.forward(x),
        PaddingConfig1d::Explicit(left, right) => [(left, right)],
        _ => [(0, 0)],
    };
    let (x, weight) = (x.pad(pads, PadMode::Constant(0.0)).unsqueeze_dim(2), layer.weight.val().unsqueeze_dim(2));
    patch_product(x, weight, layer.bias.as_ref().map(Param::val), [1, layer.stride]).squeeze_dim(2)
}

fn patch_product(x: Tensor<4>, weight: Tensor<4>, bias: Option<Tensor<1>>, stride: [usize; 2]) -> Tensor<4> {
    let [outputs, inputs, tall, wide] = weight.dims();
    let patches = x.unfold::<5, _>(2, tall, stride[0]).unfold::<6, _>(3, wide, stride[1]);
    let [batch, _, height, width, ..] = patches.dims();
    let columns = patches.permute([0, 1, 4, 5, 2, 3]).reshape([batch, inputs * tall * wide, height * width]);
    let y = weight.reshape([1, outputs, inputs * tall * wide]).matmul(columns).reshape([batch, outputs, height, width]);
    bias.into_iter().fold(y, |y, bias| y + bias.reshape([1, outputs, 1, 1]))
}

/// Whether `x` is on Burn's CPU backend, and not being trained. Only the name tells without a cargo feature.
fn on_flex<const D: usize>(x: &Tensor<D>) -> bool {
    let name = format!("{:?}", x.device());
    name.contains("Flex") && !name.contains("Autodiff")
}

/// `gelu`. Flex's `erf` is so slow that a formula with an error of 1.5e-7 is several times as fast
/// (Abramowitz and Stegun, 26.2.19).
fn gelu_erf<const D: usize>(x: Tensor<D>) -> Tensor<D> {
    if !on_flex(&x) {
        return gelu(x);
    }
    let size = x.clone().abs().clamp_max(8);
    let factors = [0.0000488906, 0.0000380036, 0.0032776263, 0.0211410061, 0.049867347];
    let root = factors.iter().fold(size.clone() * 0.000005383, |sum, &factor| (sum + factor) * size.clone()) + 1;
    relu(x) - size / root.square().square().square().square() * 0.5
}

/// Once glibc has freed one large block, it keeps such blocks instead of faulting in new pages.
fn keep_large_blocks() {
    let mut block = Vec::<u8>::new();
    block.try_reserve_exact(31 << 20).ok();
    core::hint::black_box(block);
}
