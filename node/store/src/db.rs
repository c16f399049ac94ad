//! The rows in RocksDB. Keys are a tag and big-endian numbers; `docs/storage.md` lists them. All calls block.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut, Bytes};
use loglane_records::{LaneId, LogIndex, Offset, PartitionId, Term};
use parking_lot::RwLock;
use rocksdb::{BlockBasedOptions, Cache, DB, DBCompressionType, DBRawIterator, LogLevel, WriteBatch};

use crate::extent::{self, Extent, ROW_EXTENTS};
use crate::frame::FORMAT;
use crate::index::Index;
use crate::lane_log::{LaneLogs, LogChanges, Slot};
use crate::{EntryId, Error, Position, Row, RowChange};

const HEAD: u8 = b'c';
const ENTRY_PAGE: u8 = b'e';
const EXTENTS: u8 = b'i';
const PURGED: u8 = b'p';
const MACHINE_ROW: u8 = b'r';
const LIVE_BYTES: u8 = b's';
const VOTE: u8 = b'v';

pub(crate) struct Db {
    path: PathBuf,
    cache_bytes: usize,
    state: RwLock<State>,
}

enum State {
    /// Creating a database takes several syncs, so it waits for the first checkpoint.
    Absent,
    Open(DB),
    Closed,
}

/// The last checkpoint, apart from the machines' rows and the extents themselves.
#[derive(Default)]
pub(crate) struct Saved {
    /// Where replay begins.
    pub end: Position,
    pub logs: LaneLogs,
    pub indexes: BTreeMap<LaneId, Index>,
    /// The bytes of indexed batches in each segment that has any.
    pub live_bytes: BTreeMap<u32, u64>,
}

impl Db {
    pub fn open(path: &Path, cache_bytes: usize) -> Result<Self, Error> {
        let db = Self { path: path.to_owned(), cache_bytes, state: RwLock::new(State::Absent) };
        if path.join("CURRENT").try_exists().map_err(Error::io("open", path))? {
            db.create()?;
        }
        Ok(db)
    }

    /// Opens the database, making it if need be. Only one thread at a time may call this.
    pub fn create(&self) -> Result<(), Error> {
        if !matches!(*self.state.read(), State::Absent) {
            return Ok(());
        }
        let mut table = BlockBasedOptions::default();
        table.set_block_cache(&Cache::new_lru_cache(self.cache_bytes / 2));
        table.set_block_size(16 << 10);
        table.set_cache_index_and_filter_blocks(true);
        let mut options = rocksdb::Options::default();
        options.create_if_missing(true);
        options.set_block_based_table_factory(&table);
        options.set_write_buffer_size(self.cache_bytes / 4);
        options.set_compression_type(DBCompressionType::None);
        options.set_max_open_files(128);
        options.set_max_file_opening_threads(1);
        options.set_stats_dump_period_sec(0);
        options.set_stats_persist_period_sec(0);
        options.set_log_level(LogLevel::Warn);
        options.set_keep_log_file_num(2);
        let db = DB::open(&options, &self.path).map_err(|error| self.error(error))?;
        if let Some(parent) = self.path.parent() {
            std::fs::File::open(parent).and_then(|dir| dir.sync_all()).map_err(Error::io("sync", parent))?;
        }
        *self.state.write() = State::Open(db);
        Ok(())
    }

    pub fn close(&self) {
        *self.state.write() = State::Closed;
    }

    pub fn load(&self) -> Result<Saved, Error> {
        let mut saved = Saved::default();
        let mut format = FORMAT;
        self.scan(&[HEAD], |_, mut value| {
            format = value.try_get_u8().ok()?;
            if format == FORMAT {
                saved.end = Position(value.try_get_u64().ok()?);
                saved.logs.progress = value.try_get_u64().ok()?;
            }
            Some(())
        })?;
        if format != FORMAT {
            return Err(Error::NewerFormat { path: self.path.clone(), found: format.into() });
        }
        self.scan(&[VOTE], |mut key, value| {
            saved.logs.lane(take_lane(&mut key)?).vote = Some(Bytes::copy_from_slice(value));
            Some(())
        })?;
        self.scan(&[PURGED], |mut key, mut value| {
            saved.logs.lane(take_lane(&mut key)?).purged = Some(take_id(&mut value)?);
            Some(())
        })?;
        self.scan(&[ENTRY_PAGE], |mut key, mut value| {
            let slots = std::iter::from_fn(|| take_slot(&mut value));
            saved.logs.lane(take_lane(&mut key)?).load_page(key.try_get_u64().ok()?, slots);
            value.is_empty().then_some(())
        })?;
        self.scan(&[LIVE_BYTES], |mut key, mut value| {
            saved.live_bytes.insert(key.try_get_u32().ok()?, value.try_get_u64().ok()?);
            Some(())
        })?;
        self.load_partitions(&mut saved.indexes)?;
        Ok(saved)
    }

