//! What the rules are told about the world: the time, the settings and the topics.

use std::time::{Duration, Instant};

use loglane_records::{TopicId, TopicSerial};

/// The world as one step of the rules sees it.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub now: Now,
    pub config: &'a Config,
    pub topics: &'a dyn Topics,
}

/// One moment on both clocks.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// For deadlines, which must not jump when the wall clock is set.
    pub instant: Instant,
    /// For the timestamps in records.
    pub unix_ms: i64,
}

/// The broker settings that bear on groups.
#[derive(Clone, Debug)]
pub struct Config {
    pub min_session_timeout: Duration,
    pub max_session_timeout: Duration,
    /// How long an empty group waits for more members after each one that joins.
    pub initial_rebalance_delay: Duration,
    pub max_members: usize,
    /// In UTF-16 units, which is what Kafka counts for `offset.metadata.max.bytes`.
    pub max_metadata_len: usize,
}

/// This node's view of the cluster's topics, which may lag behind another coordinator's.
pub trait Topics {
    /// Changes whenever a topic appears, grows or is deleted.
    fn version(&self) -> u64;

    fn find(&self, name: &str) -> Option<TopicInfo>;

    /// True only if the topic is known to have been deleted, not if it has yet to be heard of.
    fn is_deleted(&self, serial: TopicSerial) -> bool;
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
