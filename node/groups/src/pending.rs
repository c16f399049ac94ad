//! The offsets that open transactions have committed. They count once a marker says so.
//!
//! Of two offsets for a partition the later in the log holds, whichever transaction ends first. Compaction
//! keeps the same one.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;

use bytes::{BufMut, Bytes, BytesMut};
use loglane_coordination::Record;
use loglane_coordination::codec::{Malformed, new_value, open_value, put_compact, put_varint};
use loglane_records::ProducerId;

use crate::record::{Key, OffsetValue};

const ROW_VERSION: i16 = 0;

/// A group, a topic and a partition.
pub(crate) type Place = (Arc<str>, Arc<str>, i32);

#[derive(Default)]
pub(crate) struct PendingOffsets {
    /// Each producer's encoded offset, in the order of the log. None is empty.
    by_place: BTreeMap<Place, Vec<(ProducerId, Bytes)>>,
    by_producer: BTreeMap<ProducerId, BTreeSet<Place>>,
    /// What the next checkpoint must write.
    changed: BTreeSet<Place>,
}

impl PendingOffsets {
    pub fn put(&mut self, place: Place, producer: ProducerId, value: &[u8]) -> Result<(), Malformed> {
        OffsetValue::decode(value)?;
        let offsets = self.by_place.entry(place.clone()).or_default();
        offsets.retain(|(of, _)| *of != producer);
        offsets.push((producer, Bytes::copy_from_slice(value)));
        self.by_producer.entry(producer).or_default().insert(place.clone());
        self.changed.insert(place);
        Ok(())
    }

    /// Drops what a later commit or deletion has overtaken.
    pub fn supersede(&mut self, group: &str, topic: &str, partition: i32) {
        if !self.by_place.is_empty() {
            self.take(&(group.into(), topic.into(), partition), |offsets| 0..offsets.len());
        }
    }

    /// Removes the offsets of a transaction that has ended, and returns them if it has committed.
    pub fn resolve(&mut self, producer: ProducerId, is_committed: bool) -> Vec<(Place, Bytes)> {
        let places = self.by_producer.remove(&producer).unwrap_or_default();
        let resolved = places.into_iter().filter_map(|place| {
            let value = self.take(&place, |offsets| {
                let own = offsets.iter().position(|(of, _)| *of == producer).expect("both maps agree");
                (if is_committed { 0 } else { own })..own + 1
            })?;
            is_committed.then_some((place, value))
        });
        resolved.collect()
    }

    /// Removes a range of a place's offsets, and returns the last of them.
    fn take(
        &mut self,
        place: &Place,
        range: impl FnOnce(&[(ProducerId, Bytes)]) -> std::ops::Range<usize>,
    ) -> Option<Bytes> {
        let offsets = self.by_place.get_mut(place)?;
        let (range, mut last) = (range(offsets), None);
        for (producer, value) in offsets.drain(range) {
            if self.by_producer.get_mut(&producer).is_some_and(|it| it.remove(place) && it.is_empty()) {
                self.by_producer.remove(&producer);
            }
            last = Some(value);
        }
        if offsets.is_empty() {
            self.by_place.remove(place);
        }
        self.changed.insert(place.clone());
        last
    }

    pub fn contains(&self, group: &str, topic: &str, partition: i32) -> bool {
        !self.by_place.is_empty() && self.by_place.contains_key(&(group.into(), topic.into(), partition))
    }

    /// The topics and partitions for which the group has one.
    pub fn of_group<'a>(&'a self, group: &'a str) -> impl Iterator<Item = (&'a Arc<str>, i32)> {
        let first = (!self.by_place.is_empty()).then(|| (Arc::from(group), Arc::default(), i32::MIN));
        let places = first.into_iter().flat_map(|first: Place| self.by_place.range(first..));
        places.take_while(move |((of, ..), _)| **of == *group).map(|((_, topic, index), _)| (topic, *index))
    }

    /// With repeats.
    pub fn groups(&self) -> impl Iterator<Item = &Arc<str>> {
        self.by_place.keys().map(|(group, ..)| group)
    }

    /// Takes a place's offsets from a checkpoint's row.
    pub fn restore(&mut self, place: &Place, row: &[u8]) -> Result<(), Malformed> {
        open_value(row, ROW_VERSION)?
            .compact_array(|it| self.put(place.clone(), ProducerId(it.i64()?), it.compact_bytes()?))
    }

    pub fn rows(&self) -> impl Iterator<Item = Record> {
        let mut scratch = BytesMut::new();
        self.by_place.keys().map(move |place| self.row(place, &mut scratch))
    }

    pub fn take_changes(&mut self) -> Vec<Record> {
        let mut scratch = BytesMut::new();
        mem::take(&mut self.changed).iter().map(|place| self.row(place, &mut scratch)).collect()
    }

    pub fn forget_changes(&mut self) {
        self.changed.clear();
    }

    fn row(&self, place @ (group, topic, partition): &Place, scratch: &mut BytesMut) -> Record {
        let value = self.by_place.get(place).map(|offsets| {
            let mut out = new_value(ROW_VERSION);
            put_varint(&mut out, offsets.len() + 1);
            for (producer, value) in offsets {
                out.put_i64(producer.0);
                put_compact(&mut out, value);
            }
            out.freeze()
        });
        Record { key: Key::Pending { group, topic, partition: *partition }.encode(scratch), value }
    }
}
