//! An [`Error`] as a gRPC status, and back.

use std::fmt;

use prost::Message;
use prost_types::Any;
use tonic::metadata::{MetadataMap, MetadataValue};
use tonic::{Code, Status};

use crate::v1::{Error, ErrorReason};

const TYPE_URL: &str = "type.googleapis.com/loglane.v1.Error";
/// A status travels in trailers, three times over, and clients drop those beyond 8 KiB.
const MAX_MESSAGE_BYTES: usize = 1024;

impl Error {
    /// An error that is retriable if its reason usually is.
    pub fn new(reason: ErrorReason, message: impl ToString) -> Self {
        let mut message = message.to_string();
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        Self { reason: reason.into(), message, retriable: reason.is_retriable(), ..Self::default() }
    }

    /// An `INVALID_ARGUMENT` for this field of the request.
    pub fn invalid(field: impl ToString, problem: impl ToString) -> Self {
        Self::new(ErrorReason::InvalidArgument, problem).in_field(field)
    }

    /// Names the request's field that is at fault, in the message too.
    pub fn in_field(self, field: impl ToString) -> Self {
        let field = field.to_string();
        Self { message: format!("{field}: {}", self.message), field, ..self }
    }

    /// The error that a node put in a status. `None` if the status comes from a proxy or from the transport.
    pub fn from_status(status: &Status) -> Option<Self> {
        let details = tonic_types::Status::decode(status.details()).ok()?.details;
        Self::decode(&*details.iter().find(|detail| detail.type_url == TYPE_URL)?.value).ok()
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let code = error.reason().code();
        let mut trailers = MetadataMap::new();
        trailers.insert("loglane-reason", MetadataValue::from_static(error.reason().name()));
        let retriable = if error.retriable { "true" } else { "false" };
        trailers.insert("loglane-retriable", MetadataValue::from_static(retriable));
        let details = tonic_types::Status {
            code: code.into(),
            message: error.message.clone(),
            details: vec![Any { type_url: TYPE_URL.into(), value: error.encode_to_vec() }],
        };
        Self::with_details_and_metadata(code, error.message, details.encode_to_vec().into(), trailers)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl ErrorReason {
    /// Such as `NOT_LEADER`.
    pub fn name(self) -> &'static str {
        self.as_str_name().trim_start_matches("ERROR_REASON_")
    }

    /// The status code of a call that fails for this reason.
    pub fn code(self) -> Code {
        use ErrorReason::*;
        match self {
            Unspecified => Code::Unknown,
            InvalidArgument | InvalidConfig | InvalidRecord | RecordTooLarge => Code::InvalidArgument,
            TimedOut
            | Unavailable
            | NotLeader
            | NotEnoughReplicas
            | NotCoordinator
            | CoordinatorNotAvailable
            | Rebalancing => Code::Unavailable,
            Overloaded | OverLimit | DiskFull | GroupFull => Code::ResourceExhausted,
            Refused | MoveInProgress | GroupNotEmpty | IncompatibleGroup | InstanceFenced | NoOffset
            | NotOwner => Code::FailedPrecondition,
            UnknownTopic | UnknownPartition | UnknownNode | UnknownGroup | UnknownMember | UnknownUser => {
                Code::NotFound
            }
            Unauthenticated => Code::Unauthenticated,
            PermissionDenied => Code::PermissionDenied,
            TopicExists => Code::AlreadyExists,
            CorruptBatch | Unreadable => Code::DataLoss,
            OutOfOrderSequence | ProducerFenced | PartlyWritten | MemberLost | StreamReplaced => {
                Code::Aborted
            }
            OffsetOutOfRange => Code::OutOfRange,
        }
    }

    fn is_retriable(self) -> bool {
        self.code() == Code::Unavailable
            || matches!(
                self,
                Self::Overloaded | Self::DiskFull | Self::CorruptBatch | Self::Unreadable | Self::MemberLost
            )
    }
}

pub(crate) fn serialize_reason<S: serde::Serializer>(reason: &i32, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(ErrorReason::try_from(*reason).unwrap_or_default().name())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_survives_the_trip_through_a_status() {
        let error = Error::invalid("topic", "é".repeat(5000));
        let status = Status::from(error.clone());
        assert_eq!(status.code(), Code::InvalidArgument);
        assert!(status.message().starts_with("topic: é") && status.message().len() < 1100);
        assert_eq!(status.metadata().get("loglane-reason").unwrap(), "INVALID_ARGUMENT");
        assert_eq!(Error::from_status(&status), Some(error));
        assert_eq!(Error::from_status(&Status::unavailable("a proxy's")), None);
    }
}
