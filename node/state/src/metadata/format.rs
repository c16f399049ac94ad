//! The control lane's commands and rows, as they are stored.

use std::collections::BTreeMap;

use loglane_records::{NodeId, PartitionId};
use prost::{Enumeration, Message, Oneof};
use uuid::Uuid;

use super::access::AccessRecord;
use super::{Outcome, Stage};
use crate::Topic;

/// The newest format that this build reads. It goes up when older code would misread a command or a row of any
/// lane. A cluster writes the newest that all its nodes read: see [`super::Metadata::format`].
pub const FORMAT: u32 = 2;

/// A command or a row that this build cannot read.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("unreadable cluster metadata: {0}")]
pub struct BadFormat(String);

impl BadFormat {
    pub(super) fn new(what: impl ToString) -> Self {
        Self(what.to_string())
    }
}

impl From<prost::DecodeError> for BadFormat {
    fn from(error: prost::DecodeError) -> Self {
        Self::new(error)
    }
}

pub(super) fn check(format: u32) -> Result<(), BadFormat> {
    match format {
        1..=FORMAT => Ok(()),
        other => Err(BadFormat(format!("it has format {other}, and this build reads up to format {FORMAT}"))),
    }
}

pub(super) fn uuid(bytes: &[u8]) -> Result<Uuid, BadFormat> {
    Uuid::from_slice(bytes).map_err(BadFormat::new)
}

/// One life of a node. A node that has lost its data comes back as a new incarnation.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
pub struct Member {
    #[prost(int32, tag = "1")]
    pub node: i32,
    #[prost(uint32, tag = "2")]
    pub incarnation: u32,
}

impl Member {
    pub fn id(&self) -> NodeId {
        NodeId(self.node)
    }
}

/// A node as it registered itself. `host` and `port` are where Kafka clients reach it.
#[derive(Clone, PartialEq, Eq, Message)]
pub struct Node {
    #[prost(message, required, tag = "1")]
    pub member: Member,
    #[prost(string, tag = "2")]
    pub host: String,
    #[prost(int32, tag = "3")]
    pub port: i32,
    #[prost(string, optional, tag = "4")]
    pub rack: Option<String>,
    /// `HOST:PORT` for gRPC clients.
    #[prost(string, optional, tag = "5")]
    pub grpc: Option<String>,
    /// Its version of Loglane.
    #[prost(string, tag = "6")]
    pub software: String,
    /// The newest format that it reads.
    #[prost(uint32, tag = "7")]
    pub format: u32,
    /// The defaults for topic configs that it was started with.
    #[prost(btree_map = "string, string", tag = "8")]
    pub topic_defaults: BTreeMap<String, String>,
    /// Its further Kafka listeners, by name. From format 2 on.
    #[prost(btree_map = "string, message", tag = "9")]
    pub listeners: BTreeMap<String, Endpoint>,
}

#[derive(Clone, PartialEq, Eq, Message)]
pub struct Endpoint {
    #[prost(string, tag = "1")]
    pub host: String,
    #[prost(int32, tag = "2")]
    pub port: i32,
}

impl Node {
    /// With the host and port of this listener, if it has one of that name.
    pub fn at(mut self, listener: &str) -> Self {
        if let Some(Endpoint { host, port }) = self.listeners.remove(listener) {
            (self.host, self.port) = (host, port);
        }
        self
    }

    pub fn id(&self) -> NodeId {
        self.member.id()
    }
}

#[derive(Message)]
pub(super) struct Command {
    #[prost(uint32, tag = "1")]
    pub format: u32,
    #[prost(message, required, tag = "2")]
    pub receipt: Receipt,
    /// They take the next lane ids, before the change is made.
    #[prost(message, repeated, tag = "3")]
    pub new_lanes: Vec<LaneRecord>,
    #[prost(oneof = "Change", tags = "4, 5, 6, 7, 8, 30")]
    pub change: Option<Change>,
    #[prost(message, repeated, tag = "9")]
    pub shifts: Vec<Shift>,
    /// Lanes that are empty after the shifts.
    #[prost(uint32, repeated, tag = "10")]
    pub retired: Vec<u32>,
    #[prost(message, optional, tag = "11")]
    pub cluster: Option<ClusterRecord>,
}

#[derive(Oneof)]
pub(super) enum Change {
    #[prost(message, tag = "4")]
    Node(Node),
    /// Makes or changes the topic with that serial.
    #[prost(message, tag = "5")]
    Topic(TopicRecord),
    #[prost(uint32, tag = "6")]
    DeleteTopic(u32),
    #[prost(int64, tag = "7")]
    NextProducerId(i64),
    /// Replaces all of a group's configs.
    #[prost(message, tag = "8")]
    Group(GroupRecord),
    #[prost(message, tag = "30")]
    Access(AccessRecord),
}

