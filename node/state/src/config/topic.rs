//! Topic configs: the table, a topic's overrides, and the typed values that result.

use std::collections::BTreeMap;
use std::time::Duration;

use loglane_records::{Compression, Limits};

use super::Settings;
use super::definition::Kind::{Boolean, Int, ListOf, Long, OneOf, Ratio, Replicas};
use super::definition::{ConfigError, Definition, Described, Source, Synonym, Values, check_all};
use super::edit::{self, Edit};

const UNBOUNDED: &str = "9223372036854775807";
const NO_TIERS: &str = "Loglane has no tiered storage";

const FOR_LAYOUT: &str = "No effect: all partitions share one log, with its own files and index.";
const FOR_LEVELS: &str = "No effect: a batch that is recompressed gets its codec's default level.";
const FOR_THROTTLE: &str = "No effect: a node's throttled rate covers every partition that it copies.";
const FOR_TIERS: &str = "No effect: there is no tiered storage.";

#[rustfmt::skip]
pub(super) const TABLE: &[Definition] = &[
    // Honoured.
    Definition::new("cleanup.policy", ListOf(&["compact", "delete"]), "delete",
        "With delete, records go by age and size. With compact, a record goes once its key has a newer one.")
        .synonym("log.cleanup.policy"),
    Definition::new("compression.type", OneOf(&["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"]),
        "producer", "The codec of stored batches. With producer, they are stored as they were sent.")
        .synonym("compression.type"),
    Definition::new("delete.retention.ms", Long(0, i64::MAX), "86400000", "How long compaction keeps a tombstone.")
        .synonym("log.cleaner.delete.retention.ms"),
    Definition::new("flush.messages", Long(1, i64::MAX), "1",
        "Above 1, acks=1 writes are answered before their sync while at most this many messages are unsynced.")
        .synonym("log.flush.interval.messages"),
    Definition::new("flush.ms", Long(0, i64::MAX), UNBOUNDED,
        "If set above 0, acks=1 writes are answered before their sync while none has been unsynced for longer.")
        .synonym("log.flush.interval.ms"),
    Definition::new("max.compaction.lag.ms", Long(1, i64::MAX), UNBOUNDED,
        "A partition is compacted once a record has waited this long, however little there is to gain.")
        .synonym("log.cleaner.max.compaction.lag.ms"),
    Definition::new("max.message.bytes", Int(0, 32 << 20), "1048588",
        "The largest record batch, as the producer sent it.")
        .synonym("message.max.bytes"),
    Definition::new("message.timestamp.after.max.ms", Long(0, i64::MAX), "3600000",
        "How far a record's CreateTime may lie ahead of the broker's clock.")
        .synonym("log.message.timestamp.after.max.ms"),
    Definition::new("message.timestamp.before.max.ms", Long(0, i64::MAX), UNBOUNDED,
        "How far a record's CreateTime may lie behind the broker's clock.")
        .synonym("log.message.timestamp.before.max.ms"),
    Definition::new("message.timestamp.type", OneOf(&["CreateTime", "LogAppendTime"]), "CreateTime",
        "Whether records keep the producer's timestamp or get the broker's.")
        .synonym("log.message.timestamp.type"),
    Definition::new("min.cleanable.dirty.ratio", Ratio, "0.5",
        "A partition is compacted once this share of it has been written since the last time.")
        .synonym("log.cleaner.min.cleanable.ratio"),
    Definition::new("min.compaction.lag.ms", Long(0, i64::MAX), "0", "Compaction leaves younger records alone.")
        .synonym("log.cleaner.min.compaction.lag.ms"),
    Definition::new("min.insync.replicas", Int(1, i32::MAX), "1",
        "The replicas that an acks=all write needs, and never less than a majority. Above the factor, it means all.")
        .synonym("min.insync.replicas"),
    Definition::new("retention.bytes", Long(i64::MIN, i64::MAX), "-1", "Bytes kept per partition; -1 keeps all.")
        .synonym("log.retention.bytes"),
    Definition::new("retention.ms", Long(-1, i64::MAX), "604800000", "How long records are kept; -1 keeps all.")
        .synonym("log.retention.ms"),
    Definition::new("segment.ms", Long(1, i64::MAX), "604800000",
        "A compacted partition with under 1 MiB of new records waits this long, and at most 10 minutes, for compaction.")
        .synonym("log.roll.ms"),

    // Honoured at the values that say what Loglane does, and refused at others.
    Definition::new("max.decompressed.message.bytes", Int(1, i32::MAX), "67108864",
        "The most that a compressed batch may expand to.")
        .only(&["67108864"], "Loglane has one fixed limit, 67108864 bytes for a whole batch"),
    Definition::new("remote.storage.enable", Boolean, "false", "Whether old records move to remote storage.")
        .only(&["false"], NO_TIERS),
    Definition::new("unclean.leader.election.enable", Boolean, "false",
        "Whether a replica that lacks committed records may lead.")
        .synonym("unclean.leader.election.enable")
        .only(&["false"], "Raft elects only a replica that holds every committed record"),

    // No value can change a result.
    Definition::new("compression.gzip.level", Int(-1, 9), "-1", FOR_LEVELS).synonym("compression.gzip.level"),
    Definition::new("compression.lz4.level", Int(1, 17), "9", FOR_LEVELS).synonym("compression.lz4.level"),
    Definition::new("compression.zstd.level", Int(-131_072, 22), "3", FOR_LEVELS)
        .synonym("compression.zstd.level"),
    Definition::new("errors.deadletterqueue.group.enable", Boolean, "false", "No effect: there are no share groups."),
    Definition::new("file.delete.delay.ms", Long(0, i64::MAX), "60000", FOR_LAYOUT)
        .synonym("log.segment.delete.delay.ms"),
    Definition::new("follower.replication.throttled.replicas", Replicas, "", FOR_THROTTLE),
    Definition::new("leader.replication.throttled.replicas", Replicas, "", FOR_THROTTLE),
    Definition::new("index.interval.bytes", Int(0, i32::MAX), "4096", FOR_LAYOUT).synonym("log.index.interval.bytes"),
    Definition::new("local.retention.bytes", Long(-2, i64::MAX), "-2", FOR_TIERS).synonym("log.local.retention.bytes"),
    Definition::new("local.retention.ms", Long(-2, i64::MAX), "-2", FOR_TIERS).synonym("log.local.retention.ms"),
    Definition::new("preallocate", Boolean, "false", FOR_LAYOUT).synonym("log.preallocate"),
    Definition::new("remote.copy.lag.bytes", Long(-1, i64::MAX), "-1", FOR_TIERS),
    Definition::new("remote.copy.lag.ms", Long(-1, i64::MAX), "0", FOR_TIERS),
    Definition::new("remote.log.copy.disable", Boolean, "false", FOR_TIERS),
    Definition::new("remote.log.delete.on.disable", Boolean, "false", FOR_TIERS),
    Definition::new("segment.bytes", Int(1 << 20, i32::MAX), "1073741824", FOR_LAYOUT).synonym("log.segment.bytes"),
    Definition::new("segment.index.bytes", Int(4, i32::MAX), "10485760", FOR_LAYOUT)
        .synonym("log.index.size.max.bytes"),
    Definition::new("segment.jitter.ms", Long(0, i64::MAX), "0", FOR_LAYOUT).synonym("log.roll.jitter.ms"),
];

