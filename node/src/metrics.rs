//! `/metrics`. Figures are gathered when asked for, so keeping them costs requests nothing.

use std::fmt;
use std::sync::Arc;

use loglane_broker::Broker;
use loglane_broker::admin::ClusterStatus;
use loglane_broker::cluster::Status;
use loglane_io::{Backend, COUNTERS};
use loglane_lanes::Host;
use loglane_records::LaneId;
use loglane_store::Usage;
use loglane_turns::Commons;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

#[derive(Debug)]
pub struct Snapshot {
    pub backend: Backend,
    pub ready: bool,
    /// `None` until the node is in a cluster.
    pub figures: Option<Figures>,
}

/// A node that is in a cluster.
pub struct Member {
    pub host: Host,
    pub broker: Arc<Broker>,
    pub commons: Arc<Commons>,
}

#[derive(Debug)]
pub struct Figures {
    status: Status,
    /// `None` until the node has caught up, for which a scrape should not wait.
    health: Option<ClusterStatus>,
    disk: Usage,
    has_room: bool,
    damaged_batches: usize,
    connections: usize,
    failed_logins: u64,
    denials: u64,
}

impl Member {
    pub async fn figures(&self) -> Figures {
        let (broker, store) = (&self.broker, self.host.store());
        Figures {
            health: if broker.is_ready() { Some(broker.cluster_status().await) } else { None },
            status: broker.status(),
            disk: store.usage(),
            has_room: store.has_room(),
            damaged_batches: store.damage().len(),
            connections: self.commons.connections(),
            failed_logins: self.commons.guard.failed_logins(),
            denials: self.commons.guard.denials(),
        }
    }
}

impl Snapshot {
    pub fn render(self) -> String {
        let mut registry = Registry::with_prefix("loglane");
        registry.register_collector(Box::new(self));
        let mut page = String::new();
        text::encode(&mut page, &registry).expect("a string takes any text");
        page
    }
}

impl Collector for Snapshot {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        for (name, help, value) in COUNTERS.all() {
            counter(&mut out, name, help, value)?;
        }
        let backends = [("io_uring", Backend::Uring), ("plain", Backend::Plain)];
        let in_use = backends.map(|(name, backend)| (name.into(), (backend == self.backend).into()));
        gauges(&mut out, "io_backend", "1 for the I/O path in use", "backend", in_use)?;
        gauge(&mut out, "ready", "1 while /readyz answers 200", self.ready.into())?;
        let Some(figures) = &self.figures else { return Ok(()) };
        gauge(&mut out, "client_connections", "Open Kafka and gRPC connections", figures.connections as i64)?;
        counter(&mut out, "failed_logins", "Logins that were refused", figures.failed_logins)?;
        counter(&mut out, "denials", "Operations that ACLs did not allow", figures.denials)?;
        disk(&mut out, figures)?;
        cluster(&mut out, &figures.status)?;
        figures.health.as_ref().map_or(Ok(()), |status| health(&mut out, status))
    }
}

fn disk(out: &mut DescriptorEncoder, figures: &Figures) -> fmt::Result {
    let disk = figures.disk;
    counter(out, "rewritten_bytes", "Bytes written to give space back and to compact", disk.rewritten_bytes)?;
    counter(out, "scrubbed_bytes", "Bytes that the scrub has checked", disk.scrubbed_bytes)?;
    [
        ("log_files", "Files that hold the log", disk.files as u64),
        ("log_file_bytes", "The size of those files", disk.file_bytes),
        ("log_live_bytes", "The size of the batches in them that are not deleted", disk.live_bytes),
        ("disk_total_bytes", "The size of the data directory's file system", disk.total_bytes),
        ("disk_free_bytes", "What is free of it", disk.free_bytes),
        ("disk_full", "1 while writes are refused for want of space", (!figures.has_room).into()),
        (
            "damaged_batches",
            "Batches here that are damaged and not yet repaired",
            figures.damaged_batches as u64,
        ),
    ]
    .into_iter()
    .try_for_each(|(name, help, value)| gauge(out, name, help, value as i64))
}

fn health(out: &mut DescriptorEncoder, status: &ClusterStatus) -> fmt::Result {
    let draining = status.nodes.iter().filter(|node| node.drain.is_some()).count();
    [
        (
            "under_replicated_partitions",
            "Partitions with a replica that is not in sync",
            status.under_replicated,
        ),
        ("offline_partitions", "Partitions without a leader", status.offline),
        ("moving_partitions", "Partitions that are being moved", status.moves),
        ("draining_nodes", "Nodes that are being decommissioned", draining),
        ("cluster_format", "The data format that the cluster writes", status.format as usize),
    ]
    .into_iter()
    .try_for_each(|(name, help, value)| gauge(out, name, help, value as i64))
}

fn cluster(out: &mut DescriptorEncoder, status: &Status) -> fmt::Result {
    gauge(
        out,
        "live_nodes",
        "Nodes that this one is connected to, itself included",
        status.live_nodes as i64,
    )?;
    gauge(out, "topics", "Topics in the cluster", status.topics as i64)?;
    gauge(out, "partitions", "Partitions in the cluster", status.partitions as i64)?;
    gauge(out, "metadata_version", "Metadata changes applied here", status.metadata_version as i64)?;

    let terms = status.terms.iter().map(|(lane, term)| (*lane, term.0 as i64));
    by_lane(out, "lane_term", "The Raft term of each lane held here; every election raises it", terms)?;
    let lanes = || status.lanes.iter().map(|(lane, led)| (*lane, led.as_ref()));
    let leaders = lanes().map(|(lane, led)| (lane, led.map_or(-1, |led| led.leader.0.into())));
    by_lane(out, "lane_leader", "The node that leads each lane, or -1; lane 0 is the control lane", leaders)?;
    let in_sync = lanes().map(|(lane, led)| (lane, led.map_or(0, |led| led.in_sync.len() as i64)));
    by_lane(out, "lane_in_sync_replicas", "Replicas of each lane that keep up with its leader", in_sync)
}

fn counter(out: &mut DescriptorEncoder, name: &str, help: &str, value: u64) -> fmt::Result {
    ConstCounter::new(value).encode(out.encode_descriptor(name, help, None, MetricType::Counter)?)
}

fn gauge(out: &mut DescriptorEncoder, name: &str, help: &str, value: i64) -> fmt::Result {
    ConstGauge::new(value).encode(out.encode_descriptor(name, help, None, MetricType::Gauge)?)
}

fn by_lane(
    out: &mut DescriptorEncoder,
    name: &str,
    help: &str,
    values: impl Iterator<Item = (LaneId, i64)>,
) -> fmt::Result {
    gauges(out, name, help, "lane", values.map(|(lane, value)| (lane.to_string(), value)))
}

fn gauges(
    out: &mut DescriptorEncoder,
    name: &str,
    help: &str,
    label: &str,
    values: impl IntoIterator<Item = (String, i64)>,
) -> fmt::Result {
    let mut family = out.encode_descriptor(name, help, None, MetricType::Gauge)?;
    values
        .into_iter()
        .try_for_each(|(key, value)| ConstGauge::new(value).encode(family.encode_family(&[(label, key)])?))
}
