use std::time::Duration;

use loglane_lanes::{Fatal, StartError};
use tokio::time::{sleep, timeout};

use crate::KEEP_ALL;
use crate::cluster::{Cluster, NODES};

/// Node 2 alone lacks the last writes; node 1 alone shares them with the leader.
async fn write_without_node_2(cluster: &mut Cluster) {
    cluster.crash(&[2]).await;
    cluster.write(5, 100).await;
}

#[tokio::test(start_paused = true)]
async fn a_wiped_node_does_not_vote_until_it_has_caught_up() {
    let mut cluster = Cluster::start(1, KEEP_ALL).await;
    write_without_node_2(&mut cluster).await;
    cluster.crash(&[0, 1]).await;
    cluster.wipe(1);
    cluster.boot(&[1, 2]).await;
    sleep(Duration::from_secs(10)).await;
    assert_eq!(cluster.leader(), None, "neither of the two has the acknowledged writes");

    cluster.boot(&[0]).await;
    cluster.await_leader(0).await;
    cluster.crash(&[0]).await;
    cluster.write(5, 100).await;
    cluster.assert_whole(1).await;
}

#[tokio::test(start_paused = true)]
async fn a_node_started_from_an_old_volume_becomes_a_new_replica() {
    let mut cluster = Cluster::start(2, KEEP_ALL).await;
    cluster.write(5, 100).await;
    let old = cluster.node(1).host.me();
    cluster.stop(1).await;
    let yesterday = cluster.back_up(1);
    cluster.boot(&[1]).await;
    cluster.await_leader(0).await;
    write_without_node_2(&mut cluster).await;

    cluster.crash(&[1]).await;
    cluster.stop(0).await;
    cluster.restore(1, yesterday);
    cluster.boot(&[0, 1]).await;
    assert_eq!(cluster.node(1).host.failed().await, Fatal::Reborn);
    cluster.stop(1).await;

    cluster.boot(&[1, 2]).await;
    assert_ne!(cluster.node(1).host.me(), old);
    cluster.await_leader(0).await;
    cluster.crash(&[0]).await;
    cluster.write(5, 100).await;
    cluster.assert_whole(1).await;
}

/// Node 1 gets a volume from before writes that it shares with node 0 alone, which has lost its power since.
async fn restore_after_the_witness_crashed(seed: u64) -> Cluster {
    let mut cluster = Cluster::start(seed, KEEP_ALL).await;
    cluster.write(5, 100).await;
    cluster.stop(1).await;
    let yesterday = cluster.back_up(1);
    cluster.boot(&[1]).await;
    cluster.await_leader(0).await;
    write_without_node_2(&mut cluster).await;
    cluster.crash(&[0, 1]).await;
    cluster.restore(1, yesterday);
    cluster
}

async fn assert_exposed_and_healed(mut cluster: Cluster) {
    let exposed = timeout(Duration::from_secs(10), cluster.node(1).host.failed()).await;
    assert_eq!(exposed, Ok(Fatal::Reborn));
    cluster.stop(1).await;
    cluster.boot(&[1]).await;
    cluster.write(5, 100).await;
    for node in NODES {
        cluster.assert_whole(node).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_peer_that_crashed_before_a_checkpoint_still_exposes_an_old_volume() {
    let mut cluster = restore_after_the_witness_crashed(7).await;
    cluster.boot(&NODES).await;
    assert_exposed_and_healed(cluster).await;
}

#[tokio::test(start_paused = true)]
async fn an_old_volume_votes_for_nobody_while_a_slow_peer_may_yet_expose_it() {
    let mut cluster = restore_after_the_witness_crashed(8).await;
    cluster.switch.partition(&[0], &[1, 2]);
    cluster.boot(&[0, 2]).await;
    sleep(Duration::from_secs(2)).await;
    cluster.boot(&[1]).await;
    sleep(Duration::from_millis(900)).await;
    assert_eq!(cluster.leader(), None, "neither of the two has the acknowledged writes");
    cluster.switch.heal();
    assert_exposed_and_healed(cluster).await;
}

#[tokio::test(start_paused = true)]
async fn an_idle_cluster_stops_writing() {
    let mut cluster = Cluster::start(9, KEEP_ALL).await;
    cluster.write(5, 100).await;
    sleep(Duration::from_secs(2)).await;
    let written = || NODES.map(|node| cluster.node(node).host.store().written_bytes());
    let before = written();
    sleep(Duration::from_secs(30)).await;
    assert_eq!(written(), before);
}

#[tokio::test(start_paused = true)]
async fn two_empty_founders_do_not_found_a_second_cluster() {
    let mut cluster = Cluster::start(3, KEEP_ALL).await;
    let cluster_id = cluster.node(2).host.cluster_id().to_owned();
    cluster.crash(&NODES).await;
    let mut empty = [0, 1].map(|node| {
        cluster.wipe(node);
        tokio::spawn(cluster.launch(node))
    });
    assert!(timeout(Duration::from_secs(10), &mut empty[0]).await.is_err());

    cluster.boot(&[2]).await;
    for started in empty {
        assert_eq!(started.await.unwrap().unwrap().host.cluster_id(), cluster_id);
    }
}

#[tokio::test(start_paused = true)]
async fn a_directory_of_another_cluster_is_refused() {
    let (mut ours, mut theirs) = (Cluster::start(4, KEEP_ALL).await, Cluster::start(5, KEEP_ALL).await);
    ours.stop(2).await;
    theirs.stop(2).await;
    ours.restore(2, theirs.back_up(2));
    assert!(matches!(ours.launch(2).await, Err(StartError::OtherCluster { .. })));
    ours.write(1, 8).await;
}

#[tokio::test(start_paused = true)]
async fn a_node_that_lost_its_identity_file_is_the_same_replica() {
    let mut cluster = Cluster::start(6, KEEP_ALL).await;
    let before = cluster.node(1).host.me();
    for file in ["identity", "identity.copy", "identity"] {
        cluster.stop(1).await;
        std::fs::remove_file(cluster.dir(1).join(file)).unwrap();
        cluster.boot(&[1]).await;
        assert_eq!(cluster.node(1).host.me(), before);
    }
}
