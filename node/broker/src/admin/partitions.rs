//! Choosing partitions' replicas and leaders.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use loglane_records::{LaneId, NodeId, PartitionId};
use loglane_state::metadata::RefusalKind::{ElectionNotNeeded, PreferredLeaderUnavailable};
use loglane_state::metadata::{Action, Move, Reassignment, Replication, Stage};
use tokio::time::Instant;

use super::{DEFAULT_TIMEOUT, deadline};
use crate::{Broker, Error};

/// How long a reassignment waits for a move of the same partition that is about to end.
const HANDOVER_PATIENCE: Duration = Duration::from_secs(5);

/// A partition that is being moved, at a user's request or the cluster's own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reassigning {
    pub topic: Arc<str>,
    pub partition: i32,
    /// Node ids, the preferred leader first.
    pub from: Arc<[NodeId]>,
    pub to: Arc<[NodeId]>,
    pub stage: Stage,
    pub manual: bool,
}

/// What became of the wish that a partition be led by its preferred leader.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Election {
    pub topic: Arc<str>,
    pub partition: i32,
    pub result: Result<(), Error>,
}

impl Reassigning {
    /// As Kafka lists them: the new replicas, then those that go.
    pub fn replicas(&self) -> impl Iterator<Item = NodeId> {
        self.to.iter().copied().chain(self.removing())
    }

    pub fn adding(&self) -> impl Iterator<Item = NodeId> {
        self.to.iter().copied().filter(|node| !self.from.contains(node))
    }

    pub fn removing(&self) -> impl Iterator<Item = NodeId> {
        self.from.iter().copied().filter(|node| !self.to.contains(node))
    }
}

impl Broker {
    /// Begins, redirects or cancels moves. It does not wait for them to end.
    pub async fn reassign(&self, wanted: Vec<Reassignment>, timeout: Duration) -> Vec<Result<(), Error>> {
        let is_handing_over = |asked: &Reassignment| {
            let metadata = self.metadata();
            let partition = metadata.topic(&asked.topic).and_then(|topic| topic.partition(asked.partition));
            partition.and_then(|(id, _)| metadata.move_of(id)).is_some_and(|it| it.stage > Stage::Copying)
        };
        let mut free = 0;
        let are_free = || {
            free += wanted[free..].iter().take_while(|asked| asked.cancel || !is_handing_over(asked)).count();
            free == wanted.len()
        };
        self.until_or(deadline(timeout / 2).min(Instant::now() + HANDOVER_PATIENCE), are_free).await;
        let actions = wanted.into_iter().map(|it| ((it.topic.clone(), it.partition), Action::Reassign(it)));
        self.change(actions.collect(), false, timeout).await
    }

    /// The moves under way, oldest topic first.
    pub async fn reassignments(&self) -> Vec<Reassigning> {
        self.caught_up().await;
        let metadata = self.metadata();
        let nodes: BTreeMap<_, Arc<[_]>> =
            metadata.lanes().iter().map(|lane| (lane.id, lane.nodes().collect())).collect();
        let describe = |(partition, it): (PartitionId, Move)| {
            Some(Reassigning {
                topic: metadata.topic_by_serial(partition.topic)?.name.clone(),
                partition: partition.index as i32,
                from: nodes[&it.from].clone(),
                to: nodes[&it.to].clone(),
                stage: it.stage,
                manual: it.manual,
            })
        };
        metadata.moves().filter_map(describe).collect()
    }

    /// Has the cluster place all of the topic's partitions with `factor` replicas. They move in the background.
    pub async fn set_replication_factor(&self, topic: &str, factor: i32) -> Result<(), Error> {
        let action = Action::SetReplication(Replication { topic: topic.into(), factor });
        self.change(vec![((), action)], false, DEFAULT_TIMEOUT).await.remove(0)
    }

    /// Gives partitions to their preferred leaders, and with them the others of their lanes. For `None` it
    /// takes all partitions, and leaves those out of the answer that need no election.
    pub async fn elect_leaders(
        &self,
        wanted: Option<Vec<(Arc<str>, i32)>>,
        timeout: Duration,
    ) -> Vec<Election> {
        self.caught_up().await;
        let partitions = match wanted {
            Some(wanted) => {
                let lane = |name: &str, index| Some(self.metadata().topic(name)?.partition(index)?.1);
                wanted.into_iter().map(|(name, index)| (lane(&name, index), name, index)).collect()
            }
            None => self.partitions_led_by_others(),
        };
        let lanes: BTreeSet<_> = partitions.iter().filter_map(|(lane, ..)| *lane).collect();
        let deadline = deadline(timeout);
        let elections = lanes.into_iter().map(|lane| async move { (lane, self.elect(lane, deadline).await) });
        let results: BTreeMap<_, _> = join_all(elections).await.into_iter().collect();
        let election = |(lane, topic, partition): (Option<LaneId>, _, _)| {
            let result = lane.map_or(Err(Error::UnknownPartition), |lane| results[&lane].clone());
            Election { topic, partition, result }
        };
        partitions.into_iter().map(election).collect()
    }

    fn partitions_led_by_others(&self) -> Vec<(Option<LaneId>, Arc<str>, i32)> {
        let mut lanes: BTreeSet<_> = self.metadata().lanes().iter().map(|lane| lane.id).collect();
        lanes.retain(|lane| !self.is_led_as_preferred(*lane));
        let mut partitions = Vec::new();
        for topic in self.metadata().topics() {
            let here = (0..).zip(&topic.lanes).filter(|(_, lane)| lanes.contains(lane));
            partitions.extend(here.map(|(index, lane)| (Some(*lane), topic.name.clone(), index)));
        }
        partitions
    }

    fn preferred_leader(&self, lane: LaneId) -> Option<NodeId> {
        self.metadata().lane(lane)?.nodes().next()
    }

    fn is_led_as_preferred(&self, lane: LaneId) -> bool {
        self.live_leadership(lane).is_some_and(|led| Some(led.leader) == self.preferred_leader(lane))
    }

    async fn elect(&self, lane: LaneId, deadline: Instant) -> Result<(), Error> {
        if self.is_led_as_preferred(lane) {
            return Err(ElectionNotNeeded.because("the preferred leader already leads").into());
        }
        let preferred = self.preferred_leader(lane).ok_or(Error::UnknownPartition)?;
        self.until_or(deadline, || self.has_settled(lane, 0)).await;
        let is_fit = |in_sync: &[NodeId]| in_sync.contains(&preferred) && self.host.is_alive(preferred);
        let Some(led) = self.live_leadership(lane).filter(|led| is_fit(&led.in_sync)) else {
            let why = format!("the preferred leader, node {preferred}, is down or not in sync");
            return Err(PreferredLeaderUnavailable.because(why).into());
        };
        self.within(deadline, self.ask_to_hand_over(led.leader, lane)).await;
        self.within(deadline, self.until(|| self.is_led_as_preferred(lane))).await.ok_or(Error::TimedOut)
    }
}
