//! DescribeConfigs.

use kafka_protocol::messages::DescribeConfigsRequest;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult,
};

use crate::support::*;

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const SET_ON_TOPIC: i8 = 1;
const DEFAULT: i8 = 5;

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
