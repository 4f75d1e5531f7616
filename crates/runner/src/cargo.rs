//! Runs cargo and reads its reports.

use crate::child::{SIGNAL_POLL, Supervised};
use pyo3::prelude::*;
use serde_json::Value;
use std::{
    io::{BufRead, BufReader},
    path::PathBuf,
    process::Command,
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    thread,
};

/// The first words of the lines in which cargo says what it is doing.
const ACTIVITIES: [&str; 9] =
    ["Adding", "Blocking", "Building", "Compiling", "Downloaded", "Downloading", "Fetch", "Locking", "Updating"];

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

enum Line {
    Activity(String),
    Report(String),
}

/// Builds the crate in `folder`, calling `progress` with each line in which cargo says what it is doing.
#[pyfunction]
pub fn build(py: Python<'_>, folder: PathBuf, target: PathBuf, progress: Bound<'_, PyAny>) -> PyResult<Build> {
    let (reports, mut lines) = mpsc::channel();
    let activities = reports.clone();
    let mut cargo = Supervised::spawn(
        Command::new("cargo")
            .args(["build", "--release", "--message-format=json", "--color=never"])
            .args(["--config=term.progress.when='always'", "--config=term.progress.width=100"])
            .arg("--target-dir")
            .arg(target)
            .current_dir(folder),
        move |line| {
            let is_activity = line.split_whitespace().next().is_some_and(|word| ACTIVITIES.contains(&word));
            !is_activity || activities.send(Line::Activity(line.trim().into())).is_err()
        },
    )?;
    let stdout = BufReader::new(cargo.process.stdout.take().expect("stdout is piped"));
    thread::spawn(move || stdout.lines().map_while(Result::ok).all(|line| reports.send(Line::Report(line)).is_ok()));

    let mut build = Build::default();
    while let Some(line) = receive(py, &mut lines)? {
        match line {
            Line::Activity(text) => drop(progress.call1((text,))?),
            Line::Report(json) => {
                let report: Value = serde_json::from_str(&json).unwrap_or_default();
                if let Some(path) = report["executable"].as_str() {
                    build.executable = Some(path.into());
                } else if report["message"]["level"] == "error" {
                    build.errors.extend(report["message"]["rendered"].as_str().map(String::from));
                }
            }
        }
    }
    build.failure = cargo.failure()?;
    Ok(build)
}

/// The next line, or `None` when both streams have ended. Other Python threads run meanwhile.
fn receive(py: Python<'_>, lines: &mut Receiver<Line>) -> PyResult<Option<Line>> {
    loop {
        py.check_signals()?;
        let lines = &mut *lines;
        match py.detach(move || lines.recv_timeout(SIGNAL_POLL)) {
            Ok(line) => return Ok(Some(line)),
            Err(RecvTimeoutError::Disconnected) => return Ok(None),
            Err(RecvTimeoutError::Timeout) => {}
        }
    }
}
