//! The tail cache: the newest payloads, packed into slabs that large writes also go out from.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use loglane_io::{BLOCK, Pool, Slab};

use crate::Position;

/// A payload this large is placed so that its whole blocks can be written straight from the cache. The
/// gap that this leaves is at most an eighth of it.
pub(crate) const LENT_BYTES: usize = 8 * BLOCK;

/// Holds every payload from some position to the end of the log. Only durable payloads are evicted, so a
/// payload is always either here or on disk.
pub(crate) struct Tail {
    pool: Arc<Pool>,
    capacity: usize,
    /// The size of `shelves`, bookkeeping included.
    held: usize,
    shelves: VecDeque<Shelf>,
}

/// A slab, and which payloads are in it. There is at least one.
struct Shelf {
    first: Position,
    slab: Slab,
    payloads: Vec<Placed>,
}

#[derive(Clone, Copy)]
struct Placed {
    at: Position,
    start: u32,
    len: u32,
}

impl Shelf {
    fn bytes(&self) -> usize {
        self.slab.capacity() + self.payloads.len() * size_of::<Placed>()
    }
}

impl Tail {
    pub fn new(capacity: usize) -> Self {
        let slab_bytes = (capacity / 8).clamp(BLOCK, 8 << 20).next_multiple_of(BLOCK);
        Self { pool: Pool::new(slab_bytes, 2), capacity, held: 0, shelves: VecDeque::new() }
    }

    /// Copies in a payload that is not empty, and returns the copy if it is to be written from here.
    pub fn insert(&mut self, at: Position, payload: &[u8]) -> Option<Bytes> {
        let lent = payload.len() >= LENT_BYTES;
        let gap = |filled: usize| if lent { (at.offset() as usize).wrapping_sub(filled) % BLOCK } else { 0 };
        let fits = |shelf: &Shelf| gap(shelf.slab.filled().len()) + payload.len() <= shelf.slab.room();
        if !self.shelves.back().is_some_and(fits) {
            let slab = self.pool.take(gap(0) + payload.len());
            self.held += slab.capacity();
            self.shelves.push_back(Shelf { first: at, slab, payloads: Vec::new() });
        }
        let Shelf { slab, payloads, .. } = self.shelves.back_mut().expect("a shelf has room");
        slab.skip(gap(slab.filled().len()));
        let start = slab.filled().len();
        slab.push(payload);
        payloads.push(Placed { at, start: start as u32, len: payload.len() as u32 });
        self.held += size_of::<Placed>();
        lent.then(|| slab.share(start..start + payload.len()))
    }

    /// Sends the readers of the newest payload to the disk.
    pub fn withhold_last(&mut self) {
        self.shelves.back_mut().and_then(|shelf| shelf.payloads.last_mut()).expect("one was inserted").len =
            0;
    }

    pub fn evict(&mut self, durable: Position) {
        while self.held > self.capacity
            && let Some(oldest) = self.shelves.front()
            && oldest.payloads.last().is_some_and(|last| last.at + last.len as usize <= durable)
        {
            self.held -= oldest.bytes();
            self.shelves.pop_front();
        }
    }

    /// Whether payloads that are not yet durable keep the cache above its capacity.
    pub fn is_overfull(&self) -> bool {
        self.held > self.capacity
    }

    /// Where the cached payloads begin, if there are any.
    pub fn floor(&self) -> Option<Position> {
        self.shelves.front().map(|shelf| shelf.first)
    }

    /// A part of one payload. It is a slice of the cache, unless slow readers already keep a quarter of its
    /// capacity alive in evicted slabs: then it is a copy, which pins only its own size.
    pub fn get(&self, at: Position, len: usize) -> Option<Bytes> {
        if len == 0 {
            return Some(Bytes::new());
        }
        let (slab, range) = self.find(at, len)?;
        Some(if self.pool.bytes_in_use() > self.held + self.capacity / 4 {
            Bytes::copy_from_slice(&slab.filled()[range])
        } else {
            slab.share(range)
        })
    }

    fn find(&self, at: Position, len: usize) -> Option<(&Slab, Range<usize>)> {
        let shelf = &self.shelves[self.shelves.partition_point(|shelf| shelf.first <= at).checked_sub(1)?];
        let placed = shelf.payloads[shelf.payloads.partition_point(|placed| placed.at <= at) - 1];
        if at + len > placed.at + placed.len as usize {
            return None;
        }
        let start = placed.start as usize + at.since(placed.at);
        Some((&shelf.slab, start..start + len))
    }
}
