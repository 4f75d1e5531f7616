//! Installs the converter that lies beside this crate into an environment of its own.

use std::{
    env, fs,
    hash::{DefaultHasher, Hash, Hasher},
    io,
    path::{Path, PathBuf},
    process::Command,
};

/// What the Python package is made of.
const SOURCES: [&str; 6] =
    ["pyproject.toml", "Cargo.lock", "pyburnonnx", "rust_templates", "crates/runner", "crates/kernels"];
const PYTHONS: [&str; 7] = ["python3", "python", "py", "python3.14", "python3.13", "python3.12", "python3.11"];
/// Cargo sets these for the user's package and target, which the converter's extension is not built for.
const FOREIGN_VARIABLES: [&str; 8] = [
    "CARGO_BUILD_TARGET",
    "CARGO_CFG_",
    "CARGO_ENCODED_RUSTFLAGS",
    "CARGO_FEATURE_",
    "CARGO_MAKEFLAGS",
    "DEP_",
    "RUSTC_WORKSPACE_WRAPPER",
    "RUSTFLAGS",
];

/// The Python of the environment, which is made first unless this revision has one already.
pub fn private_python() -> io::Result<PathBuf> {
    let out_dir = env::var_os("OUT_DIR").ok_or_else(|| io::Error::other("only a build script installs it"))?;
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let folder = target_folder(Path::new(&out_dir)).join("pyburnonnx").join(revision(&checkout)?);
    let python = folder.join(if cfg!(windows) { "venv/Scripts/python.exe" } else { "venv/bin/python" });
    fs::create_dir_all(&folder)?;
    let turn = fs::File::create(folder.join("lock"))?;
    turn.lock()?;
    // A build that was interrupted leaves no mark, and an upgrade of Python may leave a dead link.
    let mark = folder.join("installed");
    if !(mark.exists() && python.exists()) {
        if crate::offline::is_offline() {
            return Err(io::Error::other("cargo is offline"));
        }
        let _ = fs::remove_file(&mark);
        install(&checkout, &folder, &python)?;
        fs::write(mark, "")?;
        println!("cargo:warning=pyburnonnx is not on the PATH, so it was installed into {}", folder.display());
    }
    Ok(python)
}

/// `OUT_DIR` lies in `<target>/<profile>/build`.
fn target_folder(out_dir: &Path) -> &Path {
    out_dir.ancestors().find(|folder| folder.ends_with("build")).and_then(|b| b.ancestors().nth(2)).unwrap_or(out_dir)
}

/// A hash of the sources, since a checkout that is named by its path may change.
fn revision(checkout: &Path) -> io::Result<String> {
    if !checkout.join("pyburnonnx").is_dir() {
        return Err(io::Error::other("its sources are not beside this crate's, as they are in a git checkout"));
    }
    let (mut hasher, mut pending) = (DefaultHasher::new(), SOURCES.map(PathBuf::from).to_vec());
    while let Some(name) = pending.pop() {
        let path = checkout.join(&name);
        if path.is_file() {
            (name, fs::read(path)?).hash(&mut hasher);
        } else if path.is_dir() && !name.ends_with("__pycache__") && !name.ends_with("target") {
            for entry in fs::read_dir(path)? {
                pending.push(name.join(entry?.file_name()));
            }
            pending.sort();
        }
    }
    Ok(format!("{:016x}", hasher.finish()))
}

fn install(checkout: &Path, folder: &Path, python: &Path) -> io::Result<()> {
    let is_recent =
        |name: &&str| run(Command::new(name).args(["-c", "import sys; sys.exit(sys.version_info < (3, 11))"])).is_ok();
    let system = PYTHONS.into_iter().find(is_recent);
    let system = system.ok_or_else(|| io::Error::other("no Python 3.11 or later is on the PATH"))?;
    run(Command::new(system).args(["-I", "-m", "venv", "--clear"]).arg(folder.join("venv")))?;
    let mut pip = Command::new(python);
    pip.args(["-I", "-m", "pip", "install", "--quiet", "--no-input", "--no-user"]).arg(checkout);
    for (name, _) in env::vars_os() {
        if FOREIGN_VARIABLES.iter().any(|start| name.to_string_lossy().starts_with(start)) {
            pip.env_remove(name);
        }
    }
    // The cargo that is waiting for this script has locked its own folders.
    let scratch = folder.join("scratch");
    run(pip.env("CARGO_TARGET_DIR", &scratch).env("CARGO_BUILD_BUILD_DIR", &scratch))?;
    let _ = fs::remove_dir_all(scratch);
    Ok(())
}

fn run(command: &mut Command) -> io::Result<()> {
    let output = command.output()?;
    if output.status.success() {
        return Ok(());
    }
    let said = [output.stdout, output.stderr].concat();
    Err(io::Error::other(format!("{} failed:\n{}", command.get_program().display(), String::from_utf8_lossy(&said))))
}
