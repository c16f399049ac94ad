//! One node's lanes, store and peer link, from start to stop.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{BoxFuture, join_all};
use loglane_io::Disk;
use loglane_records::{LaneId, NodeId, Term};
use loglane_store::{Damage, Store};
use loglane_telemetry::{Parent, span};
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::info;

use crate::checkpoint;
use crate::identity::Manifest;
use crate::lane::Core;
use crate::link::message::{Call, Errand, Message};
use crate::node::Node;
use crate::transfer::pull::Puller;
use crate::transfer::{Source, gate, repair};
use crate::{
    Fatal, Holding, Lane, Leadership, Machine, Network, Pace, Replica, StartError, Unreachable, dispatch,
    members, rescue, steer,
};

/// How long a node waits for its fellow founders before it says so.
const QUIET_FOUNDING: Duration = Duration::from_secs(3);

pub struct HostConfig {
    pub node: NodeId,
    pub data_dir: PathBuf,
    /// Every founder's peer address, this node's among them. A node that joins has only its own.
    pub peers: BTreeMap<NodeId, String>,
    pub network: Arc<dyn Network>,
    pub disk: Arc<dyn Disk>,
    pub store: loglane_store::Options,
    /// How far back in the shared log Raft entries are kept. A replica further behind catches up by
    /// transfer.
    pub raft_log_retention_bytes: u64,
    /// Into how many strands this node splits work that one task or lock would cap: at least 1. It sends
    /// entries to each peer over that many connections, and asks for that many lanes for each replica list.
    pub width: usize,
}

/// Answers the calls of other nodes.
pub trait Service: Send + Sync {
    fn call(self: Arc<Self>, request: Bytes) -> BoxFuture<'static, Bytes>;
}

/// A member of a founded cluster.
#[derive(Clone)]
pub struct Host {
    node: Arc<Node>,
    manifest: Arc<Manifest>,
}

impl Host {
    /// Locks the data directory, recovers the store, and waits until the cluster is founded or `stop`.
    pub async fn start(config: HostConfig, stop: CancellationToken) -> Result<Self, StartError> {
        Self::enter(config, None, stop).await
    }

    /// As `start`, but an empty node joins the cluster of the member whose peer address is `address`. A
    /// member needs that address no more.
    pub async fn join(
        config: HostConfig,
        address: String,
        stop: CancellationToken,
    ) -> Result<Self, StartError> {
        Self::enter(config, Some(&address), stop).await
    }

    async fn enter(
        config: HostConfig,
        join: Option<&str>,
        stop: CancellationToken,
    ) -> Result<Self, StartError> {
        let retention_bytes = config.raft_log_retention_bytes;
        let node = Arc::new(Node::open(config, join, &stop).await?);
        let handler = node.clone();
        node.link.start(Arc::new(move |peer, lane, request| {
            Box::pin(dispatch::answer(handler.clone(), peer, lane, request))
        }));
        node.link.tasks.spawn(checkpoint::keep_up(node.clone(), retention_bytes));
        node.link.tasks.spawn(repair::keep_repairing(node.clone()));

        let mut founded = node.link.founded.subscribe();
        let founding = async {
            if timeout(QUIET_FOUNDING, founded.wait_for(|founded| *founded)).await.is_err() {
                info!("waiting for the other nodes: a cluster is founded once all of them are up");
                founded.wait_for(|founded| *founded).await.ok();
            }
        };
        let outcome = tokio::select! {
            biased;
            () = founding => Ok(()),
            () = stop.cancelled() => Err(StartError::Stopped),
            fatal = node.link.tasks.failed() => Err(StartError::Founding(fatal)),
        };
        if let Err(error) = outcome {
            node.close().await;
            return Err(error);
        }
        let manifest = node.link.roster.lock().identity.manifest.clone();
        Ok(Self { node, manifest: Arc::new(manifest.expect("a founded cluster has a manifest")) })
    }

    pub fn me(&self) -> Replica {
        self.node.link.me
    }

    pub fn cluster_id(&self) -> &str {
        &self.manifest.cluster_id
    }

    /// In order of node id, with the incarnations that they had at the founding.
    pub fn founders(&self) -> Vec<Replica> {
        self.manifest.founders.clone()
    }

