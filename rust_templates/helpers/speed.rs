// helper project: Linear, Param, linear_on_rows
/// `layer.forward(x)`, on one matrix of all rows.
fn project<const D: usize>(layer: &Linear, x: Tensor<D>) -> Tensor<D> {
    linear_on_rows(x, layer.weight.val(), layer.bias.as_ref().map(Param::val))
}

// helper linear_on_rows: Reshaped, linear
/// Given a batch of matrices, `linear` copies a transposed weight, and fails if the batch is empty.
fn linear_on_rows<const D: usize>(x: Tensor<D>, weight: Tensor<2>, bias: Option<Tensor<1>>) -> Tensor<D> {
    let (mut shape, [inputs, outputs]) = (x.dims(), weight.dims());
    let rows = shape[..D - 1].iter().product();
    shape[D - 1] = outputs;
    linear(x.reshaped([rows, inputs]), weight, bias).reshaped(shape)
}

// helper convolve2d: Conv2d, PadMode, PaddingConfig2d, on_flex, patch_product
/// `layer.forward(x)` for many channels. On few pixels, or with one tap, one product with all patches is faster.
fn convolve2d(layer: &Conv2d, x: Tensor<4>) -> Tensor<4> {
    let ([batch, _, height, width], [tall, wide]) = (x.dims(), layer.kernel_size);
    let most = if tall * wide == 1 { usize::MAX } else { 512 * layer.stride[0] * layer.stride[1] };
    let x = match layer.padding {
        _ if !((1..=most).contains(&(batch * height * width)) && on_flex(&x)) => return layer.forward(x),
        PaddingConfig2d::Explicit(top, left, bottom, right) => {
            x.pad([(top, bottom), (left, right)], PadMode::Constant(0.0))
        }
        _ => x,
    };
    let patches = x.unfold::<5, _>(2, tall, layer.stride[0]).unfold::<6, _>(3, wide, layer.stride[1]);
    let [_, _, height, width, ..] = patches.dims();
    let y = patch_product(patches.permute([0, 1, 4, 5, 2, 3]), layer.weight.val(), &layer.bias);
    y.reshape([batch as i32, -1, height as i32, width as i32])
}

// helper convolve1d: Conv1d, PadMode, PaddingConfig1d, Slice, on_flex, patch_product
/// `layer.forward(x)` for many channels. On few steps, one product with all patches is faster.
fn convolve1d(layer: &Conv1d, x: Tensor<3>) -> Tensor<3> {
    let [batch, _, length] = x.dims();
    let x = match layer.padding {
        _ if !((1..=2048 * layer.stride).contains(&(batch * length)) && on_flex(&x)) => return layer.forward(x),
        PaddingConfig1d::Explicit(left, right) => x.pad([(left, right)], PadMode::Constant(0.0)),
        _ => x,
    };
    let spans = x.unfold::<4, _>(2, (layer.kernel_size - 1) * layer.dilation + 1, layer.stride);
    let patches = spans.slice_dim(3, Slice::new(0, None, layer.dilation as isize));
    patch_product(patches.swap_dims(2, 3), layer.weight.val(), &layer.bias)
}

// helper patch_product: Param
/// From `[batch, inputs, taps.., places..]` to `[batch, outputs, places]`.
fn patch_product<const P: usize, const W: usize>(
    patches: Tensor<P>,
    weight: Tensor<W>,
    bias: &Option<Param<Tensor<1>>>,
) -> Tensor<3> {
    let (batch, outputs) = (patches.dims()[0] as i32, weight.dims()[0] as i32);
    let weight = weight.reshape([1, outputs, -1]);
    let columns = patches.reshape([batch, weight.dims()[2] as i32, -1]);
    bias.iter().fold(weight.matmul(columns), |y, bias| y + bias.val().reshape([1, outputs, 1]))
}

// helper on_flex: format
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

// helper keep_large_blocks: Vec
/// Once glibc has freed one large block, it keeps such blocks instead of faulting in new pages.
fn keep_large_blocks() {
    let mut block = Vec::<u8>::new();
    block.try_reserve_exact(31 << 20).ok();
    core::hint::black_box(block);
}
