//! DescribeTopicPartitions: Metadata's topics, a page at a time.

use std::collections::BTreeSet;

use kafka_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition as Partition,
    DescribeTopicPartitionsResponseTopic as TopicAnswer,
};
use kafka_protocol::messages::{DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse};
use loglane_broker::cluster::Topics;
use loglane_state::Topic;
use loglane_state::access::Resource;
use loglane_state::metadata::TopicRef;

use crate::context::Context;
use crate::error::{Code, code};
use crate::wire::{broker_ids, topic_name};

/// Kafka's default for `max.request.partition.size.limit`.
const MAX_PARTITIONS: i32 = 2000;
/// About what a partition takes while an answer is made.
const PARTITION_BYTES: usize = 256;

pub(crate) async fn describe(
    cx: Context<'_>,
    request: DescribeTopicPartitionsRequest,
) -> DescribeTopicPartitionsResponse {
    let response = DescribeTopicPartitionsResponse::default();
    let (first_topic, first_index) =
        request.cursor.as_ref().map_or(("", 0), |at| (at.topic_name.as_str(), at.partition_index));
    let named: BTreeSet<_> = request.topics.iter().map(|topic| topic.name.as_str()).collect();
    if first_index < 0 || request.cursor.is_some() && !named.is_empty() && !named.contains(first_topic) {
        return response
            .with_topics(named.iter().map(|name| answer(&cx, name, Code::InvalidRequest.code())).collect());
    }
    let names: Vec<_> = named.range(first_topic..).copied().collect();
    let wanted: Vec<_> = names.iter().map(|name| TopicRef::by_name(name)).collect();
    let view = cx.caller.describe_topics(cx.broker, (!named.is_empty()).then_some(&wanted), false).await;
    let mut found: Vec<_> = match named.is_empty() {
        false => names.into_iter().zip(view.topics.iter().map(Result::as_ref)).collect(),
        true => view.topics.iter().flatten().map(|topic| (&*topic.name, Ok(topic))).collect(),
    };
    found.retain(|(name, _)| *name >= first_topic);
    found.sort_unstable_by_key(|(name, _)| *name);

    let mut room = request.response_partition_limit.clamp(1, MAX_PARTITIONS);
    let partitions: usize =
        found.iter().filter_map(|(_, topic)| topic.ok()).map(|topic| topic.lanes.len()).sum();
    let _memory = cx.room_if_large(PARTITION_BYTES * partitions.min(room as usize)).await;
    let (mut topics, mut next) = (Vec::new(), None);
    for (name, topic) in found {
        let cursor =
            |index| Some(Cursor::default().with_topic_name(topic_name(name)).with_partition_index(index));
        if room == 0 {
            next = cursor(0);
            break;
        }
        let topic = match topic {
            Ok(topic) => topic,
            Err(error) => {
                topics.push(answer(&cx, name, code(error)));
                continue;
            }
        };
        let count = topic.lanes.len() as i32;
        let start = if name == first_topic { first_index.min(count) } else { 0 };
        let end = count.min(start + room);
        room -= end - start;
        topics.push(
            answer(&cx, name, 0)
                .with_topic_id(topic.id.0)
                .with_is_internal(topic.internal)
                .with_partitions((start..end).map(|index| partition(&view, topic, index)).collect()),
        );
        if end < count {
            next = cursor(end);
            break;
        }
    }
    response.with_topics(topics).with_next_cursor(next)
}

fn answer(cx: &Context<'_>, name: &str, code: i16) -> TopicAnswer {
    TopicAnswer::default()
        .with_error_code(code)
        .with_name(Some(topic_name(name)))
        .with_topic_authorized_operations(cx.caller.operations(Resource::Topic(name)))
}

fn partition(view: &Topics, topic: &Topic, index: i32) -> Partition {
    let lane = view.lane(topic.lanes[index as usize]);
    Partition::default()
        .with_partition_index(index)
        .with_leader_id(lane.leader.map_or(-1, |leader| leader.0).into())
        .with_leader_epoch(lane.epoch_of(topic, index as u32).0)
        .with_replica_nodes(broker_ids(lane.replicas.iter().copied()))
        .with_isr_nodes(broker_ids(lane.in_sync.iter().copied()))
        .with_offline_replicas(broker_ids(lane.offline.iter().copied()))
        .with_eligible_leader_replicas(Some(Vec::new()))
        .with_last_known_elr(Some(Vec::new()))
}
