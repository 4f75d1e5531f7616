//! Which version of Burn the package is built with.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

/// That of the workspace. A package that has joined one may still hold an older file of its own.
pub fn lock_file() -> Option<PathBuf> {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.args(["locate-project", "--workspace", "--message-format=plain"]);
    cargo.current_dir(env::var_os("CARGO_MANIFEST_DIR").unwrap_or(".".into()));
    let root = cargo.output().ok().filter(|output| output.status.success())?.stdout;
    Some(Path::new(String::from_utf8_lossy(&root).trim_end()).with_file_name("Cargo.lock"))
        .filter(|lock| lock.is_file())
}

pub fn is_0_21(lock: &Path) -> bool {
    let lock = fs::read_to_string(lock).unwrap_or_default();
    let entries = |name: &str| {
        let line = format!("name = \"{name}\"");
        lock.split("[[package]]").filter(move |entry| entry.trim_start().starts_with(&line))
    };
    // A package's entry names the version of a dependency only where there are several.
    let package = env::var("CARGO_PKG_NAME").unwrap_or_default();
    let has = |version: &str| entries("burn").any(|entry| entry.contains(&format!("\nversion = \"{version}")));
    entries(&package).any(|entry| entry.contains("\"burn 0.21.")) || (has("0.21.") && !has("0.22."))
}
