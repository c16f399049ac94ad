//! Lanes that have lost the disks of half their voters, or more.

use std::sync::Arc;
use std::time::Duration;

use loglane_lanes::{Fatal, Recovery, StartError};
use loglane_records::LaneId;
use tokio::time::sleep;

use crate::cluster::{Cluster, eventually, ids};
use crate::{KEEP_ALL, journal};

async fn assess(cluster: &Cluster, node: usize, lost: &[usize]) -> Result<Recovery, StartError> {
    Recovery::assess(Arc::new(cluster.disks[node].clone()), &cluster.dir(node), &ids(lost)).await
}

#[tokio::test(start_paused = true)]
async fn a_lane_of_two_heals_from_its_survivor_and_acknowledges_nothing_on_one_disk() {
    let mut cluster = Cluster::found(1, 64 << 10, 2).await;
    for (wiped, survivor) in [(1, 0), (0, 1)] {
        cluster.write(10, 20 << 10).await;
        cluster.crash(&[wiped]).await;
        cluster.wipe(wiped);
        cluster.boot(&[wiped]).await;
        cluster.disks[wiped].stall_syncs(true);
        sleep(Duration::from_secs(5)).await;
        assert!(cluster.node(survivor).lane.lead().is_err());

        cluster.disks[wiped].stall_syncs(false);
        cluster.await_leader(0).await;
        cluster.write(1, 8).await;
        cluster.assert_whole(wiped).await;
    }
}

#[tokio::test(start_paused = true)]
async fn two_wiped_disks_of_three_take_an_explicit_recovery() {
    let mut cluster = Cluster::start(2, KEEP_ALL).await;
    cluster.write(5, 100).await;
    cluster.assert_whole(2).await;
    cluster.crash(&[0, 1]).await;
    [0, 1].into_iter().for_each(|node| cluster.wipe(node));
    cluster.boot(&[0, 1]).await;
    sleep(Duration::from_secs(10)).await;
    assert_eq!(cluster.leader(), None);

    assert!(matches!(assess(&cluster, 2, &[]).await, Err(StartError::InUse { .. })));
    cluster.stop(2).await;
    let recovery = assess(&cluster, 2, &[]).await.unwrap();
    assert!(recovery.to_string().contains("Lane 1 has lost voters 0,1 of 0,1,2"), "{recovery}");
    recovery.force().unwrap();
    cluster.boot(&[2]).await;
    cluster.await_leader(0).await;
    cluster.write(5, 100).await;
    cluster.assert_whole(1).await;
}

#[tokio::test(start_paused = true)]
async fn recovery_goes_on_from_the_best_survivor_and_keeps_a_lost_disk_out() {
    let mut cluster = Cluster::found(3, KEEP_ALL, 5).await;
    cluster.stop(4).await;
    cluster.write(5, 100).await;
    cluster.assert_whole(3).await;
    cluster.crash(&[3]).await;
    cluster.write(5, 100).await;
    cluster.written.truncate(5);
    cluster.crash(&[0, 1, 2]).await;

    for (lost, reason) in [(&[][..], "name the nodes"), (&[4], "surviving node"), (&[5], "no node 5")] {
        let refusal = assess(&cluster, 4, lost).await.err().unwrap().to_string();
        assert!(refusal.contains(reason), "{refusal}");
    }
    assess(&cluster, 4, &[0, 1, 2]).await.unwrap().force().unwrap();
    cluster.boot(&[3, 4]).await;
    cluster.write(1, 100).await;
    cluster.assert_whole(4).await;

    assert!(matches!(cluster.launch(0).await, Err(StartError::Founding(Fatal::Failed(_)))));
    cluster.wipe(0);
    cluster.boot(&[0]).await;
    cluster.await_leader(0).await;
    cluster.assert_whole(0).await;
}

#[tokio::test(start_paused = true)]
async fn recovery_restarts_a_lane_without_survivors_and_the_control_lane_from_a_learner() {
    const SINGLE: LaneId = LaneId(2);
    let mut cluster = Cluster::found(4, KEEP_ALL, 1).await;
    cluster.boot(&[1]).await;
    let founders = cluster.node(0).host.founders();
    cluster.open_lane(SINGLE, &[0]).await;
    let control = cluster.open_lane(LaneId::CONTROL, &[0]).await.remove(0);
    let learner = cluster.reopen_lane(LaneId::CONTROL, 1, &founders).await;
    control.set_members(&ids(&[0]), &ids(&[1]));
    journal::draft(&control, 7, 8).unwrap().1.committed().await.unwrap();
    eventually("the learner has it", || learner.lock().sum == 7).await;
    cluster.crash(&[0, 1]).await;
    cluster.wipe(0);

    assess(&cluster, 1, &[0]).await.unwrap().force().unwrap();
    cluster.boot(&[1, 0]).await;
    let single = cluster.reopen_lane(SINGLE, 0, &founders).await;
    eventually("the empty lane has a leader", || single.lead().is_ok()).await;
    let control = cluster.reopen_lane(LaneId::CONTROL, 0, &founders).await;
    cluster.reopen_lane(LaneId::CONTROL, 1, &founders).await;
    eventually("the metadata is back", || control.lock().sum == 7).await;
}
