//! Seeded random schedules for consumer groups, and for groups whose members change between Kafka's
//! protocols and streams as they restart.
//! Answers are late or lost, members crash, freeze and are evicted, the topic grows, the offsets are
//! moved and the coordinator fails over. Then the faults stop, and the group must settle.
//!
//! `LOGLANE_SEED=n` runs one schedule.

mod stream;

use std::collections::BTreeMap;
use std::mem;

use fastrand::Rng;
use loglane_groups::classic::{Identity, Join, Joined, Leaver, Sync};
use loglane_groups::consumer::{Heartbeat, Standing};
use loglane_groups::{Catalog, Error, Kind, Position, Reply, State, Waiter};
use loglane_records::Offset;

use self::stream::Stream;
use crate::world::{self, GROUP, TICK, World};

const SEEDS: u64 = 168;
const CLIENTS: usize = 5;
const FAULTY_TICKS: usize = 400;

#[test]
fn partitions_have_one_owner_and_the_group_settles_whatever_the_protocols() {
    world::run_schedules(SEEDS, FAULTY_TICKS, Run::new, Run::tick, |mut run| {
        run.assert_settled();
        run.commits
    });
}

/// One process. A classic one is eager: it gives everything up before it joins.
#[derive(Default)]
struct Client {
    is_classic: bool,
    stream: Option<Stream>,
    member_id: String,
    instance_id: Option<String>,
    epoch: i32,
    owned: Vec<i32>,
    /// It got its positions before a seek.
    is_outdated: bool,
    /// It has yet to get an answer to a heartbeat that says what it owns.
    owes_report: bool,
    /// It waits for the answer to a classic join.
    is_joining: bool,
    next: Next,
    frozen_ticks: u32,
}

#[derive(Default)]
enum Next {
    #[default]
    Join,
    Sync(Joined),
    Heartbeat,
    /// Sends a heartbeat with everything, as after an error.
    Repeat,
    Await(Waiter),
    Read(Reply),
    /// Reads the answer to a heartbeat, once so many batches have committed.
    ReadAfter(usize, Result<Standing, Error>),
    /// The same for a stream.
    HearAfter(usize, stream::Answer),
}

impl Client {
    fn identity(&self) -> Identity<'_> {
        Identity {
            member_id: &self.member_id,
            instance_id: self.instance_id.as_deref(),
            generation: self.epoch,
        }
    }

    fn give_up(&mut self) {
        (self.owned, self.is_outdated, self.next) = (Vec::new(), false, Next::Join);
    }

    fn lose_connection(&mut self) {
        match self.next {
            Next::Await(_) | Next::Read(_) => self.give_up(),
            // It resumes, or joins if it has no token.
            Next::HearAfter(..) => self.next = Next::Join,
            Next::ReadAfter(..) => self.next = if self.epoch == 0 { Next::Join } else { Next::Repeat },
            _ => {}
        }
    }

    /// The client as it is now, with a commit that will arrive late.
    fn zombie(&self) -> Self {
        let (member_id, instance_id) = (self.member_id.clone(), self.instance_id.clone());
        let (owned, stream) = (self.owned.clone(), self.stream.clone());
        Self { member_id, instance_id, owned, stream, next: Next::Join, ..*self }
    }
}

struct Run {
    rng: Rng,
    world: World,
    /// The chance that a new process speaks the classic protocol.
    classic_share: f32,
    /// The chance that any other is a stream.
    stream_share: f32,
    /// Who has had each partition under each ownership epoch.
    epochs: BTreeMap<(i32, i64), String>,
    clients: Vec<Client>,
    zombies: Vec<Client>,
    counter: u64,
    commits: usize,
}

impl Run {
    fn new(seed: u64) -> Self {
        let (rng, mut world) = (Rng::with_seed(seed), World::new());
        world.topics.set("t", 6);
        let classic_share = [0.0, 0.5, 0.8][seed as usize % 3];
        let stream_share = [0.0, 0.0, 0.0, 0.0, 0.5, 0.5, 1.0][seed as usize % 7];
        let (epochs, clients, zombies) = Default::default();
        let mut run = Self {
            rng,
            world,
            classic_share,
            stream_share,
            epochs,
            clients,
            zombies,
            counter: 0,
            commits: 0,
        };
        for at in 0..CLIENTS {
            let instance_id = (run.rng.u8(..3) == 0).then(|| format!("i{at}"));
            let client = run.start(instance_id);
            run.clients.push(client);
        }
        run
    }

    fn start(&mut self, instance_id: Option<String>) -> Client {
        self.counter += 1;
        let is_classic = self.rng.f32() < self.classic_share;
        let member_id = if is_classic { String::new() } else { format!("m{}", self.counter) };
        let stream = (!is_classic && self.rng.f32() < self.stream_share).then(Stream::default);
        Client { is_classic, stream, member_id, instance_id, ..Client::default() }
    }

    fn partitions(&self) -> i32 {
        self.world.topics.find("t").unwrap().partitions as i32
    }

