//! ListGroups, DescribeGroups and DeleteGroups.

use std::collections::HashSet;

use futures_util::future::join_all;
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{
    DeleteGroupsRequest, DeleteGroupsResponse, DescribeGroupsRequest, DescribeGroupsResponse, GroupId,
    ListGroupsRequest, ListGroupsResponse,
};
use kafka_protocol::protocol::StrBytes;
use loglane_broker::Error;
use loglane_groups::Description;
use loglane_state::access::Operation::{Delete, Describe};
use loglane_state::access::Resource::{Cluster, Group};

use super::text;
use crate::context::Context;
use crate::error::{code, message};

/// This many deletions of one request share a commit.
const DELETIONS_AT_ONCE: usize = 16;

pub(crate) async fn list_groups(cx: Context<'_>, request: ListGroupsRequest) -> ListGroupsResponse {
    let groups = match cx.broker.list_groups().await {
        Ok(groups) => groups,
        Err(error) => return ListGroupsResponse::default().with_error_code(code(&error)),
    };
    let filter = |names: Vec<StrBytes>| {
        let names: HashSet<_> = names.iter().map(|name| name.trim().to_ascii_lowercase()).collect();
        move |name: &str| names.is_empty() || names.contains(&name.to_ascii_lowercase())
    };
    let (wants_state, wants_type) = (filter(request.states_filter), filter(request.types_filter));
    let sees_all = cx.caller.may(Describe, Cluster);
    let listed = groups
        .into_iter()
        .filter(|it| sees_all || cx.caller.may(Describe, Group(&it.group)))
        .filter(|it| wants_type(it.kind.name()) && wants_state(it.state.name()))
        .map(|it| {
            ListedGroup::default()
                .with_group_id(GroupId(text(&it.group)))
                .with_protocol_type(text(&it.protocol_type))
                .with_group_state(it.state.name().into())
                .with_group_type(it.kind.name().into())
        });
    ListGroupsResponse::default().with_groups(listed.collect())
}

pub(crate) async fn describe_groups(
    cx: Context<'_>,
    request: DescribeGroupsRequest,
) -> DescribeGroupsResponse {
    let mut groups = Vec::new();
    for id in distinct(request.groups) {
        let failed = |error: &Error| {
            DescribedGroup::default()
                .with_error_code(code(error))
                .with_error_message(message(error).filter(|_| cx.version >= 6))
        };
        let description = async {
            cx.caller.check(Describe, Group(&id))?;
            cx.broker.describe_group(&id).await
        };
        let mut group = match description.await {
            Ok(description) => described(description),
            // Before version 6 the state alone says that there is no such group.
            Err(
                error @ Error::Group(
                    loglane_groups::Error::GroupNotFound | loglane_groups::Error::OtherKind(_),
                ),
            ) => if cx.version >= 6 { failed(&error) } else { DescribedGroup::default() }
                .with_group_state("Dead".into()),
            Err(error) => failed(&error),
        };
        if request.include_authorized_operations && group.error_code == 0 {
            group.authorized_operations = cx.caller.operations(Group(&id));
        }
        groups.push(group.with_group_id(id));
    }
    DescribeGroupsResponse::default().with_groups(groups)
}

fn described(group: Description) -> DescribedGroup {
    let members = group.members.into_iter().map(|member| {
        DescribedGroupMember::default()
            .with_member_id(text(&member.id))
            .with_group_instance_id(member.instance_id.as_deref().map(text))
            .with_client_id(text(&member.client_id))
            .with_client_host(text(&member.client_host))
            .with_member_metadata(member.subscription)
            .with_member_assignment(member.assignment)
    });
    DescribedGroup::default()
        .with_group_state(group.state.name().into())
        .with_protocol_type(text(&group.protocol_type))
        .with_protocol_data(text(group.protocol.as_deref().unwrap_or_default()))
        .with_members(members.collect())
}

pub(crate) async fn delete_groups(cx: Context<'_>, request: DeleteGroupsRequest) -> DeleteGroupsResponse {
    let mut results = Vec::new();
    for ids in distinct(request.groups_names).chunks(DELETIONS_AT_ONCE) {
        let deletions: Vec<_> = ids.iter().map(|id| delete_group(&cx, id)).collect();
        for (id, outcome) in ids.iter().zip(join_all(deletions).await) {
            let result = DeletableGroupResult::default().with_group_id(id.clone());
            results.push(match outcome {
                Ok(()) => result,
                Err(error) => result
                    .with_error_code(code(&error))
                    .with_error_message(message(&error).filter(|_| cx.version >= 3)),
            });
        }
    }
    DeleteGroupsResponse::default().with_results(results)
}

async fn delete_group(cx: &Context<'_>, id: &str) -> Result<(), Error> {
    cx.caller.check(Delete, Group(id))?;
    cx.broker.delete_group(id).await
}

pub(super) fn distinct(mut ids: Vec<GroupId>) -> Vec<GroupId> {
    let mut seen = HashSet::new();
    ids.retain(|id| seen.insert(id.clone()));
    ids
}
