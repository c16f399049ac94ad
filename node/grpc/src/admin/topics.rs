//! Creating, listing, describing, growing and deleting topics.

use std::sync::Arc;

use loglane_broker::cluster::Topics;
use loglane_broker::insight::Target;
use loglane_guard::Caller;
use loglane_proto::v1::{self, *};
use loglane_records::NodeId;
use loglane_state::Topic;
use loglane_state::access::Operation;
use loglane_state::metadata::{Config, NewPartitions, NewTopic, TopicRef};

use super::page::Page;
use super::{PATIENCE, usage};
use crate::Shared;
use crate::error::Reported;

pub(super) async fn create(
    shared: &Shared,
    caller: &Caller,
    request: CreateTopicRequest,
) -> Result<CreateTopicResponse, Error> {
    caller.check_topic_or_cluster(Operation::Create, &request.topic).reported()?;
    let CreateTopicRequest { topic: name, partitions, replication_factor, configs, validate_only } = request;
    let configs = configs.into_iter().map(|(name, value)| Config { name, value: Some(value) }).collect();
    let topic = NewTopic { partitions, replication_factor, configs, ..NewTopic::named(&name) };
    let created =
        shared.broker.create_topics(vec![topic], validate_only, PATIENCE).await.remove(0).reported()?;
    let (partitions, replication_factor) = (created.partitions, created.replication_factor.into());
    let topic = v1::Topic {
        name,
        id: created.id.to_string(),
        partitions,
        replication_factor,
        ..v1::Topic::default()
    };
    Ok(CreateTopicResponse { topic: Some(topic) })
}

pub(super) async fn list(
    shared: &Shared,
    caller: &Caller,
    request: ListTopicsRequest,
) -> Result<ListTopicsResponse, Error> {
    let page = Page::new(request.page_size, &request.page_token)?;
    let all = caller.describe_topics(&shared.broker, None, false).await;
    let listed = all.topics.iter().flatten().filter(|topic| request.include_internal || !topic.internal);
    let (topics, next_page_token) = page.cut(listed, |topic| topic.name.to_string());
    let usages = if request.with_usage { usage::of_topics(shared, &topics).await } else { Vec::new() };
    let mut usages = usages.into_iter();
    let topics = topics.into_iter().map(|topic| summary(topic, &all, usages.next())).collect();
    Ok(ListTopicsResponse { topics, next_page_token })
}

pub(super) async fn describe(
    shared: &Shared,
    request: DescribeTopicRequest,
) -> Result<DescribeTopicResponse, Error> {
    let page = Page::new(request.page_size, &request.page_token)?;
    let (topic, view) = find(shared, &request.topic).await?;
    let (indexes, next_page_token) = page.cut(0..topic.lanes.len() as i32, |index| *index);
    let partitions = indexes.iter().map(|&index| (topic.clone(), index)).collect();
    let logs = shared.broker.locate(partitions, Target::Latest).await;
    let (usage, sizes) = match request.with_usage {
        true => usage::of_topic(shared, &topic, &indexes).await,
        false => Default::default(),
    };
    let partitions = indexes.into_iter().zip(logs).map(|(partition, log)| {
        let (lane, log) = (view.lane(topic.lanes[partition as usize]), log.ok());
        Partition {
            partition,
            leader: lane.leader.map(|leader| leader.0),
            leader_epoch: lane.leader.map(|_| lane.epoch_of(&topic, partition as u32).0),
            replicas: ids(&lane.replicas),
            in_sync: ids(&lane.in_sync),
            offline: ids(&lane.offline),
            start_offset: log.map(|log| log.start.0),
            end_offset: log.map(|log| log.end.0),
            bytes: sizes.get(&partition).copied(),
        }
    });
    Ok(DescribeTopicResponse {
        partitions: partitions.collect(),
        topic: Some(summary(&topic, &view, usage)),
        next_page_token,
    })
}

pub(super) async fn add_partitions(
    shared: &Shared,
    request: AddPartitionsRequest,
) -> Result<AddPartitionsResponse, Error> {
    let new = NewPartitions { topic: request.topic, count: request.partitions, assignments: Vec::new() };
    shared.broker.create_partitions(vec![new], request.validate_only, PATIENCE).await.remove(0).reported()?;
    Ok(AddPartitionsResponse {})
}

pub(super) async fn delete(
    shared: &Shared,
    caller: &Caller,
    request: DeleteTopicRequest,
) -> Result<DeleteTopicResponse, Error> {
    caller.check_topic_or_cluster(Operation::Delete, &request.topic).reported()?;
    shared
        .broker
        .delete_topics(vec![TopicRef::by_name(&request.topic)], PATIENCE)
        .await
        .remove(0)
        .reported()?;
    Ok(DeleteTopicResponse {})
}

/// A topic, and the state of its lanes.
pub(super) async fn find(shared: &Shared, name: &str) -> Result<(Arc<Topic>, Topics), Error> {
    let view = shared.broker.describe_topics(Some(&[TopicRef::by_name(name)]), false).await;
    Ok((view.topics[0].clone().reported()?, view))
}

pub(super) fn ids(nodes: &[NodeId]) -> Vec<i32> {
    nodes.iter().map(|node| node.0).collect()
}

fn summary(topic: &Topic, view: &Topics, usage: Option<Usage>) -> v1::Topic {
    let lacks_a_leader = || topic.lanes.iter().any(|&lane| view.lane(lane).leader.is_none());
    v1::Topic {
        name: topic.name.to_string(),
        id: topic.id.to_string(),
        partitions: topic.lanes.len() as i32,
        replication_factor: view.lane(topic.lanes[0]).replicas.len() as i32,
        internal: topic.internal,
        usage: usage.map(|it| Usage { partial: it.partial || lacks_a_leader(), ..it }),
    }
}
