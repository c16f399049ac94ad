//! Loglane's metadata, settings and partition rules.

pub mod access;
pub mod config;
pub mod metadata;
pub mod partition;
mod topic;

pub use config::{AsyncFlush, Compaction, IoBackend, Settings, TopicConfig};
pub use metadata::Metadata;
pub use topic::{
    MAX_PARTITIONS, OFFSETS_SERIAL, OFFSETS_TOPIC, TRANSACTIONS_SERIAL, TRANSACTIONS_TOPIC, Topic,
    is_internal,
};
