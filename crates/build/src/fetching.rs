//! Files that go with a model.

use crate::converter::{PYTHON, converter, finish};
use std::{
    env, fs, io,
    path::{Path, PathBuf},
};

/// Where a file that goes with a model is on this machine, such as `hf://OWNER/REPO/tokenizer.json`.
///
/// A file on the hub is downloaded first, unless cargo is offline. A build script gets a copy under `$OUT_DIR`.
pub fn fetch(file: &str) -> PathBuf {
    for_build(file, &located(file, &[]))
}

/// Like [`fetch`], but `None` if there is no such file.
pub fn fetch_optional(file: &str) -> Option<PathBuf> {
    Some(located(file, &["--optional"])).filter(|path| !path.is_empty()).map(|path| for_build(file, &path))
}

fn located(file: &str, flags: &[&str]) -> String {
    let mut command = converter();
    command.args(["fetch", "--quiet"]).args(flags).args(["--", file]);
    finish(command).trim_end().into()
}

fn for_build(file: &str, path: &str) -> PathBuf {
    let Some(out_dir) = env::var_os("OUT_DIR") else { return path.into() };
    println!("cargo:rerun-if-env-changed={PYTHON}");
    let Ok(address) = Path::new(file).strip_prefix("hf:") else {
        println!("cargo:rerun-if-changed={path}");
        return path.into();
    };
    // If cargo watched the cache, it would take the download for a change. A copy needs no watching.
    let copy = Path::new(&out_dir).join("hub").join(address);
    copy_contents(path, &copy).unwrap_or_else(|error| panic!("pyburnonnx: cannot write {copy:?}: {error}"));
    copy
}

/// Not the permissions, since the cache's files may be read-only.
fn copy_contents(from: &str, to: &Path) -> io::Result<u64> {
    to.parent().map_or(Ok(()), fs::create_dir_all)?;
    io::copy(&mut fs::File::open(from)?, &mut fs::File::create(to)?)
}
