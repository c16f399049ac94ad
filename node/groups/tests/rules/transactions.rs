//! Offsets that are committed within a producer's transaction.

use loglane_coordination::Producer;
use loglane_groups::classic::Identity;
use loglane_groups::{Deletion, Error, Reply, Waiter};
use loglane_records::Outcome::{Abort, Commit};

use crate::world::{self, GROUP, TOOL, World};

const A: Producer = Producer::new(1, 0);
const B: Producer = Producer::new(2, 0);

fn with_topic() -> World {
    let mut world = World::new();
    world.topics.set("t", 2);
    world
}

fn commit_as(world: &mut World, producer: Producer, who: Identity<'_>, offset: i64) -> Result<(), Error> {
    world.step(|it| it.commit_in_transaction(GROUP, producer, who, &[world::commit("t", 0, offset)]))[0]
}

fn commit_pending(world: &mut World, producer: Producer, offset: i64) {
    commit_as(world, producer, TOOL.who, offset).unwrap();
}

fn commit_plainly(world: &mut World, offset: i64) {
    world.step(|it| it.commit(GROUP, TOOL, &[world::commit("t", 0, offset)]))[0].unwrap();
}

/// The offset of partition 0 and whether it is stable, as the next coordinator has them.
fn offset(world: &mut World) -> (Option<i64>, bool) {
    world.commit_all();
    world.fail_over();
    let found = world.step(|it| it.offsets(GROUP, "t", &[0, 1]));
    let (committed, is_stable) =
        (found.partitions[0].1.as_ref().map(|it| it.offset.0), found.unstable.is_empty());
    let all = world.step(|it| it.all_offsets(GROUP));
    assert_eq!(all.first().map(|it| &it.unstable), committed.map(|_| &found.unstable));
    (committed, is_stable)
}

#[test]
fn offset_is_unstable_until_its_marker_and_counts_only_after_a_commit() {
    let mut world = with_topic();
    for (value, outcome, before, after) in
        [(5, Abort, None, None), (6, Commit, None, Some(6)), (7, Abort, Some(6), Some(6))]
    {
        commit_pending(&mut world, A, 1);
        commit_pending(&mut world, A, value);
        world.end_transaction(B.id, Commit);
        assert_eq!(offset(&mut world), (before, false));
        world.end_transaction(A.id, outcome);
        assert_eq!(offset(&mut world), (after, true));
    }
    assert_eq!(world.stored_keys(), 1);
}

#[test]
fn later_offset_in_the_log_holds_whichever_transaction_ends_first() {
    for order in [[A, B], [B, A]] {
        for (outcome_of_b, expected) in [(Commit, 2), (Abort, 1)] {
            let mut world = with_topic();
            commit_pending(&mut world, A, 1);
            commit_pending(&mut world, B, 2);
            assert_eq!(offset(&mut world), (None, false));
            for producer in order {
                world.end_transaction(producer.id, if producer == B { outcome_of_b } else { Commit });
            }
            assert_eq!(offset(&mut world), (Some(expected), true));
        }
    }
}

#[test]
fn plain_commit_overtakes_an_earlier_transaction() {
    let mut world = with_topic();
    commit_pending(&mut world, A, 9);
    commit_plainly(&mut world, 3);
    world.end_transaction(A.id, Commit);
    assert_eq!(offset(&mut world), (Some(3), true));
}

#[test]
fn deletion_takes_pending_offsets_with_it() {
    for (is_applied, whole_group) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut world = with_topic();
        commit_pending(&mut world, A, 9);
        if is_applied {
            world.commit_all();
        }
        if whole_group {
            assert_eq!(world.step(|it| it.delete(GROUP)), Ok(Deletion::Done));
        } else {
            assert_eq!(world.step(|it| it.delete_offsets(GROUP, &[("t", 0)])), Ok(vec![Ok(())]));
        }
        world.end_transaction(A.id, Commit);
        assert_eq!((offset(&mut world), world.stored_keys()), ((None, true), 0));
    }
}

#[test]
fn offsets_expire_only_after_their_transaction_has_ended() {
    for has_older in [false, true] {
        let mut world = with_topic();
        world.config.offsets_retention = std::time::Duration::from_secs(10);
        let wait = |world: &mut World| {
            let end = world.elapsed + world.config.offsets_retention * 2;
            while world.tick_before(end) {
                world.commit_all();
            }
        };
        if has_older {
            commit_plainly(&mut world, 3);
        }
        commit_pending(&mut world, A, 9);
        let before = offset(&mut world);
        wait(&mut world);
        world.end_transaction(A.id, Commit);
        let found = world.step(|it| it.offsets(GROUP, "t", &[0])).partitions.remove(0).1;
        assert_eq!((before.1, found.map(|it| it.offset.0)), (false, Some(9)));
        wait(&mut world);
        assert_eq!(world.stored_keys(), 0);
    }
}

#[test]
fn offset_for_a_recreated_topic_outlives_the_purge_of_its_namesake() {
    let mut world = with_topic();
    commit_plainly(&mut world, 3);
    world.topics.delete("t");
    world.topics.set("t", 2);
    commit_pending(&mut world, A, 9);
    world.commit_all();
    while world.tick_before(world.elapsed) {}
    world.end_transaction(A.id, Commit);
    assert_eq!(offset(&mut world), (Some(9), true));
}

#[test]
fn member_is_checked_if_the_producer_names_one() {
    let mut world = with_topic();
    world.step(|it| it.join(GROUP, world::join("a", "", 0), Waiter(0)));
    world.commit_all();
    let Some((_, Reply::Joined(joined))) = world.replies.pop() else { panic!("it has not joined") };
    let member = Identity { member_id: &joined.member_id, instance_id: None, generation: joined.generation };
    for (who, expected) in [
        (TOOL.who, Ok(())),
        (member, Ok(())),
        (Identity { generation: 0, ..member }, Err(Error::IllegalGeneration)),
        (Identity { member_id: "other", ..member }, Err(Error::UnknownMember)),
    ] {
        assert_eq!(commit_as(&mut world, A, who, 1), expected, "{who:?}");
    }
}

#[test]
fn stream_is_told_which_of_its_partitions_cannot_be_begun() {
    let mut world = with_topic();
    commit_pending(&mut world, A, 9);
    let holdings = |world: &mut World| {
        let attached = world.step(|it| it.attach(GROUP, &world::attach("a", 1))).unwrap();
        Vec::from_iter(attached.holdings.assigned.iter().map(|it| (it.position, it.is_unstable)))
    };
    assert_eq!(holdings(&mut world), [(None, true), (None, false)]);
    world.end_transaction(A.id, Commit);
    assert_eq!(holdings(&mut world), [(Some(9), false), (None, false)]);
}
