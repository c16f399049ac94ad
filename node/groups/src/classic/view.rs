//! A classic group for those who look at it. Only consumers show topics and partitions.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::members::Member;
use super::record::{GroupValue, MemberValue};
use super::{Group, Phase};
use crate::admin::Kind;
use crate::embedded::{Assignment, CONSUMER, Subscription};
use crate::history::Move;
use crate::step::Step;
use crate::view::{MemberView, TopicPartitions, View};

impl Group {
    pub fn view(&self, step: &Step<'_>) -> View {
        let subscribed = self.subscribed_topics().into_iter().flatten();
        let waiting_for = match &self.phase {
            Phase::Joining(window) => self
                .members
                .iter()
                .map(|it| &it.id)
                .filter(|&id| !window.waiters.contains_key(id))
                .cloned()
                .collect(),
            _ => self.leader.iter().cloned().collect(),
        };
        View {
            kind: Kind::Classic,
            state: self.state(),
            protocol_type: self.protocol_type.clone(),
            epoch: self.generation,
            assignment_epoch: self.generation,
            assignor: self.protocol.clone(),
            topics: subscribed.filter(|name| step.cx.catalog.find(name).is_some()).map(Arc::from).collect(),
            members: self.members.iter().map(|member| self.member_view(member, step)).collect(),
            rebalance: self.story.as_ref().map(|story| story.ongoing(waiting_for)),
        }
    }

    fn member_view(&self, member: &Member, step: &Step<'_>) -> MemberView {
        let is_consumer = *self.protocol_type == *CONSUMER;
        let protocol = member.protocols.first().filter(|_| is_consumer);
        let subscription =
            protocol.and_then(|it| Subscription::decode(&it.metadata).ok()).unwrap_or_default();
        let assignment =
            Assignment::decode(&member.assignment).ok().filter(|_| is_consumer).unwrap_or_default();
        let assigned = assignment.partitions.into_iter().filter_map(|(name, partitions)| {
            Some(TopicPartitions { id: step.cx.catalog.find(name)?.id, name: name.into(), partitions })
        });
        let assigned: Vec<_> = assigned.collect();
        MemberView {
            is_stream: false,
            id: member.id.clone(),
            client_id: member.client_id.clone(),
            client_host: member.client_host.clone(),
            instance_id: member.instance_id.clone(),
            rack_id: subscription.rack_id.map(Arc::from),
            regex: None,
            kind: Kind::Classic,
            epoch: self.generation,
            topics: subscription.topics.into_iter().map(Arc::from).collect(),
            target: assigned.clone(),
            assigned,
            revoking: Vec::new(),
        }
    }
}

/// Each existing partition's owner in two generations.
pub(super) fn moves(before: &GroupValue, after: &GroupValue, step: &Step<'_>) -> Vec<Move> {
    let mut topics = BTreeMap::<&str, Vec<[Option<&Arc<str>>; 2]>>::new();
    for (side, value) in
        [before, after].into_iter().enumerate().filter(|(_, it)| *it.protocol_type == *CONSUMER)
    {
        for MemberValue { id, assignment, .. } in &value.members {
            for (name, indexes) in Assignment::decode(assignment).unwrap_or_default().partitions {
                let Some(topic) = step.cx.catalog.find(name) else { continue };
                let owners = topics.entry(name).or_insert_with(|| vec![[None; 2]; topic.partitions as usize]);
                for index in indexes.into_iter().filter(|&index| topic.has_partition(index)) {
                    owners[index as usize][side] = Some(id);
                }
            }
        }
    }
    let moves = topics.into_iter().flat_map(|(topic, owners)| {
        let topic = Arc::<str>::from(topic);
        (0..).zip(owners).map(move |(partition, [from, to])| Move {
            topic: topic.clone(),
            partition,
            from: from.cloned(),
            to: to.cloned(),
        })
    });
    moves.collect()
}
