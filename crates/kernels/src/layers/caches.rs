//! Caches that grow in place. Such a tensor is a view of a buffer that has spare room along one axis.

use burn::backend::flex::Layout;
use burn::tensor::{DType, Int, Tensor};
use burn_std::AllocationProperty;

use crate::layers::movement::cat;
use crate::runtime::array::{Array, integers};
use crate::runtime::memory::Buffer;
use crate::runtime::sizes;
use crate::runtime::strided::{self, contiguous_strides};
use crate::runtime::threads::{self, GRAIN, Shared};

/// `cat`, without copying the first part if nothing else refers to it and it has room.
///
/// The result has room, unless the first part came from outside: then it is likely to be read out again, as it is.
pub fn append<const D: usize>(parts: Vec<Tensor<D>>, axis: usize) -> Tensor<D> {
    let arrays: Option<Vec<_>> = parts.iter().map(Array::of).collect();
    let Some(arrays) = arrays.filter(|arrays| axis < D && fit_together(arrays, axis)) else { return cat(parts, axis) };
    drop(parts);
    arrays.into_iter().reduce(|past, new| appended(past, &new, axis)).expect("there is a part").into_tensor()
}

/// [`append`] with one entry of zeros.
pub fn append_zeros<const D: usize>(x: Tensor<D>, axis: usize) -> Tensor<D> {
    let mut shape = x.dims();
    shape[axis] = 1;
    let zeros = Tensor::zeros(shape, (&x.device(), x.dtype()));
    append(vec![x, zeros], axis)
}

/// Burn's `gather`. If it takes the first entries in their order, the result is a view that keeps its room.
pub fn gather_entries<const D: usize>(x: Tensor<D>, axis: usize, indices: Tensor<D, Int>) -> Tensor<D> {
    let (held, wanted) = (x.dims(), indices.dims());
    let fits = (0..D).all(|k| held[k] == wanted[k] || (k == axis && wanted[k] < held[k]));
    match Array::of(&x) {
        Some(array) if fits && counts_up(&indices, axis) => array.first(axis, wanted[axis]).into_tensor(),
        _ => x.gather(axis, indices),
    }
}

/// Gathers from the entries of `past`, those of `new`, and one of zeros. To take the first two whole is to [`append`].
pub fn append_at(past: Tensor<4>, new: Tensor<4>, indices: Tensor<4, Int>) -> Tensor<4> {
    let joined = append(vec![past, new], 2);
    if joined.dims() == indices.dims() && counts_up(&indices, 2) {
        return joined;
    }
    gather_entries(append_zeros(joined, 2), 2, indices)
}

/// Whether each index is its own position on `axis`.
fn counts_up<const D: usize>(indices: &Tensor<D, Int>, axis: usize) -> bool {
    let Some(indices) = integers(indices).filter(|x| x.dtype() == DType::I64) else { return false };
    let (layout, values) = (indices.layout(), indices.storage::<i64>());
    // An axis that is broadcast has nothing new after its first element.
    let axes: Vec<_> = (0..D)
        .filter(|&k| k == axis || layout.strides()[k] != 0)
        .map(|k| (layout.shape()[k], [layout.strides()[k], isize::from(k == axis)]))
        .collect();
    let count = axes.iter().map(|(size, _)| size).product();
    strided::Positions::new(&axes, 0)
        .take(count)
        .all(|[at, position]| values[layout.start_offset().wrapping_add_signed(at)] == position as i64)
}

fn fit_together(parts: &[Array], axis: usize) -> bool {
    let Some(first) = parts.first() else { return false };
    parts.iter().all(|part| (0..first.rank()).all(|k| k == axis || part.shape()[k] == first.shape()[k]))
}

fn appended(mut past: Array, new: &Array, axis: usize) -> Array {
    let length = sizes::sum([past.shape()[axis], new.shape()[axis]]);
    if past.0.data_arc().property() != AllocationProperty::Other {
        return joined([past.contiguous(), new.clone().contiguous()], axis);
    }
    // `is_unique` would miss a weak reference, such as that of a packed weight.
    let is_writable = past.0.try_storage_mut::<f32>().is_some();
    let room = whole_buffer(&past, axis).filter(|room| room[axis] >= length && is_writable);
    let room = room.unwrap_or_else(|| {
        let mut room = past.shape().to_vec();
        room[axis] = sizes::product(&[length, 2]);
        past = Array::new(&room, |out| strided::write(past.strided(), out, &room, 0)).first(axis, past.shape()[axis]);
        room
    });
    let start = past.shape()[axis] * contiguous_strides(&room)[axis];
    strided::write(new.strided(), past.0.try_storage_mut().expect("nothing else refers to it"), &room, start);
    Array(past.0.with_layout(Layout::contiguous(room.as_slice().into()))).first(axis, length)
}

/// Of contiguous arrays. It takes the memory that the last cache gave back, which is still at hand.
fn joined(parts: [Array; 2], axis: usize) -> Array {
    let mut shape = parts[0].shape().to_vec();
    shape[axis] = sizes::sum([shape[axis], parts[1].shape()[axis]]);
    let (len, rows) = (sizes::product(&shape), sizes::product(&shape[..axis]));
    let (values, [past, new]) = (parts.each_ref().map(Array::values), parts.each_ref().map(|x| x.len() / rows));
    let write = |out: Shared| {
        threads::for_each(len.div_ceil(2 * GRAIN), &|task| {
            let (mut at, end) = (task * 2 * GRAIN, len.min((task + 1) * 2 * GRAIN));
            while at < end {
                let (row, column) = (at / (past + new), at % (past + new));
                let source = match column.checked_sub(past) {
                    None => &values[0][row * past..][column..past],
                    Some(column) => &values[1][row * new..][column..new],
                };
                let count = source.len().min(end - at);
                // SAFETY: each task has a range of its own.
                unsafe { out.pointer(at..at + count).copy_from_nonoverlapping(source.as_ptr(), count) };
                at += count;
            }
        })
    };
    // SAFETY: the tasks cover all of it.
    Array::in_buffer(&shape, unsafe { Buffer::written(len, write) })
}

/// The shape of the buffer, if `x` is that buffer's first entries on `axis`.
fn whole_buffer(x: &Array, axis: usize) -> Option<Vec<usize>> {
    let (mut room, entry) = (x.shape().to_vec(), x.len() / x.shape()[axis]);
    room[axis] = x.storage().len() / entry;
    let mut strides = x.axes().zip(contiguous_strides(&room));
    let is_start = x.offset() == 0 && strides.all(|((size, own), whole)| size == 1 || own == whole as isize);
    (is_start && x.storage().len().is_multiple_of(entry)).then_some(room)
}
