//! Nodes that join and leave.

use std::time::Duration;

use loglane_lanes::{Fatal, HostConfig, Members, StartError};
use loglane_records::{LaneId, NodeId};
use tokio::time::sleep;

use crate::KEEP_ALL;
use crate::cluster::{Cluster, eventually, ids};

impl Cluster {
    /// Writes until the lane has these members and the first voter leads.
    pub async fn reshape(&mut self, voters: &[usize], learners: &[usize]) {
        let wanted = Members { voters: ids(voters), learners: ids(learners) };
        self.up().for_each(|node| self.node(node).lane.set_members(&wanted.voters, &wanted.learners));
        for _ in 0..300 {
            self.write(1, 4 << 10).await;
            sleep(Duration::from_millis(100)).await;
            let lane = &self.node(voters[0]).lane;
            if lane.members() == wanted && lane.in_sync_count() == voters.len() {
                return;
            }
        }
        panic!("the members are {:?}, not {wanted:?}", self.node(voters[0]).lane.members());
    }

    async fn decommission(&mut self, node: usize, through: usize) {
        self.node(through).host.forget(NodeId(node as i32));
        let failed = tokio::time::timeout(Duration::from_secs(60), self.node(node).host.failed()).await;
        assert_eq!(failed, Ok(Fatal::Decommissioned));
        self.stop(node).await;
    }
}

async fn grown_from_one(seed: u64) -> Cluster {
    let mut cluster = Cluster::found(seed, 32 << 10, 1).await;
    cluster.write(30, 4 << 10).await;
    cluster.boot(&[1, 2]).await;
    cluster.reshape(&[0, 1, 2], &[]).await;
    cluster
}

#[tokio::test(start_paused = true)]
async fn one_node_grows_to_five_and_shrinks_to_three_that_outlive_their_founder() {
    let mut cluster = grown_from_one(1).await;
    cluster.join_through = 1;
    cluster.boot(&[3, 4]).await;
    cluster.reshape(&[0, 1, 2], &[3, 4]).await;
    cluster.assert_whole(4).await;
    cluster.reshape(&[0, 1, 2, 3, 4], &[]).await;
    cluster.reshape(&[2, 3, 4], &[]).await;
    cluster.decommission(0, 3).await;
    cluster.decommission(1, 1).await;

    cluster.crash(&[2, 3, 4]).await;
    cluster.boot(&[2, 3, 4]).await;
    cluster.write(5, 100).await;
    for node in [2, 3, 4] {
        cluster.assert_whole(node).await;
    }

    // The address that it was told to join is no more, but the others call it.
    cluster.crash(&[4]).await;
    cluster.wipe(4);
    cluster.boot(&[4]).await;
    cluster.reshape(&[2, 3, 4], &[]).await;
    cluster.assert_whole(4).await;
}

#[tokio::test(start_paused = true)]
async fn the_wiped_sole_founder_of_a_grown_cluster_founds_no_second_one() {
    let mut cluster = grown_from_one(2).await;
    cluster.crash(&[0]).await;
    cluster.wipe(0);
    sleep(Duration::from_secs(2)).await;
    cluster.boot(&[0]).await;
    assert_eq!(cluster.node(0).host.cluster_id(), cluster.node(1).host.cluster_id());
    cluster.reshape(&[0, 1, 2], &[]).await;
    cluster.assert_whole(0).await;
}

#[tokio::test(start_paused = true)]
async fn a_dead_voter_is_replaced_and_is_refused_when_it_comes_back() {
    let mut cluster = Cluster::start(3, KEEP_ALL).await;
    cluster.crash(&[2]).await;
    cluster.boot(&[3]).await;
    cluster.reshape(&[0, 1, 3], &[]).await;
    cluster.node(0).host.forget(NodeId(2));
    assert!(matches!(cluster.launch(2).await, Err(StartError::Founding(Fatal::Decommissioned))));

    cluster.wipe(2);
    let joined = Cluster::launch_with(alone(cluster.config(2)), Some(0)).await;
    assert!(matches!(joined, Err(StartError::RetiredId(NodeId(2)))));
}

