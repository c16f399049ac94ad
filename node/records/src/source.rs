//! The bytes of a batch's records, read in place or decompressed a piece at a time.

use std::cell::Cell;
use std::ops::Range;

use crate::codec::{Contexts, Decoder, Window};
use crate::{BatchError, Compression};

/// The most that one batch may decompress to. It bounds the time and the memory that a batch can cost.
pub const MAX_DECOMPRESSED_BYTES: usize = 64 << 20;

const ENDS_EARLY: BatchError = BatchError::Invalid("its records end early");

pub(crate) trait Source {
    /// How many bytes have been read.
    fn position(&self) -> usize;
    fn byte(&mut self) -> Result<u8, BatchError>;
    fn skip(&mut self, len: usize) -> Result<(), BatchError>;
    fn is_at_end(&mut self) -> Result<bool, BatchError>;
    /// What has been read so far is no longer needed.
    fn start_record(&mut self);
    /// Bytes read since the record started.
    fn get(&self, positions: Range<usize>) -> &[u8];
}

pub(crate) struct Plain<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl<'a> Plain<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, position: 0 }
    }
}

impl Source for Plain<'_> {
    #[inline]
    fn position(&self) -> usize {
        self.position
    }

    #[inline]
    fn byte(&mut self) -> Result<u8, BatchError> {
        let byte = *self.bytes.get(self.position).ok_or(ENDS_EARLY)?;
        self.position += 1;
        Ok(byte)
    }

    #[inline]
    fn skip(&mut self, len: usize) -> Result<(), BatchError> {
        self.position += len;
        if self.position <= self.bytes.len() { Ok(()) } else { Err(ENDS_EARLY) }
    }

    #[inline]
    fn is_at_end(&mut self) -> Result<bool, BatchError> {
        Ok(self.position == self.bytes.len())
    }

    #[inline]
    fn start_record(&mut self) {}

    fn get(&self, positions: Range<usize>) -> &[u8] {
        &self.bytes[positions]
    }
}

thread_local! {
    /// Setting a codec up costs more than decompressing a small batch, so each thread keeps its last.
    static SPARE: Cell<(Contexts, Window)> = Cell::default();
}

pub(crate) struct Decompressed<'a> {
    decoder: Decoder<'a>,
    contexts: Contexts,
    window: Window,
    /// The position of the window's first byte.
    window_start: usize,
    position: usize,
    /// Where the current record starts, if its bytes are to be kept.
    keep_from: Option<usize>,
    allowance: &'a mut usize,
}

impl<'a> Decompressed<'a> {
    /// Takes what it decompresses from `allowance`. [`Source::get`] works only with `keep_bytes`.
    pub fn new(
        codec: Compression,
        input: &'a [u8],
        allowance: &'a mut usize,
        keep_bytes: bool,
    ) -> Result<Self, BatchError> {
        if *allowance == 0 {
            return Err(TOO_FAR);
        }
        let decoder = Decoder::new(codec, input)?;
        let (contexts, window) = SPARE.take();
        let keep_from = keep_bytes.then_some(0);
        Ok(Self { decoder, contexts, window, window_start: 0, position: 0, keep_from, allowance })
    }

    /// Decompresses until `position` lies in the window. False if the records end before it.
    #[cold]
    fn reach(&mut self, position: usize) -> Result<bool, BatchError> {
        while position >= self.window_start + self.window.filled().len() {
            let held = self.window.filled().len();
            let unneeded = self.keep_from.map_or(held, |start| start - self.window_start);
            self.window.discard(unneeded);
            self.window_start += unneeded;
            let more = self.decoder.decode(&mut self.contexts, &mut self.window, *self.allowance)?;
            let added = self.window.filled().len() - (held - unneeded);
            *self.allowance = self.allowance.checked_sub(added).ok_or(TOO_FAR)?;
            if !more && added == 0 {
                return Ok(false);
            }
        }
        Ok(true)
    }

    #[inline]
    fn has(&mut self, position: usize) -> Result<bool, BatchError> {
        Ok(position < self.window_start + self.window.filled().len() || self.reach(position)?)
    }
}

pub(crate) const TOO_FAR: BatchError = BatchError::ExpandsTooFar { limit: MAX_DECOMPRESSED_BYTES };

impl Source for Decompressed<'_> {
    #[inline]
    fn position(&self) -> usize {
        self.position
    }

    #[inline]
    fn byte(&mut self) -> Result<u8, BatchError> {
        self.skip(1)?;
        Ok(self.window.filled()[self.position - 1 - self.window_start])
    }

    #[inline]
    fn skip(&mut self, len: usize) -> Result<(), BatchError> {
        // A record that announces more than the allowance is refused without decompressing it.
        if self.position + len > self.window_start + self.window.filled().len() + *self.allowance {
            return Err(TOO_FAR);
        }
        self.position += len;
        if len == 0 || self.has(self.position - 1)? { Ok(()) } else { Err(ENDS_EARLY) }
    }

    fn is_at_end(&mut self) -> Result<bool, BatchError> {
        self.start_record();
        Ok(!self.has(self.position)?)
    }

    #[inline]
    fn start_record(&mut self) {
        self.keep_from = self.keep_from.map(|_| self.position);
    }

    fn get(&self, positions: Range<usize>) -> &[u8] {
        &self.window.filled()[positions.start - self.window_start..positions.end - self.window_start]
    }
}

impl Drop for Decompressed<'_> {
    fn drop(&mut self) {
        let (contexts, window) = (std::mem::take(&mut self.contexts), std::mem::take(&mut self.window));
        SPARE.set((contexts.recycle(), window.recycle()));
    }
}
