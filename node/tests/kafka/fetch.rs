//! Fetch, ListOffsets and OffsetForLeaderEpoch.

mod offsets;
mod own;
mod sessions;

use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::messages::create_topics_request::CreatableReplicaAssignment as Assignment;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{DeleteTopicsRequest, FetchRequest, FetchResponse};
use uuid::Uuid;

use crate::support::*;

const NEWEST: i16 = 18;
/// A fetch that waits this long fails its test instead.
const FOREVER_MS: i32 = i32::MAX;

/// A topic whose partitions all have one leader, and a client of that leader.
fn topic_on_one_node(cluster: &Cluster, partitions: i32) -> (Topic, Client) {
    let node = cluster.ids()[0];
    let place = |index| Assignment::default().with_partition_index(index).with_broker_ids(vec![node.into()]);
    let topic = new_topic(&unique("topic"), -1, &[]).with_assignments((0..partitions).map(place).collect());
    (cluster.create(topic), cluster.client(node))
}

#[track_caller]
fn write(client: &mut Client, topic: &Topic, partition: i32, records: Bytes) {
    assert_eq!(error(client.produce(topic, partition, records).error_code), None);
}

fn delete(cluster: &Cluster, topic: &Topic) {
    let delete =
        DeleteTopicsRequest::default().with_topic_names(vec![topic.name.clone()]).with_timeout_ms(TIMEOUT_MS);
    assert_eq!(error(cluster.any().call(5, &delete).responses[0].error_code), None);
}

/// A batch of one record that takes exactly `bytes`, which is between 200 and 8,000.
fn batch_of(bytes: usize) -> Bytes {
    let batch = batch(&[&vec![7; bytes - 70]]);
    assert_eq!(batch.len(), bytes);
    batch
}

fn at(partition: i32, offset: i64) -> FetchPartition {
    FetchPartition::default()
        .with_partition(partition)
        .with_fetch_offset(offset)
        .with_partition_max_bytes(1 << 20)
}

/// A fetch without a session that does not wait.
fn request(topic: &Topic, partitions: impl IntoIterator<Item = FetchPartition>) -> FetchRequest {
    let asked = FetchTopic::default().with_topic(topic.name.clone()).with_topic_id(topic.id);
    FetchRequest::default().with_topics(vec![asked.with_partitions(partitions.into_iter().collect())])
}

fn waiting(request: FetchRequest, min_bytes: i32) -> FetchRequest {
    request.with_min_bytes(min_bytes).with_max_wait_ms(FOREVER_MS)
}

#[track_caller]
fn partitions(response: FetchResponse) -> Vec<PartitionData> {
    assert_eq!(error(response.error_code), None);
    response.responses.into_iter().flat_map(|topic| topic.partitions).collect()
}

#[track_caller]
fn only(response: FetchResponse) -> PartitionData {
    let [partition] = partitions(response).try_into().expect("one partition");
    partition
}

/// The base offsets of the whole batches. Apache Kafka may add a part of the next one.
#[track_caller]
fn bases(partition: &PartitionData) -> Vec<i64> {
    assert_eq!(error(partition.error_code), None);
    let batches = loglane_records::batches(partition.records.as_ref().expect("records are never null"));
    batches
        .flatten()
        .inspect(|batch| assert!(batch.crc_matches()))
        .map(|batch| batch.base_offset().0)
        .collect()
}

/// Each partition of the answer with its batches' base offsets.
#[track_caller]
fn contents(response: FetchResponse) -> Vec<(i32, Vec<i64>)> {
    partitions(response).iter().map(|partition| (partition.partition_index, bases(partition))).collect()
}

fn leader_epoch(cluster: &Cluster, topic: &Topic) -> i32 {
    cluster.leader(topic, 0).describe(&topic.name).partitions[0].leader_epoch
}

fn follower_id(cluster: &Cluster, topic: &Topic) -> i32 {
    let leader = cluster.leader_id(topic, 0);
    cluster.ids().into_iter().find(|&id| id != leader && cluster.runs(id)).expect("a follower runs")
}

#[test]
fn every_version_serves_records_and_bounds() {
    let cluster = Cluster::shared();
    let (topic, mut client) = topic_on_one_node(&cluster, 2);
    write(&mut client, &topic, 0, batch(&[b"a", b"b"]));
    write(&mut client, &topic, 0, batch_of(5000));
    for version in 4..=NEWEST {
        for isolation_level in [0, 1] {
            let asked = request(&topic, [at(0, 0), at(1, 0)]).with_isolation_level(isolation_level);
            let response = client.call(version, &asked);
            let named = &response.responses[0];
            assert!(if version < 13 { named.topic == topic.name } else { named.topic_id == topic.id });
            assert_eq!(response.session_id, 0);

            let [full, empty] = partitions(response).try_into().unwrap();
            assert_eq!((bases(&full), full.high_watermark, full.last_stable_offset), (vec![0, 2], 3, 3));
            assert_eq!(full.aborted_transactions, (isolation_level == 1).then(Vec::new));
            assert_eq!((bases(&empty), empty.high_watermark, empty.last_stable_offset), (vec![], 0, 0));
            assert_eq!(empty.log_start_offset, if version < 5 { -1 } else { 0 });
            assert_eq!(empty.preferred_read_replica.0, -1);
        }
    }
}

