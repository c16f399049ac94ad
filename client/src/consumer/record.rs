//! A record as it is read, and how records come out of raw batches.

use std::collections::VecDeque;
use std::fmt;
use std::ops::ControlFlow;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use loglane_records::{Batch, BatchError};

use crate::{Decode, Error, Result, TopicPartition};

/// Batches are decoded until their records take about this much memory.
const SHEET_BYTES: usize = 128 << 10;

/// One record. Clones are cheap, and keep the records that were decoded with it in memory.
#[derive(Clone)]
pub struct Record {
    sheet: Arc<Sheet>,
    index: usize,
}

/// Records that were decoded together, in three allocations.
pub(super) struct Sheet {
    origin: Origin,
    entries: Vec<Entry>,
    headers: Vec<(Span, Span)>,
    bytes: Vec<u8>,
}

#[derive(Clone)]
pub(super) struct Origin {
    pub partition: TopicPartition,
    pub epoch: i64,
    /// Names one unbroken reading of the partition by this consumer.
    pub reading: u64,
    pub high_watermark: i64,
}

struct Entry {
    offset: i64,
    timestamp: i64,
    key: Span,
    value: Span,
    headers: (u32, u32),
}

/// The start and end of some of a sheet's bytes, or null.
type Span = Option<(u32, u32)>;

impl Record {
    /// The topic's name.
    pub fn topic(&self) -> &str {
        &self.origin().partition.topic
    }

    /// The partition's number.
    pub fn partition(&self) -> i32 {
        self.origin().partition.partition
    }

    /// The topic and partition together.
    pub fn topic_partition(&self) -> &TopicPartition {
        &self.origin().partition
    }

    /// The record's place in its partition.
    #[inline]
    pub fn offset(&self) -> i64 {
        self.entry().offset
    }

    /// In milliseconds since 1970.
    pub fn timestamp(&self) -> i64 {
        self.entry().timestamp
    }

    /// The [ownership epoch](crate::Claim::epoch) under which the record was read.
    pub fn epoch(&self) -> i64 {
        self.origin().epoch
    }

    /// The end of the partition when the record was read.
    pub fn high_watermark(&self) -> i64 {
        self.origin().high_watermark
    }

    /// `None` is null, which differs from empty.
    #[inline]
    pub fn key(&self) -> Option<&[u8]> {
        self.sheet.get(self.entry().key)
    }

    /// `None` is null: in a compacted topic, a tombstone.
    #[inline]
    pub fn value(&self) -> Option<&[u8]> {
        self.sheet.get(self.entry().value)
    }

    /// The key as text, as [`Json`](crate::Json), or as anything else that is [`Decode`].
    pub fn key_as<'a, T: Decode<'a>>(&'a self) -> Result<T> {
        self.decode("key", self.key())
    }

    /// The value as text, as [`Json`](crate::Json), or as anything else that is [`Decode`].
    pub fn value_as<'a, T: Decode<'a>>(&'a self) -> Result<T> {
        self.decode("value", self.value())
    }

    /// Names and values, in order and with repeats. A Kafka producer can write a name that is not UTF-8.
    pub fn headers(&self) -> impl ExactSizeIterator<Item = (&[u8], Option<&[u8]>)> {
        let (start, end) = self.entry().headers;
        let headers = self.sheet.headers[start as usize..end as usize].iter();
        headers.map(|&(name, value)| (self.sheet.get(name).unwrap_or_default(), self.sheet.get(value)))
    }

    /// The value of the last header with this name, unless it is null.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers().filter(|(found, _)| *found == name.as_bytes()).last()?.1
    }

    fn decode<'a, T: Decode<'a>>(&self, what: &str, bytes: Option<&'a [u8]>) -> Result<T> {
        T::decode(bytes).map_err(|why| {
            Error::codec(format!("the {what} cannot be decoded: {why}"))
                .at(self.topic_partition().clone(), self.offset())
        })
    }

    #[inline]
    pub(super) fn origin(&self) -> &Origin {
        &self.sheet.origin
    }

    #[inline]
    fn entry(&self) -> &Entry {
        &self.sheet.entries[self.index]
    }
}

impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = |bytes: Option<&[u8]>| bytes.map(Bytes::copy_from_slice);
        f.debug_struct("Record")
            .field("topic", &self.topic())
            .field("partition", &self.partition())
            .field("offset", &self.offset())
            .field("key", &text(self.key()))
            .field("value", &text(self.value()))
            .finish_non_exhaustive()
    }
}

impl Sheet {
    /// Takes batches off the front of `pieces`, and gives their records from offset `from` on. A damaged
    /// batch is an error only once all records before it have been given.
    pub fn decode(
        origin: Origin,
        pieces: &mut VecDeque<Bytes>,
        from: i64,
    ) -> Result<impl Iterator<Item = Record> + use<>, BatchError> {
        let bytes =
            Vec::with_capacity(pieces.iter().take(16).map(Bytes::len).sum::<usize>().min(2 * SHEET_BYTES));
        let mut sheet = Self { origin, entries: Vec::new(), headers: Vec::new(), bytes };
        while let Some(piece) = pieces.front_mut()
            && sheet.bytes.len() + sheet.entries.len() * size_of::<Entry>() + size_of_val(&*sheet.headers)
                < SHEET_BYTES
        {
            let good = sheet.entries.len();
            match sheet.add(piece, from) {
                Ok(len) if len < piece.len() => piece.advance(len),
                Ok(_) => drop(pieces.pop_front()),
                Err(error) if good == 0 => return Err(error),
                Err(_) => {
                    sheet.entries.truncate(good);
                    break;
                }
            }
        }
        let sheet = Arc::new(sheet);
        Ok((0..sheet.entries.len()).map(move |index| Record { sheet: sheet.clone(), index }))
    }

    /// Adds the first batch of `piece`, and gives its length.
    fn add(&mut self, piece: &[u8], from: i64) -> Result<usize, BatchError> {
        let batch = Batch::parse(piece)?;
        if !batch.crc_matches() {
            return Err(BatchError::Corrupt("it does not match its checksum"));
        }
        if !batch.is_control() && batch.last_offset().0 >= from {
            batch.for_each_record(|record| {
                if record.offset.0 >= from {
                    let (key, value, first) =
                        (self.keep(record.key), self.keep(record.value), self.headers.len() as u32);
                    for (name, value) in record.headers {
                        let header = (self.keep(Some(name)), self.keep(value));
                        self.headers.push(header);
                    }
                    let headers = (first, self.headers.len() as u32);
                    self.entries.push(Entry {
                        offset: record.offset.0,
                        timestamp: record.timestamp,
                        key,
                        value,
                        headers,
                    });
                }
                ControlFlow::<()>::Continue(())
            })?;
        }
        Ok(batch.bytes().len())
    }

    #[inline]
    fn keep(&mut self, bytes: Option<&[u8]>) -> Span {
        let start = self.bytes.len() as u32;
        self.bytes.extend_from_slice(bytes?);
        Some((start, self.bytes.len() as u32))
    }

    #[inline]
    fn get(&self, span: Span) -> Option<&[u8]> {
        span.map(|(start, end)| &self.bytes[start as usize..end as usize])
    }
}
