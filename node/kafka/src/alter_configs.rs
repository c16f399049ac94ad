//! AlterConfigs and IncrementalAlterConfigs.

use std::collections::HashSet;

use kafka_protocol::messages::{
    AlterConfigsRequest, AlterConfigsResponse, IncrementalAlterConfigsRequest,
    IncrementalAlterConfigsResponse, alter_configs_response, incremental_alter_configs_response,
};
use kafka_protocol::protocol::StrBytes;
use loglane_broker::Error;
use loglane_state::access::Operation::AlterConfigs;
use loglane_state::config::{Edit, Operation, excerpt};
use loglane_state::metadata::RefusalKind::{InvalidConfig, InvalidRequest};
use loglane_state::metadata::{Config, GroupChange, Refusal, SettingsChange, TopicChange};

use crate::configs::{BROKER, GROUP, TOPIC, guarded};
use crate::context::Context;
use crate::error::{code, message};

pub(crate) async fn replace(cx: Context<'_>, request: AlterConfigsRequest) -> AlterConfigsResponse {
    let changes = request.resources.iter().map(|resource| {
        let edits = resource.configs.iter().map(|config| (&config.name, Operation::Set as i8, &config.value));
        change(&cx, resource.resource_type, &resource.resource_name, edits, true)
    });
    let errors = alter(&cx, changes.collect(), request.validate_only).await;
    let responses = request.resources.into_iter().zip(errors).map(|(resource, error)| {
        alter_configs_response::AlterConfigsResourceResponse::default()
            .with_error_code(error.as_ref().map_or(0, code))
            .with_error_message(error.as_ref().and_then(message))
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name)
    });
    AlterConfigsResponse::default().with_responses(responses.collect())
}

pub(crate) async fn amend(
    cx: Context<'_>,
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let changes = request.resources.iter().map(|resource| {
        let edits =
            resource.configs.iter().map(|config| (&config.name, config.config_operation, &config.value));
        change(&cx, resource.resource_type, &resource.resource_name, edits, false)
    });
    let errors = alter(&cx, changes.collect(), request.validate_only).await;
    let responses = request.resources.into_iter().zip(errors).map(|(resource, error)| {
        incremental_alter_configs_response::AlterConfigsResourceResponse::default()
            .with_error_code(error.as_ref().map_or(0, code))
            .with_error_message(error.as_ref().and_then(message))
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name)
    });
    IncrementalAlterConfigsResponse::default().with_responses(responses.collect())
}

/// A change to one resource.
#[derive(Clone)]
enum Change {
    Topic(TopicChange),
    Group(GroupChange),
    Broker(SettingsChange),
}

/// Carries out the changes that are well formed, and gives each one's error.
async fn alter(
    cx: &Context<'_>,
    changes: Vec<Result<Change, Error>>,
    validate_only: bool,
) -> Vec<Option<Error>> {
    let (mut topics, mut groups, mut brokers) = (Vec::new(), Vec::new(), Vec::new());
    for change in changes.iter().flatten().cloned() {
        match change {
            Change::Topic(change) => topics.push(change),
            Change::Group(change) => groups.push(change),
            Change::Broker(change) => brokers.push(change),
        }
    }
    let mut topics = cx.broker.alter_topic_configs(topics, validate_only).await.into_iter();
    let mut groups = cx.broker.alter_group_configs(groups, validate_only).await.into_iter();
    let mut brokers = cx.broker.alter_settings(brokers, validate_only).await.into_iter();
    let error = |change: Result<_, Error>| {
        let outcomes = match change {
            Ok(Change::Topic(_)) => &mut topics,
            Ok(Change::Group(_)) => &mut groups,
            Ok(Change::Broker(_)) => &mut brokers,
            Err(error) => return Some(error),
        };
        outcomes.next().expect("an outcome for each change").err()
    };
    changes.into_iter().map(error).collect()
}

/// Reads one resource's edits, each a name, an operation and a value.
fn change<'a>(
    cx: &Context<'_>,
    resource_type: i8,
    resource: &str,
    edits: impl Iterator<Item = (&'a StrBytes, i8, &'a Option<StrBytes>)>,
    replace: bool,
) -> Result<Change, Error> {
    cx.caller.check(AlterConfigs, guarded(resource_type, resource))?;
    let mut seen = HashSet::new();
    let edits = edits.map(|(name, operation, value)| {
        let why = match (Operation::try_from(i32::from(operation)), value) {
            _ if !seen.insert(name) => "is named twice",
            (Err(_), _) => "has an unknown operation",
            (Ok(Operation::Delete), _) => return Ok(Edit::new(name, Operation::Delete, "")),
            (Ok(operation), Some(value)) => return Ok(Edit::new(name, operation, value)),
            (Ok(_), None) => "has a null value",
        };
        Err(InvalidRequest.because(format!("config {} {why}", excerpt(name))))
    });
    let edits = edits.collect::<Result<Vec<_>, _>>()?;
    match resource_type {
        TOPIC => Ok(Change::Topic(TopicChange { topic: resource.into(), edits, replace })),
        GROUP => {
            let configs = edits.into_iter().map(group_config).collect::<Result<_, _>>()?;
            Ok(Change::Group(GroupChange { group: resource.into(), configs, replace }))
        }
        BROKER => {
            let node = (!resource.is_empty()).then(|| resource.parse()).transpose();
            let node =
                node.map_err(|_| InvalidRequest.because(format!("{} is not a node id", excerpt(resource))))?;
            Ok(Change::Broker(SettingsChange { node, edits, replace }))
        }
        other => Err(InvalidRequest.because(format!("resources of type {other} have no configs")).into()),
    }
}

fn group_config(edit: Edit) -> Result<Config, Refusal> {
    match edit.operation() {
        Operation::Set => Ok(Config { name: edit.name, value: Some(edit.value) }),
        Operation::Delete => Ok(Config { name: edit.name, value: None }),
        Operation::Append | Operation::Subtract => {
            Err(InvalidConfig.because(format!("config {} is not a list", excerpt(&edit.name))))
        }
    }
}
