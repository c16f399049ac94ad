//! Reads that need the disk, or too many batches for the caller's thread. All of it blocks.
//!
//! Batches are chosen first, then loaded in order of position whichever read they belong to. Every batch
//! from disk is verified, each time. A long run stays in its file: it is verified through a mapping of the
//! page cache, from which the kernel then sends it, so it is never copied to user space. The first reader
//! of a large batch gets it from [`direct`](crate::direct).

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::ops::Range;

use bytes::Bytes;
use loglane_io::{Chunk, FileRange};

use crate::cursor::Cursor;
use crate::direct::is_large;
use crate::extent::Extent;
use crate::files::{Files, spans};
use crate::read::Budget;
use crate::residents::Stored;
use crate::store::Shared;
use crate::{Error, Position, Read, Records, damage};

/// A run of adjacent batches this long is worth a chunk of its own; shorter ones are gathered.
const RUN_BYTES: usize = 64 << 10;

/// Batches are read ahead for the next call if they are this large, up to [`MAX_AHEAD_BYTES`]. Finding
/// smaller ones twice would cost more than it saves.
const AHEAD_BATCH_BYTES: usize = 4 << 10;
const MAX_AHEAD_BYTES: usize = 32 << 20;

/// With [`MAX_LOADED_EXTENTS`], bounds a call's bookkeeping to about 50 MB however small its batches are.
const MAX_BATCHES: usize = 128 << 10;
const MAX_LOADED_EXTENTS: usize = 512 << 10;

/// Also returns the batches that the next call is likely to want.
pub(crate) fn read(
    shared: &Shared,
    mut reads: Vec<Read>,
    max_bytes: usize,
) -> (Vec<Result<Records, Error>>, Vec<Extent>) {
    loop {
        let (mut answers, ahead) = choose(&reads, max_bytes);
        let mut loader = Loader { shared, files: Files::new(shared), loads: Vec::new() };
        for (place, (read, answer)) in reads.iter().zip(&mut answers).enumerate() {
            loader.lay_out(place, read, answer);
        }
        loader.load(&reads, &mut answers);

        // The batches before a bad one are still good: the error waits for the read that starts there.
        let mut shortened = false;
        for (read, answer) in reads.iter_mut().zip(&answers) {
            if let Some((place @ 1.., _)) = answer.failure {
                read.below = answer.extents[place - 1].last + 1;
                shortened = true;
            }
        }
        if !shortened {
            return (reads.iter().zip(answers).map(|(read, answer)| answer.finish(read)).collect(), ahead);
        }
    }
}

pub(crate) fn read_ahead(shared: &Shared, mut ahead: Vec<Extent>) {
    let floor = shared.log.lock().tail.floor();
    ahead.retain(|extent| !extent.at.is_from(floor));
    ahead.sort_unstable_by_key(|extent| extent.at);
    let ahead = shared.direct.read_ahead(&shared.segments, ahead);
    Files::new(shared).prefetch(&spans(&ahead, |extent| extent.at..extent.end()));
}

#[derive(Default)]
struct Answer {
    extents: Vec<Extent>,
    len: usize,
    parts: Vec<Part>,
    gathered: Vec<u8>,
    /// The first of `extents` that could not be had, and why.
    failure: Option<(usize, Error)>,
}

enum Part {
    Gathered(Range<usize>),
    Whole(Chunk),
}

impl Answer {
    fn fail(&mut self, place: usize, error: Error) {
        if self.failure.as_ref().is_none_or(|(earlier, _)| place < *earlier) {
            self.failure = Some((place, error));
        }
    }

    /// Takes the cursor's extent if it fits, and returns the place in age of the one after.
    fn take(&mut self, read: &Read, cursor: &mut Cursor<'_>, budget: &mut Budget) -> Option<u64> {
        let extent = self.peek(cursor).filter(|extent| budget.admit(read, self.len, extent))?;
        self.extents.push(extent);
        self.len += extent.size();
        cursor.advance();
        self.peek(cursor).map(|next| next.at.age_order())
    }

    fn peek(&mut self, cursor: &mut Cursor<'_>) -> Option<Extent> {
        cursor.peek().map_err(|error| self.fail(self.extents.len(), error)).ok()?
    }

    /// Sets aside the next `len` gathered bytes, and returns where they start.
    fn gather(&mut self, len: usize) -> usize {
        if self.gathered.is_empty() {
            self.gathered.reserve_exact(self.len);
        }
        let start = self.gathered.len();
        self.gathered.resize(start + len, 0);
        match self.parts.last_mut() {
            Some(Part::Gathered(range)) => range.end += len,
            _ => self.parts.push(Part::Gathered(start..start + len)),
        }
        start
    }

    fn finish(self, read: &Read) -> Result<Records, Error> {
        if let Some((_, error)) = self.failure {
            return Err(error);
        }
        let gathered = Bytes::from(self.gathered);
        let chunk = |part| match part {
            Part::Gathered(range) => Chunk::Memory(gathered.slice(range)),
            Part::Whole(chunk) => chunk,
        };
        let next = self.extents.last().map_or(read.from, |extent| extent.last + 1);
        Ok(Records { chunks: self.parts.into_iter().map(chunk).collect(), len: self.len, next })
    }
}

