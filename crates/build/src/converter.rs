//! Finds pyburnonnx, and runs it.

use std::{env, ffi::OsString, process::Command, sync::LazyLock};

pub const PYTHON: &str = "PYBURNONNX_PYTHON";
const HOW_TO_INSTALL: &str = "Install pyburnonnx with pip, from the same revision as this crate. \
    Then put it on the PATH, or set PYBURNONNX_PYTHON to the Python that has it.";

/// The program and its first arguments.
static CONVERTER: LazyLock<(OsString, &[&str])> = LazyLock::new(|| {
    if let Some(python) = env::var_os(PYTHON).filter(|path| !path.is_empty()) {
        return (python, &["-P", "-m", "pyburnonnx"]);
    }
    // A version manager's stand-in may be on the PATH although the program is not.
    if Command::new("pyburnonnx").arg("--version").output().is_ok_and(|output| output.status.success()) {
        return ("pyburnonnx".into(), &[]);
    }
    match crate::installation::private_python() {
        Ok(python) => (python.into(), &["-I", "-X", "utf8", "-m", "pyburnonnx"]),
        Err(cause) => panic!("pyburnonnx is not on the PATH, and was not installed: {cause}\n{HOW_TO_INSTALL}"),
    }
});

pub fn converter() -> Command {
    let mut command = Command::new(&CONVERTER.0);
    command.args(CONVERTER.1);
    if env::var_os("OUT_DIR").is_some() && crate::offline::is_offline() {
        command.env("HF_HUB_OFFLINE", "1");
    }
    command
}

/// Runs the converter, and returns what it printed.
pub fn finish(mut command: Command) -> String {
    let program = command.get_program().display().to_string();
    let output = command
        .env("PYTHONUTF8", "1")
        .output()
        .unwrap_or_else(|error| panic!("cannot start {program}: {error}\n{HOW_TO_INSTALL}"));
    let complaint = String::from_utf8_lossy(&output.stderr);
    if complaint.lines().any(|line| line.starts_with("error: ")) {
        panic!("pyburnonnx: {complaint}");
    } else if !output.status.success() {
        panic!("{program} failed: {complaint}{HOW_TO_INSTALL}");
    }
    String::from_utf8_lossy(&output.stdout).into()
}
