//! A partition on its way from the cluster's lane, on nodes 0 to 2, to a lane on nodes 2 to 4.

use std::time::Duration;

use loglane_lanes::{Holding, Lane, Pace, Replica};
use loglane_records::{LaneId, Offset};
use tokio::time::{Instant, sleep, timeout};

use crate::KEEP_ALL;
use crate::cluster::{Cluster, LANE, NODES, eventually, ids};
use crate::journal::{self, Journal, PARTITION};

const TARGET: LaneId = LaneId(2);
const RECORD_BYTES: usize = 200 << 10;

struct Move {
    cluster: Cluster,
    members: Vec<Replica>,
    /// Of nodes 2, 3 and 4.
    lanes: Vec<Lane<Journal>>,
}

impl Move {
    async fn begin(seed: u64) -> Self {
        let mut cluster = Cluster::start(seed, KEEP_ALL).await;
        cluster.boot(&[3, 4]).await;
        cluster.write(20, RECORD_BYTES).await;
        let lanes = cluster.open_lane(TARGET, &[2, 3, 4]).await;
        Self { members: [2, 3, 4].map(|node| cluster.node(node).host.me()).into(), cluster, lanes }
    }

    async fn copy(&self, node: usize, pace: Pace) -> std::io::Result<()> {
        let holding = self.cluster.node(0).lane.lock().whole();
        self.cluster.node(node).host.copy(TARGET, LANE, &ids(&NODES), &[holding], pace).await
    }

    /// Node 4 is left to fend for itself.
    async fn adopt(&self) {
        for node in [2, 3] {
            self.copy(node, Pace::Urgent).await.unwrap();
            self.cluster.node(node).host.checkpoint().await.unwrap();
        }
        let (holding, sum) = (self.cluster.node(0).lane.lock().whole(), self.cluster.written.iter().sum());
        let ticket = {
            let mut leader = self.lanes[0].lead().unwrap();
            leader.require([holding.clone()], LANE, &ids(&NODES));
            journal::draft_state(&mut leader, &holding, sum)
        };
        ticket.committed().await.unwrap();
    }

    async fn drop_old_copy(&self) {
        journal::change(&self.cluster.node(0).lane, |holding| holding.offsets = Offset(0)..Offset(0)).await;
        eventually("it is gone", || NODES.iter().all(|&node| self.cluster.node(node).lane.lock().end.0 == 0))
            .await;
    }

    async fn append(&mut self) {
        let number = self.cluster.written.len() as u64 + 1;
        journal::draft(&self.lanes[0], number, 8).unwrap().1.committed().await.unwrap();
        self.cluster.written.push(number);
    }

    async fn reboot(&mut self, node: usize) {
        self.cluster.boot(&[node]).await;
        self.lanes[node - 2] = self.cluster.reopen_lane(TARGET, node, &self.members).await;
    }

    fn copied(&self, node: usize) -> i64 {
        self.lanes[node - 2].store().index().end(PARTITION).0
    }

    fn written_records(&self, node: usize) -> u64 {
        self.cluster.node(node).host.store().written_bytes() / RECORD_BYTES as u64
    }

