//! What one connection must remember so that a new producer's first batch cannot be skipped.
//!
//! A partition takes any first sequence from a producer that it does not know. So if a producer's first
//! batch meets an election and its second, already on the wire, is accepted, the retry of the first looks
//! old, and librdkafka reports it as delivered.

use loglane_lanes::Ticket;
use loglane_records::{Batch, BatchError, PartitionId, ProducerEpoch, ProducerId, TopicSerial};
use rustc_hash::FxHashMap;

use super::Write;
use crate::Error;

const MAX_FIRSTS: usize = 16 << 10;

#[derive(Default)]
pub struct ProduceSession {
    /// The earliest batch that each producer sent to a partition which may not know it.
    firsts: FxHashMap<Key, First>,
    /// `firsts` has lost track, so unknown producers have to start at sequence 0.
    overflowed: bool,
}

/// No topic stands for any: this node had not yet heard of the one that the batch was for.
type Key = (Option<TopicSerial>, u32, ProducerId);

struct First {
    epoch: ProducerEpoch,
    sequence: i32,
    /// Set if it was drafted. It can still be lost with the leadership.
    ticket: Option<Ticket>,
}

impl ProduceSession {
    /// For the listener to report a batch that it refused because the topic is unknown here.
    pub fn unknown_topic(&mut self, partition: i32, records: &[u8]) {
        self.note_refusal(None, partition, records);
    }

    /// Remembers a batch that the client will send again.
    pub(super) fn refused(&mut self, write: &Write, error: &Error) {
        use Error::{DiskFull, NotEnoughReplicas, NotLeader, UnknownPartition};
        if let NotLeader
        | UnknownPartition
        | NotEnoughReplicas { .. }
        | DiskFull
        | Error::Batch(BatchError::Corrupt(_)) = error
        {
            self.note_refusal(Some(write.topic.serial), write.partition, &write.records);
        }
    }

    /// Whether a batch, whose producer the partition does not know, would pass one that was not stored.
    pub(super) fn awaits_earlier_batch(&self, id: PartitionId, batch: Batch<'_>) -> bool {
        let first = |topic| self.firsts.get(&(topic, id.index, batch.producer_id()));
        batch.base_sequence() != 0
            && (self.overflowed
                || [Some(id.topic), None].into_iter().filter_map(first).any(|f| f.precedes(batch)))
    }

    pub(super) fn first_drafted(&mut self, id: PartitionId, batch: Batch<'_>, ticket: Ticket) {
        self.insert((Some(id.topic), id.index, batch.producer_id()), batch, Some(ticket));
    }

    fn note_refusal(&mut self, topic: Option<TopicSerial>, partition: i32, records: &[u8]) {
        let Some(batch) = Batch::parse(records).ok().filter(|batch| batch.producer_id().0 >= 0) else {
            return;
        };
        let key = (topic, partition as u32, batch.producer_id());
        if !self.firsts.get(&key).is_some_and(|first| first.precedes(batch)) {
            self.insert(key, batch, None);
        }
    }

    fn insert(&mut self, key: Key, batch: Batch<'_>, ticket: Option<Ticket>) {
        if self.firsts.len() == self.firsts.capacity() {
            self.firsts.retain(|_, first| !first.is_stored());
            // Room for as many again, or a nearly full table would be swept on every insert.
            self.firsts.reserve(self.firsts.len());
        }
        if self.firsts.len() >= MAX_FIRSTS {
            *self = Self { overflowed: true, ..Self::default() };
        }
        self.firsts
            .insert(key, First { epoch: batch.producer_epoch(), sequence: batch.base_sequence(), ticket });
    }
}

impl First {
    fn is_stored(&self) -> bool {
        self.ticket.as_ref().is_some_and(|ticket| ticket.outcome() == Some(Ok(())))
    }

    fn precedes(&self, batch: Batch<'_>) -> bool {
        self.epoch == batch.producer_epoch() && self.sequence < batch.base_sequence() && !self.is_stored()
    }
}
