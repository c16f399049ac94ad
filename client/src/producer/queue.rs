//! One partition's batches from sealed to settled: their sequence numbers, and what each answer means.
//!
//! A partition stores a producer's batches only in sequence, and answers a repeat of any of the last five
//! with the original's offset. So after any failure the queue lets all answers come in, and then starts
//! again from its oldest batch.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use loglane_records::{Batch, BatchBuilder, ProducerEpoch, ProducerId, restamp};
use tokio::time::Instant;

use super::buffer::{Filled, Ticket};
use super::builder::Settings;
use crate::backoff::Backoff;
use crate::{Error, ErrorReason, Result};

/// How many batches a partition remembers.
const WINDOW: usize = 5;
/// A partition takes any sequence from a producer that it does not know, or has forgotten, so a second
/// batch could pass a first that is refused. Batches go one at a time unless one was written this recently.
const REMEMBERED_FOR: Duration = Duration::from_secs(5);
/// A node may hear of a new topic a little later than the node that told us.
const NEWS_TRAVELS_IN: Duration = Duration::from_secs(5);

pub(super) struct Queue {
    settings: Settings,
    id: ProducerId,
    /// `None` once all epochs are used up.
    epoch: Option<ProducerEpoch>,
    next_sequence: i32,
    batches: VecDeque<Outgoing>,
    last_written: Option<Instant>,
    trouble: Option<Trouble>,
}

struct Trouble {
    since: Instant,
    error: Error,
    backoff: Backoff,
    retry_at: Instant,
}

struct Outgoing {
    ticket: Ticket,
    /// Until the batch is first sent, and `bytes` from then on.
    builder: Option<BatchBuilder>,
    bytes: Bytes,
    sequence: Option<i32>,
    /// Whether all before it were written when it was last sent.
    was_oldest: bool,
    /// Whether any attempt had an unknown outcome.
    may_be_written: bool,
    stage: Stage,
}

enum Stage {
    Waiting,
    InFlight,
    Answered(Result<i64>),
}

impl Queue {
    pub fn new(settings: Settings, id: ProducerId) -> Self {
        let epoch = Some(ProducerEpoch(0));
        Self {
            settings,
            id,
            epoch,
            next_sequence: 0,
            batches: VecDeque::new(),
            last_written: None,
            trouble: None,
        }
    }

    pub fn push(&mut self, Filled { builder, ticket }: Filled) {
        self.batches.push_back(Outgoing {
            ticket,
            builder: Some(builder),
            bytes: Bytes::new(),
            sequence: None,
            was_oldest: false,
            may_be_written: false,
            stage: Stage::Waiting,
        });
    }

    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    pub fn is_failing(&self) -> bool {
        self.trouble.is_some()
    }

    pub fn has_in_flight(&self) -> bool {
        self.batches.iter().take(WINDOW).any(|batch| matches!(batch.stage, Stage::InFlight))
    }

    /// When time alone next gives the queue something to do.
    pub fn wake_at(&self, now: Instant) -> Option<Instant> {
        let expiry = self.batches.front().filter(|_| !self.has_in_flight())?.ticket.opened
            + self.settings.delivery_timeout;
        let retry = self.trouble.as_ref().map(|trouble| trouble.retry_at).filter(|&at| at > now);
        Some(retry.map_or(expiry, |retry| retry.min(expiry)))
    }

    /// The place and size of the batch that may go now.
    pub fn sendable(&self, now: Instant) -> Option<(usize, usize)> {
        let window = if self.last_written.is_some_and(|at| now < at + REMEMBERED_FOR) { WINDOW } else { 1 };
        let is_resting = self.trouble.as_ref().is_some_and(|trouble| now < trouble.retry_at);
        let (place, next) = (self.batches.iter().take(window).enumerate())
            .find(|(_, batch)| matches!(batch.stage, Stage::Waiting | Stage::Answered(Err(_))))?;
        let size = next.builder.as_ref().map_or(next.bytes.len(), BatchBuilder::len);
        (matches!(next.stage, Stage::Waiting) && !is_resting && self.epoch.is_some()).then_some((place, size))
    }

    /// The bytes of the batch that [`Self::sendable`] named.
    pub fn send(&mut self, place: usize) -> Bytes {
        let batch = &mut self.batches[place];
        if let (None, Some(epoch)) = (batch.sequence, self.epoch) {
            let sequence = *batch.sequence.insert(self.next_sequence);
            self.next_sequence = sequence.wrapping_add_unsigned(batch.ticket.records) & i32::MAX;
            batch.bytes = match batch.builder.take() {
                Some(mut builder) => {
                    builder.producer(self.id, epoch, sequence);
                    builder.finish_compressed(self.settings.compression.into())
                }
                None => {
                    restamp(Batch::parse(&batch.bytes).expect("it was built here"), self.id, epoch, sequence)
                }
            };
        }
        (batch.stage, batch.was_oldest) = (Stage::InFlight, place == 0);
        batch.bytes.clone()
    }

