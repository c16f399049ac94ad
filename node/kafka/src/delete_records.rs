//! DeleteRecords.

use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse};
use loglane_broker::{Error, admin};
use loglane_records::Offset;
use loglane_state::access::Operation;

use crate::context::Context;
use crate::error::code;
use crate::screening::{merge, split};
use crate::wire::timeout;

const HIGH_WATERMARK: i64 = -1;

pub(crate) async fn handle(cx: Context<'_>, request: DeleteRecordsRequest) -> DeleteRecordsResponse {
    cx.broker.caught_up().await;
    let mut cuts = Vec::new();
    for asked in &request.topics {
        let topic = cx.topic(Operation::Delete, &asked.name);
        cuts.extend(asked.partitions.iter().map(|partition| match partition.offset {
            HIGH_WATERMARK => Ok((topic.clone()?, partition.partition_index, None)),
            offset @ 0.. => Ok((topic.clone()?, partition.partition_index, Some(Offset(offset)))),
            _ => topic.clone().and(Err(Error::OffsetOutOfRange)),
        }));
    }
    let (sound, verdicts) = split(cuts);
    let deadline = admin::deadline(timeout(request.timeout_ms));
    let mut outcomes = merge(verdicts, cx.broker.delete_records(&sound, deadline).await);
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut outcomes).map(|(asked, outcome)| {
            DeleteRecordsPartitionResult::default()
                .with_partition_index(asked.partition_index)
                .with_error_code(outcome.as_ref().map_or_else(code, |_| 0))
                .with_low_watermark(outcome.map_or(-1, |start| start.0))
        });
        DeleteRecordsTopicResult::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    DeleteRecordsResponse::default().with_topics(topics.collect())
}
