//! Loglane's consumer group rules: membership and rebalances in both of Kafka's protocols and for
//! streams, their history, and committed offsets.
//!
//! This crate does no I/O, reads no clock and draws no random number. A [`Shard`] is one partition of
//! `__consumer_offsets`. Every replica applies that partition's committed records to it. The leader
//! also takes requests, through a [`Coordinator`], and carries out the [`Effects`] they have: it
//! appends the records, and sends the replies once those are committed.

mod admin;
pub mod classic;
pub mod consumer;
mod context;
mod coordinator;
mod effects;
mod embedded;
mod error;
mod expiry;
mod group;
mod history;
mod names;
mod offsets;
mod pending;
mod record;
mod roster;
mod shard;
mod steering;
mod step;
mod stored;
mod streams;
mod table;
mod unapplied;
mod upkeep;
mod view;

pub use admin::{Deletion, Description, Kind, Listing, MemberDescription, State};
pub use context::{Catalog, Config, Context, Timing, TopicInfo};
pub use coordinator::Coordinator;
pub use effects::{Effects, Reply, Waiter};
pub use error::Error;
pub use history::{Cause, HISTORY_LEN, Move, Phase, Rebalance};
pub use offsets::{Commit, Committed, Committer, TopicOffsets};
pub use record::MAX_WRITE_BYTES;
pub use shard::Shard;
pub use steering::Position;
pub use view::{MemberView, Ongoing, TopicPartitions, View};

/// A client may ask for a rebalance timeout of 0, but no member can answer in no time.
const MIN_PATIENCE: std::time::Duration = std::time::Duration::from_millis(100);
