//! The broker's values as Kafka's messages have them.

use std::time::Duration;

use kafka_protocol::messages::{BrokerId, TopicName};
use loglane_records::NodeId;

pub(crate) fn topic_name(name: &str) -> TopicName {
    TopicName(name.to_owned().into())
}

pub(crate) fn broker_ids(nodes: impl IntoIterator<Item = NodeId>) -> Vec<BrokerId> {
    nodes.into_iter().map(|node| BrokerId(node.0)).collect()
}

/// A negative timeout counts as zero.
pub(crate) fn timeout(timeout_ms: i32) -> Duration {
    Duration::from_millis(timeout_ms.max(0) as u64)
}
