//! The store as a whole: opening, closing, and the state that its parts share.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use loglane_io::{BLOCK, Disk, offload};
use loglane_records::LaneId;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, Semaphore, oneshot, watch};
use tokio::task::JoinHandle;

use crate::db::{self, Changes, Db};
use crate::direct::Direct;
use crate::frame::Salt;
use crate::index::Index;
use crate::ledger::Ledger;
use crate::log::{Log, Waiter};
use crate::position::{FIRST_PACK, is_pack};
use crate::room::Room;
use crate::segments::Segments;
use crate::writer::{Output, Writer};
use crate::{Checkpoint, Error, LaneStore, recovery, salvage};

/// How often free space is measured, besides after each new segment and each checkpoint.
const ROOM_INTERVAL: Duration = Duration::from_secs(1);

/// How soon a write of the index is tried again on a full disk.
const FULL_PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone, Debug)]
pub struct Options {
    /// Memory for the newest payloads. Unsynced ones are kept even beyond it. Large batches on their way
    /// from the disk to their readers take up to half as much again.
    pub tail_cache_bytes: usize,
    /// Memory for RocksDB's block cache and write buffers.
    pub index_cache_bytes: usize,
    /// The largest log file, up to 2 GiB. Reads that miss the tail cache are faster from a full one, so
    /// it is best no larger than that cache. A small disk gets files of 1/64 of its size.
    pub segment_bytes: u64,
    /// The free space below which [`Store::has_room`] is false; at most an eighth of the disk.
    pub reserve_bytes: u64,
    /// How many reads may be at the disk at once, each on a thread that checks what it reads.
    pub cold_reads: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            tail_cache_bytes: 128 << 20,
            index_cache_bytes: 32 << 20,
            segment_bytes: 64 << 20,
            reserve_bytes: 256 << 20,
            cold_reads: 8,
        }
    }
}

impl Options {
    /// Space is set aside and given back by whole segments, so a store that holds little takes smaller ones.
    pub(crate) fn segment_bytes_for(&self, live_bytes: u64) -> u64 {
        (live_bytes / 32).next_multiple_of(1 << 20).max(16 << 20).min(self.segment_bytes)
    }

    /// How much one step of a rewrite reads, and so about the most that a pack holds.
    pub(crate) fn pack_bytes(&self) -> usize {
        (self.segment_bytes as usize / 4).clamp(BLOCK, 16 << 20)
    }
}

/// How the store uses its disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    /// The segments and packs, and how much has been written to them.
    pub files: usize,
    pub file_bytes: u64,
    /// The batches in them, as of the last checkpoint.
    pub live_bytes: u64,
    /// Written to packs, and read by the scrub, since the store was opened.
    pub rewritten_bytes: u64,
    pub scrubbed_bytes: u64,
    /// The whole file system.
    pub total_bytes: u64,
    pub free_bytes: u64,
}

/// A node's log, index and checkpoints. Its background task runs until [`close`](Self::close).
#[derive(Clone)]
pub struct Store {
    pub(crate) shared: Arc<Shared>,
    task: Arc<tokio::sync::Mutex<Option<JoinHandle<()>>>>,
}

pub(crate) struct Shared {
    pub options: Options,
    disk: Arc<dyn Disk>,
    dir: PathBuf,
    pub room: Room,
    pub segments: Segments,
    pub db: Db,
    pub direct: Direct,
    pub log: Mutex<Log>,
    /// Every produce asks, and would otherwise wait for the log while bytes are copied into it.
    is_backlogged: AtomicBool,
    pub wake_writer: Notify,
    pub progress: AtomicU64,
    pub live_bytes: AtomicU64,
    pub rewritten_bytes: AtomicU64,
    pub scrubbed_bytes: AtomicU64,
    /// Set when closing begins, and when it has come to the log.
    stopping: AtomicBool,
    pub closing: AtomicBool,
    /// Held for each step that moves or changes stored batches.
    pub next_pack: tokio::sync::Mutex<u32>,
    /// Files that may have more damage than is listed.
    pub suspects: Mutex<BTreeSet<u32>>,
    pub damage_found: Notify,
    indexes: Mutex<BTreeMap<LaneId, Arc<Mutex<Index>>>>,
    pub ledger: Arc<tokio::sync::Mutex<Ledger>>,
    failure: watch::Sender<Option<Error>>,
    cold_reads: Arc<Semaphore>,
    /// Every cold read holds the current one of these locks, shared.
    readers: Mutex<Arc<RwLock<()>>>,
}

