//! Seeded random schedules. Consumers join, leave, freeze and crash, messages are delayed, the topic
//! grows and the coordinator fails over. Then the faults stop, and the group must settle.
//!
//! `LOGLANE_SEED=n` runs one schedule.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use fastrand::Rng;
use loglane_groups::classic::{Identity, Join, Joined, Leaver, Sync};
use loglane_groups::{Catalog, Error, Reply, State, Waiter};

use crate::world::{self, GROUP, TICK, World};

const SEEDS: u64 = 150;
const CONSUMERS: usize = 6;
const FAULTY_TICKS: usize = 600;

#[test]
fn partitions_have_one_owner_and_the_group_settles() {
    world::run_schedules(SEEDS, FAULTY_TICKS, Run::new, Run::tick, |mut run| {
        run.assert_settled();
        run.acknowledged.len()
    });
}

/// One process. A crash replaces it with a new one.
#[derive(Default)]
struct Consumer {
    instance_id: Option<String>,
    member_id: Arc<str>,
    generation: i32,
    activity: Activity,
    frozen_ticks: u32,
}

#[derive(Default)]
enum Activity {
    #[default]
    MustJoin,
    MustSync(Joined),
    Waiting(Waiter),
    Received(Reply),
    Owning(Vec<u8>),
}

struct Run {
    rng: Rng,
    world: World,
    consumers: Vec<Consumer>,
    /// Consumers as they once were. Each has a commit of what it owned that arrives late.
    zombies: Vec<Consumer>,
    /// The waiters that this coordinator has yet to answer.
    open: BTreeSet<u64>,
    counter: u64,
    /// For each partition, the newest assignment that anyone was told of: its generation and member.
    owners: HashMap<u8, (i32, Arc<str>)>,
    /// Offsets only go up, as they come from `counter`.
    accepted: BTreeMap<u8, i64>,
    acknowledged: BTreeMap<u8, i64>,
}

impl Consumer {
    fn identity(&self) -> Identity<'_> {
        Identity {
            member_id: &self.member_id,
            instance_id: self.instance_id.as_deref(),
            generation: self.generation,
        }
    }

    fn restart(&mut self) -> Self {
        std::mem::replace(self, Self { instance_id: self.instance_id.clone(), ..Self::default() })
    }

    fn refused(&mut self, error: Error) {
        match error {
            Error::UnknownMember | Error::FencedInstance => self.member_id = Arc::default(),
            Error::IllegalGeneration | Error::RebalanceInProgress => {}
            other => panic!("a well-behaved consumer was refused with {other:?}"),
        }
        self.activity = Activity::MustJoin;
    }
}

impl Run {
    fn new(seed: u64) -> Self {
        let (mut rng, mut world) = (Rng::with_seed(seed), World::new());
        world.topics.set("t", 4);
        let consumer = |at| Consumer {
            instance_id: (rng.u8(..3) == 0).then(|| format!("i{at}")),
            ..Consumer::default()
        };
        let consumers = (0..CONSUMERS).map(consumer).collect();
        let (zombies, open, owners, accepted, acknowledged) = Default::default();
        Self { rng, world, consumers, zombies, open, counter: 0, owners, accepted, acknowledged }
    }

    fn partitions(&self) -> u8 {
        self.world.topics.find("t").unwrap().partitions as u8
    }

    fn tick(&mut self, faulty: bool) {
        if faulty {
            self.inject_fault();
        }
        for at in 0..CONSUMERS {
            let mut consumer = std::mem::take(&mut self.consumers[at]);
            if faulty && (consumer.frozen_ticks > 0 || self.rng.bool()) {
                consumer.frozen_ticks = consumer.frozen_ticks.saturating_sub(1);
            } else {
                self.act(&mut consumer);
            }
            self.consumers[at] = consumer;
        }
        if let Some(zombie) = self.zombies.pop_if(|_| self.rng.u8(..8) == 0) {
            self.commit(&zombie);
        }
        let end = self.world.elapsed + TICK;
        while self.world.tick_before(end) {}
        while (!faulty || self.rng.u8(..4) > 0) && self.world.commit_one() {}
        if self.world.is_all_committed() {
            self.acknowledged.clone_from(&self.accepted);
        }
        self.deliver();
    }

    fn inject_fault(&mut self) {
        let consumer = &mut self.consumers[self.rng.usize(..CONSUMERS)];
        match self.rng.u16(..400) {
            0..4 => self.zombies.push(consumer.restart()),
            4..8 => {
                let gone = consumer.restart();
                let leaver = Leaver { member_id: &gone.member_id, instance_id: gone.instance_id.as_deref() };
                self.world.step(|coordinator| coordinator.leave(GROUP, &[leaver])).unwrap();
                self.zombies.push(gone);
            }
            8..12 => consumer.frozen_ticks = self.rng.u32(..80),
            // The connection breaks, and the consumer asks again.
            12..18 => consumer.activity = Activity::MustJoin,
            18 => self.world.topics.set("t", u32::from(self.partitions()) + 1),
            19..30 => self.world.checkpoint(),
            30..38 => self.fail_over(),
            _ => {}
        }
    }

    fn fail_over(&mut self) {
        self.world.fail_over();
        self.open.clear();
        for consumer in &mut self.consumers {
            if matches!(consumer.activity, Activity::Waiting(_)) {
                consumer.activity = Activity::MustJoin;
            }
        }
        self.accepted = self.stored_offsets();
        for (partition, offset) in &self.acknowledged {
            assert!(self.accepted.get(partition) >= Some(offset), "an acknowledged commit was lost");
        }
    }

