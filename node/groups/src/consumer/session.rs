//! Dropping out of a consumer group, and the right to commit and fetch offsets.

use std::mem;
use std::sync::Arc;

use super::member::Member;
use super::messages::AWAY;
use super::stream::{Loss, Planning};
use super::{FIRST_MEMBER_EPOCH, Group};
use crate::classic::Leaver;
use crate::effects::Reply;
use crate::error::Error;
use crate::history::{Cause, Story};
use crate::offsets::{Commit, Committer};
use crate::step::Step;

impl Group {
    /// Acts on every deadline that has passed.
    pub fn expire(&mut self, step: &mut Step<'_>) {
        let now = step.cx.now.instant;
        while self.invited.pop_due(now).is_some() {}
        let count = self.members.len();
        while let Some(id) = self.timers.pop_due(now) {
            let member = self.members.present(&id);
            if member.deadline() > now {
                self.timers.set(&id, member.deadline());
                continue;
            }
            let cause = if member.session_ends <= now {
                Cause::SessionExpired
            } else if member.feed.progress_by.is_some_and(|at| at <= now) {
                Cause::Stalled
            } else {
                Cause::TooSlow
            };
            if let Some(story) = self.story.as_mut().filter(|_| self.unsettled.contains(&id)) {
                story.waited_for = Some(id.clone());
            }
            self.remove(&id, cause(id.clone()), step);
        }
        if let Some(Planning { planner, .. }) = self.planning.take_if(|it| it.due <= now) {
            self.remove(&planner, Cause::TooSlow(planner.clone()), step);
        }
        self.rebalance_if_below(count, step);
    }

    pub fn leave(&mut self, leavers: &[Leaver<'_>], step: &mut Step<'_>) -> Vec<Result<(), Error>> {
        let count = self.members.len();
        let outcomes = leavers.iter().map(|leaver| {
            let member = match (leaver.member_id, leaver.instance_id) {
                ("", Some(instance)) => self.members.by_instance(instance).ok_or(Error::UnknownMember)?,
                (id, instance) => self.members.identify(id, instance)?,
            };
            self.remove(&member.id.clone(), Cause::Left(member.id.clone()), step);
            Ok(())
        });
        let outcomes = outcomes.collect();
        self.rebalance_if_below(count, step);
        outcomes
    }

    pub fn evict(&mut self, name: &str, step: &mut Step<'_>) -> Result<(), Error> {
        let member = self.members.get(name).or_else(|| self.members.by_instance(name));
        self.expel(&member.ok_or(Error::UnknownMember)?.id.clone(), Cause::Evicted, step);
        Ok(())
    }

    /// Removes all members for a seek, and returns them.
    pub fn fence_all(&mut self, step: &mut Step<'_>) -> Vec<Arc<str>> {
        self.story = Some(Story::new(Cause::Seek, step));
        let ids: Vec<_> = self.members.iter().map(|member| member.id.clone()).collect();
        ids.iter().for_each(|id| self.remove(id, Cause::Seek, step));
        self.withdraw_invitations();
        self.next_epoch(Cause::Seek, step);
        ids
    }

    pub(super) fn expel(&mut self, id: &Arc<str>, cause: fn(Arc<str>) -> Cause, step: &mut Step<'_>) {
        self.remove(id, cause(id.clone()), step);
        self.next_epoch(cause(id.clone()), step);
    }

    /// One new epoch, however many members have been removed since there were `count`.
    fn rebalance_if_below(&mut self, count: usize, step: &mut Step<'_>) {
        if let Some(story) = self.story.as_ref().filter(|_| self.members.len() < count) {
            self.next_epoch(story.cause().clone(), step);
        }
    }

    fn remove(&mut self, id: &Arc<str>, cause: Cause, step: &mut Step<'_>) {
        let loss = Loss::from(&cause);
        self.story.get_or_insert_with(|| Story::new(cause, step));
        let Some(mut member) = self.take_out(id) else { return };
        member.feed.wake(Reply::Dismissed(loss), step);
        member.erase(&self.id, step);
        member.current.held().for_each(|&partition| self.note_move(partition, Some(id), None));
    }

    /// Keeps a static member's place for the rest of its session. What it was to give up is free at once.
    pub(super) fn excuse(&mut self, id: &Arc<str>, step: &mut Step<'_>) {
        let (member, taken) = self.members.with_taken(id);
        let released = mem::take(&mut member.current.revoking);
        for partition in released.keys() {
            taken.remove(partition);
            member.current.stream.forget(partition);
        }
        (member.current.epoch, member.act_by) = (AWAY, None);
        member.store_current(&self.id, step);
        released.into_keys().for_each(|partition| self.note_move(partition, Some(id), None));
        self.review(id);
    }

    /// An older epoch will do for partitions that the member has had ever since (KIP-1251).
    pub fn admit_commit(
        &self,
        by: Committer<'_>,
        commits: &[Commit<'_>],
        step: &Step<'_>,
    ) -> Result<(), Error> {
        let member =
            self.members.get(by.who.member_id).filter(|it| !it.is_stream()).ok_or(Error::UnknownMember)?;
        if !by.knows_epochs && member.details.classic.is_none() {
            return Err(Error::CommitTooOld);
        }
        let epoch = by.who.generation;
        let was_held = |commit: &Commit<'_>| {
            let partition =
                step.cx.catalog.find(commit.topic).map(|it| (it.id, commit.partition.cast_unsigned()));
            partition.is_none_or(|it| member.current.held_since(&it).is_some_and(|since| since <= epoch))
        };
        if epoch == member.current.epoch || (epoch < member.current.epoch && commits.iter().all(was_held)) {
            return Ok(());
        }
        // Told that its epoch is stale, librdkafka would send the same offsets again with the new one.
        // A member that joined at the first epoch cannot have been in the group before.
        let joined = member.current.join_epoch;
        let predates_join = epoch < joined && joined > FIRST_MEMBER_EPOCH;
        Err(if predates_join { Error::UnknownMember } else { wrong_epoch(member) })
    }

    pub fn admit_fetch(&self, id: &str, epoch: i32) -> Result<(), Error> {
        let member = self.members.get(id).ok_or(Error::UnknownMember)?;
        if epoch == member.current.epoch { Ok(()) } else { Err(wrong_epoch(member)) }
    }
}

fn wrong_epoch(member: &Member) -> Error {
    if member.details.classic.is_some() { Error::IllegalGeneration } else { Error::StaleEpoch }
}
