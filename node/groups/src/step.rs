//! What one group's rules may read and do.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use loglane_records::{LeaderEpoch, Offset, TopicSerial};

use crate::classic::record::GroupValue;
use crate::context::{Context, TopicInfo};
use crate::effects::{Effects, Reply, Waiter};
use crate::error::Error;
use crate::record::{MAX_WRITE_BYTES, OffsetValue, Part, offset_record_bytes};
use crate::stored::Stored;
use crate::unapplied::Unapplied;

/// The offsets of added partitions share a write with the group's own records.
const MAX_START_BYTES: usize = MAX_WRITE_BYTES / 4;

/// Topics and their partition counts, as a group last saw them.
pub(crate) type Counts = BTreeMap<TopicSerial, u32>;

pub(crate) struct Step<'a> {
    pub cx: Context<'a>,
    pub effects: &'a mut Effects,
    pub log: Log<'a>,
}

/// The groups' records as the next coordinator will find them, once all that is written has committed.
pub(crate) struct Log<'a> {
    pub stored: &'a Stored,
    pub unapplied: &'a mut Unapplied,
}

impl Log<'_> {
    pub fn part(&self, group: &str, part: &Part) -> Option<&Bytes> {
        self.unapplied.part(group, part).unwrap_or_else(|| self.stored.parts(group)?.get(part))
    }

    pub fn parts(&self, group: &str) -> BTreeMap<Part, Bytes> {
        let mut parts = self.stored.parts(group).cloned().unwrap_or_default();
        for (part, value) in self.unapplied.parts(group) {
            match value {
                Some(value) => parts.insert(part.clone(), value.clone()),
                None => parts.remove(part),
            };
        }
        parts
    }

    /// Whether the group has any record besides its offsets.
    pub fn has_parts(&self, group: &str) -> bool {
        let stored = self.stored.parts(group).into_iter().flat_map(BTreeMap::keys);
        let mut all = self.unapplied.parts(group).map(|(part, _)| part).chain(stored);
        all.any(|part| self.part(group, part).is_some())
    }

    pub fn write(&mut self, group: &Arc<str>, part: Part, value: Bytes) {
        self.unapplied.write_part(group, part, Some(value));
    }

    /// Writes a tombstone, if there is such a record.
    pub fn erase(&mut self, group: &Arc<str>, part: Part) {
        if self.part(group, &part).is_some() {
            self.unapplied.write_part(group, part, None);
        }
    }
}

/// A group's offsets as they will be once all that is written has committed.
pub(crate) struct CommittedOffsets<'a> {
    group: &'a str,
    stored: &'a Stored,
    /// `None` is a tombstone.
    newer: BTreeMap<(&'a str, i32), Option<(TopicSerial, i64)>>,
}

impl<'a> CommittedOffsets<'a> {
    pub fn new(group: &'a str, stored: &'a Stored, unapplied: &'a Unapplied) -> Self {
        let newer = unapplied.offsets_of(group).into_iter();
        let newer = newer.map(|(key, value)| (key, value.map(|it| (it.serial, it.offset.0))));
        Self { group, stored, newer: newer.collect() }
    }

    pub fn get(&self, topic: &str, serial: TopicSerial, partition: i32) -> Option<i64> {
        let stored =
            || self.stored.offsets.get(self.group, topic, partition).map(|it| (it.serial, it.offset.0));
        let newer: &BTreeMap<(&str, i32), _> = &self.newer;
        let (of, offset) = newer.get(&(topic, partition)).copied().unwrap_or_else(stored)?;
        (of == serial).then_some(offset)
    }

    /// Counts an offset as written unless there is a higher one, and returns the higher of the two.
    pub fn raise(&mut self, topic: &'a str, serial: TopicSerial, partition: i32, offset: i64) -> i64 {
        let highest = self.get(topic, serial, partition).map_or(offset, |it| it.max(offset));
        self.newer.insert((topic, partition), Some((serial, highest)));
        highest
    }
}

impl Step<'_> {
    pub fn committed_offsets<'a>(&'a self, group: &'a str) -> CommittedOffsets<'a> {
        CommittedOffsets::new(group, self.log.stored, self.log.unapplied)
    }

    pub fn reply(&mut self, waiter: Waiter, reply: Reply) {
        self.effects.replies.push((waiter, reply));
    }

    pub fn refuse(&mut self, waiter: Waiter, error: Error) {
        self.reply(waiter, Reply::Refused(error));
    }

    /// The last stored generation of a classic group.
    pub fn last_classic(&self, group: &str) -> Option<GroupValue> {
        let value = self.log.part(group, &Part::Classic)?;
        Some(GroupValue::decode(value).expect("it was encoded here, or checked when applied"))
    }

    /// Call it in the write that stores a member. The group then refuses commits from outside by itself.
    pub fn lift_fence(&mut self, group: &Arc<str>) {
        self.log.erase(group, Part::Fence);
    }

    /// Those of the `seen` topics that no member reads now, but for which the group has offsets. It will have
    /// to know which of their partitions are new if a member comes back to them.
    pub fn unread_topics(&self, group: &str, mut seen: Counts, read: &Counts) -> Counts {
        seen.retain(|serial, _| !read.contains_key(serial) && !self.cx.catalog.is_deleted(*serial));
        if !seen.is_empty() {
            let on_their_way = self.log.unapplied.commits_of(group, self.log.stored);
            seen.retain(|&serial, &mut count| {
                self.cx.catalog.name(serial).is_none_or(|name| {
                    (0..count).map(u32::cast_signed).any(|partition| {
                        self.log.stored.offsets.get(group, name, partition).is_some()
                            || on_their_way.contains(&(name.clone(), partition))
                    })
                })
            });
        }
        seen
    }

    /// Commits an offset on the group's behalf.
    pub fn set_offset(&mut self, group: &str, topic: &str, info: TopicInfo, partition: i32, offset: Offset) {
        let value = OffsetValue {
            offset,
            leader_epoch: LeaderEpoch(-1),
            metadata: "",
            committed_at_ms: self.cx.now.unix_ms,
            serial: info.serial,
            expires_at_ms: None,
        };
        self.log.unapplied.write_offset(group, topic, partition, &value, info.id, false);
    }

    /// Commits offset 0 for the partitions that the `read` topics have gained since they were `seen`. A member
    /// that is assigned one then starts at its first record, whatever its `auto.offset.reset`.
    pub fn start_added_partitions(&mut self, group: &str, seen: &Counts, read: &Counts) {
        let catalog = self.cx.catalog;
        let grown =
            seen.iter().filter(|(serial, _)| read.contains_key(serial)).filter_map(|(&serial, &count)| {
                let name = &**catalog.name(serial)?;
                Some((name, count, catalog.find(name)?))
            });
        let grown: Vec<_> = grown.filter(|(_, count, info)| info.partitions > *count).collect();
        if grown.is_empty() {
            return;
        }
        let (on_their_way, mut bytes) = (self.log.unapplied.commits_of(group, self.log.stored), 0);
        for (name, count, info) in grown {
            for partition in (count..info.partitions).map(u32::cast_signed) {
                let has_offset = self
                    .log
                    .stored
                    .offsets
                    .get(group, name, partition)
                    .is_some_and(|it| it.serial == info.serial);
                if !has_offset && !on_their_way.contains(&(name.into(), partition)) && bytes < MAX_START_BYTES
                {
                    bytes += offset_record_bytes(group, name, "");
                    self.set_offset(group, name, info, partition, Offset(0));
                }
            }
        }
    }
}
