//! Hosts that share a lane, on simulated disks, network and time.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use loglane_io::SimDisk;
use loglane_lanes::sim::Switch;
use loglane_lanes::{Failure, Host, HostConfig, Lane, Replica, StartError};
use loglane_records::{LaneId, NodeId};
use tempfile::TempDir;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::journal::{self, Journal};

pub const LANE: LaneId = LaneId(1);
/// The founders, unless a test says otherwise.
pub const NODES: [usize; 3] = [0, 1, 2];
const MAX_NODES: usize = 6;

pub struct Cluster {
    pub switch: Switch,
    pub disks: [SimDisk; MAX_NODES],
    pub retention_bytes: u64,
    /// Each node's at its next start. They differ, so that every test runs with one line and with several.
    pub widths: [usize; MAX_NODES],
    /// Every number that was acknowledged, in order.
    pub written: Vec<u64>,
    /// Whose address the nodes that are no founders are given.
    pub join_through: usize,
    founders: usize,
    running: [Option<Running>; MAX_NODES],
    root: TempDir,
}

#[derive(Clone)]
pub struct Running {
    pub host: Host,
    pub lane: Lane<Journal>,
}

/// A node's volume at one moment.
pub struct Backup(SimDisk, TempDir);

impl Cluster {
    /// Founded, and led by node 0, which is the preferred one.
    pub async fn start(seed: u64, retention_bytes: u64) -> Self {
        Self::found(seed, retention_bytes, NODES.len()).await
    }

    pub async fn found(seed: u64, retention_bytes: u64, founders: usize) -> Self {
        fastrand::seed(seed);
        let disks = std::array::from_fn(|node| SimDisk::new(seed * MAX_NODES as u64 + node as u64));
        let (switch, root, (written, running)) =
            (Switch::new(seed), TempDir::new().unwrap(), Default::default());
        let (widths, join_through) = (std::array::from_fn(|node| 1 + (seed as usize + node) % 3), 0);
        let mut cluster =
            Self { switch, disks, retention_bytes, widths, written, join_through, founders, running, root };
        cluster.boot(&Vec::from_iter(0..founders)).await;
        cluster.await_leader(0).await;
        cluster
    }

    pub fn dir(&self, node: usize) -> PathBuf {
        self.root.path().join(node.to_string())
    }

    pub fn config(&self, node: usize) -> HostConfig {
        let peers = if node < self.founders { 0..self.founders } else { node..node + 1 };
        HostConfig {
            node: NodeId(node as i32),
            data_dir: self.dir(node),
            peers: peers.map(|node| (NodeId(node as i32), node.to_string())).collect(),
            network: self.switch.plug(node),
            disk: Arc::new(self.disks[node].clone()),
            store: loglane_store::Options {
                tail_cache_bytes: 2 << 20,
                segment_bytes: 1 << 20,
                ..Default::default()
            },
            raft_log_retention_bytes: self.retention_bytes,
            width: self.widths[node],
        }
    }

    pub fn launch(&self, node: usize) -> impl Future<Output = Result<Running, StartError>> + use<> {
        Self::launch_with(self.config(node), (node >= self.founders).then_some(self.join_through))
    }

    pub async fn launch_with(config: HostConfig, join_through: Option<usize>) -> Result<Running, StartError> {
        let host = match join_through {
            Some(member) => Host::join(config, member.to_string(), CancellationToken::new()).await?,
            None => Host::start(config, CancellationToken::new()).await?,
        };
        let lane = host.open_lane(LANE, host.founders(), Journal::new(host.store().lane(LANE))).await?;
        Ok(Running { host, lane })
    }

    pub async fn boot(&mut self, nodes: &[usize]) {
        let launched = join_all(nodes.iter().map(|&node| self.launch(node))).await;
        for (&node, running) in nodes.iter().zip(launched) {
            self.adopt(node, running.unwrap());
        }
    }

    pub fn adopt(&mut self, node: usize, running: Running) {
        assert!(self.running[node].replace(running).is_none());
    }

    /// Cuts the nodes' power at the same instant.
    pub async fn crash(&mut self, nodes: &[usize]) {
        for &node in nodes {
            self.disks[node] = self.disks[node].restart();
        }
        join_all(
            nodes.iter().map(|&node| self.running[node].take().unwrap()).map(async |r| r.host.close().await),
        )
        .await;
    }

