// helper appended: Vec
fn appended<T>(mut items: Vec<T>, item: T) -> Vec<T> {
    items.push(item);
    items
}

// helper inserted: Vec
fn inserted<T>(mut items: Vec<T>, position: usize, item: T) -> Vec<T> {
    items.insert(position, item);
    items
}

// helper erased: Vec
fn erased<T>(mut items: Vec<T>, position: usize) -> Vec<T> {
    items.remove(position);
    items
}

// helper stack_items: Basic, TensorCreationOptions, Vec, with_axes
/// The items along a new first axis.
fn stack_items<const D: usize, const R: usize, K: Basic>(
    items: Vec<Tensor<D, K>>,
    shape_if_empty: [usize; R],
    options: impl Into<TensorCreationOptions>,
) -> Tensor<R, K> {
    if items.is_empty() {
        return Tensor::empty(shape_if_empty, options);
    }
    Tensor::cat(items.into_iter().map(|item| with_axes(item, &[0])).collect(), 0)
}

// helper split_at_lengths: Basic, Vec, read_all
fn split_at_lengths<const D: usize, K: Basic>(
    x: Tensor<D, K>,
    axis: usize,
    lengths: Tensor<1, Int>,
) -> Vec<Tensor<D, K>> {
    let mut end = 0;
    let part = |length: i64| {
        end += length;
        x.clone().slice_dim(axis, end - length..end)
    };
    read_all(lengths).into_iter().map(part).collect()
}
