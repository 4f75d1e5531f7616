//! Runs cargo and reads its reports.

use crate::child::{SIGNAL_POLL, Supervised, receive};
use pyo3::prelude::*;
use serde_json::Value;
use std::{
    fs::{File, TryLockError},
    io::{BufRead, BufReader},
    path::PathBuf,
    process::Command,
    sync::mpsc,
    thread,
};

/// What a build left: the program, or why there is none.
#[pyclass(get_all, frozen)]
#[derive(Default)]
pub struct Build {
    executable: Option<PathBuf>,
    /// rustc's errors, as it would print them.
    errors: Vec<String>,
    /// cargo's own account of a failure.
    failure: Option<String>,
}

/// Builds the crate in `folder`, calling `progress` with the name of each crate that is done.
#[pyfunction]
pub fn build(py: Python<'_>, folder: PathBuf, target: PathBuf, progress: Bound<'_, PyAny>) -> PyResult<Build> {
    let mut cargo = Supervised::spawn(
        Command::new("cargo")
            .args(["build", "--release", "--message-format=json", "--quiet"])
            .arg("--target-dir")
            .arg(target)
            .current_dir(folder),
    )?;
    let stdout = BufReader::new(cargo.process.stdout.take().expect("stdout is piped"));
    let (sender, mut lines) = mpsc::channel();
    thread::spawn(move || {
        let mut lines = stdout.lines().map_while(Result::ok);
        lines.try_for_each(|line| sender.send(line))
    });

    let mut build = Build::default();
    while let Some(line) = receive(py, &mut lines)? {
        let report: Value = serde_json::from_str(&line).unwrap_or_default();
        if report["reason"] == "compiler-artifact" {
            progress.call1((report["target"]["name"].as_str(),))?;
            if let Some(path) = report["executable"].as_str() {
                build.executable = Some(path.into());
            }
        } else if report["message"]["level"] == "error" {
            let text = report["message"]["rendered"].as_str();
            build.errors.extend(text.map(String::from));
        }
    }
    build.failure = cargo.failure()?;
    Ok(build)
}

/// An exclusive lock on a file, held inside a `with` block. It ends with its process.
#[pyclass(frozen)]
pub struct Lock(File);

#[pymethods]
impl Lock {
    #[new]
    fn new(path: PathBuf) -> PyResult<Self> {
        Ok(Self(File::create(path)?))
    }

    fn __enter__(&self, py: Python<'_>) -> PyResult<()> {
        loop {
            match self.0.try_lock() {
                Ok(()) => return Ok(()),
                Err(TryLockError::Error(error)) => return Err(error.into()),
                Err(TryLockError::WouldBlock) => py.detach(|| thread::sleep(SIGNAL_POLL)),
            }
            py.check_signals()?;
        }
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyAny>) -> PyResult<()> {
        Ok(self.0.unlock()?)
    }
}
