//! Failover, and what Kafka does differently.

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::*;
use rustix::process::Signal;
use uuid::Uuid;

use super::consumer::Consumer;
use super::member::{Member, commit_errors, coordinator, new_group};
use crate::support::*;

/// Waits until the node that is preferred for the one partition of `__consumer_offsets` coordinates.
fn preferred_coordinator(cluster: &Cluster, group: &GroupId) -> i32 {
    eventually("the preferred node coordinates", || {
        let id = coordinator(cluster, group);
        let offsets = cluster.any().describe(&topic_name("__consumer_offsets"));
        (offsets.partitions.first()?.replica_nodes[0].0 == id).then_some(id)
    })
}

/// A cluster of its own, the one member of a group there, and its coordinator.
fn start(settings: &[&str]) -> (Cluster, Member, i32) {
    let cluster = Cluster::start(3, &[settings, &["offsets.topic.num.partitions=1"]].concat());
    let group = new_group();
    let id = preferred_coordinator(&cluster, &group);
    let member = Member::new(&cluster, &group, &cluster.create_topic(2, &[]));
    (cluster, member, id)
}

fn grow(cluster: &Cluster, topic: &Topic, partitions: i32) {
    let grown = CreatePartitionsTopic::default().with_name(topic.name.clone()).with_count(partitions);
    let request = CreatePartitionsRequest::default().with_topics(vec![grown.with_assignments(None)]);
    assert_eq!(
        error(cluster.any().call(3, &request.with_timeout_ms(TIMEOUT_MS)).results[0].error_code),
        None
    );
}

/// Commits as a client would: on a busy machine a lease can lapse with no fault behind it.
fn commit_anywhere(cluster: &Cluster, member: &mut Member, offset: i64) {
    let error = eventually("the commit is acknowledged", || match member.commit(offset) {
        Some(Code::NotCoordinator | Code::CoordinatorNotAvailable) => {
            member.reconnect(cluster);
            None
        }
        error => Some(error),
    });
    assert_eq!(error, None);
}

#[test]
fn other_nodes_answer_not_coordinator() {
    let (cluster, mut a, id) = start(&[]);
    a.client = cluster.client(id % 3 + 1);
    let expected = Some(Code::NotCoordinator);
    assert_eq!(
        [a.heartbeat(), a.commit(1), a.delete_group(3), error(a.describe(6).error_code)],
        [expected; 4]
    );
    assert_eq!(error(a.client.call(9, &a.join_request()).error_code), expected);
    assert_eq!(error(a.client.call(5, &a.sync_request(&[])).error_code), expected);
    assert_eq!(error(a.client.call(2, &a.fetch_request()).error_code), expected);
    // Version 1 has no top-level error.
    let partitions = a.client.call(1, &a.fetch_request()).topics.remove(0).partitions;
    assert_eq!(partitions.iter().map(|it| error(it.error_code)).collect::<Vec<_>>(), [expected; 2]);
}

#[test]
fn members_and_commits_survive_the_death_of_the_coordinator_and_of_all_nodes() {
    let (mut cluster, mut old, id) = start(&[]);
    old.instance_id = Some("one".into());
    old.settle();
    let mut a = Member { instance_id: old.instance_id.clone(), ..old.peer(&cluster) };
    a.join();
    assert_eq!(a.commit(1), None);

    let mut carries_on = |cluster: &Cluster, offset: i64| {
        eventually("the member has found its coordinator", || {
            a.reconnect(cluster);
            (a.heartbeat() != Some(Code::NotCoordinator)).then_some(())
        });
        assert_eq!((a.heartbeat(), a.committed()), (None, Some(offset)));
        assert_eq!(a.sync(&[]), old.id.as_bytes());
        old.reconnect(cluster);
        assert_eq!((old.commit(0), a.commit(offset + 1)), (Some(Code::FencedInstanceId), None));
    };
    cluster.kill(id);
    carries_on(&cluster, 1);
    cluster.ids().into_iter().filter(|&other| other != id).for_each(|other| cluster.kill(other));
    cluster.restart(&[1, 2, 3]);
    preferred_coordinator(&cluster, &new_group());
    carries_on(&cluster, 2);
}

