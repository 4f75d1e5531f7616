//! How attention turns scores into weights.

use rten_simd::SimdOp;

use crate::layers::rows::Softmax;
use crate::runtime::array::{Array, broadcast_shape};

/// Which keys a query sees.
pub enum Mask {
    Bias(Option<Array>),
    /// Only the layout of this array is used as such; its elements are i64.
    Ends(Array),
}

impl Mask {
    /// For scores of this shape; `None` if it does not fit them.
    pub fn spread(self, shape: [usize; 4]) -> Option<Self> {
        let fits = |own: &[usize], width| own[3] == width && broadcast_shape(own, &shape) == Some(shape.into());
        match self {
            Self::Bias(None) => Some(self),
            Self::Bias(Some(x)) => {
                fits(x.shape(), shape[3]).then(|| Self::Bias(Some(x.with_dense_rows().broadcast(&shape))))
            }
            Self::Ends(x) => fits(x.shape(), 1).then(|| Self::Ends(x.broadcast(&shape))),
        }
    }

    /// How many of so many keys the query with this number sees, and their bias.
    pub fn of(&self, query: usize, keys: usize) -> (usize, Option<&[f32]>) {
        match self {
            Self::Bias(bias) => (keys, bias.as_ref().map(|x| &x.storage()[x.position(3, query)..][..keys])),
            Self::Ends(x) => (x.0.storage::<i64>()[x.position(3, query)].clamp(0, keys as i64) as usize, None),
        }
    }
}

/// How scores become weights.
#[derive(Clone, Copy)]
pub struct Scoring {
    pub scale: f64,
    /// A bias of `HIDDEN` or less replaces the score.
    pub masks: bool,
    /// Weights that are NaN become 0.
    pub zeroes_nan: bool,
}

impl Scoring {
    /// Turns one query's scores into weights, of which those past the `seen` ones are 0.
    pub fn weigh(self, row: &mut [f32], (seen, bias): (usize, Option<&[f32]>)) {
        if seen == 0 {
            return row.fill(f32::NAN);
        }
        let (scale, (row, hidden)) = (self.scale as f32, row.split_at_mut(seen));
        hidden.fill(0.0);
        match self.masks {
            true => Softmax::<true> { row, scale, bias }.dispatch(),
            false => Softmax::<false> { row, scale, bias }.dispatch(),
        }
        if self.zeroes_nan && row[0].is_nan() {
            row.fill(0.0);
        }
    }
}
