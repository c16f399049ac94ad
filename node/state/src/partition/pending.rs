//! The leader's working state: the applied partitions as they will be once its proposals commit.

use std::collections::hash_map::Entry;

use loglane_records::{
    Batch, Marker, NO_TIMESTAMP, Offset, PartitionId, ProducerEpoch, ProducerId, ValidBatch,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Moment, Partition, Producer, SequenceError};

/// Holds only what differs from the applied state, so a new leader starts with nothing to build.
#[derive(Debug, Default)]
pub struct Pending {
    ends: FxHashMap<PartitionId, Offset>,
    /// Each with the offset of its last drafted batch or marker.
    producers: FxHashMap<(PartitionId, ProducerId), (Producer, Offset)>,
    /// Partitions whose seal is on its way into the log. Nothing may follow it.
    sealed: FxHashSet<PartitionId>,
}

/// Where a batch stands in its partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Admission {
    pub base: Offset,
    pub max_timestamp: i64,
    /// It is a retry: the original is in the log or on its way there, and nothing is to be written.
    pub is_duplicate: bool,
}

impl Pending {
    /// Checks a batch's sequence and gives it offsets. Unless it is a duplicate, it must be proposed.
    /// A transactional batch must have passed [`Self::check_transactional`].
    pub fn admit(
        &mut self,
        id: PartitionId,
        partition: &Partition,
        valid: &ValidBatch,
    ) -> Result<Admission, SequenceError> {
        let batch = valid.batch();
        let end = self.ends.entry(id).or_insert(partition.end);
        let (base, max_timestamp) = (*end, valid.max_timestamp());
        if batch.producer_id().0 >= 0 {
            let entry = self.producers.entry((id, batch.producer_id()));
            let known = match &entry {
                Entry::Occupied(pending) => Some(&pending.get().0),
                Entry::Vacant(_) => partition.producers.get(&batch.producer_id()),
            };
            // An unknown producer may start at any sequence: its earlier batches may have expired.
            if let Some(original) = known.map(|known| known.check(batch)).transpose()?.flatten() {
                let (base, max_timestamp) = (original.base, original.max_timestamp);
                return Ok(Admission { base, max_timestamp, is_duplicate: true });
            }
            let known = known.copied().unwrap_or_default();
            let (producer, last) = entry.or_insert((known, base));
            producer.record(batch, base, max_timestamp);
            *last = base;
        }
        *end = base + i64::from(batch.record_count());
        Ok(Admission { base, max_timestamp, is_duplicate: false })
    }

    /// Checks that the producer may write a transactional batch. Without `enlisted`, the moment at which its
    /// coordinator vouched for it, its transaction must be open here already.
    pub fn check_transactional(
        &self,
        (id, partition): (PartitionId, &Partition),
        producer: ProducerId,
        epoch: ProducerEpoch,
        enlisted: Option<Moment>,
    ) -> Result<(), SequenceError> {
        self.producer(id, partition, producer).check_transactional(epoch, enlisted)
    }

    /// Gives a coordinator's marker its offset, unless it has no more to say. It must then be proposed.
    pub fn admit_marker(
        &mut self,
        (id, partition): (PartitionId, &Partition),
        marker: Marker,
        decided: Moment,
    ) -> Option<Offset> {
        let is_news = self.producer(id, partition, marker.producer).takes_marker(marker.epoch, decided);
        is_news.then(|| self.mark(id, partition, marker, decided))
    }

    /// Gives an operator's marker its offset and its moment, if the producer has a transaction open. It must
    /// then be proposed.
    pub fn admit_abort(
        &mut self,
        (id, partition): (PartitionId, &Partition),
        marker: Marker,
    ) -> Result<Option<(Offset, Moment)>, SequenceError> {
        let producer = self.producer(id, partition, marker.producer);
        let decided = producer.check_abort(marker.epoch, marker.coordinator_epoch)?;
        Ok(decided.map(|decided| (self.mark(id, partition, marker, decided), decided)))
    }

    fn mark(&mut self, id: PartitionId, partition: &Partition, marker: Marker, decided: Moment) -> Offset {
        let mut producer = self.producer(id, partition, marker.producer);
        // Only the applied state is described, so the timestamp is of no use here.
        producer.mark(marker.epoch, decided, NO_TIMESTAMP);
        let end = self.ends.entry(id).or_insert(partition.end);
        let offset = std::mem::replace(end, *end + 1);
        self.producers.insert((id, marker.producer), (producer, offset));
        offset
    }

    fn producer(&self, id: PartitionId, partition: &Partition, producer: ProducerId) -> Producer {
        let drafted = self.producers.get(&(id, producer)).map(|(drafted, _)| drafted);
        drafted.or_else(|| partition.producers.get(&producer)).copied().unwrap_or_default()
    }

    /// Whether a batch of this producer is on its way into the partition.
    pub fn knows(&self, id: PartitionId, producer: ProducerId) -> bool {
        self.producers.contains_key(&(id, producer))
    }

    /// Forgets what the applied state now says as well.
    pub fn applied(&mut self, id: PartitionId, batch: Batch<'_>) {
        if !self.producers.is_empty()
            && let Entry::Occupied(pending) = self.producers.entry((id, batch.producer_id()))
            && pending.get().1 == batch.base_offset()
        {
            pending.remove();
        }
    }

    pub fn seal(&mut self, id: PartitionId) {
        self.sealed.insert(id);
    }

    pub fn is_sealed(&self, id: PartitionId) -> bool {
        !self.sealed.is_empty() && self.sealed.contains(&id)
    }

    /// Forgets a partition that the lane no longer serves.
    pub fn forget(&mut self, id: PartitionId) {
        self.ends.remove(&id);
        self.sealed.remove(&id);
    }
}
