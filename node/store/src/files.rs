//! Reading from the segments, for one cold read. It blocks.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use loglane_io::ReadFile;
use loglane_records::LaneId;

use crate::frame::{Frame, HEADER_BYTES};
use crate::lane_log::Slot;
use crate::store::Shared;
use crate::{Error, Position};

/// Reading this much that nobody wants is cheaper than another read.
const MAX_GAP_BYTES: usize = 32 << 10;

const MAX_SPAN_BYTES: usize = 16 << 20;

/// Keeps the last segment open, since reads come in order of position.
pub(crate) struct Files<'a> {
    shared: &'a Shared,
    last: Option<(u32, Arc<dyn ReadFile>)>,
}

impl<'a> Files<'a> {
    pub fn new(shared: &'a Shared) -> Self {
        Self { shared, last: None }
    }

    pub fn open(&mut self, segment: u32) -> Result<&dyn ReadFile, Error> {
        let open = match self.last.take() {
            Some(last) if last.0 == segment => last,
            _ => {
                let stage = self.shared.log.lock().stage(segment);
                (segment, self.shared.segments.open(segment, stage)?)
            }
        };
        Ok(&*self.last.insert(open).1)
    }

    pub fn view(&mut self, at: Position, len: usize) -> Result<Bytes, Error> {
        self.open(at.segment())?
            .view(at.offset(), len)
            .map_err(|cause| self.shared.segments.unreadable(at, cause))
    }

    /// Only a hint: errors are left to the read that follows.
    pub fn prefetch<T>(&mut self, spans: &[Span<'_, T>]) {
        for span in spans {
            if let Ok(file) = self.open(span.at.segment()) {
                file.prefetch(span.at.offset(), span.len);
            }
        }
    }

    /// An entry's payload, verified.
    pub fn entry(&mut self, lane: LaneId, slot: &Slot) -> Result<Bytes, Error> {
        let segments = &self.shared.segments;
        let at = Position(slot.at.0 - HEADER_BYTES as u64);
        let frame = self.open(at.segment())?.read(at.offset(), HEADER_BYTES + slot.len as usize);
        let frame = frame.map_err(|cause| segments.unreadable(at, cause))?;
        let payload = frame.slice(HEADER_BYTES..);
        match segments.header(&frame, at, segments.get(at.segment())?.salt)? {
            Some(header) if header.frame == Frame::Entry(lane, slot.id) && header.matches(&payload) => {
                Ok(payload)
            }
            _ => Err(segments.damaged(at)),
        }
    }
}

/// A stretch of one segment that is read as a whole.
pub(crate) struct Span<'a, T> {
    pub at: Position,
    pub len: usize,
    pub items: &'a [T],
}

/// Joins neighbouring items, which are sorted by position.
pub(crate) fn spans<T>(mut items: &[T], range: impl Fn(&T) -> Range<Position>) -> Vec<Span<'_, T>> {
    let mut spans = Vec::new();
    while let Some(first) = items.first() {
        let at = range(first).start;
        // Segments are far apart as positions, so no span crosses from one to the next.
        let joins = |pair: &&[T]| {
            let (earlier, later) = (range(&pair[0]), range(&pair[1]));
            later.start <= earlier.end + MAX_GAP_BYTES && later.end <= at + MAX_SPAN_BYTES
        };
        let (joined, rest) = items.split_at(1 + items.windows(2).take_while(joins).count());
        spans.push(Span { at, len: range(&joined[joined.len() - 1]).end.since(at), items: joined });
        items = rest;
    }
    spans
}