#[test]
fn coordinator_that_caught_up_by_snapshot_has_the_group_and_its_offsets() {
    let (mut cluster, mut a, id) = start(&["raft.log.retention.bytes=1024"]);
    let mut offset = 0;
    // The others purge their logs at a checkpoint, which nothing announces.
    eventually("the node has missed a purge", || {
        cluster.kill(id);
        a.reconnect(&cluster);
        a.settle();
        offset += 1;
        commit_anywhere(&cluster, &mut a, offset);
        // These records push the group's own out of the Raft log.
        let mut other = Member::new(&cluster, &new_group(), &a.topic);
        (0..300).for_each(|offset| commit_anywhere(&cluster, &mut other, offset));
        cluster.restart(&[id]);
        assert_eq!(preferred_coordinator(&cluster, &a.group), id);
        cluster.log(id).contains("catching up by transfer").then_some(())
    });
    a.reconnect(&cluster);
    assert_eq!((a.heartbeat(), a.committed()), (None, Some(offset)));
    assert_eq!(a.sync(&[]), a.id.as_bytes());
}

#[test]
fn coordinator_that_is_cut_off_stops_answering_for_the_group() {
    let (cluster, mut a, id) = start(&[]);
    a.settle();
    let mut b = a.peer(&cluster);
    b.start_join();
    a.await_rebalance();

    cluster
        .ids()
        .into_iter()
        .filter(|&other| other != id)
        .for_each(|other| cluster.signal(other, Signal::STOP));
    a.client.send(9, &a.commit_request(&[(0, 1)]));
    assert_eq!(error(b.client.receive::<JoinGroupRequest>().error_code), Some(Code::NotCoordinator));
    assert_eq!(error(b.client.call(7, &a.fetch_request()).error_code), Some(Code::NotCoordinator));
    // Which of the two depends on whether the lease still held when the commit arrived.
    let errors = commit_errors(a.client.receive::<OffsetCommitRequest>());
    assert!(matches!(errors[0], Some(Code::CoordinatorNotAvailable | Code::NotCoordinator)), "{errors:?}");
    assert_eq!(a.heartbeat(), Some(Code::NotCoordinator));
}

#[test]
fn waiting_join_is_told_when_its_coordinator_shuts_down() {
    let (cluster, mut a, id) = start(&[]);
    a.settle();
    let mut b = a.peer(&cluster);
    b.start_join();
    a.await_rebalance();
    cluster.signal(id, Signal::TERM);
    assert_eq!(error(b.client.receive::<JoinGroupRequest>().error_code), Some(Code::NotCoordinator));
}

#[test]
fn member_that_died_with_its_coordinator_expires() {
    let (mut cluster, mut a, id) = start(&["group.min.session.timeout.ms=1"]);
    a.client.send(3, &a.join_request().with_session_timeout_ms(2000));
    let own_id = a.joined().member_id;
    a.sync(&[&own_id]);
    cluster.kill(id);
    a.reconnect(&cluster);
    // Unlike the other requests, a list does not bring the group into the working state.
    let request = ListGroupsRequest::default().with_states_filter(vec!["Empty".into()]);
    assert_eq!(
        eventually("the group is empty", || a.client.call(5, &request).groups.pop()).group_id,
        a.group
    );
}

#[test]
fn group_rebalances_when_its_topic_appears_or_grows() {
    let cluster = Cluster::shared();
    let name = unique("late");
    let mut a = Member::new(&cluster, &new_group(), &Topic { name: topic_name(&name), id: Uuid::nil() });
    a.settle();
    cluster.create(new_topic(&name, 1, &[]));
    a.await_rebalance();
    a.settle();
    assert_eq!(a.heartbeat(), None);

    grow(&cluster, &a.topic, 2);
    a.await_rebalance();
}