    /// Takes the answer to the oldest batch in flight.
    pub fn answer(&mut self, answer: Result<i64>, now: Instant) {
        let batch = self.batches.iter_mut().find(|batch| matches!(batch.stage, Stage::InFlight));
        let batch = batch.expect("each batch in flight is answered once");
        match &answer {
            Ok(_) => self.last_written = Some(now),
            Err(error) => batch.may_be_written |= error.is_outcome_unknown(),
        }
        batch.stage = Stage::Answered(answer);
    }

    /// Hands `settle` the batches whose outcome is final, oldest first, and readies the others for a retry.
    /// `outage` says why there is no connection, if there is none.
    pub fn advance(
        &mut self,
        now: Instant,
        outage: Option<&Error>,
        settle: &mut impl FnMut(Ticket, Result<i64>),
    ) {
        while let Some(oldest) = self.batches.front() {
            let has_expired = now >= oldest.ticket.opened + self.settings.delivery_timeout;
            match &oldest.stage {
                &Stage::Answered(Ok(offset)) => {
                    settle(self.batches.pop_front().expect("it was just seen").ticket, Ok(offset));
                    self.trouble = None;
                }
                _ if self.has_in_flight() => return,
                Stage::Answered(Err(error)) => self.recover(error.clone(), now, settle),
                _ if self.epoch.is_none() => {
                    self.give_up(
                        Error::closed("producer").context("too many batches had an unknown outcome"),
                        settle,
                    );
                }
                _ if has_expired => {
                    let last = outage.or(self.trouble.as_ref().map(|trouble| &trouble.error)).cloned();
                    let last = last.unwrap_or_else(|| {
                        Error::cluster(ErrorReason::TimedOut, "earlier records held it up")
                    });
                    self.give_up(
                        last.context(format_args!("gave up after {:?}", self.settings.delivery_timeout)),
                        settle,
                    );
                }
                _ => return,
            }
        }
    }

    /// The oldest batch has failed, and no answer is outstanding.
    fn recover(&mut self, error: Error, now: Instant, settle: &mut impl FnMut(Ticket, Result<i64>)) {
        for batch in self
            .batches
            .iter_mut()
            .take(WINDOW)
            .filter(|batch| matches!(batch.stage, Stage::Answered(Err(_))))
        {
            batch.stage = Stage::Waiting;
        }
        self.last_written = None;
        let trouble = self.trouble.get_or_insert_with(|| Trouble {
            since: now,
            error: error.clone(),
            backoff: Backoff::default(),
            retry_at: now,
        });
        trouble.error = error.clone();

        let is_missing = error.is(ErrorReason::UnknownTopic) || error.is(ErrorReason::UnknownPartition);
        let is_out_of_order = error.is(ErrorReason::OutOfOrderSequence);
        // A batch can be out of order merely because it overtook the one before it.
        if error.is_retriable()
            || (is_missing && now < trouble.since + NEWS_TRAVELS_IN)
            || (is_out_of_order && !self.batches[0].was_oldest)
        {
            trouble.retry_at = now + trouble.backoff.next();
        } else if is_out_of_order && !self.batches.iter().take(WINDOW).any(Outgoing::is_doubtful) {
            // The partition has lost earlier batches, as asynchronous flush allows.
            trouble.retry_at = now + trouble.backoff.next();
            self.renumber(None);
        } else {
            self.give_up(error, settle);
        }
    }

    /// Fails the oldest batch. Later ones get new numbers to close the gap, except those that may be
    /// written already, which could then be written twice.
    fn give_up(&mut self, error: Error, settle: &mut impl FnMut(Ticket, Result<i64>)) {
        let gap = self.batches[0].sequence;
        let last_doubtful = self.batches.iter().take(WINDOW).rposition(Outgoing::is_doubtful);
        for batch in self.batches.drain(..=last_doubtful.unwrap_or(0)) {
            match batch.stage {
                Stage::Answered(Ok(offset)) => settle(batch.ticket, Ok(offset)),
                _ => settle(batch.ticket, Err(error.clone().unknown_outcome(batch.may_be_written))),
            }
        }
        if gap.is_some() {
            self.renumber(gap.filter(|_| last_doubtful.is_none()));
        }
        // With nothing left to retry, only a new record can show that the partition is well again.
        self.trouble.take_if(|_| self.batches.is_empty());
    }

    /// Numbers the batches again from `sequence`, or else in a new epoch, which fences any stray copy.
    fn renumber(&mut self, sequence: Option<i32>) {
        self.batches.iter_mut().take(WINDOW).for_each(|batch| batch.sequence = None);
        self.next_sequence = sequence.unwrap_or(0);
        self.last_written = None;
        if sequence.is_none() {
            self.epoch = self.epoch.and_then(|epoch| epoch.0.checked_add(1)).map(ProducerEpoch);
        }
    }

    /// Fails whatever is left.
    pub fn abandon(&mut self, error: &Error, settle: &mut impl FnMut(Ticket, Result<i64>)) {
        for batch in self.batches.drain(..) {
            settle(batch.ticket, Err(error.clone().unknown_outcome(batch.sequence.is_some())));
        }
    }
}

impl Outgoing {
    fn is_doubtful(&self) -> bool {
        self.may_be_written || matches!(self.stage, Stage::Answered(Ok(_)))
    }
}

#[cfg(test)]
mod tests;