/// Broker settings that give `retention.ms` its default in other units, with the milliseconds in each. The
/// finer unit wins.
pub(super) const RETENTION_UNITS: [(Definition, i64); 2] = [
    (
        Definition::optional("log.retention.minutes", Int(-1, i32::MAX), "log.retention.ms in minutes."),
        60_000,
    ),
    (
        Definition::new("log.retention.hours", Int(-1, i32::MAX), "168", "log.retention.ms in hours."),
        3_600_000,
    ),
];

/// The configs in effect for one topic.
#[derive(Clone, Debug, PartialEq)]
pub struct TopicConfig {
    pub max_message_bytes: usize,
    /// `None` when every write is synced before its answer.
    pub flush: Option<AsyncFlush>,
    pub min_insync_replicas: usize,
    /// Without limits unless the cleanup policy has `delete`.
    pub retention: Retention,
    /// `None` unless the cleanup policy has `compact`.
    pub compaction: Option<Compaction>,
    /// Whether the cleanup policy lets records be deleted on request.
    pub deletes: bool,
    /// `None` when batches are stored as they were sent.
    pub compression: Option<Compression>,
    pub timestamp_type: TimestampType,
    timestamp_before_max_ms: i64,
    timestamp_after_max_ms: i64,
}

/// How much of a partition is kept. `None` is no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retention {
    pub time: Option<Duration>,
    pub bytes: Option<u64>,
}

/// When a partition's superseded records and tombstones go.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Compaction {
    pub min_lag: Duration,
    pub max_lag: Option<Duration>,
    pub delete_retention: Duration,
    pub min_dirty_ratio: f64,
    pub segment_time: Duration,
}

/// How much an `acks=1` producer may have been told is written while it is not yet synced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AsyncFlush {
    pub messages: u64,
    pub interval: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimestampType {
    CreateTime,
    LogAppendTime,
}

/// The configs that were set on a topic itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Overrides(Values);

