//! Transactions while nodes die and the coordinators' partitions move.

use kafka_protocol::messages::AlterPartitionReassignmentsRequest;
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use loglane_records::Outcome;

use super::offsets::fetch;
use super::states::markers;
use super::transactor::find_coordinator;
use super::{Protocol, Transactor};
use crate::groups::member::new_group;
use crate::support::*;

const ONE_PARTITION_EACH: [&str; 2] =
    ["transaction.state.log.num.partitions=1", "offsets.topic.num.partitions=1"];

fn move_internal_topic(cluster: &Cluster, name: &str, node: i32) {
    let partition = ReassignablePartition::default().with_replicas(Some(vec![node.into()]));
    let topic = ReassignableTopic::default().with_name(topic_name(name)).with_partitions(vec![partition]);
    let request =
        AlterPartitionReassignmentsRequest::default().with_timeout_ms(TIMEOUT_MS).with_topics(vec![topic]);
    eventually("the partition has moved", || {
        cluster.any().call(0, &request);
        (cluster.any().describe(&topic_name(name)).partitions[0].replica_nodes == [node]).then_some(())
    });
}

#[test]
fn open_transaction_goes_on_through_a_failover_a_restart_and_a_move() {
    let mut cluster = Cluster::start(3, &ONE_PARTITION_EACH);
    let (topic, group) = (cluster.create_topic(1, &[]), new_group());
    let mut producers = [Protocol::Old, Protocol::New].map(|protocol| Transactor::start(&cluster, protocol));
    let mut offset = 0;
    let mut go_on = |cluster: &Cluster| {
        assert_eq!(
            fetch(cluster, &group, &topic, true),
            if offset == 0 { Ok(-1) } else { Err(Code::UnstableOffsetCommit) }
        );
        for producer in &mut producers {
            assert_eq!(producer.send(cluster, &topic, 0, &[b"v"]), offset);
            offset += 1;
            producer.send_offset(cluster, &group, &topic, offset);
        }
    };
    go_on(&cluster);

    let coordinator = find_coordinator(&cluster, 1, "any");
    cluster.kill(coordinator);
    go_on(&cluster);

    cluster.ids().into_iter().filter(|&id| id != coordinator).for_each(|id| cluster.kill(id));
    cluster.restart(&[1, 2, 3]);
    go_on(&cluster);

    move_internal_topic(&cluster, "__transaction_state", 1);
    move_internal_topic(&cluster, "__consumer_offsets", 2);
    assert_eq!(fetch(&cluster, &group, &topic, true), Err(Code::UnstableOffsetCommit));
    let [old, new] = &mut producers;
    new.abort(&cluster);
    old.commit(&cluster);
    assert_eq!(fetch(&cluster, &group, &topic, true), Ok(5));
    assert_eq!(markers(&cluster, &topic), [Outcome::Abort, Outcome::Commit]);
}

#[test]
fn next_coordinator_finishes_a_commit_whose_partition_was_down() {
    let mut cluster = Cluster::start(3, &ONE_PARTITION_EACH);
    let (topic, mut producer) = (cluster.create_on(&[3]), Transactor::start(&cluster, Protocol::New));
    producer.send(&cluster, &topic, 0, &[b"v"]);
    cluster.kill(3);
    assert_eq!(producer.end(&cluster, true), None);
    assert_eq!(&*producer.describe(&cluster).transaction_state, "PrepareCommit");

    cluster.kill(find_coordinator(&cluster, 1, &producer.id));
    cluster.restart(&[3]);
    // Nobody asks the new coordinator anything.
    eventually("the marker is written", || (markers(&cluster, &topic) == [Outcome::Commit]).then_some(()));
    producer.await_state(&cluster, "CompleteCommit");
}

#[test]
fn transaction_on_a_deleted_topic_still_ends() {
    let cluster = Cluster::shared();
    let (topic, mut producer) = (cluster.create_topic(1, &[]), Transactor::start(&cluster, Protocol::New));
    producer.send(&cluster, &topic, 0, &[b"v"]);
    let delete = kafka_protocol::messages::DeleteTopicsRequest::default().with_timeout_ms(TIMEOUT_MS);
    let deleted = cluster.any().call(5, &delete.with_topic_names(vec![topic.name.clone()]));
    assert_eq!(error(deleted.responses[0].error_code), None);
    let namesake = cluster.create(new_topic(&topic.name, 1, &[]));
    producer.commit(&cluster);
    assert_eq!(markers(&cluster, &namesake), []);
}
