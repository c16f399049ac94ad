//! Markers, which end a transaction in each of its partitions, and what an operator can see and do there.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::future::join_all;
use loglane_records::{
    LaneId, LeaderEpoch, Marker, NodeId, Offset, Outcome, PartitionId, ProducerEpoch, ProducerId,
};
use loglane_state::Topic;
use loglane_state::partition::{Moment, ProducerView};
use prost::Message;
use tokio::time::{sleep, timeout};

use crate::calls::Desk;
use crate::data::DataMachine;
use crate::{Broker, Error};

/// A leader answers well within this, unless its node is stuck.
const CALL_PATIENCE: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// How a coordinator has decided a transaction.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ending {
    pub producer: ProducerId,
    /// That of the markers, which fence any older one.
    pub epoch: ProducerEpoch,
    pub outcome: Outcome,
    /// A moment at which the decision was committed, and the producer's next transaction had not begun.
    pub decided: Moment,
}

#[derive(Message)]
struct Call {
    #[prost(int64, tag = "1")]
    producer: i64,
    #[prost(int32, tag = "2")]
    epoch: i32,
    #[prost(bool, tag = "3")]
    commits: bool,
    #[prost(int32, tag = "4")]
    decided_epoch: i32,
    #[prost(int64, tag = "5")]
    decided_offset: i64,
    #[prost(uint64, repeated, tag = "6")]
    partitions: Vec<u64>,
    /// The lane of each partition, as the caller knows it.
    #[prost(uint32, repeated, tag = "7")]
    lanes: Vec<u32>,
}

#[derive(Message)]
struct Answer {
    /// For each partition, whether its marker is committed.
    #[prost(bool, repeated, tag = "1")]
    marked: Vec<bool>,
}

impl Call {
    fn new(Ending { producer, epoch, outcome, decided }: Ending, places: &[(PartitionId, LaneId)]) -> Self {
        let (partitions, lanes) = places.iter().map(|(id, lane)| (id.to_bits(), lane.0)).unzip();
        Self {
            producer: producer.0,
            epoch: epoch.0.into(),
            commits: outcome == Outcome::Commit,
            decided_epoch: decided.epoch.0,
            decided_offset: decided.offset.0,
            partitions,
            lanes,
        }
    }
}

