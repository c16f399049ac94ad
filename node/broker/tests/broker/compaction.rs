//! When a compacted topic is compacted, in simulated time.

use std::time::Duration;

use loglane_broker::produce::{Acks, ProduceSession, Write};
use loglane_io::SimDisk;
use loglane_records::{BatchBuilder, Offset, PartitionId};
use loglane_state::metadata::{Config, NewTopic};
use tempfile::TempDir;
use tokio::time::sleep;

use crate::node;

const PATIENCE: Duration = Duration::from_secs(1);

/// Checkpoints come every 10 s and passes every 15 s.
#[tokio::test(start_paused = true)]
async fn overdue_records_are_compacted_in_the_next_pass_although_no_checkpoint_was_due() {
    let dir = TempDir::new().unwrap();
    let (broker, host) = node::start_alone(dir.path(), &SimDisk::new(0)).await;
    let configs = [("cleanup.policy", "compact"), ("max.compaction.lag.ms", "100")]
        .map(|(name, value)| Config { name: name.into(), value: Some(value.into()) });
    let topic = NewTopic { configs: configs.into(), ..NewTopic::named("t") };
    broker.create_topics(vec![topic], false, PATIENCE).await.remove(0).unwrap();
    let topic = broker.topic("t").unwrap();

    sleep(Duration::from_secs(11)).await;
    let mut batch = BatchBuilder::new();
    batch.push(0, Some(b"key"), Some(b"old")).push(0, Some(b"key"), Some(b"new"));
    let write = Write { topic: topic.clone(), partition: 0, records: batch.finish().into_bytes() };
    let produced = broker.produce(&mut ProduceSession::default(), Acks::All, vec![write]).await;
    produced.outcomes(PATIENCE).await.remove(0).unwrap();

    sleep(Duration::from_secs(6)).await;
    let partition = PartitionId { topic: topic.serial, index: 0 };
    assert_eq!(host.store().lane(topic.lanes[0]).index().cleaned(partition).compacted, Offset(2));
}