    async fn assert_whole(&self, node: usize) {
        let (lane, written) = (&self.lanes[node - 2], &self.cluster.written);
        eventually("the node catches up", || lane.lock().end.0 == written.len() as i64).await;
        let start = lane.lock().start.0 as usize;
        assert_eq!(journal::read(self.cluster.node(node).host.store(), lane).await, written[start..]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_throttled_copy_goes_on_where_it_was_cut_off_and_from_whichever_node_is_there() {
    let mut moving = Move::begin(1).await;
    moving.cluster.node(3).host.set_transfer_rate(4 * RECORD_BYTES as u64);
    let began = Instant::now();
    assert!(timeout(Duration::from_secs(1), moving.copy(3, Pace::Throttled)).await.is_err());
    assert!(moving.cluster.node(0).lane.is_being_copied(PARTITION));
    moving.cluster.switch.cut(3, 0);
    moving.copy(3, Pace::Throttled).await.unwrap();
    assert!(began.elapsed() > Duration::from_secs(4), "took {:?} of simulated time", began.elapsed());
    assert_eq!((moving.copied(3), moving.written_records(3)), (20, 20));

    moving.cluster.write(8, RECORD_BYTES).await;
    moving.cluster.assert_whole(1).await;
    let began = Instant::now();
    moving.copy(3, Pace::Urgent).await.unwrap();
    assert!(began.elapsed() < Duration::from_secs(1), "took {:?} of simulated time", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_copy_that_ends_below_the_clean_offset_or_the_start_is_pulled_again() {
    let mut moving = Move::begin(2).await;
    moving.copy(3, Pace::Urgent).await.unwrap();
    moving.cluster.write(5, RECORD_BYTES).await;
    journal::change(&moving.cluster.node(0).lane, |holding| holding.clean = Offset(22)).await;
    // In slices, each of which ends below the clean offset too.
    moving.cluster.node(3).host.set_transfer_rate(10 * RECORD_BYTES as u64);
    while timeout(Duration::from_millis(500), moving.copy(3, Pace::Throttled)).await.is_err() {}
    assert_eq!((moving.copied(3), moving.written_records(3)), (25, 45));

    moving.cluster.write(5, RECORD_BYTES).await;
    journal::change(&moving.cluster.node(0).lane, |holding| holding.offsets.start = Offset(28)).await;
    moving.adopt().await;
    moving.assert_whole(3).await;
    assert_eq!(moving.written_records(3), 47);
}

#[tokio::test(start_paused = true)]
async fn a_copy_that_may_hold_forgotten_aborted_records_is_no_source() {
    let moving = Move::begin(8).await;
    let holding = Holding { forgotten: Offset(5), ..moving.cluster.node(0).lane.lock().whole() };
    let (host, nodes) = (&moving.cluster.node(3).host, ids(&NODES));
    assert!(host.copy(TARGET, LANE, &nodes, &[holding], Pace::Urgent).await.is_err());
    assert_eq!(moving.copied(3), 0);
}

#[tokio::test(start_paused = true)]
async fn a_replica_without_the_records_neither_applies_the_adoption_nor_keeps_the_lead() {
    let mut moving = Move::begin(3).await;
    moving.cluster.disks[4].set_free_bytes(100 << 20);
    let store = moving.cluster.node(4).host.store().clone();
    eventually("it has no room to pull", || !store.takes_copies()).await;
    moving.adopt().await;
    moving.append().await;
    moving.lanes.iter().for_each(|lane| lane.set_members(&ids(&[4, 2, 3]), &[]));
    sleep(Duration::from_secs(3)).await;
    assert_eq!(moving.lanes[2].lock().end, Offset(0));
    moving.append().await;

    moving.cluster.disks[4].set_free_bytes(1 << 40);
    moving.assert_whole(4).await;
    eventually("now it may lead", || moving.lanes[2].lead().is_ok()).await;
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_replays_the_adoption_after_the_old_copy_has_gone_pulls_from_its_peers() {
    let mut moving = Move::begin(4).await;
    moving.adopt().await;
    moving.assert_whole(4).await;
    moving.cluster.crash(&[4]).await;
    moving.drop_old_copy().await;
    moving.append().await;
    moving.reboot(4).await;
    assert_eq!(moving.copied(4), 0, "no checkpoint covered its copy");
    moving.assert_whole(4).await;
}

#[tokio::test(start_paused = true)]
async fn a_later_deletion_does_not_block_the_replay_of_an_adoption() {
    for (seed, left) in [(5, Offset(15)..Offset(21)), (6, Offset(21)..Offset(21)), (7, Offset(0)..Offset(0))]
    {
        let mut moving = Move::begin(seed).await;
        moving.cluster.crash(&[4]).await;
        moving.adopt().await;
        moving.drop_old_copy().await;
        moving.append().await;
        journal::change(&moving.lanes[0], |holding| holding.offsets = left.clone()).await;
        // With a source out of reach, only a peer's word can tell that nothing is left to wait for.
        moving.cluster.switch.partition(&[1], &[0, 2, 3, 4]);
        moving.cluster.written.truncate(left.end.0 as usize);
        moving.reboot(4).await;
        eventually("it has replayed", || moving.lanes[2].is_caught_up()).await;
        moving.assert_whole(4).await;
    }
}
