//! Transactions as their partitions show them: to readers, and to an operator's tools.

mod own;

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::describe_producers_response::ProducerState;
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
use kafka_protocol::messages::{
    DescribeProducersRequest, FetchRequest, ProduceRequest, WriteTxnMarkersRequest,
};
use loglane_records::{Outcome, batches};

use crate::support::*;
use crate::transactions::{Protocol, Transactor};

fn committed_from(topic: &Topic, offset: i64) -> FetchRequest {
    fetch_from(topic, 0, offset).with_isolation_level(1)
}

/// One node's answer, unless it is an error.
fn fetch(cluster: &Cluster, node: i32, version: i16, request: &FetchRequest) -> Option<PartitionData> {
    let answer = cluster.client(node).call(version, request).responses.remove(0).partitions.remove(0);
    (answer.error_code == 0).then_some(answer)
}

/// The leader's answer, once the last stable offset has reached `stable`.
fn fetch_stable(
    cluster: &Cluster,
    topic: &Topic,
    version: i16,
    request: &FetchRequest,
    stable: i64,
) -> PartitionData {
    eventually("the offset is stable", || {
        fetch(cluster, cluster.leader_id(topic, 0), version, request)
            .filter(|it| it.last_stable_offset >= stable)
    })
}

/// The values that a `read_committed` consumer takes from an answer, by the rules of Kafka's own.
fn committed_values(answer: &PartitionData) -> Vec<String> {
    let mut listed = Vec::from_iter(answer.aborted_transactions.iter().flatten());
    listed.sort_by_key(|it| it.first_offset);
    let mut listed = listed.into_iter().peekable();
    let (mut aborted, mut values) = (BTreeSet::new(), Vec::new());
    for batch in batches(answer.records.as_deref().unwrap_or_default()).map(Result::unwrap) {
        while let Some(next) = listed.next_if(|it| it.first_offset <= batch.last_offset().0) {
            aborted.insert(next.producer_id.0);
        }
        if batch.marker().is_some_and(|marker| marker.outcome == Outcome::Abort) {
            aborted.remove(&batch.producer_id().0);
        }
        if !batch.is_control() && !aborted.contains(&batch.producer_id().0) {
            let visited = batch.for_each_record(|record| {
                values.push(record.value.unwrap().iter().take(8).map(|&byte| char::from(byte)).collect());
                ControlFlow::<()>::Continue(())
            });
            visited.unwrap();
        }
    }
    values
}

fn offset_at(cluster: &Cluster, topic: &Topic, timestamp: i64, isolation_level: i8) -> i64 {
    let mut request = latest_offset(topic, 0).with_isolation_level(isolation_level);
    request.topics[0].partitions[0].timestamp = timestamp;
    eventually("the leader answers", || {
        let answer = cluster.leader(topic, 0).call(7, &request).topics.remove(0).partitions.remove(0);
        (answer.error_code == 0).then_some(answer.offset)
    })
}

fn producers(cluster: &Cluster, topic: &Topic) -> Vec<ProducerState> {
    let asked = TopicRequest::default().with_name(topic.name.clone()).with_partition_indexes(vec![0]);
    let request = DescribeProducersRequest::default().with_topics(vec![asked]);
    let answer = cluster.leader(topic, 0).call(0, &request).topics.remove(0).partitions.remove(0);
    assert_eq!(error(answer.error_code), None);
    answer.active_producers
}

fn write_marker(cluster: &Cluster, topic: &Topic, version: i16, marker: WritableTxnMarker) -> Option<Code> {
    let asked =
        WritableTxnMarkerTopic::default().with_name(topic.name.clone()).with_partition_indexes(vec![0]);
    let request = WriteTxnMarkersRequest::default().with_markers(vec![marker.with_topics(vec![asked])]);
    eventually("the leader answers", || {
        let answer = cluster.leader(topic, 0).call(version, &request);
        let code = error(answer.markers[0].topics[0].partitions[0].error_code);
        (!matches!(code, Some(Code::NotLeaderOrFollower | Code::RequestTimedOut))).then_some(code)
    })
}

#[test]
fn every_version_stops_at_an_open_transaction_and_names_the_aborted_ones() {
    let cluster = Cluster::shared();
    let topic = cluster.create_topic(1, &[]);
    let [mut old, mut new] = [Protocol::Old, Protocol::New].map(|it| Transactor::start(&cluster, it));
    let firsts = [old.send(&cluster, &topic, 0, &[b"no"]), new.send(&cluster, &topic, 0, &[b"no"])];
    new.abort(&cluster);
    old.abort(&cluster);
    for producer in [&mut old, &mut new] {
        producer.send(&cluster, &topic, 0, &[b"yes"]);
        producer.commit(&cluster);
    }
    let open = new.send(&cluster, &topic, 0, &[b"open"]);
    cluster.append(&topic, 0, batch(&[b"behind"]));

    for version in 4..=18 {
        let answer = fetch_stable(&cluster, &topic, version, &committed_from(&topic, 0), open);
        assert_eq!((answer.last_stable_offset, answer.high_watermark), (open, open + 2));
        assert_eq!(committed_values(&answer), ["yes", "yes"]);
        let aborted =
            answer.aborted_transactions.unwrap().into_iter().map(|it| (it.producer_id.0, it.first_offset));
        assert_eq!(
            BTreeSet::from_iter(aborted),
            [(old.producer, firsts[0]), (new.producer, firsts[1])].into()
        );

        let answer = fetch_stable(&cluster, &topic, version, &fetch_from(&topic, 0, 0), open);
        assert_eq!(committed_values(&answer), ["no", "no", "yes", "yes", "open", "behind"]);
        assert_eq!((answer.last_stable_offset, answer.aborted_transactions), (open, None));
    }
    let beyond = fetch_stable(&cluster, &topic, 12, &committed_from(&topic, open + 1), open);
    assert_eq!(beyond.records.unwrap().len(), 0, "it waits there, and is not out of range");
}

