//! What a coordinator remembers from one look at a group to the next, to tell whether and how fast it moves.
//!
//! A commit's time alone does not tell: clients commit an unchanged offset again and again.

use std::collections::HashMap;
use std::time::Duration;

use loglane_records::{Offset, TopicSerial};
use loglane_state::config::Retention;
use parking_lot::Mutex;

use super::retention::{Growth, Unread, overtaken_in};
use super::sounding::Sounding;
use super::{Backlog, elapsed};

/// Beyond about this many bytes everything is forgotten, which costs only precision.
const MAX_BYTES: usize = 32 << 20;
/// Over less time a rate would mostly show when the client happened to commit.
const LEAST_SPAN: Duration = Duration::from_secs(30);

type Notes = HashMap<(TopicSerial, i32), Note>;

#[derive(Default)]
pub(super) struct Memory(Mutex<Groups>);

#[derive(Default)]
struct Groups {
    notes: HashMap<Box<str>, Notes>,
    bytes: usize,
}

/// One look at a group. Only partitions with a backlog are noted.
#[derive(Default)]
pub(super) struct Trail {
    pub now_ms: i64,
    earlier: Notes,
    notes: Notes,
}

/// One partition in that look.
pub(super) struct Seen<'a> {
    pub offset: Offset,
    pub committed_at_ms: i64,
    pub sounding: &'a Sounding,
}

#[derive(Clone, Copy)]
struct Note {
    offset: Offset,
    still_since_ms: i64,
    /// What the next rate is measured from, and when it was seen.
    baseline: (Unread, i64),
    growth: Option<Growth>,
    /// `None` if the offset lies before the log, whose start moves.
    first_batch: Option<FirstBatch>,
}

/// What a [`Sounding`] says of the first unread batch.
#[derive(Clone, Copy)]
pub(super) struct FirstBatch {
    time_ms: Option<i64>,
    record_bytes: u64,
}

impl Memory {
    pub fn recall(&self, group: &str, now_ms: i64) -> Trail {
        Trail {
            now_ms,
            earlier: self.0.lock().notes.get(group).cloned().unwrap_or_default(),
            notes: Notes::new(),
        }
    }

    pub fn keep(&self, group: &str, trail: Trail) {
        let size = |notes: &Notes| group.len() + (notes.capacity() + 1) * size_of::<Note>();
        let mut groups = self.0.lock();
        groups.bytes -= groups.notes.remove(group).as_ref().map_or(0, size);
        if groups.bytes > MAX_BYTES {
            *groups = Groups::default();
        }
        if !trail.notes.is_empty() {
            groups.bytes += size(&trail.notes);
            groups.notes.insert(group.into(), trail.notes);
        }
    }
}

impl Trail {
    /// What the last look found at this offset.
    pub fn first_batch(&self, partition: (TopicSerial, i32), offset: Offset) -> Option<FirstBatch> {
        self.earlier.get(&partition).filter(|note| note.offset == offset)?.first_batch
    }

