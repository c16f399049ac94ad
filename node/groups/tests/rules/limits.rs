//! Requests and groups that are too large for one write or one step.

use std::time::Duration;

use bytes::Bytes;
use loglane_groups::classic::{Identity, Join, Protocol, Sync};
use loglane_groups::consumer::Heartbeat;
use loglane_groups::{
    Catalog, Commit, Committer, Deletion, Error, HISTORY_LEN, MAX_WRITE_BYTES, Reply, State, Waiter,
};

use crate::world::{self, GROUP, TOOL, World};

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

#[test]
fn offsets_take_few_rows_and_come_back_whole() {
    let mut world = with_offsets(1000);
    let by = Committer { retention: Some(Duration::from_secs(5)), ..TOOL };
    world.step(|it| it.commit(GROUP, by, &[Commit { metadata: "note", ..world::commit("t", 500, 2) }]));
    world.commit_all();
    let before = world.step(|coordinator| coordinator.all_offsets(GROUP));
    world.fail_over();
    assert_eq!(world.step(|coordinator| coordinator.all_offsets(GROUP)), before);
    assert_eq!(world.stored_keys(), 8);
}

#[test]
fn large_group_expires_in_steps() {
    let mut world = with_offsets(6000);
    while world.tick_before(world.config.offsets_retention * 2) {
        world.commit_all();
    }
    assert_eq!((world.committed_batches, world.stored_keys()), (1 + 3, 0));
}

#[test]
fn history_keeps_the_last_rebalances_and_their_first_moves() {
    let mut world = World::new();
    world.topics.set("t", 500);
    for _ in 0..40 {
        for beat in [world::first_beat("a"), Heartbeat { member_epoch: -1, ..world::first_beat("a") }] {
            world.step(|coordinator| coordinator.consumer_heartbeat(GROUP, &beat)).unwrap();
        }
    }
    world.commit_all();
    world.fail_over();
    let history = world.step(|coordinator| coordinator.history(GROUP)).unwrap();
    assert_eq!(history, world.rebalances[80 - usize::from(HISTORY_LEN)..]);
    assert!(history.iter().all(|it| it.moved == 500 && (1..500).contains(&it.moves.len())));
}

#[test]
fn members_that_join_one_by_one_cost_few_records_each() {
    const MEMBERS: usize = 300;
    let mut world = World::new();
    world.topics.set("t", 900);
    let topic = world.topics.find("t").unwrap().id;
    let mut members = Vec::new();
    // Every member sends a heartbeat between any two joins.
    for round in 0..MEMBERS + 10 {
        members.extend((round < MEMBERS).then(|| (format!("m{round}"), 0, Vec::new())));
        for (id, epoch, owned) in &mut members {
            let owned_now = Some(vec![(topic, &owned[..])]);
            let beat = match *epoch {
                0 => world::first_beat(id),
                member_epoch => {
                    Heartbeat { member_id: id, member_epoch, owned: owned_now, ..Heartbeat::default() }
                }
            };
            let standing = world.step(|coordinator| coordinator.consumer_heartbeat(GROUP, &beat)).unwrap();
            *epoch = standing.member_epoch;
            if let Some(topics) = standing.assignment {
                *owned = topics.into_iter().flat_map(|topic| topic.partitions).collect();
            }
        }
        world.elapsed += Duration::from_millis(20);
    }
    world.commit_all();
    assert!(members.iter().all(|(.., owned)| owned.len() == 3));
    assert_eq!(world.step(|coordinator| coordinator.view(GROUP)).unwrap().state, State::Stable);
    // A new epoch for everyone at each join would be 150 records for each member.
    assert!(world.committed_records < 45 * MEMBERS, "{} records", world.committed_records);
}

#[test]
fn group_names_only_so_many_topics() {
    let (mut world, names) = (World::new(), Vec::from_iter((0..=20_000).map(|index| format!("t{index}"))));
    for (id, range, refusal) in
        [("a", 0..20_000, None), ("b", 19_999..20_001, Some(Error::GroupFull)), ("b", 0..9, None)]
    {
        let topics = Some(names[range].iter().map(String::as_str).collect());
        let beat = Heartbeat { topics, ..world::first_beat(id) };
        assert_eq!(world.step(|coordinator| coordinator.consumer_heartbeat(GROUP, &beat)).err(), refusal);
    }
}

#[test]
fn many_topics_are_tried_against_a_pattern_in_steps() {
    let mut world = World::new();
    (0..1500).for_each(|index| world.topics.set(&format!("t{index}"), 1));
    let mut beat = Heartbeat { regex: Some("t1|t1499"), ..world::first_beat("a") };
    for expected in [1, 2] {
        let standing = world.step(|coordinator| coordinator.consumer_heartbeat(GROUP, &beat)).unwrap();
        assert_eq!(standing.assignment.unwrap().len(), expected);
        beat = Heartbeat { member_id: "a", member_epoch: standing.member_epoch, ..Heartbeat::default() };
    }
}
