//! Joining, staying and leaving by heartbeat. A request is checked in full before anything changes.

use std::sync::Arc;
use std::time::Duration;

use loglane_assignors::Assignor;

use super::member::Member;
use super::messages::{AWAY, JOIN, LEAVE};
use super::record::Details;
use super::stream::Loss;
use super::{Group, Heartbeat, Standing};
use crate::admin::State;
use crate::effects::Reply;
use crate::error::Error;
use crate::history::Cause;
use crate::record::MAX_WRITE_BYTES;
use crate::step::Step;

/// All of a group's records are written at once when it changes its kind, and its partitions need room too.
const MAX_MEMBER_BYTES: usize = MAX_WRITE_BYTES / 2;
/// The interval while the group is unsettled, and for a member that waits for partitions. librdkafka takes
/// it for the timeout of its next heartbeat, which may have to wait for a commit.
const UNSETTLED_INTERVAL: Duration = Duration::from_millis(50);
const WAITING_INTERVAL: Duration = Duration::from_millis(25);
/// Stretches the interval, so that a large group at rest sends no more than 1,000 heartbeats a second.
const INTERVAL_PER_MEMBER: Duration = Duration::from_millis(1);

/// A request that has passed all checks.
pub(crate) struct Admission {
    pub(super) id: Arc<str>,
    /// The member whose place it has or takes.
    pub(super) place: Option<Arc<str>>,
    /// The member's details, if they may have changed.
    pub(super) details: Option<Details>,
}

impl Group {
    pub fn check(&self, beat: &Heartbeat<'_>, step: &Step<'_>) -> Result<Admission, Error> {
        let known = match beat.member_epoch {
            JOIN => self.place_for(beat)?,
            _ => Some(self.members.identify(beat.member_id, beat.instance_id)?),
        };
        if known.is_some_and(|member| member.is_stream() && *member.id == *beat.member_id) {
            return Err(Error::UnknownMember);
        }
        if let Some(member) = known.filter(|_| beat.member_epoch > JOIN) {
            check_epoch(member, beat)?;
        }
        let same = known.filter(|member| *member.id == *beat.member_id);
        let is_news = beat.has_details() || known.is_some_and(|it| it.details.classic.is_some());
        let admission = Admission {
            id: same.map_or_else(|| beat.member_id.into(), |member| member.id.clone()),
            place: known.map(|member| member.id.clone()),
            details: (is_news && beat.member_epoch >= JOIN).then(|| updated_details(known, beat)),
        };
        self.check_room(&admission, step)?;
        Ok(admission)
    }

    /// The member that a joining one is, or takes over from.
    fn place_for(&self, beat: &Heartbeat<'_>) -> Result<Option<&Member>, Error> {
        let same = self.members.get(beat.member_id);
        match beat.instance_id.and_then(|instance| self.members.by_instance(instance)) {
            Some(holder) if *holder.id != *beat.member_id => {
                // A classic member has no way to say that it will be back.
                let is_released = holder.current.epoch == AWAY || holder.details.classic.is_some();
                if is_released && same.is_none() { Ok(Some(holder)) } else { Err(Error::UnreleasedInstance) }
            }
            _ => Ok(same),
        }
    }

    pub(super) fn check_room(&self, admission: &Admission, step: &Step<'_>) -> Result<(), Error> {
        let Some(details) = &admission.details else { return Ok(()) };
        let known = admission.place.as_ref().and_then(|id| self.members.get(id));
        let freed = known.map_or(0, |member| self.members.bytes_of(&member.id, &member.details));
        if (known.is_none() && self.members.len() >= step.cx.config.max_consumer_members)
            || self.members.bytes() - freed + self.members.bytes_of(&admission.id, details) > MAX_MEMBER_BYTES
        {
            return Err(Error::GroupFull);
        }
        self.subscriptions.check(details)
    }

    pub fn heartbeat(&mut self, admission: Admission, beat: &Heartbeat<'_>, step: &mut Step<'_>) -> Standing {
        let id = admission.id.clone();
        if beat.member_epoch < JOIN {
            match beat.member_epoch {
                LEAVE => self.expel(&id, Cause::Left, step),
                _ => self.excuse(&id, step),
            }
            return Standing { member_epoch: beat.member_epoch, interval: Duration::ZERO, assignment: None };
        }
        self.admit(admission, beat.member_epoch == JOIN, step);
        self.update_target(step);
        if !self.holds_back_news(&id, beat, step) {
            self.follow_up(&id, beat, step);
        }
        self.end_story_if_settled(step);

        self.members.present(&id).renew_session(&self.id, &mut self.timers, step);
        let member = self.members.get(&id).expect("it has been admitted");
        Standing {
            member_epoch: member.current.epoch,
            interval: self.interval(member, step),
            assignment: (!member.receipt.is_confirmed || beat.is_full())
                .then(|| self.by_topic(member.current.assigned.keys())),
        }
    }

