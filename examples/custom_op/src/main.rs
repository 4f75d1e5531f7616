//! Supplies an operator that ONNX lacks, and replaces one that it has.

use burn::prelude::*;

mod model {
    include!(concat!(env!("OUT_DIR"), "/model/snake.rs"));
}

/// A custom operator takes the node's inputs, then its attributes.
fn snake<const D: usize>(x: Tensor<D>, alpha: f32) -> Tensor<D> {
    x.clone() + (x * alpha).sin().square() / alpha
}

fn capped_relu<const D: usize>(x: Tensor<D>) -> Tensor<D> {
    x.clamp(0, 6)
}

fn main() {
    let x = Tensor::from_data([-1.0, 1.0, 9.0], &Device::default());
    let y = model::Model::default().forward(x).into_data();
    println!("{:.3?}", y.iter().collect::<Vec<f32>>());
}
