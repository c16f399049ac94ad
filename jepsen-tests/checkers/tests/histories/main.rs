//! Each checker on small made-up histories: one that is clean, and the least change that breaks it.

mod transactions;

use std::time::Duration;

use loglane_checkers::{Action, Breakdown, Edn, Fault, History, Kind, Op, Outcome, Record, Row, check};

const RECOVERY: Duration = Duration::from_secs(10);

/// A history of one partition, whose ops follow one another unless `during` says otherwise.
#[derive(Clone)]
struct Story(History);

fn story() -> Story {
    let mut history = History::default();
    history.add_partition("t", 0);
    Story(history)
}

impl Story {
    fn op(mut self, action: Action) -> Self {
        let start = self.0.ops.last().map_or(Duration::ZERO, |op| op.end) + Duration::from_millis(1);
        let end = start + Duration::from_millis(1);
        self.0.ops.push(Op { process: 0, start, end, action, outcome: Outcome::Ok });
        self
    }

    fn amend(mut self, change: impl FnOnce(&mut Op)) -> Self {
        change(self.0.ops.last_mut().unwrap());
        self
    }

    fn by(self, process: u32) -> Self {
        self.amend(|op| op.process = process)
    }

    fn during(self, start: u64, end: u64) -> Self {
        self.amend(|op| (op.start, op.end) = (Duration::from_secs(start), Duration::from_secs(end)))
    }

    fn refused(self) -> Self {
        self.amend(|op| op.outcome = Outcome::Failed("no".into()))
    }

    fn timed_out(self) -> Self {
        self.amend(|op| op.outcome = Outcome::Unknown("\"late\"".into()))
    }

    fn send(self, offset: i64, value: u64) -> Self {
        self.op(Action::Send { key: 0, value, row: None, offset: Some(offset), transaction: None })
    }

    fn put(self, offset: i64, value: u64, id: u32) -> Self {
        self.op(Action::Send {
            key: 0,
            value,
            row: Some(Row { id, tombstone: false }),
            offset: Some(offset),
            transaction: None,
        })
    }

    fn erase(self, offset: i64, value: u64, id: u32) -> Self {
        self.op(Action::Send {
            key: 0,
            value,
            row: Some(Row { id, tombstone: true }),
            offset: Some(offset),
            transaction: None,
        })
    }

    fn poll(self, records: &[Record]) -> Self {
        self.op(Action::Poll { key: 0, records: records.to_vec() })
    }

    fn scan(self, node: i32, records: &[Record]) -> Self {
        self.op(Action::Scan { key: 0, node, records: records.to_vec() })
    }

    fn seek(self, from: i64) -> Self {
        self.op(Action::Assign { key: 0, from: Some(from), group: None, epoch: None })
    }

    fn own(self, epoch: i64) -> Self {
        self.op(Action::Assign { key: 0, from: None, group: Some("g".into()), epoch: Some(epoch) })
    }

    fn commit(self, offset: i64) -> Self {
        self.op(Action::Commit { group: "g".into(), key: 0, offset, epoch: None })
    }

    fn commit_in(self, epoch: i64) -> Self {
        self.op(Action::Commit { group: "g".into(), key: 0, offset: 1, epoch: Some(epoch) })
    }

    fn committed(self, offset: impl Into<Option<i64>>) -> Self {
        self.op(Action::Committed { group: "g".into(), key: 0, offset: offset.into() })
    }

    fn create(self, partitions: i32) -> Self {
        self.op(Action::CreateTopic { topic: "t".into(), partitions })
    }

    fn grow(self, partitions: i32) -> Self {
        self.op(Action::GrowTopic { topic: "t".into(), partitions })
    }

    fn delete(self) -> Self {
        self.op(Action::DeleteTopic { topic: "t".into() })
    }

    fn list(self, partitions: impl Into<Option<i32>>) -> Self {
        let topics = partitions.into().map(|count| ("t".to_owned(), count)).into_iter().collect();
        self.op(Action::ListTopics { node: 1, topics })
    }

