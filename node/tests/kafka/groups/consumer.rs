//! A scripted member of a KIP-848 group.

use kafka_protocol::messages::consumer_group_describe_response::DescribedGroup;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::*;

use super::member::{Member, new_group};
use crate::support::*;

pub struct Consumer {
    /// Its connection, names and commits. The generation is the member epoch.
    pub member: Member,
    /// The partitions of the member's topic that it was last given.
    pub owned: Vec<i32>,
}

impl Consumer {
    /// Turns a client that has not joined into one with an id of its own.
    pub fn new(member: Member) -> Self {
        Self { member: Member { id: unique("member").into(), generation: 0, ..member }, owned: Vec::new() }
    }

    /// The only member of a new group, which owns all of a new topic.
    pub fn alone(cluster: &Cluster, partitions: i32) -> Self {
        let mut consumer =
            Self::new(Member::new(cluster, &new_group(), &cluster.create_topic(partitions, &[])));
        consumer.join();
        consumer.settle_on(partitions as usize);
        consumer
    }

    /// Another client of the same group.
    pub fn peer(&self, cluster: &Cluster) -> Self {
        Self::new(self.member.peer(cluster))
    }

    pub fn join_request(&self) -> ConsumerGroupHeartbeatRequest {
        self.request()
            .with_member_epoch(0)
            .with_rebalance_timeout_ms(300_000)
            .with_subscribed_topic_names(Some(vec![self.member.topic.name.clone()]))
            .with_topic_partitions(Some(Vec::new()))
    }

    /// A heartbeat that reports what the member owns.
    pub fn request(&self) -> ConsumerGroupHeartbeatRequest {
        let owned = TopicPartitions::default()
            .with_topic_id(self.member.topic.id)
            .with_partitions(self.owned.clone());
        ConsumerGroupHeartbeatRequest::default()
            .with_group_id(self.member.group.clone())
            .with_member_id(self.member.id.clone())
            .with_instance_id(self.member.instance_id.clone())
            .with_member_epoch(self.member.generation)
            .with_topic_partitions(Some(if self.owned.is_empty() { Vec::new() } else { vec![owned] }))
    }

    /// Sends a heartbeat and does as the answer says, as a client with nothing in hand would.
    pub fn send(&mut self, request: &ConsumerGroupHeartbeatRequest) -> Option<Code> {
        let answer = self.member.client.call(1, request);
        if answer.error_code == 0 {
            self.member.generation = answer.member_epoch;
        }
        if let Some(assignment) = answer.assignment {
            assert!(assignment.topic_partitions.iter().all(|topic| topic.topic_id == self.member.topic.id));
            self.owned = assignment.topic_partitions.into_iter().flat_map(|topic| topic.partitions).collect();
            self.owned.sort_unstable();
        }
        error(answer.error_code)
    }

    #[track_caller]
    pub fn join(&mut self) {
        assert_eq!(self.send(&self.join_request()), None);
    }

    pub fn heartbeat(&mut self) -> Option<Code> {
        self.send(&self.request())
    }

    /// Heartbeats until the member is given this many partitions. It has not yet acknowledged them then.
    #[track_caller]
    pub fn await_share(&mut self, partitions: usize) {
        eventually("the member has its share", || {
            assert_eq!(self.heartbeat(), None);
            (self.owned.len() == partitions).then_some(())
        });
    }

    /// The same, and then acknowledges them.
    #[track_caller]
    pub fn settle_on(&mut self, partitions: usize) {
        self.await_share(partitions);
        assert_eq!(self.heartbeat(), None);
    }

    /// Leaves for good with epoch -1, or for a restart with -2.
    #[track_caller]
    pub fn leave(&mut self, epoch: i32) {
        assert_eq!(
            (self.send(&self.request().with_member_epoch(epoch)), self.member.generation),
            (None, epoch)
        );
    }

    pub fn describe(&mut self) -> DescribedGroup {
        describe(&mut self.member, 1)
    }
}

pub fn describe(member: &mut Member, version: i16) -> DescribedGroup {
    let request = ConsumerGroupDescribeRequest::default()
        .with_group_ids(vec![member.group.clone()])
        .with_include_authorized_operations(true);
    let mut group = member.client.call(version, &request).groups.remove(0);
    group.members.sort_by(|a, b| a.member_id.cmp(&b.member_id));
    group
}

/// The type and state that ListGroups gives a member's group.
pub fn listed(member: &mut Member) -> (String, String) {
    let groups = member.client.call(5, &ListGroupsRequest::default()).groups;
    let group = groups.iter().find(|it| it.group_id == member.group).unwrap();
    (group.group_type.to_string(), group.group_state.to_string())
}
