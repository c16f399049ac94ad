//! What a partition remembers of an idempotent or transactional producer, and the rules for its next batch.

use bytes::{Buf, BufMut, TryGetError};
use loglane_records::{Batch, LeaderEpoch, NO_SEQUENCE, Offset, ProducerEpoch, ProducerId};

use super::Moment;

/// A client keeps at most this many batches in flight, so it retries no older one.
const REMEMBERED: usize = 5;
/// Stored for a producer that is not idle.
const ACTIVE: i64 = i64::MIN;
/// Stored in place of an offset that there is not.
const NONE: i64 = -1;

/// Why a batch or a marker does not follow from what its producer has written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SequenceError {
    #[error("producer epoch {got} is older than the current epoch {current}")]
    StaleEpoch { got: ProducerEpoch, current: ProducerEpoch },
    #[error("the batch starts at sequence {got}, but {expected} comes next")]
    OutOfOrder { got: i32, expected: i32 },
    #[error("the batch is transactional, but its producer has no such transaction open")]
    NoTransaction,
    #[error("the batch is not transactional, but its producer has a transaction open")]
    InTransaction,
    #[error("coordinator epoch {got} is older than the current epoch {current}")]
    StaleCoordinator { got: LeaderEpoch, current: LeaderEpoch },
}

/// A producer as an operator sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerView {
    pub id: ProducerId,
    pub epoch: ProducerEpoch,
    /// That of its last record in this epoch.
    pub last_sequence: Option<i32>,
    /// That of its last batch or marker.
    pub last_timestamp: i64,
    /// That of its last marker.
    pub coordinator_epoch: Option<LeaderEpoch>,
    /// Where its open transaction begins.
    pub open: Option<Offset>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Producer {
    epoch: ProducerEpoch,
    count: u8,
    /// When a sweep first saw it after its last batch, by the leader's clock.
    pub idle_since_ms: Option<i64>,
    /// Newest first.
    batches: [Written; REMEMBERED],
    /// Where its open transaction begins.
    pub open: Option<Offset>,
    marked: Option<Marked>,
}

/// A producer's last marker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Marked {
    decided: Moment,
    timestamp: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Written {
    pub base: Offset,
    pub max_timestamp: i64,
    sequence: i32,
    records: i32,
}

impl Producer {
    /// Gives the original if the batch is a retry, and nothing if it is the next one.
    pub fn check(&self, batch: Batch<'_>) -> Result<Option<Written>, SequenceError> {
        #[cfg(debug_assertions)]
        if loglane_records::flaw::Flaw::NoDeduplication.is_on() {
            return Ok(None);
        }
        self.check_epoch(batch.producer_epoch())?;
        if self.open.is_some() && !batch.is_transactional() {
            return Err(SequenceError::InTransaction);
        }
        let got = batch.base_sequence();
        let expected = match batch.producer_epoch() {
            _ if got == NO_SEQUENCE => got,
            epoch if epoch > self.epoch => 0,
            _ => {
                let is_original = |old: &&Written| (old.sequence, old.records) == (got, batch.record_count());
                if let Some(original) = self.remembered().iter().find(is_original) {
                    return Ok(Some(*original));
                }
                self.sequence_after(self.newest().records)
            }
        };
        if got == expected { Ok(None) } else { Err(SequenceError::OutOfOrder { got, expected }) }
    }

    /// Checks that a transactional batch goes on with the open transaction, or may open one. `enlisted` is when
    /// the coordinator found the partition to be in the transaction, if it was asked.
    pub fn check_transactional(
        &self,
        epoch: ProducerEpoch,
        enlisted: Option<Moment>,
    ) -> Result<(), SequenceError> {
        self.check_epoch(epoch)?;
        let is_overtaken = enlisted.is_some_and(|enlisted| enlisted < self.decided());
        let fits = if self.open.is_some() { epoch == self.epoch } else { enlisted.is_some() };
        if fits && !is_overtaken { Ok(()) } else { Err(SequenceError::NoTransaction) }
    }

    /// Whether a coordinator's marker is neither a repeat, nor older than what the producer has done since.
    pub fn takes_marker(&self, epoch: ProducerEpoch, decided: Moment) -> bool {
        epoch >= self.epoch && decided > self.decided()
    }

    /// Checks an operator's abort. Gives the moment for its marker, if there is a transaction to abort: the
    /// one that the producer has already, so that the coordinator's own marker is still taken.
    pub fn check_abort(
        &self,
        epoch: ProducerEpoch,
        coordinator_epoch: LeaderEpoch,
    ) -> Result<Option<Moment>, SequenceError> {
        self.check_epoch(epoch)?;
        match self.marked.map(|marked| marked.decided.epoch) {
            Some(current) if coordinator_epoch < current => {
                Err(SequenceError::StaleCoordinator { got: coordinator_epoch, current })
            }
            _ => Ok(self.open.map(|_| self.decided())),
        }
    }

