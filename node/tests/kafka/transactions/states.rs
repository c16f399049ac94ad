//! Beginning, ending and fencing, and the error for each request in the wrong state.

use kafka_protocol::messages::AddPartitionsToTxnRequest;
use kafka_protocol::messages::add_partitions_to_txn_request::{
    AddPartitionsToTxnTopic, AddPartitionsToTxnTransaction,
};
use loglane_records::{Batch, Outcome};

use super::{Protocol, Transactor};
use crate::api_versions;
use crate::groups::member::new_group;
use crate::support::*;

const LONG_MS: i32 = 600_000;

/// The outcomes of the markers in partition 0.
pub fn markers(cluster: &Cluster, topic: &Topic) -> Vec<Outcome> {
    let stored = eventually("the leader answers", || {
        let mut answer = cluster.leader(topic, 0).call(12, &fetch_from(topic, 0, 0));
        Some(answer.responses.remove(0).partitions.remove(0)).filter(|it| it.error_code == 0)?.records
    });
    let (mut rest, mut outcomes) = (&stored[..], Vec::new());
    while let Ok(batch) = Batch::parse(rest) {
        outcomes.extend(batch.marker().map(|it| it.outcome));
        rest = &rest[batch.bytes().len()..];
    }
    outcomes
}

#[test]
fn clients_are_told_to_give_each_transaction_its_own_epoch() {
    let answer = Cluster::shared().any().call(4, &api_versions::request());
    let feature = answer.finalized_features.iter().find(|it| &*it.name == "transaction.version");
    assert_eq!(feature.map(|it| it.max_version_level), Some(2));
    assert!(answer.finalized_features_epoch >= 0);
}

#[test]
fn every_version_commits_and_aborts() {
    let cluster = Cluster::shared();
    let (topic, mut producer) = (cluster.create_topic(1, &[]), Transactor::start(&cluster, Protocol::Old));
    for version in 0..=5 {
        let (before, commit) = (producer.epoch, version % 2 == 0);
        assert_eq!(producer.init(&cluster, version, LONG_MS), None);
        assert!(producer.epoch > before);
        let epoch = producer.epoch;
        assert_eq!(producer.add_at(&cluster, version.min(3), &topic, &[0]), [None]);
        producer.send(&cluster, &topic, 0, &[b"v"]);
        assert_eq!(producer.end_at(&cluster, version, commit), None);
        assert_eq!(producer.epoch, epoch + i16::from(version == 5));
    }
    producer.await_state(&cluster, "CompleteAbort");
    assert_eq!(markers(&cluster, &topic), [Outcome::Commit, Outcome::Abort].repeat(3));
}

#[test]
fn ended_transaction_can_only_be_ended_the_same_way_again() {
    let cluster = Cluster::shared();
    for (protocol, commit) in
        [Protocol::Old, Protocol::New].into_iter().flat_map(|it| [(it, true), (it, false)])
    {
        let (topic, mut producer) = (cluster.create_topic(1, &[]), Transactor::start(&cluster, protocol));
        assert_eq!(producer.end(&cluster, true), Some(Code::InvalidTxnState));
        producer.send(&cluster, &topic, 0, &[b"v"]);
        let mut retry = producer.clone();
        if commit {
            producer.commit(&cluster)
        } else {
            producer.abort(&cluster)
        }

        assert_eq!(retry.end(&cluster, !commit), Some(Code::InvalidTxnState));
        assert_eq!((retry.end(&cluster, commit), retry.epoch), (None, producer.epoch));
        assert_eq!(markers(&cluster, &topic).len(), 1);
    }
}

#[test]
fn only_the_new_protocol_aborts_an_empty_transaction() {
    let cluster = Cluster::shared();
    assert_eq!(Transactor::start(&cluster, Protocol::Old).end(&cluster, false), Some(Code::InvalidTxnState));
    let mut producer = Transactor::start(&cluster, Protocol::New);
    let epoch = producer.epoch;
    producer.abort(&cluster);
    producer.abort(&cluster);
    assert_eq!((producer.epoch, producer.end(&cluster, true)), (epoch + 2, Some(Code::InvalidTxnState)));
}

#[test]
fn delayed_request_does_not_land_in_the_next_transaction() {
    let cluster = Cluster::shared();
    let (topic, mut producer) = (cluster.create_topic(2, &[]), Transactor::start(&cluster, Protocol::New));
    producer.send(&cluster, &topic, 0, &[b"v"]);
    let mut delayed = producer.clone();
    assert_eq!(producer.end(&cluster, true), None);
    producer.send(&cluster, &topic, 0, &[b"v"]);

    assert_eq!(delayed.end(&cluster, true), Some(Code::ProducerFenced));
    let records = delayed.batch(&topic, 1, &[b"late"]);
    assert_eq!(
        error(delayed.produce(&cluster, &topic, 1, records).error_code),
        Some(Code::InvalidProducerEpoch)
    );
    producer.abort(&cluster);
    assert_eq!(markers(&cluster, &topic), [Outcome::Commit, Outcome::Abort]);
}

