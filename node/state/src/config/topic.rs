//! Topic configs: the table, a topic's overrides, and the typed values that result.

use std::time::Duration;

use loglane_records::Limits;

use super::Settings;
use super::definition::Kind::{Boolean, Int, List, ListOf, Long, OneOf, Ratio};
use super::definition::{ConfigError, Definition, Described, Source, Synonym, Values, check_all};

const UNBOUNDED: &str = "9223372036854775807";
const NO_RETENTION: &str = "Loglane does not delete old records yet, so retention must be -1 (keep all)";
const NO_THROTTLE: &str = "Loglane has no replication quotas";
const NO_TIERS: &str = "Loglane has no tiered storage";

const FOR_LAYOUT: &str = "No effect: all partitions share one log, with its own files and index.";
const FOR_COMPACTION: &str = "No effect: it tunes compaction, and no topic is compacted.";
const FOR_RECOMPRESSION: &str = "No effect: batches are stored as the producer compressed them.";
const FOR_TIERS: &str = "No effect: there is no tiered storage.";

#[rustfmt::skip]
pub(super) const TABLE: &[Definition] = &[
    // Honoured.
    Definition::new("flush.messages", Long(1, i64::MAX), "1",
        "Above 1, acks=1 writes are answered before their sync while at most this many messages are unsynced.")
        .synonym("log.flush.interval.messages"),
    Definition::new("flush.ms", Long(0, i64::MAX), UNBOUNDED,
        "If set above 0, acks=1 writes are answered before their sync while none has been unsynced for longer.")
        .synonym("log.flush.interval.ms"),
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
    Definition::new("min.insync.replicas", Int(1, i32::MAX), "1",
        "Every write waits for a synced majority, which this may not exceed. Above the factor, it means all replicas.")
        .synonym("min.insync.replicas"),

    // Honoured at the values that say what Loglane does, and refused at others.
    Definition::new("cleanup.policy", ListOf(&["compact", "delete"]), "delete", "What becomes of old records.")
        .synonym("log.cleanup.policy")
        .only(&["delete", ""], "Loglane does not compact topics yet"),
    Definition::new("compression.type", OneOf(&["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"]),
        "producer", "The codec of stored batches.")
        .synonym("compression.type")
        .only(&["producer"], "Loglane does not recompress batches; set the codec on the producer"),
    Definition::new("follower.replication.throttled.replicas", List, "", "Followers under a replication quota.")
        .only(&[""], NO_THROTTLE),
    Definition::new("leader.replication.throttled.replicas", List, "", "Leaders under a replication quota.")
        .only(&[""], NO_THROTTLE),
    Definition::new("max.decompressed.message.bytes", Int(1, i32::MAX), "67108864",
        "The most that a compressed batch may expand to.")
        .only(&["67108864"], "Loglane has one fixed limit, 67108864 bytes for a whole batch"),
    Definition::new("remote.storage.enable", Boolean, "false", "Whether old records move to remote storage.")
        .only(&["false"], NO_TIERS),
    Definition::new("retention.bytes", Long(i64::MIN, i64::MAX), "-1", "Bytes kept per partition; -1 keeps all.")
        .synonym("log.retention.bytes")
        .only(&["-1", UNBOUNDED], NO_RETENTION),
    Definition::new("retention.ms", Long(-1, i64::MAX), "-1", "How long records are kept; -1 keeps all.")
        .synonym("log.retention.ms")
        .only(&["-1", UNBOUNDED], NO_RETENTION),
    Definition::new("unclean.leader.election.enable", Boolean, "false",
        "Whether a replica that lacks committed records may lead.")
        .synonym("unclean.leader.election.enable")
        .only(&["false"], "Raft elects only a replica that holds every committed record"),

    // No value can change a result.
    Definition::new("compression.gzip.level", Int(-1, 9), "-1", FOR_RECOMPRESSION).synonym("compression.gzip.level"),
    Definition::new("compression.lz4.level", Int(1, 17), "9", FOR_RECOMPRESSION).synonym("compression.lz4.level"),
    Definition::new("compression.zstd.level", Int(-131_072, 22), "3", FOR_RECOMPRESSION)
        .synonym("compression.zstd.level"),
    Definition::new("delete.retention.ms", Long(0, i64::MAX), "86400000", FOR_COMPACTION)
        .synonym("log.cleaner.delete.retention.ms"),
    Definition::new("errors.deadletterqueue.group.enable", Boolean, "false", "No effect: there are no share groups."),
    Definition::new("file.delete.delay.ms", Long(0, i64::MAX), "60000", FOR_LAYOUT)
        .synonym("log.segment.delete.delay.ms"),
    Definition::new("index.interval.bytes", Int(0, i32::MAX), "4096", FOR_LAYOUT).synonym("log.index.interval.bytes"),
    Definition::new("local.retention.bytes", Long(-2, i64::MAX), "-2", FOR_TIERS).synonym("log.local.retention.bytes"),
    Definition::new("local.retention.ms", Long(-2, i64::MAX), "-2", FOR_TIERS).synonym("log.local.retention.ms"),
    Definition::new("max.compaction.lag.ms", Long(1, i64::MAX), UNBOUNDED, FOR_COMPACTION)
        .synonym("log.cleaner.max.compaction.lag.ms"),
    Definition::new("min.cleanable.dirty.ratio", Ratio, "0.5", FOR_COMPACTION)
        .synonym("log.cleaner.min.cleanable.ratio"),
    Definition::new("min.compaction.lag.ms", Long(0, i64::MAX), "0", FOR_COMPACTION)
        .synonym("log.cleaner.min.compaction.lag.ms"),
    Definition::new("preallocate", Boolean, "false", FOR_LAYOUT).synonym("log.preallocate"),
    Definition::new("remote.copy.lag.bytes", Long(-1, i64::MAX), "-1", FOR_TIERS),
    Definition::new("remote.copy.lag.ms", Long(-1, i64::MAX), "0", FOR_TIERS),
    Definition::new("remote.log.copy.disable", Boolean, "false", FOR_TIERS),
    Definition::new("remote.log.delete.on.disable", Boolean, "false", FOR_TIERS),
    Definition::new("segment.bytes", Int(1 << 20, i32::MAX), "1073741824", FOR_LAYOUT).synonym("log.segment.bytes"),
    Definition::new("segment.index.bytes", Int(4, i32::MAX), "10485760", FOR_LAYOUT)
        .synonym("log.index.size.max.bytes"),
    Definition::new("segment.jitter.ms", Long(0, i64::MAX), "0", FOR_LAYOUT).synonym("log.roll.jitter.ms"),
    Definition::new("segment.ms", Long(1, i64::MAX), "604800000", FOR_LAYOUT).synonym("log.roll.ms"),
];

