//! One LZ4 frame. It is read here because `lz4_flex`'s reader allocates for every frame, and accepts
//! frames that Kafka's Java consumer cannot read: linked blocks, the legacy format, no end mark.

use std::hash::Hasher;

use twox_hash::XxHash32;

use super::{Window, check, take, take_array};
use crate::BatchError;

const MAGIC: u32 = 0x184d_2204;
/// Version 1 with independent blocks and no dictionary.
const REQUIRED_FLAGS: u8 = 0x60;
const HAS_BLOCK_CHECKSUMS: u8 = 0x10;
const HAS_CONTENT_SIZE: u8 = 0x08;
const HAS_CONTENT_CHECKSUM: u8 = 0x04;
const BLOCK_IS_STORED: u32 = 1 << 31;
/// A byte of a block adds at most this much to the length of a match.
const MAX_RATIO: usize = 255;

pub(crate) struct Decoder<'a> {
    input: &'a [u8],
    max_block_bytes: usize,
    has_block_checksums: bool,
    content_size: Option<u64>,
    content_checksum: Option<XxHash32>,
    written: u64,
    has_ended: bool,
}

impl<'a> Decoder<'a> {
    pub(super) fn new(mut input: &'a [u8]) -> Result<Self, BatchError> {
        check(u32::from_le_bytes(take_array(&mut input)?) == MAGIC)?;
        let descriptor = input;
        let [flags, block_size] = take_array(&mut input)?;
        check(flags & !(HAS_BLOCK_CHECKSUMS | HAS_CONTENT_SIZE | HAS_CONTENT_CHECKSUM) == REQUIRED_FLAGS)?;
        check(matches!(block_size, 0x40 | 0x50 | 0x60 | 0x70))?;
        let content_size = (flags & HAS_CONTENT_SIZE != 0).then(|| take_array(&mut input)).transpose()?;
        let checksum = XxHash32::oneshot(0, &descriptor[..descriptor.len() - input.len()]);
        check(take_array(&mut input)? == [(checksum >> 8) as u8])?;
        Ok(Self {
            input,
            max_block_bytes: 1 << (8 + 2 * (block_size >> 4)),
            has_block_checksums: flags & HAS_BLOCK_CHECKSUMS != 0,
            content_size: content_size.map(u64::from_le_bytes),
            content_checksum: (flags & HAS_CONTENT_CHECKSUM != 0).then(|| XxHash32::with_seed(0)),
            written: 0,
            has_ended: false,
        })
    }

    pub(super) fn decode(&mut self, window: &mut Window) -> Result<bool, BatchError> {
        if self.has_ended {
            return Ok(false);
        }
        let header = self.take_u32()?;
        let block = take(&mut self.input, (header & !BLOCK_IS_STORED) as usize)?;
        if block.is_empty() {
            check(header == 0)?;
            return self.end();
        }
        check(block.len() <= self.max_block_bytes)?;
        if self.has_block_checksums {
            check(self.take_u32()? == XxHash32::oneshot(0, block))?;
        }
        let piece = window.fill(self.max_block_bytes.min(block.len() * MAX_RATIO), |room| {
            if header & BLOCK_IS_STORED == 0 {
                return lz4_flex::block::decompress_into(block, room).ok();
            }
            room[..block.len()].copy_from_slice(block);
            Some(block.len())
        })?;
        self.written += piece.len() as u64;
        if let Some(checksum) = &mut self.content_checksum {
            checksum.write(piece);
        }
        Ok(true)
    }

    fn end(&mut self) -> Result<bool, BatchError> {
        if let Some(checksum) = self.content_checksum.take() {
            check(self.take_u32()? == checksum.finish_32())?;
        }
        check(self.content_size.is_none_or(|size| size == self.written) && self.input.is_empty())?;
        self.has_ended = true;
        Ok(false)
    }

    fn take_u32(&mut self) -> Result<u32, BatchError> {
        take_array(&mut self.input).map(u32::from_le_bytes)
    }
}
