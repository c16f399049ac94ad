//! A data lane's state machine: its partitions, and the coordinators' state that some of them hold.

mod command;
mod transactions;
pub(crate) mod transit;

use std::ops::Range;

use bytes::{Buf, Bytes, BytesMut};
use loglane_lanes::{Applied, BadRow, Holding, Machine};
use loglane_records::{Offset, PartitionId, ProducerId, Term, TopicSerial, ValidBatch};
use loglane_state::is_internal;
use loglane_state::partition::{Admission, Partitions, Pending};
use loglane_store::{IndexWriter, LaneStore, Row, RowChange};

use self::command::{Command, Topics};
pub(crate) use self::command::{
    ShardRow, draft_clean, draft_expire_producers, draft_forget_aborts, draft_topics, draft_trim,
};
use crate::produce::Unsynced;
use crate::{Error, coordinator, fetch};

/// The key of the row that holds `metadata_version`.
const VERSION_KEY: [u8; 1] = [b'v'];

pub(crate) struct DataMachine {
    pub partitions: Partitions,
    pub watchers: fetch::Watchers,
    pub shards: coordinator::Shards,
    pub unsynced: Unsynced,
    /// The working state of this node's run as leader, and that run's term.
    pending: Pending,
    term: Term,
    metadata_version: u64,
    store: LaneStore,
}

impl DataMachine {
    pub fn new(store: LaneStore) -> Self {
        let (partitions, watchers, shards, unsynced, pending, term) = Default::default();
        Self { partitions, watchers, shards, unsynced, pending, term, metadata_version: 0, store }
    }

    /// The version of the cluster's metadata that the set of partitions follows.
    pub fn metadata_version(&self) -> u64 {
        self.metadata_version
    }

    /// Whether a leader may write to the partition.
    pub fn serves(&self, id: PartitionId) -> bool {
        self.partitions.get(id).is_some() && !self.pending.is_sealed(id)
    }

    /// As leader, gives a batch its offsets and drafts it.
    pub fn append(
        &mut self,
        draft: &mut BytesMut,
        id: PartitionId,
        batch: &ValidBatch,
    ) -> Result<Admission, Error> {
        // The metadata knows a partition a moment before its lane does, and for a moment after its seal.
        let partition =
            self.partitions.get(id).filter(|_| !self.pending.is_sealed(id)).ok_or(Error::NotLeader)?;
        let admission = self.pending.admit(id, partition, batch)?;
        if !admission.is_duplicate {
            command::draft_append(draft, id, batch, admission.base, partition.epoch(self.term));
        }
        Ok(admission)
    }

    /// Whether a batch of the producer is committed in the partition.
    pub fn has_stored(&self, id: PartitionId, producer: ProducerId) -> bool {
        self.partitions.get(id).is_some_and(|partition| partition.knows(producer))
    }

    /// Whether the producer has lately written to the partition's previous leader.
    pub fn inherits(&self, id: PartitionId, producer: ProducerId) -> bool {
        self.partitions.get(id).is_some_and(|partition| partition.inherits(producer, self.term))
    }

    /// Whether a batch of the producer is on its way into the partition.
    pub fn has_drafted(&self, id: PartitionId, producer: ProducerId) -> bool {
        self.pending.knows(id, producer)
    }

    fn apply_topics(&mut self, Topics { version, topics }: Topics, index: &mut IndexWriter<'_>) {
        self.metadata_version = self.metadata_version.max(version);
        for topic in topics {
            let serial = TopicSerial(topic.serial);
            if topic.partitions.is_empty() {
                for id in self.partitions.delete_topic(serial) {
                    self.pending.forget(id);
                    index.remove(id);
                }
                self.watchers.wake_all();
            }
            for partition in topic.partitions {
                self.partitions.create(PartitionId { topic: serial, index: partition });
            }
        }
    }

    fn version_row(&self) -> Row {
        (VERSION_KEY.into(), self.metadata_version.to_be_bytes().into())
    }
}

impl Machine for DataMachine {
    fn apply(&mut self, body: &Bytes, at: Applied) {
        let store = self.store.clone();
        let mut index = store.index();
        let mut rest = &body[..];
        while !rest.is_empty() {
            match Command::take(&mut rest) {
                Command::Append { partition, batch, decided } => {
                    let len = batch.bytes().len();
                    if self.apply_batch(partition, batch, decided) {
                        index.add(partition, batch, at.position + (body.len() - rest.len() - len));
                        if is_internal(partition.topic) {
                            self.shards.apply(partition, batch);
                        }
                    }
                }
                Command::Topics(topics) => self.apply_topics(topics, &mut index),
                Command::Trim { partition, start } => {
                    if let Some(start) = self.partitions.trim(partition, start) {
                        index.trim(partition, start);
                        self.watchers.appended(partition, 0);
                    }
                }
                Command::Clean { partition, below } => self.partitions.set_clean(partition, below),
                Command::ExpireProducers { now_ms, before_ms } => {
                    self.partitions.expire_producers(now_ms, before_ms)
                }
                Command::Transit(transit) => self.apply_transit(transit, &mut index),
                Command::ForgetAborts { partition, below } => self.apply_forget(partition, below, &index),
            }
        }
    }

    fn lead(&mut self, term: Term) {
        self.term = term;
        self.watchers.wake_all();
    }

    fn follow(&mut self) {
        (self.pending, self.unsynced) = Default::default();
        self.shards.follow();
        self.watchers.wake_all();
    }

    fn changed_rows(&mut self) -> Vec<RowChange> {
        let (key, version) = self.version_row();
        let mut rows = self.partitions.changed_rows();
        rows.extend(self.shards.changed_rows());
        rows.push((key, Some(version)));
        rows
    }

    fn rows(&self) -> Vec<Row> {
        let mut rows = self.partitions.rows();
        rows.extend(self.shards.rows());
        rows.push(self.version_row());
        rows
    }

    fn restore(&mut self, rows: Vec<Row>) -> Result<(), BadRow> {
        self.partitions = Partitions::from_rows(&rows).map_err(BadRow::new)?;
        self.shards.restore(&rows, |id| self.partitions.get(id).is_some())?;
        if let Some((_, version)) = rows.iter().find(|(key, _)| *key == VERSION_KEY) {
            self.metadata_version = (&version[..]).try_get_u64().map_err(BadRow::new)?;
        }
        self.watchers.wake_all();
        Ok(())
    }

    fn partitions(&self) -> Vec<(PartitionId, Range<Offset>)> {
        self.partitions.held().map(|(id, partition)| (id, partition.start()..partition.end())).collect()
    }

    /// Those that may still have aborted records of which `rows` no longer tell: the disk is an old one.
    fn outdated_copies(&self, rows: &[Row]) -> Vec<PartitionId> {
        let (forgotten, index) = (self.partitions.forgotten_since(rows), self.store.index());
        let is_outdated = |&(id, below): &_| index.cleaned(id).compacted < below;
        forgotten.into_iter().filter(is_outdated).map(|(id, _)| id).collect()
    }

    fn holding(&self, id: PartitionId) -> Option<Holding> {
        let partition = self.partitions.find(id)?;
        Some(Holding {
            partition: id,
            offsets: partition.start()..partition.end(),
            clean: partition.clean(),
            forgotten: partition.forgotten(),
        })
    }
}
