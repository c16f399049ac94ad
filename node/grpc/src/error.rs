//! The API's reasons for the broker's errors. `loglane-proto` gives each reason its status code.

use loglane_broker::Error;
use loglane_groups::Error as GroupError;
use loglane_guard::LoginError;
use loglane_proto::v1::{self, ErrorReason as Reason};
use loglane_records::BatchError;
use loglane_state::Topic;
use loglane_state::metadata::RefusalKind;
use loglane_state::partition::SequenceError;
use tonic::Status;

/// A reason, and for a client's mistake the field that requests keep it in.
type Kind = (Reason, Option<&'static str>);

pub(crate) fn status(error: Error) -> Status {
    from_broker(&error).into()
}

pub(crate) fn from_broker(error: &Error) -> v1::Error {
    let (reason, field) = kind(error);
    field.into_iter().fold(v1::Error::new(reason, error), v1::Error::in_field)
}

/// The broker's results, as the API reports them.
pub(crate) trait Reported<T> {
    fn reported(self) -> Result<T, v1::Error>;

    /// For a caller that knows which of its request's fields a client's mistake must be in.
    fn blaming(self, field: &str) -> Result<T, v1::Error>;
}

impl<T> Reported<T> for Result<T, Error> {
    fn reported(self) -> Result<T, v1::Error> {
        self.map_err(|error| from_broker(&error))
    }

    fn blaming(self, field: &str) -> Result<T, v1::Error> {
        self.map_err(|error| match kind(&error) {
            (reason, Some(_)) => v1::Error::new(reason, error).in_field(field),
            (reason, None) => v1::Error::new(reason, error),
        })
    }
}

pub(crate) fn no_partition(topic: &Topic, partition: i32) -> v1::Error {
    let (name, last) = (&topic.name, topic.lanes.len() - 1);
    v1::Error::new(
        Reason::UnknownPartition,
        format!("topic {name} has partitions 0 to {last}, not {partition}"),
    )
}

/// For a call that this node cannot go on with.
pub(crate) fn stopping() -> Status {
    v1::Error::new(Reason::Unavailable, "the node is shutting down").into()
}

pub(crate) fn from_login(error: LoginError) -> Status {
    let reason = if error == LoginError::Busy { Reason::Overloaded } else { Reason::Unauthenticated };
    v1::Error::new(reason, error).into()
}

fn invalid(field: &'static str) -> Kind {
    (Reason::InvalidArgument, Some(field))
}

fn kind(error: &Error) -> Kind {
    let reason = match error {
        Error::Refused(refusal) => return refusal_kind(refusal.kind()),
        Error::Batch(error) => return (batch_reason(error), Some("records")),
        Error::Group(error) => return group_kind(*error),
        Error::InternalTopic => return invalid("topic"),
        Error::NoTransactionalId
        | Error::Sequence(SequenceError::NoTransaction | SequenceError::InTransaction) => {
            return (Reason::InvalidRecord, Some("records"));
        }
        Error::Unverified | Error::Upgrading(_) => Reason::Unavailable,
        Error::UnknownPartition => Reason::UnknownPartition,
        Error::UnknownTopicId => Reason::UnknownTopic,
        Error::NotLeader
        | Error::FencedLeaderEpoch
        | Error::UnknownLeaderEpoch
        | Error::OffsetNotAvailable => Reason::NotLeader,
        Error::Denied { .. } => Reason::PermissionDenied,
        Error::PolicyViolation | Error::Transaction(_) => Reason::Refused,
        Error::TimedOut => Reason::TimedOut,
        Error::Sequence(SequenceError::StaleEpoch { .. } | SequenceError::StaleCoordinator { .. }) => {
            Reason::ProducerFenced
        }
        Error::Sequence(SequenceError::OutOfOrder { .. }) => Reason::OutOfOrderSequence,
        Error::NotEnoughReplicas { .. } => Reason::NotEnoughReplicas,
        Error::DiskFull => Reason::DiskFull,
        Error::Unreadable => Reason::Unreadable,
        Error::OffsetOutOfRange => Reason::OffsetOutOfRange,
        Error::NotCoordinator => Reason::NotCoordinator,
        Error::CoordinatorNotAvailable => Reason::CoordinatorNotAvailable,
    };
    (reason, None)
}

fn refusal_kind(kind: RefusalKind) -> Kind {
    let reason = match kind {
        RefusalKind::InvalidRequest | RefusalKind::InvalidTopic => return invalid("topic"),
        RefusalKind::InvalidPartitions => return invalid("partitions"),
        RefusalKind::InvalidReplicationFactor => return invalid("replication_factor"),
        RefusalKind::InvalidReplicaAssignment => return invalid("replicas"),
        RefusalKind::InvalidConfig => return (Reason::InvalidConfig, Some("configs")),
        RefusalKind::TopicExists => Reason::TopicExists,
        RefusalKind::UnknownTopic | RefusalKind::UnknownTopicId => Reason::UnknownTopic,
        RefusalKind::OverLimit => Reason::OverLimit,
        RefusalKind::UnknownNode => Reason::UnknownNode,
        RefusalKind::ReassignmentInProgress => Reason::MoveInProgress,
        RefusalKind::UnknownUser => Reason::UnknownUser,
        RefusalKind::UnacceptableCredential => return invalid("name"),
        RefusalKind::DeletionDisabled
        | RefusalKind::SecurityDisabled
        | RefusalKind::NoReassignment
        | RefusalKind::ElectionNotNeeded
        | RefusalKind::PreferredLeaderUnavailable => Reason::Refused,
    };
    (reason, None)
}

fn batch_reason(error: &BatchError) -> Reason {
    match error {
        BatchError::Corrupt(_) => Reason::CorruptBatch,
        BatchError::TooLarge { .. } | BatchError::ExpandsTooFar { .. } => Reason::RecordTooLarge,
        BatchError::Invalid(_)
        | BatchError::Truncated
        | BatchError::UnsupportedFormat(_)
        | BatchError::MissingKey { .. }
        | BatchError::InvalidTimestamp { .. }
        | BatchError::UnsupportedCompression(_) => Reason::InvalidRecord,
    }
}

fn group_kind(error: GroupError) -> Kind {
    let reason = match error {
        GroupError::InvalidGroupId => return invalid("group"),
        GroupError::NameTooLong => return invalid("instance_id"),
        GroupError::InvalidSessionTimeout => return invalid("session_timeout_ms"),
        GroupError::InvalidHeartbeat(_) => return invalid("subscription"),
        GroupError::UnsupportedAssignor => return invalid("assignor"),
        GroupError::InvalidRegex => return invalid("pattern"),
        GroupError::MetadataTooLarge => return invalid("metadata"),
        GroupError::GroupNotFound => Reason::UnknownGroup,
        GroupError::NonEmptyGroup | GroupError::SubscribedToTopic => Reason::GroupNotEmpty,
        GroupError::GroupFull => Reason::GroupFull,
        GroupError::GroupTooLarge | GroupError::TooManyOffsets => Reason::OverLimit,
        GroupError::InconsistentProtocol | GroupError::OtherKind(_) | GroupError::CommitTooOld => {
            Reason::IncompatibleGroup
        }
        GroupError::UnknownMember => Reason::UnknownMember,
        GroupError::FencedInstance | GroupError::UnreleasedInstance => Reason::InstanceFenced,
        GroupError::IllegalGeneration | GroupError::FencedEpoch => Reason::MemberLost,
        GroupError::StaleEpoch => Reason::NotOwner,
        GroupError::RebalanceInProgress => Reason::Rebalancing,
        GroupError::UnknownPartition => Reason::UnknownPartition,
        GroupError::UnknownTopicId => Reason::UnknownTopic,
    };
    (reason, None)
}
