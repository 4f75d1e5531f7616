//! Makes Ctrl-C end a command also while native code, which may hold Python's lock, keeps Python from seeing it.

use pyo3::prelude::*;
use std::{
    ffi::c_int,
    io::{BufReader, IsTerminal, Read, Write, stderr},
    net::TcpStream,
    thread,
    time::Duration,
};

const SIGINT: u8 = 2;
const SHOW_CURSOR: &[u8] = b"\x1b[?25h\n";

unsafe extern "C" {
    /// Unlike `exit`, it runs no destructors, which would race with the code that is still at work.
    safe fn _exit(status: c_int) -> !;
}

/// Ends the process `seconds` after SIGINT. It takes over `socket`, the other end of Python's `set_wakeup_fd`.
#[pyfunction]
pub fn exit_after_interrupt(socket: u32, seconds: f64) {
    // SAFETY: the caller has detached the socket, so it is open and nothing else closes it.
    #[cfg(unix)]
    let signals = unsafe { <TcpStream as std::os::fd::FromRawFd>::from_raw_fd(socket as _) };
    // SAFETY: as above.
    #[cfg(windows)]
    let signals = unsafe { <TcpStream as std::os::windows::io::FromRawSocket>::from_raw_socket(socket.into()) };
    thread::spawn(move || {
        if BufReader::new(signals).bytes().map_while(Result::ok).any(|signal| signal == SIGINT) {
            thread::sleep(Duration::from_secs_f64(seconds));
            if stderr().is_terminal() {
                let _ = stderr().write_all(SHOW_CURSOR); // the display of progress hides it
            }
            _exit(128 + c_int::from(SIGINT));
        }
    });
}
