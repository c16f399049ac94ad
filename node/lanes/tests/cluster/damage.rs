//! Flipped bits and cut files.

use std::path::PathBuf;
use std::sync::Arc;

use loglane_io::{Disk, SimDisk, Stage};
use loglane_lanes::{Damage, Recovery, StartError};
use loglane_records::Offset;

use crate::KEEP_ALL;
use crate::cluster::{Cluster, LANE, NODES, eventually};
use crate::journal::{self, PARTITION};

const RECORD_BYTES: usize = 1000;

impl Cluster {
    /// Where the record with this number lies on the node's disk.
    fn locate(&self, node: usize, number: u64) -> (PathBuf, u64) {
        let (disk, dir) = (&self.disks[node], self.dir(node).join("store/log"));
        let value = journal::value(number, RECORD_BYTES);
        let find = |(name, len): (String, u64)| {
            let path = dir.join(name);
            let bytes = disk.open(&path, Stage::Growing).unwrap().read(0, len as usize).unwrap();
            Some((path, bytes.windows(value.len()).position(|window| window == value)? as u64))
        };
        disk.list(&dir).unwrap().into_iter().find_map(find).unwrap()
    }

    fn flip(&self, node: usize, number: u64) {
        let (path, at) = self.locate(node, number);
        self.disks[node].flip_bit(&path, at + 100);
    }

    async fn scrub(&self, node: usize) {
        self.node(node).host.store().scrub(u64::MAX).await.unwrap();
    }
}

/// Ten records are checkpointed on every node, and all are down.
async fn stopped(seed: u64) -> Cluster {
    let mut cluster = Cluster::start(seed, KEEP_ALL).await;
    cluster.write(10, RECORD_BYTES).await;
    for node in NODES {
        cluster.assert_whole(node).await;
        cluster.node(node).host.checkpoint().await.unwrap();
    }
    cluster.crash(&NODES).await;
    cluster
}

fn damage_at(offset: i64) -> Damage {
    Damage { lane: LANE, partition: PARTITION, offsets: Offset(offset)..Offset(offset + 1) }
}

