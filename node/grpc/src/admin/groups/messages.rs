//! What the broker says of a group, as the admin service's messages have it.

use std::sync::Arc;
use std::time::Duration;

use loglane_broker::insight;
use loglane_groups::{MemberView, Rebalance};
use loglane_proto::v1::*;

use crate::admin::millis;

pub(super) fn summary(it: insight::Summary) -> GroupSummary {
    GroupSummary {
        age_ms: millis(it.measured_ago),
        members: it.members as u32,
        partitions: it.partitions as u32,
        unmeasured_partitions: it.unmeasured as u32,
        lag: Some(lag_of(it.records, it.age, it.overtaken_in)),
        findings: it.findings.iter().map(finding).collect(),
        trend: it.trend.iter().map(sample).collect(),
    }
}

pub(super) fn sample(it: &insight::Sample) -> LagSample {
    LagSample { time_ms: it.time_ms, records: it.records, age_ms: millis(it.age) }
}

pub(super) fn member(member: &MemberView) -> GroupMember {
    let shares = |shares: &[loglane_groups::TopicPartitions]| {
        shares
            .iter()
            .map(|it| TopicPartitions { topic: it.name.to_string(), partitions: it.partitions.clone() })
            .collect()
    };
    GroupMember {
        member_id: member.id.to_string(),
        instance_id: text(&member.instance_id),
        client_id: member.client_id.to_string(),
        host: member.client_host.trim_start_matches('/').into(),
        protocol: if member.is_stream { "grpc" } else { member.kind.name() }.into(),
        topics: texts(&member.topics),
        pattern: text(&member.regex),
        assigned: shares(&member.assigned),
        revoking: shares(&member.revoking),
    }
}

pub(super) fn finding(finding: &insight::Finding) -> Finding {
    let (kind, member) = match finding {
        insight::Finding::Waiting { member, .. } => ("waiting", Some(member)),
        insight::Finding::Churning { .. } => ("churning", None),
        insight::Finding::Stalled { member, .. } => ("stalled", Some(member)),
        insight::Finding::Blocked { .. } => ("blocked", None),
        insight::Finding::Unowned { .. } => ("unowned", None),
        insight::Finding::Crowded { .. } => ("crowded", None),
    };
    let found = Finding {
        kind: kind.into(),
        message: finding.to_string(),
        member_id: member.map(|who| who.id.to_string()),
        ..Finding::default()
    };
    match finding {
        insight::Finding::Stalled { topic, partition, offset, .. } => Finding {
            topic: Some(topic.to_string()),
            partition: Some(*partition),
            offset: Some(offset.0),
            ..found
        },
        insight::Finding::Blocked { topic, .. } | insight::Finding::Unowned { topic, .. } => {
            Finding { topic: Some(topic.to_string()), ..found }
        }
        _ => found,
    }
}

pub(super) fn partition_lag(it: &insight::PartitionLag) -> PartitionLag {
    PartitionLag {
        topic: it.topic.to_string(),
        partition: it.partition,
        owner: text(&it.owner),
        committed_offset: it.committed.map(|offset| offset.0),
        end_offset: it.end.as_ref().ok().map(|offset| offset.0),
        lag: it.backlog.map(|backlog| lag_of(backlog.records, backlog.age, backlog.overtaken_in)),
    }
}

pub(super) fn lag_of(records: u64, age: Duration, overtaken_in: Option<Duration>) -> Lag {
    Lag { records, age_ms: millis(age), overtaken_in_ms: overtaken_in.map(millis) }
}

pub(super) fn past_rebalance(past: &Rebalance) -> PastRebalance {
    let handovers = past.moves.iter().map(|it| Handover {
        topic: it.topic.to_string(),
        partition: it.partition,
        from_member: text(&it.from),
        to_member: text(&it.to),
    });
    PastRebalance {
        started_ms: past.started_ms,
        took_ms: millis(past.took),
        cause: past.cause.to_string(),
        epoch: past.generation,
        members: past.members as u32,
        waited_for: text(&past.waited_for),
        moved: past.moved as u32,
        handovers: handovers.collect(),
    }
}

pub(super) fn text(name: &Option<Arc<str>>) -> Option<String> {
    name.as_deref().map(String::from)
}

pub(super) fn texts(names: &[Arc<str>]) -> Vec<String> {
    names.iter().map(ToString::to_string).collect()
}
