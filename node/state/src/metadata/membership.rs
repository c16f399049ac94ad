//! Nodes joining and leaving, and the steps that then take the cluster to the shape it wants.

use std::collections::BTreeSet;

use loglane_records::{LaneId, NodeId};

use super::RefusalKind::{InvalidReplicaAssignment, InvalidReplicationFactor, InvalidRequest};
use super::format::{BadFormat, Change, ClusterRecord, Shift, ShiftKind};
use super::placement::Candidate;
use super::plan::Plan;
use super::rows::Key;
use super::{DataLane, Metadata, Node, Refusal, Roster, Stage, Tend};
use crate::config::SharedSettings;
use crate::topic::Topic;

/// How far a node's decommissioning has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Drain {
    pub replicas_at_start: usize,
    pub replicas_left: usize,
}

/// Reading and applying.
impl Metadata {
    /// The format that the cluster writes. It rises once every node has registered that it reads a newer one,
    /// and never falls. Whatever an older node could not read must wait for it.
    pub fn format(&self) -> u32 {
        self.cluster.format.max(1)
    }

    pub fn is_leaving(&self, node: NodeId) -> bool {
        self.cluster.leaving.contains_key(&node.0)
    }

    /// `None` unless the node is leaving.
    pub fn drain(&self, node: NodeId) -> Option<Drain> {
        let (at_start, replicas_left) = (*self.cluster.leaving.get(&node.0)?, self.replicas_on(node));
        Some(Drain { replicas_at_start: replicas_left.max(at_start as usize), replicas_left })
    }

    /// The nodes that were decommissioned.
    pub fn departed(&self) -> impl Iterator<Item = NodeId> {
        self.cluster.departed.iter().copied().map(NodeId)
    }

    pub fn has_departed(&self, node: NodeId) -> bool {
        self.cluster.departed.contains(&node.0)
    }

    /// The nodes that are to vote in the control lane, or none while those are its founders.
    pub fn voters(&self) -> impl ExactSizeIterator<Item = NodeId> {
        self.cluster.voters.iter().copied().map(NodeId)
    }

    /// Whether the cluster has, or may have, partitions to move of its own accord.
    pub fn is_rebalancing(&self) -> bool {
        self.cluster.unsettled
    }

    /// How many partitions the node serves, or keeps until their moves end.
    pub fn replicas_on(&self, node: NodeId) -> usize {
        let holds = |lane| self.known_lane(lane).has(node);
        let kept =
            self.moves.values().filter(|it| it.stage == Stage::Adopted && holds(it.from) && !holds(it.to));
        self.lanes.iter().filter(|lane| lane.has(node)).map(|lane| lane.partitions).sum::<usize>()
            + kept.count()
    }

    /// A topic that has a partition in the lane, or one on its way in or out.
    pub fn a_topic_in(&self, lane: LaneId) -> Option<&Topic> {
        let moving = || self.moves().find(|(_, it)| it.from == lane || it.to == lane);
        let topic = self.topics().find(|topic| topic.lanes.contains(&lane));
        topic.or_else(|| self.topic_by_serial(moving()?.0.topic)).map(|topic| &**topic)
    }

    pub(super) fn put_node(&mut self, node: Node) {
        self.dirty.insert(Key::Node(node.id()));
        self.nodes.insert(node.id(), node);
    }

    pub(super) fn put_cluster(&mut self, cluster: ClusterRecord) -> Result<(), BadFormat> {
        self.take_defaults(&cluster)?;
        for record in cluster.for_node.values() {
            SharedSettings::parse(&record.values).map_err(BadFormat::new)?;
        }
        for node in cluster.departed.iter().copied().map(NodeId) {
            if self.nodes.remove(&node).is_some() {
                self.dirty.insert(Key::Node(node));
            }
        }
        self.cluster = cluster;
        self.dirty.insert(Key::Cluster);
        Ok(())
    }
}

/// Deciding.
impl Metadata {
    /// The record after `change`, unless that leaves it as it is.
    pub(super) fn amend_cluster(&self, change: impl FnOnce(&mut ClusterRecord)) -> Option<ClusterRecord> {
        let mut cluster = self.cluster.clone();
        change(&mut cluster);
        (cluster != self.cluster).then_some(cluster)
    }

