//! Which nodes hold a new partition, and so which lane carries it.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};

use loglane_records::{LaneId, NodeId};
use rustc_hash::FxHashMap;

use super::RefusalKind::{InvalidReplicaAssignment, InvalidReplicationFactor, OverLimit, UnknownNode};
use super::format::LaneRecord;
use super::{Assignment, DataLane, Member, Metadata, Refusal};
use crate::Settings;

/// The most replica lists that manual assignments can bring a cluster to. What the cluster places itself may pass
/// it: that takes only one list for each node and replication factor.
pub const MAX_LISTS: usize = 256;

/// The cluster's nodes, as the control leader sees them now.
#[derive(Debug)]
pub struct Roster {
    nodes: BTreeMap<NodeId, Candidate>,
    led: BTreeSet<LaneId>,
    widths: BTreeMap<NodeId, usize>,
}

#[derive(Debug)]
pub(super) struct Candidate {
    pub member: Member,
    pub rack: Option<String>,
    pub alive: bool,
    pub leaving: bool,
}

impl Roster {
    /// A founder counts even if it died before it could register.
    pub fn new(metadata: &Metadata, founders: &[Member], is_alive: impl Fn(NodeId) -> bool) -> Self {
        let founders = founders.iter().filter(|founder| !metadata.has_departed(founder.id()));
        let registered = metadata.nodes().map(|node| (node.member, node.rack.clone()));
        let candidate = |(member, rack): (Member, _)| {
            let (alive, leaving) = (is_alive(member.id()), metadata.is_leaving(member.id()));
            (member.id(), Candidate { member, rack, alive, leaving })
        };
        let nodes = founders.map(|founder| (*founder, None)).chain(registered).map(candidate).collect();
        Self { nodes, led: BTreeSet::new(), widths: BTreeMap::new() }
    }

    /// Names the lanes that have a leader. One that was recovered by force has, though most members are dead.
    pub fn with_leaders(self, led: impl IntoIterator<Item = LaneId>) -> Self {
        Self { led: led.into_iter().collect(), ..self }
    }

    /// Tells how many lanes each live node asks for in a replica list, at least 1.
    pub fn with_widths(self, width: impl Fn(NodeId) -> Option<usize>) -> Self {
        Self { widths: self.ids().filter_map(|id| Some((id, width(id)?))).collect(), ..self }
    }

    /// Every node, by id.
    pub fn ids(&self) -> impl Iterator<Item = NodeId> {
        self.nodes.keys().copied()
    }

    pub(super) fn node(&self, id: NodeId) -> Option<&Candidate> {
        self.nodes.get(&id)
    }

    /// The same for a node that a user names.
    pub(super) fn known(&self, id: NodeId) -> Result<&Candidate, Refusal> {
        self.node(id).ok_or_else(|| UnknownNode.because(format!("the cluster has no node {id}")))
    }

    /// The nodes that can be given replicas, by id.
    pub(super) fn staying(&self) -> impl Iterator<Item = &Candidate> {
        self.nodes.values().filter(|node| !node.leaving)
    }

    pub(super) fn size(&self) -> usize {
        self.staying().count()
    }

    pub(super) fn default_factor(&self) -> usize {
        Settings::replication_factor_for(self.size()) as usize
    }

    pub(super) fn all_alive(&self, members: &[Member]) -> bool {
        members.iter().all(|member| self.node(member.id()).is_some_and(|node| node.alive))
    }

    /// Whether the lane has a leader, or the majority to elect one.
    pub(super) fn works(&self, lane: &DataLane) -> bool {
        let counts = |member: &&Member| {
            let node = self.node(member.id());
            node.is_some_and(|node| node.alive && (lane.members.len() > 2 || node.member == **member))
        };
        self.led.contains(&lane.id) || lane.members.iter().filter(counts).count() > lane.members.len() / 2
    }

    /// The replica lists that the cluster wants for a replication factor: one led by each node, dead or alive.
    pub(super) fn wanted(&self, factor: usize) -> Vec<Vec<Member>> {
        let ring = racks_in_turn(self.staying().collect());
        if factor > ring.len() { Vec::new() } else { rotations(ring, factor).collect() }
    }