    pub fn store(&self) -> &Store {
        &self.node.store
    }

    /// Starts this node's replica of a lane from its last checkpoint. `first_members` must be the same
    /// on every node and at every start; the first is the preferred leader.
    pub async fn open_lane<M: Machine>(
        &self,
        id: LaneId,
        first_members: Vec<Replica>,
        machine: M,
    ) -> Result<Lane<M>, StartError> {
        let Node { link, store, lanes, .. } = &*self.node;
        let lane = Lane::open(id, first_members, machine, store, link.clone()).await?;
        assert!(lanes.write().insert(id, lane.core.clone()).is_none(), "lane {id} is opened once");
        link.directory.touch();
        let (core, tasks) = (|| lane.core.clone(), &lane.core.tasks);
        tasks.spawn(steer::initialize(core()));
        tasks.spawn(steer::propose(core()));
        tasks.spawn(steer::follow_raft(core()));
        tasks.spawn(members::tend(core()));
        tasks.spawn(members::watch_fitness(core()));
        tasks.spawn(gate::keep_open(self.node.clone(), core()));
        tasks.spawn(rescue::watch(core()));
        Ok(lane)
    }

    /// Stops this node's replica of a retired data lane, if it is open, and deletes all that it stored.
    pub async fn close_lane(&self, id: LaneId) -> io::Result<()> {
        if [LaneId::CONTROL, LaneId::ROSTER].contains(&id) || !self.node.store.lanes().contains(&id) {
            return Ok(());
        }
        // On a task of its own, so that a caller who gives up leaves no lane half closed.
        let node = self.node.clone();
        tokio::spawn(async move { node.discard_lane(id).await }).await?.map_err(io::Error::other)
    }

    /// Puts a node out of the cluster for good. Every node hears of it, and that one stops.
    pub fn forget(&self, node: NodeId) {
        self.node.link.change_book(|roster| roster.identity.book.forget(node));
    }

    /// Notes in the data directory that the cluster writes this format, so that an older build refuses it.
    pub fn raise_format(&self, format: u32) {
        self.node.link.change_book(|roster| roster.identity.format = format.max(roster.identity.format));
    }

    /// Hands a lane that this node leads to its preferred leader now. Returns whether that one leads.
    pub async fn elect_preferred(&self, lane: LaneId) -> bool {
        let Some(core) = self.node.core(lane) else { return false };
        let preferred = core.wanted_members().voters.first().copied();
        if let Some((successor, _)) = core.successors().into_iter().find(|(it, _)| Some(it.node) == preferred)
        {
            core.hand_over(successor).await;
        }
        self.leadership(lane).is_some_and(|led| Some(led.leader) == preferred)
    }

    /// Pulls what this node's replica of `into` lacks of `holdings` from the replicas of `from` on `nodes`,
    /// this one included. It can be cancelled or fail at any point, and a later call goes on from there.
    /// What it has pulled survives a restart once a checkpoint has followed.
    pub async fn copy(
        &self,
        into: LaneId,
        from: LaneId,
        nodes: &[NodeId],
        holdings: &[Holding],
        pace: Pace,
    ) -> io::Result<()> {
        let core = self.node.open_core(into)?;
        let sources = nodes.iter().map(|&node| Source { node, lane: from }).collect();
        let pulling = Puller::new(&self.node, &core, pace, None).run(sources, holdings.to_vec());
        let outcome = core.shared.stop.run_until_cancelled(pulling).await;
        outcome.ok_or_else(|| io::Error::other(format!("lane {into} is closing")))?.into_result()
    }

    /// Makes durable what every lane here has applied and copied.
    pub async fn checkpoint(&self) -> io::Result<()> {
        checkpoint::take(&self.node).await.map(drop).map_err(io::Error::other)
    }

    /// The records that this node should have and cannot read, as far as found since its start. Those of
    /// which a peer has a good copy leave the list as they are repaired.
    pub fn damage(&self) -> Vec<Damage> {
        [self.node.store.damage(), self.node.lost.lock().clone()].concat()
    }

