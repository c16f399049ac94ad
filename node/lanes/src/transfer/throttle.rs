//! The rate at which a node pulls records, over all its lanes.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

const MAX_ROUND_BYTES: usize = 4 << 20;
/// Rounds are cut to this share of a second's bytes, which keeps a low rate smooth.
const ROUNDS_PER_SECOND: u64 = 4;
/// How soon a waiting transfer notices a new rate.
const RECHECK: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Throttle(Mutex<Option<Limit>>);

struct Limit {
    bytes_per_second: u64,
    /// When the bytes pulled so far have been paid for.
    free_at: Instant,
}

impl Throttle {
    pub const URGENT_ROUND_BYTES: usize = MAX_ROUND_BYTES;

    /// 0 lifts the limit.
    pub fn set_rate(&self, bytes_per_second: u64) {
        let mut limit = self.0.lock();
        if limit.as_ref().map(|limit| limit.bytes_per_second) != Some(bytes_per_second) {
            *limit = (bytes_per_second > 0).then(|| Limit { bytes_per_second, free_at: Instant::now() });
        }
    }

    /// Waits until a round may start, and returns how many bytes it may ask for.
    pub async fn admit(&self) -> usize {
        loop {
            let (now, free_at) = match &*self.0.lock() {
                None => return MAX_ROUND_BYTES,
                Some(limit) if limit.free_at <= Instant::now() => {
                    return (limit.bytes_per_second / ROUNDS_PER_SECOND).min(MAX_ROUND_BYTES as u64) as usize;
                }
                Some(limit) => (Instant::now(), limit.free_at),
            };
            sleep_until(free_at.min(now + RECHECK)).await;
        }
    }

    /// Counts the bytes of a round that began at `began`.
    pub fn charge(&self, began: Instant, bytes: usize) {
        if let Some(limit) = &mut *self.0.lock() {
            let cost = Duration::from_secs_f64(bytes as f64 / limit.bytes_per_second as f64);
            limit.free_at = limit.free_at.max(began) + cost;
        }
    }
}
