//! Metadata as the rows of a checkpoint or a snapshot. A change rewrites only the rows that it touches.

use std::ops::Range;

use loglane_records::{LaneId, NodeId, PartitionId, TopicSerial};
use prost::Message;

use super::Metadata;
use super::format::{
    self, BadFormat, ClusterRecord, GroupRecord, HeadRecord, LaneRecord, MoveRecord, Node, PartitionsRecord,
    Receipt, TopicRecord,
};
use crate::topic::Mark;

/// A row's key is a letter and a big-endian number, so keys sort in the order that restoring needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Key {
    Head,
    Cluster,
    /// The serial of the topic that this version deleted.
    Deletion(u64),
    /// The configs of the group that this version last changed.
    Group(u64),
    Lane(LaneId),
    Node(NodeId),
    /// What this version last changed about clients.
    Access(u64),
    /// The request that made this version.
    Receipt(u64),
    Topic(TopicSerial),
    /// The run of a topic's partitions that begins with this one.
    Partitions(PartitionId),
    Move(PartitionId),
}

/// How many partitions share a row.
const RUN: u32 = 256;

impl Key {
    /// The rows that hold these partitions of a topic.
    pub fn runs(topic: TopicSerial, indexes: Range<u32>) -> impl Iterator<Item = Self> {
        let firsts = (indexes.start / RUN * RUN..indexes.end).step_by(RUN as usize);
        firsts.map(move |index| Self::Partitions(PartitionId { topic, index }))
    }

    fn encode(self) -> Vec<u8> {
        let (letter, number) = match self {
            Self::Head => (b'a', 0),
            Self::Cluster => (b'c', 0),
            Self::Deletion(version) => (b'd', version),
            Self::Group(version) => (b'g', version),
            Self::Lane(lane) => (b'l', lane.0.into()),
            Self::Node(node) => (b'n', node.0.cast_unsigned().into()),
            Self::Access(version) => (b'q', version),
            Self::Receipt(version) => (b'r', version),
            Self::Topic(serial) => (b't', serial.0.into()),
            Self::Partitions(first) => (b'u', first.to_bits()),
            Self::Move(partition) => (b'v', partition.to_bits()),
        };
        [&[letter][..], &number.to_be_bytes()].concat()
    }
}

impl Metadata {
    /// The rows that changed since the last call. `None` removes one.
    pub fn changed_rows(&mut self) -> Vec<(Vec<u8>, Option<Vec<u8>>)> {
        std::mem::take(&mut self.dirty).into_iter().map(|key| (key.encode(), self.row(key))).collect()
    }

    /// All rows, sorted by key.
    pub fn rows(&self) -> Vec<(Vec<u8>, Vec<u8>)> {
        let keys = (self.version > 0)
            .then_some(Key::Head)
            .into_iter()
            .chain([Key::Cluster])
            .chain(self.changes.keys().map(|version| Key::Deletion(*version)))
            .chain(self.groups.keys())
            .chain(self.lanes.iter().map(|lane| Key::Lane(lane.id)))
            .chain(self.nodes.keys().map(|node| Key::Node(*node)))
            .chain(self.access.rows.keys().copied().map(Key::Access))
            .chain((self.oldest_receipt()..=self.version).map(Key::Receipt))
            .chain(self.topics.keys().map(|serial| Key::Topic(*serial)))
            .chain(self.topics().flat_map(|topic| Key::runs(topic.serial, 0..topic.lanes.len() as u32)))
            .chain(self.moves.keys().copied().map(Key::Move));
        keys.filter_map(|key| Some((key.encode(), self.row(key)?))).collect()
    }

    /// Replaces the whole state, or leaves it as it was.
    pub fn restore(&mut self, mut rows: Vec<(Vec<u8>, Vec<u8>)>) -> Result<(), BadFormat> {
        rows.sort_unstable();
        let mut restored = Self::new(self.settings.clone());
        for (key, value) in rows {
            restored.restore_row(&key, &value)?;
        }
        restored.access.current.acls.mark_changed(restored.version);
        restored.dirty.clear();
        *self = restored;
        Ok(())
    }

