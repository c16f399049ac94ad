//! The cluster's state, moves, and nodes that come and go.

use std::process::Command;

use loglane_proto::v1::*;

use crate::stubs::*;

async fn await_replicas(cluster: &Cluster, topic: &str, wanted: impl Fn(&[i32]) -> bool) {
    let mut admin = cluster.admin(1);
    until("the moves have ended", async || {
        let described = answer(
            admin.describe_topic(DescribeTopicRequest { topic: topic.into(), ..Default::default() }).await,
        );
        let moves =
            answer(admin.list_moves(ListMovesRequest { topic: topic.into(), ..Default::default() }).await);
        (moves.total == 0 && described.partitions.iter().all(|it| wanted(&it.replicas))).then_some(())
    })
    .await;
}

#[tokio::test]
async fn locate_names_leaders_with_their_addresses() {
    let cluster = Cluster::shared();
    let topics = vec![cluster.create_on(&[3]).name.to_string(), unique("none")];
    let request = LocateRequest { topics, ..Default::default() };
    let located = until("all nodes are alive", async || {
        Some(answer(cluster.admin(2).locate(request.clone()).await))
            .filter(|it| it.nodes.len() == 3 && it.topics[0].leaders == [3])
    })
    .await;
    assert_eq!((located.node_id, located.topics[0].max_message_bytes), (2, 1_048_588));
    assert_eq!(located.topics[1].error.as_ref().map(Error::reason), Some(ErrorReason::UnknownTopic));
    let node = &located.nodes[2];
    assert_eq!(
        [&node.grpc_address, &node.kafka_address],
        [&cluster.grpc(3).to_string(), &cluster.address(3).to_string()]
    );
}

#[tokio::test]
async fn partition_is_moved_and_then_given_more_replicas() {
    let cluster = Cluster::shared();
    let (mut admin, topic) = (cluster.admin(2), cluster.create_on(&[1]).name.to_string());
    answer(cluster.producer(1).produce(produce(&topic, [record("v")])).await);
    let to = |replicas| MovePartitionRequest { topic: topic.clone(), replicas, ..Default::default() };
    assert_eq!(refusal(admin.move_partition(to(vec![9])).await), invalid("replicas"));
    answer(admin.move_partition(to(vec![3])).await);
    await_replicas(&cluster, &topic, |replicas| replicas == [3]).await;

    let factor =
        |replication_factor| SetReplicationFactorRequest { topic: topic.clone(), replication_factor };
    assert_eq!(refusal(admin.set_replication_factor(factor(4)).await), invalid("replication_factor"));
    answer(admin.set_replication_factor(factor(3)).await);
    await_replicas(&cluster, &topic, |replicas| replicas.len() == 3).await;
    assert_eq!(
        answer(cluster.producer(1).produce(produce(&topic, [record("v")])).await).records[0].offset,
        1
    );
}

#[tokio::test]
async fn dead_node_shows_in_the_status_and_makes_the_others_unsafe_to_stop() {
    let mut cluster = Cluster::start(3, &[]);
    let (mut admin, topic) = (cluster.admin(1), cluster.create_on(&[3, 2, 1]).name.to_string());
    let check = |node_id| CheckSafeToStopRequest { node_id };
    until("a node is safe to stop", async || {
        answer(admin.check_safe_to_stop(check(2)).await).safe.then_some(())
    })
    .await;
    assert_eq!(refusal(admin.check_safe_to_stop(check(9)).await).0, ErrorReason::UnknownNode);

    cluster.kill(3);
    until("the status shows it", async || {
        let status = answer(admin.describe_cluster(DescribeClusterRequest {}).await);
        let nodes: Vec<_> = status
            .nodes
            .iter()
            .map(|it| {
                (
                    it.alive,
                    it.report.as_ref().is_some_and(|report| report.disk_free_bytes > 0),
                    it.out_of_sync,
                )
            })
            .collect();
        (nodes == [(true, true, 0), (true, true, 0), (false, false, 1)]
            && status.under_replicated_partitions == 1)
            .then_some(())
    })
    .await;
    eventually("the metrics show it", || {
        (cluster.gauge(1, "under_replicated_partitions") == 1).then_some(())
    });
    until("the reason names the topic", async || {
        let verdict = answer(admin.check_safe_to_stop(check(2)).await);
        (!verdict.safe && verdict.reasons.iter().any(|reason| reason.contains(&topic))).then_some(())
    })
    .await;
    assert_eq!(
        answer(admin.elect_leaders(ElectLeadersRequest {}).await),
        ElectLeadersResponse { elected: 0, unavailable: 1 }
    );
}

#[tokio::test]
async fn node_joins_takes_its_share_and_stops_by_itself_once_it_is_decommissioned() {
    let mut cluster = Cluster::start(1, &[]);
    let topic = cluster.topic(1);
    answer(cluster.producer(1).produce(produce(&topic, [record("v")])).await);
    let (mut admin, node_id) = (cluster.admin(1), cluster.join(1));
    let moved = MovePartitionRequest { topic: topic.clone(), replicas: vec![node_id], ..Default::default() };
    until("the partition starts to move", async || admin.move_partition(moved.clone()).await.ok()).await;
    await_replicas(&cluster, &topic, |replicas| replicas == [node_id]).await;

    let start = DecommissionRequest { node_id, ..Default::default() };
    let poll = DecommissionRequest { progress_only: true, ..start };
    assert_eq!(refusal(admin.decommission(poll).await).0, ErrorReason::Refused);
    assert_eq!(
        refusal(admin.decommission(DecommissionRequest { node_id: 9, ..start }).await).0,
        ErrorReason::UnknownNode
    );
    answer(admin.decommission(start).await);
    until("the node has left", async || answer(admin.decommission(poll).await).done.then_some(())).await;
    assert!(cluster.await_exit(node_id).success());
    assert_eq!(
        answer(cluster.producer(1).produce(produce(&topic, [record("v")])).await).records[0].offset,
        1
    );
}

#[tokio::test]
async fn survivor_of_a_lost_majority_goes_on_only_once_the_loss_is_accepted() {
    let mut cluster = Cluster::start(3, &[]);
    let topic = cluster.create_topic(1, &[("min.insync.replicas", "3")]).name.to_string();
    let write = produce(&topic, [record("v")]);
    until("all three have a record", async || cluster.producer(1).produce(write.clone()).await.ok()).await;
    let dir = cluster.data_dir(1);
    let recover = |flags: &[&str]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_loglane"));
        let output = command
            .args(["unsafe-recover", "--lost", "2,3", "--data-dir"])
            .arg(&dir)
            .args(flags)
            .output()
            .unwrap();
        (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    assert!(matches!(recover(&["--accept-data-loss"]), (false, said) if said.contains("in use")));
    (1..=3).for_each(|id| cluster.kill(id));
    let identity = std::fs::read(dir.join("identity")).unwrap();
    assert!(
        matches!(recover(&[]), (false, said) if said.contains("MAY BE LOST") && said.contains("nothing was changed"))
    );
    assert_eq!(std::fs::read(dir.join("identity")).unwrap(), identity);

    assert!(recover(&["--accept-data-loss"]).0);
    cluster.restart(&[1]);
    let request = ListOffsetsRequest {
        topic,
        partitions: vec![0],
        place: at(place::Place::Latest(true)),
        stable: false,
    };
    let end = async || {
        Some(answer(cluster.admin(1).list_offsets(request.clone()).await).partitions[0].offset)
            .filter(|&end| end >= 0)
    };
    assert!(until("the partition has a leader", end).await > 0);
}
