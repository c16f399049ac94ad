//! Partitions, and places in them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use loglane_proto::v1;

/// One partition of one topic.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicPartition {
    /// The topic's name.
    pub topic: Arc<str>,
    /// Counts from 0.
    pub partition: i32,
}

impl TopicPartition {
    /// Names a partition.
    pub fn new(topic: impl Into<Arc<str>>, partition: i32) -> Self {
        Self { topic: topic.into(), partition }
    }
}

/// Partitions as the protocol lists them, by topic.
pub(crate) fn sets<'a>(partitions: impl IntoIterator<Item = &'a TopicPartition>) -> Vec<v1::TopicPartitions> {
    let mut by_topic = BTreeMap::<&str, Vec<i32>>::new();
    partitions.into_iter().for_each(|one| by_topic.entry(&one.topic).or_default().push(one.partition));
    by_topic
        .into_iter()
        .map(|(topic, partitions)| v1::TopicPartitions { topic: topic.into(), partitions })
        .collect()
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "partition {} of {}", self.partition, self.topic)
    }
}

/// A place in a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// The first record that is still stored.
    Earliest,
    /// The end, where the next record will be.
    Latest,
    /// This offset.
    Offset(i64),
    /// The first record with this timestamp, in milliseconds since 1970, or a later one; or else the end.
    Time(i64),
}

impl From<Position> for v1::SeekTarget {
    fn from(position: Position) -> Self {
        use v1::seek_target::Target;
        let target = match position {
            Position::Earliest => Target::Earliest(true),
            Position::Latest => Target::Latest(true),
            Position::Offset(offset) => Target::Offset(offset),
            Position::Time(timestamp) => Target::TimestampMs(timestamp),
        };
        Self { target: Some(target) }
    }
}

impl From<Position> for v1::Place {
    fn from(position: Position) -> Self {
        use v1::place::Place;
        let place = match position {
            Position::Earliest => Place::Earliest(true),
            Position::Latest => Place::Latest(true),
            Position::Offset(offset) => Place::Offset(offset),
            Position::Time(timestamp) => Place::TimestampMs(timestamp),
        };
        Self { place: Some(place) }
    }
}
