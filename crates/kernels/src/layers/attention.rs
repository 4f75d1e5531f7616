//! Attention on a few queries at a time, whose scores never leave the cache.

use burn::tensor::{DType, Int, Tensor, activation};

use crate::layers::decoding::attend_in_place;
use crate::layers::rows::HIDDEN;
use crate::layers::scoring::{Mask, Scoring};
use crate::products::linear::burn_matmul;
use crate::products::packed::Packed;
use crate::products::product::{Product, Rows};
use crate::products::vectors::Matrix;
use crate::runtime::array::{Array, broadcast_shape, integers};
use crate::runtime::halves::matrices;
use crate::runtime::memory::Buffer;
use crate::runtime::sizes;
use crate::runtime::threads::{self, Shared};

const QUERIES: usize = 48; // at a time
const FEW_QUERIES: usize = 3; // for which keys and values are not packed

/// Scaled dot-product attention over `[batch, heads, length, size]`.
///
/// If keys and values have fewer heads than the queries, each serves that many consecutive ones. They may be
/// narrower than the queries, and are then widened as they are read.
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

/// [`attend`], where a query sees only the keys before its end. `ends` is `[batch, 1, length, 1]`, or broadcasts to it.
pub fn attend_before(
    query: Tensor<4>,
    key: Tensor<4>,
    value: Tensor<4>,
    ends: Tensor<4, Int>,
    scale: f64,
) -> Tensor<4> {
    let (operands, scoring) = ([query, key, value], Scoring { scale, masks: false, zeroes_nan: false });
    let limits = integers(&ends).filter(|ends| ends.dtype() == DType::I64);
    limits.and_then(|ends| on_arrays(&operands, Mask::Ends(Array(ends)), scoring)).unwrap_or_else(|| {
        let ([batch, heads, length, _], keys, device) = (ends.dims(), operands[1].dims()[2], ends.device());
        let bias = Tensor::zeros([batch, heads, length, keys], (&device, operands[0].dtype()));
        let places = Tensor::<1, Int>::arange(0..keys as i64, (&device, ends.dtype())).unsqueeze::<4>();
        let is_empty = bias.dims().contains(&0);
        either(
            operands,
            Some(if is_empty { bias } else { bias.mask_fill(places.greater_equal(ends), f32::NEG_INFINITY) }),
            scoring,
        )
    })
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
    if let Some(result) = Array::of_optional(&bias).and_then(|bias| on_arrays(&operands, Mask::Bias(bias), scoring)) {
        return result;
    }
    let group = group_size(operands.each_ref().map(|x| x.dims()[1]));
    let [query, key, value] = operands;
    let [key, value] = [key, value].map(|x| with_repeated_heads(x, group));
    let mut scores = burn_matmul(query * scoring.scale, key.transpose());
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

fn on_arrays([query, key, value]: &[Tensor<4>; 3], mask: Mask, scoring: Scoring) -> Option<Tensor<4>> {
    let [query, key, value] = [Array::of(query)?, matrices(key)?, matrices(value)?];
    let group = group_size([&query, &key, &value].map(|x| x.shape()[1]));
    let (length, depth, keys, width) = (query.shape()[2], query.width(), key.shape()[2], value.width());
    let front = broadcast_shape(&[query.shape()[0], query.shape()[1] / group], key.shape())?;
    let front = broadcast_shape(&front, value.shape())?;
    let (batch, heads) = (front[0], front[1] * group);
    let mask =
        mask.spread([batch, heads, length, keys]).filter(|_| key.width() == depth && value.shape()[2] == keys)?;
    let query = query.with_dense_rows().broadcast(&[batch, heads, length, depth]);
    let key = key.broadcast(&[batch, heads / group, keys, depth]);
    let value = value.broadcast(&[batch, heads / group, keys, width]);
    if length <= FEW_QUERIES && Matrix::can_read(&key) && Matrix::can_read(&value) {
        return Some(attend_in_place([&query, &key, &value], &mask, scoring).into_tensor());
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
                let masks: Vec<_> = (first..first + count).map(|query| mask.of(head * length + query, keys)).collect();
                let seen = masks.iter().fold(1, |most, (seen, _)| most.max(*seen));
                let product = Product { rows: &queries, packed: &key, bias: None };
                // SAFETY: the scores are this task's own.
                unsafe { product.corner(first..first + count, seen, &Shared::new(&mut scores), 0, stride) };
                for (row, mask) in scores.chunks_mut(stride).zip(masks) {
                    scoring.weigh(&mut row[..seen], mask);
                }
                let weights = Rows::new(&scores, vec![(count, [stride as isize])], &[0], seen);
                let start = ((head / heads * length + first) * heads + head % heads) * width;
                // SAFETY: no other task has these queries of this head. `start` is an index of `out`, so it has not wrapped.
                unsafe {
                    Product { rows: &weights, packed: &value, bias: None }.rows(0..count, &out, start, heads * width)
                };
            }
        });
    });
    Some(out.permute(&[0, 2, 1, 3]).into_tensor())
}
