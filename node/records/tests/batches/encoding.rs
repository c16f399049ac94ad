//! An encoder that shares nothing with the crate, and writes whatever it is told to.

use std::io::Write;
use std::ops::ControlFlow;

use bytes::{BufMut, Bytes};
use loglane_records::{Batch, BatchError, Limits, ValidBatch, validate};

type Field = Option<Vec<u8>>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rec {
    pub timestamp: i64,
    pub key: Field,
    pub value: Field,
    pub headers: Vec<(Field, Field)>,
}

impl Rec {
    pub fn at(timestamp: i64) -> Self {
        Self { timestamp, key: Some(b"key".into()), value: Some(b"value".into()), headers: Vec::new() }
    }

    /// For a batch whose base timestamp is 0.
    pub fn encode(&self, offset_delta: i64) -> Vec<u8> {
        let mut body = [vec![0], varint(self.timestamp), varint(offset_delta)].concat();
        body.extend([field(&self.key), field(&self.value), varint(self.headers.len() as i64)].concat());
        for (key, value) in &self.headers {
            body.extend([field(key), field(value)].concat());
        }
        [varint(body.len() as i64), body].concat()
    }
}

fn field(bytes: &Field) -> Vec<u8> {
    bytes.as_ref().map_or(varint(-1), |bytes| [&varint(bytes.len() as i64), &bytes[..]].concat())
}

pub fn varint(value: i64) -> Vec<u8> {
    let zigzag = if value < 0 { (!value as u64) * 2 + 1 } else { value as u64 * 2 };
    let len = (1..10).find(|len| zigzag >> (7 * len) == 0).unwrap_or(10);
    (0..len)
        .map(|place| (zigzag >> (7 * place)) as u8 & 0x7f | if place + 1 < len { 0x80 } else { 0 })
        .collect()
}

pub fn encode_all(records: &[Rec]) -> Vec<u8> {
    records.iter().zip(0..).map(|(record, delta)| record.encode(delta)).collect::<Vec<_>>().concat()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    None,
    Gzip,
    SnappyRaw,
    SnappyFramed,
    Lz4,
    Lz4WithChecksums,
    ZstdSized,
    ZstdStreamed,
}

impl Codec {
    pub const ALL: [Self; 8] = [
        Self::None,
        Self::Gzip,
        Self::SnappyRaw,
        Self::SnappyFramed,
        Self::Lz4,
        Self::Lz4WithChecksums,
        Self::ZstdSized,
        Self::ZstdStreamed,
    ];

    pub fn id(self) -> u16 {
        match self {
            Self::None => 0,
            Self::Gzip => 1,
            Self::SnappyRaw | Self::SnappyFramed => 2,
            Self::Lz4 | Self::Lz4WithChecksums => 3,
            Self::ZstdSized | Self::ZstdStreamed => 4,
        }
    }

    pub fn compress(self, plain: &[u8]) -> Vec<u8> {
        let snappy = |plain| snap::raw::Encoder::new().compress_vec(plain).unwrap();
        match self {
            Self::None => plain.to_vec(),
            Self::Gzip => gzip(flate2::GzBuilder::new(), plain),
            Self::SnappyRaw => snappy(plain),
            Self::SnappyFramed => {
                let mut out = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01".to_vec();
                for block in plain.chunks(32 << 10).map(snappy) {
                    out.put_u32(block.len() as u32);
                    out.extend(block);
                }
                out
            }
            Self::Lz4 => {
                lz4(lz4_flex::frame::FrameInfo::new().block_size(lz4_flex::frame::BlockSize::Max64KB), plain)
            }
            Self::Lz4WithChecksums => {
                let frame = lz4_flex::frame::FrameInfo::new().block_checksums(true).content_checksum(true);
                lz4(frame.content_size(Some(plain.len() as u64)), plain)
            }
            Self::ZstdSized => zstd::bulk::compress(plain, 1).unwrap(),
            Self::ZstdStreamed => zstd::stream::encode_all(plain, 1).unwrap(),
        }
    }
}

pub fn gzip(header: flate2::GzBuilder, plain: &[u8]) -> Vec<u8> {
    let mut encoder = header.write(Vec::new(), flate2::Compression::fast());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

pub fn lz4(frame: lz4_flex::frame::FrameInfo, plain: &[u8]) -> Vec<u8> {
    let mut encoder = lz4_flex::frame::FrameEncoder::with_frame_info(frame, Vec::new());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

/// A batch's fields, which need not agree with each other.
#[derive(Clone, Debug)]
pub struct Raw {
    pub base_offset: i64,
    pub magic: u8,
    pub attributes: u16,
    pub last_offset_delta: i32,
    pub max_timestamp: i64,
    pub producer_id: i64,
    pub base_sequence: i32,
    pub count: i32,
    pub body: Vec<u8>,
}

impl Raw {
    pub fn of(codec: Codec, records: &[Rec]) -> Self {
        let raw = Self::around(codec, records.len() as i32, codec.compress(&encode_all(records)));
        Self { max_timestamp: records.iter().map(|record| record.timestamp).max().unwrap_or(-1), ..raw }
    }

    pub fn around(codec: Codec, count: i32, body: Vec<u8>) -> Self {
        Self {
            base_offset: 0,
            magic: 2,
            attributes: codec.id(),
            last_offset_delta: count - 1,
            max_timestamp: -1,
            producer_id: -1,
            base_sequence: -1,
            count,
            body,
        }
    }

    pub fn bytes(&self) -> Bytes {
        let mut covered = Vec::new();
        covered.put_u16(self.attributes);
        covered.put_i32(self.last_offset_delta);
        covered.put_i64(0);
        covered.put_i64(self.max_timestamp);
        covered.put_i64(self.producer_id);
        covered.put_i16(-1);
        covered.put_i32(self.base_sequence);
        covered.put_i32(self.count);
        covered.put_slice(&self.body);
        let mut out = Vec::new();
        out.put_i64(self.base_offset);
        out.put_i32(covered.len() as i32 + 9);
        out.put_i32(-1);
        out.put_u8(self.magic);
        out.put_u32(crc_fast::crc32_iscsi(&covered));
        out.put_slice(&covered);
        out.into()
    }

    pub fn validate(&self) -> Result<ValidBatch, BatchError> {
        validate(self.bytes(), &Limits::default())
    }
}

/// Each record with its offset.
pub fn read_back(batch: Batch<'_>) -> Result<Vec<(i64, Rec)>, BatchError> {
    let mut records = Vec::new();
    batch.for_each_record(|record| {
        let (key, value) = (record.key.map(Vec::from), record.value.map(Vec::from));
        let headers = record.headers.map(|(key, value)| (Some(key.into()), value.map(Vec::from))).collect();
        records.push((record.offset.0, Rec { timestamp: record.timestamp, key, value, headers }));
        ControlFlow::<()>::Continue(())
    })?;
    Ok(records)
}

#[track_caller]
pub fn assert_invalid(raw: &Raw) {
    let verdict = raw.validate();
    assert!(matches!(verdict, Err(BatchError::Invalid(_))), "{verdict:?}");
}
