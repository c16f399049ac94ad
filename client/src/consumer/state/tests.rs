//! Races that a real cluster shows only by chance.

use loglane_proto::v1::consume_response::Response;
use loglane_records::{BatchBuilder, Compression};

use super::*;
use crate::Position;

const SESSION: Duration = Duration::from_secs(45);

fn partition() -> TopicPartition {
    TopicPartition::new("t", 0)
}

fn at(offset: i64, epoch: i64) -> v1::Position {
    Claim { partition: partition(), epoch, offset }.to_position()
}

fn claim() -> Vec<v1::Claim> {
    vec![v1::Claim { topic: "t".into(), partition: 0, epoch: 1 }]
}

fn batch(records: usize) -> Bytes {
    let mut builder = BatchBuilder::new();
    (0..records).for_each(|_| _ = builder.push(0, None, Some(b"value")));
    builder.finish_compressed(Compression::None)
}

impl State {
    /// A member that owns the partition in epoch 1, and has been sent offsets 0 to 9.
    fn member(acks_itself: bool) -> Self {
        let start = v1::Start {
            group: "g".into(),
            source: Some(Source::Subscription(<_>::default())),
            ..<_>::default()
        };
        let mut state = Self::new(start, acks_itself, Duration::from_secs(30), Box::new(drop));
        state.reconnect(false);
        state.hear(Response::Assigned(v1::Assigned { positions: vec![at(0, 1)] }));
        assert!(matches!(state.change(), Event::Assigned(_)));
        state.deliver(vec![batch(10)], at(10, 1));
        state
    }

    fn hear(&mut self, response: Response) {
        self.receive(response, Instant::now());
    }

    fn reconnect(&mut self, resumed: bool) -> v1::Start {
        let (start, session_timeout_ms) = (self.open(), SESSION.as_millis() as u32);
        self.hear(Response::Started(v1::Started {
            resumed,
            owned: claim(),
            session_timeout_ms,
            ..<_>::default()
        }));
        start
    }

    fn deliver(&mut self, batches: Vec<Bytes>, next: v1::Position) {
        let partitions = vec![v1::PartitionRecords { next: Some(next), batches, ..<_>::default() }];
        self.hear(Response::Records(v1::Records { partitions }));
    }

    fn take(&mut self, limit: usize) -> Vec<Record> {
        let mut records = Vec::new();
        let polled = self.poll(Waker::noop(), &mut records, limit);
        assert!(matches!(polled, Poll::Pending | Poll::Ready(Ok(None))), "{polled:?}");
        records
    }

    fn offsets(&mut self, limit: usize) -> Vec<i64> {
        self.take(limit).iter().map(Record::offset).collect()
    }

    fn change(&mut self) -> Event {
        match self.poll(Waker::noop(), &mut Vec::new(), 1) {
            Poll::Ready(Ok(Some(change))) => change,
            other => panic!("{other:?}"),
        }
    }

    fn acknowledged(&self) -> i64 {
        self.owned[&partition()].acknowledged()
    }
}

#[test]
fn a_record_is_processed_only_when_the_application_comes_back() {
    let mut state = State::member(true);
    assert_eq!((state.offsets(3), state.acknowledged()), (vec![0, 1, 2], 0));
    state.take(3);
    assert_eq!(state.requests().0, [Request::Ack(v1::Ack { positions: vec![at(3, 1)] })]);
}

#[test]
fn a_gap_is_acknowledged_only_with_the_records_before_it() {
    let mut state = State::member(false);
    state.deliver(Vec::new(), at(20, 1));
    let records = state.take(100);
    state.ack(&records[8]);
    assert_eq!(state.acknowledged(), 9);
    state.ack(&records[9]);
    assert_eq!(state.acknowledged(), 20);
}

#[test]
fn a_resumed_stream_neither_repeats_nor_skips() {
    let mut state = State::member(true);
    state.take(3);
    state.take(3);
    assert_eq!(state.reconnect(true).acknowledged, [at(3, 1)]);
    state.hear(Response::Assigned(v1::Assigned { positions: vec![at(3, 1)] }));
    state.deliver(vec![batch(10)], at(10, 1));
    assert_eq!(state.offsets(100), [6, 7, 8, 9]);
}

