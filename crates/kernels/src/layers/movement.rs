//! Operations that move elements. Burn's would undo the order in memory that convolutions rely on.

use burn::tensor::ops::{InterpolateMode, InterpolateOptions, PadMode};
use burn::tensor::{Tensor, module};

use crate::runtime::array::{Array, permuted};
use crate::runtime::sizes;
use crate::runtime::strided::{self, contiguous_strides};

/// Burn's function of this name.
pub fn cat<const D: usize>(parts: Vec<Tensor<D>>, axis: usize) -> Tensor<D> {
    let arrays: Option<Vec<_>> = parts.iter().map(Array::of).collect();
    arrays.and_then(|arrays| joined(arrays, axis)).map_or_else(|| Tensor::cat(parts, axis), Array::into_tensor)
}

fn joined(parts: Vec<Array>, axis: usize) -> Option<Array> {
    let largest = parts.iter().max_by_key(|part| (!part.is_broadcast(), part.len()))?;
    let (mut shape, order) = (largest.shape().to_vec(), largest.order());
    let fits = |part: &Array| (0..shape.len()).all(|k| k == axis || part.shape()[k] == shape[k]);
    parts.iter().all(fits).then_some(())?;
    shape[axis] = sizes::sum(parts.iter().map(|part| part.shape()[axis]));
    let (shape, axis) = (permuted(&shape, &order), order.iter().position(|&k| k == axis)?);
    let result = Array::new(&shape, |out| {
        let mut start = 0;
        for part in parts.into_iter().map(|part| part.permute(&order)) {
            strided::write(part.strided(), out, &shape, start);
            start += part.shape()[axis] * contiguous_strides(&shape)[axis];
        }
    });
    Some(result.unpermute(&order))
}

/// Burn's function of this name, with a constant. The amounts are for the last axes.
pub fn pad<const D: usize, const N: usize>(x: Tensor<D>, amounts: [(usize, usize); N], fill: f32) -> Tensor<D> {
    Array::of(&x).map_or_else(|| x.pad(amounts, PadMode::Constant(fill)), |x| padded(x, &amounts, fill).into_tensor())
}

fn padded(x: Array, amounts: &[(usize, usize)], fill: f32) -> Array {
    let (order, untouched) = (x.order(), x.rank() - amounts.len());
    let amounts: Vec<_> = order.iter().map(|axis| axis.checked_sub(untouched).map_or((0, 0), |k| amounts[k])).collect();
    let x = x.permute(&order);
    let shape: Vec<_> =
        x.shape().iter().zip(&amounts).map(|(&size, &(before, after))| sizes::sum([before, size, after])).collect();
    let result = Array::new(&shape, |out| {
        let mut start = 0;
        for ((&size, stride), (before, after)) in shape.iter().zip(contiguous_strides(&shape)).zip(amounts) {
            for slab in out.chunks_mut(size * stride).take_while(|_| before + after > 0) {
                slab[..before * stride].fill(fill);
                slab[(size - after) * stride..].fill(fill);
            }
            start += before * stride;
        }
        strided::write(x.strided(), out, &shape, start);
    });
    result.unpermute(&order)
}

/// Burn's nearest-neighbour `interpolate`.
pub fn upsample(x: Tensor<4>, sides: [usize; 2]) -> Tensor<4> {
    let ([batch, channels, height, width], [tall, wide]) = (x.dims(), sides);
    if [batch, channels, tall, wide].contains(&0) {
        return Tensor::empty([batch, channels, tall, wide], (&x.device(), x.dtype()));
    }
    let whole = tall.is_multiple_of(height) && wide.is_multiple_of(width);
    let Some(array) = Array::of(&x).filter(|_| whole) else {
        return module::interpolate(x, InterpolateOptions::new(InterpolateMode::Nearest).with_output_size(sides));
    };
    let pixels = array.permute(&[0, 2, 3, 1]).contiguous().reshape(&[batch, height, 1, width, 1, channels]);
    let repeated = pixels.broadcast(&[batch, height, tall / height, width, wide / width, channels]);
    repeated.contiguous().reshape(&[batch, tall, wide, channels]).permute(&[0, 3, 1, 2]).into_tensor()
}
