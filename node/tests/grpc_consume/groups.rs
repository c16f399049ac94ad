//! Members coming and going.

use std::collections::BTreeSet;

use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions as Owned;
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, GroupId};
use loglane_proto::v1::consume_request::Request;
use loglane_proto::v1::consume_response::Response;
use loglane_proto::v1::*;

use crate::client::{Scene, Stream, retried, take};
use crate::support::eventually;

/// Reads on to a Lost, and then to the end of the stream.
fn loss(stream: &mut Stream) -> (LossCause, ErrorReason) {
    loop {
        if let Response::Lost(lost) = stream.next() {
            return (lost.cause(), stream.end().unwrap_err().reason());
        }
    }
}

/// The cause goes unheard if the coordinator changes at that moment.
#[track_caller]
fn assert_lost(stream: &mut Stream, cause: LossCause) {
    let (told, reason) = loss(stream);
    assert!([cause, LossCause::Unspecified].contains(&told) && reason == ErrorReason::MemberLost, "{told:?}");
}

#[test]
fn partition_moves_only_after_its_release_and_with_its_final_offset() {
    let scene = Scene::shared(2);
    (0..2).for_each(|partition| scene.write(partition, 0..10));
    let mut first = scene.open(1, Start { manual_commit: true, ..scene.member() });
    first.read(20);
    let mut second = scene.open(2, scene.member());
    assert_eq!(take!(second, Assigned).positions, []);
    let revoke = take!(first, Revoke);
    let (moved, kept) = (revoke.partitions[0].partition, 1 - revoke.partitions[0].partition);
    scene.write(moved, 10..12);
    assert_eq!(first.commit(vec![first.at(moved, 4)]), []);

    first.send(Request::Release(Release {
        partitions: revoke.partitions,
        positions: vec![first.at(moved, 7)],
    }));
    assert_eq!(second.read(5)[&moved], [7, 8, 9, 10, 11]);
    assert!(second.owned[&moved].epoch > first.owned[&moved].epoch);
    assert_eq!(first.commit(vec![first.at(moved, 10), first.at(kept, 10)]), [ErrorReason::NotOwner]);
    assert_eq!((scene.committed(moved), scene.committed(kept)), (7, 10));
    second.leave();
    assert_eq!(first.read(5)[&moved], [7, 8, 9, 10, 11]);
}

#[test]
fn member_that_does_not_release_in_time_is_lost() {
    let scene = Scene::shared(2);
    let mut slow = scene.open(1, Start { revoke_timeout_ms: 500, ..scene.member() });
    slow.await_share(2);
    let mut other = scene.open(2, scene.member());
    assert_lost(&mut slow, LossCause::RevokeTimeout);
    other.await_share(2);
}

#[test]
fn heartbeats_do_not_save_a_member_that_makes_no_progress() {
    let scene = Scene::shared(2);
    let mut busy = scene.open(1, scene.member());
    busy.await_share(2);
    let mut hung = scene.open(2, Start { max_poll_interval_ms: 500, ..scene.member() });
    let revoke = take!(busy, Revoke);
    busy.release(revoke);
    hung.await_share(1);
    // With nothing outstanding the timeout does not run, however long this takes.
    assert_eq!(hung.receive().unwrap(), Some(Response::Keepalive(Keepalive {})));

    let (partition, kept) = (*hung.owned.keys().next().unwrap(), busy.owned.clone());
    scene.write(partition, 0..3);
    hung.send(Request::Heartbeat(Heartbeat {}));
    assert_lost(&mut hung, LossCause::ProcessingTimeout);
    assert_eq!(busy.read(3)[&partition], [0, 1, 2]);
    assert_eq!(busy.owned[&(1 - partition)], kept[&(1 - partition)]);
}

#[test]
fn client_that_stops_its_heartbeats_is_lost() {
    let scene = Scene::shared(1);
    let mut stream = scene.open(1, Start { session_timeout_ms: 500, ..scene.reader(None) });
    stream.send(Request::Heartbeat(Heartbeat {}));
    assert_eq!(loss(&mut stream), (LossCause::SessionTimeout, ErrorReason::MemberLost));
}

#[test]
fn token_resumes_on_any_node_from_what_is_acknowledged_and_fences_the_old_stream() {
    let scene = Scene::shared(1);
    scene.write(0, 0..10);
    let start = Start { manual_commit: true, ..scene.member() };
    let mut first = scene.open(1, start.clone());
    first.read_only(0..10);
    let mut second =
        scene.open(2, Start { acknowledged: vec![first.at(0, 3)], ..first.resuming(start.clone()) });
    assert!(second.started.resumed && second.started.owned[0].epoch == first.owned[&0].epoch);
    second.read_only(3..10);
    let fenced = first.end().unwrap_err();
    assert!(fenced.reason() == ErrorReason::StreamReplaced && !fenced.retriable);

    second.ack(0, 6);
    second.hang_up();
    scene.open(3, second.resuming(start)).read_only(6..10);
    assert_eq!(scene.committed(0), -1);
}

