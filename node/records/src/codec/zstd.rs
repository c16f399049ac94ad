//! Zstandard frames, with or without a content size.

use zstd::zstd_safe::{DCtx, DParameter, InBuffer, OutBuffer, ResetDirective};

use super::{STEP_BYTES, UNDECODABLE, Window, check};
use crate::BatchError;

/// A streaming producer at level 22 declares a window of 128 MiB however little it writes, and consumers
/// refuse a larger one. Only as much of a window is touched as has been decompressed.
const MAX_WINDOW_LOG: u32 = 27;

pub(super) type Context = DCtx<'static>;

pub(super) fn context() -> Context {
    let mut context = DCtx::create();
    context.set_parameter(DParameter::WindowLogMax(MAX_WINDOW_LOG)).expect("zstd supports this window");
    context
}

pub(crate) struct Decoder<'a> {
    input: InBuffer<'a>,
    is_within_frame: bool,
}

impl<'a> Decoder<'a> {
    pub(super) fn new(input: &'a [u8]) -> Self {
        Self { input: InBuffer::around(input), is_within_frame: false }
    }

    pub(super) fn decode(&mut self, context: &mut Context, window: &mut Window) -> Result<bool, BatchError> {
        let read_before = self.input.pos();
        if !self.is_within_frame {
            if read_before == self.input.src.len() {
                return Ok(false);
            }
            context.reset(ResetDirective::SessionOnly).map_err(|_| UNDECODABLE)?;
        }
        let piece = window.fill(STEP_BYTES, |room| {
            let mut output = OutBuffer::around(room);
            self.is_within_frame = context.decompress_stream(&mut output, &mut self.input).ok()? != 0;
            Some(output.pos())
        })?;
        check(!piece.is_empty() || self.input.pos() > read_before)?;
        Ok(true)
    }
}
