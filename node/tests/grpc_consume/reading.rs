//! What comes out of a stream: records, their sizes and turns, and moving about in them.

use std::collections::BTreeMap;

use bytes::Bytes;
use loglane_proto::v1::consume_request::Request;
use loglane_proto::v1::consume_response::Response;
use loglane_proto::v1::seek_target::Target;
use loglane_proto::v1::*;
use loglane_records::{Compression, batches};
use prost::Message;

use crate::client::{Scene, reasons, retried, take};
use crate::support::Cluster;

const CODECS: [Compression; 5] =
    [Compression::None, Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd];

#[test]
fn records_come_decoded_from_every_codec_and_trimmed_to_the_offset() {
    let scene = Scene::shared(1);
    let headers: [(&[u8], Option<&[u8]>); 3] =
        [(b"traceparent", Some(b"00-ab")), (b"h", None), (b"h", Some(b""))];
    for codec in CODECS {
        scene.write_batch(0, codec, |batch| {
            batch.push(1, Some(b"skipped"), None).push_with_headers(2, None, Some(b""), headers.into_iter());
            batch.push(3, Some(b""), None);
        });
    }
    let header = |(key, value): (&[u8], Option<&[u8]>)| Header {
        key: String::from_utf8(key.into()).unwrap(),
        value: value.map(Bytes::copy_from_slice),
    };
    for offset in (1..15).step_by(3) {
        let start = Start { max_poll_records: 2, ..scene.reader(Some(Target::Offset(offset))) };
        let mut stream = scene.open(offset as i32 % 3 + 1, start);
        assert_eq!(take!(stream, Assigned).positions[0].offset, offset);
        let empty = Some(Bytes::new());
        let expected = [
            Record {
                offset,
                timestamp_ms: 2,
                key: None,
                value: empty.clone(),
                headers: headers.map(header).into(),
            },
            Record { offset: offset + 1, timestamp_ms: 3, key: empty, value: None, headers: Vec::new() },
        ];
        assert_eq!(take!(stream, Records).partitions[0].records, expected);
    }
}

#[test]
fn raw_batches_come_as_they_are_stored() {
    let scene = Scene::shared(1);
    scene
        .write_batch(0, Compression::Zstd, |batch| (0..10).for_each(|_| _ = batch.push(1, None, Some(b"v"))));
    let mut stream = scene.open(2, Start { raw: true, ..scene.reader(Some(Target::Offset(4))) });
    stream.await_share(1);
    let got = take!(stream, Records).partitions.remove(0);
    assert_eq!(
        (got.from_offset, got.next.unwrap().offset, got.high_watermark, got.records.len()),
        (4, 10, 10, 0)
    );
    let batch = batches(&got.batches[0]).next().unwrap().unwrap();
    assert!(batch.crc_matches() && batch.compression() == Compression::Zstd && batch.record_count() == 10);
}

#[test]
fn node_without_a_replica_reads_from_the_leaders() {
    let scene = Scene::on(Cluster::shared(), 3, 1);
    let mut stream = scene.open(1, scene.reader(None));
    stream.await_share(3);
    for round in [0..5, 5..10] {
        (0..3).for_each(|partition| scene.write(partition, round.clone()));
        assert_eq!(
            stream.read(15),
            BTreeMap::from_iter((0..3).map(|it| (it, Vec::from_iter(round.clone()))))
        );
    }
}

#[test]
fn window_stops_delivery_until_it_is_refilled() {
    let scene = Scene::shared(2);
    scene.write(0, 0..1000);
    let start = Start { window_records: 25, max_poll_records: 10, manual_commit: true, ..scene.member() };
    let mut stream = scene.open(1, start);
    stream.await_share(2);
    let sizes = [(); 3].map(|()| take!(stream, Records).partitions[0].records.len());
    assert_eq!(sizes, [10, 10, 5]);
    // Control messages need no credit, and a keepalive shows that nothing else was to be sent.
    assert_eq!(stream.commit(Vec::new()), []);
    assert_eq!(stream.receive().unwrap(), Some(Response::Keepalive(Keepalive {})));
    stream.ack(0, 3);
    stream.read_only(25..28);
}

#[test]
fn batch_that_expands_far_comes_in_messages_near_a_mebibyte() {
    let scene = Scene::shared(1);
    let value = vec![7; 100_000];
    scene.write_batch(0, Compression::Zstd, |batch| {
        (0..200).for_each(|_| _ = batch.push(1, None, Some(&value)))
    });
    let (mut stream, mut next) = (scene.open(3, scene.reader(None)), 0);
    stream.await_share(1);
    while next < 200 {
        let records = take!(stream, Records);
        assert!(records.encoded_len() <= 1 << 20);
        for record in &records.partitions[0].records {
            assert!(record.offset == next && record.value.as_deref() == Some(&value));
            next += 1;
        }
        stream.ack(0, next);
    }
}

#[test]
fn large_record_comes_alone_and_one_too_large_halts_its_partition() {
    let scene = Scene::shared(1);
    let large = vec![0; 5 << 20];
    scene.write_batch(0, Compression::Lz4, |batch| {
        [1, 3 << 20, 1, 5 << 20, 1].into_iter().for_each(|len| _ = batch.push(1, None, Some(&large[..len])));
    });
    let mut stream = scene.open(1, Start { window_bytes: 64 << 20, ..scene.reader(None) });
    stream.await_share(1);
    for offset in 0..3 {
        assert_eq!(stream.read(1)[&0], [offset]);
    }
    let fault = take!(stream, Halted).fault.unwrap();
    assert_eq!(fault.position.as_ref().unwrap().offset, 3);
    assert_eq!(reasons(&[fault]), [ErrorReason::RecordTooLarge]);
    stream.seek(Target::Offset(4));
    stream.read_only(4..5);
}

