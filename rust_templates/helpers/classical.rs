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
