//! How much each topic holds and takes in. A node counts the partitions that it leads, by comparing their ends
//! with what they were, so producing pays nothing for it.

use std::collections::{BTreeMap, VecDeque};
use std::ops::AddAssign;
use std::sync::Arc;
use std::time::Duration;

use loglane_records::{PartitionId, TopicSerial};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::time::{MissedTickBehavior, interval};

use crate::Broker;

const STEP: Duration = Duration::from_secs(5);
const STEPS_KEPT: usize = 180;
/// How many partitions are counted before the thread's other tasks get a turn.
const PARTITIONS_PER_TURN: usize = 2048;

/// One node's share of a topic.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub held: Amount,
    /// In each five seconds, the newest first, without zeros at the end.
    pub written: VecDeque<Amount>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    pub records: u64,
    pub bytes: u64,
}

#[derive(Default)]
pub(super) struct Memory(Mutex<FxHashMap<TopicSerial, Usage>>);

/// One count of the partitions.
#[derive(Default)]
struct Count {
    /// All that each has taken in so far.
    totals: FxHashMap<PartitionId, Amount>,
    /// What each topic holds, and what it has taken in since the count before.
    topics: FxHashMap<TopicSerial, (Amount, Amount)>,
    /// The newest topic that the cluster had.
    newest: Option<TopicSerial>,
}

impl AddAssign for Amount {
    fn add_assign(&mut self, more: Self) {
        self.records += more.records;
        self.bytes += more.bytes;
    }
}

impl Count {
    fn add(&mut self, earlier: &Self, partition: PartitionId, held: Amount, total: Amount) {
        // Any other partition that is new here comes from another leader, with records that are not new.
        let is_new = earlier.newest.is_some_and(|newest| partition.topic > newest);
        let before =
            earlier.totals.get(&partition).copied().or(is_new.then(Amount::default)).unwrap_or(total);
        let (all_held, written) = self.topics.entry(partition.topic).or_default();
        *all_held += held;
        *written += Amount {
            records: total.records.saturating_sub(before.records),
            bytes: total.bytes.saturating_sub(before.bytes),
        };
        self.totals.insert(partition, total);
    }
}

impl Memory {
    fn note(&self, count: &Count) {
        let mut topics = self.0.lock();
        for topic in count.topics.keys() {
            topics.entry(*topic).or_default();
        }
        topics.retain(|topic, usage| {
            let (held, written) = count.topics.get(topic).copied().unwrap_or_default();
            usage.held = held;
            usage.written.push_front(written);
            usage.written.truncate(STEPS_KEPT);
            while usage.written.pop_back_if(|it| *it == Amount::default()).is_some() {}
            *usage != Usage::default()
        });
    }
}

impl Broker {
    /// This node's share of a topic, with at most `steps` of what was written.
    pub fn topic_usage(&self, topic: TopicSerial, steps: usize) -> Usage {
        let cut =
            |it: &Usage| Usage { held: it.held, written: it.written.iter().take(steps).copied().collect() };
        self.insight.usage.0.lock().get(&topic).map(cut).unwrap_or_default()
    }

    /// The bytes in each of these partitions that this node leads.
    pub fn partition_sizes(&self, topic: TopicSerial, partitions: &[i32]) -> BTreeMap<i32, u64> {
        let topic = self.metadata().topic_by_serial(topic).cloned();
        let size = |&partition: &i32| {
            let (id, lane) = topic.as_ref()?.partition(partition)?;
            let lane = self.lane(lane).filter(|lane| lane.lead().is_ok())?;
            let bytes = lane.store().index().size(id);
            Some((partition, bytes))
        };
        partitions.iter().filter_map(size).collect()
    }

    pub(super) async fn survey_topics(self: Arc<Self>) {
        let (mut ticks, mut count) = (interval(STEP), Count::default());
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            ticks.tick().await;
            count = self.count_partitions(&count).await;
            self.insight.usage.note(&count);
        }
    }

    async fn count_partitions(&self, earlier: &Count) -> Count {
        let newest = self.metadata().topics().map(|topic| topic.serial).max();
        let mut count = Count { newest: Some(newest.unwrap_or(TopicSerial(0))), ..Count::default() };
        count.totals.reserve(earlier.totals.len());
        let lanes: Vec<_> = self.lanes.read().values().cloned().collect();
        for lane in lanes.iter().filter(|lane| lane.lead().is_ok()) {
            let ends: Vec<_> =
                lane.lock().partitions.iter().map(|(id, it)| (id, it.start().0, it.end().0)).collect();
            for some in ends.chunks(PARTITIONS_PER_TURN) {
                tokio::task::yield_now().await;
                let index = lane.store().index();
                for &(id, start, end) in some {
                    let held = Amount { records: (end - start) as u64, bytes: index.size(id) };
                    count.add(
                        earlier,
                        id,
                        held,
                        Amount { records: end as u64, bytes: index.added_bytes(id) },
                    );
                }
            }
        }
        count
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Counts partitions given as topic, index and records, in a cluster whose newest topic is 1.
    fn count(memory: &Memory, earlier: &Count, partitions: &[(u32, u32, u64)]) -> Count {
        let mut count = Count { newest: Some(TopicSerial(1)), ..Count::default() };
        for &(topic, index, records) in partitions {
            let total = Amount { records, bytes: 10 * records };
            count.add(earlier, PartitionId { topic: TopicSerial(topic), index }, total, total);
        }
        memory.note(&count);
        count
    }

    fn written(memory: &Memory, topic: u32) -> Vec<u64> {
        memory.0.lock()[&TopicSerial(topic)].written.iter().map(|it| it.records).collect()
    }

    #[test]
    fn a_new_topic_counts_as_written_and_a_partition_from_another_leader_does_not() {
        let memory = Memory::default();
        let first = count(&memory, &Count::default(), &[(1, 0, 100)]);
        count(&memory, &first, &[(1, 0, 107), (1, 1, 500), (2, 0, 3)]);
        assert_eq!((written(&memory, 1), written(&memory, 2)), (vec![7], vec![3]));
        assert_eq!(memory.0.lock()[&TopicSerial(1)].held, Amount { records: 607, bytes: 6070 });
    }

    #[test]
    fn a_topic_that_is_led_elsewhere_is_forgotten_once_its_writes_are_old() {
        let memory = Memory::default();
        let first = count(&memory, &Count::default(), &[(1, 0, 1)]);
        let second = count(&memory, &first, &[(1, 0, 5)]);
        let mut last = count(&memory, &second, &[]);
        assert_eq!(written(&memory, 1), [0, 4]);
        for _ in 1..STEPS_KEPT {
            last = count(&memory, &last, &[]);
        }
        assert!(memory.0.lock().is_empty());
    }
}
