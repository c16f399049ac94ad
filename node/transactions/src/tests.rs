//! The rules, driven as the broker drives them.

mod ending;
mod fencing;
mod upkeep;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bytes::Bytes;
use loglane_coordination::{Now, Record, Replicated};
use loglane_records::{Outcome, PartitionId, ProducerId, TopicSerial};

use crate::{Config, Coordinator, Decision, Error, Init, Partition, Producer, Protocol, Shard, State};

const ID: &str = "payments";
const TIMEOUT: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);
const CONFIG: Config =
    Config { max_timeout: HOUR, id_expiration: HOUR.saturating_mul(24), sweep_interval: HOUR };

/// The leader of one shard, with a log and clocks that tests move by hand.
struct World {
    shard: Shard,
    now: Now,
    uncommitted: Vec<Record>,
    /// The markers that have been asked for and not yet written.
    decisions: Vec<Decision>,
    /// What the incremental checkpoints add up to.
    checkpoint: BTreeMap<Bytes, Bytes>,
    last_spare: i64,
}

fn partition(index: u32) -> Partition<'static> {
    Partition { id: PartitionId { topic: TopicSerial(1), index }, topic: "t" }
}

impl World {
    fn new() -> Self {
        let (shard, uncommitted, decisions, checkpoint) = Default::default();
        let now = Now { instant: Instant::now(), unix_ms: 1_000_000_000 };
        Self { shard, now, uncommitted, decisions, checkpoint, last_spare: 0 }
    }

    /// With a producer that has a transaction open on partition 0.
    fn open() -> (Self, Producer) {
        let mut world = Self::new();
        let producer = world.init(None).unwrap();
        world.add(producer, 0).unwrap();
        (world, producer)
    }

    /// Runs a rule, and leaves its records uncommitted.
    fn draft<T>(&mut self, rule: impl FnOnce(&mut Coordinator<'_>) -> T) -> T {
        let mut coordinator = self.shard.coordinate(self.now, CONFIG);
        let (outcome, effects) = (rule(&mut coordinator), coordinator.finish());
        self.uncommitted.extend(effects.records);
        self.decisions.extend(effects.decisions);
        outcome
    }

    fn commit(&mut self) {
        for Record { key, value } in self.uncommitted.drain(..) {
            self.shard.apply(&key, value.as_deref()).unwrap();
        }
    }

    /// Runs a request, checks that a refusal changes nothing, and commits.
    fn ask<T>(&mut self, rule: impl FnOnce(&mut Coordinator<'_>) -> Result<T, Error>) -> Result<T, Error> {
        self.commit();
        let outcome = self.draft(rule);
        assert!(matches!(outcome, Ok(_) | Err(Error::Concurrent)) || self.uncommitted.is_empty());
        self.commit();
        outcome
    }

    fn spare(&mut self) -> ProducerId {
        self.last_spare += 1;
        ProducerId(self.last_spare)
    }

    fn init(&mut self, had: Option<Producer>) -> Result<Producer, Error> {
        let spare = self.spare();
        self.ask(|it| it.init(ID, Init { timeout: TIMEOUT, had }, spare))
    }

    fn add(&mut self, producer: Producer, index: u32) -> Result<(), Error> {
        self.ask(|it| it.add(ID, producer, &[partition(index)]))
    }

    fn end(&mut self, producer: Producer, outcome: Outcome, protocol: Protocol) -> Result<Producer, Error> {
        let spare = self.spare();
        self.ask(|it| it.end(ID, producer, outcome, protocol, Some(spare)))
    }

    /// Writes the markers of the one transaction that has been decided.
    #[track_caller]
    fn mark(&mut self) -> Decision {
        let [decision] = <[_; 1]>::try_from(std::mem::take(&mut self.decisions)).unwrap();
        self.draft(|it| it.complete(&decision.id));
        self.commit();
        decision
    }

    fn state(&mut self) -> Option<State> {
        self.ask(|it| Ok(it.describe(ID)?.state)).ok()
    }

    /// Moves both clocks on, and does what is due.
    fn wait(&mut self, time: Duration) {
        self.now =
            Now { instant: self.now.instant + time, unix_ms: self.now.unix_ms + time.as_millis() as i64 };
        while self.shard.next_deadline(self.now) <= self.now.instant {
            self.draft(|it| it.tick());
        }
        self.commit();
    }

    /// The leader dies with all that is uncommitted. A replica restored from checkpoints takes over.
    fn fail_over(&mut self) {
        for Record { key, value } in self.shard.take_changes() {
            match value {
                Some(value) => self.checkpoint.insert(key, value),
                None => self.checkpoint.remove(&key),
            };
        }
        assert_eq!(self.checkpoint, self.shard.rows().map(|it| (it.key, it.value.unwrap())).collect());
        (self.shard, self.uncommitted, self.decisions) = Default::default();
        self.checkpoint.iter().for_each(|(key, value)| self.shard.apply(key, Some(value)).unwrap());
        self.wait(Duration::ZERO);
    }

    /// Starts producers until one has the last epoch that a client can have.
    fn exhaust(&mut self) -> Producer {
        std::iter::repeat_with(|| self.init(None).unwrap()).find(|it| it.is_exhausted()).unwrap()
    }
}

fn later(producer: Producer, epochs: i16) -> Producer {
    Producer::new(producer.id.0, producer.epoch.0 + epochs)
}
