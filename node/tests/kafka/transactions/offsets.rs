//! Offsets that are committed within a transaction.

use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{GroupId, OffsetFetchRequest};

use super::transactor::{ask_coordinator, commit_offset};
use super::{Protocol, Transactor};
use crate::groups::member::{Member, new_group};
use crate::support::*;

/// The offset of partition 0.
pub fn fetch(cluster: &Cluster, group: &GroupId, topic: &Topic, stable: bool) -> Result<i64, Code> {
    let topic =
        OffsetFetchRequestTopic::default().with_name(topic.name.clone()).with_partition_indexes(vec![0]);
    let request = OffsetFetchRequest::default().with_group_id(group.clone()).with_topics(Some(vec![topic]));
    let answer =
        ask_coordinator(cluster, (0, group), (7, &request.with_require_stable(stable)), |it| it.error_code);
    let partition = &answer.topics[0].partitions[0];
    error(partition.error_code).map_or(Ok(partition.committed_offset), Err)
}

#[test]
fn every_version_leaves_the_offset_unstable_until_the_transaction_ends() {
    let cluster = Cluster::shared();
    let (topic, group, mut committed) = (cluster.create_topic(1, &[]), new_group(), -1);
    for version in 0..=6 {
        let mut producer =
            Transactor::start(&cluster, if version < 5 { Protocol::Old } else { Protocol::New });
        if version < 5 {
            assert_eq!(producer.add_group(&cluster, version, &group), None);
        }
        let request = producer.offset_request(&group, &topic, version.into());
        assert_eq!(commit_offset(&cluster, version, &request), None);
        assert_eq!(fetch(&cluster, &group, &topic, false), Ok(committed));
        assert_eq!(fetch(&cluster, &group, &topic, true), Err(Code::UnstableOffsetCommit));
        if version % 2 == 0 {
            producer.commit(&cluster);
            committed = version.into();
        } else {
            producer.abort(&cluster);
        }
        assert_eq!(fetch(&cluster, &group, &topic, true), Ok(committed));
    }
}

#[test]
fn offset_outside_a_transaction_or_of_a_fenced_producer_is_refused() {
    let cluster = Cluster::shared();
    let (topic, group) = (cluster.create_topic(1, &[]), new_group());
    let mut old = Transactor::start(&cluster, Protocol::Old);
    let request = old.offset_request(&group, &topic, 9);
    assert_eq!(commit_offset(&cluster, 3, &request), Some(Code::InvalidTxnState));
    assert_eq!(commit_offset(&cluster, 4, &request), Some(Code::TransactionAbortable));
    old.send_offset(&cluster, &group, &topic, 1);
    old.commit(&cluster);
    assert_eq!(commit_offset(&cluster, 3, &request), Some(Code::InvalidTxnState));

    old.send_offset(&cluster, &group, &topic, 2);
    Transactor::start_as(&cluster, Protocol::New, &old.id, 600_000);
    for version in [3, 5] {
        assert_eq!(commit_offset(&cluster, version, &request), Some(Code::InvalidProducerEpoch));
    }
    assert_eq!(fetch(&cluster, &group, &topic, true), Ok(1));
}

#[test]
fn member_that_the_producer_names_must_be_current() {
    let cluster = Cluster::shared();
    let (member, producer) = (Member::alone(&cluster), Transactor::start(&cluster, Protocol::New));
    let anonymous = producer.offset_request(&member.group, &member.topic, 1);
    let named =
        |id, generation| anonymous.clone().with_member_id(id).with_generation_id_or_member_epoch(generation);
    let elsewhere = named(member.id.clone(), member.generation).with_group_id(new_group());
    for (version, request, expected) in [
        (5, anonymous.clone(), None),
        (5, named(member.id.clone(), member.generation), None),
        (5, named(member.id.clone(), member.generation + 1), Some(Code::IllegalGeneration)),
        (5, named("other".into(), member.generation), Some(Code::UnknownMemberId)),
        (5, elsewhere.clone(), Some(Code::IllegalGeneration)),
        (6, elsewhere, Some(Code::GroupIdNotFound)),
    ] {
        assert_eq!(commit_offset(&cluster, version, &request), expected, "{request:?}");
    }
}
