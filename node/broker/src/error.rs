//! Why the broker refuses a request. Each listener maps these to its own codes, in one place.

use loglane_lanes::{Failure, NotLeader};
use loglane_records::{BatchError, PartitionId};
use loglane_state::access::ResourceType;
use loglane_state::metadata::Refusal;
use loglane_state::partition::SequenceError;

/// Apart from [`Error::TimedOut`], every one of these means that nothing was written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("there is no such topic or partition")]
    UnknownPartition,
    #[error("this node does not lead the partition")]
    NotLeader,
    #[error("the request timed out, and may or may not have taken effect")]
    TimedOut,
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Batch(#[from] BatchError),
    #[error(transparent)]
    Sequence(#[from] SequenceError),
    #[error("only the cluster itself writes to an internal topic")]
    InternalTopic,
    #[error("records cannot be deleted from a topic whose cleanup.policy lacks delete")]
    PolicyViolation,
    #[error("the batch is transactional, but its request names no transaction")]
    NoTransactionalId,
    #[error("the transaction's coordinator cannot say at the moment whether the partition is part of it")]
    Unverified,
    #[error("this needs format {0}, which the cluster writes once all its nodes are upgraded")]
    Upgrading(u32),
    #[error("the partition has {replicas} replicas in sync, but min.insync.replicas is {required}")]
    NotEnoughReplicas { replicas: usize, required: usize },
    #[error("the disk of the partition's leader, or of most of its replicas, is nearly full")]
    DiskFull,
    #[error("this node does not coordinate the group or transactional id")]
    NotCoordinator,
    /// Like a timeout, this may follow a write that takes effect after all.
    #[error("the group or transactional id has no coordinator at the moment")]
    CoordinatorNotAvailable,
    #[error(transparent)]
    Group(#[from] loglane_groups::Error),
    #[error(transparent)]
    Transaction(#[from] loglane_transactions::Error),
    #[error("no topic has this id")]
    UnknownTopicId,
    #[error("the request's leader epoch is older than the partition's")]
    FencedLeaderEpoch,
    #[error("the request's leader epoch is newer than any that this node knows")]
    UnknownLeaderEpoch,
    #[error("the offset is outside the partition's log")]
    OffsetOutOfRange,
    #[error("the partition's leader is not yet sure where its log ends")]
    OffsetNotAvailable,
    #[error("the partition's records cannot be read from this node's disk")]
    Unreadable,
    #[error("{message}")]
    Denied { resource_type: ResourceType, message: Box<str> },
}

impl Error {
    /// Tells the operator the cause, which is of no use to the client.
    pub(crate) fn unreadable(partition: PartitionId, cause: &dyn std::error::Error) -> Self {
        tracing::error!(%partition, %cause, "cannot read records");
        Self::Unreadable
    }
}

impl From<NotLeader> for Error {
    fn from(_: NotLeader) -> Self {
        Self::NotLeader
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::NotLeader => Self::NotLeader,
            Failure::Unknown => Self::TimedOut,
        }
    }
}
