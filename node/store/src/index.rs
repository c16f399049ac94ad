//! The part of a lane's record index that is in memory: each partition's bounds and its recent extents.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use loglane_records::{Batch, Offset, PartitionId};
use parking_lot::MutexGuard;
use rustc_hash::FxHashMap;

use crate::extent::Extent;
use crate::upkeep::{Summary, Upkeep};
use crate::{Cleaned, Position};

/// A lane's record index, locked. Only what is added here can be read.
pub struct IndexWriter<'a>(pub(crate) MutexGuard<'a, Index>);

impl IndexWriter<'_> {
    /// Notes that `batch` lies at `at`. A batch below the partition's end is there already, and is ignored.
    pub fn add(&mut self, partition: PartitionId, batch: Batch<'_>, at: Position) {
        self.add_extent(partition, Extent::of(batch, at, 0));
    }

    /// Returns the extent as it is stored, with the partition's highest timestamp.
    pub(crate) fn add_extent(&mut self, partition: PartitionId, mut extent: Extent) -> Option<Extent> {
        let index = &mut *self.0;
        let state = index.change(partition, |state| extent.last >= state.summary.end)?;
        let Summary { end, max_time, added_bytes } = &mut state.summary;
        if state.start >= *end {
            state.oldest = Some((state.start, extent.time));
        }
        *end = extent.last + 1;
        *max_time = extent.time.max(*max_time);
        *added_bytes += i64::from(extent.len);
        extent.max_time = *max_time;
        state.recent.push_back(extent);
        state.uncaptured += 1;
        if index.pinned.last() != Some(&extent.at.segment()) {
            index.pinned.insert(extent.at.segment());
        }
        Some(extent)
    }

    /// Deletes the batches that end under `start`. The partition then ends no earlier than that.
    pub fn trim(&mut self, partition: PartitionId, start: Offset) {
        if start <= Offset(0) {
            return;
        }
        let Some(state) = self.0.change(partition, |state| start > state.start) else { return };
        (state.start, state.is_trimmed) = (start, true);
        state.summary.end = state.summary.end.max(start);
        self.0.has_deletions = true;
        self.0.clear_damage(partition, Offset(0)..start);
    }

    pub fn remove(&mut self, partition: PartitionId) {
        let index = &mut *self.0;
        if let Some(state) = index.partitions.remove(&partition) {
            index.orphaned.extend(state.uncaptured().map(|extent| extent.at.segment()));
            index.removed.push(partition);
            index.has_deletions = true;
            index.undated.remove(&partition);
            index.clear_damage(partition, Offset(0)..state.summary.end);
        }
    }

    /// The offset after the partition's last batch, or its start if that is higher; 0 if it is unknown.
    pub fn end(&self, partition: PartitionId) -> Offset {
        self.0.get(partition).map_or(Offset(0), |state| state.summary.end)
    }

    /// The bytes of the partition's batches. Trimmed ones count until the next checkpoint.
    pub fn size(&self, partition: PartitionId) -> u64 {
        self.0.get(partition).map_or(0, Partition::size)
    }

    /// The bytes of all batches that the partition has had here, deleted ones too.
    pub fn added_bytes(&self, partition: PartitionId) -> u64 {
        self.0.get(partition).map_or(0, |state| state.summary.added_bytes as u64)
    }

    pub fn cleaned(&self, partition: PartitionId) -> Cleaned {
        self.0.get(partition).map(|state| state.upkeep().cleaned).unwrap_or_default()
    }

    /// The partitions that have batches or had them trimmed, in order.
    pub fn partitions(&self) -> Vec<PartitionId> {
        let mut partitions: Vec<_> = self.0.partitions.keys().copied().collect();
        partitions.sort_unstable();
        partitions
    }
}

#[derive(Default)]
pub(crate) struct Index {
    partitions: FxHashMap<PartitionId, Partition>,
    /// How many partitions have been made since the store was opened.
    births: u64,
    /// Batches that were found damaged, by their last offset.
    pub damaged: BTreeMap<(PartitionId, Offset), Extent>,
    /// Where retention has met batches without timestamps: all of those under the offset were there at the time.
    pub undated: FxHashMap<PartitionId, (Offset, i64)>,
    // The fields below are about the time since the last capture.
    changed: Vec<PartitionId>,
    removed: Vec<PartitionId>,
    /// The segments of the extents added, which no checkpoint counts as live yet.
    pub pinned: BTreeSet<u32>,
    /// Those of them with a batch whose partition is gone already.
    orphaned: BTreeSet<u32>,
    pub has_deletions: bool,
}

pub(crate) struct Partition {
    pub start: Offset,
    pub summary: Summary,
    /// The extents below this offset are in RocksDB.
    pub stored_end: Offset,
    /// Extents below this offset are only in RocksDB; the others are in `recent`.
    pub recent_from: Offset,
    /// Tells this partition from a removed one of the same id.
    pub born: u64,
    /// A start that the partition has had, and the highest timestamp of the batch there.
    pub oldest: Option<(Offset, i64)>,
    /// As in RocksDB. Most partitions of a large cluster never need one.
    upkeep: Option<Box<Upkeep>>,
    recent: VecDeque<Extent>,
    /// How many of the last of `recent` no checkpoint has captured.
    uncaptured: usize,
    /// Whether `start` has risen since the last capture.
    is_trimmed: bool,
}

