//! ConsumerGroupHeartbeat and ConsumerGroupDescribe, and offsets in KIP-848 groups.

use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::*;

use super::consumer::{Consumer, describe, listed};
use super::member::{Member, commit_errors, new_group};
use crate::support::*;

#[test]
fn member_joins_is_described_and_leaves_at_every_version() {
    let cluster = Cluster::shared();
    let topic = cluster.create_topic(2, &[]);
    for version in 0..=1 {
        let mut a = Consumer::new(Member::new(&cluster, &new_group(), &topic));
        assert_eq!(error(describe(&mut a.member, version).error_code), Some(Code::GroupIdNotFound));
        if version == 0 {
            a.member.id = "".into();
        }
        let joined = a.member.client.call(version, &a.join_request().with_rack_id(Some("east".into())));
        assert_eq!(error(joined.error_code), None);
        assert!(joined.heartbeat_interval_ms > 0 && joined.assignment.is_some());
        (a.member.id, a.member.generation) = (joined.member_id.unwrap(), joined.member_epoch);
        assert_eq!((a.member.id.is_empty(), a.member.generation), (false, 2));
        a.join();
        a.await_share(2);
        assert_eq!(a.heartbeat(), None);
        let quiet = a.member.client.call(version, &a.request().with_topic_partitions(None));
        assert_eq!((quiet.member_epoch, quiet.assignment), (a.member.generation, None));

        let group = describe(&mut a.member, version);
        assert_eq!((&*group.group_state, &*group.assignor_name), ("Stable", "uniform"));
        assert_eq!([group.group_epoch, group.assignment_epoch], [a.member.generation; 2]);
        assert_eq!(group.authorized_operations, 0b1101_0100_1000);
        let [member] = &group.members[..] else { panic!("{:?}", group.members) };
        assert_eq!((&member.member_id, &*member.client_id), (&a.member.id, "test"));
        assert_eq!((member.rack_id.as_deref(), member.member_epoch), (Some("east"), a.member.generation));
        assert_eq!(member.subscribed_topic_names, std::slice::from_ref(&topic.name));
        assert_eq!(member.member_type, if version >= 1 { 1 } else { -1 });
        let [share] = &member.assignment.topic_partitions[..] else { panic!("{member:?}") };
        assert_eq!((share.topic_id, &share.topic_name, share.partitions.len()), (topic.id, &topic.name, 2));
        assert_eq!(member.target_assignment, member.assignment);
        assert_eq!(listed(&mut a.member), ("consumer".into(), "Stable".into()));
        assert_eq!(error(a.member.describe(6).error_code), Some(Code::GroupIdNotFound));
        assert_eq!(a.member.delete_group(2), Some(Code::NonEmptyGroup));

        a.leave(-1);
        assert_eq!(listed(&mut a.member), ("consumer".into(), "Empty".into()));
        assert_eq!(a.member.delete_group(2), None);
    }
}

#[test]
fn partition_is_revoked_before_it_is_assigned() {
    let cluster = Cluster::shared();
    let mut a = Consumer::alone(&cluster, 4);
    let (mut b, first_epoch) = (a.peer(&cluster), a.member.generation);
    b.join();
    a.await_share(2);
    assert_eq!((b.heartbeat(), b.owned.len()), (None, 0));
    assert_eq!((a.member.generation, b.member.generation), (first_epoch, first_epoch + 1));
    assert_eq!(&*a.describe().group_state, "Reconciling");
    assert_eq!(a.member.commit(1), None);

    assert_eq!((a.heartbeat(), a.member.generation), (None, first_epoch + 1));
    assert_eq!((b.heartbeat(), b.owned.len()), (None, 2));
    assert!(b.owned.iter().all(|partition| !a.owned.contains(partition)));
    assert_eq!(&*a.describe().group_state, "Stable");

    // The answer with the new epoch may have been lost.
    assert_eq!(a.send(&a.request().with_member_epoch(first_epoch)), None);
    assert_eq!(a.member.generation, first_epoch + 1);
    b.leave(-1);
    a.await_share(4);
}

#[test]
fn member_that_does_not_revoke_is_removed_at_its_rebalance_timeout() {
    let cluster = Cluster::shared();
    let mut a = Consumer::alone(&cluster, 2);
    assert_eq!(a.send(&a.request().with_rebalance_timeout_ms(200)), None);
    let mut b = a.peer(&cluster);
    b.join();
    a.await_share(1);
    b.await_share(2);
    assert_eq!([a.heartbeat(), a.member.commit(1)], [Some(Code::UnknownMemberId); 2]);
}

