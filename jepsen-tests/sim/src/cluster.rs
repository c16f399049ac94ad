//! The nodes of one run, each under a supervisor that starts it again when it stops by itself.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use loglane_broker::Broker;
use loglane_broker::cluster::Advertised;
use loglane_io::SimDisk;
use loglane_lanes::sim::Switch;
use loglane_lanes::{Fatal, Host, HostConfig, StartError};
use loglane_records::NodeId;
use loglane_state::Settings;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::clients::member::SESSION_MS;
use crate::world::World;

pub const INTERNAL_PARTITIONS: i32 = 2;
const RESTART_PAUSE: Duration = Duration::from_millis(100);

pub struct Cluster {
    pub world: Rc<World>,
    pub switch: Switch,
    /// Those that have been decommissioned are gone from here.
    nodes: RefCell<BTreeMap<NodeId, Rc<Node>>>,
    founders: i32,
    /// Small in most runs, so that a short absence ends in a transfer and segments turn over.
    scale_bytes: u64,
    /// What most nodes start with. Now and then one comes back on a machine of another size.
    width: usize,
}

pub struct Node {
    pub id: NodeId,
    pub dir: PathBuf,
    pub disk: RefCell<SimDisk>,
    /// Whether a fault has made its disk fail, which stops a node by design.
    pub may_fail: Cell<bool>,
    /// Whether it hands its lanes over when it is next told to stop.
    is_polite: Cell<bool>,
    supervisor: RefCell<Option<(CancellationToken, JoinHandle<()>)>>,
}

/// How a node goes down.
#[derive(Clone, Copy, Debug)]
pub enum Death {
    PowerCut,
    Kill,
    Terminate,
}

impl Cluster {
    pub async fn found(world: Rc<World>) -> Rc<Self> {
        let (founders, scale_bytes) =
            (if fastrand::u8(..8) == 0 { 5 } else { 3 }, 16 << fastrand::u8(10..16));
        let (switch, width) = (Switch::new(fastrand::u64(..)), if fastrand::u8(..3) == 0 { 2 } else { 1 });
        let cluster =
            Rc::new(Self { world, switch, nodes: RefCell::default(), founders, scale_bytes, width });
        (1..=founders).for_each(|id| cluster.add(NodeId(id)));
        while !cluster.is_settled().await {
            sleep(Duration::from_millis(20)).await;
        }
        cluster
    }

    pub fn nodes(&self) -> Vec<Rc<Node>> {
        self.nodes.borrow().values().cloned().collect()
    }

    /// Starts an empty node. One that is no founder joins.
    pub fn add(self: &Rc<Self>, id: NodeId) {
        let (dir, disk) = (self.world.scratch.join(id.to_string()), SimDisk::new(fastrand::u64(..)).into());
        let (may_fail, is_polite, supervisor) = Default::default();
        let node = Rc::new(Node { id, dir, disk, may_fail, is_polite, supervisor });
        self.nodes.borrow_mut().insert(id, node.clone());
        self.boot(&node);
    }

    pub fn boot(self: &Rc<Self>, node: &Rc<Node>) {
        let stop = CancellationToken::new();
        let supervisor = self.clone().supervise(node.clone(), stop.clone());
        let task = spawn_local(supervisor.instrument(tracing::info_span!("node", id = node.id.0)));
        assert!(node.supervisor.replace(Some((stop, task))).is_none(), "a node runs once");
    }

    /// The nodes go down at the same instant.
    pub async fn halt(&self, nodes: &[Rc<Node>], death: Death) {
        let halt = |node: &Rc<Node>| {
            let (stop, task) = node.supervisor.take().expect("the node was booted");
            match death {
                Death::PowerCut => drop(node.disk.replace_with(|disk| disk.restart())),
                Death::Kill => drop(node.disk.replace_with(|disk| disk.restart_process())),
                Death::Terminate => node.is_polite.set(true),
            }
            stop.cancel();
            task
        };
        join_all(nodes.iter().map(halt)).await;
    }

    /// Whether every node is ready and has the same metadata, every replica is in sync, and no move or
    /// decommission is under way.
    pub async fn is_settled(&self) -> bool {
        let mut agreed = None;
        for node in self.nodes() {
            let door = self.world.doors.borrow().get(&node.id).cloned();
            let Some((broker, _)) = door.filter(|(broker, _)| broker.is_ready()) else { return false };
            let status = broker.cluster_status().await;
            let is_staying = status.nodes.iter().all(|node| node.alive && node.drain.is_none());
            let version = broker.status().metadata_version;
            if *agreed.get_or_insert(version) != version
                || status.under_replicated + status.offline + status.moves > 0
                || status.rebalancing
                || !is_staying
            {
                return false;
            }
        }
        true
    }

