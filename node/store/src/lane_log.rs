//! What each lane has in the shared log: its vote, its purge point and where its entries are.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use bytes::Bytes;
use loglane_records::{LaneId, LogIndex};

use crate::frame::Frame;
use crate::{EntryId, Position};

/// Entries are checkpointed in pages of this many indexes, and only changed pages are written.
const PAGE_ENTRIES: u64 = 256;

#[derive(Clone, Default)]
pub(crate) struct LaneLogs {
    pub lanes: BTreeMap<LaneId, LaneLog>,
    /// Entries and votes ever appended.
    pub progress: u64,
}

impl LaneLogs {
    /// The effect of a frame, the same when it is appended and when it is replayed. `at` is its payload's place.
    pub fn apply(&mut self, frame: Frame, at: Position, payload: &[u8]) {
        match frame {
            Frame::Entry(lane, id) => {
                self.progress += 1;
                self.lane(lane).push(Slot { id, at, len: payload.len() as u32 });
            }
            Frame::Vote(lane) => {
                // Or two idle nodes would note each other's memos for ever.
                self.progress += u64::from(lane != LaneId::ROSTER);
                self.lane(lane).vote = Some(Bytes::copy_from_slice(payload));
            }
            Frame::Truncate(lane, from) => self.lane(lane).truncate(from),
            Frame::Purge(lane, through) => self.lane(lane).purge(through),
            Frame::Carried(lane, id) => self.lane(lane).carry(id, at),
            Frame::Start { .. } | Frame::Pad | Frame::Pulled(_) | Frame::Checkpoint(_) => {}
        }
    }

    /// The segments that hold an entry.
    pub fn segments(&self) -> BTreeSet<u32> {
        let mut last = None;
        let segments = self.lanes.values().flat_map(|lane| &lane.slots).map(|slot| slot.at.segment());
        segments.filter(|&segment| last.replace(segment) != Some(segment)).collect()
    }

    pub fn lane(&mut self, id: LaneId) -> &mut LaneLog {
        self.lanes.entry(id).or_default()
    }
}

#[derive(Clone, Default)]
pub(crate) struct LaneLog {
    pub vote: Option<Bytes>,
    pub purged: Option<EntryId>,
    /// Ascending by index, and so by position unless some were carried forward.
    slots: VecDeque<Slot>,
    saved_pages: BTreeSet<u64>,
    /// The lowest index appended or truncated since the last checkpoint.
    changed_from: Option<LogIndex>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Slot {
    pub id: EntryId,
    pub at: Position,
    pub len: u32,
}

/// What a checkpoint writes for one lane's log.
pub(crate) struct LogChanges {
    pub vote: Option<Bytes>,
    pub purged: Option<EntryId>,
    /// An empty page is deleted.
    pub pages: BTreeMap<u64, Vec<Slot>>,
}

impl LaneLog {
    /// Loads a checkpointed page. Pages come in order, after the purge point.
    pub fn load_page(&mut self, page: u64, slots: impl Iterator<Item = Slot>) {
        slots.for_each(|slot| self.push(slot));
        self.saved_pages.insert(page);
        self.changed_from = None;
    }

    fn push(&mut self, slot: Slot) {
        if self.purged.is_none_or(|purged| purged.index < slot.id.index) {
            self.truncate(slot.id.index);
            self.slots.push_back(slot);
        }
    }

    fn truncate(&mut self, from: LogIndex) {
        while self.slots.back().is_some_and(|last| last.id.index >= from) {
            self.slots.pop_back();
        }
        self.note_change(from);
    }

    fn carry(&mut self, id: EntryId, at: Position) {
        let place = self.slots.partition_point(|slot| slot.id.index < id.index);
        if let Some(slot) = self.slots.get_mut(place).filter(|slot| slot.id == id) {
            slot.at = at;
            self.note_change(id.index);
        }
    }

    fn note_change(&mut self, from: LogIndex) {
        self.changed_from = Some(self.changed_from.map_or(from, |changed| changed.min(from)));
    }

    /// Forgets everything, with the next checkpoint.
    pub fn clear(&mut self) {
        *self = Self { saved_pages: std::mem::take(&mut self.saved_pages), ..Self::default() };
    }

    fn purge(&mut self, through: EntryId) {
        if self.purged.is_none_or(|purged| purged.index < through.index) {
            self.purged = Some(through);
            self.slots.drain(..self.slots.partition_point(|slot| slot.id.index <= through.index));
        }
    }

    pub fn last(&self) -> Option<EntryId> {
        self.slots.back().map(|slot| slot.id).or(self.purged)
    }

    pub fn slot(&self, index: LogIndex) -> Option<&Slot> {
        self.slots_from(index).next().filter(|slot| slot.id.index == index)
    }

    /// The slots in `range` whose payloads fit in `max_bytes`, and the first one in any case.
    pub fn slots(&self, range: Range<LogIndex>, max_bytes: usize) -> impl Iterator<Item = &Slot> {
        let mut total = None;
        self.slots_from(range.start).take_while(move |slot| {
            let is_first = total.is_none();
            let total = total.insert(total.unwrap_or(0) + slot.len as usize);
            slot.id.index < range.end && (is_first || *total <= max_bytes)
        })
    }

    fn slots_from(&self, index: LogIndex) -> impl Iterator<Item = &Slot> {
        self.slots.range(self.slots.partition_point(|slot| slot.id.index < index)..)
    }

    pub fn last_before(&self, position: Position) -> Option<LogIndex> {
        let before = self.slots.partition_point(|slot| slot.at < position);
        Some(self.slots[before.checked_sub(1)?].id.index)
    }

    pub fn take_changes(&mut self) -> LogChanges {
        let page_of = |index: LogIndex| index.0 / PAGE_ENTRIES;
        let first_changed = self.changed_from.take().map_or(u64::MAX, page_of);
        let first_kept = self.slots.front().map_or(u64::MAX, |slot| page_of(slot.id.index));
        let stale = self.saved_pages.extract_if(.., |page| !(first_kept..first_changed).contains(page));
        let mut pages: BTreeMap<_, _> = stale.map(|page| (page, Vec::new())).collect();
        for slot in self.slots.iter().rev().take_while(|slot| page_of(slot.id.index) >= first_changed) {
            pages.entry(page_of(slot.id.index)).or_default().push(*slot);
        }
        for (page, slots) in pages.iter_mut().filter(|(_, slots)| !slots.is_empty()) {
            slots.reverse();
            self.saved_pages.insert(*page);
        }
        LogChanges { vote: self.vote.clone(), purged: self.purged, pages }
    }
}
