//! Each kernel against Burn's own operation, on random sizes and strides.

mod caches;
mod elementwise;
mod empty;
mod forests;
mod held;
mod images;
mod levels;
mod modules;
mod narrow;
mod overflow;
mod products;
mod recurrent;
mod rows;
mod selection;
mod threads;
mod winograd;

use burn::prelude::*;
use burn::tensor::DType;
use fastrand::Rng;

const CASES: u64 = 60;

#[derive(Clone, Copy)]
enum View {
    Cropped,
    Broadcast,
    Flipped,
}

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

    /// A view with its axes in any order, each of which may be cropped, flipped or broadcast.
    fn tensor<const D: usize>(&mut self, shape: [usize; D]) -> Tensor<D> {
        let mut order: [usize; D] = std::array::from_fn(|axis| axis);
        if self.0.bool() {
            self.0.shuffle(&mut order);
        }
        let views = shape.map(|_| {
            self.0.choice([View::Cropped, View::Broadcast, View::Flipped]).filter(|_| self.0.usize(..=D) == 0)
        });
        let sizes: [usize; D] = std::array::from_fn(|axis| match views[axis] {
            Some(View::Cropped) => shape[axis] + 3,
            Some(View::Broadcast) => 1,
            _ => shape[axis],
        });
        let values: Vec<_> = (0..sizes.iter().product()).map(|_| self.0.f32() * 4.0 - 2.0).collect();
        let stored = Tensor::<D>::from_data(TensorData::new(values, order.map(|k| sizes[k])), &Device::default());
        let x = stored.permute(std::array::from_fn::<_, D, _>(|k| order.iter().position(|&at| at == k).unwrap()));
        let x = (0..D).fold(x, |x, axis| match views[axis] {
            Some(View::Cropped) => x.narrow(axis, 2, shape[axis]),
            Some(View::Flipped) => x.flip([axis]),
            _ => x,
        });
        if x.dims() == shape { x } else { x.expand(shape) }
    }

    /// Both ends of the span are included.
    fn integers<const D: usize>(&mut self, shape: [usize; D], span: [i32; 2], dtype: DType) -> Tensor<D, Int> {
        let (mut sizes, transposed) = (shape, self.0.bool());
        if transposed {
            sizes.swap(0, D - 1);
        }
        let values: Vec<_> = (0..shape.iter().product()).map(|_| self.0.i32(span[0]..=span[1])).collect();
        let x = Tensor::from_data(TensorData::new(values, sizes), (&Device::default(), dtype));
        if transposed { x.swap_dims(0, D - 1) } else { x }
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