#[test]
fn instance_id_passes_to_a_new_process_without_a_rebalance() {
    let scene = Scene::shared(2);
    let mut other = scene.open(1, scene.member());
    other.await_share(2);
    let start = Start { instance_id: "one".into(), ..scene.member() };
    let mut old = scene.open(2, start.clone());
    let revoke = take!(other, Revoke);
    other.release(revoke);
    old.await_share(1);

    let mut new = scene.open(3, start.clone());
    new.await_share(1);
    assert!(new.owned.keys().eq(old.owned.keys()));
    assert_eq!(loss(&mut old), (LossCause::Replaced, ErrorReason::InstanceFenced));
    new.leave();
    let mut restarted = scene.open(1, start);
    restarted.await_share(1);
    restarted.send(Request::Leave(Leave { permanently: true }));
    // Had the other member heard anything before this, it would be read here.
    assert_eq!(take!(other, Assigned).positions.len(), 1);
    restarted.end().unwrap();
}

#[test]
fn subscription_follows_a_pattern_and_can_be_changed_and_dropped() {
    let (scene, other) = (Scene::shared(1), Scene::shared(1));
    let subscription = Subscription { pattern: format!("{}-.*", scene.name), ..Subscription::default() };
    let mut stream =
        scene.open(1, Start { source: Some(start::Source::Subscription(subscription)), ..scene.member() });
    assert_eq!(take!(stream, Assigned).positions, []);
    let late = format!("{}-late", scene.name);
    scene.cluster.create(crate::support::new_topic(&late, 1, &[]));
    assert_eq!(take!(stream, Assigned).positions[0].topic, late);

    other.write(0, 0..4);
    stream.send(Request::Subscribe(other.subscription()));
    let revoke = take!(stream, Revoke);
    stream.release(revoke);
    stream.read_only(0..4);
    stream.ack(0, 4);
    stream.send(Request::Subscribe(Subscription::default()));
    let revoke = take!(stream, Revoke);
    stream.release(revoke);
    stream.commit(Vec::new());
    assert_eq!(Scene { group: scene.group.clone(), ..other }.committed(0), 4);
}

#[test]
fn custom_assignor_plans_for_the_group_and_a_wrong_plan_is_refused() {
    let scene = Scene::shared(3);
    let start = |data: &'static str| {
        let subscription =
            Subscription { custom_assignor: "mine".into(), user_data: data.into(), ..scene.subscription() };
        Start { source: Some(start::Source::Subscription(subscription)), ..scene.member() }
    };
    let answer = |stream: &mut Stream, partitions: &[i32]| loop {
        if let Response::PlanRequest(request) = stream.next() {
            assert_eq!((request.topics[0].partition_count, &*request.members[0].user_data), (3, &b"big"[..]));
            let members = vec![PlannedMember {
                member_id: request.members[0].member_id.clone(),
                partitions: scene.partitions(partitions),
            }];
            return stream.send(Request::Plan(Plan { group_epoch: request.group_epoch, members }));
        }
    };
    let mut careless = scene.open(1, start("big"));
    answer(&mut careless, &[0, 1]);
    // A plan that is sent again after an election finds its author gone.
    let error = careless.end().unwrap_err();
    assert!(error.message.contains("partition 2") || error.reason() == ErrorReason::MemberLost, "{error}");

    let mut careful = scene.open(2, start("big"));
    answer(&mut careful, &[2, 0, 1]);
    careful.await_share(3);
}

#[test]
fn kafka_member_and_stream_split_a_topic() {
    let scene = Scene::shared(4);
    let mut stream = scene.open(1, scene.member());
    stream.await_share(4);
    let (mut epoch, mut owned) = (0, Vec::new());
    let mut beat = || {
        let report = Owned::default().with_topic_id(scene.topic.id).with_partitions(owned.clone());
        let request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(GroupId(scene.group.clone().into()))
            .with_member_id("kafka".into())
            .with_member_epoch(epoch)
            .with_rebalance_timeout_ms(300_000)
            .with_subscribed_topic_names(Some(vec![scene.topic.name.clone()]))
            .with_topic_partitions(Some(if owned.is_empty() { Vec::new() } else { vec![report] }));
        let answer = scene.cluster.client(scene.coordinator()).call(1, &request);
        let assignment = answer.assignment.filter(|_| answer.error_code == 0)?;
        epoch = answer.member_epoch;
        owned = assignment.topic_partitions.into_iter().flat_map(|it| it.partitions).collect();
        Some(owned.clone())
    };
    assert_eq!(eventually("it has joined", &mut beat), [0; 0]);
    let revoke = take!(stream, Revoke);
    stream.release(revoke);
    let theirs = eventually("it has its share", || beat().filter(|it| it.len() == 2));
    assert_eq!(BTreeSet::from_iter(theirs.iter().chain(stream.owned.keys())).len(), 4);
}

#[test]
fn operators_seek_and_eviction_reach_a_member() {
    let scene = Scene::shared(1);
    scene.write(0, 0..10);
    let (mut stream, mut admin) = (scene.open(1, scene.member()), scene.admin());
    stream.read_only(0..10);
    let to = Some(Place { place: Some(place::Place::Offset(6)) });
    let seek = SeekGroupRequest { group: scene.group.clone(), to, ..SeekGroupRequest::default() };
    retried(async || admin.seek_group(seek.clone()).await).unwrap();
    assert_lost(&mut stream, LossCause::GroupSeek);

    let mut stream =
        scene.open(2, Start { acknowledged: vec![stream.at(0, 10)], ..stream.resuming(scene.member()) });
    assert!(!stream.started.resumed);
    stream.read_only(6..10);
    let evict = EvictMemberRequest { group: scene.group.clone(), member: stream.started.member_id.clone() };
    // A repeat finds the member gone.
    retried(async || admin.evict_member(evict.clone()).await).ok();
    assert_lost(&mut stream, LossCause::Evicted);
}
