//! Holds clients to their byte rates.
//!
//! Clients that share a quota share a bucket, which their bytes fill and which drains at the quota's rate. What
//! it holds beyond a second's worth is owed, and they wait until that has drained.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use loglane_broker::Broker;
use loglane_state::access::{Flow, Limit};
use loglane_telemetry::COUNTERS;
use tokio::time::{Instant, sleep};

use crate::Commons;

/// How many seconds' worth of bytes a client that has been quiet may move at once.
const BURST_SECONDS: f64 = 1.0;
/// Clients choose their ids freely. Beyond this many busy ones, newcomers with the same rate share a bucket.
const MAX_BUCKETS: usize = 1 << 16;
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// How soon a client that waits notices a change of its quota.
const RECHECK: Duration = Duration::from_secs(1);
/// The most that Kafka's `throttle_time_ms` can say.
const LONGEST_WAIT: Duration = Duration::from_millis(i32::MAX as u64);

/// One direction of one client's traffic.
#[derive(Clone, Copy)]
pub struct Meter<'a> {
    pub commons: &'a Commons,
    pub broker: &'a Broker,
    pub flow: Flow,
    pub user: &'a str,
    pub client_id: &'a str,
}

impl<'a> Meter<'a> {
    /// The most that one answer should hold, if there is a quota.
    pub fn burst_bytes(self) -> Option<usize> {
        self.limit().map(|limit| (limit.bytes_per_second as f64 * BURST_SECONDS) as usize)
    }

    /// Counts bytes that have been moved, and says how long the client must wait before it moves more.
    pub fn record(self, bytes: usize) -> Duration {
        match self.flow {
            Flow::Produce => COUNTERS.produced_bytes.add(bytes as u64),
            Flow::Fetch => COUNTERS.fetched_bytes.add(bytes as u64),
        }
        let wait = self.pour(bytes);
        if bytes > 0 && !wait.is_zero() {
            COUNTERS.throttled_requests.add(1);
        }
        wait
    }

    pub fn owed(self) -> Duration {
        self.pour(0)
    }

    /// Waits until the client owes nothing.
    pub async fn settled(self) {
        while let Some(owed) = Some(self.owed()).filter(|owed| !owed.is_zero()) {
            sleep(owed.min(RECHECK)).await;
        }
    }

    fn pour(self, bytes: usize) -> Duration {
        let pour = |limit| self.commons.buckets.lock().pour(self.flow, limit, bytes, Instant::now());
        self.limit().map_or(Duration::ZERO, pour)
    }

    fn limit(self) -> Option<Limit<'a>> {
        if !self.broker.has_quotas() {
            return None;
        }
        self.broker.access().quotas.limit(self.flow, self.user, self.client_id)
    }
}

/// Keyed by hashes, so that a long client id takes no memory. A changed rate starts a new bucket.
#[derive(Default)]
pub(crate) struct Buckets {
    hasher: RandomState,
    by_hash: HashMap<u64, Bucket>,
    swept: Option<Instant>,
}

struct Bucket {
    /// The time that its bytes needed to drain, at `since`.
    seconds: f64,
    since: Instant,
}

impl Bucket {
    fn seconds_at(&self, now: Instant) -> f64 {
        (self.seconds - now.saturating_duration_since(self.since).as_secs_f64()).max(0.0)
    }
}

impl Buckets {
    fn pour(&mut self, flow: Flow, limit: Limit<'_>, bytes: usize, now: Instant) -> Duration {
        let mut key = self.hasher.hash_one((flow, limit));
        if !self.by_hash.contains_key(&key) && !self.make_room(now) {
            key = self.hasher.hash_one((flow, limit.bytes_per_second));
        }
        let held = self.by_hash.get(&key).map_or(0.0, |bucket| bucket.seconds_at(now));
        let seconds = held + bytes as f64 / limit.bytes_per_second as f64;
        if bytes > 0 {
            self.by_hash.insert(key, Bucket { seconds, since: now });
        }
        // In whole milliseconds, as clients are told it.
        Duration::from_millis(((seconds - BURST_SECONDS) * 1000.0) as u64).min(LONGEST_WAIT)
    }

    /// Whether there is room for another bucket. One that is empty is as good as none.
    fn make_room(&mut self, now: Instant) -> bool {
        if self.by_hash.len() >= MAX_BUCKETS && self.swept.is_none_or(|swept| now >= swept + SWEEP_INTERVAL) {
            self.swept = Some(now);
            self.by_hash.retain(|_, bucket| bucket.seconds_at(now) > 0.0);
        }
        self.by_hash.len() < MAX_BUCKETS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn limit(client_id: &str) -> Limit<'_> {
        Limit { bytes_per_second: 1000, user: None, client_id: Some(client_id) }
    }

    #[test]
    fn a_client_waits_for_all_but_a_seconds_worth_however_long_it_was_quiet() {
        let (mut buckets, start) = (Buckets::default(), Instant::now());
        assert_eq!(buckets.pour(Flow::Produce, limit("a"), 1000, start), Duration::ZERO);
        assert_eq!(buckets.pour(Flow::Produce, limit("a"), 3000, start), 3 * SECOND);
        assert_eq!(buckets.pour(Flow::Produce, limit("a"), 0, start + SECOND), 2 * SECOND);
        assert_eq!(buckets.pour(Flow::Produce, limit("a"), 2000, start + 100 * SECOND), SECOND);
    }

    #[test]
    fn one_clients_debt_is_not_anothers_nor_its_other_directions() {
        let (mut buckets, now) = (Buckets::default(), Instant::now());
        buckets.pour(Flow::Produce, limit("a"), 9000, now);
        assert_eq!(buckets.pour(Flow::Produce, limit("b"), 0, now), Duration::ZERO);
        assert_eq!(buckets.pour(Flow::Fetch, limit("a"), 0, now), Duration::ZERO);
    }

    #[test]
    fn any_number_of_client_ids_take_bounded_memory_and_forgive_no_debt() {
        let (mut buckets, start) = (Buckets::default(), Instant::now());
        buckets.pour(Flow::Produce, limit("debtor"), 100_000, start);
        for id in 0..MAX_BUCKETS + 10 {
            buckets.pour(Flow::Produce, limit(&id.to_string()), 1000, start);
        }
        assert_eq!(buckets.by_hash.len(), MAX_BUCKETS + 1);
        assert_eq!(buckets.pour(Flow::Produce, limit("late"), 0, start), 10 * SECOND);

        let later = start + 20 * SECOND;
        assert_eq!(buckets.pour(Flow::Produce, limit("late"), 1, later), Duration::ZERO);
        assert_eq!(buckets.by_hash.len(), 2);
        assert_eq!(buckets.pour(Flow::Produce, limit("debtor"), 0, later), 79 * SECOND);
    }
}
