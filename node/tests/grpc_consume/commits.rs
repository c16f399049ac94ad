//! What is committed, and when.

use kafka_protocol::messages::GroupId;
use loglane_proto::v1::seek_target::Target;
use loglane_proto::v1::*;

use crate::client::{Scene, reasons, retried, stub, take};
use crate::support::eventually;
use crate::transactor::{Protocol, Transactor};

#[test]
fn automatic_commits_cover_what_is_acknowledged_and_no_more() {
    let scene = Scene::shared(1);
    scene.write(0, 0..10);
    let mut stream = scene.open(1, Start { auto_commit_interval_ms: 10, ..scene.member() });
    stream.read_only(0..10);
    stream.ack(0, 4);
    eventually("the acknowledgement is committed", || (scene.committed(0) == 4).then_some(()));
    stream.ack(0, 6);
    stream.leave();
    assert_eq!(scene.committed(0), 6);
    scene.open(2, scene.member()).read_only(6..10);
}

#[test]
fn consumer_starts_from_the_offset_of_a_transaction_that_was_open_when_it_came() {
    for is_member in [true, false] {
        let scene = Scene::shared(1);
        scene.write(0, 0..10);
        let mut producer = Transactor::start(&scene.cluster, Protocol::New);
        producer.send_offset(&scene.cluster, &GroupId(scene.group.clone().into()), &scene.topic, 7);
        let start = if is_member {
            scene.member()
        } else {
            Start { group: scene.group.clone(), ..scene.reader(None) }
        };
        let mut stream = scene.open(1, start);
        producer.commit(&scene.cluster);
        stream.read_only(7..10);
    }
}

#[test]
fn manual_mode_commits_only_on_request() {
    let scene = Scene::shared(1);
    scene.write(0, 0..10);
    let mut stream = scene.open(1, Start { manual_commit: true, ..scene.member() });
    stream.read_only(0..10);
    assert_eq!((stream.commit(Vec::new()), scene.committed(0)), (vec![], -1));
    stream.ack(0, 3);
    assert_eq!((stream.commit(Vec::new()), scene.committed(0)), (vec![], 3));
    stream.ack(0, 10);
    stream.leave();
    assert_eq!(scene.committed(0), 3);
}

#[test]
fn late_commit_neither_rewinds_nor_undoes_a_seek() {
    let scene = Scene::shared(1);
    scene.write(0, 0..10);
    let mut stream = scene.open(2, Start { manual_commit: true, ..scene.member() });
    stream.read_only(0..10);
    let [early, late] = [stream.at(0, 5), stream.at(0, 9)];
    assert_eq!(stream.commit(vec![late.clone()]), []);
    assert_eq!((stream.commit(vec![early]), scene.committed(0)), (vec![], 9));

    stream.seek(Target::Offset(2));
    assert_eq!(stream.commit(vec![late.clone()]), [ErrorReason::NotOwner]);
    let mut stub = stub(&scene.cluster, 3);
    let mut beside = |position| {
        let resume_token = stream.started.resume_token.clone();
        let request = CommitRequest { group: scene.group.clone(), resume_token, positions: vec![position] };
        reasons(&retried(async || stub.commit(request.clone()).await).unwrap().refused)
    };
    assert_eq!((beside(late), scene.committed(0)), (vec![ErrorReason::NotOwner], 2));
    assert_eq!((beside(stream.at(0, 3)), scene.committed(0)), (vec![], 3));
    stream.read_only(2..10);
}

#[test]
fn first_latest_position_is_stored_before_it_is_announced() {
    let scene = Scene::shared(1);
    scene.write(0, 0..5);
    let start =
        Start { reset_policy: ResetPolicy::Unspecified.into(), manual_commit: true, ..scene.member() };
    let mut stream = scene.open(1, start.clone());
    assert_eq!((take!(stream, Assigned).positions[0].offset, scene.committed(0)), (5, 5));
    stream.leave();
    scene.write(0, 5..7);
    scene.open(2, start).read_only(5..7);
}

#[test]
fn reader_with_an_assignment_keeps_offsets_in_a_group_without_members() {
    let scene = Scene::shared(1);
    scene.write(0, 0..10);
    let start = Start { group: scene.group.clone(), auto_commit_interval_ms: 50, ..scene.reader(None) };
    let mut reader = scene.open(1, start.clone());
    reader.read_only(0..10);
    reader.ack(0, 8);
    reader.leave();

    let mut reader = scene.open(2, start);
    reader.read_only(8..10);
    let stale = reader.at(0, 10);
    reader.seek(Target::Offset(1));
    assert_eq!(reader.commit(vec![stale]), [ErrorReason::NotOwner]);
    assert_eq!((reader.commit(vec![reader.at(0, 3)]), scene.committed(0)), (vec![], 3));
    assert_eq!((reader.commit(vec![reader.at(0, 2)]), scene.committed(0)), (vec![], 3));

    let mut member = scene.open(3, scene.member());
    member.read_only(3..10);
    reader.ack(0, 5);
    assert_eq!(reader.end().unwrap_err().reason(), ErrorReason::GroupNotEmpty);
}
