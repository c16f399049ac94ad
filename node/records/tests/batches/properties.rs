//! What holds for any batch. A failure prints its smallest input and its seed.

use bytes::BytesMut;
use loglane_records::*;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::encoding::{Codec, Raw, Rec, encode_all, read_back};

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

fn without_headers(records: &[Rec], base: i64) -> Vec<(i64, Rec)> {
    (base..).zip(records.iter().map(|record| Rec { headers: Vec::new(), ..record.clone() })).collect()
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
        prop_assert_eq!(read_back(batch).unwrap(), without_headers(&records, base));
    }

    #[test]
    fn search_by_time_finds_the_first_match(records in records(), codec in select(&Codec::ALL), time in 0..60i64) {
        let first = records.iter().zip(0..).find(|(record, _)| record.timestamp >= time);
        let expected = first.map(|(record, at)| TimedOffset { offset: Offset(at), timestamp: record.timestamp });
        let bytes = Raw::of(codec, &records).bytes();
        prop_assert_eq!(Batch::parse(&bytes).unwrap().first_at_or_after(time).unwrap(), expected);
    }

    #[test]
    fn built_batch_is_valid_and_reads_back(records in records()) {
        let mut builder = BatchBuilder::new();
        for record in &records {
            builder.push(record.timestamp, record.key.as_deref(), record.value.as_deref());
        }
        let built = builder.finish();
        let checked = validate(built.clone().into_bytes(), &Limits::default()).unwrap();
        prop_assert_eq!(built.batch().max_timestamp(), checked.max_timestamp());
        prop_assert_eq!(read_back(built.batch()).unwrap(), without_headers(&records, 0));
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
