//! How long to wait before trying again.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(10);
/// An election takes about half a second. Until then a longer wait would only add to the outage.
const DURING_ELECTION: Duration = Duration::from_millis(100);
const TRIES_DURING_ELECTION: u32 = 20;
const LONGEST: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default)]
pub(crate) struct Backoff {
    failures: u32,
}

impl Backoff {
    /// The next wait, with jitter so that the clients of a failed node do not come back together.
    pub fn next(&mut self) -> Duration {
        let longest = if self.failures < TRIES_DURING_ELECTION { DURING_ELECTION } else { LONGEST };
        let wait = (FIRST * (1 << self.failures.min(10))).min(longest);
        self.failures = self.failures.saturating_add(1);
        wait.mul_f64(0.5 + fastrand::f64() / 2.0)
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_stay_short_through_an_election_and_then_grow_to_a_bound() {
        let mut backoff = Backoff::default();
        assert!((0..TRIES_DURING_ELECTION).all(|_| backoff.next() <= DURING_ELECTION));
        assert!((0..100).all(|_| (LONGEST / 2..=LONGEST).contains(&backoff.next())));
        backoff.reset();
        assert!(backoff.next() <= FIRST);
    }
}
