use std::time::Duration;

use futures_util::FutureExt;
use loglane_lanes::{Failure, NotLeader};
use loglane_records::NodeId;
use tokio::time::{Instant, sleep, timeout};

use crate::cluster::{Cluster, LANE, NODES, eventually};
use crate::{KEEP_ALL, journal};

#[tokio::test(start_paused = true)]
async fn a_dead_leader_is_replaced_as_its_lease_ends_and_gets_the_lead_back() {
    let mut cluster = Cluster::start(1, KEEP_ALL).await;
    cluster.write(10, 100).await;
    let died = Instant::now();
    cluster.crash(&[0]).await;
    cluster.write(10, 100).await;
    assert!(died.elapsed() < Duration::from_millis(500), "took {:?} of simulated time", died.elapsed());

    cluster.boot(&[0]).await;
    cluster.await_leader(0).await;
    cluster.assert_whole(0).await;
}

#[tokio::test(start_paused = true)]
async fn an_isolated_leader_stops_leading_before_another_starts() {
    let mut cluster = Cluster::start(2, KEEP_ALL).await;
    let old = cluster.node(0).clone();
    cluster.switch.cut(0, 1);
    cluster.switch.cut(0, 2);
    let (_, stranded) = journal::draft(&old.lane, 999, 8).unwrap();
    let barrier = tokio::spawn({
        let lane = old.lane.clone();
        async move { lane.barrier().await }
    });

    eventually("another node leads", || cluster.leader().is_some_and(|leader| leader != 0)).await;
    assert_eq!(old.host.leadership(LANE), None, "it must not name itself");
    assert_eq!(barrier.await.unwrap(), Err(NotLeader), "though asked within the lease");
    assert_eq!(stranded.committed().await, Err(Failure::Unknown));

    cluster.write(5, 100).await;
    cluster.switch.heal();
    cluster.assert_whole(0).await;
}

#[tokio::test(start_paused = true)]
async fn a_leader_without_a_majority_frees_the_follower_that_the_others_need() {
    let mut cluster = Cluster::found(11, KEEP_ALL, 5).await;
    cluster.crash(&[1]).await;
    cluster.switch.partition(&[0], &[3, 4]);
    eventually("another node leads", || cluster.leader().is_some_and(|leader| leader != 0)).await;
    // Node 2 may lead now, and then offers the lead to node 0, which cannot use it.
    for _ in 0..30 {
        cluster.write(1, 8).await;
        sleep(Duration::from_secs(1)).await;
    }

    cluster.switch.heal();
    cluster.boot(&[1]).await;
    cluster.await_leader(0).await;
    cluster.assert_whole(0).await;
}

#[tokio::test(start_paused = true)]
async fn a_write_waits_for_a_synced_majority_and_not_for_more() {
    let mut cluster = Cluster::start(3, KEEP_ALL).await;
    cluster.disks[1].stall_syncs(true);
    cluster.write(3, 100).await;

    cluster.disks[2].stall_syncs(true);
    let (_, ticket) = journal::draft(&cluster.node(0).lane, 4, 8).unwrap();
    sleep(Duration::from_secs(3)).await;
    assert_eq!(ticket.outcome(), None);
    assert_eq!(cluster.node(0).lane.lock().end.0, 3, "nobody can read it either");
    cluster.disks[2].stall_syncs(false);
    assert_eq!(ticket.committed().await, Ok(()));
}

#[tokio::test(start_paused = true)]
async fn a_stopping_leader_finishes_its_writes_and_hands_over_without_a_timeout() {
    let mut cluster = Cluster::start(4, KEEP_ALL).await;
    let (_, ticket) = journal::draft(&cluster.node(0).lane, 1, 8).unwrap();
    cluster.written.push(1);
    let asked = Instant::now();
    cluster.stop(0).await;
    assert_eq!(ticket.outcome(), Some(Ok(())));
    cluster.write(1, 8).await;
    assert!(asked.elapsed() < Duration::from_millis(100), "took {:?} of simulated time", asked.elapsed());
    cluster.assert_whole(1).await;
}

