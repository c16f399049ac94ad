//! `/metrics`. Apart from what `loglane-telemetry` counts, figures are gathered when asked for. None is per
//! topic or partition, so a scrape stays small whatever the cluster holds.

mod groups;
mod page;
mod process;

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use loglane_broker::Broker;
use loglane_broker::admin::ClusterStatus;
use loglane_broker::cluster::Status;
use loglane_guard::Guard;
use loglane_io::Backend;
use loglane_lanes::Host;
use loglane_records::NodeId;
use loglane_store::Usage;
use loglane_telemetry::{COUNTERS, Endpoint, TIMINGS};
use loglane_turns::Commons;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, text};
use prometheus_client::registry::Registry;

use self::groups::Groups;
use self::page::{Page, Total};
use self::process::Process;

#[derive(Debug)]
pub struct Snapshot {
    pub backend: Backend,
    pub ready: bool,
    pub guard: GuardFigures,
    /// `None` until the node is in a cluster.
    pub figures: Option<Figures>,
}

/// Apart from the rest, since an expired certificate can keep a node out of its cluster.
#[derive(Debug)]
pub struct GuardFigures {
    failed_logins: u64,
    denials: u64,
    expiries: Vec<(&'static str, i64)>,
}

/// A node that is in a cluster.
pub struct Member {
    pub host: Host,
    pub broker: Arc<Broker>,
    pub commons: Arc<Commons>,
}

#[derive(Debug)]
pub struct Figures {
    node: NodeId,
    cluster_id: String,
    status: Status,
    /// `None` until the node has caught up, for which a scrape should not wait.
    health: Option<ClusterStatus>,
    disk: Usage,
    has_room: bool,
    damaged_batches: usize,
    connections: usize,
    max_connections: usize,
    memory_budget_bytes: usize,
    pools: [Pool; 6],
    open_transactions: (usize, Duration),
    groups: Groups,
}

#[derive(Debug)]
struct Pool {
    name: &'static str,
    limit: usize,
    used: usize,
    waiters: usize,
}

impl Member {
    pub async fn figures(&self) -> Figures {
        let (Self { host, broker, commons }, store) = (self, self.host.store());
        Figures {
            health: if broker.is_ready() { Some(broker.cluster_status().await) } else { None },
            node: broker.node_id(),
            cluster_id: host.cluster_id().into(),
            status: broker.status(),
            disk: store.usage(),
            has_room: store.has_room(),
            damaged_batches: store.damage().len(),
            connections: commons.connections(),
            max_connections: commons.max_connections(),
            memory_budget_bytes: broker.settings().memory_budget_bytes,
            pools: (commons.budget.pools()).map(|(name, it)| Pool {
                name,
                limit: it.limit(),
                used: it.used(),
                waiters: it.waiters(),
            }),
            open_transactions: broker.open_transactions(),
            groups: Groups::choose(broker.group_lags()),
        }
    }
}

impl Snapshot {
    pub fn render(self, started: SystemTime) -> String {
        let mut registry = Registry::default();
        registry.sub_registry_with_prefix("loglane").register_collector(Box::new(self));
        registry.sub_registry_with_prefix("process").register_collector(Box::new(Process { started }));
        let mut page = String::new();
        text::encode(&mut page, &registry).expect("a string takes any text");
        page
    }
}

impl Collector for Snapshot {
    fn encode(&self, out: DescriptorEncoder) -> fmt::Result {
        let page = &mut Page(out);
        work(page)?;
        let backends = [("io_uring", Backend::Uring), ("plain", Backend::Plain)];
        let in_use = backends.map(|(name, backend)| ([name], backend == self.backend));
        page.by(["backend"], "io_backend", "1 for the I/O path in use", in_use)?;
        page.one("ready", "1 while /readyz answers 200", self.ready)?;
        self.guard.write(page)?;
        let Some(figures) = &self.figures else { return Ok(()) };
        let identity =
            [figures.node.to_string(), figures.cluster_id.clone(), env!("CARGO_PKG_VERSION").into()];
        page.by(["node_id", "cluster_id", "version"], "node_info", "Who this node is", [(identity, true)])?;
        clients(page, figures)?;
        disk(page, figures)?;
        cluster(page, &figures.status)?;
        figures.groups.write(page)?;
        figures.health.as_ref().map_or(Ok(()), |status| health(page, status))
    }
}

impl GuardFigures {
    pub fn read(guard: &Guard) -> Self {
        Self { failed_logins: guard.failed_logins(), denials: guard.denials(), expiries: guard.expiries() }
    }

