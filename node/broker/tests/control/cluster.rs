//! Brokers in one process, started, joined and crashed at will.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use loglane_broker::Broker;
use loglane_broker::admin::ClusterStatus;
use loglane_broker::cluster::Advertised;
use loglane_io::SimDisk;
use loglane_lanes::sim::Switch;
use loglane_lanes::{Host, HostConfig, Recovery};
use loglane_records::NodeId;
use loglane_state::Settings;
use loglane_state::metadata::{NewTopic, TopicRef};
use tempfile::TempDir;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

/// Of simulated time.
pub const PATIENCE: Duration = Duration::from_secs(120);
pub const STEP: Duration = Duration::from_millis(100);

pub struct Cluster {
    founders: i32,
    /// Of the nodes that start from now on.
    pub width: usize,
    pub switch: Switch,
    disks: BTreeMap<i32, SimDisk>,
    running: BTreeMap<i32, (Arc<Broker>, Host)>,
    root: TempDir,
}

impl Cluster {
    /// Nodes count from 1.
    pub async fn of(founders: i32) -> Self {
        let (disks, running) = Default::default();
        let mut cluster = Self {
            founders,
            width: 1,
            switch: Switch::new(1),
            disks,
            running,
            root: TempDir::new().unwrap(),
        };
        cluster.start(&Vec::from_iter(1..=founders)).await;
        cluster
    }

    /// Starts nodes and waits until they are ready. One that is no founder joins through a running node.
    pub async fn start(&mut self, nodes: &[i32]) {
        self.boot(nodes).await;
        join_all(nodes.iter().map(|id| self.broker(*id).ready())).await;
    }

    /// The same without the wait.
    pub async fn boot(&mut self, nodes: &[i32]) {
        for &id in nodes {
            self.disks.entry(id).or_insert_with(|| SimDisk::new(id as u64));
        }
        let started = join_all(nodes.iter().map(|id| self.launch(*id))).await;
        self.running.extend(nodes.iter().copied().zip(started));
    }

    async fn launch(&self, id: i32) -> (Arc<Broker>, Host) {
        let peers = if id <= self.founders { 1..=self.founders } else { id..=id };
        let config = HostConfig {
            node: NodeId(id),
            data_dir: self.root.path().join(id.to_string()),
            peers: peers.map(|id| (NodeId(id), id.to_string())).collect(),
            network: self.switch.plug(id as usize),
            disk: Arc::new(self.disks[&id].clone()),
            store: Default::default(),
            raft_log_retention_bytes: 1 << 30,
            width: self.width,
        };
        let host = match self.running.keys().next().filter(|_| id > self.founders) {
            Some(member) => Host::join(config, member.to_string(), CancellationToken::new()).await,
            None => Host::start(config, CancellationToken::new()).await,
        };
        let (host, me) = (host.unwrap(), Advertised { host: "localhost".into(), port: 9092 });
        let settings = Settings::parse([("offsets.topic.num.partitions", "5")]).unwrap();
        (Broker::start(host.clone(), settings, me).await.unwrap(), host)
    }

    /// Cuts the node's power.
    pub async fn crash(&mut self, id: i32) {
        self.disks.entry(id).and_modify(|disk| *disk = disk.restart());
        let (broker, host) = self.running.remove(&id).unwrap();
        tokio::join!(broker.stop(), host.close());
    }

    /// Empties the disk of a node that is not running.
    pub fn wipe(&mut self, id: i32) {
        self.disks.remove(&id);
        std::fs::remove_dir_all(self.root.path().join(id.to_string())).unwrap();
    }

    /// Writes off the `lost` nodes' disks on a survivor that is not running.
    pub async fn recover(&self, survivor: i32, lost: &[NodeId]) {
        let (disk, dir) =
            (Arc::new(self.disks[&survivor].clone()), self.root.path().join(survivor.to_string()));
        Recovery::assess(disk, &dir, lost).await.unwrap().force().unwrap();
    }

    pub async fn stop(mut self) {
        while let Some(&id) = self.running.keys().next() {
            self.crash(id).await;
        }
    }

    pub fn broker(&self, id: i32) -> &Arc<Broker> {
        &self.running[&id].0
    }

    pub fn host(&self, id: i32) -> &Host {
        &self.running[&id].1
    }

    pub fn brokers(&self) -> impl Iterator<Item = &Arc<Broker>> {
        self.running.values().map(|(broker, _)| broker)
    }

    pub fn any(&self) -> &Arc<Broker> {
        self.brokers().next().unwrap()
    }

    pub async fn create(&self, topic: NewTopic) {
        self.any().create_topics(vec![topic], false, PATIENCE).await.remove(0).unwrap();
    }

    pub async fn replicas(&self, topic: &str) -> Vec<Vec<i32>> {
        let described = self.any().describe_topics(Some(&[TopicRef::by_name(topic)]), false).await;
        let lanes = described.topics[0].as_ref().unwrap().lanes.iter();
        lanes.map(|lane| described.lane(*lane).replicas.iter().map(|node| node.0).collect()).collect()
    }

    /// Waits until every running node sees the cluster so.
    pub async fn until(&self, what: &str, holds: impl Fn(&ClusterStatus) -> bool) {
        let deadline = Instant::now() + PATIENCE;
        while let Some(status) = self.dissent(&holds).await {
            assert!(Instant::now() < deadline, "{what}: {status:#?}");
            sleep(STEP).await;
        }
    }

    /// The view of a running node for which `holds` does not.
    pub async fn dissent(&self, holds: impl Fn(&ClusterStatus) -> bool) -> Option<ClusterStatus> {
        join_all(self.brokers().map(|broker| broker.cluster_status())).await.into_iter().find(|it| !holds(it))
    }
}

pub fn is_settled(status: &ClusterStatus) -> bool {
    !status.rebalancing && status.moves + status.under_replicated == 0
}

pub fn topic(name: &str, partitions: i32, replication_factor: Option<i32>) -> NewTopic {
    NewTopic { partitions: Some(partitions), replication_factor, ..NewTopic::named(name) }
}
