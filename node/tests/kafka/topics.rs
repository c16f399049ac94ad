//! CreateTopics, CreatePartitions and DeleteTopics.

use kafka_protocol::messages::create_partitions_request::{
    CreatePartitionsAssignment, CreatePartitionsTopic,
};
use kafka_protocol::messages::create_topics_request::{CreatableReplicaAssignment, CreatableTopicConfig};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::{BrokerId, CreatePartitionsRequest, DeleteTopicsRequest, TopicName};
use uuid::Uuid;

use crate::support::*;

pub fn assigned(partition: i32, replicas: &[i32]) -> CreatableReplicaAssignment {
    let replicas = replicas.iter().copied().map(BrokerId).collect();
    CreatableReplicaAssignment::default().with_partition_index(partition).with_broker_ids(replicas)
}

fn grow(name: &TopicName, count: i32, assignments: Option<&[&[i32]]>) -> CreatePartitionsRequest {
    let assignment =
        |ids: &&[i32]| CreatePartitionsAssignment::default().with_broker_ids(assigned(0, ids).broker_ids);
    let topic = CreatePartitionsTopic::default()
        .with_name(name.clone())
        .with_count(count)
        .with_assignments(assignments.map(|all| all.iter().map(assignment).collect()));
    CreatePartitionsRequest::default().with_topics(vec![topic]).with_timeout_ms(TIMEOUT_MS)
}

fn delete(version: i16, name: &TopicName) -> DeleteTopicsRequest {
    let request = DeleteTopicsRequest::default().with_timeout_ms(TIMEOUT_MS);
    match version {
        ..6 => request.with_topic_names(vec![name.clone()]),
        _ => request.with_topics(vec![DeleteTopicState::default().with_name(Some(name.clone()))]),
    }
}

#[track_caller]
fn await_partitions(client: &mut Client, name: &TopicName, count: usize) {
    eventually("the topic has its partitions", || {
        (client.describe(name).partitions.len() == count).then_some(())
    });
}

#[test]
fn every_version_creates_a_topic_once() {
    let cluster = Cluster::shared();
    let mut client = cluster.any();
    for version in 2..=7 {
        let request = create_topics(vec![new_topic(&unique("new"), 3, &[("segment.ms", "60000")])]);
        let created = client.call(version, &request).topics.remove(0);
        assert_eq!((error(created.error_code), created.error_message), (None, None));
        assert_eq!(created.topic_id.is_nil(), version < 7);
        if version >= 5 {
            assert_eq!(
                (created.num_partitions, created.replication_factor),
                (3, cluster.ids().len().min(3) as i16)
            );
            let config =
                created.configs.iter().flatten().find(|config| &*config.name == "segment.ms").unwrap();
            assert_eq!((config.value.as_deref(), config.config_source), (Some("60000"), 1));
        }
        await_partitions(&mut client, &created.name, 3);
        assert_eq!(
            error(client.call(version, &request).topics[0].error_code),
            Some(Code::TopicAlreadyExists)
        );
    }
}

#[test]
fn each_bad_topic_fails_alone_with_its_reason() {
    let cluster = Cluster::shared();
    let node = cluster.ids()[0];
    let topic = |partitions, configs| new_topic(&unique("bad"), partitions, configs);
    let manual = |assignments| topic(-1, &[]).with_assignments(assignments);
    let null = CreatableTopicConfig::default().with_name("segment.ms".into()).with_value(None);
    let cases = [
        (new_topic("a/b", 1, &[]), Some(Code::InvalidTopicException)),
        (topic(0, &[]), Some(Code::InvalidPartitions)),
        (topic(-2, &[]), Some(Code::InvalidPartitions)),
        (topic(1, &[]).with_replication_factor(0), Some(Code::InvalidReplicationFactor)),
        (topic(1, &[]).with_replication_factor(99), Some(Code::InvalidReplicationFactor)),
        (topic(-1, &[]), None),
        (topic(1, &[("no.such.config", "1")]), Some(Code::InvalidConfig)),
        (topic(1, &[("segment.ms", "soon")]), Some(Code::InvalidConfig)),
        (topic(1, &[]).with_configs(vec![null]), Some(Code::InvalidConfig)),
        (manual(vec![assigned(0, &[node])]), None),
        (manual(vec![assigned(0, &[node])]).with_num_partitions(1), Some(Code::InvalidRequest)),
        (manual(vec![assigned(0, &[999])]), Some(Code::InvalidReplicaAssignment)),
        (manual(vec![assigned(0, &[node, node])]), Some(Code::InvalidReplicaAssignment)),
        (manual(vec![assigned(1, &[node])]), Some(Code::InvalidReplicaAssignment)),
    ];
    let response =
        cluster.any().call(7, &create_topics(cases.iter().map(|(topic, _)| topic.clone()).collect()));
    for (topic, expected) in cases {
        let result = response.topics.iter().find(|result| result.name == topic.name).unwrap();
        assert_eq!(error(result.error_code), expected, "{topic:?}");
        assert_eq!(result.error_message.is_some(), expected.is_some());
    }
}

