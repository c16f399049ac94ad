//! Keys are a tag and big-endian numbers; `docs/storage.md` lists them.

use bytes::{Buf, BufMut};
use loglane_records::{LaneId, Offset, PartitionId};

pub const COVERED: u8 = b'a';
pub const HEAD: u8 = b'c';
pub const ENTRY_PAGE: u8 = b'e';
pub const EXTENTS: u8 = b'i';
pub const RESIDENTS: u8 = b'm';
pub const SUMMARY: u8 = b'n';
pub const PURGED: u8 = b'p';
pub const MACHINE_ROW: u8 = b'r';
pub const OCCUPANCY: u8 = b's';
pub const UPKEEP: u8 = b'u';
pub const VOTE: u8 = b'v';
pub const WRITE: u8 = b'w';

pub fn file_key(tag: u8, number: u32) -> Vec<u8> {
    let mut key = Vec::with_capacity(24);
    key.put_u8(tag);
    key.put_u32(number);
    key
}

pub fn lane_key(tag: u8, lane: LaneId) -> Vec<u8> {
    file_key(tag, lane.0)
}

pub fn partition_key(tag: u8, lane: LaneId, partition: PartitionId) -> Vec<u8> {
    let mut key = lane_key(tag, lane);
    key.put_u64(partition.to_bits());
    key
}

pub fn extents_key(lane: LaneId, partition: PartitionId, last: Offset) -> Vec<u8> {
    let mut key = partition_key(EXTENTS, lane, partition);
    key.put_i64(last.0.max(0));
    key
}

pub fn write_key(number: u64) -> Vec<u8> {
    [&[WRITE][..], &number.to_be_bytes()].concat()
}

pub fn take_lane(bytes: &mut &[u8]) -> Option<LaneId> {
    bytes.try_get_u32().ok().map(LaneId)
}

pub fn take_partition(bytes: &mut &[u8]) -> Option<(LaneId, PartitionId)> {
    Some((take_lane(bytes)?, PartitionId::from_bits(bytes.try_get_u64().ok()?)))
}
