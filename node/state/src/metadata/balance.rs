//! Which partitions the cluster moves of its own accord, and where to.
//!
//! For each replication factor it wants one replica list led by each node, and the same number of partitions in
//! each, of every topic and in all. That spreads leaders and replicas with few lanes. Every move takes a
//! partition onto a wanted list or narrows a difference, so the moves end, whichever of them come first.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use loglane_records::{LaneId, NodeId, PartitionId};
use rustc_hash::FxHashMap;

use super::format::{Shift, ShiftKind};
use super::placement::Placement;
use super::plan::Plan;
use super::{DataLane, Member, Metadata, Roster};
use crate::topic::Topic;

/// How many moves are under way at a time: one for this many partitions, within these bounds.
const PARTITIONS_PER_MOVE: usize = 64;
const MOVES: (usize, usize) = (32, 1024);

/// The moves of one round.
struct Moves<'a> {
    placement: Placement<'a>,
    shifts: Vec<Shift>,
    room: usize,
}

/// The partitions that are to have one replication factor, and that the cluster places.
struct Class<'a> {
    /// Those of a topic together.
    slots: Vec<Slot<'a>>,
    board: Board,
    list_of: FxHashMap<LaneId, Option<usize>>,
}

/// The wanted replica lists, and how many partitions each has or is getting.
struct Board {
    lists: Vec<Vec<Member>>,
    totals: Vec<usize>,
    /// The same for the topic at hand.
    counts: Vec<usize>,
}

struct Slot<'a> {
    partition: PartitionId,
    /// Where it is, or is going.
    lane: &'a DataLane,
    list: Option<usize>,
    can_move: bool,
}

impl Metadata {
    /// How many replicas the cluster wants for a partition of `topic` that is in `lane`.
    pub(super) fn wanted_factor(&self, topic: &Topic, lane: LaneId, roster: &Roster) -> usize {
        wanted_factor(topic, self.known_lane(lane), roster.default_factor())
    }

    /// The next moves. Those that drain a node or change a factor do not wait for the cluster to be `calm`
    /// and whole, as those do that only spread the load.
    pub(super) fn plan_balance(&self, roster: &Roster, calm: bool) -> Plan {
        let most = (self.partitions / PARTITIONS_PER_MOVE).clamp(MOVES.0, MOVES.1);
        // A move that waits for a dead node must not hold up the others.
        let is_active = |to| roster.all_alive(&self.known_lane(to).members);
        let room =
            most.saturating_sub(self.moves.values().filter(|it| !it.manual && is_active(it.to)).count());
        if room < most / 2 {
            return Plan::default();
        }
        let mut moves = Moves { placement: Placement::new(self, roster), shifts: Vec::new(), room };
        let mut classes = self.classify(roster, &mut moves);
        let spreads =
            calm && self.settings.auto_partition_rebalance && roster.staying().all(|node| node.alive);
        for (factor, class) in &mut classes {
            // Nodes often join in quick succession, and each would change the default factor again.
            let must_move =
                |lane: &DataLane| self.is_draining(lane) || (calm && lane.members.len() != *factor);
            class.house(must_move, roster, &mut moves);
        }
        for class in classes.values_mut().filter(|_| spreads) {
            class.house(|_| true, roster, &mut moves);
            class.level_topics(&mut moves);
            while class.level_totals(&mut moves) {}
        }
        Plan { shifts: moves.shifts, new_lanes: moves.placement.finish(), ..Plan::default() }
    }

    pub(super) fn is_draining(&self, lane: &DataLane) -> bool {
        lane.nodes().any(|node| self.is_leaving(node))
    }

    /// Sorts the partitions by the factor that they are to have. Pinned ones are only moved off leaving nodes.
    fn classify(&self, roster: &Roster, moves: &mut Moves<'_>) -> BTreeMap<usize, Class<'_>> {
        let works: FxHashMap<_, _> =
            self.lanes.iter().map(|lane| (lane.id, (lane, roster.works(lane)))).collect();
        let (mut classes, mut substitutes) = (BTreeMap::new(), HashMap::new());
        let default_factor = roster.default_factor();
        for topic in self.topics() {
            let mut moving = self.moves_of(topic.serial).peekable();
            for ((index, lane), mark) in (0..).zip(&topic.lanes).zip(&topic.marks) {
                let partition = PartitionId { topic: topic.serial, index };
                let under_way = moving.next_if(|(moving, _)| *moving == partition).map(|(_, it)| it);
                let (lane, works) = works[&under_way.map_or(*lane, |it| it.to)];
                let can_move = works && under_way.is_none();
                if !mark.pinned && !under_way.is_some_and(|it| it.manual) {
                    let factor = wanted_factor(topic, lane, default_factor);
                    let class = classes.entry(factor).or_insert_with(|| Class::new(roster.wanted(factor)));
                    class.add(partition, lane, can_move);
                } else if can_move
                    && let Some(list) =
                        substitutes.entry(lane.id).or_insert_with(|| self.substitute(lane, roster))
                {
                    moves.begin(partition, list);
                }
            }
        }
        classes
    }

    /// The lane's nodes, with each that is leaving replaced by a live one of another rack and little load.
    fn substitute(&self, lane: &DataLane, roster: &Roster) -> Option<Vec<Member>> {
        let staying = |id: NodeId| roster.node(id).filter(|node| !node.leaving);
        let mut seats: Vec<_> = self.is_draining(lane).then(|| lane.nodes().map(staying).collect())?;
        while let Some(empty) = seats.iter().position(Option::is_none) {
            let taken = || seats.iter().flatten();
            let free =
                roster.staying().filter(|node| node.alive && taken().all(|it| it.member != node.member));
            seats[empty] = Some(free.min_by_key(|node| {
                (taken().filter(|it| it.rack == node.rack).count(), self.replicas_on(node.member.id()))
            })?);
        }
        let list: Vec<_> = seats.into_iter().flatten().map(|node| node.member).collect();
        roster.all_alive(&list).then_some(list)
    }
}

/// A topic that follows the cluster gains replicas with it, and never loses any.
fn wanted_factor(topic: &Topic, lane: &DataLane, default_factor: usize) -> usize {
    topic.replication.map_or(default_factor.max(lane.members.len()), usize::from)
}

impl Moves<'_> {
    /// Whether there was room for the move.
    fn begin(&mut self, partition: PartitionId, list: &[Member]) -> bool {
        let has_room = self.shifts.len() < self.room;
        if has_room {
            let to = self.placement.lane_for(list);
            self.shifts.push(Shift { to, ..Shift::new(partition, ShiftKind::Begin) });
        }
        has_room
    }
}

