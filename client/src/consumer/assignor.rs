//! Assignors that run in the client.

use std::collections::BTreeMap;

use bytes::Bytes;
use loglane_proto::v1;

use crate::TopicPartition;

/// Decides which member reads which partition. While all members of a group name the same assignor, one
/// of them runs it at each rebalance, on its background task.
///
/// ```no_run
#[doc = include_str!("../../examples/assignor.rs")]
/// ```
pub trait Assignor: Send + Sync + 'static {
    /// What the members of a group must agree on.
    fn name(&self) -> &str;

    /// What this member tells the one that plans, up to 64 KiB. It is read when the consumer starts.
    fn user_data(&self) -> Vec<u8> {
        Vec::new()
    }

    /// Must give each partition of the group's topics to exactly one member that subscribes to its topic.
    /// The coordinator checks that, and ends the consumer whose plan does not.
    fn assign(&self, group: &Group) -> Plan;
}

/// What an [`Assignor`] plans for.
#[derive(Clone, Debug, Default)]
pub struct Group {
    /// Ordered by id.
    pub members: Vec<Member>,
    /// How many partitions each subscribed topic has.
    pub topics: BTreeMap<String, u32>,
}

/// One member of a [`Group`].
#[derive(Clone, Debug, Default)]
pub struct Member {
    /// What a [`Plan`] calls it.
    pub id: String,
    /// The name that it keeps across restarts, if it has one.
    pub instance_id: Option<String>,
    /// The topics that it subscribes to, by name or by pattern.
    pub topics: Vec<String>,
    /// From its own [`Assignor::user_data`].
    pub user_data: Bytes,
    /// What the last plan gave it.
    pub current: Vec<TopicPartition>,
}

/// Who reads what. Collect one from pairs of a member and a partition, or build it with [`Plan::give`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan(BTreeMap<String, Vec<TopicPartition>>);

impl Group {
    /// Every partition that needs an owner, in order.
    pub fn partitions(&self) -> impl Iterator<Item = TopicPartition> {
        self.topics.iter().flat_map(|(topic, &count)| {
            let first = TopicPartition::new(topic.as_str(), 0);
            (0..count as i32).map(move |partition| TopicPartition { partition, ..first.clone() })
        })
    }

    /// The members that may be given a partition of this topic.
    pub fn subscribers(&self, topic: &str) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(move |member| member.topics.iter().any(|name| name == topic))
    }
}

impl Plan {
    /// Gives a partition to a member.
    pub fn give(&mut self, member: &Member, partition: TopicPartition) {
        self.0.entry(member.id.clone()).or_default().push(partition);
    }
}

impl<'a> FromIterator<(&'a Member, TopicPartition)> for Plan {
    fn from_iter<I: IntoIterator<Item = (&'a Member, TopicPartition)>>(pairs: I) -> Self {
        let mut plan = Self::default();
        pairs.into_iter().for_each(|(member, partition)| plan.give(member, partition));
        plan
    }
}

pub(super) fn plan(assignor: &dyn Assignor, request: v1::PlanRequest) -> v1::Plan {
    let partitions = |set: v1::TopicPartitions| {
        set.partitions.into_iter().map(move |partition| TopicPartition::new(set.topic.as_str(), partition))
    };
    let member = |member: v1::PlanMember| Member {
        id: member.member_id,
        instance_id: Some(member.instance_id).filter(|id| !id.is_empty()),
        topics: member.topics,
        user_data: member.user_data,
        current: member.current.into_iter().flat_map(partitions).collect(),
    };
    let mut members: Vec<_> = request.members.into_iter().map(member).collect();
    members.sort_by(|a, b| a.id.cmp(&b.id));
    let topics = request.topics.into_iter().map(|topic| (topic.topic, topic.partition_count)).collect();

    let planned = assignor.assign(&Group { members, topics }).0.into_iter();
    let members = planned.map(|(member_id, given)| v1::PlannedMember {
        member_id,
        partitions: crate::partition::sets(&given),
    });
    v1::Plan { group_epoch: request.group_epoch, members: members.collect() }
}