#[test]
fn seeks_find_their_place_and_give_a_new_epoch() {
    let scene = Scene::shared(1);
    scene.write(0, 0..20);
    for start in [scene.member(), scene.reader(None)] {
        let mut stream = scene.open(2, start);
        stream.read_only(0..20);
        for (target, offset) in [
            (Target::Offset(17), 17),
            (Target::TimestampMs(12), 12),
            (Target::Last(5), 15),
            (Target::Last(u64::MAX), 0),
            (Target::Latest(true), 20),
            (Target::TimestampMs(99), 20),
            (Target::Earliest(true), 0),
        ] {
            let before = stream.owned[&0].epoch;
            stream.seek(target);
            assert!(stream.owned[&0].offset == offset && stream.owned[&0].epoch > before, "{target:?}");
            if offset < 20 {
                stream.read_only(offset..20);
            }
        }
        let to = Some(SeekTarget { target: Some(Target::Offset(0)) });
        stream.send(Request::Seek(Seek { id: 1, partitions: scene.partitions(&[5]), to }));
        assert_eq!(reasons(&take!(stream, Sought).refused), [ErrorReason::NotOwner]);
    }
}

#[test]
fn paused_partition_waits_while_the_others_go_on() {
    let scene = Scene::shared(2);
    scene.write(0, 0..3);
    let mut stream = scene.open(1, Start { paused: scene.partitions(&[0]), ..scene.member() });
    scene.write(1, 0..2);
    assert_eq!(stream.read(2), BTreeMap::from([(1, vec![0, 1])]));
    stream.send(Request::Pause(Pause { partitions: scene.partitions(&[]) }));
    stream.commit(Vec::new());
    scene.write(1, 2..4);
    stream.send(Request::Resume(Resume { partitions: scene.partitions(&[0]) }));
    stream.read_only(0..3);
    stream.send(Request::Resume(Resume { partitions: scene.partitions(&[]) }));
    assert_eq!(stream.read(2), BTreeMap::from([(1, vec![2, 3])]));
}

#[test]
fn records_are_held_back_for_min_bytes_but_not_beyond_max_wait() {
    let scene = Scene::shared(1);
    let start = Start { fetch_min_bytes: 2000, fetch_max_wait_ms: 60_000, ..scene.reader(None) };
    let mut patient = scene.open(1, start.clone());
    let mut hasty = scene.open(1, Start { fetch_max_wait_ms: 50, ..start });
    patient.await_share(1);
    scene.write(0, 0..1);
    hasty.read_only(0..1);
    scene.write(0, 1..400);
    assert_eq!(take!(patient, Records).partitions[0].records.len(), 400);
}

#[test]
fn reset_policy_decides_outside_the_log() {
    let scene = Scene::shared(1);
    scene.write(0, 0..10);
    let before = Some(Place { place: Some(place::Place::Offset(4)) });
    let request = DeleteRecordsRequest { topic: scene.name.clone(), partitions: Vec::new(), before };
    let mut admin = scene.admin();
    retried(async || admin.delete_records(request.clone()).await).unwrap();

    let open = |offset, policy: ResetPolicy| {
        let start = Start { reset_policy: policy.into(), ..scene.reader(Some(Target::Offset(offset))) };
        let mut stream = scene.open(scene.cluster.leader_id(&scene.topic, 0), start);
        stream.await_share(1);
        stream
    };
    let mut stream = open(99, ResetPolicy::Earliest);
    assert_eq!(take!(stream, Sought).positions[0].offset, 4);
    stream.read_only(4..10);
    assert_eq!(take!(open(99, ResetPolicy::Latest), Sought).positions[0].offset, 10);
    assert_eq!(
        reasons(take!(open(1, ResetPolicy::None), Halted).fault.as_slice()),
        [ErrorReason::OffsetOutOfRange]
    );

    let mut stream = scene.open(1, Start { reset_policy: ResetPolicy::None.into(), ..scene.member() });
    assert_eq!(take!(stream, Assigned).positions[0].offset, -1);
    assert_eq!(reasons(take!(stream, Halted).fault.as_slice()), [ErrorReason::NoOffset]);
    stream.seek(Target::Last(1));
    stream.read_only(9..10);
}

#[test]
fn assignment_can_be_replaced_and_a_deleted_topic_is_reported() {
    let (first, second) = (Scene::shared(1), Scene::shared(1));
    first.write(0, 0..2);
    second.write(0, 0..3);
    let mut stream = first.open(3, first.reader(None));
    stream.read_only(0..2);
    let Some(start::Source::Assignment(assignment)) = second.reader(None).source else { unreachable!() };
    stream.send(Request::Assign(assignment));
    stream.read_only(0..3);
    assert_eq!(stream.owned[&0].topic, second.name);

    let mut admin = second.admin();
    // A repeat finds the topic gone.
    retried(async || admin.delete_topic(DeleteTopicRequest { topic: second.name.clone() }).await).ok();
    assert_eq!(reasons(take!(stream, Halted).fault.as_slice()), [ErrorReason::UnknownTopic]);
}
