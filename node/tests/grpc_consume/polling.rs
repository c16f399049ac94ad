//! The unary calls, each sent to another node as behind a round-robin proxy.

use std::collections::BTreeMap;

use loglane_proto::v1::seek_target::Target;
use loglane_proto::v1::*;

use crate::client::{Scene, reasons, retried, stub, take};
use crate::support::eventually;

struct Script<'a> {
    scene: &'a Scene,
    start: Start,
    calls: i32,
}

impl Script<'_> {
    fn call(&mut self, seek: Option<Seek>, leave: Option<Leave>) -> PollResponse {
        self.calls += 1;
        let mut stub = stub(&self.scene.cluster, self.calls % 3 + 1);
        let request = PollRequest { start: Some(self.start.clone()), seek, leave, only_key: None };
        let answer = retried(async || stub.poll(request.clone()).await).unwrap();
        self.start.resume_token = answer.resume_token.clone();
        answer
    }

    fn poll(&mut self) -> PollResponse {
        eventually("records come", || Some(self.call(None, None)).filter(|it| !it.partitions.is_empty()))
    }
}

fn offsets(answer: &PollResponse) -> Vec<i64> {
    answer.partitions.iter().flat_map(|it| &it.records).map(|it| it.offset).collect()
}

#[test]
fn polls_go_on_from_what_is_acknowledged_whichever_node_they_reach() {
    let scene = Scene::shared(3);
    (0..3).for_each(|partition| scene.write(partition, 0..10));
    for start in [scene.member(), scene.reader(None)] {
        let mut script = Script { scene: &scene, start: Start { max_poll_records: 4, ..start }, calls: 0 };
        let mut read = BTreeMap::<_, Vec<_>>::new();
        while read.values().map(Vec::len).sum::<usize>() < 30 {
            // This answer is lost.
            script.poll();
            let answer = script.poll();
            assert_eq!(answer.resumed, !script.start.group.is_empty());
            for it in answer.partitions {
                read.entry(it.next.unwrap().partition)
                    .or_default()
                    .extend(it.records.iter().map(|it| it.offset));
            }
            script.start.acknowledged = answer.next;
        }
        assert_eq!(read, BTreeMap::from_iter((0..3).map(|it| (it, Vec::from_iter(0..10)))));
        assert_eq!(script.call(None, Some(Leave::default())).partitions, []);
    }
    assert_eq!([0, 1, 2].map(|it| scene.committed(it)), [10; 3]);
}

#[test]
fn script_commits_seeks_and_gives_partitions_up_between_polls() {
    let scene = Scene::shared(2);
    scene.write(0, 0..10);
    let start = Start { manual_commit: true, fetch_max_wait_ms: 50, ..scene.member() };
    let mut script = Script { scene: &scene, start, calls: 0 };
    let answer = script.poll();
    let mut stub = stub(&scene.cluster, 2);
    let mut commit = |resume_token: &str| {
        let positions = answer.next[..1].to_vec();
        let request =
            CommitRequest { group: scene.group.clone(), resume_token: resume_token.into(), positions };
        retried(async || stub.commit(request.clone()).await).map(|it| reasons(&it.refused))
    };
    assert_eq!(commit(""), Ok(vec![ErrorReason::GroupNotEmpty]));
    assert_eq!(commit("nobody").unwrap_err().reason(), ErrorReason::MemberLost);
    assert_eq!((commit(&answer.resume_token), scene.committed(0)), (Ok(vec![]), 10));

    let to = Some(SeekTarget { target: Some(Target::Offset(8)) });
    script.call(Some(Seek { id: 0, partitions: scene.partitions(&[0]), to }), None);
    assert_eq!(offsets(&script.poll()), [8, 9]);

    let mut stream = scene.open(1, scene.member());
    assert_eq!(take!(stream, Assigned).positions, []);
    assert_eq!(script.call(None, None).next.len(), 1);
    stream.await_share(1);
}
