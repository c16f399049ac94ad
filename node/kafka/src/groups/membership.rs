//! JoinGroup, SyncGroup, Heartbeat and LeaveGroup.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{
    HeartbeatRequest, HeartbeatResponse, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest,
    LeaveGroupResponse, SyncGroupRequest, SyncGroupResponse,
};
use loglane_broker::Error;
use loglane_groups::Reply;
use loglane_groups::classic::{Identity, Join, Joined, Leaver, Protocol, Sync};
use loglane_state::access::{Operation, Resource};
use uuid::Uuid;

use super::{client_host, outcome_code, text};
use crate::context::Context;
use crate::error::{Code, code};

pub(crate) async fn join_group(cx: Context<'_>, request: JoinGroupRequest) -> JoinGroupResponse {
    let refusal = |code: i16| {
        JoinGroupResponse::default()
            .with_error_code(code)
            .with_member_id(text(&request.member_id))
            .with_protocol_name((cx.version < 7).then(Default::default))
    };
    let Ok(session_timeout) = u64::try_from(request.session_timeout_ms).map(Duration::from_millis) else {
        return refusal(outcome_code(Err(loglane_groups::Error::InvalidSessionTimeout)));
    };
    let protocols = request
        .protocols
        .iter()
        .map(|it| Protocol { name: (*it.name).into(), metadata: Bytes::copy_from_slice(&it.metadata) });
    let join = Join {
        member_id: &request.member_id,
        instance_id: request.group_instance_id.as_deref(),
        client_id: cx.client_id(),
        client_host: &client_host(&cx),
        session_timeout,
        // Version 0 has none, which reads as -1.
        rebalance_timeout: u64::try_from(request.rebalance_timeout_ms)
            .map_or(session_timeout, Duration::from_millis),
        protocol_type: &request.protocol_type,
        protocols: protocols.collect(),
        can_retry_with_id: cx.version >= 4,
        can_skip_assignment: cx.version >= 9,
        nonce: Uuid::new_v4(),
    };
    match as_member(
        &cx,
        &request.group_id,
        unless_stopped(&cx, cx.broker.join_group(&request.group_id, join)),
    )
    .await
    {
        Ok(Reply::Joined(joined)) => generation(joined),
        Ok(Reply::MemberIdRequired(id)) => refusal(Code::MemberIdRequired.code()).with_member_id(text(&id)),
        Ok(Reply::Refused(error)) => refusal(outcome_code(Err(error))),
        Ok(other) => unreachable!("a join is not answered with {other:?}"),
        Err(error) => refusal(code(&error)),
    }
}

fn generation(joined: Joined) -> JoinGroupResponse {
    let members = joined.members.into_iter().map(|member| {
        JoinGroupResponseMember::default()
            .with_member_id(text(&member.id))
            .with_group_instance_id(member.instance_id.as_deref().map(text))
            .with_metadata(member.metadata)
    });
    JoinGroupResponse::default()
        .with_generation_id(joined.generation)
        .with_protocol_type(Some(text(&joined.protocol_type)))
        .with_protocol_name(Some(text(&joined.protocol)))
        .with_leader(text(&joined.leader))
        .with_skip_assignment(joined.skip_assignment)
        .with_member_id(text(&joined.member_id))
        .with_members(members.collect())
}

pub(crate) async fn sync_group(cx: Context<'_>, request: SyncGroupRequest) -> SyncGroupResponse {
    let sync = Sync {
        who: Identity {
            member_id: &request.member_id,
            instance_id: request.group_instance_id.as_deref(),
            generation: request.generation_id,
        },
        protocol_type: request.protocol_type.as_deref(),
        protocol: request.protocol_name.as_deref(),
        assignments: request.assignments.iter().map(|it| (&*it.member_id, &*it.assignment)).collect(),
    };
    let response = SyncGroupResponse::default();
    if cx.version >= 5 && (sync.protocol_type.is_none() || sync.protocol.is_none()) {
        return response.with_error_code(outcome_code(Err(loglane_groups::Error::InconsistentProtocol)));
    }
    match as_member(
        &cx,
        &request.group_id,
        unless_stopped(&cx, cx.broker.sync_group(&request.group_id, sync)),
    )
    .await
    {
        Ok(Reply::Synced(synced)) => response
            .with_protocol_type(Some(text(&synced.protocol_type)))
            .with_protocol_name(Some(text(&synced.protocol)))
            .with_assignment(synced.assignment),
        Ok(Reply::Refused(error)) => response.with_error_code(outcome_code(Err(error))),
        Ok(other) => unreachable!("a sync is not answered with {other:?}"),
        Err(error) => response.with_error_code(code(&error)),
    }
}

/// Begins the work only if the client may be in the group.
async fn as_member<T>(
    cx: &Context<'_>,
    group: &str,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    cx.caller.check(Operation::Read, Resource::Group(group))?;
    work.await
}

/// A parked request must not hold up a shutdown.
async fn unless_stopped(
    cx: &Context<'_>,
    reply: impl Future<Output = Result<Reply, Error>>,
) -> Result<Reply, Error> {
    cx.stop().run_until_cancelled(reply).await.unwrap_or(Err(Error::NotCoordinator))
}

pub(crate) async fn heartbeat(cx: Context<'_>, request: HeartbeatRequest) -> HeartbeatResponse {
    let who = Identity {
        member_id: &request.member_id,
        instance_id: request.group_instance_id.as_deref(),
        generation: request.generation_id,
    };
    let outcome = as_member(&cx, &request.group_id, cx.broker.group_heartbeat(&request.group_id, who)).await;
    HeartbeatResponse::default().with_error_code(outcome.map_or_else(|error| code(&error), |()| 0))
}

pub(crate) async fn leave_group(cx: Context<'_>, request: LeaveGroupRequest) -> LeaveGroupResponse {
    let is_batch = cx.version >= 3;
    let members = if is_batch {
        request.members
    } else {
        vec![MemberIdentity::default().with_member_id(request.member_id)]
    };
    let leavers: Vec<_> = members
        .iter()
        .map(|member| Leaver {
            member_id: &member.member_id,
            instance_id: member.group_instance_id.as_deref(),
        })
        .collect();
    let response = LeaveGroupResponse::default();
    match as_member(&cx, &request.group_id, cx.broker.leave_group(&request.group_id, &leavers)).await {
        Err(error) => response.with_error_code(code(&error)),
        Ok(outcomes) if !is_batch => response.with_error_code(outcome_code(outcomes.into_iter().collect())),
        Ok(outcomes) => {
            let members = members.into_iter().zip(outcomes).map(|(member, outcome)| {
                MemberResponse::default()
                    .with_member_id(member.member_id)
                    .with_group_instance_id(member.group_instance_id)
                    .with_error_code(outcome_code(outcome))
            });
            response.with_members(members.collect())
        }
    }
}
