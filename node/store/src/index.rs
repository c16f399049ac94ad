//! The part of a lane's record index that is in memory: each partition's end and its recent extents.

use std::collections::{BTreeSet, VecDeque};

use loglane_records::{Batch, Offset, PartitionId};
use parking_lot::MutexGuard;
use rustc_hash::FxHashMap;

use crate::Position;
use crate::extent::Extent;

/// A lane's record index, locked. Only what is added here can be read.
pub struct IndexWriter<'a>(pub(crate) MutexGuard<'a, Index>);

impl IndexWriter<'_> {
    /// Notes that `batch` lies at `at`. A batch below the partition's end is there already, and is ignored.
    pub fn add(&mut self, partition: PartitionId, batch: Batch<'_>, at: Position) {
        let index = &mut *self.0;
        let state = index.partitions.entry(partition).or_insert_with(|| Partition::new(index.captures));
        if batch.base_offset() < state.end {
            return;
        }
        let last = batch.last_offset();
        state.end = last + 1;
        state.added_bytes += batch.bytes().len() as u64;
        state.max_time = state.max_time.max(batch.max_timestamp());
        state.recent.push_back(Extent {
            last,
            at,
            max_time: state.max_time,
            len: batch.bytes().len() as u32,
            last_offset_delta: batch.last_offset_delta(),
            epoch: batch.leader_epoch(),
        });
        if state.uncaptured == 0 {
            index.changed.push(partition);
        }
        state.uncaptured += 1;
        if index.pinned.last() != Some(&at.segment()) {
            index.pinned.insert(at.segment());
        }
    }

    pub fn remove(&mut self, partition: PartitionId) {
        if self.0.partitions.remove(&partition).is_some() {
            self.0.removed.push(partition);
        }
    }

    /// Deletes the batches that end under `start`.
    pub fn trim(&mut self, partition: PartitionId, start: Offset) {
        if let Some(state) = self.0.partitions.get_mut(&partition) {
            state.start = state.start.max(start);
        }
    }

    /// The bytes of the partition's batches.
    pub fn size(&self, partition: PartitionId) -> u64 {
        self.0.partitions.get(&partition).map_or(0, |state| state.added_bytes)
    }

    /// The offset after the partition's last batch; 0 if it has none.
    pub fn end(&self, partition: PartitionId) -> Offset {
        self.0.partitions.get(&partition).map_or(Offset(0), |state| state.end)
    }

    /// The partitions that have batches, in order.
    pub fn partitions(&self) -> Vec<PartitionId> {
        let mut partitions: Vec<_> = self.0.partitions.keys().copied().collect();
        partitions.sort_unstable();
        partitions
    }
}

#[derive(Default)]
pub(crate) struct Index {
    partitions: FxHashMap<PartitionId, Partition>,
    /// How many captures there have been. The three fields below are about the time since the last.
    captures: u64,
    changed: Vec<PartitionId>,
    removed: Vec<PartitionId>,
    /// The segments of the extents added, which no checkpoint counts as live yet.
    pub pinned: BTreeSet<u32>,
}

pub(crate) struct Partition {
    start: Offset,
    pub end: Offset,
    added_bytes: u64,
    /// Extents below this offset are only in RocksDB; the others are in `recent`.
    pub recent_from: Offset,
    recent: VecDeque<Extent>,
    max_time: i64,
    /// How many of the last of `recent` no checkpoint has captured.
    uncaptured: usize,
    /// The first capture that could see this partition, as opposed to a removed one of the same id.
    born: u64,
}

impl Partition {
    fn new(born: u64) -> Self {
        let (end, recent) = (Offset(0), VecDeque::new());
        Self {
            start: end,
            end,
            added_bytes: 0,
            recent_from: end,
            recent,
            max_time: i64::MIN,
            uncaptured: 0,
            born,
        }
    }

    /// The recent extents, from the one that holds `from` or follows it.
    pub fn recent(&self, from: Offset) -> impl Iterator<Item = &Extent> {
        self.recent.range(self.recent.partition_point(|extent| extent.last < from.max(self.start))..)
    }
}

/// What changed in a lane's index between two captures. Removals come before additions.
pub(crate) struct IndexChanges {
    pub capture: u64,
    pub removed: Vec<PartitionId>,
    /// Each changed partition, and how many of `extents` are its own.
    counts: Vec<(PartitionId, usize)>,
    extents: Vec<Extent>,
}

impl IndexChanges {
    /// Each changed partition with its new extents, of which there is at least one.
    pub fn added(&self) -> impl Iterator<Item = (PartitionId, &[Extent])> {
        let mut rest = &self.extents[..];
        self.counts.iter().filter_map(move |&(partition, count)| Some((partition, rest.split_off(..count)?)))
    }
}

impl Index {
    /// Loads a partition whose extents are all in RocksDB.
    pub fn load(&mut self, partition: PartitionId, end: Offset, max_time: i64) {
        self.partitions.insert(partition, Partition { end, recent_from: end, max_time, ..Partition::new(0) });
    }

    pub fn get(&self, partition: PartitionId) -> Option<&Partition> {
        self.partitions.get(&partition)
    }

    pub fn capture(&mut self) -> IndexChanges {
        let (mut counts, mut extents) = (Vec::with_capacity(self.changed.len()), Vec::new());
        for partition in self.changed.drain(..) {
            if let Some(state) = self.partitions.get_mut(&partition)
                && state.uncaptured > 0
            {
                extents.extend(state.recent.range(state.recent.len() - state.uncaptured..));
                counts.push((partition, std::mem::take(&mut state.uncaptured)));
            }
        }
        self.pinned.clear();
        self.captures += 1;
        IndexChanges {
            capture: self.captures - 1,
            removed: std::mem::take(&mut self.removed),
            counts,
            extents,
        }
    }

    /// Drops the extents below `end` from memory, now that the checkpoint of `capture` has stored them.
    pub fn forget(&mut self, capture: u64, partition: PartitionId, end: Offset) {
        let Some(state) = self.partitions.get_mut(&partition).filter(|state| state.born <= capture) else {
            return;
        };
        state.recent_from = state.recent_from.max(end);
        state.recent.drain(..state.recent.partition_point(|extent| extent.last < end));
        if state.recent.len() <= state.recent.capacity() / 4 {
            state.recent.shrink_to(state.recent.len() * 2);
        }
    }
}
