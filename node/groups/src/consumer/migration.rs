//! Turning a classic group into a consumer group and back, with every member keeping its partitions.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::classic_members::partitions_of;
use super::heartbeat::sorted_names;
use super::member::Member;
use super::record::{ClassicDetails, Current, Details, Topic, counts_of, decode_topics_epoch};
use super::subscriptions::Subscriptions;
use super::{Group, Partition};
use crate::classic::record::{GroupValue, MemberValue};
use crate::classic::{self, Protocol};
use crate::embedded::{self, Assignment, CONSUMER, Subscription};
use crate::error::Error;
use crate::record::Part;
use crate::step::Step;

const MALFORMED: Error = Error::OtherKind("the classic group's subscriptions or assignments cannot be read");

impl Group {
    /// What a classic group would be as a consumer group. Nothing is stored.
    pub fn upgraded(classic: &classic::Group, step: &Step<'_>) -> Result<Self, Error> {
        let (value, config, catalog) = (classic.value(step.cx.now.unix_ms), step.cx.config, step.cx.catalog);
        if !value.members.is_empty() {
            if !config.may_upgrade {
                return Err(Error::OtherKind("the migration policy forbids upgrading the classic group"));
            } else if *value.protocol_type != *CONSUMER {
                return Err(Error::OtherKind("the classic group's members are not consumers"));
            } else if value.members.len() > config.max_consumer_members {
                return Err(Error::OtherKind("the classic group is larger than a consumer group may be"));
            }
        }
        let seen = step.last_classic(classic.id()).unwrap_or_default().assigned_topics;
        let topics = seen.into_iter().filter_map(|(serial, partitions)| {
            let name = catalog.name(serial)?.clone();
            Some((catalog.find(&name)?.id, Topic { name, serial, partitions }))
        });
        let epoch = value.generation.max(1);
        let mut group = Self::new(classic.id().clone(), epoch, Subscriptions::new(topics.collect()));
        // A rebalance under way must still come to a new assignment.
        group.story = classic.story().cloned();
        // A downgrade goes back to the classic members' epoch, but no ownership epoch may come up twice.
        let reached = step.log.part(classic.id(), &Part::Topics).map_or(0, |it| decode_topics_epoch(it));
        group.epoch = epoch.saturating_add(group.story.is_some().into()).max(reached);
        let mut claims = Vec::new();
        for old in value.members {
            let protocols = classic.protocols(&old.id);
            let (member, owned) = group.convert(old, protocols, value.generation, step)?;
            let too_many = |_| Error::OtherKind("the classic group subscribes to too many topics");
            group.subscriptions.check(&member.details).map_err(too_many)?;
            claims.push((member.id.clone(), owned));
            group.insert(member, step);
        }
        // A cooperative assignor gives a partition to nobody until its owner has let go and joined again.
        for (id, owned) in claims {
            let (member, taken) = group.members.with_taken(&id);
            let unassigned = owned.into_iter().filter(|&partition| taken.insert(partition));
            member.current.revoking = unassigned.map(|partition| (partition, value.generation)).collect();
        }
        group.find_unsettled();
        Ok(group)
    }

    /// Also returns the partitions that the member owned when it last joined.
    fn convert(
        &self,
        old: MemberValue,
        protocols: &[Protocol],
        epoch: i32,
        step: &Step<'_>,
    ) -> Result<(Member, Vec<Partition>), Error> {
        let subscription =
            Subscription::decode(&protocols.first().ok_or(MALFORMED)?.metadata).map_err(|_| MALFORMED)?;
        let assignment = Assignment::decode(&old.assignment).map_err(|_| MALFORMED)?;
        if assignment.has_user_data {
            return Err(Error::OtherKind("the classic group's assignor sends data of its own"));
        }
        let details = Details {
            instance_id: old.instance_id,
            rack_id: subscription.rack_id.map(Arc::from),
            client_id: old.client_id,
            client_host: old.client_host,
            topics: sorted_names(&subscription.topics),
            rebalance_timeout: old.rebalance_timeout,
            classic: Some(ClassicDetails {
                session_timeout: old.session_timeout,
                protocols: protocols.to_vec(),
            }),
            ..Details::default()
        };
        let mut member = Member::new(old.id, details, step);
        // A user's own assignor may have given a partition to two members.
        let own =
            partitions_of(&assignment.partitions, step).into_iter().filter(|it| !self.members.is_taken(it));
        let assigned = own.map(|partition| (partition, epoch)).collect();
        member.current = Current { epoch, previous_epoch: epoch, assigned, ..Current::default() };
        member.target = member.current.assigned.keys().copied().collect();
        Ok((member, partitions_of(&subscription.owned, step)))
    }

    pub fn store(&self, step: &mut Step<'_>) {
        self.store_epoch(step);
        self.store_target_epoch(step);
        self.store_topics(step);
        self.members.iter().for_each(|member| member.store(&self.id, step));
    }

    /// The record of the topics stays, as the sign that this was a consumer group, and of how far its epochs came.
    pub fn erase(&self, step: &mut Step<'_>) {
        if !self.is_empty() {
            self.store_topics(step);
        }
        self.members.iter().for_each(|member| member.erase(&self.id, step));
        for part in [Part::TargetEpoch, Part::Epoch] {
            step.log.erase(&self.id, part);
        }
    }

    /// Whether only classic members are left, and may have their group back.
    pub fn is_due_for_downgrade(&self, step: &Step<'_>) -> bool {
        let config = step.cx.config;
        self.members.are_all_classic()
            && config.may_downgrade
            && (1..=config.max_members).contains(&self.members.len())
    }

    /// The group as a classic one. It must have no other members than classic ones.
    pub fn downgraded(&self, step: &Step<'_>) -> GroupValue {
        let first = self.members.iter().next();
        let protocols = first.map_or(&[][..], |member| member.details.protocols());
        let protocol = protocols.iter().map(|it| &it.name).find(|name| self.members.all_support(name));
        let members = self.members.iter().map(|Member { id, details, current, .. }| MemberValue {
            id: id.clone(),
            instance_id: details.instance_id.clone(),
            client_id: details.client_id.clone(),
            client_host: details.client_host.clone(),
            rebalance_timeout: details.rebalance_timeout,
            session_timeout: details.classic.as_ref().map(|it| it.session_timeout).unwrap_or_default(),
            subscription: Protocol::metadata_of(details.protocols(), protocol.map(|name| &**name)),
            assignment: embedded::encode_assignment(&self.by_topic(BTreeSet::from_iter(current.held()))),
        });
        GroupValue {
            protocol_type: CONSUMER.into(),
            generation: self.members.iter().map(|member| member.current.epoch).max().unwrap_or(self.epoch),
            protocol: protocol.cloned(),
            leader: first.map(|member| member.id.clone()),
            stored_at_ms: step.cx.now.unix_ms,
            members: members.collect(),
            assigned_topics: counts_of(self.subscriptions.topics()).chain(self.unread.clone()).collect(),
            unfinished: self.story.clone(),
        }
    }
}
