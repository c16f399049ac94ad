//! One lane's view of the store.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use loglane_records::{Batch, LaneId, LogIndex, Offset, PartitionId, Term, batches};
use parking_lot::Mutex;

use crate::cursor;
use crate::files::Files;
use crate::frame::{Frame, MAX_PAYLOAD_BYTES, Payload};
use crate::index::Index;
use crate::lane_log::{LaneLog, Slot};
use crate::store::Shared;
use crate::{Checkpoint, Error, IndexWriter, Position, Row};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EntryId {
    pub term: Term,
    pub index: LogIndex,
}

/// An entry of a lane's Raft log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub id: EntryId,
    /// At most [`MAX_PAYLOAD_BYTES`]. It is contiguous in the log.
    pub payload: Bytes,
}

/// A lane's Raft log, vote, record index and checkpointed rows.
#[derive(Clone)]
pub struct LaneStore {
    id: LaneId,
    pub(crate) shared: Arc<Shared>,
    pub(crate) index: Arc<Mutex<Index>>,
}

impl LaneStore {
    pub(crate) fn new(shared: Arc<Shared>, id: LaneId) -> Self {
        Self { id, index: shared.index(id), shared }
    }

    pub fn id(&self) -> LaneId {
        self.id
    }

    /// The machine's rows as of the last checkpoint, sorted by key. It reads RocksDB on the calling thread.
    pub fn rows(&self) -> Result<Vec<Row>, Error> {
        self.shared.db.machine_rows(self.id)
    }

    /// Adds entries, each replacing any from its index on. They can be read at once. `synced` is called,
    /// in order of appending, when they are durable; it is dropped if the store fails or closes first.
    pub fn append(&self, entries: Vec<Entry>, synced: impl FnOnce() + Send + 'static) {
        let frame = |entry: &Entry| Frame::Entry(self.id, entry.id);
        let frames: Vec<_> =
            entries.iter().map(|entry| (frame(entry), Payload::new(&entry.payload))).collect();
        #[cfg(debug_assertions)]
        if loglane_records::flaw::Flaw::AnswerBeforeSync.is_on() {
            let mut log = self.shared.log.lock();
            frames.into_iter().for_each(|(frame, payload)| _ = log.append(frame, payload));
            drop(log);
            // The entries stay in memory until a vote or a checkpoint needs a sync.
            self.shared.wake_writer.notify_one();
            return synced();
        }
        self.shared.append(
            |log| frames.into_iter().for_each(|(frame, payload)| _ = log.append(frame, payload)),
            Some(Box::new(synced)),
        );
    }

    /// Resolves when the vote is durable; never, if the store fails or closes first.
    pub async fn save_vote(&self, vote: Bytes) {
        self.append_frame(Frame::Vote(self.id), Payload::new(&vote));
        self.shared.sync().await;
    }

    pub fn vote(&self) -> Option<Bytes> {
        self.with_log(|log| log.vote.clone())
    }

    pub fn truncate_from(&self, index: LogIndex) {
        self.append_frame(Frame::Truncate(self.id, index), Payload::NONE);
    }

    /// Forgets the entries up to `through`, which may lie beyond the last. A committed checkpoint must
    /// have captured the lane with all of them applied.
    pub fn purge(&self, through: EntryId) {
        self.append_frame(Frame::Purge(self.id, through), Payload::NONE);
    }

    pub fn purged(&self) -> Option<EntryId> {
        self.with_log(|log| log.purged)
    }

    /// The last entry, or else the purge point.
    pub fn last(&self) -> Option<EntryId> {
        self.with_log(LaneLog::last)
    }

    /// The entries that exist in `range`, as many as fit in `max_bytes` and at least one. Those that come
    /// from disk have had their checksums verified.
    pub async fn entries(&self, range: Range<LogIndex>, max_bytes: usize) -> Result<Vec<Entry>, Error> {
        let cached = self
            .locate(range.clone(), max_bytes, |slot, payload| Some(Entry { id: slot.id, payload: payload? }));
        if let Some(entries) = cached {
            return Ok(entries);
        }
        let lane = self.clone();
        // They are located again, because only a cold read keeps their segments from being unlinked.
        let read = move |shared: &Shared| {
            let found =
                lane.locate(range, max_bytes, |slot, payload| Some((*slot, payload))).unwrap_or_default();
            let mut reader = Files::new(shared);
            let entry = |(slot, cached): (Slot, Option<Bytes>)| {
                Ok(Entry { id: slot.id, payload: cached.map_or_else(|| reader.entry(lane.id, &slot), Ok)? })
            };
            found.into_iter().map(entry).collect()
        };
        self.shared.read_cold(read).await
    }

