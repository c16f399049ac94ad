//! openraft's own storage tests, and the rules of `apply` that need no cluster.

use std::sync::Arc;

use bytes::{BufMut, Bytes};
use futures_util::stream;
use loglane_io::SimDisk;
use loglane_records::{LaneId, LogIndex, Term};
use loglane_store::{EntryId, Row, RowChange, Store};
use openraft::storage::{IOFlushed, RaftLogStorage, RaftStateMachine};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::{EntryPayload, StorageError};
use parking_lot::Mutex;
use tempfile::TempDir;

use super::apply::{Applier, Shared, State};
use super::codec::{self, Proposal};
use super::log::Log;
use super::{Entry, Types};
use crate::{Applied, BadRow, Failure, Machine, Ticket};

/// Keeps the bodies that took effect.
#[derive(Default)]
struct Bodies(Vec<u8>);

impl Machine for Bodies {
    fn apply(&mut self, body: &Bytes, _: Applied) {
        self.0.extend_from_slice(body);
    }

    fn changed_rows(&mut self) -> Vec<RowChange> {
        vec![(b"bodies".into(), Some(self.0.clone()))]
    }

    fn rows(&self) -> Vec<Row> {
        vec![(b"bodies".into(), self.0.clone())]
    }

    fn restore(&mut self, rows: Vec<Row>) -> Result<(), BadRow> {
        self.0 = rows.into_iter().flat_map(|(_, value)| value).collect();
        Ok(())
    }
}

struct Builder;

impl StoreBuilder<Types, Log, Applier, TempDir> for Builder {
    async fn build(&self) -> Result<(TempDir, Log, Applier), StorageError<Types>> {
        let dir = TempDir::new().unwrap();
        let store = Store::open(Arc::new(SimDisk::new(0)), dir.path(), Default::default()).await.unwrap();
        let (lane, state) = (store.lane(LaneId(1)), State::recover(Bodies::default(), vec![]).unwrap());
        let shared = Shared::new(Arc::new(Mutex::new(state)), lane, Default::default());
        Ok((dir, Log(shared.clone()), Applier { shared, store }))
    }
}

#[tokio::test(start_paused = true)]
async fn the_store_passes_openrafts_suite() {
    Suite::test_all(Builder).await.unwrap();
}

/// A leader whose test plays Raft's part.
struct Leader {
    log: Log,
    applier: Applier,
    next_index: u64,
    _dir: TempDir,
}

impl Leader {
    async fn new() -> Self {
        let (_dir, log, applier) = Builder.build().await.unwrap();
        let mut leader = Self { log, applier, next_index: 0, _dir };
        leader.open(1).await;
        leader
    }

    async fn open(&mut self, term: u64) {
        let opening = self.applier.shared.change(|state| {
            state.proposals.start_run(Term(term));
            state.proposals.next().unwrap().1
        });
        self.commit(term, EntryPayload::Normal(opening)).await;
    }

    fn draft(&self, body: u8) -> Ticket {
        self.applier.shared.change(|state| {
            state.proposals.draft().put_u8(body);
            state.proposals.ticket()
        })
    }

    fn propose(&self, body: u8) -> (Ticket, EntryPayload<Proposal, super::Membership>) {
        let ticket = self.draft(body);
        (ticket, EntryPayload::Normal(self.applier.shared.change(|state| state.proposals.next().unwrap().1)))
    }

    async fn commit(&mut self, term: u64, payload: EntryPayload<Proposal, super::Membership>) {
        let log_id = codec::log_id(EntryId { term: Term(term), index: LogIndex(self.next_index) });
        self.next_index += 1;
        let entry = Entry { log_id, payload };
        self.log.append([entry.clone()], IOFlushed::noop()).await.unwrap();
        self.applier.apply(stream::iter([Ok((entry, None))])).await.unwrap();
    }

    fn bodies(&self) -> Vec<u8> {
        self.applier.shared.state.lock().machine.rows().remove(0).1
    }
}

#[tokio::test]
async fn a_proposal_committed_behind_a_refused_one_is_void() {
    let mut leader = Leader::new().await;
    let (refused, _) = leader.propose(b'a');
    let (behind, entry) = leader.propose(b'b');
    leader.commit(1, entry).await;
    assert_eq!([refused.outcome(), behind.outcome()], [Some(Err(Failure::NotLeader)); 2]);
    assert_eq!(leader.bodies(), b"");

    leader.open(1).await;
    let (retry, entry) = leader.propose(b'a');
    leader.commit(1, entry).await;
    assert_eq!((retry.outcome(), leader.bodies()), (Some(Ok(())), b"a".into()));
}

#[tokio::test]
async fn a_deposed_leader_learns_the_fate_of_its_proposals_from_the_log() {
    let mut leader = Leader::new().await;
    let (kept, entry) = leader.propose(b'a');
    let (overwritten, _) = leader.propose(b'b');
    let never_sent = leader.draft(b'c');
    leader.applier.shared.change(|state| state.end_run());
    let outcomes = || [&kept, &overwritten, &never_sent].map(Ticket::outcome);
    assert_eq!(outcomes(), [None, None, Some(Err(Failure::NotLeader))]);

    leader.commit(1, entry).await;
    leader.commit(2, EntryPayload::Blank).await;
    assert_eq!(outcomes(), [Some(Ok(())), Some(Err(Failure::NotLeader)), Some(Err(Failure::NotLeader))]);
}

#[tokio::test]
async fn what_arrives_while_entries_are_in_flight_becomes_one_entry() {
    let mut leader = Leader::new().await;
    let mut in_flight = Vec::new();
    while leader.applier.shared.change(|state| {
        state.proposals.draft().put_u8(b'a');
        state.proposals.next().map(|(_, proposal)| in_flight.push(proposal)).is_some()
    }) {}
    leader.draft(b'b');
    leader.draft(b'c');
    leader.commit(1, EntryPayload::Normal(in_flight.remove(0))).await;
    let (_, gathered) = leader.applier.shared.change(|state| state.proposals.next().unwrap());
    assert_eq!(gathered.body(), b"abc"[..]);
}

#[tokio::test]
async fn an_entry_that_raft_hands_over_after_its_lane_was_discarded_leaves_no_trace() {
    let mut leader = Leader::new().await;
    let (_, payload) = leader.propose(b'a');
    let log_id = codec::log_id(EntryId { term: Term(1), index: LogIndex(leader.next_index) });
    let Applier { shared, store } = &leader.applier;
    let (shared, store) = (shared.clone(), store.clone());
    shared.state.lock().is_discarded = true;
    shared.store.discard().await.unwrap();

    leader.applier.apply(stream::iter([Ok((Entry { log_id, payload }, None))])).await.unwrap();
    let mut checkpoint = store.checkpoint().await;
    shared.state.lock().capture(&shared.store, &mut checkpoint);
    checkpoint.commit().await.unwrap();
    assert_eq!((leader.bodies(), shared.store.rows().unwrap()), (vec![], vec![]));
}
