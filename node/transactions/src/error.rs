//! Why a request about a transaction is refused.

/// A refusal. Each has a Kafka error code of the same meaning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the transactional id is empty or too long")]
    InvalidId,
    #[error("the transaction timeout is not between 1 and transaction.max.timeout.ms")]
    InvalidTimeout,
    #[error("the transactional id has expired, or belongs to another producer id")]
    UnknownProducer,
    #[error("the producer's transaction has timed out, or a newer producer has its transactional id")]
    Fenced,
    /// The same request may succeed once the markers are written.
    #[error("the producer's last transaction is still being ended")]
    Concurrent,
    #[error("the producer has no transaction that can end this way")]
    InvalidState,
    #[error("the partition has not been added to the producer's transaction")]
    NotAdded,
    #[error("the transactional id does not exist")]
    NotFound,
    #[error("the transaction has too many topics and partitions to store")]
    TooManyPartitions,
    #[error("the pattern is not a valid regular expression, or is too large")]
    InvalidPattern,
}

impl Error {
    /// Their order is their number in calls between nodes.
    pub const ALL: [Self; 10] = [
        Self::InvalidId,
        Self::InvalidTimeout,
        Self::UnknownProducer,
        Self::Fenced,
        Self::Concurrent,
        Self::InvalidState,
        Self::NotAdded,
        Self::NotFound,
        Self::TooManyPartitions,
        Self::InvalidPattern,
    ];
}
