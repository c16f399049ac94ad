//! A group's lag over the last hour, in bounded memory.

use std::collections::VecDeque;
use std::time::Duration;

const SPAN_MS: i64 = 3_600_000;
const MAX_SAMPLES: usize = 240;
/// However often a group is looked at, about one sample is kept for each of these.
const LEAST_GAP_MS: i64 = 1000;
/// Samples this old lie twice as far apart as new ones.
const RECENT_MS: i64 = 300_000;

/// A group's lag at one time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    pub time_ms: i64,
    pub records: u64,
    pub age: Duration,
}

/// Oldest first.
#[derive(Default)]
pub(super) struct Trend(VecDeque<Sample>);

impl Trend {
    pub fn add(&mut self, sample: Sample) {
        let (samples, now_ms) = (&mut self.0, sample.time_ms);
        // The clock may have been set back.
        samples.retain(|it| (now_ms - SPAN_MS..now_ms).contains(&it.time_ms));
        if samples.iter().nth_back(1).is_some_and(|before| now_ms - before.time_ms < 2 * LEAST_GAP_MS) {
            samples.pop_back();
        }
        samples.push_back(sample);
        if samples.len() > MAX_SAMPLES {
            // The gap that a sample's removal would leave, weighed by how recent it is.
            let loss = |&at: &usize| {
                let gap = samples[at + 1].time_ms - samples[at - 1].time_ms;
                gap * SPAN_MS / (now_ms - samples[at].time_ms + RECENT_MS)
            };
            let least = (1..MAX_SAMPLES).min_by_key(loss).expect("the range is not empty");
            samples.remove(least);
        }
    }

    pub fn all(&self) -> Vec<Sample> {
        self.0.iter().copied().collect()
    }

    /// At most `count` of the samples from `since_ms` on, evenly picked, with the newest among them.
    pub fn outline(&self, since_ms: i64, count: usize) -> Vec<Sample> {
        let recent = self.0.range(self.0.partition_point(|it| it.time_ms < since_ms)..);
        let step = recent.len().div_ceil(count).max(1);
        recent.rev().step_by(step).rev().copied().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn trend(seconds: impl IntoIterator<Item = i64>) -> Trend {
        let mut trend = Trend::default();
        for second in seconds {
            trend.add(Sample { time_ms: second * 1000, records: 0, age: Duration::ZERO });
        }
        trend
    }

    fn seconds(samples: &[Sample]) -> Vec<i64> {
        samples.iter().map(|it| it.time_ms / 1000).collect()
    }

    #[test]
    fn a_long_run_keeps_an_hour_with_more_of_its_end_than_of_its_start() {
        let kept = seconds(&trend((0..=7200).step_by(2)).all());
        assert!((MAX_SAMPLES - 1..=MAX_SAMPLES).contains(&kept.len()));
        assert!((3600..3720).contains(&kept[0]) && kept.ends_with(&[7200]), "{kept:?}");
        assert!(kept.windows(2).all(|pair| (1..120).contains(&(pair[1] - pair[0]))), "{kept:?}");
        assert!(kept[MAX_SAMPLES / 2] > 6000, "{kept:?}");
    }

    #[test]
    fn a_clock_that_is_set_back_drops_what_now_lies_ahead() {
        assert_eq!(seconds(&trend([10, 20, 30, 15]).all()), [10, 15]);
    }

    #[test]
    fn an_outline_ends_with_the_newest_sample() {
        let trend = trend((0..100).step_by(10));
        assert_eq!(seconds(&trend.outline(25_000, 3)), [30, 60, 90]);
        assert_eq!(trend.outline(95_000, 3), []);
    }
}
