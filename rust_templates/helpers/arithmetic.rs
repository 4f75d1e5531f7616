// helper maximum: expanded
/// The greater of two, or NaN if either is.
fn maximum<const D: usize>(a: Tensor<D>, b: Tensor<D>) -> Tensor<D> {
    let takes_b = a.clone().lower(b.clone()).bool_or(b.clone().is_nan());
    expanded(a, takes_b.dims()).mask_where(takes_b, b)
}

// helper minimum: expanded
/// The lesser of two, or NaN if either is.
fn minimum<const D: usize>(a: Tensor<D>, b: Tensor<D>) -> Tensor<D> {
    let takes_b = a.clone().greater(b.clone()).bool_or(b.clone().is_nan());
    expanded(a, takes_b.dims()).mask_where(takes_b, b)
}

// helper divide: nonzero_divisor
/// `a / b`, and 0 where `b` is 0.
fn divide<const D: usize>(a: Tensor<D, Int>, b: Tensor<D, Int>) -> Tensor<D, Int> {
    let is_zero = b.clone().equal_elem(0);
    (a / nonzero_divisor(b)).mask_fill(is_zero, 0)
}

// helper nonzero_divisor
/// With 1 for each 0, on which flex panics.
fn nonzero_divisor<const D: usize>(x: Tensor<D, Int>) -> Tensor<D, Int> {
    x.clone().mask_fill(x.equal_elem(0), 1)
}

// helper argmax_or_zero: DType
/// `argmax`, also of an empty tensor.
fn argmax_or_zero<const D: usize>(x: Tensor<D>, axis: usize) -> Tensor<D, Int> {
    let mut shape = x.dims();
    if !shape.contains(&0) {
        return x.argmax(axis).cast(DType::I64);
    }
    shape[axis] = 1;
    Tensor::zeros(shape, (&x.device(), DType::I64))
}

// helper broadcast_matmul: Numeric, broadcast_size
/// `matmul`, also where the batch is empty.
fn broadcast_matmul<const D: usize, K: Numeric>(a: Tensor<D, K>, b: Tensor<D, K>) -> Tensor<D, K> {
    let (left, right) = (a.dims(), b.dims());
    if !left.contains(&0) && !right.contains(&0) {
        return a.matmul(b);
    }
    let mut shape: [usize; D] = core::array::from_fn(|k| broadcast_size(left[k], right[k]));
    (shape[D - 2], shape[D - 1]) = (left[D - 2], right[D - 1]);
    Tensor::zeros(shape, (&a.device(), a.dtype()))
}

// helper reduce_or: Numeric
/// Reduces each of `axes` to size 1. Over an empty axis the result is `of_nothing`.
fn reduce_or<const D: usize, K: Numeric>(
    x: Tensor<D, K>,
    axes: &[usize],
    of_nothing: impl ElementConversion,
    reduce: fn(Tensor<D, K>, usize) -> Tensor<D, K>,
) -> Tensor<D, K> {
    let mut shape = x.dims();
    if !shape.contains(&0) {
        return axes.iter().fold(x, |x, &axis| reduce(x, axis));
    }
    axes.iter().for_each(|&axis| shape[axis] = 1);
    Tensor::full(shape, of_nothing, (&x.device(), x.dtype()))
}

// helper determinants: DType, Reshaped
/// The determinant of each matrix, by elimination with the largest pivot.
fn determinants(mut x: Tensor<3>) -> Tensor<1> {
    let [batch, size, _] = x.dims();
    let mut result = Tensor::<3>::ones([batch, 1, 1], (&x.device(), x.dtype()));
    for rest in (1..=size).rev().filter(|_| batch > 0) {
        let best = x.clone().slice_dim(2, ..1).abs().argmax(1).cast(DType::I64);
        let row = x.clone().gather(1, best.clone().expand([batch, 1, rest]));
        let pivot = row.clone().slice_dim(2, ..1);
        result = result * pivot.clone().mask_where(best.clone().greater_elem(0), -pivot.clone());
        if rest > 1 {
            let rows = Tensor::arange(0..rest as i64, (&x.device(), DType::I64));
            let is_best = rows.reshape([1, rest, 1]).equal(best);
            let others = x.clone().mask_where(is_best, x.slice_dim(1, ..1)).slice_dim(1, 1..);
            let divisor = pivot.clone().mask_fill(pivot.equal_elem(0), 1);
            let factors = others.clone().slice_dim(2, ..1) / divisor;
            x = (others - factors * row).slice_dim(2, 1..);
        }
    }
    result.reshaped([batch])
}

// helper sum_over_axes: Numeric, Vec, read_all
/// Keeps each axis, with size 1. Without any, it sums over all unless `none_is_none`.
fn sum_over_axes<const D: usize, K: Numeric>(
    x: Tensor<D, K>,
    axes: Tensor<1, Int>,
    none_is_none: bool,
) -> Tensor<D, K> {
    let (axes, rank): (Vec<i64>, _) = (read_all(axes), D as i64);
    assert!(axes.iter().all(|axis| (-rank..rank).contains(axis)), "an axis is out of range");
    let is_chosen =
        |axis: &i64| axes.contains(axis) || axes.contains(&(axis - rank)) || (axes.is_empty() && !none_is_none);
    (0..rank).filter(is_chosen).fold(x, |x, axis| {
        let mut shape = x.dims();
        if !shape.contains(&0) {
            return x.sum_dim(axis as usize);
        }
        shape[axis as usize] = 1;
        Tensor::zeros(shape, (&x.device(), x.dtype()))
    })
}
