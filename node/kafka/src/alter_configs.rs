//! AlterConfigs and IncrementalAlterConfigs. Only groups' configs can be altered.

use std::collections::HashSet;

use kafka_protocol::messages::{
    AlterConfigsRequest, AlterConfigsResponse, IncrementalAlterConfigsRequest,
    IncrementalAlterConfigsResponse, alter_configs_response, incremental_alter_configs_response,
};
use kafka_protocol::protocol::StrBytes;
use loglane_broker::Error;
use loglane_state::config::excerpt;
use loglane_state::metadata::RefusalKind::{InvalidConfig, InvalidRequest};
use loglane_state::metadata::{Config, GroupChange, Refusal};

use crate::configs::{BROKER, GROUP, TOPIC};
use crate::context::Context;
use crate::error::{code, message};

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

pub(crate) async fn replace(cx: Context<'_>, request: AlterConfigsRequest) -> AlterConfigsResponse {
    let changes = request.resources.iter().map(|resource| {
        let edits = resource.configs.iter().map(|config| (&config.name, SET, &config.value));
        Ok(GroupChange { replace: true, ..change(resource.resource_type, &resource.resource_name, edits)? })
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
        change(resource.resource_type, &resource.resource_name, edits)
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

/// Carries out the changes that are well formed, and gives each one's error.
async fn alter(
    cx: &Context<'_>,
    changes: Vec<Result<GroupChange, Refusal>>,
    validate_only: bool,
) -> Vec<Option<Error>> {
    let sound = changes.iter().flatten().cloned().collect();
    let mut outcomes = cx.broker.alter_group_configs(sound, validate_only).await.into_iter();
    let error = |change: Result<_, Refusal>| match change {
        Ok(_) => outcomes.next().expect("an outcome for each change").err(),
        Err(refusal) => Some(refusal.into()),
    };
    changes.into_iter().map(error).collect()
}

/// Reads one resource's edits, each a name, an operation and a value.
fn change<'a>(
    resource_type: i8,
    resource: &str,
    edits: impl Iterator<Item = (&'a StrBytes, i8, &'a Option<StrBytes>)>,
) -> Result<GroupChange, Refusal> {
    match resource_type {
        GROUP => {}
        TOPIC => {
            return Err(InvalidConfig.because("Loglane cannot change a topic's configs after its creation"));
        }
        BROKER => return Err(InvalidRequest.because("a node's settings are fixed while it runs; use --set")),
        other => return Err(InvalidRequest.because(format!("resources of type {other} have no configs"))),
    }
    let mut seen = HashSet::new();
    let configs = edits.map(|(name, operation, value)| {
        let (kind, why) = match (operation, value) {
            _ if !seen.insert(name) => (InvalidRequest, "is named twice"),
            (DELETE, _) => return Ok(Config { name: name.to_string(), value: None }),
            (_, None) => (InvalidRequest, "has a null value"),
            (SET, Some(value)) => {
                return Ok(Config { name: name.to_string(), value: Some(value.to_string()) });
            }
            (APPEND | SUBTRACT, _) => (InvalidConfig, "is not a list"),
            _ => (InvalidRequest, "has an unknown operation"),
        };
        Err(kind.because(format!("config {} {why}", excerpt(name))))
    });
    Ok(GroupChange { group: resource.into(), configs: configs.collect::<Result<_, _>>()?, replace: false })
}
