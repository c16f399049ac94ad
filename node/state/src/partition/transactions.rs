//! Transactions as a partition sees them: each opens with its first batch and ends with a marker.

use loglane_records::{Aborted, Batch, LeaderEpoch, Offset, Outcome, PartitionId, ProducerId};

use super::aborts::{Abort, Page};
use super::{Aborts, Partition, Partitions, ProducerView};

/// A point in the log of a producer's coordinator.
///
/// A coordinator says at what moment it found a transaction open, and at what moment it had decided it. A
/// partition keeps the moment of each producer's last marker. So it can tell a batch that its transaction's
/// marker has overtaken, and a marker that comes again, even where the producer's epoch stays the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment {
    pub epoch: LeaderEpoch,
    pub offset: Offset,
}

/// A transaction that has records in a partition and no marker yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Open {
    pub producer: ProducerId,
    pub first: Offset,
}

impl Partitions {
    /// Applies a committed marker. Like [`Self::append`], it returns false if the topic is gone.
    pub fn mark(&mut self, id: PartitionId, batch: Batch<'_>, decided: Moment) -> bool {
        let marker = batch.marker().expect("a leader marks only with a marker");
        let Some(partition) = self.change(id) else { return false };
        partition.extend(id, batch);
        let producer = partition.producers.entry(marker.producer).or_default();
        let Some(first) = producer.mark(marker.epoch, decided, batch.max_timestamp()) else { return true };
        partition.open.remove(&first);
        if marker.outcome == Outcome::Abort {
            let aborted = Aborted { producer: marker.producer, first, marker: batch.base_offset() };
            let stable = partition.oldest_open().map_or(partition.end, |open| open.first);
            partition.aborts.push(Abort { aborted, stable });
            self.changed_pages.insert((id, Page::of(aborted.marker)));
        }
        true
    }

    /// Forgets the aborted transactions that end under `below`. No replica may still have their records.
    pub fn forget_aborts(&mut self, id: PartitionId, below: Offset) {
        if let Some(partition) = self.change(id) {
            partition.forgotten = partition.forgotten.max(below);
            self.drop_aborts(id, below);
        }
    }

    pub(super) fn drop_aborts(&mut self, id: PartitionId, below: Offset) {
        if let Some(partition) = self.by_id.get_mut(&id) {
            self.changed_pages.extend(partition.aborts.forget(below).into_iter().map(|page| (id, page)));
        }
    }
}

impl Partition {
    /// The last stable offset: below it every transaction has ended.
    pub fn stable(&self) -> Offset {
        self.oldest_open().map_or(self.end, |open| open.first.max(self.start))
    }

    /// The transaction that holds the last stable offset back.
    pub fn oldest_open(&self) -> Option<Open> {
        self.open.first_key_value().map(|(&first, &producer)| Open { producer, first })
    }

    /// The aborted transactions that end under this offset are no longer listed.
    pub fn forgotten(&self) -> Offset {
        self.forgotten
    }

    pub fn aborts(&self) -> &Aborts {
        &self.aborts
    }

    /// The producers that it remembers, by id.
    pub fn producers(&self) -> Vec<ProducerView> {
        let mut views: Vec<_> = self.producers.iter().map(|(&id, producer)| producer.view(id)).collect();
        views.sort_unstable_by_key(|view| view.id);
        views
    }
}
