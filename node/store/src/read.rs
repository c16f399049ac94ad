//! Reading batches by offset: the request, and the path for those that are all in the tail cache.

use loglane_io::Chunk;
use loglane_records::{Offset, PartitionId};
use tokio::sync::oneshot;

use crate::extent::Extent;
use crate::store::{Shared, joined};
use crate::{Error, LaneStore, Store, cold};

/// A call for more batches than this goes to a helper thread even if they are cached, to keep the
/// caller's thread responsive.
const MAX_HOT_BATCHES: usize = 16 << 10;

/// A request for one partition's batches.
#[derive(Clone)]
pub struct Read {
    pub lane: LaneStore,
    pub partition: PartitionId,
    /// The first batch is the one that holds this offset, or else the next.
    pub from: Offset,
    /// Only batches that end under this offset are read.
    pub below: Offset,
    pub max_bytes: usize,
    /// Whether the answer may hold chunks other than [`Chunk::Memory`].
    pub zero_copy: bool,
}

/// Whole, consecutive batches.
#[derive(Clone, Debug)]
pub struct Records {
    pub chunks: Vec<Chunk>,
    pub len: usize,
    /// The offset after the last batch; the read's `from` if there is none.
    pub next: Offset,
}

impl Records {
    pub(crate) fn none(read: &Read) -> Self {
        Self { chunks: Vec::new(), len: 0, next: read.from }
    }
}

/// The byte limit of a whole call.
pub(crate) struct Budget {
    max_bytes: usize,
    pub bytes: usize,
    pub batches: usize,
}

impl Budget {
    pub fn new(max_bytes: usize) -> Self {
        Self { max_bytes, bytes: 0, batches: 0 }
    }

    /// Counts in a batch for a read that has `taken` bytes already, if it fits. A call's first batch always
    /// does, or a consumer could never get past one above its limits.
    pub fn admit(&mut self, read: &Read, taken: usize, extent: &Extent) -> bool {
        let fits = self.batches == 0
            || (taken + extent.size() <= read.max_bytes && self.bytes + extent.size() <= self.max_bytes);
        if fits {
            self.bytes += extent.size();
            self.batches += 1;
        }
        fits
    }

    pub fn is_spent(&self) -> bool {
        self.batches > 0 && self.bytes + loglane_records::HEADER_BYTES > self.max_bytes
    }
}

impl Store {
    /// Answers each read, with at most `max_bytes` in all. The first batch of the first read that has any
    /// ignores both limits.
    ///
    /// If everything is cached, reads are filled in order without leaving the thread. Otherwise each gets
    /// one batch in order, and the rest goes to the oldest batches, so that a consumer of many partitions
    /// passes over the log once. Such a call may return less than would fit.
    pub async fn read(&self, reads: &[Read], max_bytes: usize) -> Vec<Result<Records, Error>> {
        let mut budget = Budget::new(max_bytes);
        if let Some(cached) = reads.iter().map(|read| read_cached(read, &mut budget).map(Ok)).collect() {
            return cached;
        }
        let reads = reads.to_vec();
        let (answer, answered) = oneshot::channel();
        let read = move |shared: &Shared| {
            let (results, ahead) = cold::read(shared, reads, max_bytes);
            if answer.send(results).is_ok() {
                cold::read_ahead(shared, ahead);
            }
        };
        let task = self.shared.start_cold(read).await;
        match answered.await {
            Ok(results) => results,
            Err(_) => {
                joined(task).await;
                unreachable!("a cold read that ends has answered")
            }
        }
    }
}

fn read_cached(read: &Read, budget: &mut Budget) -> Option<Records> {
    let mut records = Records::none(read);
    if read.from >= read.below || budget.is_spent() {
        return Some(records);
    }
    let index = read.lane.index.lock();
    let Some(partition) = index.get(read.partition) else { return Some(records) };
    let from = read.from.max(partition.start);
    if from < partition.recent_from {
        return None;
    }
    let log = read.lane.shared.log.lock();
    for extent in partition.recent(from) {
        if extent.last >= read.below || !budget.admit(read, records.len, extent) {
            break;
        }
        if budget.batches > MAX_HOT_BATCHES {
            return None;
        }
        records.chunks.push(Chunk::Memory(log.tail.get(extent.at, extent.size())?));
        records.len += extent.size();
        records.next = extent.last + 1;
    }
    Some(records)
}
