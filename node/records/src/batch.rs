//! The header of a record batch in Kafka's format v2.

use std::fmt;

use crate::{BatchError, Compression, LeaderEpoch, Offset, ProducerEpoch, ProducerId};

/// The size of a batch without its records.
pub const HEADER_BYTES: usize = 61;

/// Kafka's mark for a record without a timestamp.
pub const NO_TIMESTAMP: i64 = -1;

/// The sequence of a batch that the cluster writes in a producer's name. No client may use it.
pub const NO_SEQUENCE: i32 = -1;

pub(crate) const MAGIC: u8 = 2;

/// Where each field of the header starts.
pub(crate) mod field {
    pub const BASE_OFFSET: usize = 0;
    /// Counts the bytes from `LEADER_EPOCH` on.
    pub const LENGTH: usize = 8;
    pub const LEADER_EPOCH: usize = 12;
    pub const MAGIC: usize = 16;
    /// Covers the bytes from `ATTRIBUTES` on.
    pub const CRC: usize = 17;
    pub const ATTRIBUTES: usize = 21;
    pub const LAST_OFFSET_DELTA: usize = 23;
    pub const BASE_TIMESTAMP: usize = 27;
    pub const MAX_TIMESTAMP: usize = 35;
    pub const PRODUCER_ID: usize = 43;
    pub const PRODUCER_EPOCH: usize = 51;
    pub const BASE_SEQUENCE: usize = 53;
    pub const RECORD_COUNT: usize = 57;
}

/// The bits of the attributes field.
pub(crate) mod attribute {
    pub const COMPRESSION: u16 = 0x07;
    pub const APPEND_TIME: u16 = 0x08;
    pub const TRANSACTIONAL: u16 = 0x10;
    pub const CONTROL: u16 = 0x20;
}

/// A borrowed view of one batch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Batch<'a> {
    /// Exactly one batch, so never shorter than the header.
    pub(crate) bytes: &'a [u8],
}

impl<'a> Batch<'a> {
    /// The first batch in `bytes`. Checks its length and format only, in constant time.
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Result<Self, BatchError> {
        let start = bytes.first_chunk::<{ field::CRC }>().ok_or(BatchError::Truncated)?;
        let length = i32::from_be_bytes(array(start, field::LENGTH));
        match start[field::MAGIC] {
            MAGIC => {}
            old @ ..MAGIC => return Err(BatchError::UnsupportedFormat(old)),
            _ => return Err(BatchError::Corrupt("its format is unknown")),
        }
        if length < (HEADER_BYTES - field::LEADER_EPOCH) as i32 {
            return Err(BatchError::Corrupt("its length is less than a header's"));
        }
        let bytes = bytes.get(..field::LEADER_EPOCH + length as usize).ok_or(BatchError::Truncated)?;
        Ok(Self { bytes })
    }

    /// The whole batch, header included.
    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    #[inline]
    pub fn base_offset(&self) -> Offset {
        Offset(i64::from_be_bytes(array(self.bytes, field::BASE_OFFSET)))
    }

    #[inline]
    pub fn last_offset(&self) -> Offset {
        Offset(self.base_offset().0.wrapping_add(self.last_offset_delta().into()))
    }

    #[inline]
    pub fn last_offset_delta(&self) -> i32 {
        i32::from_be_bytes(array(self.bytes, field::LAST_OFFSET_DELTA))
    }

    #[inline]
    pub fn leader_epoch(&self) -> LeaderEpoch {
        LeaderEpoch(i32::from_be_bytes(array(self.bytes, field::LEADER_EPOCH)))
    }

    #[inline]
    pub fn max_timestamp(&self) -> i64 {
        i64::from_be_bytes(array(self.bytes, field::MAX_TIMESTAMP))
    }

    /// Negative if the producer is not idempotent.
    #[inline]
    pub fn producer_id(&self) -> ProducerId {
        ProducerId(i64::from_be_bytes(array(self.bytes, field::PRODUCER_ID)))
    }

    #[inline]
    pub fn producer_epoch(&self) -> ProducerEpoch {
        ProducerEpoch(i16::from_be_bytes(array(self.bytes, field::PRODUCER_EPOCH)))
    }

    #[inline]
    pub fn base_sequence(&self) -> i32 {
        i32::from_be_bytes(array(self.bytes, field::BASE_SEQUENCE))
    }

    #[inline]
    pub fn record_count(&self) -> i32 {
        i32::from_be_bytes(array(self.bytes, field::RECORD_COUNT))
    }

    #[inline]
    pub fn is_transactional(&self) -> bool {
        self.attributes() & attribute::TRANSACTIONAL != 0
    }

    #[inline]
    pub fn is_control(&self) -> bool {
        self.attributes() & attribute::CONTROL != 0
    }

    /// Whether the broker stamped the batch, so that its max timestamp is that of every record.
    #[inline]
    pub fn has_append_time(&self) -> bool {
        self.attributes() & attribute::APPEND_TIME != 0
    }

    #[inline]
    pub fn compression(&self) -> Compression {
        Compression::from_id((self.attributes() & attribute::COMPRESSION) as u8)
    }

    pub fn crc_matches(&self) -> bool {
        array(self.bytes, field::CRC) == crc(self.bytes)
    }

    #[inline]
    pub(crate) fn attributes(&self) -> u16 {
        u16::from_be_bytes(array(self.bytes, field::ATTRIBUTES))
    }

    pub(crate) fn base_timestamp(&self) -> i64 {
        i64::from_be_bytes(array(self.bytes, field::BASE_TIMESTAMP))
    }

    /// The records as they are stored, which may be compressed.
    pub(crate) fn body(&self) -> &'a [u8] {
        &self.bytes[HEADER_BYTES..]
    }
}

impl fmt::Debug for Batch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Batch({}..={}, {} bytes)", self.base_offset(), self.last_offset(), self.bytes.len())
    }
}

/// The batches that lie end to end in `bytes`. Ends after the first error.
pub fn batches(mut bytes: &[u8]) -> impl Iterator<Item = Result<Batch<'_>, BatchError>> {
    std::iter::from_fn(move || {
        if bytes.is_empty() {
            return None;
        }
        let batch = Batch::parse(bytes);
        bytes = batch.as_ref().map_or(&[], |batch| &bytes[batch.bytes.len()..]);
        Some(batch)
    })
}

/// Overwrites one field of a batch's header.
#[inline]
pub(crate) fn set<const N: usize>(batch: &mut [u8], field: usize, value: [u8; N]) {
    batch[field..field + N].copy_from_slice(&value);
}

/// What the CRC field of `batch` should hold.
pub(crate) fn crc(batch: &[u8]) -> [u8; 4] {
    crc_fast::crc32_iscsi(&batch[field::ATTRIBUTES..]).to_be_bytes()
}

#[inline]
fn array<const N: usize>(batch: &[u8], field: usize) -> [u8; N] {
    *batch[field..].first_chunk().expect("the field lies within the header")
}
