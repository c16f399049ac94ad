//! Describing and altering the configs of topics and nodes.

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult,
};
use kafka_protocol::messages::{AlterConfigsRequest, DescribeConfigsRequest, IncrementalAlterConfigsRequest};
use loglane_records::{Batch, Compression};

use crate::support::*;

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const SET_ON_TOPIC: i8 = 1;
const SET_ON_NODE: i8 = 2;
const DEFAULT: i8 = 5;
const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

type Edit = (&'static str, i8, Option<&'static str>);

fn amendment(resource_type: i8, name: &str, edits: &[Edit]) -> IncrementalAlterConfigsRequest {
    use kafka_protocol::messages::incremental_alter_configs_request::{
        AlterConfigsResource, AlterableConfig,
    };
    let config = |&(name, operation, value): &Edit| {
        AlterableConfig::default()
            .with_name(name.into())
            .with_config_operation(operation)
            .with_value(value.map(Into::into))
    };
    let resource = AlterConfigsResource::default()
        .with_resource_type(resource_type)
        .with_resource_name(name.to_owned().into());
    IncrementalAlterConfigsRequest::default()
        .with_resources(vec![resource.with_configs(edits.iter().map(config).collect())])
}

fn amend(client: &mut Client, request: &IncrementalAlterConfigsRequest) -> Option<Code> {
    error(client.call(1, request).responses[0].error_code)
}

/// Waits until these are all the configs set on the resource. Kafka's brokers learn of a change a little later.
#[track_caller]
fn await_set(client: &mut Client, resource_type: i8, name: &str, expected: &[(&str, &str)]) {
    eventually("the configs are described", || {
        let configs = client.call(4, &describe(resource_type, name, None)).results.remove(0).configs;
        let set = configs.iter().filter(|config| [SET_ON_TOPIC, SET_ON_NODE].contains(&config.config_source));
        let mut set: Vec<_> = set.map(|config| (&*config.name, config.value.as_deref().unwrap())).collect();
        set.sort_unstable();
        (set == expected).then_some(())
    });
}

fn describe(resource_type: i8, name: &str, keys: Option<&[&'static str]>) -> DescribeConfigsRequest {
    let resource = DescribeConfigsResource::default()
        .with_resource_type(resource_type)
        .with_resource_name(name.to_owned().into())
        .with_configuration_keys(keys.map(|keys| keys.iter().map(|&key| key.into()).collect()));
    DescribeConfigsRequest::default().with_resources(vec![resource])
}

#[track_caller]
fn config<'a>(result: &'a DescribeConfigsResult, name: &str) -> &'a DescribeConfigsResourceResult {
    result.configs.iter().find(|config| &*config.name == name).unwrap()
}

#[test]
fn every_version_describes_what_applications_set_on_topics() {
    let cluster = Cluster::shared();
    let set = [("segment.bytes", "2000000"), ("segment.ms", "60000"), ("min.cleanable.dirty.ratio", "0.25")];
    let topic = cluster.create_topic(1, &set);
    for version in 1..=4 {
        let result = cluster.any().call(version, &describe(TOPIC, &topic.name, None)).results.remove(0);
        assert_eq!((error(result.error_code), &result.resource_name), (None, &topic.name.0));
        for (name, value) in set {
            let config = config(&result, name);
            assert_eq!((config.value.as_deref(), config.config_source), (Some(value), SET_ON_TOPIC));
            assert!(config.synonyms.is_empty());
        }
        let untouched = config(&result, "max.message.bytes");
        assert_eq!((untouched.value.as_deref(), untouched.config_source), (Some("1048588"), DEFAULT));
        assert_eq!(untouched.config_type, if version >= 3 { 3 } else { 0 });
    }
}

#[test]
fn keys_synonyms_and_documentation_come_as_asked() {
    let cluster = Cluster::shared();
    let topic = cluster.create_topic(1, &[("max.message.bytes", "5000")]);
    let request = describe(TOPIC, &topic.name, Some(&["max.message.bytes", "no.such.config"]))
        .with_include_synonyms(true)
        .with_include_documentation(true);
    let result = cluster.any().call(4, &request).results.remove(0);
    let [config] = &result.configs[..] else { panic!("{result:?}") };
    let synonyms: Vec<_> =
        config.synonyms.iter().map(|s| (&*s.name, s.value.as_deref().unwrap(), s.source)).collect();
    assert_eq!(
        synonyms,
        [("max.message.bytes", "5000", SET_ON_TOPIC), ("message.max.bytes", "1048588", DEFAULT)]
    );
    assert!(config.documentation.as_ref().is_some_and(|text| !text.is_empty()));
}

