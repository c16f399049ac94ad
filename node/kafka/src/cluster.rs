//! DescribeCluster and DescribeQuorum.

use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::describe_quorum_response::{self as quorum, Listener, ReplicaState};
use kafka_protocol::messages::{
    DescribeClusterRequest, DescribeClusterResponse, DescribeQuorumRequest, DescribeQuorumResponse,
};
use kafka_protocol::protocol::StrBytes;
use loglane_broker::admin::NodeStatus;
use loglane_state::access::{Operation, Resource};

use crate::context::Context;
use crate::error::{Code, code};
use crate::wire::topic_name;

pub(crate) const OPERATIONS_OMITTED: i32 = i32::MIN;

const BROKER_ENDPOINTS: i8 = 1;
const CONTROLLER_ENDPOINTS: i8 = 2;

/// Kafka's name for what is the control lane here.
const METADATA_TOPIC: &str = "__cluster_metadata";

pub(crate) async fn describe(cx: Context<'_>, request: DescribeClusterRequest) -> DescribeClusterResponse {
    let refuse = |code: Code, why: &'static str| {
        DescribeClusterResponse::default().with_error_code(code.code()).with_error_message(Some(why.into()))
    };
    match request.endpoint_type {
        BROKER_ENDPOINTS => {}
        CONTROLLER_ENDPOINTS => return refuse(Code::MismatchedEndpointType, "this is a broker's endpoint"),
        _ => return refuse(Code::UnsupportedEndpointType, "the endpoint type is unknown"),
    }
    let cluster = cx.broker.describe_cluster().await;
    let brokers = cluster.nodes.into_iter().map(|node| cx.reachable(node)).map(|node| {
        DescribeClusterBroker::default()
            .with_broker_id(node.id().0.into())
            .with_host(node.host.into())
            .with_port(node.port)
            .with_rack(node.rack.map(StrBytes::from))
    });
    DescribeClusterResponse::default()
        .with_cluster_id(cx.broker.cluster_id().to_owned().into())
        .with_controller_id(cluster.controller.0.into())
        .with_brokers(brokers.collect())
        .with_cluster_authorized_operations(cluster_operations(
            &cx,
            request.include_cluster_authorized_operations,
        ))
}

pub(crate) fn cluster_operations(cx: &Context<'_>, asked: bool) -> i32 {
    match asked {
        true if cx.caller.may(Operation::Describe, Resource::Cluster) => {
            cx.caller.operations(Resource::Cluster)
        }
        true => 0,
        false => OPERATIONS_OMITTED,
    }
}

/// The high watermark is this node's metadata version. How far the other nodes have come is not known.
pub(crate) async fn describe_quorum(
    cx: Context<'_>,
    request: DescribeQuorumRequest,
) -> DescribeQuorumResponse {
    let response = DescribeQuorumResponse::default().with_error_message(None);
    if let Err(error) = cx.caller.check(Operation::Describe, Resource::Cluster) {
        return response.with_error_code(code(&error));
    }
    let is_metadata = matches!(&request.topics[..], [topic] if topic.topic_name.as_str() == METADATA_TOPIC
        && topic.partitions.iter().map(|it| it.partition_index).eq([0]));
    if !is_metadata {
        return response.with_error_code(Code::UnknownTopicOrPartition.code());
    }
    let (nodes, status) = (cx.broker.cluster_status().await.nodes, cx.broker.status());
    let version = status.metadata_version as i64;
    let replicas = |voters: bool| {
        let state = |node: &NodeStatus| {
            let end = if node.id == cx.broker.node_id() { version } else { -1 };
            ReplicaState::default().with_replica_id(node.id.0.into()).with_log_end_offset(end)
        };
        nodes.iter().filter(|node| node.voter == voters).map(state).collect()
    };
    let partition = quorum::PartitionData::default().with_error_message(None);
    let partition = match &status.lanes[0].1 {
        None => partition.with_error_code(Code::NotLeaderOrFollower.code()),
        Some(led) => partition
            .with_leader_id(led.leader.0.into())
            .with_leader_epoch(led.term.0 as i32)
            .with_high_watermark(version)
            .with_current_voters(replicas(true))
            .with_observers(replicas(false)),
    };
    let voters = nodes.iter().filter(|node| node.voter && cx.version >= 2);
    let endpoints = voters.filter_map(|node| node.registration.clone()).map(|node| {
        let node = cx.reachable(node);
        let listener =
            Listener::default().with_name(cx.listener().protocol.name().into()).with_port(node.port as u16);
        quorum::Node::default()
            .with_node_id(node.id().0.into())
            .with_listeners(vec![listener.with_host(node.host.into())])
    });
    let topic = quorum::TopicData::default()
        .with_topic_name(topic_name(METADATA_TOPIC))
        .with_partitions(vec![partition]);
    response.with_topics(vec![topic]).with_nodes(endpoints.collect())
}
