//! The committed offsets of one shard.
//!
//! Neighbouring partitions of one group and topic form a block, which is also one row of a checkpoint. Rows
//! are made under the lane's lock, where one for each of a million offsets would outlast an election timeout.

use std::collections::{BTreeMap, HashSet};
use std::mem;
use std::sync::Arc;

use bytes::{BufMut, Bytes, BytesMut};
use loglane_coordination::Record;
use loglane_coordination::codec::{Malformed, Reader, open_value, put_compact};
use loglane_records::{LeaderEpoch, Offset, TopicSerial};
use rustc_hash::FxHashSet;

use crate::names::{Names, Slot};
use crate::record::{Key, OffsetValue};

/// One commit makes the next checkpoint write its whole block.
const BLOCK_PARTITIONS: i32 = 128;
const ROW_VERSION: i16 = 0;
/// What an entry takes in a row, unless it has extras.
const ENTRY_BYTES: usize = 29;
const NEVER_SET: i64 = i64::MIN;

#[derive(Default)]
pub(crate) struct Table {
    /// Each is sorted by partition, and none is empty.
    blocks: BTreeMap<Place, Vec<Entry>>,
    group_names: Names,
    topic_names: Names,
    /// How many offsets there are of each topic.
    serials: BTreeMap<TopicSerial, usize>,
    changed: FxHashSet<Place>,
    /// By key, because the slots of a removed block may come to mean other names.
    removed: HashSet<Bytes>,
}

/// A block's place in the table. A group's blocks are neighbours, and within them a topic's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Place {
    group: Slot,
    topic: Slot,
    block: i32,
}

impl Place {
    pub const FIRST: Self = Self { group: 0, topic: 0, block: i32::MIN };
}

struct Entry {
    partition: i32,
    leader_epoch: LeaderEpoch,
    offset: Offset,
    committed_at_ms: i64,
    serial: TopicSerial,
    extras: Option<Box<Extras>>,
}

/// What few commits have.
struct Extras {
    metadata: Box<str>,
    expires_at_ms: Option<i64>,
}

/// One committed offset of a known group.
#[derive(Clone, Copy)]
pub(crate) struct StoredOffset<'a> {
    pub topic: &'a Arc<str>,
    pub partition: i32,
    pub value: OffsetValue<'a>,
}

impl Table {
    pub fn put(&mut self, group: &str, topic: &str, partition: i32, value: OffsetValue<'_>) {
        let block = self.block_to_change(group, topic, partition / BLOCK_PARTITIONS);
        let entry = Entry::new(partition, value);
        let replaced = match block.binary_search_by_key(&partition, |it| it.partition) {
            Ok(at) => Some(mem::replace(&mut block[at], entry).serial),
            Err(at) => {
                block.insert(at, entry);
                None
            }
        };
        if replaced != Some(value.serial) {
            *self.serials.entry(value.serial).or_default() += 1;
            replaced.into_iter().for_each(|serial| self.count_down(serial));
        }
    }

    pub fn remove(&mut self, group: &str, topic: &str, partition: i32) {
        let Some(place) = self.place(group, topic, partition / BLOCK_PARTITIONS) else { return };
        let Some(block) = self.blocks.get_mut(&place) else { return };
        let Ok(at) = block.binary_search_by_key(&partition, |it| it.partition) else { return };
        let serial = block.remove(at).serial;
        if block.is_empty() {
            self.blocks.remove(&place);
            self.changed.remove(&place);
            self.removed.insert(Key::Block { group, topic, block: place.block }.encode(&mut BytesMut::new()));
            self.group_names.release(place.group);
            self.topic_names.release(place.topic);
        } else {
            self.changed.insert(place);
        }
        self.count_down(serial);
    }

    /// Takes a block from a checkpoint's row.
    pub fn restore(&mut self, group: &str, topic: &str, block: i32, row: &[u8]) -> Result<(), Malformed> {
        let (mut row, mut entries) =
            (open_value(row, ROW_VERSION)?, Vec::with_capacity(row.len() / ENTRY_BYTES));
        while entries.is_empty() || !row.0.is_empty() {
            entries.push(Entry::decode(&mut row)?);
        }
        for run in entries.chunk_by(|a, b| a.serial == b.serial) {
            *self.serials.entry(run[0].serial).or_default() += run.len();
        }
        *self.block_to_change(group, topic, block) = entries;
        Ok(())
    }

    fn block_to_change(&mut self, group: &str, topic: &str, block: i32) -> &mut Vec<Entry> {
        let known = self.place(group, topic, block).filter(|place| self.blocks.contains_key(place));
        let place = known.unwrap_or_else(|| Place {
            group: self.group_names.acquire(group),
            topic: self.topic_names.acquire(topic),
            block,
        });
        self.changed.insert(place);
        self.blocks.entry(place).or_insert_with(|| Vec::with_capacity(1))
    }

    fn count_down(&mut self, serial: TopicSerial) {
        let count = self.serials.get_mut(&serial).expect("every offset is counted");
        *count -= 1;
        if *count == 0 {
            self.serials.remove(&serial);
        }
    }

    fn place(&self, group: &str, topic: &str, block: i32) -> Option<Place> {
        Some(Place { group: self.group_names.find(group)?, topic: self.topic_names.find(topic)?, block })
    }

