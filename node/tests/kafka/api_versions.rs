//! ApiVersions, and what happens outside the ranges that it gives.

use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::update_features_request::FeatureUpdateKey;
use kafka_protocol::messages::{
    ApiKey, ApiVersionsRequest, ApiVersionsResponse, MetadataRequest, ResponseHeader, UpdateFeaturesRequest,
};
use kafka_protocol::protocol::Decodable;

use crate::support::*;

pub fn request() -> ApiVersionsRequest {
    ApiVersionsRequest::default()
        .with_client_software_name("test".into())
        .with_client_software_version("1.0".into())
}

/// A frame with nothing after its correlation id but a null client id.
fn bare_frame(key: i16, version: i16) -> Vec<u8> {
    [&[0, 0, 0, 10][..], &key.to_be_bytes(), &version.to_be_bytes(), &[0, 0, 0, 42, 0xff, 0xff]].concat()
}

#[test]
fn every_version_gives_the_ranges_of_kafka_4_4() {
    let cluster = Cluster::shared();
    let mut client = cluster.any();
    for version in 0..=5 {
        let response = client.call(version, &request());
        assert_eq!(error(response.error_code), None);
        for (key, min, max) in [
            (ApiKey::Produce, 0, 13),
            (ApiKey::Fetch, 4, 18),
            (ApiKey::ListOffsets, 1, 11),
            (ApiKey::Metadata, 0, 13),
            (ApiKey::OffsetCommit, 2, 10),
            (ApiKey::OffsetFetch, 1, 10),
            (ApiKey::FindCoordinator, 0, 6),
            (ApiKey::JoinGroup, 0, 9),
            (ApiKey::Heartbeat, 0, 4),
            (ApiKey::LeaveGroup, 0, 5),
            (ApiKey::SyncGroup, 0, 5),
            (ApiKey::ApiVersions, 0, 5),
            (ApiKey::CreateTopics, 2, 7),
            (ApiKey::DeleteTopics, 1, 6),
            (ApiKey::InitProducerId, 0, 5),
            (ApiKey::OffsetForLeaderEpoch, 2, 4),
            (ApiKey::DescribeConfigs, 1, 4),
            (ApiKey::CreatePartitions, 0, 3),
            (ApiKey::DescribeCluster, 0, 2),
            (ApiKey::DescribeTopicPartitions, 0, 0),
            (ApiKey::DescribeQuorum, 0, 2),
            (ApiKey::ElectLeaders, 0, 2),
            (ApiKey::AlterPartitionReassignments, 0, 1),
            (ApiKey::ListPartitionReassignments, 0, 0),
            (ApiKey::DeleteRecords, 0, 2),
            (ApiKey::DescribeLogDirs, 1, 5),
            (ApiKey::AlterReplicaLogDirs, 1, 2),
            (ApiKey::AlterConfigs, 0, 2),
            (ApiKey::IncrementalAlterConfigs, 0, 1),
            (ApiKey::SaslHandshake, 0, 1),
            (ApiKey::SaslAuthenticate, 0, 2),
            (ApiKey::DescribeAcls, 1, 3),
            (ApiKey::CreateAcls, 1, 3),
            (ApiKey::DeleteAcls, 1, 3),
            (ApiKey::DescribeUserScramCredentials, 0, 0),
            (ApiKey::AlterUserScramCredentials, 0, 0),
            (ApiKey::DescribeClientQuotas, 0, 1),
            (ApiKey::AlterClientQuotas, 0, 1),
            (ApiKey::ListConfigResources, 0, 1),
            (ApiKey::ConsumerGroupHeartbeat, 0, 1),
            (ApiKey::ConsumerGroupDescribe, 0, 1),
            (ApiKey::AddPartitionsToTxn, 0, 5),
            (ApiKey::AddOffsetsToTxn, 0, 4),
            (ApiKey::TxnOffsetCommit, 0, 6),
            (ApiKey::EndTxn, 0, 5),
            (ApiKey::WriteTxnMarkers, 1, 2),
            (ApiKey::DescribeProducers, 0, 0),
            (ApiKey::DescribeTransactions, 0, 0),
            (ApiKey::ListTransactions, 0, 2),
        ] {
            let api = response.api_keys.iter().find(|api| api.api_key == key as i16);
            assert_eq!(api.map(|api| (api.min_version, api.max_version)), Some((min, max)), "{key:?}");
        }
    }
}

