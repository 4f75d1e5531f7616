//! Child processes that end with their owner.

use std::{
    collections::VecDeque,
    io::{self, BufReader, Read},
    mem,
    process::{self, Child, Command, Stdio},
    thread::{self, JoinHandle},
    time::Duration,
};

/// How often a wait looks for Ctrl-C.
pub const SIGNAL_POLL: Duration = Duration::from_millis(50);
const LINES_KEPT: usize = 60;

/// A process with piped streams. Dropping it kills it, and all that it started.
pub struct Supervised {
    pub process: Child,
    owner: u32,
    stderr: Option<JoinHandle<VecDeque<String>>>,
}

impl Supervised {
    /// `keep` sees each line of standard error, and says whether it belongs in the account of a failure.
    pub fn spawn(command: &mut Command, mut keep: impl FnMut(&str) -> bool + Send + 'static) -> io::Result<Self> {
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(command, 0);
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let mut bytes = BufReader::new(process.stderr.take().expect("stderr is piped")).bytes().peekable();
        let stderr = thread::spawn(move || {
            let mut last = VecDeque::new();
            while let Some(Ok(_)) = bytes.peek() {
                // A bar of progress ends in a carriage return.
                let line: Vec<u8> = (&mut bytes).map_while(Result::ok).take_while(|b| !b"\r\n".contains(b)).collect();
                let line = String::from_utf8_lossy(&line);
                last.extend((!line.trim().is_empty() && keep(&line)).then(|| line.into_owned()));
                last.drain(..last.len().saturating_sub(LINES_KEPT));
            }
            last
        });
        Ok(Self { process, owner: process::id(), stderr: Some(stderr) })
    }

    /// Waits for the end. Returns `None` on success, else the end of standard error and the exit status.
    pub fn failure(&mut self) -> io::Result<Option<String>> {
        let status = self.process.wait()?;
        let lines = Vec::from(self.stderr.take().and_then(|reader| reader.join().ok()).unwrap_or_default());
        Ok((!status.success()).then(|| format!("{}\n{status}", lines.join("\n"))))
    }

    pub fn kill(&mut self) {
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

impl Drop for Supervised {
    fn drop(&mut self) {
        if self.owner == process::id() {
            self.kill();
        } else {
            // After a fork, the process and the thread are the parent's.
            mem::forget(self.stderr.take());
        }
    }
}
