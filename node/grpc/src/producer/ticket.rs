//! Idempotence for producers that do not know their records' partitions, and so cannot count sequences.
//!
//! Each request takes the producer's next epoch, in which every partition expects sequence 0. A partition
//! then knows a repeat of its batch, and fences a request that was given up once a later one has arrived.

use std::fmt;

use loglane_broker::{Broker, Error};
use loglane_records::{ProducerEpoch, ProducerId, TopicSerial};
use loglane_state::Topic;
use parking_lot::Mutex;

/// The right to one request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Turn {
    pub producer: ProducerId,
    pub epoch: ProducerEpoch,
}

/// A turn as a client holds it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Ticket {
    pub turn: Turn,
    topic: TopicSerial,
    /// A repeat must put each key where the first try did, even if the topic has grown since.
    pub partitions: u32,
}

/// Turns for requests without a ticket, so that the node's own retries repeat nothing. There are as many as
/// such requests have been under way at once.
#[derive(Default)]
pub(super) struct Spares(Mutex<Vec<Turn>>);

impl Turn {
    pub async fn first(broker: &Broker) -> Result<Self, Error> {
        Ok(Self { producer: broker.next_producer_id().await?, epoch: ProducerEpoch(0) })
    }

    /// `None` when the producer has no more epochs.
    pub fn next(self) -> Option<Self> {
        Some(Self { epoch: ProducerEpoch(self.epoch.0.checked_add(1)?), ..self })
    }

    pub async fn or_first(turn: Option<Self>, broker: &Broker) -> Result<Self, Error> {
        match turn {
            Some(turn) => Ok(turn),
            None => Self::first(broker).await,
        }
    }
}

impl Ticket {
    pub fn new(turn: Turn, topic: &Topic) -> Self {
        Self { turn, topic: topic.serial, partitions: topic.lanes.len() as u32 }
    }

    /// `None` unless it is a ticket for this topic.
    pub fn parse(text: &str, topic: &Topic) -> Option<Self> {
        let [producer, epoch, serial, partitions] = text.trim().splitn(4, '-').collect::<Vec<_>>()[..] else {
            return None;
        };
        let turn =
            Turn { producer: ProducerId(producer.parse().ok()?), epoch: ProducerEpoch(epoch.parse().ok()?) };
        let ticket =
            Self { turn, topic: TopicSerial(serial.parse().ok()?), partitions: partitions.parse().ok()? };
        (ticket.topic == topic.serial && ticket.partitions > 0).then_some(ticket)
    }

    /// Where the records without a key go. One request after another goes round the partitions.
    pub fn keyless_partition(self) -> u32 {
        let Turn { producer, epoch } = self.turn;
        ((producer.0 as u64 + epoch.0 as u64) % u64::from(self.partitions)) as u32
    }
}

impl fmt::Display for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{}-{}", self.turn.producer, self.turn.epoch, self.topic, self.partitions)
    }
}

impl Spares {
    pub fn take(&self) -> Option<Turn> {
        self.0.lock().pop()
    }

    pub fn keep(&self, turn: Option<Turn>) {
        self.0.lock().extend(turn);
    }
}
