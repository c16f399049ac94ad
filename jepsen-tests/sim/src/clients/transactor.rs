//! A transactional producer of either protocol. Copies of its requests arrive late, as from a connection it has given up.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use loglane_broker::coordinator::Transactor;
use loglane_broker::produce::{Acks, ProduceSession, Transaction, Write};
use loglane_broker::{Broker, Error};
use loglane_checkers::{Action, Input, Key, Outcome, Process, TransactionId};
use loglane_groups::classic::Identity;
use loglane_records::Outcome::{Abort, Commit};
use loglane_state::partition::SequenceError;
use loglane_transactions::{Error as Refusal, Init, Partition, Producer, Protocol};
use tokio::task::spawn_local;

use super::member::GROUP;
use super::producer::{Author, Outgoing};
use super::{Guess, register, topic_of};
use crate::world::{Miss, PATIENCE, World, pause};

const ATTEMPTS: usize = 5;
const LATE_MS: std::ops::Range<u64> = 0..1200;

/// One life of a producer.
pub struct Instance {
    caller: Caller,
    process: Process,
    transaction: TransactionId,
    /// The partitions of this transaction.
    added: BTreeSet<Key>,
    /// The next of each partition, in this epoch.
    sequences: BTreeMap<Key, i32>,
    guesses: BTreeMap<Target, Guess>,
}

/// What every request carries.
#[derive(Clone)]
struct Caller {
    world: Rc<World>,
    name: Rc<str>,
    protocol: Protocol,
    timeout: Duration,
    producer: Producer,
}

#[derive(Clone)]
enum Request {
    Init { had: Option<Producer> },
    Add(Key),
    AddGroup,
    Produce(Key, Bytes),
    CommitOffset { member: String, epoch: i32, key: Key, offset: i64 },
    End(loglane_records::Outcome),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Target {
    Transactions,
    Group,
    Leader(Key),
}

#[derive(Clone, Copy)]
enum Answer {
    Done,
    Placed(i64),
    GoOnAs(Producer),
}

impl Instance {
    /// Fences all others of this name.
    pub async fn start(world: &Rc<World>, name: &str, protocol: Protocol, timeout: Duration) -> Option<Self> {
        let producer = Producer::new(-1, -1);
        let caller = Caller { world: world.clone(), name: name.into(), protocol, timeout, producer };
        let (transaction, added, sequences, guesses) = Default::default();
        let mut instance = Self { caller, process: world.number(), transaction, added, sequences, guesses };
        let init = Action::InitTransactions { name: name.into() };
        instance.call_as(init, Request::Init { had: None }).await.then_some(instance)
    }

    pub fn begin(&mut self) {
        self.transaction = self.caller.world.number().into();
        self.added.clear();
    }

    /// Returns whether a batch was acknowledged.
    pub async fn send(&mut self, key: Key, is_compacted: bool) -> bool {
        let Some(mut batch) = self.prepare(key, is_compacted).await else { return false };
        let offset = match self.call(Request::Produce(key, batch.bytes.clone())).await {
            Ok(Answer::Placed(offset)) => Some(offset),
            Ok(_) => unreachable!("a produce is answered with an offset"),
            Err(outcome) => {
                batch.outcome = outcome;
                None
            }
        };
        batch.note(&self.caller.world, self.process, key, offset);
        offset.is_some()
    }

    /// Sends a batch that arrives only after this producer has given up on it.
    pub async fn send_too_late(&mut self, key: Key, is_compacted: bool) {
        let Some(mut batch) = self.prepare(key, is_compacted).await else { return };
        batch.outcome = Miss::Unanswered.outcome();
        batch.note(&self.caller.world, self.process, key, None);
        self.caller.deliver_late(Request::Produce(key, batch.bytes));
    }

    async fn prepare(&mut self, key: Key, is_compacted: bool) -> Option<Outgoing> {
        if self.shares_epoch() && self.added.insert(key) {
            self.call(Request::Add(key)).await.ok()?;
        }
        let sequence = self.sequences.entry(key).or_default();
        let author = Author {
            producer: self.caller.producer,
            sequence: *sequence,
            transaction: Some(self.transaction),
        };
        let batch = Outgoing::new(&self.caller.world, is_compacted, Some(author));
        *sequence += batch.record_count();
        Some(batch)
    }

    /// Returns whether the offset has become part of the transaction.
    pub async fn commit_offset(&mut self, (member, epoch): (&str, i32), key: Key, offset: i64) -> bool {
        (!self.shares_epoch() || self.call(Request::AddGroup).await.is_ok())
            && self.call(Request::CommitOffset { member: member.into(), epoch, key, offset }).await.is_ok()
    }

    pub async fn commit(&mut self, input: Option<Input>) -> bool {
        let commit = Action::CommitTransaction { transaction: self.transaction, input };
        self.call_as(commit, Request::End(Commit)).await
    }

    pub async fn abort(&mut self) -> bool {
        self.call_as(Action::AbortTransaction { transaction: self.transaction }, Request::End(Abort)).await
    }

    /// After an error it needs a new epoch, in which its sequences start again. Returns whether it got one.
    pub async fn recover(&mut self) -> bool {
        (self.abort().await && !self.shares_epoch())
            || self.call(Request::Init { had: Some(self.caller.producer) }).await.is_ok()
    }

