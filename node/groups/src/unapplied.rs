//! The records that a leader has written and not yet seen applied.
//!
//! A decision that rests on stored state must look here too: a deletion that overlooked a commit on
//! its way would leave that offset behind, and a clean-up that did would erase it.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use loglane_records::TopicId;

use crate::record::{Key, OffsetValue, Record};

#[derive(Default)]
pub(crate) struct Unapplied {
    /// Oldest first, which is the order in which they are applied.
    records: VecDeque<Record>,
    /// How many of the newest records have not been handed out yet.
    fresh: usize,
    /// The groups that have a group record among them: how many, and the newest value.
    groups: HashMap<Arc<str>, (usize, Option<Bytes>)>,
    scratch: BytesMut,
}

impl Unapplied {
    pub fn write_group(&mut self, group: &Arc<str>, value: Option<Bytes>) {
        let (count, newest) = self.groups.entry(group.clone()).or_default();
        *count += 1;
        newest.clone_from(&value);
        let key = Key::Group(group).encode(&mut self.scratch);
        self.push(Record { key, value });
    }

    pub fn write_offset(&mut self, key: Key<'_>, value: &OffsetValue<'_>, topic_id: TopicId) {
        let key = key.encode(&mut self.scratch);
        let value = Some(value.encode(Some(topic_id), &mut self.scratch));
        self.push(Record { key, value });
    }

    pub fn delete_offset(&mut self, group: &str, topic: &str, partition: i32) {
        let key = Key::Offset { group, topic, partition }.encode(&mut self.scratch);
        self.push(Record { key, value: None });
    }

    fn push(&mut self, record: Record) {
        self.records.push_back(record);
        self.fresh += 1;
    }

    /// The records written since the last call.
    pub fn take_fresh(&mut self) -> Vec<Record> {
        let first = self.records.len() - std::mem::take(&mut self.fresh);
        self.records.range(first..).cloned().collect()
    }

    /// Forgets the oldest record, which has just been applied.
    pub fn applied(&mut self, key: &[u8]) {
        let oldest = self.records.pop_front();
        assert!(oldest.is_some_and(|it| it.key == key), "a leader applies what it wrote, in that order");
        if let Ok(Key::Group(group)) = Key::decode(key)
            && let Some((count, _)) = self.groups.get_mut(group)
        {
            *count -= 1;
            if *count == 0 {
                self.groups.remove(group);
            }
        }
    }

    /// The group's newest record, if one is on its way. The inner `None` is a tombstone.
    pub fn group(&self, group: &str) -> Option<Option<&Bytes>> {
        self.groups.get(group).map(|(_, newest)| newest.as_ref())
    }

    /// The offsets with a record on its way, by group, topic and partition: true unless the newest
    /// is a tombstone.
    pub fn offsets(&self) -> HashMap<(&str, &str, i32), bool> {
        let offsets = self.records.iter().filter_map(|record| match Key::decode(&record.key) {
            Ok(Key::Offset { group, topic, partition }) => {
                Some(((group, topic, partition), record.value.is_some()))
            }
            _ => None,
        });
        offsets.collect()
    }
}
