//! Three hosts with one lane, on simulated disks, network and time.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use loglane_io::SimDisk;
use loglane_lanes::sim::Switch;
use loglane_lanes::{Host, HostConfig, Lane, StartError};
use loglane_records::{LaneId, NodeId};
use tempfile::TempDir;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::journal::{self, Journal};

pub const LANE: LaneId = LaneId(1);
pub const NODES: [usize; 3] = [0, 1, 2];

pub struct Cluster {
    pub switch: Switch,
    pub disks: [SimDisk; 3],
    pub retention_bytes: u64,
    /// Every number that was acknowledged, in order.
    pub written: Vec<u64>,
    running: [Option<Running>; 3],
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
        let disks = NODES.map(|node| SimDisk::new(seed * 3 + node as u64));
        let (switch, (written, running)) = (Switch::new(seed), Default::default());
        let mut cluster =
            Self { switch, disks, retention_bytes, written, running, root: TempDir::new().unwrap() };
        cluster.boot(&NODES).await;
        cluster.await_leader(0).await;
        cluster
    }

    pub fn dir(&self, node: usize) -> PathBuf {
        self.root.path().join(node.to_string())
    }

    pub fn config(&self, node: usize) -> HostConfig {
        HostConfig {
            node: NodeId(node as i32),
            data_dir: self.dir(node),
            peers: NODES.map(|node| (NodeId(node as i32), node.to_string())).into(),
            network: self.switch.plug(node),
            disk: Arc::new(self.disks[node].clone()),
            store: loglane_store::Options { tail_cache_bytes: 2 << 20, ..Default::default() },
            raft_log_retention_bytes: self.retention_bytes,
        }
    }

    pub async fn launch(config: HostConfig) -> Result<Running, StartError> {
        let host = Host::start(config, CancellationToken::new()).await?;
        let lane = host.open_lane(LANE, host.founders(), Journal::new(host.store().lane(LANE))).await?;
        Ok(Running { host, lane })
    }

    pub async fn boot(&mut self, nodes: &[usize]) {
        let launched = join_all(nodes.iter().map(|&node| Self::launch(self.config(node)))).await;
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

    pub fn node(&self, node: usize) -> &Running {
        self.running[node].as_ref().unwrap()
    }

    /// The node that would take a write. There are never two.
    pub fn leader(&self) -> Option<usize> {
        let leaders: Vec<_> = NODES
            .into_iter()
            .filter(|&node| self.is_up(node) && self.node(node).lane.lead().is_ok())
            .collect();
        assert!(leaders.len() <= 1, "nodes {leaders:?} lead at once");
        leaders.first().copied()
    }

    pub async fn await_leader(&self, node: usize) {
        let all_in_sync = || self.node(node).host.leadership(LANE).is_some_and(|l| l.in_sync.len() == 3);
        eventually("the leader returns", || self.leader() == Some(node) && all_in_sync()).await;
    }

    /// Commits `count` records of `bytes` bytes through whichever node leads.
    pub async fn write(&mut self, count: usize, bytes: usize) {
        eventually("a leader is elected", || self.leader().is_some()).await;
        let lane = self.node(self.leader().unwrap()).lane.clone();
        for _ in 0..count {
            let number = self.written.len() as u64 + 1;
            journal::draft(&lane, number, bytes).unwrap().1.committed().await.unwrap();
            self.written.push(number);
        }
    }

    pub async fn read(&self, node: usize) -> Vec<u64> {
        journal::read(self.node(node).host.store(), &self.node(node).lane).await
    }

    /// Waits until the node has applied everything, and checks its records and its state.
    pub async fn assert_whole(&self, node: usize) {
        let lane = &self.node(node).lane;
        eventually("the node catches up", || lane.lock().end.0 >= self.written.len() as i64).await;
        assert_eq!(self.read(node).await, self.written);
        assert_eq!(lane.lock().sum, self.written.iter().sum());
    }
}

pub async fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "not within a simulated minute: {what}");
        sleep(Duration::from_millis(1)).await;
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
