//! Records go by age, by size and on request, from every replica and from its disk.

use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::messages::{DeleteRecordsRequest, DeleteTopicsRequest};

use crate::rig::*;
use crate::support::*;

const HOUR_MS: i64 = 3_600_000;

/// Returns the new log start.
fn delete_records(cluster: &Cluster, topic: &Topic, offset: i64) -> Result<i64, Code> {
    let partition = DeleteRecordsPartition::default().with_offset(offset);
    let wanted = DeleteRecordsTopic::default().with_name(topic.name.clone()).with_partitions(vec![partition]);
    let request = DeleteRecordsRequest::default().with_topics(vec![wanted]).with_timeout_ms(TIMEOUT_MS);
    eventually("a leader answers", || {
        let answer = cluster.leader(topic, 0).call(2, &request).topics.remove(0).partitions.remove(0);
        match error(answer.error_code) {
            Some(Code::NotLeaderOrFollower | Code::RequestTimedOut) => None,
            code => Some(code.map_or(Ok(answer.low_watermark), Err)),
        }
    })
}

#[test]
fn deleted_records_leave_every_disk_while_their_neighbours_stay() {
    let mut cluster = eager_cluster(3, &[]);
    let mut by_age = Writer::new(&cluster, &[("retention.ms", "3600000")]);
    let mut by_size = Writer::new(&cluster, &[("retention.bytes", "1500")]);
    let [mut on_request, mut doomed, mut kept] =
        [(); 3].map(|()| Writer::new(&cluster, &[("retention.ms", "-1")]));
    let record = |text: &str| vec![pair("key", Some(&format!("{text:1000}")))];

    let long_ago = now_ms() - 2 * HOUR_MS;
    by_age.write(&cluster, long_ago, &record("gone by age"));
    kept.write(&cluster, long_ago, &record("here to stay"));
    by_age.write(&cluster, now_ms(), &record("young"));
    by_age.write(&cluster, long_ago, &record("old, but behind a young one"));
    for text in ["gone by size", "second", "third"] {
        by_size.write(&cluster, now_ms(), &record(text));
    }
    for text in ["gone on request", "last"] {
        on_request.write(&cluster, now_ms(), &record(text));
    }
    doomed.write(&cluster, now_ms(), &record("gone with its topic"));

    assert_eq!(delete_records(&cluster, &on_request.topic, 3), Err(Code::OffsetOutOfRange));
    assert_eq!([1, 0].map(|offset| delete_records(&cluster, &on_request.topic, offset)), [Ok(1), Ok(1)]);
    let deletion = DeleteTopicsRequest::default().with_topic_names(vec![doomed.topic.name]);
    assert_eq!(cluster.any().call(5, &deletion.with_timeout_ms(TIMEOUT_MS)).responses[0].error_code, 0);
    await_erased(&cluster, "gone ");

    cluster.ids().into_iter().for_each(|node| cluster.kill(node));
    cluster.restart(&[1, 2, 3]);
    await_replicas(
        &cluster,
        &by_age.topic,
        1,
        &[record("young"), record("old, but behind a young one")].concat(),
    );
    await_replicas(&cluster, &by_size.topic, 1, &[record("second"), record("third")].concat());
    await_replicas(&cluster, &on_request.topic, 1, &record("last"));
    await_replicas(&cluster, &kept.topic, 0, &record("here to stay"));
    assert!(!find(&cluster, 1, "here to stay").is_empty());

    assert_eq!(delete_records(&cluster, &on_request.topic, -1), Ok(2));
    on_request.write(&cluster, now_ms(), &record("goes on"));
    await_replicas(&cluster, &on_request.topic, 2, &record("goes on"));
    let compacted = cluster.create_topic(1, &[("cleanup.policy", "compact")]);
    assert_eq!(delete_records(&cluster, &compacted, 0), Err(Code::PolicyViolation));
}

#[test]
fn idle_producer_is_forgotten() {
    let cluster =
        eager_cluster(1, &["producer.id.expiration.ms=300", "producer.id.expiration.check.interval.ms=100"]);
    let mut writer = Writer::new(&cluster, &[]);
    let batch = writer.batch(now_ms(), &[pair("key", None)]);
    assert_eq!(writer.send(&cluster, &batch), 0);
    eventually("a duplicate is no longer known", || (writer.send(&cluster, &batch) > 0).then_some(()));
}
