//! Caches that grow in place. Such a tensor is a view of a buffer that has spare room along one axis.

use burn::backend::flex::Layout;
use burn::tensor::Tensor;
use burn_std::AllocationProperty;

use crate::layers::movement::cat;
use crate::runtime::array::Array;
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
