//! A store on a disk that a test controls, and batches to put in it.

use std::ops::{ControlFlow, Range};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use loglane_io::{Backend, Chunk, Disk, RealDisk, SimDisk, Stage};
use loglane_records::{
    BatchBuilder, LaneId, LeaderEpoch, LogIndex, Offset, PartitionId, Term, TopicSerial, batches,
};
use loglane_store::{Compaction, Entry, EntryId, Error, LaneStore, Options, Read, Reclaim, Records, Store};
use tempfile::TempDir;

pub const LANE: LaneId = LaneId(1);
pub const OTHER_LANE: LaneId = LaneId(2);
pub const SEGMENT_BYTES: usize = 256 << 10;

pub struct Rig {
    pub dir: TempDir,
    pub disk: Arc<dyn Disk>,
    pub sim: Option<SimDisk>,
    pub options: Options,
}

impl Rig {
    pub fn simulated(seed: u64) -> Self {
        let sim = SimDisk::new(seed);
        Self { disk: Arc::new(sim.clone()), sim: Some(sim), ..Self::real(Backend::Plain) }
    }

    pub fn real(backend: Backend) -> Self {
        let options = Options {
            tail_cache_bytes: 64 << 10,
            segment_bytes: SEGMENT_BYTES as u64,
            reserve_bytes: 1 << 20,
            ..Options::default()
        };
        let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        Self { dir, disk: Arc::new(RealDisk::new(backend)), sim: None, options }
    }

    pub fn sim(&self) -> &SimDisk {
        self.sim.as_ref().unwrap()
    }

    pub fn replace(&mut self, sim: SimDisk) {
        self.disk = Arc::new(sim.clone());
        self.sim = Some(sim);
    }

    pub async fn try_open(&self) -> Result<Store, Error> {
        Store::open(self.disk.clone(), self.dir.path(), self.options.clone()).await
    }

    pub async fn open(&self) -> Store {
        self.try_open().await.unwrap()
    }

    pub async fn salvage(&self) -> Store {
        assert!(self.try_open().await.is_err_and(|error| error.is_damage()), "there is nothing to salvage");
        Store::salvage(self.disk.clone(), self.dir.path(), self.options.clone()).await.unwrap()
    }

    pub async fn power_cycle(&mut self, store: Store) -> Store {
        self.cut_power(store).await;
        self.open().await
    }

    pub async fn cut_power(&mut self, store: Store) {
        self.replace(self.sim().restart());
        store.close().await;
    }

    /// Each segment's path and length, oldest first, and then each pack's.
    pub fn segments(&self) -> Vec<(PathBuf, u64)> {
        let dir = self.dir.path().join("log");
        let mut files: Vec<_> =
            self.disk.list(&dir).unwrap().into_iter().map(|(name, len)| (dir.join(name), len)).collect();
        files.sort();
        files
    }

    pub fn contents(&self) -> impl Iterator<Item = (PathBuf, Bytes)> {
        self.segments().into_iter().map(|(path, len)| {
            let bytes = self.disk.open(&path, Stage::Growing).unwrap().read(0, len as usize).unwrap();
            (path, bytes)
        })
    }

    /// The file and offset at which `needle` first appears.
    pub fn find(&self, needle: &[u8]) -> Option<(PathBuf, u64)> {
        self.contents().find_map(|(path, bytes)| {
            Some((path, bytes.windows(needle.len()).position(|window| window == needle)? as u64))
        })
    }

    pub fn flip_bit_in(&self, needle: &[u8]) {
        let (path, at) = self.find(needle).unwrap();
        self.sim().flip_bit(&path, at);
    }
}

/// `LOGLANE_SEEDS=100..5000` picks others.
pub fn seeds(default: Range<u64>) -> Range<u64> {
    std::env::var("LOGLANE_SEEDS").map_or(default, |seeds| {
        let (first, end) = seeds.split_once("..").unwrap();
        first.parse().unwrap()..end.parse().unwrap()
    })
}

pub fn partition(index: u32) -> PartitionId {
    PartitionId { topic: TopicSerial(7), index }
}

pub fn id(term: u64, index: u64) -> EntryId {
    EntryId { term: Term(term), index: LogIndex(index) }
}

pub fn entry(term: u64, index: u64, payload: impl Into<Bytes>) -> Entry {
    Entry { id: id(term, index), payload: payload.into() }
}

pub async fn all_entries(lane: &LaneStore) -> Vec<Entry> {
    lane.entries(LogIndex(0)..LogIndex(u64::MAX), usize::MAX).await.unwrap()
}

pub fn batch(base: i64, records: usize, timestamp: i64, value: &[u8]) -> Bytes {
    let mut builder = BatchBuilder::new();
    for _ in 0..records {
        builder.push(timestamp, None, Some(value));
    }
    let mut bytes = BytesMut::new();
    builder.finish().write_to(&mut bytes, Offset(base), LeaderEpoch(3));
    bytes.freeze()
}

/// A record's offset, key and value.
pub type Keyed = (i64, String, Option<String>);

/// A batch of records with consecutive offsets.
pub fn keyed(timestamp: i64, records: &[Keyed]) -> Bytes {
    let mut builder = BatchBuilder::new();
    for (_, key, value) in records {
        builder.push(timestamp, Some(key.as_bytes()), value.as_ref().map(String::as_bytes));
    }
    let mut bytes = BytesMut::new();
    builder.finish().write_to(&mut bytes, Offset(records[0].0), LeaderEpoch(3));
    bytes.freeze()
}

