//! The rows of one write, and the forms of their values.

use bytes::{Buf, BufMut};
use loglane_records::{LaneId, LogIndex, Offset, PartitionId, Term};
use rocksdb::WriteBatch;

use super::keys::*;
use crate::extent::{self, Extent, ROW_EXTENTS, put, take, take_count};
use crate::frame::{FORMAT, HEADER_BYTES, MAX_PAYLOAD_BYTES};
use crate::lane_log::{LogChanges, Slot};
use crate::tally::{Occupancy, Resident};
use crate::upkeep::{Summary, Upkeep};
use crate::{EntryId, Position, RowChange};

#[derive(Default)]
pub(crate) struct Changes {
    pub(super) batch: WriteBatch,
    value: Vec<u8>,
}

impl Changes {
    pub fn bytes(&self) -> u64 {
        self.batch.size_in_bytes() as u64
    }

    pub fn head(&mut self, end: Position, progress: u64, sequence: u64) {
        self.put(&[HEAD], |value| {
            value.put_u8(FORMAT);
            [end.0, progress, sequence].into_iter().for_each(|number| value.put_u64(number));
        });
    }

    pub fn log(&mut self, lane: LaneId, log: &LogChanges) {
        match &log.vote {
            Some(vote) => self.batch.put(lane_key(VOTE, lane), vote),
            None => self.batch.delete(lane_key(VOTE, lane)),
        }
        match log.purged {
            Some(purged) => self.put(&lane_key(PURGED, lane), |value| put_id(value, purged)),
            None => self.batch.delete(lane_key(PURGED, lane)),
        }
        for (page, slots) in &log.pages {
            let key = [&lane_key(ENTRY_PAGE, lane)[..], &page.to_be_bytes()].concat();
            if slots.is_empty() {
                self.batch.delete(key);
            } else {
                self.put(&key, |value| slots.iter().for_each(|slot| put_slot(value, slot)));
            }
        }
    }

    pub fn covered(&mut self, lane: LaneId, applied: Option<LogIndex>) {
        match applied {
            Some(applied) => self.batch.put(lane_key(COVERED, lane), applied.0.to_be_bytes()),
            None => self.batch.delete(lane_key(COVERED, lane)),
        }
    }

    pub fn clear_machine_rows(&mut self, lane: LaneId) {
        let after =
            lane.0.checked_add(1).map_or(vec![MACHINE_ROW + 1], |next| lane_key(MACHINE_ROW, LaneId(next)));
        self.batch.delete_range(lane_key(MACHINE_ROW, lane), after);
    }

    pub fn machine_row(&mut self, lane: LaneId, (key, value): &RowChange) {
        let key = [&lane_key(MACHINE_ROW, lane)[..], key].concat();
        match value {
            Some(value) => self.batch.put(key, value),
            None => self.batch.delete(key),
        }
    }

    pub fn extents(&mut self, lane: LaneId, partition: PartitionId, extents: &[Extent]) {
        for row in extents.chunks(ROW_EXTENTS) {
            self.put(&extents_key(lane, partition, row[row.len() - 1].last), |value| {
                extent::pack(row, value)
            });
        }
    }

    pub fn summary(&mut self, lane: LaneId, partition: PartitionId, summary: &Summary) {
        self.put(&partition_key(SUMMARY, lane, partition), |value| summary.pack(value));
    }

    pub fn upkeep(&mut self, lane: LaneId, partition: PartitionId, upkeep: &Upkeep) {
        self.put(&partition_key(UPKEEP, lane, partition), |value| upkeep.pack(value));
    }

    pub fn occupancy(&mut self, number: u32, file: &Occupancy) {
        self.put(&file_key(OCCUPANCY, number), |value| {
            value.put_u64(file.live_bytes);
            value.put_u64(file.reach);
            value.put_u8(file.deleted.is_some().into());
        });
    }

    pub fn residents(&mut self, number: u32, sequence: u64, residents: &[Resident]) {
        self.put(&[&file_key(RESIDENTS, number)[..], &sequence.to_be_bytes()].concat(), |value| {
            let mut previous = 0u64;
            for Resident { lane, partition, offsets } in residents {
                let step = partition.to_bits().wrapping_sub(previous) as i64;
                let fields = [lane.0.into(), step, offsets.start.0, offsets.end - offsets.start];
                fields.into_iter().for_each(|field| put(field, value));
                previous = partition.to_bits();
            }
        });
    }

    fn put(&mut self, key: &[u8], fill: impl FnOnce(&mut Vec<u8>)) {
        self.value.clear();
        fill(&mut self.value);
        self.batch.put(key, &self.value);
    }
}

/// `None` if the row is malformed.
pub(super) fn take_residents(mut row: &[u8], residents: &mut Vec<Resident>) -> Option<()> {
    let (row, mut bits) = (&mut row, 0u64);
    while !row.is_empty() {
        let lane = LaneId(take(row)?.try_into().ok()?);
        bits = bits.wrapping_add_signed(take(row)?);
        let start = Offset(take_count(row)?);
        let offsets = start..start + take_count(row)?;
        residents.push(Resident { lane, partition: PartitionId::from_bits(bits), offsets });
    }
    Some(())
}

fn put_id(out: &mut Vec<u8>, id: EntryId) {
    out.put_u64(id.term.0);
    out.put_u64(id.index.0);
}

pub(super) fn take_id(bytes: &mut &[u8]) -> Option<EntryId> {
    Some(EntryId { term: Term(bytes.try_get_u64().ok()?), index: LogIndex(bytes.try_get_u64().ok()?) })
}

fn put_slot(out: &mut Vec<u8>, slot: &Slot) {
    put_id(out, slot.id);
    out.put_u64(slot.at.0);
    out.put_u32(slot.len);
}

pub(super) fn take_slot(bytes: &mut &[u8]) -> Option<Slot> {
    let slot =
        Slot { id: take_id(bytes)?, at: Position(bytes.try_get_u64().ok()?), len: bytes.try_get_u32().ok()? };
    let len = slot.len as usize;
    (slot.at.offset() >= HEADER_BYTES as u64 && len <= MAX_PAYLOAD_BYTES && slot.at.has_room_for(len))
        .then_some(slot)
}

/// A count or a size.
pub(super) fn take_u64(bytes: &mut &[u8]) -> Option<u64> {
    bytes.try_get_u64().ok().filter(|&count| count < extent::MAX_COUNT as u64)
}
