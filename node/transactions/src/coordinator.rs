//! The leader's side of a shard: its view of each id, and what it does unasked.

use std::collections::HashMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;
use std::time::{Duration, Instant};

use loglane_coordination::{Deadlines, Now, Producer, Record};
use loglane_records::{Outcome, PartitionId};

use crate::record;
use crate::shard::Stored;
use crate::transaction::{Partitions, State, Transaction};

/// Each tick does a bounded share, so that none holds up its lane.
const ABORTS_PER_TICK: usize = 32;
const IDS_PER_TICK: usize = 512;

/// The broker settings that bear on transactions.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    pub max_timeout: Duration,
    /// How long an id outlives its last transaction.
    pub id_expiration: Duration,
    /// How often to look for such ids.
    pub sweep_interval: Duration,
}

/// The outcome of a [`Coordinator`]'s work.
#[derive(Debug, Default)]
#[must_use]
pub struct Effects {
    /// To be appended after those of earlier effects.
    pub records: Vec<Record>,
    /// To be carried out once these records and all earlier ones are committed.
    pub decisions: Vec<Decision>,
    /// The ids whose transactions were aborted for their timeout.
    pub timed_out: Vec<Arc<str>>,
}

/// Markers to write. When every partition has its own, call [`Coordinator::complete`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    pub id: Arc<str>,
    pub producer: Producer,
    pub outcome: Outcome,
    pub partitions: Vec<PartitionId>,
}

/// What a leader knows beyond the applied records.
pub(crate) struct Working {
    unapplied: HashMap<Arc<str>, Unapplied>,
    timeouts: Deadlines,
    sweep_at: Instant,
    /// How far the search for expired ids has come. No id is empty.
    swept_through: Arc<str>,
}

/// The records of one id that are on their way.
#[derive(Default)]
struct Unapplied {
    count: usize,
    newest: Option<Transaction>,
}

impl Working {
    /// The first sweep is due at once, or leaders that change often would never make one.
    pub fn new(now: Now) -> Self {
        let (unapplied, timeouts, swept_through) = Default::default();
        Self { unapplied, timeouts, sweep_at: now.instant, swept_through }
    }

    pub fn applied(&mut self, id: &str) {
        let records = self.unapplied.get_mut(id).expect("a leader applies what it wrote");
        records.count -= 1;
        if records.count == 0 {
            self.unapplied.remove(id);
        }
    }

    pub fn next_deadline(&self) -> Instant {
        self.timeouts.earliest().map_or(self.sweep_at, |at| at.min(self.sweep_at))
    }
}

/// Takes requests at one moment in time. End with [`finish`](Self::finish).
///
/// An answer, also a refusal, holds once all records so far are committed.
#[must_use]
pub struct Coordinator<'a> {
    pub(crate) stored: &'a Stored,
    working: &'a mut Working,
    pub(crate) now: Now,
    pub(crate) config: Config,
    effects: Effects,
}

impl<'a> Coordinator<'a> {
    pub(crate) fn new(stored: &'a Stored, working: &'a mut Working, now: Now, config: Config) -> Self {
        Self { stored, working, now, config, effects: Effects::default() }
    }

    pub fn finish(self) -> Effects {
        self.effects
    }

    /// Whether the id has no record on its way, so that answers about it hold already.
    pub fn is_settled(&self, id: &str) -> bool {
        !self.working.unapplied.contains_key(id)
    }

    /// Acts on deadlines that have passed. Call it at [`Shard::next_deadline`](crate::Shard::next_deadline).
    pub fn tick(&mut self) {
        for _ in 0..ABORTS_PER_TICK {
            let Some(id) = self.working.timeouts.pop_due(self.now.instant) else { break };
            #[cfg(debug_assertions)]
            if loglane_records::flaw::Flaw::NoTransactionTimeout.is_on() {
                continue;
            }
            let open = self.get(&id).expect("only an open transaction has a timeout").clone();
            self.decide(&id, open.with_next_epoch(), Outcome::Abort);
            self.effects.timed_out.push(id);
        }
        if self.working.sweep_at <= self.now.instant {
            self.sweep();
        }
    }

    /// Says that the markers of the id's [`Decision`] are written.
    pub fn complete(&mut self, id: &str) {
        if let Some(prepared @ &Transaction { state: State::Prepared(outcome), .. }) = self.get(id) {
            let partitions = Partitions::default();
            self.put(id, Transaction { state: State::Complete(outcome), partitions, ..*prepared });
        }
    }

    /// The id as it will be once all that is written has committed.
    pub(crate) fn get(&self, id: &str) -> Option<&Transaction> {
        match self.working.unapplied.get(id) {
            Some(records) => records.newest.as_ref(),
            None => self.stored.transactions.get(id),
        }
    }

    pub(crate) fn put(&mut self, id: &str, transaction: Transaction) {
        self.write(id, Some(Transaction { updated_at_ms: self.now.unix_ms, ..transaction }));
    }

    fn write(&mut self, id: &str, newest: Option<Transaction>) {
        self.effects.records.push(record::encode(id, newest.as_ref()));
        let records = self.working.unapplied.entry(id.into()).or_default();
        *records = Unapplied { count: records.count + 1, newest };
    }

    /// Starts a transaction's timeout.
    pub(crate) fn abort_after(&mut self, id: &str, wait: Duration) {
        self.working.timeouts.set(&id.into(), self.now.instant + wait);
    }

    /// Fixes how the transaction ends.
    pub(crate) fn decide(&mut self, id: &str, transaction: Transaction, outcome: Outcome) {
        self.working.timeouts.clear(id);
        if transaction.partitions.0.is_empty() {
            return self.put(id, Transaction { state: State::Complete(outcome), ..transaction });
        }
        self.order_markers(id, &transaction, outcome);
        self.put(id, Transaction { state: State::Prepared(outcome), ..transaction });
    }

    fn order_markers(&mut self, id: &str, transaction: &Transaction, outcome: Outcome) {
        let (producer, partitions) = (transaction.producer, transaction.partitions.ids().collect());
        self.effects.decisions.push(Decision { id: id.into(), producer, outcome, partitions });
    }

    /// Goes on with what earlier leaders left unfinished.
    pub(crate) fn take_over(&mut self) {
        let stored = self.stored;
        for id in &stored.unfinished {
            let transaction = &stored.transactions[id];
            if let State::Prepared(outcome) = transaction.state {
                self.order_markers(id, transaction, outcome);
            } else {
                // If the last leader's clock was ahead, the transaction gets its timeout again, and no more.
                let age = self.time_since(transaction.started_at_ms);
                self.abort_after(id, transaction.timeout.saturating_sub(age));
            }
        }
    }

    /// Forgets some of the ids that have expired, and plans to go on.
    fn sweep(&mut self) {
        let (stored, after) = (self.stored, std::mem::take(&mut self.working.swept_through));
        let mut rest = stored.transactions.range::<str, _>((Excluded(&*after), Unbounded));
        for _ in 0..IDS_PER_TICK {
            let Some((id, transaction)) = rest.next() else {
                self.working.swept_through = Arc::default();
                self.working.sweep_at = self.now.instant + self.config.sweep_interval;
                return;
            };
            let is_idle = self.is_settled(id) && !transaction.state.is_unfinished();
            if is_idle && self.time_since(transaction.updated_at_ms) >= self.config.id_expiration {
                self.write(id, None);
            }
            self.working.swept_through = id.clone();
        }
    }

    pub(crate) fn time_since(&self, unix_ms: i64) -> Duration {
        Duration::from_millis(self.now.unix_ms.saturating_sub(unix_ms).max(0).cast_unsigned())
    }
}
