//! The configs of topics, groups and nodes.

use loglane_broker::Error::Refused;
use loglane_proto::v1::resource::Resource as Kind;
use loglane_proto::v1::*;
use loglane_records::NodeId;
use loglane_state::Settings;
use loglane_state::access;
use loglane_state::config::{Described, Edit, Operation, Source, excerpt};
use loglane_state::metadata::{self, GroupChange, RefusalKind, SettingsChange, TopicChange};

use crate::Shared;
use crate::error::Reported;
use crate::forward::Local;

pub(super) async fn describe(
    shared: &Shared,
    request: DescribeConfigsRequest,
) -> Result<DescribeConfigsResponse, Error> {
    match kind(&request.resource)? {
        &Kind::Node(id) => shared.ask(known_node(shared, id)?, request).await,
        _ => request.answer(shared).await,
    }
}

pub(super) async fn alter(
    shared: &Shared,
    request: AlterConfigsRequest,
) -> Result<AlterConfigsResponse, Error> {
    let AlterConfigsRequest { resource, set, reset, validate_only } = request;
    if let Some(name) = reset.iter().find(|name| set.contains_key(*name)) {
        return Err(Error::invalid("reset", format!("{} is also in set", excerpt(name))));
    }
    let resets = reset.iter().map(|name| Edit::new(name, Operation::Delete, ""));
    let edits: Vec<_> =
        set.iter().map(|(name, value)| Edit::new(name, Operation::Set, value)).chain(resets).collect();
    let (broker, replace) = (&shared.broker, false);
    let mut outcomes = match kind(&resource)?.clone() {
        Kind::Topic(topic) => {
            broker.alter_topic_configs(vec![TopicChange { topic, edits, replace }], validate_only).await
        }
        Kind::Group(group) => {
            let config = |edit: Edit| metadata::Config {
                value: (edit.operation() == Operation::Set).then(|| edit.value.clone()),
                name: edit.name,
            };
            let configs = edits.into_iter().map(config).collect();
            broker.alter_group_configs(vec![GroupChange { group, configs, replace }], validate_only).await
        }
        Kind::Node(id) => {
            let node = Some(known_node(shared, id)?.0);
            broker.alter_settings(vec![SettingsChange { node, edits, replace }], validate_only).await
        }
        Kind::Cluster(_) => {
            broker.alter_settings(vec![SettingsChange { node: None, edits, replace }], validate_only).await
        }
    };
    let outcome = outcomes.remove(0);
    let is_config = matches!(&outcome, Err(Refused(refusal)) if refusal.kind() == RefusalKind::InvalidConfig);
    outcome.blaming(if !is_config {
        "resource"
    } else if set.is_empty() {
        "reset"
    } else {
        "set"
    })?;
    Ok(AlterConfigsResponse {})
}

impl Local for DescribeConfigsRequest {
    type Answer = DescribeConfigsResponse;

    async fn answer(self, shared: &Shared) -> Result<Self::Answer, Error> {
        let kind = kind(&self.resource)?;
        let described = match kind {
            Kind::Topic(topic) => {
                shared.broker.describe_topic_configs(topic).await.blaming("resource.topic")?
            }
            Kind::Group(group) => {
                shared.broker.describe_group_configs(group).await.blaming("resource.group")?
            }
            Kind::Node(_) => shared.broker.describe_settings(),
            Kind::Cluster(_) => shared.broker.describe_cluster_settings(),
        };
        let config = |Described { name, value, source, doc, .. }| Config {
            name: name.into(),
            value,
            source: source_name(source).into(),
            read_only: matches!(kind, Kind::Node(_)) && !Settings::is_live(name),
            documentation: doc.trim().into(),
        };
        Ok(DescribeConfigsResponse { configs: described.into_iter().map(config).collect() })
    }
}

/// What ACLs call it.
pub(super) fn guarded(resource: &Option<Resource>) -> access::Resource<'_> {
    match kind(resource) {
        Ok(Kind::Topic(topic)) => access::Resource::Topic(topic),
        Ok(Kind::Group(group)) => access::Resource::Group(group),
        Ok(Kind::Node(_) | Kind::Cluster(_)) | Err(_) => access::Resource::Cluster,
    }
}

fn kind(resource: &Option<Resource>) -> Result<&Kind, Error> {
    let kind = resource
        .as_ref()
        .and_then(|resource| resource.resource.as_ref())
        .filter(|kind| **kind != Kind::Cluster(false));
    kind.ok_or_else(|| Error::invalid("resource", "give a topic, a group, a node or the cluster"))
}

fn known_node(shared: &Shared, id: i32) -> Result<NodeId, Error> {
    let unknown = || Error::new(ErrorReason::UnknownNode, format!("the cluster has no node {id}"));
    shared.broker.node(NodeId(id)).map(|node| node.id()).ok_or_else(unknown)
}

fn source_name(source: Source) -> &'static str {
    match source {
        Source::Topic => "topic",
        Source::Group => "group",
        Source::Default => "default",
        Source::Broker | Source::LiveBroker => "node",
        Source::LiveDefault => "cluster",
    }
}