    fn shares_epoch(&self) -> bool {
        self.caller.protocol == Protocol::SharedEpoch
    }

    async fn call_as(&mut self, action: Action, request: Request) -> bool {
        let start = self.caller.world.now();
        let result = self.call(request).await;
        let is_ok = result.is_ok();
        self.caller.world.note(self.process, start, action, result.err().unwrap_or(Outcome::Ok));
        is_ok
    }

    /// Repeats a request until its answer is final. It has failed only if every attempt has.
    async fn call(&mut self, request: Request) -> Result<Answer, Outcome> {
        let mut outcome = Miss::Unsent.outcome();
        for _ in 0..ATTEMPTS {
            let guess = self.guesses.entry(request.target()).or_default();
            let miss = match self.caller.attempt(&request, guess).await {
                Ok(answer) => return Ok(self.accept(request, answer)),
                Err(miss) => miss,
            };
            if !matches!(outcome, Outcome::Unknown(_)) {
                outcome = miss.outcome();
            }
            match miss {
                Miss::Refused(Error::Transaction(Refusal::Concurrent)) => {}
                Miss::Refused(error @ Error::Sequence(SequenceError::OutOfOrder { .. })) => {
                    self.caller.world.break_down(format!("process {} left no gap: {error}", self.process));
                    break;
                }
                Miss::Refused(Error::Transaction(_) | Error::Sequence(_) | Error::Group(_)) => break,
                _ => {}
            }
            pause(20..150).await;
        }
        Err(outcome)
    }

    fn accept(&mut self, request: Request, answer: Answer) -> Answer {
        // Where transactions share an epoch, only its sequence shows that a request belongs to an earlier one.
        let may_repeat = match request {
            Request::Init { had } => had.is_some(),
            Request::Produce(..) | Request::Add(_) | Request::AddGroup => true,
            Request::CommitOffset { .. } | Request::End(_) => !self.shares_epoch(),
        };
        if may_repeat && fastrand::u8(..6) == 0 {
            self.caller.deliver_late(request);
        }
        if let Answer::GoOnAs(producer) = answer
            && producer != self.caller.producer
        {
            self.caller.producer = producer;
            self.sequences.clear();
        }
        answer
    }
}

impl Request {
    fn target(&self) -> Target {
        match self {
            Self::Init { .. } | Self::Add(_) | Self::AddGroup | Self::End(_) => Target::Transactions,
            Self::CommitOffset { .. } => Target::Group,
            Self::Produce(key, _) => Target::Leader(*key),
        }
    }
}

impl Caller {
    fn deliver_late(&self, request: Request) {
        let caller = self.clone();
        spawn_local(async move {
            if caller.world.goes_on(LATE_MS).await {
                caller.attempt(&request, &mut Guess::default()).await.ok();
            }
        });
    }

    async fn attempt(&self, request: &Request, guess: &mut Guess) -> Result<Answer, Miss> {
        let world = &*self.world;
        let node = match request.target() {
            Target::Transactions => guess.transaction_coordinator(world, &self.name).await,
            Target::Group => guess.coordinator(world, GROUP).await,
            Target::Leader(key) => guess.leader(world, &world.partition(key)).await,
        };
        // Boxed, since every caller would hold its large state many times over.
        let answer = world.ask(node, |broker| Box::pin(self.serve(broker, request))).await;
        guess.learn(&answer);
        answer
    }

    /// What the Kafka listener does with the request.
    async fn serve(&self, broker: Arc<Broker>, request: &Request) -> Result<Answer, Error> {
        let (id, protocol) = (&*self.name, self.protocol);
        let by = Transactor { id, producer: self.producer };
        match request {
            &Request::Init { had } => {
                broker.init_transactions(id, Init { timeout: self.timeout, had }).await.map(Answer::GoOnAs)
            }
            Request::Add(key) => {
                let partition = self.world.partition(*key);
                let topic = topic_of(&broker, &partition).await?;
                let (id, _) = topic.partition(partition.index).ok_or(Error::UnknownPartition)?;
                broker.add_to_transaction(by, &[Partition { id, topic: &partition.topic }]).await?;
                Ok(Answer::Done)
            }
            Request::AddGroup => broker.add_group_to_transaction(by, GROUP).await.map(|()| Answer::Done),
            Request::Produce(key, records) => {
                let partition = self.world.partition(*key);
                let topic = topic_of(&broker, &partition).await?;
                let write = Write { topic, partition: partition.index, records: records.clone() };
                let within = Transaction { id, adds_partitions: protocol == Protocol::OwnEpoch };
                let produced = broker
                    .produce_in(Some(within), &mut ProduceSession::default(), Acks::All, vec![write])
                    .await;
                Ok(Answer::Placed(produced.outcomes(PATIENCE).await.remove(0)?.base.0))
            }
            Request::CommitOffset { member, epoch, key, offset } => {
                let who = Identity { member_id: member, instance_id: None, generation: *epoch };
                let partition = self.world.partition(*key);
                let commits = [register::position(&partition, *offset)];
                broker
                    .commit_offsets_in_transaction(GROUP, (by, protocol), who, &commits)
                    .await?
                    .remove(0)?;
                Ok(Answer::Done)
            }
            &Request::End(outcome) => broker.end_transaction(by, outcome, protocol).await.map(Answer::GoOnAs),
        }
    }
}
