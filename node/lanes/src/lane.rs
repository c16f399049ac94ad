//! One Raft group, as the rest of the node uses it.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use loglane_records::{LaneId, Term};
use loglane_store::{LaneStore, Store};
use openraft::async_runtime::WatchReceiver;
use openraft::{Instant as _, ReadPolicy, type_config::alias};
use parking_lot::{Mutex, MutexGuard};
use tokio::time::timeout;

use crate::link::Link;
use crate::raft::apply::{Applier, Shared, State};
use crate::raft::log::Log;
use crate::raft::network::Clients;
use crate::raft::{self, HEARTBEAT, LEASE, Metrics, Raft, Types};
use crate::{Machine, NotLeader, Replica, StartError, Ticket};

/// How long a request waits for a leadership that is about to begin or end here.
const TURN_PATIENCE: Duration = Duration::from_millis(500);
/// Clocks tick at slightly different rates, so a leader ends its lease a little before its followers do.
const LEASE_MARGIN: Duration = Duration::from_millis(20);

/// This node's replica of a lane.
pub struct Lane<M> {
    state: Arc<Mutex<State<M>>>,
    pub(crate) core: Arc<Core>,
}

/// The lane without its machine's type.
pub(crate) struct Core {
    pub id: LaneId,
    /// The replicas that the lane began with; the first one's node is the preferred leader.
    pub first_members: Vec<Replica>,
    pub raft: Raft,
    pub shared: Arc<Shared>,
    pub link: Arc<Link>,
    pub handing_over: tokio::sync::Mutex<()>,
    pub catching_up: tokio::sync::Mutex<()>,
    metrics: alias::WatchReceiverOf<Types, Metrics>,
}

/// The lane's lock, held by its established leader within its lease.
pub struct Leader<'a, M> {
    state: MutexGuard<'a, State<M>>,
    shared: &'a Shared,
    term: Term,
}

impl<M: Machine> Lane<M> {
    pub(crate) async fn open(
        id: LaneId,
        first_members: Vec<Replica>,
        machine: M,
        store: &Store,
        link: Arc<Link>,
    ) -> Result<Self, StartError> {
        let own = store.lane(id);
        let state = State::recover(machine, own.rows()?);
        let state =
            Arc::new(Mutex::new(state.map_err(|source| StartError::Checkpoint { lane: id, source })?));
        let applier = Applier { shared: Shared::new(state.clone(), own), store: store.clone() };
        Ok(Self { state, core: Arc::new(Core::start(id, first_members, applier, link).await?) })
    }

    pub fn id(&self) -> LaneId {
        self.core.id
    }

    pub fn store(&self) -> &LaneStore {
        &self.core.shared.store
    }

    pub fn replica_count(&self) -> usize {
        self.core.first_members.len()
    }

    /// The machine as this replica has it, which may be behind the leader's.
    pub fn lock(&self) -> impl DerefMut<Target = M> {
        MutexGuard::map(self.state.lock(), |state| &mut state.machine)
    }

    pub fn lead(&self) -> Result<Leader<'_, M>, NotLeader> {
        let state = self.state.lock();
        let term = state
            .proposals
            .open_term()
            .filter(|&term| self.core.has_lease(term, Duration::ZERO))
            .ok_or(NotLeader)?;
        Ok(Leader { state, shared: &self.core.shared, term })
    }

    /// Confirms with a majority that this node still leads, and has applied all that was committed before
    /// the call. Unlike the lease this trusts no clock.
    pub async fn barrier(&self) -> Result<(), NotLeader> {
        self.core.barrier().await
    }

    /// Waits for room in the lane's queue, and briefly for a leadership that is beginning or being handed
    /// over here, so that `lead` either succeeds or can be answered with the new leader's name.
    pub async fn ready(&self) {
        self.core.ready().await;
    }

    /// Whether this replica has applied all that its leader had committed when last heard from.
    pub fn is_caught_up(&self) -> bool {
        self.core.is_caught_up()
    }
}

impl<M> Clone for Lane<M> {
    fn clone(&self) -> Self {
        Self { state: self.state.clone(), core: self.core.clone() }
    }
}

impl Core {
    async fn start(
        id: LaneId,
        first_members: Vec<Replica>,
        applier: Applier,
        link: Arc<Link>,
    ) -> Result<Self, StartError> {
        let shared = applier.shared.clone();
        let (clients, log) = (Clients { link: link.clone(), lane: id }, Log(shared.store.clone()));
        let raft = Raft::new(link.me.to_bits(), raft::config(), clients, log, applier).await;
        let raft = raft.map_err(|error| StartError::Raft { lane: id, reason: error.to_string() })?;
        let (handing_over, catching_up, metrics) = (Default::default(), Default::default(), raft.metrics());
        Ok(Self { id, first_members, raft, shared, link, handing_over, catching_up, metrics })
    }