    fn stored_offsets(&mut self) -> BTreeMap<u8, i64> {
        let topics = self.world.step(|coordinator| coordinator.all_offsets(GROUP));
        let partitions = topics.into_iter().flat_map(|topic| topic.partitions);
        let offsets = partitions.map(|(index, committed)| (index as u8, committed.unwrap().offset.0));
        // An added partition starts at 0, which no consumer commits.
        offsets.filter(|&(_, offset)| offset > 0).collect()
    }

    fn waiter(&mut self, consumer: &mut Consumer) -> Waiter {
        self.counter += 1;
        self.open.insert(self.counter);
        consumer.activity = Activity::Waiting(Waiter(self.counter));
        Waiter(self.counter)
    }

    fn act(&mut self, consumer: &mut Consumer) {
        match std::mem::take(&mut consumer.activity) {
            Activity::MustJoin => {
                let waiter = self.waiter(consumer);
                let join = Join {
                    instance_id: consumer.instance_id.as_deref(),
                    can_retry_with_id: true,
                    ..world::join("c", &consumer.member_id, waiter.0)
                };
                self.world.step(|coordinator| coordinator.join(GROUP, join, waiter));
            }
            Activity::MustSync(mut joined) => {
                let waiter = self.waiter(consumer);
                // Any assignment will do, and one that moves much finds the most.
                self.rng.shuffle(&mut joined.members);
                let share = |at: usize| (at as u8..self.partitions()).step_by(joined.members.len()).collect();
                let shares: Vec<Vec<u8>> = (0..joined.members.len()).map(share).collect();
                let assignments =
                    joined.members.iter().zip(&shares).map(|(to, it)| (&*to.id, &it[..])).collect();
                let sync =
                    Sync { who: consumer.identity(), protocol_type: None, protocol: None, assignments };
                self.world.step(|coordinator| coordinator.sync(GROUP, sync, waiter));
            }
            Activity::Received(Reply::MemberIdRequired(id)) => consumer.member_id = id,
            Activity::Received(Reply::Joined(joined)) => {
                (consumer.member_id, consumer.generation) = (joined.member_id.clone(), joined.generation);
                consumer.activity = Activity::MustSync(joined);
            }
            Activity::Received(Reply::Synced(synced)) => {
                consumer.activity = Activity::Owning(synced.assignment.into())
            }
            Activity::Received(Reply::Refused(error)) => consumer.refused(error),
            Activity::Received(other) => panic!("a classic consumer was told {other:?}"),
            waiting @ Activity::Waiting(_) => consumer.activity = waiting,
            Activity::Owning(partitions) => {
                consumer.activity = Activity::Owning(partitions.clone());
                if self.rng.u8(..4) == 0 {
                    self.commit(consumer);
                }
                if let Err(error) =
                    self.world.step(|coordinator| coordinator.heartbeat(GROUP, consumer.identity()))
                {
                    self.zombies.push(Consumer {
                        instance_id: consumer.instance_id.clone(),
                        member_id: consumer.member_id.clone(),
                        activity: Activity::Owning(partitions),
                        ..*consumer
                    });
                    consumer.refused(error);
                }
            }
        }
    }

    fn commit(&mut self, consumer: &Consumer) {
        let Activity::Owning(partitions) = &consumer.activity else { return };
        let Some(&partition) = self.rng.choice(partitions) else { return };
        self.counter += 1;
        let commit = world::commit("t", partition.into(), self.counter as i64);
        if self
            .world
            .step(|coordinator| coordinator.commit(GROUP, world::committer(consumer.identity()), &[commit]))
            == [Ok(())]
        {
            let owner = (consumer.generation, consumer.member_id.clone());
            assert_eq!(self.owners[&partition], owner, "a fenced member committed to partition {partition}");
            self.accepted.insert(partition, commit.offset.0);
        }
    }

    fn deliver(&mut self) {
        for (waiter, reply) in std::mem::take(&mut self.world.replies) {
            assert!(self.open.remove(&waiter.0), "{waiter:?} was answered twice");
            let mut waiting = self.consumers.iter_mut();
            let Some(consumer) =
                waiting.find(|it| matches!(it.activity, Activity::Waiting(own) if own == waiter))
            else {
                continue;
            };
            if let Reply::Synced(synced) = &reply {
                for &partition in &synced.assignment {
                    let owner = (consumer.generation, consumer.member_id.clone());
                    if let Some((generation, previous)) = self.owners.insert(partition, owner) {
                        // A static member's successor has its instance id at the start of its member id.
                        let prefix = consumer.instance_id.as_deref().unwrap_or(&consumer.member_id);
                        let is_same = generation == consumer.generation && previous.starts_with(prefix);
                        assert!(
                            generation < consumer.generation || is_same,
                            "partition {partition} has two owners"
                        );
                    }
                }
            }
            consumer.activity = Activity::Received(reply);
        }
    }

    fn assert_settled(&mut self) {
        let group = self.world.step(|coordinator| coordinator.describe(GROUP)).unwrap();
        assert_eq!((group.state, group.members.len()), (State::Stable, CONSUMERS));
        assert!(self.open.is_empty(), "some requests were never answered");
        let mut owned = Vec::new();
        for consumer in &self.consumers {
            let Activity::Owning(partitions) = &consumer.activity else {
                panic!("a consumer is still joining")
            };
            assert_eq!(consumer.generation, group.generation);
            owned.extend_from_slice(partitions);
        }
        owned.sort_unstable();
        assert_eq!(owned, Vec::from_iter(0..self.partitions()));
        assert_eq!(self.stored_offsets(), self.acknowledged);
    }
}
