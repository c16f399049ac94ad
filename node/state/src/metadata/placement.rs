//! Which nodes hold a new partition, and so which lane carries it.

use std::collections::{BTreeMap, HashMap};

use loglane_records::{LaneId, NodeId};

use super::RefusalKind::{InvalidReplicaAssignment, InvalidReplicationFactor, OverLimit};
use super::format::LaneRecord;
use super::{Assignment, Member, Metadata, Refusal};

/// The most data lanes in a cluster. Only manual assignments come near it.
pub const MAX_LANES: usize = 256;

/// The nodes that can be given replicas, as the control leader sees them now.
#[derive(Debug)]
pub struct Roster(BTreeMap<NodeId, Candidate>);

#[derive(Debug)]
struct Candidate {
    member: Member,
    rack: Option<String>,
    alive: bool,
}

impl Roster {
    /// A founder counts even if it died before it could register.
    pub fn new(metadata: &Metadata, founders: &[Member], is_alive: impl Fn(NodeId) -> bool) -> Self {
        let founders = founders.iter().map(|founder| (*founder, None));
        let registered = metadata.nodes().map(|node| (node.member, node.rack.clone()));
        let candidate = |(member, rack): (Member, _)| {
            (member.id(), Candidate { member, rack, alive: is_alive(member.id()) })
        };
        Self(founders.chain(registered).map(candidate).collect())
    }

    pub(super) fn size(&self) -> usize {
        self.0.len()
    }

    /// The nodes to spread over, racks in turn. Dead nodes only fill up what the live ones cannot, and
    /// only as a minority, since a lane needs its majority to start.
    fn ring(&self, factor: usize) -> Result<Vec<&Candidate>, Refusal> {
        let (mut pool, dead): (Vec<_>, Vec<_>) = self.0.values().partition(|node| node.alive);
        if factor > self.size() {
            let message =
                format!("replication factor {factor} is more than the cluster's {} node(s)", self.size());
            return Err(InvalidReplicationFactor.because(message));
        }
        if pool.len() <= factor / 2 {
            let (needed, alive) = (factor / 2 + 1, pool.len());
            let message =
                format!("replication factor {factor} needs {needed} live node(s), and there are {alive}");
            return Err(InvalidReplicationFactor.because(message));
        }
        pool.extend(dead.into_iter().take(factor.saturating_sub(pool.len())));
        // By id, so that a node's death does not change the replica lists, and with them the lanes.
        pool.sort_by_key(|node| node.member.node);
        let mut turns = HashMap::new();
        let mut ring: Vec<_> = (pool.into_iter())
            .map(|node| (*turns.entry(&node.rack).and_modify(|turn| *turn += 1).or_insert(0), node))
            .collect();
        ring.sort_by_key(|(turn, node)| (*turn, &node.rack));
        Ok(ring.into_iter().map(|(_, node)| node).collect())
    }
}

/// The lanes for one request: those that exist where they fit, and new ones.
pub(super) struct Placement<'a> {
    metadata: &'a Metadata,
    roster: &'a Roster,
    picked: HashMap<Vec<Member>, u32>,
    new_lanes: Vec<LaneRecord>,
}

impl<'a> Placement<'a> {
    pub fn new(metadata: &'a Metadata, roster: &'a Roster) -> Self {
        Self { metadata, roster, picked: HashMap::new(), new_lanes: Vec::new() }
    }

    /// A lane for each of `count` partitions. Leaders go round the nodes, beginning `start` places in.
    pub fn spread(&mut self, count: usize, factor: i32, start: usize) -> Result<Vec<u32>, Refusal> {
        let factor = usize::try_from(factor).ok().filter(|factor| *factor > 0).ok_or_else(|| {
            InvalidReplicationFactor
                .because(format!("the replication factor must be at least 1, not {factor}"))
        })?;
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
        ring.rotate_left(start % nodes);
        let mut round = Vec::new();
        for _ in 0..count.min(nodes) {
            round.push(self.lane_for(across_racks(&ring, factor))?);
            ring.rotate_left(1);
        }
        Ok(round.into_iter().cycle().take(count).collect())
    }

    /// A lane for each partition of a manual assignment.
    pub fn assign<'r>(
        &mut self,
        factor: usize,
        assignments: impl IntoIterator<Item = &'r Assignment>,
    ) -> Result<Vec<u32>, Refusal> {
        let lane = |assignment: &Assignment| {
            let members = self.members(&assignment.replicas, factor);
            self.lane_for(members.map_err(|why| InvalidReplicaAssignment.because(why))?)
        };
        assignments.into_iter().map(lane).collect()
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
            let node =
                self.roster.0.get(&NodeId(id)).ok_or_else(|| format!("the cluster has no node {id}"))?;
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

    fn lane_for(&mut self, members: Vec<Member>) -> Result<u32, Refusal> {
        if let Some(lane) = self.picked.get(&members) {
            return Ok(*lane);
        }
        // Three or more replicas take back a node that lost its data. One or two lost their majority with it.
        let fits = |theirs: &[Member]| match members.len() {
            1 | 2 => theirs == members,
            _ => theirs.iter().map(Member::id).eq(members.iter().map(Member::id)),
        };
        let lane = match self.metadata.lanes().iter().find(|lane| fits(&lane.members)) {
            Some(lane) => lane.id.0,
            None => self.add_lane(members.clone())?,
        };
        self.picked.insert(members, lane);
        Ok(lane)
    }

    fn add_lane(&mut self, members: Vec<Member>) -> Result<u32, Refusal> {
        let id = self.metadata.lanes().len() + self.new_lanes.len() + 1;
        if id > MAX_LANES {
            return Err(
                OverLimit.because(format!("a cluster has at most {MAX_LANES} different replica lists"))
            );
        }
        self.new_lanes.push(LaneRecord { members, ..LaneRecord::default() });
        Ok(id as u32)
    }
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
