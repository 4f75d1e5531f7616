//! Child processes that end with their owner, and waits that Ctrl-C can interrupt.

use pyo3::prelude::*;
use std::{
    io::{self, Read},
    process::{Child, Command, Stdio},
    sync::mpsc::{Receiver, RecvTimeoutError},
    thread::{self, JoinHandle},
    time::Duration,
};

pub const SIGNAL_POLL: Duration = Duration::from_millis(50);

/// A process with piped streams. Dropping it kills it, and all that it started.
pub struct Supervised {
    pub process: Child,
    stderr: Option<JoinHandle<Vec<u8>>>,
}

impl Supervised {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(command, 0);
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let mut stream = process.stderr.take().expect("stderr is piped");
        let stderr = thread::spawn(move || {
            let mut text = Vec::new();
            // After a failed read, what came before it is still the best report.
            let _ = stream.read_to_end(&mut text);
            text
        });
        Ok(Self { process, stderr: Some(stderr) })
    }

    /// Waits for the end. Returns `None` on success, else the exit status and standard error.
    pub fn failure(&mut self) -> io::Result<Option<String>> {
        let status = self.process.wait()?;
        let stderr = self.stderr.take().and_then(|reader| reader.join().ok());
        let text = String::from_utf8_lossy(stderr.as_deref().unwrap_or_default());
        Ok((!status.success()).then(|| format!("{}\n{status}", text.trim_end())))
    }
}

impl Drop for Supervised {
    fn drop(&mut self) {
        if let Ok(None) = self.process.try_wait() {
            // Killing cargo alone would leave its compilers running.
            #[cfg(unix)]
            let _ = rustix::process::kill_process_group(
                rustix::process::Pid::from_child(&self.process),
                rustix::process::Signal::KILL,
            );
            let _ = self.process.kill();
            let _ = self.process.wait();
        }
    }
}

/// The next item, or `None` when the sender is gone. Other Python threads run meanwhile.
pub fn receive<T: Send>(py: Python<'_>, items: &mut Receiver<T>) -> PyResult<Option<T>> {
    loop {
        py.check_signals()?;
        let items = &mut *items;
        match py.detach(move || items.recv_timeout(SIGNAL_POLL)) {
            Ok(item) => return Ok(Some(item)),
            Err(RecvTimeoutError::Disconnected) => return Ok(None),
            Err(RecvTimeoutError::Timeout) => {}
        }
    }
}
