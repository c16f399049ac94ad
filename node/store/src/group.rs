//! Commit groups: the whole blocks that one write and one sync make durable.

use std::sync::Arc;

use bytes::Bytes;
use loglane_io::{BLOCK, Pool, Slab};

use crate::Position;

/// Small enough to stay in the processor's cache from one group to the next.
const STAGING_BYTES: usize = 256 << 10;

pub(crate) struct Group {
    pub start: Position,
    pub end: Position,
    pub pieces: Vec<Bytes>,
    /// The log's count of entries and votes at `end`.
    pub progress: u64,
}

/// Lays bytes out as aligned pieces. Large payloads are lent by the tail cache; all else is copied to
/// staging memory, so padding takes no room in the cache.
pub(crate) struct GroupBuilder {
    start: Position,
    end: Position,
    pieces: Vec<Bytes>,
    pool: Arc<Pool>,
    staging: Slab,
    /// Where the bytes of `staging` that are not in a piece yet begin.
    loose: usize,
}

impl GroupBuilder {
    pub fn new(start: Position) -> Self {
        let pool = Pool::new(STAGING_BYTES, 16);
        Self { start, end: start, pieces: Vec::new(), staging: pool.take(0), pool, loose: 0 }
    }

    pub fn end(&self) -> Position {
        self.end
    }

    pub fn len(&self) -> usize {
        self.end.since(self.start)
    }

    pub fn to_boundary(&self) -> usize {
        self.len().wrapping_neg() % BLOCK
    }

    pub fn copy(&mut self, mut bytes: &[u8]) {
        self.end = self.end + bytes.len();
        while bytes.len() > self.staging.room() {
            let (now, later) = bytes.split_at(self.staging.room());
            self.staging.push(now);
            self.close_piece();
            (self.staging, self.loose) = (self.pool.take(0), 0);
            bytes = later;
        }
        self.staging.push(bytes);
    }

    /// Adds bytes that lie in memory as they will on disk, relative to block boundaries.
    pub fn lend(&mut self, bytes: &Bytes) {
        let head = self.to_boundary();
        let tail = head + (bytes.len() - head) / BLOCK * BLOCK;
        self.copy(&bytes[..head]);
        self.close_piece();
        self.pieces.push(bytes.slice(head..tail));
        self.end = self.end + (tail - head);
        self.copy(&bytes[tail..]);
    }

    /// Takes the group, which must end on a block boundary. The next one follows it.
    pub fn finish(&mut self, progress: u64) -> Group {
        assert_eq!(self.to_boundary(), 0);
        self.close_piece();
        let start = std::mem::replace(&mut self.start, self.end);
        Group { start, end: self.end, pieces: std::mem::take(&mut self.pieces), progress }
    }

    /// Moves a builder that is empty.
    pub fn move_to(&mut self, start: Position) {
        assert_eq!(self.len(), 0);
        (self.start, self.end) = (start, start);
    }

    fn close_piece(&mut self) {
        let filled = self.staging.filled().len();
        if filled > self.loose {
            self.pieces.push(self.staging.share(self.loose..filled));
            self.loose = filled;
        }
    }
}
