//! Staying in a group and dropping out of it: heartbeats, the right to commit, leaving and timeouts.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use super::members::Member;
use super::{Group, Identity, Leaver, Phase};
use crate::effects::{Reply, Waiter};
use crate::error::Error;
use crate::history::{Cause, Story};
use crate::record::Part;
use crate::step::Step;

impl Group {
    pub fn heartbeat(&mut self, who: Identity<'_>, step: &mut Step<'_>) -> Result<(), Error> {
        let id = self.current_member(who)?;
        self.renew_session(&id, step);
        // A heartbeat is the only way to tell a classic member, so looking sooner would gain nothing.
        if matches!(self.phase, Phase::Stable)
            && let Some(topic) = self.changed_topic(step)
        {
            self.open_window(Cause::TopicChanged(topic), step);
        }
        if matches!(self.phase, Phase::Joining(_)) { Err(Error::RebalanceInProgress) } else { Ok(()) }
    }

    /// Decides whether `who` may commit offsets. A member's commit also counts as a heartbeat.
    pub fn admit_commit(
        &mut self,
        who: Identity<'_>,
        is_pending: bool,
        step: &Step<'_>,
    ) -> Result<(), Error> {
        let id = self.current_member(who)?;
        // While joining, members still own their partitions and commit before they give them up.
        // While syncing, they have the new generation but do not know what they own in it. Kafka lets a
        // producer commit even so, and its clients do not expect this error.
        if matches!(self.phase, Phase::Syncing) && !is_pending {
            return Err(Error::RebalanceInProgress);
        }
        self.renew_session(&id, step);
        Ok(())
    }

    pub fn leave(&mut self, leavers: &[Leaver<'_>], step: &mut Step<'_>) -> Vec<Result<(), Error>> {
        let outcomes = leavers.iter().map(|leaver| {
            let member = match (leaver.member_id, leaver.instance_id) {
                ("", Some(instance)) => self.members.by_instance(instance).ok_or(Error::UnknownMember)?,
                (id, _) if self.invited.clear(id) => return Ok(()),
                (id, instance) => self.members.identify(id, instance)?,
            };
            self.expel(member.id.clone(), Cause::Left, step);
            Ok(())
        });
        let outcomes = outcomes.collect();
        self.close_window_if_due(step);
        outcomes
    }

    pub fn evict(&mut self, name: &str, step: &mut Step<'_>) -> Result<(), Error> {
        let member = self.members.get(name).or_else(|| self.members.by_instance(name));
        let id = member.ok_or(Error::UnknownMember)?.id.clone();
        self.expel(id.clone(), Cause::Evicted, step);
        self.close_window_if_due(step);
        self.store_without(&id, step);
        Ok(())
    }

    /// Stores the last stored generation again without a member, which the next coordinator would revive.
    fn store_without(&mut self, id: &Arc<str>, step: &mut Step<'_>) {
        let Some(mut value) = step.last_classic(&self.id) else { return };
        let Some(at) = value.members.iter().position(|it| it.id == *id) else { return };
        self.evicted.push(value.members.remove(at));
        value.leader.take_if(|leader| leader == id);
        value.stored_at_ms = step.cx.now.unix_ms;
        value.unfinished = self.story.clone().filter(|_| !value.members.is_empty());
        step.log.write(&self.id, Part::Classic, value.encode());
    }

    /// Removes all members for a seek, and returns them.
    pub fn fence_all(&mut self, step: &mut Step<'_>) -> Vec<Arc<str>> {
        self.story = Some(Story::new(Cause::Seek, step));
        let ids: Vec<_> = self.members.iter().map(|member| member.id.clone()).collect();
        ids.iter().for_each(|id| _ = self.remove(id, Error::UnknownMember, step));
        self.withdraw_invitations();
        self.phase = Phase::Empty;
        self.open_window(Cause::Seek, step);
        self.close_window_if_due(step);
        ids
    }

    /// The group is about to change its kind. Those who wait for an assignment are told to join again. Those
    /// who wait for a generation are returned: librdkafka would hand a refused join to its application.
    pub fn hand_over_waiters(&mut self, step: &mut Step<'_>) -> BTreeMap<Arc<str>, Waiter> {
        self.answer_syncs(step, |_| Reply::Refused(Error::RebalanceInProgress));
        match &mut self.phase {
            Phase::Joining(window) => mem::take(&mut window.waiters),
            _ => BTreeMap::new(),
        }
    }

    /// Acts on every deadline that has passed.
    pub fn expire(&mut self, step: &mut Step<'_>) {
        let now = step.cx.now.instant;
        while self.invited.pop_due(now).is_some() {}
        while let Some(id) = self.sessions.pop_due(now) {
            if let Phase::Joining(window) = &mut self.phase {
                window.last_to_join = Some(id.clone());
            }
            self.expel(id, Cause::SessionExpired, step);
        }
        if self.sync_deadline.take_if(|deadline| *deadline <= now).is_some() {
            let silent = self.members.iter().filter(|member| member.owes_sync);
            for id in silent.map(|member| member.id.clone()).collect::<Vec<_>>() {
                self.expel(id, Cause::NeverSynced, step);
            }
        }
        self.close_window_if_due(step);
    }

    /// The id of `who`, if that is a member in the current generation.
    pub(super) fn current_member(&self, who: Identity<'_>) -> Result<Arc<str>, Error> {
        let member = self.members.identify(who.member_id, who.instance_id)?;
        if who.generation == self.generation { Ok(member.id.clone()) } else { Err(Error::IllegalGeneration) }
    }

    pub(super) fn renew_session(&mut self, id: &Arc<str>, step: &Step<'_>) {
        let awaits_join = matches!(&self.phase, Phase::Joining(window) if window.waiters.contains_key(id));
        if let Some(member) = self.members.get(id)
            && member.awaits_sync.is_none()
            && !awaits_join
        {
            self.sessions.set(id, step.cx.now.instant + member.session_timeout);
        }
    }

    fn expel(&mut self, id: Arc<str>, cause: fn(Arc<str>) -> Cause, step: &mut Step<'_>) {
        self.remove(&id, Error::UnknownMember, step);
        self.open_window(cause(id), step);
    }

    /// Takes a member out, and refuses whatever it waits for with `error`.
    pub(super) fn remove(&mut self, id: &str, error: Error, step: &mut Step<'_>) -> Option<Member> {
        let member = self.members.remove(id)?;
        self.sessions.clear(id);
        self.leader.take_if(|leader| **leader == *id);
        let join =
            if let Phase::Joining(window) = &mut self.phase { window.waiters.remove(id) } else { None };
        for waiter in join.into_iter().chain(member.awaits_sync) {
            step.refuse(waiter, error);
        }
        Some(member)
    }
}
