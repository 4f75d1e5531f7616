// helper gather: Basic
/// The slices of `x` at `indices`, which count from the end if they are negative.
fn gather<const D: usize, const I: usize, const R: usize, K: Basic>(
    x: Tensor<D, K>,
    axis: usize,
    indices: Tensor<I, Int>,
) -> Tensor<R, K> {
    let (dims, lookup) = (x.dims(), indices.dims());
    let mut sizes = dims[..axis].iter().chain(&lookup).chain(&dims[axis + 1..]);
    let shape: [usize; R] = core::array::from_fn(|_| *sizes.next().unwrap());
    if shape.contains(&0) {
        return Tensor::empty(shape, (&x.device(), x.dtype()));
    }
    let indices = indices.reshape([-1]);
    let from_end = indices.clone() + dims[axis] as i64;
    let indices = indices.clone().mask_where(indices.lower_elem(0), from_end);
    x.select(axis, indices).reshape(shape)
}

// helper gather_or_zero: Numeric, gather
/// `gather`, with zeros for an index that is out of range.
fn gather_or_zero<const D: usize, K: Numeric>(x: Tensor<D, K>, axis: usize, indices: Tensor<1, Int>) -> Tensor<D, K> {
    let (size, [count], mut shape) = (x.dims()[axis] as i64, indices.dims(), x.dims());
    shape[axis] = count;
    if size == 0 || shape.contains(&0) {
        return Tensor::zeros(shape, (&x.device(), x.dtype()));
    }
    let inside = indices.clone().clamp(-size, size - 1);
    let along: [usize; D] = core::array::from_fn(|k| if k == axis { count } else { 1 });
    let outside = inside.clone().not_equal(indices).reshape(along);
    let slices: Tensor<D, K> = gather(x, axis, inside);
    slices.mask_fill(outside, 0)
}

// helper update_rows: IndexingUpdateOp, Numeric
/// `x` with the rows at `indices` updated.
fn update_rows<K: Numeric>(
    x: Tensor<2, K>,
    indices: Tensor<1, Int>,
    rows: Tensor<2, K>,
    update: IndexingUpdateOp,
) -> Tensor<2, K> {
    if rows.dims().contains(&0) {
        return x;
    }
    x.scatter_nd(indices.unsqueeze_dim::<2>(1), rows, update)
}

// helper nonzero: Reshaped, Vec, index_tensor, read_all
/// The coordinates of the true elements, with a row for each axis.
fn nonzero<const D: usize>(x: Tensor<D, Bool>) -> Tensor<2, Int> {
    let (dims, device) = (x.dims(), x.device());
    let flags: Vec<bool> = read_all(x);
    let found: Vec<usize> = (0..flags.len()).filter(|&k| flags[k]).collect();
    let coordinates = (0..D).flat_map(|axis| {
        let stride: usize = dims[axis + 1..].iter().product();
        found.iter().map(move |offset| offset / stride % dims[axis])
    });
    index_tensor(coordinates, &device).reshaped([D, found.len()])
}

// helper stable_prefix: Basic, DType, IntDType, vec
/// The first `count` positions of a sort, in which equal values keep their order.
fn stable_prefix<const D: usize, K: Basic>(
    sorted: Tensor<D, K>,
    order: Tensor<D, Int>,
    axis: usize,
    count: usize,
) -> Tensor<D, Int> {
    let (mut shape, size) = (sorted.dims(), sorted.dims()[axis]);
    assert!(count <= size, "TopK asks for more elements than there are");
    shape[axis] = count;
    if shape.contains(&0) || size == 1 {
        return Tensor::zeros(shape, (&sorted.device(), DType::I64));
    }
    // Burn's sort is not stable, so sort again: by the rank of the value, then by position.
    let earlier = vec![sorted.clone().slice_dim(axis, ..1), sorted.clone().slice_dim(axis, ..-1)];
    let ranks = sorted.not_equal(Tensor::cat(earlier, axis)).cast(IntDType::I64).cumsum(axis);
    let keys = ranks * size as i64 + order.cast(DType::I64);
    keys.sort(axis).slice_dim(axis, ..count).remainder_scalar(size as i64)
}

// helper unique_rows: Basic, Element, Vec, index_tensor, read_all, vec
/// For each distinct row its first position, for each row its group, and the size of each group.
fn unique_rows<T: Element + PartialOrd, K: Basic>(
    x: Tensor<2, K>,
    sorted: bool,
) -> (Tensor<1, Int>, Tensor<1, Int>, Tensor<1, Int>) {
    let ([count, width], device) = (x.dims(), x.device());
    let values: Vec<T> = read_all(x);
    let row = |k: usize| &values[k * width..(k + 1) * width];
    let has_nan = |k: usize| row(k).partial_cmp(row(k)).is_none();
    let compare = |&a: &usize, &b: &usize| match (has_nan(a), has_nan(b)) {
        (false, false) => row(a).partial_cmp(row(b)).unwrap(),
        (a, b) => a.cmp(&b),
    };
    let mut order: Vec<usize> = (0..count).collect();
    order.sort_by(compare);
    let mut groups: Vec<&[usize]> = order.chunk_by(|a, b| compare(a, b).is_eq()).collect();
    if !sorted {
        groups.sort_by_key(|group| group[0]);
    }
    let mut inverse = vec![0; count];
    for (number, group) in groups.iter().enumerate() {
        group.iter().for_each(|&k| inverse[k] = number);
    }
    let first = index_tensor(groups.iter().map(|group| group[0]), &device);
    let sizes = index_tensor(groups.iter().map(|group| group.len()), &device);
    (first, index_tensor(inverse, &device), sizes)
}