#[tokio::test(start_paused = true)]
async fn one_of_three_voters_keeps_its_vote_while_it_is_down_and_its_replacement_is_not_in() {
    let mut cluster = Cluster::start(9, KEEP_ALL).await;
    cluster.crash(&[2]).await;
    [0, 1].into_iter().for_each(|node| cluster.node(node).lane.set_members(&ids(&[0, 1, 3]), &[]));
    sleep(Duration::from_secs(3)).await;
    assert_eq!(cluster.node(0).lane.members().voters, ids(&[0, 1, 2]));
}

#[tokio::test(start_paused = true)]
async fn no_step_leaves_the_lane_without_a_running_majority() {
    let mut cluster = Cluster::start(4, KEEP_ALL).await;
    cluster.crash(&[2]).await;
    cluster.node(0).lane.set_members(&ids(&[0, 2]), &[]);
    sleep(Duration::from_secs(3)).await;
    cluster.write(1, 8).await;
    assert_eq!(cluster.node(0).lane.members().voters, ids(&[0, 1, 2]));
}

#[tokio::test(start_paused = true)]
async fn a_node_id_in_use_is_refused_and_the_directory_stays_free_for_another() {
    let mut cluster = Cluster::start(5, KEEP_ALL).await;
    for taken in ids(&[0, 1]) {
        let config = HostConfig { node: taken, peers: [(taken, "3".into())].into(), ..cluster.config(3) };
        let joined = Cluster::launch_with(config, Some(0)).await;
        assert!(matches!(joined, Err(StartError::IdInUse { node, .. }) if node == taken));
    }
    cluster.boot(&[3]).await;
    cluster.reshape(&[0, 1, 2], &[3]).await;
}

#[tokio::test(start_paused = true)]
async fn a_directory_with_a_cluster_of_its_own_cannot_join_another() {
    let (cluster, mut other) = (Cluster::start(6, KEEP_ALL).await, grown_from_one(7).await);
    Cluster::launch_with(cluster.config(3), None).await.unwrap().host.close().await;
    assert!(matches!(cluster.launch(3).await, Err(StartError::CannotJoin { .. })));

    other.stop(2).await;
    let config = HostConfig { network: cluster.switch.plug(4), ..other.config(2) };
    let refusal = Cluster::launch_with(config, Some(0)).await.err().unwrap().to_string();
    assert!(refusal.contains("belongs to another cluster"), "{refusal}");
}

#[tokio::test(start_paused = true)]
async fn a_joined_node_can_move_to_another_address() {
    let mut cluster = grown_from_one(8).await;
    cluster.stop(2).await;
    let (peers, network) = ([(NodeId(2), "5".into())].into(), cluster.switch.plug(5));
    let config = HostConfig { peers, network, ..cluster.config(2) };
    cluster.adopt(2, Cluster::launch_with(config, None).await.unwrap());
    cluster.write(1, 8).await;
    cluster.assert_whole(2).await;
}

#[tokio::test(start_paused = true)]
async fn a_lane_of_joined_nodes_opens_and_when_closed_leaves_nothing() {
    const LATER: LaneId = LaneId(2);
    let cluster = grown_from_one(9).await;
    let lanes = cluster.open_lane(LATER, &[2, 1]).await;
    crate::journal::draft(&lanes[0], 1, 8).unwrap().1.committed().await.unwrap();
    for node in [2, 1, 0, 2] {
        let host = &cluster.node(node).host;
        host.close_lane(LATER).await.unwrap();
        let store = host.store().lane(LATER);
        assert_eq!((store.rows().unwrap(), store.index().partitions()), (vec![], vec![]));
    }
    eventually("nobody leads it", || cluster.node(0).host.leadership(LATER).is_none()).await;
}

fn alone(mut config: HostConfig) -> HostConfig {
    config.peers.retain(|node, _| *node == config.node);
    config
}
