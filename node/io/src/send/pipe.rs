//! The pipes through which pages reach a socket.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use loglane_telemetry::COUNTERS;
use parking_lot::Mutex;
use rustix::pipe::{self, IoSliceRaw, PipeFlags, SpliceFlags};

/// The most that an unprivileged process may ask for by default (`fs.pipe-max-size`).
const PIPE_BYTES: usize = 1 << 20;

/// The pipes that nobody is using. Those are empty.
#[derive(Default)]
pub(super) struct Pipes(Mutex<Vec<Pipe>>);

pub(super) struct Pipe {
    pub outlet: OwnedFd,
    pub inlet: OwnedFd,
    /// How many pages, or parts of one, it holds.
    pub pages: usize,
    null: File,
}

impl Pipes {
    pub fn take(&self) -> io::Result<Pipe> {
        let idle = self.0.lock().pop();
        idle.map_or_else(Pipe::new, Ok)
    }

    /// Throws away the bytes that are `left` in the pipe, for which the socket had no room.
    pub fn put_back(&self, pipe: Pipe, mut left: usize) -> io::Result<()> {
        while left > 0 {
            left -= pipe::splice(&pipe.outlet, None, &pipe.null, None, left, SpliceFlags::NONBLOCK)?;
        }
        self.0.lock().push(pipe);
        Ok(())
    }

    /// Hands the socket as many of the pages of `bytes` as it takes without waiting.
    pub fn lend(&self, bytes: &[u8], socket: impl AsFd) -> io::Result<usize> {
        let pipe = self.take()?;
        // SAFETY: this is the pipe's writing end, so the kernel only reads the bytes.
        let loaded =
            unsafe { pipe::vmsplice(&pipe.inlet, &[IoSliceRaw::from_slice(bytes)], SpliceFlags::NONBLOCK) };
        // Some seccomp profiles deny the call.
        let Ok(loaded) = loaded else {
            self.put_back(pipe, 0)?;
            return Ok(rustix::io::write(socket, bytes)?);
        };
        let sent = pipe::splice(&pipe.outlet, None, socket, None, loaded, SpliceFlags::NONBLOCK);
        self.put_back(pipe, loaded - sent.unwrap_or(0))?;
        COUNTERS.lent_bytes.add(sent.unwrap_or(0) as u64);
        Ok(sent?)
    }
}

impl Pipe {
    fn new() -> io::Result<Self> {
        let (outlet, inlet) = pipe::pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        // A user over its allowance of pipe pages keeps a small pipe, which only makes rounds shorter.
        let bytes =
            pipe::fcntl_setpipe_size(&inlet, PIPE_BYTES).or_else(|_| pipe::fcntl_getpipe_size(&inlet))?;
        // SAFETY: `sysconf` touches no memory of ours.
        let page_bytes = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let null = File::options().write(true).open("/dev/null")?;
        Ok(Self { outlet, inlet, pages: bytes / page_bytes, null })
    }
}
