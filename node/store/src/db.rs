//! The rows in RocksDB. All calls block.

mod chain;
mod changes;
mod keys;

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use bytes::{Buf, Bytes};
use loglane_io::Disk;
use loglane_records::{LaneId, LogIndex, Offset, PartitionId};
use parking_lot::RwLock;
use rocksdb::{
    BlockBasedOptions, Cache, DB, DBCompressionType, DBRawIterator, ErrorKind, LogLevel, WriteBatch,
};
use tokio::time::Instant;

use self::chain::Chain;
pub(crate) use self::changes::Changes;
use self::changes::{take_id, take_residents, take_slot, take_u64};
use self::keys::*;
use crate::extent::{self, Extent, ROW_EXTENTS};
use crate::frame::{FORMAT, Frame};
use crate::index::Index;
use crate::lane_log::LaneLogs;
use crate::position::FIRST_PACK;
use crate::tally::{Occupancy, Resident};
use crate::upkeep::{Summary, Upkeep};
use crate::{Error, Position, Row};

/// A file in the store's directory which says that the index was found damaged while it was in use.
const MARKER: &str = "index-is-damaged";

pub(crate) fn marker(dir: &Path) -> PathBuf {
    dir.join(MARKER)
}

pub(crate) fn leave_marker(disk: &dyn Disk, dir: &Path) -> io::Result<()> {
    match disk.create(&marker(dir)) {
        Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => Err(cause),
        _ => disk.sync_dir(dir),
    }
}

pub(crate) struct Db {
    path: PathBuf,
    cache_bytes: usize,
    state: RwLock<State>,
    chain: Chain,
    /// The first sign of damage.
    pub damage: OnceLock<Error>,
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
    pub files: BTreeMap<u32, Occupancy>,
    pub sequence: u64,
    /// The last entry that each lane had applied.
    pub covered: BTreeMap<LaneId, LogIndex>,
}

impl Db {
    /// Opens the index of the store in `dir`.
    pub fn open(disk: &dyn Disk, dir: &Path, cache_bytes: usize) -> Result<Self, Error> {
        let path = dir.join("index");
        let (state, chain) = (RwLock::new(State::Absent), Chain::default());
        let db = Self { path, cache_bytes, state, chain, damage: OnceLock::new() };
        if disk.list(dir).map_err(Error::io("list", dir))?.iter().any(|(name, _)| name == MARKER) {
            return Err(db.damaged("an earlier run found it so"));
        }
        if db.path.join("CURRENT").try_exists().map_err(Error::io("open", &db.path))? {
            db.create()?;
        }
        Ok(db)
    }

