//! Finding the partition that coordinates a key, writing to it, and waiting for the write.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use loglane_coordination::{Producer, Record, shard_of};
use loglane_lanes::{Failure, Lane, Leader, Ticket};
use loglane_records::{BatchBuilder, LaneId, NO_SEQUENCE, PartitionId, TopicSerial};
use loglane_state::Topic;
use loglane_state::metadata::Node;
use tokio::time::Instant;

use crate::data::DataMachine;
use crate::{Broker, Error};

/// How long a question about coordinators waits for an election. Told "nobody", librdkafka would not
/// ask again for up to a second.
const ELECTION_PATIENCE: Duration = Duration::from_secs(1);

/// Followers that are slow for a moment fail a barrier, and librdkafka hands the error to its application.
const BARRIER_ATTEMPTS: usize = 4;

/// This node's replica of a partition whose leader is a coordinator.
#[derive(Clone)]
pub(super) struct Seat {
    pub lane: Lane<DataMachine>,
    pub partition: PartitionId,
}

/// An outcome that holds only once the records behind it are committed.
#[must_use]
pub struct Pending<T> {
    pub(super) outcome: T,
    pub(super) ticket: Ticket,
}

impl<T> Pending<T> {
    pub async fn committed(self) -> Result<T, Error> {
        match self.ticket.committed().await {
            Ok(()) => Ok(self.outcome),
            Err(Failure::NotLeader) => Err(Error::NotCoordinator),
            Err(Failure::Unknown) => Err(Error::CoordinatorNotAvailable),
        }
    }
}

impl Seat {
    pub fn lead(&self) -> Result<Leader<'_, DataMachine>, Error> {
        let leader = self.lane.lead().map_err(|_| Error::NotCoordinator)?;
        if !leader.serves(self.partition) {
            return Err(match leader.partitions.standing(self.partition) {
                // The partition is moving, and nothing may follow its seal.
                Some(_) => Error::NotCoordinator,
                // The lane learns of a new topic a moment after the metadata does.
                None => Error::CoordinatorNotAvailable,
            });
        }
        Ok(leader)
    }

    /// Drafts the records as one batch, so that they commit together. It may be part of a producer's transaction.
    pub fn append(
        &self,
        leader: &mut Leader<'_, DataMachine>,
        records: &[Record],
        producer: Option<Producer>,
        now_ms: i64,
    ) {
        if records.is_empty() {
            return;
        }
        let mut batch = BatchBuilder::new();
        if let Some(Producer { id, epoch }) = producer {
            batch.transactional(id, epoch, NO_SEQUENCE);
        }
        for record in records {
            batch.push(now_ms, Some(&record.key), record.value.as_deref());
        }
        let (machine, draft) = leader.split();
        let placed = machine.append(draft, self.partition, &batch.finish());
        placed.expect("the partition exists, and the batch's producer has been checked");
    }
}

pub(super) fn place_of(topic: &Topic, key: &str) -> (PartitionId, LaneId) {
    let index = shard_of(key, topic.lanes.len() as u32);
    (PartitionId { topic: topic.serial, index }, topic.lanes[index as usize])
}

impl Broker {
    pub(super) async fn seat(&self, topic: TopicSerial, key: &str) -> Result<Seat, Error> {
        // One request may name thousands of keys.
        tokio::task::coop::consume_budget().await;
        self.caught_up().await;
        let (partition, lane) =
            place_of(self.metadata().topic_by_serial(topic).ok_or(Error::NotCoordinator)?, key);
        Ok(Seat { lane: self.lane(lane).ok_or(Error::NotCoordinator)?, partition })
    }

    /// This node's replicas of the lanes that carry these internal topics.
    pub(super) fn lanes_of(&self, topics: &[TopicSerial]) -> Vec<Lane<DataMachine>> {
        let ids: BTreeSet<LaneId> = {
            let metadata = self.metadata();
            topics
                .iter()
                .filter_map(|it| metadata.topic_by_serial(*it))
                .flat_map(|it| &it.lanes)
                .copied()
                .collect()
        };
        ids.into_iter().filter_map(|id| self.lane(id)).collect()
    }

    /// Gathers what `list` finds in each partition of `topic` that is led here.
    pub(super) async fn list_led<T>(
        &self,
        topic: TopicSerial,
        list: impl Fn(&Seat, &mut Leader<'_, DataMachine>) -> Vec<T>,
    ) -> Result<Vec<T>, Error> {
        self.caught_up().await;
        let mut found = Vec::new();
        for lane in self.lanes_of(&[topic]) {
            // During an election every node would leave the lane's partitions out, and none would say so.
            let leadership = self.host.await_leader(lane.id(), ELECTION_PATIENCE).await;
            if leadership.ok_or(Error::CoordinatorNotAvailable)?.leader != self.node_id() {
                continue;
            }
            let partitions: Vec<_> = lane.lock().shards.served.keys().copied().collect();
            for partition in partitions.into_iter().filter(|it| it.topic == topic) {
                let seat = Seat { lane: lane.clone(), partition };
                found.extend(list(&seat, &mut seat.lead().or(Err(Error::CoordinatorNotAvailable))?));
                tokio::task::yield_now().await;
            }
        }
        Ok(found)
    }

    /// Whether a majority confirms that this node leads the seat's lane.
    pub(super) async fn confirm_leadership(&self, seat: &Seat) -> bool {
        for _ in 0..BARRIER_ATTEMPTS {
            if seat.lane.barrier().await.is_ok() {
                return true;
            }
            seat.lane.ready().await;
            if seat.lead().is_err() {
                break;
            }
        }
        false
    }

    /// The node that leads each key's partition of `topic`.
    pub(super) async fn coordinators(
        &self,
        topic: Result<Arc<Topic>, Error>,
        keys: &[&str],
    ) -> Vec<Result<Node, Error>> {
        let topic = match topic {
            Ok(topic) => topic,
            Err(error @ Error::Upgrading(_)) => return vec![Err(error); keys.len()],
            Err(_) => return vec![Err(Error::CoordinatorNotAvailable); keys.len()],
        };
        let deadline = Instant::now() + ELECTION_PATIENCE;
        let mut nodes = Vec::with_capacity(keys.len());
        for key in keys {
            let (_, lane) = place_of(&topic, key);
            let leadership = match deadline.checked_duration_since(Instant::now()) {
                Some(patience) => self.host.await_leader(lane, patience).await,
                None => self.host.leadership(lane),
            };
            nodes.push(leadership.and_then(|it| self.node(it.leader)).ok_or(Error::CoordinatorNotAvailable));
            tokio::task::coop::consume_budget().await;
        }
        nodes
    }
}
