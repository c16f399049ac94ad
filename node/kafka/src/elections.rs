//! ElectLeaders and DescribeQuorum.

use std::sync::Arc;

use kafka_protocol::messages::describe_quorum_response::{self as quorum, Listener, ReplicaState};
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::{
    DescribeQuorumRequest, DescribeQuorumResponse, ElectLeadersRequest, ElectLeadersResponse,
};
use kafka_protocol::protocol::StrBytes;
use loglane_broker::Error;
use loglane_broker::admin::{Election, NodeStatus};
use loglane_state::access::{Operation, Resource};

use crate::context::Context;
use crate::error::{Code, code, kind, message};
use crate::wire::{timeout, topic_name};

const PREFERRED: i8 = 0;
const UNCLEAN: i8 = 1;
/// Kafka's name for what is the control lane here.
const METADATA_TOPIC: &str = "__cluster_metadata";

type Partitions = Vec<(Arc<str>, i32)>;
type Outcome = (Arc<str>, i32, Option<(Code, Option<StrBytes>)>);

pub(crate) async fn elect(cx: Context<'_>, request: ElectLeadersRequest) -> ElectLeadersResponse {
    let wanted = request.topic_partitions.map(|topics| {
        let mut wanted = Partitions::new();
        for topic in topics {
            let name = Arc::<str>::from(topic.topic.as_str());
            wanted.extend(topic.partitions.into_iter().map(|index| (name.clone(), index)));
        }
        wanted
    });
    let denial = cx.caller.check(Operation::Alter, Resource::Cluster).err();
    let error_code = denial.as_ref().filter(|_| cx.version >= 1).map_or(0, code);
    let outcomes: Vec<Outcome> = match (denial.map(explained), request.election_type) {
        (denial @ Some(_), _) => {
            wanted.into_iter().flatten().map(|(topic, index)| (topic, index, denial.clone())).collect()
        }
        (None, PREFERRED) => {
            let elections = cx.broker.elect_leaders(wanted, timeout(request.timeout_ms)).await;
            let outcome =
                |Election { topic, partition, result }| (topic, partition, result.err().map(explained));
            elections.into_iter().map(outcome).collect()
        }
        (None, UNCLEAN) => decline_unclean(&cx, wanted).await,
        _ => return ElectLeadersResponse::default().with_error_code(Code::InvalidRequest.code()),
    };
    let topics = outcomes.chunk_by(|a, b| a.0 == b.0).map(|outcomes| {
        let partitions = outcomes.iter().map(|(_, partition, error)| {
            PartitionResult::default()
                .with_partition_id(*partition)
                .with_error_code(error.as_ref().map_or(0, |(code, _)| code.code()))
                .with_error_message(error.as_ref().and_then(|(_, message)| message.clone()))
        });
        ReplicaElectionResult::default()
            .with_topic(topic_name(&outcomes[0].0))
            .with_partition_result(partitions.collect())
    });
    ElectLeadersResponse::default()
        .with_error_code(error_code)
        .with_replica_election_results(topics.collect())
}

fn explained(error: Error) -> (Code, Option<StrBytes>) {
    (kind(&error), message(&error))
}

/// Only a majority elects. As in Kafka, an answer about all partitions leaves out those that have a leader.
async fn decline_unclean(cx: &Context<'_>, wanted: Option<Partitions>) -> Vec<Outcome> {
    let view = cx.broker.describe_topics(None, false).await;
    let wanted = wanted.unwrap_or_else(|| {
        let mut leaderless = Partitions::new();
        for topic in view.topics.iter().flatten() {
            let here = (0..).zip(&topic.lanes).filter(|(_, lane)| view.lane(**lane).leader.is_none());
            leaderless.extend(here.map(|(index, _)| (topic.name.clone(), index)));
        }
        leaderless
    });
    let outcome = |(name, index): (Arc<str>, i32)| {
        let topic = cx.broker.topic(&name).filter(|topic| topic.partition(index).is_some());
        let error = match topic.map(|topic| cx.broker.leader_of(&topic, index)) {
            None => explained(Error::UnknownPartition),
            Some(Some(_)) => (Code::ElectionNotNeeded, None),
            Some(None) => {
                let why = "only a majority of the replicas can elect; if it is gone for good, see `loglane unsafe-recover`";
                (Code::EligibleLeadersNotAvailable, Some(why.into()))
            }
        };
        (name, index, Some(error))
    };
    wanted.into_iter().map(outcome).collect()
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
