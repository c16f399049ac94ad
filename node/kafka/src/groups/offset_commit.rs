//! OffsetCommit and OffsetDelete.

use std::time::Duration;

use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::{
    OffsetCommitRequest, OffsetCommitResponse, OffsetDeleteRequest, OffsetDeleteResponse,
};
use loglane_groups::classic::Identity;
use loglane_groups::{Commit, Committer};
use loglane_records::{LeaderEpoch, Offset, TopicId};
use loglane_state::access::{Operation, Resource};

use super::{outcome_code, readable};
use crate::context::Context;
use crate::error::code;

pub(crate) async fn offset_commit(cx: Context<'_>, request: OffsetCommitRequest) -> OffsetCommitResponse {
    let by_id = cx.version >= 10;
    let mut known = Vec::new();
    if by_id {
        cx.broker.caught_up().await;
        known.extend(request.topics.iter().map(|topic| cx.broker.topic_by_id(TopicId(topic.topic_id))));
    }
    let (mut commits, mut denials) = (Vec::new(), Vec::new());
    for (at, topic) in request.topics.iter().enumerate() {
        // An unknown id leaves the name empty, which no topic has.
        let name = known.get(at).and_then(Option::as_ref).map_or(&**topic.name, |known| &*known.name);
        let (name, denial) = readable(&cx, name);
        denials.extend(topic.partitions.iter().map(|_| denial));
        commits.extend(topic.partitions.iter().map(|partition| Commit {
            topic: name,
            topic_id: by_id.then_some(TopicId(topic.topic_id)),
            partition: partition.partition_index,
            offset: Offset(partition.committed_offset),
            leader_epoch: LeaderEpoch(partition.committed_leader_epoch.max(-1)),
            metadata: partition.committed_metadata.as_deref().unwrap_or_default(),
        }));
    }
    let who = Identity {
        member_id: &request.member_id,
        instance_id: request.group_instance_id.as_deref(),
        generation: request.generation_id_or_member_epoch,
    };
    let retention = u64::try_from(request.retention_time_ms).ok().map(Duration::from_millis);
    let committer = Committer { who, knows_epochs: cx.version >= 9, retention };
    let pending = async {
        cx.caller.check(Operation::Read, Resource::Group(&request.group_id))?;
        cx.broker.commit_offsets(&request.group_id, committer, &commits).await
    };
    let pending = pending.await;
    cx.ordered();
    let outcomes = async { pending?.committed().await }.await;

    let mut codes = (0..).map(|at: usize| match &outcomes {
        Ok(_) if let Some(denial) = denials[at] => denial,
        Ok(outcomes) => outcome_code(outcomes[at].map_err(|error| match error {
            loglane_groups::Error::GroupNotFound if cx.version < 9 => {
                loglane_groups::Error::IllegalGeneration
            }
            error => error,
        })),
        Err(error) => code(error),
    });
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut codes).map(|(partition, code)| {
            OffsetCommitResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(code)
        });
        OffsetCommitResponseTopic::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
            .with_topic_id(topic.topic_id)
    });
    OffsetCommitResponse::default().with_topics(topics.collect())
}

pub(crate) async fn offset_delete(cx: Context<'_>, request: OffsetDeleteRequest) -> OffsetDeleteResponse {
    if let Err(error) = cx.caller.check(Operation::Delete, Resource::Group(&request.group_id)) {
        return OffsetDeleteResponse::default().with_error_code(code(&error));
    }
    let (mut partitions, mut denials) = (Vec::new(), Vec::new());
    for topic in &request.topics {
        let (name, denial) = readable(&cx, &topic.name);
        denials.extend(topic.partitions.iter().map(|_| denial));
        partitions.extend(topic.partitions.iter().map(|partition| (name, partition.partition_index)));
    }
    let mut outcomes = match cx.broker.delete_offsets(&request.group_id, &partitions).await {
        Ok(outcomes) => outcomes.into_iter().zip(denials),
        Err(error) => return OffsetDeleteResponse::default().with_error_code(code(&error)),
    };
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut outcomes).map(|(partition, (outcome, denial))| {
            OffsetDeleteResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(denial.unwrap_or(outcome_code(outcome)))
        });
        OffsetDeleteResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    OffsetDeleteResponse::default().with_topics(topics.collect())
}
