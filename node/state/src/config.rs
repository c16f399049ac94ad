//! Broker settings, and topic and group configs, by Kafka's names.
//!
//! Each name is a row of a table. A value is honoured, or cannot change a result here and is kept to be
//! described, or is refused with the reason. None is silently ignored.

mod definition;
mod group;
mod settings;
#[cfg(test)]
mod tests;
mod topic;

pub use definition::{ConfigError, Described, Source, Synonym, ValueType, excerpt, nearest};
pub use group::{GroupConfig, GroupOverrides};
pub use settings::{IoBackend, MigrationPolicy, Settings};
pub use topic::{AsyncFlush, Overrides, Retention, TimestampType, TopicConfig};