impl Partition {
    /// With all its extents in RocksDB.
    fn new(born: u64, summary: Summary) -> Self {
        Self {
            start: Offset(0),
            summary,
            stored_end: summary.end,
            recent_from: summary.end,
            born,
            oldest: None,
            upkeep: None,
            recent: VecDeque::new(),
            uncaptured: 0,
            is_trimmed: false,
        }
    }

    /// The recent extents, from the one that holds `from` or follows it.
    pub fn recent(&self, from: Offset) -> impl Iterator<Item = &Extent> {
        self.recent.range(self.recent.partition_point(|extent| extent.last < from)..)
    }

    pub fn size(&self) -> u64 {
        let dropped = self.upkeep.as_ref().map_or(0, |upkeep| upkeep.dropped_bytes);
        (self.summary.added_bytes - dropped).max(0) as u64
    }

    pub fn upkeep(&self) -> Upkeep {
        self.upkeep.as_deref().copied().unwrap_or_default()
    }

    pub fn upkeep_mut(&mut self) -> &mut Upkeep {
        self.upkeep.get_or_insert_default()
    }

    /// Drops the extents below `end` from memory, as far as they are stored.
    pub fn forget(&mut self, end: Offset) {
        let end = end.min(self.stored_end);
        self.recent_from = self.recent_from.max(end);
        self.recent.drain(..self.recent.partition_point(|extent| extent.last < end));
        if self.recent.len() <= self.recent.capacity() / 4 {
            self.recent.shrink_to(self.recent.len() * 2);
        }
    }

    fn uncaptured(&self) -> impl Iterator<Item = &Extent> {
        self.recent.range(self.recent.len() - self.uncaptured..)
    }

    fn is_changed(&self) -> bool {
        self.uncaptured > 0 || self.is_trimmed
    }
}

/// What changed in a lane's index between two captures. Removals come before the rest.
pub(crate) struct IndexChanges {
    pub removed: Vec<PartitionId>,
    pub orphaned: BTreeSet<u32>,
    pub changed: Vec<Changed>,
    pub extents: Vec<Extent>,
}

/// One partition as it was captured.
pub(crate) struct Changed {
    pub partition: PartitionId,
    pub born: u64,
    pub summary: Summary,
    /// The new start, if there is one.
    pub start: Option<Offset>,
    /// Which of the capture's extents are its own.
    pub extents: Range<usize>,
}

impl Index {
    pub fn load(&mut self, partition: PartitionId, summary: Summary) {
        self.partitions.insert(partition, Partition::new(0, summary));
    }

    pub fn get(&self, partition: PartitionId) -> Option<&Partition> {
        self.partitions.get(&partition)
    }

    pub fn get_mut(&mut self, partition: PartitionId) -> Option<&mut Partition> {
        self.partitions.get_mut(&partition)
    }

    /// The partition, unless it was removed since it was seen with `born`.
    pub fn get_same(&mut self, partition: PartitionId, born: u64) -> Option<&mut Partition> {
        self.get_mut(partition).filter(|state| state.born == born)
    }

    /// Finds or makes the partition, and lists it for the next capture if it `is_changing`.
    fn change(
        &mut self,
        partition: PartitionId,
        is_changing: impl FnOnce(&Partition) -> bool,
    ) -> Option<&mut Partition> {
        let state = self.partitions.entry(partition).or_insert_with(|| {
            self.births += 1;
            Partition::new(self.births, Summary::EMPTY)
        });
        if !is_changing(state) {
            return None;
        }
        if !state.is_changed() {
            self.changed.push(partition);
        }
        Some(state)
    }

    /// The damaged batches that end within `offsets`.
    pub fn damage(&self, partition: PartitionId, offsets: Range<Offset>) -> impl Iterator<Item = &Extent> {
        let end = offsets.end.max(offsets.start);
        self.damaged.range((partition, offsets.start)..(partition, end)).map(|(_, extent)| extent)
    }

    pub fn clear_damage(&mut self, partition: PartitionId, offsets: Range<Offset>) {
        self.damaged.extract_if((partition, offsets.start)..(partition, offsets.end), |_, _| true).count();
    }

    pub fn capture(&mut self) -> IndexChanges {
        let (mut changed, mut extents) = (Vec::with_capacity(self.changed.len()), Vec::new());
        for partition in self.changed.drain(..) {
            if let Some(state) = self.partitions.get_mut(&partition).filter(|state| state.is_changed()) {
                let first = extents.len();
                extents.extend(state.uncaptured());
                state.uncaptured = 0;
                changed.push(Changed {
                    partition,
                    born: state.born,
                    summary: state.summary,
                    start: std::mem::take(&mut state.is_trimmed).then_some(state.start),
                    extents: first..extents.len(),
                });
            }
        }
        self.pinned.clear();
        self.has_deletions = false;
        let (removed, orphaned) = (std::mem::take(&mut self.removed), std::mem::take(&mut self.orphaned));
        IndexChanges { removed, orphaned, changed, extents }
    }
}
