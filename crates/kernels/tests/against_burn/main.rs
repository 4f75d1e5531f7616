//! Each kernel against Burn's own operation, on random sizes and strides.

mod elementwise;
mod images;
mod products;
mod rows;

use burn::prelude::*;
use fastrand::Rng;

const CASES: u64 = 60;

struct Random(Rng);

impl Random {
    /// Mostly small, and now and then up to `most`.
    fn size(&mut self, most: usize) -> usize {
        let most = if self.0.bool() { most } else { most.min(5) };
        self.0.usize(1..=most)
    }

    fn sizes<const N: usize>(&mut self, most: [usize; N]) -> [usize; N] {
        most.map(|most| self.size(most))
    }

    /// A view with its axes in any order, which may be cropped, flipped or broadcast.
    fn tensor<const D: usize>(&mut self, shape: [usize; D]) -> Tensor<D> {
        let mut order: [usize; D] = std::array::from_fn(|axis| axis);
        if self.0.bool() {
            self.0.shuffle(&mut order);
        }
        let (axis, oddity) = (self.0.usize(..D), self.0.u8(..6));
        let mut sizes = shape;
        sizes[axis] = [shape[axis] + 3, 1].get(oddity as usize).copied().unwrap_or(shape[axis]);
        let values: Vec<_> = (0..sizes.iter().product()).map(|_| self.0.f32() * 4.0 - 2.0).collect();
        let stored = Tensor::<D>::from_data(TensorData::new(values, order.map(|k| sizes[k])), &Device::default());
        let x = stored.permute(std::array::from_fn::<_, D, _>(|k| order.iter().position(|&at| at == k).unwrap()));
        match oddity {
            0 => x.narrow(axis, 2, shape[axis]),
            1 => x.expand(shape),
            2 => x.flip([axis]),
            _ => x,
        }
    }

    fn maybe<const D: usize>(&mut self, shape: [usize; D]) -> Option<Tensor<D>> {
        self.0.bool().then(|| self.tensor(shape))
    }

    /// With some sizes set to 1.
    fn broadcastable<const D: usize>(&mut self, shape: [usize; D]) -> [usize; D] {
        shape.map(|size| if self.0.u8(..3) == 0 { 1 } else { size })
    }
}

fn for_each_case(check: impl Fn(&mut Random)) {
    for seed in 0..CASES {
        println!("seed {seed}");
        check(&mut Random(Rng::with_seed(seed)));
    }
}

fn values<const D: usize>(x: Tensor<D>) -> Vec<f64> {
    x.into_data().iter().collect()
}

#[track_caller]
fn assert_close<const D: usize>(actual: Tensor<D>, expected: Tensor<D>) {
    assert_eq!((actual.dims(), actual.dtype()), (expected.dims(), expected.dtype()));
    let expected = values(expected);
    let largest = expected.iter().filter(|x| x.is_finite()).fold(1.0, |largest, x| x.abs().max(largest));
    for (k, (a, b)) in values(actual).into_iter().zip(expected).enumerate() {
        assert!(a == b || (a.is_nan() && b.is_nan()) || (a - b).abs() <= 1e-5 * largest, "element {k} is {a}, not {b}");
    }
}