    /// Maps each wanted entry, with its payload if that is cached, unless `each` gives up.
    fn locate<T>(
        &self,
        range: Range<LogIndex>,
        max_bytes: usize,
        each: impl Fn(&Slot, Option<Bytes>) -> Option<T>,
    ) -> Option<Vec<T>> {
        let log = self.shared.log.lock();
        let Some(lane) = log.lanes.lanes.get(&self.id) else { return Some(Vec::new()) };
        lane.slots(range, max_bytes)
            .map(|slot| each(slot, log.tail.get(slot.at, slot.len as usize)))
            .collect()
    }

    /// The position of the first byte of an entry's payload.
    pub fn position(&self, index: LogIndex) -> Option<Position> {
        self.with_log(|log| log.slot(index).map(|slot| slot.at))
    }

    /// The newest entry that lies more than `log_bytes` behind the end of the shared log.
    pub fn last_before(&self, log_bytes: u64) -> Option<LogIndex> {
        let end = self.shared.log.lock().end();
        let position = self.shared.segments.behind(end, log_bytes)?;
        self.with_log(|log| log.last_before(position))
    }

    /// Locks the record index. Reads of the lane wait meanwhile.
    pub fn index(&self) -> IndexWriter<'_> {
        IndexWriter(self.index.lock())
    }

    /// Deletes a retired lane's entries, rows and records. Nothing else may use the lane any more.
    pub async fn discard(&self) -> Result<(), Error> {
        let mut checkpoint = Checkpoint::begin(&self.shared).await;
        // No frame says so: the vote must not go before the rows, whenever the power fails.
        self.shared.log.lock().lanes.lane(self.id).clear();
        let partitions = self.index().partitions();
        partitions.into_iter().for_each(|partition| self.index().remove(partition));
        checkpoint.capture_all(self, Vec::new());
        checkpoint.ledger.covered.insert(self.id, None);
        checkpoint.commit().await?;
        self.shared.forget_lane(self.id);
        Ok(())
    }

    /// Verifies, logs and indexes committed batches from a peer. They survive a crash once a checkpoint
    /// has captured the lane. The caller bounds how much is unsynced, with [`Store::sync`](crate::Store::sync).
    pub fn append_pulled(&self, partition: PartitionId, pulled: Bytes) -> Result<(), Error> {
        let intact = intact_batches(partition, &pulled)?;
        let payload = Payload::new(&pulled);
        // Held across the append, or a checkpoint in between would find the segment unpinned.
        let mut index = self.index();
        let mut at = self.append_frame(Frame::Pulled(self.id), payload);
        for batch in intact {
            index.add(partition, batch, at);
            at = at + batch.bytes().len();
        }
        Ok(())
    }

    /// The base offset of the first batch from `from` on and under `below` whose highest timestamp is at least
    /// `timestamp`.
    pub async fn find_time_from(
        &self,
        partition: PartitionId,
        timestamp: i64,
        from: Offset,
        below: Offset,
    ) -> Result<Option<Offset>, Error> {
        let lane = self.clone();
        self.shared.read_cold(move |_| cursor::find_time(&lane, partition, timestamp, from..below)).await
    }

    /// The base offset of the first batch under `below` with the highest timestamp of them all.
    pub async fn find_max_time(
        &self,
        partition: PartitionId,
        below: Offset,
    ) -> Result<Option<Offset>, Error> {
        let lane = self.clone();
        self.shared.read_cold(move |_| cursor::find_max_time(&lane, partition, below)).await
    }

    fn append_frame(&self, frame: Frame, payload: Payload<'_>) -> Position {
        self.shared.append(|log| log.append(frame, payload), None)
    }

    fn with_log<T>(&self, look: impl FnOnce(&LaneLog) -> Option<T>) -> Option<T> {
        self.shared.log.lock().lanes.lanes.get(&self.id).and_then(look)
    }
}

/// The batches that a peer has sent, if their checksums hold.
pub(crate) fn intact_batches(partition: PartitionId, pulled: &[u8]) -> Result<Vec<Batch<'_>>, Error> {
    let intact = batches(pulled).map(|batch| batch.ok().filter(Batch::crc_matches));
    let intact = intact.collect::<Option<Vec<_>>>().filter(|_| pulled.len() <= MAX_PAYLOAD_BYTES);
    intact.ok_or(Error::BadPull(partition))
}
