//! The cluster's nodes: how they are, whether one can be stopped, and taking one out for good.

use std::collections::BTreeMap;

use loglane_lanes::Leadership;
use loglane_records::{LaneId, NodeId};
use loglane_state::Metadata;
use loglane_state::metadata::{Action, DataLane, Drain, Node, RefusalKind};

use super::DEFAULT_TIMEOUT;
use crate::{Broker, Error};

/// The cluster as this node sees it.
#[derive(Clone, Debug)]
pub struct ClusterStatus {
    /// The control lane's leader.
    pub controller: Option<NodeId>,
    /// By id, dead ones too.
    pub nodes: Vec<NodeStatus>,
    pub topics: usize,
    pub partitions: usize,
    /// Partitions with a replica that is not in sync.
    pub under_replicated: usize,
    /// Lanes with a replica that is not in sync, the control lane among them.
    pub under_replicated_lanes: usize,
    /// Partitions without a leader.
    pub offline: usize,
    pub moves: usize,
    /// Whether the cluster has yet to finish spreading partitions, or changing replication factors.
    pub rebalancing: bool,
    pub lanes: usize,
    /// The format that the cluster writes.
    pub format: u32,
}

#[derive(Clone, Debug)]
pub struct NodeStatus {
    pub id: NodeId,
    /// `None` for a founder that has never been up.
    pub registration: Option<Node>,
    pub alive: bool,
    /// Whether it votes in the control lane.
    pub voter: bool,
    /// `None` unless it is being decommissioned.
    pub drain: Option<Drain>,
    /// How many partitions it has a replica of, how many it leads, and on how many it is out of sync.
    pub replicas: usize,
    pub leaders: usize,
    pub out_of_sync: usize,
    /// Whether it was started with other defaults for topic configs than those in effect.
    pub has_other_defaults: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decommission {
    Draining(Drain),
    /// The cluster has forgotten the node.
    Done,
}

/// The leader of each lane that has a live one, with only live nodes in sync.
type Leaders = BTreeMap<LaneId, Leadership>;

impl Broker {
    /// Begins to drain a node, live or dead, unless that has begun. It does not wait for the end.
    pub async fn decommission(&self, node: NodeId) -> Result<Decommission, Error> {
        self.change(vec![((), Action::Decommission(node.0))], false, DEFAULT_TIMEOUT).await.remove(0)?;
        self.decommission_progress(node).ok_or(Error::TimedOut)
    }

    /// Keeps a node that is being drained. Partitions spread back onto it.
    pub async fn cancel_decommission(&self, node: NodeId) -> Result<(), Error> {
        self.change(vec![((), Action::CancelDecommission(node.0))], false, DEFAULT_TIMEOUT).await.remove(0)
    }

    /// `None` if the node is not being decommissioned, and never was to the end.
    pub fn decommission_progress(&self, node: NodeId) -> Option<Decommission> {
        let metadata = self.metadata();
        let done = metadata.has_departed(node).then_some(Decommission::Done);
        metadata.drain(node).map(Decommission::Draining).or(done)
    }

    pub async fn cluster_status(&self) -> ClusterStatus {
        self.caught_up().await;
        let (leaders, voters) = (self.leaders(), self.control_voters());
        let metadata = self.metadata();
        let count = |wanted: &dyn Fn(&DataLane, Option<&Leadership>) -> bool| {
            let lanes = metadata.lanes().iter().filter(|lane| wanted(lane, leaders.get(&lane.id)));
            lanes.map(|lane| lane.partitions).sum()
        };
        let lags = |led: Option<&Leadership>, node| led.is_none_or(|led| !led.in_sync.contains(&node));
        let is_short = |lane: &DataLane| lane.nodes().any(|node| lags(leaders.get(&lane.id), node));
        let control_is_short = voters.iter().any(|&node| lags(leaders.get(&LaneId::CONTROL), node));
        let node = |id| NodeStatus {
            id,
            registration: metadata.node(id).cloned(),
            alive: self.host.is_alive(id),
            voter: voters.contains(&id),
            drain: metadata.drain(id),
            replicas: count(&|lane, _| lane.has(id)),
            leaders: count(&|_, led| led.is_some_and(|led| led.leader == id)),
            out_of_sync: count(&|lane, led| lane.has(id) && lags(led, id)),
            has_other_defaults: metadata.node(id).is_some_and(|node| metadata.has_other_defaults(node)),
        };
        ClusterStatus {
            controller: leaders.get(&LaneId::CONTROL).map(|led| led.leader),
            nodes: self.roster(&metadata).ids().map(node).collect(),
            topics: metadata.topics().len(),
            partitions: count(&|_, _| true),
            under_replicated: count(&|lane, _| is_short(lane)),
            under_replicated_lanes: metadata.lanes().iter().filter(|lane| is_short(lane)).count()
                + usize::from(control_is_short),
            offline: count(&|_, led| led.is_none()),
            moves: metadata.moves().len(),
            rebalancing: metadata.is_rebalancing(),
            lanes: metadata.lanes().len(),
            format: metadata.format(),
        }
    }