impl TopicConfig {
    pub fn new(overrides: &Overrides, settings: &Settings) -> Self {
        let set = |name| overrides.levels(row(name), settings).next().map(|winner| winner.value);
        let value = |name| overrides.value(name, settings);
        let number = |name| value(name).parse::<i64>().expect("checked against the table");
        let limit = |name| u64::try_from(number(name)).ok().filter(|_| value(name) != UNBOUNDED);
        let flush = match (set("flush.messages"), set("flush.ms")) {
            (None, None) => None,
            (messages, _) => Some(AsyncFlush {
                messages: messages.map_or(i64::MAX, |_| number("flush.messages")) as u64,
                interval: Duration::from_millis(number("flush.ms") as u64),
            }),
        };
        let policy = value("cleanup.policy");
        let expires = policy.contains("delete");
        let millis = |name| Duration::from_millis(number(name) as u64);
        Self {
            max_message_bytes: number("max.message.bytes") as usize,
            flush: flush.filter(|flush| flush.messages > 1 && !flush.interval.is_zero()),
            min_insync_replicas: number("min.insync.replicas") as usize,
            retention: Retention {
                time: limit("retention.ms").filter(|_| expires).map(Duration::from_millis),
                bytes: limit("retention.bytes").filter(|_| expires),
            },
            compaction: policy.contains("compact").then(|| Compaction {
                min_lag: millis("min.compaction.lag.ms"),
                max_lag: limit("max.compaction.lag.ms").map(Duration::from_millis),
                delete_retention: millis("delete.retention.ms"),
                segment_time: millis("segment.ms"),
                min_dirty_ratio: value("min.cleanable.dirty.ratio")
                    .parse()
                    .expect("checked against the table"),
            }),
            deletes: policy != "compact",
            compression: match value("compression.type").as_str() {
                "uncompressed" => Some(Compression::None),
                "gzip" => Some(Compression::Gzip),
                "snappy" => Some(Compression::Snappy),
                "lz4" => Some(Compression::Lz4),
                "zstd" => Some(Compression::Zstd),
                _ => None,
            },
            timestamp_type: match value("message.timestamp.type").as_str() {
                "LogAppendTime" => TimestampType::LogAppendTime,
                _ => TimestampType::CreateTime,
            },
            timestamp_before_max_ms: number("message.timestamp.before.max.ms"),
            timestamp_after_max_ms: number("message.timestamp.after.max.ms"),
        }
    }

    /// What a batch produced at `now_ms` must keep to.
    pub fn limits(&self, now_ms: i64) -> Limits {
        let earliest = now_ms.saturating_sub(self.timestamp_before_max_ms);
        let latest = now_ms.saturating_add(self.timestamp_after_max_ms);
        let stamped = self.timestamp_type == TimestampType::LogAppendTime;
        Limits {
            max_batch_bytes: self.max_message_bytes,
            requires_key: self.compaction.is_some(),
            timestamps: if stamped { i64::MIN..=i64::MAX } else { earliest..=latest },
            append_time: stamped.then_some(now_ms),
        }
    }
}

impl Overrides {
    /// Checks the configs that a user asks for.
    pub fn parse<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Self, ConfigError> {
        check_all(TABLE.iter().copied(), pairs).map(Self)
    }

    /// The configs after `edits`. A list that is not set starts from its default.
    pub fn edited(&self, edits: &[Edit], settings: &Settings) -> Result<Self, ConfigError> {
        let default = |name| Self::default().value(name, settings);
        edit::apply(TABLE.iter().copied(), &self.0, edits, default).map(Self)
    }

    /// Checks the values in effect against each other.
    pub fn check(&self, settings: &Settings) -> Result<(), ConfigError> {
        let (min, max) = ("min.compaction.lag.ms", "max.compaction.lag.ms");
        let number = |name| self.value(name, settings).parse::<i64>().expect("checked against the table");
        if number(min) > number(max) { Err(ConfigError::Inverted(min, max)) } else { Ok(()) }
    }

    pub fn to_stored(&self) -> BTreeMap<String, String> {
        self.0.iter().map(|(name, value)| (name.to_string(), value.clone())).collect()
    }

    /// Every topic config with its value in effect, by name.
    pub fn describe(&self, settings: &Settings) -> Vec<Described> {
        let flushes_by_time = self.levels(row("flush.ms"), settings).next().is_some();
        let describe = |row: &Definition| {
            let unbounded = flushes_by_time && row.name == "flush.messages";
            let default = if unbounded { Some(UNBOUNDED) } else { row.default };
            Definition { default, ..*row }.describe(self.levels(row, settings))
        };
        let mut all: Vec<_> = TABLE.iter().map(describe).collect();
        all.sort_unstable_by_key(|config| config.name);
        all
    }

    fn value(&self, name: &str, settings: &Settings) -> String {
        let row = row(name);
        self.levels(row, settings).next().map_or_else(|| row.default.unwrap_or("").into(), |won| won.value)
    }

    /// The levels that set a config, the winner first.
    fn levels(&self, row: &Definition, settings: &Settings) -> impl Iterator<Item = Synonym> + use<> {
        let broker = row.synonym.map(|name| settings.set_levels(name)).unwrap_or_default();
        Synonym::find(&self.0, row.name, Source::Topic).into_iter().chain(broker)
    }
}

fn row(name: &str) -> &'static Definition {
    TABLE.iter().find(|row| row.name == name).expect("a name from the table")
}
