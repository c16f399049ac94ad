//! The records that a leader has written and not yet seen applied.
//!
//! A decision that rests on stored state must look here too: a deletion that overlooked a commit on
//! its way would leave that offset behind, and a clean-up that did would erase it.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use loglane_coordination::Record;
use loglane_records::TopicId;

use crate::record::{Key, OffsetValue, Part};
use crate::stored::Stored;

#[derive(Default)]
pub(crate) struct Unapplied {
    /// Oldest first, which is the order in which they are applied.
    records: VecDeque<Written>,
    /// How many of the newest records have not been handed out yet.
    fresh: usize,
    fresh_bytes: usize,
    parts: HashMap<Arc<str>, HashMap<Part, Versions>>,
    scratch: BytesMut,
}

struct Written {
    record: Record,
    /// Whether it is an offset that counts only if its transaction commits.
    is_pending: bool,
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
        self.push(Record { key, value }, false);
    }

    pub fn write_offset(
        &mut self,
        group: &str,
        topic: &str,
        partition: i32,
        value: &OffsetValue<'_>,
        id: TopicId,
        is_pending: bool,
    ) {
        let key = Key::Offset { group, topic, partition }.encode(&mut self.scratch);
        let value = Some(value.encode(id, &mut self.scratch));
        self.push(Record { key, value }, is_pending);
    }

    pub fn delete_offset(&mut self, group: &str, topic: &str, partition: i32) {
        let key = Key::Offset { group, topic, partition }.encode(&mut self.scratch);
        self.push(Record { key, value: None }, false);
    }

    fn push(&mut self, record: Record, is_pending: bool) {
        self.fresh_bytes += record.key.len() + record.value.as_ref().map_or(0, Bytes::len);
        self.records.push_back(Written { record, is_pending });
        self.fresh += 1;
    }

    /// The size of what [`take_fresh`](Self::take_fresh) would return.
    pub fn fresh_bytes(&self) -> usize {
        self.fresh_bytes
    }

    /// The records written since the last call: the others, and the pending offsets that end them.
    pub fn take_fresh(&mut self) -> (Vec<Record>, Vec<Record>) {
        self.fresh_bytes = 0;
        let first = self.records.len() - std::mem::take(&mut self.fresh);
        let fresh = |is_pending| {
            let alike = self.records.range(first..).filter(|it| it.is_pending == is_pending);
            alike.map(|it| it.record.clone()).collect()
        };
        (fresh(false), fresh(true))
    }

    /// Forgets the oldest record, which has just been applied.
    pub fn applied(&mut self, key: &[u8]) {
        let oldest = self.records.pop_front();
        assert!(
            oldest.is_some_and(|it| it.record.key == key),
            "a leader applies what it wrote, in that order"
        );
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

    /// The partitions for which the group has a commit on its way, through the log or in a transaction.
    pub fn commits_of(&self, group: &str, stored: &Stored) -> BTreeSet<(Arc<str>, i32)> {
        let commits = self.offsets_of(group).into_iter().filter(|(_, value)| value.is_some());
        let mut all = self.unstable_of(group, stored);
        all.extend(commits.map(|((topic, partition), _)| (topic.into(), partition)));
        all
    }

    /// The partitions for which the group has an offset in an open transaction.
    pub fn unstable_of(&self, group: &str, stored: &Stored) -> BTreeSet<(Arc<str>, i32)> {
        let written =
            self.written_offsets(group, true).map(|((topic, partition), _)| (topic.into(), partition));
        stored.pending.of_group(group).map(|(topic, index)| (topic.clone(), index)).chain(written).collect()
    }

    /// The group's offsets that are on their way outside transactions, by topic and partition. `None` is a
    /// tombstone.
    pub fn offsets_of(&self, group: &str) -> BTreeMap<(&str, i32), Option<OffsetValue<'_>>> {
        let offsets = self.written_offsets(group, false);
        offsets.map(|(place, value)| (place, value.and_then(|it| OffsetValue::decode(it).ok()))).collect()
    }

    fn written_offsets<'a>(
        &'a self,
        group: &str,
        is_pending: bool,
    ) -> impl Iterator<Item = ((&'a str, i32), Option<&'a Bytes>)> {
        let alike = self.records.iter().filter(move |it| it.is_pending == is_pending);
        alike.filter_map(move |Written { record, .. }| match Key::decode(&record.key) {
            Ok(Key::Offset { group: of, topic, partition }) if of == group => {
                Some(((topic, partition), record.value.as_ref()))
            }
            _ => None,
        })
    }

    /// The offsets with a record on its way, by group, topic and partition.
    pub fn offsets(&self) -> HashSet<(&str, &str, i32)> {
        let offsets = self.records.iter().filter_map(|it| match Key::decode(&it.record.key) {
            Ok(Key::Offset { group, topic, partition }) => Some((group, topic, partition)),
            _ => None,
        });
        offsets.collect()
    }
}