    fn tick(&mut self, faulty: bool) {
        if faulty {
            self.inject_fault();
        }
        for at in 0..CLIENTS {
            let mut client = mem::take(&mut self.clients[at]);
            if faulty && (client.frozen_ticks > 0 || self.rng.bool()) {
                client.frozen_ticks = client.frozen_ticks.saturating_sub(1);
            } else if client.is_classic {
                self.act_classic(&mut client);
            } else if client.stream.is_some() {
                self.act_stream(&mut client);
            } else {
                self.act(&mut client);
            }
            if faulty && self.rng.u8(..8) == 0 {
                self.zombies.push(client.zombie());
            }
            self.clients[at] = client;
        }
        let owners = self.owners();
        while !self.zombies.is_empty() && self.rng.u8(..5) < 2 {
            let zombie = self.zombies.swap_remove(self.rng.usize(..self.zombies.len()));
            self.commit(&zombie, &owners);
        }
        let end = self.world.elapsed + TICK;
        while self.world.tick_before(end) {}
        while (!faulty || self.rng.u8(..8) > 0) && self.world.commit_one() {}
        for (waiter, reply) in mem::take(&mut self.world.replies) {
            if let Some(client) =
                self.clients.iter_mut().find(|it| matches!(it.next, Next::Await(own) if own == waiter))
            {
                let is_join = mem::take(&mut client.is_joining);
                let surfaces = is_join && matches!(reply, Reply::Refused(Error::RebalanceInProgress));
                assert!(!surfaces, "librdkafka would hand this refusal to its application");
                client.next = Next::Read(reply);
            }
        }
    }

    fn inject_fault(&mut self) {
        let at = self.rng.usize(..CLIENTS);
        match self.rng.u16(..400) {
            fault @ 0..16 => {
                let successor = self.start(self.clients[at].instance_id.clone());
                let gone = mem::replace(&mut self.clients[at], successor);
                if fault >= 4 {
                    self.leave(&gone);
                }
            }
            16..20 => self.clients[at].frozen_ticks = self.rng.u32(..80),
            20..40 => self.clients[at].lose_connection(),
            // librdkafka drops an answer that is late, and carries on as if it had not asked.
            40..60 | 85..120 => {
                let client = &mut self.clients[at];
                if client.epoch > 0 && matches!(client.next, Next::ReadAfter(..)) {
                    client.next = Next::Heartbeat;
                }
                if let (Some(stream), Next::HearAfter(_, Ok((None, _)))) = (&mut client.stream, &client.next)
                {
                    (stream.is_in_doubt, client.next) = (true, Next::Heartbeat);
                }
            }
            60..62 => self.world.topics.set("t", self.partitions() as u32 + 1),
            62..64 => {
                _ = self.world.step(|coordinator| coordinator.evict(GROUP, &self.clients[at].member_id))
            }
            64 => {
                let position = Position { topic: "t", partition: 0, offset: Offset(0) };
                self.world.step(|coordinator| coordinator.seek(GROUP, &[position])).unwrap();
                self.world.commit_all();
                self.clients
                    .iter_mut()
                    .chain(&mut self.zombies)
                    .for_each(|it| it.is_outdated = !it.owned.is_empty());
            }
            65..75 => self.world.checkpoint(),
            75..85 => {
                self.world.fail_over();
                self.clients.iter_mut().for_each(Client::lose_connection);
            }
            _ => {}
        }
    }

    fn leave(&mut self, gone: &Client) {
        if let Some(stream) = &gone.stream {
            return self.stop_stream(stream);
        }
        let Identity { member_id, instance_id, .. } = gone.identity();
        let member_epoch = if instance_id.is_some() { -2 } else { -1 };
        let beat = Heartbeat { member_id, instance_id, member_epoch, ..Heartbeat::default() };
        self.world.step(|coordinator| match gone.is_classic {
            true => drop(coordinator.leave(GROUP, &[Leaver { member_id, instance_id }])),
            false => drop(coordinator.consumer_heartbeat(GROUP, &beat)),
        });
    }

    fn act(&mut self, client: &mut Client) {
        let owned = Some(vec![(self.world.topics.find("t").unwrap().id, &client.owned[..])]);
        let beat = match mem::take(&mut client.next) {
            Next::Join => world::first_beat(""),
            Next::Heartbeat => {
                Heartbeat { owned: owned.filter(|_| client.owes_report), ..Heartbeat::default() }
            }
            Next::Repeat => Heartbeat { owned, ..world::first_beat("") },
            Next::ReadAfter(batches, answer) if batches <= self.world.committed_batches => {
                return hear(client, answer);
            }
            waiting => return client.next = waiting,
        };
        let Identity { member_id, instance_id, generation } = client.identity();
        let beat = Heartbeat { member_id, instance_id, member_epoch: generation, ..beat };
        let answer = self.world.step(|coordinator| coordinator.consumer_heartbeat(GROUP, &beat));
        client.next = Next::ReadAfter(self.world.written_batches(), answer);
    }

