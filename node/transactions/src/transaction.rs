//! What is known of one transactional id.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use loglane_coordination::Producer;
use loglane_records::{Outcome, PartitionId, TopicSerial};

/// A transactional id's producer, and its open or last transaction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transaction {
    pub producer: Producer,
    /// What the same client had before `producer`, until it shows that it has heard of the change. A request
    /// that names this is a retry.
    pub(crate) replaced: Option<Producer>,
    pub state: State,
    pub timeout: Duration,
    /// Those that may still need a marker.
    pub partitions: Partitions,
    /// -1 if the producer has had no transaction.
    pub started_at_ms: i64,
    pub(crate) updated_at_ms: i64,
    /// Whether the last transaction's end raised the epoch. It is for those who read the log.
    pub(crate) has_own_epoch: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Empty,
    Ongoing,
    /// The outcome is decided, and the markers are being written.
    Prepared(Outcome),
    Complete(Outcome),
}

impl State {
    /// In the order of their numbers in Kafka's records.
    pub(crate) const ALL: [Self; 6] = [
        Self::Empty,
        Self::Ongoing,
        Self::Prepared(Outcome::Commit),
        Self::Prepared(Outcome::Abort),
        Self::Complete(Outcome::Commit),
        Self::Complete(Outcome::Abort),
    ];

    /// As Kafka's tools show it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::Ongoing => "Ongoing",
            Self::Prepared(Outcome::Commit) => "PrepareCommit",
            Self::Prepared(Outcome::Abort) => "PrepareAbort",
            Self::Complete(Outcome::Commit) => "CompleteCommit",
            Self::Complete(Outcome::Abort) => "CompleteAbort",
        }
    }

    /// Whether the coordinator has something left to do.
    pub(crate) fn is_unfinished(self) -> bool {
        matches!(self, Self::Ongoing | Self::Prepared(_))
    }
}

/// A partition, with its topic's name for those who read the log.
#[derive(Clone, Copy, Debug)]
pub struct Partition<'a> {
    pub id: PartitionId,
    pub topic: &'a str,
}

/// The partitions of a transaction, by serial, so that a recreated topic is another one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Partitions(pub(crate) BTreeMap<TopicSerial, (Arc<str>, BTreeSet<u32>)>);

impl Partitions {
    pub fn contains(&self, id: PartitionId) -> bool {
        self.0.get(&id.topic).is_some_and(|(_, indexes)| indexes.contains(&id.index))
    }

    pub fn ids(&self) -> impl Iterator<Item = PartitionId> {
        self.0
            .iter()
            .flat_map(|(&topic, (_, indexes))| indexes.iter().map(move |&index| PartitionId { topic, index }))
    }

    pub fn by_topic(&self) -> impl Iterator<Item = (&str, &BTreeSet<u32>)> {
        self.0.values().map(|(name, indexes)| (&**name, indexes))
    }

    pub(crate) fn insert(&mut self, Partition { id, topic }: Partition<'_>) {
        self.0.entry(id.topic).or_insert_with(|| (topic.into(), BTreeSet::new())).1.insert(id.index);
    }

    /// No less than their size in a record.
    pub(crate) fn record_bytes(&self) -> usize {
        self.by_topic().map(|(name, indexes)| 16 + name.len() + 4 * indexes.len()).sum()
    }
}
