//! InitProducerId and the sequences of idempotent producers.

use std::collections::HashSet;

use bytes::Bytes;
use kafka_protocol::messages::{InitProducerIdRequest, TransactionalId};
use loglane_records::{BatchBuilder, ProducerEpoch, ProducerId};

use crate::support::*;

fn init() -> InitProducerIdRequest {
    InitProducerIdRequest::default().with_transactional_id(None).with_transaction_timeout_ms(TIMEOUT_MS)
}

fn new_producer_at(client: &mut Client, version: i16) -> i64 {
    let response = eventually("an id is given", || {
        let response = client.call(version, &init());
        (error(response.error_code) != Some(Code::CoordinatorLoadInProgress)).then_some(response)
    });
    assert_eq!((error(response.error_code), response.producer_epoch), (None, 0));
    response.producer_id.0
}

fn new_producer(cluster: &Cluster) -> i64 {
    new_producer_at(&mut cluster.any(), 4)
}

/// A batch of two records.
fn sequenced(producer: i64, epoch: i16, sequence: i32) -> Bytes {
    let mut builder = BatchBuilder::new();
    builder.producer(ProducerId(producer), ProducerEpoch(epoch), sequence);
    builder.push(now_ms(), None, Some(b"a")).push(now_ms(), None, Some(b"b"));
    builder.finish().into_bytes()
}

/// The base offset of a write to partition 0, or its error.
#[track_caller]
fn write(client: &mut Client, topic: &Topic, records: Bytes) -> Result<i64, Code> {
    let answer = client.produce(topic, 0, records);
    assert_eq!(answer.error_code != 0, answer.base_offset == -1);
    error(answer.error_code).map_or(Ok(answer.base_offset), Err)
}

#[test]
fn every_version_on_every_node_gives_a_new_id() {
    let cluster = Cluster::shared();
    let mut ids = HashSet::new();
    for (node, version) in
        cluster.ids().into_iter().flat_map(|node| (0..=5).map(move |version| (node, version)))
    {
        let id = new_producer_at(&mut cluster.client(node), version);
        assert!(id >= 0 && ids.insert(id));
    }
}

#[test]
fn producer_that_names_its_old_id_gets_a_new_one() {
    let cluster = Cluster::shared();
    let old = new_producer(&cluster);
    let mut client = cluster.any();
    let response = client.call(4, &init().with_producer_id(old.into()).with_producer_epoch(0));
    assert_eq!((error(response.error_code), response.producer_epoch), (None, 0));
    assert_ne!(response.producer_id.0, old);

    let empty_id = Some(TransactionalId::default());
    for request in [init().with_producer_id(old.into()), init().with_transactional_id(empty_id)] {
        assert_eq!(error(client.call(4, &request).error_code), Some(Code::InvalidRequest));
    }
}

#[test]
fn retry_of_any_of_the_last_five_batches_returns_its_offset() {
    let cluster = Cluster::shared();
    let (topic, producer) = (cluster.create_topic(1, &[]), new_producer(&cluster));
    let mut client = cluster.leader(&topic, 0);
    for sequence in (0..12).step_by(2).chain((2..12).step_by(2)) {
        assert_eq!(write(&mut client, &topic, sequenced(producer, 0, sequence)), Ok(sequence.into()));
    }
    assert_eq!(write(&mut client, &topic, sequenced(producer, 0, 0)), Err(Code::OutOfOrderSequenceNumber));
    assert_eq!(write(&mut client, &topic, sequenced(producer, 0, 13)), Err(Code::OutOfOrderSequenceNumber));
    assert_eq!(client.end(&topic, 0), 12);
}

#[test]
fn retry_of_a_batch_in_flight_returns_its_offset() {
    let cluster = Cluster::shared();
    let (topic, producer) = (cluster.create_topic(1, &[]), new_producer(&cluster));
    let mut client = cluster.leader(&topic, 0);
    let sequences = [0, 2, 0, 4, 2, 4];
    let frames = sequences
        .map(|sequence| client.prepare(12, &produce(&topic, -1, [(0, sequenced(producer, 0, sequence))])));
    client.write(&frames.concat());
    assert_eq!(sequences.map(|_| client.produced().base_offset), sequences.map(i64::from));
    assert_eq!(client.end(&topic, 0), 6);
}

#[test]
fn first_sequence_is_free_and_sequences_wrap() {
    let cluster = Cluster::shared();
    let (topic, producer) = (cluster.create_topic(1, &[]), new_producer(&cluster));
    let mut client = cluster.leader(&topic, 0);
    assert_eq!(write(&mut client, &topic, batch(&[b"a", b"b"])), Ok(0));
    assert_eq!(write(&mut client, &topic, sequenced(producer, 0, i32::MAX - 1)), Ok(2));
    assert_eq!(write(&mut client, &topic, sequenced(producer, 0, 0)), Ok(4));
}

