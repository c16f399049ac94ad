//! Reassignments, replication factors, throttles and elections.

use std::time::Duration;

use loglane_broker::Error;
use loglane_records::NodeId;
use loglane_state::config::{Edit, Operation};
use loglane_state::metadata::{Reassignment, RefusalKind, SettingsChange, Stage};
use tokio::time::{sleep, timeout};

use crate::cluster::{Cluster, PATIENCE, is_settled, topic};
use crate::load::Load;

/// No replicas cancel the move.
async fn reassign(cluster: &Cluster, replicas: &[i32]) -> Result<(), Error> {
    let (replicas, cancel) = (replicas.to_vec(), replicas.is_empty());
    let wanted = Reassignment { topic: "t".into(), partition: 0, replicas, cancel };
    cluster.any().reassign(vec![wanted], PATIENCE).await.remove(0)
}

async fn throttle(cluster: &Cluster, node: i32, operation: Operation) {
    let edits = vec![Edit::new("follower.replication.throttled.rate", operation, "10000")];
    let change = SettingsChange { node: Some(node), edits, replace: false };
    cluster.any().alter_settings(vec![change], false).await.remove(0).unwrap();
}

fn kind<T>(result: Result<T, Error>) -> Option<RefusalKind> {
    if let Err(Error::Refused(refusal)) = result { Some(refusal.kind()) } else { None }
}

#[tokio::test(start_paused = true)]
async fn a_throttled_reassignment_is_listed_can_be_cancelled_and_ends_once_the_throttle_goes() {
    let cluster = Cluster::of(3).await;
    cluster.create(topic("t", 1, Some(2))).await;
    assert_eq!(cluster.replicas("t").await, [[1, 2]]);
    let mut load = Load::start(&cluster, 200_000).await;
    for _ in 0..15 {
        load.round(&cluster).await;
    }
    throttle(&cluster, 3, Operation::Set).await;

    reassign(&cluster, &[3, 2]).await.unwrap();
    sleep(Duration::from_secs(10)).await;
    let listed = cluster.broker(2).reassignments().await.remove(0);
    let lists =
        [listed.replicas().collect(), listed.adding().collect(), listed.removing().collect::<Vec<_>>()];
    assert_eq!(lists, [&[3, 2, 1].map(NodeId)[..], &[NodeId(3)], &[NodeId(1)]]);
    assert_eq!(listed.stage, Stage::Copying);

    reassign(&cluster, &[]).await.unwrap();
    assert_eq!(kind(reassign(&cluster, &[]).await), Some(RefusalKind::NoReassignment));
    assert_eq!(cluster.replicas("t").await, [[1, 2]]);

    reassign(&cluster, &[3, 1]).await.unwrap();
    load.round(&cluster).await;
    throttle(&cluster, 3, Operation::Delete).await;
    cluster.until("the move ends", is_settled).await;
    assert_eq!(cluster.replicas("t").await, [[3, 1]]);
    load.verify(&cluster).await;
    cluster.stop().await;
}

/// Moves a partition, and parts `side` from `other` once the move can no longer be cancelled.
async fn move_across_a_split(nodes: i32, [from, to]: [&[i32]; 2], side: &[usize], other: &[usize]) {
    let cluster = Cluster::of(nodes).await;
    cluster.create(topic("t", 1, None)).await;
    let mut load = Load::start(&cluster, 100).await;
    reassign(&cluster, from).await.unwrap();
    load.until(&cluster, "it is in its first place", is_settled).await;

    cluster.switch.set_delay(Duration::from_millis(20));
    let split = async {
        while cluster.broker(to[0]).reassignments().await.iter().all(|it| it.stage != Stage::Sealing) {
            sleep(Duration::from_millis(1)).await;
        }
        cluster.switch.partition(side, other);
    };
    let (begun, split) = tokio::join!(reassign(&cluster, to), timeout(PATIENCE, split));
    assert_eq!((begun, split), (Ok(()), Ok(())));
    // The new lane has to fetch this from the other side.
    load.write_and_commit(&cluster).await;
    sleep(Duration::from_secs(10)).await;
    assert_eq!(cluster.replicas("t").await, [to]);
    load.write_and_commit(&cluster).await;

    cluster.switch.heal();
    cluster.until("the move ends", is_settled).await;
    load.verify(&cluster).await;
    cluster.stop().await;
}

#[tokio::test(start_paused = true)]
async fn a_move_ends_although_the_new_leader_loses_the_old_one_and_the_control_leader() {
    move_across_a_split(3, [&[1, 2, 3], &[3, 2, 1]], &[3], &[1]).await;
}

#[tokio::test(start_paused = true)]
async fn a_move_ends_although_only_a_node_of_neither_lane_connects_their_majorities() {
    move_across_a_split(5, [&[2, 5, 3], &[3, 4, 5]], &[3, 4], &[2, 5]).await;
}

#[tokio::test(start_paused = true)]
async fn a_topics_replication_factor_rises_and_falls_under_load() {
    let cluster = Cluster::of(3).await;
    cluster.create(topic("t", 3, Some(1))).await;
    let mut load = Load::start(&cluster, 100).await;
    for factor in [3, 2] {
        cluster.any().set_replication_factor("t", factor).await.unwrap();
        load.until(&cluster, "the new factor", is_settled).await;
        assert!(cluster.replicas("t").await.iter().all(|nodes| nodes.len() == factor as usize));
    }
    let refused = cluster.any().set_replication_factor("t", 4).await;
    assert_eq!(kind(refused), Some(RefusalKind::InvalidReplicationFactor));
    load.verify(&cluster).await;
    cluster.stop().await;
}

#[tokio::test(start_paused = true)]
async fn an_election_needs_a_preferred_leader_that_is_in_sync_and_not_leading() {
    let mut cluster = Cluster::of(3).await;
    cluster.create(topic("t", 3, None)).await;
    let elect = async |cluster: &Cluster, partition| {
        cluster.any().elect_leaders(Some(vec![("t".into(), partition)]), PATIENCE).await.remove(0).result
    };
    cluster.until("each leads one", |status| status.nodes.iter().all(|node| node.leaders == 1)).await;
    assert_eq!(kind(elect(&cluster, 2).await), Some(RefusalKind::ElectionNotNeeded));
    assert_eq!(elect(&cluster, 3).await, Err(Error::UnknownPartition));

    cluster.crash(3).await;
    cluster.until("another leads", |status| status.offline + status.nodes[2].leaders == 0).await;
    let all = cluster.any().elect_leaders(None, PATIENCE).await;
    let all: Vec<_> = all.into_iter().map(|it| (it.partition, kind(it.result))).collect();
    assert_eq!(all, [(2, Some(RefusalKind::PreferredLeaderUnavailable))]);

    cluster.start(&[3]).await;
    cluster.until("it is in sync", is_settled).await;
    // The lead also goes back by itself, a little later.
    let elected = elect(&cluster, 2).await;
    assert!(elected.is_ok() || kind(elected) == Some(RefusalKind::ElectionNotNeeded));
    let topic = cluster.any().topic("t").unwrap();
    assert_eq!(cluster.any().leader_of(&topic, 2).unwrap().0, NodeId(3));
    cluster.stop().await;
}
