//! Storing the leader's assignment and handing it out.

use std::collections::HashMap;

use bytes::Bytes;

use super::members::Member;
use super::{Group, Phase, Sync, Synced};
use crate::effects::{Reply, Waiter};
use crate::error::Error;
use crate::history::Cause;
use crate::record::MAX_WRITE_BYTES;
use crate::step::Step;

impl Group {
    /// After `Ok` the waiter has been answered or will be. After `Err` nothing has changed.
    pub fn sync(&mut self, sync: Sync<'_>, waiter: Waiter, step: &mut Step<'_>) -> Result<(), Error> {
        let id = self.current_member(sync.who)?;
        if sync.protocol_type.is_some_and(|it| *it != *self.protocol_type)
            || sync.protocol.is_some_and(|it| Some(it) != self.protocol.as_deref())
        {
            return Err(Error::InconsistentProtocol);
        }
        if matches!(self.phase, Phase::Joining(_)) {
            return Err(Error::RebalanceInProgress);
        }
        let synced = self.synced();
        let member = self.members.get_mut(&id).ok_or(Error::UnknownMember)?;
        member.owes_sync = false;
        if matches!(self.phase, Phase::Stable) {
            step.reply(waiter, synced(member));
            self.renew_session(&id, step);
            return Ok(());
        }
        if let Some(earlier) = member.awaits_sync.replace(waiter) {
            step.refuse(earlier, Error::RebalanceInProgress);
        }
        self.sessions.clear(&id);
        if self.is_leader(&id) {
            self.assign(sync.assignments.into_iter().collect(), step);
        }
        Ok(())
    }

    fn assign(&mut self, assignments: HashMap<&str, &[u8]>, step: &mut Step<'_>) {
        for member in self.members.iter_mut() {
            member.assignment =
                Bytes::copy_from_slice(assignments.get(&*member.id).copied().unwrap_or_default());
        }
        let mut value = self.value(step.cx.now.unix_ms);
        let seen = step.last_classic(&self.id).unwrap_or_default().assigned_topics;
        value.assigned_topics.extend(step.unread_topics(&self.id, seen, &self.assigned_topics));
        let record = value.encode();
        if record.len() > MAX_WRITE_BYTES {
            self.members.iter_mut().for_each(|member| member.assignment = Bytes::new());
            self.answer_syncs(step, |_| Reply::Refused(Error::GroupTooLarge));
            return self.open_window(Cause::Rejoined(self.leader.clone().unwrap_or_default()), step);
        }
        self.store(&value, record, step);
        self.phase = Phase::Stable;
        self.answer_syncs(step, self.synced());
    }

    fn synced(&self) -> impl Fn(&Member) -> Reply + use<> {
        let (protocol_type, protocol) =
            (self.protocol_type.clone(), self.protocol.clone().unwrap_or_default());
        move |member| {
            Reply::Synced(Synced {
                protocol_type: protocol_type.clone(),
                protocol: protocol.clone(),
                assignment: member.assignment.clone(),
            })
        }
    }

    /// Answers every parked sync, and lets those members' sessions run again.
    pub(super) fn answer_syncs(&mut self, step: &mut Step<'_>, reply: impl Fn(&Member) -> Reply) {
        for member in self.members.iter_mut() {
            if let Some(waiter) = member.awaits_sync.take() {
                step.reply(waiter, reply(member));
                self.sessions.set(&member.id, step.cx.now.instant + member.session_timeout);
            }
        }
    }
}