    fn fault(mut self, start: u64, end: u64, excuses_outage: bool) -> Self {
        let during = Duration::from_secs(start)..Duration::from_secs(end);
        self.0.faults.push(Fault { name: "kill".into(), detail: "node 1".into(), during, excuses_outage });
        self
    }

    #[track_caller]
    fn shows_all(&self, expected: &[(Kind, &[usize])]) {
        let found = check(&self.0, RECOVERY);
        assert_eq!(
            found.iter().map(|anomaly| (anomaly.kind, &anomaly.evidence[..])).collect::<Vec<_>>(),
            expected
        );
    }

    #[track_caller]
    fn shows(&self, kind: Kind, evidence: &[usize]) {
        self.shows_all(&[(kind, evidence)]);
    }

    #[track_caller]
    fn is_clean(&self) {
        self.shows_all(&[]);
    }
}

const THREE: [Record; 3] = [(0, 10), (1, 11), (2, 12)];

fn three() -> Story {
    story().send(0, 10).send(1, 11).send(2, 12)
}

#[test]
fn acknowledged_writes_must_last() {
    three().scan(1, &THREE).is_clean();
    three().scan(1, &[(0, 10), (2, 12)]).shows(Kind::LostWrite, &[1, 3]);
    three().scan(1, &THREE[..2]).shows(Kind::UnseenWrite, &[2, 3]);
    three().poll(&THREE[..2]).shows(Kind::UnseenWrite, &[2]);
    story()
        .op(Action::Send { key: 0, value: 1, row: None, offset: None, transaction: None })
        .scan(1, &[])
        .shows(Kind::UnseenWrite, &[0, 1]);
}

#[test]
fn an_unknown_write_may_go_either_way_until_it_is_read() {
    three().timed_out().scan(1, &THREE).is_clean();
    three().timed_out().scan(1, &THREE[..2]).is_clean();
    three().timed_out().poll(&THREE).scan(1, &THREE[..2]).shows(Kind::LostWrite, &[3, 4]);
}

#[test]
fn values_and_offsets_pair_up() {
    story().send(0, 10).poll(&[(0, 10), (1, 10)]).shows(Kind::Duplicate, &[0, 1]);
    let overwritten = story().send(0, 10).send(0, 11).scan(1, &[(0, 11)]);
    overwritten.shows_all(&[(Kind::LostWrite, &[0, 2]), (Kind::ConflictingOffset, &[0, 1])]);
}

#[test]
fn only_what_may_have_been_written_is_read() {
    three().refused().scan(1, &THREE[..2]).is_clean();
    three().refused().scan(1, &THREE).shows(Kind::FailedWriteRead, &[2, 3]);
    story().poll(&[(0, 99)]).shows(Kind::Phantom, &[0]);
}

#[test]
fn sends_keep_their_order() {
    let swapped = [(0, 11), (1, 10)];
    let pipelined = || story().send(1, 10).during(1, 5).send(0, 11).during(2, 5);
    pipelined().scan(1, &swapped).shows(Kind::ReorderedSend, &[0, 1]);
    pipelined().by(1).scan(1, &swapped).is_clean();
    story().send(1, 10).send(0, 11).by(1).scan(1, &swapped).shows(Kind::ReorderedSend, &[0, 1]);
    story().send(1, 10).timed_out().send(0, 11).scan(1, &swapped).is_clean();
}

#[test]
fn polls_neither_skip_nor_go_back() {
    let read = || three().scan(1, &THREE);
    read().poll(&THREE[..1]).poll(&THREE[1..]).seek(1).poll(&THREE[1..]).is_clean();
    read().poll(&THREE[..1]).poll(&THREE[2..]).shows(Kind::SkippedPoll, &[1, 4, 5]);
    read().seek(0).poll(&THREE[1..]).shows(Kind::SkippedPoll, &[0, 4, 5]);
    read().poll(&THREE).poll(&THREE[2..]).shows(Kind::BackwardPoll, &[4, 5]);
}

