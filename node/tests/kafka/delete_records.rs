//! DeleteRecords.

use kafka_protocol::messages::DeleteRecordsRequest;
use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};

use crate::support::*;

fn request(topic: &Topic, partition: i32, offset: i64) -> DeleteRecordsRequest {
    let partition = DeleteRecordsPartition::default().with_partition_index(partition).with_offset(offset);
    let topic = DeleteRecordsTopic::default().with_name(topic.name.clone()).with_partitions(vec![partition]);
    DeleteRecordsRequest::default().with_topics(vec![topic])
}

/// The log start, or why the records stay.
fn delete(
    client: &mut Client,
    version: i16,
    topic: &Topic,
    partition: i32,
    offset: i64,
) -> Result<i64, Code> {
    let request = request(topic, partition, offset).with_timeout_ms(TIMEOUT_MS);
    let answer = client.call(version, &request).topics.remove(0).partitions.remove(0);
    error(answer.error_code).map_or(Ok(answer.low_watermark), Err)
}

#[test]
fn every_version_moves_the_log_start_forward_and_never_back() {
    let cluster = Cluster::shared();
    let topic = cluster.create_on(&cluster.ids()[..1]);
    cluster.append(&topic, 0, batch(&[b"a", b"b", b"c", b"d"]));
    let client = &mut cluster.leader(&topic, 0);
    for (version, offset, start) in [(0, 2, 2), (1, 1, 2), (2, -1, 4)] {
        assert_eq!(delete(client, version, &topic, 0, offset), Ok(start));
        let below =
            client.call(12, &fetch_from(&topic, 0, start - 1)).responses.remove(0).partitions.remove(0);
        assert_eq!(error(below.error_code), Some(Code::OffsetOutOfRange));
    }
    assert_eq!(client.produce(&topic, 0, batch(&[b"e"])).log_start_offset, 4);
}

#[test]
fn records_that_cannot_be_deleted_say_why() {
    let cluster = Cluster::shared();
    let topic = cluster.create_on(&cluster.ids()[..1]);
    let client = &mut cluster.leader(&topic, 0);
    let missing = Topic { name: topic_name(&unique("none")), ..topic.clone() };
    assert_eq!(delete(client, 2, &topic, 0, 1), Err(Code::OffsetOutOfRange));
    assert_eq!(delete(client, 2, &topic, 0, -2), Err(Code::OffsetOutOfRange));
    assert_eq!(delete(client, 2, &topic, 1, 0), Err(Code::UnknownTopicOrPartition));
    assert_eq!(delete(client, 2, &missing, 0, 0), Err(Code::UnknownTopicOrPartition));
    for &other in &cluster.ids()[1..] {
        eventually("another node refers to the leader", || {
            (delete(&mut cluster.client(other), 2, &topic, 0, 0) == Err(Code::NotLeaderOrFollower))
                .then_some(())
        });
    }
    let compacted = cluster.create_topic(1, &[("cleanup.policy", "compact")]);
    assert_eq!(delete(&mut cluster.leader(&compacted, 0), 2, &compacted, 0, 0), Err(Code::PolicyViolation));
}

#[test]
fn timeout_of_zero_is_no_failure() {
    let cluster = Cluster::shared();
    let topic = cluster.create_on(&cluster.ids()[..1]);
    cluster.append(&topic, 0, batch(&[b"a", b"b"]));
    let response = cluster.leader(&topic, 0).call(2, &request(&topic, 0, 1).with_timeout_ms(0));
    let answer = &response.topics[0].partitions[0];
    assert_eq!((error(answer.error_code), answer.low_watermark), (None, 1));
}