pub fn records_of(bytes: &[u8]) -> Vec<Keyed> {
    let (mut records, text) = (Vec::new(), |bytes: &[u8]| String::from_utf8(bytes.into()).unwrap());
    for batch in batches(bytes) {
        let visited = batch.unwrap().for_each_record(|record| {
            records.push((record.offset.0, text(record.key.unwrap()), record.value.map(text)));
            ControlFlow::<()>::Continue(())
        });
        visited.unwrap();
    }
    records
}

/// Appends one entry that holds the batches, and indexes them.
pub fn commit(lane: &LaneStore, batches: &[(PartitionId, Bytes)]) {
    let index = lane.last().map_or(0, |last| last.index.0 + 1);
    let payload = batches.iter().map(|(_, batch)| &batch[..]).collect::<Vec<_>>().concat();
    lane.append(vec![entry(1, index, payload)], || ());
    apply(lane, LogIndex(index), batches);
}

/// Indexes the batches that make up an entry.
pub fn apply(lane: &LaneStore, index: LogIndex, contents: &[(PartitionId, Bytes)]) {
    let mut at = lane.position(index).unwrap();
    let mut writer = lane.index();
    for (partition, bytes) in contents {
        writer.add(*partition, batches(bytes).next().unwrap().unwrap(), at);
        at = at + bytes.len();
    }
}

pub async fn checkpoint(store: &Store) {
    let mut checkpoint = store.checkpoint().await;
    for lane in store.lanes() {
        checkpoint.capture(&store.lane(lane), Vec::new());
    }
    checkpoint.commit().await.unwrap();
}

/// Checkpoints and purges every lane, so that only batches keep a segment.
pub async fn settle(store: &Store) {
    checkpoint(store).await;
    for lane in store.lanes().into_iter().map(|id| store.lane(id)) {
        lane.last().into_iter().for_each(|last| lane.purge(last));
    }
    checkpoint(store).await;
}

/// Empties every file that holds anything deleted. Partitions of even and odd index are two classes.
pub fn eager() -> Reclaim {
    Reclaim {
        erase_delay: Duration::ZERO,
        bytes_per_second: u64::MAX,
        class: Arc::new(|id| id.index as u8 % 2),
    }
}

/// Settles and reclaims until nothing changes. The first round may only leave the open segment.
pub async fn tidy(store: &Store, how: &Reclaim) {
    for _ in 0..2 {
        settle(store).await;
        while store.reclaim(how).await.unwrap() {}
    }
}

/// Rules by which anything dirty is compacted.
pub fn compaction(lane: &LaneStore, partition: PartitionId, clean: i64) -> Compaction {
    let (lane, clean, any) = (lane.clone(), Offset(clean), i64::MAX);
    Compaction {
        lane,
        partition,
        clean,
        stable: Offset(any),
        aborted: Default::default(),
        cleanable_ms: any,
        ripe_ms: any,
        overdue_ms: None,
        min_dirty_ratio: 0.0,
    }
}

/// Moves the log on by two segments that nothing needs, which also empties the tail cache of all else.
pub async fn move_on(store: &Store) {
    let lane = store.lane(LaneId(99));
    for _ in 0..2 {
        let index = lane.last().map_or(0, |last| last.index.0 + 1);
        lane.append(vec![entry(1, index, vec![0xee; SEGMENT_BYTES])], || ());
        lane.purge(id(1, index));
    }
    store.sync().await;
}

pub fn read_from(lane: &LaneStore, partition: PartitionId, from: i64) -> Read {
    let (from, below) = (Offset(from), Offset(i64::MAX));
    Read { lane: lane.clone(), partition, from, below, max_bytes: usize::MAX, zero_copy: true }
}

pub async fn read_one(store: &Store, read: Read) -> Result<Records, Error> {
    store.read(&[read], usize::MAX).await.pop().unwrap()
}

pub async fn read_all(store: &Store, lane: &LaneStore, partition: PartitionId) -> Result<Vec<u8>, Error> {
    let (mut read, mut bytes) = (read_from(lane, partition, 0), Vec::new());
    loop {
        let records = read_one(store, read.clone()).await?;
        if records.len == 0 {
            return Ok(bytes);
        }
        bytes.extend(bytes_of(&records));
        read.from = records.next;
    }
}

pub fn bytes_of(records: &Records) -> Vec<u8> {
    let mut bytes = Vec::new();
    for chunk in &records.chunks {
        match chunk {
            Chunk::Memory(memory) | Chunk::Pages(memory) => bytes.extend_from_slice(memory),
            Chunk::File(range) => {
                let start = bytes.len();
                bytes.resize(start + range.len, 0);
                range.file.read_exact_at(&mut bytes[start..], range.at).unwrap();
            }
        }
    }
    assert_eq!(bytes.len(), records.len);
    bytes
}

/// The future's output, if it needs no waiting.
pub fn at_once<T>(future: impl Future<Output = T>) -> Option<T> {
    match std::pin::pin!(future).poll(&mut std::task::Context::from_waker(std::task::Waker::noop())) {
        std::task::Poll::Ready(output) => Some(output),
        std::task::Poll::Pending => None,
    }
}

pub async fn until(mut condition: impl FnMut() -> bool) {
    while !condition() {
        tokio::task::yield_now().await;
    }
}
