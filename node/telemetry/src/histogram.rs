//! Durations, counted in fixed buckets without a lock.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// The buckets' upper bounds in microseconds, from a fast disk's sync to a slow rebalance.
const BOUNDS: [u64; 16] = [
    250,
    500,
    1_000,
    2_500,
    5_000,
    10_000,
    25_000,
    50_000,
    100_000,
    250_000,
    500_000,
    1_000_000,
    2_500_000,
    10_000_000,
    60_000_000,
    u64::MAX,
];

/// An observation costs two relaxed additions.
#[derive(Debug)]
pub struct Histogram {
    counts: [AtomicU64; BOUNDS.len()],
    sum_micros: AtomicU64,
}

/// A [`Histogram`] at one moment, in seconds.
#[derive(Debug)]
pub struct Distribution {
    pub count: u64,
    pub sum: f64,
    /// Each bucket's upper bound, and how many fell above the bound before it. The last is `f64::MAX`.
    pub buckets: [(f64, u64); BOUNDS.len()],
}

impl Histogram {
    pub(crate) const fn new() -> Self {
        Self { counts: [const { AtomicU64::new(0) }; BOUNDS.len()], sum_micros: AtomicU64::new(0) }
    }

    pub fn observe(&self, duration: Duration) {
        let micros = duration.as_micros() as u64;
        self.counts[BOUNDS.partition_point(|&bound| bound < micros)].fetch_add(1, Relaxed);
        self.sum_micros.fetch_add(micros, Relaxed);
    }

    pub fn read(&self) -> Distribution {
        let seconds = |micros| if micros == u64::MAX { f64::MAX } else { micros as f64 / 1e6 };
        let buckets = std::array::from_fn(|at| (seconds(BOUNDS[at]), self.counts[at].load(Relaxed)));
        let count = buckets.iter().map(|(_, count)| count).sum();
        Distribution { count, sum: seconds(self.sum_micros.load(Relaxed)), buckets }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_includes_its_bound_and_the_last_has_none() {
        let histogram = Histogram::new();
        for micros in [0, 250, 251, 3_600_000_000] {
            histogram.observe(Duration::from_micros(micros));
        }
        let Distribution { count, sum, buckets } = histogram.read();
        let used: Vec<_> = buckets.into_iter().filter(|(_, count)| *count > 0).collect();
        assert_eq!((count, sum, used), (4, 3600.000501, vec![(0.00025, 2), (0.0005, 1), (f64::MAX, 1)]));
    }
}
