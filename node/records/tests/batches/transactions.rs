//! Markers, and the batches of transactions.

use bytes::BytesMut;
use loglane_records::*;

const MARKER: Marker = Marker {
    producer: ProducerId(7),
    epoch: ProducerEpoch(3),
    outcome: Outcome::Commit,
    coordinator_epoch: LeaderEpoch(9),
};

#[test]
fn marker_has_kafkas_layout_and_no_client_may_send_it() {
    for (outcome, kind) in [(Outcome::Abort, 0), (Outcome::Commit, 1)] {
        let marker = Marker { outcome, ..MARKER };
        let bytes = marker.to_batch(1000).into_bytes();
        assert_eq!(bytes[21..23], [0, 0x30], "transactional, control and not compressed");
        assert_eq!(bytes[43..HEADER_BYTES], [0, 0, 0, 0, 0, 0, 0, 7, 0, 3, 255, 255, 255, 255, 0, 0, 0, 1]);
        assert_eq!(bytes[HEADER_BYTES..], [32, 0, 0, 0, 8, 0, 0, 0, kind, 12, 0, 0, 0, 0, 0, 9, 0]);
        let batch = Batch::parse(&bytes).unwrap();
        assert_eq!((batch.crc_matches(), batch.marker()), (true, Some(marker)));
        assert!(matches!(validate(bytes, &Limits::default()), Err(BatchError::Invalid(_))));
    }
}

#[test]
fn record_that_looks_like_a_marker_is_none_and_needs_a_producer_to_be_transactional() {
    let batch = |producer| {
        let mut builder = BatchBuilder::new();
        builder.transactional(ProducerId(producer), ProducerEpoch(0), 0);
        builder.push(0, Some(&[0, 0, 0, 1]), Some(&[0; 6]));
        validate(builder.finish_compressed(Compression::Lz4), &Limits::default())
    };
    let valid = batch(7).unwrap();
    assert_eq!((valid.batch().is_transactional(), valid.batch().marker()), (true, None));
    assert!(matches!(batch(-1), Err(BatchError::Invalid(_))));
}

#[test]
fn batch_is_aborted_only_from_its_own_producers_first_offset_to_its_marker() {
    let aborted = [(7, 8, 9), (8, 0, 6), (7, 2, 4)].map(|(id, first, marker)| Aborted {
        producer: ProducerId(id),
        first: Offset(first),
        marker: Offset(marker),
    });
    let set = AbortedSet::from_iter(aborted);
    let is_aborted = |&offset: &i64| {
        let mut bytes = BytesMut::new();
        MARKER.to_batch(0).write_to(&mut bytes, Offset(offset), LeaderEpoch(1));
        set.contains(Batch::parse(&bytes).unwrap())
    };
    assert_eq!(Vec::from_iter((0..12).filter(is_aborted)), [2, 3, 4, 8, 9]);
}
