//! Metadata and DescribeCluster.

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{DescribeClusterRequest, MetadataRequest};
use uuid::Uuid;

use crate::support::*;

fn by_id(id: Uuid) -> MetadataRequest {
    let topic = MetadataRequestTopic::default().with_name(None).with_topic_id(id);
    MetadataRequest::default().with_topics(Some(vec![topic]))
}

#[test]
fn every_version_describes_nodes_and_partitions() {
    let cluster = Cluster::shared();
    let topic = cluster.create_topic(7, &[]);
    let mut client = cluster.any();
    for version in 0..=13 {
        let response = client.call(version, &metadata(&[&topic.name]).with_allow_auto_topic_creation(true));
        assert_eq!(response.brokers.len(), cluster.ids().len());
        for broker in &response.brokers {
            assert_eq!(broker.port, i32::from(cluster.address(broker.node_id.0).port()));
        }
        assert_eq!(cluster.ids().contains(&response.controller_id.0), version >= 1);
        assert_eq!(response.cluster_id.is_some(), version >= 2);

        let [described] = &response.topics[..] else { panic!("{response:?}") };
        assert_eq!((error(described.error_code), described.name.as_ref()), (None, Some(&topic.name)));
        assert_eq!(described.topic_id == topic.id, version >= 10);
        let mut indexes: Vec<_> =
            described.partitions.iter().map(|partition| partition.partition_index).collect();
        indexes.sort_unstable();
        assert_eq!(indexes, [0, 1, 2, 3, 4, 5, 6]);
        for partition in &described.partitions {
            assert_eq!(error(partition.error_code), None);
            assert_eq!(partition.replica_nodes.len(), cluster.ids().len().min(3));
            assert!(partition.isr_nodes.contains(&partition.leader_id));
            assert_eq!(partition.leader_epoch >= 0, version >= 7);
        }
    }
}

#[test]
fn null_list_means_all_topics_and_empty_list_none_except_in_version_0() {
    let cluster = Cluster::shared();
    let topic = cluster.create_topic(1, &[]);
    let mut client = cluster.any();
    let mut lists_it = |version, topics| {
        let response = client.call(version, &MetadataRequest::default().with_topics(topics));
        response.topics.iter().any(|described| described.name.as_ref() == Some(&topic.name))
    };
    assert!(lists_it(0, Some(Vec::new())));
    for version in 1..=13 {
        assert!(lists_it(version, None));
        assert!(!lists_it(version, Some(Vec::new())));
    }
}

#[test]
fn topic_is_created_only_if_the_request_allows_it() {
    let cluster = Cluster::shared();
    let mut client = cluster.any();
    let (wanted, unwanted) = (topic_name(&unique("wanted")), topic_name(&unique("unwanted")));
    assert_eq!(error(client.describe(&unwanted).error_code), Some(Code::UnknownTopicOrPartition));
    client.call(12, &metadata(&[&wanted]).with_allow_auto_topic_creation(true));
    eventually("the topic exists", || (client.describe(&wanted).partitions.len() == 1).then_some(()));
    assert_eq!(error(client.describe(&unwanted).error_code), Some(Code::UnknownTopicOrPartition));
}

#[test]
fn impossible_name_is_invalid_rather_than_unknown() {
    let cluster = Cluster::shared();
    for name in ["", "..", "a b", &"x".repeat(250)] {
        for create in [false, true] {
            let request = metadata(&[&topic_name(name)]).with_allow_auto_topic_creation(create);
            let code = cluster.any().call(12, &request).topics[0].error_code;
            assert_eq!(error(code), Some(Code::InvalidTopicException), "{name:?}");
        }
    }
}

#[test]
fn topic_is_found_by_id_from_version_12() {
    let cluster = Cluster::shared();
    let topic = cluster.create_topic(1, &[]);
    let mut client = cluster.any();
    assert_eq!(client.call(12, &by_id(topic.id)).topics[0].name, Some(topic.name));

    let id = Uuid::new_v4();
    let unknown = client.call(13, &by_id(id)).topics.remove(0);
    assert_eq!(
        (error(unknown.error_code), unknown.name, unknown.topic_id),
        (Some(Code::UnknownTopicId), None, id)
    );
    assert_eq!(error(client.call(11, &by_id(topic.id)).topics[0].error_code), Some(Code::InvalidRequest));
}