    /// Every version leaves one receipt, so their order gives their versions.
    fn oldest_receipt(&self) -> u64 {
        (self.version + 1).saturating_sub(self.receipt_order.len() as u64)
    }

    fn row(&self, key: Key) -> Option<Vec<u8>> {
        Some(match key {
            Key::Head => HeadRecord {
                format: self.format(),
                version: self.version,
                next_serial: self.next_serial.0,
                next_producer_id: self.next_producer_id,
                next_lane: self.next_lane.0,
            }
            .encode_to_vec(),
            Key::Cluster => {
                (self.cluster != ClusterRecord::default()).then(|| self.cluster.encode_to_vec())?
            }
            Key::Deletion(version) => {
                self.changes.get(&version).filter(|serial| self.is_deleted(**serial))?.0.encode_to_vec()
            }
            Key::Group(version) => self.groups.record(version)?.encode_to_vec(),
            Key::Lane(id) => {
                let lane = self.lane(id)?;
                let members = lane.members.clone();
                LaneRecord { members, created: lane.created, changed: lane.changed }.encode_to_vec()
            }
            Key::Node(id) => self.node(id)?.encode_to_vec(),
            Key::Access(version) => self.access.rows.get(&version)?.encode_to_vec(),
            Key::Receipt(version) => {
                let request = self.receipt_order.get(version.checked_sub(self.oldest_receipt())? as usize)?;
                let outcome = self.receipts.get(request)?.clone();
                Receipt { request: request.to_be_bytes().to_vec(), outcome }.encode_to_vec()
            }
            Key::Topic(serial) => TopicRecord::from(&**self.topic_by_serial(serial)?).encode_to_vec(),
            Key::Partitions(first) => {
                let topic = self.topic_by_serial(first.topic)?;
                let run = first.index as usize..topic.lanes.len().min((first.index + RUN) as usize);
                let marks = &topic.marks[run.clone()];
                PartitionsRecord {
                    lanes: topic.lanes[run].iter().map(|lane| lane.0).collect(),
                    epoch_bases: marks.iter().map(|mark| mark.epoch_base).collect(),
                    pinned: marks.iter().map(|mark| mark.pinned).collect(),
                }
                .encode_to_vec()
            }
            Key::Move(partition) => MoveRecord::from(self.move_of(partition)?).encode_to_vec(),
        })
    }

    fn restore_row(&mut self, key: &[u8], value: &[u8]) -> Result<(), BadFormat> {
        let unknown = || BadFormat::new(format!("a row with the key {}", key.escape_ascii()));
        let (letter, number) = key.split_first().ok_or_else(unknown)?;
        let number = u64::from_be_bytes(number.try_into().map_err(|_| unknown())?);
        match letter {
            b'a' => {
                let head = HeadRecord::decode(value)?;
                format::check(head.format)?;
                self.version = head.version;
                self.next_serial = TopicSerial(head.next_serial);
                self.next_producer_id = head.next_producer_id;
                self.next_lane = LaneId(head.next_lane);
            }
            b'c' => self.put_cluster(ClusterRecord::decode(value)?)?,
            b'd' => drop(self.changes.insert(number, TopicSerial(u32::decode(value)?))),
            b'g' => self.put_group(number, GroupRecord::decode(value)?)?,
            b'l' => self.add_lane(LaneId(number as u32), LaneRecord::decode(value)?),
            b'n' => self.put_node(Node::decode(value)?),
            b'q' => self.put_access(number, Message::decode(value)?)?,
            b'r' => self.keep(Receipt::decode(value)?)?,
            b't' => self.put_topic(&TopicRecord::decode(value)?)?,
            b'u' => {
                let PartitionsRecord { lanes, epoch_bases, pinned } = Message::decode(value)?;
                let marks = epoch_bases.into_iter().zip(pinned);
                let marks = marks.map(|(epoch_base, pinned)| Mark { epoch_base, pinned });
                self.add_partitions(PartitionId::from_bits(number).topic, &lanes, marks)?;
            }
            b'v' => self.put_move(PartitionId::from_bits(number), MoveRecord::decode(value)?.into())?,
            _ => return Err(unknown()),
        }
        Ok(())
    }
}
