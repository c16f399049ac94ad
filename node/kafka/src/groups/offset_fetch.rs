//! OffsetFetch. Requests for one group, before version 8, are answered as a batch of one.

use std::collections::HashSet;

use kafka_protocol::messages::offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopics};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse, TopicName};
use loglane_broker::Error;
use loglane_broker::coordinator::OffsetQuery;
use loglane_groups::{Committed, TopicOffsets};
use loglane_records::TopicId;
use loglane_state::access::Operation::Describe;
use loglane_state::access::Resource::{Group, Topic};

use super::{outcome_code, text};
use crate::context::Context;
use crate::error::{Code, code};

/// librdkafka's `RD_KAFKA_OFFSET_STORED`. If its assignment has changed since it asked, it starts a partition at the
/// offset that comes with `UNSTABLE_OFFSET_COMMIT`, and Kafka's -1 would have it apply `auto.offset.reset`.
const ASK_AGAIN: i64 = -1000;

pub(crate) async fn offset_fetch(cx: Context<'_>, request: OffsetFetchRequest) -> OffsetFetchResponse {
    if cx.version >= 8 {
        return OffsetFetchResponse::default()
            .with_groups(fetch(&cx, request.groups, request.require_stable).await);
    }
    let topics = request.topics.map(|topics| {
        let batched = topics.into_iter().map(|topic| {
            OffsetFetchRequestTopics::default()
                .with_name(topic.name)
                .with_partition_indexes(topic.partition_indexes)
        });
        batched.collect()
    });
    let group = OffsetFetchRequestGroup::default().with_group_id(request.group_id).with_topics(topics);
    let answer = fetch(&cx, vec![group], request.require_stable).await.swap_remove(0);
    let topics = answer.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(|partition| {
            OffsetFetchResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_committed_offset(partition.committed_offset)
                .with_committed_leader_epoch(partition.committed_leader_epoch)
                .with_metadata(partition.metadata)
                .with_error_code(partition.error_code)
        });
        OffsetFetchResponseTopic::default().with_name(topic.name).with_partitions(partitions.collect())
    });
    OffsetFetchResponse::default().with_error_code(answer.error_code).with_topics(topics.collect())
}

async fn fetch(
    cx: &Context<'_>,
    mut groups: Vec<OffsetFetchRequestGroup>,
    wants_stable: bool,
) -> Vec<OffsetFetchResponseGroup> {
    // Each thing is answered once: four bytes that ask again could otherwise cost kilobytes.
    let mut seen = HashSet::new();
    groups.retain(|group| seen.insert(group.group_id.clone()));
    if cx.version >= 10 {
        cx.broker.caught_up().await;
        for topic in groups.iter_mut().flat_map(|group| group.topics.iter_mut().flatten()) {
            // An unknown id leaves the name empty, which no topic has.
            if let Some(known) = cx.broker.topic_by_id(TopicId(topic.topic_id)) {
                topic.name = TopicName(text(&known.name));
            }
        }
    }
    let queries: Vec<_> = groups.iter().map(query).collect();
    let outcomes = cx.broker.fetch_offsets(&queries).await;
    groups
        .into_iter()
        .zip(outcomes)
        .map(|(group, outcome)| answer(cx, group, outcome, wants_stable))
        .collect()
}

fn query(group: &OffsetFetchRequestGroup) -> OffsetQuery<'_> {
    let mut seen = HashSet::new();
    let topics = group.topics.as_ref().map(|topics| {
        let topics = topics.iter().map(|topic| {
            let name = &**topic.name;
            let is_new = |index: &i32| name.is_empty() || seen.insert((name, *index));
            (name, topic.partition_indexes.iter().copied().filter(is_new).collect())
        });
        topics.collect()
    });
    let is_member = group.member_id.is_some() || group.member_epoch >= 0;
    let member = is_member.then(|| (group.member_id.as_deref().unwrap_or_default(), group.member_epoch));
    OffsetQuery { group: &group.group_id, topics, member }
}

fn answer(
    cx: &Context<'_>,
    asked: OffsetFetchRequestGroup,
    outcome: Result<Vec<TopicOffsets>, Error>,
    wants_stable: bool,
) -> OffsetFetchResponseGroup {
    let outcome = cx.caller.check(Describe, Group(&asked.group_id)).and(outcome);
    let response = OffsetFetchResponseGroup::default().with_group_id(asked.group_id);
    let topic = |asked: OffsetFetchRequestTopics, found: TopicOffsets, code: i16| {
        let partitions = found.partitions.into_iter().map(|(index, committed)| {
            if wants_stable && found.unstable.contains(&index) {
                partition(index, None, Code::UnstableOffsetCommit.code()).with_committed_offset(ASK_AGAIN)
            } else {
                partition(index, committed, code)
            }
        });
        OffsetFetchResponseTopics::default()
            .with_name(asked.name)
            .with_topic_id(asked.topic_id)
            .with_partitions(partitions.collect())
    };
    match (outcome, asked.topics) {
        (Ok(found), Some(asked)) => {
            let topics = asked.into_iter().zip(found).map(|(asked, found)| {
                let is_known = cx.version < 10 || !asked.name.is_empty();
                if is_known && let Err(error) = cx.caller.check(Describe, Topic(&asked.name)) {
                    let partitions = found.partitions.iter().map(|&(index, _)| (index, None)).collect();
                    return topic(
                        asked,
                        TopicOffsets { partitions, ..TopicOffsets::default() },
                        code(&error),
                    );
                }
                let code =
                    if is_known { 0 } else { outcome_code(Err(loglane_groups::Error::UnknownTopicId)) };
                topic(asked, found, code)
            });
            response.with_topics(topics.collect())
        }
        (Ok(found), None) => {
            let visible = found.into_iter().filter(|found| cx.caller.may(Describe, Topic(&found.topic)));
            let topics = visible.filter_map(|found| {
                let mut named = OffsetFetchRequestTopics::default().with_name(TopicName(text(&found.topic)));
                if cx.version >= 10 {
                    named.topic_id = cx.broker.topic(&found.topic)?.id.0;
                }
                Some(topic(named, found, 0))
            });
            response.with_topics(topics.collect())
        }
        // Version 1 has no other place for the error, and "no offset" would reset the client's position.
        (Err(error), Some(asked)) if cx.version < 2 => {
            let topics = asked.into_iter().map(|asked| {
                let partitions = asked.partition_indexes.iter().map(|&index| (index, None)).collect();
                topic(asked, TopicOffsets { partitions, ..TopicOffsets::default() }, code(&error))
            });
            response.with_topics(topics.collect())
        }
        (Err(error), _) => response.with_error_code(code(&error)),
    }
}

fn partition(index: i32, committed: Option<Committed>, code: i16) -> OffsetFetchResponsePartitions {
    let (offset, leader_epoch, metadata) =
        committed.map_or((-1, -1, String::new()), |it| (it.offset.0, it.leader_epoch.0, it.metadata));
    OffsetFetchResponsePartitions::default()
        .with_partition_index(index)
        .with_committed_offset(offset)
        .with_committed_leader_epoch(leader_epoch)
        .with_metadata(Some(metadata.into()))
        .with_error_code(code)
}
