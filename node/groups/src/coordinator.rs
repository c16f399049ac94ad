//! The leader's side of a shard: it finds the group that a request is for and lets its rules decide.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use loglane_coordination::codec::MAX_STRING_BYTES;
use loglane_coordination::{Deadlines, Producer};

use crate::classic::{Identity, Join, Leaver, Sync};
use crate::consumer::{Heartbeat, Standing};
use crate::context::Context;
use crate::effects::{Effects, Reply, Waiter};
use crate::error::Error;
use crate::group::Group;
use crate::step::{Log, Step};
use crate::stored::Stored;
use crate::unapplied::Unapplied;
use crate::upkeep::Upkeep;

/// What a leader knows beyond the applied records. It starts empty.
#[derive(Default)]
pub(crate) struct Working {
    /// The groups with members that have been touched in this run.
    pub groups: HashMap<Arc<str>, Group>,
    /// Each of those groups' earliest deadline.
    pub deadlines: Deadlines,
    /// When to look whether the offsets of a group without members have expired.
    pub expiries: Deadlines,
    pub unapplied: Unapplied,
    pub upkeep: Upkeep,
}

/// Takes requests at one moment in time. End with [`finish`](Self::finish).
#[must_use]
pub struct Coordinator<'a> {
    pub(crate) stored: &'a Stored,
    pub(crate) working: &'a mut Working,
    pub(crate) cx: Context<'a>,
    /// The producer in whose transaction offsets have been written.
    pub(crate) transaction: Option<Producer>,
    effects: Effects,
}

impl<'a> Coordinator<'a> {
    pub(crate) fn new(stored: &'a Stored, working: &'a mut Working, cx: Context<'a>) -> Self {
        Self { stored, working, cx, transaction: None, effects: Effects::default() }
    }

    pub fn finish(mut self) -> Effects {
        let (records, pending) = self.working.unapplied.take_fresh();
        self.effects.records = records;
        self.effects.pending = self.transaction.filter(|_| !pending.is_empty()).map(|it| (it, pending));
        self.effects
    }

    /// Joins with the classic protocol. The reply may come from a later step.
    pub fn join(&mut self, group: &str, join: Join<'_>, waiter: Waiter) {
        self.park(group, waiter, |group, step| group.join(join, waiter, step));
    }

    /// Asks for a member's assignment; the leader brings everyone's. The reply may come from a later step.
    pub fn sync(&mut self, group: &str, sync: Sync<'_>, waiter: Waiter) {
        self.park(group, waiter, |group, step| group.sync(sync, waiter, step));
    }

    /// Keeps a classic member's session alive, and tells it when to join again.
    pub fn heartbeat(&mut self, group: &str, who: Identity<'_>) -> Result<(), Error> {
        check_group_id(group)?;
        self.with_group(group, |group, step| group.heartbeat(who, step))
    }

    /// Joins, stays in or leaves a consumer group. An answer that only confirms the member's epoch may be
    /// sent at once. Any other holds once all records so far are committed.
    pub fn consumer_heartbeat(&mut self, group: &str, beat: &Heartbeat<'_>) -> Result<Standing, Error> {
        beat.check(group, self.cx.config)?;
        self.with_group(group, |group, step| group.consumer_heartbeat(beat, step))
    }

    /// Removes members, with an outcome for each.
    pub fn leave(&mut self, group: &str, leavers: &[Leaver<'_>]) -> Result<Vec<Result<(), Error>>, Error> {
        check_group_id(group)?;
        Ok(self.with_group(group, |group, step| group.leave(leavers, step)))
    }

    fn park(
        &mut self,
        group: &str,
        waiter: Waiter,
        rule: impl FnOnce(&mut Group, &mut Step<'_>) -> Result<(), Error>,
    ) {
        if let Err(error) = check_group_id(group).and_then(|()| self.with_group(group, rule)) {
            self.effects.replies.push((waiter, Reply::Refused(error)));
        }
    }

    /// Runs a rule on a group, which is first built from its records if need be. An unknown group is an
    /// empty one, and an empty one is not kept.
    pub(crate) fn with_group<T>(&mut self, id: &str, rule: impl FnOnce(&mut Group, &mut Step<'_>) -> T) -> T {
        let Working { groups, deadlines, unapplied, .. } = &mut *self.working;
        let log = Log { stored: self.stored, unapplied };
        let mut step = Step { cx: self.cx, effects: &mut self.effects, log };
        let group = match groups.get_mut(id) {
            Some(group) => group,
            None => {
                let group = Group::resume(id.into(), &mut step);
                groups.entry(group.id().clone()).or_insert(group)
            }
        };
        let was_empty = group.is_empty();
        let outcome = rule(group, &mut step);
        group.advance_streams(&mut step);
        group.downgrade_if_due(&mut step);
        let is_empty = group.is_empty();
        match group.next_deadline() {
            Some(at) => deadlines.set(group.id(), at),
            None => {
                assert!(is_empty, "a group with members always waits for something");
                deadlines.clear(id);
                groups.remove(id);
            }
        }
        if is_empty && !was_empty {
            self.expire_within(id, Duration::ZERO);
        }
        outcome
    }

    pub(crate) fn with_existing<T>(
        &mut self,
        id: &str,
        rule: impl FnOnce(&mut Group, &mut Step<'_>) -> T,
    ) -> Result<T, Error> {
        if self.exists(id) { Ok(self.with_group(id, rule)) } else { Err(Error::GroupNotFound) }
    }

    pub(crate) fn log(&mut self) -> Log<'_> {
        Log { stored: self.stored, unapplied: &mut self.working.unapplied }
    }

    pub(crate) fn exists(&mut self, group: &str) -> bool {
        self.working.groups.contains_key(group)
            || self.stored.offsets.has_group(group)
            || self.stored.pending.of_group(group).next().is_some()
            || self.log().has_parts(group)
    }

    pub(crate) fn is_occupied(&self, group: &str) -> bool {
        match self.working.groups.get(group) {
            Some(group) => !group.is_empty(),
            // A group that has left the working state with a record on its way has become empty.
            None => self.stored.is_occupied(group) && self.working.unapplied.parts(group).next().is_none(),
        }
    }
}

pub(crate) fn check_group_id(group: &str) -> Result<(), Error> {
    if (1..=MAX_STRING_BYTES).contains(&group.len()) { Ok(()) } else { Err(Error::InvalidGroupId) }
}
