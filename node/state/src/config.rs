//! Broker settings, and topic and group configs, by Kafka's names.
//!
//! Each name is a row of a table. A value is honoured, or cannot change a result here and is kept to be
//! described, or is refused with the reason. None is silently ignored.

mod definition;
mod edit;
mod group;
mod settings;
mod shared;
#[cfg(test)]
mod tests;
mod topic;

pub use definition::{ConfigError, Described, Source, Synonym, ValueType, excerpt, nearest};
pub use edit::{Edit, Operation};
pub use group::{GroupConfig, GroupOverrides};
pub use settings::{IoBackend, MigrationPolicy, Settings};
pub use shared::SharedSettings;
pub use topic::{AsyncFlush, Compaction, Overrides, Retention, TimestampType, TopicConfig};
