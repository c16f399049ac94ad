//! Group configs, and the broker settings that limit groups.

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::*;

use super::consumer::Consumer;
use super::member::{Member, new_group};
use crate::support::*;

const GROUP: i8 = 32;
const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SET_ON_GROUP: i8 = 8;
const SESSION: &str = "consumer.session.timeout.ms";
const HEARTBEAT: &str = "consumer.heartbeat.interval.ms";

type Edit = (&'static str, i8, Option<&'static str>);

fn amendment(group: &GroupId, edits: &[Edit]) -> IncrementalAlterConfigsRequest {
    use incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
    let config = |&(name, operation, value): &Edit| {
        AlterableConfig::default()
            .with_name(name.into())
            .with_config_operation(operation)
            .with_value(value.map(Into::into))
    };
    let resource =
        AlterConfigsResource::default().with_resource_type(GROUP).with_resource_name(group.0.clone());
    IncrementalAlterConfigsRequest::default()
        .with_resources(vec![resource.with_configs(edits.iter().map(config).collect())])
}

fn amend(cluster: &Cluster, request: &IncrementalAlterConfigsRequest) -> Option<Code> {
    error(cluster.any().call(1, request).responses[0].error_code)
}

/// Waits until these are all the configs set on the group. Kafka's brokers learn of a change a little later.
#[track_caller]
fn await_configs(cluster: &Cluster, group: &GroupId, expected: &[(&str, &str)]) {
    let resource =
        DescribeConfigsResource::default().with_resource_type(GROUP).with_resource_name(group.0.clone());
    let request =
        DescribeConfigsRequest::default().with_resources(vec![resource.with_configuration_keys(None)]);
    eventually("the configs are described", || {
        let configs = cluster.any().call(4, &request).results.remove(0).configs;
        assert!(configs.iter().any(|config| &*config.name == SESSION));
        let set = configs.iter().filter(|config| config.config_source == SET_ON_GROUP);
        let mut set: Vec<_> = set.map(|config| (&*config.name, config.value.as_deref().unwrap())).collect();
        set.sort_unstable();
        (set == expected).then_some(())
    });
}

#[test]
fn configs_are_set_listed_replaced_and_deleted_at_every_version() {
    use alter_configs_request::{AlterConfigsResource, AlterableConfig};
    let cluster = Cluster::shared();
    for version in 0..=2 {
        let group = new_group();
        let both = amendment(&group, &[(SESSION, SET, Some("50000")), (HEARTBEAT, SET, Some("6000"))]);
        assert_eq!(error(cluster.any().call(version.min(1), &both).responses[0].error_code), None);
        await_configs(&cluster, &group, &[(HEARTBEAT, "6000"), (SESSION, "50000")]);
        let list = ListConfigResourcesRequest::default().with_resource_types(vec![GROUP]);
        let is_listed =
            || cluster.any().call(1, &list).config_resources.iter().any(|it| it.resource_name == group.0);
        assert!(is_listed());

        let config = AlterableConfig::default().with_name(SESSION.into()).with_value(Some("55000".into()));
        let resource =
            AlterConfigsResource::default().with_resource_type(GROUP).with_resource_name(group.0.clone());
        let replace =
            AlterConfigsRequest::default().with_resources(vec![resource.with_configs(vec![config])]);
        assert_eq!(error(cluster.any().call(version, &replace).responses[0].error_code), None);
        await_configs(&cluster, &group, &[(SESSION, "55000")]);

        assert_eq!(amend(&cluster, &amendment(&group, &[(SESSION, DELETE, None)])), None);
        await_configs(&cluster, &group, &[]);
        assert!(!is_listed());
    }
    assert_eq!(cluster.any().call(0, &ListConfigResourcesRequest::default()).config_resources, []);
    let unknown = ListConfigResourcesRequest::default().with_resource_types(vec![99]);
    assert_eq!(error(cluster.any().call(1, &unknown).error_code), Some(Code::UnsupportedVersion));
}

