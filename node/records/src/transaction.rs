//! How a transaction ends in a partition: its marker, and what an abort leaves to be passed over.

use std::ops::ControlFlow;

use crate::{Batch, BatchBuilder, LeaderEpoch, NO_SEQUENCE, Offset, ProducerEpoch, ProducerId, ValidBatch};

/// The version that starts both the key and the value of a marker's record.
const VERSION: [u8; 2] = [0, 0];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Abort = 0,
    Commit = 1,
}

/// The control record that ends a producer's transaction in one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marker {
    pub producer: ProducerId,
    pub epoch: ProducerEpoch,
    pub outcome: Outcome,
    pub coordinator_epoch: LeaderEpoch,
}

impl Marker {
    pub fn to_batch(self, timestamp: i64) -> ValidBatch {
        let key = [VERSION, (self.outcome as i16).to_be_bytes()].concat();
        let value = [&VERSION[..], &self.coordinator_epoch.0.to_be_bytes()].concat();
        let mut batch = BatchBuilder::new();
        batch.transactional(self.producer, self.epoch, NO_SEQUENCE).control();
        batch.push(timestamp, Some(&key), Some(&value));
        batch.finish()
    }
}

impl Batch<'_> {
    /// `None` unless the batch holds a marker.
    pub fn marker(&self) -> Option<Marker> {
        let read = |key: &[u8], value: &[u8]| {
            let outcome = match key.strip_prefix(&VERSION)? {
                [0, 0] => Outcome::Abort,
                [0, 1] => Outcome::Commit,
                _ => return None,
            };
            let epoch = i32::from_be_bytes(*value.strip_prefix(&VERSION)?.first_chunk()?);
            let (producer, coordinator_epoch) = (self.producer_id(), LeaderEpoch(epoch));
            Some(Marker { producer, epoch: self.producer_epoch(), outcome, coordinator_epoch })
        };
        if !self.is_control() {
            return None;
        }
        let first = self.for_each_record(|record| {
            ControlFlow::Break(read(record.key.unwrap_or_default(), record.value.unwrap_or_default()))
        });
        first.ok()??
    }
}

/// An aborted transaction that had records in a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Aborted {
    pub producer: ProducerId,
    pub first: Offset,
    pub marker: Offset,
}

/// Aborted transactions of one partition, among which to look batches up.
#[derive(Clone, Debug, Default)]
pub struct AbortedSet(Vec<Aborted>);

impl AbortedSet {
    /// Whether the batch is part of one of them, as its records or as its marker.
    pub fn contains(&self, batch: Batch<'_>) -> bool {
        let (producer, offset) = (batch.producer_id(), batch.base_offset());
        let next = self.0.partition_point(|it| (it.producer, it.marker) < (producer, offset));
        self.0.get(next).is_some_and(|it| it.producer == producer && it.first <= offset)
    }
}

impl FromIterator<Aborted> for AbortedSet {
    fn from_iter<I: IntoIterator<Item = Aborted>>(aborted: I) -> Self {
        let mut aborted = Vec::from_iter(aborted);
        aborted.sort_unstable_by_key(|it| (it.producer, it.marker));
        Self(aborted)
    }
}
