//! The store as a whole: opening, closing, and the state that its parts share.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use loglane_io::Disk;
use loglane_records::LaneId;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, Semaphore, oneshot, watch};
use tokio::task::JoinHandle;

use crate::checkpoint::Ledger;
use crate::db::Db;
use crate::frame::Salt;
use crate::index::Index;
use crate::log::{Log, Waiter};
use crate::segments::Segments;
use crate::writer::Writer;
use crate::{Checkpoint, Error, LaneStore, recovery};

/// How many reads may be at the disk at once.
const COLD_READS: usize = 8;

/// How often free space is measured, besides after each new segment and each checkpoint.
const ROOM_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct Options {
    /// Memory for the newest payloads. Unsynced ones are kept even beyond it.
    pub tail_cache_bytes: usize,
    /// Memory for RocksDB's block cache and write buffers.
    pub index_cache_bytes: usize,
    /// The size of a log file, up to 2 GiB. Reads that miss the tail cache are faster from a full one, so
    /// it is best no larger than that cache.
    pub segment_bytes: u64,
    /// The free space below which [`Store::has_room`] is false.
    pub reserve_bytes: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            tail_cache_bytes: 128 << 20,
            index_cache_bytes: 32 << 20,
            segment_bytes: 64 << 20,
            reserve_bytes: 256 << 20,
        }
    }
}

/// A node's log, index and checkpoints. Its background task runs until [`close`](Self::close).
#[derive(Clone)]
pub struct Store {
    pub(crate) shared: Arc<Shared>,
    task: Arc<tokio::sync::Mutex<Option<JoinHandle<()>>>>,
}

pub(crate) struct Shared {
    pub options: Options,
    pub disk: Arc<dyn Disk>,
    pub segments: Segments,
    pub db: Db,
    pub log: Mutex<Log>,
    pub wake_writer: Notify,
    pub progress: AtomicU64,
    pub closing: AtomicBool,
    indexes: Mutex<BTreeMap<LaneId, Arc<Mutex<Index>>>>,
    pub ledger: Arc<tokio::sync::Mutex<Ledger>>,
    has_room: AtomicBool,
    failure: watch::Sender<Option<Error>>,
    cold_reads: Arc<Semaphore>,
    /// Every cold read holds the current one of these locks, shared.
    readers: Mutex<Arc<RwLock<()>>>,
}

impl Store {
    /// Recovers the store in `dir`, or makes an empty one. The caller sees to it that nobody else uses `dir`.
    pub async fn open(disk: Arc<dyn Disk>, dir: &Path, options: Options) -> Result<Self, Error> {
        assert!((1..=2 << 30).contains(&options.segment_bytes), "a segment holds up to 2 GiB");
        let dir = dir.to_owned();
        let (shared, writer) =
            joined(tokio::task::spawn_blocking(move || recover(disk, &dir, options))).await?;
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

    /// How many bytes have been appended since the store was opened.
    pub fn written_bytes(&self) -> u64 {
        self.shared.log.lock().written_bytes
    }

    /// False while free space is below the reserve, which is kept for everything but records.
    pub fn has_room(&self) -> bool {
        self.shared.has_room.load(Ordering::Relaxed)
    }

    /// Whether the disk is so far behind that unsynced payloads overfill the tail cache. Appending more
    /// then takes memory beyond its bound.
    pub fn is_backlogged(&self) -> bool {
        self.shared.log.lock().tail.is_overfull()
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
        let ledger = self.shared.ledger.clone().lock_owned().await;
        self.shared.closing.store(true, Ordering::Release);
        self.shared.wake_writer.notify_one();
        if let Some(task) = self.task.lock().await.take() {
            joined(task).await;
        }
        let shared = self.shared.clone();
        joined(tokio::task::spawn_blocking(move || shared.db.close())).await;
        drop(ledger);
    }
}

fn recover(disk: Arc<dyn Disk>, dir: &Path, options: Options) -> Result<(Arc<Shared>, Writer), Error> {
    let segments = Segments::find(disk.clone(), &dir.join("log"))?;
    let db = Db::open(&dir.join("index"), options.index_cache_bytes)?;
    let mut saved = db.load()?;
    let with_entries = saved.logs.lanes.values().flat_map(|lane| lane.segments());
    for number in with_entries.chain(saved.live_bytes.keys().copied()) {
        segments.get(number)?;
    }
    let end = recovery::recover(&segments, saved.end, &mut saved.logs)?;

    let (segment, salt) = (end.segment() + 1, Salt(RandomState::new().hash_one(()) as u32));
    let file = segments.create(segment, salt, options.segment_bytes)?;
    for &lane in saved.logs.lanes.keys() {
        saved.indexes.entry(lane).or_default();
    }
    let shared = Arc::new(Shared {
        progress: AtomicU64::new(saved.logs.progress),
        log: Mutex::new(Log::resume(end, saved.logs, salt, &options)),
        indexes: Mutex::new(
            saved.indexes.into_iter().map(|(id, index)| (id, Arc::new(index.into()))).collect(),
        ),
        ledger: Arc::new(Ledger::new(saved.live_bytes).into()),
        options,
        disk,
        segments,
        db,
        wake_writer: Notify::new(),
        closing: AtomicBool::new(false),
        has_room: AtomicBool::new(true),
        failure: watch::Sender::new(None),
        cold_reads: Arc::new(Semaphore::new(COLD_READS)),
        readers: Mutex::default(),
    });
    shared.measure_room()?;
    Ok((shared.clone(), Writer::new(shared, salt, segment, file)))
}

impl Shared {
    pub fn index(&self, lane: LaneId) -> Arc<Mutex<Index>> {
        self.indexes.lock().entry(lane).or_default().clone()
    }

    pub fn indexes(&self) -> Vec<Arc<Mutex<Index>>> {
        self.indexes.lock().values().cloned().collect()
    }

    /// Changes the log, and has `waiter` called when all of it is durable.
    pub fn append<T>(&self, change: impl FnOnce(&mut Log) -> T, waiter: Option<Waiter>) -> T {
        let mut log = self.log.lock();
        let outcome = change(&mut log);
        let refused = waiter.and_then(|waiter| log.wait(waiter));
        // Dropping a waiter runs the caller's code, so the lock goes first.
        drop(log);
        drop(refused);
        self.wake_writer.notify_one();
        outcome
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

    pub fn measure_room(&self) -> Result<(), Error> {
        let free_bytes = self.segments.free_bytes()?;
        let has_room = free_bytes >= self.options.reserve_bytes;
        if self.has_room.swap(has_room, Ordering::Relaxed) && !has_room {
            tracing::warn!(
                free_bytes,
                "the disk is nearly full; records are refused until there is more room"
            );
        }
        Ok(())
    }

    /// Never ends.
    async fn watch_room(self: Arc<Self>) {
        loop {
            tokio::time::sleep(ROOM_INTERVAL).await;
            let shared = self.clone();
            if let Err(error) = joined(tokio::task::spawn_blocking(move || shared.measure_room())).await {
                self.fail(error);
            }
        }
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
        let shared = self.clone();
        tokio::task::spawn_blocking(move || {
            let readers = shared.readers.lock().clone();
            let _held = (turn, readers.read());
            read(&shared)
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
