//! Topics, groups, nodes, users and ACLs. The answers are the messages of the gRPC API, with all their pages joined,
//! and implement [`serde::Serialize`].

use std::sync::Arc;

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

pub use self::topics::NewTopic;
use crate::channel::Channel;
use crate::cluster::{Cluster, admin_service};
use crate::{Error, ErrorReason, Result};

const PAGE_SIZE: u32 = 10_000;

/// Manages a cluster, from [`Client::admin`](crate::Client::admin). A request that is refused changes nothing.
#[derive(Clone, Debug)]
pub struct Admin {
    cluster: Arc<Cluster>,
}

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

// After the macros, which they use.
mod access;
mod groups;
mod nodes;
mod topics;

impl Admin {
    pub(crate) fn new(cluster: Arc<Cluster>) -> Self {
        Self { cluster }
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
