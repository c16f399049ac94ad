//! The calls about groups whose rules depend on what the coordinators answer.

use loglane_guard::Caller;
use loglane_proto::v1::*;
use loglane_state::access::Operation::{Describe, Read};
use loglane_state::access::Resource as On;

use super::groups::{self, at_coordinator};
use super::page::{MAX_SIZE, Page};
use crate::Shared;
use crate::error::Reported;

/// Reads on until the page is full of groups that the caller may see, since its token names the last.
pub(super) async fn list_groups(
    shared: &Shared,
    caller: &Caller,
    mut request: ListGroupsRequest,
) -> Result<ListGroupsResponse, Error> {
    if caller.is_unrestricted() {
        return groups::list(shared, request).await;
    }
    let (page, sees_all) =
        (Page::<String>::new(request.page_size, &request.page_token)?, caller.may(Describe, On::Cluster));
    let mut visible = Vec::new();
    request.page_size = MAX_SIZE as u32;
    loop {
        let ListGroupsResponse { mut groups, next_page_token } =
            groups::list(shared, request.clone()).await?;
        for summary in groups.iter_mut().filter_map(|listing| listing.summary.as_mut()) {
            hide_offsets(caller, &mut summary.findings);
        }
        visible.extend(groups.into_iter().filter_map(|listing| {
            match caller.may(Describe, On::Group(&listing.group)) {
                true => Some(listing),
                false => sees_all.then_some(GroupListing { summary: None, ..listing }),
            }
        }));
        if next_page_token.is_empty() || visible.len() > page.size() {
            let (groups, next_page_token) = page.cut(visible, |listing| listing.group.clone());
            return Ok(ListGroupsResponse { groups, next_page_token });
        }
        request.page_token = next_page_token;
    }
}

/// A group shows its partitions only to who may describe their topics, since a pattern can bring it any. Its total
/// lag is its own.
pub(super) async fn describe_group(
    shared: &Shared,
    caller: &Caller,
    request: DescribeGroupRequest,
) -> Result<DescribeGroupResponse, Error> {
    caller.check(Describe, On::Group(&request.group)).reported()?;
    let mut group = at_coordinator(shared, request).await?;
    group.partitions.retain(|it| caller.may(Describe, On::Topic(&it.topic)));
    for held in group.members.iter_mut().flat_map(|it| [&mut it.assigned, &mut it.revoking]) {
        held.retain(|it| caller.may(Describe, On::Topic(&it.topic)));
    }
    hide_offsets(caller, &mut group.findings);
    Ok(group)
}

pub(super) async fn group_history(
    shared: &Shared,
    caller: &Caller,
    request: GetGroupHistoryRequest,
) -> Result<GetGroupHistoryResponse, Error> {
    caller.check(Describe, On::Group(&request.group)).reported()?;
    let mut history = at_coordinator(shared, request).await?;
    for rebalance in &mut history.rebalances {
        rebalance.handovers.retain(|it| caller.may(Describe, On::Topic(&it.topic)));
    }
    Ok(history)
}

fn hide_offsets(caller: &Caller, findings: &mut Vec<Finding>) {
    findings.retain(|it| it.topic.as_ref().is_none_or(|topic| caller.may(Describe, On::Topic(topic))));
}

pub(super) async fn seek_group(
    shared: &Shared,
    caller: &Caller,
    mut request: SeekGroupRequest,
) -> Result<SeekGroupResponse, Error> {
    caller.check(Read, On::Group(&request.group)).reported()?;
    if request.topics.is_empty() && !caller.is_unrestricted() {
        // The seek is held to the topics that are checked, whatever the group takes up meanwhile.
        let preview = at_coordinator(shared, SeekGroupRequest { preview: true, ..request.clone() }).await?;
        if preview.shifts.is_empty() {
            return Ok(preview);
        }
        let topics = preview.shifts.chunk_by(|a, b| a.topic == b.topic).map(|shifts| TopicPartitions {
            topic: shifts[0].topic.clone(),
            partitions: shifts.iter().map(|shift| shift.partition).collect(),
        });
        request.topics = topics.collect();
        request.topics.iter().try_for_each(|it| caller.check_unnamed(Read, &it.topic)).reported()?;
    }
    request.topics.iter().try_for_each(|it| caller.check(Read, On::Topic(&it.topic))).reported()?;
    at_coordinator(shared, request).await
}