#[test]
fn bad_configs_are_refused_and_change_nothing() {
    let (cluster, group) = (Cluster::shared(), new_group());
    let good = (SESSION, SET, Some("50000"));
    let cases = [
        (("no.such.config", SET, Some("1")), Code::InvalidConfig),
        ((HEARTBEAT, SET, Some("soon")), Code::InvalidConfig),
        ((HEARTBEAT, SET, Some("1")), Code::InvalidConfig),
        ((HEARTBEAT, SET, Some("15001")), Code::InvalidConfig),
        ((HEARTBEAT, APPEND, Some("6000")), Code::InvalidConfig),
        ((HEARTBEAT, SET, None), Code::InvalidRequest),
        (good, Code::InvalidRequest),
    ];
    for (bad, expected) in cases {
        assert_eq!(amend(&cluster, &amendment(&group, &[good, bad])), Some(expected), "{bad:?}");
    }
    assert_eq!(amend(&cluster, &amendment(&GroupId("".into()), &[good])), Some(Code::InvalidRequest));
    assert_eq!(amend(&cluster, &amendment(&group, &[good]).with_validate_only(true)), None);
    assert_eq!(amend(&cluster, &amendment(&group, &[(HEARTBEAT, SET, Some("7000"))])), None);
    await_configs(&cluster, &group, &[(HEARTBEAT, "7000")]);
}

#[test]
fn running_member_is_told_its_groups_heartbeat_interval() {
    let cluster = Cluster::shared();
    let mut a = Consumer::alone(&cluster, 1);
    assert_eq!(amend(&cluster, &amendment(&a.member.group, &[(HEARTBEAT, SET, Some("7000"))])), None);
    eventually("the interval has changed", || {
        (a.member.client.call(1, &a.request()).heartbeat_interval_ms == 7000).then_some(())
    });
}

/// A foreign cluster must have been started with the same settings.
#[test]
fn full_group_refuses_a_newcomer_and_changes_nothing() {
    let cluster = Cluster::foreign_or_start(1, &["group.max.size=3", "group.consumer.max.size=3"]);
    let mut a = Consumer::alone(&cluster, 1);
    (0..2).for_each(|_| a.peer(&cluster).join());
    let (before, mut extra) = (a.describe(), a.peer(&cluster));
    assert_eq!(extra.send(&extra.join_request()), Some(Code::GroupMaxSizeReached));
    let mut extra = a.member.peer(&cluster);
    assert_eq!(
        error(extra.client.call(3, &extra.join_request()).error_code),
        Some(Code::GroupMaxSizeReached)
    );
    assert_eq!(a.describe(), before);

    let mut leader = Member::alone(&cluster);
    let mut others = [leader.peer(&cluster), leader.peer(&cluster)];
    others.iter_mut().for_each(Member::start_join);
    eventually("both have joined", || (leader.describe(5).members.len() == 3).then_some(()));
    leader.join();
    leader.sync(&[]);
    let mut extra = leader.peer(&cluster);
    assert_eq!(
        error(extra.client.call(9, &extra.join_request()).error_code),
        Some(Code::GroupMaxSizeReached)
    );
    assert_eq!((leader.heartbeat(), leader.describe(5).members.len()), (None, 3));
}

mod own {
    use super::*;

    #[test]
    fn groups_session_timeout_survives_a_restart_and_removes_a_silent_member() {
        let (mut cluster, group) =
            (Cluster::start(1, &["group.consumer.min.session.timeout.ms=1"]), new_group());
        assert_eq!(amend(&cluster, &amendment(&group, &[(SESSION, SET, Some("300"))])), None);
        cluster.kill(1);
        cluster.restart(&[1]);
        await_configs(&cluster, &group, &[(SESSION, "300")]);
        let mut a = Consumer::new(Member::new(&cluster, &group, &cluster.create_topic(1, &[])));
        a.join();
        eventually("the member is gone", || a.describe().members.is_empty().then_some(()));
    }

    #[test]
    fn migration_policy_can_forbid_an_upgrade() {
        let cluster = Cluster::start(1, &["group.consumer.migration.policy=disabled"]);
        let mut old = Member::new(&cluster, &new_group(), &cluster.create_topic(1, &[]));
        old.join();
        old.sync(&[]);
        let mut new = Consumer::new(old.peer(&cluster));
        assert_eq!((new.send(&new.join_request()), old.heartbeat()), (Some(Code::GroupIdNotFound), None));
    }
}
