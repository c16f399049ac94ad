//! A subscription's partitions, each under a small number by which lanes can name it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use loglane_records::{LaneId, PartitionId};

use super::{Bounds, Cursor, TopicKey};

/// What a partition costs a subscription: its slot, its key, its watch, and their tables' spare room.
const SLOT_BYTES: usize = 256;

pub(super) struct Slot {
    pub topic: TopicKey,
    pub partition: i32,
    pub cursor: Cursor,
    /// What the reader was last told; `None` at first and after an error.
    pub reported: Option<Bounds>,
    /// Where a watch may remain.
    pub watched: Option<(LaneId, PartitionId)>,
}

#[derive(Default)]
pub(super) struct Slots {
    slots: Vec<Option<Slot>>,
    vacant: Vec<usize>,
    /// Clients choose these keys, so the hash is a keyed one.
    by_key: HashMap<(TopicKey, i32), usize>,
    name_bytes: usize,
}

impl Slots {
    /// Adds a partition, or moves its cursor. Returns its slot's number.
    pub fn set(&mut self, topic: &TopicKey, partition: i32, cursor: Cursor) -> usize {
        let number = match self.by_key.entry((topic.clone(), partition)) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                self.name_bytes += topic.name_len();
                *new.insert(self.vacant.pop().unwrap_or_else(|| {
                    self.slots.push(None);
                    self.slots.len() - 1
                }))
            }
        };
        let new = || Slot { topic: topic.clone(), partition, cursor, reported: None, watched: None };
        self.slots[number].get_or_insert_with(new).cursor = cursor;
        number
    }

    pub fn remove(&mut self, topic: &TopicKey, partition: i32) -> Option<(usize, Slot)> {
        let number = self.by_key.remove(&(topic.clone(), partition))?;
        self.name_bytes -= topic.name_len();
        self.vacant.push(number);
        Some((number, self.slots[number].take()?))
    }

    /// `None` if the slot's partition has been removed.
    pub fn get_mut(&mut self, number: usize) -> Option<&mut Slot> {
        self.slots[number].as_mut()
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, &Slot)> {
        self.slots.iter().enumerate().filter_map(|(number, slot)| Some((number, slot.as_ref()?)))
    }

    pub fn len(&self) -> usize {
        self.by_key.len()
    }

    pub fn memory_bytes(&self) -> usize {
        self.slots.len() * SLOT_BYTES + self.name_bytes
    }
}

/// Slot numbers in the order of their first mention.
#[derive(Default)]
pub(super) struct SlotList {
    order: Vec<usize>,
    is_listed: Vec<bool>,
}

impl SlotList {
    pub fn push(&mut self, slot: usize) {
        if self.is_listed.len() <= slot {
            self.is_listed.resize(slot + 1, false);
        }
        if !std::mem::replace(&mut self.is_listed[slot], true) {
            self.order.push(slot);
        }
    }

    pub fn clear(&mut self) {
        for slot in self.order.drain(..) {
            self.is_listed[slot] = false;
        }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = usize> + Send {
        self.order.iter().copied()
    }
}

impl Extend<usize> for SlotList {
    fn extend<I: IntoIterator<Item = usize>>(&mut self, slots: I) {
        slots.into_iter().for_each(|slot| self.push(slot));
    }
}
