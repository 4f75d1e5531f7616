//! The extension module `pyburnonnx._runner`. It does not depend on Burn.

mod cargo;
mod child;
mod format;
mod interrupt;
mod kernels;
mod lock;
mod program;

use pyo3::prelude::*;

#[pymodule]
mod _runner {
    #[pymodule_export]
    use crate::{
        cargo::build, format::format_rust, interrupt::exit_after_interrupt, kernels::kernel_sources, lock::Lock,
        program::Program,
    };
}
