//! What a partition remembers of an idempotent producer, and the rules for its next batch.

use bytes::{Buf, BufMut, TryGetError};
use loglane_records::{Batch, Offset, ProducerEpoch};

/// A client keeps at most this many batches in flight, so it retries no older one.
const REMEMBERED: usize = 5;
/// Stored for a producer that is not idle.
const ACTIVE: i64 = i64::MIN;

/// Why a batch does not continue its producer's sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SequenceError {
    #[error("producer epoch {got} is older than the current epoch {current}")]
    StaleEpoch { got: ProducerEpoch, current: ProducerEpoch },
    #[error("the batch starts at sequence {got}, but {expected} comes next")]
    OutOfOrder { got: i32, expected: i32 },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Producer {
    epoch: ProducerEpoch,
    count: u8,
    /// When a sweep first saw it after its last batch, by the leader's clock.
    pub idle_since_ms: Option<i64>,
    /// Newest first.
    batches: [Written; REMEMBERED],
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Written {
    pub base: Offset,
    pub max_timestamp: i64,
    sequence: i32,
    records: i32,
}

impl Producer {
    /// Gives the original if the batch is a retry, and nothing if it is the next one.
    pub fn check(&self, batch: Batch<'_>) -> Result<Option<Written>, SequenceError> {
        #[cfg(debug_assertions)]
        if loglane_records::flaw::Flaw::NoDeduplication.is_on() {
            return Ok(None);
        }
        let got = batch.base_sequence();
        let expected = match batch.producer_epoch() {
            got if got < self.epoch => return Err(SequenceError::StaleEpoch { got, current: self.epoch }),
            got if got > self.epoch => 0,
            _ => {
                let is_original = |old: &&Written| (old.sequence, old.records) == (got, batch.record_count());
                if let Some(original) = self.remembered().iter().find(is_original) {
                    return Ok(Some(*original));
                }
                // Sequences wrap from `i32::MAX` to 0.
                self.newest().sequence.wrapping_add(self.newest().records) & i32::MAX
            }
        };
        if got == expected { Ok(None) } else { Err(SequenceError::OutOfOrder { got, expected }) }
    }

    pub fn record(&mut self, batch: Batch<'_>, base: Offset, max_timestamp: i64) {
        if batch.producer_epoch() != self.epoch {
            *self = Self { epoch: batch.producer_epoch(), ..Self::default() };
        }
        self.idle_since_ms = None;
        self.batches.copy_within(..REMEMBERED - 1, 1);
        self.batches[0] =
            Written { base, max_timestamp, sequence: batch.base_sequence(), records: batch.record_count() };
        self.count = (self.count + 1).min(REMEMBERED as u8);
    }

    pub fn newest(&self) -> &Written {
        &self.batches[0]
    }

    fn remembered(&self) -> &[Written] {
        &self.batches[..usize::from(self.count)]
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_i16(self.epoch.0);
        out.put_u8(self.count);
        out.put_i64(self.idle_since_ms.unwrap_or(ACTIVE));
        for written in self.remembered() {
            out.put_i64(written.base.0);
            out.put_i64(written.max_timestamp);
            out.put_i32(written.sequence);
            out.put_i32(written.records);
        }
    }

    pub fn decode(row: &mut &[u8]) -> Result<Self, TryGetError> {
        let (epoch, count) = (ProducerEpoch(row.try_get_i16()?), row.try_get_u8()?.min(REMEMBERED as u8));
        let idle_since_ms = Some(row.try_get_i64()?).filter(|&since| since != ACTIVE);
        let mut batches = [Written::default(); REMEMBERED];
        for written in &mut batches[..usize::from(count)] {
            *written = Written {
                base: Offset(row.try_get_i64()?),
                max_timestamp: row.try_get_i64()?,
                sequence: row.try_get_i32()?,
                records: row.try_get_i32()?,
            };
        }
        Ok(Self { epoch, count, idle_since_ms, batches })
    }
}
