//! The flush policy: how much of a partition has been appended but is not yet safe.

use std::collections::VecDeque;
use std::ops::Range;

use loglane_records::{Offset, PartitionId};
use loglane_state::AsyncFlush;
use rustc_hash::FxHashMap;
use tokio::time::Instant;

/// For each partition with asynchronous flush, the end and the arrival of its uncommitted batches.
#[derive(Default)]
pub(crate) struct Unsynced(FxHashMap<PartitionId, VecDeque<(Offset, Instant)>>);

impl Unsynced {
    /// Notes the batch that ends `uncommitted`, and returns whether it may be answered at once.
    pub fn add(
        &mut self,
        id: PartitionId,
        uncommitted: Range<Offset>,
        flush: AsyncFlush,
        now: Instant,
    ) -> bool {
        let batches = self.0.entry(id).or_default();
        while batches.pop_front_if(|(end, _)| *end <= uncommitted.start).is_some() {}
        batches.push_back((uncommitted.end, now));
        let (_, oldest) = batches[0];
        (uncommitted.end - uncommitted.start) as u64 <= flush.messages && now - oldest < flush.interval
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn answers_wait_once_either_limit_is_reached_and_no_longer_after_a_commit() {
        let flush = AsyncFlush { messages: 10, interval: Duration::from_millis(100) };
        let (mut unsynced, start) = (Unsynced::default(), Instant::now());
        let mut add = |committed, end, ms| {
            let now = start + Duration::from_millis(ms);
            unsynced.add(PartitionId::from_bits(1), Offset(committed)..Offset(end), flush, now)
        };
        assert!(add(0, 10, 0));
        assert!(!add(0, 11, 1), "too many messages");
        assert!(add(10, 12, 50));
        assert!(!add(10, 13, 101), "the record at offset 10 is too old");
        assert!(add(13, 14, 500));
    }
}
