//! Kafka's compression codecs, as an encoder and as decoders that yield a bounded piece at each step.

mod gzip;
mod lz4;
mod snappy;
mod zstd;

use std::io::{self, Write};

use crate::BatchError;

/// How a batch's records are compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
    /// No valid batch has this.
    Unknown(u8),
}

impl Compression {
    #[inline]
    pub(crate) fn from_id(id: u8) -> Self {
        match id {
            0 => Self::None,
            1 => Self::Gzip,
            2 => Self::Snappy,
            3 => Self::Lz4,
            4 => Self::Zstd,
            _ => Self::Unknown(id),
        }
    }

    pub(crate) fn id(self) -> u8 {
        match self {
            Self::None => 0,
            Self::Gzip => 1,
            Self::Snappy => 2,
            Self::Lz4 => 3,
            Self::Zstd => 4,
            Self::Unknown(id) => id,
        }
    }
}

/// Appends `plain`, compressed at Kafka's default level and in a form that every client reads.
pub(crate) fn compress(codec: Compression, plain: &[u8], mut out: Vec<u8>) -> Vec<u8> {
    let mut encode = || -> io::Result<()> {
        match codec {
            Compression::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(&mut out, flate2::Compression::default());
                encoder.write_all(plain)?;
                encoder.try_finish()
            }
            Compression::Snappy => out.write_all(&snap::raw::Encoder::new().compress_vec(plain)?),
            Compression::Lz4 => {
                let frame = lz4_flex::frame::FrameInfo::new().block_size(lz4_flex::frame::BlockSize::Max64KB);
                let mut encoder = lz4_flex::frame::FrameEncoder::with_frame_info(frame, &mut out);
                encoder.write_all(plain)?;
                Ok(encoder.try_finish()?)
            }
            Compression::Zstd => {
                out.write_all(&::zstd::bulk::compress(plain, ::zstd::DEFAULT_COMPRESSION_LEVEL)?)
            }
            Compression::None | Compression::Unknown(_) => panic!("{codec:?} is no codec"),
        }
    };
    encode().expect("a batch compresses into memory");
    out
}

/// What a streaming codec decompresses in one step.
const STEP_BYTES: usize = 64 << 10;

/// The most memory that a window or a context may keep between batches.
const KEPT_BYTES: usize = 12 << 20;

const UNDECODABLE: BatchError = BatchError::Invalid("its records cannot be decompressed");

pub(crate) enum Decoder<'a> {
    Gzip(gzip::Decoder<'a>),
    Snappy(snappy::Decoder<'a>),
    Lz4(lz4::Decoder<'a>),
    Zstd(zstd::Decoder<'a>),
}

impl<'a> Decoder<'a> {
    pub fn new(codec: Compression, input: &'a [u8]) -> Result<Self, BatchError> {
        match codec {
            Compression::Gzip => Ok(Self::Gzip(gzip::Decoder::new(input))),
            Compression::Snappy => Ok(Self::Snappy(snappy::Decoder::new(input))),
            Compression::Lz4 => lz4::Decoder::new(input).map(Self::Lz4),
            Compression::Zstd => Ok(Self::Zstd(zstd::Decoder::new(input))),
            Compression::Unknown(id) => Err(BatchError::UnsupportedCompression(id)),
            Compression::None => unreachable!("uncompressed records are read in place"),
        }
    }

    /// Adds the next piece to `window`. Returns false once the input has ended as its format requires.
    /// A piece known beforehand to be larger than `allowance` is an error.
    pub fn decode(
        &mut self,
        contexts: &mut Contexts,
        window: &mut Window,
        allowance: usize,
    ) -> Result<bool, BatchError> {
        match self {
            Self::Gzip(decoder) => decoder.decode(contexts.gzip.get_or_insert_with(gzip::context), window),
            Self::Snappy(decoder) => decoder.decode(window, allowance),
            Self::Lz4(decoder) => decoder.decode(window),
            Self::Zstd(decoder) => decoder.decode(contexts.zstd.get_or_insert_with(zstd::context), window),
        }
    }
}

/// The codecs' state that is worth keeping from one batch to the next.
#[derive(Default)]
pub(crate) struct Contexts {
    gzip: Option<gzip::Context>,
    zstd: Option<zstd::Context>,
}

impl Contexts {
    pub fn recycle(mut self) -> Self {
        self.zstd.take_if(|context| context.sizeof() > KEPT_BYTES);
        self
    }
}

/// Decompressed bytes. The room behind them stays initialized, so that it is zeroed only once.
#[derive(Default)]
pub(crate) struct Window {
    bytes: Vec<u8>,
    filled: usize,
}

impl Window {
    #[inline]
    pub fn filled(&self) -> &[u8] {
        &self.bytes[..self.filled]
    }

    /// Forgets the first `len` bytes.
    pub fn discard(&mut self, len: usize) {
        if len > 0 {
            self.bytes.copy_within(len..self.filled, 0);
            self.filled -= len;
        }
    }

    pub fn recycle(self) -> Self {
        if self.bytes.capacity() > KEPT_BYTES { Self::default() } else { Self { filled: 0, ..self } }
    }

    /// Lets `write` fill some of `room` further bytes and say how many. Returns those.
    fn fill(
        &mut self,
        room: usize,
        write: impl FnOnce(&mut [u8]) -> Option<usize>,
    ) -> Result<&[u8], BatchError> {
        let start = self.filled;
        if self.bytes.len() < start + room {
            self.bytes.resize(start + room, 0);
        }
        self.filled += write(&mut self.bytes[start..start + room]).ok_or(UNDECODABLE)?;
        Ok(&self.bytes[start..self.filled])
    }
}

/// Takes `len` bytes off the front of `input`.
fn take<'a>(input: &mut &'a [u8], len: usize) -> Result<&'a [u8], BatchError> {
    input.split_off(..len).ok_or(UNDECODABLE)
}

fn take_array<const N: usize>(input: &mut &[u8]) -> Result<[u8; N], BatchError> {
    let (array, rest) = input.split_first_chunk().ok_or(UNDECODABLE)?;
    *input = rest;
    Ok(*array)
}

fn check(holds: bool) -> Result<(), BatchError> {
    if holds { Ok(()) } else { Err(UNDECODABLE) }
}