#[test]
fn client_may_bump_its_epoch_which_fences_the_old_one() {
    let cluster = Cluster::shared();
    let (topic, producer) = (cluster.create_topic(1, &[]), new_producer(&cluster));
    let mut client = cluster.leader(&topic, 0);
    assert_eq!(write(&mut client, &topic, sequenced(producer, 0, 0)), Ok(0));
    assert_eq!(write(&mut client, &topic, sequenced(producer, 1, 2)), Err(Code::OutOfOrderSequenceNumber));
    assert_eq!(write(&mut client, &topic, sequenced(producer, 1, 0)), Ok(2));
    assert_eq!(write(&mut client, &topic, sequenced(producer, 0, 2)), Err(Code::InvalidProducerEpoch));
}

mod own {
    use super::*;

    #[test]
    fn retry_after_a_failover_returns_the_first_offset() {
        let mut cluster = Cluster::start(3, &[]);
        let (topic, producer) = (cluster.create_topic(1, &[]), new_producer(&cluster));
        let leader = cluster.leader_id(&topic, 0);
        let mut client = cluster.client(leader);
        for sequence in (0..10).step_by(2) {
            assert_eq!(write(&mut client, &topic, sequenced(producer, 0, sequence)), Ok(sequence.into()));
        }
        cluster.kill(leader);

        let mut client = cluster.leader(&topic, 0);
        for sequence in (0..12).step_by(2) {
            assert_eq!(write(&mut client, &topic, sequenced(producer, 0, sequence)), Ok(sequence.into()));
        }
        assert_eq!(client.end(&topic, 0), 12);
        assert_ne!(new_producer(&cluster), producer);
    }

    #[test]
    fn gap_is_retriable_while_earlier_batches_may_be_with_the_last_leader() {
        let mut cluster = Cluster::start(3, &[]);
        let (topic, old) = (cluster.create_topic(1, &[]), new_producer(&cluster));
        let leader = cluster.leader_id(&topic, 0);
        assert_eq!(write(&mut cluster.client(leader), &topic, sequenced(old, 0, 0)), Ok(0));
        cluster.kill(leader);

        // Each has a new connection, on which nothing has failed.
        let send = |producer, sequence| {
            write(&mut cluster.leader(&topic, 0), &topic, sequenced(producer, 0, sequence))
        };
        assert_eq!(send(old, 4), Err(Code::NotLeaderOrFollower));
        assert_eq!(send(old, 2), Ok(2));
        assert_eq!(send(old, 6), Err(Code::NotLeaderOrFollower));
        assert_eq!([send(old, 0), send(old, 4), send(old, 6)], [Ok(0), Ok(4), Ok(6)]);

        let new = new_producer(&cluster);
        assert_eq!([send(new, 0), send(new, 4)], [Ok(8), Err(Code::OutOfOrderSequenceNumber)]);
    }

    /// The producer's first batch has failed on this connection, and its second must not pass it.
    fn assert_second_batch_waits(client: &mut Client, topic: &Topic, producer: i64) {
        assert!(write(client, topic, sequenced(producer, 0, 2)).unwrap_err().is_retriable());
        assert_eq!(write(client, topic, sequenced(producer, 0, 0)), Ok(0));
        assert_eq!(write(client, topic, sequenced(producer, 0, 2)), Ok(2));
    }

    #[test]
    fn second_batch_does_not_pass_a_first_that_met_an_election() {
        let mut cluster = Cluster::start(3, &[]);
        let (topic, producer) = (cluster.create_topic(1, &[]), new_producer(&cluster));
        let leader = cluster.leader_id(&topic, 0);
        let followers = cluster.ids().into_iter().filter(|&node| node != leader);
        let mut clients: Vec<_> = followers.map(|node| (node, cluster.client(node))).collect();
        for (_, client) in &mut clients {
            assert_eq!(write(client, &topic, sequenced(producer, 0, 0)), Err(Code::NotLeaderOrFollower));
        }
        cluster.kill(leader);

        let leader = cluster.leader_id(&topic, 0);
        let (_, client) = clients.iter_mut().find(|(node, _)| *node == leader).unwrap();
        assert_second_batch_waits(client, &topic, producer);
    }

    #[test]
    fn second_batch_does_not_pass_a_first_that_came_before_its_topic() {
        let cluster = Cluster::start(1, &[]);
        let producer = new_producer(&cluster);
        let mut client = cluster.any();
        let early = Topic { name: topic_name("late"), id: uuid::Uuid::nil() };
        assert_eq!(write(&mut client, &early, sequenced(producer, 0, 0)), Err(Code::UnknownTopicOrPartition));
        assert_second_batch_waits(&mut client, &cluster.create(new_topic("late", 1, &[])), producer);
    }
}