/// A coordinator's side.
impl Broker {
    /// Returns once each partition has committed its marker or has been deleted, however long that takes.
    /// Dropping it leaves some markers written, and doing it again writes none twice.
    pub(crate) async fn write_markers(&self, ending: Ending, partitions: &[PartitionId]) {
        let (mut left, mut pause) = (partitions.to_vec(), FIRST_PAUSE);
        loop {
            let mut by_leader = BTreeMap::<NodeId, Vec<_>>::new();
            left.retain(|&id| {
                let lane = self.lane_of(id);
                match lane.and_then(|lane| Some((self.live_leadership(lane)?.leader, lane))) {
                    Some((leader, lane)) => by_leader.entry(leader).or_default().push((id, lane)),
                    None => return !self.metadata().is_deleted(id.topic),
                }
                false
            });
            let calls = by_leader.iter().map(|(&leader, places)| self.ask_to_mark(leader, ending, places));
            left.extend(join_all(calls).await.into_iter().flatten());
            if left.is_empty() {
                return;
            }
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    fn lane_of(&self, id: PartitionId) -> Option<LaneId> {
        self.metadata().topic_by_serial(id.topic)?.lanes.get(id.index as usize).copied()
    }

    /// Returns the partitions that may still lack their marker.
    async fn ask_to_mark(
        &self,
        leader: NodeId,
        ending: Ending,
        places: &[(PartitionId, LaneId)],
    ) -> Vec<PartitionId> {
        let call = Call::new(ending, places).encode_to_vec();
        let reply = timeout(CALL_PATIENCE, self.call(leader, Desk::Markers, &call)).await.ok().flatten();
        let answer = reply.and_then(|reply| Answer::decode(reply).ok());
        let mut marked = answer.unwrap_or_default().marked.into_iter();
        places.iter().map(|&(id, _)| id).filter(|_| marked.next() != Some(true)).collect()
    }
}

/// A partition's side.
impl Broker {
    pub(crate) async fn answer_markers(&self, call: Bytes) -> Option<Bytes> {
        let call = Call::decode(call).ok()?;
        let decided = Moment { epoch: LeaderEpoch(call.decided_epoch), offset: Offset(call.decided_offset) };
        let marker = Marker {
            producer: ProducerId(call.producer),
            epoch: ProducerEpoch(call.epoch.try_into().ok()?),
            outcome: if call.commits { Outcome::Commit } else { Outcome::Abort },
            coordinator_epoch: decided.epoch,
        };
        let places = call.partitions.into_iter().zip(call.lanes);
        let marks = places.map(|(id, lane)| Ok((PartitionId::from_bits(id), LaneId(lane), marker))).collect();
        let outcomes =
            self.commit_markers(marks, |it, draft, id, marker| it.mark(draft, id, marker, decided));
        Some(Answer { marked: outcomes.await.iter().map(Result::is_ok).collect() }.encode_to_vec().into())
    }

    /// Aborts what each marker's producer has open in a partition that this node leads. The coordinator does not
    /// hear of it, and may still commit the rest of the transaction.
    pub async fn abort_in_partitions(&self, aborts: &[(Arc<Topic>, i32, Marker)]) -> Vec<Result<(), Error>> {
        let marks = aborts.iter().map(|(topic, index, marker)| {
            let (id, lane) = topic.partition(*index).ok_or(Error::UnknownPartition)?;
            Ok((id, lane, Marker { outcome: Outcome::Abort, ..*marker }))
        });
        self.commit_markers(marks.collect(), DataMachine::abort).await
    }

    /// The producers that this node's replica of a partition remembers.
    pub fn describe_producers(&self, topic: &Topic, index: i32) -> Result<Vec<ProducerView>, Error> {
        let (id, lane) = topic.partition(index).ok_or(Error::UnknownPartition)?;
        let lane = self.lane(lane).ok_or(Error::NotLeader)?;
        lane.lock().partitions.get(id).map(|partition| partition.producers()).ok_or(Error::NotLeader)
    }

    /// Drafts all of a lane's markers into one entry, and waits for all lanes at once. A full disk refuses none:
    /// it has a reserve, and readers wait for them.
    async fn commit_markers(
        &self,
        marks: Vec<Result<(PartitionId, LaneId, Marker), Error>>,
        draft_one: impl Fn(&mut DataMachine, &mut BytesMut, PartitionId, Marker) -> Result<(), Error>,
    ) -> Vec<Result<(), Error>> {
        let mut by_lane = BTreeMap::<LaneId, Vec<_>>::new();
        let sort = |(place, mark): (usize, Result<_, Error>)| {
            mark.map(|(id, lane, marker)| by_lane.entry(lane).or_default().push((place, id, marker)))
        };
        let mut outcomes: Vec<_> = marks.into_iter().enumerate().map(sort).collect();
        let draft_one = &draft_one;
        let commits = by_lane.iter().map(|(&lane, marks)| async move {
            let lane = self.lane(lane).ok_or(Error::NotLeader)?;
            lane.ready().await;
            let (drafted, ticket) = {
                let mut leader = lane.lead()?;
                let (machine, draft) = leader.split();
                let drafted = marks.iter().map(|&(_, id, marker)| draft_one(machine, draft, id, marker));
                (Vec::from_iter(drafted), leader.ticket())
            };
            // Also where nothing was drafted, as the marker that made it needless may not be committed.
            ticket.committed().await?;
            Ok::<_, Error>(drafted)
        });
        for (marks, committed) in by_lane.values().zip(join_all(commits).await) {
            let drafted = committed.unwrap_or_else(|error| vec![Err(error); marks.len()]);
            marks.iter().zip(drafted).for_each(|(&(place, ..), outcome)| outcomes[place] = outcome);
        }
        outcomes
    }
}
