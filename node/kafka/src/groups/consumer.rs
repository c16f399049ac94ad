//! ConsumerGroupHeartbeat and ConsumerGroupDescribe, the APIs of KIP-848.

use std::time::Duration;

use kafka_protocol::messages::consumer_group_describe_response::{self as describe, DescribedGroup};
use kafka_protocol::messages::consumer_group_heartbeat_response as heartbeat;
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, ConsumerGroupHeartbeatRequest,
    ConsumerGroupHeartbeatResponse, TopicName,
};
use loglane_broker::Error;
use loglane_groups::consumer::Heartbeat;
use loglane_groups::{Kind, MemberView, TopicPartitions, View};
use loglane_records::TopicId;
use loglane_state::access::Operation::{Describe, Read};
use loglane_state::access::Resource::{Group, Topic};
use uuid::Uuid;

use super::admin::distinct;
use super::{client_host, text};
use crate::context::Context;
use crate::error::{code, message};

pub(crate) async fn consumer_heartbeat(
    cx: Context<'_>,
    mut request: ConsumerGroupHeartbeatRequest,
) -> ConsumerGroupHeartbeatResponse {
    // From version 1 on a member brings its own id.
    if cx.version == 0 && request.member_epoch == 0 && request.member_id.is_empty() {
        request.member_id = Uuid::new_v4().to_string().into();
    }
    let heartbeat = Heartbeat {
        member_id: &request.member_id,
        member_epoch: request.member_epoch,
        instance_id: request.instance_id.as_deref(),
        rack_id: request.rack_id.as_deref(),
        client_id: cx.client_id(),
        client_host: &client_host(&cx),
        rebalance_timeout: u64::try_from(request.rebalance_timeout_ms).ok().map(Duration::from_millis),
        topics: request
            .subscribed_topic_names
            .as_ref()
            .map(|names| names.iter().map(|name| &***name).collect()),
        regex: request.subscribed_topic_regex.as_deref(),
        assignor: request.server_assignor.as_deref(),
        owned: (request.topic_partitions.as_ref())
            .map(|owned| owned.iter().map(|it| (TopicId(it.topic_id), &it.partitions[..])).collect()),
    };
    let response = ConsumerGroupHeartbeatResponse::default();
    let standing = async {
        cx.caller.check(Read, Group(&request.group_id))?;
        heartbeat.topics.iter().flatten().try_for_each(|name| cx.caller.check(Describe, Topic(name)))?;
        cx.broker.consumer_heartbeat(&request.group_id, heartbeat).await
    };
    match standing.await {
        Ok(standing) => response
            .with_member_id(Some(text(&request.member_id)))
            .with_member_epoch(standing.member_epoch)
            .with_heartbeat_interval_ms(standing.interval.as_millis() as i32)
            .with_assignment(standing.assignment.map(assignment)),
        Err(error) => response.with_error_code(code(&error)).with_error_message(message(&error)),
    }
}

fn assignment(shares: Vec<TopicPartitions>) -> heartbeat::Assignment {
    let topics = shares.into_iter().map(|it| {
        heartbeat::TopicPartitions::default().with_topic_id(it.id.0).with_partitions(it.partitions)
    });
    heartbeat::Assignment::default().with_topic_partitions(topics.collect())
}

pub(crate) async fn consumer_describe(
    cx: Context<'_>,
    request: ConsumerGroupDescribeRequest,
) -> ConsumerGroupDescribeResponse {
    let mut groups = Vec::new();
    for id in distinct(request.group_ids) {
        let group = match view(&cx, &id).await {
            Ok(view) if request.include_authorized_operations => {
                described(view).with_authorized_operations(cx.caller.operations(Group(&id)))
            }
            Ok(view) => described(view),
            Err(error) => {
                DescribedGroup::default().with_error_code(code(&error)).with_error_message(message(&error))
            }
        };
        groups.push(group.with_group_id(id));
    }
    ConsumerGroupDescribeResponse::default().with_groups(groups)
}

async fn view(cx: &Context<'_>, group: &str) -> Result<View, Error> {
    cx.caller.check(Describe, Group(group))?;
    let view = cx.broker.view_group(group).await?;
    if view.kind == Kind::Classic {
        // Admin clients then ask again with DescribeGroups.
        return Err(Error::Group(loglane_groups::Error::OtherKind("it is a classic group")));
    }
    for share in view.members.iter().flat_map(|member| member.assigned.iter().chain(&member.target)) {
        cx.caller.check_unnamed(Describe, &share.name)?;
    }
    Ok(view)
}

fn described(group: View) -> DescribedGroup {
    DescribedGroup::default()
        .with_group_state(group.state.name().into())
        .with_group_epoch(group.epoch)
        .with_assignment_epoch(group.assignment_epoch)
        .with_assignor_name(text(group.assignor.as_deref().unwrap_or_default()))
        .with_members(group.members.into_iter().map(described_member).collect())
}

fn described_member(member: MemberView) -> describe::Member {
    describe::Member::default()
        .with_member_id(text(&member.id))
        .with_instance_id(member.instance_id.as_deref().map(text))
        .with_rack_id(member.rack_id.as_deref().map(text))
        .with_member_epoch(member.epoch)
        .with_client_id(text(&member.client_id))
        .with_client_host(text(&member.client_host))
        .with_subscribed_topic_names(member.topics.iter().map(|name| TopicName(text(name))).collect())
        .with_subscribed_topic_regex(Some(text(member.regex.as_deref().unwrap_or_default())))
        .with_assignment(named_assignment(member.assigned))
        .with_target_assignment(named_assignment(member.target))
        .with_member_type(match member.kind {
            Kind::Classic => 0,
            Kind::Consumer => 1,
        })
}

fn named_assignment(shares: Vec<TopicPartitions>) -> describe::Assignment {
    let topics = shares.into_iter().map(|it| {
        describe::TopicPartitions::default()
            .with_topic_id(it.id.0)
            .with_topic_name(TopicName(text(&it.name)))
            .with_partitions(it.partitions)
    });
    describe::Assignment::default().with_topic_partitions(topics.collect())
}