#[test]
fn offsets_of_an_open_transaction_are_listed_only_for_uncommitted_readers() {
    let cluster = Cluster::shared();
    let topic = cluster.create_topic(1, &[]);
    let mut producer = Transactor::start(&cluster, Protocol::New);
    producer.send(&cluster, &topic, 0, &[b"a", b"b"]);
    let listed = |timestamp| [0, 1].map(|level| offset_at(&cluster, &topic, timestamp, level));
    assert_eq!([listed(-1), listed(-2), listed(0)], [[2, 0], [0, 0], [0, -1]]);
    producer.commit(&cluster);
    eventually("it is stable", || (listed(-1)[1] > 2).then_some(()));
    assert_eq!(listed(0), [0, 0]);
}

#[test]
fn marker_wakes_a_fetch_that_waits_for_more_bytes_than_a_marker_has() {
    let cluster = Cluster::shared();
    let node = cluster.ids()[0];
    let topic = cluster.create_on(&[node]);
    let mut producer = Transactor::start(&cluster, Protocol::New);
    producer.send(&cluster, &topic, 0, &[&[b'v'; 2000]]);
    let mut client = cluster.client(node);
    client.send(12, &committed_from(&topic, 0).with_min_bytes(1000).with_max_wait_ms(i32::MAX));
    producer.commit(&cluster);
    assert_eq!(committed_values(&client.receive::<FetchRequest>().responses[0].partitions[0]), ["vvvvvvvv"]);
}

#[test]
fn batch_outside_its_transaction_is_refused_and_opens_nothing() {
    let cluster = Cluster::shared();
    let topic = cluster.create_on(&cluster.ids()[..1]);
    let mut producer = Transactor::start(&cluster, Protocol::Old);
    let records = producer.batch(&topic, 0, &[b"v"]);
    let request = produce(&topic, -1, [(0, records.clone())]).with_transactional_id(Some(producer.wire_id()));
    let refusal = |version, request: &ProduceRequest| {
        eventually("the coordinator has been asked", || {
            let answer = cluster.leader(&topic, 0).call(version, request);
            error(answer.responses[0].partition_responses[0].error_code)
                .filter(|it| *it != Code::NotEnoughReplicas)
        })
    };
    assert_eq!(refusal(11, &request), Code::TransactionAbortable);
    // Apache Kafka gives that code also at a version whose clients do not know it.
    assert!(refusal(10, &request) == Code::InvalidTxnState || cluster.is_foreign());
    assert_eq!(refusal(11, &produce(&topic, -1, [(0, records)])), Code::TransactionalIdAuthorizationFailed);
    assert_eq!(offset_at(&cluster, &topic, -1, 0), 0);
}

#[test]
fn new_protocol_starts_each_partition_at_sequence_zero() {
    let cluster = Cluster::shared();
    let topic = cluster.create_topic(1, &[]);
    let mut producer = Transactor::start(&cluster, Protocol::New);
    let [first, second] = [(); 2].map(|()| producer.batch(&topic, 0, &[b"v"]));
    let outcomes = [&second, &first, &second].map(|it| producer.produce(&cluster, &topic, 0, it.clone()));
    assert_eq!(outcomes.map(|it| error(it.error_code)), [Some(Code::OutOfOrderSequenceNumber), None, None]);
}

#[test]
fn operator_finds_an_open_transaction_and_aborts_it() {
    let cluster = Cluster::shared();
    for version in 1..=2 {
        let topic = cluster.create_topic(1, &[]);
        let mut producer = Transactor::start(&cluster, Protocol::New);
        producer.send(&cluster, &topic, 0, &[b"yes"]);
        producer.commit(&cluster);
        let open = producer.send(&cluster, &topic, 0, &[b"no", b"no"]);
        let [found] = &producers(&cluster, &topic)[..] else { panic!("one producer has written") };
        let described =
            (found.producer_id.0, found.producer_epoch, found.last_sequence, found.current_txn_start_offset);
        assert_eq!(described, (producer.producer, producer.epoch.into(), 1, open));

        let abort = |epoch, coordinator_epoch| {
            let marker = WritableTxnMarker::default().with_producer_id(found.producer_id);
            write_marker(
                &cluster,
                &topic,
                version,
                marker.with_producer_epoch(epoch).with_coordinator_epoch(coordinator_epoch),
            )
        };
        assert_eq!(abort(producer.epoch - 1, found.coordinator_epoch), Some(Code::InvalidProducerEpoch));
        assert_eq!(abort(producer.epoch, -5), Some(Code::TransactionCoordinatorFenced));
        assert_eq!(abort(producer.epoch, found.coordinator_epoch), None);
        assert_eq!(producers(&cluster, &topic)[0].current_txn_start_offset, -1);
        let answer = fetch_stable(&cluster, &topic, 12, &committed_from(&topic, 0), open + 3);
        assert_eq!(committed_values(&answer), ["yes"]);
    }
}