    pub fn metrics<T>(&self, read: impl FnOnce(&Metrics) -> T) -> T {
        read(&self.metrics.borrow_watched())
    }

    /// While Raft calls this node the leader: its term, and how long ago a majority last confirmed it.
    pub fn confirmation(&self) -> Option<(Term, Option<Duration>)> {
        self.metrics(|metrics| {
            let voters = metrics.membership_config.get_joint_config();
            let alone = voters.iter().flatten().all(|&voter| voter == metrics.id);
            let age =
                if alone { Some(Duration::ZERO) } else { metrics.last_quorum_acked.map(|at| at.elapsed()) };
            metrics.state.is_leader().then_some((Term(metrics.current_term), age))
        })
    }

    /// Whether this node leads in `term`, with a lease that holds or ended less than `grace` ago.
    pub fn has_lease(&self, term: Term, grace: Duration) -> bool {
        matches!(self.confirmation(), Some((own, Some(age))) if own == term && age < LEASE - LEASE_MARGIN + grace)
    }

    /// The term in which this node can be named as the leader right now.
    pub fn leading_term(&self) -> Option<Term> {
        self.shared.state.lock().proposals.open_term().filter(|&term| self.has_lease(term, Duration::ZERO))
    }

    fn is_caught_up(&self) -> bool {
        let applied_all = |metrics: &Metrics| {
            let of_this_term =
                metrics.cluster_committed.filter(|id| id.leader_id.term == metrics.current_term);
            of_this_term.is_some() && metrics.last_applied >= of_this_term
        };
        self.metrics(applied_all)
    }

    async fn barrier(&self) -> Result<(), NotLeader> {
        self.await_turn().await;
        let term = self.leading_term().ok_or(NotLeader)?;
        let confirmed = timeout(2 * LEASE, self.raft.ensure_linearizable(ReadPolicy::ReadIndex)).await;
        if matches!(confirmed, Ok(Ok(_))) && self.leading_term() == Some(term) {
            Ok(())
        } else {
            Err(NotLeader)
        }
    }

    async fn ready(&self) {
        self.await_turn().await;
        // Followers can commit without the leader's disk, so its backlog needs a bound of its own. The wait
        // ends: a run that makes no room is given up, and a leader whose disk stays behind hands over.
        let has_room = || {
            let proposals = &self.shared.state.lock().proposals;
            proposals.term().is_none() || (proposals.has_room() && !self.link.store.is_backlogged())
        };
        self.wait_until(has_room).await;
    }

    async fn await_turn(&self) {
        let steady = || {
            let (open, paused) = {
                let proposals = &self.shared.state.lock().proposals;
                (proposals.open_term(), proposals.paused)
            };
            match self.confirmation() {
                _ if paused => false,
                // Cut off from its majority: waiting will not help.
                Some((_, Some(age))) if age > LEASE + TURN_PATIENCE => true,
                Some((term, _)) => open == Some(term) && self.has_lease(term, Duration::ZERO),
                None => !self.metrics(|metrics| metrics.state.is_candidate()),
            }
        };
        if !steady() {
            timeout(TURN_PATIENCE, self.wait_until(steady)).await.ok();
        }
    }

    /// Looks again whenever proposals settle, and once a heartbeat for what only Raft's metrics show.
    pub async fn wait_until(&self, holds: impl Fn() -> bool) {
        while !holds() {
            let settled = self.shared.settled.notified();
            if !holds() {
                timeout(HEARTBEAT, settled).await.ok();
            }
        }
    }
}

impl<M> Leader<'_, M> {
    pub fn term(&self) -> Term {
        self.term
    }

    /// The machine, and the draft to append whole commands to. What one call appends stays in one entry,
    /// whose body `Machine::apply` gets on every replica.
    pub fn split(&mut self) -> (&mut M, &mut BytesMut) {
        let State { machine, proposals, .. } = &mut *self.state;
        (machine, proposals.draft())
    }

    /// Resolves when all that has been drafted so far is applied; at once if nothing is outstanding.
    pub fn ticket(&mut self) -> Ticket {
        self.state.proposals.ticket()
    }
}

impl<M> Deref for Leader<'_, M> {
    type Target = M;

    fn deref(&self) -> &M {
        &self.state.machine
    }
}

impl<M> DerefMut for Leader<'_, M> {
    fn deref_mut(&mut self) -> &mut M {
        &mut self.state.machine
    }
}

impl<M> Drop for Leader<'_, M> {
    fn drop(&mut self) {
        if self.state.proposals.is_due() {
            self.shared.work.notify_one();
        }
    }
}
