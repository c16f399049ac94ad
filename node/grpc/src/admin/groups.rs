//! Groups. Each call is answered by the group's coordinator, and a listing by all of them.

mod messages;

use std::time::Duration;

use futures_util::future::try_join_all;
use loglane_broker::insight::{self, Patience, Scope};
use loglane_groups::Listing;
use loglane_proto::v1::*;

use self::messages::{finding, lag_of, member, partition_lag, past_rebalance, sample, summary, text, texts};
use super::ELECTION_PATIENCE;
use super::offsets::target;
use super::page::{Page, PartitionKey};
use crate::Shared;
use crate::error::Reported;
use crate::forward::{Local, Numbered, Retries};

/// A request about one group.
pub(super) trait AboutGroup: Numbered {
    /// Whether it changes nothing, and so can be repeated when its outcome is unknown.
    const ONLY_READS: bool;

    fn group(&self) -> &str;
}

macro_rules! about_group {
    ($($request:ty: $only_reads:literal),*) => {$(
        impl AboutGroup for $request {
            const ONLY_READS: bool = $only_reads;

            fn group(&self) -> &str {
                &self.group
            }
        }
    )*};
}

about_group!(
    DescribeGroupRequest: true,
    GetGroupHistoryRequest: true,
    SeekGroupRequest: false,
    EvictMemberRequest: false,
    DeleteGroupRequest: false
);

pub(super) async fn at_coordinator<R: AboutGroup>(shared: &Shared, request: R) -> Result<R::Answer, Error> {
    if request.group().is_empty() {
        return Err(Error::invalid("group", "it is empty"));
    }
    let mut retries = Retries::within(ELECTION_PATIENCE);
    loop {
        let found = shared.broker.find_group_coordinators(&[request.group()]).await.remove(0).reported();
        let (error, was_sent) = match found {
            Ok(node) => match shared.ask(node.id(), request.clone()).await {
                Ok(answer) => return Ok(answer),
                Err(error) => (error, true),
            },
            Err(error) => (error, false),
        };
        let may_repeat = match error.reason() {
            ErrorReason::NotCoordinator | ErrorReason::Unavailable => true,
            ErrorReason::CoordinatorNotAvailable | ErrorReason::TimedOut => R::ONLY_READS || !was_sent,
            _ => false,
        };
        if !may_repeat || !retries.again(shared).await {
            return Err(error);
        }
    }
}

pub(super) async fn list(shared: &Shared, request: ListGroupsRequest) -> Result<ListGroupsResponse, Error> {
    let page = Page::new(request.page_size, &request.page_token)?;
    let mut retries = Retries::within(ELECTION_PATIENCE);
    let shares = loop {
        let nodes = shared.broker.describe_cluster().await.nodes;
        match try_join_all(nodes.iter().map(|node| shared.ask(node.id(), request.clone()))).await {
            Err(error) if error.retriable && retries.again(shared).await => {}
            shares => break shares?,
        }
    };
    let has_more = shares.iter().any(|share| !share.next_page_token.is_empty());
    let (mut groups, mut next_page_token) =
        page.cut(shares.into_iter().flat_map(|share| share.groups), |listing| listing.group.clone());
    // A group whose coordinator has just changed can be in two shares.
    groups.dedup_by(|a, b| a.group == b.group);
    if let Some(last) = groups.last().filter(|_| has_more) {
        next_page_token.clone_from(&last.group);
    }
    Ok(ListGroupsResponse { groups, next_page_token })
}

impl Local for ListGroupsRequest {
    type Answer = ListGroupsResponse;

    async fn answer(self, shared: &Shared) -> Result<Self::Answer, Error> {
        let groups = shared.broker.list_groups().await.reported()?;
        let (groups, next_page_token) =
            Page::new(self.page_size, &self.page_token)?.cut(groups, |listing| listing.group.to_string());
        let stall = or(self.stalled_after_ms, Patience::default().stall);
        let groups = groups.into_iter().map(|Listing { group, kind, state, .. }| {
            let found = self.with_summary.then(|| shared.broker.group_summary(&group, stall)).flatten();
            GroupListing { summary: found.map(summary), ..listing(shared, &group, kind, state) }
        });
        Ok(ListGroupsResponse { groups: groups.collect(), next_page_token })
    }
}

