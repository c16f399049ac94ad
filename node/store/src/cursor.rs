//! Walking a partition's extents, wherever they are kept, and searching them by time. It blocks.

use std::collections::VecDeque;
use std::ops::Range;

use loglane_records::{LaneId, Offset, PartitionId};
use parking_lot::Mutex;

use crate::extent::{Extent, ROW_EXTENTS};
use crate::index::Index;
use crate::store::Shared;
use crate::{Error, LaneStore};

/// The extents of one partition, from the one that holds an offset to the last that ends under another.
pub(crate) struct Cursor<'a> {
    shared: &'a Shared,
    lane: LaneId,
    index: &'a Mutex<Index>,
    partition: PartitionId,
    /// Where the extents after `loaded` begin.
    from: Offset,
    below: Offset,
    loaded: VecDeque<Extent>,
    /// Set to include trimmed extents that no checkpoint has deleted yet.
    pub shows_trimmed: bool,
}

impl<'a> Cursor<'a> {
    pub fn new(lane: &'a LaneStore, partition: PartitionId, from: Offset, below: Offset) -> Self {
        Self::over(&lane.shared, lane.id(), &lane.index, partition, from..below)
    }

    pub fn over(
        shared: &'a Shared,
        lane: LaneId,
        index: &'a Mutex<Index>,
        partition: PartitionId,
        offsets: Range<Offset>,
    ) -> Self {
        let (from, below) = (offsets.start.max(Offset(0)), offsets.end);
        Self { shared, lane, index, partition, from, below, loaded: VecDeque::new(), shows_trimmed: false }
    }

    pub fn peek(&mut self) -> Result<Option<Extent>, Error> {
        if self.loaded.is_empty() && self.from < self.below {
            self.load()?;
            self.from = self.loaded.back().map_or(self.below, |extent| extent.last + 1);
        }
        Ok(self.loaded.front().copied().filter(|extent| extent.last < self.below))
    }

    pub fn advance(&mut self) {
        self.loaded.pop_front();
    }

    /// How many extents it holds in memory.
    pub fn loaded(&self) -> usize {
        self.loaded.len()
    }

    fn load(&mut self) -> Result<(), Error> {
        while self.loaded.is_empty() {
            let index = self.index.lock();
            let Some(state) = index.get(self.partition) else { break };
            if !self.shows_trimmed {
                self.from = self.from.max(state.start);
            }
            let (from, recent_from) = (self.from, state.recent_from);
            if from >= recent_from {
                self.loaded.extend(state.recent(from).take(ROW_EXTENTS));
                break;
            }
            drop(index);
            let keep = |extent: Extent| self.loaded.extend((extent.last >= from).then_some(extent));
            self.shared.db.extents(self.lane, self.partition, from, keep)?;
            // In case RocksDB had nothing left from there on.
            self.from = recent_from;
        }
        Ok(())
    }
}

pub(crate) fn find_time(
    lane: &LaneStore,
    partition: PartitionId,
    timestamp: i64,
    offsets: Range<Offset>,
) -> Result<Option<Offset>, Error> {
    let (_, first) = bisect(lane, partition, offsets.end, |extent| extent.max_time < timestamp)?;
    let Some(first) = first else { return Ok(None) };
    // The batch that raised the partition's highest timestamp may have been deleted since.
    let mut cursor = Cursor::new(lane, partition, first.last.max(offsets.start), offsets.end);
    while cursor.peek()?.is_some_and(|extent| extent.time < timestamp) {
        cursor.advance();
    }
    Ok(cursor.peek()?.map(|extent| extent.base()))
}

pub(crate) fn find_max_time(
    lane: &LaneStore,
    partition: PartitionId,
    below: Offset,
) -> Result<Option<Offset>, Error> {
    let (Some(last), _) = bisect(lane, partition, below, |_| true)? else { return Ok(None) };
    if let Some(base) = find_time(lane, partition, last.max_time, Offset(0)..below)? {
        return Ok(Some(base));
    }
    let (mut cursor, mut latest) = (Cursor::new(lane, partition, Offset(0), below), None::<Extent>);
    while let Some(extent) = cursor.peek()? {
        latest = latest.filter(|latest| latest.time >= extent.time).or(Some(extent));
        cursor.advance();
    }
    Ok(latest.map(|extent| extent.base()))
}

/// The last extent under `below` that `is_early`, and the first that is not.
fn bisect(
    lane: &LaneStore,
    partition: PartitionId,
    below: Offset,
    is_early: impl Fn(&Extent) -> bool,
) -> Result<(Option<Extent>, Option<Extent>), Error> {
    let (mut low, mut high) = (Offset(0), below.min(lane.index().end(partition)));
    let (mut early, mut late) = (None, None);
    while low < high {
        let middle = low + (high - low) / 2;
        match Cursor::new(lane, partition, middle, below).peek()? {
            Some(extent) if is_early(&extent) => (early, low) = (Some(extent), extent.last + 1),
            found => (late, high) = (found.or(late), middle),
        }
    }
    Ok((early, late))
}