    pub async fn stop(&mut self, node: usize) {
        let Running { host, .. } = self.running[node].take().unwrap();
        host.hand_over().await;
        host.close().await;
    }

    pub fn wipe(&mut self, node: usize) {
        self.disks[node] = SimDisk::new(0);
        std::fs::remove_dir_all(self.dir(node)).unwrap();
    }

    pub fn back_up(&mut self, node: usize) -> Backup {
        let backup = Backup(self.disks[node].clone(), TempDir::new().unwrap());
        self.disks[node] = backup.0.restart_process();
        copy_tree(&self.dir(node), backup.1.path());
        backup
    }

    pub fn restore(&mut self, node: usize, Backup(disk, files): Backup) {
        self.wipe(node);
        self.disks[node] = disk.restart_process();
        copy_tree(files.path(), &self.dir(node));
    }

    pub fn is_up(&self, node: usize) -> bool {
        self.running[node].is_some()
    }

    pub fn up(&self) -> impl Iterator<Item = usize> {
        (0..MAX_NODES).filter(|&node| self.is_up(node))
    }

    /// Opens one more lane on `nodes`, and waits until the first leads it.
    pub async fn open_lane(&self, id: LaneId, nodes: &[usize]) -> Vec<Lane<Journal>> {
        let members: Vec<_> = nodes.iter().map(|&node| self.node(node).host.me()).collect();
        let lanes = join_all(nodes.iter().map(|&node| self.reopen_lane(id, node, &members))).await;
        eventually("the new lane has its leader", || lanes[0].in_sync_count() == nodes.len()).await;
        lanes
    }

    pub async fn reopen_lane(&self, id: LaneId, node: usize, members: &[Replica]) -> Lane<Journal> {
        let host = &self.node(node).host;
        host.open_lane(id, members.into(), Journal::new(host.store().lane(id))).await.unwrap()
    }

    pub fn node(&self, node: usize) -> &Running {
        self.running[node].as_ref().unwrap()
    }

    /// The node that would take a write. There are never two.
    pub fn leader(&self) -> Option<usize> {
        let leaders: Vec<_> = self.up().filter(|&node| self.node(node).lane.lead().is_ok()).collect();
        assert!(leaders.len() <= 1, "nodes {leaders:?} lead at once");
        leaders.first().copied()
    }

    pub async fn await_leader(&self, node: usize) {
        let lane = &self.node(node).lane;
        let all_in_sync = || lane.in_sync_count() == lane.members().voters.len();
        eventually("the leader returns", || self.leader() == Some(node) && all_in_sync()).await;
    }

    /// Commits `count` records of `bytes` bytes through whichever node leads.
    pub async fn write(&mut self, count: usize, bytes: usize) {
        let total = self.written.len() + count;
        while self.written.len() < total {
            eventually("a leader is elected", || self.leader().is_some()).await;
            let (lane, number) = (&self.node(self.leader().unwrap()).lane, self.written.len() as u64 + 1);
            match journal::draft(lane, number, bytes).unwrap().1.committed().await {
                Ok(()) => self.written.push(number),
                Err(failure) => assert_eq!(failure, Failure::NotLeader),
            }
        }
    }

    pub async fn read(&self, node: usize) -> Vec<u64> {
        journal::read(self.node(node).host.store(), &self.node(node).lane).await
    }

    /// Waits until the node has applied everything, and checks its records and its state.
    pub async fn assert_whole(&self, node: usize) {
        let Running { host, lane } = self.node(node);
        tokio::select! {
            biased;
            fatal = host.failed() => panic!("node {node} has failed: {fatal}"),
            () = eventually("the node catches up", || lane.lock().end.0 >= self.written.len() as i64) => {}
        }
        let start = lane.lock().start.0 as usize;
        assert_eq!(self.read(node).await, self.written[start..]);
        assert_eq!(lane.lock().sum, self.written.iter().sum::<u64>());
    }
}

pub fn ids(nodes: &[usize]) -> Vec<NodeId> {
    nodes.iter().map(|&node| NodeId(node as i32)).collect()
}

pub async fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "not within a simulated minute: {what}");
        sleep(Duration::from_millis(2)).await;
    }
}

fn copy_tree(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for entry in std::fs::read_dir(from).unwrap().map(Result::unwrap) {
        if entry.path().is_dir() {
            copy_tree(&entry.path(), &to.join(entry.file_name()));
        } else {
            std::fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
        }
    }
}