    /// Over how many lanes a list's partitions are spread: as many as its narrowest live node asks for. Only the
    /// few lists that the cluster wants get more than one, so manual assignments cannot multiply the lanes.
    fn width(&self, list: &[Member]) -> usize {
        let narrowest = list.iter().filter_map(|member| self.widths.get(&member.id())).min();
        match narrowest {
            Some(&width @ 2..) if self.wanted(list.len()).iter().any(|wanted| wanted == list) => width,
            _ => 1,
        }
    }

    /// Checks a factor that a user asks for.
    pub(super) fn check_factor(&self, factor: i32) -> Result<usize, Refusal> {
        let why = match usize::try_from(factor) {
            Ok(factor) if (1..=self.size()).contains(&factor) => return Ok(factor),
            Ok(1..) => {
                format!("replication factor {factor} is more than the cluster's {} node(s)", self.size())
            }
            _ => format!("the replication factor must be at least 1, not {factor}"),
        };
        Err(InvalidReplicationFactor.because(why))
    }

    /// The nodes to spread over, racks in turn. Dead nodes only fill up what the live ones cannot, and
    /// only as a minority, since a lane needs its majority to start.
    fn ring(&self, factor: usize) -> Result<Vec<&Candidate>, Refusal> {
        self.check_factor(factor as i32)?;
        let (mut pool, dead): (Vec<_>, Vec<_>) = self.staying().partition(|node| node.alive);
        if pool.len() <= factor / 2 {
            let (needed, alive) = (factor / 2 + 1, pool.len());
            let message =
                format!("replication factor {factor} needs {needed} live node(s), and there are {alive}");
            return Err(InvalidReplicationFactor.because(message));
        }
        pool.extend(dead.into_iter().take(factor.saturating_sub(pool.len())));
        Ok(racks_in_turn(pool))
    }
}

/// The lanes for one request: those that exist where they fit, and new ones.
pub(super) struct Placement<'a> {
    metadata: &'a Metadata,
    roster: &'a Roster,
    /// Each list's lanes, the one whose turn it is first.
    picked: FxHashMap<Vec<Member>, VecDeque<u32>>,
    new_lanes: Vec<LaneRecord>,
    /// How many of the lists had no lane.
    new_lists: usize,
    /// Whether dead nodes were left out of a spread.
    pub uneven: bool,
}

impl<'a> Placement<'a> {
    pub fn new(metadata: &'a Metadata, roster: &'a Roster) -> Self {
        let (picked, new_lanes) = Default::default();
        Self { metadata, roster, picked, new_lanes, new_lists: 0, uneven: false }
    }

    /// A lane for each of `count` partitions. Leaders go round the nodes, beginning `start` places in.
    pub fn spread(&mut self, count: usize, factor: usize, start: usize) -> Result<Vec<u32>, Refusal> {
        self.go_round(self.roster.ring(factor)?, count, factor, start)
    }

    /// The same, going on from a topic's last partition.
    pub fn extend(&mut self, count: usize, factor: usize, last: LaneId) -> Result<Vec<u32>, Refusal> {
        let ring = self.roster.ring(factor)?;
        let leader = self.metadata.lane(last).and_then(|lane| lane.nodes().next());
        let start = ring.iter().position(|node| Some(node.member.id()) == leader).map_or(0, |at| at + 1);
        self.go_round(ring, count, factor, start)
    }

    fn go_round(
        &mut self,
        mut ring: Vec<&Candidate>,
        count: usize,
        factor: usize,
        start: usize,
    ) -> Result<Vec<u32>, Refusal> {
        let nodes = ring.len();
        self.uneven |= nodes < self.roster.size();
        ring.rotate_left(start % nodes);
        let round: Vec<_> = rotations(ring, factor).take(count).collect();
        Ok(round.iter().cycle().take(count).map(|list| self.lane_for(list)).collect())
    }

