// helper resize_nearest: Basic, gather, index_tensor
/// Resizes one axis by copying; `source` gives the position that each output position reads.
fn resize_nearest<const D: usize, K: Basic>(
    x: Tensor<D, K>,
    axis: usize,
    length: usize,
    source: impl Fn(f32) -> f64,
) -> Tensor<D, K> {
    let last = x.dims()[axis].saturating_sub(1);
    let positions = (0..length).map(|i| (source(i as f32) as usize).min(last));
    let positions = index_tensor(positions, &x.device());
    gather(x, axis, positions)
}

// helper resized: InterpolateOptions, interpolate
/// `interpolate`, also to an empty image.
fn resized(x: Tensor<4>, [height, width]: [usize; 2], options: InterpolateOptions) -> Tensor<4> {
    let [batch, channels, ..] = x.dims();
    if batch * channels * height * width == 0 {
        return Tensor::empty([batch, channels, height, width], (&x.device(), x.dtype()));
    }
    interpolate(x, options.with_output_size([height, width]))
}

// helper weighted_samples: is_all_finite, on_flex
/// `samples * weights`. The padding has a weight of 0, and stays 0 whatever was read in its place.
fn weighted_samples(samples: Tensor<4>, weights: Tensor<4>) -> Tensor<4> {
    let products = samples * weights.clone();
    if on_flex(&products) && is_all_finite(&products) { products } else { products.mask_fill(weights.equal_elem(0), 0) }
}

// helper Kernel
#[allow(dead_code)]
#[derive(Clone, Copy)]
enum Kernel {
    Triangle,
    Cubic(f32),
}

// helper kernel_weight: Kernel
/// The weight of a pixel at this distance.
fn kernel_weight(kernel: Kernel, d: f32) -> f32 {
    match kernel {
        Kernel::Triangle => (1.0 - d).max(0.0),
        Kernel::Cubic(a) if d <= 1.0 => ((a + 2.0) * d - (a + 3.0)) * d * d + 1.0,
        Kernel::Cubic(a) if d < 2.0 => (((d - 5.0) * d + 8.0) * d - 4.0) * a,
        Kernel::Cubic(_) => 0.0,
    }
}

// helper resize_filtered: Kernel, Vec, ceil, floor, kernel_weight, resize_nearest, weighted_pixels
/// Resizes one axis by weighted sums. A `sharpness` below 1 widens the kernel against aliasing.
fn resize_filtered<const D: usize>(
    x: Tensor<D>,
    axis: usize,
    length: usize,
    source: impl Fn(f32) -> f32,
    kernel: Kernel,
    sharpness: f32,
    exclude_outside: bool,
) -> Tensor<D> {
    let size = x.dims()[axis] as i64;
    if length == 0 || size == 0 || (0..length).map(|i| source(i as f32)).eq((0..size).map(|i| i as f32)) {
        return resize_nearest(x, axis, length, f64::from);
    }
    let radius = if matches!(kernel, Kernel::Triangle) { 1.0 } else { 2.0 };
    let reach = ceil(radius / f64::from(sharpness)) as i64;
    let tap = |i: usize, offset: i64| {
        let place = source(i as f32);
        let pixel = floor(place.into()) as i64 + offset;
        let weight = kernel_weight(kernel, (pixel as f32 - place).abs() * sharpness);
        let excluded = exclude_outside && !(0..size).contains(&pixel);
        (pixel.clamp(0, size - 1) as usize, if excluded { 0.0 } else { weight })
    };
    let offsets = 1 - reach..=reach;
    let totals: Vec<f32> = (0..length).map(|i| offsets.clone().map(|k| tap(i, k).1).sum()).collect();
    let term = |offset| {
        let taps = (0..length).map(|i| tap(i, offset));
        weighted_pixels(x.clone(), axis, taps.zip(&totals).map(|((k, w), total)| (k, w / total)))
    };
    offsets.map(term).reduce(|sum, term| sum + term).unwrap()
}

// helper weighted_pixels: Vec, index_tensor
/// The slices at these positions, each times its weight.
fn weighted_pixels<const D: usize>(x: Tensor<D>, axis: usize, taps: impl Iterator<Item = (usize, f32)>) -> Tensor<D> {
    let (positions, weights): (Vec<usize>, Vec<f32>) = taps.unzip();
    let shape: [usize; D] = core::array::from_fn(|k| if k == axis { weights.len() } else { 1 });
    let weights = Tensor::from_data(TensorData::new(weights, shape), (&x.device(), x.dtype()));
    let positions = index_tensor(positions, &x.device());
    x.select(axis, positions) * weights
}

// helper crop_source
/// Where output position `i` lies between `start` and `end`.
fn crop_source(i: f32, length: f32, start: f32, end: f32) -> f32 {
    if length > 1.0 { start + i * (end - start) / (length - 1.0) } else { (start + end) / 2.0 }
}

// helper fill_outside: Numeric
/// `x` with `value` at each position whose source lies off an axis of this size.
fn fill_outside<const D: usize, K: Numeric>(
    x: Tensor<D, K>,
    axis: usize,
    size: f32,
    source: impl Fn(f32) -> f32,
    value: f32,
) -> Tensor<D, K> {
    let shape: [usize; D] = core::array::from_fn(|k| if k == axis { x.dims()[axis] } else { 1 });
    let outside = (0..shape[axis]).map(|i| !(0.0..=size - 1.0).contains(&source(i as f32)));
    let mask = Tensor::from_data(TensorData::new(outside.collect(), shape), &x.device());
    x.mask_fill(mask, value)
}
