//! Members of a KIP-848 group, which come and go, and sometimes sleep through their session and then commit.
//! In a run with transactions they copy what they read, and commit in those.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use loglane_broker::{Broker, Error};
use loglane_checkers::{Action, Key, Outcome, Process};
use loglane_groups::consumer::{Heartbeat, Standing};
use loglane_records::TopicId;

use super::consumer::Reader;
use super::transactions::Copier;
use super::{Guess, register};
use crate::world::{Miss, World, outcome_of};

pub const GROUP: &str = "readers";
pub const SESSION_MS: u64 = 1000;

struct Member {
    world: Rc<World>,
    /// The partitions of its topic, by index.
    keys: Vec<Key>,
    process: Process,
    id: String,
    epoch: i32,
    topic_id: Option<TopicId>,
    /// A reader starts once the committed offset is known.
    owned: BTreeMap<i32, Option<Reader>>,
    coordinator: Guess,
}

/// Runs one member after another.
pub async fn slot(world: Rc<World>, keys: Vec<Key>, mut copier: Option<Copier>) {
    while world.goes_on(0..500).await {
        let process = world.number();
        let (id, (topic_id, owned, coordinator)) = (format!("member-{process}"), Default::default());
        Member {
            world: world.clone(),
            keys: keys.clone(),
            process,
            id,
            epoch: 0,
            topic_id,
            owned,
            coordinator,
        }
        .run(&mut copier)
        .await;
    }
}

impl Member {
    async fn run(mut self, copier: &mut Option<Copier>) {
        while self.world.goes_on(50..200).await {
            match self.heartbeat(self.epoch).await {
                Ok(standing) => self.take(standing),
                Err(Miss::Refused(Error::Group(_))) => return,
                Err(_) => {}
            }
            match fastrand::u8(..40) {
                0 => return drop(self.heartbeat(-1).await),
                1 | 2 => _ = self.world.goes_on(SESSION_MS..2 * SESSION_MS).await,
                _ => {}
            }
            if let Some(index) = fastrand::choice(self.owned.keys().copied()) {
                self.work_on(index, copier).await;
            }
        }
    }

    async fn heartbeat(&mut self, member_epoch: i32) -> Result<Standing, Miss> {
        let (topic, owned) =
            (self.world.partition(self.keys[0]).topic, Vec::from_iter(self.owned.keys().copied()));
        let beat = Heartbeat {
            member_id: &self.id,
            member_epoch,
            rebalance_timeout: Some(Duration::from_millis(SESSION_MS)),
            topics: Some(vec![&topic]),
            owned: Some(self.topic_id.map(|id| (id, &owned[..])).into_iter().collect()),
            ..Heartbeat::default()
        };
        let node = self.coordinator.coordinator(&self.world, GROUP).await;
        let send = |broker: Arc<Broker>| async move { broker.consumer_heartbeat(GROUP, beat).await };
        let standing = self.world.ask(node, send).await;
        self.coordinator.learn(&standing);
        standing
    }

    fn take(&mut self, standing: Standing) {
        self.epoch = standing.member_epoch;
        let Some(mut assignment) = standing.assignment else { return };
        let (topic_id, indexes) = assignment.pop().map(|topic| (topic.id, topic.partitions)).unzip();
        let indexes = indexes.unwrap_or_default();
        self.topic_id = topic_id;
        self.owned.retain(|index, _| indexes.contains(index));
        for index in indexes {
            self.owned.entry(index).or_insert_with(|| {
                let (key, epoch) = (self.keys[index as usize], Some(self.epoch.into()));
                let assign = Action::Assign { key, from: None, group: Some(GROUP.into()), epoch };
                self.world.note(self.process, self.world.now(), assign, Outcome::Ok);
                None
            });
        }
    }

    async fn work_on(&mut self, index: i32, copier: &mut Option<Copier>) {
        let (world, key) = (&self.world, self.keys[index as usize]);
        let (partition, node) = (world.partition(key), self.coordinator.coordinator(world, GROUP).await);
        let Some(Some(reader)) = self.owned.get_mut(&index) else {
            let start = world.ask(node, |broker| register::committed(broker, GROUP, &partition)).await;
            let start = start.ok().filter(|(_, is_stable)| *is_stable);
            self.owned.insert(index, start.map(|(start, _)| Reader::new(key, start.unwrap_or(0))));
            return;
        };
        let records = reader.poll(world, self.process).await.unwrap_or_default();
        if let Some(copier) = copier {
            if !copier.copy(world, (&self.id, self.epoch), key, &records).await {
                self.owned.insert(index, None);
                let rewind = Action::Assign { key, from: None, group: Some(GROUP.into()), epoch: None };
                world.note(self.process, world.now(), rewind, Outcome::Ok);
            }
            return;
        }
        let (start, offset) = (world.now(), reader.next);
        let commit = |broker| register::commit(broker, GROUP, (&self.id, self.epoch), &partition, offset);
        let outcome = outcome_of(&world.ask(node, commit).await);
        let commit = Action::Commit { group: GROUP.into(), key, offset, epoch: Some(self.epoch.into()) };
        world.note(self.process, start, commit, outcome);
    }
}
