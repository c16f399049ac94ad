//! From stored batches to what is delivered, a bounded amount at a time.

use std::ops::ControlFlow;

use bytes::{BufMut, Bytes, BytesMut};
use loglane_records::{Batch, Compression};

use super::Record;
use super::track::Load;

/// No more than a record and a header take in a message, besides their bytes.
const RECORD_OVERHEAD: usize = 40;
const HEADER_OVERHEAD: usize = 16;
/// A batch is left half decoded only beyond this weight, since going on means decoding it again from its start.
const MAX_WEIGHT: usize = 8 << 20;
const ARENA_BYTES: usize = 256 << 10;

/// The smallest thing that is delivered.
pub(super) struct Item {
    pub load: Load,
    /// The offset that follows it.
    pub next: i64,
    pub content: Content,
}

pub(super) enum Content {
    Record(Record),
    Batch(Bytes),
    /// Offsets without a record for the client.
    Gap,
    /// A record that the client cannot take. It is not kept, as its headers alone could fill the memory.
    Oversized,
    /// A batch that cannot be decoded. Nothing follows it.
    Garbled,
}

impl Item {
    /// About how much memory it holds.
    pub fn weight(&self) -> usize {
        let headers = if let Content::Record(record) = &self.content { record.headers.len() } else { 0 };
        self.load.bytes + size_of::<Self>() + headers * size_of::<(String, Bytes)>()
    }
}

/// Whether decoding it could hold the runtime's thread up.
pub(super) fn is_slow(batch: &[u8]) -> bool {
    batch.len() > MAX_WEIGHT / 4 || Batch::parse(batch).is_ok_and(|it| it.compression() != Compression::None)
}

pub(super) struct Decoder {
    is_raw: bool,
    max_record_bytes: usize,
    /// It starts on no batch once what it has decoded weighs this much.
    enough: usize,
    weight: usize,
    /// Holds what comes out of a decompressor, so that a record costs no allocation.
    arena: BytesMut,
}

impl Decoder {
    pub fn new(is_raw: bool, max_record_bytes: usize, enough: usize) -> Self {
        Self { is_raw, max_record_bytes, enough, weight: 0, arena: BytesMut::new() }
    }

    pub fn has_enough(&self) -> bool {
        self.weight >= self.enough
    }

    /// Decodes consecutive batches of one partition from the offset `from` on.
    pub fn decode(&mut self, batches: &[Bytes], mut from: i64) -> Vec<Item> {
        let mut items = Vec::new();
        for bytes in batches {
            if self.has_enough() {
                break;
            }
            let garbled = Item { load: Load::default(), next: from, content: Content::Garbled };
            let Some(is_whole) = self.decode_batch(bytes, from, &mut items) else {
                items.push(garbled);
                break;
            };
            from = items.last().filter(|_| is_whole).map_or(from, |item| item.next);
        }
        items
    }

