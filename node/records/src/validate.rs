//! The checks that a producer's batch must pass before it enters a log.

use std::ops::{ControlFlow, RangeInclusive};

use bytes::{Bytes, BytesMut};

use crate::batch::{attribute, crc, field, set};
use crate::{Batch, BatchError, Compression, LeaderEpoch, MAX_DECOMPRESSED_BYTES, NO_TIMESTAMP, Offset};

/// What a topic asks of its batches.
#[derive(Clone, Debug)]
pub struct Limits {
    pub max_batch_bytes: usize,
    /// Set for a compacted topic.
    pub requires_key: bool,
    /// The timestamps that a producer may give. A record without one always passes.
    pub timestamps: RangeInclusive<i64>,
    /// The time to stamp the batch with in place of the producer's (`LogAppendTime`).
    pub append_time: Option<i64>,
}

impl Default for Limits {
    /// Accepts every well-formed batch.
    fn default() -> Self {
        Self {
            max_batch_bytes: usize::MAX,
            requires_key: false,
            timestamps: i64::MIN..=i64::MAX,
            append_time: None,
        }
    }
}

/// A batch that may enter a log.
#[derive(Clone, Debug)]
pub struct ValidBatch {
    pub(crate) bytes: Bytes,
    pub(crate) max_timestamp: i64,
    pub(crate) has_append_time: bool,
}

impl ValidBatch {
    /// The batch as its producer sent it.
    #[inline]
    pub fn batch(&self) -> Batch<'_> {
        Batch { bytes: &self.bytes }
    }

    /// The bytes of [`batch`](Self::batch).
    pub fn into_bytes(self) -> Bytes {
        self.bytes
    }

    /// The max timestamp that [`write_to`](Self::write_to) writes. Some producers send -1.
    pub fn max_timestamp(&self) -> i64 {
        self.max_timestamp
    }

    /// Appends the batch as a log holds it: with its offset, its leader's epoch and its true max timestamp.
    pub fn write_to(&self, out: &mut BytesMut, base: Offset, epoch: LeaderEpoch) {
        let start = out.len();
        out.extend_from_slice(&self.bytes);
        let (sent, stored) = (self.batch(), &mut out[start..]);
        set(stored, field::BASE_OFFSET, base.0.to_be_bytes());
        set(stored, field::LEADER_EPOCH, epoch.0.to_be_bytes());
        if (sent.max_timestamp(), sent.has_append_time()) != (self.max_timestamp, self.has_append_time) {
            let time_bit = if self.has_append_time { attribute::APPEND_TIME } else { 0 };
            let attributes = sent.attributes() & !attribute::APPEND_TIME | time_bit;
            set(stored, field::ATTRIBUTES, attributes.to_be_bytes());
            set(stored, field::MAX_TIMESTAMP, self.max_timestamp.to_be_bytes());
            set(stored, field::CRC, crc(stored));
        }
    }
}

/// Checks one partition's `records` of a Produce request.
///
/// A few kilobytes can decompress to [`MAX_DECOMPRESSED_BYTES`], which takes tens of milliseconds to
/// check. A thread that must stay responsive tries [`validate_within`] first.
pub fn validate(bytes: Bytes, limits: &Limits) -> Result<ValidBatch, BatchError> {
    let mut allowance = MAX_DECOMPRESSED_BYTES;
    check(&bytes, limits, &mut allowance).map(|max_timestamp| accept(bytes, limits, max_timestamp))
}

/// As [`validate`], but takes the bytes that it decompresses from `allowance`, which the batches of a
/// request can share. Gives `None`, and leaves no allowance, if that was too little to reach a verdict.
/// An uncompressed batch needs none.
pub fn validate_within(
    bytes: &Bytes,
    limits: &Limits,
    allowance: &mut usize,
) -> Option<Result<ValidBatch, BatchError>> {
    // Input can cost time without yielding anything: empty deflate blocks each build a Huffman table.
    let input_cost = match Batch::parse(bytes).map(|batch| batch.compression()) {
        Ok(Compression::None) | Err(_) => 0,
        Ok(Compression::Gzip) => 16 * bytes.len(),
        Ok(_) => bytes.len(),
    };
    *allowance = MAX_DECOMPRESSED_BYTES.min(allowance.saturating_sub(input_cost));
    match check(bytes, limits, allowance) {
        Err(BatchError::ExpandsTooFar { .. }) => {
            *allowance = 0;
            None
        }
        verdict => Some(verdict.map(|max_timestamp| accept(bytes.clone(), limits, max_timestamp))),
    }
}

