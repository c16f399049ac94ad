//! Broker settings. Each row of the table is also a typed field.

use std::time::Duration;

use loglane_assignors::Assignor;

use super::definition::Kind::{Boolean, Int, Long, OneOf, RankingOf, Short, Text};
use super::definition::{ConfigError, Definition, Described, Source, Synonym, Values, check_all};
use super::{GroupConfig, GroupOverrides, Overrides, shared, topic};
use crate::MAX_PARTITIONS;

macro_rules! settings {
    ($(#[doc = $doc:literal] $field:ident: $type:ty = $name:literal, $kind:expr $(, $default:literal)?;)*) => {
        /// The settings of one node. Its fields are fixed while it runs.
        #[derive(Clone, Debug)]
        pub struct Settings {
            $(#[doc = $doc] pub $field: $type,)*
            pub(super) given: Values,
            /// What was set while the cluster ran: for this node, and for all nodes.
            pub(super) live: [Values; 2],
        }

        const TABLE: &[Definition] = &[$(Definition {
            $(default: Some($default),)?
            ..Definition::optional($name, $kind, $doc.trim_ascii())
        }),*];

        impl Settings {
            fn from_checked(given: Values) -> Self {
                Self {
                    $($field: Typed::read(given.get($name).map(String::as_str)$(.or(Some($default)))?),)*
                    given,
                    live: Default::default(),
                }
            }
        }
    };
}

settings! {
    /// Whether a resource that has no ACLs at all is open to every client.
    allow_everyone_if_no_acl_found: bool = "allow.everyone.if.no.acl.found", Boolean, "false";
    /// Enforces ACLs although no client has to log in. With --super-users they are enforced anyway.
    authorizer: Option<String> = "authorizer.class.name",
        OneOf(&["org.apache.kafka.metadata.authorizer.StandardAuthorizer"]);
    /// Whether asking for an unknown topic's metadata creates it.
    auto_create_topics: bool = "auto.create.topics.enable", Boolean, "true";
    /// Whether partitions spread onto a new node by themselves. Draining and growing replication go on without.
    auto_partition_rebalance: bool = "auto.partition.rebalance.enable", Boolean, "true";
    /// This node's rack. A partition's replicas span as many racks as they can.
    rack: Option<String> = "broker.rack", Text;
    /// A client connection that is idle for this long is closed.
    connections_max_idle: Duration = "connections.max.idle.ms", Long(1, i64::MAX), "600000";
    /// Replicas of a topic that names no factor. Unless set, 3 or the number of nodes if that is less.
    default_replication_factor: Option<i16> = "default.replication.factor", Int(1, i16::MAX as i32);
    /// Whether topics can be deleted.
    delete_topic_enable: bool = "delete.topic.enable", Boolean, "true";
    /// The most record bytes in one fetch response, unless its first batch is larger.
    fetch_max_bytes: usize = "fetch.max.bytes", Int(1024, i32::MAX), "57671680";
    /// The assignors that KIP-848 members may ask for. The first is for groups that ask for none.
    group_consumer_assignors: Vec<Assignor> = "group.consumer.assignors",
        RankingOf(&["uniform", "range", "roundrobin"]), "uniform,range,roundrobin";
    /// How often KIP-848 members send a heartbeat, which is how soon they learn of a rebalance.
    group_consumer_heartbeat_interval: Duration = "group.consumer.heartbeat.interval.ms", Int(1, i32::MAX), "100";
    /// The longest heartbeat interval that a KIP-848 group may be given.
    group_consumer_max_heartbeat_interval: Duration = "group.consumer.max.heartbeat.interval.ms",
        Int(1, i32::MAX), "15000";
    /// The longest session timeout that a KIP-848 group may be given.
    group_consumer_max_session_timeout: Duration = "group.consumer.max.session.timeout.ms",
        Int(1, i32::MAX), "60000";
    /// The most members in one KIP-848 group.
    group_consumer_max_size: usize = "group.consumer.max.size", Int(1, i32::MAX), "2147483647";
    /// Which way a group that has members may change between the classic protocol and KIP-848.
    group_consumer_migration_policy: MigrationPolicy = "group.consumer.migration.policy",
        OneOf(&["bidirectional", "upgrade", "downgrade", "disabled"]), "bidirectional";
    /// The shortest heartbeat interval that a KIP-848 group may be given.
    group_consumer_min_heartbeat_interval: Duration = "group.consumer.min.heartbeat.interval.ms",
        Int(1, i32::MAX), "50";
    /// The shortest session timeout that a KIP-848 group may be given.
    group_consumer_min_session_timeout: Duration = "group.consumer.min.session.timeout.ms",
        Int(1, i32::MAX), "45000";
    /// How long a KIP-848 member may be silent before it is removed.
    group_consumer_session_timeout: Duration = "group.consumer.session.timeout.ms", Int(1, i32::MAX), "45000";
    /// How long a new classic group waits for more members before its first assignment.
    group_initial_rebalance_delay: Duration = "group.initial.rebalance.delay.ms", Int(0, i32::MAX), "0";
    /// The longest session timeout that a group member may ask for.
    group_max_session_timeout: Duration = "group.max.session.timeout.ms", Int(1, i32::MAX), "1800000";
    /// The most members in one classic group.
    group_max_size: usize = "group.max.size", Int(1, i32::MAX), "2147483647";
    /// The shortest session timeout that a group member may ask for.
    group_min_session_timeout: Duration = "group.min.session.timeout.ms", Int(0, i32::MAX), "6000";
    /// How disk writes and cold fetches are made. With auto, by io_uring where the kernel allows it.
    io_backend: IoBackend = "io.backend", OneOf(&["auto", "io_uring", "plain"]), "auto";
    /// How long the cleaner rests when it finds nothing to compact.
    cleaner_backoff: Duration = "log.cleaner.backoff.ms", Long(1, i64::MAX), "15000";
    /// The memory in which compaction remembers keys. With more keys than fit, it makes several passes.
    cleaner_buffer_bytes: usize = "log.cleaner.dedupe.buffer.size", Long(1, 1 << 40), "33554432";
    /// How fast the cleaner rewrites records.
    cleaner_bytes_per_second: u64 = "log.cleaner.io.max.bytes.per.second", Long(1, i64::MAX), "134217728";
    /// How long deleted records may stay in a file that they share with live ones.
    erase_delay: Duration = "log.erase.delay.ms", Long(1, i64::MAX), "600000";
    /// How often leaders look for records that retention deletes.
    retention_check_interval: Duration = "log.retention.check.interval.ms", Long(1, i64::MAX), "300000";
    /// How fast this node reads its stored records to find damage.
    scrub_bytes_per_second: u64 = "log.scrub.bytes.per.second", Long(1, i64::MAX), "8388608";
    /// The time from the start of one such pass to the start of the next.
    scrub_interval: Duration = "log.scrub.interval.ms", Long(1, i64::MAX), "86400000";
    /// How long a client has for its TLS handshake and its login.
    login_timeout: Duration = "login.timeout.ms", Int(1, i32::MAX), "10000";
    /// The most Kafka and gRPC connections to this node. Further ones wait until others close.
    max_connections: usize = "max.connections", Int(1, i32::MAX), "2147483647";
    /// The most Kafka and gRPC connections from one address. Further ones are closed.
    max_connections_per_ip: usize = "max.connections.per.ip", Int(1, i32::MAX), "2147483647";
    /// The most incremental fetch sessions that this node keeps.
    fetch_session_slots: usize = "max.incremental.fetch.session.cache.slots", Int(0, i32::MAX), "1000";
    /// The memory that this node's caches and queues are sized to stay within.
    memory_budget_bytes: usize = "memory.budget.bytes", Long(64 << 20, 1 << 44), "1073741824";
    /// Partitions of a topic that names no count.
    num_partitions: i32 = "num.partitions", Int(1, MAX_PARTITIONS as i32), "1";
    /// The longest metadata string of an offset commit.
    offset_metadata_max_bytes: usize = "offset.metadata.max.bytes", Int(0, i16::MAX as i32), "4096";
    /// How long the offsets of a group without members are kept.
    offsets_retention_minutes: u64 = "offsets.retention.minutes", Int(1, i32::MAX), "10080";
    /// Partitions of __consumer_offsets, read when the first group needs it.
    offsets_topic_partitions: i32 = "offsets.topic.num.partitions", Int(1, 10_000), "50";
    /// Replicas of __consumer_offsets. Unless set, 3 or the number of nodes if that is less.
    offsets_topic_replication_factor: Option<i16> = "offsets.topic.replication.factor", Short(1, i16::MAX);
    /// How long a partition remembers an idempotent producer that has stopped writing to it.
    producer_id_expiration: Duration = "producer.id.expiration.ms", Int(1, i32::MAX), "86400000";
    /// How often leaders look for such producers.
    producer_id_expiration_check_interval: Duration = "producer.id.expiration.check.interval.ms",
        Int(1, i32::MAX), "600000";
    /// How many bytes of log a replica may fall behind before it has to catch up by transfer.
    raft_log_retention_bytes: u64 = "raft.log.retention.bytes", Long(0, i64::MAX), "1073741824";
    /// How long a replica may fall behind before it has to catch up by transfer; at most log.erase.delay.ms.
    raft_log_retention: Duration = "raft.log.retention.ms", Long(1, i64::MAX), "20000";
    /// How fast this node copies records for moves and catch-up, unless a throttled rate is set.
    transfer_bytes_per_second: u64 = "replica.transfer.bytes.per.second", Long(1, i64::MAX), "104857600";
    /// The largest request. A larger one closes its connection.
    socket_request_max_bytes: usize = "socket.request.max.bytes", Int(1, i32::MAX), "104857600";
    /// The longest transaction timeout that a producer may ask for.
    transaction_max_timeout: Duration = "transaction.max.timeout.ms", Int(1, i32::MAX), "900000";
    /// How often coordinators look for transactional ids that have expired.
    transactional_id_check_interval: Duration = "transaction.remove.expired.transaction.cleanup.interval.ms",
        Int(1, i32::MAX), "3600000";
    /// Partitions of __transaction_state, read when the first transactional producer needs it.
    transaction_log_partitions: i32 = "transaction.state.log.num.partitions", Int(1, 10_000), "50";
    /// Replicas of __transaction_state. Unless set, 3 or the number of nodes if that is less.
    transaction_log_replication_factor: Option<i16> = "transaction.state.log.replication.factor",
        Short(1, i16::MAX);
    /// How long a transactional id is remembered after its last transaction.
    transactional_id_expiration: Duration = "transactional.id.expiration.ms", Int(1, i32::MAX), "604800000";
}

/// Kafka's settings for transactions whose every allowed value holds without being read.
const TRANSACTION_PROMISES: [Definition; 4] = [
    Definition::new(
        "transaction.abort.timed.out.transaction.cleanup.interval.ms",
        Int(1, i32::MAX),
        "10000",
        "The longest that a transaction may outlive its timeout. It is aborted on time, whatever the value.",
    ),
    Definition::new(
        "transaction.partition.verification.enable",
        Boolean,
        "true",
        "Whether a partition checks that it is part of a transaction before it takes its records.",
    )
    .only(&["true"], "an unverified write could leave a transaction open for ever"),
    Definition::new(
        "transaction.state.log.min.isr",
        Int(1, i32::MAX),
        "2",
        "The fewest replicas that must have a write to __transaction_state, if it has that many.",
    )
    .only(&["1", "2"], "a coordinator waits for a majority of the replicas, and for no more"),
    Definition::new(
        "transaction.two.phase.commit.enable",
        Boolean,
        "false",
        "Whether producers may take part in two-phase commits.",
    )
    .only(&["false"], "every transaction ends by its timeout"),
];

const BY_RACK: &str = "org.apache.kafka.common.replica.RackAwareReplicaSelector";
const SELECTOR: Definition =
    Definition::new("replica.selector.class", Text, BY_RACK, "Which replica a consumer reads.")
        .only(&[BY_RACK], "a consumer that names its rack is always sent to a replica there");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IoBackend {
    Auto,
    Uring,
    Plain,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MigrationPolicy {
    Bidirectional,
    Upgrade,
    Downgrade,
    Disabled,
}

impl Settings {
    /// Checks names and values. Of two values for one name the later wins.
    pub fn parse<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Self, ConfigError> {
        let settings = Self::from_checked(check_all(table(), pairs)?);
        if settings.group_min_session_timeout > settings.group_max_session_timeout {
            return Err(ConfigError::Inverted(
                "group.min.session.timeout.ms",
                "group.max.session.timeout.ms",
            ));
        }
        GroupConfig::new(&GroupOverrides::default(), &settings).check_as(
            "group.consumer.session.timeout.ms",
            "group.consumer.heartbeat.interval.ms",
            &settings,
        )?;
        Overrides::default().check(&settings)?;
        Ok(settings)
    }

    /// Checks one setting by itself.
    pub fn check(name: &str, value: &str) -> Result<(), ConfigError> {
        check_all(table(), [(name, value)]).map(drop)
    }

    /// Every setting with its value in effect in a cluster of `nodes` nodes, by name.
    pub fn describe(&self, nodes: usize) -> Vec<Described> {
        let describe = |row: Definition| {
            let follows_nodes = row.name.ends_with(".replication.factor").then(|| Synonym {
                name: row.name,
                value: Self::replication_factor_for(nodes).to_string(),
                source: Source::Default,
            });
            row.describe(self.set_levels(row.name).into_iter().chain(follows_nodes))
        };
        let mut all: Vec<_> = table().map(describe).collect();
        all.sort_unstable_by_key(|setting| setting.name);
        all
    }

    /// The levels that give one of the node's own settings a value, the winner first.
    pub(super) fn levels(&self, name: &'static str) -> Vec<Synonym> {
        let row = TABLE.iter().find(|row| row.name == name).expect("a name from the table");
        row.describe(self.set_levels(name)).synonyms
    }

    /// The same without the default, for any broker setting.
    pub(super) fn set_levels(&self, name: &'static str) -> Vec<Synonym> {
        let [node, cluster] = &self.live;
        let levels =
            [(node, Source::LiveBroker), (cluster, Source::LiveDefault), (&self.given, Source::Broker)];
        let in_unit = |(row, millis): &(Definition, i64)| {
            let count: i64 = self.given.get(row.name).filter(|_| name == "log.retention.ms")?.parse().ok()?;
            Some(Synonym { name, value: (count * millis).max(-1).to_string(), source: Source::Broker })
        };
        let set = levels.into_iter().filter_map(|(values, source)| Synonym::find(values, name, source));
        set.chain(topic::RETENTION_UNITS.iter().find_map(in_unit)).collect()
    }

    pub fn offsets_retention(&self) -> Duration {
        Duration::from_mins(self.offsets_retention_minutes)
    }

    /// The replication factor where neither a request nor a setting names one.
    pub fn replication_factor_for(nodes: usize) -> i16 {
        nodes.clamp(1, 3) as i16
    }

    /// The budget's share for recent batches.
    pub fn tail_cache_bytes(&self) -> usize {
        self.share(20)
    }

    /// The budget's share for the record index.
    pub fn index_cache_bytes(&self) -> usize {
        self.share(5)
    }

    /// The budget's share for requests that have been read and not yet answered.
    pub fn request_bytes(&self) -> usize {
        self.share(15)
    }

    /// The budget's share for responses that have not yet been sent.
    pub fn response_bytes(&self) -> usize {
        self.share(15)
    }

    fn share(&self, percent: usize) -> usize {
        self.memory_budget_bytes / 100 * percent
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self::from_checked(Values::new())
    }
}

/// Every broker setting.
pub(super) fn table() -> impl Iterator<Item = Definition> + Clone {
    TABLE
        .iter()
        .copied()
        .chain(shared::topic_defaults())
        .chain(shared::THROTTLES)
        .chain(shared::IDLE_TUNING)
        .chain([SELECTOR])
        .chain(TRANSACTION_PROMISES)
}

/// A field's type, made from a value that its row has checked.
trait Typed {
    fn read(value: Option<&str>) -> Self;
}

macro_rules! typed_by_parsing {
    ($($type:ty),*) => {$(
        impl Typed for $type {
            fn read(value: Option<&str>) -> Self {
                value.and_then(|value| value.parse().ok()).expect("checked against the table")
            }
        }
    )*};
}

typed_by_parsing!(bool, i16, i32, u64, usize, String);

impl Typed for Duration {
    fn read(value: Option<&str>) -> Self {
        Self::from_millis(Typed::read(value))
    }
}

impl Typed for IoBackend {
    fn read(value: Option<&str>) -> Self {
        match value {
            Some("io_uring") => Self::Uring,
            Some("plain") => Self::Plain,
            _ => Self::Auto,
        }
    }
}

impl Typed for MigrationPolicy {
    fn read(value: Option<&str>) -> Self {
        match value {
            Some("upgrade") => Self::Upgrade,
            Some("downgrade") => Self::Downgrade,
            Some("disabled") => Self::Disabled,
            _ => Self::Bidirectional,
        }
    }
}

impl Typed for Vec<Assignor> {
    fn read(value: Option<&str>) -> Self {
        let names = value.into_iter().flat_map(|names| names.split(','));
        names.map(|name| Assignor::from_name(name).expect("checked against the table")).collect()
    }
}

impl<T: Typed> Typed for Option<T> {
    fn read(value: Option<&str>) -> Self {
        value.filter(|value| !value.is_empty()).map(|value| T::read(Some(value)))
    }
}
