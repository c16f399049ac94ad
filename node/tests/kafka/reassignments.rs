//! AlterPartitionReassignments and ListPartitionReassignments. They need three nodes.

use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::list_partition_reassignments_request::ListPartitionReassignmentsTopics;
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, BrokerId, ListPartitionReassignmentsRequest,
};
use loglane_records::Batch;

use crate::support::*;

fn request(topic: &Topic, partition: i32, replicas: Option<&[i32]>) -> AlterPartitionReassignmentsRequest {
    let replicas = replicas.map(|ids| ids.iter().map(|&id| id.into()).collect());
    let partition = ReassignablePartition::default().with_partition_index(partition).with_replicas(replicas);
    let topic = ReassignableTopic::default().with_name(topic.name.clone()).with_partitions(vec![partition]);
    AlterPartitionReassignmentsRequest::default().with_timeout_ms(TIMEOUT_MS).with_topics(vec![topic])
}

fn alter(cluster: &Cluster, version: i16, request: &AlterPartitionReassignmentsRequest) -> Option<Code> {
    let answer = cluster.any().call(version, request);
    assert_eq!(error(answer.error_code), None);
    error(answer.responses[0].partitions[0].error_code)
}

fn ids(nodes: &[BrokerId]) -> Vec<i32> {
    nodes.iter().map(|node| node.0).collect()
}

/// The replicas, those being added and those being removed, while a partition moves.
fn ongoing(cluster: &Cluster, topic: &Topic, partition: i32) -> Option<[Vec<i32>; 3]> {
    let wanted = ListPartitionReassignmentsTopics::default()
        .with_name(topic.name.clone())
        .with_partition_indexes(vec![partition]);
    let request = ListPartitionReassignmentsRequest::default().with_topics(Some(vec![wanted]));
    let it = cluster.any().call(0, &request).topics.pop()?.partitions.pop()?;
    Some([ids(&it.replicas), ids(&it.adding_replicas), ids(&it.removing_replicas)])
}

fn await_replicas(cluster: &Cluster, topic: &Topic, expected: &[i32]) {
    eventually("the move has ended", || {
        let replicas = ids(&cluster.any().describe(&topic.name).partitions[0].replica_nodes);
        (replicas == expected && ongoing(cluster, topic, 0).is_none()).then_some(())
    });
}

/// Moves partition 0, and waits until it has arrived.
pub fn reassign(cluster: &Cluster, topic: &Topic, replicas: &[i32]) {
    assert_eq!(alter(cluster, 1, &request(topic, 0, Some(replicas))), None);
    await_replicas(cluster, topic, replicas);
}

#[test]
fn every_version_moves_a_partition_with_its_records_and_raises_its_epoch() {
    let cluster = Cluster::shared();
    let [a, b, c, ..] = cluster.ids()[..] else { panic!("this test needs three nodes") };
    let topic = cluster.create_on(&[a]);
    let epoch = || cluster.any().describe(&topic.name).partitions[0].leader_epoch;
    for (version, replicas) in [(0, &[b][..]), (1, &[c, a])] {
        let (offset, before) = (cluster.append(&topic, 0, batch(&[b"v"])), epoch());
        assert_eq!(offset, i64::from(version));
        assert_eq!(alter(&cluster, version, &request(&topic, 0, Some(replicas))), None);
        await_replicas(&cluster, &topic, replicas);
        eventually("the epoch has risen", || (epoch() > before).then_some(()));
        let stored = cluster.leader(&topic, 0).read(&topic, 0, offset);
        assert_eq!(Batch::parse(&stored).unwrap().base_offset().0, offset);
    }
}

#[test]
fn move_that_cannot_be_made_is_refused_with_its_reason() {
    let cluster = Cluster::shared();
    let [a, b, ..] = cluster.ids()[..] else { panic!("this test needs two nodes") };
    let topic = cluster.create_on(&[a]);
    let missing = Topic { name: topic_name(&unique("none")), ..topic.clone() };
    for (request, expected) in [
        (request(&missing, 0, Some(&[a])), Code::UnknownTopicOrPartition),
        (request(&topic, 1, Some(&[a])), Code::UnknownTopicOrPartition),
        (request(&topic, 0, Some(&[])), Code::InvalidReplicaAssignment),
        (request(&topic, 0, Some(&[b, b])), Code::InvalidReplicaAssignment),
        (request(&topic, 0, Some(&[999])), Code::InvalidReplicaAssignment),
        (request(&topic, 0, None), Code::NoReassignmentInProgress),
        (
            request(&topic, 0, Some(&[a, b])).with_allow_replication_factor_change(false),
            Code::InvalidReplicationFactor,
        ),
    ] {
        assert_eq!(alter(&cluster, 1, &request), Some(expected), "{request:?}");
    }
    await_replicas(&cluster, &topic, &[a]);
}

mod own {
    use super::*;

    #[test]
    fn throttled_move_is_listed_and_can_be_cancelled() {
        let cluster = Cluster::start(3, &["replica.transfer.bytes.per.second=1"]);
        let topic = cluster.create_on(&[1]);
        for _ in 0..6 {
            cluster.append(&topic, 0, batch(&[&vec![7; 1_000_000]]));
        }
        assert_eq!(alter(&cluster, 1, &request(&topic, 0, Some(&[3]))), None);
        assert_eq!(ongoing(&cluster, &topic, 0), Some([vec![3, 1], vec![3], vec![1]]));
        assert_eq!(ongoing(&cluster, &topic, 1), None);
        let all = ListPartitionReassignmentsRequest::default().with_topics(None);
        assert_eq!(cluster.any().call(0, &all).topics[0].name, topic.name);

        assert_eq!(alter(&cluster, 1, &request(&topic, 0, None)), None);
        await_replicas(&cluster, &topic, &[1]);
        assert_eq!(cluster.append(&topic, 0, batch(&[b"v"])), 6);
    }
}
