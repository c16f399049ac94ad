//! An idempotent producer and a group's commits, which must come through whatever the cluster does.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use loglane_broker::admin::{ClusterStatus, Decommission};
use loglane_broker::coordinator::OffsetQuery;
use loglane_broker::fetch::{Cursor, FetchLimits, ReadFrom, Room, Subscription, TopicKey};
use loglane_broker::produce::{Acks, ProduceSession, Write};
use loglane_broker::{Broker, Error};
use loglane_groups::classic::Identity;
use loglane_groups::{Commit, Committer};
use loglane_io::Chunk;
use loglane_records::{BatchBuilder, LeaderEpoch, NodeId, Offset, ProducerEpoch, ProducerId, batches};
use loglane_state::metadata::TopicRef;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::cluster::{Cluster, PATIENCE, STEP};

const TOPIC: &str = "t";
const GROUP: &str = "g";

/// Each round writes one record to every partition of the topic `t`, and commits the number of rounds.
pub struct Load {
    record_bytes: usize,
    rounds: i32,
    /// The latest that each node has told of each partition.
    epochs: HashMap<(NodeId, u32), LeaderEpoch>,
}

struct Plenty;

impl Room for Plenty {
    fn bytes(&self) -> usize {
        usize::MAX
    }
}

impl Load {
    pub async fn start(cluster: &Cluster, record_bytes: usize) -> Self {
        let mut load = Self { record_bytes, rounds: 0, epochs: HashMap::new() };
        load.round(cluster).await;
        load
    }

    /// Goes on until every running node sees the cluster so.
    pub async fn until(&mut self, cluster: &Cluster, what: &str, holds: impl Fn(&ClusterStatus) -> bool) {
        let deadline = Instant::now() + PATIENCE;
        while let Some(status) = cluster.dissent(&holds).await {
            assert!(Instant::now() < deadline, "{what}: {status:#?}");
            self.round(cluster).await;
            sleep(STEP).await;
        }
    }

    pub async fn round(&mut self, cluster: &Cluster) {
        self.write_and_commit(cluster).await;
        for broker in cluster.brokers() {
            self.check_leaders(broker).await;
        }
    }

    /// A round in which not every node has to know the leaders.
    pub async fn write_and_commit(&mut self, cluster: &Cluster) {
        for partition in partitions(cluster) {
            let write = async |broker: &Arc<Broker>| {
                let topic = broker.topic(TOPIC).ok_or(Error::NotLeader)?;
                let writes = vec![Write { topic, partition, records: self.batch() }];
                let produced = broker.produce(&mut ProduceSession::default(), Acks::All, writes).await;
                produced.outcomes(Duration::from_secs(5)).await.remove(0)
            };
            assert_eq!(retry(cluster, write).await.base, Offset(self.rounds.into()));
        }
        self.rounds += 1;
        let (offset, leader_epoch) = (Offset(self.rounds.into()), LeaderEpoch(-1));
        let commits =
            [Commit { topic: TOPIC, topic_id: None, partition: 0, offset, leader_epoch, metadata: "" }];
        let commit = async |broker: &Arc<Broker>| {
            broker.find_group_coordinators(&[GROUP]).await.remove(0)?;
            let who = Identity { member_id: "", instance_id: None, generation: -1 };
            let committer = Committer { who, knows_epochs: true, retention: None };
            broker.commit_offsets(GROUP, committer, &commits).await?.committed().await
        };
        assert_eq!(retry(cluster, commit).await, [Ok(())]);
    }

    /// Checks that every record is there once and in order, and the last commit too.
    pub async fn verify(&self, cluster: &Cluster) {
        for partition in partitions(cluster) {
            let mut sequences = Vec::new();
            while sequences.len() < self.rounds as usize {
                let from = Offset(sequences.len() as i64);
                let (bytes, end) = retry(cluster, async |broker| read(broker, partition, from).await).await;
                assert_eq!((end, bytes.is_empty()), (Offset(self.rounds.into()), false));
                sequences.extend(batches(&bytes).map(Result::unwrap).map(|batch| {
                    assert!(batch.crc_matches());
                    (batch.base_offset().0, batch.base_sequence())
                }));
            }
            assert!(sequences.into_iter().eq((0..self.rounds).map(|n| (n.into(), n))));
        }
        let query = [OffsetQuery { group: GROUP, topics: None, member: None }];
        let topics = retry(cluster, async |broker| broker.fetch_offsets(&query).await.remove(0)).await;
        assert_eq!(topics[0].partitions[0].1.as_ref().unwrap().offset, Offset(self.rounds.into()));
    }

    fn batch(&self) -> Bytes {
        let mut batch = BatchBuilder::new();
        batch.producer(ProducerId(1), ProducerEpoch(0), self.rounds);
        let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
        batch.push(now, None, Some(&vec![7; self.record_bytes]));
        batch.finish().into_bytes()
    }

    /// A client that asks any node learns of a leader for each partition, and never of an older epoch.
    async fn check_leaders(&mut self, broker: &Broker) {
        if broker.decommission_progress(broker.node_id()).is_some_and(|it| !has_replicas(it)) {
            return;
        }
        let described = broker.describe_topics(Some(&[TopicRef::by_name(TOPIC)]), false).await;
        let topic = described.topics[0].as_ref().unwrap();
        for (index, lane) in (0..).zip(&topic.lanes) {
            let view = described.lane(*lane);
            assert!(view.leader.is_some(), "{lane}: {view:?}");
            let epoch = view.epoch_of(topic, index);
            assert!(self.epochs.insert((broker.node_id(), index), epoch) <= Some(epoch));
        }
    }
}

/// A node without any stops at any moment.
fn has_replicas(progress: Decommission) -> bool {
    matches!(progress, Decommission::Draining(drain) if drain.replicas_left > 0)
}

fn partitions(cluster: &Cluster) -> std::ops::Range<i32> {
    0..cluster.any().topic(TOPIC).unwrap().lanes.len() as i32
}

/// Tries each node in turn, through the errors that clients retry by themselves.
async fn retry<T>(cluster: &Cluster, attempt: impl AsyncFn(&Arc<Broker>) -> Result<T, Error>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        for broker in cluster.brokers() {
            match attempt(broker).await {
                Ok(answer) => return answer,
                Err(Error::NotLeader | Error::TimedOut | Error::NotCoordinator) => {}
                Err(error) => assert_eq!(error, Error::CoordinatorNotAvailable),
            }
        }
        assert!(Instant::now() < deadline, "no node answers");
        sleep(STEP).await;
    }
}

/// Some batches, and the partition's end.
async fn read(broker: &Arc<Broker>, partition: i32, offset: Offset) -> Result<(Vec<u8>, Offset), Error> {
    let (mut subscription, max_bytes) = (Subscription::in_memory(broker.clone()), 16 << 20);
    let cursor = Cursor { offset, max_bytes, current_epoch: None, last_fetched_epoch: None };
    subscription.set(&TopicKey::Name(TOPIC.into()), partition, cursor);
    let limits = FetchLimits { min_bytes: 1, max_bytes, max_wait: STEP, from: ReadFrom::Leader };
    let fetched = subscription.fetch(limits, &CancellationToken::new(), async |_| Plenty).await.pop();
    let served = fetched.ok_or(Error::TimedOut)?.outcome?;
    let in_memory = |chunk| match chunk {
        Chunk::Memory(bytes) => bytes,
        _ => panic!("the subscription reads into memory"),
    };
    Ok((served.records.into_iter().map(in_memory).collect::<Vec<_>>().concat(), served.bounds.high_watermark))
}
