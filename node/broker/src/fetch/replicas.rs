//! What this node's replica of a lane may say to a reader.

use std::cmp::Ordering;

use futures_util::future::join_all;
use loglane_lanes::Lane;
use loglane_records::{LaneId, LeaderEpoch, Term};
use loglane_state::Topic;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::data::DataMachine;
use crate::{Broker, Error};

/// Which replicas a reader accepts an answer from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadFrom {
    Leader,
    /// A follower answers from what it has applied, which is committed but may be behind.
    AnyReplica,
}

/// The lanes that one request touches, each looked up once.
pub(crate) struct Replicas<'a> {
    broker: &'a Broker,
    by_lane: FxHashMap<LaneId, Option<Replica>>,
}

pub(crate) struct Replica {
    pub lane: Lane<DataMachine>,
    /// `None` during an election, and while this node is cut off.
    pub leadership: Option<(Role, Term)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Follower,
    /// By its lease.
    Leader,
    /// By a majority's word since the request arrived. Only this one may say where a log ends: an answer
    /// that is behind makes consumers rewind.
    ConfirmedLeader,
}

impl<'a> Replicas<'a> {
    pub fn new(broker: &'a Broker) -> Self {
        Self { broker, by_lane: FxHashMap::default() }
    }

    pub fn get(&mut self, id: LaneId) -> Result<&Replica, Error> {
        let replica = self.by_lane.entry(id).or_insert_with(|| Replica::find(self.broker, id));
        replica.as_ref().ok_or(Error::NotLeader)
    }

    /// Asks the majorities of `lanes`, all at once, whether this node leads them.
    pub async fn confirm(&mut self, lanes: FxHashSet<LaneId>) {
        let broker = self.broker;
        let confirm = |id| async move {
            let confirmed = Replica::confirm(broker, id).await;
            (id, confirmed.or_else(|| Replica::find(broker, id)))
        };
        self.by_lane.extend(join_all(lanes.into_iter().map(confirm)).await);
    }
}

impl Replica {
    fn find(broker: &Broker, id: LaneId) -> Option<Self> {
        let lane = broker.lane(id)?;
        let leadership = broker.host.leadership(id).map(|known| {
            let role = if known.leader == broker.host.me().node { Role::Leader } else { Role::Follower };
            (role, known.term)
        });
        Some(Self { lane, leadership })
    }

    async fn confirm(broker: &Broker, id: LaneId) -> Option<Self> {
        let lane = broker.lane(id)?;
        lane.barrier().await.ok()?;
        // Under asynchronous flush a producer is told an offset before it commits, and may come asking for it.
        let (term, drafted) = lane.lead().ok().map(|mut leader| (leader.term(), leader.ticket()))?;
        drafted.committed().await.ok()?;
        Some(Self { lane, leadership: Some((Role::ConfirmedLeader, term)) })
    }

    /// Checks that this replica may answer a reader who believes in `epoch` for a partition, if in any.
    pub fn admit(
        &self,
        (topic, index): (&Topic, u32),
        epoch: Option<LeaderEpoch>,
        from: ReadFrom,
    ) -> Result<(Role, LeaderEpoch), Error> {
        let (role, term) = self.leadership.ok_or(Error::NotLeader)?;
        let current = topic.leader_epoch(index, term);
        match epoch.map_or(Ordering::Equal, |epoch| epoch.cmp(&current)) {
            Ordering::Less => Err(Error::FencedLeaderEpoch),
            Ordering::Greater => Err(Error::UnknownLeaderEpoch),
            Ordering::Equal if role == Role::Follower && from == ReadFrom::Leader => Err(Error::NotLeader),
            Ordering::Equal => Ok((role, current)),
        }
    }
}
