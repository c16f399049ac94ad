//! The leader's side of a shard: it finds the group that a request is for and lets its rules decide.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;

use crate::classic::{Group, Identity, Join, Leaver, Sync};
use crate::codec::MAX_STRING_BYTES;
use crate::context::Context;
use crate::deadlines::Deadlines;
use crate::effects::{Effects, Reply, Waiter};
use crate::error::Error;
use crate::record::GroupValue;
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
    pub unapplied: Unapplied,
    pub upkeep: Upkeep,
}

/// Takes requests at one moment in time. End with [`finish`](Self::finish).
#[must_use]
pub struct Coordinator<'a> {
    pub(crate) stored: &'a Stored,
    pub(crate) working: &'a mut Working,
    pub(crate) cx: Context<'a>,
    effects: Effects,
}

/// What one group's rules may read and do.
pub(crate) struct Step<'a> {
    pub cx: Context<'a>,
    pub effects: &'a mut Effects,
    stored: &'a Stored,
    unapplied: &'a mut Unapplied,
}

impl Step<'_> {
    pub fn reply(&mut self, waiter: Waiter, reply: Reply) {
        self.effects.replies.push((waiter, reply));
    }

    pub fn refuse(&mut self, waiter: Waiter, error: Error) {
        self.reply(waiter, Reply::Refused(error));
    }

    pub fn store(&mut self, group: &Arc<str>, value: Bytes) {
        self.unapplied.write_group(group, Some(value));
    }

    /// The group as the next coordinator will find it, once all that is written has committed.
    pub fn last_stored(&self, group: &str) -> Option<GroupValue> {
        last_record(self.stored, self.unapplied, group)
            .map(|value| GroupValue::decode(value).expect("it was encoded here, or checked when applied"))
    }
}

fn last_record<'a>(stored: &'a Stored, unapplied: &'a Unapplied, group: &str) -> Option<&'a Bytes> {
    unapplied.group(group).unwrap_or_else(|| stored.group(group))
}

impl<'a> Coordinator<'a> {
    pub(crate) fn new(stored: &'a Stored, working: &'a mut Working, cx: Context<'a>) -> Self {
        Self { stored, working, cx, effects: Effects::default() }
    }

    pub fn finish(mut self) -> Effects {
        self.effects.records = self.working.unapplied.take_fresh();
        self.effects
    }

    /// Joins a classic group. The reply may come from a later step.
    pub fn join(&mut self, group: &str, join: Join<'_>, waiter: Waiter) {
        self.park(group, waiter, |group, step| group.join(join, waiter, step));
    }

    /// Asks for a member's assignment; the leader brings everyone's. The reply may come from a later step.
    pub fn sync(&mut self, group: &str, sync: Sync<'_>, waiter: Waiter) {
        self.park(group, waiter, |group, step| group.sync(sync, waiter, step));
    }

    /// Keeps a member's session alive, and tells it when to join again.
    pub fn heartbeat(&mut self, group: &str, who: Identity<'_>) -> Result<(), Error> {
        check_group_id(group)?;
        self.with_group(group, |group, step| group.heartbeat(who, step))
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

    /// Runs a rule on a group, which is first built from its last record if need be. An unknown
    /// group is an empty one, and an empty one is not kept.
    pub(crate) fn with_group<T>(&mut self, id: &str, rule: impl FnOnce(&mut Group, &mut Step<'_>) -> T) -> T {
        let Working { groups, deadlines, unapplied, .. } = &mut *self.working;
        let mut step = Step { cx: self.cx, effects: &mut self.effects, stored: self.stored, unapplied };
        let group = match groups.get_mut(id) {
            Some(group) => group,
            None => {
                let id = Arc::<str>::from(id);
                let value = step.last_stored(&id).unwrap_or_default();
                groups.entry(id.clone()).or_insert(Group::resume(id, value, self.cx.now.instant))
            }
        };
        let outcome = rule(group, &mut step);
        match group.next_deadline() {
            Some(at) => deadlines.set(group.id(), at),
            None => {
                assert!(group.is_idle(), "a group with members always waits for something");
                deadlines.clear(id);
                groups.remove(id);
            }
        }
        outcome
    }

    pub(crate) fn last_record(&self, group: &str) -> Option<&Bytes> {
        last_record(self.stored, &self.working.unapplied, group)
    }

    pub(crate) fn exists(&self, group: &str) -> bool {
        self.working.groups.contains_key(group)
            || self.stored.has_offsets(group)
            || self.last_record(group).is_some()
    }
}

pub(crate) fn check_group_id(group: &str) -> Result<(), Error> {
    if (1..=MAX_STRING_BYTES).contains(&group.len()) { Ok(()) } else { Err(Error::InvalidGroupId) }
}