#[test]
fn added_partitions_are_read_from_their_first_record_by_groups_already_subscribed() {
    let cluster = Cluster::shared();
    let mut new = Consumer::alone(&cluster, 1);
    let topic = new.member.topic.clone();
    let mut old = Member::new(&cluster, &new_group(), &topic);
    old.settle();
    grow(&cluster, &topic, 2);
    assert_eq!(error(cluster.leader(&topic, 1).produce(&topic, 1, batch(&[b"first"])).error_code), None);

    new.await_share(2);
    old.await_rebalance();
    old.settle();
    let mut late = Member::new(&cluster, &new_group(), &topic);
    late.settle();
    // With no offset a client goes by `auto.offset.reset`, and `latest` would skip the record.
    for (member, expected) in [(&mut new.member, [-1, 0]), (&mut old, [-1, 0]), (&mut late, [-1, -1])] {
        let partitions = member.client.call(7, &member.fetch_request()).topics.remove(0).partitions;
        assert_eq!(partitions.iter().map(|it| it.committed_offset).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn kip_848_members_keep_epochs_and_partitions_through_failovers_even_while_revoking() {
    let (mut cluster, first, id) = start(&[]);
    let mut a = Consumer::new(first);
    a.join();
    a.await_share(2);
    let mut b = a.peer(&cluster);
    b.join();
    let not_yet_revoked = a.request();
    a.await_share(1);
    assert_eq!(a.member.commit(1), None);

    let fail_over = |cluster: &Cluster, consumers: [&mut Consumer; 2], before: &_| {
        for consumer in consumers {
            consumer.member.reconnect(cluster);
            assert_eq!(&consumer.describe(), before);
        }
    };
    let revoking = a.describe();
    cluster.kill(id);
    fail_over(&cluster, [&mut a, &mut b], &revoking);
    assert_eq!((a.send(&not_yet_revoked), b.heartbeat(), b.owned.len()), (None, None, 0));
    a.settle_on(1);
    b.settle_on(1);

    let stable = a.describe();
    cluster.ids().into_iter().filter(|&other| other != id).for_each(|other| cluster.kill(other));
    cluster.restart(&[1, 2, 3]);
    preferred_coordinator(&cluster, &a.member.group);
    fail_over(&cluster, [&mut a, &mut b], &stable);
    assert_eq!((a.heartbeat(), b.heartbeat(), a.member.committed()), (None, None, Some(1)));
    assert_eq!(a.describe(), stable);
}

#[test]
fn recreated_topic_inherits_no_offsets() {
    let cluster = Cluster::shared();
    let mut tool = Member::new(&cluster, &new_group(), &cluster.create_topic(2, &[]));
    assert_eq!(tool.commit(5), None);
    let request = DeleteTopicsRequest::default()
        .with_topic_names(vec![tool.topic.name.clone()])
        .with_timeout_ms(TIMEOUT_MS);
    assert_eq!(error(cluster.any().call(5, &request).responses[0].error_code), None);
    cluster.create(new_topic(&tool.topic.name, 2, &[]));
    assert_eq!(tool.committed(), None);
    eventually("the offset's tombstone ends the group", || {
        (&*tool.describe(5).group_state == "Dead").then_some(())
    });
}

#[test]
fn group_too_large_for_one_entry_is_refused_and_the_lane_goes_on() {
    let cluster = Cluster::start(1, &[]);
    let (group, topic) = (new_group(), cluster.create_topic(2, &[]));
    let mut members: Vec<_> = (0..5).map(|_| Member::new(&cluster, &group, &topic)).collect();
    let mut join = members[0].join_request();
    join.protocols[0].metadata = vec![0; 7 << 20].into();
    members[0].client.send(3, &join);
    members[0].joined();
    for size in 2..=4 {
        members[size - 1].client.send(3, &join);
        eventually("the member has joined", || (members[0].describe(5).members.len() == size).then_some(()));
    }
    assert_eq!(error(members[4].client.call(3, &join).error_code), Some(Code::GroupMaxSizeReached));

    let leader = &mut members[0];
    leader.client.send(3, &join.with_member_id(leader.id.clone()));
    leader.joined();
    let mut sync = leader.sync_request(&[&leader.id]);
    sync.assignments[0].assignment = vec![0; 7 << 20].into();
    assert_eq!(error(leader.client.call(5, &sync).error_code), Some(Code::UnknownServerError));
    assert_eq!(leader.commit(1), None);
}

#[test]
fn share_groups_have_no_coordinator() {
    let request = FindCoordinatorRequest::default().with_key("id".into()).with_key_type(2);
    assert_eq!(error(Cluster::shared().any().call(3, &request).error_code), Some(Code::InvalidRequest));
}