    /// A lane for each partition of a manual assignment.
    pub fn assign<'r>(
        &mut self,
        factor: usize,
        assignments: impl IntoIterator<Item = &'r Assignment>,
    ) -> Result<Vec<u32>, Refusal> {
        let lists: HashSet<_> = self.metadata.lanes().iter().map(|lane| &lane.members).collect();
        let room = MAX_LISTS.saturating_sub(lists.len());
        let lane = |assignment: &Assignment| {
            let members = self.members(&assignment.replicas, factor);
            let lane = self.lane_for(&members.map_err(|why| InvalidReplicaAssignment.because(why))?);
            if self.new_lists > room {
                let message = format!("a cluster has at most {MAX_LISTS} different replica lists");
                return Err(OverLimit.because(message));
            }
            Ok(lane)
        };
        assignments.into_iter().map(lane).collect()
    }

    /// Whether the lane is one of those that an assignment of these replicas stands for.
    pub fn would_do(&self, lane: LaneId, replicas: &[i32]) -> bool {
        self.members(replicas, replicas.len()).is_ok_and(|list| self.metadata.known_lane(lane).fits(&list))
    }

    /// The lanes to make.
    pub fn finish(self) -> Vec<LaneRecord> {
        self.new_lanes
    }

    fn members(&self, replicas: &[i32], factor: usize) -> Result<Vec<Member>, String> {
        if replicas.is_empty() {
            return Err("a partition is assigned no replicas".into());
        }
        if replicas.len() != factor {
            return Err(format!(
                "a partition is assigned {} replica(s), and others have {factor}",
                replicas.len()
            ));
        }
        let (mut members, mut alive) = (Vec::new(), 0);
        for &id in replicas {
            let node = self.roster.known(NodeId(id)).map_err(|refusal| refusal.message)?;
            if node.leaving {
                return Err(format!("node {id} is being decommissioned"));
            }
            if members.contains(&node.member) {
                return Err(format!("a partition is assigned node {id} more than once"));
            }
            members.push(node.member);
            alive += usize::from(node.alive);
        }
        if alive <= factor / 2 {
            return Err(format!("no majority of the nodes {replicas:?} is alive"));
        }
        Ok(members)
    }

    /// The lane for the next partition on these nodes. Their lanes take turns, the emptiest first.
    pub fn lane_for(&mut self, list: &[Member]) -> u32 {
        if !self.picked.contains_key(list) {
            let lanes = self.lanes_of(list);
            self.picked.insert(list.to_vec(), lanes);
        }
        let lanes = self.picked.get_mut(list).expect("it was picked above");
        let lane = lanes[0];
        lanes.rotate_left(1);
        lane
    }

    /// The list's lanes, the emptiest first. Those that it lacks are made together, so their ids are in a row.
    fn lanes_of(&mut self, list: &[Member]) -> VecDeque<u32> {
        let width = self.roster.width(list);
        let known = self.metadata.lanes().iter().filter(|lane| lane.fits(list)).take(width);
        let mut loads: Vec<_> = known.map(|lane| (lane.partitions + lane.moves, lane.id.0)).collect();
        self.new_lists += usize::from(loads.is_empty());
        // A node that is down may be the narrowest.
        let least = if self.roster.all_alive(list) { width } else { 1 };
        while loads.len() < least {
            loads.push((0, self.metadata.next_lane.0 + self.new_lanes.len() as u32));
            self.new_lanes.push(LaneRecord { members: list.to_vec(), ..LaneRecord::default() });
        }
        loads.sort_unstable();
        loads.into_iter().map(|(_, lane)| lane).collect()
    }
}

fn racks_in_turn(mut pool: Vec<&Candidate>) -> Vec<&Candidate> {
    // By id, so that a node's death does not change the replica lists, and with them the lanes.
    pool.sort_by_key(|node| node.member.node);
    let mut turns = HashMap::new();
    let mut ring: Vec<_> = (pool.into_iter())
        .map(|node| (*turns.entry(&node.rack).and_modify(|turn| *turn += 1).or_insert(0), node))
        .collect();
    ring.sort_by_key(|(turn, node)| (*turn, &node.rack));
    ring.into_iter().map(|(_, node)| node).collect()
}

/// A replica list led by each node of the ring.
fn rotations(mut ring: Vec<&Candidate>, factor: usize) -> impl Iterator<Item = Vec<Member>> {
    (0..ring.len()).map(move |_| {
        let list = across_racks(&ring, factor);
        ring.rotate_left(1);
        list
    })
}

/// `factor` nodes, led by the first, each the next in the ring of those whose rack has the fewest so far.
fn across_racks(ring: &[&Candidate], factor: usize) -> Vec<Member> {
    let mut rest = ring.to_vec();
    let mut chosen: Vec<&Candidate> = Vec::new();
    for _ in 0..factor {
        let in_its_rack = |at: &usize| chosen.iter().filter(|node| node.rack == rest[*at].rack).count();
        let next = (0..rest.len()).min_by_key(in_its_rack).expect("the ring has `factor` nodes");
        chosen.push(rest.remove(next));
    }
    chosen.iter().map(|node| node.member).collect()
}
