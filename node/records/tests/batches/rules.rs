//! One story for each rule of validation.

use bytes::{Bytes, BytesMut};
use loglane_records::*;

use crate::encoding::{Codec, Raw, Rec, assert_invalid, read_back, varint};

fn three() -> Raw {
    Raw::of(Codec::None, &[Rec::at(20), Rec::at(30), Rec::at(10)])
}

fn refusal(bytes: impl Into<Bytes>, limits: &Limits) -> BatchError {
    validate(bytes.into(), limits).unwrap_err()
}

fn stored(raw: &Raw, limits: &Limits) -> BytesMut {
    let mut out = BytesMut::new();
    validate(raw.bytes(), limits).unwrap().write_to(&mut out, Offset(100), LeaderEpoch(7));
    assert!(Batch::parse(&out).unwrap().crc_matches());
    out
}

fn timestamps(stored: &[u8]) -> Vec<i64> {
    read_back(Batch::parse(stored).unwrap()).unwrap().iter().map(|(_, record)| record.timestamp).collect()
}

#[test]
fn stored_batch_has_its_offset_its_epoch_and_its_true_max_timestamp() {
    for claimed in [30, -1, 99] {
        let out = stored(&Raw { max_timestamp: claimed, ..three() }, &Limits::default());
        let batch = Batch::parse(&out).unwrap();
        assert_eq!((batch.base_offset(), batch.last_offset()), (Offset(100), Offset(102)));
        assert_eq!((batch.leader_epoch(), batch.max_timestamp()), (LeaderEpoch(7), 30));
    }
}

#[test]
fn append_time_replaces_the_producers_timestamps_whatever_they_are() {
    let limits = Limits { append_time: Some(500), timestamps: 0..=0, ..Limits::default() };
    assert_eq!(timestamps(&stored(&three(), &limits)), [500; 3]);
}

#[test]
fn producer_cannot_claim_an_append_time() {
    let claim = Raw { attributes: 0x08, ..three() };
    assert_eq!(timestamps(&stored(&claim, &Limits::default())), [20, 30, 10]);
    let limits = Limits { append_time: Some(500), ..Limits::default() };
    assert!(matches!(refusal(claim.bytes(), &limits), BatchError::InvalidTimestamp { .. }));
}

#[test]
fn timestamp_outside_the_range_names_its_record_and_a_missing_one_passes() {
    let limits = Limits { timestamps: 15..=30, ..Limits::default() };
    assert_eq!(
        refusal(three().bytes(), &limits),
        BatchError::InvalidTimestamp { index: 2, timestamp: 10, others: [].into() }
    );
    assert!(validate(Raw::of(Codec::None, &[Rec::at(NO_TIMESTAMP)]).bytes(), &limits).is_ok());
}

#[test]
fn compacted_topic_needs_keys_though_they_may_be_empty() {
    let limits = Limits { requires_key: true, ..Limits::default() };
    let records = [Rec { key: Some(Vec::new()), ..Rec::at(1) }, Rec { key: None, ..Rec::at(1) }];
    for codec in Codec::ALL {
        assert_eq!(refusal(Raw::of(codec, &records).bytes(), &limits).record_index(), Some(1));
    }
}

#[test]
fn every_record_at_fault_is_named_unless_compression_hides_a_multitude() {
    let limits = Limits { requires_key: true, ..Limits::default() };
    let records: Vec<_> = (0..5000).map(|_| Rec { key: None, ..Rec::at(1) }).collect();
    for codec in Codec::ALL {
        assert_eq!(refusal(Raw::of(codec, &records[..3]).bytes(), &limits).other_records(), [1, 2]);
        let bytes = Raw::of(codec, &records).bytes();
        assert!(refusal(bytes.clone(), &limits).other_records().len() <= bytes.len() / 7);
    }
}

#[test]
fn size_limit_counts_the_whole_batch() {
    let bytes = three().bytes();
    let limits = |max_batch_bytes| Limits { max_batch_bytes, ..Limits::default() };
    assert!(validate(bytes.clone(), &limits(bytes.len())).is_ok());
    assert!(matches!(refusal(bytes.clone(), &limits(bytes.len() - 1)), BatchError::TooLarge { .. }));
}

