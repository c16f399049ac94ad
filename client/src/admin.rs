//! Topics, groups, nodes, users and ACLs. The answers are the messages of the gRPC API, with all their pages joined,
//! and implement [`serde::Serialize`].

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use loglane_proto::v1::admin_service_client::AdminServiceClient;
use loglane_proto::v1::{self, resource};
pub use loglane_proto::v1::{
    Acl, CheckSafeToStopResponse as Safety, Config, Damage, DecommissionResponse as Drain,
    DescribeClusterResponse as ClusterStatus, DescribeGroupResponse as GroupDescription,
    DescribeTopicResponse as TopicDescription, ElectLeadersResponse as Election, Finding, GroupListing,
    GroupMember, Handover, Lag, Node, NodeReport, NodeStatus, OffsetShift, OngoingRebalance, Partition,
    PartitionLag, PartitionMove, PastRebalance, SeekGroupResponse as GroupSeek, Topic, TopicPartitions, User,
};
use tonic::{Response, Status};

use crate::channel::Channel;
use crate::cluster::{Cluster, admin_service};
use crate::{Error, ErrorReason, Position, Result};

const PAGE_SIZE: u32 = 10_000;

/// Manages a cluster, from [`Client::admin`](crate::Client::admin). A request that is refused changes nothing.
#[derive(Clone, Debug)]
pub struct Admin {
    cluster: Arc<Cluster>,
}

/// A topic to create. A name alone converts into one with the cluster's defaults.
#[derive(Clone, Debug)]
#[must_use]
pub struct NewTopic(v1::CreateTopicRequest);

/// Something that has configs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource<'a> {
    /// A topic, by name.
    Topic(&'a str),
    /// A group, by id.
    Group(&'a str),
    /// A node. Only its throttles can be altered.
    Node(i32),
    /// The throttles of all nodes, and the defaults of topic configs.
    Cluster,
}

impl NewTopic {
    /// A topic with the cluster's defaults.
    pub fn new(name: impl Into<String>) -> Self {
        Self(v1::CreateTopicRequest { topic: name.into(), ..<_>::default() })
    }

    /// The default is the cluster's `num.partitions`.
    pub fn partitions(mut self, count: impl Into<Option<i32>>) -> Self {
        self.0.partitions = count.into();
        self
    }

    /// The default is the cluster's `default.replication.factor`.
    pub fn replication_factor(mut self, factor: impl Into<Option<i32>>) -> Self {
        self.0.replication_factor = factor.into();
        self
    }

    /// A config by Kafka's name, such as `retention.ms`.
    pub fn config(mut self, name: impl Into<String>, value: impl ToString) -> Self {
        self.0.configs.insert(name.into(), value.to_string());
        self
    }
}

impl From<&str> for NewTopic {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}

impl From<Resource<'_>> for v1::Resource {
    fn from(resource: Resource<'_>) -> Self {
        let resource = match resource {
            Resource::Topic(name) => resource::Resource::Topic(name.into()),
            Resource::Group(id) => resource::Resource::Group(id.into()),
            Resource::Node(id) => resource::Resource::Node(id),
            Resource::Cluster => resource::Resource::Cluster(true),
        };
        Self { resource: Some(resource) }
    }
}

/// Calls a method of the service, with retries.
macro_rules! call {
    ($admin:ident.$method:ident($request:expr)) => {
        $admin.call($request, |mut service, request| async move { service.$method(request).await })
    };
}

/// The same for a call that changes nothing, and so has no outcome to be unsure of.
macro_rules! read {
    ($admin:ident.$method:ident($request:expr)) => {
        call!($admin.$method($request)).await.map_err(|error| error.unknown_outcome(false))
    };
}

/// Reads every page, and gives the first with the `$items` of them all.
macro_rules! read_pages {
    ($admin:ident.$method:ident($request:expr).$items:ident) => {{
        let mut request = $request;
        request.page_size = PAGE_SIZE;
        let mut all = read!($admin.$method(request.clone()))?;
        while !all.next_page_token.is_empty() {
            request.page_token = all.next_page_token;
            let page = read!($admin.$method(request.clone()))?;
            all.$items.extend(page.$items);
            all.next_page_token = page.next_page_token;
        }
        all
    }};
}

impl Admin {
    pub(crate) fn new(cluster: Arc<Cluster>) -> Self {
        Self { cluster }
    }

