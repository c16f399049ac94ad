//! The one writer of the index in RocksDB. Whoever holds it sees that index stand still. All calls block.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use loglane_records::{LaneId, LogIndex, Offset, PartitionId};
use parking_lot::Mutex;

use crate::checkpoint::LogState;
use crate::db::Changes;
use crate::extent::Extent;
use crate::index::{Changed, Index, IndexChanges};
use crate::position::is_pack;
use crate::store::Shared;
use crate::tally::{Occupancy, Tally};
use crate::upkeep::Upkeep;
use crate::{Error, Position, RowChange};

/// How many partitions are handled per turn with a lane's index locked.
const FORGET_STEP: usize = 64;

#[derive(Default)]
pub(crate) struct Ledger {
    /// How many checkpoints there have been.
    pub sequence: u64,
    /// Each file that has had a stored batch, until it is unlinked.
    pub files: BTreeMap<u32, Occupancy>,
    /// These two wait for the next checkpoint.
    pub captures: Vec<Capture>,
    pub covered: BTreeMap<LaneId, Option<LogIndex>>,
    cached: VecDeque<Cached>,
}

pub(crate) struct Capture {
    pub lane: LaneId,
    pub index: Arc<Mutex<Index>>,
    pub replaces_rows: bool,
    pub rows: Vec<RowChange>,
    pub changes: IndexChanges,
}

/// Extents that are in RocksDB, and stay in memory too for as long as the tail cache has their batches.
struct Cached {
    index: Arc<Mutex<Index>>,
    newest: Position,
    ends: Vec<(PartitionId, Offset)>,
}

/// One partition's part of a capture.
type Part<'a> = (&'a Capture, &'a Changed);

fn key((capture, changed): &Part<'_>) -> (LaneId, PartitionId) {
    (capture.lane, changed.partition)
}

impl Ledger {
    pub fn new(sequence: u64, files: BTreeMap<u32, Occupancy>) -> Self {
        Self { sequence, files, ..Self::default() }
    }

    pub fn live_bytes(&self) -> u64 {
        self.files.values().map(|file| file.live_bytes).sum()
    }

    /// Writes a checkpoint, and returns the files that nothing needs any more.
    pub fn save(&mut self, shared: &Shared, log: &LogState) -> Result<Vec<u32>, Error> {
        let captures = std::mem::take(&mut self.captures);
        self.sequence += 1;
        let (mut changes, mut tally) = (Changes::default(), Tally::default());
        changes.head(log.end, log.progress, self.sequence);
        log.lanes.iter().for_each(|(lane, log)| changes.log(*lane, log));
        std::mem::take(&mut self.covered).into_iter().for_each(|(lane, last)| changes.covered(lane, last));
        for capture in &captures {
            if capture.replaces_rows {
                changes.clear_machine_rows(capture.lane);
            }
            capture.rows.iter().for_each(|row| changes.machine_row(capture.lane, row));
        }

        let (removed, parts) = surviving(&captures, &mut tally);
        for &(lane, partition) in &removed {
            shared.db.delete_partition(&mut changes, lane, partition, |extent| tally.remove(&extent))?;
        }
        let mut outcomes = Vec::new();
        for parts in parts.chunk_by(|a, b| key(a) == key(b)) {
            let is_successor = removed.contains(&key(&parts[0]));
            let upkeep = store_partition(shared, parts, is_successor, &mut changes, &mut tally)?;
            outcomes.push((parts[0], upkeep.map(Box::new)));
        }
        tally.settle(&shared.db, &mut self.files, self.sequence, &mut changes)?;
        let dead = self.dead(shared, log.end.segment(), &log.pinned);
        for number in &dead {
            self.files.remove(number);
            shared.db.delete_file(&mut changes, *number)?;
        }

        if !removed.is_empty() {
            // One that found the removed partition must not go on into the rows of its successor.
            shared.wait_for_readers();
        }
        self.write(shared, &changes)?;
        for ((capture, changed), upkeep) in outcomes {
            if let Some(state) = capture.index.lock().get_same(changed.partition, changed.born) {
                state.stored_end = changed.summary.end;
                if let Some(upkeep) = upkeep {
                    *state.upkeep_mut() = *upkeep;
                    state.forget(upkeep.start);
                }
            }
        }
        self.cached.extend(captures.iter().filter_map(Cached::of));
        self.forget_uncached(shared);
        Ok(dead)
    }