#[tokio::test(start_paused = true)]
async fn one_bad_bit_on_each_of_two_nodes_costs_no_majority_and_no_record() {
    let mut cluster = stopped(1).await;
    cluster.flip(0, 3);
    [4, 5].into_iter().for_each(|number| cluster.flip(1, number));
    cluster.boot(&[0, 1]).await;
    cluster.write(1, 8).await;

    cluster.scrub(0).await;
    assert!(
        journal::read_from(cluster.node(1).host.store(), &cluster.node(1).lane, Offset(3)).await.is_err()
    );
    cluster.scrub(1).await;
    for node in [0, 1] {
        let host = &cluster.node(node).host;
        assert!(host.founders().contains(&host.me()), "it is the same replica");
        eventually("the damage is repaired", || host.damage().is_empty()).await;
        cluster.assert_whole(node).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_cut_file_is_made_whole_from_a_peer() {
    let mut cluster = stopped(2).await;
    cluster.boot(&NODES).await;
    cluster.write(1, 8).await;
    cluster.stop(1).await;
    let (path, at) = cluster.locate(1, 5);
    cluster.disks[1].cut(&path, at).unwrap();
    cluster.boot(&[1]).await;
    cluster.scrub(1).await;
    eventually("the damage is repaired", || cluster.node(1).host.damage().is_empty()).await;
    cluster.assert_whole(1).await;
}

#[tokio::test(start_paused = true)]
async fn a_damaged_copy_that_its_peers_have_compacted_past_is_pulled_again() {
    // A leader has to hand over first.
    for damaged in [0, 2] {
        let mut cluster = Cluster::start(8, KEEP_ALL).await;
        let records = [("deleted", Some(1)), ("changing", Some(2)), ("deleted", None), ("changing", Some(3))];
        for (key, number) in records {
            cluster.put(key, number, RECORD_BYTES).await;
        }
        journal::change(&cluster.node(0).lane, |holding| holding.clean = Offset(3)).await;
        for node in NODES {
            eventually("it has all", || cluster.node(node).lane.lock().end.0 == 4).await;
            cluster.node(node).host.checkpoint().await.unwrap();
            if node != damaged {
                cluster.sweep(node, Offset(3)).await;
            }
        }
        cluster.crash(&NODES).await;
        cluster.flip(damaged, 2);
        cluster.boot(&NODES).await;
        eventually("node 0 leads", || cluster.node(0).lane.lead().is_ok()).await;

        cluster.scrub(damaged).await;
        let node = cluster.node(damaged);
        assert_eq!(node.host.damage(), [damage_at(1)]);
        let is_whole = || node.host.damage().is_empty() && node.lane.store().index().end(PARTITION).0 == 4;
        eventually("it has a sound copy", is_whole).await;
        assert_eq!(journal::read_from(node.host.store(), &node.lane, Offset(0)).await.unwrap(), [3]);
        cluster.crash(&NODES).await;
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_good_copy_the_offsets_are_reported_and_the_rest_reaches_a_new_replica() {
    let mut cluster = stopped(3).await;
    for (node, numbers) in [(0, [3, 6]), (1, [6, 8])] {
        numbers.into_iter().for_each(|number| cluster.flip(node, number));
    }
    cluster.wipe(2);
    cluster.boot(&NODES).await;
    let wiped = cluster.node(2);
    eventually("it catches up, though the entries are damaged too", || wiped.lane.lock().end.0 == 10).await;
    for node in NODES {
        cluster.scrub(node).await;
        eventually("only the one is left", || cluster.node(node).host.damage() == [damage_at(5)]).await;
    }
    let read = |from| journal::read_from(wiped.host.store(), &wiped.lane, Offset(from));
    assert!(read(0).await.is_err_and(|error| error.is_damage()), "no reader passes over it unawares");
    assert_eq!(read(6).await.unwrap(), [7, 8, 9, 10]);
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_no_peer_could_read_during_a_catch_up_is_filled_in_later() {
    let mut cluster = stopped(3).await;
    let (path, at) = cluster.locate(1, 6);
    let byte = |disk: &SimDisk| disk.open(&path, Stage::Growing).unwrap().read(at, 1).unwrap()[0];
    let sound = byte(&cluster.disks[1]);
    cluster.flip(0, 6);
    cluster.disks[1].flip_bit(&path, at);
    cluster.wipe(2);
    cluster.boot(&NODES).await;
    eventually("it catches up", || cluster.node(2).lane.lock().end.0 == 10).await;

    // The disk chooses which bit of the byte it flips.
    while byte(&cluster.disks[1]) != sound {
        cluster.disks[1].flip_bit(&path, at);
    }
    for node in [0, 2] {
        eventually("the damage is repaired", || cluster.node(node).host.damage().is_empty()).await;
        cluster.assert_whole(node).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_with_a_damaged_entry_beyond_its_checkpoint_keeps_its_records_but_not_its_vote() {
    let mut cluster = stopped(4).await;
    cluster.boot(&[0, 1]).await;
    cluster.write(5, RECORD_BYTES).await;
    cluster.crash(&[0, 1]).await;
    cluster.flip(1, 12);

    cluster.boot(&[1, 2]).await;
    let host = &cluster.node(1).host;
    assert!(!host.founders().contains(&host.me()));
    assert_eq!(cluster.read(1).await, cluster.written[..10]);
    tokio::time::sleep(std::time::Duration::from_secs(3)).await;
    assert_eq!(cluster.leader(), None, "neither of the two has the acknowledged writes");

    cluster.boot(&[0]).await;
    cluster.await_leader(0).await;
    cluster.assert_whole(1).await;
}

#[tokio::test(start_paused = true)]
async fn a_node_with_a_damaged_index_starts_empty_and_catches_up() {
    let mut cluster = stopped(5).await;
    std::fs::write(cluster.dir(1).join("store/index/CURRENT"), "garbage").unwrap();
    cluster.boot(&NODES).await;
    cluster.await_leader(0).await;
    cluster.assert_whole(1).await;
}

#[tokio::test(start_paused = true)]
async fn a_damaged_node_on_its_own_goes_on_only_when_told_to() {
    let mut cluster = Cluster::found(6, KEEP_ALL, 1).await;
    cluster.write(10, RECORD_BYTES).await;
    cluster.crash(&[0]).await;
    cluster.flip(0, 7);
    assert!(matches!(cluster.launch(0).await, Err(StartError::DamagedAlone(_))));

    let recovery = Recovery::assess(Arc::new(cluster.disks[0].clone()), &cluster.dir(0), &[]).await.unwrap();
    assert!(recovery.to_string().contains("MAY BE LOST"));
    recovery.force().unwrap();
    cluster.boot(&[0]).await;
    cluster.written.truncate(6);
    cluster.write(1, 8).await;
    cluster.assert_whole(0).await;
}
