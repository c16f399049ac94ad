//! When a produce is answered, on one node whose simulated disk syncs when the test lets it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use loglane_broker::produce::{Acks, ProduceSession, Produced, Write};
use loglane_broker::{Broker, Error};
use loglane_io::SimDisk;
use loglane_lanes::Host;
use loglane_records::{BatchBuilder, ProducerEpoch, ProducerId, TopicId};
use loglane_state::Topic;
use loglane_state::metadata::{Config, NewTopic};
use loglane_state::partition::SequenceError;
use tempfile::TempDir;
use tokio::time::sleep;

use crate::node;

/// Of simulated time.
const PATIENCE: Duration = Duration::from_secs(1);

struct Node {
    broker: Arc<Broker>,
    host: Host,
    disk: SimDisk,
    session: ProduceSession,
    _dir: TempDir,
}

impl Node {
    async fn start() -> Self {
        let (dir, disk) = (TempDir::new().unwrap(), SimDisk::new(0));
        let (broker, host) = node::start_alone(dir.path(), &disk).await;
        Self { broker, host, disk, session: ProduceSession::default(), _dir: dir }
    }

    async fn topic(&self, name: &str, configs: &[(&str, &str)]) -> Arc<Topic> {
        let config = |&(name, value): &(&str, &str)| Config { name: name.into(), value: Some(value.into()) };
        let topic = NewTopic { configs: configs.iter().map(config).collect(), ..NewTopic::named(name) };
        self.broker.create_topics(vec![topic], false, PATIENCE).await.remove(0).unwrap();
        self.broker.topic(name).unwrap()
    }

    async fn send(&mut self, topic: &Arc<Topic>, acks: Acks, sequence: i32) -> Produced {
        let write = Write { topic: topic.clone(), partition: 0, records: record(sequence) };
        self.broker.produce(&mut self.session, acks, vec![write]).await
    }

    async fn produce(&mut self, topic: &Arc<Topic>, acks: Acks, sequence: i32) -> Result<i64, Error> {
        offset(self.send(topic, acks, sequence).await).await
    }

    async fn set_free_bytes(&self, bytes: u64) {
        self.disk.set_free_bytes(bytes);
        self.host.store().checkpoint().await.commit().await.unwrap();
    }
}

/// One record of producer 1.
fn record(sequence: i32) -> Bytes {
    let mut batch = BatchBuilder::new();
    batch.producer(ProducerId(1), ProducerEpoch(0), sequence).push(0, None, Some(b"v"));
    batch.finish().into_bytes()
}

async fn offset(produced: Produced) -> Result<i64, Error> {
    produced.outcomes(PATIENCE).await.remove(0).map(|appended| appended.base.0)
}

#[tokio::test(start_paused = true)]
async fn by_default_even_acks_1_waits_for_the_sync() {
    let mut node = Node::start().await;
    let topic = node.topic("t", &[]).await;
    node.disk.stall_syncs(true);
    assert_eq!(node.produce(&topic, Acks::Leader, 0).await, Err(Error::TimedOut));
}

#[tokio::test(start_paused = true)]
async fn a_duplicate_is_answered_only_once_its_original_is_applied() {
    let mut node = Node::start().await;
    let topic = node.topic("t", &[]).await;
    node.disk.stall_syncs(true);
    node.send(&topic, Acks::All, 0).await;
    assert_eq!(node.produce(&topic, Acks::All, 0).await, Err(Error::TimedOut));

    let retry = node.send(&topic, Acks::All, 0).await;
    node.disk.stall_syncs(false);
    assert_eq!(offset(retry).await, Ok(0));
    assert_eq!(node.produce(&topic, Acks::All, 1).await, Ok(1));
}

#[tokio::test(start_paused = true)]
async fn flush_messages_bounds_what_is_answered_unsynced_and_never_applies_to_acks_all() {
    let mut node = Node::start().await;
    let topic = node.topic("t", &[("flush.messages", "3")]).await;
    node.disk.stall_syncs(true);
    assert_eq!(node.produce(&topic, Acks::All, 0).await, Err(Error::TimedOut));
    assert_eq!(node.produce(&topic, Acks::Leader, 1).await, Ok(1));
    assert_eq!(node.produce(&topic, Acks::Leader, 2).await, Ok(2));
    assert_eq!(node.produce(&topic, Acks::Leader, 3).await, Err(Error::TimedOut));
}

