//! DescribeConfigs and ListConfigResources.
//!
//! Tools describe every topic in one request, so the answer is encoded one resource at a time.

use std::collections::HashSet;

use bytes::BufMut;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::list_config_resources_response::ConfigResource;
use kafka_protocol::messages::{
    DescribeConfigsRequest, ListConfigResourcesRequest, ListConfigResourcesResponse,
};
use loglane_broker::Error;
use loglane_state::Settings;
use loglane_state::access::{Operation, Resource};
use loglane_state::config::{Described, ValueType};
use loglane_state::metadata::RefusalKind;

use crate::body::Body;
use crate::context::Context;
use crate::error::{Code, code, message};

pub(crate) const TOPIC: i8 = 2;
pub(crate) const BROKER: i8 = 4;
const BROKER_LOGGER: i8 = 8;
const CLIENT_METRICS: i8 = 16;
pub(crate) const GROUP: i8 = 32;

/// About what one resource takes in an answer.
const RESOURCE_BYTES: usize = 2 << 10;
const RESOURCES_PER_TURN: usize = 64;

pub(crate) async fn describe(cx: Context<'_>, request: DescribeConfigsRequest) -> Body {
    // Without repeats, or a small request could ask for a huge answer.
    let mut seen = HashSet::new();
    let is_new = |resource: &&DescribeConfigsResource| {
        seen.insert((resource.resource_type, resource.resource_name.clone()))
    };
    let resources: Vec<_> = request.resources.iter().filter(is_new).collect();
    let _room = cx.room_if_large(RESOURCE_BYTES * resources.len()).await;

    let mut body = cx.body(RESOURCE_BYTES);
    let throttle_time_ms = 0;
    body.buf().put_i32(throttle_time_ms);
    body.count(resources.len());
    for (at, resource) in resources.into_iter().enumerate() {
        if (at + 1) % RESOURCES_PER_TURN == 0 {
            tokio::task::yield_now().await;
        }
        let (mut configs, error) = match look_up(&cx, resource).await {
            Ok(configs) => (configs, None),
            Err(error) => (Vec::new(), Some(error)),
        };
        if let Some(keys) = resource.configuration_keys.as_ref().filter(|keys| !keys.is_empty()) {
            configs.retain(|config| keys.iter().any(|key| key == config.name));
        }
        body.put_error(error.as_ref().map_or(0, code));
        body.string(error.as_ref().and_then(message).as_deref());
        body.buf().put_i8(resource.resource_type);
        body.string(Some(&resource.resource_name));
        body.count(configs.len());
        for config in &configs {
            put_config(&mut body, cx.version, &request, resource.resource_type, config);
        }
        body.no_tags();
    }
    body.no_tags();
    body
}

pub(crate) async fn list(
    cx: Context<'_>,
    request: ListConfigResourcesRequest,
) -> ListConfigResourcesResponse {
    let (response, types) = (ListConfigResourcesResponse::default(), request.resource_types);
    if let Err(error) = cx.caller.check(Operation::DescribeConfigs, Resource::Cluster) {
        return response.with_error_code(code(&error));
    }
    if types.iter().any(|kind| ![TOPIC, BROKER, BROKER_LOGGER, CLIENT_METRICS, GROUP].contains(kind)) {
        return response.with_error_code(Code::UnsupportedVersion.code());
    }
    // Version 0 lists only subscriptions to client metrics, of which there are none.
    let wants = |kind| cx.version >= 1 && (types.is_empty() || types.contains(&kind));
    let resource = |kind, name: String| {
        ConfigResource::default().with_resource_type(kind).with_resource_name(name.into())
    };
    let _room = cx.room(usize::MAX).await;
    let mut resources = Vec::new();
    if wants(GROUP) {
        resources
            .extend(cx.broker.configured_groups().await.iter().map(|name| resource(GROUP, name.to_string())));
    }
    if wants(BROKER) {
        let nodes = cx.broker.describe_cluster().await.nodes;
        resources.extend(nodes.iter().map(|node| resource(BROKER, node.id().to_string())));
    }
    if wants(TOPIC) {
        let topics = cx.broker.describe_topics(None, false).await.topics;
        resources.extend(topics.iter().flatten().map(|topic| resource(TOPIC, topic.name.to_string())));
    }
    response.with_config_resources(resources)
}

/// What ACLs call a resource that has configs.
pub(crate) fn guarded(resource_type: i8, name: &str) -> Resource<'_> {
    match resource_type {
        TOPIC => Resource::Topic(name),
        GROUP => Resource::Group(name),
        _ => Resource::Cluster,
    }
}

async fn look_up(cx: &Context<'_>, resource: &DescribeConfigsResource) -> Result<Vec<Described>, Error> {
    cx.caller.check(Operation::DescribeConfigs, guarded(resource.resource_type, &resource.resource_name))?;
    let invalid = |why: String| Err(Error::Refused(RefusalKind::InvalidRequest.because(why)));
    let me = cx.broker.node_id().to_string();
    match (resource.resource_type, resource.resource_name.as_str()) {
        (TOPIC, name) => cx.broker.describe_topic_configs(name).await,
        (GROUP, name) => cx.broker.describe_group_configs(name).await,
        (BROKER, "") => Ok(cx.broker.describe_cluster_settings()),
        (BROKER, name) if name == me => Ok(cx.broker.describe_settings()),
        (BROKER, _) => invalid(format!("this is node {me}, which describes only its own settings")),
        (other, _) => invalid(format!("resources of type {other} have no configs")),
    }
}

fn put_config(
    body: &mut Body,
    version: i16,
    request: &DescribeConfigsRequest,
    resource_type: i8,
    config: &Described,
) {
    let (read_only, sensitive) = (resource_type == BROKER && !Settings::is_live(config.name), false);
    body.string(Some(config.name));
    body.string(config.value.as_deref());
    body.buf().put_u8(read_only.into());
    body.buf().put_i8(config.source as i8);
    body.buf().put_u8(sensitive.into());
    let synonyms = if request.include_synonyms { &config.synonyms[..] } else { &[] };
    body.count(synonyms.len());
    for synonym in synonyms {
        body.string(Some(synonym.name));
        body.string(Some(&synonym.value));
        body.buf().put_i8(synonym.source as i8);
        body.no_tags();
    }
    if version >= 3 {
        body.buf().put_i8(type_code(config.value_type));
        body.string(request.include_documentation.then_some(config.doc));
    }
    body.no_tags();
}

fn type_code(value_type: ValueType) -> i8 {
    match value_type {
        ValueType::Boolean => 1,
        ValueType::String => 2,
        ValueType::Int => 3,
        ValueType::Short => 4,
        ValueType::Long => 5,
        ValueType::Double => 6,
        ValueType::List => 7,
    }
}
