//! A lane's share of the node's log, as openraft's log storage.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;
use std::time::Duration;

use loglane_records::LogIndex;
use loglane_store::Error;
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogIdOptionExt, LogState, RaftLogReader};
use prost::Message;

use super::apply::Shared;
use super::codec::{self, VoteMsg};
use super::{Entry, LogId, Types, Vote};

/// openraft limits an append request by entries; this limits it by bytes.
const APPEND_BYTES: usize = 2 << 20;
const DAMAGE_PAUSE: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub(crate) struct Log(pub Arc<Shared>);

impl Log {
    async fn read(&self, range: Range<u64>, max_bytes: usize) -> io::Result<Vec<Entry>> {
        let entries = self.0.store.entries(LogIndex(range.start)..LogIndex(range.end), max_bytes).await;
        if let Err(error @ Error::DamagedEntry { index, .. }) = &entries {
            let mut damaged = self.0.damaged_entry.lock();
            if damaged.as_ref().is_none_or(|(known, _)| known < index) {
                *damaged = Some((*index, error.clone()));
            }
        }
        entries.map_err(io::Error::other)?.into_iter().map(codec::decode_entry).collect()
    }
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let start = match range.start_bound() {
            Bound::Included(&first) => first,
            Bound::Excluded(&before) => before + 1,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => u64::MAX,
        };
        self.read(start..end, usize::MAX).await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        let entries = self.read(start..end, APPEND_BYTES).await;
        // An error would stop the lane. With nothing to send, the follower gets a transfer after the purge.
        if entries.is_err() && self.0.spent_damage().is_some() {
            tokio::time::sleep(DAMAGE_PAUSE).await;
            return Ok(Vec::new());
        }
        entries
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.0.store.vote().map(VoteMsg::decode).transpose()?.map(Into::into))
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let (purged, last) = (self.0.store.purged(), self.0.store.last());
        Ok(LogState { last_purged_log_id: purged.map(codec::log_id), last_log_id: last.map(codec::log_id) })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.0.store.save_vote(VoteMsg::from(*vote).encode_to_vec().into()).await;
        Ok(())
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let mut syncs = Vec::new();
        let entries = entries.into_iter().map(|entry| {
            syncs.append(&mut self.0.trace(|traces| traces.appended(self.0.store.id(), &entry)));
            codec::encode_entry(entry)
        });
        let entries = entries.collect();
        self.0.store.append(entries, || {
            drop(syncs);
            flushed.io_completed(Ok(()));
        });
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.0.store.truncate_from(LogIndex(last.next_index()));
        Ok(())
    }

    async fn purge(&mut self, through: LogId) -> io::Result<()> {
        self.0.store.purge(codec::entry_id(through));
        Ok(())
    }
}