impl Store {
    /// Recovers the store in `dir`, or makes an empty one. The caller sees to it that nobody else uses `dir`.
    /// If the error [is damage](Error::is_damage), a vote or an entry that was reported synced may be lost.
    pub async fn open(disk: Arc<dyn Disk>, dir: &Path, options: Options) -> Result<Self, Error> {
        assert!((1..=2 << 30).contains(&options.segment_bytes), "a segment holds up to 2 GiB");
        let dir = dir.to_owned();
        let (shared, writer) = joined(offload(move || recover(disk, &dir, options))).await?;
        let watched = shared.clone();
        let task = tokio::spawn(async move {
            tokio::select! {
                biased;
                () = writer.run() => {}
                () = watched.watch_room() => {}
            }
        });
        Ok(Self { shared, task: Arc::new(Some(task).into()) })
    }

    /// Opens a store that [`open`](Self::open) finds damaged. It keeps the checkpoint, the records and each
    /// lane's log as far as that is sound; but if the index is damaged, it sets all files aside and starts empty.
    /// The node must already have given up the identity under which it made its promises.
    pub async fn salvage(disk: Arc<dyn Disk>, dir: &Path, options: Options) -> Result<Self, Error> {
        let (its_disk, its_dir, its_options) = (disk.clone(), dir.to_owned(), options.clone());
        let mend = move || {
            let parts = Parts::find(&its_disk, &its_dir, &its_options);
            match parts.and_then(|parts| salvage::skip_damage(&parts)) {
                Err(cause) if cause.is_damage() => {
                    tracing::warn!(%cause, "setting all stored data aside, and starting empty");
                    salvage::set_aside(&*its_disk, &its_dir)
                }
                mended => mended,
            }
        };
        joined(offload(mend)).await?;
        Self::open(disk, dir, options).await
    }

    /// Deletes what [`salvage`](Self::salvage) has set aside, if anything.
    pub async fn discard_set_aside(&self) -> Result<(), Error> {
        self.shared.offload(|shared| salvage::discard_set_aside(&*shared.disk, &shared.dir)).await
    }

    pub fn dir(&self) -> &Path {
        &self.shared.dir
    }

    pub fn usage(&self) -> Usage {
        let (shared, files, space) = (&self.shared, self.shared.segments.lengths(), self.shared.room.space());
        Usage {
            files: files.len(),
            file_bytes: files.iter().map(|(_, len)| len).sum(),
            live_bytes: shared.live_bytes.load(Ordering::Relaxed),
            rewritten_bytes: shared.rewritten(),
            scrubbed_bytes: shared.scrubbed_bytes.load(Ordering::Relaxed),
            total_bytes: space.total_bytes,
            free_bytes: space.free_bytes,
        }
    }

    /// Whether a lane has trimmed or removed a partition since it was last captured.
    pub fn has_uncaptured_deletions(&self) -> bool {
        self.shared.indexes().iter().any(|(_, index)| index.lock().has_deletions)
    }

    /// The lanes that have been used, in order.
    pub fn lanes(&self) -> Vec<LaneId> {
        self.shared.indexes.lock().keys().copied().collect()
    }

    pub fn lane(&self, id: LaneId) -> LaneStore {
        LaneStore::new(self.shared.clone(), id)
    }