    fn offsets<'a>(
        &'a self,
        place: &Place,
        block: &'a [Entry],
    ) -> impl Iterator<Item = StoredOffset<'a>> + use<'a> {
        let topic = self.topic_names.name(place.topic);
        block.iter().map(move |it| StoredOffset { topic, partition: it.partition, value: it.value() })
    }

    /// The groups that have offsets.
    pub fn groups(&self) -> impl Iterator<Item = &Arc<str>> {
        self.group_names.iter()
    }

    pub fn has_group(&self, group: &str) -> bool {
        self.group_names.find(group).is_some()
    }

    /// The first group that has offsets at or after a place, and the place after its last.
    pub fn group_from(&self, first: Place) -> Option<(&Arc<str>, Place)> {
        let (&Place { group, .. }, _) = self.blocks.range(first..).next()?;
        Some((self.group_names.name(group), Place { group: group + 1, ..Place::FIRST }))
    }

    pub fn get(&self, group: &str, topic: &str, partition: i32) -> Option<OffsetValue<'_>> {
        let block = self.blocks.get(&self.place(group, topic, partition / BLOCK_PARTITIONS)?)?;
        Some(block[block.binary_search_by_key(&partition, |it| it.partition).ok()?].value())
    }

    /// A group's offsets, topic by topic.
    pub fn of_group(&self, group: &str) -> impl Iterator<Item = StoredOffset<'_>> {
        self.group_names.find(group).into_iter().flat_map(move |group| {
            let blocks = self.blocks.range(Place { group, ..Place::FIRST }..);
            blocks
                .take_while(move |(place, _)| place.group == group)
                .flat_map(|(place, it)| self.offsets(place, it))
        })
    }

    /// All blocks from a place on, each with its place and group.
    pub fn blocks_from(
        &self,
        first: Place,
    ) -> impl Iterator<Item = (Place, &str, impl Iterator<Item = StoredOffset<'_>>)> {
        let blocks = self.blocks.range(first..);
        blocks
            .map(|(place, block)| (*place, &**self.group_names.name(place.group), self.offsets(place, block)))
    }

    /// The topics that have offsets here.
    pub fn serials(&self) -> impl Iterator<Item = TopicSerial> {
        self.serials.keys().copied()
    }

    pub fn rows(&self) -> impl Iterator<Item = Record> {
        let mut scratch = BytesMut::new();
        self.blocks.iter().map(move |(place, block)| self.row(place, block, &mut scratch))
    }

    pub fn take_changes(&mut self) -> Vec<Record> {
        // In order, each look-up finds the nodes of the last one in the processor's cache.
        let mut places = Vec::from_iter(mem::take(&mut self.changed));
        places.sort_unstable();
        let mut scratch = BytesMut::new();
        let mut rows: Vec<_> = places.iter().map(|it| self.row(it, &self.blocks[it], &mut scratch)).collect();
        let mut removed = mem::take(&mut self.removed);
        if !removed.is_empty() {
            rows.iter().for_each(|row| _ = removed.remove(&row.key));
        }
        rows.extend(removed.into_iter().map(|key| Record { key, value: None }));
        rows
    }

    pub fn forget_changes(&mut self) {
        (self.changed, self.removed) = Default::default();
    }

    fn row(&self, place: &Place, block: &[Entry], scratch: &mut BytesMut) -> Record {
        let (group, topic) = (self.group_names.name(place.group), self.topic_names.name(place.topic));
        let mut value = BytesMut::with_capacity(2 + block.len() * ENTRY_BYTES);
        value.put_i16(ROW_VERSION);
        block.iter().for_each(|entry| entry.encode(&mut value));
        Record {
            key: Key::Block { group, topic, block: place.block }.encode(scratch),
            value: Some(value.freeze()),
        }
    }
}

impl Entry {
    fn new(partition: i32, value: OffsetValue<'_>) -> Self {
        let OffsetValue { offset, leader_epoch, metadata, committed_at_ms, serial, expires_at_ms } = value;
        let has_extras = !metadata.is_empty() || expires_at_ms.is_some();
        let extras = has_extras.then(|| Box::new(Extras { metadata: metadata.into(), expires_at_ms }));
        Self { partition, leader_epoch, offset, committed_at_ms, serial, extras }
    }

    fn value(&self) -> OffsetValue<'_> {
        OffsetValue {
            offset: self.offset,
            leader_epoch: self.leader_epoch,
            metadata: self.extras.as_ref().map_or("", |it| &it.metadata),
            committed_at_ms: self.committed_at_ms,
            serial: self.serial,
            expires_at_ms: self.extras.as_ref().and_then(|it| it.expires_at_ms),
        }
    }

    fn decode(row: &mut Reader<'_>) -> Result<Self, Malformed> {
        Ok(Self {
            partition: row.i32()?,
            leader_epoch: LeaderEpoch(row.i32()?),
            offset: Offset(row.i64()?),
            committed_at_ms: row.i64()?,
            serial: TopicSerial(row.u32()?),
            extras: match row.u8()? {
                0 => None,
                _ => Some(Box::new(Extras {
                    metadata: row.compact_string()?.into(),
                    expires_at_ms: Some(row.i64()?).filter(|&at| at != NEVER_SET),
                })),
            },
        })
    }

    fn encode(&self, out: &mut BytesMut) {
        let mut fixed = [0; ENTRY_BYTES];
        let mut rest = &mut fixed[..];
        rest.put_i32(self.partition);
        rest.put_i32(self.leader_epoch.0);
        rest.put_i64(self.offset.0);
        rest.put_i64(self.committed_at_ms);
        rest.put_u32(self.serial.0);
        rest.put_u8(self.extras.is_some().into());
        out.extend_from_slice(&fixed);
        if let Some(extras) = &self.extras {
            put_compact(out, extras.metadata.as_bytes());
            out.put_i64(extras.expires_at_ms.unwrap_or(NEVER_SET));
        }
    }
}