    /// Adds or updates the member. A new process starts at the group's epoch, above any that it had before.
    pub(super) fn admit(&mut self, admission: Admission, is_new_process: bool, step: &mut Step<'_>) {
        let Admission { id, place, details: Some(details) } = admission else { return };
        self.invited.clear(&id);
        if !is_new_process && self.members.get(&id).is_some_and(|member| member.details == details) {
            return;
        }
        // Counted before the old ones are dropped, so that a pattern that stays is not resolved again.
        self.subscriptions.add(&details);
        let mut member = Member::new(id.clone(), details, step);
        let cause = match place.and_then(|place| self.take_out(&place)) {
            Some(mut old) => {
                if old.id == id {
                    member.feed = old.feed;
                } else {
                    old.feed.wake(Reply::Dismissed(Loss::Replaced), step);
                    old.erase(&self.id, step);
                }
                let is_same = old.details.subscribes_like(&member.details);
                (member.current, member.target, member.act_by) = (old.current, old.target, old.act_by);
                member.receipt = old.receipt;
                (!is_same).then(|| Cause::Resubscribed(id.clone()))
            }
            None => Some(Cause::Joined(id.clone())),
        };
        self.members.insert(member);
        if let Some(cause) = cause {
            self.next_epoch(cause, step);
        }
        let member = self.members.present(&id);
        if is_new_process {
            (member.current.epoch, member.current.previous_epoch) = (self.epoch, self.epoch);
            member.current.join_epoch = self.epoch;
            member.store(&self.id, step);
            // What it inherits and may not keep must be gone before it hears of this epoch.
            self.assign_after.take_if(|_| !member.current.assigned.is_empty());
        } else {
            member.store_details(&self.id, step);
        }
        self.review(&id);
    }

    fn interval(&self, member: &Member, step: &Step<'_>) -> Duration {
        let timing = step.cx.catalog.timing(&self.id);
        let crowded = (INTERVAL_PER_MEMBER * self.members.len() as u32).min(timing.session_timeout / 4);
        if self.state() == State::Stable {
            timing.heartbeat_interval.max(crowded)
        } else if self.unsettled.contains(&member.id) && member.current.revoking.is_empty() {
            timing.heartbeat_interval.min(WAITING_INTERVAL).max(crowded / 4)
        } else {
            timing.heartbeat_interval.min(UNSETTLED_INTERVAL).max(crowded / 2)
        }
    }
}

/// A member that missed answers may lag, as long as it claims nothing that has been given to another.
fn check_epoch(Member { current, .. }: &Member, beat: &Heartbeat<'_>) -> Result<(), Error> {
    let only_lags = || {
        (current.previous_epoch..current.epoch).contains(&beat.member_epoch)
            && beat.owned().is_none_or(|mut owned| owned.all(|it| current.held_since(&it).is_some()))
    };
    if beat.member_epoch == current.epoch || only_lags() { Ok(()) } else { Err(Error::FencedEpoch) }
}

fn updated_details(known: Option<&Member>, beat: &Heartbeat<'_>) -> Details {
    let old = known.map(|member| member.details.clone()).unwrap_or_default();
    let regex = beat.regex.map(Arc::from).or(old.regex);
    Details {
        instance_id: beat.instance_id.map(Arc::from).or(old.instance_id),
        rack_id: beat.rack_id.map(Arc::from).or(old.rack_id),
        client_id: beat.client_id.into(),
        client_host: beat.client_host.into(),
        topics: beat.topics.as_deref().map_or(old.topics, sorted_names),
        regex: regex.filter(|regex| !regex.is_empty()),
        rebalance_timeout: beat.rebalance_timeout.unwrap_or(old.rebalance_timeout),
        assignor: beat.assignor.and_then(Assignor::from_name).or(old.assignor),
        classic: None,
        stream: None,
    }
}

pub(super) fn sorted_names(names: &[&str]) -> Vec<Arc<str>> {
    let mut names = names.to_vec();
    names.sort_unstable();
    names.dedup();
    names.into_iter().map(Arc::from).collect()
}
