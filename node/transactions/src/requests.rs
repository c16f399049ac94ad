//! What a producer can ask of its coordinator. A refusal other than [`Error::Concurrent`] changes nothing.

use std::time::Duration;

use loglane_coordination::Producer;
use loglane_coordination::codec::MAX_STRING_BYTES;
use loglane_records::{Outcome, PartitionId, ProducerEpoch, ProducerId};

use crate::coordinator::Coordinator;
use crate::error::Error;
use crate::transaction::{Partition, Partitions, State, Transaction};

/// Every change writes all of a transaction's partitions again.
const MAX_PARTITIONS_BYTES: usize = 1 << 20;
/// No client is given this epoch, so every client can be fenced.
const LAST_EPOCH: ProducerEpoch = ProducerEpoch(i16::MAX);

/// A producer's request for an epoch.
#[derive(Clone, Copy, Debug)]
pub struct Init {
    pub timeout: Duration,
    /// What the client has had so far, if it is recovering from an error rather than starting.
    pub had: Option<Producer>,
}

/// How a producer runs its transactions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// It adds partitions itself, and keeps its epoch.
    SharedEpoch,
    /// KIP-890: partitions are added as it writes to them, and each transaction has its own epoch.
    OwnEpoch,
}

impl Coordinator<'_> {
    /// Gives the caller the id's next epoch, which fences whoever has had it. An open transaction is aborted
    /// first. `spare` is a producer id that nobody has had.
    pub fn init(
        &mut self,
        id: &str,
        Init { timeout, had }: Init,
        spare: ProducerId,
    ) -> Result<Producer, Error> {
        check_id(id)?;
        if timeout.is_zero() || timeout > self.config.max_timeout {
            return Err(Error::InvalidTimeout);
        }
        let producer = match self.get(id) {
            None => first_epoch(spare),
            Some(known) => {
                let is_retry = had.is_some() && had == known.replaced;
                if !is_retry && had.is_some_and(|had| !known.is_current(had)) {
                    return Err(Error::Fenced);
                }
                match known.state {
                    State::Prepared(_) => return Err(Error::Concurrent),
                    State::Ongoing => {
                        let fenced = Transaction { replaced: had, ..known.clone().with_next_epoch() };
                        self.decide(id, fenced, Outcome::Abort);
                        return self.init(id, Init { timeout, had }, spare);
                    }
                    _ if is_retry && known.producer.epoch != LAST_EPOCH => known.producer,
                    _ if known.producer.is_exhausted() => first_epoch(spare),
                    _ => next_epoch(known.producer),
                }
            }
        };
        let transaction = Transaction {
            producer,
            replaced: had,
            state: State::Empty,
            timeout,
            partitions: Partitions::default(),
            started_at_ms: -1,
            updated_at_ms: self.now.unix_ms,
            has_own_epoch: false,
        };
        self.put(id, transaction);
        Ok(producer)
    }

    /// Adds partitions to the producer's transaction, which begins if it has none.
    pub fn add(&mut self, id: &str, producer: Producer, partitions: &[Partition<'_>]) -> Result<(), Error> {
        let known = self.of_producer(id, producer)?;
        let is_open = known.state == State::Ongoing;
        if is_open && partitions.iter().all(|it| known.partitions.contains(it.id)) {
            return Ok(());
        }
        let mut open = Transaction { state: State::Ongoing, replaced: None, ..known.clone() };
        partitions.iter().for_each(|&it| open.partitions.insert(it));
        if open.partitions.record_bytes() > MAX_PARTITIONS_BYTES {
            return Err(Error::TooManyPartitions);
        }
        if !is_open {
            open.started_at_ms = self.now.unix_ms;
            self.abort_after(id, open.timeout);
        }
        self.put(id, open);
        Ok(())
    }

    /// Whether each partition is part of the producer's open transaction.
    pub fn verify(
        &self,
        id: &str,
        producer: Producer,
        partitions: impl Iterator<Item = PartitionId>,
    ) -> Result<Vec<bool>, Error> {
        let known = self.of_producer(id, producer)?;
        Ok(partitions.map(|it| known.partitions.contains(it)).collect())
    }

    /// Commits or aborts, and returns what the client is to go on with. A producer that
    /// [is exhausted](Producer::is_exhausted) needs a `spare` id to end a transaction with its own epoch.
    pub fn end(
        &mut self,
        id: &str,
        producer: Producer,
        outcome: Outcome,
        protocol: Protocol,
        spare: Option<ProducerId>,
    ) -> Result<Producer, Error> {
        let has_own_epoch = protocol == Protocol::OwnEpoch;
        if has_own_epoch && self.get(id).is_some_and(|known| known.replaced == Some(producer)) {
            return self.end_again(id, outcome, spare);
        }
        let known = self.of_producer(id, producer)?;
        let ending = match (known.state, has_own_epoch) {
            (State::Ongoing, false) => Transaction { has_own_epoch, ..known.clone() },
            (State::Ongoing, true) => known.clone().with_next_epoch(),
            (State::Complete(earlier), false) if earlier == outcome => return Ok(producer),
            // The client cannot know whether a write that failed has begun a transaction.
            (_, true) if outcome == Outcome::Abort => {
                Transaction { started_at_ms: self.now.unix_ms, ..known.clone().with_next_epoch() }
            }
            _ => return Err(Error::InvalidState),
        };
        let next = ending.producer;
        self.decide(id, ending, outcome);
        if next.epoch == LAST_EPOCH { self.end_again(id, outcome, spare) } else { Ok(next) }
    }

    /// Answers a client that has not heard how its transaction ended, or what its next epoch is.
    fn end_again(
        &mut self,
        id: &str,
        outcome: Outcome,
        spare: Option<ProducerId>,
    ) -> Result<Producer, Error> {
        let known = self.get(id).ok_or(Error::UnknownProducer)?;
        match known.state {
            State::Empty | State::Ongoing => Err(Error::Fenced),
            State::Prepared(earlier) | State::Complete(earlier) if earlier != outcome => {
                Err(Error::InvalidState)
            }
            // The markers need the old producer id.
            State::Prepared(_) if known.producer.epoch == LAST_EPOCH => Err(Error::Concurrent),
            State::Complete(_) if known.producer.epoch == LAST_EPOCH => {
                let producer = first_epoch(spare.ok_or(Error::Concurrent)?);
                self.put(id, Transaction { producer, ..known.clone() });
                Ok(producer)
            }
            State::Prepared(_) | State::Complete(_) => Ok(known.producer),
        }
    }

    /// The id's producer, and its open or last transaction.
    pub fn describe(&self, id: &str) -> Result<&Transaction, Error> {
        check_id(id)?;
        self.get(id).ok_or(Error::NotFound)
    }

    /// The id's state, if this is its producer and no transaction of it is being ended.
    fn of_producer(&self, id: &str, producer: Producer) -> Result<&Transaction, Error> {
        check_id(id)?;
        match self.get(id).filter(|known| known.producer.id == producer.id) {
            None => Err(Error::UnknownProducer),
            Some(known) if !known.is_current(producer) => Err(Error::Fenced),
            Some(Transaction { state: State::Prepared(_), .. }) => Err(Error::Concurrent),
            Some(known) => Ok(known),
        }
    }
}

impl Transaction {
    fn is_current(&self, producer: Producer) -> bool {
        producer == self.producer && producer.epoch != LAST_EPOCH
    }

    /// Markers of the next epoch keep whatever is still on its way in this one out of the partitions.
    pub(crate) fn with_next_epoch(self) -> Self {
        Self {
            producer: next_epoch(self.producer),
            replaced: Some(self.producer),
            has_own_epoch: true,
            ..self
        }
    }
}

fn first_epoch(id: ProducerId) -> Producer {
    Producer { id, epoch: ProducerEpoch(0) }
}

fn next_epoch(producer: Producer) -> Producer {
    Producer { epoch: ProducerEpoch(producer.epoch.0 + 1), ..producer }
}

fn check_id(id: &str) -> Result<(), Error> {
    if (1..=MAX_STRING_BYTES).contains(&id.len()) { Ok(()) } else { Err(Error::InvalidId) }
}
