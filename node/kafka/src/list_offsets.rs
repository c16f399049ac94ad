//! ListOffsets.

use std::collections::HashMap;

use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};
use loglane_broker::fetch::ReadFrom;
use loglane_broker::offsets::{Found, Query, Seek};
use loglane_records::NO_TIMESTAMP;
use loglane_state::access::Operation;

use crate::context::Context;
use crate::error::{Code, kind};
use crate::fetch::isolation;
use crate::leader_epoch::known_epoch;
use crate::screening::merge;

/// The replica id of a tool that wants a replica's own view, leader or not.
pub(crate) const DEBUGGING_REPLICA: i32 = -2;

const FIRST_WITH_EPOCHS: i16 = 4;
const FIRST_WITH_OFFSET_NOT_AVAILABLE: i16 = 5;

pub(crate) async fn handle(cx: Context<'_>, request: ListOffsetsRequest) -> ListOffsetsResponse {
    cx.broker.caught_up().await;
    let (verdicts, queries) = screen(&cx, &request);
    let from =
        if request.replica_id.0 == DEBUGGING_REPLICA { ReadFrom::AnyReplica } else { ReadFrom::Leader };
    let isolation = isolation(request.isolation_level);
    let answers = cx.broker.list_offsets(isolation, &queries, from).await.into_iter();
    let mut outcomes = merge(verdicts, answers.map(|answer| answer.map_err(|error| kind(&error))));
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut outcomes);
        let partitions =
            partitions.map(|(asked, outcome)| answer(cx.version, asked.partition_index, outcome));
        ListOffsetsTopicResponse::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    ListOffsetsResponse::default().with_topics(topics.collect())
}

/// A verdict on each partition of the request, and a query for each that passes.
fn screen(cx: &Context<'_>, request: &ListOffsetsRequest) -> (Vec<Result<(), Code>>, Vec<Query<Seek>>) {
    // Each name is hashed once for its topic, not once for each partition.
    let mut mentions = HashMap::<&str, HashMap<i32, usize>>::new();
    for topic in &request.topics {
        let mentions = mentions.entry(topic.name.as_str()).or_default();
        for asked in &topic.partitions {
            *mentions.entry(asked.partition_index).or_default() += 1;
        }
    }
    let (mut verdicts, mut queries) = (Vec::new(), Vec::new());
    for named in &request.topics {
        let (topic, mentions) = (cx.topic(Operation::Describe, &named.name), &mentions[named.name.as_str()]);
        verdicts.extend(named.partitions.iter().map(|asked| {
            if mentions[&asked.partition_index] > 1 {
                return Err(Code::InvalidRequest);
            }
            queries.push(Query {
                question: seek(asked.timestamp, cx.version).ok_or(Code::UnsupportedVersion)?,
                topic: topic.as_ref().map_err(kind)?.clone(),
                partition: asked.partition_index,
                current_epoch: known_epoch(asked.current_leader_epoch),
            });
            Ok(())
        }));
    }
    (verdicts, queries)
}

/// `None` for a special timestamp that `version` does not have.
fn seek(timestamp: i64, version: i16) -> Option<Seek> {
    let (seek, since) = match timestamp {
        0.. => (Seek::Time(timestamp), 1),
        -1 => (Seek::Latest, 1),
        -2 => (Seek::Earliest, 1),
        -3 => (Seek::MaxTime, 7),
        // The earliest local offset, the latest tiered one, and the earliest that awaits upload.
        -4 => (Seek::Earliest, 8),
        -5 => (Seek::Tiered, 9),
        -6 => (Seek::Tiered, 11),
        _ => return None,
    };
    (version >= since).then_some(seek)
}

fn answer(
    version: i16,
    partition: i32,
    outcome: Result<Option<Found>, Code>,
) -> ListOffsetsPartitionResponse {
    // The defaults are -1 for the offset, the timestamp and the epoch.
    let response = ListOffsetsPartitionResponse::default().with_partition_index(partition);
    match outcome {
        Ok(None) => response,
        Ok(Some(found)) => response
            .with_offset(found.offset.0)
            .with_timestamp(found.timestamp.unwrap_or(NO_TIMESTAMP))
            .with_leader_epoch(if version >= FIRST_WITH_EPOCHS { found.epoch.0 } else { -1 }),
        Err(Code::OffsetNotAvailable) if version < FIRST_WITH_OFFSET_NOT_AVAILABLE => {
            response.with_error_code(Code::LeaderNotAvailable.code())
        }
        Err(error) => response.with_error_code(error.code()),
    }
}