    /// Visits only the last row of each partition, however long it is.
    fn load_partitions(&self, indexes: &mut BTreeMap<LaneId, Index>) -> Result<(), Error> {
        self.walk(&[EXTENTS], |rows| {
            rows.seek_to_last();
            while let Some((key, value)) = rows.item() {
                let mut key = &key[1..];
                let (lane, partition) =
                    (take_lane(&mut key)?, PartitionId::from_bits(key.try_get_u64().ok()?));
                let end = Offset(key.try_get_i64().ok()?) + 1;
                indexes.entry(lane).or_default().load(partition, end, extent::max_time(value)?);
                rows.seek_for_prev(partition_key(lane, partition));
            }
            Some(())
        })
    }

    pub fn machine_rows(&self, lane: LaneId) -> Result<Vec<Row>, Error> {
        let mut rows = Vec::new();
        self.scan(&lane_key(MACHINE_ROW, lane), |key, value| {
            rows.push((key.to_vec(), value.to_vec()));
            Some(())
        })?;
        Ok(rows)
    }

    /// Visits the extents of the first row that reaches `from`.
    pub fn extents(
        &self,
        lane: LaneId,
        partition: PartitionId,
        from: Offset,
        each: impl FnMut(Extent),
    ) -> Result<(), Error> {
        self.walk(&partition_key(lane, partition), |rows| {
            rows.seek(extents_key(lane, partition, from));
            rows.value().map_or(Some(()), |row| extent::unpack(row, each))
        })
    }

    /// Adds the deletion of a partition's stored extents to `changes`, and visits them.
    pub fn delete_extents(
        &self,
        changes: &mut Changes,
        lane: LaneId,
        partition: PartitionId,
        mut each: impl FnMut(Extent),
    ) -> Result<(), Error> {
        let prefix = partition_key(lane, partition);
        self.scan(&prefix, |last, value| {
            changes.batch.delete([&prefix, last].concat());
            extent::unpack(value, &mut each)
        })
    }

    /// One atomic, synced write.
    pub fn write(&self, changes: Changes) -> Result<(), Error> {
        let State::Open(db) = &*self.state.read() else { return Err(Error::Closed) };
        let mut options = rocksdb::WriteOptions::default();
        options.set_sync(true);
        db.write_opt(changes.batch, &options).map_err(|error| self.error(error))
    }

    /// Visits the rows under `prefix`, with keys that lack it. `None` from `each` means a malformed row.
    fn scan(&self, prefix: &[u8], mut each: impl FnMut(&[u8], &[u8]) -> Option<()>) -> Result<(), Error> {
        self.walk(prefix, |rows| {
            rows.seek(prefix);
            while let Some((key, value)) = rows.item() {
                each(&key[prefix.len()..], value)?;
                rows.next();
            }
            Some(())
        })
    }

    /// The iterator is bounded to `prefix`, or each seek could step over all the rows of a deleted topic.
    fn walk(
        &self,
        prefix: &[u8],
        walk: impl FnOnce(&mut DBRawIterator<'_>) -> Option<()>,
    ) -> Result<(), Error> {
        match &*self.state.read() {
            State::Absent => Ok(()),
            State::Closed => Err(Error::Closed),
            State::Open(db) => {
                let mut options = rocksdb::ReadOptions::default();
                options.set_iterate_range(rocksdb::PrefixRange(prefix));
                let mut rows = db.raw_iterator_opt(options);
                walk(&mut rows).ok_or_else(|| self.error("a row is malformed"))?;
                rows.status().map_err(|error| self.error(error))
            }
        }
    }

    pub fn error(&self, reason: impl ToString) -> Error {
        Error::Index { path: self.path.clone(), reason: reason.to_string() }
    }
}

/// The rows of one checkpoint.
#[derive(Default)]
pub(crate) struct Changes {
    batch: WriteBatch,
    value: Vec<u8>,
}

impl Changes {
    pub fn head(&mut self, end: Position, progress: u64) {
        self.put(&[HEAD], |value| {
            value.put_u8(FORMAT);
            value.put_u64(end.0);
            value.put_u64(progress);
        });
    }