#[test]
fn absurd_partition_count_and_repeated_name_are_refused() {
    let cluster = Cluster::shared();
    let mut client = cluster.any();
    let absurd = create_topics(vec![new_topic(&unique("absurd"), i32::MAX, &[])]);
    assert_eq!(error(client.call(7, &absurd).topics[0].error_code), Some(Code::PolicyViolation));
    let twice = create_topics(vec![new_topic(&unique("twice"), 1, &[]); 2]);
    assert_eq!(error(client.call(7, &twice).topics[0].error_code), Some(Code::InvalidRequest));
}

#[test]
fn validating_changes_nothing() {
    let cluster = Cluster::shared();
    let topic = cluster.create_topic(1, &[]);
    let mut client = cluster.any();
    let create = create_topics(vec![new_topic(&unique("checked"), 2, &[])]);
    assert_eq!(client.call(7, &create.clone().with_validate_only(true)).topics[0].num_partitions, 2);
    assert_eq!(error(client.call(7, &create).topics[0].error_code), None);
    let grow = grow(&topic.name, 2, None);
    assert_eq!(error(client.call(3, &grow.clone().with_validate_only(true)).results[0].error_code), None);
    assert_eq!(error(client.call(3, &grow).results[0].error_code), None);
}

#[test]
fn every_version_adds_partitions_that_take_writes() {
    let cluster = Cluster::shared();
    let topic = cluster.create_topic(1, &[]);
    let mut client = cluster.any();
    for version in 0..=3 {
        let added = i32::from(version) + 1;
        assert_eq!(
            error(client.call(version, &grow(&topic.name, added + 1, None)).results[0].error_code),
            None
        );
        assert_eq!(cluster.leader(&topic, added).produce(&topic, added, batch(&[b"v"])).base_offset, 0);
    }
    for (request, expected) in [
        (grow(&topic.name, 5, None), Code::InvalidPartitions),
        (grow(&topic.name, 2, None), Code::InvalidPartitions),
        (grow(&topic.name, 6, Some(&[])), Code::InvalidReplicaAssignment),
        (grow(&topic.name, 6, Some(&[&[999]])), Code::InvalidReplicaAssignment),
        (grow(&topic_name(&unique("none")), 2, None), Code::UnknownTopicOrPartition),
    ] {
        assert_eq!(error(client.call(3, &request).results[0].error_code), Some(expected), "{request:?}");
    }
}

#[test]
fn every_version_deletes_and_a_recreated_topic_starts_afresh() {
    let cluster = Cluster::shared();
    let name = unique("again");
    let mut client = cluster.any();
    let mut ids = Vec::new();
    for version in 1..=6 {
        let topic = cluster.create(new_topic(&name, 1, &[]));
        assert!(!ids.contains(&topic.id));
        ids.push(topic.id);
        assert_eq!(cluster.leader(&topic, 0).produce(&topic, 0, batch(&[b"v"])).base_offset, 0);

        let deleted = client.call(version, &delete(version, &topic.name)).responses.remove(0);
        assert_eq!((error(deleted.error_code), deleted.name.as_ref()), (None, Some(&topic.name)));
        await_partitions(&mut client, &topic.name, 0);
        let again = client.call(version, &delete(version, &topic.name)).responses.remove(0);
        assert_eq!(error(again.error_code), Some(Code::UnknownTopicOrPartition));
    }
}

#[test]
fn topic_is_deleted_by_either_name_or_id() {
    let cluster = Cluster::shared();
    let topic = cluster.create_topic(1, &[]);
    let mut client = cluster.any();
    for (name, id, expected) in [
        (Some(topic.name.clone()), topic.id, Some(Code::InvalidRequest)),
        (None, Uuid::nil(), Some(Code::InvalidRequest)),
        (None, Uuid::new_v4(), Some(Code::UnknownTopicId)),
        (None, topic.id, None),
    ] {
        let state = DeleteTopicState::default().with_name(name).with_topic_id(id);
        let request = DeleteTopicsRequest::default().with_topics(vec![state]).with_timeout_ms(TIMEOUT_MS);
        let result = client.call(6, &request).responses.remove(0);
        assert_eq!((error(result.error_code), result.topic_id), (expected, id));
    }
    await_partitions(&mut client, &topic.name, 0);
}

mod own {
    use super::*;

    #[test]
    fn created_topic_is_usable_at_once_through_every_node() {
        let cluster = Cluster::start(3, &[]);
        let mut clients: Vec<_> = (1..=3).map(|node| cluster.client(node)).collect();
        for round in 0..12 {
            let request = create_topics(vec![new_topic(&unique("now"), 3, &[])]);
            let created = clients[round % 3].call(7, &request).topics.remove(0);
            let topic = Topic { name: created.name, id: created.topic_id };
            let described = clients[(round + 1) % 3].describe(&topic.name);
            assert_eq!(described.partitions.len(), 3, "{described:?}");
            for partition in described.partitions {
                let leader = &mut clients[partition.leader_id.0 as usize - 1];
                assert_eq!(
                    error(leader.produce(&topic, partition.partition_index, batch(&[b"v"])).error_code),
                    None
                );
            }
        }
    }

    #[test]
    fn deletion_can_be_turned_off() {
        let cluster = Cluster::start(1, &["delete.topic.enable=false"]);
        let topic = cluster.create_topic(1, &[]);
        let code = cluster.any().call(6, &delete(6, &topic.name)).responses[0].error_code;
        assert_eq!(error(code), Some(Code::TopicDeletionDisabled));
    }
}