#[test]
fn a_group_may_repeat_but_not_skip_at_a_handover() {
    let handed_over = || three().scan(1, &THREE).own(1).poll(&THREE[..1]).own(2).by(1);
    handed_over().poll(&THREE).by(1).is_clean();
    handed_over().poll(&THREE[2..]).by(1).shows(Kind::SkippedPoll, &[1, 7]);
}

#[test]
fn compaction_keeps_each_rows_latest_value() {
    let written = || story().put(0, 10, 1).put(1, 11, 2).put(2, 12, 1);
    written().seek(0).poll(&THREE[1..]).scan(1, &THREE).scan(2, &THREE[1..]).is_clean();
    written().scan(1, &[(0, 10), (2, 12)]).shows(Kind::LostWrite, &[1, 3]);
    written().erase(3, 13, 2).timed_out().scan(1, &THREE[2..]).is_clean();
    written().put(3, 13, 2).timed_out().scan(1, &THREE[2..]).shows(Kind::LostWrite, &[1, 4]);
}

#[test]
fn a_deleted_row_never_returns() {
    let written = || story().put(0, 10, 1).erase(1, 11, 1).put(2, 12, 2);
    written().scan(1, &THREE).scan(2, &THREE[1..]).scan(3, &THREE[2..]).is_clean();
    written().scan(1, &[(0, 10), (2, 12)]).shows(Kind::Resurrected, &[1, 3]);
}

#[test]
fn trimmed_and_deleted_records_are_not_lost() {
    let trimmed = || three().op(Action::Trim { key: 0, below: 2 });
    trimmed().timed_out().scan(1, &THREE).scan(2, &THREE[2..]).is_clean();
    trimmed().scan(1, &THREE).shows(Kind::Resurrected, &[3, 4]);
    three().delete().timed_out().is_clean();
    story().send(0, 10).delete().refused().shows(Kind::UnseenWrite, &[0]);
}

#[test]
fn replicas_end_identical() {
    three().scan(1, &THREE).scan(2, &THREE).is_clean();
    three().scan(1, &THREE).scan(2, &THREE[..2]).shows(Kind::DivergentReplicas, &[3, 4]);
}

#[test]
fn committed_offsets_are_linearizable() {
    story().committed(None).commit(5).committed(5).commit(3).committed(3).is_clean();
    story().commit(1).commit(2).committed(1).shows(Kind::StaleCommit, &[0, 1, 2]);
    story().commit(1).committed(None).shows(Kind::StaleCommit, &[0, 1]);
    story().commit(1).refused().committed(1).shows(Kind::StaleCommit, &[0, 1]);
    story().committed(1).commit(1).shows(Kind::StaleCommit, &[0, 1]);
    story().commit(1).commit(2).commit(1).committed(1).is_clean();
}

#[test]
fn an_unknown_commit_takes_effect_at_most_once() {
    let late = || story().commit(1).timed_out().commit(2).committed(2).committed(1);
    late().is_clean();
    late().committed(2).shows(Kind::StaleCommit, &[1, 3, 4]);
}

/// Whether some order of the remaining ops explains every read, by trying them all.
fn can_be_ordered(ops: &[&Op], current: Option<i64>) -> bool {
    ops.iter().all(|op| !op.is_ok())
        || (0..ops.len()).any(|next| {
            let rest = [&ops[..next], &ops[next + 1..]].concat();
            rest.iter().all(|other| !other.is_ok() || other.end >= ops[next].start)
                && match ops[next].action {
                    Action::Commit { offset, .. } => can_be_ordered(&rest, Some(offset)),
                    Action::Committed { offset, .. } => offset == current && can_be_ordered(&rest, current),
                    _ => unreachable!(),
                }
        })
}

