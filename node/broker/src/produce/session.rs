//! What one connection must remember, so that a batch which meets an election does no harm to those behind it.
//!
//! A partition takes any first sequence from a producer that it does not know. So if a producer's first
//! batch is refused and its second, already on the wire, is accepted, the retry of the first looks old, and
//! librdkafka reports it as delivered.
//!
//! From a producer that it knows, the second batch is out of order. Told so, librdkafka takes a new epoch and
//! sends again every unacknowledged batch of every partition, also those that are stored.

use std::hash::BuildHasher;
use std::time::Duration;

use loglane_lanes::Ticket;
use loglane_records::{Batch, BatchError, LaneId, ProducerEpoch, ProducerId, TopicId, TopicSerial};
use loglane_state::Topic;
use loglane_state::partition::SequenceError;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;
use tokio::time::Instant;

use super::Write;
use crate::Error;

/// Keeps a session within about 64 KiB.
const MAX_FIRSTS: usize = 400;
/// By then a client has read the refusal and acted on it, or has dropped the connection.
const MEMORY: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct ProduceSession {
    /// The earliest batch that each producer sent to a partition which may not know it.
    firsts: FxHashMap<(TopicKey, i32, ProducerId), First>,
    /// When `firsts` last overflowed. For a while after, unknown producers have to start at sequence 0.
    lost_track: Option<Instant>,
    /// The newest batch in each lane, which is lost whenever an earlier one of the same run is.
    newest: SmallVec<[(LaneId, Ticket); 3]>,
    /// When a batch last failed in a way that has its client send it again.
    last_setback: Option<Instant>,
    /// When a producer that came from another leader last left a gap.
    last_inherited_gap: Option<Instant>,
    is_strict: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum TopicKey {
    Known(TopicSerial),
    /// The hash of the name or id that the client used for a topic which this node had not heard of.
    Unknown(u64),
}

struct First {
    epoch: ProducerEpoch,
    sequence: i32,
    /// Set if it was drafted. It can still be lost with the leadership.
    ticket: Option<Ticket>,
    at: Instant,
}

impl ProduceSession {
    /// For batches that need not all come by one connection. A producer that a partition does not know must
    /// then start at sequence 0, and nothing has to be remembered.
    pub fn strict() -> Self {
        Self { is_strict: true, ..Self::default() }
    }

    /// For the listener to report a batch that it refused because the topic is unknown here. The client
    /// gave the topic's name, or else its id.
    pub fn unknown_topic(&mut self, name: &str, id: TopicId, partition: i32, records: &[u8]) {
        let topic = if name.is_empty() { TopicKey::by_id(id) } else { TopicKey::by_name(name) };
        self.note_refusal(topic, partition, records);
    }

    /// Remembers a batch that the client will send again.
    pub(super) fn refused(&mut self, write: &Write, error: &Error) {
        let is_retried = matches!(
            error,
            Error::NotLeader
                | Error::UnknownPartition
                | Error::NotEnoughReplicas { .. }
                | Error::DiskFull
                | Error::Unverified
                | Error::Batch(BatchError::Corrupt(_))
        );
        if is_retried {
            self.note_refusal(TopicKey::Known(write.topic.serial), write.partition, &write.records);
        }
    }

    /// Refuses a batch, whose producer the partition does not know, if it may pass one that was not stored.
    pub(super) fn admit_first(
        &self,
        write: &Write,
        batch: Batch<'_>,
        starts_at_zero: bool,
    ) -> Result<(), Error> {
        match batch.base_sequence() {
            0 => Ok(()),
            got if self.is_strict || starts_at_zero => {
                Err(SequenceError::OutOfOrder { got, expected: 0 }.into())
            }
            _ if self.awaits_earlier_batch(write, batch) => Err(Error::NotLeader),
            _ => Ok(()),
        }
    }

    fn awaits_earlier_batch(&self, write: &Write, batch: Batch<'_>) -> bool {
        let first = |topic| self.firsts.get(&(topic, write.partition, batch.producer_id()));
        self.lost_track.is_some_and(|at| at.elapsed() < MEMORY)
            || TopicKey::all(&write.topic).into_iter().filter_map(first).any(|first| first.precedes(batch))
    }

    /// Makes a gap in the sequence retriable, if an earlier batch that will be sent again may be its cause. That of
    /// an inherited producer may have failed at the previous leader, unseen by this connection.
    pub(super) fn excuse_gap(&mut self, error: Error, is_inherited: bool) -> Error {
        let is_gap =
            matches!(error, Error::Sequence(SequenceError::OutOfOrder { got, expected }) if got > expected);
        if !is_gap || self.is_strict {
            return error;
        }
        self.forget_settled();
        // Only the first gap of a series counts, so that one which never closes is reported in the end.
        if is_inherited
            && self.last_inherited_gap.replace(Instant::now()).is_none_or(|at| at.elapsed() >= MEMORY)
        {
            self.note_setback();
        }
        if self.last_setback.is_some_and(|at| at.elapsed() < MEMORY) { Error::NotLeader } else { error }
    }

    pub(super) fn note_setback(&mut self) {
        self.last_setback = Some(Instant::now());
    }

    pub(super) fn drafted(&mut self, lane: LaneId, ticket: Ticket) {
        self.forget_settled();
        self.newest.retain(|(known, _)| *known != lane);
        self.newest.push((lane, ticket));
    }

    fn forget_settled(&mut self) {
        self.newest.retain(|(_, ticket)| {
            let outcome = ticket.outcome();
            if matches!(outcome, Some(Err(_))) {
                self.last_setback = Some(Instant::now());
            }
            outcome.is_none()
        });
    }

    pub(super) fn first_drafted(&mut self, write: &Write, batch: Batch<'_>, ticket: Ticket) {
        for topic in TopicKey::all(&write.topic) {
            self.firsts.remove(&(topic, write.partition, batch.producer_id()));
        }
        self.insert(TopicKey::Known(write.topic.serial), write.partition, batch, Some(ticket));
    }

    fn note_refusal(&mut self, topic: TopicKey, partition: i32, records: &[u8]) {
        self.note_setback();
        if let Ok(batch) = Batch::parse(records)
            && batch.producer_id().0 >= 0
            && !self.firsts.get(&(topic, partition, batch.producer_id())).is_some_and(|f| f.precedes(batch))
        {
            self.insert(topic, partition, batch, None);
        }
    }

    fn insert(&mut self, topic: TopicKey, partition: i32, batch: Batch<'_>, ticket: Option<Ticket>) {
        if self.is_strict {
            return;
        }
        let at = Instant::now();
        if self.firsts.len() >= MAX_FIRSTS {
            self.firsts.retain(|_, first| first.is_open());
            // A table that stays nearly full would be swept on every insert.
            if self.firsts.len() > MAX_FIRSTS / 2 {
                self.firsts.clear();
                self.lost_track = Some(at);
            }
        }
        let first = First { epoch: batch.producer_epoch(), sequence: batch.base_sequence(), ticket, at };
        self.firsts.insert((topic, partition, batch.producer_id()), first);
    }
}

impl TopicKey {
    fn by_name(name: &str) -> Self {
        Self::Unknown(FxBuildHasher.hash_one(name))
    }

    fn by_id(id: TopicId) -> Self {
        Self::Unknown(FxBuildHasher.hash_one(id))
    }

    fn all(topic: &Topic) -> [Self; 3] {
        [Self::Known(topic.serial), Self::by_name(&topic.name), Self::by_id(topic.id)]
    }
}

impl First {
    /// Whether the batch may yet be sent again.
    fn is_open(&self) -> bool {
        self.ticket.as_ref().is_none_or(|ticket| ticket.outcome() != Some(Ok(())))
            && self.at.elapsed() < MEMORY
    }

    fn precedes(&self, batch: Batch<'_>) -> bool {
        self.epoch == batch.producer_epoch() && self.sequence < batch.base_sequence() && self.is_open()
    }
}
