//! Partitions on their way from one lane to another, and the requests that send them or call them back.

use loglane_records::{LaneId, PartitionId, TopicSerial};
use prost::Enumeration;

use super::RefusalKind::{NoReassignment, ReassignmentInProgress, UnknownTopic};
use super::format::{BadFormat, Change, MoveRecord, Shift, ShiftKind, TopicRecord};
use super::placement::Placement;
use super::plan::Plan;
use super::rows::Key;
use super::{
    Advances, Assignment, Metadata, Reassignment, Refusal, RefusalKind, Replication, Roster, TopicRef,
};
use crate::topic::{Mark, Topic};

/// A partition has at most one move at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Move {
    /// The metadata version that began it.
    pub id: u64,
    pub from: LaneId,
    pub to: LaneId,
    pub stage: Stage,
    /// Whether a user asked for it. The partition is then pinned where it arrives.
    pub manual: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Enumeration)]
pub enum Stage {
    /// The new replicas copy ahead. Only now can the move be cancelled.
    Copying = 0,
    /// The old lane takes no more writes, or is about to.
    Sealing = 1,
    /// The new lane serves the partition, and the old one still has its copy.
    Adopted = 2,
}

/// Takes a move to its next stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Advance {
    pub partition: PartitionId,
    pub id: u64,
    pub step: Step,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Seal,
    Adopt { epoch_base: i32 },
    End,
}

impl Advance {
    pub(super) fn shift(&self) -> Shift {
        match self.step {
            Step::Seal => Shift::new(self.partition, ShiftKind::Seal),
            Step::Adopt { epoch_base } => {
                Shift { epoch_base, ..Shift::new(self.partition, ShiftKind::Adopt) }
            }
            Step::End => Shift::new(self.partition, ShiftKind::End),
        }
    }
}

impl From<Move> for MoveRecord {
    fn from(Move { id, from, to, stage, manual }: Move) -> Self {
        Self { id, from: from.0, to: to.0, stage: stage.into(), manual }
    }
}

impl From<MoveRecord> for Move {
    fn from(record: MoveRecord) -> Self {
        let (from, to) = (LaneId(record.from), LaneId(record.to));
        Self { id: record.id, from, to, stage: record.stage(), manual: record.manual }
    }
}

/// Reading and applying.
impl Metadata {
    /// By partition.
    pub fn moves(&self) -> impl ExactSizeIterator<Item = (PartitionId, Move)> {
        self.moves.iter().map(|(partition, it)| (*partition, *it))
    }

    pub fn move_of(&self, partition: PartitionId) -> Option<Move> {
        self.moves.get(&partition).copied()
    }

    pub fn moves_of(&self, topic: TopicSerial) -> impl Iterator<Item = (PartitionId, Move)> {
        let all = PartitionId { topic, index: 0 }..=PartitionId { topic, index: u32::MAX };
        self.moves.range(all).map(|(partition, it)| (*partition, *it))
    }

    pub(super) fn shift(&mut self, shift: Shift) -> Result<(), BadFormat> {
        let partition = PartitionId::from_bits(shift.partition);
        let lane =
            self.topics.get(&partition.topic).and_then(|topic| topic.lanes.get(partition.index as usize));
        let lane = *lane.ok_or_else(|| BadFormat::new("an unknown partition"))?;
        let next = match (ShiftKind::try_from(shift.kind).map_err(BadFormat::new)?, self.move_of(partition)) {
            (ShiftKind::Pin, _) => return self.mark(partition, |_, mark| mark.pinned = true),
            (ShiftKind::End, Some(_)) => return self.end_move(partition),
            (kind @ (ShiftKind::Begin | ShiftKind::Reassign), None) => {
                let manual = kind == ShiftKind::Reassign;
                Move { id: self.version, from: lane, to: LaneId(shift.to), stage: Stage::Copying, manual }
            }
            (ShiftKind::Seal, Some(it)) => Move { stage: Stage::Sealing, ..it },
            (ShiftKind::Adopt, Some(it)) => {
                self.lane_mut(lane)?.partitions -= 1;
                self.lane_mut(it.to)?.partitions += 1;
                self.mark(partition, |lane, mark| {
                    *lane = it.to;
                    *mark = Mark { epoch_base: shift.epoch_base, pinned: mark.pinned || it.manual };
                })?;
                Move { stage: Stage::Adopted, ..it }
            }
            _ => return Err(BadFormat::new("a step that its move cannot take")),
        };
        self.put_move(partition, next)?;
        [next.from, next.to].into_iter().try_for_each(|lane| self.touch_lane(lane))
    }

    pub(super) fn put_move(&mut self, partition: PartitionId, it: Move) -> Result<(), BadFormat> {
        self.dirty.insert(Key::Move(partition));
        if self.moves.insert(partition, it).is_none() {
            self.lane_mut(it.from)?.moves += 1;
            self.lane_mut(it.to)?.moves += 1;
        }
        Ok(())
    }

    pub(super) fn end_move(&mut self, partition: PartitionId) -> Result<(), BadFormat> {
        self.dirty.insert(Key::Move(partition));
        for lane in self.moves.remove(&partition).into_iter().flat_map(|it| [it.from, it.to]) {
            self.lane_mut(lane)?.moves -= 1;
            self.touch_lane(lane)?;
        }
        Ok(())
    }