#[test]
fn the_commit_checker_agrees_with_exhaustive_search() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut verdicts = [0, 0];
    for _ in 0..5000 {
        let mut made = story();
        for step in 0..6 {
            made = match step {
                0..3 if random.u8(..4) == 0 => made.commit(step).timed_out(),
                0..3 => made.commit(step),
                _ => made.committed(Some(random.i64(-1..3)).filter(|offset| *offset >= 0)),
            };
            let start = random.u64(..6);
            made = made.during(start, start + random.u64(..4));
        }
        let linearizable = can_be_ordered(&made.0.ops.iter().collect::<Vec<_>>(), None);
        assert_eq!(check(&made.0, RECOVERY).is_empty(), linearizable, "{:#?}", made.0.ops);
        verdicts[usize::from(linearizable)] += 1;
    }
    assert!(verdicts.iter().all(|&count| count > 200), "{verdicts:?}");
}

#[test]
fn a_partition_has_one_owner_in_an_epoch() {
    story().own(1).own(1).own(2).by(1).is_clean();
    story().own(1).own(1).by(1).shows(Kind::TwoOwners, &[0, 1]);
}

#[test]
fn a_fenced_member_never_commits() {
    let replaced = || story().own(1).own(2).by(1).during(2, 3).commit_in(1);
    replaced().shows(Kind::FencedCommit, &[1, 2]);
    replaced().refused().is_clean();
    replaced().during(1, 4).is_clean();
    story().own(1).own(2).commit_in(1).is_clean();
}

#[test]
fn topics_end_as_they_were_left() {
    story().create(1).grow(3).timed_out().list(1).list(3).is_clean();
    story().create(1).timed_out().create(1).delete().list(None).list(1).is_clean();
    story().create(1).list(None).shows(Kind::WrongTopic, &[0, 1]);
    story().create(1).grow(3).list(1).shows(Kind::WrongTopic, &[1, 2]);
    story().create(1).grow(3).refused().list(3).shows(Kind::WrongTopic, &[0, 2]);
    story().create(1).delete().list(1).shows(Kind::WrongTopic, &[1, 2]);
    story().create(1).refused().list(1).shows(Kind::WrongTopic, &[1]);
}

#[test]
fn service_returns_once_a_majority_can_talk() {
    let slow = || story().send(0, 10).during(1, 30).scan(1, &THREE[..1]);
    slow().fault(0, 25, true).is_clean();
    slow().fault(0, 25, false).shows(Kind::Unavailable, &[0]);
    slow().fault(0, 12, true).fault(5, 15, true).shows(Kind::Unavailable, &[0]);

    let retried =
        (0..12).fold(story(), |story, second| story.commit(1).timed_out().during(second, second + 1));
    retried.shows(Kind::Unavailable, &[0]);
    story().commit(1).timed_out().during(0, 1).commit(2).during(30, 31).is_clean();
}

#[test]
fn a_breakdown_is_an_anomaly() {
    let mut broken = story();
    broken.0.breakdowns.push(Breakdown { at: Duration::ZERO, what: "node 1 panicked".into() });
    broken.shows(Kind::Breakdown, &[]);
}

#[test]
fn edn_gives_each_pipelined_send_a_process() {
    let told =
        story().send(0, 10).during(1, 3).send(1, 11).timed_out().during(2, 4).poll(&THREE[..2]).during(5, 6);
    let expected = r#"{:index 0, :time 1000000000, :type :invoke, :process 0, :f :send, :value [[:send 0 10]]}
{:index 1, :time 2000000000, :type :invoke, :process 1, :f :send, :value [[:send 0 11]]}
{:index 2, :time 3000000000, :type :ok, :process 0, :f :send, :value [[:send 0 [0 10]]]}
{:index 3, :time 4000000000, :type :info, :process 1, :f :send, :value [[:send 0 11]], :error "\"late\""}
{:index 4, :time 5000000000, :type :invoke, :process 0, :f :poll, :value [[:poll]]}
{:index 5, :time 6000000000, :type :ok, :process 0, :f :poll, :value [[:poll {0 [[0 10] [1 11]]}]]}
"#;
    assert_eq!(Edn(&told.0).to_string(), expected);
}
