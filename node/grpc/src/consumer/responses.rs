//! What a consumer says, as the service's messages.

use std::time::Duration;

use loglane_broker::consume::{
    Delivery, Event, Fault, FaultKind, Loss, Mark, PartitionFault, PlanRequest, Record, Started,
};
use loglane_proto::v1::consume_response::Response;
use loglane_proto::v1::{self, ErrorReason as Reason, LossCause};
use loglane_records::NodeId;

pub(super) fn started(started: Started, node: NodeId, keepalive: Duration) -> Response {
    let millis = |time: Duration| u32::try_from(time.as_millis()).unwrap_or(u32::MAX);
    Response::Started(v1::Started {
        resume_token: started.member_id.clone(),
        member_id: started.member_id,
        resumed: started.is_resumed,
        session_timeout_ms: millis(started.session_timeout),
        keepalive_interval_ms: millis(keepalive),
        node_id: node.0,
        coordinator_id: started.coordinator.map(|node| node.0),
        owned: claims(started.owned),
    })
}

pub(super) fn event(event: Event) -> Response {
    match event {
        Event::Records(all) => Response::Records(v1::Records { partitions: deliveries(all) }),
        Event::Assigned(marks) => Response::Assigned(v1::Assigned { positions: positions(marks) }),
        Event::Revoke { claims: marks, timeout_ms } => {
            Response::Revoke(v1::Revoke { partitions: claims(marks), timeout_ms })
        }
        Event::Lost { claims: marks, loss } => {
            Response::Lost(v1::Lost { partitions: claims(marks), cause: cause(loss).into() })
        }
        Event::Committed { id, refused } => {
            Response::Committed(v1::Committed { id, refused: faults(refused) })
        }
        Event::Sought { id, marks, refused } => {
            Response::Sought(v1::Sought { id, positions: positions(marks), refused: faults(refused) })
        }
        Event::Halted(it) => Response::Halted(v1::Halted { fault: Some(fault(it)) }),
        Event::PlanRequest(request) => Response::PlanRequest(plan_request(request)),
    }
}

pub(super) fn deliveries(deliveries: Vec<Delivery>) -> Vec<v1::PartitionRecords> {
    let record = |Record { offset, timestamp, key, value, headers }| {
        let headers = headers.into_iter().map(|(key, value)| v1::Header { key, value }).collect();
        v1::Record { offset, timestamp_ms: timestamp, key, value, headers }
    };
    let partitions = deliveries.into_iter().map(|it| v1::PartitionRecords {
        next: Some(position(it.next)),
        records: it.records.into_iter().map(record).collect(),
        batches: it.batches,
        from_offset: it.from,
        high_watermark: it.high_watermark,
    });
    partitions.collect()
}

fn position(Mark { topic, partition, epoch, offset }: Mark) -> v1::Position {
    v1::Position { topic, partition, offset, epoch }
}

pub(super) fn positions(marks: Vec<Mark>) -> Vec<v1::Position> {
    marks.into_iter().map(position).collect()
}

fn claims(marks: Vec<Mark>) -> Vec<v1::Claim> {
    marks
        .into_iter()
        .map(|Mark { topic, partition, epoch, .. }| v1::Claim { topic, partition, epoch })
        .collect()
}

fn fault(it: PartitionFault) -> v1::PartitionFault {
    v1::PartitionFault { position: Some(position(it.mark)), error: Some(error(it.fault)) }
}

pub(super) fn faults(faults: Vec<PartitionFault>) -> Vec<v1::PartitionFault> {
    faults.into_iter().map(fault).collect()
}

fn cause(loss: Loss) -> LossCause {
    match loss {
        Loss::Unknown => LossCause::Unspecified,
        Loss::SessionTimeout => LossCause::SessionTimeout,
        Loss::ProcessingTimeout => LossCause::ProcessingTimeout,
        Loss::RevokeTimeout => LossCause::RevokeTimeout,
        Loss::Evicted => LossCause::Evicted,
        Loss::Seek => LossCause::GroupSeek,
        Loss::Replaced => LossCause::Replaced,
    }
}

fn plan_request(request: PlanRequest) -> v1::PlanRequest {
    let members = request.members.into_iter().map(|member| v1::PlanMember {
        member_id: member.id,
        instance_id: member.instance_id.unwrap_or_default(),
        topics: member.topics,
        user_data: member.user_data,
        current: member
            .current
            .into_iter()
            .map(|it| v1::TopicPartitions { topic: it.topic, partitions: it.partitions })
            .collect(),
    });
    let topics =
        request.topics.into_iter().map(|(topic, partition_count)| v1::PlanTopic { topic, partition_count });
    v1::PlanRequest {
        group_epoch: request.epoch,
        members: members.collect(),
        topics: topics.collect(),
        timeout_ms: request.timeout_ms,
    }
}

pub(super) fn error(fault: Fault) -> v1::Error {
    let reason = match fault.kind() {
        FaultKind::Unavailable => Reason::CoordinatorNotAvailable,
        FaultKind::NoLeader => Reason::NotLeader,
        FaultKind::Invalid => Reason::InvalidArgument,
        FaultKind::Overloaded => Reason::Overloaded,
        FaultKind::OverLimit => Reason::OverLimit,
        FaultKind::UnknownTopic => Reason::UnknownTopic,
        FaultKind::UnknownPartition => Reason::UnknownPartition,
        FaultKind::GroupFull => Reason::GroupFull,
        FaultKind::IncompatibleGroup => Reason::IncompatibleGroup,
        FaultKind::GroupNotEmpty => Reason::GroupNotEmpty,
        FaultKind::MemberLost => Reason::MemberLost,
        FaultKind::InstanceFenced => Reason::InstanceFenced,
        FaultKind::StreamReplaced => Reason::StreamReplaced,
        FaultKind::NotOwner => Reason::NotOwner,
        FaultKind::NoOffset => Reason::NoOffset,
        FaultKind::OutOfRange => Reason::OffsetOutOfRange,
        FaultKind::TooLarge => Reason::RecordTooLarge,
        FaultKind::Unreadable => Reason::Unreadable,
    };
    let mut error = v1::Error::new(reason, fault.message);
    error.retriable |= reason == Reason::MemberLost;
    if fault.field.is_empty() { error } else { error.in_field(fault.field) }
}
