//! The partitions of one lane: where each ends, who wrote to it, and under which leaders.

mod pending;
mod producer;
mod row;
#[cfg(test)]
mod tests;

use loglane_records::{Batch, LeaderEpoch, Offset, PartitionId, ProducerId, TopicSerial};
use rustc_hash::FxHashMap;

pub use self::pending::{Admission, Pending};
use self::producer::Producer;
pub use self::producer::SequenceError;
pub use self::row::RowError;

/// What every replica of a lane has applied.
#[derive(Debug, Default)]
pub struct Partitions {
    by_id: FxHashMap<PartitionId, Partition>,
    by_topic: FxHashMap<TopicSerial, Vec<u32>>,
    /// Changed or removed since the last checkpoint.
    changed: Vec<PartitionId>,
}

#[derive(Debug, Default)]
pub struct Partition {
    start: Offset,
    end: Offset,
    /// Each epoch in which something was written, with its first offset.
    epochs: Vec<(LeaderEpoch, Offset)>,
    producers: FxHashMap<ProducerId, Producer>,
    changed: bool,
}

impl Partitions {
    pub fn get(&self, id: PartitionId) -> Option<&Partition> {
        self.by_id.get(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (PartitionId, &Partition)> {
        self.by_id.iter().map(|(id, partition)| (*id, partition))
    }

    /// The topics that have a partition here.
    pub fn topics(&self) -> impl Iterator<Item = TopicSerial> {
        self.by_topic.keys().copied()
    }

    /// Does nothing if the partition exists.
    pub fn create(&mut self, id: PartitionId) {
        if !self.by_id.contains_key(&id) {
            self.insert(id, Partition { changed: true, ..Partition::default() });
            self.changed.push(id);
        }
    }

    /// Returns the partitions that went.
    pub fn delete_topic(&mut self, topic: TopicSerial) -> Vec<PartitionId> {
        let indexes = self.by_topic.remove(&topic).unwrap_or_default();
        let ids: Vec<_> = indexes.into_iter().map(|index| PartitionId { topic, index }).collect();
        for id in &ids {
            if self.by_id.remove(id).is_some_and(|partition| !partition.changed) {
                self.changed.push(*id);
            }
        }
        ids
    }

    /// Applies a committed batch. Returns false if its topic was deleted just ahead of it in the log.
    pub fn append(&mut self, id: PartitionId, batch: Batch<'_>) -> bool {
        let Some(partition) = self.by_id.get_mut(&id) else { return false };
        assert_eq!(batch.base_offset(), partition.end, "a batch of {id} follows the one before it");
        partition.end = batch.last_offset() + 1;
        if partition.epochs.last().is_none_or(|&(last, _)| last < batch.leader_epoch()) {
            partition.epochs.push((batch.leader_epoch(), batch.base_offset()));
        }
        if batch.producer_id().0 >= 0 {
            let producer = partition.producers.entry(batch.producer_id()).or_default();
            producer.record(batch, batch.base_offset(), batch.max_timestamp());
        }
        if !std::mem::replace(&mut partition.changed, true) {
            self.changed.push(id);
        }
        true
    }

    fn insert(&mut self, id: PartitionId, partition: Partition) {
        self.by_id.insert(id, partition);
        self.by_topic.entry(id.topic).or_default().push(id.index);
    }
}

impl Partition {
    /// The log start offset.
    pub fn start(&self) -> Offset {
        self.start
    }

    /// The offset after the last committed record: the high watermark.
    pub fn end(&self) -> Offset {
        self.end
    }

    pub fn knows(&self, producer: ProducerId) -> bool {
        self.producers.contains_key(&producer)
    }

    /// The epoch in which the record at `offset` was written.
    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        let after = self.epochs.partition_point(|&(_, first)| first <= offset);
        self.epochs[..after].last().filter(|_| offset < self.end).map(|&(epoch, _)| epoch)
    }

    /// The newest epoch up to `asked`, and the offset at which it ended, as the leader of `current` tells
    /// a consumer that checks for truncation. `None` for an epoch that has not begun.
    pub fn end_of_epoch(&self, asked: LeaderEpoch, current: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        if !(LeaderEpoch(0)..=current).contains(&asked) {
            return None;
        }
        let (until, after) = self.epochs.split_at(self.epochs.partition_point(|&(epoch, _)| epoch <= asked));
        let epoch = until.last().filter(|_| asked < current).map_or(asked, |&(epoch, _)| epoch);
        Some((epoch, after.first().map_or(self.end, |&(_, first)| first)))
    }
}
