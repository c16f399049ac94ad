//! Producers. A record carries its value in its only header.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use loglane_broker::produce::{Acks, ProduceSession, Write};
use loglane_broker::{Broker, Error, now_ms};
use loglane_checkers::{Action, Key, Outcome, Partition, Process, Row, TransactionId, Value};
use loglane_records::{BatchBuilder, Compression, NodeId};
use loglane_transactions::Producer;

use super::{Guess, topic_of};
use crate::world::{Miss, PATIENCE, World, pause};

const IN_FLIGHT: usize = 3;
const ROWS: u32 = 6;

/// Who sends a batch, and its place among that producer's.
pub struct Author {
    pub producer: Producer,
    pub sequence: i32,
    pub transaction: Option<TransactionId>,
}

pub struct Outgoing {
    since: Duration,
    records: Vec<(Value, Option<Row>)>,
    transaction: Option<TransactionId>,
    pub bytes: Bytes,
    /// What to say if it is never acknowledged.
    pub outcome: Outcome,
}

/// Pipelines batches and retries them until they are acknowledged.
pub async fn idempotent(world: Rc<World>, key: Key, is_compacted: bool) {
    let (process, partition) = (world.number(), world.partition(key));
    // Far from the ids that the cluster gives to transactional producers.
    let producer = Producer::new(i64::from(process) << 32, 0);
    let (mut leader, mut connection) = (Guess::default(), (None, ProduceSession::default()));
    let (mut window, mut sequence) = (Vec::<Outgoing>::new(), 0);
    while world.goes_on(20..200).await {
        // A node remembers only the last few batches, so the window does not pass one that is unanswered.
        if window.is_empty() {
            window.resize_with(fastrand::usize(1..=IN_FLIGHT), || {
                let batch = Outgoing::new(
                    &world,
                    is_compacted,
                    Some(Author { producer, sequence, transaction: None }),
                );
                sequence += batch.record_count();
                batch
            });
        }
        let node = leader.leader(&world, &partition).await;
        if node != connection.0 {
            connection = (node, ProduceSession::default());
        }
        let results = send(&world, node, &mut connection.1, &partition, &window).await;
        results.iter().for_each(|result| leader.learn(result));
        // This producer leaves no gaps, and a real one would take the error for the loss of its place.
        if results.iter().any(|result| matches!(result, Err(Miss::Refused(Error::Sequence(_))))) {
            world.break_down(format!(
                "{partition} answered the batches of process {process} with {results:?}"
            ));
            break;
        }
        let mut results = results.into_iter();
        window.retain_mut(|batch| !batch.settle(&world, process, key, results.next().expect("one for each")));
    }
    window.iter().for_each(|batch| batch.note(&world, process, key, None));
}

/// Sends each batch once, so that a refusal is final.
pub async fn plain(world: Rc<World>, key: Key) {
    let (partition, mut leader) = (world.partition(key), Guess::default());
    while world.goes_on(20..300).await {
        let (process, mut batch) = (world.number(), [Outgoing::new(&world, false, None)]);
        let node = leader.leader(&world, &partition).await;
        let result = send(&world, node, &mut ProduceSession::default(), &partition, &batch).await.remove(0);
        leader.learn(&result);
        if !batch[0].settle(&world, process, key, result) {
            batch[0].note(&world, process, key, None);
        }
    }
}

/// Gives each batch's offset.
async fn send(
    world: &World,
    node: Option<NodeId>,
    session: &mut ProduceSession,
    partition: &Partition,
    batches: &[Outgoing],
) -> Vec<Result<i64, Miss>> {
    let request = |broker: Arc<Broker>| async move {
        let mut placed = Vec::new();
        for batch in batches {
            let topic = topic_of(&broker, partition).await.inspect_err(|_| assert!(placed.is_empty()))?;
            let write = Write { topic, partition: partition.index, records: batch.bytes.clone() };
            let acks = if fastrand::bool() { Acks::All } else { Acks::Leader };
            placed.push(broker.produce(session, acks, vec![write]).await);
            pause(0..8).await;
        }
        let mut results = Vec::new();
        for produced in placed {
            results
                .push(produced.outcomes(PATIENCE).await.remove(0).map(|it| it.base.0).map_err(Miss::Refused));
        }
        Ok(results)
    };
    world.ask(node, request).await.unwrap_or_else(|miss| vec![Err(miss); batches.len()])
}

impl Outgoing {
    pub fn new(world: &World, is_compacted: bool, author: Option<Author>) -> Self {
        let row = || Row { id: fastrand::u32(..ROWS), tombstone: fastrand::u8(..5) == 0 };
        let record = |_| (Value::from(world.number()), is_compacted.then(row));
        let records: Vec<_> = (0..fastrand::u8(1..4)).map(record).collect();

        let mut batch = BatchBuilder::new();
        let transaction = author.as_ref().and_then(|author| author.transaction);
        if let Some(Author { producer: Producer { id, epoch }, sequence, .. }) = author {
            match transaction {
                Some(_) => batch.transactional(id, epoch, sequence),
                None => batch.producer(id, epoch, sequence),
            };
        }
        for (value, row) in &records {
            let (key, header) = (row.map(|row| [row.id as u8]), value.to_be_bytes());
            let padding = vec![0; fastrand::usize(..2000)];
            let padding = row.is_none_or(|row| !row.tombstone).then_some(&padding[..]);
            let headers = [(&b"value"[..], Some(&header[..]))].into_iter();
            batch.push_with_headers(now_ms(), key.as_ref().map(|key| &key[..]), padding, headers);
        }
        let bytes = batch.finish_compressed(if fastrand::u8(..4) == 0 {
            Compression::Snappy
        } else {
            Compression::None
        });
        Self { since: world.now(), records, transaction, bytes, outcome: Miss::Unsent.outcome() }
    }

    pub fn record_count(&self) -> i32 {
        self.records.len() as i32
    }

    /// Takes in the result of one attempt, and says whether that acknowledged it.
    fn settle(&mut self, world: &World, process: Process, key: Key, result: Result<i64, Miss>) -> bool {
        match &result {
            Ok(base) => self.note(world, process, key, Some(*base)),
            Err(_) if matches!(self.outcome, Outcome::Unknown(_)) => {}
            Err(miss) => self.outcome = miss.outcome(),
        }
        result.is_ok()
    }

    pub fn note(&self, world: &World, process: Process, key: Key, base: Option<i64>) {
        for (delta, &(value, row)) in (0..).zip(&self.records) {
            let send = Action::Send {
                key,
                value,
                row,
                offset: base.map(|base| base + delta),
                transaction: self.transaction,
            };
            // The batches of a window start at one instant and can be answered in any order, but values count up.
            let start = self.since - Duration::from_millis(1) + Duration::from_nanos(value);
            world.note(process, start, send, if base.is_some() { Outcome::Ok } else { self.outcome.clone() });
        }
    }
}
