//! The data lanes: which exist, and what each must do to follow the topics.

use loglane_records::{LaneId, NodeId, TopicSerial};

use super::format::{BadFormat, LaneRecord};
use super::rows::Key;
use super::{Member, Metadata};

/// A lane that carries partitions. Its nodes never change: a partition gets others by moving to another lane.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DataLane {
    pub id: LaneId,
    /// Its replicas when it was made, the preferred leader first.
    pub members: Vec<Member>,
    pub(super) created: u64,
    /// The last version that created, deleted or moved partitions here.
    pub changed: u64,
    /// How many partitions it serves.
    pub partitions: usize,
    /// How many moves lead into it or out of it.
    pub moves: usize,
}

impl DataLane {
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = NodeId> + Clone {
        self.members.iter().map(Member::id)
    }

    pub fn has(&self, node: NodeId) -> bool {
        self.nodes().any(|member| member == node)
    }

    pub fn is_empty(&self) -> bool {
        self.partitions + self.moves == 0
    }

    /// Three or more replicas take back a node that lost its data. One or two lost their majority with it.
    pub(super) fn fits(&self, members: &[Member]) -> bool {
        match members.len() {
            1 | 2 => self.members == members,
            _ => self.nodes().eq(members.iter().map(Member::id)),
        }
    }
}

impl Metadata {
    pub fn lane(&self, id: LaneId) -> Option<&DataLane> {
        Some(&self.lanes[self.place_of(id).ok()?])
    }

    /// By id.
    pub fn lanes(&self) -> &[DataLane] {
        &self.lanes
    }

    /// The id that the next lane will get.
    pub fn next_lane(&self) -> LaneId {
        self.next_lane
    }

    /// Whether the lane existed and is gone for good. One that this node has not heard of yet is not retired.
    pub fn is_retired(&self, id: LaneId) -> bool {
        id != LaneId::CONTROL && id < self.next_lane && self.lane(id).is_none()
    }

    /// What a lane that has applied version `since` must do to be up to date: for each topic that was made,
    /// grown or deleted later, its partitions in the lane that have never moved, or none if it was deleted.
    /// `None` if the lane is up to date, or knows more than this node does.
    pub fn lane_changes(&self, id: LaneId, since: u64) -> Option<Vec<(TopicSerial, Vec<u32>)>> {
        let lane = self.lane(id).filter(|lane| lane.changed > since)?;
        let change = |serial: &TopicSerial| {
            let Some(topic) = self.topics.get(serial) else { return Some((*serial, Vec::new())) };
            let here = (0..).zip(&topic.lanes).filter(|(_, lane)| **lane == id).map(|(index, _)| index);
            let indexes: Vec<u32> = here.filter(|index| topic.epoch_base(*index) == 0).collect();
            (!indexes.is_empty()).then_some((*serial, indexes))
        };
        let versions = lane.created.max(since + 1)..=lane.changed;
        Some(self.changes.range(versions).filter_map(|(_, serial)| change(serial)).collect())
    }

    /// A lane that a topic or a move names.
    pub(super) fn known_lane(&self, id: LaneId) -> &DataLane {
        self.lane(id).expect("only an empty lane is retired")
    }

    pub(super) fn add_lane(&mut self, id: LaneId, LaneRecord { members, created, changed }: LaneRecord) {
        self.dirty.insert(Key::Lane(id));
        self.lanes.push(DataLane { id, members, created, changed, partitions: 0, moves: 0 });
    }

    pub(super) fn retire_lane(&mut self, id: LaneId) -> Result<(), BadFormat> {
        let place = self.place_of(id)?;
        if !self.lanes[place].is_empty() {
            return Err(BadFormat::new("the retirement of a lane that is in use"));
        }
        self.lanes.remove(place);
        self.dirty.insert(Key::Lane(id));
        Ok(())
    }

    pub(super) fn lane_mut(&mut self, id: LaneId) -> Result<&mut DataLane, BadFormat> {
        let place = self.place_of(id)?;
        Ok(&mut self.lanes[place])
    }

    /// Notes that the command being applied concerns the lane.
    pub(super) fn touch_lane(&mut self, id: LaneId) -> Result<(), BadFormat> {
        let version = self.version;
        if std::mem::replace(&mut self.lane_mut(id)?.changed, version) != version {
            self.dirty.insert(Key::Lane(id));
        }
        Ok(())
    }

    fn place_of(&self, id: LaneId) -> Result<usize, BadFormat> {
        self.lanes.binary_search_by_key(&id, |lane| lane.id).map_err(|_| BadFormat::new("an unknown lane"))
    }
}
