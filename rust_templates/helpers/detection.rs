// helper roi_align: Vec, bilinear_taps, ceil, read_all, stack_items, weighted_pixels
/// Pools each box `[x1, y1, x2, y2]` of its image into `bins`, from bilinear samples.
fn roi_align(
    x: Tensor<4>,
    boxes: Tensor<2>,
    images: Tensor<1, Int>,
    bins: [usize; 2],
    samples: usize,
    allows_tiny: bool,
    takes_max: bool,
) -> Tensor<4> {
    let [_, channels, height, width] = x.dims();
    let (boxes, images): (Vec<f32>, Vec<i64>) = (read_all(boxes), read_all(images));
    let pool = |(corners, image): (&[f32], i64)| {
        let mut y = x.clone().slice_dim(0, image..image + 1).squeeze_dim::<3>(0);
        let mut counts = [0; 2];
        for (k, size) in [height, width].into_iter().enumerate() {
            let (start, span) = (corners[1 - k], corners[3 - k] - corners[1 - k]);
            let bin = if allows_tiny { span } else { span.max(1.0) } / bins[k] as f32;
            let count = if samples > 0 { samples } else { ceil(bin.into()) as usize };
            counts[k] = count.max(1);
            let place = |n: usize| start + (n as f32 + 0.5) * bin / counts[k] as f32;
            let taps = (0..bins[k] * counts[k]).flat_map(|n| bilinear_taps(place(n), size));
            y = weighted_pixels(y, k + 1, taps.map(|(p, w)| (p, if count > 0 { w } else { 0.0 })));
        }
        let y = y.reshape([channels, bins[0], 2 * counts[0], bins[1], 2 * counts[1]]);
        let y = match takes_max {
            true => y.max_dim(4).max_dim(2),
            false => y.sum_dim(4).sum_dim(2) / (counts[0] * counts[1]) as f32,
        };
        y.reshape([channels, bins[0], bins[1]])
    };
    let pooled = boxes.chunks(4).zip(images).map(pool).collect();
    stack_items(pooled, [0, channels, bins[0], bins[1]], (&x.device(), x.dtype()))
}

// helper bilinear_taps
/// The two pixels around a place, with their weights. Far off the image, both weigh nothing.
fn bilinear_taps(place: f32, size: usize) -> [(usize, f32); 2] {
    let weight = if (-1.0..=size as f32).contains(&place) { 1.0 } else { 0.0 };
    let place = place.clamp(0.0, (size - 1) as f32);
    let (low, share) = (place as usize, place % 1.0);
    [(low, weight * (1.0 - share)), ((low + 1).min(size - 1), weight * share)]
}

// helper max_roi_pool: ceil, floor, read_all, reduce_or, stack_items
/// Pools each region `[image, x1, y1, x2, y2]` into `bins` by their greatest pixels.
fn max_roi_pool(x: Tensor<4>, regions: Tensor<2>, bins: [usize; 2], scale: f32) -> Tensor<4> {
    let rounded = |edge: f32| (edge * scale + 0.5_f32.copysign(edge)) as i64;
    let pool = |region: &[f32]| {
        let image = region[0] as usize;
        let mut y = x.clone().slice_dim(0, image..image + 1).squeeze_dim::<3>(0);
        for k in 0..2 {
            let (start, size) = (rounded(region[2 - k]), y.dims()[k + 1] as i64);
            let bin = (rounded(region[4 - k]) - start + 1).max(1) as f32 / bins[k] as f32;
            let greatest = |n: usize| {
                let edges = [floor((n as f32 * bin).into()), ceil(((n + 1) as f32 * bin).into())];
                let [low, high] = edges.map(|edge| (edge as i64 + start).clamp(0, size));
                let pixels = y.clone().slice_dim(k + 1, low..high);
                reduce_or(pixels, &[k + 1], 0.0, Tensor::max_dim)
            };
            y = Tensor::cat((0..bins[k]).map(greatest).collect(), k + 1);
        }
        y
    };
    let pooled = read_all(regions).chunks(5).map(pool).collect();
    stack_items(pooled, [0, x.dims()[1], bins[0], bins[1]], (&x.device(), x.dtype()))
}

// helper non_max_suppression: KeptBoxes, Reshaped, Vec, index_tensor, read_all
/// `[image, class, box]` for each box that no better box of its class overlaps too much.
fn non_max_suppression(
    boxes: Tensor<3>,
    scores: Tensor<3>,
    most: usize,
    overlap: f32,
    least_score: f32,
    centred: bool,
) -> Tensor<2, Int> {
    let ([images, classes, count], device) = (scores.dims(), scores.device());
    let (boxes, scores): (Vec<f32>, Vec<f32>) = (read_all(boxes), read_all(scores));
    let span = |b: &[f32], k: usize| match centred {
        true => (b[k] - b[k + 2] / 2.0, b[k] + b[k + 2] / 2.0),
        false => (b[k].min(b[k + 2]), b[k].max(b[k + 2])),
    };
    let mut chosen = Vec::new();
    for group in 0..images * classes {
        let (scores, boxes) = (&scores[group * count..][..count], &boxes[group / classes * count * 4..]);
        let mut order: Vec<usize> = (0..count).filter(|&k| scores[k] > least_score).collect();
        order.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
        let mut kept = KeptBoxes::default();
        for k in order {
            if kept.count == most {
                break;
            }
            if kept.admit([0, 1].map(|side| span(&boxes[4 * k..], side)), overlap) {
                chosen.extend([group / classes, group % classes, k]);
            }
        }
    }
    let rows = chosen.len() / 3;
    index_tensor(chosen, &device).reshaped([rows, 3])
}

// helper KeptBoxes: Vec
/// Each block has the four edges and the area of several boxes, so that the compiler compares them all at once.
#[derive(Default)]
struct KeptBoxes {
    blocks: Vec<[[f32; 16]; 5]>,
    count: usize,
}

impl KeptBoxes {
    /// Keeps a box unless it overlaps a kept one too much.
    fn admit(&mut self, [(top, bottom), (left, right)]: [(f32, f32); 2], overlap: f32) -> bool {
        let (lesser, greater) =
            (|a: f32, b: f32| if a < b { a } else { b }, |a: f32, b: f32| if a > b { a } else { b });
        let area = greater(bottom - top, 0.0) * greater(right - left, 0.0);
        let clashes = |[tops, bottoms, lefts, rights, areas]: &[[f32; 16]; 5]| {
            (0..16).fold(false, |clashes, k| {
                let height = greater(lesser(bottoms[k], bottom) - greater(tops[k], top), 0.0);
                let common = height * greater(lesser(rights[k], right) - greater(lefts[k], left), 0.0);
                clashes | (common / (areas[k] + area - common) > overlap)
            })
        };
        if self.blocks.iter().any(clashes) {
            return false;
        }
        // The unused places clash with nothing, because their area is NaN.
        self.blocks.resize(self.count / 16 + 1, [[f32::NAN; 16]; 5]);
        for (lanes, number) in self.blocks[self.count / 16].iter_mut().zip([top, bottom, left, right, area]) {
            lanes[self.count % 16] = number;
        }
        self.count += 1;
        true
    }
}
