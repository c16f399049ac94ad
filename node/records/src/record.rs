//! The records inside a batch.

use std::ops::{ControlFlow, Range};

use crate::source::{Decompressed, Plain, Source};
use crate::{Batch, BatchError, Compression, MAX_DECOMPRESSED_BYTES, Offset};

/// One record, borrowed from its batch or from the decompressor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub offset: Offset,
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Headers<'a>,
    /// The record as its batch holds it, before compression.
    pub(crate) encoded: &'a [u8],
}

impl Record<'_> {
    /// Its size in a batch without compression.
    pub fn encoded_len(&self) -> usize {
        self.encoded.len()
    }
}

/// A record's headers as keys and values, in order and with repeats.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Headers<'a> {
    count: usize,
    /// Checked when the record was read.
    encoded: &'a [u8],
}

impl<'a> Iterator for Headers<'a> {
    type Item = (&'a [u8], Option<&'a [u8]>);

    fn next(&mut self) -> Option<Self::Item> {
        self.count = self.count.checked_sub(1)?;
        let (encoded, mut source) = (self.encoded, Plain::new(self.encoded));
        let mut field = || read_field(&mut source, encoded.len()).ok().flatten().map(|at| &encoded[at]);
        let header = (field()?, field());
        self.encoded = &encoded[source.position()..];
        Some(header)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.count, Some(self.count))
    }
}

impl ExactSizeIterator for Headers<'_> {}

/// The answer to a search by time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimedOffset {
    pub offset: Offset,
    pub timestamp: i64,
}

/// A record without its bytes. The ranges are positions in its [`Source`].
pub(crate) struct Outline {
    pub offset_delta: i32,
    /// As the producer gave it.
    pub timestamp: i64,
    pub key: Option<Range<usize>>,
    value: Option<Range<usize>>,
    header_count: usize,
    headers_from: usize,
    whole: Range<usize>,
}

impl Batch<'_> {
    /// Visits the records in order until `visit` breaks, and returns what it broke with. Of a compressed
    /// batch it holds about one record in memory at a time.
    pub fn for_each_record<B>(
        &self,
        mut visit: impl FnMut(Record<'_>) -> ControlFlow<B>,
    ) -> Result<Option<B>, BatchError> {
        let mut allowance = MAX_DECOMPRESSED_BYTES;
        self.walk(&mut allowance, true, |outline, source| {
            let TimedOffset { offset, timestamp } = self.place(&outline);
            let (key, value) = (outline.key.map(|at| source.get(at)), outline.value.map(|at| source.get(at)));
            let encoded = source.get(outline.headers_from..outline.whole.end);
            let headers = Headers { count: outline.header_count, encoded };
            visit(Record { offset, timestamp, key, value, headers, encoded: source.get(outline.whole) })
        })
    }

    /// The value of a header of the first record. `None` also for a batch that is compressed, which would cost
    /// too much to look into, or malformed.
    pub fn first_header(&self, name: &str) -> Option<Vec<u8>> {
        if self.compression() != Compression::None {
            return None;
        }
        let found = self.for_each_record(|mut record| {
            let header = record.headers.find(|(key, _)| *key == name.as_bytes());
            ControlFlow::Break(header.and_then(|(_, value)| value).map(Vec::from))
        });
        found.ok()??
    }

    /// The first record from offset `from` on whose timestamp is `timestamp` or later.
    pub fn first_at_or_after(&self, timestamp: i64, from: Offset) -> Result<Option<TimedOffset>, BatchError> {
        let mut allowance = MAX_DECOMPRESSED_BYTES;
        self.skim(&mut allowance, |outline| match self.place(&outline) {
            found if found.timestamp >= timestamp && found.offset >= from => ControlFlow::Break(found),
            _ => ControlFlow::Continue(()),
        })
    }

    /// Visits the records' outlines, in memory that does not depend on their size.
    pub(crate) fn skim<B>(
        &self,
        allowance: &mut usize,
        mut visit: impl FnMut(Outline) -> ControlFlow<B>,
    ) -> Result<Option<B>, BatchError> {
        self.walk(allowance, false, |outline, _| visit(outline))
    }

    fn place(&self, outline: &Outline) -> TimedOffset {
        TimedOffset {
            offset: Offset(self.base_offset().0.wrapping_add(outline.offset_delta.into())),
            timestamp: if self.has_append_time() { self.max_timestamp() } else { outline.timestamp },
        }
    }

    fn walk<B>(
        &self,
        allowance: &mut usize,
        keep_bytes: bool,
        visit: impl FnMut(Outline, &dyn Source) -> ControlFlow<B>,
    ) -> Result<Option<B>, BatchError> {
        match self.compression() {
            Compression::None => self.walk_source(Plain::new(self.body()), visit),
            codec => self.walk_source(Decompressed::new(codec, self.body(), allowance, keep_bytes)?, visit),
        }
    }

    fn walk_source<B>(
        &self,
        mut source: impl Source,
        mut visit: impl FnMut(Outline, &dyn Source) -> ControlFlow<B>,
    ) -> Result<Option<B>, BatchError> {
        let base_timestamp = self.base_timestamp();
        for _ in 0..self.record_count() {
            source.start_record();
            let outline = read_record(&mut source, base_timestamp)?;
            if let ControlFlow::Break(found) = visit(outline, &source) {
                return Ok(Some(found));
            }
        }
        if source.is_at_end()? { Ok(None) } else { Err(BatchError::Invalid("bytes follow its last record")) }
    }
}

