use std::time::Duration;

use loglane_records::Offset;
use loglane_store::Compaction;
use tokio::time::{Instant, sleep};

use crate::KEEP_ALL;
use crate::cluster::{Cluster, Running, eventually};
use crate::journal::{self, PARTITION};

const RETENTION_BYTES: u64 = 256 << 10;

impl Cluster {
    /// Writes a key through node 0, with the value of this number or else a tombstone.
    pub async fn put(&self, key: &str, number: Option<u64>, bytes: usize) {
        let value = number.map(|number| journal::value(number, bytes));
        let drafted = journal::draft_record(&self.node(0).lane, Some(key.as_bytes()), value.as_deref());
        drafted.unwrap().1.committed().await.unwrap();
    }

    /// Compacts a node's copy, and drops its tombstones below `clean`.
    pub async fn sweep(&self, node: usize, clean: Offset) {
        let Running { host, lane } = self.node(node);
        host.checkpoint().await.unwrap();
        let rules = Compaction {
            stable: Offset(i64::MAX),
            aborted: Default::default(),
            lane: lane.store().clone(),
            partition: PARTITION,
            clean,
            cleanable_ms: 0,
            ripe_ms: 0,
            overdue_ms: Some(0),
            min_dirty_ratio: 0.0,
        };
        // The value goes in one pass, and its tombstone in the next.
        for _ in 0..2 {
            host.store().compact(vec![rules.clone()], 0, 1 << 20, u64::MAX).await.unwrap();
        }
    }
}

/// Node 2 is down, and the others have purged all that it lacks.
async fn left_behind(seed: u64, records: usize) -> Cluster {
    let mut cluster = Cluster::start(seed, RETENTION_BYTES).await;
    cluster.write(5, 100).await;
    cluster.assert_whole(2).await;
    let last = cluster.node(2).lane.store().last().unwrap().index;
    cluster.crash(&[2]).await;
    cluster.write(records, 100 << 10).await;
    for node in [0, 1] {
        let store = cluster.node(node).lane.store();
        eventually("the log is purged", || store.purged().is_some_and(|purged| purged.index > last)).await;
    }
    cluster
}

#[tokio::test(start_paused = true)]
async fn a_node_that_was_away_past_the_purge_gets_records_and_state_and_keeps_them() {
    let mut cluster = left_behind(1, 20).await;
    cluster.boot(&[2]).await;
    cluster.assert_whole(2).await;

    // Only node 2 has the last write, so it has to lead.
    cluster.crash(&[1]).await;
    cluster.write(1, 100).await;
    cluster.crash(&[0, 2]).await;
    cluster.boot(&[1, 2]).await;
    cluster.write(1, 100).await;
    assert_eq!(cluster.leader(), Some(2));
    cluster.assert_whole(2).await;
}

#[tokio::test(start_paused = true)]
async fn a_power_cut_during_the_transfer_leaves_no_state_without_its_records() {
    let mut cluster = left_behind(2, 100).await;
    let mut interrupted = 0;
    for changes in 0.. {
        cluster.boot(&[2]).await;
        cluster.disks[2].cut_power_after(changes);
        let node = cluster.node(2).clone();
        let caught_up = || node.lane.lock().end.0 == cluster.written.len() as i64;
        tokio::select! {
            _ = node.host.failed() => {}
            () = eventually("it catches up", caught_up) => break,
        }
        interrupted += usize::from(node.lane.store().index().end(PARTITION) > Offset(5));
        cluster.crash(&[2]).await;

        // Alone, it has to be able to serve all that its state claims.
        cluster.switch.cut(2, 0);
        cluster.switch.cut(2, 1);
        cluster.boot(&[2]).await;
        assert!(cluster.written.starts_with(&cluster.read(2).await));
        cluster.crash(&[2]).await;
        cluster.switch.heal();
    }
    assert!(interrupted > 0, "no cut fell within the transfer");
    cluster.crash(&[2]).await;
    cluster.boot(&[2]).await;
    cluster.assert_whole(2).await;
}

