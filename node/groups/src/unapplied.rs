//! The records that a leader has written and not yet seen applied.
//!
//! A decision that rests on stored state must look here too: a deletion that overlooked a commit on
//! its way would leave that offset behind, and a clean-up that did would erase it.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use loglane_records::TopicId;

use crate::record::{Key, OffsetValue, Part, Record};

#[derive(Default)]
pub(crate) struct Unapplied {
    /// Oldest first, which is the order in which they are applied.
    records: VecDeque<Record>,
    /// How many of the newest records have not been handed out yet.
    fresh: usize,
    fresh_bytes: usize,
    parts: HashMap<Arc<str>, HashMap<Part, Versions>>,
    scratch: BytesMut,
}

/// The records of one key.
#[derive(Default)]
struct Versions {
    count: usize,
    newest: Option<Bytes>,
}

impl Unapplied {
    pub fn write_part(&mut self, group: &Arc<str>, part: Part, value: Option<Bytes>) {
        let versions = self.parts.entry(group.clone()).or_default().entry(part.clone()).or_default();
        *versions = Versions { count: versions.count + 1, newest: value.clone() };
        let key = Key::Part(group, part).encode(&mut self.scratch);
        self.push(Record { key, value });
    }

    pub fn write_offset(
        &mut self,
        group: &str,
        topic: &str,
        partition: i32,
        value: &OffsetValue<'_>,
        id: TopicId,
    ) {
        let key = Key::Offset { group, topic, partition }.encode(&mut self.scratch);
        let value = Some(value.encode(id, &mut self.scratch));
        self.push(Record { key, value });
    }

    pub fn delete_offset(&mut self, group: &str, topic: &str, partition: i32) {
        let key = Key::Offset { group, topic, partition }.encode(&mut self.scratch);
        self.push(Record { key, value: None });
    }

    fn push(&mut self, record: Record) {
        self.fresh_bytes += record.key.len() + record.value.as_ref().map_or(0, Bytes::len);
        self.records.push_back(record);
        self.fresh += 1;
    }

    /// The size of what [`take_fresh`](Self::take_fresh) would return.
    pub fn fresh_bytes(&self) -> usize {
        self.fresh_bytes
    }

    /// The records written since the last call.
    pub fn take_fresh(&mut self) -> Vec<Record> {
        self.fresh_bytes = 0;
        let first = self.records.len() - std::mem::take(&mut self.fresh);
        self.records.range(first..).cloned().collect()
    }

    /// Forgets the oldest record, which has just been applied.
    pub fn applied(&mut self, key: &[u8]) {
        let oldest = self.records.pop_front();
        assert!(oldest.is_some_and(|it| it.key == key), "a leader applies what it wrote, in that order");
        if !self.parts.is_empty()
            && let Ok(Key::Part(group, part)) = Key::decode(key)
            && let Some(parts) = self.parts.get_mut(group)
            && let Some(versions) = parts.get_mut(&part)
        {
            versions.count -= 1;
            if versions.count == 0 && parts.remove(&part).is_some() && parts.is_empty() {
                self.parts.remove(group);
            }
        }
    }

    /// The part's newest record, if one is on its way. The inner `None` is a tombstone.
    pub fn part(&self, group: &str, part: &Part) -> Option<Option<&Bytes>> {
        Some(self.parts.get(group)?.get(part)?.newest.as_ref())
    }

    pub fn parts(&self, group: &str) -> impl Iterator<Item = (&Part, Option<&Bytes>)> {
        self.parts.get(group).into_iter().flatten().map(|(part, versions)| (part, versions.newest.as_ref()))
    }

    /// The partitions for which the group has a commit on its way.
    pub fn commits_of(&self, group: &str) -> BTreeSet<(Arc<str>, i32)> {
        let commits = self.offsets_of(group).into_iter().filter(|(_, value)| value.is_some());
        commits.map(|((topic, partition), _)| (topic.into(), partition)).collect()
    }

    /// The group's offsets that are on their way, by topic and partition. `None` is a tombstone.
    pub fn offsets_of(&self, group: &str) -> BTreeMap<(&str, i32), Option<OffsetValue<'_>>> {
        let offsets = self.records.iter().filter_map(|record| match Key::decode(&record.key) {
            Ok(Key::Offset { group: of, topic, partition }) if of == group => {
                Some(((topic, partition), record.value.as_ref().and_then(|it| OffsetValue::decode(it).ok())))
            }
            _ => None,
        });
        offsets.collect()
    }

    /// The offsets with a record on its way, by group, topic and partition.
    pub fn offsets(&self) -> HashSet<(&str, &str, i32)> {
        let offsets = self.records.iter().filter_map(|record| match Key::decode(&record.key) {
            Ok(Key::Offset { group, topic, partition }) => Some((group, topic, partition)),
            _ => None,
        });
        offsets.collect()
    }
}
