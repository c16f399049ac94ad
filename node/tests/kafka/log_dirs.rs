//! DescribeLogDirs and AlterReplicaLogDirs.

use kafka_protocol::messages::alter_replica_log_dirs_request::{AlterReplicaLogDir, AlterReplicaLogDirTopic};
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::{AlterReplicaLogDirsRequest, DescribeLogDirsRequest};

use crate::support::*;

fn describe(topic: &Topic) -> DescribeLogDirsRequest {
    let wanted = DescribableLogDirTopic::default().with_topic(topic.name.clone()).with_partitions(vec![0, 1]);
    DescribeLogDirsRequest::default().with_topics(Some(vec![wanted]))
}

#[test]
fn every_version_gives_the_sizes_of_the_replicas_on_the_node() {
    let cluster = Cluster::shared();
    let (node, records) = (cluster.ids()[0], batch(&[&[7; 1000]]));
    let topic = cluster.create_on(&[node]);
    cluster.append(&topic, 0, records.clone());
    for version in 1..=5 {
        let dir = cluster.client(node).call(version, &describe(&topic)).results.remove(0);
        let [found] = &dir.topics[..] else { panic!("{dir:?}") };
        let sizes: Vec<_> =
            found.partitions.iter().map(|it| (it.partition_index, it.partition_size)).collect();
        assert_eq!((&found.name, sizes), (&topic.name, vec![(0, records.len() as i64)]));
        assert!(dir.log_dir.starts_with('/'));
        assert_eq!(dir.total_bytes >= dir.usable_bytes && dir.usable_bytes > 0, version >= 4);
    }
    for other in cluster.ids() {
        let all = cluster.client(other).call(4, &DescribeLogDirsRequest::default().with_topics(None));
        assert_eq!(all.results[0].topics.iter().any(|it| it.name == topic.name), other == node);
    }
}

#[test]
fn replica_can_be_moved_only_to_a_directory_of_its_node() {
    let cluster = Cluster::shared();
    let (topic, mut client) = (cluster.create_on(&cluster.ids()[..1]), cluster.client(cluster.ids()[0]));
    let own = client.call(4, &describe(&topic)).results.remove(0).log_dir;
    for (version, path, partition, expected) in [
        (1, own.clone(), 0, None),
        (2, own, 1, Some(Code::UnknownTopicOrPartition)),
        (2, "/elsewhere".into(), 0, Some(Code::LogDirNotFound)),
    ] {
        let moved =
            AlterReplicaLogDirTopic::default().with_name(topic.name.clone()).with_partitions(vec![partition]);
        let dir = AlterReplicaLogDir::default().with_path(path).with_topics(vec![moved]);
        let answer = client.call(version, &AlterReplicaLogDirsRequest::default().with_dirs(vec![dir]));
        assert_eq!(error(answer.results[0].partitions[0].error_code), expected);
    }
}