    /// Says whether it came to the batch's end, or `None` if the batch is garbled.
    fn decode_batch(&mut self, bytes: &Bytes, from: i64, items: &mut Vec<Item>) -> Option<bool> {
        let batch = Batch::parse(bytes).ok()?;
        let (next, count) = (batch.last_offset().0 + 1, usize::try_from(batch.record_count()).ok()?);
        let has_records = count > 0 && !batch.is_control();
        if has_records && self.is_raw {
            let load = Load { records: count, bytes: bytes.len() + HEADER_OVERHEAD };
            self.push(items, Item { load, next, content: Content::Batch(bytes.clone()) });
            return Some(true);
        }
        if has_records {
            items.reserve(count.min(MAX_WEIGHT / size_of::<Item>()));
            let stored = (batch.compression() == Compression::None).then_some(bytes);
            let cut = batch.for_each_record(|record| {
                if record.offset.0 >= from {
                    let item = self.keep(record, stored);
                    self.push(items, item);
                }
                if self.weight < MAX_WEIGHT { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            });
            if cut.ok()?.is_some() {
                return Some(false);
            }
        }
        if items.last().is_none_or(|item| item.next < next) {
            self.push(items, Item { load: Load::default(), next, content: Content::Gap });
        }
        Some(true)
    }

    fn push(&mut self, items: &mut Vec<Item>, item: Item) {
        self.weight += item.weight();
        items.push(item);
    }

    /// `stored` is the record's batch, if its bytes lie there as they are.
    fn keep(&mut self, record: loglane_records::Record<'_>, stored: Option<&Bytes>) -> Item {
        let (offset, timestamp) = (record.offset.0, record.timestamp);
        let at_least = record.encoded_len() + HEADER_OVERHEAD * record.headers.len();
        if at_least > self.max_record_bytes {
            return Item {
                load: Load { records: 1, bytes: at_least },
                next: offset + 1,
                content: Content::Oversized,
            };
        }
        let mut bytes = RECORD_OVERHEAD;
        let mut keep = |field: &[u8]| {
            bytes += field.len();
            if let Some(batch) = stored {
                return batch.slice_ref(field);
            }
            if self.arena.capacity() < field.len() {
                // Small at first: a few records must not keep a large block alive.
                self.arena = BytesMut::with_capacity(field.len().max(self.weight.min(ARENA_BYTES)));
            }
            self.arena.put_slice(field);
            self.arena.split().freeze()
        };
        let (key, value) = (record.key.map(&mut keep), record.value.map(&mut keep));
        let header = |(key, value): (&[u8], Option<&[u8]>)| {
            (String::from_utf8_lossy(key).into_owned(), value.map(&mut keep))
        };
        let headers: Vec<_> = record.headers.map(header).collect();
        bytes += headers.iter().map(|(key, _)| key.len() + HEADER_OVERHEAD).sum::<usize>();
        let content = Content::Record(Record { offset, timestamp, key, value, headers });
        Item { load: Load { records: 1, bytes }, next: offset + 1, content }
    }
}

#[cfg(test)]
mod tests {
    use loglane_records::{BatchBuilder, Retained};

    use super::*;

    fn batch(codec: Compression, count: usize, value: &[u8]) -> Bytes {
        let mut builder = BatchBuilder::new();
        (0..count).for_each(|_| _ = builder.push(0, Some(b"k"), Some(value)));
        builder.finish_compressed(codec)
    }

    /// Each item's count of records, and the offset that follows it.
    fn outline(items: &[Item]) -> Vec<(usize, i64)> {
        items.iter().map(|item| (item.load.records, item.next)).collect()
    }

    #[test]
    fn gap_at_the_end_of_a_compacted_batch_still_moves_the_position() {
        let whole = batch(Compression::Gzip, 6, b"v");
        let retained = Batch::parse(&whole).unwrap().retain(|record| [1, 3].contains(&record.offset.0));
        let Ok(Retained::Some(compacted)) = retained else { panic!("some records stay") };
        let decode =
            |from| outline(&Decoder::new(false, 4096, 4096).decode(std::slice::from_ref(&compacted), from));
        assert_eq!(decode(0), [(1, 2), (1, 4), (0, 6)]);
        assert_eq!(decode(4), [(0, 6)]);
    }

    #[test]
    fn batch_that_expands_far_is_decoded_in_parts() {
        let batches = [batch(Compression::Zstd, 12, &vec![0; 1 << 20])];
        let decode = |from| Decoder::new(false, 4 << 20, 1).decode(&batches, from);
        assert_eq!(outline(&decode(0)), Vec::from_iter((1..=8).map(|next| (1, next))));
        assert_eq!(outline(&decode(8)), Vec::from_iter((9..=12).map(|next| (1, next))));
    }

    #[test]
    fn garbled_batch_ends_the_items() {
        let mut garbled = batch(Compression::Lz4, 3, b"v").to_vec();
        garbled[loglane_records::HEADER_BYTES..].fill(0xff);
        let items =
            Decoder::new(false, 4096, 4096).decode(&[garbled.into(), batch(Compression::None, 1, b"v")], 0);
        assert!(matches!(items[..], [Item { content: Content::Garbled, .. }]));
    }
}
