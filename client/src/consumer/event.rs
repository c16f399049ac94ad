//! Changes in what a consumer owns.

use loglane_proto::v1;

use super::{Acker, Record};
use crate::TopicPartition;

/// A consumer's hold on a partition.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Claim {
    /// Which partition.
    pub partition: TopicPartition,
    /// In a group it rises whenever the partition gets a new owner or is sought, so another system can use
    /// it as a fencing token.
    pub epoch: i64,
    /// The next record to process, or -1 if the partition waits for a seek.
    pub offset: i64,
}

/// What [`Consumer::next_event`](super::Consumer::next_event) gives.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// In order within each partition. There are none if only a position has moved, as over a gap that
    /// compaction has left.
    Records(Vec<Record>),
    /// Partitions gained, before any of their records.
    Assigned(Vec<Claim>),
    /// Partitions that are about to move. They can still be acknowledged and committed.
    Revoked(Vec<Claim>),
    /// Partitions that others may own already. They can no longer be committed.
    Lost(Vec<Claim>),
}

/// Hears of changes in what a consumer owns. It is called from the consumer's own poll, between records.
pub trait RebalanceListener: Send + 'static {
    /// The consumer has gained these partitions, and has given none of their records yet.
    fn assigned(&mut self, _claims: &[Claim]) {}

    /// These partitions move once this returns. What is processed is committed first; if commits are
    /// manual, only when [`Acker::commit`] is called.
    fn revoked(&mut self, _claims: &[Claim], _acker: &Acker) {}

    /// The consumer was too slow, was evicted or could not be heard, and others may own these partitions
    /// already. It joins again by itself.
    fn lost(&mut self, _claims: &[Claim]) {}
}

impl Event {
    pub(super) fn tell(&self, listener: &mut dyn RebalanceListener, acker: &Acker) {
        match self {
            Self::Assigned(claims) => listener.assigned(claims),
            Self::Revoked(claims) => listener.revoked(claims, acker),
            Self::Lost(claims) => listener.lost(claims),
            Self::Records(_) => {}
        }
    }
}

impl From<v1::Position> for Claim {
    fn from(v1::Position { topic, partition, offset, epoch }: v1::Position) -> Self {
        Self { partition: TopicPartition::new(topic, partition), epoch, offset }
    }
}

impl Claim {
    pub(super) fn to_position(&self) -> v1::Position {
        let TopicPartition { topic, partition } = &self.partition;
        v1::Position {
            topic: topic.to_string(),
            partition: *partition,
            offset: self.offset,
            epoch: self.epoch,
        }
    }
}