    pub fn log(&mut self, lane: LaneId, log: &LogChanges) {
        if let Some(vote) = &log.vote {
            self.batch.put(lane_key(VOTE, lane), vote);
        }
        if let Some(purged) = log.purged {
            self.put(&lane_key(PURGED, lane), |value| put_id(value, purged));
        }
        for (page, slots) in &log.pages {
            let key = [&lane_key(ENTRY_PAGE, lane)[..], &page.to_be_bytes()].concat();
            if slots.is_empty() {
                self.batch.delete(key);
            } else {
                self.put(&key, |value| slots.iter().for_each(|slot| put_slot(value, slot)));
            }
        }
    }

    pub fn clear_machine_rows(&mut self, lane: LaneId) {
        let after =
            lane.0.checked_add(1).map_or(vec![MACHINE_ROW + 1], |next| lane_key(MACHINE_ROW, LaneId(next)));
        self.batch.delete_range(lane_key(MACHINE_ROW, lane), after);
    }

    pub fn machine_row(&mut self, lane: LaneId, (key, value): &RowChange) {
        let key = [&lane_key(MACHINE_ROW, lane)[..], key].concat();
        match value {
            Some(value) => self.batch.put(key, value),
            None => self.batch.delete(key),
        }
    }

    pub fn extents(&mut self, lane: LaneId, partition: PartitionId, extents: &[Extent]) {
        for row in extents.chunks(ROW_EXTENTS) {
            self.put(&extents_key(lane, partition, row[row.len() - 1].last), |value| {
                extent::pack(row, value)
            });
        }
    }

    pub fn live_bytes(&mut self, segment: u32, bytes: u64) {
        let key = [&[LIVE_BYTES][..], &segment.to_be_bytes()].concat();
        if bytes == 0 { self.batch.delete(key) } else { self.batch.put(key, bytes.to_be_bytes()) }
    }

    fn put(&mut self, key: &[u8], fill: impl FnOnce(&mut Vec<u8>)) {
        self.value.clear();
        fill(&mut self.value);
        self.batch.put(key, &self.value);
    }
}

fn lane_key(tag: u8, lane: LaneId) -> Vec<u8> {
    let mut key = Vec::with_capacity(24);
    key.put_u8(tag);
    key.put_u32(lane.0);
    key
}

fn partition_key(lane: LaneId, partition: PartitionId) -> Vec<u8> {
    let mut key = lane_key(EXTENTS, lane);
    key.put_u64(partition.to_bits());
    key
}

fn extents_key(lane: LaneId, partition: PartitionId, last: Offset) -> Vec<u8> {
    let mut key = partition_key(lane, partition);
    key.put_i64(last.0.max(0));
    key
}

fn take_lane(bytes: &mut &[u8]) -> Option<LaneId> {
    bytes.try_get_u32().ok().map(LaneId)
}

fn put_id(out: &mut Vec<u8>, id: EntryId) {
    out.put_u64(id.term.0);
    out.put_u64(id.index.0);
}

fn take_id(bytes: &mut &[u8]) -> Option<EntryId> {
    Some(EntryId { term: Term(bytes.try_get_u64().ok()?), index: LogIndex(bytes.try_get_u64().ok()?) })
}

fn put_slot(out: &mut Vec<u8>, slot: &Slot) {
    put_id(out, slot.id);
    out.put_u64(slot.at.0);
    out.put_u32(slot.len);
}

fn take_slot(bytes: &mut &[u8]) -> Option<Slot> {
    Some(Slot {
        id: take_id(bytes)?,
        at: Position(bytes.try_get_u64().ok()?),
        len: bytes.try_get_u32().ok()?,
    })
}
