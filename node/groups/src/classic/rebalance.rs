//! The join window: when it opens, how long it stays open, and the generation that comes of it.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::record::GroupValue;
use super::{Group, Phase};
use crate::MIN_PATIENCE;
use crate::effects::{Reply, Waiter};
use crate::error::Error;
use crate::history::{self, Cause, Story};
use crate::step::Step;

/// A newcomer this soon after a generation began is taken for one of a fleet that is starting.
const FLEET_GAP: Duration = Duration::from_secs(1);
/// How long the window then stays open after each newcomer. Without this, members that hear of each
/// rebalance at once would go through a generation for every newcomer.
const FLEET_LINGER: Duration = Duration::from_millis(300);
/// A steady trickle of newcomers holds the window open no longer than this.
const MAX_FLEET_WAIT: Duration = Duration::from_secs(3);

/// The time in which members may join the next generation.
pub(super) struct Window {
    /// The members that have joined.
    pub waiters: BTreeMap<Arc<str>, Waiter>,
    /// The member that was the last to join, or to drop out without joining.
    pub last_to_join: Option<Arc<str>>,
    opened: Instant,
    /// When it closes without those that are missing.
    deadline: Instant,
    /// Until when it stays open although nobody is missing.
    linger_until: Option<Instant>,
    /// Whether the group was empty before.
    is_first: bool,
}

impl Window {
    pub fn next_deadline(&self) -> Instant {
        self.linger_until.map_or(self.deadline, |until| until.min(self.deadline))
    }
}

impl Group {
    /// Starts a rebalance, unless the window is open already.
    pub(super) fn open_window(&mut self, cause: Cause, step: &mut Step<'_>) {
        if matches!(self.phase, Phase::Joining(_)) {
            return;
        }
        let now = step.cx.now.instant;
        self.answer_syncs(step, |_| Reply::Refused(Error::RebalanceInProgress));
        self.sync_deadline = None;
        self.story.get_or_insert_with(|| Story::new(cause, step));
        step.enter(&self.id, history::Phase::Join);
        self.phase = Phase::Joining(Window {
            waiters: BTreeMap::new(),
            last_to_join: None,
            opened: now,
            deadline: now + self.patience(),
            linger_until: None,
            is_first: matches!(self.phase, Phase::Empty),
        });
    }

    fn patience(&self) -> Duration {
        self.members.rebalance_timeout().max(MIN_PATIENCE)
    }

    /// After a newcomer, keeps the window open if more are likely to follow.
    pub(super) fn linger_for_more(&mut self, step: &Step<'_>) {
        let Phase::Joining(window) = &mut self.phase else { return };
        let (now, delay) = (step.cx.now.instant, step.cx.config.initial_rebalance_delay);
        let is_fleet = match window.is_first {
            true => !self.invited.is_empty() || window.linger_until.is_some(),
            false => self.began.is_some_and(|began| window.opened < began + FLEET_GAP),
        };
        if window.is_first && !delay.is_zero() {
            window.linger_until = Some(now + delay);
        } else if is_fleet {
            window.linger_until = Some((now + FLEET_LINGER).min(window.opened + MAX_FLEET_WAIT));
        }
    }

    /// Parks a member's join in the open window.
    pub(super) fn await_generation(&mut self, id: Arc<str>, waiter: Waiter, step: &mut Step<'_>) {
        let Phase::Joining(window) = &mut self.phase else { unreachable!("the caller opens the window") };
        if let Some(earlier) = window.waiters.insert(id.clone(), waiter) {
            step.refuse(earlier, Error::RebalanceInProgress);
        }
        window.last_to_join = Some(id);
        self.close_window_if_due(step);
    }

    pub(super) fn close_window_if_due(&mut self, step: &mut Step<'_>) {
        let Phase::Joining(window) = &mut self.phase else { return };
        let now = step.cx.now.instant;
        window.linger_until.take_if(|until| *until <= now || self.members.is_empty());
        // A new group does not wait out the session of a client that took an id and went away.
        let all_here =
            window.waiters.len() == self.members.len() && (self.invited.is_empty() || window.is_first);
        if now >= window.deadline || (all_here && window.linger_until.is_none()) {
            self.close_window(step);
        }
    }

    fn close_window(&mut self, step: &mut Step<'_>) {
        let Phase::Joining(window) = &self.phase else { return };
        let late = self.members.iter().filter(|it| !window.waiters.contains_key(&it.id));
        let waited_for =
            late.clone().next().map(|member| &member.id).or(window.last_to_join.as_ref()).cloned();
        // A static member keeps its place for as long as its session lasts.
        for id in late.filter(|it| it.instance_id.is_none()).map(|it| it.id.clone()).collect::<Vec<_>>() {
            self.remove(&id, Error::UnknownMember, step);
        }

        let (now, patience) = (step.cx.now.instant, self.patience());
        let Phase::Joining(window) = &mut self.phase else { return };
        if window.waiters.is_empty() && !self.members.is_empty() {
            // Only absent static members are left, and none of them can compute an assignment.
            window.deadline = now + patience;
            return;
        }
        let waiters = mem::take(&mut window.waiters);
        if let Some(story) = &mut self.story {
            story.waited_for = waited_for;
        }
        self.leader =
            self.leader.take().filter(|id| waiters.contains_key(id)).or(waiters.keys().next().cloned());
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.protocol = self.members.vote();
        if self.members.is_empty() {
            self.phase = Phase::Empty;
            let value = self.value(step.cx.now.unix_ms);
            let assigned_topics = step.last_classic(&self.id).unwrap_or_default().assigned_topics;
            let value = GroupValue { assigned_topics, ..value };
            return self.store(&value, value.encode(), step);
        }

        self.note_topics(step);
        step.enter(&self.id, history::Phase::Sync);
        self.phase = Phase::Syncing;
        self.began = Some(now);
        self.sync_deadline = Some(now + patience);
        self.members.iter_mut().for_each(|member| member.owes_sync = true);
        for (id, waiter) in waiters {
            self.renew_session(&id, step);
            step.reply(waiter, Reply::Joined(self.joined(&id)));
        }
    }
}
