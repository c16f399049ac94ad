//! A scripted member of a group.

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::describe_groups_response::DescribedGroup;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use crate::support::*;

/// What `Member::commit` stores beside each offset.
pub const LEADER_EPOCH: i32 = 7;
pub const METADATA: &str = "note";

pub fn new_group() -> GroupId {
    GroupId(unique("group").into())
}

/// The node that coordinates a group, once it does.
pub fn coordinator(cluster: &Cluster, group: &GroupId) -> i32 {
    eventually("the group has a coordinator", || {
        let id =
            cluster.any().call(3, &FindCoordinatorRequest::default().with_key(group.0.clone())).node_id.0;
        let fetch = OffsetFetchRequest::default().with_group_id(group.clone());
        (cluster.runs(id) && cluster.client(id).call(7, &fetch).error_code == 0).then_some(id)
    })
}

pub struct Member {
    pub client: Client,
    pub group: GroupId,
    pub topic: Topic,
    pub id: StrBytes,
    pub instance_id: Option<StrBytes>,
    pub generation: i32,
}

impl Member {
    /// A client of the group's coordinator that has not joined.
    pub fn new(cluster: &Cluster, group: &GroupId, topic: &Topic) -> Self {
        let client = cluster.client(coordinator(cluster, group));
        let (group, topic) = (group.clone(), topic.clone());
        Self { client, group, topic, id: StrBytes::default(), instance_id: None, generation: -1 }
    }

    /// The only member of a new group, on a new topic of two partitions.
    pub fn alone(cluster: &Cluster) -> Self {
        let mut member = Self::new(cluster, &new_group(), &cluster.create_topic(2, &[]));
        member.settle();
        member
    }

    /// Another client of the same group.
    pub fn peer(&self, cluster: &Cluster) -> Self {
        Self::new(cluster, &self.group, &self.topic)
    }

    pub fn reconnect(&mut self, cluster: &Cluster) {
        self.client = self.peer(cluster).client;
    }

    pub fn subscription(&self) -> Bytes {
        let mut bytes = vec![0, 0, 0, 0, 0, 1];
        bytes.put_u16(self.topic.name.len() as u16);
        bytes.put_slice(self.topic.name.as_bytes());
        bytes.put_i32(-1);
        bytes.into()
    }

