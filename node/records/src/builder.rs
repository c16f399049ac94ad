//! Making batches.

use bytes::{BufMut, Bytes};

use crate::batch::{MAGIC, attribute, crc, field, set};
use crate::codec::compress;
use crate::{Batch, Compression, HEADER_BYTES, NO_TIMESTAMP, ProducerEpoch, ProducerId, ValidBatch};

/// Builds one batch.
#[derive(Debug)]
pub struct BatchBuilder {
    bytes: Vec<u8>,
    count: i32,
    base_timestamp: i64,
    max_timestamp: i64,
}

impl BatchBuilder {
    pub fn new() -> Self {
        Self::with_capacity(256)
    }

    /// With room for a batch of this many bytes.
    pub fn with_capacity(bytes: usize) -> Self {
        let mut bytes = Vec::with_capacity(bytes);
        bytes.resize(HEADER_BYTES, 0);
        let mut builder = Self { bytes, count: 0, base_timestamp: NO_TIMESTAMP, max_timestamp: NO_TIMESTAMP };
        builder.producer(ProducerId(-1), ProducerEpoch(-1), -1);
        builder
    }

    /// Makes the batch an idempotent producer's.
    pub fn producer(&mut self, id: ProducerId, epoch: ProducerEpoch, base_sequence: i32) -> &mut Self {
        stamp(&mut self.bytes, id, epoch, base_sequence);
        self
    }

    /// Makes the batch part of the producer's transaction.
    pub fn transactional(&mut self, id: ProducerId, epoch: ProducerEpoch, base_sequence: i32) -> &mut Self {
        self.producer(id, epoch, base_sequence).with_attribute(attribute::TRANSACTIONAL)
    }

    pub(crate) fn control(&mut self) -> &mut Self {
        self.with_attribute(attribute::CONTROL)
    }

    fn with_attribute(&mut self, bit: u16) -> &mut Self {
        let attributes = Batch { bytes: &self.bytes }.attributes() | bit;
        set(&mut self.bytes, field::ATTRIBUTES, attributes.to_be_bytes());
        self
    }

    pub fn push(&mut self, timestamp: i64, key: Option<&[u8]>, value: Option<&[u8]>) -> &mut Self {
        self.push_with_headers(timestamp, key, value, std::iter::empty())
    }

    pub fn push_with_headers<'a>(
        &mut self,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + Clone,
    ) -> &mut Self {
        if self.count == 0 {
            self.base_timestamp = timestamp;
        }
        self.max_timestamp = self.max_timestamp.max(timestamp);
        let deltas = [timestamp.wrapping_sub(self.base_timestamp), self.count.into()];
        let (header_count, header_bytes) = headers.clone().fold((0, 0), |(count, bytes), (key, value)| {
            (count + 1, bytes + field_len(Some(key)) + field_len(value))
        });
        // The attributes take a byte.
        let length = 1
            + deltas.into_iter().map(varint_len).sum::<usize>()
            + field_len(key)
            + field_len(value)
            + varint_len(header_count)
            + header_bytes;

        let out = &mut self.bytes;
        put_varint(out, length as i64);
        out.put_u8(0);
        deltas.into_iter().for_each(|delta| put_varint(out, delta));
        put_field(out, key);
        put_field(out, value);
        put_varint(out, header_count);
        for (key, value) in headers {
            put_field(out, Some(key));
            put_field(out, value);
        }
        self.count += 1;
        self
    }

    /// Whether no record has been pushed.
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The batch's size in bytes so far, without compression.
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn record_count(&self) -> i32 {
        self.count
    }

    /// # Panics
    /// If no record has been pushed: a batch cannot be empty.
    pub fn finish(self) -> ValidBatch {
        let max_timestamp = self.max_timestamp;
        ValidBatch { bytes: self.finish_compressed(Compression::None), max_timestamp, has_append_time: false }
    }

    /// # Panics
    /// If no record has been pushed, or the codec is unknown.
    pub fn finish_compressed(self, codec: Compression) -> Bytes {
        assert!(!self.is_empty(), "a batch holds at least one record");
        let mut bytes = self.bytes;
        set(&mut bytes, field::LEADER_EPOCH, (-1i32).to_be_bytes());
        set(&mut bytes, field::MAGIC, [MAGIC]);
        set(&mut bytes, field::LAST_OFFSET_DELTA, (self.count - 1).to_be_bytes());
        set(&mut bytes, field::BASE_TIMESTAMP, self.base_timestamp.to_be_bytes());
        set(&mut bytes, field::MAX_TIMESTAMP, self.max_timestamp.to_be_bytes());
        seal(bytes, self.count, codec)
    }
}

/// Makes a batch of a header and the `count` uncompressed records that follow it.
pub(crate) fn seal(mut bytes: Vec<u8>, count: i32, codec: Compression) -> Bytes {
    if codec != Compression::None {
        let (header, records) = bytes.split_at(HEADER_BYTES);
        bytes = compress(codec, records, header.to_vec());
    }
    let attributes = Batch { bytes: &bytes }.attributes() & !attribute::COMPRESSION | u16::from(codec.id());
    let length = i32::try_from(bytes.len() - field::LEADER_EPOCH).expect("a batch is smaller than 2 GiB");
    set(&mut bytes, field::LENGTH, length.to_be_bytes());
    set(&mut bytes, field::ATTRIBUTES, attributes.to_be_bytes());
    set(&mut bytes, field::RECORD_COUNT, count.to_be_bytes());
    let crc = crc(&bytes);
    set(&mut bytes, field::CRC, crc);
    bytes.into()
}

/// Gives a finished batch another producer, epoch or sequence, as a client must after a reset.
pub fn restamp(batch: Batch<'_>, id: ProducerId, epoch: ProducerEpoch, base_sequence: i32) -> Bytes {
    let mut bytes = batch.bytes().to_vec();
    stamp(&mut bytes, id, epoch, base_sequence);
    let crc = crc(&bytes);
    set(&mut bytes, field::CRC, crc);
    bytes.into()
}

fn stamp(batch: &mut [u8], id: ProducerId, epoch: ProducerEpoch, base_sequence: i32) {
    set(batch, field::PRODUCER_ID, id.0.to_be_bytes());
    set(batch, field::PRODUCER_EPOCH, epoch.0.to_be_bytes());
    set(batch, field::BASE_SEQUENCE, base_sequence.to_be_bytes());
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

fn field_len(field: Option<&[u8]>) -> usize {
    field.map_or(1, |bytes| varint_len(bytes.len() as i64) + bytes.len())
}

fn put_field(out: &mut Vec<u8>, field: Option<&[u8]>) {
    put_varint(out, field.map_or(-1, |bytes| bytes.len() as i64));
    out.put_slice(field.unwrap_or_default());
}