    /// How many entries and votes have ever been synced. It never goes back, even across a crash.
    pub fn progress(&self) -> u64 {
        self.shared.progress.load(Ordering::Acquire)
    }

    /// Replaces the memo, a few bytes that cost no sync of their own: they go out with the next group, or
    /// else within a quarter of a second.
    pub fn set_memo(&self, memo: Bytes) {
        self.shared.log.lock().memo = Some(memo);
    }

    /// The last memo that went into the log.
    pub fn memo(&self) -> Option<Bytes> {
        self.lane(LaneId::ROSTER).vote()
    }

    /// How many bytes have been appended since the store was opened.
    pub fn written_bytes(&self) -> u64 {
        self.shared.log.lock().written_bytes
    }

    /// False while free space is below the reserve, which is kept for everything but records.
    pub fn has_room(&self) -> bool {
        self.shared.room.has(0)
    }

    /// False once half of the reserve is gone. Until then there is room for records that a leader has taken.
    pub fn takes_copies(&self) -> bool {
        self.shared.room.has_half_the_reserve()
    }

    /// Whether the disk is so far behind that unsynced payloads overfill the tail cache. Appending more
    /// then takes memory beyond its bound.
    pub fn is_backlogged(&self) -> bool {
        self.shared.is_backlogged.load(Ordering::Relaxed)
    }

    /// Resolves when everything appended before it is durable; never, if the store fails or closes first.
    pub async fn sync(&self) {
        self.shared.sync().await;
    }

    /// Begins a checkpoint, after any other has ended.
    pub async fn checkpoint(&self) -> Checkpoint {
        Checkpoint::begin(&self.shared).await
    }

    /// Resolves when a write, a sync or a checkpoint has failed. Nothing is reported synced after that.
    pub async fn failed(&self) -> Error {
        let mut failure = self.shared.failure.subscribe();
        let failure = failure.wait_for(Option::is_some).await.ok().and_then(|failure| failure.clone());
        failure.expect("the store holds the sender")
    }

    /// Syncs what was appended, waits for a checkpoint under way, and lets go of the directory.
    pub async fn close(&self) {
        self.shared.stopping.store(true, Ordering::Release);
        let _no_rewrite = self.shared.next_pack.lock().await;
        let _no_checkpoint = self.shared.ledger.lock().await;
        self.shared.closing.store(true, Ordering::Release);
        self.shared.wake_writer.notify_one();
        if let Some(task) = self.task.lock().await.take() {
            joined(task).await;
        }
        self.shared.offload(|shared| shared.db.close()).await;
    }
}

/// What is on disk, before the log is replayed.
pub(crate) struct Parts {
    pub segments: Segments,
    pub room: Room,
    pub db: Db,
}

impl Parts {
    fn find(disk: &Arc<dyn Disk>, dir: &Path, options: &Options) -> Result<Self, Error> {
        let segments = Segments::find(disk.clone(), &dir.join("log"))?;
        let room = Room::new(disk.clone(), dir, options.reserve_bytes)?;
        // Opening RocksDB writes out what its own log holds.
        room.make(options.index_cache_bytes as u64 / 4)?;
        Ok(Self { segments, room, db: Db::open(&**disk, dir, options.index_cache_bytes)? })
    }
}

