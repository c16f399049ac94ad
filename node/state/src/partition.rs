//! The partitions of one lane: where each ends, who wrote to it, and under which leaders.

mod aborts;
mod pending;
mod producer;
mod row;
#[cfg(test)]
mod tests;
mod transactions;
mod transit;

use std::collections::{BTreeMap, BTreeSet};

use loglane_records::{Batch, LeaderEpoch, Offset, PartitionId, ProducerId, Term, TopicSerial};
use rustc_hash::{FxHashMap, FxHashSet};

pub use self::aborts::Aborts;
use self::aborts::Page;
pub use self::pending::{Admission, Pending};
use self::producer::Producer;
pub use self::producer::{ProducerView, SequenceError};
pub use self::row::RowError;
pub use self::transactions::{Moment, Open};
pub use self::transit::Standing;

/// What every replica of a lane has applied.
#[derive(Debug, Default)]
pub struct Partitions {
    by_id: FxHashMap<PartitionId, Partition>,
    by_topic: FxHashMap<TopicSerial, FxHashSet<u32>>,
    /// Those on their way in or out.
    in_transit: FxHashSet<PartitionId>,
    /// Changed or removed since the last checkpoint.
    changed: Vec<PartitionId>,
    changed_pages: BTreeSet<(PartitionId, Page)>,
}

#[derive(Debug, Default)]
pub struct Partition {
    start: Offset,
    end: Offset,
    clean: Offset,
    /// Each epoch in which something was written, with its first offset.
    epochs: Vec<(LeaderEpoch, Offset)>,
    producers: FxHashMap<ProducerId, Producer>,
    /// The producers that have a transaction open, by its first offset.
    open: BTreeMap<Offset, ProducerId>,
    aborts: Aborts,
    /// Compaction has removed the aborted records under this, so `aborts` has nothing to say of them.
    forgotten: Offset,
    /// The last move that concerned it here, or 0.
    moved_by: u64,
    /// What its epoch adds to the lane's term.
    epoch_base: i32,
    standing: Standing,
    changed: bool,
}

impl Partitions {
    /// The partition, if the lane serves it.
    pub fn get(&self, id: PartitionId) -> Option<&Partition> {
        self.by_id.get(&id).filter(|partition| partition.is_served())
    }

    /// The partitions that the lane serves.
    pub fn iter(&self) -> impl Iterator<Item = (PartitionId, &Partition)> {
        self.held().filter(|(_, partition)| partition.is_served())
    }

    /// Every partition, those in transit too.
    pub fn held(&self) -> impl Iterator<Item = (PartitionId, &Partition)> {
        self.by_id.iter().map(|(id, partition)| (*id, partition))
    }

    /// The topics that have a partition here.
    pub fn topics(&self) -> impl Iterator<Item = TopicSerial> {
        self.by_topic.keys().copied()
    }

    /// Does nothing if the partition exists.
    pub fn create(&mut self, id: PartitionId) {
        if !self.by_id.contains_key(&id) {
            self.put(id, Partition::default());
        }
    }

    /// Returns the partitions that went.
    pub fn delete_topic(&mut self, topic: TopicSerial) -> Vec<PartitionId> {
        let indexes = self.by_topic.remove(&topic).unwrap_or_default();
        let ids: Vec<_> = indexes.into_iter().map(|index| PartitionId { topic, index }).collect();
        ids.iter().for_each(|&id| self.remove(id));
        ids
    }

    /// Applies a committed batch. Returns false if its topic was deleted just ahead of it in the log.
    pub fn append(&mut self, id: PartitionId, batch: Batch<'_>) -> bool {
        let Some(partition) = self.change(id) else { return false };
        partition.extend(id, batch);
        if batch.producer_id().0 >= 0 {
            let producer = partition.producers.entry(batch.producer_id()).or_default();
            producer.record(batch, batch.base_offset(), batch.max_timestamp());
            if producer.open == Some(batch.base_offset()) {
                partition.open.insert(batch.base_offset(), batch.producer_id());
            }
        }
        true
    }

    /// Moves the log start forward, no further than the end. Returns the start, if the partition is served.
    pub fn trim(&mut self, id: PartitionId, start: Offset) -> Option<Offset> {
        let partition = self.change(id)?;
        partition.start = start.clamp(partition.start, partition.end);
        let begun = partition.epochs.partition_point(|&(_, first)| first <= partition.start);
        partition.epochs.drain(..begun.saturating_sub(1));
        let start = partition.start;
        self.drop_aborts(id, start);
        Some(start)
    }

