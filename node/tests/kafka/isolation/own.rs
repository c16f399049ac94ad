//! What readers see of transactions after failovers, moves, deletion and compaction.

use std::process::Command;

use kafka_protocol::messages::DeleteRecordsRequest;
use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};

use super::*;
use crate::reassignments::reassign;

const EAGER: [&str; 4] = [
    "log.cleaner.backoff.ms=200",
    "raft.log.retention.ms=1000",
    "transaction.state.log.num.partitions=1",
    "auto.partition.rebalance.enable=false",
];

/// Waits until a node's replica is stable up to `stable`, and gives all that it has.
fn replica(cluster: &Cluster, node: i32, topic: &Topic, stable: i64) -> PartitionData {
    eventually("the replica has caught up", || {
        fetch(cluster, node, 12, &committed_from(topic, 0)).filter(|it| it.last_stable_offset >= stable)
    })
}

/// Commits `a=1`, aborts `a=2` and commits `b=1`. Returns the offset of the last.
fn commit_abort_commit(cluster: &Cluster, topic: &Topic, producer: &mut Transactor) -> i64 {
    producer.send(cluster, topic, 0, &[b"a=1"]);
    producer.commit(cluster);
    producer.send(cluster, topic, 0, &[b"a=2"]);
    producer.abort(cluster);
    let last = producer.send(cluster, topic, 0, &[b"b=1"]);
    producer.commit(cluster);
    last
}

#[test]
fn aborted_and_open_transactions_survive_a_move_a_failover_and_a_restart() {
    let mut cluster = Cluster::start(3, &EAGER);
    let topic = cluster.create_on(&[1]);
    let mut producer = Transactor::start(&cluster, Protocol::Old);
    commit_abort_commit(&cluster, &topic, &mut producer);
    let open = producer.send(&cluster, &topic, 0, &[b"c=1"]);
    reassign(&cluster, &topic, &[2, 3, 1]);

    let leader = cluster.leader_id(&topic, 0);
    cluster.kill(leader);
    let answer = replica(&cluster, cluster.leader_id(&topic, 0), &topic, open);
    assert_eq!(answer.last_stable_offset, open);
    assert_eq!(committed_values(&answer), ["a=1", "b=1"]);
    producer.abort(&cluster);
    let last = producer.send(&cluster, &topic, 0, &[b"d=1"]);
    producer.commit(&cluster);
    cluster.restart(&[leader]);
    for node in cluster.ids() {
        assert_eq!(committed_values(&replica(&cluster, node, &topic, last + 1)), ["a=1", "b=1", "d=1"]);
    }
}

#[test]
fn compaction_removes_aborted_records_and_an_old_disk_does_not_bring_them_back() {
    let mut cluster = Cluster::start(3, &EAGER);
    let topic = cluster.create_topic(1, &[("cleanup.policy", "compact")]);
    let mut producer = Transactor::start(&cluster, Protocol::New);
    let last = commit_abort_commit(&cluster, &topic, &mut producer);
    assert_eq!(replica(&cluster, 3, &topic, last + 1).aborted_transactions.unwrap().len(), 1);
    cluster.kill(3);
    let (disk, old_disk) = (cluster.data_dir(3), cluster.data_dir(3).with_extension("old"));
    assert!(Command::new("cp").arg("-r").args([&disk, &old_disk]).status().unwrap().success());
    cluster.restart(&[3]);

    // Enough to make a pass due, and then a transaction that it must leave alone.
    let large = [&b"c="[..], &[b'.'; 600_000]].concat();
    let last = [(); 2].map(|()| producer.send(&cluster, &topic, 0, &[&large]))[1];
    producer.commit(&cluster);
    producer.send(&cluster, &topic, 0, &[b"b=2"]);
    let expected = ["a=1", "b=1", "c=......"];
    for node in cluster.ids() {
        eventually("the abort is forgotten", || {
            let answer = replica(&cluster, node, &topic, last + 1);
            let is_forgotten = answer.aborted_transactions.as_ref().unwrap().is_empty();
            (is_forgotten && committed_values(&answer) == expected).then_some(())
        });
    }

    cluster.kill(3);
    std::fs::remove_dir_all(&disk).and_then(|()| std::fs::rename(&old_disk, &disk)).unwrap();
    cluster.restart(&[3]);
    let mut values = committed_values(&replica(&cluster, 3, &topic, last + 1));
    values.dedup();
    assert_eq!(values, expected);
}

#[test]
fn records_can_be_deleted_into_a_transaction_whose_rest_is_still_hidden() {
    let cluster = Cluster::shared();
    let topic = cluster.create_on(&cluster.ids()[..1]);
    let mut producer = Transactor::start(&cluster, Protocol::New);
    (0..3).for_each(|_| _ = producer.send(&cluster, &topic, 0, &[b"no"]));
    let cut = DeleteRecordsTopic::default()
        .with_name(topic.name.clone())
        .with_partitions(vec![DeleteRecordsPartition::default().with_offset(2)]);
    let request = DeleteRecordsRequest::default().with_topics(vec![cut]).with_timeout_ms(TIMEOUT_MS);
    assert_eq!(cluster.leader(&topic, 0).call(2, &request).topics[0].partitions[0].low_watermark, 2);
    assert_eq!(offset_at(&cluster, &topic, -1, 1), 2);

    let commit = WritableTxnMarker::default()
        .with_producer_id(producer.producer.into())
        .with_producer_epoch(producer.epoch)
        .with_transaction_result(true);
    assert_eq!(
        write_marker(&cluster, &topic, 1, commit),
        Some(Code::InvalidRequest),
        "only coordinators commit"
    );
    producer.abort(&cluster);
    let last = cluster.append(&topic, 0, batch(&[b"yes"]));
    assert_eq!(
        committed_values(&fetch_stable(&cluster, &topic, 12, &committed_from(&topic, 2), last + 1)),
        ["yes"]
    );
}
