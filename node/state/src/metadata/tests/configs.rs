//! Configs and settings that change while the cluster runs.

use std::time::Duration;

use super::*;
use crate::TopicConfig;
use crate::config::Operation::{Append, Delete, Set, Subtract};
use crate::config::{Edit, Operation};

const HOUR: Duration = Duration::from_hours(1);
const RATE: &str = "follower.replication.throttled.rate";

type Edits<'a> = &'a [(&'a str, Operation, &'a str)];

fn edits(edits: Edits<'_>) -> Vec<Edit> {
    edits.iter().map(|&(name, operation, value)| Edit::new(name, operation, value)).collect()
}

fn alter(topic: &str, changes: Edits<'_>) -> Action {
    Action::AlterTopic(TopicChange { topic: topic.into(), edits: edits(changes), replace: false })
}

fn replace(topic: &str, changes: Edits<'_>) -> Action {
    Action::AlterTopic(TopicChange { topic: topic.into(), edits: edits(changes), replace: true })
}

fn set(node: Option<i32>, changes: Edits<'_>) -> Action {
    Action::AlterSettings(SettingsChange { node, edits: edits(changes), replace: false })
}

fn with_topic() -> Cluster {
    let mut cluster = Cluster::of(2);
    cluster.ask(create("t", 1, 1)).unwrap();
    cluster.ask(Action::EnsureOffsetsTopic(())).unwrap();
    cluster
}

impl Cluster {
    fn config_after(&mut self, action: Action) -> TopicConfig {
        self.ask(action).unwrap();
        self.elect();
        let [config, restored] =
            [&self.replica, &self.leader].map(|it| it.topic("t").unwrap().config.clone());
        assert_eq!(config, restored);
        config
    }
}

#[test]
fn configs_are_set_appended_subtracted_deleted_and_replaced() {
    let mut cluster = with_topic();
    let mut after = |action| {
        let config = cluster.config_after(action);
        (config.retention.time, config.compaction.is_some())
    };
    assert_eq!(after(alter("t", &[("cleanup.policy", Append, " Compact ")])), (Some(168 * HOUR), true));
    assert_eq!(after(alter("t", &[("retention.ms", Set, "3600000")])), (Some(HOUR), true));
    assert_eq!(after(alter("t", &[("cleanup.policy", Subtract, "delete")])), (None, true));
    assert_eq!(after(alter("t", &[("cleanup.policy", Subtract, "compact")])), (None, false));
    assert_eq!(after(alter("t", &[("cleanup.policy", Delete, "")])), (Some(HOUR), false));
    assert_eq!(after(replace("t", &[("segment.ms", Set, "5")])), (Some(168 * HOUR), false));
}

#[test]
fn a_change_with_one_bad_edit_changes_nothing() {
    let mut cluster = with_topic();
    let (good, version) = (("retention.ms", Set, "1"), cluster.replica.version());
    for (action, kind) in [
        (alter("none", &[good]), UnknownTopic),
        (alter("t", &[good, ("retention.mss", Delete, "")]), InvalidConfig),
        (alter("t", &[good, (" retention.ms", Delete, "")]), InvalidRequest),
        (alter("t", &[good, ("segment.ms", Append, "1")]), InvalidConfig),
        (alter("t", &[good, ("cleanup.policy", Append, "shred")]), InvalidConfig),
        (
            alter("t", &[("min.compaction.lag.ms", Set, "2"), ("max.compaction.lag.ms", Set, "1")]),
            InvalidConfig,
        ),
        (alter(OFFSETS_TOPIC, &[("cleanup.policy", Append, "delete")]), InvalidConfig),
        (alter(OFFSETS_TOPIC, &[("flush.messages", Delete, "")]), InvalidConfig),
        (set(Some(9), &[(RATE, Set, "1")]), UnknownNode),
        (set(Some(1), &[(RATE, Set, "0")]), InvalidRequest),
        (set(Some(1), &[("log.retention.ms", Set, "1")]), InvalidRequest),
        (set(None, &[("num.partitions", Set, "2")]), InvalidRequest),
    ] {
        assert_eq!(cluster.ask(action.clone()), Err(kind), "{action:?}");
    }
    assert_eq!(cluster.replica.version(), version);
}

#[test]
fn committed_offsets_never_expire_by_time() {
    let mut cluster = with_topic();
    cluster.ask(set(None, &[("log.retention.ms", Set, "1"), ("log.cleanup.policy", Set, "delete")])).unwrap();
    cluster.ask(replace(OFFSETS_TOPIC, &[("retention.ms", Set, "1")])).unwrap();
    let config = &cluster.replica.topic(OFFSETS_TOPIC).unwrap().config;
    assert_eq!((config.retention.time, config.compaction.is_some()), (None, true));
}

#[test]
fn topic_defaults_change_only_once_every_node_was_started_with_them() {
    let own = Settings::parse([("log.retention.hours", "1")]).unwrap();
    let restart =
        |id| Action::Register(Node { topic_defaults: own.topic_defaults().to_stored(), ..node(id, 1) });
    let mut cluster = with_topic();
    let rows = cluster.replica.rows();
    cluster.replica = Metadata::new(Arc::new(own.clone()));
    cluster.replica.restore(rows).unwrap();

    assert_eq!(cluster.config_after(restart(1)).retention.time, Some(168 * HOUR));
    assert!(cluster.replica.has_other_defaults(cluster.replica.node(NodeId(1)).unwrap()));
    assert_eq!(cluster.config_after(restart(2)).retention.time, Some(HOUR));
    assert_eq!(cluster.config_after(Action::Register(node(3, 1))).retention.time, Some(HOUR));
    assert_eq!(cluster.config_after(set(None, &[("log.retention.ms", Set, "-1")])).retention.time, None);
    assert_eq!(
        cluster.config_after(set(None, &[("log.retention.ms", Delete, "")])).retention.time,
        Some(HOUR)
    );
}

#[test]
fn a_nodes_throttle_wins_over_the_clusters_and_that_over_its_setting() {
    let mut cluster = with_topic();
    let mut rates_after = |action| {
        cluster.ask(action).unwrap();
        [1, 2].map(|node| cluster.replica.settings_of(NodeId(node)).transfer_rate())
    };
    assert_eq!(rates_after(set(Some(1), &[(RATE, Set, "500")])), [500, 100 << 20]);
    assert_eq!(rates_after(set(None, &[(RATE, Set, "300")])), [500, 300]);
    assert_eq!(rates_after(set(Some(1), &[("leader.replication.throttled.rate", Set, "400")])), [400, 300]);
    let clear = [RATE, "leader.replication.throttled.rate", "replica.alter.log.dirs.io.max.bytes.per.second"];
    assert_eq!(rates_after(set(Some(1), &clear.map(|name| (name, Delete, "")))), [300, 300]);
}

#[test]
fn setting_that_an_older_node_could_not_read_waits_for_the_upgrade() {
    let mut cluster = with_topic();
    let tune = || set(Some(1), &[("num.io.threads", Set, "16")]);
    cluster.leader.cluster.format = 1;
    assert!(cluster.ask(tune()).is_err());
    cluster.leader.cluster.format = 2;
    cluster.ask(tune()).unwrap();
}