    /// Opens the database, making it if need be. Only one thread at a time may call this.
    fn create(&self) -> Result<(), Error> {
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
        options.set_max_log_file_size(1 << 20);
        options.set_max_manifest_file_size(4 << 20);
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
                saved.logs.progress = take_u64(&mut value)?;
                saved.sequence = take_u64(&mut value)?;
            }
            (saved.end.segment() < FIRST_PACK - 2 && format >= FORMAT).then_some(())
        })?;
        if format != FORMAT {
            return Err(Error::NewerFormat { path: self.path.clone(), found: format.into() });
        }
        let mut writes = Vec::new();
        self.scan(&[WRITE], |mut key, _| take_u64(&mut key).map(|number| writes.push(number)))?;
        self.chain.resume(&writes).ok_or_else(|| self.damaged("it has lost earlier writes"))?;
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
        self.scan(&[COVERED], |mut key, mut value| {
            saved.covered.insert(take_lane(&mut key)?, LogIndex(value.try_get_u64().ok()?));
            Some(())
        })?;
        let now = Instant::now();
        self.scan(&[OCCUPANCY], |mut key, mut value| {
            let (live_bytes, reach) =
                (take_u64(&mut value).filter(|&live| live <= u32::MAX.into())?, take_u64(&mut value)?);
            let deleted = (value.try_get_u8().ok()? != 0).then_some((now, now));
            saved.files.insert(
                key.try_get_u32().ok().filter(|&it| it < u32::MAX)?,
                Occupancy { live_bytes, reach, deleted },
            );
            Some(())
        })?;
        self.scan(&[SUMMARY], |mut key, value| {
            let (lane, partition) = take_partition(&mut key)?;
            saved.indexes.entry(lane).or_default().load(partition, Summary::unpack(value)?);
            Some(())
        })?;
        self.scan(&[UPKEEP], |mut key, value| {
            let ((lane, partition), upkeep) = (take_partition(&mut key)?, Upkeep::unpack(value)?);
            let state = saved.indexes.get_mut(&lane)?.get_mut(partition)?;
            (state.start, *state.upkeep_mut()) = (upkeep.start, upkeep);
            Some(())
        })?;
        // Every lane needs these to start, and by then it is too late to salvage the store.
        self.scan(&[MACHINE_ROW], |_, _| Some(()))?;
        Ok(saved)
    }

    /// Fails if the log knows of a later checkpoint than the one that was loaded.
    pub fn check_sequence(&self, frame: Frame, loaded: u64) -> Result<(), Error> {
        match frame {
            Frame::Checkpoint(sequence) if sequence > loaded => {
                Err(self.damaged("it has lost its last checkpoint"))
            }
            _ => Ok(()),
        }
    }

    pub fn upkeep(&self, lane: LaneId, partition: PartitionId) -> Result<Upkeep, Error> {
        let mut upkeep = Upkeep::default();
        self.scan(&partition_key(UPKEEP, lane, partition), |_, value| {
            Upkeep::unpack(value).map(|it| upkeep = it)
        })?;
        Ok(upkeep)
    }

    pub fn residents(&self, number: u32, residents: &mut Vec<Resident>) -> Result<(), Error> {
        self.scan(&file_key(RESIDENTS, number), |_, value| take_residents(value, residents))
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
        self.walk(&partition_key(EXTENTS, lane, partition), |rows| {
            rows.seek(extents_key(lane, partition, from));
            rows.item().map_or(Some(()), |(key, row)| extent::unpack(key, row, each))
        })
    }

    /// Adds to `changes` the rewriting of the rows that reach into `wanted`, which ascend. Each of their
    /// extents is replaced by what `each` makes of it, and neighbouring rows are joined.
    pub fn edit_extents(
        &self,
        changes: &mut Changes,
        lane: LaneId,
        partition: PartitionId,
        wanted: impl Iterator<Item = Range<Offset>>,
        mut each: impl FnMut(Extent) -> Option<Extent>,
    ) -> Result<(), Error> {
        let (mut wanted, mut kept) = (wanted.peekable(), Vec::new());
        let Some(first) = wanted.peek().map(|first| first.start) else { return Ok(()) };
        self.walk(&partition_key(EXTENTS, lane, partition), |rows| {
            rows.seek(extents_key(lane, partition, first));
            while let Some((key, value)) = rows.item() {
                changes.batch.delete(key);
                extent::unpack(key, value, |extent| kept.extend(each(extent)))?;
                let whole_rows = kept.len() / ROW_EXTENTS * ROW_EXTENTS;
                changes.extents(lane, partition, kept.drain(..whole_rows).as_slice());

                let end = Offset(i64::from_be_bytes(*key.last_chunk()?)) + 1;
                while wanted.next_if(|range| range.end <= end).is_some() {}
                let Some(next) = wanted.peek().map(|next| extents_key(lane, partition, next.start)) else {
                    break;
                };
                rows.next();
                if rows.key().is_some_and(|key| key < &next[..]) {
                    changes.extents(lane, partition, kept.drain(..).as_slice());
                    rows.seek(next);
                }
            }
            changes.extents(lane, partition, &kept);
            Some(())
        })
    }

    /// Adds the deletion of a partition's rows to `changes`, and visits its extents.
    pub fn delete_partition(
        &self,
        changes: &mut Changes,
        lane: LaneId,
        partition: PartitionId,
        mut each: impl FnMut(Extent),
    ) -> Result<(), Error> {
        [SUMMARY, UPKEEP]
            .into_iter()
            .for_each(|tag| changes.batch.delete(partition_key(tag, lane, partition)));
        self.delete_all(changes, &partition_key(EXTENTS, lane, partition), |key, row| {
            extent::unpack(key, row, &mut each)
        })
    }

    pub fn delete_file(&self, changes: &mut Changes, number: u32) -> Result<(), Error> {
        changes.batch.delete(file_key(OCCUPANCY, number));
        self.delete_all(changes, &file_key(RESIDENTS, number), |_, _| Some(()))
    }

    fn delete_all(
        &self,
        changes: &mut Changes,
        prefix: &[u8],
        mut each: impl FnMut(&[u8], &[u8]) -> Option<()>,
    ) -> Result<(), Error> {
        self.scan(prefix, |rest, value| {
            changes.batch.delete([prefix, rest].concat());
            each(rest, value)
        })
    }

    /// One atomic, synced write. Only one thread at a time may call this.
    pub fn write(&self, changes: &Changes) -> Result<(), Error> {
        self.create()?;
        let State::Open(db) = &*self.state.read() else { return Err(Error::Closed) };
        let mut options = rocksdb::WriteOptions::default();
        options.set_sync(true);
        let batch = WriteBatch::from_data(changes.batch.data());
        self.chain.write(batch, |batch| db.write_opt(batch, &options)).map_err(|error| self.error(error))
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
                walk(&mut rows).ok_or_else(|| self.damaged("a row is malformed"))?;
                rows.status().map_err(|error| self.error(error))
            }
        }
    }

    pub fn damaged(&self, reason: impl ToString) -> Error {
        let error = Error::DamagedIndex { path: self.path.clone(), reason: reason.to_string() };
        self.damage.get_or_init(|| error).clone()
    }

    /// RocksDB's bindings give the cause of an I/O error only as text.
    fn error(&self, error: rocksdb::Error) -> Error {
        let says = |texts: &[&str]| texts.iter().any(|text| error.as_ref().contains(text));
        match error.kind() {
            ErrorKind::IOError if says(&["No space left", "quota exceeded"]) => {
                Error::io("write", &self.path)(io::ErrorKind::StorageFull.into())
            }
            ErrorKind::IOError if says(&["No such file"]) => self.damaged(error),
            ErrorKind::Corruption | ErrorKind::NotFound => self.damaged(error),
            _ => Error::Index { path: self.path.clone(), reason: error.into_string() },
        }
    }
}
