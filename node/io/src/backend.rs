//! The choice between io_uring and plain system calls.

use std::io;
use std::sync::OnceLock;

use io_uring::{IoUring, Probe, opcode};

/// How writes and zero-copy sends reach the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    Uring,
    Plain,
}

impl Backend {
    /// io_uring if it works in this process. If not, the first call logs the reason.
    pub fn detect() -> Self {
        static DETECTED: OnceLock<Backend> = OnceLock::new();
        *DETECTED.get_or_init(|| match try_ring() {
            Ok(()) => Self::Uring,
            Err(error) => {
                tracing::warn!(
                    %error,
                    "io_uring is unavailable (container runtimes deny it by default); using pwrite and sendfile"
                );
                Self::Plain
            }
        })
    }
}

/// Goes through all three io_uring system calls, since a seccomp profile can deny any one of them.
fn try_ring() -> io::Result<()> {
    let mut ring = IoUring::new(2)?;
    let mut probe = Probe::new();
    ring.submitter().register_probe(&mut probe)?;
    let needed = [
        ("writev", opcode::Writev::CODE),
        ("write", opcode::Write::CODE),
        ("splice", opcode::Splice::CODE),
        ("poll", opcode::PollAdd::CODE),
    ];
    if let Some((name, _)) = needed.iter().find(|(_, code)| !probe.is_supported(*code)) {
        return Err(io::Error::other(format!("the kernel lacks io_uring's {name}")));
    }
    if !ring.params().is_feature_nodrop() {
        return Err(io::Error::other("the kernel may drop completions"));
    }
    // SAFETY: a no-op refers to no memory and no file.
    unsafe { ring.submission().push(&opcode::Nop::new().build()) }.map_err(io::Error::other)?;
    ring.submit_and_wait(1)?;
    match ring.completion().next().map(|done| done.result()) {
        Some(0) => Ok(()),
        Some(code) => Err(io::Error::from_raw_os_error(-code)),
        None => Err(io::Error::other("a no-op did not complete")),
    }
}