    async fn supervise(self: Rc<Self>, node: Rc<Node>, stop: CancellationToken) {
        loop {
            let ended = self.serve(&node, &stop).await;
            match ended.filter(|_| !stop.is_cancelled()) {
                None => return,
                Some(Fatal::Decommissioned) => return drop(self.nodes.borrow_mut().remove(&node.id)),
                Some(fatal) if fatal.restarts() || node.may_fail.take() => tracing::info!(%fatal, "stopped"),
                Some(fatal) => return self.world.break_down(format!("node {} stopped: {fatal}", node.id)),
            }
            node.disk.replace_with(|disk| disk.restart_process());
            if stop.run_until_cancelled(sleep(RESTART_PAUSE)).await.is_none() {
                return;
            }
        }
    }

    /// One life of a node, as `loglane serve` leads it. `None` if it was told to stop.
    async fn serve(&self, node: &Node, stop: &CancellationToken) -> Option<Fatal> {
        let host = match self.start_host(node, stop.clone()).await {
            Ok(host) => host,
            Err(error) => return fatal_of(error),
        };
        let me = Advertised { host: format!("node-{}", node.id), port: 9092 };
        let ended = match Broker::start(host.clone(), settings(), me).await {
            Ok(broker) => {
                let down = CancellationToken::new();
                self.world.doors.borrow_mut().insert(node.id, (broker.clone(), down.clone()));
                let ended = tokio::select! {
                    fatal = host.failed() => Some(fatal),
                    fatal = broker.failed() => Some(fatal),
                    () = stop.cancelled() => None,
                };
                if node.is_polite.take() && ended.is_none() {
                    host.hand_over().await;
                }
                self.world.doors.borrow_mut().remove(&node.id);
                down.cancel();
                broker.stop().await;
                ended
            }
            Err(error) => fatal_of(error),
        };
        host.close().await;
        ended
    }

    async fn start_host(&self, node: &Node, stop: CancellationToken) -> Result<Host, StartError> {
        let is_founder = node.id.0 <= self.founders;
        let peers = if is_founder { 1..=self.founders } else { node.id.0..=node.id.0 };
        let config = HostConfig {
            node: node.id,
            data_dir: node.dir.clone(),
            peers: peers.map(|id| (NodeId(id), id.to_string())).collect(),
            network: self.switch.plug(node.address()),
            disk: Arc::new(node.disk.borrow().clone()),
            store: loglane_store::Options {
                tail_cache_bytes: 2 * self.scale_bytes as usize,
                index_cache_bytes: 1 << 20,
                segment_bytes: 4 * self.scale_bytes,
                ..Default::default()
            },
            raft_log_retention_bytes: self.scale_bytes,
            width: if fastrand::u8(..8) == 0 { fastrand::usize(1..=3) } else { self.width },
        };
        if is_founder { Host::start(config, stop).await } else { Host::join(config, "1".into(), stop).await }
    }
}

impl Node {
    pub fn address(&self) -> usize {
        self.id.0 as usize
    }

    /// Gives a halted node another volume: an empty one, or a copy of one with its files.
    pub fn replace_volume(&self, disk: SimDisk, files: Option<&Path>) {
        self.disk.replace(disk);
        std::fs::remove_dir_all(&self.dir).ok();
        files.into_iter().for_each(|files| std::fs::rename(files, &self.dir).expect("a copy can be renamed"));
    }
}

fn fatal_of(error: StartError) -> Option<Fatal> {
    match error {
        StartError::Stopped => None,
        StartError::Founding(fatal) => Some(fatal),
        StartError::RetiredId(_) => Some(Fatal::Decommissioned),
        error => Some(Fatal::Failed(error.to_string())),
    }
}

/// What takes minutes by default happens several times in a run.
fn settings() -> Settings {
    let (session, partitions) = (SESSION_MS.to_string(), INTERNAL_PARTITIONS.to_string());
    let settings = Settings::parse([
        ("group.consumer.min.session.timeout.ms", &*session),
        ("group.consumer.session.timeout.ms", &*session),
        ("offsets.topic.num.partitions", &*partitions),
        ("transaction.state.log.num.partitions", &*partitions),
        ("log.cleaner.backoff.ms", "500"),
        ("log.cleaner.dedupe.buffer.size", "65536"),
        ("log.erase.delay.ms", "3000"),
        ("log.retention.check.interval.ms", "1000"),
        ("log.scrub.interval.ms", "3000"),
    ]);
    settings.expect("the settings are valid")
}
