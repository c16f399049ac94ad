//! CreateTopics, CreatePartitions and DeleteTopics.

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{CreatableTopicConfigs, CreatableTopicResult};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{
    BrokerId, CreatePartitionsRequest, CreatePartitionsResponse, CreateTopicsRequest, CreateTopicsResponse,
    DeleteTopicsRequest, DeleteTopicsResponse, TopicName,
};
use kafka_protocol::protocol::StrBytes;
use loglane_broker::Error;
use loglane_records::TopicId;
use loglane_state::access::{Operation, Resource};
use loglane_state::config::Described;
use loglane_state::metadata::{Assignment, Config, NewPartitions, NewTopic, RefusalKind, TopicRef};

use crate::context::Context;
use crate::error::{Code, code, message, refuse};
use crate::screening::{merge, split};
use crate::wire::timeout;

/// Each created topic's answer lists its configs, so the request's size alone does not bound the answer.
const MAX_NEW_TOPICS: usize = 10_000;

pub(crate) async fn create(cx: Context<'_>, request: CreateTopicsRequest) -> CreateTopicsResponse {
    let too_many = request.topics.len() > MAX_NEW_TOPICS;
    let checked = request.topics.iter().map(|topic| match too_many {
        true => Err(refuse(RefusalKind::OverLimit, "one request creates at most 10,000 topics")),
        false => cx.caller.check_topic_or_cluster(Operation::Create, &topic.name).map(|()| new_topic(topic)),
    });
    let (valid, checks) = split(checked);
    let created = cx.broker.create_topics(valid, request.validate_only, timeout(request.timeout_ms)).await;

    let results = request.topics.into_iter().zip(merge(checks, created)).map(|(topic, outcome)| {
        let shows_configs = cx.caller.may(Operation::DescribeConfigs, Resource::Topic(&topic.name));
        let result = CreatableTopicResult::default().with_name(topic.name);
        match outcome {
            Ok(created) if !shows_configs => result
                .with_error_message(None)
                .with_topic_id(created.id.0)
                .with_topic_config_error_code(Code::TopicAuthorizationFailed.code()),
            Ok(created) => result
                .with_error_message(None)
                .with_topic_id(created.id.0)
                .with_num_partitions(created.partitions)
                .with_replication_factor(created.replication_factor)
                .with_configs(Some(created.configs.iter().map(created_config).collect())),
            Err(error) => result.with_error_code(code(&error)).with_error_message(message(&error)),
        }
    });
    CreateTopicsResponse::default().with_topics(results.collect())
}

pub(crate) async fn grow(cx: Context<'_>, request: CreatePartitionsRequest) -> CreatePartitionsResponse {
    let (valid, checks) = split(request.topics.iter().map(|topic| {
        cx.caller.check(Operation::Alter, Resource::Topic(&topic.name))?;
        new_partitions(topic)
    }));
    let grown = cx.broker.create_partitions(valid, request.validate_only, timeout(request.timeout_ms)).await;

    let results = request.topics.into_iter().zip(merge(checks, grown)).map(|(topic, outcome)| {
        let result = CreatePartitionsTopicResult::default().with_name(topic.name);
        match outcome {
            Ok(()) => result,
            Err(error) => result.with_error_code(code(&error)).with_error_message(message(&error)),
        }
    });
    CreatePartitionsResponse::default().with_results(results.collect())
}

pub(crate) async fn delete(cx: Context<'_>, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
    let by_name =
        request.topic_names.into_iter().map(|name| DeleteTopicState::default().with_name(Some(name)));
    let topics: Vec<_> = by_name.chain(request.topics).collect();
    let (valid, checks) = split(topics.iter().map(|topic| deletable(&cx, topic)));
    let deleted = cx.broker.delete_topics(valid, timeout(request.timeout_ms)).await;

    let results = topics.into_iter().zip(merge(checks, deleted)).map(|(topic, outcome)| {
        let result = DeletableTopicResult::default();
        match outcome {
            Ok(deleted) => {
                result.with_topic_id(deleted.topic_id().0).with_name(Some(TopicName(deleted.topic.into())))
            }
            Err(error) => result
                .with_name(topic.name)
                .with_topic_id(topic.topic_id)
                .with_error_code(code(&error))
                .with_error_message(message(&error)),
        }
    });
    DeleteTopicsResponse::default().with_responses(results.collect())
}

fn new_topic(topic: &CreatableTopic) -> NewTopic {
    let given = |value: i32| (value != -1).then_some(value);
    let assignments =
        topic.assignments.iter().map(|given| assignment(given.partition_index, &given.broker_ids));
    let configs = topic.configs.iter().map(|config| Config {
        name: config.name.to_string(),
        value: config.value.as_ref().map(StrBytes::to_string),
    });
    NewTopic {
        name: topic.name.to_string(),
        partitions: given(topic.num_partitions),
        replication_factor: given(topic.replication_factor.into()),
        assignments: assignments.collect(),
        configs: configs.collect(),
    }
}

fn new_partitions(topic: &CreatePartitionsTopic) -> Result<NewPartitions, Error> {
    if topic.assignments.as_ref().is_some_and(Vec::is_empty) {
        return Err(refuse(RefusalKind::InvalidReplicaAssignment, "the list of assignments is empty"));
    }
    let assignments = topic.assignments.iter().flatten().map(|given| assignment(0, &given.broker_ids));
    Ok(NewPartitions {
        topic: topic.name.to_string(),
        count: topic.count,
        assignments: assignments.collect(),
    })
}

fn deletable(cx: &Context<'_>, topic: &DeleteTopicState) -> Result<TopicRef, Error> {
    let id = TopicId(topic.topic_id);
    match (&topic.name, topic.topic_id.is_nil()) {
        (Some(name), true) => {
            cx.caller.check_topic_or_cluster(Operation::Delete, name).map(|()| TopicRef::by_name(name))
        }
        (None, false) if cx.caller.may(Operation::Delete, Resource::Cluster) => Ok(TopicRef::by_id(id)),
        (None, false) => {
            let topic = cx.broker.topic_by_id(id).ok_or(Error::UnknownTopicId)?;
            cx.caller.check_unnamed(Operation::Delete, &topic.name).map(|()| TopicRef::by_id(id))
        }
        _ => Err(refuse(RefusalKind::InvalidRequest, "give either a topic's name or its id")),
    }
}

fn assignment(partition: i32, replicas: &[BrokerId]) -> Assignment {
    Assignment { partition, replicas: replicas.iter().map(|replica| replica.0).collect() }
}

fn created_config(config: &Described) -> CreatableTopicConfigs {
    CreatableTopicConfigs::default()
        .with_name(config.name.into())
        .with_value(config.value.clone().map(StrBytes::from))
        .with_config_source(config.source as i8)
}
