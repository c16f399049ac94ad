//! Compacted topics, on replicas that are there and on one that is away.

use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{FindCoordinatorRequest, GroupId, OffsetCommitRequest};

use crate::rig::*;
use crate::support::*;
use crate::transactor::{Protocol, Transactor, commit_offset};

#[test]
fn replica_that_is_away_while_a_value_and_its_tombstone_go_does_not_keep_the_value() {
    let mut cluster = eager_cluster(3, &[]);
    let configs = [
        ("cleanup.policy", "compact"),
        ("segment.ms", "1"),
        ("min.cleanable.dirty.ratio", "0"),
        ("delete.retention.ms", "100"),
    ];
    let mut writer = Writer::new(&cluster, &configs);
    let (a, b) = (pair("a", Some("secret of a")), pair("b", Some("kept")));
    writer.write(&cluster, now_ms(), &[pair("b", Some("secret of b")), a.clone()]);
    writer.write(&cluster, now_ms(), std::slice::from_ref(&b));
    await_replicas(&cluster, &writer.topic, 0, &[a, b.clone()]);

    cluster.kill(3);
    let c = pair("c", Some("new"));
    writer.write(&cluster, now_ms(), &[pair("a", None), c.clone()]);
    await_replicas(&cluster, &writer.topic, 0, &[b.clone(), c.clone()]);
    cluster.restart(&[3]);
    await_replicas(&cluster, &writer.topic, 0, &[b, c]);
    await_erased(&cluster, "secret of");
}

#[test]
fn topic_that_compacts_and_deletes_does_both_and_spares_what_is_within_the_lag() {
    let cluster = eager_cluster(1, &[]);
    let configs = [
        ("cleanup.policy", "compact,delete"),
        ("retention.ms", "7200000"),
        ("min.compaction.lag.ms", "600000"),
        ("max.compaction.lag.ms", "600000"),
    ];
    let mut writer = Writer::new(&cluster, &configs);
    let records = [("expired", 180), ("old", 60), ("old", 60), ("young", 0), ("young", 0)];
    for (key, minutes) in records {
        writer.write(&cluster, now_ms() - minutes * 60_000, &[pair(key, Some("value"))]);
    }
    await_replicas(
        &cluster,
        &writer.topic,
        1,
        &["old", "young", "young"].map(|key| pair(key, Some("value"))),
    );
}

#[test]
fn offsets_topic_stays_small_under_many_commits() {
    let cluster = eager_cluster(1, &[]);
    let topic = cluster.create_topic(50, &[]);
    let mut client = cluster.any();
    // It belongs to partition 12.
    let group = "my-group";
    let commit = |offset| {
        let partition = |index| {
            let partition = OffsetCommitRequestPartition::default().with_partition_index(index);
            partition.with_committed_offset(offset).with_committed_metadata(Some("m".repeat(1000).into()))
        };
        let topic = OffsetCommitRequestTopic::default().with_name(topic.name.clone());
        let request = OffsetCommitRequest::default().with_group_id(GroupId(group.into()));
        let topics = vec![topic.with_partitions((0..50).map(partition).collect())];
        request.with_generation_id_or_member_epoch(-1).with_topics(topics)
    };
    client.call(3, &FindCoordinatorRequest::default().with_key(group.into()));
    for offset in 0..100 {
        let request = commit(offset);
        eventually("it is committed", || {
            (client.call(8, &request).topics[0].partitions[0].error_code == 0).then_some(())
        });
    }

    await_few_offsets(&cluster);
}

#[test]
fn offsets_topic_stays_small_under_many_transactions() {
    let cluster = eager_cluster(1, &[]);
    let topic = cluster.create_topic(50, &[]);
    let mut producer = Transactor::start(&cluster, Protocol::New);
    for offset in 0..60 {
        let mut request = producer.offset_request(&GroupId("my-group".into()), &topic, offset);
        let first =
            request.topics[0].partitions[0].clone().with_committed_metadata(Some("m".repeat(1000).into()));
        request.topics[0].partitions =
            (0..50).map(|index| first.clone().with_partition_index(index)).collect();
        assert_eq!(commit_offset(&cluster, 5, &request), None);
        assert_eq!(producer.end(&cluster, offset % 2 == 0), None);
    }
    await_few_offsets(&cluster);
}

/// Waits until little is left of thousands of commits of `my-group`, each of a kilobyte.
fn await_few_offsets(cluster: &Cluster) {
    let name = topic_name("__consumer_offsets");
    let offsets = Topic { id: cluster.any().describe(&name).topic_id, name };
    eventually("most of the records are gone", || {
        let mut count = 0;
        visit(cluster, (1, &offsets, 12), 0, |_, _| count += 1)?;
        // The last mebibyte waits for more.
        (50..1200).contains(&count).then_some(())
    });
}
