//! Timeouts, failover, expiry and lists.

use loglane_records::Outcome::{Abort, Commit};

use super::*;
use crate::Filter;
use crate::Protocol::OwnEpoch;

const MILLI: Duration = Duration::from_millis(1);

#[test]
fn transaction_is_aborted_its_timeout_after_its_first_partition() {
    let (mut world, producer) = World::open();
    world.wait(TIMEOUT - MILLI);
    world.add(producer, 1).unwrap();
    world.wait(MILLI);
    assert_eq!(world.mark().outcome, Abort);
    assert_eq!(world.add(producer, 0), Err(Error::Fenced));
    assert_eq!(world.end(producer, Commit, OwnEpoch), Err(Error::InvalidState));
    assert_eq!(world.end(producer, Abort, OwnEpoch), Ok(later(producer, 1)));
}

#[test]
fn decided_transaction_never_times_out() {
    let (mut world, producer) = World::open();
    world.end(producer, Commit, OwnEpoch).unwrap();
    world.wait(CONFIG.id_expiration * 2);
    assert_eq!(world.mark().outcome, Commit);
}

#[test]
fn new_leader_finishes_what_was_decided_and_nothing_else() {
    let (mut world, producer) = World::open();
    world.draft(|it| it.end(ID, producer, Commit, OwnEpoch, None)).unwrap();
    world.fail_over();
    assert_eq!((world.state(), &*world.decisions), (Some(State::Ongoing), &[][..]));

    world.end(producer, Commit, OwnEpoch).unwrap();
    let decided = world.decisions.clone();
    world.draft(|it| it.complete(ID));
    world.fail_over();
    assert_eq!([world.mark()], *decided);
    world.fail_over();
    assert_eq!((world.state(), &*world.decisions), (Some(State::Complete(Commit)), &[][..]));
}

#[test]
fn new_leader_goes_on_with_a_timeout_and_a_slow_clock_at_most_restarts_it() {
    for (skew_ms, left) in [(0, TIMEOUT / 2), (-3_000_000, TIMEOUT)] {
        let (mut world, _) = World::open();
        world.wait(TIMEOUT / 2);
        world.now.unix_ms += skew_ms;
        world.fail_over();
        world.wait(left - MILLI);
        assert_eq!(world.state(), Some(State::Ongoing));
        world.wait(MILLI);
        assert_eq!(world.state(), Some(State::Prepared(Abort)));
    }
}

#[test]
fn idle_ids_expire_unless_a_transaction_has_just_begun() {
    let mut world = World::new();
    let producer = world.init(None).unwrap();
    for number in 0..2000 {
        let init = Init { timeout: TIMEOUT, had: None };
        world.ask(|it| it.init(&format!("id-{number}"), init, ProducerId(100 + number))).unwrap();
    }
    world.wait(CONFIG.id_expiration - MILLI);
    assert_eq!(world.shard.rows().count(), 2001);

    world.now.instant += HOUR;
    world.now.unix_ms += 1;
    world.draft(|it| it.add(ID, producer, &[partition(0)])).unwrap();
    world.wait(Duration::ZERO);
    world.fail_over();
    assert_eq!((world.shard.rows().count(), world.state()), (1, Some(State::Ongoing)));
}

#[test]
fn producer_whose_id_has_expired_starts_anew() {
    let mut world = World::new();
    let old = world.init(None).unwrap();
    world.wait(CONFIG.id_expiration);
    assert_eq!((world.state(), world.add(old, 0)), (None, Err(Error::UnknownProducer)));
    assert_ne!(world.init(Some(old)).unwrap().id, old.id);
}

#[test]
fn each_filter_narrows_a_list() {
    let (mut world, producer) = World::open();
    world.ask(|it| it.init("päivä", Init { timeout: TIMEOUT, had: None }, ProducerId(9))).unwrap();
    world.wait(MILLI);
    let mut list = |narrow: &dyn Fn(&mut Filter)| {
        let mut filter = Filter::default();
        narrow(&mut filter);
        Vec::from_iter(world.draft(|it| it.list(&filter)).iter().map(|it| it.id.to_string()))
    };
    assert_eq!(list(&|_| ()), [ID, "päivä"]);
    assert_eq!(list(&|it| assert!(it.allow_state("Ongoing") && it.allow_state("Dead"))), [ID]);
    assert!(list(&|it| assert!(!it.allow_state("ongoing"))).is_empty());
    assert_eq!(list(&|it| it.producers.extend([producer.id])), [ID]);
    // As in Kafka, an id that has had no transaction counts as having begun one long ago.
    assert_eq!(list(&|it| it.older_than = Some(MILLI)), ["päivä"]);
    assert_eq!(list(&|it| it.set_pattern("pay|p.iv.").unwrap()), ["päivä"]);
    for pattern in ["(", "a)|(b", r"(\w{100}){100}"] {
        assert_eq!(Filter::default().set_pattern(pattern), Err(Error::InvalidPattern));
    }
}
