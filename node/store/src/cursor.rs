//! Walking a partition's extents, wherever they are kept, and searching them by time. It blocks.

use std::collections::VecDeque;

use loglane_records::{Offset, PartitionId};

use crate::extent::{Extent, ROW_EXTENTS};
use crate::{Error, LaneStore};

/// The extents of one partition, from the one that holds an offset to the last that ends under another.
pub(crate) struct Cursor<'a> {
    lane: &'a LaneStore,
    partition: PartitionId,
    /// Where the extents after `loaded` begin.
    from: Offset,
    below: Offset,
    loaded: VecDeque<Extent>,
}

impl<'a> Cursor<'a> {
    pub fn new(lane: &'a LaneStore, partition: PartitionId, from: Offset, below: Offset) -> Self {
        Self { lane, partition, from: from.max(Offset(0)), below, loaded: VecDeque::new() }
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
        match self.lane.index.lock().get(self.partition) {
            None => return Ok(()),
            Some(state) if self.from >= state.recent_from => {
                self.loaded.extend(state.recent(self.from).take(ROW_EXTENTS));
                return Ok(());
            }
            Some(_) => {}
        }
        self.lane.shared.db.extents(self.lane.id(), self.partition, self.from, |extent| {
            if extent.last >= self.from {
                self.loaded.push_back(extent);
            }
        })
    }
}

pub(crate) fn find_time(
    lane: &LaneStore,
    partition: PartitionId,
    timestamp: i64,
    below: Offset,
) -> Result<Option<Offset>, Error> {
    let (_, first) = bisect(lane, partition, below, |extent| extent.max_time < timestamp)?;
    Ok(first.map(|extent| extent.base()))
}

pub(crate) fn find_max_time(
    lane: &LaneStore,
    partition: PartitionId,
    below: Offset,
) -> Result<Option<Offset>, Error> {
    let (last, _) = bisect(lane, partition, below, |_| true)?;
    last.map_or(Ok(None), |last| find_time(lane, partition, last.max_time, below))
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
