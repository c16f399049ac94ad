//! Nodes that join, leave and stop.

use std::time::Duration;

use loglane_broker::Error;
use loglane_broker::admin::{ClusterStatus, Decommission};
use loglane_lanes::Fatal;
use loglane_records::NodeId;
use loglane_state::OFFSETS_TOPIC;
use loglane_state::metadata::{Config, NewTopic, RefusalKind, TopicRef};
use tokio::time::{sleep, timeout};

use crate::cluster::{Cluster, PATIENCE, is_settled, topic};
use crate::load::Load;

/// Whether the cluster has just these nodes, each leading its share in a lane of its own.
fn is_made_of(status: &ClusterStatus, nodes: &[i32], voters: usize) -> bool {
    is_settled(status)
        && status.lanes == nodes.len()
        && status.nodes.iter().map(|node| &node.id.0).eq(nodes)
        && status.nodes.iter().filter(|node| node.voter).count() == voters
        && status.nodes.iter().all(|node| node.leaders.abs_diff(status.partitions / nodes.len()) <= 1)
}

async fn await_its_end(cluster: &mut Cluster, load: &mut Load, node: i32) {
    while timeout(Duration::from_millis(100), cluster.host(node).failed()).await.is_err() {
        load.round(cluster).await;
    }
    assert!(matches!(cluster.host(node).failed().await, Fatal::Decommissioned));
    cluster.crash(node).await;
}

#[tokio::test(start_paused = true)]
async fn one_node_grows_to_three_and_five_and_shrinks_to_three_others() {
    let mut cluster = Cluster::of(1).await;
    cluster.create(topic("t", 5, None)).await;
    let mut load = Load::start(&cluster, 100).await;

    cluster.start(&[2, 3]).await;
    load.until(&cluster, "three nodes", |status| is_made_of(status, &[1, 2, 3], 3)).await;
    for topic in ["t", OFFSETS_TOPIC] {
        assert!(cluster.replicas(topic).await.iter().all(|nodes| nodes.len() == 3));
    }
    cluster.start(&[4, 5]).await;
    load.until(&cluster, "five nodes", |status| is_made_of(status, &[1, 2, 3, 4, 5], 5)).await;

    for node in [1, 4] {
        let begun = cluster.broker(2).decommission(NodeId(node)).await.unwrap();
        assert!(matches!(begun, Decommission::Draining(drain) if drain.replicas_at_start >= 6));
        timeout(PATIENCE, await_its_end(&mut cluster, &mut load, node)).await.unwrap();
    }
    load.until(&cluster, "three again", |status| is_made_of(status, &[2, 3, 5], 3)).await;
    assert_eq!(cluster.any().decommission(NodeId(1)).await, Ok(Decommission::Done));
    let refused = cluster.any().decommission(NodeId(5)).await.unwrap_err();
    assert!(matches!(&refused, Error::Refused(it) if it.kind() == RefusalKind::InvalidReplicationFactor));
    assert!(refused.to_string().contains("would have 2 node(s)"), "{refused}");

    // The founder is gone, and the cluster comes back from its disks without it.
    for node in [2, 3, 5] {
        cluster.crash(node).await;
    }
    cluster.start(&[2, 3, 5]).await;
    load.round(&cluster).await;
    load.verify(&cluster).await;
    assert_eq!(cluster.host(2).terms().len(), 1 + 3);
    cluster.stop().await;
}

#[tokio::test(start_paused = true)]
async fn a_dead_node_is_replaced_by_a_new_one() {
    let mut cluster = Cluster::of(3).await;
    cluster.create(topic("t", 4, None)).await;
    let mut load = Load::start(&cluster, 100).await;
    cluster.crash(1).await;
    cluster.start(&[4]).await;
    cluster.any().decommission(NodeId(1)).await.unwrap();
    load.until(&cluster, "the replacement", |status| is_made_of(status, &[2, 3, 4], 3)).await;

    cluster.crash(2).await;
    load.round(&cluster).await;
    load.verify(&cluster).await;
    cluster.stop().await;
}

#[tokio::test(start_paused = true)]
async fn a_wiped_founder_calls_no_topic_unknown_while_it_waits_for_the_metadata() {
    let mut cluster = Cluster::of(3).await;
    cluster.create(topic("t", 1, None)).await;
    cluster.crash(1).await;
    cluster.crash(2).await;
    cluster.wipe(1);
    cluster.boot(&[1]).await;

    let (wiped, wanted) = (cluster.broker(1).clone(), [TopicRef::by_name("t")]);
    assert!(timeout(Duration::from_secs(10), wiped.describe_topics(Some(&wanted), false)).await.is_err());
    cluster.start(&[2]).await;
    assert!(timeout(PATIENCE, wiped.describe_topics(Some(&wanted), false)).await.unwrap().topics[0].is_ok());
    cluster.stop().await;
}

