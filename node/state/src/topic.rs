//! A topic, and the rules for its name.

use std::sync::Arc;

use loglane_records::{LaneId, LeaderEpoch, PartitionId, Term, TopicId, TopicSerial};

use crate::config::{Overrides, TopicConfig};

/// The topic that holds committed offsets and group metadata.
pub const OFFSETS_TOPIC: &str = "__consumer_offsets";
/// The serial of [`OFFSETS_TOPIC`] in every cluster. Other topics count up from 1.
pub const OFFSETS_SERIAL: TopicSerial = TopicSerial(0);
/// The topic that holds the state of each transactional id.
pub const TRANSACTIONS_TOPIC: &str = "__transaction_state";
/// The serial of [`TRANSACTIONS_TOPIC`] in every cluster, far above any that is counted to.
pub const TRANSACTIONS_SERIAL: TopicSerial = TopicSerial(i32::MAX.cast_unsigned());
/// The most partitions in a cluster, not counting those of internal topics.
pub const MAX_PARTITIONS: usize = 200_000;

const MAX_NAME_BYTES: usize = 249;

/// Whether the topic is one that only coordinators write to.
pub fn is_internal(serial: TopicSerial) -> bool {
    serial == OFFSETS_SERIAL || serial == TRANSACTIONS_SERIAL
}

/// A topic at one moment. A change makes a new value.
#[derive(Clone, Debug, PartialEq)]
pub struct Topic {
    pub name: Arc<str>,
    pub id: TopicId,
    pub serial: TopicSerial,
    /// The lane of each partition.
    pub lanes: Vec<LaneId>,
    pub(crate) marks: Vec<Mark>,
    /// Replicas of each partition that the cluster places. `None` follows the number of nodes, up to three.
    pub replication: Option<u16>,
    pub overrides: Overrides,
    /// The overrides on top of the cluster's defaults.
    pub config: TopicConfig,
    pub internal: bool,
    /// The metadata version that last added partitions.
    pub(crate) version: u64,
}

/// What moves and assignments have left on a partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Mark {
    pub epoch_base: i32,
    /// Someone chose its replicas, so the cluster moves it only off a node that is leaving.
    pub pinned: bool,
}

impl Topic {
    /// The partition that a client calls `index`, with its lane.
    pub fn partition(&self, index: i32) -> Option<(PartitionId, LaneId)> {
        let index = u32::try_from(index).ok()?;
        Some((PartitionId { topic: self.serial, index }, *self.lanes.get(index as usize)?))
    }

    /// What a partition's leader epoch exceeds its lane's term by: 0 until it has moved, and above 0 after.
    pub fn epoch_base(&self, index: u32) -> i32 {
        self.marks.get(index as usize).map_or(0, |mark| mark.epoch_base)
    }

    /// A partition's leader epoch while its lane is in `term`.
    pub fn leader_epoch(&self, index: u32, term: Term) -> LeaderEpoch {
        LeaderEpoch(LeaderEpoch::from(term).0.saturating_add(self.epoch_base(index)))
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