#[test]
fn node_describes_its_own_settings() {
    let cluster = Cluster::shared();
    let node = cluster.ids()[0];
    let result = cluster.client(node).call(4, &describe(BROKER, &node.to_string(), None)).results.remove(0);
    let setting = config(&result, "socket.request.max.bytes");
    assert_eq!((setting.value.as_deref(), setting.read_only), (Some("104857600"), true));
    assert_eq!(error(cluster.any().call(4, &describe(BROKER, "", None)).results[0].error_code), None);
}

#[test]
fn resource_that_cannot_be_described_says_why() {
    let cluster = Cluster::shared();
    for (resource_type, name, expected) in [
        (TOPIC, unique("none").as_str(), Code::UnknownTopicOrPartition),
        (TOPIC, "a b", Code::InvalidTopicException),
        (BROKER, "999", Code::InvalidRequest),
        (BROKER, "one", Code::InvalidRequest),
        (99, "what", Code::InvalidRequest),
    ] {
        let result = cluster.any().call(4, &describe(resource_type, name, None)).results.remove(0);
        assert_eq!(error(result.error_code), Some(expected), "{name:?}");
    }
}

#[test]
fn topic_configs_are_amended_and_replaced_at_every_version() {
    use kafka_protocol::messages::alter_configs_request::{AlterConfigsResource, AlterableConfig};
    let cluster = Cluster::shared();
    let client = &mut cluster.any();
    for version in 0..=2 {
        let name = cluster.create_topic(1, &[("segment.ms", "60000"), ("cleanup.policy", "compact")]).name;
        let edits = [
            ("retention.ms", SET, Some("5000")),
            ("cleanup.policy", APPEND, Some("delete")),
            ("segment.ms", DELETE, None),
        ];
        assert_eq!(
            error(client.call(version.min(1), &amendment(TOPIC, &name, &edits)).responses[0].error_code),
            None
        );
        await_set(client, TOPIC, &name, &[("cleanup.policy", "compact,delete"), ("retention.ms", "5000")]);
        assert_eq!(
            amend(client, &amendment(TOPIC, &name, &[("cleanup.policy", SUBTRACT, Some("delete"))])),
            None
        );
        await_set(client, TOPIC, &name, &[("cleanup.policy", "compact"), ("retention.ms", "5000")]);

        let config =
            AlterableConfig::default().with_name("retention.bytes".into()).with_value(Some("9".into()));
        let resource =
            AlterConfigsResource::default().with_resource_type(TOPIC).with_resource_name(name.0.clone());
        let replace =
            AlterConfigsRequest::default().with_resources(vec![resource.with_configs(vec![config])]);
        assert_eq!(error(client.call(version, &replace).responses[0].error_code), None);
        await_set(client, TOPIC, &name, &[("retention.bytes", "9")]);
    }
}

#[test]
fn refused_or_merely_validated_change_changes_nothing() {
    let cluster = Cluster::shared();
    let (client, name) = (&mut cluster.any(), cluster.create_topic(1, &[]).name);
    let good = ("retention.ms", SET, Some("5000"));
    for (bad, expected) in [
        (("retention.msec", SET, Some("1")), Code::InvalidConfig),
        (("retention.bytes", SET, Some("many")), Code::InvalidConfig),
        (("retention.bytes", APPEND, Some("1")), Code::InvalidConfig),
        (("retention.bytes", SET, None), Code::InvalidRequest),
        (good, Code::InvalidRequest),
    ] {
        assert_eq!(amend(client, &amendment(TOPIC, &name, &[good, bad])), Some(expected), "{bad:?}");
    }
    assert_eq!(
        amend(client, &amendment(TOPIC, &unique("none"), &[good])),
        Some(Code::UnknownTopicOrPartition)
    );
    assert_eq!(amend(client, &amendment(TOPIC, &name, &[good]).with_validate_only(true)), None);
    assert_eq!(amend(client, &amendment(TOPIC, &name, &[("segment.ms", SET, Some("60000"))])), None);
    await_set(client, TOPIC, &name, &[("segment.ms", "60000")]);
}