#[tokio::test(start_paused = true)]
async fn clients_hear_of_a_lost_node_for_a_while_but_not_of_one_that_has_stopped() {
    let mut cluster = Cluster::of(3).await;
    let listed = async |cluster: &Cluster| {
        let mut nodes = cluster.broker(1).describe_cluster().await.nodes;
        cluster.broker(1).add_lately_lost(&mut nodes);
        Vec::from_iter(nodes.iter().map(|node| node.id().0))
    };
    sleep(Duration::from_secs(10)).await;
    cluster.host(2).hand_over().await;
    sleep(Duration::from_secs(1)).await;
    cluster.crash(2).await;
    cluster.crash(3).await;
    sleep(Duration::from_secs(5)).await;
    assert_eq!(listed(&cluster).await, [1, 3]);
    sleep(Duration::from_secs(10)).await;
    assert_eq!(listed(&cluster).await, [1]);
    cluster.stop().await;
}

#[tokio::test(start_paused = true)]
async fn a_survivor_of_a_lost_majority_grows_back_into_a_whole_cluster() {
    let mut cluster = Cluster::of(3).await;
    cluster.create(topic("t", 4, None)).await;
    let mut load = Load::start(&cluster, 100).await;
    // Long enough for the survivor to have synced all that was acknowledged.
    sleep(Duration::from_secs(1)).await;
    for node in [1, 2, 3] {
        cluster.crash(node).await;
    }
    cluster.recover(2, &[NodeId(1), NodeId(3)]).await;
    cluster.start(&[2]).await;
    cluster.until("it leads all", |status| status.offline == 0).await;
    load.round(&cluster).await;

    cluster.start(&[4, 5]).await;
    for node in [1, 3] {
        cluster.any().decommission(NodeId(node)).await.unwrap();
    }
    load.until(&cluster, "three again", |status| is_made_of(status, &[2, 4, 5], 3)).await;
    load.verify(&cluster).await;
    cluster.stop().await;
}

#[tokio::test(start_paused = true)]
async fn a_node_is_safe_to_stop_only_while_the_others_can_do_without_it() {
    let mut cluster = Cluster::of(3).await;
    cluster.create(topic("t", 3, None)).await;
    cluster.until("all in sync", is_settled).await;
    let reasons = async |cluster: &Cluster, node| cluster.any().safe_to_stop(NodeId(node)).await.unwrap();
    assert_eq!(reasons(&cluster, 2).await, [""; 0]);
    assert!(cluster.any().safe_to_stop(NodeId(9)).await.is_err());

    let version = cluster.any().status().metadata_version;
    cluster.crash(3).await;
    sleep(Duration::from_secs(10)).await;
    assert_eq!(reasons(&cluster, 3).await, [""; 0]);
    let said = reasons(&cluster, 2).await;
    assert!(said[0].contains("1 of the metadata's 3 voter(s)"), "{said:?}");
    assert!(said[1].starts_with("3 partition(s), of topic t for one, would be offline"), "{said:?}");
    assert_eq!(cluster.any().status().metadata_version, version, "a node that is down moves nothing");

    cluster.start(&[3]).await;
    let configs = vec![Config { name: "min.insync.replicas".into(), value: Some("3".into()) }];
    cluster.create(NewTopic { configs, ..topic("strict", 1, None) }).await;
    cluster.create(topic("single", 3, Some(1))).await;
    cluster.until("all in sync again", is_settled).await;
    let said = reasons(&cluster, 2).await;
    assert!(said.len() == 2 && said[0].contains("only replica") && said[1].contains("acks=all"), "{said:?}");
    cluster.stop().await;
}

#[tokio::test(start_paused = true)]
async fn lanes_multiply_once_every_node_has_restarted_wider_and_the_cluster_then_grows() {
    let mut cluster = Cluster::of(3).await;
    cluster.create(topic("t", 12, None)).await;
    let mut load = Load::start(&cluster, 100).await;

    cluster.width = 2;
    for (node, lanes) in [(1, 3), (2, 3), (3, 6)] {
        cluster.crash(node).await;
        load.round(&cluster).await;
        cluster.start(&[node]).await;
        load.until(&cluster, "it is back", is_settled).await;
        cluster.create(topic(&format!("after-{node}"), 3, None)).await;
        load.until(&cluster, "the topic's lanes", |status| is_settled(status) && status.lanes == lanes).await;
    }
    cluster.start(&[4]).await;
    let has_grown = |status: &ClusterStatus| {
        is_settled(status) && status.nodes.len() == 4 && status.nodes[3].leaders > 0 && status.lanes == 8
    };
    load.until(&cluster, "four nodes with two lanes each", has_grown).await;
    load.verify(&cluster).await;
    cluster.stop().await;
}
