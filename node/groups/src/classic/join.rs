//! Who may join, and whether a join needs a rebalance.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use loglane_coordination::Deadlines;
use loglane_coordination::codec::MAX_STRING_BYTES;

use super::members::Member;
use super::{Group, Join, Joined, JoinedMember, Phase};
use crate::context::Config;
use crate::effects::{Reply, Waiter};
use crate::error::Error;
use crate::history::Cause;
use crate::record::{MAX_WRITE_BYTES, Part};
use crate::step::Step;

/// How much of a client or instance id goes into a member id.
const MAX_ID_PREFIX_BYTES: usize = 1024;
/// Ids that are handed out and never used are kept for a session. This bounds them.
const MAX_INVITED: usize = 10_000;
/// A client that gave up on its first join cannot say so, and leaves a member behind at each try.
/// This is just over the clients' default rebalance timeout, so that such a window closes first.
const NEWCOMER_TIMEOUT: Duration = Duration::from_secs(305);

impl Join<'_> {
    /// Checks what can be checked without the group, and drops protocols that are named twice.
    pub(crate) fn check(&mut self, config: &Config) -> Result<(), Error> {
        if !(config.min_session_timeout..=config.max_session_timeout).contains(&self.session_timeout) {
            return Err(Error::InvalidSessionTimeout);
        }
        let names = [self.protocol_type, self.instance_id.unwrap_or_default(), self.client_id];
        let names = names.into_iter().chain(self.protocols.iter().map(|it| &*it.name));
        if names.into_iter().any(|it| it.len() > MAX_STRING_BYTES) {
            return Err(Error::NameTooLong);
        }
        let mut seen = HashSet::new();
        self.protocols.retain(|protocol| seen.insert(protocol.name.clone()));
        Ok(())
    }

    /// The member's id, or a new one.
    pub(crate) fn id(&self) -> Arc<str> {
        if !self.member_id.is_empty() {
            return self.member_id.into();
        }
        let prefix = self.instance_id.unwrap_or(self.client_id);
        format!("{}-{}", &prefix[..prefix.floor_char_boundary(MAX_ID_PREFIX_BYTES)], self.nonce).into()
    }

    /// A client that learns its id before it waits leaves no second member behind when it retries.
    pub(crate) fn needs_invitation(&self) -> bool {
        self.member_id.is_empty() && self.can_retry_with_id && self.instance_id.is_none()
    }

    pub(crate) fn invite(&self, invited: &mut Deadlines, step: &Step<'_>) -> Result<Reply, Error> {
        if invited.len() >= MAX_INVITED {
            return Err(Error::GroupFull);
        }
        let id = self.id();
        invited.set(&id, step.cx.now.instant + self.session_timeout);
        Ok(Reply::MemberIdRequired(id))
    }
}

impl Group {
    /// After `Ok` the waiter has been answered or will be. After `Err` nothing has changed.
    pub fn join(&mut self, join: Join<'_>, waiter: Waiter, step: &mut Step<'_>) -> Result<(), Error> {
        let config = step.cx.config;
        let known = match (join.member_id, join.instance_id) {
            ("", Some(instance)) => self.members.by_instance(instance),
            (id, _) => self.members.get(id),
        };
        let member = candidate(&join, known);
        let bytes = self.members.bytes() - known.map_or(0, Member::bytes) + member.bytes();
        if (known.is_none() && self.members.len() >= config.max_members) || bytes > MAX_WRITE_BYTES {
            return Err(Error::GroupFull);
        }
        if !self.speaks(join.protocol_type, &member) {
            return Err(Error::InconsistentProtocol);
        }

        match (join.member_id, known) {
            ("", Some(old)) => self.replace(old.id.clone(), member, &join, waiter, step),
            _ if join.needs_invitation() => {
                join.invite(&mut self.invited, step).map(|reply| step.reply(waiter, reply))
            }
            (id, None) if id.is_empty() || (join.instance_id.is_none() && self.invited.clear(id)) => {
                self.admit(member, join.protocol_type, waiter, step)
            }
            (id, _) => {
                self.members.identify(id, join.instance_id)?;
                self.rejoin(member, waiter, step);
                Ok(())
            }
        }
    }

    fn speaks(&self, protocol_type: &str, member: &Member) -> bool {
        let same_type = if self.members.is_empty() {
            !protocol_type.is_empty()
        } else {
            *self.protocol_type == *protocol_type
        };
        same_type && member.protocols.iter().any(|protocol| self.members.all_support(&protocol.name))
    }

    fn admit(
        &mut self,
        member: Member,
        protocol_type: &str,
        waiter: Waiter,
        step: &mut Step<'_>,
    ) -> Result<(), Error> {
        self.store_new_id(&member, step)?;
        if self.members.is_empty() {
            self.protocol_type = protocol_type.into();
        }
        let id = member.id.clone();
        self.leader.get_or_insert_with(|| id.clone());
        self.members.insert(member);
        self.open_window(Cause::Joined(id.clone()), step);
        self.linger_for_more(step);
        self.sessions.set(&id, step.cx.now.instant + NEWCOMER_TIMEOUT);
        self.await_generation(id, waiter, step);
        Ok(())
    }

