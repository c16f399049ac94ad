//! One Raft group, as the rest of the node uses it.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use bytes::BytesMut;
use loglane_records::{LaneId, NodeId, PartitionId, Term};
use loglane_store::{LaneStore, Store};
use loglane_telemetry::Parent;
use openraft::async_runtime::WatchReceiver;
use openraft::{Instant as _, LogIdOptionExt, ReadPolicy, type_config::alias};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use crate::link::Link;
use crate::raft::apply::{Applier, Shared, State};
use crate::raft::log::Log;
use crate::raft::network::{Clients, Followers};
use crate::raft::{self, HEARTBEAT, LEASE, Metrics, Raft, Types};
use crate::tasks::Tasks;
use crate::transfer::{Requirement, Source};
use crate::{Holding, Machine, Members, NotLeader, Replica, StartError, Ticket};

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
    /// Locked during an install.
    pub last_installed: tokio::sync::Mutex<Option<Instant>>,
    pub followers: Followers,
    /// What `Lane::set_members` last asked for.
    pub wanted: watch::Sender<Option<Members>>,
    pub in_sync_count: AtomicUsize,
    /// Whether a majority of the voters has room for records.
    pub has_room: AtomicBool,
    pub tasks: Tasks,
    /// Each `Tailing` holds a reference.
    tailers: Arc<()>,
    metrics: alias::WatchReceiverOf<Types, Metrics>,
}

/// While it lives, the replica hears of each commit at once, and not with the next entry or heartbeat.
pub struct Tailing {
    _count: Arc<()>,
}