#[test]
fn bad_heartbeats_are_refused_and_change_nothing() {
    let cluster = Cluster::shared();
    let mut a = Consumer::alone(&cluster, 2);
    let (before, mut b) = (a.describe(), a.peer(&cluster));
    let (join, beat, epoch) = (b.join_request(), a.request(), a.member.generation);
    a.owned.push(7);
    let overreaching = a.request();
    let cases = [
        (join.clone().with_member_id("".into()), Code::InvalidRequest),
        (join.clone().with_group_id(GroupId("".into())), Code::InvalidRequest),
        (join.clone().with_instance_id(Some("".into())), Code::InvalidRequest),
        (join.clone().with_rack_id(Some("".into())), Code::InvalidRequest),
        (join.clone().with_rebalance_timeout_ms(-1), Code::InvalidRequest),
        (join.clone().with_subscribed_topic_names(None), Code::InvalidRequest),
        (join.clone().with_topic_partitions(None), Code::InvalidRequest),
        (join.clone().with_topic_partitions(beat.topic_partitions.clone()), Code::InvalidRequest),
        (join.clone().with_server_assignor(Some("lottery".into())), Code::UnsupportedAssignor),
        (join.clone().with_subscribed_topic_regex(Some("(".into())), Code::InvalidRegularExpression),
        (join.clone().with_member_epoch(epoch), Code::UnknownMemberId),
        (join.clone().with_member_epoch(-1), Code::UnknownMemberId),
        (beat.clone().with_member_epoch(-2), Code::InvalidRequest),
        (beat.clone().with_member_epoch(-3), Code::InvalidRequest),
        (beat.clone().with_member_epoch(epoch + 1), Code::FencedMemberEpoch),
        (overreaching.with_member_epoch(epoch - 1), Code::FencedMemberEpoch),
        (beat.clone().with_instance_id(Some("nobody".into())), Code::UnknownMemberId),
        (beat.clone().with_group_id(new_group()).with_member_epoch(-3), Code::InvalidRequest),
    ];
    let (errors, expected): (Vec<_>, Vec<_>) =
        cases.iter().map(|(bad, code)| (b.send(bad), Some(*code))).unzip();
    assert_eq!(errors, expected);
    assert_eq!(a.describe(), before);

    let mut lost = Consumer::new(Member::new(&cluster, &new_group(), &a.member.topic));
    assert_eq!(lost.send(&lost.request().with_member_epoch(1)), Some(Code::GroupIdNotFound));
}

#[test]
fn commits_and_fetches_are_fenced_by_the_member_epoch() {
    let cluster = Cluster::shared();
    let mut a = Consumer::alone(&cluster, 2).member;
    assert_eq!(a.commit(1), None);
    let (commit, epoch) = (a.commit_request(&[(0, 2)]), a.generation);
    let mut oversized = commit.clone();
    oversized.topics[0].partitions[0].committed_metadata = Some("x".repeat(4097).into());
    let cases = [
        (9, commit.clone().with_generation_id_or_member_epoch(epoch - 1), Code::StaleMemberEpoch),
        (9, commit.clone().with_generation_id_or_member_epoch(epoch + 1), Code::StaleMemberEpoch),
        (9, commit.clone().with_member_id("stranger".into()), Code::UnknownMemberId),
        (
            9,
            commit.clone().with_member_id("".into()).with_generation_id_or_member_epoch(-1),
            Code::UnknownMemberId,
        ),
        (9, oversized, Code::OffsetMetadataTooLarge),
        (8, commit, Code::UnsupportedVersion),
    ];
    for (version, request, expected) in cases {
        assert_eq!(commit_errors(a.client.call(version, &request)), [Some(expected)], "{request:?}");
    }
    assert_eq!(a.committed(), Some(1));

    for (id, epoch, expected) in [
        (None, -1, None),
        (Some(a.id.clone()), epoch, None),
        (Some(a.id.clone()), epoch + 1, Some(Code::StaleMemberEpoch)),
        (Some("stranger".into()), epoch, Some(Code::UnknownMemberId)),
    ] {
        let group = OffsetFetchRequestGroup::default().with_group_id(a.group.clone()).with_topics(None);
        let request = OffsetFetchRequest::default()
            .with_groups(vec![group.with_member_id(id).with_member_epoch(epoch)]);
        assert_eq!(error(a.client.call(9, &request).groups[0].error_code), expected);
    }
}

#[test]
fn static_member_takes_its_partitions_back_after_a_restart() {
    let cluster = Cluster::shared();
    let mut old = Consumer::new(Member::new(&cluster, &new_group(), &cluster.create_topic(2, &[])));
    let mut new = old.peer(&cluster);
    [old.member.instance_id, new.member.instance_id] = [Some("one".into()), Some("one".into())];
    old.join();
    old.await_share(2);
    let epoch = old.member.generation;
    assert_eq!(new.send(&new.join_request()), Some(Code::UnreleasedInstanceId));

    old.leave(-2);
    assert_eq!(old.describe().members[0].member_epoch, -2);
    new.join();
    assert_eq!((new.member.generation, &new.owned[..]), (epoch, &[0, 1][..]));
    old.member.generation = epoch;
    assert_eq!(
        (old.heartbeat(), old.member.commit(1)),
        (Some(Code::FencedInstanceId), Some(Code::UnknownMemberId))
    );
}

#[test]
fn regex_subscribes_to_the_topics_whose_whole_name_matches() {
    let cluster = Cluster::shared();
    let stem = unique("regex");
    cluster.create(new_topic(&format!("{stem}-1x"), 1, &[]));
    let topic = cluster.create(new_topic(&format!("{stem}-1"), 3, &[]));
    let mut a = Consumer::new(Member::new(&cluster, &new_group(), &topic));
    let regex = format!("{stem}-\\d");
    let join = a.join_request().with_subscribed_topic_names(None);
    assert_eq!(a.send(&join.with_subscribed_topic_regex(Some(regex.clone().into()))), None);
    a.await_share(3);
    assert_eq!(a.describe().members[0].subscribed_topic_regex.as_deref(), Some(&*regex));

    assert_eq!(a.send(&a.request().with_subscribed_topic_regex(Some("".into()))), None);
    a.await_share(0);
    assert_eq!(a.describe().members[0].subscribed_topic_regex.as_deref(), Some(""));
}

#[test]
fn members_choose_the_assignor() {
    let cluster = Cluster::shared();
    let mut a = Consumer::alone(&cluster, 5);
    let mut b = a.peer(&cluster);
    b.member.id = "z-last".into();
    assert_eq!(b.send(&b.join_request().with_server_assignor(Some("range".into()))), None);
    a.settle_on(3);
    b.await_share(2);
    assert_eq!((&a.owned[..], &b.owned[..]), (&[0, 1, 2][..], &[3, 4][..]));
    assert_eq!(&*a.describe().assignor_name, "range");
}
