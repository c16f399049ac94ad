//! Topics, their offsets and their configs.

use std::collections::BTreeMap;

use loglane_proto::v1::place::Place::{Earliest, Latest, Offset, TimestampMs};
use loglane_proto::v1::*;

use crate::stubs::*;

fn configs(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect()
}

#[tokio::test]
async fn topics_are_created_listed_in_pages_described_and_deleted() {
    let cluster = Cluster::start(1, &[]);
    let mut admin = cluster.admin(1);
    let mut created = Vec::new();
    for name in ["c", "a", "b"] {
        let request = CreateTopicRequest { topic: name.into(), partitions: Some(3), ..Default::default() };
        created.push(answer(admin.create_topic(request).await).topic.unwrap());
    }
    created.sort_by(|a, b| a.name.cmp(&b.name));
    let first = answer(admin.list_topics(ListTopicsRequest { page_size: 2, ..Default::default() }).await);
    let rest = ListTopicsRequest { page_token: first.next_page_token, ..Default::default() };
    let rest = answer(admin.list_topics(rest).await);
    assert_eq!(
        (&first.topics[..], &rest.topics[..], &*rest.next_page_token),
        (&created[..2], &created[2..], "")
    );

    answer(
        cluster.producer(1).produce(produce("a", [NewRecord { partition: Some(2), ..record("v") }])).await,
    );
    let describe =
        |page_token| DescribeTopicRequest { topic: "a".into(), page_size: 2, page_token, with_usage: false };
    let token = answer(admin.describe_topic(describe(String::new())).await).next_page_token;
    let last = until("the leader has given the offsets", async || {
        answer(admin.describe_topic(describe(token.clone())).await)
            .partitions
            .pop()
            .filter(|it| it.end_offset.is_some())
    })
    .await;
    assert_eq!((last.partition, last.leader, last.replicas), (2, Some(1), vec![1]));
    assert_eq!((last.start_offset, last.end_offset), (Some(0), Some(1)));

    answer(admin.delete_topic(DeleteTopicRequest { topic: "a".into() }).await);
    assert_eq!(refusal(admin.describe_topic(describe(token)).await).0, ErrorReason::UnknownTopic);
}

#[tokio::test]
async fn topic_that_cannot_be_made_names_the_field_at_fault() {
    let cluster = Cluster::shared();
    let (mut admin, existing) = (cluster.admin(2), cluster.topic(2));
    let good = CreateTopicRequest { topic: unique("topic"), ..Default::default() };
    for (request, expected) in [
        (CreateTopicRequest::default(), invalid("topic")),
        (CreateTopicRequest { partitions: Some(0), ..good.clone() }, invalid("partitions")),
        (CreateTopicRequest { replication_factor: Some(4), ..good.clone() }, invalid("replication_factor")),
        (
            CreateTopicRequest { configs: configs(&[("x", "1")]), ..good },
            (ErrorReason::InvalidConfig, "configs".into()),
        ),
        (
            CreateTopicRequest { topic: existing.clone(), ..Default::default() },
            (ErrorReason::TopicExists, String::new()),
        ),
    ] {
        assert_eq!(refusal(admin.create_topic(request).await), expected);
    }
    let fewer = AddPartitionsRequest { topic: existing, partitions: 1, validate_only: false };
    assert_eq!(refusal(admin.add_partitions(fewer).await), invalid("partitions"));
}

#[tokio::test]
async fn any_node_finds_places_in_a_partition() {
    let cluster = Cluster::shared();
    let topic = cluster.topic(1);
    let records = [10, 20, 30].map(|time| NewRecord {
        timestamp_ms: Some(crate::support::now_ms() / 100 * 100 + time),
        ..record("v")
    });
    let second = records[1].timestamp_ms.unwrap();
    answer(cluster.producer(1).produce(produce(&topic, records)).await);
    let request =
        |place| ListOffsetsRequest { topic: topic.clone(), partitions: vec![0], place, stable: false };
    for (node, place, expected) in [
        (1, Earliest(true), 0),
        (2, Latest(true), 3),
        (3, TimestampMs(second), 1),
        (1, TimestampMs(i64::MAX), 3),
        (2, Offset(9), 3),
    ] {
        let found = until("the leader answers", async || {
            answer(cluster.admin(node).list_offsets(request(at(place))).await)
                .partitions
                .pop()
                .filter(|it| it.error.is_none())
        });
        assert_eq!(found.await.offset, expected, "{place:?}");
    }
    for place in [None, at(Earliest(false)), at(Offset(-1))] {
        assert_eq!(refusal(cluster.admin(1).list_offsets(request(place)).await), invalid("place"));
    }
}

#[tokio::test]
async fn records_are_deleted_at_each_partitions_leader() {
    let cluster = Cluster::shared();
    let topic = cluster.topic(3);
    let records = [0, 1, 1, 2, 2, 2].map(|partition| NewRecord { partition: Some(partition), ..record("v") });
    answer(cluster.producer(1).produce(produce(&topic, records)).await);
    let delete = async |partitions, place| {
        let request = DeleteRecordsRequest { topic: topic.clone(), partitions, before: at(place) };
        let answered = async || {
            let answers = answer(cluster.admin(1).delete_records(request.clone()).await).partitions;
            answers.iter().flat_map(|it| &it.error).all(|error| !error.retriable).then_some(answers)
        };
        let answers = until("no election gets in the way", answered).await;
        answers
            .into_iter()
            .map(|it| it.error.map_or(Ok(it.offset), |error| Err(error.reason())))
            .collect::<Vec<_>>()
    };
    assert_eq!(delete(vec![], Offset(2)).await, [Err(ErrorReason::OffsetOutOfRange), Ok(2), Ok(2)]);
    assert_eq!(delete(vec![2, 0], Latest(true)).await, [Ok(1), Ok(3)]);
}

#[tokio::test]
async fn configs_of_every_kind_of_resource_are_set_and_reset() {
    let cluster = Cluster::shared();
    let mut admin = cluster.admin(1);
    for (resource, name, value, source) in [
        (resource::Resource::Topic(cluster.topic(1)), "retention.ms", "5000", "topic"),
        (resource::Resource::Group(unique("group")), "consumer.session.timeout.ms", "50000", "group"),
        (resource::Resource::Node(2), "leader.replication.throttled.rate", "999999999", "node"),
        (resource::Resource::Cluster(true), "follower.replication.throttled.rate", "999999999", "cluster"),
    ] {
        let resource = Some(Resource { resource: Some(resource) });
        let change = AlterConfigsRequest { resource: resource.clone(), ..Default::default() };
        let set = AlterConfigsRequest { set: configs(&[(name, value)]), ..change.clone() };
        let reset = AlterConfigsRequest { reset: vec![name.into()], ..change.clone() };
        for (request, is_set) in [(set, true), (reset, false)] {
            answer(admin.alter_configs(request).await);
            until("the change is described", async || {
                let described = answer(
                    admin.describe_configs(DescribeConfigsRequest { resource: resource.clone() }).await,
                );
                let is_it = |it: &Config| {
                    (&*it.name, it.value.as_deref(), &*it.source, it.read_only)
                        == (name, Some(value), source, false)
                };
                (described.configs.iter().any(is_it) == is_set).then_some(())
            })
            .await;
        }
        let unknown = AlterConfigsRequest { set: configs(&[("no.such.config", "1")]), ..change };
        assert!(["set", "resource"].contains(&&*refusal(admin.alter_configs(unknown).await).1));
    }
    assert_eq!(refusal(admin.describe_configs(DescribeConfigsRequest::default()).await), invalid("resource"));
}