#[tokio::test(start_paused = true)]
async fn flush_ms_bounds_how_long_answers_run_ahead_of_the_disk() {
    let mut node = Node::start().await;
    let topic = node.topic("t", &[("flush.ms", "100")]).await;
    node.disk.stall_syncs(true);
    assert_eq!(node.produce(&topic, Acks::Leader, 0).await, Ok(0));
    sleep(Duration::from_millis(100)).await;
    assert_eq!(node.produce(&topic, Acks::Leader, 1).await, Err(Error::TimedOut));
}

#[tokio::test(start_paused = true)]
async fn a_nearly_full_disk_refuses_produce_and_still_commits_deletions() {
    let mut node = Node::start().await;
    let topic = node.topic("t", &[]).await;
    node.set_free_bytes(1 << 20).await;
    assert_eq!(node.produce(&topic, Acks::All, 0).await, Err(Error::DiskFull));
    let doomed = vec![loglane_state::metadata::TopicRef::by_name("t")];
    assert!(node.broker.delete_topics(doomed, PATIENCE).await[0].is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_new_producers_second_batch_does_not_pass_its_refused_first() {
    let mut node = Node::start().await;
    let topic = node.topic("t", &[]).await;
    node.set_free_bytes(1 << 20).await;
    assert_eq!(node.produce(&topic, Acks::All, 0).await, Err(Error::DiskFull));
    node.set_free_bytes(u64::MAX).await;

    assert_eq!(node.produce(&topic, Acks::All, 1).await, Err(Error::NotLeader));
    assert_eq!(node.produce(&topic, Acks::All, 0).await, Ok(0));
    assert_eq!(node.produce(&topic, Acks::All, 1).await, Ok(1));
}

#[tokio::test(start_paused = true)]
async fn a_refusal_for_one_unknown_topic_holds_up_no_other() {
    let mut node = Node::start().await;
    node.session.unknown_topic("x", TopicId::default(), 0, &record(57));
    let (x, y) = (node.topic("x", &[]).await, node.topic("y", &[]).await);
    assert_eq!(node.produce(&y, Acks::All, 100).await, Ok(0));
    assert_eq!(node.produce(&x, Acks::All, 58).await, Err(Error::NotLeader));
    assert_eq!(node.produce(&x, Acks::All, 57).await, Ok(0));
}

#[tokio::test(start_paused = true)]
async fn a_session_that_has_lost_track_is_strict_for_a_minute() {
    let mut node = Node::start().await;
    node.session.unknown_topic("t", TopicId::default(), 0, &record(0));
    (0..10_000)
        .for_each(|partition| node.session.unknown_topic("other", TopicId::default(), partition, &record(0)));
    let topic = node.topic("t", &[]).await;
    assert_eq!(node.produce(&topic, Acks::All, 1).await, Err(Error::NotLeader));
    sleep(Duration::from_secs(61)).await;
    assert_eq!(node.produce(&topic, Acks::All, 1).await, Ok(0));
}

/// Told "out of order", librdkafka takes a new epoch and stores its other unacknowledged batches twice.
#[tokio::test(start_paused = true)]
async fn a_gap_behind_a_refused_batch_is_retriable() {
    let mut node = Node::start().await;
    let topic = node.topic("t", &[]).await;
    let out_of_order = Err(SequenceError::OutOfOrder { got: 2, expected: 1 }.into());
    assert_eq!(node.produce(&topic, Acks::All, 0).await, Ok(0));
    assert_eq!(node.produce(&topic, Acks::All, 2).await, out_of_order);

    node.set_free_bytes(1 << 20).await;
    assert_eq!(node.produce(&topic, Acks::All, 1).await, Err(Error::DiskFull));
    node.set_free_bytes(u64::MAX).await;
    for _ in 0..2 {
        assert_eq!(node.produce(&topic, Acks::All, 2).await, Err(Error::NotLeader));
        sleep(Duration::from_secs(31)).await;
    }
    assert_eq!(node.produce(&topic, Acks::All, 2).await, out_of_order, "the excuse runs out");
}