fn accept(bytes: Bytes, limits: &Limits, max_timestamp: i64) -> ValidBatch {
    ValidBatch {
        bytes,
        max_timestamp: limits.append_time.unwrap_or(max_timestamp),
        has_append_time: limits.append_time.is_some(),
    }
}

/// Returns the greatest of the records' timestamps. The checks come in Kafka's order, so that a batch
/// with several faults gets the same error.
fn check(bytes: &[u8], limits: &Limits, allowance: &mut usize) -> Result<i64, BatchError> {
    let batch = Batch::parse(bytes)?;
    require(batch.bytes().len() == bytes.len(), "a partition takes exactly one batch per request")?;
    require(batch.base_offset() == Offset(0), "its base offset is not 0")?;
    if bytes.len() > limits.max_batch_bytes {
        return Err(BatchError::TooLarge { bytes: bytes.len(), limit: limits.max_batch_bytes });
    }
    if !batch.crc_matches() {
        return Err(BatchError::Corrupt("its CRC does not match"));
    }
    require(batch.record_count() > 0, "it has no records")?;
    require(batch.last_offset_delta() == batch.record_count() - 1, "its offsets and its count disagree")?;
    require(!batch.is_control(), "clients may not write control records")?;
    require(batch.producer_id().0 < 0 || batch.base_sequence() >= 0, "its sequence is negative")?;
    require(
        batch.producer_id().0 >= 0 || !batch.is_transactional(),
        "it is transactional without a producer",
    )?;
    if batch.has_append_time() && limits.append_time.is_some() {
        return Err(BatchError::InvalidTimestamp {
            index: 0,
            timestamp: batch.max_timestamp(),
            others: [].into(),
        });
    }
    check_records(batch, limits, allowance)
}

/// No more records are blamed than would fit in the batch uncompressed, so that a refusal is no larger than it.
const MIN_RECORD_BYTES: usize = 7;

fn check_records(batch: Batch<'_>, limits: &Limits, allowance: &mut usize) -> Result<i64, BatchError> {
    let mut max_timestamp = NO_TIMESTAMP;
    let mut index = 0;
    let (mut first, mut others) = (None, Vec::new());
    let fault = batch.skim(allowance, |record| {
        let timestamp = record.timestamp;
        if record.offset_delta != index {
            return ControlFlow::Break(BatchError::Invalid("its offset deltas do not count up from 0"));
        }
        let lacks_key = limits.requires_key && record.key.is_none();
        let untimely = limits.append_time.is_none()
            && timestamp != NO_TIMESTAMP
            && !limits.timestamps.contains(&timestamp);
        if lacks_key || untimely {
            if first.is_none() {
                first = Some((index, timestamp, lacks_key));
            } else if others.len() < batch.bytes().len() / MIN_RECORD_BYTES {
                others.push(index);
            }
        }
        max_timestamp = max_timestamp.max(timestamp);
        index += 1;
        ControlFlow::Continue(())
    })?;
    match (fault, first) {
        (Some(fault), _) => Err(fault),
        (None, Some((index, _, true))) => Err(BatchError::MissingKey { index, others: others.into() }),
        (None, Some((index, timestamp, false))) => {
            Err(BatchError::InvalidTimestamp { index, timestamp, others: others.into() })
        }
        (None, None) => Ok(max_timestamp),
    }
}

fn require(holds: bool, otherwise: &'static str) -> Result<(), BatchError> {
    if holds { Ok(()) } else { Err(BatchError::Invalid(otherwise)) }
}
