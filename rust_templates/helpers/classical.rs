// helper zip_map: BTreeMap, Vec, read_all
/// A map from `labels` to scores for each row.
fn zip_map<L: Ord + Clone, const N: usize>(scores: Tensor<2>, labels: [L; N]) -> Vec<BTreeMap<L, f32>> {
    let pairs = |row: &[f32]| labels.iter().cloned().zip(row.iter().copied()).collect();
    read_all(scores).chunks(N).map(pairs).collect()
}

// helper couple_pairs: DType, coupled, read_all
/// Class probabilities from those of each pair of classes, by Wu, Lin and Weng's second method.
fn couple_pairs(pairwise: Tensor<2>, classes: usize) -> Tensor<2> {
    let ([rows, pairs], device) = (pairwise.dims(), pairwise.device());
    let all = read_all(pairwise).chunks(pairs).flat_map(|row| coupled(row, classes)).collect();
    Tensor::from_data(TensorData::new(all, [rows, classes]), (&device, DType::F32))
}

// helper coupled: Vec, vec
fn coupled(pairwise: &[f32], k: usize) -> Vec<f32> {
    let mut q = vec![vec![0.0; k]; k];
    for ((i, j), &r) in (0..k).flat_map(|i| (i + 1..k).map(move |j| (i, j))).zip(pairwise) {
        q[i][i] += (1.0 - r) * (1.0 - r);
        q[j][j] += r * r;
        (q[i][j], q[j][i]) = (r * (r - 1.0), r * (r - 1.0));
    }
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
    let gaps = |p: &[f32]| {
        let products: Vec<f32> = q.iter().map(|row| dot(row, p)).collect();
        products.iter().map(|product| dot(&products, p) - product).collect::<Vec<f32>>()
    };
    let mut p = vec![1.0 / k as f32; k];
    for _ in 0..100 {
        if gaps(&p).iter().all(|gap| gap.abs() < 0.005 / k as f32) {
            break;
        }
        for (i, row) in q.iter().enumerate() {
            let step = gaps(&p)[i] / row[i];
            p[i] += step;
            p.iter_mut().for_each(|share| *share /= 1.0 + step);
        }
    }
    p
}

// helper is_worth_walking: on_flex
/// Whether these rows take so many steps down the trees that it pays to read the trees back.
fn is_worth_walking(x: &Tensor<2>, roots: &Tensor<2, Int>, depth: usize, votes: &Tensor<2>) -> bool {
    let ([rows, _], [_, trees], [nodes, targets]) = (x.dims(), roots.dims(), votes.dims());
    rows.saturating_mul(trees * (depth + targets)) > nodes / 16 * (8 + targets) && on_flex(x)
}

// helper TreeFork
/// A node's feature, its split, and where it leads if the feature is lower, equal, greater or NaN.
type TreeFork = (usize, f32, [u32; 4]);

// helper SplitTest
type SplitTest = fn(&f32, &f32) -> bool;

// helper read_forks: SplitTest, TreeFork, Vec, read_all
/// Each test has the nodes that make it, unless all do. NaN passes at the nodes in `missing`.
fn read_forks(
    features: Tensor<1, Int>,
    splits: Tensor<1>,
    children: Tensor<1, Int>,
    tests: &[(SplitTest, Option<Tensor<1, Bool>>)],
    missing: Option<Tensor<1, Bool>>,
) -> Vec<TreeFork> {
    let (features, splits, children): (Vec<i64>, Vec<f32>, Vec<i64>) =
        (read_all(features), read_all(splits), read_all(children));
    let nodes = features.into_iter().zip(splits).zip(children.chunks(2));
    let mut forks: Vec<TreeFork> = nodes.map(|((k, split), next)| (k as usize, split, [next[0] as u32; 4])).collect();
    let is_nan: SplitTest = |x, _| x.is_nan();
    for (test, nodes) in tests.iter().cloned().chain(missing.map(|nodes| (is_nan, Some(nodes)))) {
        let nodes: Option<Vec<bool>> = nodes.map(read_all);
        let outcomes = [0.0, f32::NAN].map(|split| [-1.0, 0.0, 1.0, f32::NAN].map(|x| test(&x, &split)));
        for (k, (_, split, next)) in forks.iter_mut().enumerate().filter(|(k, _)| nodes.as_ref().is_none_or(|x| x[*k]))
        {
            for (next, passes) in next.iter_mut().zip(outcomes[usize::from(split.is_nan())]) {
                *next = if passes { children[2 * k + 1] as u32 } else { *next };
            }
        }
    }
    forks
}

// helper walk_trees: DType, TreeFork, Vec, read_all, vec
/// `[rows, 1, targets]`: the sum or the mean of the votes of the leaves that each row reaches.
fn walk_trees(
    x: Tensor<2>,
    roots: Tensor<2, Int>,
    forks: Vec<TreeFork>,
    votes: Tensor<2>,
    depth: usize,
    takes_mean: bool,
) -> Tensor<3> {
    const BLOCK: usize = 32; // rows that take their steps in turn, so that none waits for its loads
    let ([rows, width], [_, targets], device) = (x.dims(), votes.dims(), x.device());
    let (x, votes, roots): (Vec<f32>, Vec<f32>, Vec<i64>) =
        (read_all(x), read_all(votes), read_all(roots.narrow(0, 0, 1)));
    let mut scores = vec![0.0; rows * targets];
    for (x, scores) in x.chunks(BLOCK * width).zip(scores.chunks_mut(BLOCK * targets)) {
        for &root in &roots {
            let mut nodes = [root as u32; BLOCK];
            for _ in 0..depth {
                let before = nodes;
                for (node, row) in nodes.iter_mut().zip(x.chunks_exact(width)) {
                    let (feature, split, next) = &forks[*node as usize];
                    let value = &row[*feature];
                    *node = next[(usize::from(value >= split) + usize::from(value > split))
                        | (3 * usize::from(value.is_nan()))];
                }
                if nodes == before {
                    break;
                }
            }
            for (leaf, scores) in nodes.into_iter().zip(scores.chunks_exact_mut(targets)) {
                scores.iter_mut().zip(&votes[leaf as usize * targets..]).for_each(|(score, vote)| *score += vote);
            }
        }
    }
    let sums = Tensor::from_data(TensorData::new(scores, [rows, 1, targets]), (&device, DType::F32));
    if takes_mean { sums / roots.len() as f32 } else { sums }
}
