//! The unit of the log: a checksummed header, then a payload.

use bytes::{Buf, BufMut};
use crc_fast::crc32_iscsi;
use loglane_records::{LaneId, LogIndex, Term};

use crate::{EntryId, Position};

/// The version of everything that the store writes. Segment names, frames and checkpoints all carry it.
pub(crate) const FORMAT: u8 = 1;

pub(crate) const HEADER_BYTES: usize = 42;

/// The most that one entry, vote or run of pulled batches may hold.
pub const MAX_PAYLOAD_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Frame {
    /// Opens a segment, and says where the log leaves the one before.
    Start {
        previous_end: Position,
    },
    /// Fills a group up to a block boundary. Its payload means nothing and has no checksum.
    Pad,
    Entry(LaneId, EntryId),
    Vote(LaneId),
    Truncate(LaneId, LogIndex),
    Purge(LaneId, EntryId),
    /// Batches from a peer. They count once a checkpoint has indexed them, so replay does not check them.
    Pulled(LaneId),
    /// A copy of an entry, which replaces it if it is still there.
    Carried(LaneId, EntryId),
    /// The checkpoint with this sequence number is in RocksDB.
    Checkpoint(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    pub frame: Frame,
    pub len: usize,
    pub payload_crc: u32,
    /// Everything before this was durable when the frame was made.
    pub durable: Position,
}

/// Why some bytes are not a header.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum BadHeader {
    Checksum,
    Format(u8),
}

/// A random number per segment, mixed into header checksums so that a record cannot pose as a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Salt(pub u32);

impl Header {
    pub fn encode(&self, at: Position, salt: Salt) -> [u8; HEADER_BYTES] {
        let (kind, lane, first, second) = match self.frame {
            Frame::Start { previous_end } => (1, 0, previous_end.0, 0),
            Frame::Pad => (2, 0, 0, 0),
            Frame::Entry(lane, id) => (3, lane.0, id.index.0, id.term.0),
            Frame::Vote(lane) => (4, lane.0, 0, 0),
            Frame::Truncate(lane, from) => (5, lane.0, from.0, 0),
            Frame::Purge(lane, id) => (6, lane.0, id.index.0, id.term.0),
            Frame::Pulled(lane) => (7, lane.0, 0, 0),
            Frame::Carried(lane, id) => (8, lane.0, id.index.0, id.term.0),
            Frame::Checkpoint(sequence) => (9, 0, sequence, 0),
        };
        let mut bytes = [0; HEADER_BYTES];
        let mut out = &mut bytes[4..];
        out.put_u8(FORMAT);
        out.put_u8(kind);
        out.put_u32_le(lane);
        out.put_u32_le(self.len as u32);
        out.put_u32_le(self.payload_crc);
        out.put_u64_le(self.durable.0);
        out.put_u64_le(first);
        out.put_u64_le(second);
        let crc = header_crc(&bytes[4..], at, salt);
        bytes[..4].copy_from_slice(&crc.to_le_bytes());
        bytes
    }

    /// Reads the first [`HEADER_BYTES`] of `bytes`, which were found at `at`.
    pub fn decode(bytes: &[u8], at: Position, salt: Salt) -> Result<Self, BadHeader> {
        let mut bytes = &bytes[..HEADER_BYTES];
        let crc = bytes.get_u32_le();
        // Blocks never written are zeros, and format 0 does not exist.
        if bytes[0] == 0 || crc != header_crc(bytes, at, salt) {
            return Err(BadHeader::Checksum);
        }
        let (format, kind, lane) = (bytes.get_u8(), bytes.get_u8(), LaneId(bytes.get_u32_le()));
        if format != FORMAT {
            return Err(BadHeader::Format(format));
        }
        let (len, payload_crc) = (bytes.get_u32_le() as usize, bytes.get_u32_le());
        if len > MAX_PAYLOAD_BYTES {
            return Err(BadHeader::Checksum);
        }
        let (durable, first) = (Position(bytes.get_u64_le()), bytes.get_u64_le());
        let id = EntryId { index: LogIndex(first), term: Term(bytes.get_u64_le()) };
        let frame = match kind {
            1 => Frame::Start { previous_end: Position(first) },
            2 => Frame::Pad,
            3 => Frame::Entry(lane, id),
            4 => Frame::Vote(lane),
            5 => Frame::Truncate(lane, id.index),
            6 => Frame::Purge(lane, id),
            7 => Frame::Pulled(lane),
            8 => Frame::Carried(lane, id),
            9 => Frame::Checkpoint(first),
            _ => return Err(BadHeader::Checksum),
        };
        Ok(Self { frame, len, payload_crc, durable })
    }

    /// Whether `bytes` could begin a header, by a test much cheaper than its checksum.
    pub fn is_plausible(bytes: &[u8]) -> bool {
        bytes[4] == FORMAT && (1..=9).contains(&bytes[5])
    }

    pub fn matches(&self, payload: &[u8]) -> bool {
        matches!(self.frame, Frame::Pad | Frame::Pulled(_)) || crc32_iscsi(payload) == self.payload_crc
    }
}

fn header_crc(fields: &[u8], at: Position, salt: Salt) -> u32 {
    let mut covered = [0; HEADER_BYTES + 8];
    let mut out = &mut covered[..];
    out.put_slice(fields);
    out.put_u64_le(at.0);
    out.put_u32_le(salt.0);
    crc32_iscsi(&covered)
}

/// Bytes with their checksum, which is worked out before the log is locked.
#[derive(Clone, Copy)]
pub(crate) struct Payload<'a> {
    pub bytes: &'a [u8],
    pub crc: u32,
}

impl<'a> Payload<'a> {
    pub const NONE: Self = Self { bytes: &[], crc: 0 };

    pub fn new(bytes: &'a [u8]) -> Self {
        assert!(bytes.len() <= MAX_PAYLOAD_BYTES, "a payload of {} bytes is too large", bytes.len());
        Self { bytes, crc: crc32_iscsi(bytes) }
    }
}
