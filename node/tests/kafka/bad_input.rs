//! Frames that no client should send. Each costs its own connection and nothing else.

use std::io::Write;

use bytes::Bytes;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, MetadataRequest};

use crate::api_versions;
use crate::support::*;

/// A request with a version 1 header, which has no tagged fields, and any bytes for a body.
fn raw(key: ApiKey, version: i16, body: &[u8]) -> Vec<u8> {
    let size = (10 + body.len() as i32).to_be_bytes();
    [&size[..], &(key as i16).to_be_bytes(), &version.to_be_bytes(), &[0, 0, 0, 1, 0xff, 0xff], body].concat()
}

#[track_caller]
fn assert_closes(cluster: &Cluster, what: &str, bytes: &[u8]) {
    let mut client = cluster.any();
    // The node may close before it has taken everything.
    client.socket.write_all(bytes).ok();
    assert_eq!(client.read_frame(), None, "{what}");
    assert_eq!(cluster.any().call(3, &api_versions::request()).error_code, 0, "after {what}");
}

#[test]
fn malformed_frame_closes_its_connection() {
    let cluster = Cluster::shared();
    let huge = i32::MAX.to_be_bytes();
    for (what, bytes) in [
        ("a negative size", (-1_i32).to_be_bytes().to_vec()),
        ("an empty frame", vec![0; 4]),
        ("a frame shorter than a header", vec![0, 0, 0, 3, 0, 18, 0]),
        ("a size above socket.request.max.bytes", ((100 << 20) + 1_i32).to_be_bytes().to_vec()),
        ("HTTP", b"GET / HTTP/1.1\r\n\r\n".to_vec()),
        ("a client id beyond the frame", vec![0, 0, 0, 10, 0, 3, 0, 1, 0, 0, 0, 1, 0x7f, 0xff]),
        ("no body", raw(ApiKey::Metadata, 1, &[])),
        ("2^31 topics", raw(ApiKey::Metadata, 1, &huge)),
        ("2^32 topics, compactly", raw(ApiKey::Metadata, 9, &[0, 0xff, 0xff, 0xff, 0xff, 0x0f])),
        ("2^32 tagged fields", raw(ApiKey::Metadata, 9, &[0xff, 0xff, 0xff, 0xff, 0x0f])),
        ("a name beyond the frame", raw(ApiKey::Metadata, 1, &[0, 0, 0, 1, 0x7f, 0xff, b'a'])),
        (
            "2^31 partitions",
            raw(
                ApiKey::Produce,
                3,
                &[&[0xff, 0xff, 0, 1, 0, 0, 0, 0, 0, 0, 0, 1, 0, 1, b't'][..], &huge].concat(),
            ),
        ),
    ] {
        assert_closes(&cluster, what, &bytes);
    }
}

#[test]
fn produce_before_version_3_is_refused() {
    let cluster = Cluster::shared();
    for version in 0..=2 {
        assert_closes(
            &cluster,
            "an old Produce",
            &raw(ApiKey::Produce, version, &[0, 1, 0, 0, 0, 0, 0, 0, 0, 0]),
        );
    }
}

#[test]
fn requests_before_a_bad_frame_are_answered() {
    let cluster = Cluster::shared();
    let topic = cluster.create_topic(1, &[]);
    let mut client = cluster.leader(&topic, 0);
    let write = client.prepare(12, &produce(&topic, -1, [(0, batch(&[b"v"]))]));
    let versions = client.prepare(3, &api_versions::request());
    client.write(&[write, versions, raw(ApiKey::Metadata, 1, &[])].concat());
    assert_eq!(client.produced().base_offset, 0);
    assert_eq!(client.receive::<ApiVersionsRequest>().error_code, 0);
    assert_eq!(client.read_frame(), None);
}

#[test]
fn unknown_tagged_fields_are_skipped() {
    let cluster = Cluster::shared();
    let request =
        MetadataRequest::default().with_unknown_tagged_field(77, Bytes::from_static(b"from the future"));
    assert!(!cluster.any().call(12, &request).brokers.is_empty());
}

mod own {
    use kafka_protocol::messages::DescribeConfigsRequest;
    use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;

    use super::*;

    #[test]
    fn frame_above_the_limit_of_its_api_is_refused_by_its_first_bytes() {
        let cluster = Cluster::shared();
        assert_closes(&cluster, "a large ApiVersions", &[0, 2, 0, 0, 0, 18, 0, 0]);
        assert_closes(&cluster, "a large Metadata", &[1, 0, 0, 0, 0, 3, 0, 1]);
    }

    #[test]
    fn socket_request_max_bytes_limits_produce() {
        let cluster = Cluster::start(1, &["socket.request.max.bytes=2000"]);
        let topic = cluster.create_topic(1, &[]);
        assert_eq!(cluster.any().produce(&topic, 0, batch(&[&[0; 1800]])).base_offset, 0);
        let large = Client::frame(1, 12, &produce(&topic, 1, [(0, batch(&[&[0; 2000]]))]));
        assert_closes(&cluster, "a large Produce", &large);
    }

    #[test]
    fn frame_that_would_decode_to_much_more_than_itself_is_refused() {
        let cluster = Cluster::start(1, &[]);
        let empty_names = [&3_000_000_i32.to_be_bytes()[..], &vec![0; 6_000_000]].concat();
        assert_closes(&cluster, "three million empty names", &raw(ApiKey::Metadata, 1, &empty_names));
        let tagged = MetadataRequestTopic::default().with_unknown_tagged_field(1, Bytes::new());
        let request = MetadataRequest::default().with_topics(Some(vec![tagged; 100_000]));
        assert_closes(&cluster, "many tagged fields", &Client::frame(1, 9, &request));
    }

    #[test]
    fn request_of_many_items_within_the_limit_is_served() {
        let cluster = Cluster::start(1, &[]);
        let topic = cluster.create_topic(1, &[]);
        let request = produce(&topic, 1, (0..20_000).map(|partition| (partition, batch(&[b"v"]))));
        let answers = cluster.any().call(12, &request).responses.remove(0).partition_responses;
        assert_eq!((answers.len(), answers[0].base_offset, answers[19_999].base_offset), (20_000, 0, -1));
    }

    #[test]
    fn repeating_a_name_does_not_multiply_the_answer() {
        let cluster = Cluster::shared();
        let topic = cluster.create_topic(1, &[]);
        assert_eq!(cluster.any().call(12, &metadata(&[&topic.name; 1000])).topics.len(), 1);
        let resource =
            DescribeConfigsResource::default().with_resource_type(2).with_resource_name(topic.name.0);
        let request = DescribeConfigsRequest::default().with_resources(vec![resource; 1000]);
        assert_eq!(cluster.any().call(4, &request).results.len(), 1);
    }
}