    pub fn join_request(&self) -> JoinGroupRequest {
        let protocol =
            JoinGroupRequestProtocol::default().with_name("range".into()).with_metadata(self.subscription());
        JoinGroupRequest::default()
            .with_group_id(self.group.clone())
            .with_session_timeout_ms(300_000)
            .with_rebalance_timeout_ms(300_000)
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance_id.clone())
            .with_protocol_type("consumer".into())
            .with_protocols(vec![protocol])
    }

    /// Sends a join, first getting a member id if it needs one.
    pub fn start_join(&mut self) {
        if self.id.is_empty() && self.instance_id.is_none() {
            let answer = self.client.call(9, &self.join_request());
            assert_eq!(error(answer.error_code), Some(Code::MemberIdRequired));
            self.id = answer.member_id;
        }
        self.client.send(9, &self.join_request());
    }

    #[track_caller]
    pub fn joined(&mut self) -> JoinGroupResponse {
        let answer = self.client.receive::<JoinGroupRequest>();
        assert_eq!(error(answer.error_code), None);
        (self.id, self.generation) = (answer.member_id.clone(), answer.generation_id);
        answer
    }

    #[track_caller]
    pub fn join(&mut self) -> JoinGroupResponse {
        self.start_join();
        self.joined()
    }

    /// Assigns each of `members` its own id.
    pub fn sync_request(&self, members: &[&StrBytes]) -> SyncGroupRequest {
        let share = |&id: &&StrBytes| {
            SyncGroupRequestAssignment::default()
                .with_member_id(id.clone())
                .with_assignment(id.clone().into_bytes())
        };
        SyncGroupRequest::default()
            .with_group_id(self.group.clone())
            .with_generation_id(self.generation)
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance_id.clone())
            .with_protocol_type(Some("consumer".into()))
            .with_protocol_name(Some("range".into()))
            .with_assignments(members.iter().map(share).collect())
    }

    #[track_caller]
    pub fn sync(&mut self, members: &[&StrBytes]) -> Bytes {
        let answer = self.client.call(5, &self.sync_request(members));
        assert_eq!(error(answer.error_code), None);
        answer.assignment
    }

    /// Joins and syncs as the only member.
    #[track_caller]
    pub fn settle(&mut self) {
        let id = self.join().member_id;
        self.sync(&[&id]);
    }

    pub fn heartbeat_request(&self) -> HeartbeatRequest {
        HeartbeatRequest::default()
            .with_group_id(self.group.clone())
            .with_generation_id(self.generation)
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance_id.clone())
    }

    pub fn heartbeat(&mut self) -> Option<Code> {
        error(self.client.call(4, &self.heartbeat_request()).error_code)
    }

    #[track_caller]
    pub fn await_rebalance(&mut self) {
        assert_eq!(eventually("a heartbeat fails", || self.heartbeat()), Code::RebalanceInProgress);
    }

    #[track_caller]
    pub fn leave(&mut self) {
        let request =
            LeaveGroupRequest::default().with_group_id(self.group.clone()).with_member_id(self.id.clone());
        assert_eq!(error(self.client.call(2, &request).error_code), None);
    }

    pub fn commit_request(&self, offsets: &[(i32, i64)]) -> OffsetCommitRequest {
        let partition = |&(index, offset): &(i32, i64)| {
            OffsetCommitRequestPartition::default()
                .with_partition_index(index)
                .with_committed_offset(offset)
                .with_committed_leader_epoch(LEADER_EPOCH)
                .with_committed_metadata(Some(METADATA.into()))
        };
        let topic = OffsetCommitRequestTopic::default()
            .with_name(self.topic.name.clone())
            .with_topic_id(self.topic.id)
            .with_partitions(offsets.iter().map(partition).collect());
        OffsetCommitRequest::default()
            .with_group_id(self.group.clone())
            .with_generation_id_or_member_epoch(self.generation)
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance_id.clone())
            .with_topics(vec![topic])
    }

    /// Commits to partition 0.
    pub fn commit(&mut self, offset: i64) -> Option<Code> {
        commit_errors(self.client.call(9, &self.commit_request(&[(0, offset)])))[0]
    }

    /// Asks for partitions 0 and 1, up to version 7.
    pub fn fetch_request(&self) -> OffsetFetchRequest {
        let topic = OffsetFetchRequestTopic::default()
            .with_name(self.topic.name.clone())
            .with_partition_indexes(vec![0, 1]);
        OffsetFetchRequest::default().with_group_id(self.group.clone()).with_topics(Some(vec![topic]))
    }

    /// The offset of partition 0, which must have come with what `commit` stores.
    #[track_caller]
    pub fn committed(&mut self) -> Option<i64> {
        let answer = self.client.call(7, &self.fetch_request());
        assert_eq!(error(answer.error_code), None);
        let partition = &answer.topics[0].partitions[0];
        assert_eq!(error(partition.error_code), None);
        (partition.committed_offset != -1).then(|| {
            assert_eq!(
                (partition.committed_leader_epoch, partition.metadata.as_deref()),
                (LEADER_EPOCH, Some(METADATA))
            );
            partition.committed_offset
        })
    }

    pub fn describe(&mut self, version: i16) -> DescribedGroup {
        let request = DescribeGroupsRequest::default()
            .with_groups(vec![self.group.clone()])
            .with_include_authorized_operations(version >= 3);
        self.client.call(version, &request).groups.remove(0)
    }

    pub fn delete_group(&mut self, version: i16) -> Option<Code> {
        let request = DeleteGroupsRequest::default().with_groups_names(vec![self.group.clone()]);
        error(self.client.call(version, &request).results[0].error_code)
    }
}

pub fn commit_errors(answer: OffsetCommitResponse) -> Vec<Option<Code>> {
    answer.topics.iter().flat_map(|topic| &topic.partitions).map(|it| error(it.error_code)).collect()
}