    pub fn write(&self, shared: &Shared, changes: &Changes) -> Result<(), Error> {
        shared.write_index(changes)?;
        shared.live_bytes.store(self.live_bytes(), Ordering::Relaxed);
        Ok(())
    }

    /// The files with nothing live in them, apart from `pinned` ones and the log from segment `open` on.
    pub fn dead(&self, shared: &Shared, open: u32, pinned: &BTreeSet<u32>) -> Vec<u32> {
        // A pack that is not counted yet is being written.
        let uncounted =
            shared.segments.log_numbers().into_iter().filter(|number| !self.files.contains_key(number));
        let empty = self.files.iter().filter(|(_, file)| file.live_bytes == 0).map(|(&number, _)| number);
        let is_free = |number: &u32| (is_pack(*number) || *number < open) && !pinned.contains(number);
        uncounted.chain(empty).filter(is_free).collect()
    }

    fn forget_uncached(&mut self, shared: &Shared) {
        let floor = shared.log.lock().tail.floor();
        self.cached.retain(|cached| {
            if floor.is_some_and(|floor| floor <= cached.newest) {
                return true;
            }
            for step in cached.ends.chunks(FORGET_STEP) {
                let mut index = cached.index.lock();
                for &(partition, end) in step {
                    index.get_mut(partition).into_iter().for_each(|state| state.forget(end));
                }
            }
            false
        });
    }
}

/// The partitions that were removed, and the changes that no later removal undoes: in key order, which is
/// cheapest for RocksDB, and newest first within a partition.
fn surviving<'a>(
    captures: &'a [Capture],
    tally: &mut Tally,
) -> (BTreeSet<(LaneId, PartitionId)>, Vec<Part<'a>>) {
    let (mut removed, mut parts) = (BTreeSet::new(), Vec::new());
    for capture in captures.iter().rev() {
        let IndexChanges { changed, extents, orphaned, .. } = &capture.changes;
        for changed in changed {
            if removed.contains(&(capture.lane, changed.partition)) {
                extents[changed.extents.clone()].iter().for_each(|extent| tally.taint(extent.at.segment()));
            } else {
                parts.push((capture, changed));
            }
        }
        orphaned.iter().for_each(|&segment| tally.taint(segment));
        removed.extend(capture.changes.removed.iter().map(|partition| (capture.lane, *partition)));
    }
    parts.sort_by_key(key);
    (removed, parts)
}

/// Trims a partition's rows and adds new ones. Returns its upkeep, if that has changed.
fn store_partition(
    shared: &Shared,
    parts: &[Part<'_>],
    is_successor: bool,
    changes: &mut Changes,
    tally: &mut Tally,
) -> Result<Option<Upkeep>, Error> {
    let (lane, partition) = key(&parts[0]);
    changes.summary(lane, partition, &parts[0].1.summary);
    let mut trimmed = None;
    if let Some(start) = parts.iter().find_map(|(_, changed)| changed.start) {
        let upkeep = trimmed.insert(Upkeep::default());
        if !is_successor {
            *upkeep = shared.db.upkeep(lane, partition)?;
            let gone = std::iter::once(upkeep.start..start);
            shared.db.edit_extents(changes, lane, partition, gone, |extent| {
                if extent.last < start {
                    upkeep.trim_away(extent.len);
                    tally.remove(&extent);
                }
                Some(extent).filter(|extent| extent.last >= start)
            })?;
        }
        upkeep.start = start;
    }
    for (capture, changed) in parts.iter().rev() {
        let mut extents: &[Extent] = &capture.changes.extents[changed.extents.clone()];
        if let Some(upkeep) = &mut trimmed {
            let gone;
            (gone, extents) = extents.split_at(extents.partition_point(|extent| extent.last < upkeep.start));
            for extent in gone {
                upkeep.trim_away(extent.len);
                tally.taint(extent.at.segment());
            }
        }
        changes.extents(lane, partition, extents);
        tally.add(lane, partition, extents);
    }
    trimmed.iter().for_each(|upkeep| changes.upkeep(lane, partition, upkeep));
    Ok(trimmed)
}

impl Cached {
    fn of(capture: &Capture) -> Option<Self> {
        let IndexChanges { changed, extents, .. } = &capture.changes;
        Some(Self {
            index: capture.index.clone(),
            newest: extents.iter().map(|extent| extent.at).max()?,
            ends: changed.iter().map(|changed| (changed.partition, changed.summary.end)).collect(),
        })
    }
}