#[test]
fn too_new_a_version_is_told_which_to_use_and_may_go_on() {
    let cluster = Cluster::shared();
    let mut client = cluster.any();
    let mut frame = Client::frame(42, 3, &request());
    frame[6..8].copy_from_slice(&99_i16.to_be_bytes());
    client.write(&frame);

    let mut frame = client.read_frame().unwrap();
    assert_eq!(ResponseHeader::decode(&mut frame, 0).unwrap().correlation_id, 42);
    let response = ApiVersionsResponse::decode(&mut frame, 0).unwrap();
    assert!(frame.is_empty());
    assert_eq!(error(response.error_code), Some(Code::UnsupportedVersion));
    let [api] = &response.api_keys[..] else { panic!("{response:?}") };
    assert_eq!(api.api_key, ApiKey::ApiVersions as i16);
    assert_eq!(error(client.call(api.max_version, &request()).error_code), None);
}

#[test]
fn software_name_must_be_a_label() {
    let cluster = Cluster::shared();
    for name in ["", "-a", "a.", "a b", "é"] {
        let response = cluster.any().call(3, &request().with_client_software_name(name.into()));
        assert_eq!(error(response.error_code), Some(Code::InvalidRequest), "{name:?}");
    }
}

#[test]
fn client_that_reaches_another_node_than_it_meant_is_told_so() {
    let cluster = Cluster::shared();
    let node = cluster.ids()[0];
    let id = cluster.any().call(12, &MetadataRequest::default()).cluster_id;
    for (cluster_id, node_id, expected) in [
        (id.clone(), node, None),
        (id.clone(), node + 100, Some(Code::RebootstrapRequired)),
        (Some("another".into()), node, Some(Code::RebootstrapRequired)),
        (id, -1, Some(Code::InvalidRequest)),
        (None, node, Some(Code::InvalidRequest)),
    ] {
        let request = request().with_cluster_id(cluster_id).with_node_id(node_id);
        assert_eq!(error(cluster.client(node).call(5, &request).error_code), expected, "{request:?}");
    }
}

#[test]
fn unknown_api_or_version_closes_the_connection() {
    let cluster = Cluster::shared();
    let apis = cluster.any().call(3, &request()).api_keys;
    let apis = apis.iter().filter(|api| api.api_key != ApiKey::ApiVersions as i16);
    let outside =
        apis.flat_map(|api| [(api.api_key, api.min_version - 1), (api.api_key, api.max_version + 1)]);
    for (key, version) in outside.chain([(-1, 0), (999, 0), (i16::MAX, i16::MAX)]) {
        let mut client = cluster.any();
        client.write(&bare_frame(key, version));
        assert_eq!(client.read_frame(), None, "API {key} at version {version}");
    }
}

#[test]
fn feature_can_be_updated_to_the_level_it_has_and_not_beyond() {
    let cluster = Cluster::shared();
    let refused = Some(Code::InvalidUpdateVersion);
    for version in 0..=2 {
        for (feature, level, expected) in
            [("transaction.version", 2, None), ("transaction.version", 99, refused), ("unheard", 1, refused)]
        {
            let update =
                FeatureUpdateKey::default().with_feature(feature.into()).with_max_version_level(level);
            let response = cluster
                .any()
                .call(version, &UpdateFeaturesRequest::default().with_feature_updates(vec![update]));
            assert_eq!(error(response.error_code), expected, "{feature} {level}");
            assert_eq!(response.results.len(), usize::from(expected.is_none() && version < 2));
        }
    }
}

mod own {
    use super::*;

    #[test]
    fn documented_apis_are_those_advertised() {
        const HEAD: &str = "| API | Key | Versions | Notes |\n|---|---|---|---|\n";
        let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/compatibility.md"))
            .unwrap();
        let table = page.split_once(HEAD).expect("a table of APIs").1;
        let documented: Vec<_> = table.lines().take_while(|line| !line.is_empty()).collect();

        let row = |api: &ApiVersion| {
            let start = format!("| {:?} | {} |", ApiKey::try_from(api.api_key).unwrap(), api.api_key);
            let notes = documented.iter().find_map(|row| Some(row.strip_prefix(&start)?.split_once('|')?.1));
            let last = if api.min_version < api.max_version {
                format!("–{}", api.max_version)
            } else {
                String::new()
            };
            format!("{start} {}{last} |{}", api.min_version, notes.unwrap_or(" |"))
        };
        let advertised: Vec<_> =
            Cluster::shared().any().call(3, &request()).api_keys.iter().map(row).collect();
        assert!(
            documented == advertised,
            "docs/compatibility.md should have:\n\n{HEAD}{}\n",
            advertised.join("\n")
        );
    }
}