    /// Returns once the topic can be used.
    pub async fn create_topic(&self, topic: impl Into<NewTopic>) -> Result<Topic> {
        let NewTopic(request) = topic.into();
        let name = request.topic.clone();
        let created = match call!(self.create_topic(request)).await {
            Err(error) if was_done(&error, ErrorReason::TopicExists) => {
                self.describe_topic(&name).await?.topic
            }
            created => created?.topic,
        };
        Ok(created.unwrap_or_default())
    }

    /// By name, internal ones too.
    pub async fn topics(&self) -> Result<Vec<Topic>> {
        Ok(read_pages!(
            self.list_topics(v1::ListTopicsRequest { include_internal: true, ..<_>::default() }).topics
        )
        .topics)
    }

    /// A topic's partitions, with their replicas and offsets.
    pub async fn describe_topic(&self, topic: &str) -> Result<TopicDescription> {
        Ok(read_pages!(
            self.describe_topic(v1::DescribeTopicRequest { topic: topic.into(), ..<_>::default() })
                .partitions
        ))
    }

    /// Raises a topic's number of partitions to `total`. Keys then map to other partitions.
    pub async fn add_partitions(&self, topic: &str, total: i32) -> Result<()> {
        let request =
            v1::AddPartitionsRequest { topic: topic.into(), partitions: total, validate_only: false };
        match call!(self.add_partitions(request)).await {
            Err(error) if error.is_outcome_unknown() && !error.is_retriable() => {
                let now = self.describe_topic(topic).await.ok().and_then(|described| described.topic);
                now.filter(|topic| topic.partitions == total).map(drop).ok_or(error)
            }
            added => added.map(drop),
        }
    }

    /// Starts the [`moves`](Self::moves) that give a topic another replication factor.
    pub async fn set_replication_factor(&self, topic: &str, replication_factor: i32) -> Result<()> {
        let request = v1::SetReplicationFactorRequest { topic: topic.into(), replication_factor };
        call!(self.set_replication_factor(request)).await.map(drop)
    }

    /// Deletes a topic and its records.
    pub async fn delete_topic(&self, topic: &str) -> Result<()> {
        removed(
            call!(self.delete_topic(v1::DeleteTopicRequest { topic: topic.into() })).await,
            ErrorReason::UnknownTopic,
        )
    }

    /// Deletes the records before a position, in these partitions or, with none named, in all. Gives where
    /// each starts now.
    pub async fn delete_records(
        &self,
        topic: &str,
        partitions: &[i32],
        before: Position,
    ) -> Result<BTreeMap<i32, Result<i64>>> {
        let request = v1::DeleteRecordsRequest {
            topic: topic.into(),
            partitions: partitions.into(),
            before: Some(before.into()),
        };
        Ok(call!(self.delete_records(request)).await?.partitions.into_iter().map(offset).collect())
    }

    /// The offset of a position in these partitions or, with none named, in all.
    pub async fn offsets(&self, topic: &str, partitions: &[i32], at: Position) -> Result<BTreeMap<i32, i64>> {
        self.list_offsets(topic, partitions, at, false).await
    }

    /// As [`offsets`](Self::offsets), but none beyond the start of a partition's oldest open transaction.
    pub async fn stable_offsets(
        &self,
        topic: &str,
        partitions: &[i32],
        at: Position,
    ) -> Result<BTreeMap<i32, i64>> {
        self.list_offsets(topic, partitions, at, true).await
    }

    async fn list_offsets(
        &self,
        topic: &str,
        partitions: &[i32],
        at: Position,
        stable: bool,
    ) -> Result<BTreeMap<i32, i64>> {
        let request = v1::ListOffsetsRequest {
            topic: topic.into(),
            partitions: partitions.into(),
            place: Some(at.into()),
            stable,
        };
        let listed = self.call(request, |mut service, request| async move {
            let listed = service.list_offsets(request).await?;
            let failure = listed.get_ref().partitions.iter().find_map(|partition| partition.error.clone());
            failure.map_or(Ok(listed), |error| Err(error.into()))
        });
        let listed = listed.await.map_err(|error| error.unknown_outcome(false))?.partitions;
        Ok(listed.into_iter().map(|listed| (listed.partition, listed.offset)).collect())
    }