    /// What would stop working if the node stopped now, in sentences. It is safe to stop if there are none.
    pub async fn safe_to_stop(&self, node: NodeId) -> Result<Vec<String>, Error> {
        self.caught_up().await;
        let (leaders, voters) = (self.leaders(), self.control_voters());
        let metadata = self.metadata();
        if !metadata.has_departed(node) && self.roster(&metadata).ids().all(|id| id != node) {
            return Err(RefusalKind::UnknownNode.because(format!("the cluster has no node {node}")).into());
        }
        if !self.host.is_alive(node) {
            return Ok(Vec::new());
        }
        let others_in_sync =
            |lane| leaders.get(&lane).map_or(0, |led| led.in_sync.iter().filter(|id| **id != node).count());
        let mut reasons = Vec::new();
        let left = others_in_sync(LaneId::CONTROL);
        if voters.contains(&node) && left <= voters.len() / 2 {
            reasons.push(format!(
                "Topics, configs and nodes could not be changed: {left} of the metadata's {} voter(s) would be in \
                 sync, which is no majority.",
                voters.len()
            ));
        }
        let lanes = metadata.lanes().iter().filter(|lane| lane.has(node));
        let left = lanes.map(|lane| (lane.id, (others_in_sync(lane.id), lane.members.len()))).collect();
        reasons.extend(shortfalls(&metadata, &left));
        Ok(reasons)
    }

    /// What would suffer if this node stopped now, unless every replica is in sync: then waiting would not help.
    pub async fn reason_to_stay(&self) -> Option<String> {
        let voting = self.leaders().get(&LaneId::CONTROL).map_or(0, |led| led.in_sync.len());
        if voting >= self.control_voters().len() && self.cluster_status().await.under_replicated == 0 {
            return None;
        }
        self.safe_to_stop(self.node_id()).await.ok()?.pop()
    }

    fn leaders(&self) -> Leaders {
        let lanes: Vec<_> = self.metadata().lanes().iter().map(|lane| lane.id).collect();
        let led = |lane| {
            let mut led = self.live_leadership(lane)?;
            led.in_sync.retain(|node| self.host.is_alive(*node));
            Some((lane, led))
        };
        lanes.into_iter().chain([LaneId::CONTROL]).filter_map(led).collect()
    }
}

/// What partitions would suffer, given how many replicas of how many would be `left` in sync in their lanes.
fn shortfalls(metadata: &Metadata, left: &BTreeMap<LaneId, (usize, usize)>) -> impl Iterator<Item = String> {
    let mut found = BTreeMap::<_, (usize, &str)>::new();
    for topic in metadata.topics() {
        for &(left, replicas) in topic.lanes.iter().filter_map(|lane| left.get(lane)) {
            let harm = if replicas == 1 {
                "would be offline: this node has their only replica"
            } else if left <= replicas / 2 {
                "would be offline: their other replicas that are in sync are no majority"
            } else if left < topic.config.min_insync_replicas.min(replicas) {
                "would refuse acks=all writes: fewer than min.insync.replicas would be in sync"
            } else {
                continue;
            };
            found.entry(harm).or_insert((0, &topic.name)).0 += 1;
        }
    }
    found
        .into_iter()
        .map(|(harm, (count, topic))| format!("{count} partition(s), of topic {topic} for one, {harm}."))
}
