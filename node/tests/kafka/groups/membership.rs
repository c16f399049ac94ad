//! FindCoordinator, JoinGroup, SyncGroup, Heartbeat and LeaveGroup.

use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::*;

use super::member::{Member, coordinator, new_group};
use crate::support::*;

#[test]
fn coordinator_leads_the_partition_that_javas_hash_picks() {
    let cluster = Cluster::shared();
    let group = GroupId("my-group".into());
    coordinator(&cluster, &group);
    for version in 0..=6 {
        // Leadership may still be on its way to the preferred node.
        eventually("both answers agree", || {
            let request = FindCoordinatorRequest::default();
            let (id, port) = if version < 4 {
                let answer = cluster.any().call(version, &request.with_key(group.0.clone()));
                (answer.node_id, answer.port)
            } else {
                let answer = cluster
                    .any()
                    .call(version, &request.with_coordinator_keys(vec!["x".into(), group.0.clone()]));
                let found = answer.coordinators.iter().find(|it| it.key == group.0).unwrap();
                (found.node_id, found.port)
            };
            let offsets = cluster.any().describe(&topic_name("__consumer_offsets"));
            assert!(offsets.is_internal);
            let leader = offsets.partitions.iter().find(|it| it.partition_index == 12)?.leader_id;
            (leader == id && id.0 >= 0).then(|| assert_eq!(port, i32::from(cluster.address(id.0).port())))
        });
    }
}

#[test]
fn member_joins_syncs_heartbeats_and_leaves_at_every_version() {
    let cluster = Cluster::shared();
    let topic = cluster.create_topic(1, &[]);
    for version in 0..=9 {
        let mut a = Member::new(&cluster, &new_group(), &topic);
        if version >= 4 {
            let answer = a.client.call(version, &a.join_request());
            assert_eq!((error(answer.error_code), answer.generation_id), (Some(Code::MemberIdRequired), -1));
            a.id = answer.member_id;
        }
        a.client.send(version, &a.join_request());
        let joined = a.joined();
        assert!(a.id.starts_with("test-"));
        assert_eq!(
            (joined.generation_id, &joined.leader, joined.protocol_name.as_deref()),
            (1, &a.id, Some("range"))
        );
        assert_eq!(joined.protocol_type.as_deref(), (version >= 7).then_some("consumer"));
        assert_eq!((&joined.members[0].member_id, &joined.members[0].metadata), (&a.id, &a.subscription()));

        let synced = a.client.call(version.min(5), &a.sync_request(&[&a.id]));
        assert_eq!((error(synced.error_code), &synced.assignment[..]), (None, a.id.as_bytes()));
        assert_eq!(synced.protocol_name.as_deref(), (version >= 5).then_some("range"));
        assert_eq!(error(a.client.call(version.min(4), &a.heartbeat_request()).error_code), None);

        let leave = LeaveGroupRequest::default().with_group_id(a.group.clone());
        let leave = match version {
            0..3 => leave.with_member_id(a.id.clone()),
            _ => leave.with_members(vec![MemberIdentity::default().with_member_id(a.id.clone())]),
        };
        for expected in [None, Some(Code::UnknownMemberId)] {
            let left = a.client.call(version.min(5), &leave);
            assert_eq!(
                error(if version < 3 { left.error_code } else { left.members[0].error_code }),
                expected
            );
        }
        assert_eq!(a.heartbeat(), Some(Code::UnknownMemberId));
    }
}

#[test]
fn bad_joins_are_refused_and_change_nothing() {
    let cluster = Cluster::shared();
    let mut a = Member::alone(&cluster);
    let join = a.peer(&cluster).join_request();
    for (request, expected) in [
        (join.clone().with_session_timeout_ms(-1), Code::InvalidSessionTimeout),
        (join.clone().with_session_timeout_ms(i32::MAX), Code::InvalidSessionTimeout),
        (join.clone().with_protocol_type("connect".into()), Code::InconsistentGroupProtocol),
        (join.clone().with_protocols(Vec::new()), Code::InconsistentGroupProtocol),
        (join.clone().with_member_id("stranger".into()), Code::UnknownMemberId),
    ] {
        for version in [0, 6, 9] {
            let answer = a.client.call(version, &request);
            assert_eq!(error(answer.error_code), Some(expected));
            // Before version 7 the field cannot be null.
            assert!(version >= 7 || answer.protocol_name.is_some());
        }
    }
    let unnamed = a.sync_request(&[]).with_protocol_name(None);
    assert_eq!(error(a.client.call(5, &unnamed).error_code), Some(Code::InconsistentGroupProtocol));
    assert_eq!(a.heartbeat(), None);
}

#[test]
fn commits_are_accepted_while_preparing_and_refused_while_completing() {
    let cluster = Cluster::shared();
    let mut a = Member::alone(&cluster);
    let mut b = a.peer(&cluster);
    b.start_join();
    a.await_rebalance();
    assert_eq!(&*a.describe(5).group_state, "PreparingRebalance");
    assert_eq!(a.commit(1), None);

    assert_eq!(a.join().members.len(), 2);
    assert_eq!(b.joined().members.len(), 0);
    assert_eq!(&*a.describe(5).group_state, "CompletingRebalance");
    assert_eq!(a.commit(2), Some(Code::RebalanceInProgress));

    b.client.send(5, &b.sync_request(&[]));
    a.sync(&[&b.id]);
    assert_eq!(b.client.receive::<SyncGroupRequest>().assignment, b.id.as_bytes());
    a.generation -= 1;
    assert_eq!((a.commit(3), a.heartbeat()), (Some(Code::IllegalGeneration), Some(Code::IllegalGeneration)));
    assert_eq!(b.committed(), Some(1));
}

#[test]
fn restarted_static_member_fences_its_old_id_without_a_rebalance() {
    let cluster = Cluster::shared();
    let mut old = Member::new(&cluster, &new_group(), &cluster.create_topic(2, &[]));
    old.instance_id = Some("one".into());
    old.settle();
    let mut new = Member { instance_id: old.instance_id.clone(), ..old.peer(&cluster) };
    let joined = new.join();
    assert_ne!(new.id, old.id);
    assert_eq!(
        (joined.generation_id, joined.skip_assignment, &joined.leader),
        (old.generation, true, &new.id)
    );
    assert_eq!(new.sync(&[]), old.id.as_bytes());
    assert_eq!(
        (old.heartbeat(), old.commit(1)),
        (Some(Code::FencedInstanceId), Some(Code::FencedInstanceId))
    );

    let by_instance = |id: &'static str| MemberIdentity::default().with_group_instance_id(Some(id.into()));
    let leave = LeaveGroupRequest::default().with_group_id(old.group.clone());
    let left = old.client.call(5, &leave.with_members(vec![by_instance("one"), by_instance("two")]));
    let errors: Vec<_> = left.members.iter().map(|member| error(member.error_code)).collect();
    assert_eq!(errors, [None, Some(Code::UnknownMemberId)]);
    assert_eq!(new.heartbeat(), Some(Code::UnknownMemberId));
}

#[test]
fn member_that_does_not_rejoin_is_dropped_at_the_rebalance_timeout() {
    let cluster = Cluster::shared();
    let mut a = Member::new(&cluster, &new_group(), &cluster.create_topic(1, &[]));
    let mut b = a.peer(&cluster);
    for member in [&mut a, &mut b] {
        member.client.send(3, &member.join_request().with_rebalance_timeout_ms(200));
        assert_eq!(member.joined().members.len(), 1);
    }
    assert_eq!(a.heartbeat(), Some(Code::UnknownMemberId));
}
