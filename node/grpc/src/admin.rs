//! The admin service.

mod cluster;
mod configs;
mod groups;
mod moves;
mod offsets;
mod page;
mod topics;
pub(crate) mod usage;

use std::sync::Arc;
use std::time::Duration;

use loglane_proto::MAX_REQUEST_BYTES;
use loglane_proto::v1::admin_service_server::{AdminService, AdminServiceServer};
use loglane_proto::v1::*;
use tonic::service::Routes;
use tonic::{Request, Response, Status};

use crate::Shared;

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

macro_rules! calls {
    ($($call:ident($request:ty) -> $answer:ty = $handler:path;)*) => {
        #[tonic::async_trait]
        impl AdminService for Admin {
            $(async fn $call(&self, request: Request<$request>) -> Result<Response<$answer>, Status> {
                Ok(Response::new($handler(&self.0, request.into_inner()).await?))
            })*
        }
    };
}

calls! {
    locate(LocateRequest) -> LocateResponse = cluster::locate;

    create_topic(CreateTopicRequest) -> CreateTopicResponse = topics::create;
    list_topics(ListTopicsRequest) -> ListTopicsResponse = topics::list;
    describe_topic(DescribeTopicRequest) -> DescribeTopicResponse = topics::describe;
    add_partitions(AddPartitionsRequest) -> AddPartitionsResponse = topics::add_partitions;
    set_replication_factor(SetReplicationFactorRequest) -> SetReplicationFactorResponse = moves::set_replication_factor;
    delete_topic(DeleteTopicRequest) -> DeleteTopicResponse = topics::delete;
    delete_records(DeleteRecordsRequest) -> DeleteRecordsResponse = offsets::delete_records;
    list_offsets(ListOffsetsRequest) -> ListOffsetsResponse = offsets::list;

    describe_configs(DescribeConfigsRequest) -> DescribeConfigsResponse = configs::describe;
    alter_configs(AlterConfigsRequest) -> AlterConfigsResponse = configs::alter;

    describe_cluster(DescribeClusterRequest) -> DescribeClusterResponse = cluster::describe;
    move_partition(MovePartitionRequest) -> MovePartitionResponse = moves::start;
    list_moves(ListMovesRequest) -> ListMovesResponse = moves::list;
    elect_leaders(ElectLeadersRequest) -> ElectLeadersResponse = moves::elect_leaders;
    decommission(DecommissionRequest) -> DecommissionResponse = cluster::decommission;
    check_safe_to_stop(CheckSafeToStopRequest) -> CheckSafeToStopResponse = cluster::check_safe_to_stop;

    list_groups(ListGroupsRequest) -> ListGroupsResponse = groups::list;
    describe_group(DescribeGroupRequest) -> DescribeGroupResponse = groups::at_coordinator;
    get_group_history(GetGroupHistoryRequest) -> GetGroupHistoryResponse = groups::at_coordinator;
    seek_group(SeekGroupRequest) -> SeekGroupResponse = groups::at_coordinator;
    evict_member(EvictMemberRequest) -> EvictMemberResponse = groups::at_coordinator;
    delete_group(DeleteGroupRequest) -> DeleteGroupResponse = groups::at_coordinator;
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
