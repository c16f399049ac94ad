//! A lane's applied state, as openraft's state machine.

use std::io;
use std::sync::Arc;

use futures_util::{Stream, StreamExt};
use loglane_records::{LogIndex, PartitionId};
use loglane_store::{Checkpoint, LaneStore, Row, Store};
use loglane_telemetry::is_tracing;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{EntryPayload, LogIdOptionExt, RaftSnapshotBuilder, StoredMembership, type_config::alias};
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tracing::Span;

use super::codec::{self, Proposal, SnapshotMetaMsg};
use super::{Entry, LogId, SnapshotMeta, Types};
use crate::proposals::{ProposalId, Proposals};
use crate::trace::Traces;
use crate::transfer::copies::{Copies, Demand};
use crate::{Applied, BadRow, Holding, Machine};

/// The key of the one row that is the lane's and not the machine's.
const OWN_KEY: [u8; 1] = [0];
/// Applying a backlog lets the thread's other tasks run after this many bytes.
const YIELD_BYTES: usize = 4 << 20;

pub(crate) type Snapshot = alias::SnapshotOf<Types, Image>;

/// A Raft snapshot's data: the lane's small state, and the records to pull before taking it over.
#[derive(Default)]
pub(crate) struct Image {
    pub rows: Vec<Row>,
    pub holdings: Vec<Holding>,
}

/// Everything behind a lane's one lock.
pub(crate) struct State<M: ?Sized> {
    pub meta: SnapshotMeta,
    /// The last proposal that took effect.
    chain: Option<ProposalId>,
    /// What the last checkpoint captured; `None` when the next one has to replace every row.
    captured: Option<Option<LogId>>,
    /// openraft's tasks outlive its shutdown, and must leave a discarded lane's store alone.
    pub is_discarded: bool,
    pub proposals: Proposals,
    pub copies: Copies,
    pub traces: Traces,
    pub machine: M,
}

#[derive(Message)]
struct OwnRow {
    #[prost(message, required, tag = "1")]
    meta: SnapshotMetaMsg,
    #[prost(message, tag = "2")]
    chain: Option<ProposalId>,
    /// This replica's own, so an install leaves it as it is.
    #[prost(uint64, repeated, tag = "3")]
    forfeited: Vec<u64>,
}

impl OwnRow {
    fn find(rows: &[Row]) -> Result<Self, BadRow> {
        let row = rows.iter().find(|(key, _)| *key == OWN_KEY);
        row.map_or(Ok(Self::default()), |(_, value)| Self::decode(&value[..]).map_err(BadRow::new))
    }
}

/// How far the state in a checkpoint's rows has come.
pub(crate) fn stored_meta(rows: &[Row]) -> Result<SnapshotMeta, BadRow> {
    Ok(OwnRow::find(rows)?.meta.into())
}

impl<M: Machine> State<M> {
    pub fn recover(machine: M, rows: Vec<Row>) -> Result<Self, BadRow> {
        let (meta, is_discarded, proposals, copies, traces) = Default::default();
        let mut state =
            Self { meta, chain: None, captured: None, is_discarded, proposals, copies, traces, machine };
        state.copies.forfeited =
            OwnRow::find(&rows)?.forfeited.into_iter().map(PartitionId::from_bits).collect();
        state.restore(rows)?;
        state.captured = Some(state.meta.last_log_id);
        Ok(state)
    }
}

impl<M: Machine + ?Sized> State<M> {
    /// Ends this node's run as leader, if it has one.
    pub fn end_run(&mut self) {
        if self.proposals.end_run() {
            self.traces = Traces::default();
            self.machine.follow();
        }
    }

    pub fn is_captured(&self) -> bool {
        self.captured == Some(self.meta.last_log_id)
    }

