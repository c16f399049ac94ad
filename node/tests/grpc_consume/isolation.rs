//! What consumers get of transactions, and that producers cannot write them.

use loglane_proto::v1::consume_response::Response;
use loglane_proto::v1::seek_target::Target;
use loglane_proto::v1::*;
use loglane_records::batches;

use crate::client::{Scene, Stream, take};
use crate::support::{Cluster, eventually};
use crate::transactor::{Protocol, Transactor};

/// Reads until the position has reached `end`, and gives the offsets of the records, decoded or raw.
fn read_to(stream: &mut Stream, end: i64) -> Vec<i64> {
    let mut offsets = Vec::new();
    while stream.owned.get(&0).is_none_or(|position| position.offset < end) {
        let Response::Records(records) = stream.next() else { continue };
        for it in records.partitions {
            offsets.extend(it.records.iter().map(|record| record.offset));
            offsets.extend(
                it.batches.iter().flat_map(|piece| batches(piece)).map(|it| it.unwrap().base_offset().0),
            );
        }
    }
    offsets
}

#[test]
fn aborted_records_and_markers_are_passed_over_and_open_ones_waited_for() {
    let scene = Scene::on(Cluster::shared(), 1, 1);
    let (cluster, topic) = (&*scene.cluster, &scene.topic);
    let mut producer = Transactor::start(cluster, Protocol::New);
    let aborted = producer.send(cluster, topic, 0, &[b"v"]);
    producer.abort(cluster);
    let committed = producer.send(cluster, topic, 0, &[b"v"]);
    producer.commit(cluster);
    let open = producer.send(cluster, topic, 0, &[b"v"]);

    // One of the nodes has the partition, and the others ask it.
    let mut waiting = Vec::new();
    for (node, raw) in (1..=3).flat_map(|node| [(node, false), (node, true)]) {
        let start = Start { raw, ..scene.reader(None) };
        let mut stream = scene.open(node, Start { read_uncommitted: true, ..start.clone() });
        assert_eq!(read_to(&mut stream, open + 1), [aborted, committed, open]);
        let mut stream = scene.open(node, start);
        assert_eq!((read_to(&mut stream, open), stream.owned[&0].offset), (vec![committed], open));
        waiting.push(stream);
    }
    let mut latest = scene.open(1, scene.reader(Some(Target::Latest(true))));
    assert_eq!(take!(latest, Assigned).positions[0].offset, open);
    producer.commit(cluster);
    for mut stream in waiting.into_iter().chain([latest]) {
        assert_eq!(read_to(&mut stream, open + 2), [open]);
    }
}

#[test]
fn group_commits_past_an_aborted_transaction_at_the_end() {
    let scene = Scene::shared(1);
    let mut producer = Transactor::start(&scene.cluster, Protocol::Old);
    let aborted = producer.send(&scene.cluster, &scene.topic, 0, &[b"v"]);
    producer.abort(&scene.cluster);
    let mut stream = scene.open(1, Start { auto_commit_interval_ms: 100, ..scene.member() });
    assert_eq!(read_to(&mut stream, aborted + 2), [0; 0]);
    eventually("it is committed", || (scene.committed(0) >= aborted + 2).then_some(()));
}

#[test]
fn producer_cannot_join_or_end_a_transaction() {
    let scene = Scene::on(Cluster::shared(), 1, 1);
    let mut producer = Transactor::start(&scene.cluster, Protocol::New);
    producer.send(&scene.cluster, &scene.topic, 0, &[b"v"]);
    let marker = loglane_records::Marker {
        producer: loglane_records::ProducerId(producer.producer),
        epoch: loglane_records::ProducerEpoch(producer.epoch),
        outcome: loglane_records::Outcome::Commit,
        coordinator_epoch: loglane_records::LeaderEpoch(i32::MAX),
    };
    for raw in [producer.batch(&scene.topic, 0, &[b"v"]), marker.to_batch(0).into_bytes()] {
        assert_eq!(scene.write_raw(raw), ErrorReason::InvalidRecord);
    }
}
