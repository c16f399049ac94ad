//! DescribeProducers and WriteTxnMarkers, with which tools find and abort a transaction in a partition.

use std::collections::HashSet;

use kafka_protocol::messages::describe_producers_response::{
    PartitionResponse, ProducerState, TopicResponse,
};
use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::{
    DescribeProducersRequest, DescribeProducersResponse, WriteTxnMarkersRequest, WriteTxnMarkersResponse,
};
use loglane_records::{LeaderEpoch, Marker, Outcome, ProducerEpoch, ProducerId};
use loglane_state::access::{Operation, Resource};
use loglane_state::partition::ProducerView;
use tokio::task::coop::consume_budget;

use crate::context::Context;
use crate::error::{Code, code, kind, message};
use crate::screening::merge;

pub(crate) async fn describe(
    cx: Context<'_>,
    request: DescribeProducersRequest,
) -> DescribeProducersResponse {
    cx.broker.caught_up().await;
    // A request that names one partition many times must not multiply its producers.
    let (mut described, mut topics) = (HashSet::new(), Vec::new());
    for asked in request.topics {
        let (topic, mut partitions) = (cx.topic(Operation::Read, &asked.name), Vec::new());
        for index in asked.partition_indexes {
            consume_budget().await;
            let producers = match &topic {
                Ok(topic) if !described.insert((topic.serial, index)) => continue,
                Ok(topic) => cx.broker.describe_producers(topic, index),
                Err(error) => Err(error.clone()),
            };
            let response = PartitionResponse::default().with_partition_index(index);
            partitions.push(match producers {
                Ok(producers) => response.with_active_producers(producers.into_iter().map(state).collect()),
                Err(error) => response.with_error_code(code(&error)).with_error_message(message(&error)),
            });
        }
        topics.push(TopicResponse::default().with_name(asked.name).with_partitions(partitions));
    }
    DescribeProducersResponse::default().with_topics(topics)
}

fn state(producer: ProducerView) -> ProducerState {
    ProducerState::default()
        .with_producer_id(producer.id.0.into())
        .with_producer_epoch(producer.epoch.0.into())
        .with_last_sequence(producer.last_sequence.unwrap_or(-1))
        .with_last_timestamp(producer.last_timestamp)
        .with_coordinator_epoch(producer.coordinator_epoch.map_or(-1, |epoch| epoch.0))
        .with_current_txn_start_offset(producer.open.map_or(-1, |first| first.0))
}

/// Coordinators send their markers over the peer link, so this serves only operators, who may only abort.
pub(crate) async fn write_markers(
    cx: Context<'_>,
    request: WriteTxnMarkersRequest,
) -> WriteTxnMarkersResponse {
    cx.broker.caught_up().await;
    let may_abort = cx.caller.may(Operation::ClusterAction, Resource::Cluster)
        || cx.caller.check(Operation::Alter, Resource::Cluster).is_ok();
    let (mut verdicts, mut aborts) = (Vec::new(), Vec::new());
    for asked in &request.markers {
        let marker = Marker {
            producer: ProducerId(asked.producer_id.0),
            epoch: ProducerEpoch(asked.producer_epoch),
            outcome: Outcome::Abort,
            coordinator_epoch: LeaderEpoch(asked.coordinator_epoch),
        };
        for named in &asked.topics {
            let topic = cx.broker.topic(&named.name);
            verdicts.extend(named.partition_indexes.iter().map(|&index| {
                if !may_abort {
                    return Err(Code::ClusterAuthorizationFailed);
                }
                if asked.transaction_result {
                    return Err(Code::InvalidRequest);
                }
                aborts.push((topic.clone().ok_or(Code::UnknownTopicOrPartition)?, index, marker));
                Ok(())
            }));
        }
    }
    let outcomes = cx.broker.abort_in_partitions(&aborts).await.into_iter();
    let outcomes = merge(verdicts, outcomes.map(|outcome| outcome.map_err(|error| kind(&error))));
    let mut codes = outcomes.map(|outcome| outcome.map_or_else(|error| error.code(), |()| 0));
    let markers = request.markers.into_iter().map(|asked| {
        let topics = asked.topics.into_iter().map(|named| {
            let partitions = named.partition_indexes.into_iter().zip(&mut codes).map(|(index, code)| {
                WritableTxnMarkerPartitionResult::default().with_partition_index(index).with_error_code(code)
            });
            WritableTxnMarkerTopicResult::default()
                .with_name(named.name)
                .with_partitions(partitions.collect())
        });
        WritableTxnMarkerResult::default().with_producer_id(asked.producer_id).with_topics(topics.collect())
    });
    WriteTxnMarkersResponse::default().with_markers(markers.collect())
}
