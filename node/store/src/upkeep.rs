//! What the store remembers about a partition besides where its batches are.

use loglane_records::Offset;

use crate::extent::{MAX_COUNT, put, take, take_count};

/// Where a partition's appends have come to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Summary {
    pub end: Offset,
    /// The highest timestamp ever added.
    pub max_time: i64,
    /// The bytes ever added.
    pub added_bytes: i64,
}

impl Summary {
    pub const EMPTY: Self = Self { end: Offset(0), max_time: i64::MIN, added_bytes: 0 };

    pub fn pack(&self, out: &mut Vec<u8>) {
        [self.end.0, self.max_time, self.added_bytes].into_iter().for_each(|value| put(value, out));
    }

    pub fn unpack(mut row: &[u8]) -> Option<Self> {
        let row = &mut row;
        Some(Self { end: Offset(take_count(row)?), max_time: take(row)?, added_bytes: take_count(row)? })
    }
}

/// How far this replica has compacted a partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cleaned {
    /// Below this no key has two records.
    pub compacted: Offset,
    /// The offset after the last tombstone that was dropped.
    pub swept: Offset,
}

/// Tombstones under `below` have been the only records of their keys since `since_ms`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Horizon {
    pub below: Offset,
    pub since_ms: i64,
}

/// What trimming, compaction and repair have done to a partition's stored batches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Upkeep {
    /// No stored batch ends under this.
    pub start: Offset,
    /// The bytes ever taken away, less those that repairs have added.
    pub dropped_bytes: i64,
    pub cleaned: Cleaned,
    /// The size of the batches below `cleaned.compacted`.
    pub compacted_bytes: i64,
    /// The first of the tombstones that the last compaction kept.
    pub first_tombstone: Option<Offset>,
    /// The oldest that the clean offset had not reached at the last compaction, and the newest.
    pub horizons: [Horizon; 2],
    /// Counts the repairs that changed a batch. A compaction that began before one is void.
    pub repairs: i64,
}

impl Upkeep {
    pub fn trim_away(&mut self, bytes: u32) {
        self.dropped_bytes += i64::from(bytes);
        self.compacted_bytes = (self.compacted_bytes - i64::from(bytes)).max(0);
    }

    pub fn pack(&self, out: &mut Vec<u8>) {
        let [older, newer] = self.horizons;
        let values = [
            self.start.0,
            self.dropped_bytes,
            self.cleaned.compacted.0,
            self.cleaned.swept.0,
            self.compacted_bytes,
            self.first_tombstone.map_or(-1, |first| first.0),
            older.below.0,
            older.since_ms,
            newer.below.0,
            newer.since_ms,
            self.repairs,
        ];
        values.into_iter().for_each(|value| put(value, out));
    }

    pub fn unpack(mut row: &[u8]) -> Option<Self> {
        let row = &mut row;
        let horizon =
            |row: &mut &[u8]| Some(Horizon { below: Offset(take_count(row)?), since_ms: take(row)? });
        Some(Self {
            start: Offset(take_count(row)?),
            dropped_bytes: take(row).filter(|bytes| (-MAX_COUNT..MAX_COUNT).contains(bytes))?,
            cleaned: Cleaned { compacted: Offset(take_count(row)?), swept: Offset(take_count(row)?) },
            compacted_bytes: take_count(row)?,
            first_tombstone: Some(Offset(take(row)?)).filter(|first| first.0 >= 0),
            horizons: [horizon(row)?, horizon(row)?],
            repairs: take_count(row)?,
        })
    }
}
