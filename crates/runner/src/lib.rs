//! The extension module `pyburnonnx._runner`. It does not depend on Burn.

mod cargo;
mod child;
mod format;
mod kernels;
mod program;

use pyo3::prelude::*;

#[pymodule]
mod _runner {
    #[pymodule_export]
    use crate::{
        cargo::{Lock, build},
        format::format_rust,
        kernels::kernel_sources,
        program::Program,
    };
}
