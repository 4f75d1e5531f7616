//! A model gives the same bits, and does not hang, on whichever threads the host calls it.

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use burn::prelude::*;
use burn::tensor::DType;
use burn::tensor::ops::{ConvOptions, MaxPoolOptions};
use pyburnonnx_kernels::{self as kernels, lazy};
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::{Random, values};

const CALLERS: usize = 8;
const PATIENCE: Duration = Duration::from_secs(600);

/// A layer of each kind, large enough for several tasks.
struct Model {
    image: Tensor<4>,
    filters: Tensor<4>,
    levels: Tensor<2, Int>,
    halves: Tensor<3, Int>,
    scales: Tensor<2>,
}

impl Model {
    fn new() -> Self {
        let random = &mut Random(fastrand::Rng::with_seed(0));
        Self {
            image: random.tensor([1, 2, 16, 18]),
            filters: random.tensor([32, 2, 3, 3]),
            levels: random.integers([32, 32], [-60, 60], DType::I8),
            halves: random.integers([32, 1, 16], [0, 255], DType::U8),
            scales: random.tensor([32, 1]),
        }
    }

    /// Each caller has an input of its own.
    fn call(&self, caller: usize) -> Vec<f64> {
        let (x, gamma) = (self.image.clone() + caller as f32, self.scales.clone().reshape([32]));
        let x = kernels::conv2d(x, self.filters.clone(), None, ConvOptions::new([1; 2], [1; 2], [1; 2], 1)).relu();
        let x = kernels::max_pool2d(x.eval(), MaxPoolOptions::new([1, 1])).eval();
        let x = kernels::layer_norm(kernels::reshape(x.permute([0, 2, 3, 1]), [288, 32]), gamma.clone(), None, 0.1);
        let heads = kernels::reshape(x.clone(), [1, 18, 16, 32]);
        let attended = kernels::attend(heads.clone(), heads.clone(), heads, None, 0.1);
        let weight = kernels::once(self.levels.clone(), |levels| levels.float() / 60);
        let x = (kernels::linear(x, weight, None) + kernels::reshape(attended, [288, 32])).eval().narrow(0, 0, 16);
        let x = kernels::quantized_linear(x, self.levels.clone(), None, gamma, None).eval();
        values(kernels::packed_linear(x, self.halves.clone(), self.scales.clone(), None, None).eval())
    }
}

/// Runs the test on a thread of its own, which is left behind if it hangs.
fn without_hanging(test: impl FnOnce() + Send + 'static) {
    let (running, watch) = mpsc::channel::<()>();
    let thread = thread::spawn(move || {
        let _running = running;
        test();
    });
    assert_eq!(watch.recv_timeout(PATIENCE), Err(RecvTimeoutError::Disconnected), "it hangs");
    thread.join().unwrap();
}

/// `host` gets a new model, whose weights are not packed yet, as a function that checks one caller's result.
fn check(host: fn(&(dyn Fn(usize) + Sync))) {
    without_hanging(move || {
        let (alone, model) = (Model::new(), Model::new());
        let expected = [alone.call(0), alone.call(1)];
        assert!(expected[0] != expected[1] && expected.iter().flatten().all(|x| x.is_finite()));
        host(&|caller| assert!(model.call(caller % 2) == expected[caller % 2], "caller {caller} gets other results"));
    });
}

fn pool(threads: usize) -> ThreadPool {
    ThreadPoolBuilder::new().num_threads(threads).build().unwrap()
}

#[test]
fn eight_threads_at_once() {
    check(|call| {
        let start = &Barrier::new(CALLERS);
        thread::scope(|scope| {
            for caller in 0..CALLERS {
                scope.spawn(move || {
                    start.wait();
                    call(caller);
                    kernels::release_memory();
                    call(caller);
                });
            }
        });
    });
}

#[test]
fn inside_the_global_pool() {
    check(|call| (0..CALLERS).into_par_iter().for_each(call));
}

#[test]
fn inside_a_pool_of_the_host() {
    check(|call| {
        for pool in [1, 2, 7].map(pool) {
            pool.install(|| call(0));
            pool.install(|| (0..4).into_par_iter().for_each(call));
        }
    });
}

#[test]
fn inside_a_pool_inside_the_global_pool() {
    check(|call| {
        let pools = [1, 3].map(pool);
        (0..4).into_par_iter().for_each(|k| pools[k % 2].install(|| rayon::join(|| call(0), || call(1))).0);
    });
}

#[test]
fn the_host_gets_its_threads_back_from_a_model_that_never_rests() {
    without_hanging(|| {
        let threads = rayon::current_num_threads();
        let (other, start, done) = (pool(threads), Barrier::new(threads + 1), AtomicBool::new(false));
        thread::scope(|scope| {
            scope.spawn(|| {
                let (mut x, mut rounds) = (Tensor::<1>::zeros([9000], &Device::default()), 0.0);
                start.wait();
                while !done.load(Relaxed) {
                    (x, rounds) = ((lazy(x) + 1.0).eval(), rounds + 1.0);
                }
                assert!(values(x).iter().all(|&sum| sum == rounds));
            });
            // The model starts when each thread waits for the other pool, and so is free to take up the kernels' work.
            rayon::broadcast(|_| {
                other.install(|| {
                    start.wait();
                    thread::sleep(Duration::from_millis(5));
                })
            });
            done.store(true, Relaxed);
        });
    });
}