    pub(super) fn plan_registration(&self, node: &Node, roster: &Roster) -> Result<Plan, Refusal> {
        let (id, known) = (node.id(), self.node(node.id()));
        if self.has_departed(id) {
            return Err(InvalidRequest.because(format!(
                "node {id} was decommissioned; join with another id and an empty data directory"
            )));
        }
        if node.format < self.format() {
            return Err(InvalidRequest.because(format!(
                "the cluster writes format {}, and node {id} reads only up to {}; upgrade it",
                self.format(),
                node.format
            )));
        }
        // A newer node may know settings that this one does not. They count once every node does.
        let is_readable = SharedSettings::parse(&node.topic_defaults).is_ok();
        let cluster = self.amend_cluster(|cluster| {
            let is_news = known.is_none_or(|known| known.rack != node.rack);
            cluster.unsettled |= is_news && !self.topics.is_empty();
            let mut others = self.nodes().filter(|other| other.id() != id);
            if is_readable && others.all(|other| other.topic_defaults == node.topic_defaults) {
                cluster.topic_defaults.clone_from(&node.topic_defaults);
            }
            let reads = |other| self.node(other).map_or(0, |other| other.format);
            let all_read = roster.ids().filter(|other| *other != id).map(reads).fold(node.format, u32::min);
            cluster.format = cluster.format.max(all_read);
        });
        Ok(Plan {
            change: (known != Some(node)).then(|| Change::Node(node.clone())),
            cluster,
            ..Plan::default()
        })
    }

    pub(super) fn plan_decommission(&self, node: NodeId, roster: &Roster) -> Result<Plan, Refusal> {
        if self.has_departed(node) || roster.known(node)?.leaving {
            return Ok(Plan::default());
        }
        let remaining = roster.size() - 1;
        if remaining == 0 {
            return Err(InvalidReplicationFactor.because(format!("node {node} is the cluster's last")));
        }
        let in_use = || self.lanes.iter().filter(|lane| !lane.is_empty());
        let by_lane = in_use().filter(|lane| lane.members.len() > remaining);
        let by_lane = by_lane.filter_map(|lane| Some((self.a_topic_in(lane.id)?, lane.members.len())));
        let unpinned = self.topics().filter(|topic| topic.marks.iter().any(|mark| !mark.pinned));
        let by_factor = unpinned.filter_map(|topic| Some((&**topic, usize::from(topic.replication?))));
        if let Some((topic, factor)) = by_lane.chain(by_factor).find(|(_, factor)| *factor > remaining) {
            return Err(InvalidReplicationFactor.because(format!(
                "without node {node} the cluster would have {remaining} node(s), and topic {} has {factor} \
                 replicas; add a node or lower the topic's replication factor first",
                topic.name
            )));
        }
        let awaits_sealed = |lane| self.moves.values().any(|it| it.to == lane && it.stage == Stage::Sealing);
        let stranded = self.lanes.iter().filter(|lane| {
            lane.has(node) && !roster.works(lane) && (lane.partitions > 0 || awaits_sealed(lane.id))
        });
        if let Some(topic) = stranded.filter_map(|lane| self.a_topic_in(lane.id)).next() {
            return Err(InvalidReplicaAssignment.because(format!(
                "topic {} has a partition on node {node} without a live majority to copy it from; bring its \
                 nodes back or delete the topic first",
                topic.name
            )));
        }
        let shifts = self.cancel_moves(|it| self.known_lane(it.to).has(node));
        let cluster = self.amend_cluster(|cluster| {
            cluster.leaving.insert(node.0, self.replicas_on(node) as u64);
            cluster.unsettled = true;
        });
        Ok(Plan { shifts, cluster, ..Plan::default() })
    }

    pub(super) fn plan_stay(&self, node: NodeId, roster: &Roster) -> Result<Plan, Refusal> {
        if !roster.known(node)?.leaving {
            return Err(InvalidRequest.because(format!("node {node} is not being decommissioned")));
        }
        let shifts = self.cancel_moves(|it| !it.manual && self.known_lane(it.from).has(node));
        let cluster = self.amend_cluster(|cluster| {
            cluster.leaving.remove(&node.0);
            cluster.unsettled = true;
        });
        Ok(Plan { shifts, cluster, ..Plan::default() })
    }

