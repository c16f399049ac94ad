//! A topic, and the rules for its name.

use std::sync::Arc;

use loglane_records::{LaneId, PartitionId, TopicId, TopicSerial};

use crate::config::{Overrides, TopicConfig};

/// The topic that holds committed offsets and group metadata.
pub const OFFSETS_TOPIC: &str = "__consumer_offsets";
/// The serial of [`OFFSETS_TOPIC`] in every cluster. Other topics count up from 1.
pub const OFFSETS_SERIAL: TopicSerial = TopicSerial(0);
/// The most partitions in a cluster, not counting those of [`OFFSETS_TOPIC`].
pub const MAX_PARTITIONS: usize = 200_000;

const MAX_NAME_BYTES: usize = 249;

/// A topic at one moment. A change makes a new value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic {
    pub name: Arc<str>,
    pub id: TopicId,
    pub serial: TopicSerial,
    /// The lane of each partition.
    pub lanes: Vec<LaneId>,
    pub overrides: Overrides,
    /// The overrides on top of this node's settings.
    pub config: TopicConfig,
    pub internal: bool,
    /// The metadata version that last changed the topic.
    pub version: u64,
}

impl Topic {
    /// The partition that a client calls `index`, with its lane.
    pub fn partition(&self, index: i32) -> Option<(PartitionId, LaneId)> {
        let index = u32::try_from(index).ok()?;
        Some((PartitionId { topic: self.serial, index }, *self.lanes.get(index as usize)?))
    }

    /// Why no topic can have this name.
    pub fn check_name(name: &str) -> Result<(), &'static str> {
        if name.is_empty() {
            Err("it is empty")
        } else if name == "." || name == ".." {
            Err("'.' and '..' are not allowed")
        } else if name.len() > MAX_NAME_BYTES {
            Err("it is longer than 249 characters")
        } else if !name.bytes().all(|c| c.is_ascii_alphanumeric() || b"._-".contains(&c)) {
            Err("only ASCII letters, digits, '.', '_' and '-' are allowed")
        } else {
            Ok(())
        }
    }
}
