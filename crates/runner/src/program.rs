//! Talks to a compiled model. Each message is its length, as a little-endian u64, then its bytes.

use crate::child::{Supervised, receive};
use pyo3::{exceptions::PyChildProcessError, prelude::*};
use std::{
    ffi::OsString,
    io::{self, Read, Write},
    path::PathBuf,
    process::Command,
    sync::{Mutex, mpsc},
    thread,
};

/// A running program that answers requests.
#[pyclass]
pub struct Program {
    child: Supervised,
    requests: mpsc::Sender<Vec<u8>>,
    replies: Mutex<mpsc::Receiver<Vec<u8>>>,
}

#[pymethods]
impl Program {
    #[new]
    fn new(executable: PathBuf, arguments: Vec<OsString>) -> PyResult<Self> {
        let mut child = Supervised::spawn(Command::new(executable).args(arguments))?;
        let mut stdin = child.process.stdin.take().expect("stdin is piped");
        let mut stdout = child.process.stdout.take().expect("stdout is piped");
        let (requests, pending) = mpsc::channel::<Vec<u8>>();
        let (answered, replies) = mpsc::channel();
        thread::spawn(move || {
            pending
                .iter()
                .map_while(|request| exchange(&mut stdin, &mut stdout, &request).ok())
                .try_for_each(|reply| answered.send(reply))
        });
        Ok(Self { child, requests, replies: Mutex::new(replies) })
    }

    /// Sends a request and returns the reply. Raises `ChildProcessError` if the program ends first.
    fn call(&mut self, py: Python<'_>, request: &[u8]) -> PyResult<Vec<u8>> {
        // A program that has ended shows below, as a reply that never comes.
        let _ = self.requests.send(request.to_vec());
        let replies = self.replies.get_mut().expect("the mutex is never locked");
        match receive(py, replies)? {
            Some(reply) => Ok(reply),
            None => Err(PyChildProcessError::new_err(self.child.failure()?.unwrap_or_default())),
        }
    }
}

fn exchange(to: &mut impl Write, from: &mut impl Read, request: &[u8]) -> io::Result<Vec<u8>> {
    to.write_all(&(request.len() as u64).to_le_bytes())?;
    to.write_all(request)?;
    let mut length = [0; 8];
    from.read_exact(&mut length)?;
    let mut reply = vec![0; u64::from_le_bytes(length) as usize];
    from.read_exact(&mut reply)?;
    Ok(reply)
}
