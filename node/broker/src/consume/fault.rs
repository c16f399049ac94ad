//! Why a consumer, or one of its partitions, cannot go on.

use loglane_groups::Error;
use loglane_groups::consumer::stream::Refusal;
use prost::{Enumeration, Message};

use super::Mark;

/// It travels between nodes, so it is no [`crate::Error`].
#[derive(Clone, PartialEq, Eq, Message)]
pub struct Fault {
    #[prost(enumeration = "FaultKind", tag = "1")]
    kind: i32,
    #[prost(string, tag = "2")]
    pub message: String,
    /// The part of the request that is at fault, or empty.
    #[prost(string, tag = "3")]
    pub field: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum FaultKind {
    /// No coordinator answers. What was under way may or may not have taken effect.
    Unavailable = 0,
    Invalid = 1,
    Overloaded = 2,
    OverLimit = 3,
    UnknownTopic = 4,
    UnknownPartition = 5,
    GroupFull = 6,
    IncompatibleGroup = 7,
    GroupNotEmpty = 8,
    MemberLost = 9,
    InstanceFenced = 10,
    StreamReplaced = 11,
    NotOwner = 12,
    NoOffset = 13,
    OutOfRange = 14,
    TooLarge = 15,
    Unreadable = 16,
    NoLeader = 17,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartitionFault {
    pub mark: Mark,
    pub fault: Fault,
}

impl Fault {
    pub(super) fn new(kind: FaultKind, message: impl ToString) -> Self {
        Self { kind: kind.into(), message: message.to_string(), field: String::new() }
    }

    pub(super) fn invalid(field: &str, message: impl ToString) -> Self {
        Self::new(FaultKind::Invalid, message).in_field(field)
    }

    pub(super) fn in_field(self, field: impl ToString) -> Self {
        Self { field: field.to_string(), ..self }
    }

    pub(super) fn not_owner() -> Self {
        Self::new(FaultKind::NotOwner, "the consumer does not own the partition, or not in this epoch")
    }

    pub(super) fn at(self, mark: Mark) -> PartitionFault {
        PartitionFault { mark, fault: self }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let kind = match error {
            Error::InvalidSessionTimeout => return Self::invalid("session_timeout_ms", error),
            Error::UnsupportedAssignor => return Self::invalid("subscription.assignor", error),
            Error::InvalidRegex => return Self::invalid("subscription.pattern", error),
            Error::NameTooLong => return Self::invalid("subscription.topics", "a name is too long"),
            Error::InvalidHeartbeat(_) => return Self::invalid("instance_id", error),
            Error::InvalidGroupId => return Self::invalid("group", error),
            Error::GroupFull => FaultKind::GroupFull,
            Error::TooManyOffsets => FaultKind::OverLimit,
            Error::UnknownPartition => FaultKind::UnknownPartition,
            Error::UnknownMember => FaultKind::MemberLost,
            Error::FencedInstance | Error::UnreleasedInstance => FaultKind::InstanceFenced,
            _ => FaultKind::IncompatibleGroup,
        };
        Self::new(kind, error)
    }
}

impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Group(error) => error.into(),
            Refusal::Superseded => Self::new(FaultKind::StreamReplaced, refusal),
            Refusal::BadPlan(_) => Self::invalid("plan", refusal),
        }
    }
}
