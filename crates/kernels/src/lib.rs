//! Fast CPU paths for the code that pyburnonnx generates.
//!
//! They work on the buffers of Burn's flex backend, for f32. On any other backend or type, and
//! under autodiff, each function calls Burn instead.
//!
//! Only thin wrappers are generic over the rank, so that the work is compiled once, with this
//! crate's optimisation.

#![deny(clippy::undocumented_unsafe_blocks, clippy::missing_safety_doc, unsafe_op_in_unsafe_fn)]

// Each module uses only those above it.

/// Buffers, views, threads and the cache of packed weights.
mod runtime {
    pub mod ahead;
    pub mod array;
    pub mod cache;
    pub mod elements;
    pub mod halves;
    pub mod held;
    pub mod lanes;
    pub mod levels;
    pub mod locks;
    pub mod memory;
    pub mod once;
    pub mod original;
    pub mod sizes;
    pub mod strided;
    pub mod threads;
    pub mod views;
}

/// Chains of element-wise steps that take one pass.
mod fusion {
    pub mod lazy;
    pub mod program;
    pub mod requantize;
    pub mod rounding;
    pub mod term;
}

/// Matrix products, of floats and of narrow weights.
mod products {
    pub mod byte_panels;
    pub mod byte_product;
    pub mod byte_tile;
    pub mod dot;
    #[cfg_attr(target_arch = "x86_64", path = "instructions_x86.rs")]
    #[cfg_attr(target_arch = "aarch64", path = "instructions_arm.rs")]
    pub mod instructions;
    pub mod linear;
    pub mod packed;
    pub mod panels;
    pub mod product;
    pub mod quantized;
    pub mod rounded;
    pub mod steps;
    pub mod tile;
    pub mod vectors;
}

/// The other layers of a network.
mod layers {
    pub mod attention;
    pub mod byte_windows;
    pub mod caches;
    pub mod cells;
    pub mod conv;
    pub mod decoding;
    pub mod forest;
    pub mod gathers;
    pub mod modules;
    pub mod movement;
    pub mod quantized_weight;
    pub mod ranking;
    pub mod recurrent;
    pub mod reduce;
    pub mod rotary;
    pub mod rows;
    pub mod scoring;
    pub mod tiling;
    pub mod transforms;
    pub mod transposed;
    pub mod trees;
    pub mod windows;
    pub mod winograd;
}

pub use fusion::lazy::{Lazy, lazy};
pub use layers::attention::{attend, attend_before, attend_masked, attend_masked_or_zero, attend_or_zero};
pub use layers::caches::append;
pub use layers::conv::*;
pub use layers::forest::{Forest, Test};
pub use layers::gathers::{gather, gather_elements};
pub use layers::modules::{LazyLayer, Normalize};
pub use layers::movement::{cat, pad, upsample};
pub use layers::quantized_weight::*;
pub use layers::ranking::{argmax, argmin, bottom_k, top_k};
pub use layers::recurrent::{Direction, Recurrence, gru, lstm, relu_rnn, tanh_rnn};
pub use layers::reduce::{max_dim, mean_dim, sum_dim};
pub use layers::rotary::rotary;
pub use layers::rows::{group_norm, layer_norm, rms_norm, softmax, standardize};
pub use products::linear::{linear, matmul};
pub use products::quantized::quantized_linear;
pub use products::steps::{block_linear, packed_linear, rounded_linear};
pub use runtime::halves::cast;
pub use runtime::held::hold_weights;
pub use runtime::once::{Weights, once};
pub use runtime::views::{reshape, squeeze_dim, unsqueeze_dim};

/// Frees the spare buffers, and the packed weights of models that were dropped.
pub fn release_memory() {
    runtime::cache::release();
    runtime::memory::release();
}