#[test]
fn offset_inside_a_batch_returns_that_batch() {
    let cluster = Cluster::shared();
    let (topic, mut client) = topic_on_one_node(&cluster, 1);
    for _ in 0..2 {
        write(&mut client, &topic, 0, batch(&[b"a", b"b", b"c"]));
    }
    let found =
        [2, 3, 5, 6].map(|offset| bases(&only(client.call(NEWEST, &request(&topic, [at(0, offset)])))));
    assert_eq!(found, [vec![0, 3], vec![3], vec![3], vec![]]);
}

#[test]
fn only_the_first_batch_of_the_first_partition_with_data_may_pass_the_limits() {
    let cluster = Cluster::shared();
    let (topic, mut client) = topic_on_one_node(&cluster, 3);
    for partition in [1, 1, 1, 2, 2, 2] {
        write(&mut client, &topic, partition, batch_of(1000));
    }
    let mut fetch = |max_bytes, partition_max_bytes| {
        let asked = [0, 1, 2].map(|partition| at(partition, 0).with_partition_max_bytes(partition_max_bytes));
        let found = contents(client.call(NEWEST, &request(&topic, asked).with_max_bytes(max_bytes)));
        found.into_iter().map(|(_, bases)| bases.len()).collect::<Vec<_>>()
    };
    assert_eq!(fetch(1, 10_000), [0, 1, 0]);
    assert_eq!(fetch(10_000, 1), [0, 1, 0]);
    assert_eq!(fetch(0, 0), [0, 1, 0]);
    assert_eq!(fetch(10_000, 2000), [0, 2, 2]);
    assert_eq!(fetch(10_000, 1999), [0, 1, 1]);
    assert_eq!(fetch(4000, 10_000), [0, 3, 1]);
}

#[test]
fn long_poll_ends_with_the_first_record() {
    let cluster = Cluster::shared();
    let (topic, mut producer) = topic_on_one_node(&cluster, 2);
    let mut consumer = cluster.leader(&topic, 0);
    for offset in 0..20 {
        consumer.send(NEWEST, &waiting(request(&topic, [at(0, 0), at(1, offset)]), 1));
        write(&mut producer, &topic, 1, batch(&[b"a"]));
        assert_eq!(contents(consumer.receive::<FetchRequest>()), [(0, vec![]), (1, vec![offset])]);
    }
}

#[test]
fn long_poll_gathers_min_bytes_over_its_partitions() {
    let cluster = Cluster::shared();
    let (topic, mut producer) = topic_on_one_node(&cluster, 2);
    let mut consumer = cluster.leader(&topic, 0);
    write(&mut producer, &topic, 0, batch_of(1000));
    consumer.send(NEWEST, &waiting(request(&topic, [at(0, 0), at(1, 0)]), 4000));
    for partition in [1, 0, 1] {
        write(&mut producer, &topic, partition, batch_of(1000));
    }
    assert_eq!(contents(consumer.receive::<FetchRequest>()), [(0, vec![0, 1]), (1, vec![0, 1])]);
}

#[test]
fn long_poll_does_not_wait_for_more_than_its_limits_let_through() {
    let cluster = Cluster::shared();
    let (topic, mut client) = topic_on_one_node(&cluster, 1);
    for _ in 0..3 {
        write(&mut client, &topic, 0, batch_of(1000));
    }
    let by_partition = request(&topic, [at(0, 0).with_partition_max_bytes(2500)]);
    assert_eq!(bases(&only(client.call(NEWEST, &waiting(by_partition, 2500)))), [0, 1]);
    let in_all = request(&topic, [at(0, 0)]).with_max_bytes(2500);
    assert_eq!(bases(&only(client.call(NEWEST, &waiting(in_all, 1 << 30)))), [0, 1]);
}

#[test]
fn long_poll_gives_what_there_is_after_max_wait() {
    let cluster = Cluster::shared();
    let (topic, mut client) = topic_on_one_node(&cluster, 1);
    write(&mut client, &topic, 0, batch_of(1000));
    let asked = Instant::now();
    let response =
        client.call(NEWEST, &request(&topic, [at(0, 0)]).with_min_bytes(1001).with_max_wait_ms(100));
    assert_eq!(bases(&only(response)), [0]);
    assert!(asked.elapsed() >= Duration::from_millis(90), "the fetch did not wait");
}

