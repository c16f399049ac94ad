//! Requests and groups that are too large for one write or one step.

use bytes::Bytes;
use loglane_groups::classic::{Identity, Join, Protocol, Sync};
use loglane_groups::{Deletion, Error, MAX_WRITE_BYTES, Reply, State, Waiter};

use crate::world::{self, GROUP, World};

const TOOL: Identity<'_> = Identity { member_id: "", instance_id: None, generation: -1 };

fn with_metadata(client: &str, bytes: usize) -> Join<'_> {
    let protocols = vec![Protocol { name: "range".into(), metadata: Bytes::from(vec![0; bytes]) }];
    Join { protocols, ..world::join(client, "", 0) }
}

fn with_offsets(count: i32) -> World {
    let mut world = World::new();
    world.topics.set("t", count as u32);
    let commits: Vec<_> = (0..count).map(|index| world::commit("t", index, 1)).collect();
    assert!(world.step(|coordinator| coordinator.commit(GROUP, TOOL, &commits)).iter().all(Result::is_ok));
    world.commit_all();
    world
}

#[test]
fn member_that_would_make_the_record_too_large_is_refused() {
    let mut world = World::new();
    for client in ["a", "b"] {
        world.step(|coordinator| {
            coordinator.join(GROUP, with_metadata(client, MAX_WRITE_BYTES / 2), Waiter(0))
        });
    }
    assert!(matches!(world.replies[..], [(_, Reply::Joined(_)), (_, Reply::Refused(Error::GroupFull))]));
    assert_eq!(
        world.step(|coordinator| coordinator.describe(GROUP)).unwrap().state,
        State::CompletingRebalance
    );
}

#[test]
fn assignment_too_large_to_store_is_refused_and_the_group_rebalances() {
    let mut world = World::new();
    world.step(|coordinator| coordinator.join(GROUP, world::join("a", "", 0), Waiter(0)));
    let Some((_, Reply::Joined(joined))) = world.replies.pop() else { panic!("a is alone") };
    let who = Identity { member_id: &joined.member_id, instance_id: None, generation: joined.generation };
    let huge = vec![0; MAX_WRITE_BYTES];
    let sync = Sync { who, protocol_type: None, protocol: None, assignments: vec![(who.member_id, &huge)] };
    world.step(|coordinator| coordinator.sync(GROUP, sync, Waiter(1)));
    assert!(matches!(world.replies[..], [(Waiter(1), Reply::Refused(Error::GroupTooLarge))]));
    assert!(world.is_all_committed());
    assert_eq!(world.step(|coordinator| coordinator.heartbeat(GROUP, who)), Err(Error::RebalanceInProgress));
}

#[test]
fn names_that_no_record_can_hold_are_refused() {
    let (mut world, long) = (with_offsets(1), "x".repeat(1 << 15));
    let outcomes = world.step(|coordinator| coordinator.commit(&long, TOOL, &[world::commit("t", 0, 1)]));
    assert_eq!(outcomes, [Err(Error::InvalidGroupId)]);
    assert_eq!(world.step(|coordinator| coordinator.delete(&long)), Err(Error::GroupNotFound));
    let join = Join { instance_id: Some(&long), ..world::join("a", "", 0) };
    world.step(|coordinator| coordinator.join(GROUP, join, Waiter(0)));
    assert!(matches!(world.replies[..], [(_, Reply::Refused(Error::NameTooLong))]));
}

#[test]
fn long_group_id_cannot_inflate_a_commit_past_one_write() {
    let (mut world, group) = (with_offsets(1), "x".repeat(30_000));
    let outcomes =
        world.step(|coordinator| coordinator.commit(&group, TOOL, &[world::commit("t", 0, 1); 2000]));
    assert_eq!(outcomes, [Err(Error::TooManyOffsets); 2000]);
    assert!(world.is_all_committed());
}

#[test]
fn large_group_is_deleted_in_steps() {
    let mut world = with_offsets(12_000);
    let mut steps = 1;
    while world.step(|coordinator| coordinator.delete(GROUP)) == Ok(Deletion::Partial) {
        world.commit_all();
        steps += 1;
    }
    world.commit_all();
    assert_eq!((steps, world.stored_keys()), (3, 0));
}

#[test]
fn large_deleted_topic_is_purged_in_steps() {
    let mut world = with_offsets(6000);
    world.topics.delete("t");
    let mut steps = 0;
    while world.tick_before(world.elapsed) {
        world.commit_all();
        steps += 1;
    }
    assert_eq!((steps, world.stored_keys()), (3, 0));
}
