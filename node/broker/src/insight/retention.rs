//! When retention deletes a record that a group has not read.

use std::time::Duration;

use loglane_state::config::Retention;

/// The unread part of a partition, in the two measures that retention goes by.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Unread {
    pub age: Duration,
    pub bytes: u64,
}

/// How much those measures grow in a second. They are negative while the group catches up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Growth {
    seconds: f64,
    bytes: f64,
}

impl Growth {
    /// If the group reads nothing, and producers go on at the rate that made the backlog.
    pub fn at_a_standstill(unread: Unread) -> Self {
        Self { seconds: 1.0, bytes: unread.bytes as f64 / unread.age.as_secs_f64().max(1.0) }
    }

    pub fn between(earlier: Unread, later: Unread, apart: Duration) -> Self {
        let apart = apart.as_secs_f64();
        Self {
            seconds: (later.age.as_secs_f64() - earlier.age.as_secs_f64()) / apart,
            bytes: (later.bytes as f64 - earlier.bytes as f64) / apart,
        }
    }
}

/// `None` is never, and zero is that unread records may go at any moment.
pub(super) fn overtaken_in(retention: Retention, unread: Unread, growth: Growth) -> Option<Duration> {
    let until = |room: f64, rate: f64| match room {
        ..=0.0 => Some(Duration::ZERO),
        // Too far off to be a duration, or in the past for a backlog that shrinks.
        _ => Duration::try_from_secs_f64(room / rate).ok(),
    };
    let by_time =
        retention.time.and_then(|time| until(time.as_secs_f64() - unread.age.as_secs_f64(), growth.seconds));
    let by_size = retention.bytes.and_then(|bytes| until(bytes as f64 - unread.bytes as f64, growth.bytes));
    by_time.into_iter().chain(by_size).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unread(seconds: u64, bytes: u64) -> Unread {
        Unread { age: Duration::from_secs(seconds), bytes }
    }

    /// For a backlog of 100 seconds and 1,000 bytes, which was `earlier` ten seconds ago.
    fn seconds_left(time: Option<u64>, bytes: Option<u64>, earlier: Option<Unread>) -> Option<u64> {
        let now = unread(100, 1000);
        let growth = earlier.map_or(Growth::at_a_standstill(now), |earlier| {
            Growth::between(earlier, now, Duration::from_secs(10))
        });
        overtaken_in(Retention { time: time.map(Duration::from_secs), bytes }, now, growth)
            .map(|left| left.as_secs())
    }

    #[test]
    fn a_group_at_a_standstill_is_overtaken_by_whichever_limit_comes_first() {
        assert_eq!(seconds_left(None, None, None), None);
        assert_eq!(seconds_left(Some(400), None, None), Some(300));
        assert_eq!(seconds_left(None, Some(3000), None), Some(200));
        assert_eq!(seconds_left(Some(400), Some(3000), None), Some(200));
    }

    #[test]
    fn a_slow_group_has_longer_and_one_that_keeps_pace_or_gains_is_never_overtaken() {
        assert_eq!(seconds_left(Some(400), Some(9000), Some(unread(95, 950))), Some(600));
        assert_eq!(seconds_left(Some(400), Some(9000), Some(unread(100, 1000))), None);
        assert_eq!(seconds_left(Some(400), Some(9000), Some(unread(150, 1500))), None);
    }

    #[test]
    fn a_backlog_beyond_a_limit_has_no_time_left_even_if_it_shrinks() {
        assert_eq!(seconds_left(Some(100), None, Some(unread(150, 1500))), Some(0));
        assert_eq!(seconds_left(None, Some(999), Some(unread(150, 1500))), Some(0));
    }
}
