//! Groups: their lag and history, seek, eviction and deletion.

use std::time::Duration;

use loglane_proto::v1;

use super::{
    Admin, GroupDescription, GroupListing, GroupSeek, PAGE_SIZE, PastRebalance, TopicPartitions, removed,
};
use crate::{ErrorReason, Position, Result};

impl Admin {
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
}

fn seek(group: &str, topics: &[TopicPartitions], to: Position, preview: bool) -> v1::SeekGroupRequest {
    v1::SeekGroupRequest { group: group.into(), topics: topics.into(), to: Some(to.into()), preview }
}
