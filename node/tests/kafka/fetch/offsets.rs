//! ListOffsets and OffsetForLeaderEpoch.

use std::io::Write;

use kafka_protocol::messages::list_offsets_response::ListOffsetsPartitionResponse;
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::{ListOffsetsRequest, OffsetForLeaderEpochRequest};
use loglane_records::{BatchBuilder, HEADER_BYTES};

use super::*;

pub(super) const LATEST: i64 = -1;
pub(super) const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;

fn seek(topic: &Topic, timestamp: i64) -> ListOffsetsRequest {
    let mut request = latest_offset(topic, 0);
    request.topics[0].partitions[0].timestamp = timestamp;
    request
}

fn first(client: &mut Client, version: i16, request: &ListOffsetsRequest) -> ListOffsetsPartitionResponse {
    client.call(version, request).topics.remove(0).partitions.remove(0)
}

/// The offset, timestamp and epoch that partition 0 has for `timestamp`.
pub(super) fn list(
    client: &mut Client,
    version: i16,
    topic: &Topic,
    timestamp: i64,
) -> Result<(i64, i64, i32), Code> {
    let found = first(client, version, &seek(topic, timestamp));
    error(found.error_code).map_or(Ok((found.offset, found.timestamp, found.leader_epoch)), Err)
}

/// The epoch and end offset that partition 0 has for the epoch `asked`.
pub(super) fn epoch_end(
    client: &mut Client,
    version: i16,
    topic: &Topic,
    current: i32,
    asked: i32,
) -> Result<(i32, i64), Code> {
    let found = client.call(version, &ask_epoch(topic, current, asked)).topics.remove(0).partitions.remove(0);
    error(found.error_code).map_or(Ok((found.leader_epoch, found.end_offset)), Err)
}

fn ask_epoch(topic: &Topic, current: i32, asked: i32) -> OffsetForLeaderEpochRequest {
    let partition =
        OffsetForLeaderPartition::default().with_current_leader_epoch(current).with_leader_epoch(asked);
    let named =
        OffsetForLeaderTopic::default().with_topic(topic.name.clone()).with_partitions(vec![partition]);
    OffsetForLeaderEpochRequest::default().with_topics(vec![named])
}

fn batch_at(timestamps: &[i64]) -> Bytes {
    let mut builder = BatchBuilder::new();
    for &timestamp in timestamps {
        builder.push(timestamp, None, Some(b"value"));
    }
    builder.finish().into_bytes()
}

fn gzipped(plain: &[u8]) -> Bytes {
    let mut encoder =
        flate2::write::GzEncoder::new(plain[..HEADER_BYTES].to_vec(), flate2::Compression::fast());
    encoder.write_all(&plain[HEADER_BYTES..]).unwrap();
    let mut batch = encoder.finish().unwrap();
    let length = batch.len() as u32 - 12;
    batch[8..12].copy_from_slice(&length.to_be_bytes());
    batch[22] |= 1;
    let crc = crc_fast::crc32_iscsi(&batch[21..]);
    batch[17..21].copy_from_slice(&crc.to_be_bytes());
    batch.into()
}

#[test]
fn every_version_has_its_special_timestamps() {
    let cluster = Cluster::shared();
    let (topic, mut client) = topic_on_one_node(&cluster, 1);
    let now = now_ms();
    write(&mut client, &topic, 0, batch_at(&[now - 2, now, now - 1]));
    let current = leader_epoch(&cluster, &topic);
    for version in 1..=11 {
        let epoch = if version < 4 { -1 } else { current };
        for (timestamp, since, expected) in [
            (LATEST, 1, (3, -1, epoch)),
            (EARLIEST, 1, (0, -1, epoch)),
            (MAX_TIMESTAMP, 7, (1, now, epoch)),
            (-4, 8, (0, -1, epoch)),
            (-5, 9, (-1, -1, -1)),
            (-6, 11, (-1, -1, -1)),
            (-7, 12, (-1, -1, -1)),
        ] {
            let expected = if version < since { Err(Code::UnsupportedVersion) } else { Ok(expected) };
            assert_eq!(list(&mut client, version, &topic, timestamp), expected, "{timestamp} at v{version}");
        }
    }
}

#[test]
fn empty_partition_has_ends_but_no_times() {
    let cluster = Cluster::shared();
    let (topic, mut client) = topic_on_one_node(&cluster, 1);
    let offsets =
        [EARLIEST, LATEST, MAX_TIMESTAMP, 0].map(|time| list(&mut client, 11, &topic, time).unwrap().0);
    assert_eq!(offsets, [0, 0, -1, -1]);
}

