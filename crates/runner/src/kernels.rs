//! The sources of `pyburnonnx-kernels`, which generated crates get a copy of.

use std::path::{Path, PathBuf};

use include_dir::{Dir, File, include_dir};
use pyo3::prelude::*;

static MANIFEST: &[u8] = include_bytes!("../../kernels/Cargo.toml");
static LINTS: &[u8] = include_bytes!("../../kernels/clippy.toml");
static SOURCES: Dir = include_dir!("$CARGO_MANIFEST_DIR/../kernels/src");

/// Each file's path within the crate, and its contents.
#[pyfunction]
pub fn kernel_sources() -> Vec<(PathBuf, &'static [u8])> {
    let sources = files(&SOURCES).into_iter().map(|file| (Path::new("src").join(file.path()), file.contents()));
    sources.chain([("Cargo.toml".into(), MANIFEST), ("clippy.toml".into(), LINTS)]).collect()
}

/// At any depth.
fn files(folder: &'static Dir) -> Vec<&'static File<'static>> {
    folder.files().chain(folder.dirs().flat_map(files)).collect()
}
