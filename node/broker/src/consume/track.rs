//! Where a consumer stands in each of its partitions.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::ops::{AddAssign, Bound, RangeInclusive, SubAssign};
use std::sync::Arc;

use loglane_records::TopicId;
use uuid::Uuid;

use super::{Fault, FaultKind, Mark, Share};

/// How many topics and partitions a consumer may pause.
const MAX_PAUSED: usize = 200_000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    pub topic: Arc<str>,
    pub index: i32,
}

impl Key {
    pub fn of(mark: &Mark) -> Self {
        Self { topic: mark.topic.as_str().into(), index: mark.partition }
    }

    pub fn all_of(topic: &str) -> RangeInclusive<Self> {
        let topic = Arc::<str>::from(topic);
        Self { topic: topic.clone(), index: 0 }..=Self { topic, index: i32::MAX }
    }

    pub fn mark(&self, epoch: i64, offset: i64) -> Mark {
        Mark { topic: self.topic.to_string(), partition: self.index, epoch, offset }
    }
}

/// Goes once through a sorted collection, starting after the key that had the last turn.
pub(super) fn turns<'a, I: Iterator>(
    last: Option<&'a Key>,
    range: impl Fn((Bound<&'a Key>, Bound<&'a Key>)) -> I,
) -> impl Iterator<Item = I::Item> {
    let after = range((last.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
    after.chain(last.map(|last| range((Bound::Unbounded, Bound::Included(last)))).into_iter().flatten())
}

/// Bytes that are no id give that of no topic.
pub(super) fn topic_id(bytes: &[u8]) -> TopicId {
    TopicId(Uuid::from_slice(bytes).unwrap_or_default())
}

pub(super) struct Track {
    pub topic: TopicId,
    pub epoch: i64,
    pub phase: Phase,
    /// The next offset to deliver, once it is known.
    pub position: Option<i64>,
    /// In this epoch.
    pub acknowledged: Option<i64>,
    pub committed: Option<i64>,
    /// The client has been told where it starts.
    pub is_announced: bool,
    /// The client knows that it owns it, which it may before that.
    pub is_told: bool,
    /// Outside a group: the next commit follows a seek, and may lower the offset.
    pub may_rewind: bool,
    outstanding: VecDeque<Sent>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Reading,
    /// It waits for the move with this number.
    Moving(u64),
    Halted,
    Revoking,
}

/// What one message had of a partition, and has yet to be acknowledged.
struct Sent {
    /// The offset after its last record.
    end: i64,
    load: Load,
}

/// An amount of records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Load {
    pub records: usize,
    pub bytes: usize,
}

impl AddAssign for Load {
    fn add_assign(&mut self, other: Self) {
        (self.records, self.bytes) = (self.records + other.records, self.bytes + other.bytes);
    }
}

impl SubAssign for Load {
    fn sub_assign(&mut self, other: Self) {
        self.records = self.records.saturating_sub(other.records);
        self.bytes = self.bytes.saturating_sub(other.bytes);
    }
}

impl Track {
    pub fn new(topic: TopicId, epoch: i64) -> Self {
        Self {
            topic,
            epoch,
            phase: Phase::Halted,
            position: None,
            acknowledged: None,
            committed: None,
            is_announced: false,
            is_told: false,
            may_rewind: false,
            outstanding: VecDeque::new(),
        }
    }

    /// Its position, which is -1 while it has none.
    pub fn mark(&self, key: &Key) -> Mark {
        key.mark(self.epoch, self.position.unwrap_or(-1))
    }

    /// What is acknowledged, if that is more than is committed.
    pub fn uncommitted(&self, key: &Key) -> Option<Mark> {
        let is_news = self.acknowledged > self.committed || self.may_rewind;
        Some(key.mark(self.epoch, self.acknowledged.filter(|_| is_news)?))
    }

    /// Notes a delivery whose last record lies before `end`. Compaction may have left a gap up to `next`.
    pub fn sent(&mut self, load: Load, end: i64, next: i64) {
        self.position = Some(next);
        if load.records > 0 {
            self.outstanding.push_back(Sent { end, load });
        } else if self.outstanding.is_empty() {
            self.acknowledged = self.acknowledged.max(self.position);
        }
    }

    /// Returns what is no longer outstanding. No offset is taken to have more than one record, so part of a
    /// message gives back part of its load.
    pub fn acknowledge(&mut self, offset: i64) -> Load {
        let mut freed = Load::default();
        while let Some(sent) = self.outstanding.pop_front_if(|sent| sent.end <= offset) {
            freed += sent.load;
        }
        self.acknowledged = self.acknowledged.max(Some(offset));
        match self.outstanding.front_mut() {
            Some(Sent { end, load }) => {
                let done = load.records.saturating_sub(usize::try_from(*end - offset).unwrap_or(usize::MAX));
                let part = Load { records: done, bytes: load.bytes / load.records * done };
                *load -= part;
                freed += part;
            }
            None if freed.records > 0 => self.acknowledged = self.acknowledged.max(self.position),
            None => {}
        }
        freed
    }

    /// Stops waiting for acknowledgements, and returns what was outstanding.
    pub fn write_off(&mut self) -> Load {
        let mut freed = Load::default();
        self.outstanding.drain(..).for_each(|sent| freed += sent.load);
        freed
    }
}

/// The partitions that a client has paused, owned or not.
#[derive(Default)]
pub(super) struct Paused {
    /// Whether the whole topic is, and the partitions that differ from that.
    topics: HashMap<String, (bool, BTreeSet<i32>)>,
    len: usize,
}

impl Paused {
    pub fn contains(&self, key: &Key) -> bool {
        self.topics.get(&*key.topic).is_some_and(|(whole, others)| *whole != others.contains(&key.index))
    }

    pub fn set(&mut self, share: &Share, is_paused: bool) -> Result<(), Fault> {
        let known = self.topics.remove(&share.topic);
        self.len -= known.as_ref().map_or(0, |(_, others)| 1 + others.len());
        let (whole, mut others) = match share.partitions[..] {
            [] => (is_paused, BTreeSet::new()),
            _ => known.unwrap_or_default(),
        };
        for &index in &share.partitions {
            _ = if is_paused == whole { others.remove(&index) } else { others.insert(index) };
        }
        if whole || !others.is_empty() {
            self.len += 1 + others.len();
            self.topics.insert(share.topic.clone(), (whole, others));
        }
        if self.len > MAX_PAUSED {
            return Err(Fault::new(
                FaultKind::OverLimit,
                format!("more than {MAX_PAUSED} partitions are paused"),
            ));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn acknowledgements_give_the_window_back_record_by_record() {
        let mut track = Track::new(topic_id(&[]), 1);
        track.sent(Load { records: 10, bytes: 1005 }, 10, 10);
        // Two records, and then a gap that compaction has left.
        track.sent(Load { records: 2, bytes: 20 }, 15, 20);
        assert_eq!(track.acknowledge(4), Load { records: 4, bytes: 400 });
        assert_eq!(track.acknowledge(3), Load::default());
        assert_eq!(track.acknowledge(11), Load { records: 6, bytes: 605 });
        assert_eq!(track.acknowledged, Some(11));
        assert_eq!(track.acknowledge(15), Load { records: 2, bytes: 20 });
        assert_eq!(track.acknowledged, Some(20));
    }

    #[test]
    fn partition_can_be_resumed_out_of_a_paused_topic() {
        let (mut paused, key) = (Paused::default(), |index| Key { topic: "t".into(), index });
        let share = |partitions: &[i32]| Share { topic: "t".into(), partitions: partitions.into() };
        paused.set(&share(&[]), true).unwrap();
        paused.set(&share(&[1]), false).unwrap();
        assert!(paused.contains(&key(0)) && !paused.contains(&key(1)));
        paused.set(&share(&[]), false).unwrap();
        assert!(!paused.contains(&key(0)) && paused.len == 0);
        assert!(paused.set(&share(&Vec::from_iter(0..MAX_PAUSED as i32)), true).is_err());
    }
}
