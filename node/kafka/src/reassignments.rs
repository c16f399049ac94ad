//! AlterPartitionReassignments and ListPartitionReassignments.

use std::collections::{HashMap, HashSet};

use kafka_protocol::messages::alter_partition_reassignments_request::ReassignableTopic;
use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse,
    ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse,
};
use loglane_broker::Error;
use loglane_broker::admin::Reassigning;
use loglane_state::access::{Operation, Resource};
use loglane_state::metadata::{Reassignment, RefusalKind, TopicRef};

use crate::context::Context;
use crate::error::{code, message};
use crate::screening::{merge, split};
use crate::wire::{broker_ids, timeout, topic_name};

/// About what a partition takes while an answer is made.
const PARTITION_BYTES: usize = 256;

pub(crate) async fn alter(
    cx: Context<'_>,
    request: AlterPartitionReassignmentsRequest,
) -> AlterPartitionReassignmentsResponse {
    if let Err(error) = cx.caller.check(Operation::Alter, Resource::Cluster) {
        return AlterPartitionReassignmentsResponse::default()
            .with_error_code(code(&error))
            .with_error_message(message(&error));
    }
    let mut wanted = Vec::new();
    for topic in &request.topics {
        let factors = match request.allow_replication_factor_change {
            true => HashMap::new(),
            false => factors(&cx, topic).await,
        };
        wanted.extend(topic.partitions.iter().map(|asked| {
            let replicas: Vec<_> = asked.replicas.iter().flatten().map(|id| id.0).collect();
            match factors.get(&asked.partition_index) {
                Some(&factor) if !replicas.is_empty() && replicas.len() != factor => {
                    let why =
                        format!("the replication factor would change from {factor} to {}", replicas.len());
                    Err(Error::from(RefusalKind::InvalidReplicationFactor.because(why)))
                }
                _ => Ok(Reassignment {
                    topic: topic.name.to_string(),
                    partition: asked.partition_index,
                    replicas,
                    cancel: asked.replicas.is_none(),
                }),
            }
        }));
    }
    let (sound, verdicts) = split(wanted);
    let mut errors =
        merge(verdicts, cx.broker.reassign(sound, timeout(request.timeout_ms)).await).map(Result::err);
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut errors).map(|(asked, error)| {
            ReassignablePartitionResponse::default()
                .with_partition_index(asked.partition_index)
                .with_error_code(error.as_ref().map_or(0, code))
                .with_error_message(error.as_ref().and_then(message))
        });
        ReassignableTopicResponse::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    AlterPartitionReassignmentsResponse::default()
        .with_allow_replication_factor_change(request.allow_replication_factor_change)
        .with_error_message(None)
        .with_responses(topics.collect())
}

/// How many replicas each of the partitions has, if it exists.
async fn factors(cx: &Context<'_>, topic: &ReassignableTopic) -> HashMap<i32, usize> {
    let view = cx.broker.describe_topics(Some(&[TopicRef::by_name(&topic.name)]), false).await;
    let factor = |index| {
        let (_, lane) = view.topics[0].as_ref().ok()?.partition(index)?;
        Some((index, view.lane(lane).replicas.len()))
    };
    topic.partitions.iter().map(|asked| asked.partition_index).filter_map(factor).collect()
}

pub(crate) async fn list(
    cx: Context<'_>,
    request: ListPartitionReassignmentsRequest,
) -> ListPartitionReassignmentsResponse {
    if let Err(error) = cx.caller.check(Operation::Describe, Resource::Cluster) {
        return ListPartitionReassignmentsResponse::default()
            .with_error_code(code(&error))
            .with_error_message(message(&error));
    }
    let mut moves = cx.broker.reassignments().await;
    if let Some(topics) = &request.topics {
        let mut wanted = HashSet::new();
        for topic in topics {
            wanted.extend(topic.partition_indexes.iter().map(|&index| (topic.name.as_str(), index)));
        }
        moves.retain(|it| wanted.contains(&(&*it.topic, it.partition)));
    }
    let _room = cx.room_if_large(PARTITION_BYTES * moves.len()).await;
    let partition = |it: &Reassigning| {
        OngoingPartitionReassignment::default()
            .with_partition_index(it.partition)
            .with_replicas(broker_ids(it.replicas()))
            .with_adding_replicas(broker_ids(it.adding()))
            .with_removing_replicas(broker_ids(it.removing()))
    };
    let topics = moves.chunk_by(|a, b| a.topic == b.topic).map(|moves| {
        OngoingTopicReassignment::default()
            .with_name(topic_name(&moves[0].topic))
            .with_partitions(moves.iter().map(partition).collect())
    });
    ListPartitionReassignmentsResponse::default().with_error_message(None).with_topics(topics.collect())
}