impl<'a> Class<'a> {
    fn new(lists: Vec<Vec<Member>>) -> Self {
        let board = Board { totals: vec![0; lists.len()], counts: vec![0; lists.len()], lists };
        Self { slots: Vec::new(), board, list_of: FxHashMap::default() }
    }

    fn add(&mut self, partition: PartitionId, lane: &'a DataLane, can_move: bool) {
        let Board { lists, totals, .. } = &mut self.board;
        let list = *self.list_of.entry(lane.id).or_insert_with(|| lists.iter().position(|it| lane.fits(it)));
        list.into_iter().for_each(|list| totals[list] += 1);
        self.slots.push(Slot { partition, lane, list, can_move });
    }

    /// Calls `visit` with each topic's partitions, and the board showing that topic, until it returns `None`.
    fn each_topic(&mut self, mut visit: impl FnMut(&mut Board, &mut [Slot<'a>]) -> Option<()>) {
        self.slots.chunk_by_mut(|a, b| a.partition.topic == b.partition.topic).try_for_each(|slots| {
            self.board.counts.fill(0);
            slots.iter().filter_map(|slot| slot.list).for_each(|list| self.board.counts[list] += 1);
            visit(&mut self.board, slots)
        });
    }

    /// Takes the partitions of the lanes that `must_move` picks onto wanted lists.
    fn house(&mut self, must_move: impl Fn(&DataLane) -> bool, roster: &Roster, moves: &mut Moves<'_>) {
        let lists = &self.board.lists;
        let open: Vec<_> = (0..lists.len()).filter(|list| roster.all_alive(&lists[*list])).collect();
        self.each_topic(|board, slots| {
            for slot in slots.iter_mut().filter(|it| it.list.is_none() && it.can_move && must_move(it.lane)) {
                let kept = |list: usize| board.lists[list].iter().filter(|it| slot.lane.has(it.id())).count();
                let to = *open.iter().min_by_key(|list| (board.load(**list), Reverse(kept(**list))))?;
                board.shift(slot, to, moves)?;
            }
            Some(())
        });
    }

    /// Makes each topic's counts differ by at most one.
    fn level_topics(&mut self, moves: &mut Moves<'_>) {
        self.each_topic(|board, slots| {
            let mut searched = Vec::new();
            loop {
                let (to, from) = extremes(board.lists.len(), |list| board.load(list))?;
                if board.counts[from] <= board.counts[to] + 1 {
                    return Some(());
                }
                searched.resize(board.lists.len(), 0);
                let Some(skipped) = slots[searched[from]..].iter().position(|slot| slot.can_leave(from))
                else {
                    return Some(());
                };
                searched[from] += skipped;
                board.shift(&mut slots[searched[from]], to, moves)?;
            }
        });
    }

    /// Narrows the totals in ways that keep each topic level. Whether it moved anything.
    fn level_totals(&mut self, moves: &mut Moves<'_>) -> bool {
        let before = moves.shifts.len();
        self.each_topic(|board, slots| {
            let (to, from) = extremes(board.lists.len(), |list| board.totals[list])?;
            (board.totals[from] > board.totals[to] + 1).then_some(())?;
            match slots.iter_mut().find(|slot| slot.can_leave(from)) {
                Some(slot) if board.counts[from] > board.counts[to] => board.shift(slot, to, moves),
                _ => Some(()),
            }
        });
        moves.shifts.len() > before
    }
}

impl Board {
    fn load(&self, list: usize) -> (usize, usize) {
        (self.counts[list], self.totals[list])
    }

    /// `None` if the round is full.
    fn shift(&mut self, slot: &mut Slot<'_>, to: usize, moves: &mut Moves<'_>) -> Option<()> {
        moves.begin(slot.partition, &self.lists[to]).then_some(())?;
        if let Some(from) = slot.list.replace(to) {
            self.counts[from] -= 1;
            self.totals[from] -= 1;
        }
        self.counts[to] += 1;
        self.totals[to] += 1;
        slot.can_move = false;
        Some(())
    }
}

impl Slot<'_> {
    fn can_leave(&self, list: usize) -> bool {
        self.can_move && self.list == Some(list)
    }
}

/// The lightest and the heaviest of `count` lists.
fn extremes<K: Ord>(count: usize, load: impl Fn(usize) -> K) -> Option<(usize, usize)> {
    Some(((0..count).min_by_key(|list| load(*list))?, (0..count).max_by_key(|list| load(*list))?))
}
