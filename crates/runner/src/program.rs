//! Talks to a compiled model through pipes, straight from and into Python's buffers.

use crate::child::{SIGNAL_POLL, Supervised};
use pyo3::{
    buffer::PyBuffer,
    exceptions::{PyChildProcessError, PyValueError},
    prelude::*,
};
use std::{
    ffi::OsString,
    io::{self, ErrorKind, Read, Write},
    path::PathBuf,
    process::{ChildStdin, ChildStdout, Command},
    slice,
    time::Instant,
};

/// A running program. Its methods raise `ChildProcessError` if it has ended.
#[pyclass]
pub struct Program {
    child: Supervised,
    input: ChildStdin,
    output: ChildStdout,
}

#[pymethods]
impl Program {
    #[new]
    fn new(executable: PathBuf, arguments: Vec<OsString>) -> PyResult<Self> {
        let mut child = Supervised::spawn(Command::new(executable).args(arguments), |_| true)?;
        let input = child.process.stdin.take().expect("stdin is piped");
        let output = child.process.stdout.take().expect("stdout is piped");
        Ok(Self { child, input, output })
    }

    fn kill(&mut self) {
        self.child.kill();
    }

    /// The pipe may only refer to `data`, so that must stay as it is until the program has answered.
    fn send(&mut self, py: Python<'_>, data: PyBuffer<u8>) -> PyResult<()> {
        let Some(data) = data.as_slice_ptr() else { return Err(PyValueError::new_err("the buffer has gaps")) };
        // SAFETY: the buffer is held until this call ends, and only the system reads it.
        let data = unsafe { data.as_ref() };
        #[cfg(target_os = "linux")]
        widen(&self.input, data.len());
        transfer(py, &mut self.child, data.len(), |done| lend(&mut self.input, &data[done..]))
    }

    /// Fills `room` with what the program writes next.
    fn receive(&mut self, py: Python<'_>, room: PyBuffer<u8>) -> PyResult<()> {
        if room.readonly() || !room.is_c_contiguous() {
            return Err(PyValueError::new_err("the buffer has gaps, or is read-only"));
        } else if room.len_bytes() == 0 {
            return Ok(());
        }
        // SAFETY: the buffer is writable, in one piece, and held until this call ends. Only the system writes it.
        let room = unsafe { slice::from_raw_parts_mut(room.buf_ptr().cast::<u8>(), room.len_bytes()) };
        #[cfg(target_os = "linux")]
        widen(&self.output, room.len());
        transfer(py, &mut self.child, room.len(), |done| read_soon(&mut self.output, &mut room[done..]))
    }
}

/// Repeats `step`, which is told how many bytes are done, until all are. Other Python threads run meanwhile.
fn transfer(
    py: Python<'_>,
    child: &mut Supervised,
    length: usize,
    mut step: impl FnMut(usize) -> io::Result<usize> + Send,
) -> PyResult<()> {
    let mut done = 0;
    while done < length {
        py.check_signals()?;
        let outcome = py.detach(|| {
            let start = Instant::now();
            while done < length && start.elapsed() < SIGNAL_POLL {
                done += Some(step(done)?).filter(|&count| count > 0).ok_or(ErrorKind::BrokenPipe)?;
            }
            io::Result::Ok(())
        });
        match outcome {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {
                return Err(PyChildProcessError::new_err(child.failure()?.unwrap_or_default()));
            }
            Err(error) if !matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::TimedOut) => Err(error)?,
            _ => {}
        }
    }
    Ok(())
}

/// The two processes take fewer turns through a wide pipe, but a user may have only a few dozen of those.
#[cfg(target_os = "linux")]
fn widen(pipe: impl std::os::fd::AsFd, length: usize) {
    const WIDEST: usize = 1 << 20;
    if length >= WIDEST {
        let _ = rustix::pipe::fcntl_setpipe_size(pipe, WIDEST);
    }
}

/// Linux can put a large buffer's pages into the pipe, so that the reader makes the only copy.
fn lend(pipe: &mut ChildStdin, data: &[u8]) -> io::Result<usize> {
    #[cfg(target_os = "linux")]
    if data.len() >= 1 << 16 {
        use rustix::pipe::{IoSliceRaw, SpliceFlags, vmsplice};
        // SAFETY: this is the end that writes, so `data` is only read.
        match unsafe { vmsplice(&*pipe, &[IoSliceRaw::from_slice(data)], SpliceFlags::empty()) } {
            Err(error) if error != rustix::io::Errno::INTR => {} // some sandboxes forbid the call
            outcome => return Ok(outcome?),
        }
    }
    pipe.write(data)
}

/// Times out if nothing comes. On Windows it waits, but Ctrl-C ends the program too.
fn read_soon(pipe: &mut ChildStdout, room: &mut [u8]) -> io::Result<usize> {
    #[cfg(unix)]
    {
        use rustix::event::{PollFd, PollFlags, poll};
        if poll(&mut [PollFd::new(&*pipe, PollFlags::IN)], SIGNAL_POLL.try_into().ok().as_ref())? == 0 {
            return Err(ErrorKind::TimedOut.into());
        }
    }
    pipe.read(room)
}
