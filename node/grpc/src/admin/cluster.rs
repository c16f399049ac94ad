//! The cluster's nodes, and who leads what.

use std::collections::HashSet;

use futures_util::future::join_all;
use loglane_broker::admin::{self, Decommission};
use loglane_guard::Caller;
use loglane_proto::v1::*;
use loglane_records::NodeId;
use loglane_state::access::{self, Operation};
use loglane_state::metadata::TopicRef;

use super::REPORT_PATIENCE;
use crate::error::{Reported, from_broker};
use crate::forward::Local;
use crate::{Shared, describe_node};

const MAX_LOCATED: usize = 10_000;
const MAX_DAMAGE: usize = 1000;

pub(super) async fn locate(
    shared: &Shared,
    caller: &Caller,
    request: LocateRequest,
) -> Result<LocateResponse, Error> {
    let broker = &shared.broker;
    for (field, names) in [("topics", &request.topics), ("groups", &request.groups)] {
        if names.len() > MAX_LOCATED {
            return Err(Error::invalid(field, format!("a request names at most {MAX_LOCATED}")));
        }
    }
    if request.topics.iter().collect::<HashSet<_>>().len() < request.topics.len() {
        return Err(Error::invalid("topics", "a topic is named twice"));
    }
    let groups: Vec<_> = request.groups.iter().map(String::as_str).collect();
    groups
        .iter()
        .try_for_each(|group| caller.check(Operation::Describe, access::Resource::Group(group)))
        .reported()?;
    // Looking for a coordinator creates the topic of offsets.
    let coordinators =
        if groups.is_empty() { Vec::new() } else { broker.find_group_coordinators(&groups).await };
    let wanted: Vec<_> = request.topics.iter().map(|name| TopicRef::by_name(name)).collect();
    let view = caller.describe_topics(broker, Some(&wanted), request.auto_create).await;
    let topics = request.topics.into_iter().zip(&view.topics).map(|(name, topic)| match topic {
        Ok(topic) => TopicLeaders {
            topic: name,
            error: None,
            leaders: topic
                .lanes
                .iter()
                .map(|&lane| view.lane(lane).leader.map_or(-1, |leader| leader.0))
                .collect(),
            max_message_bytes: topic.config.max_message_bytes.try_into().unwrap_or(i32::MAX),
        },
        Err(error) => {
            TopicLeaders { topic: name, error: Some(from_broker(error)), ..TopicLeaders::default() }
        }
    });
    Ok(LocateResponse {
        cluster_id: broker.cluster_id().into(),
        node_id: broker.node_id().0,
        topics: topics.collect(),
        nodes: view.cluster.nodes.into_iter().map(describe_node).collect(),
        coordinators: coordinators.into_iter().map(|node| node.map_or(-1, |node| node.id().0)).collect(),
    })
}

pub(super) async fn describe(
    shared: &Shared,
    request: DescribeClusterRequest,
) -> Result<DescribeClusterResponse, Error> {
    let status = shared.broker.cluster_status().await;
    let nodes = status.nodes.into_iter().map(|node| async move {
        let report = tokio::time::timeout(REPORT_PATIENCE, shared.ask(node.id, request)).await;
        node_status(node, report.ok().and_then(Result::ok))
    });
    Ok(DescribeClusterResponse {
        cluster_id: shared.broker.cluster_id().into(),
        controller: status.controller.map(|node| node.0),
        nodes: join_all(nodes).await,
        topics: status.topics as u32,
        partitions: status.partitions as u32,
        under_replicated_partitions: status.under_replicated as u32,
        offline_partitions: status.offline as u32,
        moves: status.moves as u32,
        rebalancing: status.rebalancing,
        format: status.format,
    })
}

fn node_status(node: admin::NodeStatus, report: Option<NodeReport>) -> NodeStatus {
    NodeStatus {
        node: Some(node.registration.map_or(Node { id: node.id.0, ..Node::default() }, describe_node)),
        alive: node.alive,
        draining: node.drain.is_some(),
        replicas: node.replicas as u32,
        leaders: node.leaders as u32,
        out_of_sync: node.out_of_sync as u32,
        voter: node.voter,
        has_other_defaults: node.has_other_defaults,
        report,
    }
}

/// Each node describes its own part of the cluster.
impl Local for DescribeClusterRequest {
    type Answer = NodeReport;

    async fn answer(self, shared: &Shared) -> Result<NodeReport, Error> {
        let dir = shared.broker.log_dirs();
        let damage =
            shared.broker.damage().into_iter().take(MAX_DAMAGE).map(|(topic, partition, offsets)| Damage {
                topic: topic.name.to_string(),
                partition,
                start_offset: offsets.start.0,
                end_offset: offsets.end.0,
            });
        Ok(NodeReport {
            version: env!("CARGO_PKG_VERSION").into(),
            disk_total_bytes: dir.total_bytes,
            disk_free_bytes: dir.free_bytes,
            record_bytes: dir.partitions.iter().flat_map(|(_, sizes)| sizes).map(|(_, bytes)| bytes).sum(),
            damage: damage.collect(),
        })
    }
}

pub(super) async fn decommission(
    shared: &Shared,
    request: DecommissionRequest,
) -> Result<DecommissionResponse, Error> {
    let (broker, node) = (&shared.broker, NodeId(request.node_id));
    let progress = match (request.cancel, request.progress_only) {
        (true, true) => return Err(Error::invalid("cancel", "it does not go with progress_only")),
        (true, false) => {
            broker.cancel_decommission(node).await.blaming("node_id")?;
            return Ok(DecommissionResponse::default());
        }
        (false, true) => {
            broker.caught_up().await;
            let staying =
                || Error::new(ErrorReason::Refused, format!("node {node} is not being decommissioned"));
            broker.decommission_progress(node).ok_or_else(staying)?
        }
        (false, false) => broker.decommission(node).await.blaming("node_id")?,
    };
    Ok(match progress {
        Decommission::Done => DecommissionResponse { done: true, ..DecommissionResponse::default() },
        Decommission::Draining(drain) => DecommissionResponse {
            partitions_left: drain.replicas_left as u32,
            partitions_at_start: drain.replicas_at_start as u32,
            done: false,
        },
    })
}

pub(super) async fn check_safe_to_stop(
    shared: &Shared,
    request: CheckSafeToStopRequest,
) -> Result<CheckSafeToStopResponse, Error> {
    let reasons = shared.broker.safe_to_stop(NodeId(request.node_id)).await.reported()?;
    Ok(CheckSafeToStopResponse { safe: reasons.is_empty(), reasons })
}