/// A change to where one partition is, or is going.
#[derive(Clone, Copy, PartialEq, Message)]
pub(super) struct Shift {
    #[prost(uint64, tag = "1")]
    pub partition: u64,
    #[prost(enumeration = "ShiftKind", tag = "2")]
    pub kind: i32,
    /// For a beginning.
    #[prost(uint32, tag = "3")]
    pub to: u32,
    /// For an adoption.
    #[prost(int32, tag = "4")]
    pub epoch_base: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub(super) enum ShiftKind {
    /// The cluster begins a move.
    Begin = 0,
    /// A user does.
    Reassign = 1,
    Seal = 2,
    Adopt = 3,
    /// The move is over, or cancelled.
    End = 4,
    Pin = 5,
}

impl Shift {
    pub fn new(partition: PartitionId, kind: ShiftKind) -> Self {
        Self { partition: partition.to_bits(), kind: kind.into(), ..Self::default() }
    }
}

#[derive(Message)]
pub(super) struct MoveRecord {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint32, tag = "2")]
    pub from: u32,
    #[prost(uint32, tag = "3")]
    pub to: u32,
    #[prost(enumeration = "Stage", tag = "4")]
    pub stage: i32,
    #[prost(bool, tag = "5")]
    pub manual: bool,
}

/// What holds for the cluster as a whole. A command replaces all of it.
#[derive(Clone, PartialEq, Message)]
pub(super) struct ClusterRecord {
    /// 0 until every founder has registered.
    #[prost(uint32, tag = "1")]
    pub format: u32,
    /// The nodes that are to vote in the control lane. Empty means the founders.
    #[prost(int32, repeated, tag = "2")]
    pub voters: Vec<i32>,
    /// The nodes that are being drained, each with the replicas that it had at the start.
    #[prost(btree_map = "int32, uint64", tag = "3")]
    pub leaving: BTreeMap<i32, u64>,
    /// The nodes that were decommissioned. Their ids are never used again.
    #[prost(int32, repeated, tag = "4")]
    pub departed: Vec<i32>,
    /// Whether partitions may be where the cluster does not want them.
    #[prost(bool, tag = "5")]
    pub unsettled: bool,
    /// The last defaults for topic configs that all nodes were started with.
    #[prost(btree_map = "string, string", tag = "6")]
    pub topic_defaults: BTreeMap<String, String>,
    /// Broker settings that were set for all nodes while the cluster ran.
    #[prost(message, required, tag = "7")]
    pub for_all: SettingsRecord,
    /// The same for single nodes.
    #[prost(btree_map = "int32, message", tag = "8")]
    pub for_node: BTreeMap<i32, SettingsRecord>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct SettingsRecord {
    #[prost(btree_map = "string, string", tag = "1")]
    pub values: BTreeMap<String, String>,
}

/// What a request was answered.
#[derive(Message)]
pub(super) struct Receipt {
    #[prost(bytes = "vec", tag = "1")]
    pub request: Vec<u8>,
    #[prost(message, required, tag = "2")]
    pub outcome: Outcome,
}

#[derive(Message)]
pub(super) struct HeadRecord {
    #[prost(uint32, tag = "1")]
    pub format: u32,
    #[prost(uint64, tag = "2")]
    pub version: u64,
    #[prost(uint32, tag = "3")]
    pub next_serial: u32,
    #[prost(int64, tag = "4")]
    pub next_producer_id: i64,
    #[prost(uint32, tag = "5")]
    pub next_lane: u32,
}

#[derive(Message)]
pub(super) struct LaneRecord {
    #[prost(message, repeated, tag = "1")]
    pub members: Vec<Member>,
    #[prost(uint64, tag = "2")]
    pub created: u64,
    #[prost(uint64, tag = "3")]
    pub changed: u64,
}

#[derive(Message)]
pub(super) struct GroupRecord {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(btree_map = "string, string", tag = "2")]
    pub configs: BTreeMap<String, String>,
}

#[derive(Message)]
pub(super) struct TopicRecord {
    #[prost(uint32, tag = "1")]
    pub serial: u32,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(bytes = "vec", tag = "3")]
    pub id: Vec<u8>,
    /// The lanes of the partitions that a command adds. A row has none: they are in [`PartitionsRecord`]s.
    #[prost(uint32, repeated, tag = "4")]
    pub lanes: Vec<u32>,
    #[prost(btree_map = "string, string", tag = "5")]
    pub configs: BTreeMap<String, String>,
    #[prost(uint64, tag = "6")]
    pub version: u64,
    #[prost(uint32, optional, tag = "7")]
    pub replication: Option<u32>,
    /// Whether the added partitions are pinned.
    #[prost(bool, tag = "8")]
    pub pinned: bool,
    /// Whether the partitions that exist stop being so.
    #[prost(bool, tag = "9")]
    pub unpin: bool,
}

/// A run of a topic's partitions, so that a move rewrites one short row however wide the topic is.
#[derive(Message)]
pub(super) struct PartitionsRecord {
    #[prost(uint32, repeated, tag = "1")]
    pub lanes: Vec<u32>,
    #[prost(int32, repeated, tag = "2")]
    pub epoch_bases: Vec<i32>,
    #[prost(bool, repeated, tag = "3")]
    pub pinned: Vec<bool>,
}

/// The topic without its partitions.
impl From<&Topic> for TopicRecord {
    fn from(topic: &Topic) -> Self {
        Self {
            serial: topic.serial.0,
            name: topic.name.to_string(),
            id: topic.id.0.as_bytes().to_vec(),
            configs: topic.overrides.to_stored(),
            version: topic.version,
            replication: topic.replication.map(u32::from),
            ..Self::default()
        }
    }
}
