//! The rules of Loglane's transaction coordinator, for Kafka's older protocol and for that of KIP-890.
//!
//! This crate does no I/O and reads no clock. A [`Shard`] is one partition of `__transaction_state`. Every
//! replica applies that partition's committed records to it. The leader also takes requests, through a
//! [`Coordinator`], and carries out the [`Effects`] they have: it appends the records, and once those are
//! committed it answers, and has markers written for the transactions that have been decided.

mod coordinator;
mod error;
mod listing;
mod record;
mod requests;
mod shard;
#[cfg(test)]
mod tests;
mod transaction;

pub use coordinator::{Config, Coordinator, Decision, Effects};
pub use error::Error;
pub use listing::{Filter, Listing};
pub use loglane_coordination::Producer;
pub use requests::{Init, Protocol};
pub use shard::Shard;
pub use transaction::{Partition, Partitions, State, Transaction};
