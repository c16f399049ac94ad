//! Group configs: the table, a group's overrides, and the typed values that result.

use std::time::Duration;

use super::Settings;
use super::definition::Kind::Int;
use super::definition::{ConfigError, Definition, Described, Source, Synonym, Values, check_all};

const HEARTBEAT_INTERVAL: &str = "consumer.heartbeat.interval.ms";
const SESSION_TIMEOUT: &str = "consumer.session.timeout.ms";

/// The defaults are those of the broker settings.
const TABLE: [Definition; 2] = [
    Definition::optional(HEARTBEAT_INTERVAL, Int(1, i32::MAX), "How often KIP-848 members send a heartbeat.")
        .synonym("group.consumer.heartbeat.interval.ms"),
    Definition::optional(SESSION_TIMEOUT, Int(1, i32::MAX), "How long a KIP-848 member may be silent.")
        .synonym("group.consumer.session.timeout.ms"),
];

/// The configs in effect for one group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupConfig {
    pub session_timeout: Duration,
    pub heartbeat_interval: Duration,
}

/// The configs that were set on a group itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupOverrides(Values);

impl GroupConfig {
    pub fn new(overrides: &GroupOverrides, settings: &Settings) -> Self {
        let millis =
            |value: &String| Duration::from_millis(value.parse().expect("checked against the table"));
        let value = |name, default| overrides.0.get(name).map_or(default, millis);
        Self {
            session_timeout: value(SESSION_TIMEOUT, settings.group_consumer_session_timeout),
            heartbeat_interval: value(HEARTBEAT_INTERVAL, settings.group_consumer_heartbeat_interval),
        }
    }

    /// Checks the values against the broker's bounds and each other.
    pub fn check(&self, settings: &Settings) -> Result<(), ConfigError> {
        self.check_as(SESSION_TIMEOUT, HEARTBEAT_INTERVAL, settings)
    }

    /// The same, with the names that a refusal is to use.
    pub(super) fn check_as(
        &self,
        session: &'static str,
        heartbeat: &'static str,
        settings: &Settings,
    ) -> Result<(), ConfigError> {
        let ascending = [
            [
                ("group.consumer.min.session.timeout.ms", settings.group_consumer_min_session_timeout),
                (session, self.session_timeout),
                ("group.consumer.max.session.timeout.ms", settings.group_consumer_max_session_timeout),
            ],
            [
                ("group.consumer.min.heartbeat.interval.ms", settings.group_consumer_min_heartbeat_interval),
                (heartbeat, self.heartbeat_interval),
                ("group.consumer.max.heartbeat.interval.ms", settings.group_consumer_max_heartbeat_interval),
            ],
        ];
        match ascending.iter().flat_map(|row| row.windows(2)).find(|pair| pair[0].1 > pair[1].1) {
            Some(pair) => Err(ConfigError::Inverted(pair[0].0, pair[1].0)),
            None if self.heartbeat_interval >= self.session_timeout => {
                Err(ConfigError::NotBelow(heartbeat, session))
            }
            None => Ok(()),
        }
    }
}

impl GroupOverrides {
    /// Checks each name and value by itself.
    pub fn parse<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Self, ConfigError> {
        check_all(TABLE.into_iter(), pairs).map(Self)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&'static str, &str)> {
        self.0.iter().map(|(name, value)| (*name, value.as_str()))
    }

    /// Every group config with its value in effect, by name.
    pub fn describe(&self, settings: &Settings) -> Vec<Described> {
        let describe = |row: &Definition| {
            let broker = row.synonym.into_iter().flat_map(|name| settings.levels(name));
            row.describe(Synonym::find(&self.0, row.name, Source::Group).into_iter().chain(broker))
        };
        TABLE.iter().map(describe).collect()
    }
}
