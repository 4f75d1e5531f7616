//! The digit classifier without `std`. A program that uses it supplies an allocator.
#![no_std]

use burn::prelude::*;

mod digits {
    include!(concat!(env!("OUT_DIR"), "/model/digits.rs"));
}

/// The digit in an image of 8 by 8 pixels, each from 0 for paper to 1 for ink.
pub fn classify(pixels: [f32; 64]) -> u32 {
    let device = Device::default();
    let model = digits::Model::from_embedded(&device);
    let probabilities = model.forward(Tensor::from_data([pixels], &device));
    probabilities.argmax(1).into_scalar()
}
