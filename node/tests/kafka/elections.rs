//! ElectLeaders and DescribeQuorum.

use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::{DescribeQuorumRequest, ElectLeadersRequest};

use crate::support::*;

const PREFERRED: i8 = 0;
const UNCLEAN: i8 = 1;

fn elect(cluster: &Cluster, version: i16, kind: i8, topic: &Topic, partition: i32) -> Option<Code> {
    let wanted = TopicPartitions::default().with_topic(topic.name.clone()).with_partitions(vec![partition]);
    let request =
        ElectLeadersRequest::default().with_election_type(kind).with_topic_partitions(Some(vec![wanted]));
    error(cluster.any().call(version, &request).replica_election_results[0].partition_result[0].error_code)
}

#[track_caller]
fn await_answer(expected: Code, ask: impl Fn() -> Option<Code>) {
    eventually(&format!("the answer is {expected}"), || (ask() == Some(expected)).then_some(()));
}

#[test]
fn every_version_says_when_no_election_is_needed() {
    let cluster = Cluster::shared();
    let topic = cluster.create_topic(1, &[]);
    for (version, kind) in [(0, PREFERRED), (1, PREFERRED), (2, PREFERRED), (2, UNCLEAN)] {
        await_answer(Code::ElectionNotNeeded, || elect(&cluster, version, kind, &topic, 0));
        assert_eq!(elect(&cluster, version, kind, &topic, 1), Some(Code::UnknownTopicOrPartition));
    }
    let unknown_kind = ElectLeadersRequest::default().with_election_type(7);
    assert_eq!(error(cluster.any().call(2, &unknown_kind).error_code), Some(Code::InvalidRequest));
}

#[test]
fn every_version_describes_the_voters_of_the_metadata() {
    let cluster = Cluster::shared();
    let topic = TopicData::default().with_topic_name(topic_name("__cluster_metadata"));
    let request = DescribeQuorumRequest::default()
        .with_topics(vec![topic.with_partitions(vec![PartitionData::default()])]);
    for version in 0..=2 {
        let quorum = eventually("the metadata has a leader", || {
            cluster
                .any()
                .call(version, &request)
                .topics
                .pop()?
                .partitions
                .pop()
                .filter(|it| it.error_code == 0)
        });
        assert!(quorum.current_voters.iter().any(|voter| voter.replica_id == quorum.leader_id));
        assert!(quorum.leader_epoch > 0 && quorum.high_watermark > 0);
    }
}

mod own {
    use super::*;

    #[test]
    fn dead_node_is_elected_neither_cleanly_nor_uncleanly_and_leads_again_once_it_is_back() {
        let mut cluster = Cluster::start(3, &[]);
        let (replicated, alone) = (cluster.create_on(&[3, 1, 2]), cluster.create_on(&[3]));
        cluster.kill(3);
        await_answer(Code::PreferredLeaderNotAvailable, || elect(&cluster, 2, PREFERRED, &replicated, 0));
        await_answer(Code::EligibleLeadersNotAvailable, || elect(&cluster, 2, UNCLEAN, &alone, 0));
        let all = ElectLeadersRequest::default().with_topic_partitions(None);
        let results = cluster.any().call(2, &all).replica_election_results;
        assert!(results.iter().any(|result| result.topic == replicated.name), "{results:?}");

        cluster.restart(&[3]);
        await_answer(Code::ElectionNotNeeded, || elect(&cluster, 2, PREFERRED, &replicated, 0));
    }
}