#[test]
fn errors_end_a_long_poll_and_spare_other_partitions() {
    let cluster = Cluster::shared();
    let (topic, mut client) = topic_on_one_node(&cluster, 3);
    write(&mut client, &topic, 2, batch(&[b"a"]));
    for version in [4, 12, NEWEST] {
        let asked = request(&topic, [at(0, 1), at(1, -1), at(2, 0), at(3, 0)]);
        let found = partitions(client.call(version, &waiting(asked, 1 << 20)));
        let errors: Vec<_> = found.iter().map(|partition| error(partition.error_code)).collect();
        let out_of_range = Some(Code::OffsetOutOfRange);
        assert_eq!(errors, [out_of_range, out_of_range, None, Some(Code::UnknownTopicOrPartition)]);
        assert_eq!((found[0].high_watermark, found[0].records.as_deref()), (-1, Some(&[][..])));
        assert_eq!(bases(&found[2]), [0]);
    }
}

#[test]
fn fetch_of_nothing_known_is_answered_at_once() {
    let cluster = Cluster::shared();
    let mut client = cluster.any();
    let unknown = Topic { name: topic_name(&unique("unknown")), id: Uuid::new_v4() };
    for (version, expected) in [(12, Code::UnknownTopicOrPartition), (13, Code::UnknownTopicId)] {
        let answer = only(client.call(version, &waiting(request(&unknown, [at(0, 0)]), 1)));
        assert_eq!(error(answer.error_code), Some(expected));
    }
    assert_eq!(contents(client.call(NEWEST, &waiting(FetchRequest::default(), 1))), []);
}

#[test]
fn deleting_a_topic_ends_a_long_poll() {
    let cluster = Cluster::shared();
    let (topic, mut consumer) = topic_on_one_node(&cluster, 1);
    consumer.send(12, &waiting(request(&topic, [at(0, 0)]), 1));
    delete(&cluster, &topic);
    let code = error(only(consumer.receive::<FetchRequest>()).error_code);
    assert!(matches!(code, Some(Code::UnknownTopicOrPartition | Code::NotLeaderOrFollower)), "{code:?}");
}

#[test]
fn newer_leader_epoch_is_unknown_and_a_negative_one_is_not_checked() {
    let cluster = Cluster::shared();
    let (topic, mut client) = topic_on_one_node(&cluster, 1);
    let epoch = leader_epoch(&cluster, &topic);
    for version in [9, NEWEST] {
        let codes = [-2, -1, epoch, epoch + 1].map(|epoch| {
            let asked = request(&topic, [at(0, 0).with_current_leader_epoch(epoch)]);
            error(only(client.call(version, &asked)).error_code)
        });
        assert_eq!(codes, [None, None, None, Some(Code::UnknownLeaderEpoch)]);
    }
}

#[test]
fn reader_whose_copy_parts_from_the_log_is_told_where() {
    let cluster = Cluster::shared();
    let (topic, mut client) = topic_on_one_node(&cluster, 1);
    write(&mut client, &topic, 0, batch(&[b"a", b"b"]));
    let epoch = leader_epoch(&cluster, &topic);
    let mut fetch = |offset, epoch| {
        only(client.call(12, &waiting(request(&topic, [at(0, offset).with_last_fetched_epoch(epoch)]), 1)))
    };
    assert_eq!(bases(&fetch(1, epoch)), [0]);
    let ahead = fetch(5, epoch);
    assert_eq!(
        (bases(&ahead), ahead.diverging_epoch.epoch, ahead.diverging_epoch.end_offset),
        (vec![], epoch, 2)
    );
    assert_eq!(error(fetch(1, epoch + 1).error_code), Some(Code::OffsetOutOfRange));
}

#[test]
fn follower_serves_from_version_11_on() {
    let cluster = Cluster::shared();
    let topic = cluster.create(new_topic(&unique("topic"), 1, &[]).with_replication_factor(3));
    let mut follower = cluster.client(follower_id(&cluster, &topic));
    let asked = request(&topic, [at(0, 0)]);
    eventually("the follower has the topic", || {
        (only(follower.call(11, &asked)).error_code == 0).then_some(())
    });
    assert_eq!(error(only(follower.call(10, &asked)).error_code), Some(Code::NotLeaderOrFollower));

    follower.send(11, &waiting(asked, 1));
    write(&mut cluster.leader(&topic, 0), &topic, 0, batch(&[b"a"]));
    assert_eq!(bases(&only(follower.receive::<FetchRequest>())), [0]);
}
