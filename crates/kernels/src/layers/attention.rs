//! Attention on a few queries at a time, whose scores never leave the cache.

use burn::tensor::{Tensor, activation};
use rten_simd::SimdOp;

use crate::layers::rows::{HIDDEN, Softmax};
use crate::products::linear::burn_matmul;
use crate::products::product::{Packed, Product, Rows};
use crate::products::vectors::{Dots, Matrix, WeightedSum};
use crate::runtime::array::{Array, broadcast_shape};
use crate::runtime::memory::Buffer;
use crate::runtime::sizes;
use crate::runtime::threads::{self, Shared};

const QUERIES: usize = 48; // at a time
const FEW_QUERIES: usize = 3; // for which keys and values are not packed

/// Scaled dot-product attention over `[batch, heads, length, size]`.
///
/// If keys and values have fewer heads than the queries, each serves that many consecutive ones.
pub fn attend(query: Tensor<4>, key: Tensor<4>, value: Tensor<4>, bias: Option<Tensor<4>>, scale: f64) -> Tensor<4> {
    either([query, key, value], bias, Scoring { scale, masks: false, zeroes_nan: false })
}

/// [`attend`], with zeros for a query from which the bias hides every key.
pub fn attend_or_zero(
    query: Tensor<4>,
    key: Tensor<4>,
    value: Tensor<4>,
    bias: Option<Tensor<4>>,
    scale: f64,
) -> Tensor<4> {
    either([query, key, value], bias, Scoring { scale, masks: false, zeroes_nan: true })
}

/// [`attend`], where a bias of -1e30 or less replaces the score, so that a hidden key may hold any number, or NaN.
pub fn attend_masked(
    query: Tensor<4>,
    key: Tensor<4>,
    value: Tensor<4>,
    bias: Option<Tensor<4>>,
    scale: f64,
) -> Tensor<4> {
    either([query, key, value], bias, Scoring { scale, masks: true, zeroes_nan: false })
}

/// [`attend_masked`], with zeros for a query from which the bias hides every key.
pub fn attend_masked_or_zero(
    query: Tensor<4>,
    key: Tensor<4>,
    value: Tensor<4>,
    bias: Option<Tensor<4>>,
    scale: f64,
) -> Tensor<4> {
    either([query, key, value], bias, Scoring { scale, masks: true, zeroes_nan: true })
}

/// How scores become weights.
#[derive(Clone, Copy)]
struct Scoring {
    scale: f64,
    /// A bias of [`HIDDEN`] or less replaces the score.
    masks: bool,
    /// Weights that are NaN become 0.
    zeroes_nan: bool,
}

impl Scoring {
    /// Turns one query's scores into weights.
    fn weigh(self, row: &mut [f32], bias: Option<&[f32]>) {
        let scale = self.scale as f32;
        match self.masks {
            true => Softmax::<true> { row, scale, bias }.dispatch(),
            false => Softmax::<false> { row, scale, bias }.dispatch(),
        }
        if self.zeroes_nan && row[0].is_nan() {
            row.fill(0.0);
        }
    }
}

/// How many heads of queries each head of keys and values serves, where broadcasting does not see to it.
fn group_size([queries, keys, values]: [usize; 3]) -> usize {
    if keys == values && 1 < keys && keys < queries && queries.is_multiple_of(keys) { queries / keys } else { 1 }
}

fn with_repeated_heads(x: Tensor<4>, group: usize) -> Tensor<4> {
    let [batch, heads, length, size] = x.dims();
    if group == 1 {
        x
    } else if x.dims().contains(&0) {
        Tensor::empty([batch, heads * group, length, size], (&x.device(), x.dtype()))
    } else {
        x.unsqueeze_dim::<5>(2).repeat_dim(2, group).reshape([batch, heads * group, length, size])
    }
}

fn either(operands: [Tensor<4>; 3], bias: Option<Tensor<4>>, scoring: Scoring) -> Tensor<4> {
    let group = group_size(operands.each_ref().map(|x| x.dims()[1]));
    if let ([Some(query), Some(key), Some(value)], Some(bias)) =
        (operands.each_ref().map(Array::of), Array::of_optional(&bias))
        && let Some(result) = fast([query, key, value], bias, group, scoring)
    {
        return result.into_tensor();
    }
    let [query, key, value] = operands;
    let [key, value] = [key, value].map(|x| with_repeated_heads(x, group));
    let mut scores = burn_matmul(query, key.transpose()) * scoring.scale;
    if let Some(bias) = bias {
        scores = scores + bias.clone();
        // Burn cannot expand to a size of 0.
        if scoring.masks && !scores.dims().contains(&0) {
            let bias = bias.expand(scores.dims());
            scores = scores.mask_where(bias.clone().lower_equal_elem(HIDDEN), bias);
        }
    }
    let mut weights = activation::softmax(scores, 3);
    if scoring.zeroes_nan {
        weights = weights.clone().mask_fill(weights.is_nan(), 0);
    }
    burn_matmul(weights, value)
}

