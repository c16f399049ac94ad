//! Nodes that send entries over several connections, and not all over equally many.

use std::time::Duration;

use loglane_records::{LaneId, NodeId};
use tokio::time::sleep;

use crate::cluster::{Cluster, NODES, eventually};
use crate::{KEEP_ALL, journal};

#[tokio::test(start_paused = true)]
async fn nodes_know_each_others_width_also_once_it_has_changed() {
    let mut cluster = Cluster::start(0, KEEP_ALL).await;
    let seen = |cluster: &Cluster| [0, 1, 2].map(|node| cluster.node(0).host.width(NodeId(node)));
    assert_eq!(seen(&cluster), [Some(1), Some(2), Some(3)]);
    cluster.crash(&[2]).await;
    eventually("it is missed", || seen(&cluster)[2].is_none()).await;
    cluster.widths[2] = 8;
    cluster.boot(&[2]).await;
    eventually("it is wider", || seen(&cluster)[2] == Some(8)).await;
}

#[tokio::test(start_paused = true)]
async fn lanes_keep_their_order_on_lines_that_overtake_each_other() {
    let cluster = Cluster::start(2, KEEP_ALL).await;
    assert_eq!(cluster.widths[0], 3);
    let mut lanes = Vec::new();
    for id in 2..6 {
        lanes.push(cluster.open_lane(LaneId(id), &NODES).await);
    }
    cluster.switch.set_delay(Duration::from_millis(10));
    let mut tickets = Vec::new();
    for number in 0..30 {
        tickets.extend(lanes.iter().map(|replicas| journal::draft(&replicas[0], number, 4000).unwrap().1));
        sleep(Duration::from_millis(2)).await;
    }
    for ticket in tickets {
        assert_eq!(ticket.committed().await, Ok(()));
    }
    for (node, lane) in lanes.iter().flat_map(|replicas| replicas.iter().enumerate()) {
        eventually("the replica has it all", || lane.lock().end.0 == 30).await;
        assert_eq!(journal::read(cluster.node(node).host.store(), lane).await, Vec::from_iter(0..30));
    }
}
