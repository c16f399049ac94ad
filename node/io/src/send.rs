//! Sending bytes to a socket from memory and from files, without copying them through user space.
//!
//! File bytes go out in *rounds*. A round starts only when the socket has room, gives it what it takes
//! without waiting, and ends. So a round may wait for the disk, away from the runtime's threads, but
//! never for the client: one that does not read holds no pipe, thread or kernel worker.

mod pipe;
mod round;
mod splice;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, IoSlice};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::net::tcp::OwnedWriteHalf;
use tokio::sync::Semaphore;

use self::pipe::Pipes;
use self::round::Round;
use crate::{Backend, Ring};

/// How many rounds may be under way at once for each unit of width, each with a pipe or a blocking thread.
const MAX_ROUNDS: usize = 16;

/// How many chunks one vectored send takes.
const MAX_SLICES: usize = 128;

/// A fast reader never fills its socket, so a long send lets other tasks run after this much.
const TURN_BYTES: usize = 2 << 20;

/// Sends responses. A node has one, which its connections share.
#[derive(Clone)]
pub struct Sender {
    backend: Backend,
    rounds: Arc<Semaphore>,
    /// Made on first use, when there is a runtime. `None` means sendfile.
    ring: Arc<OnceLock<Option<Ring>>>,
    pipes: Arc<Pipes>,
}

impl Sender {
    /// `width` is at least 1, and grows with the node's threads.
    pub fn new(backend: Backend, width: usize) -> Self {
        let rounds = Arc::new(Semaphore::new(MAX_ROUNDS * width));
        Self { backend, rounds, ring: Arc::default(), pipes: Arc::default() }
    }

    /// Sends all of `chunks` in order. After an error, or if the future is dropped, an unknown part of
    /// them reaches the peer, so the socket is good only for closing.
    pub async fn send(&self, socket: &OwnedWriteHalf, chunks: &[Chunk]) -> io::Result<()> {
        let socket: &TcpStream = socket.as_ref();
        let mut unsent = Unsent::new(chunks);
        let mut turn_bytes = 0;
        while let Some(next) = unsent.chunks.first() {
            if turn_bytes >= TURN_BYTES {
                turn_bytes = 0;
                tokio::task::yield_now().await;
            }
            let sent = match next {
                Chunk::Memory(_) => send_memory(socket, unsent).await?,
                Chunk::Pages(bytes) => {
                    let lend = || self.pipes.lend(&bytes[unsent.skip..], socket);
                    socket.async_io(Interest::WRITABLE, lend).await?
                }
                Chunk::File(_) => self.send_round(socket, unsent).await?,
            };
            // Other tasks have run during a round.
            turn_bytes = if matches!(next, Chunk::File(_)) { 0 } else { turn_bytes + sent };
            unsent.advance(sent);
        }
        Ok(())
    }

    async fn send_round(&self, socket: &TcpStream, unsent: Unsent<'_>) -> io::Result<usize> {
        socket.async_io(Interest::WRITABLE, || check_room(socket)).await?;
        let permit = self.rounds.clone().acquire_owned().await.expect("the semaphore is never closed");
        // A round outlives a dropped future, and by then the socket's own descriptor may name another
        // client's socket.
        let socket = socket.as_fd().try_clone_to_owned()?;
        if let Some(ring) = self.ring() {
            let pipe = self.pipes.take()?;
            let round = Round::plan(socket, permit, unsent, pipe.pages);
            splice::run(ring, &self.pipes, pipe, round).await
        } else {
            let round = Round::plan(socket, permit, unsent, round::SENDFILE_PAGES);
            tokio::task::spawn_blocking(move || round.sendfile()).await?
        }
    }

    fn ring(&self) -> Option<&Ring> {
        let start = || match self.backend {
            Backend::Plain => None,
            Backend::Uring => Ring::new()
                .inspect_err(|error| tracing::warn!(%error, "cannot splice through io_uring; using sendfile"))
                .ok(),
        };
        self.ring.get_or_init(start).as_ref()
    }
}

/// Sends from the memory chunks at the front of `unsent`.
async fn send_memory(socket: &TcpStream, unsent: Unsent<'_>) -> io::Result<usize> {
    loop {
        let mut slices = [IoSlice::new(&[]); MAX_SLICES];
        let mut count = 0;
        for (slice, (chunk, skip)) in slices.iter_mut().zip(unsent.iter()) {
            let Chunk::Memory(bytes) = chunk else { break };
            *slice = IoSlice::new(&bytes[skip..]);
            count += 1;
        }
        let sent = match &slices[..count] {
            [only] => socket.try_write(only),
            several => socket.try_write_vectored(several),
        };
        match sent {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            sent => return sent,
        }
        socket.writable().await?;
    }
}

/// Fails with `WouldBlock` if the socket is full. Rounds write behind tokio's back, so what it remembers
/// of the socket's readiness is stale; asking the kernel also arms the next notification.
fn check_room(socket: &TcpStream) -> io::Result<()> {
    let mut watched = libc::pollfd { fd: socket.as_raw_fd(), events: libc::POLLOUT, revents: 0 };
    // SAFETY: `watched` is one valid entry, which the kernel uses only during the call.
    match unsafe { libc::poll(&mut watched, 1, 0) } {
        0 => Err(io::ErrorKind::WouldBlock.into()),
        // If the call itself failed, the round finds out how things stand.
        _ => Ok(()),
    }
}

/// The part of a response that the socket has yet to take. Its first chunk has bytes left.
#[derive(Clone, Copy)]
struct Unsent<'a> {
    chunks: &'a [Chunk],
    /// How much of the first chunk has been sent.
    skip: usize,
}

impl<'a> Unsent<'a> {
    fn new(chunks: &'a [Chunk]) -> Self {
        let mut unsent = Self { chunks, skip: 0 };
        unsent.advance(0);
        unsent
    }

    fn advance(&mut self, sent: usize) {
        self.skip += sent;
        while let Some((first, rest)) = self.chunks.split_first()
            && first.len() <= self.skip
        {
            self.skip -= first.len();
            self.chunks = rest;
        }
    }

    /// The chunks that have bytes left, each with how many to skip.
    fn iter(self) -> impl Iterator<Item = (&'a Chunk, usize)> {
        let skips = std::iter::once(self.skip).chain(std::iter::repeat(0));
        self.chunks.iter().zip(skips).filter(|(chunk, _)| !chunk.is_empty())
    }
}

/// A piece of a response.
#[derive(Clone, Debug)]
pub enum Chunk {
    Memory(Bytes),
    /// Memory that is never written again, even once it is dropped: a socket takes its pages, not a copy.
    Pages(Bytes),
    File(FileRange),
}

impl Chunk {
    pub fn len(&self) -> usize {
        match self {
            Self::Memory(bytes) | Self::Pages(bytes) => bytes.len(),
            Self::File(range) => range.len,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

/// Bytes of a file that is never written again: a socket may hold its pages long after the send.
#[derive(Clone, Debug)]
pub struct FileRange {
    pub file: Arc<File>,
    pub at: u64,
    pub len: usize,
}
