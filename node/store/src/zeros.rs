//! Writing zeros just ahead of a log that grows by small groups.
//!
//! The first write to space that was only set aside also has to sync the file system's own records, which
//! takes about as long again. One write of zeros pays that for dozens of small groups. Large groups are
//! not worth writing twice.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use loglane_io::{BLOCK, Pool, WriteFile, Writing};

use crate::Position;

const SMALL_GROUP_BYTES: usize = 16 << 10;

/// How many small groups in a row show that more will follow.
const STREAK: usize = 16;

const MAX_STEP_BYTES: usize = 256 << 10;

pub(crate) struct ZeroAhead {
    zeros: Bytes,
    small_groups: usize,
    /// Where the zeros written so far end.
    frontier: Position,
    /// The last write of zeros, with where it starts, until it has been awaited.
    writing: Option<(Position, Writing)>,
}

impl ZeroAhead {
    pub fn new(segment_bytes: u64) -> Self {
        let step = (segment_bytes as usize / 8).clamp(BLOCK, MAX_STEP_BYTES).next_multiple_of(BLOCK);
        let mut slab = Pool::new(step, 0).take(step);
        (0..step / BLOCK).for_each(|_| slab.push(&[0; BLOCK]));
        let (zeros, frontier) = (slab.share(0..step), Position::default());
        Self { zeros, small_groups: 0, frontier, writing: None }
    }

    /// Waits until no zeros can land before `end` any more, where they would wipe out frames.
    pub async fn clear_up_to(&mut self, end: Position) -> io::Result<()> {
        match self.writing.take_if(|(start, _)| *start < end) {
            Some((_, writing)) => writing.await,
            None => Ok(()),
        }
    }

    /// Notes that a group of `len` bytes up to `end` has gone to `file`, and writes more zeros if they are due
    /// and fit in its `allocated` bytes.
    pub fn follow(&mut self, file: &Arc<dyn WriteFile>, end: Position, len: usize, allocated: u64) {
        self.small_groups = if len <= SMALL_GROUP_BYTES { self.small_groups.saturating_add(1) } else { 0 };
        let step = self.zeros.len();
        // The gap gives the zeros time to land before the log needs their place.
        let start = self.frontier.max(end + SMALL_GROUP_BYTES.min(step));
        if self.small_groups >= STREAK
            && self.writing.is_none()
            && start <= end + step
            && start.offset() + step as u64 <= allocated
        {
            self.frontier = start + step;
            self.writing = Some((start, file.clone().write(start.offset(), vec![self.zeros.clone()])));
        }
    }
}
