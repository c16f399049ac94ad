//! Checkpoints: one synced write after which the log before it need not be replayed.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use loglane_records::{LaneId, Offset, PartitionId};
use rustc_hash::FxHashSet;
use tokio::sync::OwnedMutexGuard;

use crate::db::Changes;
use crate::index::IndexChanges;
use crate::lane_log::LogChanges;
use crate::store::{Shared, joined};
use crate::{Error, LaneStore, Position};

/// A key and value of a lane's state machine.
pub type Row = (Vec<u8>, Vec<u8>);

/// A key with its new value, or with `None` if it is gone.
pub type RowChange = (Vec<u8>, Option<Vec<u8>>);

/// How many partitions are handled per turn with a lane's index locked.
const FORGET_STEP: usize = 64;

/// A checkpoint being gathered. If it is dropped, what it captured goes into the next one.
pub struct Checkpoint {
    pub(crate) shared: Arc<Shared>,
    pub(crate) ledger: OwnedMutexGuard<Ledger>,
}

/// What one checkpoint leaves for the next.
#[derive(Default)]
pub(crate) struct Ledger {
    captures: Vec<Capture>,
    live_bytes: BTreeMap<u32, u64>,
    stored: VecDeque<Stored>,
}

struct Capture {
    lane: LaneId,
    replaces_rows: bool,
    rows: Vec<RowChange>,
    index: IndexChanges,
}

/// Extents that are in RocksDB, and stay in memory too for as long as the tail cache has their batches.
struct Stored {
    lane: LaneId,
    capture: u64,
    newest: Position,
    ends: Vec<(PartitionId, Offset)>,
}

/// The log at one instant.
struct LogState {
    end: Position,
    progress: u64,
    lanes: Vec<(LaneId, LogChanges)>,
    /// Segments with an unpurged entry, or with a batch indexed since its lane was captured.
    pinned: BTreeSet<u32>,
}

impl Checkpoint {
    pub(crate) async fn begin(shared: &Arc<Shared>) -> Self {
        Self { shared: shared.clone(), ledger: shared.ledger.clone().lock_owned().await }
    }

    /// Takes the lane's index changes so far, together with its machine's changed rows. The machine must
    /// be locked, so that both show the same entries applied.
    pub fn capture(&mut self, lane: &LaneStore, rows: Vec<RowChange>) {
        self.push(lane, false, rows);
    }

    /// As [`capture`](Self::capture), but the rows replace all of the lane's rows.
    pub fn capture_all(&mut self, lane: &LaneStore, rows: Vec<Row>) {
        self.push(lane, true, rows.into_iter().map(|(key, value)| (key, Some(value))).collect());
    }

    fn push(&mut self, lane: &LaneStore, replaces_rows: bool, rows: Vec<RowChange>) {
        let index = lane.index.lock().capture();
        self.ledger.captures.push(Capture { lane: lane.id(), replaces_rows, rows, index });
    }

    /// Waits until everything appended so far is synced, then stores what was captured along with every
    /// lane's vote, purge point and entries' positions, and unlinks the segments that nothing needs. A
    /// failure fails the store. Once polled, it runs to its end even if the future is dropped.
    pub async fn commit(self) -> Result<(), Error> {
        let log = LogState::take(&self.shared);
        joined(tokio::spawn(async move {
            let Self { shared, mut ledger } = self;
            shared.synced().await?;
            let save = move || ledger.save(&shared, &log).inspect_err(|error| shared.fail(error.clone()));
            joined(tokio::task::spawn_blocking(save)).await
        }))
        .await
    }
}

impl LogState {
    fn take(shared: &Shared) -> Self {
        let mut log = shared.log.lock();
        let (end, progress) = (log.end(), log.lanes.progress);
        let mut pinned: BTreeSet<_> = log.lanes.lanes.values().flat_map(|lane| lane.segments()).collect();
        let lanes = log.lanes.lanes.iter_mut().map(|(&id, lane)| (id, lane.take_changes())).collect();
        drop(log);
        // A batch indexed after this lies in an entry pinned above, or beyond `end`.
        for index in shared.indexes() {
            pinned.extend(&index.lock().pinned);
        }
        Self { end, progress, lanes, pinned }
    }
}

impl Ledger {
    pub fn new(live_bytes: BTreeMap<u32, u64>) -> Self {
        Self { live_bytes, ..Self::default() }
    }

