//! Loglane's identifiers and Kafka record batches: a borrowed view of a batch, the checks that a
//! producer's batch must pass, and a builder. Nothing here does I/O.

mod batch;
mod builder;
mod codec;
mod error;
#[cfg(debug_assertions)]
pub mod flaw;
mod ids;
mod partitioner;
mod rebuild;
mod record;
mod source;
mod transaction;
mod validate;

pub use batch::{Batch, HEADER_BYTES, NO_SEQUENCE, NO_TIMESTAMP, batches};
pub use builder::{BatchBuilder, restamp};
pub use codec::Compression;
pub use error::BatchError;
pub use ids::*;
pub use partitioner::partition_of;
pub use rebuild::Retained;
pub use record::{Headers, Record, TimedOffset};
pub use source::MAX_DECOMPRESSED_BYTES;
pub use transaction::{Aborted, AbortedSet, Marker, Outcome};
pub use validate::{Limits, ValidBatch, validate, validate_within};
