//! The admin service.

mod access;
mod cluster;
mod configs;
mod groups;
mod moves;
mod offsets;
mod page;
mod screened;
mod topics;
pub(crate) mod usage;

use std::sync::Arc;
use std::time::Duration;

use loglane_proto::MAX_REQUEST_BYTES;
use loglane_proto::v1::admin_service_server::{AdminService, AdminServiceServer};
use loglane_proto::v1::*;
use loglane_state::access::Operation::{Alter, AlterConfigs, Delete, Describe, DescribeConfigs, Read};
use loglane_state::access::Resource as On;
use tonic::service::Routes;
use tonic::{Request, Response, Status};

use crate::error::status;
use crate::{Shared, caller};

/// How long a change may take before its outcome is given up as unknown.
const PATIENCE: Duration = Duration::from_secs(30);
/// How long a call looks for a leader or a coordinator. It covers a few elections.
const ELECTION_PATIENCE: Duration = Duration::from_secs(10);
/// A node that is stuck must not keep an operator from seeing the others.
const REPORT_PATIENCE: Duration = Duration::from_secs(3);

struct Admin(Arc<Shared>);

pub(crate) fn routes(routes: Routes, shared: &Arc<Shared>) -> Routes {
    routes.add_service(
        AdminServiceServer::new(Admin(shared.clone())).max_decoding_message_size(MAX_REQUEST_BYTES),
    )
}

/// A call either has a rule here, which is checked before its handler runs, or its handler is given the caller.
macro_rules! calls {
    (
        $($call:ident($request:ty) -> $answer:ty = $handler:path, |$it:pat_param| $rule:expr;)*
        @with_caller
        $($own_call:ident($own_request:ty) -> $own_answer:ty = $own_handler:path;)*
    ) => {
        #[tonic::async_trait]
        impl AdminService for Admin {
            $(async fn $call(&self, request: Request<$request>) -> Result<Response<$answer>, Status> {
                let $it = request.get_ref();
                let (operation, resource) = $rule;
                caller(&request).check(operation, resource).map_err(status)?;
                Ok(Response::new($handler(&self.0, request.into_inner()).await?))
            })*

            $(async fn $own_call(&self, request: Request<$own_request>) -> Result<Response<$own_answer>, Status> {
                Ok(Response::new($own_handler(&self.0, &caller(&request), request.into_inner()).await?))
            })*
        }
    };
}

calls! {
    describe_topic(DescribeTopicRequest) -> DescribeTopicResponse = topics::describe,
        |it| (Describe, On::Topic(&it.topic));
    add_partitions(AddPartitionsRequest) -> AddPartitionsResponse = topics::add_partitions,
        |it| (Alter, On::Topic(&it.topic));
    delete_records(DeleteRecordsRequest) -> DeleteRecordsResponse = offsets::delete_records,
        |it| (Delete, On::Topic(&it.topic));
    list_offsets(ListOffsetsRequest) -> ListOffsetsResponse = offsets::list,
        |it| (Describe, On::Topic(&it.topic));

    describe_configs(DescribeConfigsRequest) -> DescribeConfigsResponse = configs::describe,
        |it| (DescribeConfigs, configs::guarded(&it.resource));
    alter_configs(AlterConfigsRequest) -> AlterConfigsResponse = configs::alter,
        |it| (AlterConfigs, configs::guarded(&it.resource));

    describe_cluster(DescribeClusterRequest) -> DescribeClusterResponse = cluster::describe,
        |_| (Describe, On::Cluster);
    set_replication_factor(SetReplicationFactorRequest) -> SetReplicationFactorResponse = moves::set_replication_factor,
        |_| (Alter, On::Cluster);
    move_partition(MovePartitionRequest) -> MovePartitionResponse = moves::start, |_| (Alter, On::Cluster);
    list_moves(ListMovesRequest) -> ListMovesResponse = moves::list, |_| (Describe, On::Cluster);
    elect_leaders(ElectLeadersRequest) -> ElectLeadersResponse = moves::elect_leaders, |_| (Alter, On::Cluster);
    decommission(DecommissionRequest) -> DecommissionResponse = cluster::decommission,
        |it| (if it.progress_only { Describe } else { Alter }, On::Cluster);
    check_safe_to_stop(CheckSafeToStopRequest) -> CheckSafeToStopResponse = cluster::check_safe_to_stop,
        |_| (Describe, On::Cluster);

    evict_member(EvictMemberRequest) -> EvictMemberResponse = groups::at_coordinator,
        |it| (Read, On::Group(&it.group));
    delete_group(DeleteGroupRequest) -> DeleteGroupResponse = groups::at_coordinator,
        |it| (Delete, On::Group(&it.group));

    list_users(ListUsersRequest) -> ListUsersResponse = access::list_users, |_| (Describe, On::Cluster);
    set_user(SetUserRequest) -> SetUserResponse = access::set_user, |_| (Alter, On::Cluster);
    delete_user(DeleteUserRequest) -> DeleteUserResponse = access::delete_user, |_| (Alter, On::Cluster);
    list_acls(ListAclsRequest) -> ListAclsResponse = access::list_acls, |_| (Describe, On::Cluster);
    create_acls(CreateAclsRequest) -> CreateAclsResponse = access::create_acls, |_| (Alter, On::Cluster);
    delete_acls(DeleteAclsRequest) -> DeleteAclsResponse = access::delete_acls, |_| (Alter, On::Cluster);

    @with_caller
    locate(LocateRequest) -> LocateResponse = cluster::locate;
    create_topic(CreateTopicRequest) -> CreateTopicResponse = topics::create;
    list_topics(ListTopicsRequest) -> ListTopicsResponse = topics::list;
    delete_topic(DeleteTopicRequest) -> DeleteTopicResponse = topics::delete;
    list_groups(ListGroupsRequest) -> ListGroupsResponse = screened::list_groups;
    describe_group(DescribeGroupRequest) -> DescribeGroupResponse = screened::describe_group;
    get_group_history(GetGroupHistoryRequest) -> GetGroupHistoryResponse = screened::group_history;
    seek_group(SeekGroupRequest) -> SeekGroupResponse = screened::seek_group;
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
