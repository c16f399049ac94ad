//! OffsetForLeaderEpoch, with which a consumer checks that the log it has read was not truncated.

use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};
use loglane_broker::Error;
use loglane_broker::offsets::{EpochEnd, Query};
use loglane_records::LeaderEpoch;
use loglane_state::access::Operation;

use crate::context::Context;
use crate::error::code;

/// A leader epoch from a request, where -1 stands for none.
pub(crate) fn known_epoch(epoch: i32) -> Option<LeaderEpoch> {
    (epoch != -1).then_some(LeaderEpoch(epoch))
}

pub(crate) async fn handle(
    cx: Context<'_>,
    request: OffsetForLeaderEpochRequest,
) -> OffsetForLeaderEpochResponse {
    cx.broker.caught_up().await;
    let topics: Vec<_> = request
        .topics
        .into_iter()
        .map(|named| (cx.topic(Operation::Describe, &named.topic), named))
        .collect();
    let mut queries = Vec::new();
    for (topic, named) in &topics {
        let Ok(topic) = topic else { continue };
        queries.extend(named.partitions.iter().map(|asked| Query {
            topic: topic.clone(),
            partition: asked.partition,
            current_epoch: known_epoch(asked.current_leader_epoch),
            question: LeaderEpoch(asked.leader_epoch),
        }));
    }
    let mut answers = cx.broker.epoch_ends(&queries).await.into_iter();
    let topics = topics.into_iter().map(|(topic, named)| {
        let partitions = named.partitions.iter().map(|asked| match &topic {
            Ok(_) => answer(asked.partition, answers.next().expect("an answer for each query")),
            Err(error) => answer(asked.partition, Err(error.clone())),
        });
        OffsetForLeaderTopicResult::default().with_partitions(partitions.collect()).with_topic(named.topic)
    });
    OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
}

fn answer(partition: i32, outcome: Result<Option<EpochEnd>, Error>) -> EpochEndOffset {
    // The defaults are -1 for the epoch and the offset.
    let response = EpochEndOffset::default().with_partition(partition);
    match outcome {
        Ok(None) => response,
        Ok(Some(EpochEnd { epoch, end })) => response.with_leader_epoch(epoch.0).with_end_offset(end.0),
        Err(error) => response.with_error_code(code(&error)),
    }
}