    fn apply(&mut self, entry: Entry, store: &LaneStore) {
        if self.is_discarded {
            return;
        }
        let id = codec::entry_id(entry.log_id);
        self.meta.last_log_id = Some(entry.log_id);
        if self.proposals.term().is_some_and(|own| own < id.term) {
            self.end_run();
        }
        let proposal = match entry.payload {
            EntryPayload::Normal(proposal) => proposal,
            other => {
                if let EntryPayload::Membership(membership) = other {
                    self.meta.last_membership = StoredMembership::new(Some(entry.log_id), membership);
                }
                self.proposals.settle(ProposalId::new(id.term, 0), false);
                return;
            }
        };
        // Raft can refuse one proposal and accept the next in the same term. The later one was decided
        // on top of the refused one, so it is void.
        let proposal_id = ProposalId::new(id.term, proposal.sequence());
        let holds = proposal.is_opening() || self.chain.is_some_and(|last| last.next() == proposal_id);
        if holds {
            self.chain = Some(proposal_id);
        }
        if holds && !proposal.is_opening() {
            let payload = store.position(id.index).expect("an entry is in the log until it is applied");
            let at = Applied { index: id.index, term: id.term, position: payload + Proposal::HEADER_BYTES };
            self.machine.apply(&proposal.body(), at);
        }
        if !holds && self.proposals.is_of_this_run(proposal_id) {
            self.end_run();
        }
        self.traces.applied(proposal_id);
        if self.proposals.settle(proposal_id, holds) {
            self.machine.lead(id.term);
        }
    }

    /// Adds the lane to a checkpoint, and returns the last entry that this covers.
    pub fn capture(&mut self, store: &LaneStore, checkpoint: &mut Checkpoint) -> Option<LogId> {
        if self.is_discarded {
            return None;
        }
        self.tidy_copies(store);
        let forfeited = self.copies.forfeited.iter().map(|partition| partition.to_bits()).collect();
        let own = OwnRow { meta: (&self.meta).into(), chain: self.chain, forfeited }.encode_to_vec();
        let mut changes = self.machine.changed_rows();
        if self.captured.is_none() {
            let mut rows = self.machine.rows();
            rows.push((OWN_KEY.into(), own));
            checkpoint.capture_all(store, rows);
        } else {
            changes.push((OWN_KEY.into(), Some(own)));
            checkpoint.capture(store, changes);
        }
        if let Some(applied) = self.meta.last_log_id {
            checkpoint.cover(store, LogIndex(applied.index));
        }
        self.captured = Some(self.meta.last_log_id);
        self.meta.last_log_id
    }

    fn restore(&mut self, mut rows: Vec<Row>) -> Result<(), BadRow> {
        let own = OwnRow::find(&rows)?;
        (self.meta, self.chain) = (own.meta.into(), own.chain);
        rows.retain(|(key, _)| *key != OWN_KEY);
        rows.sort_unstable();
        self.machine.restore(rows)
    }
}

/// The part of a lane that exists before its Raft does.
pub(crate) struct Shared {
    pub state: Arc<Mutex<State<dyn Machine>>>,
    pub store: LaneStore,
    /// There may be something to propose.
    pub work: Notify,
    /// A run began or ended, or proposals were settled.
    pub settled: Notify,
    /// Records may have to be pulled before the next entry is applied.
    pub wanting: Notify,
    /// The last entry that could not be read, and why.
    pub damaged_entry: Mutex<Option<(LogIndex, loglane_store::Error)>>,
    /// The lane is closing.
    pub stop: CancellationToken,
}

impl Shared {
    pub fn new(
        state: Arc<Mutex<State<dyn Machine>>>,
        store: LaneStore,
        stop: CancellationToken,
    ) -> Arc<Self> {
        state.lock().find_owed(&store);
        let (work, settled, wanting, damaged_entry) = Default::default();
        Arc::new(Self { state, store, work, settled, wanting, damaged_entry, stop })
    }

