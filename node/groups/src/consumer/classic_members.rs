//! Classic members in a consumer group. Each rebalances alone: a join reports what it owns, its epoch
//! stands in for the generation, and a sync fetches what it may own. None of them leads.

use std::sync::Arc;

use super::heartbeat::{Admission, sorted_names};
use super::member::Member;
use super::record::{ClassicDetails, Details};
use super::{Group, Partition};
use crate::classic::{Identity, Join, Joined, Sync, Synced};
use crate::effects::Reply;
use crate::embedded::{self, CONSUMER, Subscription};
use crate::error::Error;
use crate::step::Step;

impl Group {
    pub fn classic_join(&mut self, join: &Join<'_>, step: &mut Step<'_>) -> Result<Reply, Error> {
        let protocol = join.protocols.iter().find(|it| self.members.all_support(&it.name));
        let protocol =
            protocol.filter(|_| join.protocol_type == CONSUMER).ok_or(Error::InconsistentProtocol)?;
        let subscription =
            Subscription::decode(&protocol.metadata).map_err(|_| Error::InconsistentProtocol)?;
        let known = match (join.member_id, join.instance_id) {
            ("", instance) => instance.and_then(|instance| self.members.by_instance(instance)),
            (id, None) if self.invited.contains(id) => None,
            (id, instance) => Some(self.members.identify(id, instance)?),
        };
        let details = Details {
            instance_id: known
                .map_or_else(|| join.instance_id.map(Arc::from), |it| it.details.instance_id.clone()),
            rack_id: subscription.rack_id.map(Arc::from),
            client_id: join.client_id.into(),
            client_host: join.client_host.into(),
            topics: sorted_names(&subscription.topics),
            rebalance_timeout: join.rebalance_timeout,
            classic: Some(ClassicDetails {
                session_timeout: join.session_timeout,
                protocols: join.protocols.clone(),
            }),
            ..Details::default()
        };
        let (id, place) = (join.id(), known.map(|member| member.id.clone()));
        let is_new_process = place.as_ref() != Some(&id);
        let admission = Admission { id: id.clone(), place, details: Some(details) };
        self.check_room(&admission, step)?;
        if join.needs_invitation() {
            return join.invite(&mut self.invited, step);
        }

        self.admit(admission, is_new_process, step);
        self.finish_join(&id, step)
    }

    /// Answers the join of a classic member whose details are those of that join.
    pub fn finish_join(&mut self, id: &Arc<str>, step: &mut Step<'_>) -> Result<Reply, Error> {
        // Only another process with its instance id can have removed it meanwhile.
        let member = self.members.get(id).ok_or(Error::FencedInstance)?;
        let protocol = member.details.protocols().iter().find(|it| self.members.all_support(&it.name));
        let (protocol, known_epoch) =
            (protocol.ok_or(Error::InconsistentProtocol)?.clone(), member.current.epoch);
        let subscription =
            Subscription::decode(&protocol.metadata).map_err(|_| Error::InconsistentProtocol)?;
        self.update_target(step);
        self.reconcile(id, known_epoch, Some(partitions_of(&subscription.owned, step).into_iter()), step);
        self.end_story_if_settled(step);

        let member = self.members.present(id);
        member.act_by = None;
        member.expect_action(step);
        member.renew_session(&self.id, &mut self.timers, step);
        Ok(Reply::Joined(Joined {
            member_id: id.clone(),
            generation: member.current.epoch,
            protocol_type: CONSUMER.into(),
            protocol: protocol.name.clone(),
            leader: Arc::default(),
            skip_assignment: false,
            members: Vec::new(),
        }))
    }

    pub fn classic_sync(&mut self, sync: &Sync<'_>, step: &mut Step<'_>) -> Result<Reply, Error> {
        let member = self.classic_member(sync.who)?;
        let mut protocols = member.details.protocols().iter();
        let protocol = protocols.find(|it| sync.protocol.is_none_or(|name| *name == *it.name));
        let protocol = protocol.filter(|_| sync.protocol_type.is_none_or(|it| it == CONSUMER));
        let protocol = protocol.ok_or(Error::InconsistentProtocol)?;
        // One that has partitions to give up must hear which, however far the group has moved on.
        if member.current.epoch < self.assignment_epoch && member.current.revoking.is_empty() {
            return Err(Error::RebalanceInProgress);
        }
        let synced = Synced {
            protocol_type: CONSUMER.into(),
            protocol: protocol.name.clone(),
            assignment: embedded::encode_assignment(&self.by_topic(member.current.assigned.keys())),
        };
        let member = self.members.present(sync.who.member_id);
        member.act_by = None;
        member.renew_session(&self.id, &mut self.timers, step);
        Ok(Reply::Synced(synced))
    }

    pub fn classic_heartbeat(&mut self, who: Identity<'_>, step: &mut Step<'_>) -> Result<(), Error> {
        self.classic_member(who)?;
        self.update_target(step);
        self.end_story_if_settled(step);
        let member = self.classic_member(who)?;
        let must_join = member.current.epoch < self.assignment_epoch
            || (self.unsettled.contains(&member.id) && !self.is_blocked(member));
        let member = self.members.present(who.member_id);
        if must_join {
            member.expect_action(step);
        }
        member.renew_session(&self.id, &mut self.timers, step);
        if must_join { Err(Error::RebalanceInProgress) } else { Ok(()) }
    }

    fn classic_member(&self, who: Identity<'_>) -> Result<&Member, Error> {
        let member = self.members.identify(who.member_id, who.instance_id)?;
        if member.details.classic.is_none() {
            return Err(Error::UnknownMember);
        }
        if who.generation == member.current.epoch { Ok(member) } else { Err(Error::IllegalGeneration) }
    }
}

/// Those of the named partitions that exist.
pub(super) fn partitions_of(named: &embedded::Partitions<'_>, step: &Step<'_>) -> Vec<Partition> {
    let topics = named.iter().filter_map(|(name, indexes)| Some((step.cx.catalog.find(name)?, indexes)));
    let partitions = topics.flat_map(|(topic, indexes)| {
        let existing = indexes.iter().filter(move |&&index| topic.has_partition(index));
        existing.map(move |index| (topic.id, index.cast_unsigned()))
    });
    partitions.collect()
}
