//! Gathers of any type, which read the table where it lies. A negative index counts from the end.

use burn::backend::flex::{FlexTensor, Layout};
use burn::tensor::kind::Basic;
use burn::tensor::{Bytes, DType, Int, Tensor};

use crate::runtime::elements::{self, on_flex};
use crate::runtime::sizes;
use crate::runtime::strided::{self, Axis, Positions};
use crate::runtime::threads::GRAIN;

/// The slices of `x` at `indices`, whose axes take the place of `axis`.
pub fn gather<const D: usize, const I: usize, const R: usize, K: Basic>(
    x: Tensor<D, K>,
    axis: usize,
    indices: Tensor<I, Int>,
) -> Tensor<R, K> {
    let (dims, lookup, indices) = (x.dims(), indices.dims(), wide(indices));
    let shape: [usize; R] = [&dims[..axis], &lookup, &dims[axis + 1..]].concat().try_into().expect("the ranks fit");
    let Some((table, positions)) = on_flex(&x).zip(on_flex(&indices)) else {
        if shape.contains(&0) {
            return Tensor::empty(shape, (&x.device(), x.dtype()));
        }
        return x.select(axis, from_start(indices.reshape([-1]), dims[axis])).reshape(shape);
    };
    let mut axes: Vec<_> =
        dims.into_iter().zip(table.layout().strides().iter()).map(|(size, &x)| (size, [x, 0])).collect();
    axes.splice(
        axis..=axis,
        lookup.into_iter().zip(positions.layout().strides().iter()).map(|(size, &k)| (size, [0, k])),
    );
    elements::tensor(pick(&table, axis, &positions, &axes))
}

/// For each index, the element of `x` that has it on `axis`, and the index's own position on the other axes.
pub fn gather_elements<const D: usize, K: Basic>(
    x: Tensor<D, K>,
    axis: usize,
    indices: Tensor<D, Int>,
) -> Tensor<D, K> {
    let (dims, shape, indices) = (x.dims(), indices.dims(), wide(indices));
    let fits = (0..D).all(|k| k == axis || dims[k] == shape[k]);
    let Some((table, positions)) = on_flex(&x).zip(on_flex(&indices)).filter(|_| fits) else {
        if shape.contains(&0) {
            return Tensor::empty(shape, (&x.device(), x.dtype()));
        }
        return x.gather(axis, from_start(indices, dims[axis]));
    };
    let (from_table, from_indices) = (table.layout().strides(), positions.layout().strides());
    let axes: Vec<_> =
        (0..D).map(|k| (shape[k], [if k == axis { 0 } else { from_table[k] }, from_indices[k]])).collect();
    elements::tensor(pick(&table, axis, &positions, &axes))
}

fn wide<const D: usize>(indices: Tensor<D, Int>) -> Tensor<D, Int> {
    if indices.dtype() == DType::I64 { indices } else { indices.cast(DType::I64) }
}

fn from_start<const D: usize>(indices: Tensor<D, Int>, size: usize) -> Tensor<D, Int> {
    indices.clone().mask_where(indices.clone().lower_elem(0), indices + size as i64)
}

/// `axes` are the result's, with their strides in the table and in the indices.
fn pick(table: &FlexTensor, axis: usize, indices: &FlexTensor, axes: &[Axis<2>]) -> FlexTensor {
    let bytes = match table.dtype().size() {
        1 => Bytes::from_elems(picked::<u8>(table, axis, indices, axes)),
        2 => Bytes::from_elems(picked::<u16>(table, axis, indices, axes)),
        4 => Bytes::from_elems(picked::<u32>(table, axis, indices, axes)),
        _ => Bytes::from_elems(picked::<u64>(table, axis, indices, axes)),
    };
    let shape: Vec<_> = axes.iter().map(|(size, _)| *size).collect();
    FlexTensor::new(bytes, Layout::contiguous(shape.into()), table.dtype())
}

fn picked<T: bytemuck::Pod + Send + Sync>(
    table: &FlexTensor,
    axis: usize,
    indices: &FlexTensor,
    axes: &[Axis<2>],
) -> Vec<T> {
    let (values, positions): (&[T], &[i64]) = (bytemuck::cast_slice(table.bytes()), indices.storage());
    let (size, stride) = (table.layout().shape()[axis] as i64, table.layout().strides()[axis]);
    let (first_value, first_position) = (table.layout().start_offset(), indices.layout().start_offset());
    let offset = |at: isize| {
        let index = positions[first_position.wrapping_add_signed(at)];
        assert!((-size..size).contains(&index), "index {index} out of bounds for an axis of size {size}");
        first_value.wrapping_add_signed(if index < 0 { index + size } else { index } as isize * stride)
    };
    let len = axes.iter().fold(1, |len, (size, _)| sizes::product(&[len, *size]));
    let mut outer = strided::merged(axes.iter().copied());
    let (run, [along_table, along_indices]) = outer.pop().expect("there is an axis");
    elements::filled(len, T::zeroed(), (4 * GRAIN).div_ceil(run) * run, &|first, out| {
        for (out, [in_table, in_indices]) in out.chunks_mut(run).zip(Positions::new(&outer, first / run)) {
            if [along_table, along_indices] == [1, 0] {
                out.copy_from_slice(&values[offset(in_indices).wrapping_add_signed(in_table)..][..run]);
                continue;
            }
            for (k, out) in (0..).zip(out) {
                *out = values[offset(in_indices + k * along_indices).wrapping_add_signed(in_table + k * along_table)];
            }
        }
    })
}
