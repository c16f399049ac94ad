//! A round on io_uring: one chain of linked operations loads a pipe and empties it into the socket.
//!
//! The kernel runs a splice on one of its own workers, so a cold file blocks no thread of ours.

use std::io;
use std::os::fd::AsRawFd;

use io_uring::opcode;
use io_uring::squeue::{Entry, Flags};
use io_uring::types::Fd;
use loglane_telemetry::COUNTERS;

use super::Chunk;
use super::pipe::{Pipe, Pipes};
use super::round::{Round, short_file};
use crate::Ring;

/// The offset to give for a pipe or a socket.
const NO_OFFSET: i64 = -1;

/// Says how much of `round` the socket took. A pipe whose round fails or is dropped is closed.
pub(super) async fn run(ring: &Ring, pipes: &Pipes, pipe: Pipe, round: Round) -> io::Result<usize> {
    let chain = chain(&pipe, &round);
    // SAFETY: the chain names the pipe's descriptors, and the round's descriptors and `Bytes`, which do
    // not move with it. The ring keeps both until the kernel is done, also if this future is dropped.
    let (results, (pipe, round)) = unsafe { ring.submit(&chain, (pipe, round)) }.await;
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
    // The next round finds the rest in the page cache.
    pipes.put_back(pipe, round.len() - sent)?;
    Ok(sent)
}

fn moved(result: i32) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result))
}

/// A load for each piece, then the send. A short load cancels what follows it.
fn chain(pipe: &Pipe, round: &Round) -> Vec<Entry> {
    let inlet = Fd(pipe.inlet.as_raw_fd());
    let loads = round.pieces.iter().map(|piece| {
        let len = piece.len() as u32;
        let load = match piece {
            Chunk::Memory(bytes) | Chunk::Pages(bytes) => {
                opcode::Write::new(inlet, bytes.as_ptr(), len).offset(NO_OFFSET as u64).build()
            }
            Chunk::File(range) => splice(Fd(range.file.as_raw_fd()), range.at as i64, inlet, len),
        };
        load.flags(Flags::IO_LINK)
    });
    // The socket is non-blocking, so this moves what fits and never parks the worker.
    let (outlet, socket) = (Fd(pipe.outlet.as_raw_fd()), Fd(round.socket.as_raw_fd()));
    loads.chain([splice(outlet, NO_OFFSET, socket, round.len() as u32)]).collect()
}

fn splice(from: Fd, at: i64, to: Fd, len: u32) -> Entry {
    opcode::Splice::new(from, at, to, NO_OFFSET, len).flags(libc::SPLICE_F_NONBLOCK).build()
}