fn recover(disk: Arc<dyn Disk>, dir: &Path, mut options: Options) -> Result<(Arc<Shared>, Writer), Error> {
    let Parts { segments, room, db } = Parts::find(&disk, dir, &options)?;
    let mut saved = db.load()?;
    let end = recovery::recover(&segments, &db, &mut saved)?;

    let packs: Vec<_> =
        segments.lengths().into_iter().map(|(number, _)| number).filter(|&it| is_pack(it)).collect();
    let newest = packs.iter().chain(saved.files.keys()).copied().max();
    let next_pack = newest.map_or(FIRST_PACK, |newest| FIRST_PACK.max(newest + 1));
    packs
        .into_iter()
        .filter(|it| !saved.files.contains_key(it))
        .try_for_each(|orphan| segments.remove(orphan))?;
    let is_whole = |number, reach| segments.get(number).is_ok_and(|file| file.len >= reach);
    let suspects = saved.files.iter().filter(|(number, file)| !is_whole(**number, file.reach));
    let suspects = suspects.map(|(&number, _)| number).collect();

    let fitting = (room.space().total_bytes / 64).next_multiple_of(BLOCK as u64);
    options.segment_bytes = options.segment_bytes.min(fitting.max(BLOCK as u64));
    let (segment, salt) = (end.segment() + 1, Salt(RandomState::new().hash_one(()) as u32));
    for &lane in saved.logs.lanes.keys() {
        saved.indexes.entry(lane).or_default();
    }
    let ledger = Ledger::new(saved.sequence, saved.files);
    let segment_bytes = options.segment_bytes_for(ledger.live_bytes());
    let shared = Arc::new(Shared {
        progress: AtomicU64::new(saved.logs.progress),
        live_bytes: AtomicU64::new(ledger.live_bytes()),
        rewritten_bytes: AtomicU64::new(0),
        scrubbed_bytes: AtomicU64::new(0),
        log: Mutex::new(Log::resume(end, saved.logs, salt, segment_bytes, &options)),
        indexes: Mutex::new(
            saved.indexes.into_iter().map(|(id, index)| (id, Arc::new(index.into()))).collect(),
        ),
        ledger: Arc::new(ledger.into()),
        next_pack: next_pack.into(),
        suspects: Mutex::new(suspects),
        damage_found: Notify::new(),
        is_backlogged: AtomicBool::new(false),
        cold_reads: Arc::new(Semaphore::new(options.cold_reads)),
        direct: Direct::new(options.tail_cache_bytes / 2),
        options,
        disk,
        dir: dir.to_owned(),
        room,
        segments,
        db,
        wake_writer: Notify::new(),
        stopping: AtomicBool::new(false),
        closing: AtomicBool::new(false),
        failure: watch::Sender::new(None),
        readers: Mutex::default(),
    });
    let output = Output::create(&shared, segment, salt, segment_bytes)?;
    Ok((shared.clone(), Writer::new(shared, salt, segment, output)))
}

impl Shared {
    /// The size that a new segment should have.
    pub fn segment_bytes(&self) -> u64 {
        self.options.segment_bytes_for(self.live_bytes.load(Ordering::Relaxed))
    }

    pub fn index(&self, lane: LaneId) -> Arc<Mutex<Index>> {
        self.indexes.lock().entry(lane).or_default().clone()
    }

    pub fn find_index(&self, lane: LaneId) -> Option<Arc<Mutex<Index>>> {
        self.indexes.lock().get(&lane).cloned()
    }

    pub fn indexes(&self) -> Vec<(LaneId, Arc<Mutex<Index>>)> {
        self.indexes.lock().iter().map(|(&lane, index)| (lane, index.clone())).collect()
    }

    pub fn forget_lane(&self, lane: LaneId) {
        self.indexes.lock().remove(&lane);
        self.log.lock().lanes.lanes.remove(&lane);
    }

    pub fn rewritten(&self) -> u64 {
        self.rewritten_bytes.load(Ordering::Relaxed)
    }

    /// Changes the log, and has `waiter` called when all of it is durable.
    pub fn append<T>(&self, change: impl FnOnce(&mut Log) -> T, waiter: Option<Waiter>) -> T {
        let mut log = self.log.lock();
        let outcome = change(&mut log);
        self.note_backlog(&log);
        let refused = waiter.and_then(|waiter| log.wait(waiter));
        // Dropping a waiter runs the caller's code, so the lock goes first.
        drop(log);
        drop(refused);
        self.wake_writer.notify_one();
        outcome
    }

    pub fn note_backlog(&self, log: &Log) {
        self.is_backlogged.store(log.tail.is_overfull(), Ordering::Relaxed);
    }

