//! The Kafka listener: it decodes requests, calls the broker and encodes the answers.
//!
//! It knows nothing of storage or Raft, and Kafka's wire types go no further than this crate.
//!
//! The `listener` gives each `connection` one task. There the `inbox` cuts frames, the `pipeline` starts
//! them in order and keeps their answers in order, and the `watchdog` ends a connection that is idle or
//! sits on the node's memory. The table in `api` leads from a frame to its handler.
//!
//! Before any of that, `login` finds out who the client is. Each handler then asks whether it may.

mod acls;
mod alter_configs;
mod api;
mod api_versions;
mod body;
mod cluster;
mod configs;
mod connection;
mod context;
mod delete_records;
mod elections;
mod error;
mod features;
mod fetch;
mod fetch_session;
mod groups;
mod inbox;
mod leader_epoch;
mod leader_hint;
mod list_offsets;
mod listener;
mod log_dirs;
mod login;
mod metadata;
mod metered;
mod observe;
mod pipeline;
mod produce;
mod producers;
mod quotas;
mod reassignments;
mod screening;
mod socket;
mod topic_partitions;
mod topics;
mod transactions;
mod users;
mod watchdog;
mod wire;

pub use listener::{Listener, Protocol, serve};
