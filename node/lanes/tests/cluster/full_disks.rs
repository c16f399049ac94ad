use std::time::Duration;

use loglane_records::Offset;
use tokio::time::sleep;

use crate::cluster::{Cluster, NODES, eventually};
use crate::{KEEP_ALL, journal};

/// Less than half the reserve.
const NEARLY_NOTHING: u64 = 100 << 20;
const PLENTY: u64 = 1 << 40;

impl Cluster {
    async fn fill(&self, nodes: &[usize]) {
        nodes.iter().for_each(|&node| self.disks[node].set_free_bytes(NEARLY_NOTHING));
        let is_full = |&node: &usize| !self.node(node).host.store().takes_copies();
        eventually("the disks are full", || nodes.iter().all(is_full)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_leader_hands_over_waits_as_a_follower_and_resumes() {
    let mut cluster = Cluster::start(1, KEEP_ALL).await;
    cluster.fill(&[0]).await;
    eventually("a node with room leads", || cluster.leader().is_some_and(|leader| leader != 0)).await;
    cluster.write(5, 100).await;
    sleep(Duration::from_secs(3)).await;
    assert_eq!(cluster.node(0).lane.lock().end, Offset(0));
    assert!(cluster.node(cluster.leader().unwrap()).lane.has_room());

    cluster.disks[0].set_free_bytes(PLENTY);
    cluster.assert_whole(0).await;
    cluster.await_leader(0).await;
}

#[tokio::test(start_paused = true)]
async fn when_a_majority_is_full_records_are_refused_but_elections_and_deletions_go_on() {
    let mut cluster = Cluster::start(2, KEEP_ALL).await;
    cluster.write(5, 100).await;
    cluster.fill(&[1, 2]).await;
    eventually("the lane has no room", || !cluster.node(0).lane.has_room()).await;
    cluster.fill(&NODES).await;
    cluster.crash(&[0]).await;
    eventually("another node leads", || cluster.leader().is_some()).await;
    let lane = &cluster.node(cluster.leader().unwrap()).lane;
    journal::change(lane, |holding| holding.offsets.start = Offset(5)).await;
}

#[tokio::test(start_paused = true)]
async fn a_full_follower_that_has_dropped_out_still_learns_what_it_may_delete() {
    let mut cluster = Cluster::start(3, 64 << 10).await;
    cluster.write(5, 100 << 10).await;
    cluster.assert_whole(2).await;
    cluster.fill(&[2]).await;
    cluster.write(1, 100 << 10).await;
    journal::change(&cluster.node(0).lane, |holding| holding.offsets.start = Offset(4)).await;
    cluster.write(5, 100 << 10).await;
    let store = cluster.node(2).lane.store().clone();
    eventually("it has deleted", || store.index().size(journal::PARTITION) < 200 << 10).await;

    cluster.disks[2].set_free_bytes(PLENTY);
    cluster.assert_whole(2).await;
}