    pub async fn synced(&self) -> Result<(), Error> {
        let (synced, receiver) = oneshot::channel();
        self.append(|_| (), Some(Box::new(move || _ = synced.send(()))));
        receiver.await.map_err(|_| self.failure.borrow().clone().unwrap_or(Error::Closed))
    }

    pub async fn sync(&self) {
        if self.synced().await.is_err() {
            std::future::pending().await
        }
    }

    /// Stops the store. A failed sync is never tried again, since the kernel may have dropped the data.
    pub fn fail(&self, error: Error) {
        self.failure.send_modify(|failure| _ = failure.get_or_insert(error));
        self.wake_writer.notify_one();
    }

    pub fn has_failed(&self) -> bool {
        self.failure.borrow().is_some()
    }

    pub fn check_running(&self) -> Result<(), Error> {
        let closed = self.stopping.load(Ordering::Acquire).then_some(Error::Closed);
        self.failure.borrow().clone().or(closed).map_or(Ok(()), Err)
    }

    /// Blocks for as long as the disk is full. RocksDB resumes by itself once there is room, with a new log
    /// of its own, and the same changes made twice come to the same.
    pub fn write_index(&self, changes: &Changes) -> Result<(), Error> {
        let mut wanted = 2 * changes.bytes();
        loop {
            self.room.make(wanted)?;
            let written =
                self.disk.write_beside(Box::new(|| self.db.write(changes).map_err(std::io::Error::other)));
            match written
                .map_err(|cause| cause.downcast().unwrap_or_else(Error::io("write the index in", &self.dir)))
            {
                Err(error) if error.is_full() && self.check_running().is_ok() => {
                    std::thread::sleep(FULL_PAUSE)
                }
                outcome => return outcome,
            }
            // It wants room for a whole write buffer before it resumes.
            wanted = wanted.max(self.options.index_cache_bytes as u64 / 2);
        }
    }

    /// Never ends.
    async fn watch_room(self: Arc<Self>) {
        loop {
            tokio::time::sleep(ROOM_INTERVAL).await;
            if let Err(error) = self.offload(|shared| shared.room.measure()).await {
                self.fail(error);
            }
        }
    }

    /// Runs `work` on a helper thread.
    pub async fn offload<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> T {
        joined(self.start(work)).await
    }

    /// If the work finds the index damaged, the store fails, and leaves word of it for the next start.
    fn start<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let shared = self.clone();
        offload(move || {
            let outcome = work(&shared);
            if let Some(error) = shared.db.damage.get().filter(|_| !shared.has_failed()) {
                if let Err(cause) = db::leave_marker(&*shared.disk, &shared.dir) {
                    tracing::error!(%cause, "cannot note that the index is damaged");
                }
                shared.fail(error.clone());
            }
            outcome
        })
    }

    /// Runs `read` on a helper thread. No row or segment that it finds a reference to is deleted meanwhile.
    pub async fn read_cold<T: Send + 'static>(
        self: &Arc<Self>,
        read: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> T {
        joined(self.start_cold(read).await).await
    }

    /// Starts what [`read_cold`](Self::read_cold) awaits.
    pub async fn start_cold<T: Send + 'static>(
        self: &Arc<Self>,
        read: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let turn = self.cold_reads.clone().acquire_owned().await;
        self.start(move |shared| {
            let readers = shared.readers.lock().clone();
            let _held = (turn, readers.read());
            read(shared)
        })
    }

    /// Blocks until the cold reads under way have ended. New ones are not held up.
    pub fn wait_for_readers(&self) {
        let earlier = std::mem::take(&mut *self.readers.lock());
        drop(earlier.write());
    }
}

/// The result of a task that nobody aborts.
pub(crate) async fn joined<T>(task: JoinHandle<T>) -> T {
    match task.await {
        Ok(value) => value,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and will drop the caller too.
        Err(_) => std::future::pending().await,
    }
}
