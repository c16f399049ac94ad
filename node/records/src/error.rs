//! Why a batch is refused.

/// What is wrong with a batch. Each variant names the Kafka error code that it stands for.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    /// `CORRUPT_MESSAGE`: damage that sending the batch again may cure.
    #[error("the record batch is corrupt: {0}")]
    Corrupt(&'static str),
    /// `INVALID_RECORD`.
    #[error("the record batch is invalid: {0}")]
    Invalid(&'static str),
    /// `INVALID_RECORD`.
    #[error("the record batch is cut short")]
    Truncated,
    /// `INVALID_RECORD`, as for an old message set in Produce v3 and later.
    #[error("record format v{0} is not supported; only v2 is")]
    UnsupportedFormat(u8),
    /// `INVALID_RECORD`.
    #[error("record {index} has no key, which a compacted topic requires")]
    MissingKey { index: i32, others: Box<[i32]> },
    /// `INVALID_TIMESTAMP`.
    #[error("record {index} has timestamp {timestamp}, which the topic does not accept from a producer")]
    InvalidTimestamp { index: i32, timestamp: i64, others: Box<[i32]> },
    /// `MESSAGE_TOO_LARGE`.
    #[error("the record batch has {bytes} bytes; max.message.bytes is {limit}")]
    TooLarge { bytes: usize, limit: usize },
    /// `MESSAGE_TOO_LARGE`, on which a producer splits the batch.
    #[error("the record batch decompresses to more than {limit} bytes")]
    ExpandsTooFar { limit: usize },
    /// `UNSUPPORTED_COMPRESSION_TYPE`.
    #[error("compression type {0} is unknown")]
    UnsupportedCompression(u8),
}

impl BatchError {
    /// The place in its batch of the first record at fault.
    pub fn record_index(&self) -> Option<i32> {
        match *self {
            Self::MissingKey { index, .. } | Self::InvalidTimestamp { index, .. } => Some(index),
            _ => None,
        }
    }

    /// The places of the later records at fault. Producers tell their users which records to blame.
    pub fn other_records(&self) -> &[i32] {
        match self {
            Self::MissingKey { others, .. } | Self::InvalidTimestamp { others, .. } => others,
            _ => &[],
        }
    }
}
