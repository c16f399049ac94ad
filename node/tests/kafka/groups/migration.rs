//! A live group's way from the classic protocol to KIP-848 and back.

use bytes::{Buf, BufMut, Bytes};

use super::consumer::{Consumer, describe, listed};
use super::member::{Member, new_group};
use crate::support::*;

/// A classic assignment of version 0 with some of a topic's partitions.
fn assignment(topic: &Topic, partitions: &[i32]) -> Bytes {
    let mut bytes = vec![0, 0, 0, 0, 0, 1];
    bytes.put_u16(topic.name.len() as u16);
    bytes.put_slice(topic.name.as_bytes());
    bytes.put_i32(partitions.len() as i32);
    partitions.iter().for_each(|&partition| bytes.put_i32(partition));
    bytes.put_i32(-1);
    bytes.into()
}

/// Joins a KIP-848 group as an eager classic member does, and gives the partitions that it is assigned.
#[track_caller]
fn rejoin(member: &mut Member) -> Vec<i32> {
    let joined = member.join();
    assert!(joined.leader.is_empty() && joined.members.is_empty(), "the broker assigns");
    let mut bytes = member.sync(&[]);
    bytes.advance(2);
    if bytes.get_i32() == 0 {
        return Vec::new();
    }
    bytes.advance(2 + member.topic.name.len());
    (0..bytes.get_i32()).map(|_| bytes.get_i32()).collect()
}

/// The one member of a classic group, which owns both partitions of its topic.
fn classic_owner(cluster: &Cluster) -> Member {
    let mut member = Member::new(cluster, &new_group(), &cluster.create_topic(2, &[]));
    let id = member.join().member_id;
    let mut sync = member.sync_request(&[&id]);
    sync.assignments[0].assignment = assignment(&member.topic, &[0, 1]);
    assert_eq!(error(member.client.call(5, &sync).error_code), None);
    member
}

#[test]
fn live_group_is_upgraded_and_downgraded_and_keeps_its_offsets() {
    let cluster = Cluster::shared();
    let mut old = classic_owner(&cluster);
    assert_eq!(old.commit(1), None);
    assert_eq!(error(describe(&mut old, 1).error_code), Some(Code::GroupIdNotFound));

    let mut new = Consumer::new(old.peer(&cluster));
    new.join();
    assert_eq!((listed(&mut old).0, new.owned.len()), ("consumer".into(), 0));
    old.await_rebalance();
    assert_eq!((old.commit(2), new.heartbeat(), new.owned.len()), (None, None, 0));
    let kept = rejoin(&mut old);
    new.await_share(1);
    assert_eq!(kept, [1 - new.owned[0]]);
    let group = new.describe();
    let types: Vec<_> = group.members.iter().map(|member| (&member.member_id, member.member_type)).collect();
    assert_eq!((&*group.group_state, types), ("Stable", vec![(&new.member.id, 1), (&old.id, 0)]));

    old.generation += 1;
    assert_eq!([old.heartbeat(), old.commit(3)], [Some(Code::IllegalGeneration); 2]);
    old.generation -= 1;

    new.leave(-1);
    assert_eq!(listed(&mut old).0, "classic");
    old.await_rebalance();
    old.settle();
    assert_eq!((old.heartbeat(), old.committed()), (None, Some(2)));
}

#[test]
fn classic_member_joins_and_leaves_a_kip_848_group() {
    let cluster = Cluster::shared();
    let mut new = Consumer::alone(&cluster, 2);
    let mut old = new.member.peer(&cluster);
    let foreign = old.join_request().with_protocol_type("connect".into());
    assert_eq!(error(old.client.call(3, &foreign).error_code), Some(Code::InconsistentGroupProtocol));

    assert_eq!(rejoin(&mut old), [0; 0]);
    new.settle_on(1);
    old.await_rebalance();
    assert_eq!(rejoin(&mut old), [1 - new.owned[0]]);
    old.leave();
    new.await_share(2);
}

#[test]
fn empty_group_takes_either_protocol() {
    let cluster = Cluster::shared();
    let mut old = Member::alone(&cluster);
    assert_eq!(old.commit(1), None);
    old.leave();
    let mut new = Consumer::new(old.peer(&cluster));
    new.join();
    new.await_share(2);
    new.leave(-1);
    let mut old = old.peer(&cluster);
    old.settle();
    assert_eq!((listed(&mut old), old.committed()), (("classic".into(), "Stable".into()), Some(1)));
}

#[test]
fn group_of_another_protocol_type_is_not_upgraded() {
    let cluster = Cluster::shared();
    let mut worker = Member::new(&cluster, &new_group(), &cluster.create_topic(1, &[]));
    worker.client.send(3, &worker.join_request().with_protocol_type("connect".into()));
    worker.joined();
    let mut new = Consumer::new(worker.peer(&cluster));
    assert_eq!(new.send(&new.join_request()), Some(Code::GroupIdNotFound));
    assert_eq!(listed(&mut worker), ("classic".into(), "CompletingRebalance".into()));
}
