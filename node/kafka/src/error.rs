//! Kafka's codes for the broker's errors, and the faults that end a connection.

use std::io;
use std::net::SocketAddr;

pub(crate) use kafka_protocol::ResponseError as Code;
use kafka_protocol::protocol::StrBytes;
use loglane_broker::Error;
use loglane_groups::Error as GroupError;
use loglane_guard::LoginError;
use loglane_records::BatchError;
use loglane_state::access::ResourceType;
use loglane_state::metadata::RefusalKind;
use loglane_state::partition::SequenceError;
use loglane_transactions::Error as TransactionError;

/// Keeps a message within what a string on the wire can hold, whatever it quotes from a request.
const MAX_MESSAGE_BYTES: usize = 1024;

pub(crate) fn kind(error: &Error) -> Code {
    match error {
        Error::UnknownPartition => Code::UnknownTopicOrPartition,
        Error::UnknownTopicId => Code::UnknownTopicId,
        Error::NotLeader => Code::NotLeaderOrFollower,
        Error::TimedOut => Code::RequestTimedOut,
        Error::Refused(refusal) => refusal_kind(refusal.kind()),
        Error::Batch(error) => batch_kind(error),
        Error::Sequence(SequenceError::StaleEpoch { .. }) => Code::InvalidProducerEpoch,
        Error::Sequence(SequenceError::OutOfOrder { .. }) => Code::OutOfOrderSequenceNumber,
        Error::InternalTopic => Code::InvalidTopicException,
        Error::PolicyViolation => Code::PolicyViolation,
        Error::Sequence(SequenceError::NoTransaction | SequenceError::InTransaction) => Code::InvalidTxnState,
        Error::Sequence(SequenceError::StaleCoordinator { .. }) => Code::TransactionCoordinatorFenced,
        Error::NoTransactionalId => Code::TransactionalIdAuthorizationFailed,
        // As from Kafka: every producer retries this one, and none takes it for a change of leader.
        Error::Unverified => Code::NotEnoughReplicas,
        Error::Upgrading(_) => Code::CoordinatorNotAvailable,
        Error::NotEnoughReplicas { .. } => Code::NotEnoughReplicas,
        Error::DiskFull | Error::Unreadable => Code::KafkaStorageError,
        Error::FencedLeaderEpoch => Code::FencedLeaderEpoch,
        Error::UnknownLeaderEpoch => Code::UnknownLeaderEpoch,
        Error::OffsetOutOfRange => Code::OffsetOutOfRange,
        Error::OffsetNotAvailable => Code::OffsetNotAvailable,
        Error::NotCoordinator => Code::NotCoordinator,
        Error::CoordinatorNotAvailable => Code::CoordinatorNotAvailable,
        Error::Group(error) => group_kind(*error),
        Error::Transaction(error) => transaction_kind(*error),
        Error::Denied { resource_type, .. } => match resource_type {
            ResourceType::Topic => Code::TopicAuthorizationFailed,
            ResourceType::Group => Code::GroupAuthorizationFailed,
            ResourceType::TransactionalId => Code::TransactionalIdAuthorizationFailed,
            _ => Code::ClusterAuthorizationFailed,
        },
    }
}

pub(crate) fn code(error: &Error) -> i16 {
    kind(error).code()
}

/// The value of an `error_message` field.
pub(crate) fn message(error: &Error) -> Option<StrBytes> {
    let mut text = error.to_string();
    text.truncate(text.floor_char_boundary(MAX_MESSAGE_BYTES));
    Some(text.into())
}

/// The values of an `error_code` and an `error_message` field.
pub(crate) type Explained = (Code, Option<StrBytes>);

pub(crate) fn explained(error: Error) -> Explained {
    (kind(&error), message(&error))
}

pub(crate) fn refuse(kind: RefusalKind, why: &str) -> Error {
    Error::Refused(kind.because(why))
}

fn refusal_kind(kind: RefusalKind) -> Code {
    match kind {
        RefusalKind::InvalidRequest => Code::InvalidRequest,
        RefusalKind::InvalidTopic => Code::InvalidTopicException,
        RefusalKind::TopicExists => Code::TopicAlreadyExists,
        RefusalKind::UnknownTopic => Code::UnknownTopicOrPartition,
        RefusalKind::UnknownTopicId => Code::UnknownTopicId,
        RefusalKind::InvalidPartitions => Code::InvalidPartitions,
        RefusalKind::InvalidReplicationFactor => Code::InvalidReplicationFactor,
        RefusalKind::InvalidReplicaAssignment => Code::InvalidReplicaAssignment,
        RefusalKind::InvalidConfig => Code::InvalidConfig,
        RefusalKind::DeletionDisabled => Code::TopicDeletionDisabled,
        RefusalKind::OverLimit => Code::PolicyViolation,
        RefusalKind::UnknownNode => Code::BrokerIdNotRegistered,
        RefusalKind::NoReassignment => Code::NoReassignmentInProgress,
        RefusalKind::ReassignmentInProgress => Code::ReassignmentInProgress,
        RefusalKind::ElectionNotNeeded => Code::ElectionNotNeeded,
        RefusalKind::PreferredLeaderUnavailable => Code::PreferredLeaderNotAvailable,
        RefusalKind::UnknownUser => Code::ResourceNotFound,
        RefusalKind::UnacceptableCredential => Code::UnacceptableCredential,
        RefusalKind::SecurityDisabled => Code::SecurityDisabled,
    }
}