/// Broker settings that give `retention.ms` its default in other units.
pub(super) const RETENTION_UNITS: [Definition; 2] =
    [retention_in("log.retention.hours"), retention_in("log.retention.minutes")];

const fn retention_in(name: &'static str) -> Definition {
    Definition::new(name, Int(-1, i32::MAX), "-1", "How long records are kept; -1 keeps all.")
        .only(&["-1"], NO_RETENTION)
}

/// The configs in effect for one topic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicConfig {
    pub max_message_bytes: usize,
    /// `None` when every write is synced before its answer.
    pub flush: Option<AsyncFlush>,
    pub min_insync_replicas: usize,
    pub retention: Retention,
    pub timestamp_type: TimestampType,
    timestamp_before_max_ms: i64,
    timestamp_after_max_ms: i64,
    compacted: bool,
}

/// How much of a partition is kept. `None` is no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retention {
    pub time: Option<Duration>,
    pub bytes: Option<u64>,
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
        let value = |name| set(name).or(row(name).default.map(String::from)).unwrap_or_default();
        let number = |name| value(name).parse::<i64>().expect("checked against the table");
        let limit = |name| u64::try_from(number(name)).ok().filter(|_| value(name) != UNBOUNDED);
        let flush = match (set("flush.messages"), set("flush.ms")) {
            (None, None) => None,
            (messages, _) => Some(AsyncFlush {
                messages: messages.map_or(i64::MAX, |_| number("flush.messages")) as u64,
                interval: Duration::from_millis(number("flush.ms") as u64),
            }),
        };
        Self {
            max_message_bytes: number("max.message.bytes") as usize,
            flush: flush.filter(|flush| flush.messages > 1 && !flush.interval.is_zero()),
            min_insync_replicas: number("min.insync.replicas") as usize,
            retention: Retention {
                time: limit("retention.ms").map(Duration::from_millis),
                bytes: limit("retention.bytes"),
            },
            timestamp_type: match value("message.timestamp.type").as_str() {
                "LogAppendTime" => TimestampType::LogAppendTime,
                _ => TimestampType::CreateTime,
            },
            timestamp_before_max_ms: number("message.timestamp.before.max.ms"),
            timestamp_after_max_ms: number("message.timestamp.after.max.ms"),
            compacted: value("cleanup.policy").contains("compact"),
        }
    }

    /// What a batch produced at `now_ms` must keep to.
    pub fn limits(&self, now_ms: i64) -> Limits {
        let earliest = now_ms.saturating_sub(self.timestamp_before_max_ms);
        let latest = now_ms.saturating_add(self.timestamp_after_max_ms);
        let stamped = self.timestamp_type == TimestampType::LogAppendTime;
        Limits {
            max_batch_bytes: self.max_message_bytes,
            requires_key: self.compacted,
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

    /// Reads configs that the cluster has accepted. Its own topics have some that a user's cannot.
    pub fn stored<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Self, ConfigError> {
        check_all(TABLE.iter().map(|row| Definition { only: None, ..*row }), pairs).map(Self)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&'static str, &str)> {
        self.0.iter().map(|(name, value)| (*name, value.as_str()))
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

    /// The levels that set a config, the winner first.
    fn levels(&self, row: &Definition, settings: &Settings) -> impl Iterator<Item = Synonym> + use<> {
        let broker = row.synonym.and_then(|name| Synonym::find(&settings.given, name, Source::Broker));
        Synonym::find(&self.0, row.name, Source::Topic).into_iter().chain(broker)
    }
}

fn row(name: &str) -> &'static Definition {
    TABLE.iter().find(|row| row.name == name).expect("a name from the table")
}