impl Local for DescribeGroupRequest {
    type Answer = DescribeGroupResponse;

    async fn answer(self, shared: &Shared) -> Result<Self::Answer, Error> {
        let page = Page::new(self.page_size, &self.page_token)?;
        let usual = Patience::default();
        let (stall, rebalance) =
            (or(self.stalled_after_ms, usual.stall), or(self.waiting_after_ms, usual.rebalance));
        let insight::Diagnosis { view, lag, findings } = shared
            .broker
            .diagnose_group(&self.group, Patience { stall, rebalance, ..usual })
            .await
            .reported()?;
        let (partitions, next_page_token) =
            page.cut(&lag.partitions, |it| PartitionKey(it.topic.to_string(), it.partition));
        let trend = if self.with_trend { shared.broker.group_trend(&self.group) } else { Vec::new() };
        Ok(DescribeGroupResponse {
            group: Some(listing(shared, &self.group, view.kind, view.state)),
            epoch: view.epoch,
            assignor: text(&view.assignor).unwrap_or_default(),
            members: view.members.iter().filter(|_| page.is_first()).map(member).collect(),
            rebalance: view.rebalance.map(|ongoing| OngoingRebalance {
                cause: ongoing.cause.to_string(),
                started_ms: ongoing.since_ms,
                waiting_for: texts(&ongoing.waiting_for),
            }),
            findings: findings.iter().filter(|_| page.is_first()).map(finding).collect(),
            lag: Some(lag_of(lag.records(), lag.age(), lag.overtaken_in())),
            partitions: partitions.into_iter().map(partition_lag).collect(),
            next_page_token,
            trend: trend.iter().map(sample).collect(),
            partition_count: lag.partitions.len() as u32,
        })
    }
}

impl Local for GetGroupHistoryRequest {
    type Answer = GetGroupHistoryResponse;

    async fn answer(self, shared: &Shared) -> Result<Self::Answer, Error> {
        let history = shared.broker.group_history(&self.group).await.reported()?;
        Ok(GetGroupHistoryResponse { rebalances: history.iter().map(past_rebalance).collect() })
    }
}

impl Local for SeekGroupRequest {
    type Answer = SeekGroupResponse;

    async fn answer(self, shared: &Shared) -> Result<Self::Answer, Error> {
        let scopes: Vec<_> =
            self.topics.iter().map(|it| Scope { topic: &it.topic, partitions: &it.partitions }).collect();
        let sought = shared
            .broker
            .seek(&self.group, &scopes, target(self.to, "to")?, self.preview)
            .await
            .reported()?;
        let shifts = sought.shifts.iter().map(|shift| OffsetShift {
            topic: shift.topic.to_string(),
            partition: shift.partition,
            owner: text(&shift.owner),
            from_offset: shift.from.map(|offset| offset.0),
            to_offset: shift.to.0,
        });
        Ok(SeekGroupResponse { shifts: shifts.collect(), fenced: texts(&sought.fenced) })
    }
}

impl Local for EvictMemberRequest {
    type Answer = EvictMemberResponse;

    async fn answer(self, shared: &Shared) -> Result<Self::Answer, Error> {
        shared.broker.evict_member(&self.group, &self.member).await.reported()?;
        Ok(EvictMemberResponse {})
    }
}

impl Local for DeleteGroupRequest {
    type Answer = DeleteGroupResponse;

    async fn answer(self, shared: &Shared) -> Result<Self::Answer, Error> {
        shared.broker.delete_group(&self.group).await.reported()?;
        Ok(DeleteGroupResponse {})
    }
}

fn or(given_ms: Option<u32>, usual: Duration) -> Duration {
    given_ms.map_or(usual, |ms| Duration::from_millis(ms.into()))
}

fn listing(
    shared: &Shared,
    group: &str,
    kind: loglane_groups::Kind,
    state: loglane_groups::State,
) -> GroupListing {
    let coordinator = shared.broker.node_id().0;
    GroupListing {
        group: group.into(),
        r#type: kind.name().into(),
        state: state.name().into(),
        coordinator,
        summary: None,
    }
}
