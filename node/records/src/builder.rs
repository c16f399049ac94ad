//! Batches that the broker writes itself.

use bytes::BufMut;

use crate::batch::{MAGIC, crc, field, set};
use crate::{HEADER_BYTES, NO_TIMESTAMP, ProducerEpoch, ProducerId, ValidBatch};

/// Builds one uncompressed batch.
#[derive(Debug)]
pub struct BatchBuilder {
    bytes: Vec<u8>,
    count: i32,
    base_timestamp: i64,
    max_timestamp: i64,
}

impl BatchBuilder {
    pub fn new() -> Self {
        let mut bytes = Vec::with_capacity(256);
        bytes.resize(HEADER_BYTES, 0);
        let mut builder = Self { bytes, count: 0, base_timestamp: NO_TIMESTAMP, max_timestamp: NO_TIMESTAMP };
        builder.producer(ProducerId(-1), ProducerEpoch(-1), -1);
        builder
    }

    /// Makes the batch an idempotent producer's.
    pub fn producer(&mut self, id: ProducerId, epoch: ProducerEpoch, base_sequence: i32) -> &mut Self {
        set(&mut self.bytes, field::PRODUCER_ID, id.0.to_be_bytes());
        set(&mut self.bytes, field::PRODUCER_EPOCH, epoch.0.to_be_bytes());
        set(&mut self.bytes, field::BASE_SEQUENCE, base_sequence.to_be_bytes());
        self
    }

    pub fn push(&mut self, timestamp: i64, key: Option<&[u8]>, value: Option<&[u8]>) -> &mut Self {
        if self.count == 0 {
            self.base_timestamp = timestamp;
        }
        self.max_timestamp = self.max_timestamp.max(timestamp);
        let deltas = [timestamp.wrapping_sub(self.base_timestamp), self.count.into()];
        let fields =
            [key, value].map(|field| field.map_or((-1, &[][..]), |bytes| (bytes.len() as i64, bytes)));
        // The attributes and the count of headers take a byte each.
        let length = 2
            + deltas.iter().map(|&delta| varint_len(delta)).sum::<usize>()
            + fields.iter().map(|&(len, bytes)| varint_len(len) + bytes.len()).sum::<usize>();

        put_varint(&mut self.bytes, length as i64);
        self.bytes.put_u8(0);
        for delta in deltas {
            put_varint(&mut self.bytes, delta);
        }
        for (len, bytes) in fields {
            put_varint(&mut self.bytes, len);
            self.bytes.put_slice(bytes);
        }
        self.bytes.put_u8(0);
        self.count += 1;
        self
    }

    /// Whether no record has been pushed.
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// # Panics
    /// If no record has been pushed: a batch cannot be empty.
    pub fn finish(self) -> ValidBatch {
        assert!(!self.is_empty(), "a batch holds at least one record");
        let mut bytes = self.bytes;
        let length = i32::try_from(bytes.len() - field::LEADER_EPOCH).expect("a batch is smaller than 2 GiB");
        set(&mut bytes, field::LENGTH, length.to_be_bytes());
        set(&mut bytes, field::LEADER_EPOCH, (-1i32).to_be_bytes());
        set(&mut bytes, field::MAGIC, [MAGIC]);
        set(&mut bytes, field::LAST_OFFSET_DELTA, (self.count - 1).to_be_bytes());
        set(&mut bytes, field::BASE_TIMESTAMP, self.base_timestamp.to_be_bytes());
        set(&mut bytes, field::MAX_TIMESTAMP, self.max_timestamp.to_be_bytes());
        set(&mut bytes, field::RECORD_COUNT, self.count.to_be_bytes());
        let crc = crc(&bytes);
        set(&mut bytes, field::CRC, crc);
        ValidBatch { bytes: bytes.into(), max_timestamp: self.max_timestamp, has_append_time: false }
    }
}

impl Default for BatchBuilder {
    fn default() -> Self {
        Self::new()
    }
}

fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

fn varint_len(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

fn put_varint(out: &mut Vec<u8>, value: i64) {
    let mut rest = zigzag(value);
    while rest >= 0x80 {
        out.put_u8(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.put_u8(rest as u8);
}