    /// Changes the state, and wakes whoever may be waiting for that.
    pub fn change<T>(&self, change: impl FnOnce(&mut State<dyn Machine>) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state);
        if state.proposals.is_due() {
            self.work.notify_one();
        }
        drop(state);
        self.settled.notify_waiters();
        result
    }

    /// Begins spans of sampled writes. A node that does not trace is spared the lock.
    pub fn trace(&self, begin: impl FnOnce(&mut Traces) -> Vec<Span>) -> Vec<Span> {
        if is_tracing() { begin(&mut self.state.lock().traces) } else { Vec::new() }
    }

    /// A damaged entry that is applied, and so only has to be purged, but is not purged yet.
    pub fn spent_damage(&self) -> Option<LogIndex> {
        let index = self.damaged_entry.lock().as_ref()?.0;
        let is_applied = index.0 < self.state.lock().meta.last_log_id.next_index();
        (is_applied && self.store.purged().is_none_or(|purged| purged.index < index)).then_some(index)
    }

    /// Applies the entry, unless records have to be pulled first.
    fn try_apply(&self, entry: &mut Option<Entry>) {
        self.change(|state| {
            if let Some(entry) = entry.take_if(|_| !state.copies.is_wanting()) {
                state.copies.demand = None;
                state.apply(entry, &self.store);
            }
        });
    }

    async fn await_records(&self) -> io::Result<()> {
        self.wanting.notify_one();
        loop {
            let changed = self.settled.notified();
            if !self.state.lock().copies.is_wanting() {
                return Ok(());
            }
            self.stop
                .run_until_cancelled(changed)
                .await
                .ok_or_else(|| io::Error::other("the lane is closing"))?;
        }
    }
}

pub(crate) struct Applier {
    pub shared: Arc<Shared>,
    pub store: Store,
}

impl RaftStateMachine<Types> for Applier {
    type SnapshotData = Image;
    type SnapshotBuilder = Cover;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, alias::StoredMembershipOf<Types>)> {
        let meta = self.shared.state.lock().meta.clone();
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let mut bytes = 0;
        while let Some((entry, responder)) = entries.next().await.transpose()? {
            if let EntryPayload::Normal(proposal) = &entry.payload {
                bytes += proposal.bytes();
                let (index, requirements) = (LogIndex(entry.log_id.index), proposal.requirements()?);
                if !requirements.is_empty() {
                    self.shared.state.lock().copies.demand =
                        Some(Demand { index, requirements, is_met: false });
                }
            }
            let mut entry = Some(entry);
            self.shared.try_apply(&mut entry);
            while entry.is_some() {
                self.shared.await_records().await?;
                self.shared.try_apply(&mut entry);
            }
            if let Some(responder) = responder {
                responder.send(());
            }
            if bytes >= YIELD_BYTES {
                bytes = 0;
                tokio::task::yield_now().await;
            }
        }
        Ok(())
    }

    /// Read here and not in the builder's own task, which could see an install that is not durable yet.
    async fn get_snapshot_builder(&mut self) -> Cover {
        Cover(self.shared.state.lock().meta.clone())
    }

    /// The records have been pulled and synced by now, so one checkpoint makes all of it true at once.
    async fn install_snapshot(&mut self, meta: &SnapshotMeta, image: Image) -> io::Result<()> {
        let mut checkpoint = self.store.checkpoint().await;
        let install = |state: &mut State<dyn Machine>| {
            state.end_run();
            state.proposals.give_up();
            state.restore(image.rows)?;
            (state.meta, state.captured) = (meta.clone(), None);
            let store = &self.shared.store;
            // If this state still claims a forfeited partition, that becomes owed and is asked for again.
            let forfeited = std::mem::take(&mut state.copies.forfeited);
            forfeited.into_iter().for_each(|partition| store.index().remove(partition));
            state.delete_ahead(store, &image.holdings);
            state.copies.forfeited.clear();
            state.find_owed(store);
            state.capture(store, &mut checkpoint);
            Ok::<_, BadRow>(())
        };
        self.shared.change(install).map_err(io::Error::other)?;
        self.shared.wanting.notify_one();
        checkpoint.commit().await.map_err(io::Error::other)
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        let meta = self.shared.state.lock().meta.clone();
        Ok(meta.last_log_id.map(|_| Snapshot { meta, snapshot: Image::default() }))
    }
}

/// openraft purges only what a snapshot covers, but needs no more of one than its meta. The image is made
/// when it is sent.
pub(crate) struct Cover(SnapshotMeta);

impl RaftSnapshotBuilder<Types> for Cover {
    type SnapshotData = Image;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        Ok(Snapshot { meta: self.0.clone(), snapshot: Image::default() })
    }
}
