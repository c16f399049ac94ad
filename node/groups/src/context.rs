//! What the rules are told about the world: the time, the settings and the catalog.

use std::sync::Arc;
use std::time::Duration;

use loglane_assignors::Assignor;
use loglane_coordination::Now;
use loglane_records::{TopicId, TopicSerial};

/// The world as one step of the rules sees it.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub now: Now,
    pub config: &'a Config,
    pub catalog: &'a dyn Catalog,
}

/// The broker settings that bear on groups.
#[derive(Clone, Debug)]
pub struct Config {
    pub min_session_timeout: Duration,
    pub max_session_timeout: Duration,
    /// How long an empty group waits for more members after each one that joins.
    pub initial_rebalance_delay: Duration,
    /// In a classic group.
    pub max_members: usize,
    pub max_consumer_members: usize,
    /// Those that members may ask for. The first is the default.
    pub assignors: Vec<Assignor>,
    /// Whether a classic group with members may become a consumer group, and the reverse.
    pub may_upgrade: bool,
    pub may_downgrade: bool,
    pub offsets_retention: Duration,
    /// In UTF-16 units, which is what Kafka counts for `offset.metadata.max.bytes`.
    pub max_metadata_len: usize,
}

/// The pace of one consumer group's heartbeats.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub session_timeout: Duration,
    /// While the group is stable.
    pub heartbeat_interval: Duration,
}

/// This node's view of the cluster's topics and group configs, which may lag behind another coordinator's.
pub trait Catalog {
    /// Changes whenever a topic appears, grows or is deleted.
    fn version(&self) -> u64;

    fn find(&self, name: &str) -> Option<TopicInfo>;

    /// Serials count up from 0, without gaps.
    fn name(&self, serial: TopicSerial) -> Option<&Arc<str>>;

    /// True only if the topic is known to have been deleted, not if it has yet to be heard of.
    fn is_deleted(&self, serial: TopicSerial) -> bool;

    fn timing(&self, group: &str) -> Timing;
}

/// What groups need to know of a topic.
#[derive(Clone, Copy, Debug)]
pub struct TopicInfo {
    pub id: TopicId,
    pub serial: TopicSerial,
    pub partitions: u32,
}

impl TopicInfo {
    pub(crate) fn has_partition(&self, index: i32) -> bool {
        u32::try_from(index).is_ok_and(|index| index < self.partitions)
    }
}