    /// Moves the clean offset forward, no further than the end.
    pub fn set_clean(&mut self, id: PartitionId, clean: Offset) {
        if let Some(partition) = self.change(id) {
            partition.clean = clean.clamp(partition.clean, partition.end);
        }
    }

    /// Forgets the producers that an earlier call found idle before `before_ms`, and that have stayed so.
    /// Records' timestamps play no part: a producer that replays old records is not idle. Nor is one whose
    /// transaction is open.
    pub fn expire_producers(&mut self, now_ms: i64, before_ms: i64) {
        for (&id, partition) in self.by_id.iter_mut().filter(|(_, partition)| partition.is_served()) {
            let mut has_changed = false;
            partition.producers.retain(|_, producer| {
                if producer.open.is_some() {
                    return true;
                }
                let has_expired = producer.idle_since_ms.is_some_and(|since| since < before_ms);
                has_changed |= has_expired || producer.idle_since_ms.is_none();
                producer.idle_since_ms.get_or_insert(now_ms);
                !has_expired
            });
            if has_changed {
                partition.producers.shrink_to_fit();
                partition.note_change(id, &mut self.changed);
            }
        }
    }

    /// A served partition, which the next checkpoint will store.
    fn change(&mut self, id: PartitionId) -> Option<&mut Partition> {
        let partition = self.by_id.get_mut(&id).filter(|partition| partition.is_served())?;
        partition.note_change(id, &mut self.changed);
        Some(partition)
    }

    fn put(&mut self, id: PartitionId, partition: Partition) {
        self.note_pages(id);
        self.insert(id, Partition { changed: true, ..partition });
        self.changed.push(id);
    }

    fn insert(&mut self, id: PartitionId, partition: Partition) {
        match partition.is_served() {
            true => self.in_transit.remove(&id),
            false => self.in_transit.insert(id),
        };
        self.by_id.insert(id, partition);
        self.by_topic.entry(id.topic).or_default().insert(id.index);
    }

    /// Has the next checkpoint look at all of a partition's pages, before it is replaced or removed.
    fn note_pages(&mut self, id: PartitionId) {
        let pages = self.by_id.get(&id).into_iter().flat_map(|partition| partition.aborts.pages());
        self.changed_pages.extend(pages.map(|page| (id, page)));
    }

    fn remove(&mut self, id: PartitionId) {
        self.note_pages(id);
        if self.by_id.remove(&id).is_some_and(|partition| !partition.changed) {
            self.changed.push(id);
        }
        self.in_transit.remove(&id);
        if let Some(indexes) = self.by_topic.get_mut(&id.topic)
            && indexes.remove(&id.index)
            && indexes.is_empty()
        {
            self.by_topic.remove(&id.topic);
        }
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

    /// Below this offset a replica may drop tombstones, so a copy that ends below it cannot be continued.
    pub fn clean(&self) -> Offset {
        self.clean
    }

    /// Its leader epoch while the lane is in `term`.
    pub fn epoch(&self, term: Term) -> LeaderEpoch {
        LeaderEpoch(LeaderEpoch::from(term).0.saturating_add(self.epoch_base))
    }

    pub fn epoch_base(&self) -> i32 {
        self.epoch_base
    }

    /// Whether it remembers any idempotent producer.
    pub fn has_producers(&self) -> bool {
        !self.producers.is_empty()
    }

    pub fn knows(&self, producer: ProducerId) -> bool {
        self.producers.contains_key(&producer)
    }

    /// Whether one of the producer's last batches was written before the leader of `term` took over.
    pub fn inherits(&self, producer: ProducerId, term: Term) -> bool {
        let oldest = self.producers.get(&producer).and_then(|it| it.oldest_remembered());
        oldest.is_some_and(|base| self.epoch_at(base).is_some_and(|epoch| epoch < self.epoch(term)))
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

    fn extend(&mut self, id: PartitionId, batch: Batch<'_>) {
        assert_eq!(batch.base_offset(), self.end, "a batch of {id} follows the one before it");
        self.end = batch.last_offset() + 1;
        if self.epochs.last().is_none_or(|&(last, _)| last < batch.leader_epoch()) {
            self.epochs.push((batch.leader_epoch(), batch.base_offset()));
        }
    }

    fn is_served(&self) -> bool {
        self.standing == Standing::Served
    }

    fn note_change(&mut self, id: PartitionId, changed: &mut Vec<PartitionId>) {
        if !std::mem::replace(&mut self.changed, true) {
            changed.push(id);
        }
    }
}
