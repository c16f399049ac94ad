//! Gzip (RFC 1952). The wrapper is read here because `flate2` can reset only a bare deflate context.

use flate2::{Crc, Decompress, FlushDecompress, Status};

use super::{STEP_BYTES, UNDECODABLE, Window, check, take, take_array};
use crate::BatchError;

const HAS_HEADER_CRC: u8 = 0x02;
const HAS_EXTRA: u8 = 0x04;
const HAS_NAME: u8 = 0x08;
const HAS_COMMENT: u8 = 0x10;
const RESERVED: u8 = 0xe0;

pub(super) type Context = Decompress;

pub(super) fn context() -> Context {
    Decompress::new(false)
}

pub(crate) struct Decoder<'a> {
    input: &'a [u8],
    /// The checksum so far of the member being read; `None` between members.
    member: Option<Crc>,
}

impl<'a> Decoder<'a> {
    pub(super) fn new(input: &'a [u8]) -> Self {
        Self { input, member: None }
    }

    pub(super) fn decode(&mut self, context: &mut Context, window: &mut Window) -> Result<bool, BatchError> {
        let crc = match &mut self.member {
            Some(crc) => crc,
            None if self.input.is_empty() => return Ok(false),
            None => {
                skip_header(&mut self.input)?;
                context.reset(false);
                self.member.insert(Crc::new())
            }
        };
        let (read_before, written_before) = (context.total_in(), context.total_out());
        let mut status = Status::Ok;
        let piece = window.fill(STEP_BYTES, |room| {
            status = context.decompress(self.input, room, FlushDecompress::None).ok()?;
            Some((context.total_out() - written_before) as usize)
        })?;
        crc.update(piece);
        let read = take(&mut self.input, (context.total_in() - read_before) as usize)?;
        if status == Status::StreamEnd {
            check(u32::from_le_bytes(take_array(&mut self.input)?) == crc.sum())?;
            check(u32::from_le_bytes(take_array(&mut self.input)?) == crc.amount())?;
            self.member = None;
        } else {
            check(!read.is_empty() || !piece.is_empty())?;
        }
        Ok(true)
    }
}

fn skip_header(input: &mut &[u8]) -> Result<(), BatchError> {
    let whole = *input;
    let [0x1f, 0x8b, 8, flags, ..] = take_array::<10>(input)? else { return Err(UNDECODABLE) };
    check(flags & RESERVED == 0)?;
    if flags & HAS_EXTRA != 0 {
        let len = u16::from_le_bytes(take_array(input)?);
        take(input, len.into())?;
    }
    for text in [HAS_NAME, HAS_COMMENT] {
        if flags & text != 0 {
            let len = input.iter().position(|&byte| byte == 0).ok_or(UNDECODABLE)?;
            take(input, len + 1)?;
        }
    }
    if flags & HAS_HEADER_CRC != 0 {
        let crc = crc_fast::crc32_iso_hdlc(&whole[..whole.len() - input.len()]);
        check(u16::from_le_bytes(take_array(input)?) == crc as u16)?;
    }
    Ok(())
}