    pub fn follow(&mut self, partition: (TopicSerial, i32), seen: Seen<'_>, retention: Retention) -> Backlog {
        let Seen { offset, committed_at_ms, sounding } = seen;
        let Ok(records @ 1..) = u64::try_from(sounding.end - offset.0.max(sounding.start)) else {
            return Backlog::default();
        };
        let read = FirstBatch { time_ms: sounding.unread_time_ms, record_bytes: sounding.record_bytes };
        let first = self.first_batch(partition, offset).filter(|_| read.record_bytes == 0).unwrap_or(read);
        let age = first.time_ms.map(|time| elapsed(time, self.now_ms));
        let unread =
            Unread { age: age.unwrap_or_default(), bytes: records.saturating_mul(first.record_bytes) };

        let mut note = Note {
            offset,
            still_since_ms: committed_at_ms,
            baseline: (unread, self.now_ms),
            growth: None,
            first_batch: (offset.0 >= sounding.start).then_some(first),
        };
        if let Some(earlier) = self.earlier.get(&partition) {
            if earlier.offset == offset {
                note.still_since_ms = earlier.still_since_ms;
            }
            match elapsed(earlier.baseline.1, self.now_ms) {
                span if span < LEAST_SPAN => {
                    (note.baseline, note.growth) = (earlier.baseline, earlier.growth)
                }
                span => note.growth = Some(Growth::between(earlier.baseline.0, unread, span)),
            }
        }
        self.notes.insert(partition, note);
        Backlog {
            records,
            age: unread.age,
            still_for: elapsed(note.still_since_ms, self.now_ms).min(age.unwrap_or(Duration::MAX)),
            overtaken_in: overtaken_in(
                retention,
                unread,
                note.growth.unwrap_or(Growth::at_a_standstill(unread)),
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Record `n` of a log of 1,000 was written at second `n`, and is kept for 2,000 seconds.
    fn look(memory: &Memory, now: i64, offset: i64, committed_at: i64) -> (u64, u64, u64, Option<u64>) {
        let sounding =
            Sounding { end: 1000, unread_time_ms: Some(offset.saturating_mul(1000)), ..Sounding::default() };
        let seen = Seen { offset: Offset(offset), committed_at_ms: committed_at * 1000, sounding: &sounding };
        let mut trail = memory.recall("g", now * 1000);
        let it = trail.follow(
            (TopicSerial(1), 0),
            seen,
            Retention { time: Some(Duration::from_secs(2000)), bytes: None },
        );
        memory.keep("g", trail);
        (it.records, it.age.as_secs(), it.still_for.as_secs(), it.overtaken_in.map(|left| left.as_secs()))
    }

    #[test]
    fn committing_the_same_offset_again_is_not_progress() {
        let memory = Memory::default();
        assert_eq!(look(&memory, 1000, 400, 990), (600, 600, 10, Some(1400)));
        assert_eq!(look(&memory, 1100, 400, 1099), (600, 700, 110, Some(1300)));
        assert_eq!(look(&memory, 1101, 401, 1101).2, 0);
    }

    #[test]
    fn the_first_unread_batch_need_not_be_read_again_while_the_offset_stands_still() {
        let (memory, partition) = (Memory::default(), (TopicSerial(1), 0));
        look(&memory, 1000, 400, 990);
        let mut trail = memory.recall("g", 1_100_000);
        assert!(trail.first_batch(partition, Offset(401)).is_none());
        let sounding = Sounding { end: 1000, ..Sounding::default() };
        let seen = Seen { offset: Offset(400), committed_at_ms: 0, sounding: &sounding };
        assert_eq!(trail.follow(partition, seen, Retention { time: None, bytes: None }).age.as_secs(), 700);
    }

    #[test]
    fn an_old_commit_has_stood_still_only_since_a_record_came() {
        assert_eq!(look(&Memory::default(), 1000, 997, 5).2, 3);
    }

    #[test]
    fn the_pace_is_measured_over_a_span_and_holds_until_the_next() {
        let memory = Memory::default();
        look(&memory, 1000, 400, 1000);
        assert_eq!(look(&memory, 1010, 405, 1010).3, Some(1395));
        assert_eq!(look(&memory, 1040, 420, 1040).3, Some(2760));
        assert_eq!(look(&memory, 1042, 421, 1042).3, Some(2758));
        assert_eq!(look(&memory, 1080, 900, 1080).3, None);
    }

    #[test]
    fn an_offset_at_or_beyond_the_end_has_no_backlog_and_is_not_remembered() {
        let memory = Memory::default();
        assert_eq!(look(&memory, 1000, i64::MIN, 1000).0, 1000);
        for offset in [1000, i64::MAX] {
            assert_eq!(look(&memory, 1000, offset, 1000), (0, 0, 0, None));
        }
        assert_eq!(memory.0.lock().bytes, 0);
    }
}
