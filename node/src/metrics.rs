//! `/metrics`. Figures are gathered when asked for, so keeping them costs requests nothing.

use std::fmt;

use loglane_broker::cluster::Status;
use loglane_io::{Backend, COUNTERS};
use loglane_records::LaneId;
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
    pub status: Option<Status>,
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
            ConstCounter::new(value).encode(out.encode_descriptor(
                name,
                help,
                None,
                MetricType::Counter,
            )?)?;
        }
        let backends = [("io_uring", Backend::Uring), ("plain", Backend::Plain)];
        let in_use = backends.map(|(name, backend)| (name.into(), (backend == self.backend).into()));
        gauges(&mut out, "io_backend", "1 for the I/O path in use", "backend", in_use)?;
        gauge(&mut out, "ready", "1 while /readyz answers 200", self.ready.into())?;
        self.status.as_ref().map_or(Ok(()), |status| cluster(&mut out, status))
    }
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
