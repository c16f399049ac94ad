//! OffsetCommit, OffsetFetch and OffsetDelete.

use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopics};
use kafka_protocol::messages::*;
use uuid::Uuid;

use super::member::{LEADER_EPOCH, METADATA, Member, commit_errors, new_group};
use crate::support::*;

/// Asks for partitions 0 and 1, or for all, from version 8 on.
fn batch_fetch(member: &Member, all: bool) -> OffsetFetchRequest {
    let topic = OffsetFetchRequestTopics::default()
        .with_name(member.topic.name.clone())
        .with_topic_id(member.topic.id)
        .with_partition_indexes(vec![0, 1]);
    let group = OffsetFetchRequestGroup::default().with_group_id(member.group.clone());
    OffsetFetchRequest::default().with_groups(vec![group.with_topics((!all).then(|| vec![topic]))])
}

/// The offset, leader epoch and metadata of each partition in the answer.
fn fetch(member: &mut Member, version: i16, all: bool) -> Vec<(i64, i32, String)> {
    macro_rules! offsets {
        ($answer:expr) => {{
            assert_eq!((error($answer.error_code), $answer.topics.len()), (None, 1));
            let partitions =
                $answer.topics[0].partitions.iter().inspect(|it| assert_eq!(error(it.error_code), None));
            partitions
                .map(|it| {
                    (it.committed_offset, it.committed_leader_epoch, it.metadata.as_deref().unwrap().into())
                })
                .collect()
        }};
    }
    if version >= 8 {
        let answer = member.client.call(version, &batch_fetch(member, all)).groups.remove(0);
        let topic = &answer.topics[0];
        assert!(if version < 10 {
            topic.name == member.topic.name
        } else {
            topic.topic_id == member.topic.id
        });
        offsets!(answer)
    } else {
        let mut request = member.fetch_request();
        request.topics.take_if(|_| all);
        let answer = member.client.call(version, &request);
        offsets!(answer)
    }
}

#[test]
fn offsets_are_committed_and_fetched_at_every_version() {
    let cluster = Cluster::shared();
    let mut a = Member::alone(&cluster);
    for commit_version in 2..=10 {
        let offset = 100 + i64::from(commit_version);
        assert_eq!(commit_errors(a.client.call(commit_version, &a.commit_request(&[(0, offset)]))), [None]);
        for version in 1..=10 {
            let epoch = if commit_version >= 6 && version >= 5 { LEADER_EPOCH } else { -1 };
            // No commit is offset -1 with no error.
            let expected = [(offset, epoch, METADATA.into()), (-1, -1, String::new())];
            assert_eq!(fetch(&mut a, version, false), expected);
            if version >= 2 {
                assert_eq!(fetch(&mut a, version, true), expected[..1]);
            }
        }
    }
}

#[test]
fn commit_without_a_generation_needs_an_empty_or_unknown_group() {
    let cluster = Cluster::shared();
    let mut tool = Member::new(&cluster, &new_group(), &cluster.create_topic(2, &[]));
    let in_generation = tool.commit_request(&[(0, 1)]).with_generation_id_or_member_epoch(1);
    assert_eq!(commit_errors(tool.client.call(8, &in_generation)), [Some(Code::IllegalGeneration)]);
    assert_eq!(commit_errors(tool.client.call(9, &in_generation)), [Some(Code::GroupIdNotFound)]);
    assert_eq!(tool.commit(1), None);

    let mut a = tool.peer(&cluster);
    a.settle();
    assert_eq!((tool.commit(2), tool.committed()), (Some(Code::UnknownMemberId), Some(1)));
    a.leave();
    assert_eq!((tool.commit(3), tool.committed()), (None, Some(3)));
}

#[test]
fn bad_partition_fails_alone() {
    let cluster = Cluster::shared();
    let mut a = Member::alone(&cluster);
    let mut request = a.commit_request(&[(0, 1), (1, 1), (2, 1)]);
    request.topics[0].partitions[1].committed_metadata = Some("x".repeat(4097).into());
    let mut answer = a.client.call(9, &request);
    answer.topics[0].partitions.sort_by_key(|partition| partition.partition_index);
    assert_eq!(
        commit_errors(answer),
        [None, Some(Code::OffsetMetadataTooLarge), Some(Code::UnknownTopicOrPartition)]
    );
    assert_eq!(a.committed(), Some(1));

    a.topic.id = Uuid::new_v4();
    assert_eq!(commit_errors(a.client.call(10, &a.commit_request(&[(0, 2)]))), [Some(Code::UnknownTopicId)]);
    let answer = a.client.call(10, &batch_fetch(&a, false));
    assert_eq!(error(answer.groups[0].topics[0].partitions[0].error_code), Some(Code::UnknownTopicId));
}

#[test]
fn pipelined_commits_keep_their_order_and_a_fetch_behind_them_sees_the_last() {
    let cluster = Cluster::shared();
    let mut a = Member::alone(&cluster);
    for offset in (1..=100).rev() {
        a.client.send(9, &a.commit_request(&[(0, offset)]));
    }
    a.client.send(7, &a.fetch_request());
    for _ in 0..100 {
        assert_eq!(commit_errors(a.client.receive::<OffsetCommitRequest>()), [None]);
    }
    assert_eq!(a.client.receive::<OffsetFetchRequest>().topics[0].partitions[0].committed_offset, 1);
}

#[test]
fn offsets_are_deleted_only_once_nobody_subscribes() {
    let cluster = Cluster::shared();
    let mut a = Member::alone(&cluster);
    assert_eq!(a.commit(1), None);
    let topic = OffsetDeleteRequestTopic::default()
        .with_name(a.topic.name.clone())
        .with_partitions(vec![OffsetDeleteRequestPartition::default()]);
    let request = OffsetDeleteRequest::default().with_group_id(a.group.clone()).with_topics(vec![topic]);
    let delete = |a: &mut Member| error(a.client.call(0, &request).topics[0].partitions[0].error_code);
    assert_eq!((delete(&mut a), a.committed()), (Some(Code::GroupSubscribedToTopic), Some(1)));
    a.leave();
    assert_eq!((delete(&mut a), a.committed()), (None, None));
    assert_eq!(a.delete_group(2), None);
    assert_eq!(error(a.client.call(0, &request).error_code), Some(Code::GroupIdNotFound));
}
