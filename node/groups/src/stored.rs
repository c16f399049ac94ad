//! What the committed records of one shard add up to. Every replica keeps it up to date.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::mem;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use loglane_coordination::Record;
use loglane_coordination::codec::Malformed;
use loglane_records::{Outcome, ProducerId};

use crate::classic::record::GroupValue;
use crate::pending::PendingOffsets;
use crate::record::{Key, OffsetValue, Part};
use crate::table::Table;

#[derive(Default)]
pub(crate) struct Stored {
    pub offsets: Table,
    pub pending: PendingOffsets,
    /// Each group's other records. They stay encoded, as only a leader looks inside.
    groups: BTreeMap<Arc<str>, BTreeMap<Part, Bytes>>,
    /// The groups whose records have members.
    occupied: BTreeSet<Arc<str>>,
    /// What the next checkpoint must write, besides offsets.
    changed: HashSet<(Arc<str>, Part)>,
}

impl Stored {
    pub fn apply(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), Malformed> {
        match (Key::decode(key)?, value) {
            (Key::Part(group, part), value) => self.set_part(group, part, value)?,
            (Key::Offset { group, topic, partition }, value) => {
                match value {
                    Some(value) => self.offsets.put(group, topic, partition, OffsetValue::decode(value)?),
                    None => self.offsets.remove(group, topic, partition),
                }
                self.pending.supersede(group, topic, partition);
            }
            (Key::Pending { group, topic, partition }, value) => {
                self.pending.restore(&(group.into(), topic.into(), partition), value.ok_or(Malformed)?)?;
            }
            (Key::Block { group, topic, block }, value) => {
                self.offsets.restore(group, topic, block, value.ok_or(Malformed)?)?;
            }
        }
        Ok(())
    }

    pub fn apply_pending(&mut self, producer: ProducerId, key: &[u8], value: &[u8]) -> Result<(), Malformed> {
        let Key::Offset { group, topic, partition } = Key::decode(key)? else { return Err(Malformed) };
        self.pending.put((group.into(), topic.into(), partition), producer, value)
    }

    pub fn apply_marker(&mut self, producer: ProducerId, outcome: Outcome) {
        for ((group, topic, partition), value) in self.pending.resolve(producer, outcome == Outcome::Commit) {
            let value = OffsetValue::decode(&value).expect("it was checked when applied");
            self.offsets.put(&group, &topic, partition, value);
        }
    }

    fn set_part(&mut self, group: &str, part: Part, value: Option<&[u8]>) -> Result<(), Malformed> {
        let group = self.groups.get_key_value(group).map_or_else(|| group.into(), |(id, _)| id.clone());
        let value = value.map(Bytes::copy_from_slice);
        value.as_ref().map(|value| part.check(value)).transpose()?;
        let parts = self.groups.entry(group.clone()).or_default();
        match value {
            Some(value) => parts.insert(part.clone(), value),
            None => parts.remove(&part),
        };
        if matches!(part, Part::Classic | Part::Member(_)) {
            let classic = parts.get(&Part::Classic).map(GroupValue::decode).transpose()?;
            let first_member = parts.range(Part::Member(Arc::default())..).next();
            if classic.is_some_and(|it| !it.members.is_empty())
                || matches!(first_member, Some((Part::Member(_), _)))
            {
                self.occupied.insert(group.clone());
            } else {
                self.occupied.remove(&group);
            }
        }
        if parts.is_empty() {
            self.groups.remove(&group);
        }
        self.changed.insert((group, part));
        Ok(())
    }

    pub fn parts(&self, group: &str) -> Option<&BTreeMap<Part, Bytes>> {
        self.groups.get(group)
    }

    /// Every group that has a record or an offset, once each.
    pub fn group_ids(&self) -> impl Iterator<Item = &Arc<str>> {
        self.groups.keys().chain(self.offsets.groups().filter(|&group| !self.groups.contains_key(group)))
    }

    pub fn is_occupied(&self, group: &str) -> bool {
        self.occupied.contains(group)
    }

    /// The first group with members whose id sorts after `group`.
    pub fn occupied_after(&self, group: &str) -> Option<&Arc<str>> {
        self.occupied.range::<str, _>((Excluded(group), Unbounded)).next()
    }

    /// The same among all groups that have records besides offsets.
    pub fn recorded_after(&self, group: &str) -> Option<&Arc<str>> {
        self.groups.range::<str, _>((Excluded(group), Unbounded)).next().map(|(group, _)| group)
    }

    /// Rows that rebuild this state.
    pub fn rows(&self) -> impl Iterator<Item = Record> {
        let mut scratch = BytesMut::new();
        let parts = self.groups.iter().flat_map(|(group, parts)| parts.iter().map(move |it| (group, it)));
        let parts = parts.map(move |(group, (part, value))| Record {
            key: Key::Part(group, part.clone()).encode(&mut scratch),
            value: Some(value.clone()),
        });
        parts.chain(self.offsets.rows()).chain(self.pending.rows())
    }

    /// One for each row that has changed since the last call.
    pub fn take_changes(&mut self) -> Vec<Record> {
        let (mut rows, mut scratch) = (self.offsets.take_changes(), BytesMut::new());
        rows.extend(self.pending.take_changes());
        for (group, part) in mem::take(&mut self.changed) {
            let value = self.parts(&group).and_then(|parts| parts.get(&part)).cloned();
            rows.push(Record { key: Key::Part(&group, part).encode(&mut scratch), value });
        }
        rows
    }

    pub fn forget_changes(&mut self) {
        self.changed = HashSet::new();
        self.offsets.forget_changes();
        self.pending.forget_changes();
    }
}