#[test]
fn time_finds_the_first_record_at_or_after_it_also_inside_a_compressed_batch() {
    let cluster = Cluster::shared();
    let (topic, mut client) = topic_on_one_node(&cluster, 1);
    let start = now_ms() - 1000;
    let times = [10, 30, 20, 15, 5, 25, 28, 50, 70, 70, 60, 70].map(|time| start + time);
    for (place, times) in times.chunks(3).enumerate() {
        let plain = batch_at(times);
        write(&mut client, &topic, 0, if place < 2 { plain } else { gzipped(&plain) });
    }
    for time in start..start + 75 {
        let expected = (0..).zip(times).find(|&(_, found)| found >= time).unwrap_or((-1, -1));
        let (offset, found, _) = list(&mut client, 11, &topic, time).unwrap();
        assert_eq!((offset, found), expected);
    }
    assert_eq!(list(&mut client, 11, &topic, MAX_TIMESTAMP).unwrap().0, 8);
}

#[test]
fn each_partition_gets_its_own_error() {
    let cluster = Cluster::shared();
    let (topic, mut client) = topic_on_one_node(&cluster, 4);
    let epoch = leader_epoch(&cluster, &topic);
    let mut request = seek(&topic, LATEST);
    let latest = request.topics[0].partitions.remove(0);
    request.topics[0].partitions = [(0, epoch), (1, -1), (1, -1), (2, epoch + 1), (3, -2), (4, -1)]
        .map(|(index, epoch)| latest.clone().with_partition_index(index).with_current_leader_epoch(epoch))
        .into();
    let answers = client.call(11, &request).topics.remove(0).partitions;
    let code =
        |index| error(answers.iter().find(|answer| answer.partition_index == index).unwrap().error_code);
    let expected = [
        Code::InvalidRequest,
        Code::UnknownLeaderEpoch,
        Code::FencedLeaderEpoch,
        Code::UnknownTopicOrPartition,
    ];
    assert_eq!((code(0), [1, 2, 3, 4].map(code)), (None, expected.map(Some)));

    let unknown = Topic { name: topic_name(&unique("unknown")), id: Uuid::nil() };
    assert_eq!(list(&mut client, 11, &unknown, LATEST), Err(Code::UnknownTopicOrPartition));
    assert_eq!(epoch_end(&mut client, 4, &unknown, -1, 0), Err(Code::UnknownTopicOrPartition));
}

#[test]
fn follower_answers_only_a_debugging_tool() {
    let cluster = Cluster::shared();
    let topic = cluster.create(new_topic(&unique("topic"), 1, &[]).with_replication_factor(3));
    write(&mut cluster.leader(&topic, 0), &topic, 0, batch(&[b"a"]));
    let mut follower = cluster.client(follower_id(&cluster, &topic));
    let debugging = seek(&topic, LATEST).with_replica_id((-2).into());
    eventually("the follower has the record", || {
        (first(&mut follower, 11, &debugging).offset == 1).then_some(())
    });
    assert_eq!(list(&mut follower, 11, &topic, LATEST), Err(Code::NotLeaderOrFollower));
    assert_eq!(epoch_end(&mut follower, 4, &topic, -1, 0), Err(Code::NotLeaderOrFollower));
}

#[test]
fn current_epoch_ends_where_the_log_does() {
    let cluster = Cluster::shared();
    let (topic, mut client) = topic_on_one_node(&cluster, 1);
    write(&mut client, &topic, 0, batch(&[b"a", b"b"]));
    let epoch = leader_epoch(&cluster, &topic);
    for version in 2..=4 {
        let mut ask = |current, asked| epoch_end(&mut client, version, &topic, current, asked);
        assert_eq!([ask(epoch, epoch), ask(-1, epoch)], [Ok((epoch, 2)); 2]);
        assert_eq!([ask(epoch, epoch + 1), ask(epoch, -1)], [Ok((-1, -1)); 2]);
        assert_eq!(
            [ask(epoch + 1, epoch), ask(-2, epoch)],
            [Err(Code::UnknownLeaderEpoch), Err(Code::FencedLeaderEpoch)]
        );
    }
}

#[test]
fn an_end_that_is_asked_behind_a_waiting_fetch_lies_beyond_its_records() {
    let cluster = Cluster::shared();
    let (topic, mut producer) = topic_on_one_node(&cluster, 1);
    let mut client = cluster.leader(&topic, 0);
    let (_, _, epoch) = list(&mut client, 11, &topic, LATEST).unwrap();
    let mut behind_a_fetch = |offset, ask: &dyn Fn(&mut Client)| {
        let mut client = cluster.leader(&topic, 0);
        client.send(NEWEST, &waiting(request(&topic, [at(0, offset)]), 1));
        ask(&mut client);
        // Time for a node that would answer early to do so.
        std::thread::sleep(std::time::Duration::from_millis(200));
        write(&mut producer, &topic, 0, batch(&[b"a"]));
        assert_eq!(contents(client.receive::<FetchRequest>()), [(0, vec![offset])]);
        client
    };

    let mut client = behind_a_fetch(0, &|client| client.send(4, &ask_epoch(&topic, epoch, epoch)));
    assert_eq!(client.receive::<OffsetForLeaderEpochRequest>().topics[0].partitions[0].end_offset, 1);
    let mut client = behind_a_fetch(1, &|client| client.send(11, &seek(&topic, LATEST)));
    assert_eq!(client.receive::<ListOffsetsRequest>().topics[0].partitions[0].offset, 2);
}
