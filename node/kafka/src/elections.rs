//! ElectLeaders.

use std::sync::Arc;

use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse};
use loglane_broker::Error;
use loglane_broker::admin::Election;
use loglane_state::access::{Operation, Resource};

use crate::context::Context;
use crate::error::{Code, Explained, code, explained};
use crate::wire::{timeout, topic_name};

const PREFERRED: i8 = 0;
const UNCLEAN: i8 = 1;

type Partitions = Vec<(Arc<str>, i32)>;
type Outcome = (Arc<str>, i32, Option<Explained>);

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