    pub(super) fn plan_tending(&self, tend: &Tend, roster: &Roster) -> Plan {
        let mut plan =
            if self.cluster.unsettled { self.plan_balance(roster, tend.calm) } else { Plan::default() };
        let targets: BTreeSet<_> = plan.shifts.iter().map(|shift| shift.to).collect();
        plan.retired = self.spare_lanes(roster).filter(|lane| !targets.contains(lane)).collect();

        // An old lane that has died with a leaving node will never say that it has dropped its copies.
        let is_lost = |lane: &DataLane| self.is_draining(lane) && !roster.works(lane);
        let orphans =
            self.moves().filter(|(_, it)| it.stage == Stage::Adopted && is_lost(self.known_lane(it.from)));
        plan.shifts.extend(orphans.map(|(partition, _)| Shift::new(partition, ShiftKind::End)));

        let all_alive = roster.staying().all(|node| node.alive);
        let is_quiet = plan.shifts.is_empty() && self.moves.is_empty() && self.cluster.leaving.is_empty();
        plan.cluster = self.amend_cluster(|cluster| {
            cluster.unsettled &= !(is_quiet && all_alive && tend.calm);
            let present = if cluster.voters.is_empty() { &tend.voters } else { &cluster.voters };
            if let Some(voters) = choose_voters(present, roster).filter(|voters| voters != present) {
                cluster.voters = voters;
            }
            let is_gone = |id: &NodeId| {
                let votes = tend.voters.contains(&id.0) || cluster.voters.contains(&id.0);
                self.is_leaving(*id) && !votes && !self.lanes.iter().any(|lane| lane.has(*id))
            };
            for id in roster.ids().filter(is_gone).collect::<Vec<_>>() {
                cluster.leaving.remove(&id.0);
                cluster.for_node.remove(&id.0);
                cluster.departed.push(id.0);
            }
            let reads = |id| self.node(id).map_or(0, |node| node.format);
            cluster.format = cluster.format.max(roster.ids().map(reads).min().unwrap_or(0));
        });
        plan
    }

    /// The empty lanes that the next topic would not take either.
    fn spare_lanes(&self, roster: &Roster) -> impl Iterator<Item = u32> {
        let in_use = self.lanes.iter().filter(|lane| !lane.is_empty()).map(|lane| lane.members.len());
        let factors: BTreeSet<_> = in_use.chain([roster.default_factor()]).collect();
        let wanted: Vec<_> = factors.into_iter().flat_map(|factor| roster.wanted(factor)).collect();
        let is_spare = move |lane: &&DataLane| lane.is_empty() && !wanted.iter().any(|list| lane.fits(list));
        self.lanes.iter().filter(is_spare).map(|lane| lane.id.0)
    }
}

/// Five voters, or three, over as many racks as there are, by id. A voter that is down keeps its seat, so that
/// a restart changes nothing. `None` if every choice would lack a live majority.
fn choose_voters(present: &[i32], roster: &Roster) -> Option<Vec<i32>> {
    let votes = |node: &Candidate| present.contains(&node.member.node);
    let eligible: Vec<_> = roster.staying().filter(|node| node.alive || votes(node)).collect();
    let seats = match eligible.len() {
        5.. => 5,
        3.. => 3,
        // A second voter would only be a second node whose failure stops the lane.
        _ => eligible.iter().filter(|node| votes(node)).count().max(1),
    };
    let choose = |live_first: bool| {
        let (mut rest, mut chosen) = (eligible.clone(), Vec::<&Candidate>::new());
        for _ in 0..seats {
            let rank = |at: &usize| {
                let node = rest[*at];
                let in_its_rack = chosen.iter().filter(|other| other.rack == node.rack).count();
                (live_first && !node.alive, in_its_rack, !votes(node), !node.alive)
            };
            chosen.push(rest.remove((0..rest.len()).min_by_key(rank)?));
        }
        chosen.sort_unstable_by_key(|node| node.member.node);
        let has_majority = chosen.iter().filter(|node| node.alive).count() > seats / 2;
        has_majority.then(|| chosen.iter().map(|node| node.member.node).collect())
    };
    choose(false).or_else(|| choose(true))
}
