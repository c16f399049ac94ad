//! Requests that are wrong end their stream, and the status names the field.

use loglane_proto::v1::consume_request::Request;
use loglane_proto::v1::seek_target::Target;
use loglane_proto::v1::*;

use crate::client::{Scene, Stream};

#[track_caller]
fn assert_invalid(mut stream: Stream, request: Request, field: &str) {
    stream.send(request);
    let error = stream.end().unwrap_err();
    assert_eq!((error.reason(), &*error.field), (ErrorReason::InvalidArgument, field), "{error}");
}

#[test]
fn wrong_start_names_its_field() {
    let scene = Scene::shared(1);
    let subscribed = |it| Start { source: Some(start::Source::Subscription(it)), ..scene.member() };
    for (start, field) in [
        (Start { source: None, ..scene.member() }, "subscription"),
        (Start { group: String::new(), ..scene.member() }, "group"),
        (Start { group: "g".repeat(256), ..scene.member() }, "group"),
        (Start { instance_id: " ".into(), ..scene.member() }, "instance_id"),
        (Start { session_timeout_ms: 1000, ..scene.member() }, "session_timeout_ms"),
        (Start { fetch_min_bytes: u32::MAX, ..scene.member() }, "fetch_min_bytes"),
        (Start { max_message_bytes: 1, ..scene.member() }, "max_message_bytes"),
        (Start { reset_policy: 9, ..scene.member() }, "reset_policy"),
        (
            Start { manual_commit: true, auto_commit_interval_ms: 1, ..scene.member() },
            "auto_commit_interval_ms",
        ),
        (Start { acknowledged: vec![Position::default()], ..scene.member() }, "acknowledged[0].topic"),
        (Start { instance_id: "i".into(), ..scene.reader(None) }, "instance_id"),
        (scene.reader(Some(Target::Offset(-1))), "assignment.topics[0].from"),
        (
            subscribed(Subscription { topics: vec!["a b".into()], ..Default::default() }),
            "subscription.topics[0]",
        ),
        (subscribed(Subscription { pattern: "(".into(), ..Default::default() }), "subscription.pattern"),
        (subscribed(Subscription { assignor: "best".into(), ..Default::default() }), "subscription.assignor"),
    ] {
        assert_invalid(Stream::unopened(&scene.cluster, 1), Request::Start(start), field);
    }
    assert_invalid(Stream::unopened(&scene.cluster, 1), Request::Ack(Ack::default()), "start");

    let mut stream = Stream::unopened(&scene.cluster, 1);
    stream.send(Request::Start(Scene { name: "absent".into(), ..Scene::shared(1) }.reader(None)));
    assert_eq!(stream.end().unwrap_err().reason(), ErrorReason::UnknownTopic);
}

#[test]
fn wrong_request_on_a_stream_names_its_field() {
    let scene = Scene::shared(1);
    let negative = Position { topic: scene.name.clone(), offset: -1, ..Position::default() };
    for (request, field) in [
        (Request::Start(scene.member()), "start"),
        (Request::Ack(Ack { positions: vec![negative] }), "ack.positions[0].offset"),
        (Request::Seek(Seek::default()), "seek.to"),
        (Request::Pause(Pause { partitions: scene.partitions(&[-1]) }), "pause.partitions[0].partitions"),
        (Request::Commit(Commit::default()), "commit"),
        (Request::Subscribe(scene.subscription()), "subscribe"),
        (Request::Plan(Plan::default()), "plan"),
    ] {
        assert_invalid(scene.open(2, scene.reader(None)), request, field);
    }
    assert_invalid(scene.open(2, scene.member()), Request::Assign(Assignment::default()), "assign");
}
