//! Locks between processes.

use crate::child::SIGNAL_POLL;
use pyo3::prelude::*;
use std::{
    fs::{File, TryLockError},
    path::PathBuf,
    thread,
};

/// A lock on a file, which a `with` block holds alone. It ends with this object and its forked copies.
#[pyclass(frozen)]
pub struct Lock(File);

#[pymethods]
impl Lock {
    #[new]
    fn new(path: PathBuf) -> PyResult<Self> {
        Ok(Self(File::options().read(true).write(true).create(true).truncate(false).open(path)?))
    }

    /// Holds it together with others.
    fn share(&self, py: Python<'_>) -> PyResult<()> {
        wait_for(py, || self.0.try_lock_shared())
    }

    /// Whether nobody else holds it at this moment.
    fn is_free(&self) -> PyResult<bool> {
        Ok(is_taken(self.0.try_lock())? && self.0.unlock().is_ok())
    }

    fn __enter__(&self, py: Python<'_>) -> PyResult<()> {
        wait_for(py, || self.0.try_lock())
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyAny>) -> PyResult<()> {
        Ok(self.0.unlock()?)
    }
}

fn is_taken(attempt: Result<(), TryLockError>) -> PyResult<bool> {
    match attempt {
        Err(TryLockError::Error(error)) => Err(error.into()),
        outcome => Ok(outcome.is_ok()),
    }
}

fn wait_for(py: Python<'_>, attempt: impl Fn() -> Result<(), TryLockError>) -> PyResult<()> {
    while !is_taken(attempt())? {
        py.detach(|| thread::sleep(SIGNAL_POLL));
        py.check_signals()?;
    }
    Ok(())
}