    /// Every config of a resource, with its value and where that comes from.
    pub async fn configs(&self, resource: Resource<'_>) -> Result<Vec<Config>> {
        Ok(read!(self.describe_configs(v1::DescribeConfigsRequest { resource: Some(resource.into()) }))?
            .configs)
    }

    /// Sets configs, or with `None` puts them back to their defaults: all of them or none.
    pub async fn alter_configs(
        &self,
        resource: Resource<'_>,
        changes: &[(&str, Option<&str>)],
    ) -> Result<()> {
        let mut request = v1::AlterConfigsRequest { resource: Some(resource.into()), ..<_>::default() };
        for &(name, value) in changes {
            match value {
                Some(value) => drop(request.set.insert(name.into(), value.into())),
                None => request.reset.push(name.into()),
            }
        }
        call!(self.alter_configs(request)).await.map(drop)
    }

    /// The nodes, and how healthy the partitions are.
    pub async fn cluster_status(&self) -> Result<ClusterStatus> {
        read!(self.describe_cluster(v1::DescribeClusterRequest {}))
    }

    /// Starts to move a partition to these nodes, the preferred leader first.
    pub async fn move_partition(&self, topic: &str, partition: i32, replicas: &[i32]) -> Result<()> {
        let request = v1::MovePartitionRequest {
            topic: topic.into(),
            partition,
            replicas: replicas.into(),
            cancel: false,
        };
        call!(self.move_partition(request)).await.map(drop)
    }

    /// Stops a move that is still copying.
    pub async fn cancel_move(&self, topic: &str, partition: i32) -> Result<()> {
        let request =
            v1::MovePartitionRequest { topic: topic.into(), partition, replicas: Vec::new(), cancel: true };
        call!(self.move_partition(request)).await.map(drop)
    }

    /// The moves under way, of one topic or of all.
    pub async fn moves(&self, topic: Option<&str>) -> Result<Vec<PartitionMove>> {
        let request = v1::ListMovesRequest { topic: topic.unwrap_or_default().into(), ..<_>::default() };
        Ok(read_pages!(self.list_moves(request).moves).moves)
    }

    /// Hands each partition to its preferred leader, where that is in sync.
    pub async fn elect_leaders(&self) -> Result<Election> {
        call!(self.elect_leaders(v1::ElectLeadersRequest {})).await
    }

    /// Starts to drain a node, which then leaves the cluster.
    pub async fn decommission(&self, node_id: i32) -> Result<Drain> {
        call!(self.decommission(v1::DecommissionRequest { node_id, ..<_>::default() })).await
    }

    /// How far a [`decommission`](Self::decommission) has come.
    pub async fn decommission_progress(&self, node_id: i32) -> Result<Drain> {
        read!(self.decommission(v1::DecommissionRequest { node_id, progress_only: true, cancel: false }))
    }

    /// Keeps a node that is being drained.
    pub async fn cancel_decommission(&self, node_id: i32) -> Result<()> {
        call!(self.decommission(v1::DecommissionRequest { node_id, cancel: true, progress_only: false }))
            .await
            .map(drop)
    }

    /// Whether every partition keeps a majority without this node.
    pub async fn safe_to_stop(&self, node_id: i32) -> Result<Safety> {
        read!(self.check_safe_to_stop(v1::CheckSafeToStopRequest { node_id }))
    }

    /// By id.
    pub async fn groups(&self) -> Result<Vec<GroupListing>> {
        Ok(read_pages!(self.list_groups(v1::ListGroupsRequest { page_size: 0, ..<_>::default() }).groups)
            .groups)
    }

    /// A group's members, its lag, and what is wrong with it.
    pub async fn describe_group(&self, group: &str) -> Result<GroupDescription> {
        self.diagnose_group(group, None).await
    }

    /// The same, but a member that has held up a partition or a rebalance for `patience` is a finding.
    pub async fn diagnose_group(&self, group: &str, patience: Option<Duration>) -> Result<GroupDescription> {
        let after_ms = patience.map(|patience| patience.as_millis().try_into().unwrap_or(u32::MAX));
        let request = v1::DescribeGroupRequest {
            group: group.into(),
            stalled_after_ms: after_ms,
            waiting_after_ms: after_ms,
            ..<_>::default()
        };
        Ok(read_pages!(self.describe_group(request).partitions))
    }

