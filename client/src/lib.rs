//! The Rust client for Loglane. It speaks gRPC to any node or to a proxy, finds leaders and coordinators by
//! itself, and retries through failover.
//!
//! ```no_run
#![doc = include_str!("../examples/quickstart.rs")]
//! ```
//!
//! | To | Use |
//! |---|---|
//! | connect | [`Client`], [`Tls`] |
//! | write records | [`Producer`], [`Message`] |
//! | read records | [`Consumer`], [`Record`] |
//! | follow or decide who owns a partition | [`RebalanceListener`], [`Event`], [`Assignor`] |
//! | manage topics, groups and nodes | [`admin::Admin`] |
//!
//! Everything needs a tokio runtime with I/O and time enabled.

#![warn(missing_docs)]

pub mod admin;
mod backoff;
mod channel;
mod client;
mod cluster;
mod codec;
mod consumer;
mod error;
mod partition;
mod producer;
mod tls;

pub use client::{Client, ClientBuilder};
pub use codec::{CodecError, Decode, Encode, Json};
pub use consumer::{
    Acker, Assignment, Assignor, Claim, Commit, Consumer, ConsumerBuilder, Event, Group, Member, Plan,
    RebalanceListener, Record, Reset, Strategy, Subscription,
};
pub use error::{Error, ErrorKind, Result};
pub use loglane_proto::v1::ErrorReason;
pub use partition::{Position, TopicPartition};
pub use producer::{Acks, Compression, Delivered, Delivery, Message, Producer, ProducerBuilder, Totals};
pub use tls::Tls;