#[test]
fn flipped_bit_under_the_crc_is_corruption() {
    let bytes = three().bytes();
    for at in 17..bytes.len() {
        let mut damaged = bytes.to_vec();
        damaged[at] ^= 4;
        assert!(matches!(refusal(damaged, &Limits::default()), BatchError::Corrupt(_)), "byte {at}");
    }
}

#[test]
fn partition_takes_exactly_one_whole_batch() {
    let (bytes, limits) = (three().bytes(), Limits::default());
    for len in 0..bytes.len() {
        assert_eq!(refusal(bytes.slice(..len), &limits), BatchError::Truncated);
    }
    for extra in [&bytes[..], &[0]] {
        assert!(matches!(refusal([&bytes[..], extra].concat(), &limits), BatchError::Invalid(_)));
    }
}

#[test]
fn impossible_length_is_corruption() {
    for length in [i32::MIN, -1, 0, 48] {
        let mut bytes = three().bytes().to_vec();
        bytes[8..12].copy_from_slice(&length.to_be_bytes());
        assert!(matches!(Batch::parse(&bytes), Err(BatchError::Corrupt(_))));
    }
}

#[test]
fn other_formats_and_codecs_are_told_apart() {
    assert_eq!(Raw { magic: 1, ..three() }.validate().unwrap_err(), BatchError::UnsupportedFormat(1));
    assert!(matches!(Raw { magic: 3, ..three() }.validate(), Err(BatchError::Corrupt(_))));
    assert_eq!(
        Raw { attributes: 5, ..three() }.validate().unwrap_err(),
        BatchError::UnsupportedCompression(5)
    );
}

#[test]
fn header_must_be_a_producers_and_agree_with_the_records() {
    assert_invalid(&Raw { base_offset: 1, ..three() });
    assert_invalid(&Raw { attributes: 0x20, ..three() });
    assert_invalid(&Raw { producer_id: 4, base_sequence: -1, ..three() });
    assert_invalid(&Raw { last_offset_delta: 3, ..three() });
    assert_invalid(&Raw::of(Codec::None, &[]));
    for codec in Codec::ALL {
        let body = codec.compress(&three().body);
        for count in [-1, 2, 4, i32::MAX] {
            assert_invalid(&Raw::around(codec, count, body.clone()));
        }
    }
}

#[test]
fn offset_deltas_must_count_up_from_zero() {
    for codec in Codec::ALL {
        for deltas in [[1, 2], [0, 0], [0, 2], [1, 0], [0, (1 << 32) + 1]] {
            let plain = deltas.map(|delta| Rec::at(1).encode(delta)).concat();
            assert_invalid(&Raw::around(codec, 2, codec.compress(&plain)));
        }
    }
}

#[test]
fn record_must_fill_its_length_exactly() {
    let fields = &Rec::at(1).encode(0)[1..];
    let len = fields.len() as i64;
    let malformed = [
        [&varint(len - 1), fields].concat(),
        [&varint(len + 1), fields, &[0]].concat(),
        [&varint(-1), fields].concat(),
        [&[0x80; 5][..], &varint(len), fields].concat(),
        // A key of length -2, then a count of -1 headers.
        vec![12, 0, 0, 0, 3, 1, 0],
        vec![12, 0, 0, 0, 1, 1, 1],
        Rec { headers: vec![(None, None)], ..Rec::at(1) }.encode(0),
    ];
    for codec in Codec::ALL {
        for plain in &malformed {
            assert_invalid(&Raw::around(codec, 1, codec.compress(plain)));
        }
    }
}

#[test]
fn batches_are_split_up_to_the_first_fault() {
    let one = three().bytes();
    let bytes = [&one[..], &one[..], &one[..40]].concat();
    let lens: Vec<_> = batches(&bytes).map(|batch| batch.map(|batch| batch.bytes().len())).collect();
    assert_eq!(lens, [Ok(one.len()), Ok(one.len()), Err(BatchError::Truncated)]);
}

#[test]
fn built_batch_carries_its_producer() {
    let mut builder = BatchBuilder::new();
    builder.producer(ProducerId(9), ProducerEpoch(2), 40).push(1, None, None);
    let valid = builder.finish();
    let batch = valid.batch();
    assert_eq!((batch.producer_id(), batch.producer_epoch()), (ProducerId(9), ProducerEpoch(2)));
    assert_eq!((batch.base_sequence(), batch.is_transactional()), (40, false));
}