#[test]
fn a_release_that_went_down_with_its_stream_is_sent_again() {
    let mut state = State::member(true);
    state.take(4);
    state.hear(Response::Revoke(v1::Revoke { partitions: claim(), timeout_ms: 1 }));
    assert!(matches!(state.change(), Event::Revoked(claims) if claims[0].offset == 4));
    assert!(state.outbox.is_empty());
    assert!(state.take(100).is_empty());

    state.reconnect(true);
    state.hear(Response::Revoke(v1::Revoke { partitions: claim(), timeout_ms: 1 }));
    assert_eq!(
        state.requests().0,
        [Request::Release(v1::Release { partitions: claim(), positions: vec![at(4, 1)] })]
    );
}

#[test]
fn records_and_acknowledgements_from_before_a_seek_do_not_count() {
    let mut state = State::member(false);
    let old = state.take(5);
    state.seek(&[partition()], Position::Offset(2), Box::new(drop));
    state.hear(Response::Sought(v1::Sought {
        id: state.serial,
        positions: vec![at(2, 2)],
        refused: Vec::new(),
    }));
    state.ack(&old[4]);
    state.deliver(vec![batch(20)], at(20, 1));
    assert_eq!((state.offsets(100), state.acknowledged()), (vec![], 2));
    state.deliver(vec![batch(4)], at(4, 2));
    assert_eq!(state.offsets(100), [2, 3]);
}

#[test]
fn a_pause_and_a_quick_resume_leave_no_gap() {
    let mut state = State::member(true);
    state.take(2);
    state.pause(vec![partition()]);
    state.resume(&[partition()]);
    state.deliver(Vec::new(), at(20, 1));
    assert_eq!((state.offsets(100), state.acknowledged()), (vec![], 2));
    assert!(state.requests().1);
}

#[test]
fn a_member_that_hears_nothing_for_a_session_stops_and_cannot_commit() {
    let mut state = State::member(true);
    state.take(2);
    state.tick(Instant::now() + 2 * SESSION);
    state.commit(Box::new(drop));
    assert!(
        matches!(state.effects.replies.pop(), Some((_, Err(error))) if error.is(ErrorReason::MemberLost))
    );
    assert!(!state.may_connect());
    assert!(matches!(state.change(), Event::Lost(_)));
    assert!(state.may_connect() && state.take(100).is_empty());
}

#[test]
fn a_partition_that_was_taken_for_lost_starts_after_its_unanswered_commits() {
    let mut state = State::member(true);
    state.timeout = 3 * SESSION;
    for _ in 0..2 {
        state.take(3);
        state.finish_handed();
        state.commit(Box::new(drop));
    }
    state.tick(Instant::now() + 2 * SESSION);
    assert!(matches!(state.change(), Event::Lost(_)));
    assert_eq!(state.reconnect(true).acknowledged, [at(6, 1)]);
}

#[test]
fn a_damaged_batch_is_reported_after_the_good_ones_and_never_passed() {
    let mut state = State::member(true);
    let mut damaged = batch(20).to_vec();
    *damaged.last_mut().unwrap() ^= 1;
    state.deliver(vec![damaged.into()], at(20, 1));
    state.deliver(vec![batch(30)], at(30, 1));
    assert_eq!(state.take(100).len(), 10);
    let polled = state.poll(Waker::noop(), &mut Vec::new(), 100);
    assert!(matches!(polled, Poll::Ready(Err(error)) if error.place() == Some((&partition(), 10))));
    assert_eq!((state.offsets(100), state.acknowledged()), (vec![], 10));
}

#[test]
fn a_revocation_that_crosses_a_seek_still_holds() {
    let mut state = State::member(true);
    state.seek(&[partition()], Position::Offset(2), Box::new(drop));
    let partitions = vec![v1::Claim { topic: "t".into(), partition: 0, epoch: 2 }];
    state.hear(Response::Revoke(v1::Revoke { partitions, timeout_ms: 1 }));
    state.hear(Response::Sought(v1::Sought {
        id: state.serial,
        positions: vec![at(2, 2)],
        refused: Vec::new(),
    }));
    assert!(matches!(state.change(), Event::Revoked(claims) if claims[0].offset == 2));
}

#[test]
fn a_consumer_outside_any_group_keeps_its_place_when_the_server_gives_it_up() {
    let mut state = State::member(true);
    state.start.source = Some(Source::Assignment(<_>::default()));
    state.take(3);
    state.take(3);
    state.hear(Response::Lost(<_>::default()));
    assert_eq!(state.open().acknowledged, [at(3, 1)]);
}
