//! The broker settings that the cluster keeps: the defaults of topic configs, and the throttles.
//!
//! A topic's replicas must agree on its configs. If one node's own `log.cleanup.policy` counted, that node
//! alone would compact its copy, and serve the result once it led.

use std::collections::BTreeMap;

use super::definition::Kind::{Int, Long, Ratio};
use super::definition::{ConfigError, Definition, Described, Values, check_all, look_up};
use super::edit::{self, Edit};
use super::{Settings, settings, topic};

const FOLLOWER_RATE: &str = "follower.replication.throttled.rate";
const LEADER_RATE: &str = "leader.replication.throttled.rate";
const THROTTLE: &str =
    "Bytes per second that this node copies for moves and catch-up. The lower rate counts.";

/// What `kafka-reassign-partitions` sets and clears.
pub(super) const THROTTLES: [Definition; 3] = [
    Definition::optional(FOLLOWER_RATE, Long(1, i64::MAX), THROTTLE),
    Definition::optional(LEADER_RATE, Long(1, i64::MAX), THROTTLE),
    Definition::optional(
        "replica.alter.log.dirs.io.max.bytes.per.second",
        Long(1, i64::MAX),
        "No effect: a node has one data directory.",
    ),
];

const FOR_THREADS: &str = "No effect: all work shares the threads that --threads gives a node.";
const FOR_KERBEROS: &str = "No effect: there is no Kerberos.";

/// What operators' tools change on a running Kafka to tune machinery that Loglane does not have.
pub(super) const IDLE_TUNING: [Definition; 9] = [
    Definition::new("background.threads", Int(1, i32::MAX), "10", FOR_THREADS),
    Definition::new("log.cleaner.threads", Int(1, i32::MAX), "1", FOR_THREADS),
    Definition::new("num.io.threads", Int(1, i32::MAX), "8", FOR_THREADS),
    Definition::new("num.network.threads", Int(1, i32::MAX), "3", FOR_THREADS),
    Definition::new("num.recovery.threads.per.data.dir", Int(1, i32::MAX), "2", FOR_THREADS),
    Definition::new("num.replica.fetchers", Int(1, i32::MAX), "1", FOR_THREADS),
    Definition::new("sasl.kerberos.min.time.before.relogin", Long(0, i64::MAX), "60000", FOR_KERBEROS),
    Definition::new("sasl.kerberos.ticket.renew.jitter", Ratio, "0.05", FOR_KERBEROS),
    Definition::new("sasl.kerberos.ticket.renew.window.factor", Ratio, "0.8", FOR_KERBEROS),
];

/// The broker settings that give topic configs their defaults.
pub(super) fn topic_defaults() -> impl Iterator<Item = Definition> + Clone {
    let synonyms = topic::TABLE.iter().filter_map(|row| Some(Definition { name: row.synonym?, ..*row }));
    synonyms.chain(topic::RETENTION_UNITS.map(|(row, _)| row))
}

fn is_topic_default(name: &str) -> bool {
    topic_defaults().any(|row| row.name == name)
}

/// Checked broker settings, as the metadata stores them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SharedSettings(Values);

impl SharedSettings {
    pub fn parse(stored: &BTreeMap<String, String>) -> Result<Self, ConfigError> {
        let pairs = stored.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        check_all(settings::table(), pairs).map(Self)
    }

    pub fn to_stored(&self) -> BTreeMap<String, String> {
        self.0.iter().map(|(name, value)| (name.to_string(), value.clone())).collect()
    }

    /// A setting among these that a node of format 1 does not know.
    pub fn since_format_2(&self) -> Option<&'static str> {
        IDLE_TUNING.iter().map(|row| row.name).find(|name| self.0.contains_key(name))
    }

    /// The settings of one node, or of all, after `edits`.
    pub fn edited(&self, edits: &[Edit], for_all: bool, base: &Settings) -> Result<Self, ConfigError> {
        for edit in edits {
            let name = look_up(settings::table(), &edit.name)?.name;
            if !Settings::is_live(name) {
                return Err(ConfigError::Fixed(name));
            }
            if is_topic_default(name) && !for_all {
                return Err(ConfigError::ClusterWide(name));
            }
        }
        let default = |name| {
            let row = look_up(settings::table(), name).ok();
            base.given.get(name).map(String::as_str).or(row.and_then(|row| row.default)).unwrap_or("").into()
        };
        edit::apply(settings::table(), &self.0, edits, default).map(Self)
    }
}

impl Settings {
    /// Whether the setting can be changed while the cluster runs.
    pub fn is_live(name: &str) -> bool {
        THROTTLES.iter().chain(&IDLE_TUNING).any(|row| row.name == name)
            || topic::TABLE.iter().any(|row| row.synonym == Some(name))
    }

    /// The defaults for topic configs that this node was started with.
    pub fn topic_defaults(&self) -> SharedSettings {
        let mut given = self.given.clone();
        given.retain(|name, _| is_topic_default(name));
        SharedSettings(given)
    }

    /// These settings with the cluster's `agreed` topic defaults in place of their own, and with what was set
    /// while the cluster ran, for this node and for all.
    pub fn in_cluster(&self, agreed: SharedSettings, node: SharedSettings, all: SharedSettings) -> Self {
        let mut settings = Self { live: [node.0, all.0], ..self.clone() };
        settings.given.retain(|name, _| !is_topic_default(name));
        settings.given.extend(agreed.0);
        settings
    }

    /// Whether topics get the same configs from both.
    pub fn has_topic_defaults_of(&self, other: &Self) -> bool {
        self.topic_defaults() == other.topic_defaults() && self.live[1] == other.live[1]
    }

    /// What was set for all nodes while the cluster ran.
    pub fn describe_cluster_wide(&self) -> Vec<Described> {
        let mut for_all = Self { live: [Values::new(), self.live[1].clone()], ..self.clone() }.describe(1);
        for_all.retain(|setting| self.live[1].contains_key(setting.name));
        for_all
    }

    /// Bytes per second that this node may copy for moves and catch-up.
    pub fn transfer_rate(&self) -> u64 {
        let rate = |name| self.set_levels(name).first()?.value.parse().ok();
        [FOLLOWER_RATE, LEADER_RATE]
            .into_iter()
            .filter_map(rate)
            .min()
            .unwrap_or(self.transfer_bytes_per_second)
    }
}
