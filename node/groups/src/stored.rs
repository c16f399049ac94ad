//! What the committed records of one shard add up to. Every replica keeps it up to date.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::mem;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use loglane_records::{LeaderEpoch, Offset, TopicSerial};
use rustc_hash::FxHashSet;

use crate::codec::Malformed;
use crate::names::{Names, Slot};
use crate::record::{GroupValue, Key, OffsetValue, Record};

#[derive(Default)]
pub(crate) struct Stored {
    /// Each group's last record. It stays encoded, as only a leader looks inside.
    groups: HashMap<Arc<str>, Bytes>,
    /// The groups whose last record has members.
    occupied: BTreeSet<Arc<str>>,
    offsets: BTreeMap<Place, Entry>,
    group_names: Names,
    topic_names: Names,
    /// How many offsets there are of each topic.
    serials: BTreeMap<TopicSerial, usize>,
    changes: Changes,
}

/// An offset's place in the table. A group's offsets are neighbours, and within them a topic's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Place {
    group: Slot,
    topic: Slot,
    partition: i32,
}

impl Place {
    pub const FIRST: Self = Self { group: 0, topic: 0, partition: i32::MIN };
}

struct Entry {
    offset: Offset,
    committed_at_ms: i64,
    leader_epoch: LeaderEpoch,
    serial: TopicSerial,
    metadata: Box<str>,
}

/// One committed offset of a known group.
#[derive(Clone, Copy)]
pub(crate) struct StoredOffset<'a> {
    pub topic: &'a Arc<str>,
    pub partition: i32,
    pub value: OffsetValue<'a>,
}

/// What the next checkpoint must write.
#[derive(Default)]
struct Changes {
    groups: HashSet<Arc<str>>,
    offsets: FxHashSet<Place>,
    /// By key, because the slots of a removed offset may come to mean other names.
    removed_offsets: HashSet<Bytes>,
}

impl Stored {
    pub fn apply(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), Malformed> {
        match (Key::decode(key)?, value) {
            (Key::Group(group), value) => self.set_group(group, value)?,
            (Key::Offset { group, topic, partition }, Some(value)) => {
                self.put_offset(group, topic, partition, OffsetValue::decode(value)?);
            }
            (Key::Offset { group, topic, partition }, None) => {
                if self.remove_offset(group, topic, partition).is_some() {
                    self.changes.removed_offsets.insert(Bytes::copy_from_slice(key));
                }
            }
        }
        Ok(())
    }

    fn set_group(&mut self, group: &str, value: Option<&[u8]>) -> Result<(), Malformed> {
        let group = Arc::<str>::from(group);
        let value = value.map(Bytes::copy_from_slice);
        if value.as_ref().map(GroupValue::decode).transpose()?.is_some_and(|it| !it.members.is_empty()) {
            self.occupied.insert(group.clone());
        } else {
            self.occupied.remove(&group);
        }
        match value {
            Some(value) => self.groups.insert(group.clone(), value),
            None => self.groups.remove(&group),
        };
        self.changes.groups.insert(group);
        Ok(())
    }

    fn put_offset(&mut self, group: &str, topic: &str, partition: i32, value: OffsetValue<'_>) {
        let entry = Entry {
            offset: value.offset,
            committed_at_ms: value.committed_at_ms,
            leader_epoch: value.leader_epoch,
            serial: value.serial,
            metadata: value.metadata.into(),
        };
        if let Some(place) = self.place(group, topic, partition)
            && let Some(known) = self.offsets.get_mut(&place)
            && known.serial == entry.serial
        {
            *known = entry;
            self.changes.offsets.insert(place);
            return;
        }
        self.remove_offset(group, topic, partition);
        let place = Place {
            group: self.group_names.acquire(group),
            topic: self.topic_names.acquire(topic),
            partition,
        };
        *self.serials.entry(entry.serial).or_default() += 1;
        self.offsets.insert(place, entry);
        self.changes.offsets.insert(place);
    }

    fn remove_offset(&mut self, group: &str, topic: &str, partition: i32) -> Option<Entry> {
        let place = self.place(group, topic, partition)?;
        let entry = self.offsets.remove(&place)?;
        self.changes.offsets.remove(&place);
        self.group_names.release(place.group);
        self.topic_names.release(place.topic);
        let count = self.serials.get_mut(&entry.serial).expect("every offset is counted");
        *count -= 1;
        if *count == 0 {
            self.serials.remove(&entry.serial);
        }
        Some(entry)
    }

