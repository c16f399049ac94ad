//! Shows whether the index holds every write up to its last.
//!
//! If its manifest is cut short, RocksDB silently forgets whole tables and still replays the later writes in its
//! log. So each write adds a row with its number, and deletes that of the write before. The first also adds
//! row 0, which stays. A lost stretch of writes leaves one row too many, or takes row 0 with it.

use std::sync::atomic::{AtomicU64, Ordering};

use rocksdb::WriteBatch;

use super::keys::write_key;

#[derive(Default)]
pub(super) struct Chain {
    /// The number of the last write. They count from 1.
    last: AtomicU64,
}

impl Chain {
    /// Goes on from the stored rows' numbers, which ascend. `None` if writes are missing.
    pub fn resume(&self, numbers: &[u64]) -> Option<()> {
        self.last.store(numbers.last().copied().unwrap_or(0), Ordering::Relaxed);
        matches!(numbers, [] | [0, _]).then_some(())
    }

    /// Makes `batch` the next write. If that fails, the one after takes its number.
    pub fn write<E>(
        &self,
        mut batch: WriteBatch,
        write: impl FnOnce(WriteBatch) -> Result<(), E>,
    ) -> Result<(), E> {
        let last = self.last.load(Ordering::Relaxed);
        match last {
            0 => batch.put(write_key(0), []),
            _ => batch.delete(write_key(last)),
        }
        batch.put(write_key(last + 1), []);
        write(batch).inspect(|()| self.last.store(last + 1, Ordering::Relaxed))
    }
}
