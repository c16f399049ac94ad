use std::time::Duration;

use super::*;

fn refusal(name: &str, value: &str) -> String {
    Overrides::parse([(name, value)]).unwrap_err().to_string()
}

fn config(topic: &[(&str, &str)], broker: &[(&str, &str)]) -> TopicConfig {
    let settings = Settings::parse(broker.iter().copied()).unwrap();
    TopicConfig::new(&Overrides::parse(topic.iter().copied()).unwrap(), &settings)
}

fn as_pairs(described: &[Described]) -> impl Iterator<Item = (&str, &str)> {
    described.iter().filter_map(|row| Some((row.name, row.value.as_deref()?)))
}

/// Mirroring tools copy a topic by setting everything that they were told about it.
#[test]
fn whatever_is_described_can_be_set_and_means_the_same() {
    let settings = Settings::default();
    let copied = Settings::parse(as_pairs(&settings.describe(3))).unwrap();
    assert!(as_pairs(&copied.describe(3)).eq(as_pairs(&settings.describe(3))));

    for pairs in [&[][..], &[("flush.ms", "10")], &[("flush.messages", "10")]] {
        let original = Overrides::parse(pairs.iter().copied()).unwrap();
        let copy = Overrides::parse(as_pairs(&original.describe(&settings))).unwrap();
        assert_eq!(TopicConfig::new(&copy, &settings), TopicConfig::new(&original, &settings));
    }
}

#[test]
fn case_and_stray_spaces_do_not_matter_and_the_last_value_wins() {
    let settings = Settings::parse([
        ("num.partitions", "2"),
        (" num.partitions ", " 4\t"),
        ("auto.create.topics.enable", "FALSE"),
        ("io.backend", "Plain "),
        ("broker.rack", " "),
    ])
    .unwrap();
    assert_eq!((settings.num_partitions, settings.auto_create_topics), (4, false));
    assert_eq!((settings.io_backend, settings.rack), (IoBackend::Plain, None));
    assert_eq!(
        Overrides::parse([("cleanup.policy", " Delete, delete")]),
        Overrides::parse([("cleanup.policy", "delete")])
    );
}

#[test]
fn an_unknown_name_gets_the_nearest() {
    for (typed, meant) in [
        ("num.partitons", Some("num.partitions")),
        ("NUM_PARTITIONS", Some("num.partitions")),
        ("max.message.bytes", Some("message.max.bytes")),
        ("zookeeper.connect", None),
    ] {
        let error = Settings::parse([(typed, "1")]).unwrap_err();
        assert_eq!(error, ConfigError::Unknown { name: format!("{typed:?}"), nearest: meant });
    }
}