#[inline]
fn read_record(source: &mut impl Source, base_timestamp: i64) -> Result<Outline, BatchError> {
    let start = source.position();
    let length = read_count(source)?;
    let end = source.position() + length;
    let _attributes = source.byte()?;
    let timestamp = base_timestamp.wrapping_add(read_varint::<10>(source)?);
    let offset_delta = read_int(source)?;
    let key = read_field(source, end)?;
    let value = read_field(source, end)?;
    let (header_count, headers_from) = (read_count(source)?, source.position());
    for _ in 0..header_count {
        read_field(source, end)?.ok_or(BatchError::Invalid("a record's header has no key"))?;
        read_field(source, end)?;
    }
    if source.position() != end {
        return Err(WRONG_LENGTH);
    }
    Ok(Outline { offset_delta, timestamp, key, value, header_count, headers_from, whole: start..end })
}

const WRONG_LENGTH: BatchError = BatchError::Invalid("a record's fields do not add up to its length");

/// Skips bytes that follow their length, which is -1 for null, and says where they lie.
#[inline]
fn read_field(source: &mut impl Source, record_end: usize) -> Result<Option<Range<usize>>, BatchError> {
    let len = match read_int(source)? {
        -1 => return Ok(None),
        len => usize::try_from(len).map_err(|_| WRONG_LENGTH)?,
    };
    let at = source.position();
    if at + len > record_end {
        return Err(WRONG_LENGTH);
    }
    source.skip(len)?;
    Ok(Some(at..at + len))
}

#[inline]
fn read_count(source: &mut impl Source) -> Result<usize, BatchError> {
    usize::try_from(read_int(source)?).map_err(|_| BatchError::Invalid("a record has a negative length"))
}

const LONG_VARINT: BatchError = BatchError::Invalid("a record has an overlong varint");

#[inline]
fn read_int(source: &mut impl Source) -> Result<i32, BatchError> {
    i32::try_from(read_varint::<5>(source)?).map_err(|_| LONG_VARINT)
}

#[inline]
fn read_varint<const MAX_BYTES: u32>(source: &mut impl Source) -> Result<i64, BatchError> {
    let mut zigzag = 0u64;
    for place in 0..MAX_BYTES {
        let byte = source.byte()?;
        zigzag |= u64::from(byte & 0x7f) << (7 * place);
        if byte < 0x80 {
            return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        }
    }
    Err(LONG_VARINT)
}