    fn write(&self, page: &mut Page<'_>) -> fmt::Result {
        page.one("failed_logins", "Logins that were refused", Total(self.failed_logins))?;
        page.one("denials", "Operations that ACLs did not allow", Total(self.denials))?;
        page.by(
            ["file"],
            "certificate_expiry_timestamp_seconds",
            "When the first certificate in each flag's file expires, as a Unix time",
            self.expiries.iter().map(|&(flag, time)| ([flag], time)),
        )
    }
}

fn work(page: &mut Page<'_>) -> fmt::Result {
    for (name, help, counter) in COUNTERS.all() {
        page.one(name, help, Total(counter.get()))?;
    }
    for (name, help, histogram) in TIMINGS.all() {
        page.one(name, help, histogram.read())?;
    }
    let endpoints = Endpoint::all();
    let latencies = endpoints.iter().map(|it| ([it.protocol, &it.api], it.latency.read()));
    let used = latencies.filter(|(_, latency)| latency.count > 0);
    page.by(
        ["protocol", "api"],
        "request_seconds",
        "How long a request takes until its answer is ready",
        used,
    )?;
    let errors = endpoints.iter().flat_map(|it| {
        let labels = |error| [it.protocol.to_owned(), it.api.clone(), error];
        it.errors().into_iter().map(move |(error, count)| (labels(error), Total(count)))
    });
    page.by(
        ["protocol", "api", "error"],
        "request_errors",
        "Requests by the first error in their answer",
        errors,
    )
}

fn clients(page: &mut Page<'_>, figures: &Figures) -> fmt::Result {
    page.one("client_connections", "Open Kafka and gRPC connections", figures.connections)?;
    page.one("max_client_connections", "How many there may be", figures.max_connections)?;
    page.one("memory_budget_bytes", "The setting memory.budget.bytes", figures.memory_budget_bytes)?;
    let pools = |figure: fn(&Pool) -> usize| figures.pools.iter().map(move |it| ([it.name], figure(it)));
    page.by(["pool"], "pool_limit_bytes", "Each share of it that clients use", pools(|it| it.limit))?;
    page.by(["pool"], "pool_used_bytes", "What they hold of each", pools(|it| it.used))?;
    page.by(["pool"], "pool_waiters", "Requests that wait for room in each", pools(|it| it.waiters))?;
    let (count, oldest) = figures.open_transactions;
    page.one("open_transactions", "Unfinished transactions that this node coordinates", count)?;
    page.one("oldest_transaction_seconds", "The age of the oldest of them", oldest.as_secs_f64())
}

fn disk(page: &mut Page<'_>, figures: &Figures) -> fmt::Result {
    let disk = figures.disk;
    page.one(
        "rewritten_bytes",
        "Bytes written to give space back and to compact",
        Total(disk.rewritten_bytes),
    )?;
    page.one("scrubbed_bytes", "Bytes that the scrub has checked", Total(disk.scrubbed_bytes))?;
    page.one("log_files", "Files that hold the log", disk.files)?;
    page.one("log_file_bytes", "The size of those files", disk.file_bytes)?;
    page.one("log_live_bytes", "The size of the batches in them that are not deleted", disk.live_bytes)?;
    page.one("disk_total_bytes", "The size of the data directory's file system", disk.total_bytes)?;
    page.one("disk_free_bytes", "What is free of it", disk.free_bytes)?;
    page.one("disk_full", "1 while writes are refused for want of space", !figures.has_room)?;
    page.one("damaged_batches", "Batches here that are damaged and not yet repaired", figures.damaged_batches)
}

fn health(page: &mut Page<'_>, status: &ClusterStatus) -> fmt::Result {
    let draining = status.nodes.iter().filter(|node| node.drain.is_some()).count();
    [
        ("nodes", "Nodes in the cluster, dead ones too", status.nodes.len()),
        ("under_replicated_lanes", "Lanes with a replica that is not in sync", status.under_replicated_lanes),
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
    .try_for_each(|(name, help, value)| page.one(name, help, value))
}

fn cluster(page: &mut Page<'_>, status: &Status) -> fmt::Result {
    page.one("live_nodes", "Nodes that this one is connected to, itself included", status.live_nodes)?;
    page.one("topics", "Topics in the cluster", status.topics)?;
    page.one("partitions", "Partitions in the cluster", status.partitions)?;
    page.one("metadata_version", "Metadata changes applied here", status.metadata_version)?;

    let terms = status.terms.iter().map(|(lane, term)| ([lane], term.0));
    page.by(["lane"], "lane_term", "The Raft term of each lane held here; every election raises it", terms)?;
    let lanes = || status.lanes.iter().map(|(lane, led)| ([lane], led.as_ref()));
    page.one("leaderless_lanes", "Lanes without a leader", lanes().filter(|(_, led)| led.is_none()).count())?;
    let leaders = lanes().map(|(lane, led)| (lane, led.map_or(-1, |led| i64::from(led.leader.0))));
    let help = "The node that leads each lane, or -1; lane 0 is the control lane";
    page.by(["lane"], "lane_leader", help, leaders)?;
    let in_sync = lanes().map(|(lane, led)| (lane, led.map_or(0, |led| led.in_sync.len())));
    page.by(["lane"], "lane_in_sync_replicas", "Replicas of each lane that keep up with its leader", in_sync)
}
