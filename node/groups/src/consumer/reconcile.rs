//! Moving one member towards its target. A partition is given out only after its last owner has let go.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use super::member::Member;
use super::{Group, Partition};
use crate::step::Step;

/// In a larger group a member whose partitions stay keeps its epoch. Otherwise each join would cost a record
/// for every member.
const SMALL_GROUP: usize = 32;

/// What a step has done to a member's assignment.
#[derive(Clone, Copy, Default)]
pub(super) struct Change {
    pub has_lost: bool,
    pub has_gained: bool,
}

impl Group {
    fn is_settled(&self, member: &Member) -> bool {
        // Classic members need one epoch, which becomes their generation if the group is downgraded.
        let may_lag = self.members.len() > SMALL_GROUP && member.details.classic.is_none();
        (may_lag || member.current.epoch >= self.assignment_epoch)
            && member.current.revoking.is_empty()
            && member.current.assigned.keys().eq(&member.target)
    }

    pub(super) fn find_unsettled(&mut self) {
        let unsettled = self.members.iter().filter(|member| !self.is_settled(member));
        self.unsettled = unsettled.map(|member| member.id.clone()).collect();
        self.is_stirred = true;
    }

    pub(super) fn review(&mut self, id: &Arc<str>) {
        match self.members.get(id) {
            Some(member) if !self.is_settled(member) => self.unsettled.insert(id.clone()),
            _ => self.unsettled.remove(id),
        };
    }

    /// Whether the member has nothing to give up, and waits for another to do so.
    pub(super) fn is_blocked(&self, member: &Member) -> bool {
        member.current.revoking.is_empty()
            && member.current.assigned.keys().all(|it| member.is_target(it))
            && member.missing().any(|it| self.members.is_taken(it))
    }

    /// Takes the member's next step, given the epoch that it knows and what it says it owns.
    pub(super) fn reconcile(
        &mut self,
        id: &Arc<str>,
        known_epoch: i32,
        owned: Option<impl Iterator<Item = Partition> + Clone>,
        step: &mut Step<'_>,
    ) -> Change {
        let still_owns = |partitions: &BTreeMap<Partition, i32>| {
            !partitions.is_empty()
                && owned.clone().is_none_or(|mut owned| owned.any(|it| partitions.contains_key(&it)))
        };
        let (member, taken) = self.members.with_taken(id);
        if still_owns(&member.current.revoking) {
            return Change::default();
        }
        let mut released = mem::take(&mut member.current.revoking);
        let target = &member.target;
        let mut lost: BTreeMap<_, _> =
            member.current.assigned.extract_if(.., |it, _| target.binary_search(it).is_err()).collect();
        let (has_lost, old_epoch) = (!lost.is_empty(), member.current.epoch);
        let must_revoke = still_owns(&lost);
        if !must_revoke {
            released.append(&mut lost);
        }
        for partition in released.keys() {
            taken.remove(partition);
            member.current.stream.forget(partition);
        }

        let mut gained = Vec::new();
        member.act_by = None;
        if must_revoke {
            // A late commit for what it has just released must not pass for a current one.
            member.current.epoch = old_epoch.saturating_add((!released.is_empty()).into());
            member.current.revoking = lost;
            member.current.stream.revocations = member.current.stream.revocations.wrapping_add(1);
            member.expect_action(step);
            self.timers.lower(id, member.deadline());
        } else {
            let epoch = old_epoch.max(self.assignment_epoch);
            member.current.epoch = epoch;
            gained.extend(member.missing().filter(|&&partition| taken.insert(partition)));
            member.current.assigned.extend(gained.iter().map(|&partition| (partition, epoch)));
        }
        let has_gained = !gained.is_empty();
        if has_lost || has_gained || !released.is_empty() || member.current.epoch != old_epoch {
            member.current.previous_epoch = member.current.previous_epoch.max(known_epoch);
            member.store_current(&self.id, step);
        }

        if let Some(story) = self.story.as_mut().filter(|_| !released.is_empty()) {
            story.waited_for = Some(id.clone());
        }
        released.into_keys().for_each(|partition| self.note_move(partition, Some(id), None));
        gained.into_iter().for_each(|partition| self.note_move(partition, None, Some(id)));
        self.review(id);
        Change { has_lost, has_gained }
    }
}
