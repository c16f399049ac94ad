//! Reading from the segments, for one cold read. It blocks.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use loglane_io::{ReadFile, Stage};
use loglane_records::LaneId;

use crate::extent::Extent;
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
    /// Set to open every file as if it were at this stage.
    pub stage: Option<Stage>,
    /// Set to read into memory what would otherwise be mapped.
    pub copies: bool,
}

impl<'a> Files<'a> {
    pub fn new(shared: &'a Shared) -> Self {
        Self { shared, last: None, stage: None, copies: false }
    }

    pub fn open(&mut self, segment: u32) -> Result<&dyn ReadFile, Error> {
        let open = match self.last.take() {
            Some(last) if last.0 == segment => last,
            _ => {
                let stage = self.stage.unwrap_or_else(|| self.shared.log.lock().stage(segment));
                (segment, self.shared.segments.open(segment, stage)?)
            }
        };
        Ok(&*self.last.insert(open).1)
    }

    fn view(&mut self, at: Position, len: usize) -> Result<Bytes, Error> {
        let copies = self.copies;
        let file = self.open(at.segment())?;
        let bytes = if copies { file.read(at.offset(), len) } else { file.view(at.offset(), len) };
        bytes.map_err(|cause| self.shared.segments.unreadable(at, cause))
    }

    /// Visits each item, in their order of position, with its batch if that is intact.
    pub fn verify<T>(
        &mut self,
        items: &[T],
        extent: impl Fn(&T) -> Extent,
        mut visit: impl FnMut(&T, Result<&[u8], Error>),
    ) {
        let spans = spans(items, |item| extent(item).at..extent(item).end());
        // The disk works on all spans at once, while they are looked at in turn.
        self.prefetch(&spans);
        for span in spans {
            let whole = self.view(span.at, span.len);
            for item in span.items {
                let (extent, alone) = (extent(item), std::cell::OnceCell::new());
                let bytes = match &whole {
                    Ok(whole) => Ok(&whole[extent.at.since(span.at)..][..extent.size()]),
                    // A bad sector or a short file spares the span's other batches.
                    Err(_) => {
                        self.view(extent.at, extent.size()).map(|bytes| &alone.get_or_init(|| bytes)[..])
                    }
                };
                let checked = |bytes| match extent.matches(bytes) {
                    true => Ok(bytes),
                    false => Err(self.shared.segments.damaged(extent.at)),
                };
                visit(item, bytes.and_then(checked));
            }
        }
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
        let shared = self.shared;
        shared.segments.entry(self.open(slot.at.segment()), lane, slot)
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
        let end = joined.iter().map(|item| range(item).end).max().unwrap_or(at);
        spans.push(Span { at, len: end.since(at), items: joined });
        items = rest;
    }
    spans
}
