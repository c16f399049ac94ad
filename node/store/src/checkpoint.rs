//! Checkpoints: one synced write after which the log before it need not be replayed.

use std::collections::BTreeSet;
use std::sync::Arc;

use loglane_records::{LaneId, LogIndex};
use tokio::sync::OwnedMutexGuard;

use crate::frame::{Frame, Payload};
use crate::lane_log::LogChanges;
use crate::ledger::{Capture, Ledger};
use crate::store::{Shared, joined};
use crate::{Error, LaneStore, Position};

/// A key and value of a lane's state machine.
pub type Row = (Vec<u8>, Vec<u8>);

/// A key with its new value, or with `None` if it is gone.
pub type RowChange = (Vec<u8>, Option<Vec<u8>>);

/// A checkpoint being gathered. If it is dropped, what it captured goes into the next one.
pub struct Checkpoint {
    shared: Arc<Shared>,
    pub(crate) ledger: OwnedMutexGuard<Ledger>,
}

/// The log at one instant.
pub(crate) struct LogState {
    pub end: Position,
    pub progress: u64,
    pub lanes: Vec<(LaneId, LogChanges)>,
    /// Segments with an unpurged entry, or with a batch indexed since its lane was captured.
    pub pinned: BTreeSet<u32>,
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

    /// Says up to which entry the lane was applied when it was captured. Damage to those loses nothing.
    pub fn cover(&mut self, lane: &LaneStore, applied: LogIndex) {
        self.ledger.covered.insert(lane.id(), Some(applied));
    }

    fn push(&mut self, lane: &LaneStore, replaces_rows: bool, rows: Vec<RowChange>) {
        let changes = lane.index.lock().capture();
        let (lane, index) = (lane.id(), lane.index.clone());
        self.ledger.captures.push(Capture { lane, index, replaces_rows, rows, changes });
    }

    /// Waits until everything appended so far is synced, then stores what was captured along with every
    /// lane's vote, purge point and entries' positions, and unlinks the files that nothing needs. A
    /// failure fails the store. Once polled, it runs to its end even if the future is dropped.
    pub async fn commit(self) -> Result<(), Error> {
        let (log, shared) = (LogState::take(&self.shared), self.shared.clone());
        joined(tokio::spawn(async move {
            let saved = self.save(log).await;
            saved.inspect_err(|error| shared.fail(error.clone()))
        }))
        .await
    }

    async fn save(self, log: LogState) -> Result<(), Error> {
        let Self { shared, mut ledger } = self;
        shared.synced().await?;
        let (ledger, dead) =
            shared.offload(move |shared| ledger.save(shared, &log).map(|dead| (ledger, dead))).await?;
        // RocksDB silently goes back to an earlier write if its own log is damaged. This frame tells
        // recovery so, and is durable before anything that only this checkpoint allows.
        shared.append(|log| log.append(Frame::Checkpoint(ledger.sequence), Payload::NONE), None);
        if !dead.is_empty() {
            shared.synced().await?;
        }
        shared
            .offload(move |shared| {
                if !dead.is_empty() {
                    shared.wait_for_readers();
                }
                dead.into_iter().try_for_each(|number| shared.segments.remove(number))?;
                drop(ledger);
                shared.room.measure()
            })
            .await
    }
}

impl LogState {
    fn take(shared: &Shared) -> Self {
        let mut log = shared.log.lock();
        let (end, progress) = (log.end(), log.lanes.progress);
        let mut pinned = log.lanes.segments();
        let lanes = log.lanes.lanes.iter_mut().map(|(&id, lane)| (id, lane.take_changes())).collect();
        drop(log);
        // A batch indexed after this lies in an entry pinned above, or beyond `end`.
        for (_, index) in shared.indexes() {
            pinned.extend(&index.lock().pinned);
        }
        Self { end, progress, lanes, pinned }
    }
}
