//! Snappy: one raw block as librdkafka writes it, or blocks in the framing of Java's xerial library.

use super::{UNDECODABLE, Window, check, take, take_array};
use crate::BatchError;
use crate::source::TOO_FAR;

const FRAMING_MAGIC: &[u8] = b"\x82SNAPPY\0";
/// The magic and two version numbers.
const FRAMING_HEADER_BYTES: usize = 16;
/// Snappy's densest element copies 64 bytes and takes 3.
const MAX_RATIO: usize = 22;

pub(crate) struct Decoder<'a> {
    input: &'a [u8],
    is_framed: bool,
}

impl<'a> Decoder<'a> {
    pub(super) fn new(input: &'a [u8]) -> Self {
        Self { input, is_framed: input.starts_with(FRAMING_MAGIC) }
    }

    pub(super) fn decode(&mut self, window: &mut Window, allowance: usize) -> Result<bool, BatchError> {
        if self.input.is_empty() {
            return Ok(false);
        }
        // Framed streams may be concatenated, so a header can come before any block.
        if self.is_framed && self.input.starts_with(FRAMING_MAGIC) {
            take(&mut self.input, FRAMING_HEADER_BYTES)?;
            return Ok(true);
        }
        let block_len = match self.is_framed {
            true => u32::from_be_bytes(take_array(&mut self.input)?) as usize,
            false => self.input.len(),
        };
        let block = take(&mut self.input, block_len)?;
        // A block is decompressed whole, into as much room as it asks for.
        let len = snap::raw::decompress_len(block).map_err(|_| UNDECODABLE)?;
        check(len <= block.len() * MAX_RATIO)?;
        if len > allowance {
            return Err(TOO_FAR);
        }
        window.fill(len, |room| snap::raw::Decoder::new().decompress(block, room).ok())?;
        Ok(true)
    }
}