#[test]
fn every_operation_is_authorized_when_asked() {
    let cluster = Cluster::shared();
    let topic = cluster.create_topic(1, &[]);
    let mut client = cluster.any();
    for (ask, on_topic, on_cluster) in [(true, 3576, 8096), (false, i32::MIN, i32::MIN)] {
        let request = metadata(&[&topic.name])
            .with_include_topic_authorized_operations(ask)
            .with_include_cluster_authorized_operations(ask);
        let response = client.call(10, &request);
        assert_eq!(response.topics[0].topic_authorized_operations, on_topic);
        assert_eq!(response.cluster_authorized_operations, on_cluster);
        let request = DescribeClusterRequest::default().with_include_cluster_authorized_operations(ask);
        assert_eq!(client.call(2, &request).cluster_authorized_operations, on_cluster);
    }
}

#[test]
fn describe_cluster_agrees_with_metadata() {
    let cluster = Cluster::shared();
    let mut client = cluster.any();
    let metadata = client.call(12, &MetadataRequest::default());
    for version in 0..=2 {
        let response = client.call(version, &DescribeClusterRequest::default());
        assert_eq!(error(response.error_code), None);
        assert_eq!(Some(response.cluster_id), metadata.cluster_id);
        assert!(cluster.ids().contains(&response.controller_id.0));
        assert_eq!(response.brokers.len(), metadata.brokers.len());
        for broker in response.brokers {
            let same = metadata.brokers.iter().find(|same| same.node_id == broker.broker_id).unwrap();
            assert_eq!((&broker.host, broker.port), (&same.host, same.port));
        }
    }
    for (endpoint_type, expected) in [(2, Code::MismatchedEndpointType), (9, Code::UnsupportedEndpointType)] {
        let request = DescribeClusterRequest::default().with_endpoint_type(endpoint_type);
        assert_eq!(error(client.call(1, &request).error_code), Some(expected));
    }
}

mod own {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn settings_shape_automatic_creation() {
        let request = metadata(&[&topic_name("auto")]).with_allow_auto_topic_creation(true);
        let created = Cluster::start(1, &["num.partitions=5", "broker.rack=r1"]).any().call(3, &request);
        assert_eq!(created.topics[0].partitions.len(), 5);
        assert_eq!(created.brokers[0].rack.as_deref(), Some("r1"));
        let refused = Cluster::start(1, &["auto.create.topics.enable=false"]).any().call(12, &request);
        assert_eq!(error(refused.topics[0].error_code), Some(Code::UnknownTopicOrPartition));
    }

    #[test]
    fn epochs_rise_and_each_has_one_leader_through_elections() {
        let mut cluster = Cluster::start(3, &[]);
        let topic = cluster.create_topic(1, &[]);
        let mut leaders = BTreeMap::new();
        let mut newest = BTreeMap::new();
        for _ in 0..3 {
            let victim = cluster.leader_id(&topic, 0);
            cluster.kill(victim);
            eventually("the others name a new leader", || {
                let mut moved = true;
                for node in cluster.ids().into_iter().filter(|&node| node != victim) {
                    let partition = cluster.client(node).describe(&topic.name).partitions.remove(0);
                    let (leader, epoch) = (partition.leader_id.0, partition.leader_epoch);
                    assert_ne!(leader, -1, "an answer waits for a short election");
                    assert_eq!(*leaders.entry(epoch).or_insert(leader), leader);
                    assert!(newest.insert(node, epoch).is_none_or(|before| before <= epoch));
                    moved &= leader != victim && partition.offline_replicas == [victim];
                }
                moved.then_some(())
            });
            cluster.restart(&[victim]);
        }
        assert!(leaders.len() >= 3, "{leaders:?}");
    }

    #[test]
    fn node_without_its_majority_stops_naming_itself_leader_and_keeps_the_epoch() {
        let mut cluster = Cluster::start(3, &[]);
        let topic = cluster.create_topic(1, &[]);
        let leader = cluster.leader_id(&topic, 0);
        let epoch = cluster.client(leader).describe(&topic.name).partitions[0].leader_epoch;
        cluster.ids().into_iter().filter(|&node| node != leader).for_each(|node| cluster.kill(node));
        let mut client = cluster.client(leader);
        let partition = eventually("it names no leader", || {
            client.describe(&topic.name).partitions.pop().filter(|partition| partition.leader_id.0 == -1)
        });
        assert_eq!(error(partition.error_code), Some(Code::LeaderNotAvailable));
        assert!(epoch > 0 && partition.leader_epoch >= epoch, "{epoch}, then {}", partition.leader_epoch);
    }
}