#[test]
fn fenced_producer_gets_the_code_that_its_version_knows() {
    let cluster = Cluster::shared();
    let (topic, mut old) = (cluster.create_topic(1, &[]), Transactor::start(&cluster, Protocol::Old));
    old.send(&cluster, &topic, 0, &[b"v"]);
    let new = Transactor::start_as(&cluster, Protocol::New, &old.id, LONG_MS);
    assert!(new.producer == old.producer && new.epoch > old.epoch);
    assert_eq!(markers(&cluster, &topic), [Outcome::Abort]);

    let code = |knows: bool| Some(if knows { Code::ProducerFenced } else { Code::InvalidProducerEpoch });
    for version in 0..=3 {
        assert_eq!(old.add_at(&cluster, version, &topic, &[0]), [code(version >= 2)]);
        assert_eq!(old.add_group(&cluster, version, &new_group()), code(version >= 2));
    }
    for version in 0..=5 {
        assert_eq!(old.end_at(&cluster, version, true), code(version >= 2));
    }
    for version in 3..=5 {
        assert_eq!(old.init(&cluster, version, LONG_MS), code(version >= 4));
    }
    assert_eq!(&*new.describe(&cluster).transaction_state, "Empty");
}

#[test]
fn producer_recovers_by_a_new_epoch_and_may_ask_for_it_twice() {
    let cluster = Cluster::shared();
    let (topic, mut producer) = (cluster.create_topic(1, &[]), Transactor::start(&cluster, Protocol::Old));
    producer.send(&cluster, &topic, 0, &[b"v"]);
    let (mut retry, epoch) = (producer.clone(), producer.epoch);
    assert_eq!((producer.init(&cluster, 4, LONG_MS), producer.epoch), (None, epoch + 1));
    assert_eq!((retry.init(&cluster, 4, LONG_MS), retry.epoch), (None, epoch + 1));
    assert_eq!(markers(&cluster, &topic), [Outcome::Abort]);
}

#[test]
fn transaction_that_times_out_is_aborted_and_its_producer_can_go_on() {
    let cluster = Cluster::shared();
    let topic = cluster.create_topic(1, &[]);
    let start = |protocol| {
        let producer = Transactor::start_as(&cluster, protocol, &unique("slow"), 1);
        // If this has to be sent again, it finds the transaction aborted already.
        assert!(matches!(producer.add(&cluster, &topic, 0), None | Some(Code::ProducerFenced)));
        producer
    };
    let (mut old, mut new) = (start(Protocol::Old), start(Protocol::New));
    [&old, &new].iter().for_each(|it| it.await_state(&cluster, "CompleteAbort"));
    assert_eq!(markers(&cluster, &topic), [Outcome::Abort; 2]);

    assert_eq!(old.end(&cluster, true), Some(Code::ProducerFenced));
    assert_eq!(old.init(&cluster, 4, LONG_MS), None);
    assert_eq!(new.end(&cluster, true), Some(Code::InvalidTxnState));
    assert_eq!(new.end(&cluster, false), None);
}

#[test]
fn bad_timeout_partition_or_producer_id_changes_nothing() {
    let cluster = Cluster::shared();
    let (topic, mut producer) = (cluster.create_topic(1, &[]), Transactor::start(&cluster, Protocol::Old));
    for timeout_ms in [-1, 0, 900_001] {
        assert_eq!(producer.init(&cluster, 4, timeout_ms), Some(Code::InvalidTransactionTimeout));
    }
    let expected = [Some(Code::OperationNotAttempted), Some(Code::UnknownTopicOrPartition)];
    eventually("the coordinator knows the topic", || {
        (producer.add_at(&cluster, 3, &topic, &[0, 1]) == expected).then_some(())
    });
    let internal = Topic { name: topic_name("__transaction_state"), ..topic.clone() };
    assert_eq!(producer.add(&cluster, &internal, 0), Some(Code::TopicAuthorizationFailed));

    let mut stranger = producer.clone();
    stranger.producer += 1;
    assert_eq!(stranger.add(&cluster, &topic, 0), Some(Code::InvalidProducerIdMapping));
    assert_eq!(stranger.end(&cluster, false), Some(Code::InvalidProducerIdMapping));
    assert_eq!(stranger.init(&cluster, 4, LONG_MS), Some(Code::ProducerFenced));
    let described = producer.describe(&cluster);
    assert_eq!((&*described.transaction_state, described.producer_epoch), ("Empty", producer.epoch));
}

#[test]
fn brokers_versions_add_and_verify() {
    let cluster = Cluster::shared();
    let topic = cluster.create_topic(2, &[]);
    for version in [4, 5] {
        let producer = Transactor::start(&cluster, Protocol::Old);
        assert_eq!(producer.add(&cluster, &topic, 0), None);
        let ask = |partition, verify_only| {
            let topic = AddPartitionsToTxnTopic::default()
                .with_name(topic.name.clone())
                .with_partitions(vec![partition]);
            let transaction = AddPartitionsToTxnTransaction::default()
                .with_transactional_id(producer.wire_id())
                .with_producer_id(producer.producer.into())
                .with_producer_epoch(producer.epoch)
                .with_verify_only(verify_only)
                .with_topics(vec![topic]);
            let request = AddPartitionsToTxnRequest::default().with_transactions(vec![transaction]);
            let code_of = |it: &kafka_protocol::messages::AddPartitionsToTxnResponse| {
                it.results_by_transaction[0].topic_results[0].results_by_partition[0].partition_error_code
            };
            error(code_of(&producer.ask(&cluster, (version, &request), code_of)))
        };
        assert_eq!([ask(0, true), ask(1, true)], [None, Some(Code::TransactionAbortable)]);
        assert_eq!([ask(1, false), ask(1, true)], [None, None]);
    }
}
