//! Ensembles of decision trees.

use burn::backend::flex::FlexTensor;
use burn::tensor::{Bool, DType, ElementConversion, Int, IntDType, Tensor, TensorData};

pub use crate::layers::trees::Test;
use crate::layers::trees::{Fork, Trees};
use crate::runtime::cache;
use crate::runtime::elements::{Float, on_flex};

const MOST_LITERALS: usize = 8; // so few roots are written in the code, and have a new buffer in each call

/// Tables with an entry for each node of all trees. They are packed at their first use.
#[derive(Clone)]
pub struct Forest {
    /// Only its first row counts.
    pub roots: Tensor<2, Int>,
    pub features: Tensor<1, Int>,
    pub splits: Tensor<1>,
    /// Two entries for each node: where it leads if its test fails, and if it passes. A leaf leads to itself.
    pub children: Tensor<1, Int>,
    /// Each test, and the nodes that make it if not all do.
    pub tests: Vec<(Test, Option<Tensor<1, Bool>>)>,
    /// The nodes at which NaN passes.
    pub missing: Option<Tensor<1, Bool>>,
    /// `[nodes, targets]`
    pub votes: Tensor<2>,
    /// The most steps from a root to a leaf.
    pub depth: usize,
}

#[derive(Clone, Copy)]
enum Aggregate {
    Sum,
    Min,
    Max,
}

impl Forest {
    /// From `[rows, features]` to `[rows, 1, targets]`: the sum of the votes of the leaves that each row reaches.
    pub fn sum(self, x: Tensor<2>) -> Tensor<3> {
        self.scores(x, Aggregate::Sum)
    }

    /// As [`Self::sum`], with the mean.
    pub fn mean(self, x: Tensor<2>) -> Tensor<3> {
        let [_, trees] = self.roots.dims();
        self.sum(x) / trees as f64
    }

    /// As [`Self::sum`], with the least vote.
    pub fn min(self, x: Tensor<2>) -> Tensor<3> {
        self.scores(x, Aggregate::Min)
    }

    /// As [`Self::sum`], with the greatest vote.
    pub fn max(self, x: Tensor<2>) -> Tensor<3> {
        self.scores(x, Aggregate::Max)
    }

    fn scores(self, x: Tensor<2>, aggregate: Aggregate) -> Tensor<3> {
        let fast = on_flex(&x).and_then(|x| match x.dtype() {
            DType::F32 => self.by_walking::<f32>(x, aggregate),
            DType::F64 => self.by_walking::<f64>(x, aggregate),
            _ => None,
        });
        match fast {
            Some(scores) => Tensor::from_data(scores, (&x.device(), x.dtype())),
            None => self.on_burn(x, aggregate),
        }
    }

    fn by_walking<T: Float>(&self, x: FlexTensor, aggregate: Aggregate) -> Option<TensorData> {
        let (splits, votes) = (on_flex(&self.splits)?, on_flex(&self.votes)?);
        let (&[rows, features], targets) = (&x.layout().shape()[..], votes.layout().shape()[1]) else { return None };
        let mut tables = vec![splits, votes, on_flex(&self.features)?, on_flex(&self.children)?];
        let mut options = vec![aggregate as usize, self.depth, self.missing.is_some().into()];
        options.extend(self.tests.iter().map(|(test, nodes)| 2 * *test as usize + usize::from(nodes.is_some())));
        for nodes in self.tests.iter().flat_map(|(_, nodes)| nodes).chain(&self.missing) {
            tables.push(on_flex(nodes)?);
        }
        match on_flex(&self.roots)? {
            roots if roots.layout().shape()[1] > MOST_LITERALS => tables.push(roots),
            _ => options.extend([usize::MAX].into_iter().chain(self.roots())),
        }
        let trees = cache::packed(&tables.iter().collect::<Vec<_>>(), &options, || self.pack::<T>(aggregate));
        let x = if x.is_contiguous() { x } else { x.to_contiguous() };
        let x = x.as_slice()?;
        let is_nan = |vote: T| vote.key().is_none();
        let scores = match aggregate {
            Aggregate::Sum => trees.scores(x, features, |score, vote| score + vote),
            Aggregate::Min => {
                trees.scores(x, features, |score, vote| if vote < score || is_nan(vote) { vote } else { score })
            }
            Aggregate::Max => {
                trees.scores(x, features, |score, vote| if vote > score || is_nan(vote) { vote } else { score })
            }
        };
        Some(TensorData::new(scores, [rows, 1, targets]))
    }

