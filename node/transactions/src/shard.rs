//! One partition of `__transaction_state`, and the transactional ids that belong to it.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;
use std::time::Instant;

use loglane_coordination::{Malformed, Now, Record, Replicated};

use crate::coordinator::{Config, Coordinator, Working};
use crate::record;
use crate::transaction::Transaction;

/// The state of one partition's transactional ids on one replica.
#[derive(Default)]
pub struct Shard {
    stored: Stored,
    /// Only on the leader, and only for one run of its leadership.
    working: Option<Box<Working>>,
}

/// What the committed records add up to.
#[derive(Default)]
pub(crate) struct Stored {
    pub transactions: BTreeMap<Arc<str>, Transaction>,
    /// The ids that a new leader has to look after.
    pub unfinished: BTreeSet<Arc<str>>,
    /// What the next checkpoint must write.
    changed: BTreeSet<Arc<str>>,
}

impl Shard {
    /// Takes requests as the leader. The first call of a run takes up the unfinished transactions.
    ///
    /// All records of earlier leaders must have been applied. Until [`follow`](Replicated::follow), the
    /// records applied must be those of the coordinator's effects, in order.
    pub fn coordinate(&mut self, now: Now, config: Config) -> Coordinator<'_> {
        let is_new = self.working.is_none();
        let working = self.working.get_or_insert_with(|| Box::new(Working::new(now)));
        let mut coordinator = Coordinator::new(&self.stored, working, now, config);
        if is_new {
            coordinator.take_over();
        }
        coordinator
    }

    /// When each transaction began that is open, or whose markers are being written.
    pub fn unfinished_since_ms(&self) -> impl Iterator<Item = i64> {
        self.stored.unfinished.iter().map(|id| self.stored.transactions[id].started_at_ms)
    }

    /// When [`Coordinator::tick`] next has something to do.
    pub fn next_deadline(&self, now: Now) -> Instant {
        self.working.as_ref().map_or(now.instant, |working| working.next_deadline())
    }
}

impl Replicated for Shard {
    fn apply(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), Malformed> {
        let Stored { transactions, unfinished, changed } = &mut self.stored;
        let (id, transaction) = (record::decode_key(key)?, value.map(record::decode_value).transpose()?);
        let id = transactions.get_key_value(id).map_or_else(|| id.into(), |(id, _)| id.clone());
        if transaction.as_ref().is_some_and(|it| it.state.is_unfinished()) {
            unfinished.insert(id.clone());
        } else {
            unfinished.remove(&id);
        }
        match transaction {
            Some(transaction) => transactions.insert(id.clone(), transaction),
            None => transactions.remove(&id),
        };
        if let Some(working) = &mut self.working {
            working.applied(&id);
        }
        changed.insert(id);
        Ok(())
    }

    fn follow(&mut self) {
        self.working = None;
    }

    fn rows(&self) -> Box<dyn Iterator<Item = Record> + '_> {
        Box::new(
            self.stored.transactions.iter().map(|(id, transaction)| record::encode(id, Some(transaction))),
        )
    }

    fn take_changes(&mut self) -> Vec<Record> {
        let changed = mem::take(&mut self.stored.changed);
        changed.iter().map(|id| record::encode(id, self.stored.transactions.get(id))).collect()
    }

    fn forget_changes(&mut self) {
        self.stored.changed.clear();
    }
}
