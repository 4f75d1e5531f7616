// helper Reshaped: Basic
trait Reshaped<K: Basic> {
    /// `reshape`, except that a size of 0 means an empty axis.
    fn reshaped<const R: usize>(self, shape: [usize; R]) -> Tensor<R, K>;
}

impl<const D: usize, K: Basic> Reshaped<K> for Tensor<D, K> {
    fn reshaped<const R: usize>(self, shape: [usize; R]) -> Tensor<R, K> {
        if shape.contains(&0) && self.dims().contains(&0) {
            return Tensor::empty(shape, (&self.device(), self.dtype()));
        }
        self.reshape(shape)
    }
}

// helper reshape_inferring: Basic, Reshaped
/// `reshape`, where -1 stands for what is left, and 0 may stand for the size at the same place.
fn reshape_inferring<const D: usize, const R: usize, K: Basic>(
    x: Tensor<D, K>,
    wanted: [i64; R],
    zero_keeps: bool,
) -> Tensor<R, K> {
    let dims = x.dims();
    let mut shape: [usize; R] = core::array::from_fn(|axis| match wanted[axis] {
        0 if zero_keeps => dims[axis],
        size => size.unsigned_abs() as usize,
    });
    if let Some(axis) = wanted.iter().position(|&size| size == -1) {
        shape[axis] = dims.iter().product::<usize>() / shape.iter().product::<usize>().max(1);
    }
    x.reshaped(shape)
}

// helper expanded: Basic
/// `expand`, also to an empty shape.
fn expanded<const D: usize, K: Basic>(x: Tensor<D, K>, shape: [usize; D]) -> Tensor<D, K> {
    if shape.contains(&0) {
        return Tensor::empty(shape, (&x.device(), x.dtype()));
    }
    x.expand(shape)
}

// helper with_axes: Basic, Reshaped
/// `x` with an axis of size 1 at each of these places.
fn with_axes<const D: usize, const R: usize, K: Basic>(x: Tensor<D, K>, axes: &[usize]) -> Tensor<R, K> {
    let mut sizes = x.dims().into_iter();
    let size = |axis| if axes.contains(&axis) { 1 } else { sizes.next().expect("bad axes") };
    x.reshaped(core::array::from_fn(size))
}

// helper without_axes: Basic, Reshaped
/// `x` without these axes, which have size 1.
fn without_axes<const D: usize, const R: usize, K: Basic>(x: Tensor<D, K>, axes: &[usize]) -> Tensor<R, K> {
    let dims = x.dims();
    let mut kept = (0..D).filter(|axis| !axes.contains(axis));
    x.reshaped(core::array::from_fn(|_| dims[kept.next().expect("bad axes")]))
}

// helper slice_axis: Basic, Slice
/// ONNX's Slice on one axis: negative numbers count from the end, and the range is cut to fit.
fn slice_axis<const D: usize, K: Basic>(x: Tensor<D, K>, axis: i64, start: i64, end: i64, step: i64) -> Tensor<D, K> {
    let axis = axis.rem_euclid(D as i64) as usize;
    let size = x.dims()[axis] as i64;
    let [start, end] = [start, end].map(|edge| if edge < 0 { edge + size } else { edge });
    let [low, high] = match step > 0 {
        true => [start, end],
        false => [end.saturating_add(1), start.saturating_add(1).max(1)],
    };
    let low = low.clamp(0, size) as isize;
    let high = (high.clamp(0, size) as isize).max(low);
    x.slice_dim(axis, Slice::new(low, Some(high), step.clamp(-size - 1, size + 1) as isize))
}