    /// Limits what this node pulls for catch-up and throttled copies together. 0 lifts the limit.
    pub fn set_transfer_rate(&self, bytes_per_second: u64) {
        self.node.throttle.set_rate(bytes_per_second);
    }

    /// How long an applied Raft entry is kept at most, and with it any deleted record that it holds.
    pub fn set_raft_log_age(&self, age: Duration) {
        *self.node.raft_log_age.write() = age;
    }

    /// Who leads any lane of the cluster. `None` during an election.
    pub fn leadership(&self, lane: LaneId) -> Option<Leadership> {
        // The lease can run out between two announcements.
        let still_leads = || self.node.core(lane).is_some_and(|core| core.leading_term().is_some());
        self.node
            .link
            .directory
            .leadership(lane)
            .filter(|known| known.leader != self.me().node || still_leads())
    }

    /// The same, waiting through an election for as long as `patience`.
    pub async fn await_leader(&self, lane: LaneId, patience: Duration) -> Option<Leadership> {
        let mut changes = self.changes();
        if self.leadership(lane).is_none() {
            timeout(patience, changes.wait_for(|()| self.leadership(lane).is_some())).await.ok();
        }
        self.leadership(lane)
    }

    /// The last term in which this node has known the lane to have a leader.
    pub fn last_term(&self, lane: LaneId) -> Term {
        self.node.link.directory.last_term(lane)
    }

    /// The present term of each lane that is open here.
    pub fn terms(&self) -> Vec<(LaneId, Term)> {
        self.node.cores().iter().map(|core| (core.id, Term(core.metrics(|m| m.current_term)))).collect()
    }

    /// Whether the node is this one or is connected to it.
    pub fn is_alive(&self, node: NodeId) -> bool {
        self.node.link.directory.is_alive(node)
    }

    /// Whether the node is alive, or connected to a peer that can pass calls on to it.
    pub fn is_within_reach(&self, node: NodeId) -> bool {
        self.is_alive(node) || self.node.link.directory.go_between(node).is_some()
    }

    /// The [`HostConfig::width`] of a node that is alive.
    pub fn width(&self, node: NodeId) -> Option<usize> {
        let link = &self.node.link;
        if node == link.me.node { Some(link.width) } else { Some(link.directory.presence(node)?.width) }
    }

    /// Whether the node is alive, or has been out of touch for less than `patience` and did not say that it stops.
    pub fn may_be_alive(&self, node: NodeId, patience: Duration) -> bool {
        self.node.link.directory.may_be_alive(node, patience)
    }

    /// Changes when a leadership, a lane's members or a node's liveness may have.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.node.link.directory.changes()
    }

    pub fn serve(&self, service: Arc<dyn Service>) {
        *self.node.service.write() = Some(service);
    }

    /// Calls a node's `Service`, this node's included.
    pub async fn call(&self, node: NodeId, request: Bytes) -> Result<Bytes, Unreachable> {
        if node == self.me().node {
            return Ok(self.node.service().ok_or(Unreachable(node))?.call(request).await);
        }
        let span = span!(Parent::current(), "call", otel.kind = "client", loglane.peer = node.0);
        let trace = Parent::of(&span).map(Parent::to_bytes).unwrap_or_default();
        match self
            .node
            .link
            .run_errand(node, LaneId::CONTROL, Errand::Call(Call { trace }), vec![request])
            .await?
        {
            (Message::Done(()), reply) => Ok(reply),
            _ => Err(Unreachable(node)),
        }
    }

    /// Passes on every lane that this node leads and another can, and takes on no more.
    pub async fn hand_over(&self) {
        self.node.link.directory.announce_stopping();
        let pass_on = |core: Arc<Core>| async move {
            core.raft.runtime_config().elect(false);
            core.step_down().await;
        };
        join_all(self.node.cores().into_iter().map(pass_on)).await;
    }

    /// Resolves when the node cannot go on.
    pub async fn failed(&self) -> Fatal {
        tokio::select! {
            biased;
            error = self.node.store.failed() => error.into(),
            fatal = self.node.link.tasks.failed() => fatal,
        }
    }

    /// Stops every lane and task, checkpoints, and frees the data directory.
    pub async fn close(&self) {
        self.node.close().await;
    }
}
