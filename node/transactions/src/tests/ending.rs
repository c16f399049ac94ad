//! Adding partitions, committing and aborting.

use loglane_records::Outcome::{Abort, Commit};

use super::*;
use crate::Protocol::{OwnEpoch, SharedEpoch};

#[test]
fn markers_go_to_every_partition_and_the_next_transaction_waits_for_them() {
    for (protocol, epochs) in [(SharedEpoch, 0), (OwnEpoch, 1)] {
        let (mut world, producer) = World::open();
        world.add(producer, 2).unwrap();
        let next = world.end(producer, Commit, protocol).unwrap();
        assert_eq!(next, later(producer, epochs));
        assert_eq!(world.add(next, 1), Err(Error::Concurrent));

        let partitions = vec![partition(0).id, partition(2).id];
        assert_eq!(world.mark(), Decision { id: ID.into(), producer: next, outcome: Commit, partitions });
        world.add(next, 1).unwrap();
        let all = (0..3).map(|index| partition(index).id);
        assert_eq!(world.ask(|it| it.verify(ID, next, all)), Ok(vec![false, true, false]));
    }
}

#[test]
fn next_transaction_begins_in_the_write_that_completes_the_last() {
    let (mut world, producer) = World::open();
    let next = world.end(producer, Commit, OwnEpoch).unwrap();
    world.draft(|it| it.complete(ID));
    assert_eq!(world.draft(|it| (it.add(ID, next, &[partition(1)]), it.is_settled(ID))), (Ok(()), false));
    world.commit();
    assert!(world.draft(|it| it.is_settled(ID)));
    assert_eq!(world.state(), Some(State::Ongoing));
}

#[test]
fn partition_that_is_added_again_costs_no_record() {
    let (mut world, producer) = World::open();
    world.draft(|it| it.add(ID, producer, &[partition(0)])).unwrap();
    assert_eq!(world.uncommitted, []);
}

#[test]
fn shared_epoch_ends_only_an_open_transaction_and_repeats_only_its_outcome() {
    for (outcome, other) in [(Commit, Abort), (Abort, Commit)] {
        let mut world = World::new();
        let producer = world.init(None).unwrap();
        assert_eq!(world.end(producer, outcome, SharedEpoch), Err(Error::InvalidState));
        world.add(producer, 0).unwrap();
        assert_eq!(world.end(later(producer, 1), outcome, SharedEpoch), Err(Error::Fenced));
        assert_eq!(world.end(producer, outcome, SharedEpoch), Ok(producer));
        assert_eq!(world.end(producer, outcome, SharedEpoch), Err(Error::Concurrent));
        world.mark();
        assert_eq!(world.end(producer, outcome, SharedEpoch), Ok(producer));
        assert_eq!(world.end(producer, other, SharedEpoch), Err(Error::InvalidState));
        assert_eq!((world.state(), &*world.decisions), (Some(State::Complete(outcome)), &[][..]));
    }
}

#[test]
fn retried_end_gets_the_same_epoch_until_the_next_transaction_begins() {
    for (outcome, other) in [(Commit, Abort), (Abort, Commit)] {
        let (mut world, producer) = World::open();
        let next = world.end(producer, outcome, OwnEpoch).unwrap();
        for is_marked in [false, true] {
            world.fail_over();
            if is_marked {
                world.mark();
            }
            assert_eq!(world.end(producer, outcome, OwnEpoch), Ok(next));
            assert_eq!(world.end(producer, other, OwnEpoch), Err(Error::InvalidState));
        }
        world.add(next, 0).unwrap();
        assert_eq!(world.end(producer, outcome, OwnEpoch), Err(Error::Fenced));
        assert_eq!(world.add(producer, 1), Err(Error::Fenced));
    }
}

#[test]
fn empty_transaction_can_be_aborted_but_not_committed() {
    let mut world = World::new();
    let mut producer = world.init(None).unwrap();
    for _ in 0..2 {
        assert_eq!(world.end(producer, Commit, OwnEpoch), Err(Error::InvalidState));
        assert_eq!(world.end(producer, Abort, OwnEpoch), Ok(later(producer, 1)));
        assert_eq!((world.state(), &*world.decisions), (Some(State::Complete(Abort)), &[][..]));
        // The write that the client gave up on comes too late to begin a transaction.
        assert_eq!(world.add(producer, 0), Err(Error::Fenced));
        producer = later(producer, 1);
    }
}

#[test]
fn transaction_in_the_last_epoch_ends_with_a_new_producer_id() {
    let mut world = World::new();
    let old = world.exhaust();
    world.add(old, 0).unwrap();
    assert_eq!(world.end(old, Commit, OwnEpoch), Err(Error::Concurrent));
    assert_eq!(world.mark().producer, later(old, 1));
    assert_eq!(world.add(later(old, 1), 0), Err(Error::Fenced));

    let new = world.end(old, Commit, OwnEpoch).unwrap();
    assert!(new.id != old.id && new.epoch.0 == 0);
    world.fail_over();
    assert_eq!(world.end(old, Commit, OwnEpoch), Ok(new));
    assert_eq!(world.add(old, 0), Err(Error::UnknownProducer));
    assert_eq!(world.add(new, 0), Ok(()));
}

#[test]
fn transaction_too_large_to_store_is_refused_and_can_still_end() {
    let (mut world, producer) = World::open();
    let many: Vec<_> = (0..300_000).map(partition).collect();
    assert_eq!(world.ask(|it| it.add(ID, producer, &many)), Err(Error::TooManyPartitions));
    world.end(producer, Commit, OwnEpoch).unwrap();
    assert_eq!(world.mark().partitions, [partition(0).id]);
}