/// The lane's lock, held by its established leader within its lease.
pub struct Leader<'a, M> {
    state: MutexGuard<'a, State<M>>,
    shared: &'a Shared,
    term: Term,
    has_drafted: bool,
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
        let tasks = link.tasks.child();
        let shared = Shared::new(state.clone(), own, tasks.stop_token());
        Ok(Self { state, core: Arc::new(Core::start(id, first_members, shared, link, tasks).await?) })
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
        Ok(Leader { state, shared: &self.core.shared, term, has_drafted: false })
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

    /// The members that this replica works towards whenever it leads. The first voter is the preferred
    /// leader. A node votes only once it has caught up, and no step leaves the lane without a live majority.
    pub fn set_members(&self, voters: &[NodeId], learners: &[NodeId]) {
        let wanted =
            (!voters.is_empty()).then(|| Members { voters: voters.into(), learners: learners.into() });
        self.core.wanted.send_if_modified(|known| std::mem::replace(known, wanted.clone()) != wanted);
    }

    /// The members as this replica has applied them, in order of node id.
    pub fn members(&self) -> Members {
        self.state.lock().meta.last_membership.membership().into()
    }

    /// How many voters are keeping up, the leader among them; 0 unless this node leads.
    pub fn in_sync_count(&self) -> usize {
        self.core.in_sync_count.load(Ordering::Relaxed)
    }

    /// Resolves once `count` voters have synced all that is applied here now, or the lead is lost.
    pub async fn replicated(&self, count: usize) -> Result<(), NotLeader> {
        let end = self.state.lock().meta.last_log_id.next_index();
        let holders = |metrics: &Metrics| {
            let matched = metrics.replication.as_ref().filter(|_| metrics.state.is_leader())?;
            let holds = |voter: &u64| matched.get(voter).is_some_and(|matched| matched.next_index() >= end);
            let mut nodes: Vec<_> = metrics.membership_config.voter_ids().filter(holds).collect();
            nodes.dedup_by_key(|&mut voter| Replica::from_bits(voter).node);
            Some(nodes.len())
        };
        let wait = self.core.raft.wait(None);
        let seen =
            wait.metrics(|metrics| holders(metrics).is_none_or(|held| held >= count), "replicated").await;
        seen.ok().as_ref().and_then(holders).map(drop).ok_or(NotLeader)
    }

    /// Whether this node, and a majority of the voters, have room for more records.
    pub fn has_room(&self) -> bool {
        self.core.link.store.has_room() && self.core.has_room.load(Ordering::Relaxed)
    }

    pub fn tail(&self) -> Tailing {
        Tailing { _count: self.core.tailers.clone() }
    }

    /// Whether another replica is pulling the partition from this one. Compacting it here, or advancing its
    /// clean offset, would make that copy start again.
    pub fn is_being_copied(&self, partition: PartitionId) -> bool {
        self.state.lock().copies.is_being_served(partition)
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
        shared: Arc<Shared>,
        link: Arc<Link>,
        tasks: Tasks,
    ) -> Result<Self, StartError> {
        let followers = Followers::default();
        let raft = loop {
            let clients =
                Clients { link: link.clone(), shared: shared.clone(), followers: followers.clone() };
            let applier = Applier { shared: shared.clone(), store: link.store.clone() };
            let started =
                Raft::new(link.me.to_bits(), raft::config(), clients, Log(shared.clone()), applier).await;
            let applied = shared.state.lock().meta.last_log_id;
            match (started, shared.spent_damage().and(applied)) {
                (Ok(raft), _) => break raft,
                (Err(_), Some(applied)) => shared.store.purge(raft::codec::entry_id(applied)),
                (Err(error), None) => return Err(StartError::Raft { lane: id, reason: error.to_string() }),
            }
        };
        Ok(Self {
            id,
            first_members,
            metrics: raft.metrics(),
            raft,
            shared,
            link,
            followers,
            tasks,
            wanted: Default::default(),
            handing_over: Default::default(),
            last_installed: Default::default(),
            in_sync_count: Default::default(),
            has_room: true.into(),
            tailers: Default::default(),
        })
    }

    /// Tells whoever waits for this replica that it has stopped.
    pub fn end(&self) {
        self.shared.change(|state| {
            state.end_run();
            state.proposals.give_up();
        });
    }

    pub fn is_tailed(&self) -> bool {
        Arc::strong_count(&self.tailers) > 1
    }

    /// Every replica of the lane, whether it votes or not.
    pub fn sources(&self) -> Vec<Source> {
        let mut nodes: Vec<_> = self.metrics(|metrics| {
            metrics.membership_config.nodes().map(|(&id, _)| Replica::from_bits(id).node).collect()
        });
        if nodes.is_empty() {
            nodes.extend(self.first_members.iter().map(|member| member.node));
        }
        nodes.dedup();
        nodes.into_iter().map(|node| Source { node, lane: self.id }).collect()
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

    pub fn is_caught_up(&self) -> bool {
        let applied_all = |metrics: &Metrics| {
            let of_this_term =
                metrics.cluster_committed.filter(|id| id.leader_id.term == metrics.current_term);
            of_this_term.is_some() && metrics.last_applied >= of_this_term
        };
        self.metrics(applied_all) && !self.shared.state.lock().copies.is_wanting()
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
        // Followers can commit without the leader's disk, so its backlog needs a bound of its own. The wait
        // ends: a run that makes no room is given up, and a leader whose disk stays behind hands over.
        let has_room = || {
            let proposals = &self.shared.state.lock().proposals;
            proposals.term().is_none() || (proposals.has_room() && !self.link.store.is_backlogged())
        };
        // The lease can lapse during that wait. A write refused for it would be passed by those behind it.
        self.await_turn().await;
        while !has_room() {
            self.wait_until(has_room).await;
            self.await_turn().await;
        }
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
        self.has_drafted = true;
        let State { machine, proposals, .. } = &mut *self.state;
        (machine, proposals.draft())
    }

    /// Each replica applies the entry being drafted only once it holds these records. It pulls what it
    /// lacks from its own lane's peers, or from the replicas of lane `from` on `nodes`.
    pub fn require(&mut self, holdings: impl IntoIterator<Item = Holding>, from: LaneId, nodes: &[NodeId]) {
        self.state.proposals.require(Requirement {
            holdings: holdings.into_iter().map(Into::into).collect(),
            lane: from.0,
            nodes: nodes.iter().map(|node| node.0).collect(),
        });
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
        if self.has_drafted
            && let Some(request) = Parent::current()
            && let Some(proposal) = self.state.proposals.draft_id()
        {
            self.state.traces.drafted(self.shared.store.id(), proposal, request);
        }
        if self.state.proposals.is_due() {
            self.shared.work.notify_one();
        }
    }
}
