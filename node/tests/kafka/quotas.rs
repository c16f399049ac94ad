//! Client quotas. The clusters are the tests' own, since every test's client has the same id.

use std::time::{Duration, Instant};

use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::{AlterClientQuotasRequest, DescribeClientQuotasRequest};

use crate::support::*;

type Entity = &'static [(&'static str, Option<&'static str>)];

const THIS_CLIENT: Entity = &[("client-id", Some("test"))];

fn change(entity: Entity, key: &'static str, value: Option<f64>) -> AlterClientQuotasRequest {
    let parts = entity.iter().map(|&(kind, name)| {
        EntityData::default().with_entity_type(kind.into()).with_entity_name(name.map(Into::into))
    });
    let op =
        OpData::default().with_key(key.into()).with_value(value.unwrap_or(0.0)).with_remove(value.is_none());
    let entry = EntryData::default().with_entity(parts.collect()).with_ops(vec![op]);
    AlterClientQuotasRequest::default().with_entries(vec![entry])
}

fn alter(cluster: &Cluster, request: &AlterClientQuotasRequest) -> Option<Code> {
    error(cluster.any().call(1, request).entries[0].error_code)
}

/// The rates of the quotas that pass a filter of entity types, match types and names.
fn rates(cluster: &Cluster, filter: &[(&'static str, i8, Option<&'static str>)], strict: bool) -> Vec<u32> {
    let components = filter.iter().map(|&(kind, how, name)| {
        ComponentData::default()
            .with_entity_type(kind.into())
            .with_match_type(how)
            .with_match(name.map(Into::into))
    });
    let request =
        DescribeClientQuotasRequest::default().with_components(components.collect()).with_strict(strict);
    let entries = cluster.any().call(1, &request).entries.unwrap();
    let mut rates: Vec<_> =
        entries.iter().flat_map(|entry| &entry.values).map(|rate| rate.value as u32).collect();
    rates.sort_unstable();
    rates
}

mod own {
    use super::*;

    #[test]
    fn quotas_are_found_by_filter_and_outlive_a_restart() {
        let mut cluster = Cluster::start(1, &[]);
        let entities: [Entity; 4] = [
            &[("user", Some("ann"))],
            &[("user", None)],
            &[("user", Some("ann")), ("client-id", None)],
            &[("client-id", Some("app"))],
        ];
        for (rate, entity) in (1..).zip(entities) {
            assert_eq!(alter(&cluster, &change(entity, "producer_byte_rate", Some(f64::from(rate)))), None);
        }
        let trial = change(THIS_CLIENT, "consumer_byte_rate", Some(9.0)).with_validate_only(true);
        assert_eq!(alter(&cluster, &trial), None);
        for refused in [
            change(THIS_CLIENT, "request_percentage", Some(9.0)),
            change(&[("ip", None)], "connection_creation_rate", Some(9.0)),
            change(&[("user", Some(""))], "producer_byte_rate", Some(9.0)),
        ] {
            assert_eq!(alter(&cluster, &refused), Some(Code::InvalidRequest));
        }

        cluster.kill(1);
        cluster.restart(&[1]);
        assert_eq!(rates(&cluster, &[], false), [1, 2, 3, 4]);
        assert_eq!(rates(&cluster, &[("user", 0, Some("ann"))], false), [1, 3]);
        assert_eq!(rates(&cluster, &[("user", 1, None)], false), [2]);
        assert_eq!(rates(&cluster, &[("user", 2, None)], true), [1, 2]);
        assert!(rates(&cluster, &[("ip", 2, None)], false).is_empty());
        assert_eq!(alter(&cluster, &change(entities[0], "producer_byte_rate", None)), None);
        assert_eq!(rates(&cluster, &[], false), [2, 3, 4]);
    }

    #[test]
    fn a_producer_over_its_quota_is_told_to_wait_and_not_heard_until_then() {
        let cluster = Cluster::start(1, &[]);
        let (topic, mut client) = (cluster.create_topic(1, &[]), cluster.any());
        let large = produce(&topic, -1, [(0, batch(&[&[0; 200_000]]))]);
        assert_eq!(client.call(9, &large).throttle_time_ms, 0);

        assert_eq!(alter(&cluster, &change(THIS_CLIENT, "producer_byte_rate", Some(100_000.0))), None);
        let sent = Instant::now();
        let answer = client.call(9, &large);
        assert_eq!(error(answer.responses[0].partition_responses[0].error_code), None);
        assert_eq!(answer.throttle_time_ms, 1000);
        client.describe(&topic.name);
        assert!(sent.elapsed() >= Duration::from_millis(999));
    }

    #[test]
    fn consumers_that_share_a_spent_quota_get_empty_answers_until_it_is_lifted() {
        let cluster = Cluster::start(1, &[]);
        let topic = cluster.create_topic(1, &[]);
        let records = batch(&[&[0; 200_000]]);
        for _ in 0..2 {
            cluster.append(&topic, 0, records.clone());
        }
        assert_eq!(alter(&cluster, &change(&[("client-id", None)], "consumer_byte_rate", Some(100.0))), None);
        let fetch = || cluster.any().call(12, &fetch_from(&topic, 0, 0).with_session_epoch(0));

        let first = fetch();
        assert_eq!(first.responses[0].partitions[0].records.as_ref().unwrap().len(), records.len());
        assert!(first.throttle_time_ms > 1_000_000);
        let second = fetch();
        assert!(
            second.responses.is_empty() && second.throttle_time_ms > 0 && second.session_id == 0,
            "{second:?}"
        );

        assert_eq!(alter(&cluster, &change(&[("client-id", None)], "consumer_byte_rate", None)), None);
        assert_eq!(fetch().responses[0].partitions[0].records.as_ref().unwrap().len(), 2 * records.len());
    }
}