fn batch_kind(error: &BatchError) -> Code {
    match error {
        BatchError::Corrupt(_) => Code::CorruptMessage,
        BatchError::Invalid(_)
        | BatchError::Truncated
        | BatchError::UnsupportedFormat(_)
        | BatchError::MissingKey { .. } => Code::InvalidRecord,
        BatchError::InvalidTimestamp { .. } => Code::InvalidTimestamp,
        BatchError::TooLarge { .. } | BatchError::ExpandsTooFar { .. } => Code::MessageTooLarge,
        BatchError::UnsupportedCompression(_) => Code::UnsupportedCompressionType,
    }
}

fn group_kind(error: GroupError) -> Code {
    match error {
        GroupError::InvalidGroupId => Code::InvalidGroupId,
        GroupError::NameTooLong | GroupError::InvalidHeartbeat(_) => Code::InvalidRequest,
        GroupError::InvalidSessionTimeout => Code::InvalidSessionTimeout,
        GroupError::GroupNotFound | GroupError::OtherKind(_) => Code::GroupIdNotFound,
        GroupError::NonEmptyGroup => Code::NonEmptyGroup,
        GroupError::GroupFull => Code::GroupMaxSizeReached,
        GroupError::InconsistentProtocol => Code::InconsistentGroupProtocol,
        GroupError::UnknownMember => Code::UnknownMemberId,
        GroupError::FencedInstance => Code::FencedInstanceId,
        GroupError::IllegalGeneration => Code::IllegalGeneration,
        GroupError::FencedEpoch => Code::FencedMemberEpoch,
        GroupError::StaleEpoch => Code::StaleMemberEpoch,
        GroupError::UnreleasedInstance => Code::UnreleasedInstanceId,
        GroupError::UnsupportedAssignor => Code::UnsupportedAssignor,
        GroupError::InvalidRegex => Code::InvalidRegularExpression,
        GroupError::CommitTooOld => Code::UnsupportedVersion,
        GroupError::RebalanceInProgress => Code::RebalanceInProgress,
        GroupError::GroupTooLarge => Code::UnknownServerError,
        GroupError::UnknownPartition => Code::UnknownTopicOrPartition,
        GroupError::UnknownTopicId => Code::UnknownTopicId,
        GroupError::MetadataTooLarge => Code::OffsetMetadataTooLarge,
        GroupError::TooManyOffsets => Code::InvalidCommitOffsetSize,
        GroupError::SubscribedToTopic => Code::GroupSubscribedToTopic,
    }
}

fn transaction_kind(error: TransactionError) -> Code {
    match error {
        TransactionError::InvalidId => Code::InvalidRequest,
        TransactionError::InvalidTimeout => Code::InvalidTransactionTimeout,
        TransactionError::UnknownProducer => Code::InvalidProducerIdMapping,
        TransactionError::Fenced => Code::ProducerFenced,
        TransactionError::Concurrent => Code::ConcurrentTransactions,
        TransactionError::InvalidState => Code::InvalidTxnState,
        TransactionError::NotAdded => Code::TransactionAbortable,
        TransactionError::NotFound => Code::TransactionalIdNotFound,
        TransactionError::TooManyPartitions => Code::UnknownServerError,
        TransactionError::InvalidPattern => Code::InvalidRegularExpression,
    }
}

/// Why a connection ends.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error("the client closed it")]
    Closed,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it was idle for connections.max.idle.ms")]
    Idle,
    #[error("the node is shutting down")]
    Shutdown,
    #[error(
        "a request of {0} bytes is not allowed; is this a Kafka client with the listener's security.protocol?"
    )]
    FrameSize(i32),
    #[error("API {key} is not served at version {version}")]
    Unsupported { key: i16, version: i16 },
    #[error("a request of API {key}, version {version}, is malformed or has too many items: {why:?}")]
    Malformed { key: i16, version: i16, why: String },
    #[error("a Produce with acks=0 failed with {0}")]
    Unacknowledged(Code),
    #[error("memory is short and the client {0}")]
    Stalled(&'static str),
    #[error("an answer cannot be encoded: {0}")]
    Unencodable(String),
    #[error(transparent)]
    Login(#[from] LoginError),
    #[error("the client asked for a SASL mechanism that its listener does not have")]
    Mechanism,
    #[error("the client did not log in within login.timeout.ms, or too many others are waiting to")]
    LateLogin,
}

impl Fault {
    /// Whether the client may still be reading answers to earlier requests.
    pub fn owes_answers(&self) -> bool {
        !matches!(self, Self::Closed | Self::Io(_) | Self::Idle | Self::Stalled(_))
    }

    pub fn log(&self, peer: SocketAddr) {
        match self {
            Self::Closed | Self::Io(_) | Self::Idle | Self::Shutdown => {
                tracing::debug!(%peer, "Kafka connection ended: {self}");
            }
            Self::Unencodable(_) => tracing::error!(%peer, "closing a Kafka connection: {self}"),
            _ => tracing::info!(%peer, "closing a Kafka connection: {self}"),
        }
    }
}