    fn roots(&self) -> Vec<usize> {
        positions(&self.roots.clone().narrow(0, 0, 1))
    }

    fn pack<T: Float>(&self, aggregate: Aggregate) -> Trees<T> {
        let flags =
            |nodes: &Option<Tensor<1, Bool>>| nodes.as_ref().map(|nodes| nodes.to_data().iter().collect::<Vec<bool>>());
        let tests: Vec<_> = self.tests.iter().map(|(test, nodes)| (*test, flags(nodes))).collect();
        let (features, children, missing) =
            (positions(&self.features), positions(&self.children), flags(&self.missing));
        let fork = |(node, split): (usize, T)| Fork {
            test: tests.iter().find(|(_, nodes)| nodes.as_ref().is_none_or(|nodes| nodes[node])).map(|(test, _)| *test),
            feature: features[node],
            split,
            if_false: children[2 * node],
            if_true: children[2 * node + 1],
            missing_is_true: missing.as_ref().is_some_and(|missing| missing[node]),
        };
        let forks: Vec<_> = self.splits.to_data().iter().enumerate().map(fork).collect();
        assert_eq!(self.votes.dims()[0], forks.len(), "each node has a row of votes");
        let no_vote = match aggregate {
            Aggregate::Sum => 0.0,
            Aggregate::Min => f64::INFINITY,
            Aggregate::Max => f64::NEG_INFINITY,
        };
        let votes: Vec<T> = self.votes.to_data().iter().collect();
        Trees::new(&forks, &self.roots(), self.depth, &votes, no_vote.elem())
    }

    /// All rows go down all trees together, one level at a time.
    fn on_burn(self, x: Tensor<2>, aggregate: Aggregate) -> Tensor<3> {
        let ([rows, _], [_, trees], [_, targets]) = (x.dims(), self.roots.dims(), self.votes.dims());
        if rows == 0 {
            return Tensor::zeros([0, 1, targets], (&x.device(), x.dtype()));
        }
        let mut nodes = self.roots.narrow(0, 0, 1).cast(DType::I64).expand([rows, trees]).flatten::<1>(0, 1);
        for _ in 0..self.depth {
            let features = self.features.clone().select(0, nodes.clone()).reshape([rows, trees]);
            let (value, split) =
                (x.clone().gather(1, features).flatten::<1>(0, 1), self.splits.clone().select(0, nodes.clone()));
            let only = |passes: Tensor<1, Bool>, table: &Option<Tensor<1, Bool>>| {
                table.iter().fold(passes, |passes, table| passes.bool_and(table.clone().select(0, nodes.clone())))
            };
            let tests =
                self.tests.iter().map(|(test, table)| only(compare(*test, value.clone(), split.clone()), table));
            let missing = self.missing.is_some().then(|| only(value.clone().is_nan(), &self.missing));
            let passes = tests.chain(missing).reduce(Tensor::bool_or).expect("a forest with forks has a test");
            nodes = self.children.clone().select(0, nodes * 2 + passes.cast(IntDType::I64)).cast(DType::I64);
        }
        let votes = self.votes.select(0, nodes).reshape([rows, trees, targets]);
        match aggregate {
            Aggregate::Sum => votes.sum_dim(1),
            Aggregate::Min => votes.min_dim(1),
            Aggregate::Max => votes.max_dim(1),
        }
    }
}

fn positions<const D: usize>(table: &Tensor<D, Int>) -> Vec<usize> {
    table.to_data().iter::<i64>().map(|position| position as usize).collect()
}

fn compare(test: Test, value: Tensor<1>, split: Tensor<1>) -> Tensor<1, Bool> {
    match test {
        Test::Lower => value.lower(split),
        Test::LowerEqual => value.lower_equal(split),
        Test::Greater => value.greater(split),
        Test::GreaterEqual => value.greater_equal(split),
        Test::Equal => value.equal(split),
        Test::NotEqual => value.equal(split).bool_not(),
    }
}
