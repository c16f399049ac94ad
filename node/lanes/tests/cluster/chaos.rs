//! Seeded schedules of power cuts and partitions under writes. `LOGLANE_SEEDS=6..200` runs others.

use std::time::Duration;

use loglane_lanes::Failure;
use tokio::time::sleep;

use crate::cluster::{Cluster, NODES, eventually};
use crate::journal;

#[test]
fn acknowledged_writes_survive_and_refused_ones_never_appear() {
    let seeds = std::env::var("LOGLANE_SEEDS").unwrap_or("0..6".into());
    let (first, end) = seeds.split_once("..").unwrap();
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        println!("seed {seed}");
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build();
        runtime.unwrap().block_on(run(seed));
    }
}

async fn run(seed: u64) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut cluster = Cluster::start(seed, 64 << 10).await;
    cluster.switch.set_delay(Duration::from_millis(rng.u64(..3)));
    cluster.switch.set_loss(rng.f64() / 500.0);
    let mut writes = Vec::new();
    for _ in 0..30 {
        for _ in 0..rng.usize(1..20) {
            sleep(Duration::from_millis(rng.u64(..80))).await;
            if let Some(leader) = cluster.leader() {
                let number = writes.len() as u64;
                writes.push(journal::draft(&cluster.node(leader).lane, number, rng.usize(..8000)).unwrap());
            }
        }
        // Some of the way through the last write's journey.
        for _ in 0..rng.usize(..12) {
            tokio::task::yield_now().await;
        }
        cluster.disks.iter().for_each(|disk| disk.stall_syncs(false));
        let node = if rng.bool() { cluster.leader().unwrap_or(0) } else { rng.usize(..3) };
        let (up, down): (Vec<_>, Vec<_>) = NODES.into_iter().partition(|&node| cluster.is_up(node));
        match rng.u8(..10) {
            0 if rng.bool() => cluster.switch.cut_one_way(node, (node + 1) % 3),
            0 => cluster.switch.cut(node, (node + 1) % 3),
            1 => NODES.into_iter().for_each(|other| cluster.switch.cut(node, other)),
            2 if cluster.is_up(node) => cluster.crash(&[node]).await,
            3 if cluster.is_up(node) => cluster.stop(node).await,
            4 => {
                cluster.crash(&up).await;
                cluster.boot(&NODES).await;
            }
            5 => cluster.disks[node].stall_syncs(cluster.is_up(node)),
            _ => {
                cluster.switch.heal();
                cluster.boot(&down).await;
            }
        }
    }

    cluster.switch.heal();
    cluster.switch.set_loss(0.0);
    cluster.disks.iter().for_each(|disk| disk.stall_syncs(false));
    let down: Vec<_> = NODES.into_iter().filter(|&node| !cluster.is_up(node)).collect();
    cluster.boot(&down).await;
    cluster.await_leader(0).await;
    eventually("every ticket resolves", || writes.iter().all(|(_, ticket)| ticket.outcome().is_some())).await;
    cluster.written = cluster.read(0).await;
    for (number, (offset, ticket)) in (0..).zip(&writes) {
        let found = cluster.written.iter().position(|&stored| stored == number);
        match ticket.outcome().unwrap() {
            Ok(()) => assert_eq!(found, Some(offset.0 as usize), "write {number} was acknowledged"),
            Err(Failure::NotLeader) => assert_eq!(found, None, "write {number} was refused"),
            Err(Failure::Unknown) => {}
        }
    }
    assert!(cluster.written.len() > 20, "the schedule let too little through to prove anything");
    for node in NODES {
        cluster.assert_whole(node).await;
    }
    cluster.crash(&NODES).await;
}
