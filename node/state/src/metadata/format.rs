//! The control lane's commands and rows, as they are stored.

use std::collections::BTreeMap;

use loglane_records::NodeId;
use prost::{Message, Oneof};
use uuid::Uuid;

use super::Outcome;
use crate::Topic;

/// Goes up when older code would misread a command or a row.
pub(super) const FORMAT: u32 = 1;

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
        FORMAT => Ok(()),
        other => Err(BadFormat(format!("it has format {other}, and this build reads format {FORMAT}"))),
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

/// A node, and where Kafka clients reach it.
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
}

impl Node {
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
    #[prost(oneof = "Change", tags = "4, 5, 6, 7, 8")]
    pub change: Option<Change>,
}

#[derive(Oneof)]
pub(super) enum Change {
    #[prost(message, tag = "4")]
    Node(Node),
    /// Makes or replaces the topic with that serial.
    #[prost(message, tag = "5")]
    Topic(TopicRecord),
    #[prost(uint32, tag = "6")]
    DeleteTopic(u32),
    #[prost(int64, tag = "7")]
    NextProducerId(i64),
    /// Replaces all of a group's configs.
    #[prost(message, tag = "8")]
    Group(GroupRecord),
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
    #[prost(uint32, repeated, tag = "4")]
    pub lanes: Vec<u32>,
    #[prost(btree_map = "string, string", tag = "5")]
    pub configs: BTreeMap<String, String>,
    #[prost(uint64, tag = "6")]
    pub version: u64,
}

impl From<&Topic> for TopicRecord {
    fn from(topic: &Topic) -> Self {
        Self {
            serial: topic.serial.0,
            name: topic.name.to_string(),
            id: topic.id.0.as_bytes().to_vec(),
            lanes: topic.lanes.iter().map(|lane| lane.0).collect(),
            configs: topic.overrides.iter().map(|(name, value)| (name.into(), value.into())).collect(),
            version: topic.version,
        }
    }
}
