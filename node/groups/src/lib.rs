//! Loglane's consumer group rules: membership, rebalances and committed offsets.
//!
//! This crate does no I/O, reads no clock and draws no random number. A [`Shard`] is one partition of
//! `__consumer_offsets`. Every replica applies that partition's committed records to it. The leader
//! also takes requests, through a [`Coordinator`], and carries out the [`Effects`] they have: it
//! appends the records, and sends the replies once those are committed.

mod admin;
pub mod classic;
mod codec;
mod context;
mod coordinator;
mod deadlines;
mod effects;
mod error;
mod names;
mod offsets;
mod record;
mod shard;
mod stored;
mod unapplied;
mod upkeep;

pub use admin::{Deletion, Description, Listing, MemberDescription, State};
pub use codec::Malformed;
pub use context::{Config, Context, Now, TopicInfo, Topics};
pub use coordinator::Coordinator;
pub use effects::{Cause, Effects, Rebalance, Reply, Waiter};
pub use error::Error;
pub use offsets::{Commit, Committed, TopicOffsets};
pub use record::{MAX_WRITE_BYTES, Record};
pub use shard::{Shard, shard_of};
