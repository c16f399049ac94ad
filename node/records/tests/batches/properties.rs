//! What holds for any batch. A failure prints its smallest input and its seed.

use bytes::BytesMut;
use loglane_records::*;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::encoding::{Codec, Raw, Rec, encode_all, read_back};

const CODECS: [Compression; 5] =
    [Compression::None, Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd];

/// Mostly short, and now and then longer than a decoder's step.
fn field() -> impl Strategy<Value = Option<Vec<u8>>> {
    let long = (vec(any::<u8>(), 1..9), 0..20_000usize).prop_map(|(pattern, times)| pattern.repeat(times));
    option::of(prop_oneof![20 => vec(any::<u8>(), 0..200), 1 => long])
}

fn records() -> impl Strategy<Value = Vec<Rec>> {
    let timestamp = prop_oneof![0..50i64, any::<i64>()];
    let headers = vec((vec(any::<u8>(), 0..9).prop_map(Some), field()), 0..3);
    let record = (timestamp, field(), field(), headers);
    vec(record.prop_map(|(timestamp, key, value, headers)| Rec { timestamp, key, value, headers }), 1..8)
}

fn numbered(records: &[Rec], base: i64) -> Vec<(i64, Rec)> {
    (base..).zip(records.iter().cloned()).collect()
}

fn mutate(mut bytes: Vec<u8>, edits: &[(Index, u8)]) -> Vec<u8> {
    for &(at, byte) in edits {
        *at.get_mut(&mut bytes) = byte;
    }
    bytes
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn what_is_stored_reads_back(records in records(), codec in select(&Codec::ALL), base in 0..1i64 << 40) {
        let mut out = BytesMut::from(&b"earlier"[..]);
        Raw::of(codec, &records).validate().unwrap().write_to(&mut out, Offset(base), LeaderEpoch(3));
        let batch = Batch::parse(&out[7..]).unwrap();
        prop_assert!(batch.crc_matches());
        prop_assert_eq!(read_back(batch).unwrap(), numbered(&records, base));
    }

    #[test]
    fn search_by_time_finds_the_first_match(records in records(), codec in select(&Codec::ALL), time in 0..60i64) {
        let first = records.iter().zip(0..).find(|(record, _)| record.timestamp >= time);
        let expected = first.map(|(record, at)| TimedOffset { offset: Offset(at), timestamp: record.timestamp });
        let bytes = Raw::of(codec, &records).bytes();
        prop_assert_eq!(Batch::parse(&bytes).unwrap().first_at_or_after(time, Offset(0)).unwrap(), expected);
    }

    #[test]
    fn built_batch_is_valid_and_reads_back(records in records(), codec in select(&CODECS)) {
        let mut builder = BatchBuilder::new();
        for record in &records {
            let headers = record.headers.iter().map(|(key, value)| (key.as_deref().unwrap(), value.as_deref()));
            builder.push_with_headers(record.timestamp, record.key.as_deref(), record.value.as_deref(), headers);
        }
        let built = builder.finish_compressed(codec);
        let stamped = restamp(Batch::parse(&built).unwrap(), ProducerId(7), ProducerEpoch(1), 3);
        let checked = validate(stamped, &Limits::default()).unwrap();
        let batch = checked.batch();
        prop_assert_eq!((batch.max_timestamp(), batch.compression()), (checked.max_timestamp(), codec));
        prop_assert_eq!((batch.producer_id(), batch.base_sequence()), (ProducerId(7), 3));
        prop_assert_eq!(read_back(batch).unwrap(), numbered(&records, 0));
    }

    #[test]
    fn recompressed_batch_reads_back(records in records(), from in select(&Codec::ALL), to in select(&CODECS)) {
        let sent = Raw::of(from, &records).validate().unwrap();
        prop_assert!(sent.clone().recompress(to, HEADER_BYTES).is_err());
        let stored = validate(sent.recompress(to, usize::MAX).unwrap().into_bytes(), &Limits::default()).unwrap();
        prop_assert_eq!(stored.batch().compression(), to);
        prop_assert_eq!(read_back(stored.batch()).unwrap(), numbered(&records, 0));
    }

    #[test]
    fn retained_records_keep_their_offsets(records in records(), codec in select(&Codec::ALL), mask: u8) {
        let bytes = Raw { base_offset: 40, producer_id: 9, ..Raw::of(codec, &records) }.bytes();
        let whole = Batch::parse(&bytes).unwrap();
        let is_kept = |offset: i64| mask >> (offset - 40) & 1 == 1;
        let left = match whole.retain(|record| is_kept(record.offset.0)).unwrap() {
            Retained::All => bytes.clone(),
            Retained::Some(left) => left,
            Retained::None => whole.emptied(),
        };
        let left = Batch::parse(&left).unwrap();
        let mut expected = numbered(&records, 40);
        expected.retain(|(offset, _)| is_kept(*offset));
        prop_assert_eq!(read_back(left).unwrap(), expected);
        prop_assert!(left.crc_matches());
        prop_assert_eq!((left.last_offset(), left.producer_id()), (whole.last_offset(), ProducerId(9)));
    }

    /// The damage is under a good CRC, so it reaches the decoders and the record parser.
    #[test]
    fn damaged_batch_is_refused_or_readable(
        records in records(),
        codec in select(&Codec::ALL),
        before_compression in vec(any::<(Index, u8)>(), 0..3),
        after_compression in vec(any::<(Index, u8)>(), 0..3),
    ) {
        let plain = mutate(encode_all(&records), &before_compression);
        let raw = Raw::around(codec, records.len() as i32, mutate(codec.compress(&plain), &after_compression));
        let readable = read_back(Batch::parse(&raw.bytes()).unwrap()).map(|read| read.len());
        prop_assert!(raw.validate().is_err() || readable == Ok(records.len()));
    }

    #[test]
    fn damaged_header_never_panics(codec in select(&Codec::ALL), edits in vec(any::<(Index, u8)>(), 1..30)) {
        let bytes = mutate(Raw::of(codec, &[Rec::at(1), Rec::at(2)]).bytes().to_vec(), &edits);
        let accepted = validate(bytes.clone().into(), &Limits::default()).is_ok();
        let readable = Batch::parse(&bytes).and_then(read_back);
        prop_assert!(!accepted || readable.is_ok());
    }
}
