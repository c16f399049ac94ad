//! The leader's working state: the applied partitions as they will be once its proposals commit.

use std::collections::hash_map::Entry;

use loglane_records::{Batch, Offset, PartitionId, ProducerId, ValidBatch};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Partition, Producer, SequenceError};

/// Holds only what differs from the applied state, so a new leader starts with nothing to build.
#[derive(Debug, Default)]
pub struct Pending {
    ends: FxHashMap<PartitionId, Offset>,
    producers: FxHashMap<(PartitionId, ProducerId), Producer>,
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
                Entry::Occupied(pending) => Some(pending.get()),
                Entry::Vacant(_) => partition.producers.get(&batch.producer_id()),
            };
            // An unknown producer may start at any sequence: its earlier batches may have expired.
            if let Some(original) = known.map(|known| known.check(batch)).transpose()?.flatten() {
                let (base, max_timestamp) = (original.base, original.max_timestamp);
                return Ok(Admission { base, max_timestamp, is_duplicate: true });
            }
            let known = known.copied().unwrap_or_default();
            entry.or_insert(known).record(batch, base, max_timestamp);
        }
        *end = base + i64::from(batch.record_count());
        Ok(Admission { base, max_timestamp, is_duplicate: false })
    }

    /// Whether a batch of this producer is on its way into the partition.
    pub fn knows(&self, id: PartitionId, producer: ProducerId) -> bool {
        self.producers.contains_key(&(id, producer))
    }

    /// Forgets what the applied state now says as well.
    pub fn applied(&mut self, id: PartitionId, batch: Batch<'_>) {
        if !self.producers.is_empty()
            && let Entry::Occupied(pending) = self.producers.entry((id, batch.producer_id()))
            && pending.get().newest().base == batch.base_offset()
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