    fn save(&mut self, shared: &Shared, log: &LogState) -> Result<(), Error> {
        let captures = std::mem::take(&mut self.captures);
        shared.db.create()?;
        let mut changes = Changes::default();
        changes.head(log.end, log.progress);
        log.lanes.iter().for_each(|(lane, log)| changes.log(*lane, log));
        for capture in &captures {
            if capture.replaces_rows {
                changes.clear_machine_rows(capture.lane);
            }
            capture.rows.iter().for_each(|row| changes.machine_row(capture.lane, row));
        }
        self.add_index_changes(shared, &captures, &mut changes)?;

        let is_dead = |number: &u32| {
            *number < log.end.segment()
                && !log.pinned.contains(number)
                && !self.live_bytes.contains_key(number)
        };
        let dead: Vec<_> = shared.segments.numbers().into_iter().filter(is_dead).collect();
        if !dead.is_empty() || captures.iter().any(|capture| !capture.index.removed.is_empty()) {
            shared.wait_for_readers();
        }
        shared
            .disk
            .write_beside(Box::new(|| shared.db.write(changes).map_err(std::io::Error::other)))
            .map_err(|cause| cause.downcast().unwrap_or_else(|cause| shared.db.error(cause)))?;

        self.stored.extend(captures.iter().filter_map(Stored::of));
        self.forget_uncached(shared);
        dead.into_iter().try_for_each(|number| shared.segments.remove(number))?;
        shared.measure_room()
    }

    fn add_index_changes(
        &mut self,
        shared: &Shared,
        captures: &[Capture],
        changes: &mut Changes,
    ) -> Result<(), Error> {
        let mut growth = BTreeMap::<u32, i64>::new();
        let mut removed = FxHashSet::default();
        // Newest first, so that extents whose partition was removed later are never written. A partition's
        // stored rows must be deleted before a successor's are put, so additions wait.
        let mut additions = Vec::new();
        for Capture { lane, index, .. } in captures.iter().rev() {
            let kept = index.added().filter(|(partition, _)| !removed.contains(&(*lane, *partition)));
            additions.extend(kept.map(|(partition, extents)| (*lane, partition, extents)));
            removed.extend(index.removed.iter().map(|partition| (*lane, *partition)));
        }
        // In key order, because a deletion is cheaper next to the one before, and so is an insertion.
        let mut removed: Vec<_> = removed.into_iter().collect();
        removed.sort_unstable();
        additions.sort_unstable_by_key(|&(lane, partition, _)| (lane, partition));
        for (lane, partition) in removed {
            shared.db.delete_extents(changes, lane, partition, |extent| {
                *growth.entry(extent.at.segment()).or_default() -= i64::from(extent.len);
            })?;
        }
        for (lane, partition, extents) in additions {
            changes.extents(lane, partition, extents);
            for run in extents.chunk_by(|a, b| a.at.segment() == b.at.segment()) {
                let bytes: i64 = run.iter().map(|extent| i64::from(extent.len)).sum();
                *growth.entry(run[0].at.segment()).or_default() += bytes;
            }
        }
        for (segment, growth) in growth {
            let before = self.live_bytes.remove(&segment).unwrap_or(0);
            let live = before.checked_add_signed(growth).expect("only counted extents are removed");
            changes.live_bytes(segment, live);
            if live > 0 {
                self.live_bytes.insert(segment, live);
            }
        }
        Ok(())
    }

    fn forget_uncached(&mut self, shared: &Shared) {
        let floor = shared.log.lock().tail.floor();
        self.stored.retain(|stored| {
            if floor.is_some_and(|floor| floor <= stored.newest) {
                return true;
            }
            let index = shared.index(stored.lane);
            for step in stored.ends.chunks(FORGET_STEP) {
                let mut index = index.lock();
                step.iter().for_each(|&(partition, end)| index.forget(stored.capture, partition, end));
            }
            false
        });
    }
}

impl Stored {
    fn of(capture: &Capture) -> Option<Self> {
        let lasts =
            || capture.index.added().map(|(partition, extents)| (partition, extents[extents.len() - 1]));
        Some(Self {
            lane: capture.lane,
            capture: capture.index.capture,
            newest: lasts().map(|(_, last)| last.at).max()?,
            ends: lasts().map(|(partition, last)| (partition, last.last + 1)).collect(),
        })
    }
}
