//! DescribeTransactions and ListTransactions.

use kafka_protocol::messages::{ListTransactionsRequest, ListTransactionsResponse};

use super::{Protocol, Transactor};
use crate::support::*;

/// What all nodes say together, once none is in the middle of an election.
fn list(
    cluster: &Cluster,
    version: i16,
    request: &ListTransactionsRequest,
    count: usize,
) -> Vec<(String, String)> {
    eventually("every id is listed once", || {
        let answers: Vec<_> =
            cluster.ids().into_iter().map(|id| cluster.client(id).call(version, request)).collect();
        let states = answers.iter().flat_map(|it: &ListTransactionsResponse| &it.transaction_states);
        let mut listed = Vec::from_iter(
            states.map(|it| (it.transactional_id.to_string(), it.transaction_state.to_string())),
        );
        listed.sort();
        (answers.iter().all(|it| it.error_code == 0) && listed.len() == count).then_some(listed)
    })
}

#[test]
fn description_follows_the_transaction() {
    let cluster = Cluster::shared();
    let (topic, mut producer) = (cluster.create_topic(3, &[]), Transactor::start(&cluster, Protocol::New));
    let empty = producer.describe(&cluster);
    assert_eq!((&*empty.transaction_state, empty.transaction_start_time_ms), ("Empty", -1));
    assert_eq!((empty.producer_id.0, empty.transaction_timeout_ms), (producer.producer, 600_000));

    let before = now_ms();
    for partition in [0, 2] {
        producer.send(&cluster, &topic, partition, &[b"v"]);
    }
    let mut open = producer.describe(&cluster);
    open.topics[0].partitions.sort_unstable();
    assert_eq!((&*open.transaction_state, &open.topics[0].topic), ("Ongoing", &topic.name));
    assert_eq!(open.topics[0].partitions, [0, 2]);
    assert!(open.transaction_start_time_ms >= before);

    producer.commit(&cluster);
    let ended = producer.describe(&cluster);
    assert_eq!((ended.producer_epoch, ended.topics.len()), (producer.epoch, 0));
    producer.id.push('?');
    assert_eq!(error(producer.describe(&cluster).error_code), Some(Code::TransactionalIdNotFound));
}

#[test]
fn every_version_lists_with_its_filters() {
    let cluster = Cluster::shared();
    let (topic, stem) = (cluster.create_topic(1, &[]), unique("listed"));
    let start = |name| Transactor::start_as(&cluster, Protocol::New, &format!("{stem}-{name}"), 600_000);
    let (idle, mut busy) = (start("a"), start("b"));
    busy.send(&cluster, &topic, 0, &[b"v"]);
    let both = [(idle.id, "Empty".to_owned()), (busy.id, "Ongoing".to_owned())];

    let ours = ListTransactionsRequest::default()
        .with_producer_id_filters(vec![idle.producer.into(), busy.producer.into()]);
    assert_eq!(list(&cluster, 0, &ours, 2), both);
    let by_state = ours.clone().with_state_filters(vec!["Ongoing".into(), "Busy".into()]);
    assert_eq!(list(&cluster, 0, &by_state, 1), both[1..]);
    let unknown =
        eventually("a node lists", || Some(cluster.any().call(0, &by_state)).filter(|it| it.error_code == 0));
    assert_eq!(Vec::from_iter(unknown.unknown_state_filters.iter().map(|it| it.as_str())), ["Busy"]);
    assert_eq!(list(&cluster, 1, &ours.with_duration_filter(3_600_000), 1), both[..1]);

    let by_pattern = |pattern: String| {
        ListTransactionsRequest::default().with_transactional_id_pattern(Some(pattern.into()))
    };
    assert_eq!(list(&cluster, 2, &by_pattern(format!("{stem}-[b-z]|{stem}")), 1), both[1..]);
    assert_eq!(
        error(cluster.any().call(2, &by_pattern("(".into())).error_code),
        Some(Code::InvalidRegularExpression)
    );
}