/// One batch for each read in order, then the oldest batches of all reads; and as much again to read ahead.
fn choose(reads: &[Read], max_bytes: usize) -> (Vec<Answer>, Vec<Extent>) {
    let mut answers: Vec<_> = reads.iter().map(|_| Answer::default()).collect();
    let mut budget = Budget::new(max_bytes);
    let is_full = |budget: &Budget| budget.is_spent() || budget.batches >= MAX_BATCHES;
    let (mut cursors, mut oldest, mut loaded) = (Vec::new(), BinaryHeap::new(), 0);
    for (place, read) in reads.iter().enumerate() {
        if is_full(&budget) || loaded >= MAX_LOADED_EXTENTS {
            break;
        }
        let mut cursor = Cursor::new(&read.lane, read.partition, read.from, read.below);
        if let Some(next) = answers[place].take(read, &mut cursor, &mut budget) {
            loaded += cursor.loaded();
            oldest.push(Reverse((next, cursors.len())));
            cursors.push((place, cursor));
        }
    }
    while !is_full(&budget)
        && let Some(mut top) = oldest.peek_mut()
    {
        let (place, cursor) = &mut cursors[top.0.1];
        match answers[*place].take(&reads[*place], cursor, &mut budget) {
            Some(next) => top.0.0 = next,
            None => _ = PeekMut::pop(top),
        }
    }
    let (mut ahead, mut ahead_bytes) = (Vec::new(), 0);
    for (place, cursor) in &mut cursors {
        let limit = MAX_AHEAD_BYTES.min(ahead_bytes + answers[*place].len);
        while ahead_bytes < limit
            && let Ok(Some(extent)) = cursor.peek()
            && extent.size() >= AHEAD_BATCH_BYTES
        {
            ahead_bytes += extent.size();
            ahead.push(extent);
            cursor.advance();
        }
    }
    (answers, ahead)
}

struct Loader<'a> {
    shared: &'a Shared,
    files: Files<'a>,
    loads: Vec<Load>,
}

/// One batch to verify on disk.
struct Load {
    extent: Extent,
    answer: u32,
    /// Its place in the answer's extents.
    place: u32,
    /// Where in the answer's gathered bytes it goes, unless it stays in its file.
    to: Option<usize>,
}

impl Loader<'_> {
    /// Decides on the answer's chunks, fills in what is cached and notes the rest to be loaded.
    fn lay_out(&mut self, place: usize, read: &Read, answer: &mut Answer) {
        let extents = std::mem::take(&mut answer.extents);
        // The floor only rises, so whatever lies under it now is on disk.
        let floor = self.shared.log.lock().tail.floor();
        let mut first = 0;
        // Batches that touch are in one payload, so a run is cached whole or not at all.
        for run in extents.chunk_by(|a, b| a.end() == b.at && !is_large(a) && !is_large(b)) {
            let (at, len) = (run[0].at, run[run.len() - 1].end().since(run[0].at));
            match at.is_from(floor).then(|| self.shared.log.lock().tail.get(at, len)).flatten() {
                Some(bytes) if len >= RUN_BYTES => answer.parts.push(Part::Whole(Chunk::Memory(bytes))),
                Some(bytes) => {
                    let start = answer.gather(len);
                    answer.gathered[start..].copy_from_slice(&bytes);
                }
                None if let Some(bytes) = self.shared.direct.take(&self.shared.segments, &run[0]) => {
                    let chunk = if read.zero_copy { Chunk::Pages } else { Chunk::Memory };
                    answer.parts.push(Part::Whole(chunk(bytes)));
                }
                None => {
                    let start = match self.in_file(read, at, len) {
                        Some(range) => {
                            answer.parts.push(Part::Whole(Chunk::File(range)));
                            None
                        }
                        None => Some(answer.gather(len)),
                    };
                    self.loads.extend(run.iter().zip(first..).map(|(batch, nth)| Load {
                        extent: *batch,
                        answer: place as u32,
                        place: nth,
                        to: start.map(|start| start + batch.at.since(at)),
                    }));
                }
            }
            first += run.len() as u32;
        }
        answer.extents = extents;
    }

    fn in_file(&mut self, read: &Read, at: Position, len: usize) -> Option<FileRange> {
        if !read.zero_copy || len < RUN_BYTES {
            return None;
        }
        // A file that does not open is reported when the run is loaded.
        Some(FileRange { file: self.files.open(at.segment()).ok()?.spliceable()?, at: at.offset(), len })
    }

    fn load(mut self, reads: &[Read], answers: &mut [Answer]) {
        self.loads.sort_unstable_by_key(|load| load.extent.at);
        let visit = |load: &Load, batch: Result<&[u8], Error>| {
            let (read, answer) = (&reads[load.answer as usize], &mut answers[load.answer as usize]);
            match (batch, load.to) {
                (Ok(batch), Some(to)) => answer.gathered[to..to + batch.len()].copy_from_slice(batch),
                (Ok(_), None) => {}
                (Err(error), _) => {
                    if error.is_damage() {
                        let stored =
                            Stored { lane: read.lane.id(), partition: read.partition, extent: load.extent };
                        damage::report(self.shared, &stored, &error);
                    }
                    answer.fail(load.place as usize, error);
                }
            }
        };
        self.files.verify(&self.loads, |load| load.extent, visit);
    }
}
