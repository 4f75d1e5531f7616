//! Fast CPU paths for the code that pyburnonnx generates.
//!
//! They work on the buffers of Burn's flex backend, for f32. On any other backend or type, and
//! under autodiff, each function calls Burn instead.
//!
//! Only thin wrappers are generic over the rank, so that the work is compiled once, with this
//! crate's optimisation.

mod array;
mod attention;
mod cache;
mod conv;
mod four_bits;
mod layers;
mod lazy;
mod linear;
mod memory;
mod movement;
mod once;
mod product;
mod program;
mod quantized;
mod reduce;
mod rows;
mod strided;
mod term;
mod threads;
mod tile;
mod transposed;
mod windows;

pub use attention::{attend, attend_masked, attend_masked_or_zero, attend_or_zero};
pub use conv::*;
pub use four_bits::packed_linear;
pub use layers::{LazyLayer, Normalize};
pub use lazy::{Lazy, lazy};
pub use linear::{linear, matmul};
pub use movement::{cat, reshape, squeeze_dim, unsqueeze_dim, upsample};
pub use once::{Weights, once};
pub use quantized::quantized_linear;
pub use reduce::{max_dim, mean_dim, sum_dim};
pub use rows::{group_norm, layer_norm, rms_norm, softmax, standardize};

/// Frees the spare buffers, and the packed weights of models that were dropped.
pub fn release_memory() {
    cache::release();
    memory::release();
}