#[tokio::test(start_paused = true)]
async fn a_follower_that_was_cut_off_comes_back_without_an_election() {
    let cluster = Cluster::start(5, KEEP_ALL).await;
    let before = cluster.node(0).host.leadership(LANE).unwrap();
    cluster.switch.partition(&[2], &[0, 1]);
    let in_sync = || cluster.node(1).host.leadership(LANE).unwrap().in_sync;
    eventually("it is out of sync", || in_sync() == [NodeId(0), NodeId(1)]).await;
    sleep(Duration::from_secs(5)).await;
    cluster.switch.heal();
    for node in NODES {
        eventually("all is as before", || cluster.node(node).host.leadership(LANE).as_ref() == Some(&before))
            .await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_best_connected_node_leads_for_as_long_as_a_link_is_broken() {
    let mut cluster = Cluster::start(5, KEEP_ALL).await;
    let led = |cluster: &Cluster| cluster.node(2).host.leadership(LANE);
    cluster.switch.cut(2, 0);
    let is_whole_under = |cluster: &Cluster, node| {
        led(cluster).is_some_and(|led| led.leader == NodeId(node) && led.in_sync.len() == 3)
    };
    eventually("the node between them leads", || is_whole_under(&cluster, 1)).await;
    let before = led(&cluster);
    cluster.write(1, 8).await;
    sleep(Duration::from_secs(30)).await;
    assert_eq!(led(&cluster), before);

    cluster.switch.heal();
    eventually("the preferred node leads again", || is_whole_under(&cluster, 0)).await;
    cluster.assert_whole(2).await;
}

#[tokio::test(start_paused = true)]
async fn a_leader_whose_own_disk_is_stuck_stops_taking_writes_and_hands_over() {
    let mut cluster = Cluster::start(6, KEEP_ALL).await;
    let lane = cluster.node(0).lane.clone();
    cluster.disks[0].stall_syncs(true);
    loop {
        lane.ready().await;
        let number = cluster.written.len() as u64 + 1;
        let Ok((_, ticket)) = journal::draft(&lane, number, 100 << 10) else { break };
        ticket.committed().await.unwrap();
        cluster.written.push(number);
        assert!(number < 30, "more is unsynced than the tail cache may hold");
    }
    cluster.write(1, 8).await;
    assert_ne!(cluster.leader(), Some(0));

    cluster.disks[0].stall_syncs(false);
    cluster.await_leader(0).await;
    cluster.assert_whole(0).await;
}

#[tokio::test(start_paused = true)]
async fn a_write_that_waited_for_room_also_waits_out_a_short_lapse_of_the_lease() {
    let cluster = Cluster::start(11, KEEP_ALL).await;
    let lane = &cluster.node(0).lane;
    cluster.disks[0].stall_syncs(true);
    while lane.ready().now_or_never().is_some() {
        journal::draft(lane, 1, 100 << 10).unwrap().1.committed().await.unwrap();
    }
    let write = async {
        lane.ready().await;
        assert!(lane.lead().is_ok());
    };
    let lapse = async {
        cluster.switch.partition(&[0], &[1, 2]);
        eventually("the lease lapses", || lane.lead().is_err()).await;
        cluster.disks[0].stall_syncs(false);
        sleep(Duration::from_millis(60)).await;
        cluster.switch.heal();
    };
    tokio::join!(biased; write, lapse);
}

#[tokio::test(start_paused = true)]
async fn a_tailed_follower_hears_of_each_commit_without_waiting_for_a_heartbeat() {
    let mut cluster = Cluster::start(7, KEEP_ALL).await;
    let _tailing = cluster.node(2).lane.tail();
    cluster.write(1, 8).await;
    let began = Instant::now();
    for _ in 0..10 {
        cluster.write(1, 8).await;
        cluster.assert_whole(2).await;
    }
    assert!(began.elapsed() < Duration::from_millis(100), "took {:?} of simulated time", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_caller_can_wait_for_more_than_a_majority() {
    let mut cluster = Cluster::start(8, KEEP_ALL).await;
    cluster.disks[2].stall_syncs(true);
    cluster.write(1, 8).await;
    let lane = &cluster.node(0).lane;
    assert_eq!(lane.replicated(2).await, Ok(()));
    assert!(timeout(Duration::from_secs(1), lane.replicated(3)).await.is_err());
    cluster.disks[2].stall_syncs(false);
    assert_eq!(lane.replicated(3).await, Ok(()));
    assert_eq!(cluster.node(1).lane.replicated(1).await, Err(NotLeader));
}

#[tokio::test(start_paused = true)]
async fn the_preferred_leader_is_elected_on_request_without_its_probation() {
    let mut cluster = Cluster::start(9, KEEP_ALL).await;
    cluster.stop(0).await;
    let host = cluster.node(cluster.leader().unwrap()).host.clone();
    assert!(!host.elect_preferred(LANE).await, "it is down");
    cluster.boot(&[0]).await;
    sleep(Duration::from_millis(300)).await;
    assert_ne!(cluster.leader(), Some(0));
    assert!(host.elect_preferred(LANE).await);
}

#[cfg(debug_assertions)]
#[tokio::test(start_paused = true)]
async fn the_flaw_of_committing_without_a_majority_loses_acknowledged_writes() {
    use loglane_records::flaw::Flaw;
    let mut cluster = Cluster::start(10, KEEP_ALL).await;
    Flaw::choose(Some(Flaw::CommitWithoutMajority));
    cluster.switch.partition(&[0], &[1, 2]);
    assert_eq!(journal::draft(&cluster.node(0).lane, 999, 8).unwrap().1.committed().await, Ok(()));
    Flaw::choose(None);
    eventually("another node leads", || cluster.leader().is_some_and(|leader| leader != 0)).await;
    cluster.write(1, 8).await;
    cluster.switch.heal();
    cluster.assert_whole(0).await;
}