    fn mark(
        &mut self,
        PartitionId { topic, index }: PartitionId,
        change: impl FnOnce(&mut LaneId, &mut Mark),
    ) -> Result<(), BadFormat> {
        self.dirty.extend(Key::runs(topic, index..index + 1));
        let Topic { lanes, marks, .. } = self.topic_mut(topic)?;
        change(&mut lanes[index as usize], &mut marks[index as usize]);
        Ok(())
    }
}

/// Deciding.
impl Metadata {
    /// Keeps the steps that are next for their moves. The others are repeats, or of moves that are gone.
    pub(super) fn plan_advances(&self, advances: &Advances) -> Plan {
        let mut stages = std::collections::HashMap::new();
        let mut is_next = |shift: &Shift, id: u64| {
            let partition = PartitionId::from_bits(shift.partition);
            let Some(it) = self.move_of(partition).filter(|it| it.id == id) else { return false };
            let stage = stages.entry(partition).or_insert(Some(it.stage));
            *stage = match (*stage, shift.kind()) {
                (Some(Stage::Copying), ShiftKind::Seal) => Some(Stage::Sealing),
                (Some(Stage::Sealing), ShiftKind::Adopt) if shift.epoch_base > 0 => Some(Stage::Adopted),
                (Some(Stage::Adopted), ShiftKind::End) => None,
                _ => return false,
            };
            true
        };
        let steps = advances.shifts.iter().zip(&advances.ids);
        let shifts = steps.filter(|(shift, id)| is_next(shift, **id)).map(|(shift, _)| *shift).collect();
        Plan { shifts, ..Plan::default() }
    }

    pub(super) fn plan_reassignment(&self, asked: &Reassignment, roster: &Roster) -> Result<Plan, Refusal> {
        let topic = self.existing(&TopicRef::by_name(&asked.topic))?;
        let name = || format!("partition {} of topic {}", asked.partition, topic.name);
        let (partition, lane) = topic
            .partition(asked.partition)
            .ok_or_else(|| UnknownTopic.because(format!("there is no {}", name())))?;
        let (under_way, mut placement) = (self.move_of(partition), Placement::new(self, roster));
        // A move between two lanes of the same nodes would copy the partition for nothing.
        let mut present = under_way.map(|it| it.to).into_iter().chain([lane]);
        let to = if asked.cancel {
            under_way.ok_or_else(|| NoReassignment.because(format!("{} is not being moved", name())))?.from
        } else if let Some(lane) = present.find(|it| placement.would_do(*it, &asked.replicas)) {
            lane
        } else {
            let assignment = Assignment { partition: asked.partition, replicas: asked.replicas.clone() };
            LaneId(placement.assign(asked.replicas.len(), [&assignment])?[0])
        };
        let pin =
            (!topic.marks[partition.index as usize].pinned).then(|| Shift::new(partition, ShiftKind::Pin));
        let end = under_way.map(|_| Shift::new(partition, ShiftKind::End));
        let shifts = match under_way {
            Some(it) if it.to == to => [pin.filter(|_| !it.manual), None],
            Some(it) if it.stage > Stage::Copying => {
                let message =
                    format!("{} is being handed to its new replicas, which cannot be undone", name());
                return Err(ReassignmentInProgress.because(message));
            }
            // Unless it is pinned, the cluster would begin its own move again.
            Some(it) if asked.cancel => [end, pin.filter(|_| !it.manual)],
            _ if to == lane => [end, pin],
            _ if !roster.works(self.known_lane(lane)) => {
                let message = format!("{} cannot move while most of its replicas are down", name());
                return Err(RefusalKind::InvalidReplicaAssignment.because(message));
            }
            _ => [end, Some(Shift { to: to.0, ..Shift::new(partition, ShiftKind::Reassign) })],
        };
        let shifts = shifts.into_iter().flatten().collect();
        Ok(Plan { shifts, new_lanes: placement.finish(), ..Plan::default() })
    }

    pub(super) fn plan_replication(&self, asked: &Replication, roster: &Roster) -> Result<Plan, Refusal> {
        let topic = self.existing(&TopicRef::by_name(&asked.topic))?;
        let replication = Some(roster.check_factor(asked.factor)? as u32);
        if self.moves_of(topic.serial).any(|(_, it)| it.manual) {
            let message = format!("partitions of topic {} are being reassigned", topic.name);
            return Err(ReassignmentInProgress.because(message));
        }
        let record = TopicRecord { replication, unpin: true, ..TopicRecord::from(&**topic) };
        let cluster = self.amend_cluster(|cluster| cluster.unsettled = true);
        Ok(Plan { change: Some(Change::Topic(record)), cluster, ..Plan::default() })
    }

    /// Cancels those moves that still can be and that `unwanted` picks.
    pub(super) fn cancel_moves(&self, unwanted: impl Fn(&Move) -> bool) -> Vec<Shift> {
        let cancelled = self.moves().filter(|(_, it)| it.stage == Stage::Copying && unwanted(it));
        cancelled.map(|(partition, _)| Shift::new(partition, ShiftKind::End)).collect()
    }
}
