//! Loglane's identifiers and Kafka record batches.

mod ids;

pub use ids::*;
