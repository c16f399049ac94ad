//! A round on io_uring: one chain of linked operations loads a pipe and empties it into the socket.
//!
//! The kernel runs a splice on one of its own workers, so a cold file blocks no thread of ours.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use io_uring::opcode;
use io_uring::squeue::{Entry, Flags};
use io_uring::types::Fd;
use loglane_telemetry::COUNTERS;
use parking_lot::Mutex;
use rustix::pipe::{self, PipeFlags, SpliceFlags};

use super::Chunk;
use super::round::{Round, short_file};
use crate::Ring;

/// The most that an unprivileged process may ask for by default (`fs.pipe-max-size`).
const PIPE_BYTES: usize = 1 << 20;

/// The offset to give for a pipe or a socket.
const NO_OFFSET: i64 = -1;

/// A ring, and the pipes that no round is using. Those are empty.
pub(super) struct Splicer {
    ring: Ring,
    idle_pipes: Mutex<Vec<Pipe>>,
    null: File,
}

impl Splicer {
    pub fn new() -> io::Result<Self> {
        let null = File::options().write(true).open("/dev/null")?;
        Ok(Self { ring: Ring::new()?, idle_pipes: Mutex::default(), null })
    }

    pub fn pipe(&self) -> io::Result<Pipe> {
        let idle = self.idle_pipes.lock().pop();
        idle.map_or_else(Pipe::new, Ok)
    }

    /// Says how much of `round` the socket took. A pipe whose round fails or is dropped is closed.
    pub async fn run(&self, pipe: Pipe, round: Round) -> io::Result<usize> {
        let chain = pipe.chain(&round);
        // SAFETY: the chain names the pipe's descriptors, and the round's descriptors and `Bytes`, which do
        // not move with it. The ring keeps both until the kernel is done, also if this future is dropped.
        let (results, (pipe, round)) = unsafe { self.ring.submit(&chain, (pipe, round)) }.await;
        for (piece, &loaded) in round.pieces.iter().zip(&results) {
            if moved(loaded)? < piece.len() {
                return Err(short_file());
            }
        }
        let sent = match results[round.pieces.len()] {
            error if matches!(-error, libc::EAGAIN | libc::EINTR) => 0,
            result => moved(result)?,
        };
        round.count_file_bytes(sent, &COUNTERS.spliced_bytes);

        // What the socket had no room for is thrown away; the next round finds it in the page cache.
        let mut left = round.len() - sent;
        while left > 0 {
            left -= pipe::splice(&pipe.outlet, None, &self.null, None, left, SpliceFlags::NONBLOCK)?;
        }
        self.idle_pipes.lock().push(pipe);
        Ok(sent)
    }
}

fn moved(result: i32) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result))
}

pub(super) struct Pipe {
    outlet: OwnedFd,
    inlet: OwnedFd,
    /// How many pages, or parts of one, it holds.
    pub pages: usize,
}

impl Pipe {
    fn new() -> io::Result<Self> {
        let (outlet, inlet) = pipe::pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        // A user over its allowance of pipe pages keeps a small pipe, which only makes rounds shorter.
        let bytes =
            pipe::fcntl_setpipe_size(&inlet, PIPE_BYTES).or_else(|_| pipe::fcntl_getpipe_size(&inlet))?;
        // SAFETY: `sysconf` touches no memory of ours.
        let page_bytes = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        Ok(Self { outlet, inlet, pages: bytes / page_bytes })
    }

    /// A load for each piece, then the send. A short load cancels what follows it.
    fn chain(&self, round: &Round) -> Vec<Entry> {
        let inlet = Fd(self.inlet.as_raw_fd());
        let loads = round.pieces.iter().map(|piece| {
            let len = piece.len() as u32;
            let load = match piece {
                Chunk::Memory(bytes) => {
                    opcode::Write::new(inlet, bytes.as_ptr(), len).offset(NO_OFFSET as u64).build()
                }
                Chunk::File(range) => splice(Fd(range.file.as_raw_fd()), range.at as i64, inlet, len),
            };
            load.flags(Flags::IO_LINK)
        });
        // The socket is non-blocking, so this moves what fits and never parks the worker.
        let (outlet, socket) = (Fd(self.outlet.as_raw_fd()), Fd(round.socket.as_raw_fd()));
        loads.chain([splice(outlet, NO_OFFSET, socket, round.len() as u32)]).collect()
    }
}

fn splice(from: Fd, at: i64, to: Fd, len: u32) -> Entry {
    opcode::Splice::new(from, at, to, NO_OFFSET, len).flags(libc::SPLICE_F_NONBLOCK).build()
}
