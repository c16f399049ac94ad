//! One partition of `__consumer_offsets`, and the groups that belong to it.

use std::time::Instant;

use loglane_coordination::{Malformed, Record, Replicated};
use loglane_records::{Outcome, ProducerId};

use crate::context::Context;
use crate::coordinator::{Coordinator, Working};
use crate::stored::Stored;

/// The state of one partition's groups on one replica.
#[derive(Default)]
pub struct Shard {
    stored: Stored,
    /// Only on the leader, and only for one run of its leadership.
    working: Option<Box<Working>>,
}

impl Shard {
    /// Applies a committed record that is part of a producer's transaction.
    pub fn apply_pending(&mut self, producer: ProducerId, key: &[u8], value: &[u8]) -> Result<(), Malformed> {
        self.working.iter_mut().for_each(|working| working.unapplied.applied(key));
        self.stored.apply_pending(producer, key, value)
    }

    /// Applies the marker that ends a producer's transaction.
    pub fn apply_marker(&mut self, producer: ProducerId, outcome: Outcome) {
        self.stored.apply_marker(producer, outcome);
    }

    /// Takes requests as the leader. This costs the same however much is stored.
    ///
    /// All records of earlier leaders must have been applied. Until [`follow`](Replicated::follow), the
    /// records applied must be those of the coordinator's effects, in order, and markers.
    pub fn coordinate<'a>(&'a mut self, cx: Context<'a>) -> Coordinator<'a> {
        Coordinator::new(&self.stored, self.working.get_or_insert_default(), cx)
    }

    /// When [`Coordinator::tick`] next has something to do, unless topics change before that.
    pub fn next_deadline(&self, cx: Context<'_>) -> Option<Instant> {
        match &self.working {
            Some(working) if !working.upkeep.is_due(cx.catalog) => {
                working.deadlines.earliest().into_iter().chain(working.expiries.earliest()).min()
            }
            _ => Some(cx.now.instant),
        }
    }
}

impl Replicated for Shard {
    fn apply(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), Malformed> {
        self.working.iter_mut().for_each(|working| working.unapplied.applied(key));
        self.stored.apply(key, value)
    }

    fn follow(&mut self) {
        self.working = None;
    }

    fn rows(&self) -> Box<dyn Iterator<Item = Record> + '_> {
        Box::new(self.stored.rows())
    }

    fn take_changes(&mut self) -> Vec<Record> {
        self.stored.take_changes()
    }

    fn forget_changes(&mut self) {
        self.stored.forget_changes();
    }
}
