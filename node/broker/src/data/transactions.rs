//! Transactions in a data lane: what its leader checks and drafts, and how its replicas apply a marker.

use bytes::BytesMut;
use loglane_records::{Batch, Marker, Offset, PartitionId, ProducerEpoch, ProducerId};
use loglane_state::partition::{Moment, Partition};
use loglane_store::IndexWriter;

use super::{DataMachine, command};
use crate::{Error, now_ms};

impl DataMachine {
    /// As leader of a coordinator's partition, how far its log has come.
    pub fn moment(&self, id: PartitionId) -> Moment {
        let moment = |it: &Partition| Moment { epoch: it.epoch(self.term), offset: it.end() };
        self.partitions.get(id).map(moment).unwrap_or_default()
    }

    /// As leader, whether the producer has a transaction open in the partition, counting what is drafted.
    pub fn is_in_transaction(&self, id: PartitionId, producer: ProducerId, epoch: ProducerEpoch) -> bool {
        self.check_transactional(id, producer, epoch, None).is_ok()
    }

    /// As leader, checks that a transactional batch may be appended now. `enlisted` is the moment at which the
    /// producer's coordinator vouched for it, if it was asked.
    pub fn check_transactional(
        &self,
        id: PartitionId,
        producer: ProducerId,
        epoch: ProducerEpoch,
        enlisted: Option<Moment>,
    ) -> Result<(), Error> {
        let partition = self.partitions.get(id).filter(|_| self.serves(id)).ok_or(Error::NotLeader)?;
        Ok(self.pending.check_transactional((id, partition), producer, epoch, enlisted)?)
    }

    /// As leader, drafts a coordinator's marker, unless the partition has it or something later.
    pub fn mark(
        &mut self,
        draft: &mut BytesMut,
        id: PartitionId,
        marker: Marker,
        decided: Moment,
    ) -> Result<(), Error> {
        let partition = self.partitions.get(id).filter(|_| self.serves(id)).ok_or(Error::NotLeader)?;
        if let Some(offset) = self.pending.admit_marker((id, partition), marker, decided) {
            let batch = marker.to_batch(now_ms());
            command::draft_mark(draft, id, decided, &batch, offset, partition.epoch(self.term));
        }
        Ok(())
    }

    /// As leader, drafts an operator's marker, if its producer has a transaction open.
    pub fn abort(&mut self, draft: &mut BytesMut, id: PartitionId, marker: Marker) -> Result<(), Error> {
        let partition = self.partitions.get(id).filter(|_| self.serves(id)).ok_or(Error::NotLeader)?;
        if let Some((offset, decided)) = self.pending.admit_abort((id, partition), marker)? {
            let batch = marker.to_batch(now_ms());
            command::draft_mark(draft, id, decided, &batch, offset, partition.epoch(self.term));
        }
        Ok(())
    }

    /// Applies a batch, or with `decided` a marker. Returns false if the lane no longer has the partition.
    pub(super) fn apply_batch(&mut self, id: PartitionId, batch: Batch<'_>, decided: Option<Moment>) -> bool {
        self.pending.applied(id, batch);
        let (is_applied, fetchable_bytes) = match decided {
            None => (self.partitions.append(id, batch), batch.bytes().len()),
            // Any amount may have become stable.
            Some(decided) => (self.partitions.mark(id, batch, decided), usize::MAX),
        };
        self.watchers.appended(id, fetchable_bytes);
        is_applied
    }

    /// Every replica had compacted up to `below` when the leader asked. One that has since lost its disk, or got
    /// an old one back, has not, and goes on hiding the aborted records that it holds.
    pub(super) fn apply_forget(&mut self, id: PartitionId, below: Offset, index: &IndexWriter<'_>) {
        self.partitions.forget_aborts(id, below.min(index.cleaned(id).compacted));
    }
}
