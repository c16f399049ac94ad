//! DescribeLogDirs and AlterReplicaLogDirs. A node has one directory.

use std::collections::HashSet;
use std::path::Path;

use kafka_protocol::messages::alter_replica_log_dirs_response::{
    AlterReplicaLogDirPartitionResult, AlterReplicaLogDirTopicResult,
};
use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{
    AlterReplicaLogDirsRequest, AlterReplicaLogDirsResponse, DescribeLogDirsRequest, DescribeLogDirsResponse,
};
use loglane_state::access::{Operation, Resource};

use crate::context::Context;
use crate::error::{Code, code};
use crate::wire::topic_name;

/// About what a partition takes while an answer is made.
const PARTITION_BYTES: usize = 96;

pub(crate) async fn describe(cx: Context<'_>, request: DescribeLogDirsRequest) -> DescribeLogDirsResponse {
    if let Err(error) = cx.caller.check(Operation::Describe, Resource::Cluster) {
        // Before version 3, clients take an empty list to mean this.
        return DescribeLogDirsResponse::default().with_error_code(if cx.version >= 3 {
            code(&error)
        } else {
            0
        });
    }
    cx.broker.caught_up().await;
    let mut dir = cx.broker.log_dirs();
    if let Some(topics) = &request.topics {
        let mut wanted = HashSet::new();
        for topic in topics {
            wanted.extend(topic.partitions.iter().map(|&index| (topic.topic.as_str(), index)));
        }
        dir.partitions.retain_mut(|(topic, sizes)| {
            sizes.retain(|&(index, _)| wanted.contains(&(&*topic.name, index)));
            !sizes.is_empty()
        });
    }
    let partitions: usize = dir.partitions.iter().map(|(_, sizes)| sizes.len()).sum();
    let _room = cx.room_if_large(PARTITION_BYTES * partitions).await;
    let topics = dir.partitions.into_iter().map(|(topic, sizes)| {
        let partitions = sizes.into_iter().map(|(index, bytes)| {
            DescribeLogDirsPartition::default().with_partition_index(index).with_partition_size(bytes as i64)
        });
        DescribeLogDirsTopic::default()
            .with_name(topic_name(&topic.name))
            .with_partitions(partitions.collect())
    });
    let result = DescribeLogDirsResult::default()
        .with_log_dir(dir.path.display().to_string().into())
        .with_total_bytes(dir.total_bytes as i64)
        .with_usable_bytes(dir.free_bytes as i64)
        .with_topics(topics.collect());
    DescribeLogDirsResponse::default().with_results(vec![result])
}

/// The only move that succeeds is to where the replica is already.
pub(crate) async fn alter(
    cx: Context<'_>,
    request: AlterReplicaLogDirsRequest,
) -> AlterReplicaLogDirsResponse {
    cx.broker.caught_up().await;
    let is_denied = cx.caller.check(Operation::Alter, Resource::Cluster).is_err();
    let own = cx.broker.log_dirs();
    let mut held = HashSet::new();
    for (topic, sizes) in &own.partitions {
        held.extend(sizes.iter().map(|&(index, _)| (&*topic.name, index)));
    }
    let mut results = Vec::new();
    for dir in request.dirs {
        let is_own = Path::new(dir.path.as_str()) == own.path;
        results.extend(dir.topics.into_iter().map(|topic| {
            let known = cx.broker.topic(&topic.name);
            let partitions = topic.partitions.iter().map(|&index| {
                let code = match (is_own, held.contains(&(topic.name.as_str(), index))) {
                    _ if is_denied => Code::ClusterAuthorizationFailed.code(),
                    (false, _) => Code::LogDirNotFound.code(),
                    (true, false) if known.as_ref().and_then(|it| it.partition(index)).is_none() => {
                        Code::UnknownTopicOrPartition.code()
                    }
                    (true, false) => Code::ReplicaNotAvailable.code(),
                    (true, true) => 0,
                };
                AlterReplicaLogDirPartitionResult::default().with_partition_index(index).with_error_code(code)
            });
            AlterReplicaLogDirTopicResult::default()
                .with_partitions(partitions.collect())
                .with_topic_name(topic.name)
        }));
    }
    AlterReplicaLogDirsResponse::default().with_results(results)
}
