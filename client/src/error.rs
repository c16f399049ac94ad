//! What went wrong, whether to try again, and whether it may have happened all the same.

use std::fmt;
use std::sync::Arc;

use loglane_proto::v1::{self, ErrorReason};
use tonic::{Code, Status};

use crate::TopicPartition;

/// The result of a call of this library.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. The client has already retried what can be retried, for as long as it was allowed.
#[derive(Clone)]
pub struct Error(Arc<Details>);

#[derive(Clone, Debug)]
struct Details {
    kind: ErrorKind,
    message: String,
    is_retriable: bool,
    is_outcome_unknown: bool,
    place: Option<(TopicPartition, i64)>,
}

/// Who found the fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument or a setting cannot be used.
    InvalidInput,
    /// A key or a value cannot be encoded or decoded.
    Codec,
    /// No node answered, or what answered is not a node of the cluster.
    Connection,
    /// The producer or consumer has ended.
    Closed,
    /// The cluster refused, or would have.
    Cluster(ErrorReason),
}

impl Error {
    /// Who found the fault.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Whether the cluster gave this reason.
    pub fn is(&self, reason: ErrorReason) -> bool {
        self.kind() == ErrorKind::Cluster(reason)
    }

    /// Whether the same call may succeed later.
    pub fn is_retriable(&self) -> bool {
        self.0.is_retriable
    }

    /// Whether the write, commit or change may have taken effect, or may yet. Otherwise it did not and will not.
    pub fn is_outcome_unknown(&self) -> bool {
        self.0.is_outcome_unknown
    }

    /// The partition and the offset, if the error is about one place that a consumer has reached.
    pub fn place(&self) -> Option<(&TopicPartition, i64)> {
        self.0.place.as_ref().map(|(partition, offset)| (partition, *offset))
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let (message, is_retriable) = (message.into(), kind == ErrorKind::Connection);
        Self(Arc::new(Details { kind, message, is_retriable, is_outcome_unknown: false, place: None }))
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn codec(message: String) -> Self {
        Self::new(ErrorKind::Codec, message)
    }

    pub(crate) fn closed(what: &str) -> Self {
        Self::new(ErrorKind::Closed, format!("the {what} is closed"))
    }

    pub(crate) fn cluster(reason: ErrorReason, message: impl ToString) -> Self {
        v1::Error::new(reason, message).into()
    }

    /// A request went out to `address`, and nothing came back.
    pub(crate) fn unanswered(address: &str) -> Self {
        Self::new(ErrorKind::Connection, format!("no answer from {address}")).unknown_outcome(true)
    }

    pub(crate) fn from_status(address: &str, status: &Status) -> Self {
        if let Some(error) = v1::Error::from_status(status) {
            return error.into();
        }
        // It comes from the transport or from a proxy.
        let message = format!(
            "{address}: {}",
            std::error::Error::source(status).map_or(status.message().into(), cause)
        );
        let is_refusal = matches!(
            status.code(),
            Code::Unimplemented
                | Code::InvalidArgument
                | Code::OutOfRange
                | Code::PermissionDenied
                | Code::Unauthenticated
        );
        Self::new(ErrorKind::Connection, message).retriable(!is_refusal).unknown_outcome(!is_refusal)
    }

    pub(crate) fn retriable(self, is_retriable: bool) -> Self {
        self.with(|details| details.is_retriable = is_retriable)
    }

    pub(crate) fn unknown_outcome(self, is_unknown: bool) -> Self {
        self.with(|details| details.is_outcome_unknown = is_unknown)
    }

    pub(crate) fn context(self, context: impl fmt::Display) -> Self {
        self.with(|details| details.message = format!("{context}: {}", details.message))
    }

    pub(crate) fn at(self, partition: TopicPartition, offset: i64) -> Self {
        let error = match offset {
            0.. => self.context(format_args!("{partition}, offset {offset}")),
            _ => self.context(&partition),
        };
        error.with(|details| details.place = Some((partition, offset)))
    }

    fn with(mut self, change: impl FnOnce(&mut Details)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }
}

/// The innermost error, since the outer ones only say "transport error".
pub(crate) fn cause(error: &(dyn std::error::Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), cause)
}

impl From<v1::Error> for Error {
    fn from(error: v1::Error) -> Self {
        use ErrorReason::{CoordinatorNotAvailable, PartlyWritten, TimedOut, Unspecified};
        let reason = error.reason();
        Self::new(ErrorKind::Cluster(reason), error.message).retriable(error.retriable).unknown_outcome(
            matches!(reason, TimedOut | CoordinatorNotAvailable | PartlyWritten | Unspecified),
        )
    }
}

impl From<v1::PartitionFault> for Error {
    fn from(fault: v1::PartitionFault) -> Self {
        let error = Self::from(fault.error.unwrap_or_default());
        let v1::Position { topic, partition, offset, .. } = fault.position.unwrap_or_default();
        error.at(TopicPartition::new(topic, partition), offset)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { kind, message, is_outcome_unknown, .. } = &*self.0;
        write!(f, "{kind:?}: {message:?}{}", if *is_outcome_unknown { " (outcome unknown)" } else { "" })
    }
}

impl std::error::Error for Error {}
