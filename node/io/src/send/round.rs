//! What one round offers to a socket, and the plain way to send it.

use std::io;
use std::os::fd::OwnedFd;

use loglane_telemetry::{COUNTERS, Counter};
use rustix::io::Errno;
use tokio::sync::OwnedSemaphorePermit;

use super::{Chunk, FileRange, Unsent};
use crate::Ring;

/// A pipe holds one page, or part of one, in each slot. Larger pages only leave slots to spare.
const PAGE_BYTES: usize = 4096;

/// A round of sendfile calls ends when the socket is full, or after this many pages.
pub(super) const SENDFILE_PAGES: usize = 1024;

/// A submission also holds the send.
const MAX_PIECES: usize = Ring::MAX_ENTRIES - 1;

/// Memory between file ranges, such as a partition's header, joins their round up to this size.
const MAX_MEMORY_BYTES: usize = 16 << 10;

/// The front of a response, holding everything that the kernel needs to send it.
pub(super) struct Round {
    pub socket: OwnedFd,
    pub pieces: Vec<Chunk>,
    _permit: OwnedSemaphorePermit,
}

impl Round {
    /// Takes as much from the front of `unsent` as fits a pipe with `pages` slots.
    pub fn plan(socket: OwnedFd, permit: OwnedSemaphorePermit, unsent: Unsent<'_>, mut pages: usize) -> Self {
        let mut pieces = Vec::new();
        for (chunk, skip) in unsent.iter().take(MAX_PIECES) {
            let (piece, span) = match chunk {
                Chunk::File(range) if pages > 0 => {
                    let at = range.at + skip as u64;
                    let lead = (at % PAGE_BYTES as u64) as usize;
                    let len = (range.len - skip).min(pages * PAGE_BYTES - lead);
                    (Chunk::File(FileRange { file: range.file.clone(), at, len }), lead + len)
                }
                Chunk::Memory(bytes) if bytes.len() <= MAX_MEMORY_BYTES.min(pages * PAGE_BYTES) => {
                    (Chunk::Memory(bytes.slice(skip..)), bytes.len())
                }
                _ => break,
            };
            // A range that was cut short has used every page, so nothing can follow it.
            pages -= span.div_ceil(PAGE_BYTES);
            pieces.push(piece);
        }
        Self { socket, pieces, _permit: permit }
    }

    pub fn len(&self) -> usize {
        self.pieces.iter().map(Chunk::len).sum()
    }

    /// Sends until the socket is full, and says how much it took. Blocks on the disk.
    pub fn sendfile(self) -> io::Result<usize> {
        let mut total = 0;
        for piece in &self.pieces {
            let sent = match piece {
                Chunk::Memory(bytes) | Chunk::Pages(bytes) => rustix::io::write(&self.socket, bytes),
                Chunk::File(range) => {
                    rustix::fs::sendfile(&self.socket, &range.file, Some(&mut { range.at }), range.len)
                }
            };
            let sent = match sent {
                Ok(0) => return Err(short_file()),
                Ok(sent) => sent,
                Err(Errno::AGAIN | Errno::INTR) => 0,
                Err(error) => return Err(error.into()),
            };
            total += sent;
            if sent < piece.len() {
                break;
            }
        }
        self.count_file_bytes(total, &COUNTERS.sendfile_bytes);
        Ok(total)
    }

    /// Adds to `counter` those of the first `sent` bytes that came from files.
    pub fn count_file_bytes(&self, mut sent: usize, counter: &Counter) {
        for piece in &self.pieces {
            let len = piece.len().min(sent);
            sent -= len;
            if let Chunk::File(_) = piece {
                counter.add(len as u64);
            }
        }
    }
}

pub(super) fn short_file() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "a file ends before the range to be sent")
}
