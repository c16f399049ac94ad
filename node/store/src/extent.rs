//! Where one batch is, and how a run of those is packed into a row.

use loglane_records::{Batch, HEADER_BYTES, LeaderEpoch, Offset};
use prost::encoding::{decode_varint, encode_varint};

use crate::{MAX_PAYLOAD_BYTES, Position};

/// The most extents in one row, which bounds what a lookup has to unpack.
pub(crate) const ROW_EXTENTS: usize = 256;

/// No offset, size or count comes near this.
pub(crate) const MAX_COUNT: i64 = 1 << 61;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Extent {
    pub last: Offset,
    pub at: Position,
    /// The batch's highest timestamp.
    pub time: i64,
    /// The highest timestamp ever in the partition up to and including this batch. It never falls, so
    /// a search by time can begin with a bisection.
    pub max_time: i64,
    pub len: u32,
    pub last_offset_delta: i32,
    pub epoch: LeaderEpoch,
}

impl Extent {
    pub fn of(batch: Batch<'_>, at: Position, max_time: i64) -> Self {
        Self {
            last: batch.last_offset(),
            at,
            time: batch.max_timestamp(),
            max_time,
            len: batch.bytes().len() as u32,
            last_offset_delta: batch.last_offset_delta(),
            epoch: batch.leader_epoch(),
        }
    }

    pub fn base(&self) -> Offset {
        self.last + -i64::from(self.last_offset_delta)
    }

    pub fn size(&self) -> usize {
        self.len as usize
    }

    pub fn end(&self) -> Position {
        self.at + self.size()
    }

    /// Whether `bytes` are this batch, intact. Its own CRC leaves out the base offset, length and epoch.
    pub fn matches(&self, bytes: &[u8]) -> bool {
        let is_whole = |batch: Batch<'_>| batch.bytes().len() == self.size() && batch.crc_matches();
        Batch::parse(bytes).is_ok_and(|batch| self.is_version(batch) && is_whole(batch))
    }

    /// Whether `batch` is this one, with whichever records compaction has left it.
    pub fn is_version(&self, batch: Batch<'_>) -> bool {
        (batch.base_offset(), batch.last_offset(), batch.leader_epoch())
            == (self.base(), self.last, self.epoch)
    }
}

/// A row: each extent as its difference from the one before.
pub(crate) fn pack(extents: &[Extent], out: &mut Vec<u8>) {
    let mut previous = Extent::default();
    for extent in extents {
        put(extent.last.0.wrapping_sub(previous.last.0), out);
        put(extent.at.0.wrapping_sub(previous.at.0) as i64, out);
        put(extent.time.wrapping_sub(previous.time), out);
        put(extent.max_time.wrapping_sub(previous.max_time), out);
        put(extent.len.into(), out);
        put(extent.last_offset_delta.into(), out);
        put(extent.epoch.0.wrapping_sub(previous.epoch.0).into(), out);
        previous = *extent;
    }
}

/// `None` if the row is malformed, or does not end at the offset that its key ends with.
pub(crate) fn unpack(key: &[u8], mut row: &[u8], mut each: impl FnMut(Extent)) -> Option<()> {
    let row = &mut row;
    let (mut extent, mut next) = (Extent::default(), 0);
    while !row.is_empty() {
        extent = Extent {
            last: Offset(extent.last.0.wrapping_add(take(row)?)),
            at: Position(extent.at.0.wrapping_add_signed(take(row)?)),
            time: extent.time.wrapping_add(take(row)?),
            max_time: extent.max_time.wrapping_add(take(row)?),
            len: take(row)?.try_into().ok()?,
            last_offset_delta: take(row)?.try_into().ok()?,
            epoch: LeaderEpoch(extent.epoch.0.wrapping_add(take(row)?.try_into().ok()?)),
        };
        let is_possible = (next..MAX_COUNT).contains(&extent.last.0)
            && (0..=extent.last.0).contains(&extent.last_offset_delta.into())
            && (HEADER_BYTES..=MAX_PAYLOAD_BYTES).contains(&extent.size())
            && extent.at.has_room_for(extent.size());
        each(is_possible.then_some(extent)?);
        next = extent.last.0 + 1;
    }
    (next > 0 && key.ends_with(&extent.last.0.to_be_bytes())).then_some(())
}

/// An offset or a size, which is small enough for sums of such not to overflow.
pub(crate) fn take_count(row: &mut &[u8]) -> Option<i64> {
    take(row).filter(|count| (0..MAX_COUNT).contains(count))
}

pub(crate) fn put(value: i64, out: &mut Vec<u8>) {
    encode_varint(((value << 1) ^ (value >> 63)) as u64, out);
}

pub(crate) fn take(row: &mut &[u8]) -> Option<i64> {
    let zigzag = decode_varint(row).ok()?;
    Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}