#[tokio::test(start_paused = true)]
async fn a_node_catches_up_while_writes_and_purges_go_on() {
    let mut cluster = left_behind(3, 50).await;
    cluster.boot(&[2]).await;
    let lane = cluster.node(2).lane.clone();
    while lane.lock().end.0 + 2 < cluster.written.len() as i64 {
        assert!(cluster.written.len() < 500, "it never joins the stream of entries");
        cluster.write(1, 20 << 10).await;
        sleep(Duration::from_millis(10)).await;
    }
    cluster.assert_whole(2).await;
}

#[tokio::test(start_paused = true)]
async fn a_leader_does_not_keep_making_images_for_a_node_that_is_down() {
    let cluster = left_behind(4, 20).await;
    let images = || cluster.node(0).lane.lock().images.get();
    let before = images();
    sleep(Duration::from_secs(20)).await;
    assert!(images() <= before + 1, "{} images were made", images() - before);
}

#[tokio::test(start_paused = true)]
async fn a_throttled_catch_up_keeps_to_the_rate_and_the_leader_keeps_its_log_meanwhile() {
    let mut cluster = left_behind(5, 30).await;
    cluster.boot(&[2]).await;
    cluster.node(2).host.set_transfer_rate(500 << 10);
    let (began, lane) = (Instant::now(), cluster.node(2).lane.clone());
    eventually("it has begun", || lane.store().index().end(PARTITION) > Offset(5)).await;
    let images = cluster.node(0).lane.lock().images.get();
    cluster.write(7, 100 << 10).await;
    cluster.assert_whole(2).await;
    assert!(began.elapsed() > Duration::from_secs(5), "3 MB came in {:?}", began.elapsed());
    assert_eq!(cluster.node(0).lane.lock().images.get(), images);
}

#[tokio::test(start_paused = true)]
async fn a_node_whose_copy_ends_below_the_log_start_gets_only_what_is_left() {
    let mut cluster = left_behind(6, 20).await;
    journal::change(&cluster.node(0).lane, |holding| holding.offsets.start = Offset(23)).await;
    cluster.boot(&[2]).await;
    cluster.assert_whole(2).await;
    assert!(cluster.node(2).host.store().written_bytes() < 300 << 10);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_dropped_its_copy_to_refetch_it_applies_nothing_until_it_has_it_back() {
    let mut cluster = Cluster::start(7, KEEP_ALL).await;
    cluster.write(5, 100).await;
    cluster.assert_whole(2).await;
    // What a crash leaves in the middle of a refetch.
    cluster.node(2).lane.store().index().remove(PARTITION);
    cluster.stop(2).await;
    cluster.write(5, 100).await;
    cluster.boot(&[2]).await;
    cluster.assert_whole(2).await;
}

#[tokio::test(start_paused = true)]
async fn a_quiet_lane_is_purged_by_age() {
    let mut cluster = Cluster::start(8, KEEP_ALL).await;
    cluster.write(5, 100).await;
    cluster.crash(&[2]).await;
    cluster.write(5, 100).await;
    for node in [0, 1] {
        let Running { host, lane } = cluster.node(node);
        host.set_raft_log_age(Duration::from_secs(2));
        eventually("every entry is purged", || lane.store().purged() == lane.store().last()).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_value_does_not_outlive_its_tombstone_on_a_node_that_was_away() {
    let mut cluster = Cluster::start(9, RETENTION_BYTES).await;
    let Running { host, lane } = cluster.node(0).clone();
    cluster.put("deleted", Some(1), 100 << 10).await;
    cluster.put("kept", Some(2), 100 << 10).await;
    eventually("node 2 has both", || cluster.node(2).lane.lock().end.0 == 2).await;
    cluster.stop(2).await;
    cluster.put("deleted", None, 100 << 10).await;
    for number in 3..=10 {
        cluster.put("changing", Some(number), 100 << 10).await;
    }
    journal::change(&lane, |holding| holding.clean = Offset(5)).await;
    eventually("the log is purged", || lane.store().purged().is_some_and(|purged| purged.index.0 > 6)).await;
    cluster.sweep(0, Offset(5)).await;
    assert_eq!(journal::read_from(host.store(), &lane, Offset(0)).await.unwrap(), [2, 10]);

    cluster.boot(&[2]).await;
    let Running { host, lane } = cluster.node(2);
    eventually("it catches up", || lane.lock().end.0 == 11).await;
    assert_eq!(journal::read_from(host.store(), lane, Offset(0)).await.unwrap(), [2, 10]);
}
