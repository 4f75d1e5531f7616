//! Rotary embeddings of positions.

use burn::tensor::Tensor;

use crate::runtime::array::{Array, broadcast_shape, permuted};
use crate::runtime::strided::Reader;
use crate::runtime::threads;

/// Each element of the last axis's first half turns with its fellow in the second.
pub fn rotary<const D: usize>(x: Tensor<D>, cos: Tensor<D>, sin: Tensor<D>) -> Tensor<D> {
    if let Some(y) = (|| turned(Array::of(&x)?, [Array::of(&cos)?, Array::of(&sin)?]))() {
        return y.into_tensor();
    }
    let half = x.dims()[D - 1] / 2;
    let crossed = vec![-x.clone().slice_dim(D - 1, half..), x.clone().slice_dim(D - 1, ..half)];
    x * cos + Tensor::cat(crossed, D - 1) * sin
}

fn turned(x: Array, tables: [Array; 2]) -> Option<Array> {
    let (width, last) = (x.width(), x.rank() - 1);
    let fits = |table: &Array| broadcast_shape(table.shape(), x.shape()).is_some_and(|shape| shape == x.shape());
    (width.is_multiple_of(2) && tables.iter().all(fits)).then_some(())?;
    let order: Vec<_> = x.order().into_iter().filter(|&axis| axis != last).chain([last]).collect();
    let (shape, [cos, sin]) = (permuted(x.shape(), &order), tables);
    let inputs = [x, cos, sin].map(|x| x.permute(&order).broadcast(&shape));
    let readers = inputs.each_ref().map(|x| Reader::new(x.strided()));
    let y = Array::new(&shape, |out| {
        threads::for_each_chunk(out, threads::whole_rows(width, 2), &|first, out| {
            let mut spare = vec![0.0; 3 * width];
            for (start, out) in (first..).step_by(width).zip(out.chunks_exact_mut(width)) {
                let mut spare = spare.chunks_exact_mut(width);
                let [x, cos, sin] = readers.each_ref().map(|x| x.read(start, spare.next().unwrap()));
                for (own, other, sign) in [(0, width / 2, -1.0), (width / 2, 0, 1.0)] {
                    let [straight, crossed] =
                        [(own, cos), (other, sin)].map(|(k, table)| x[k..].iter().zip(&table[own..]));
                    for ((out, (x, cos)), (fellow, sin)) in
                        out[own..][..width / 2].iter_mut().zip(straight).zip(crossed)
                    {
                        *out = x * cos + sign * fellow * sin;
                    }
                }
            }
        })
    });
    Some(y.unpermute(&order))
}