    fn act_classic(&mut self, client: &mut Client) {
        self.counter += 1;
        let waiter = Waiter(self.counter);
        if !matches!(client.next, Next::Await(_)) {
            client.is_joining = matches!(client.next, Next::Join);
        }
        let outcome = match mem::replace(&mut client.next, Next::Await(waiter)) {
            Next::Join => {
                let instance_id = client.instance_id.as_deref();
                let join = Join {
                    instance_id,
                    can_retry_with_id: true,
                    ..world::join("c", &client.member_id, waiter.0)
                };
                return self.world.step(|coordinator| coordinator.join(GROUP, join, waiter));
            }
            Next::Sync(Joined { mut members, .. }) => {
                self.rng.shuffle(&mut members);
                let share =
                    |at| world::assignment(&Vec::from_iter((at..self.partitions()).step_by(members.len())));
                let shares: Vec<_> = (0..members.len() as i32).map(share).collect();
                let assignments = members.iter().zip(&shares).map(|(to, it)| (&*to.id, &it[..])).collect();
                let sync = Sync { who: client.identity(), protocol_type: None, protocol: None, assignments };
                return self.world.step(|coordinator| coordinator.sync(GROUP, sync, waiter));
            }
            Next::Heartbeat => self
                .world
                .step(|coordinator| coordinator.heartbeat(GROUP, client.identity()))
                .map(|()| Next::Heartbeat),
            Next::Read(Reply::MemberIdRequired(id)) => {
                client.member_id = id.to_string();
                Ok(Next::Join)
            }
            Next::Read(Reply::Joined(joined)) => {
                (client.member_id, client.epoch) = (joined.member_id.to_string(), joined.generation);
                Ok(Next::Sync(joined))
            }
            Next::Read(Reply::Synced(synced)) => {
                client.owned = world::assigned(&synced.assignment);
                Ok(Next::Heartbeat)
            }
            Next::Read(Reply::Refused(error)) => Err(error),
            waiting => Ok(waiting),
        };
        match outcome {
            Ok(next) => return client.next = next,
            Err(Error::UnknownMember | Error::FencedInstance) => client.member_id.clear(),
            Err(Error::IllegalGeneration | Error::RebalanceInProgress) => {}
            Err(other) => panic!("a well-behaved classic consumer was refused with {other:?}"),
        }
        client.give_up();
    }

    /// Who reads each partition, of those that the group has not fenced.
    fn owners(&mut self) -> BTreeMap<i32, String> {
        let members = self.world.step(|it| it.view(GROUP)).map(|view| view.members).unwrap_or_default();
        let mut owners = BTreeMap::new();
        for client in &self.clients {
            let member = members.iter().find(|member| *member.id == *client.member_id);
            if member.is_some_and(|member| !client.is_classic || member.epoch == client.epoch) {
                for &partition in &client.owned {
                    let other = owners.insert(partition, client.member_id.clone());
                    assert_eq!(other, None, "{} owns partition {partition} too", client.member_id);
                }
            }
        }
        owners
    }

    fn commit(&mut self, client: &Client, owners: &BTreeMap<i32, String>) {
        let Some(&partition) = self.rng.choice(&client.owned) else { return };
        let (by, commit) = (world::committer(client.identity()), world::commit("t", partition, 1));
        let is_taken = match &client.stream {
            Some(stream) => self.commit_stream(stream, partition),
            None => self.world.step(|coordinator| coordinator.commit(GROUP, by, &[commit])) == [Ok(())],
        };
        if is_taken {
            self.commits += 1;
            assert!(!client.is_outdated, "{} undid a seek", client.member_id);
            let owner = owners.get(&partition).unwrap_or(&client.member_id);
            assert_eq!(*owner, client.member_id, "a fenced member committed to partition {partition}");
        }
    }

    fn assert_settled(&mut self) {
        let view = self.world.step(|coordinator| coordinator.view(GROUP)).unwrap();
        assert_eq!((view.state, view.members.len(), view.rebalance), (State::Stable, CLIENTS, None));
        assert_eq!(view.kind == Kind::Classic, self.clients.iter().all(|client| client.is_classic));
        assert!(self.owners().into_keys().eq(0..self.partitions()), "some partition has no owner");
        assert!(
            !self.clients.iter().any(|client| client.is_outdated),
            "a client kept its position through a seek"
        );
    }
}

fn hear(client: &mut Client, answer: Result<Standing, Error>) {
    match answer {
        Ok(Standing { member_epoch, assignment, .. }) => {
            let told = assignment.map(|topics| topics.into_iter().flat_map(|it| it.partitions).collect());
            let news = told.filter(|told| *told != client.owned);
            (client.epoch, client.next, client.owes_report) = (member_epoch, Next::Heartbeat, news.is_some());
            client.owned = news.unwrap_or(mem::take(&mut client.owned));
        }
        // Neither a lost answer nor a failover may fence its epoch.
        Err(Error::UnknownMember | Error::UnreleasedInstance) => {
            client.epoch = 0;
            client.give_up();
        }
        Err(other) => panic!("a well-behaved consumer was refused with {other:?}"),
    }
}