    /// Notes a marker, and returns the first offset of the transaction that it ends.
    pub fn mark(&mut self, epoch: ProducerEpoch, decided: Moment, timestamp: i64) -> Option<Offset> {
        self.wake(epoch);
        self.marked = Some(Marked { decided, timestamp });
        self.open.take()
    }

    pub fn record(&mut self, batch: Batch<'_>, base: Offset, max_timestamp: i64) {
        self.wake(batch.producer_epoch());
        if batch.is_transactional() {
            self.open.get_or_insert(base);
        }
        self.batches.copy_within(..REMEMBERED - 1, 1);
        self.batches[0] =
            Written { base, max_timestamp, sequence: batch.base_sequence(), records: batch.record_count() };
        self.count = (self.count + 1).min(REMEMBERED as u8);
    }

    pub fn view(&self, id: ProducerId) -> ProducerView {
        let has_sequence = self.count > 0 && self.newest().sequence != NO_SEQUENCE;
        let marked_last = self.marked.filter(|_| self.open.is_none());
        ProducerView {
            id,
            epoch: self.epoch,
            last_sequence: has_sequence.then(|| self.sequence_after(self.newest().records - 1)),
            last_timestamp: marked_last.map_or(self.newest().max_timestamp, |marked| marked.timestamp),
            coordinator_epoch: self.marked.map(|marked| marked.decided.epoch),
            open: self.open,
        }
    }

    /// Where the oldest batch that it may still send again begins.
    pub fn oldest_remembered(&self) -> Option<Offset> {
        self.remembered().last().map(|batch| batch.base)
    }

    pub fn is_transactional(&self) -> bool {
        self.open.is_some() || self.marked.is_some()
    }

    fn check_epoch(&self, got: ProducerEpoch) -> Result<(), SequenceError> {
        if got < self.epoch { Err(SequenceError::StaleEpoch { got, current: self.epoch }) } else { Ok(()) }
    }

    /// Notes that it has written in `epoch`. A new epoch starts its sequences again.
    fn wake(&mut self, epoch: ProducerEpoch) {
        if epoch != self.epoch {
            *self = Self { epoch, open: self.open, marked: self.marked, ..Self::default() };
        }
        self.idle_since_ms = None;
    }

    fn decided(&self) -> Moment {
        self.marked.map(|marked| marked.decided).unwrap_or_default()
    }

    /// The sequence that lies `records` after the start of the newest batch. They wrap from `i32::MAX` to 0.
    fn sequence_after(&self, records: i32) -> i32 {
        self.newest().sequence.wrapping_add(records) & i32::MAX
    }

    fn newest(&self) -> &Written {
        &self.batches[0]
    }

    fn remembered(&self) -> &[Written] {
        &self.batches[..usize::from(self.count)]
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_i16(self.epoch.0);
        out.put_u8(self.count);
        out.put_i64(self.idle_since_ms.unwrap_or(ACTIVE));
        for written in self.remembered() {
            out.put_i64(written.base.0);
            out.put_i64(written.max_timestamp);
            out.put_i32(written.sequence);
            out.put_i32(written.records);
        }
    }

    pub fn encode_transactions(&self, out: &mut Vec<u8>) {
        out.put_i64(self.open.map_or(NONE, |first| first.0));
        out.put_i64(self.marked.map_or(NONE, |marked| marked.decided.offset.0));
        if let Some(Marked { decided, timestamp }) = self.marked {
            out.put_i32(decided.epoch.0);
            out.put_i64(timestamp);
        }
    }

    pub fn decode_transactions(&mut self, row: &mut &[u8]) -> Result<(), TryGetError> {
        let mut offset = || row.try_get_i64().map(|offset| (offset != NONE).then_some(Offset(offset)));
        self.open = offset()?;
        if let Some(offset) = offset()? {
            let decided = Moment { epoch: LeaderEpoch(row.try_get_i32()?), offset };
            self.marked = Some(Marked { decided, timestamp: row.try_get_i64()? });
        }
        Ok(())
    }

    pub fn decode(row: &mut &[u8]) -> Result<Self, TryGetError> {
        let (epoch, count) = (ProducerEpoch(row.try_get_i16()?), row.try_get_u8()?.min(REMEMBERED as u8));
        let idle_since_ms = Some(row.try_get_i64()?).filter(|&since| since != ACTIVE);
        let mut batches = [Written::default(); REMEMBERED];
        for written in &mut batches[..usize::from(count)] {
            *written = Written {
                base: Offset(row.try_get_i64()?),
                max_timestamp: row.try_get_i64()?,
                sequence: row.try_get_i32()?,
                records: row.try_get_i32()?,
            };
        }
        Ok(Self { epoch, count, idle_since_ms, batches, ..Self::default() })
    }
}