    /// A group's last rebalances, the oldest first.
    pub async fn group_history(&self, group: &str) -> Result<Vec<PastRebalance>> {
        Ok(read!(self.get_group_history(v1::GetGroupHistoryRequest { group: group.into() }))?.rebalances)
    }

    /// Moves a group, running or not, on these topics or, with none named, on all of its own.
    pub async fn seek_group(
        &self,
        group: &str,
        topics: &[TopicPartitions],
        to: Position,
    ) -> Result<GroupSeek> {
        call!(self.seek_group(seek(group, topics, to, false))).await
    }

    /// What [`seek_group`](Self::seek_group) would do.
    pub async fn preview_seek(
        &self,
        group: &str,
        topics: &[TopicPartitions],
        to: Position,
    ) -> Result<GroupSeek> {
        read!(self.seek_group(seek(group, topics, to, true)))
    }

    /// Removes a member, named by its member id or instance id. If it is alive it will join again.
    pub async fn evict_member(&self, group: &str, member: &str) -> Result<()> {
        let request = v1::EvictMemberRequest { group: group.into(), member: member.into() };
        removed(call!(self.evict_member(request)).await, ErrorReason::UnknownMember)
    }

    /// Deletes a group without members, and its offsets.
    pub async fn delete_group(&self, group: &str) -> Result<()> {
        removed(
            call!(self.delete_group(v1::DeleteGroupRequest { group: group.into() })).await,
            ErrorReason::UnknownGroup,
        )
    }

    /// By name. Those of the nodes' super-user files are not among them.
    pub async fn users(&self) -> Result<Vec<User>> {
        Ok(read_pages!(self.list_users(v1::ListUsersRequest { page_size: 0, ..<_>::default() }).users).users)
    }

    /// Creates a user, or changes the password of one.
    pub async fn set_user(&self, name: &str, password: &str) -> Result<()> {
        call!(self.set_user(v1::SetUserRequest { name: name.into(), password: password.into() }))
            .await
            .map(drop)
    }

    /// Ends the user's new logins. ACLs that name the user stay.
    pub async fn delete_user(&self, name: &str) -> Result<()> {
        removed(
            call!(self.delete_user(v1::DeleteUserRequest { name: name.into() })).await,
            ErrorReason::UnknownUser,
        )
    }

    /// Those that are like `filter` in each of its fields that is not empty.
    pub async fn acls(&self, filter: Acl) -> Result<Vec<Acl>> {
        Ok(read_pages!(self.list_acls(v1::ListAclsRequest { filter: Some(filter), ..<_>::default() }).acls)
            .acls)
    }

    /// One that exists already is left as it is.
    pub async fn create_acls(&self, acls: &[Acl]) -> Result<()> {
        call!(self.create_acls(v1::CreateAclsRequest { acls: acls.into() })).await.map(drop)
    }

    /// Deletes exactly these, where they exist.
    pub async fn delete_acls(&self, acls: &[Acl]) -> Result<()> {
        for acls in acls.chunks(PAGE_SIZE as usize) {
            call!(self.delete_acls(v1::DeleteAclsRequest { acls: acls.into() })).await?;
        }
        Ok(())
    }

    async fn call<Q: Clone, A, F>(
        &self,
        request: Q,
        send: impl Fn(AdminServiceClient<Channel>, Q) -> F,
    ) -> Result<A>
    where
        F: Future<Output = Result<Response<A>, Status>>,
    {
        self.cluster.call(|channel| send(admin_service(channel), request.clone())).await
    }
}

/// Whether a retry was refused because an earlier attempt, whose answer was lost, had done the work.
fn was_done(error: &Error, reason: ErrorReason) -> bool {
    error.is(reason) && error.is_outcome_unknown()
}

fn removed<T>(outcome: Result<T>, missing: ErrorReason) -> Result<()> {
    outcome.map(drop).or_else(|error| if was_done(&error, missing) { Ok(()) } else { Err(error) })
}

fn offset(answer: v1::PartitionOffset) -> (i32, Result<i64>) {
    (answer.partition, answer.error.map_or(Ok(answer.offset), |error| Err(error.into())))
}

fn seek(group: &str, topics: &[TopicPartitions], to: Position, preview: bool) -> v1::SeekGroupRequest {
    v1::SeekGroupRequest { group: group.into(), topics: topics.into(), to: Some(to.into()), preview }
}
