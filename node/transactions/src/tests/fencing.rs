//! Producers that start, recover, and take an id from one another.

use loglane_records::Outcome::{Abort, Commit};

use super::*;
use crate::Protocol::{OwnEpoch, SharedEpoch};

#[test]
fn new_producer_aborts_the_open_transaction_and_fences_the_old_one() {
    let (mut world, old) = World::open();
    assert_eq!(world.init(None), Err(Error::Concurrent));
    assert_eq!(world.init(None), Err(Error::Concurrent));
    let Decision { producer, outcome, .. } = world.mark();
    assert_eq!((producer, outcome), (later(old, 1), Abort));
    assert_eq!(world.init(Some(old)), Err(Error::Fenced));

    let new = world.init(None).unwrap();
    assert_eq!(new, later(old, 2));
    world.add(new, 0).unwrap();
    assert_eq!(world.add(old, 0), Err(Error::Fenced));
    assert_eq!(world.init(Some(old)), Err(Error::Fenced));
    for protocol in [SharedEpoch, OwnEpoch] {
        assert_eq!(world.end(old, Commit, protocol), Err(Error::Fenced));
    }
    assert_eq!(world.state(), Some(State::Ongoing));
}

#[test]
fn recovering_producer_gets_one_new_epoch_however_often_it_asks() {
    let (mut world, old) = World::open();
    assert_eq!(world.init(Some(old)), Err(Error::Concurrent));
    assert_eq!(world.mark().outcome, Abort);
    for _ in 0..2 {
        assert_eq!(world.init(Some(old)), Ok(later(old, 1)));
        world.fail_over();
    }
    assert_eq!(world.init(Some(later(old, 1))), Ok(later(old, 2)));
    assert_eq!(world.init(Some(old)), Err(Error::Fenced));
}

#[test]
fn last_epoch_is_followed_by_a_new_producer_id() {
    for is_open in [false, true] {
        let mut world = World::new();
        let old = world.exhaust();
        if is_open {
            world.add(old, 0).unwrap();
            assert_eq!(world.init(Some(old)), Err(Error::Concurrent));
            assert_eq!(world.mark().producer.epoch.0, i16::MAX);
        }
        let new = world.init(Some(old)).unwrap();
        assert!(new.id != old.id && new.epoch.0 == 0);
        assert_eq!(world.init(Some(old)), Ok(new));
    }
}

#[test]
fn request_with_a_bad_id_timeout_or_producer_is_refused() {
    let (mut world, producer) = World::open();
    let mut init =
        |id: &str, timeout| world.ask(|it| it.init(id, Init { timeout, had: None }, ProducerId(99)));
    assert_eq!(init("", TIMEOUT), Err(Error::InvalidId));
    assert_eq!(init(&"x".repeat(1 << 15), TIMEOUT), Err(Error::InvalidId));
    assert_eq!(init(ID, Duration::ZERO), Err(Error::InvalidTimeout));
    assert_eq!(init(ID, HOUR + Duration::from_millis(1)), Err(Error::InvalidTimeout));

    let stranger = Producer::new(77, 0);
    assert_eq!(world.init(Some(stranger)), Err(Error::Fenced));
    assert_eq!(world.add(stranger, 0), Err(Error::UnknownProducer));
    assert_eq!(world.end(stranger, Abort, OwnEpoch), Err(Error::UnknownProducer));
    assert_eq!(world.ask(|it| it.add("other", producer, &[])), Err(Error::UnknownProducer));
}