#[test]
fn refusals_say_why() {
    insta::assert_snapshot!([
        refusal("cleanup.policy", "delete,shred"),
        refusal("remote.storage.enable", "TRUE"),
        refusal("leader.replication.throttled.replicas", "0:1,2"),
        refusal("max.message.bytes", "33554433"),
        refusal("min.cleanable.dirty.ratio", "NaN"),
        refusal("segment.ms\n!", "1"),
    ].join("\n"), @r#"
    cleanup.policy must be a list of compact, delete, not "delete,shred"
    remote.storage.enable cannot be "true": Loglane has no tiered storage
    leader.replication.throttled.replicas must be * or a list of PARTITION:NODE of at most 32767 bytes, not "0:1,2"
    max.message.bytes must be a whole number from 0 to 33554432, not "33554433"
    min.cleanable.dirty.ratio must be a number from 0 to 1, not "NaN"
    unknown setting "segment.ms\n!"; did you mean segment.ms?
    "#);
    assert!(refusal(&"é".repeat(30_000), "1").len() < 1000);
    assert!(Settings::parse([("group.max.session.timeout.ms", "10")]).is_err());
}

#[test]
fn a_topics_value_wins_over_the_brokers_and_that_over_the_default() {
    let settings = Settings::parse([("message.max.bytes", "2000")]).unwrap();
    let described = Overrides::parse([("max.message.bytes", "1000")]).unwrap().describe(&settings);
    let row = described.iter().find(|row| row.name == "max.message.bytes").unwrap();
    assert_eq!((row.value.as_deref(), row.source), (Some("1000"), Source::Topic));
    let levels: Vec<_> =
        row.synonyms.iter().map(|level| (level.name, level.value.as_str(), level.source)).collect();
    assert_eq!(
        levels,
        [
            ("max.message.bytes", "1000", Source::Topic),
            ("message.max.bytes", "2000", Source::Broker),
            ("message.max.bytes", "1048588", Source::Default),
        ]
    );
    assert_eq!(config(&[], &[("message.max.bytes", "2000")]).max_message_bytes, 2000);
}

#[test]
fn the_finest_unit_of_retention_wins() {
    let seconds = |broker: &[(&str, &str)]| config(&[], broker).retention.time.map(|time| time.as_secs());
    let (hours, minutes) = (("log.retention.hours", "2"), ("log.retention.minutes", "3"));
    assert_eq!(seconds(&[]), Some(7 * 24 * 3600));
    assert_eq!(seconds(&[hours]), Some(7200));
    assert_eq!(seconds(&[minutes, hours]), Some(180));
    assert_eq!(seconds(&[("log.retention.ms", "4000"), minutes]), Some(4));
    assert_eq!(seconds(&[("log.retention.hours", "-1")]), None);
}

#[test]
fn assignors_keep_their_order() {
    let names = |list| {
        let settings = Settings::parse([("group.consumer.assignors", list)]).ok()?;
        Some(settings.group_consumer_assignors.iter().map(|assignor| assignor.name()).collect::<Vec<_>>())
    };
    assert_eq!(names("roundrobin, Uniform,range"), Some(vec!["roundrobin", "uniform", "range"]));
    assert_eq!(["", "range,range", "sticky"].map(names), [None, None, None]);
}

#[test]
fn a_session_outlasts_its_heartbeat_interval_and_both_keep_to_their_bounds() {
    let (short, floor) = ("group.consumer.session.timeout.ms", "group.consumer.min.session.timeout.ms");
    assert_eq!(Settings::parse([(short, "6000")]).unwrap_err(), ConfigError::Inverted(floor, short));
    assert!(Settings::parse([(short, "6000"), (floor, "1")]).is_ok());
    assert_eq!(
        Settings::parse([(short, "100"), (floor, "1")]).unwrap_err(),
        ConfigError::NotBelow("group.consumer.heartbeat.interval.ms", short)
    );
}

#[test]
fn flush_is_asynchronous_only_when_asked_for() {
    let flush = |topic, broker| config(topic, broker).flush.map(|flush| (flush.messages, flush.interval));
    let (any, ms) = (i64::MAX as u64, Duration::from_millis);
    assert_eq!(flush(&[], &[]), None);
    assert_eq!(flush(&[("flush.ms", "0")], &[]), None);
    assert_eq!(flush(&[("flush.ms", "5")], &[]), Some((any, ms(5))));
    assert_eq!(flush(&[("flush.messages", "9")], &[]), Some((9, ms(any))));
    assert_eq!(flush(&[("flush.messages", "9")], &[("log.flush.interval.ms", "5")]), Some((9, ms(5))));
    assert_eq!(flush(&[("flush.messages", "1")], &[("log.flush.interval.ms", "5")]), None);
}

#[test]
fn timestamps_are_bounded_unless_the_broker_stamps_them() {
    let bounded = config(&[("message.timestamp.before.max.ms", "10")], &[]).limits(1000);
    assert_eq!((bounded.timestamps, bounded.append_time), (990..=3_601_000, None));
    let stamped = config(&[("message.timestamp.type", "logappendtime")], &[]).limits(1000);
    assert_eq!((stamped.timestamps, stamped.append_time), (i64::MIN..=i64::MAX, Some(1000)));
}