    fn rejoin(&mut self, member: Member, waiter: Waiter, step: &mut Step<'_>) {
        let id = member.id.clone();
        let unchanged = self.members.get(&id).is_some_and(|old| old.protocols == member.protocols);
        let missed_its_reply = match self.phase {
            Phase::Syncing => unchanged,
            // This is how a leader asks for a rebalance, as when it sees that a topic has changed.
            Phase::Stable => unchanged && !self.is_leader(&id),
            Phase::Empty | Phase::Joining(_) => false,
        };
        if missed_its_reply {
            step.reply(waiter, Reply::Joined(self.joined(&id)));
            return;
        }
        self.open_window(Cause::Rejoined(id.clone()), step);
        self.members.remove(&id);
        self.members.insert(member);
        self.sessions.clear(&id);
        self.await_generation(id, waiter, step);
    }

    /// A static member has restarted. It takes its old place under a new id, which fences the old one.
    fn replace(
        &mut self,
        old_id: Arc<str>,
        mut member: Member,
        join: &Join<'_>,
        waiter: Waiter,
        step: &mut Step<'_>,
    ) -> Result<(), Error> {
        let id = member.id.clone();
        self.store_new_id(&member, step)?;
        let led = self.is_leader(&old_id);
        let old = self.remove(&old_id, Error::FencedInstance, step);
        member.owes_sync = old.is_some_and(|old| old.owes_sync);
        if led {
            self.leader = Some(id.clone());
        }
        self.members.insert(member);

        // While syncing, the leader may be assigning to the old id.
        if !matches!(self.phase, Phase::Stable) || self.members.vote() != self.protocol {
            self.open_window(Cause::Rejoined(id.clone()), step);
            self.await_generation(id, waiter, step);
            return Ok(());
        }
        self.renew_session(&id, step);
        self.topics_version = None;
        let mut joined = self.joined(&id);
        if led && join.can_skip_assignment {
            joined.skip_assignment = true;
        } else if led {
            // An assignment would be ignored, so the client must not think that it leads.
            joined.leader = old_id;
            joined.members.clear();
        }
        step.reply(waiter, Reply::Joined(joined));
        Ok(())
    }

    /// Stores the last stored generation again, with a static member under its new id. In the middle
    /// of a rebalance too: otherwise the next coordinator would revive the old id and fence the new.
    fn store_new_id(&self, member: &Member, step: &mut Step<'_>) -> Result<(), Error> {
        let Some(mut value) = member.instance_id.as_ref().and_then(|_| step.last_classic(&self.id)) else {
            return Ok(());
        };
        let Some(stored) = value.members.iter_mut().find(|it| it.instance_id == member.instance_id) else {
            return Ok(());
        };
        if value.leader.as_ref() == Some(&stored.id) {
            value.leader = Some(member.id.clone());
        }
        let mut renamed = member.value(value.protocol.as_deref());
        renamed.assignment = stored.assignment.clone();
        if !member.protocols.iter().any(|it| Some(&it.name) == value.protocol.as_ref()) {
            renamed.subscription = stored.subscription.clone();
        }
        *stored = renamed;
        let value = value.encode();
        if value.len() > MAX_WRITE_BYTES {
            return Err(Error::GroupFull);
        }
        step.log.write(&self.id, Part::Classic, value);
        Ok(())
    }

    /// What a member is told about the current generation.
    pub(super) fn joined(&self, id: &Arc<str>) -> Joined {
        let listed = |member: &Member| JoinedMember {
            id: member.id.clone(),
            instance_id: member.instance_id.clone(),
            metadata: member.subscription(self.protocol.as_deref()),
        };
        Joined {
            member_id: id.clone(),
            generation: self.generation,
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone().unwrap_or_default(),
            leader: self.leader.clone().unwrap_or_default(),
            skip_assignment: false,
            members: if self.is_leader(id) { self.members.iter().map(listed).collect() } else { Vec::new() },
        }
    }
}

/// The member as it will be if its join is accepted.
fn candidate(join: &Join<'_>, known: Option<&Member>) -> Member {
    Member {
        id: join.id(),
        instance_id: known.map_or_else(|| join.instance_id.map(Arc::from), |it| it.instance_id.clone()),
        client_id: join.client_id.into(),
        client_host: join.client_host.into(),
        session_timeout: join.session_timeout,
        rebalance_timeout: join.rebalance_timeout,
        protocols: join.protocols.clone(),
        assignment: known.map(|it| it.assignment.clone()).unwrap_or_default(),
        awaits_sync: None,
        owes_sync: false,
    }
}