#[test]
fn changed_configs_apply_to_the_next_writes() {
    let cluster = Cluster::shared();
    let topic = cluster.create_topic(1, &[]);
    let edits = [
        ("max.message.bytes", SET, Some("500")),
        ("message.timestamp.type", SET, Some("LogAppendTime")),
        ("compression.type", SET, Some("zstd")),
    ];
    assert_eq!(amend(&mut cluster.any(), &amendment(TOPIC, &topic.name, &edits)), None);
    let write = |value: &[u8]| cluster.leader(&topic, 0).produce(&topic, 0, batch(&[value]));
    eventually("large batches are refused", || {
        (error(write(&[7; 600]).error_code) == Some(Code::MessageTooLarge)).then_some(())
    });
    let written =
        eventually("a small one is taken", || Some(write(b"small")).filter(|it| it.error_code == 0));
    assert!(written.log_append_time_ms > 0);
    let stored = cluster.leader(&topic, 0).read(&topic, 0, written.base_offset);
    assert_eq!(Batch::parse(&stored).unwrap().compression(), Compression::Zstd);
}

#[test]
fn throttles_are_set_and_cleared_as_the_reassignment_tool_does() {
    const RATE: &str = "follower.replication.throttled.rate";
    const REPLICAS: &str = "leader.replication.throttled.replicas";
    let cluster = Cluster::foreign_or_start(1, &[]);
    let (id, topic) = (cluster.ids()[0], cluster.create_topic(1, &[]).name);
    let (client, node) = (&mut cluster.client(id), id.to_string());
    assert_eq!(amend(client, &amendment(BROKER, &node, &[(RATE, SET, Some("1000"))])), None);
    assert_eq!(amend(client, &amendment(TOPIC, &topic, &[(REPLICAS, SET, Some("0:1"))])), None);
    await_set(client, BROKER, &node, &[(RATE, "1000")]);

    let all = [RATE, "leader.replication.throttled.rate", "replica.alter.log.dirs.io.max.bytes.per.second"];
    assert_eq!(amend(client, &amendment(BROKER, &node, &all.map(|name| (name, DELETE, None)))), None);
    assert_eq!(amend(client, &amendment(TOPIC, &topic, &[(REPLICAS, DELETE, None)])), None);
    await_set(client, BROKER, &node, &[]);
    let fixed = [("socket.request.max.bytes", SET, Some("1000"))];
    assert_eq!(amend(client, &amendment(BROKER, &node, &fixed)), Some(Code::InvalidRequest));
    assert_eq!(amend(client, &amendment(BROKER, "one", &[(RATE, DELETE, None)])), Some(Code::InvalidRequest));
}

#[test]
fn thread_pools_are_tuned_as_operators_tools_do() {
    const THREADS: &str = "log.cleaner.threads";
    let cluster = Cluster::foreign_or_start(1, &[]);
    let id = cluster.ids()[0];
    let (client, node) = (&mut cluster.client(id), id.to_string());
    assert_eq!(amend(client, &amendment(BROKER, &node, &[(THREADS, SET, Some("2"))])), None);
    await_set(client, BROKER, &node, &[(THREADS, "2")]);
    assert_eq!(amend(client, &amendment(BROKER, &node, &[(THREADS, DELETE, None)])), None);
    await_set(client, BROKER, &node, &[]);
}

#[test]
fn list_is_described_in_the_order_it_was_given() {
    const POLICY: &str = "cleanup.policy";
    let cluster = Cluster::shared();
    let (client, topic) = (&mut cluster.any(), cluster.create_topic(1, &[]).name);
    for (operation, value, expected) in [
        (APPEND, "compact", "delete,compact"),
        (SET, "compact,delete", "compact,delete"),
        (APPEND, "compact", "compact,delete"),
    ] {
        assert_eq!(amend(client, &amendment(TOPIC, &topic, &[(POLICY, operation, Some(value))])), None);
        await_set(client, TOPIC, &topic, &[(POLICY, expected)]);
    }
}