fn fast([query, key, value]: [Array; 3], bias: Option<Array>, group: usize, scoring: Scoring) -> Option<Array> {
    let (length, depth, keys, width) = (query.shape()[2], query.width(), key.shape()[2], value.width());
    let front = broadcast_shape(&[query.shape()[0], query.shape()[1] / group], key.shape())?;
    let front = broadcast_shape(&front, value.shape())?;
    let (batch, heads) = (front[0], front[1] * group);
    let scores_shape = [batch, heads, length, keys];
    let bias_fits = |bias: &Array| {
        bias.width() == keys && broadcast_shape(bias.shape(), &scores_shape) == Some(scores_shape.into())
    };
    if key.width() != depth || value.shape()[2] != keys || !bias.as_ref().is_none_or(bias_fits) {
        return None;
    }
    let query = query.with_dense_rows().broadcast(&[batch, heads, length, depth]);
    let key = key.broadcast(&[batch, heads / group, keys, depth]);
    let value = value.broadcast(&[batch, heads / group, keys, width]);
    let bias = bias.map(|bias| bias.with_dense_rows().broadcast(&scores_shape));
    let bias_of = |query: usize| bias.as_ref().map(|x| &x.storage()[x.position(3, query)..][..keys]);
    if length <= FEW_QUERIES && Matrix::can_read(&key) && Matrix::can_read(&value) {
        let out = Array::new(&[batch, heads, length, width], |out| {
            threads::for_each_chunk(out, width, &|first, out| {
                let (number, mut scores) = (first / width, Buffer::new(keys));
                let [key, value] = [&key, &value].map(|x| Matrix::new(x, x.position(2, number / length / group)));
                let vector = &query.storage()[query.position(3, number)..][..depth];
                Dots { vector, matrix: key, out: &mut scores }.dispatch();
                scoring.weigh(&mut scores, bias_of(number));
                WeightedSum { weights: &scores, matrix: value, out }.dispatch();
            })
        });
        return Some(out);
    }
    let key = key.permute(&[0, 1, 3, 2]);
    // Each task packs a head's keys and values, so a head is divided only to feed idle threads.
    let parts = (2 * threads::count()).div_ceil(batch * heads).min(length.div_ceil(QUERIES));
    // The heads of a query lie together, as the next layer wants them.
    let out = Array::new(&[batch, length, heads, width], |out| {
        let out = Shared::new(out);
        threads::for_each(batch * heads * parts, &|task| {
            let (head, part) = (task / parts, task % parts);
            let [key, value] = [&key, &value].map(|x| Packed::new(x, x.position(2, head / group), 1));
            let queries = Rows::of(&query, query.position(2, head), 2);
            let stride = keys.next_multiple_of(16);
            let mut scores = Buffer::new(sizes::product(&[QUERIES.min(length), stride]));
            let share = sizes::share(length, parts, part);
            for first in share.clone().step_by(QUERIES) {
                let count = QUERIES.min(share.end - first);
                let product = Product { rows: &queries, packed: &key, bias: None };
                // SAFETY: the scores are this task's own.
                unsafe { product.rows(first..first + count, &Shared::new(&mut scores), 0, stride) };
                for (number, row) in (head * length + first..).zip(scores.chunks_mut(stride).take(count)) {
                    scoring.weigh(&mut row[..keys], bias_of(number));
                }
                let weights = Rows::new(&scores, vec![(count, [stride as isize])], &[0], keys);
                let start = ((head / heads * length + first) * heads + head % heads) * width;
                // SAFETY: no other task has these queries of this head. `start` is an index of `out`, so it has not wrapped.
                unsafe {
                    Product { rows: &weights, packed: &value, bias: None }.rows(0..count, &out, start, heads * width)
                };
            }
        });
    });
    Some(out.permute(&[0, 2, 1, 3]))
}