    fn place(&self, group: &str, topic: &str, partition: i32) -> Option<Place> {
        Some(Place { group: self.group_names.find(group)?, topic: self.topic_names.find(topic)?, partition })
    }

    fn view<'a>(&'a self, place: &Place, entry: &'a Entry) -> StoredOffset<'a> {
        let value = OffsetValue {
            offset: entry.offset,
            leader_epoch: entry.leader_epoch,
            metadata: &entry.metadata,
            committed_at_ms: entry.committed_at_ms,
            serial: entry.serial,
        };
        StoredOffset { topic: self.topic_names.name(place.topic), partition: place.partition, value }
    }

    pub fn group(&self, group: &str) -> Option<&Bytes> {
        self.groups.get(group)
    }

    /// Every group that has a record or an offset, once each.
    pub fn group_ids(&self) -> impl Iterator<Item = &Arc<str>> {
        self.groups.keys().chain(self.group_names.iter().filter(|&group| !self.groups.contains_key(group)))
    }

    pub fn is_occupied(&self, group: &str) -> bool {
        self.occupied.contains(group)
    }

    /// The first group with members whose id sorts after `group`.
    pub fn occupied_after(&self, group: &str) -> Option<&Arc<str>> {
        self.occupied.range::<str, _>((Excluded(group), Unbounded)).next()
    }

    pub fn has_offsets(&self, group: &str) -> bool {
        self.group_names.find(group).is_some()
    }

    pub fn offset(&self, group: &str, topic: &str, partition: i32) -> Option<OffsetValue<'_>> {
        let place = self.place(group, topic, partition)?;
        Some(self.view(&place, self.offsets.get(&place)?).value)
    }

    /// A group's offsets, topic by topic.
    pub fn offsets_of(&self, group: &str) -> impl Iterator<Item = StoredOffset<'_>> {
        self.group_names.find(group).into_iter().flat_map(move |group| {
            self.offsets
                .range(Place { group, ..Place::FIRST }..)
                .take_while(move |(place, _)| place.group == group)
                .map(|(place, entry)| self.view(place, entry))
        })
    }

    /// All offsets from a place on, each with its place and group.
    pub fn offsets_from(&self, first: Place) -> impl Iterator<Item = (Place, &str, StoredOffset<'_>)> {
        self.offsets
            .range(first..)
            .map(|(place, entry)| (*place, &**self.group_names.name(place.group), self.view(place, entry)))
    }

    /// The topics that have offsets here.
    pub fn serials(&self) -> impl Iterator<Item = TopicSerial> {
        self.serials.keys().copied()
    }

    /// Records that rebuild this state.
    pub fn records(&self) -> impl Iterator<Item = Record> {
        let (mut for_groups, mut for_offsets) = (BytesMut::new(), BytesMut::new());
        let groups = self.groups.keys().map(move |group| self.group_record(group, &mut for_groups));
        groups.chain(
            self.offsets.iter().map(move |(place, entry)| self.offset_record(place, entry, &mut for_offsets)),
        )
    }

    /// One record for each key that has changed since the last call.
    pub fn take_changes(&mut self) -> Vec<Record> {
        let Changes { groups, offsets, mut removed_offsets } = mem::take(&mut self.changes);
        let mut scratch = BytesMut::new();
        let mut records: Vec<_> = groups.iter().map(|group| self.group_record(group, &mut scratch)).collect();
        // In order, each look-up finds the nodes of the last one in the processor's cache.
        let mut offsets = Vec::from_iter(offsets);
        offsets.sort_unstable();
        for place in &offsets {
            let record = self.offset_record(place, &self.offsets[place], &mut scratch);
            if !removed_offsets.is_empty() {
                removed_offsets.remove(&record.key);
            }
            records.push(record);
        }
        records.extend(removed_offsets.into_iter().map(|key| Record { key, value: None }));
        records
    }

    pub fn forget_changes(&mut self) {
        self.changes = Changes::default();
    }

    fn group_record(&self, group: &str, scratch: &mut BytesMut) -> Record {
        Record { key: Key::Group(group).encode(scratch), value: self.groups.get(group).cloned() }
    }

    fn offset_record(&self, place: &Place, entry: &Entry, scratch: &mut BytesMut) -> Record {
        let StoredOffset { topic, partition, value } = self.view(place, entry);
        let key = Key::Offset { group: self.group_names.name(place.group), topic, partition }.encode(scratch);
        Record { key, value: Some(value.encode(None, scratch)) }
    }
}
