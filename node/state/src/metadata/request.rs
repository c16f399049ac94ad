//! What a node asks of the control lane's leader, and the answers. They travel between nodes.

use std::fmt;

use loglane_records::TopicId;
use prost::{Enumeration, Message, Oneof};
use uuid::Uuid;

use super::format::Shift;
use super::{AccessRequest, Advance, Node};
use crate::config::Edit;

#[derive(Clone, PartialEq, Message)]
pub struct Request {
    /// A UUID that a retry keeps, so that the request takes effect once. A new topic takes it as its id.
    #[prost(bytes = "vec", tag = "1")]
    pub id: Vec<u8>,
    #[prost(bool, tag = "2")]
    pub validate_only: bool,
    #[prost(oneof = "Action", tags = "3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 30")]
    pub action: Option<Action>,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum Action {
    #[prost(message, tag = "3")]
    Register(Node),
    #[prost(message, tag = "4")]
    CreateTopic(NewTopic),
    #[prost(message, tag = "5")]
    CreatePartitions(NewPartitions),
    #[prost(message, tag = "6")]
    DeleteTopic(TopicRef),
    /// Makes `__consumer_offsets`, unless it exists.
    #[prost(message, tag = "7")]
    EnsureOffsetsTopic(()),
    /// Reserves this many producer ids.
    #[prost(uint32, tag = "8")]
    ReserveProducerIds(u32),
    #[prost(message, tag = "9")]
    AlterGroup(GroupChange),
    #[prost(message, tag = "10")]
    AlterTopic(TopicChange),
    #[prost(message, tag = "11")]
    AlterSettings(SettingsChange),
    #[prost(message, tag = "12")]
    Reassign(Reassignment),
    #[prost(message, tag = "13")]
    SetReplication(Replication),
    #[prost(message, tag = "14")]
    Advance(Advances),
    /// Drains this node and then forgets it.
    #[prost(int32, tag = "15")]
    Decommission(i32),
    #[prost(int32, tag = "16")]
    CancelDecommission(i32),
    #[prost(message, tag = "17")]
    Tend(Tend),
    /// Makes `__transaction_state`, unless it exists.
    #[prost(message, tag = "18")]
    EnsureTransactionsTopic(()),
    #[prost(message, tag = "30")]
    AlterAccess(AccessRequest),
}

impl Request {
    pub fn new(action: Action) -> Self {
        // Kafka's tools would take an id whose base64 form starts with '-' for a flag.
        let mut id = Uuid::new_v4().into_bytes();
        id[0] &= 0x7f;
        Self { id: id.to_vec(), validate_only: false, action: Some(action) }
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct NewTopic {
    #[prost(string, tag = "1")]
    pub name: String,
    /// `None` for the default, and with `assignments`.
    #[prost(int32, optional, tag = "2")]
    pub partitions: Option<i32>,
    /// `None` for the default, and with `assignments`.
    #[prost(int32, optional, tag = "3")]
    pub replication_factor: Option<i32>,
    /// Each partition's replicas; empty to let the cluster place them.
    #[prost(message, repeated, tag = "4")]
    pub assignments: Vec<Assignment>,
    #[prost(message, repeated, tag = "5")]
    pub configs: Vec<Config>,
}

impl NewTopic {
    /// A topic with every default.
    pub fn named(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct Assignment {
    #[prost(int32, tag = "1")]
    pub partition: i32,
    /// Node ids, the preferred leader first.
    #[prost(int32, repeated, tag = "2")]
    pub replicas: Vec<i32>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Config {
    #[prost(string, tag = "1")]
    pub name: String,
    /// A null takes a group's config back to its default. A new topic refuses it.
    #[prost(string, optional, tag = "2")]
    pub value: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct NewPartitions {
    #[prost(string, tag = "1")]
    pub topic: String,
    /// How many the topic is to have in all.
    #[prost(int32, tag = "2")]
    pub count: i32,
    /// The replicas of each added partition, in order, whatever their `partition`; empty to let the
    /// cluster place them.
    #[prost(message, repeated, tag = "3")]
    pub assignments: Vec<Assignment>,
}

/// A change to the configs of a group.
#[derive(Clone, PartialEq, Message)]
pub struct GroupChange {
    #[prost(string, tag = "1")]
    pub group: String,
    #[prost(message, repeated, tag = "2")]
    pub configs: Vec<Config>,
    /// Whether the configs that are not named go back to their defaults.
    #[prost(bool, tag = "3")]
    pub replace: bool,
}

/// A change to the configs of a topic.
#[derive(Clone, PartialEq, Message)]
pub struct TopicChange {
    #[prost(string, tag = "1")]
    pub topic: String,
    #[prost(message, repeated, tag = "2")]
    pub edits: Vec<Edit>,
    /// Whether the configs that are not named go back to their defaults.
    #[prost(bool, tag = "3")]
    pub replace: bool,
}

/// A change to the broker settings that can be set while the cluster runs.
#[derive(Clone, PartialEq, Message)]
pub struct SettingsChange {
    /// `None` for all nodes.
    #[prost(int32, optional, tag = "1")]
    pub node: Option<i32>,
    #[prost(message, repeated, tag = "2")]
    pub edits: Vec<Edit>,
    /// Whether the settings that are not named go back to their defaults.
    #[prost(bool, tag = "3")]
    pub replace: bool,
}

/// New replicas for a partition.
#[derive(Clone, PartialEq, Message)]
pub struct Reassignment {
    #[prost(string, tag = "1")]
    pub topic: String,
    #[prost(int32, tag = "2")]
    pub partition: i32,
    /// Node ids, the preferred leader first.
    #[prost(int32, repeated, tag = "3")]
    pub replicas: Vec<i32>,
    /// Cancels the partition's move instead.
    #[prost(bool, tag = "4")]
    pub cancel: bool,
}

/// A new replication factor for a topic. The cluster places all its partitions from then on.
#[derive(Clone, PartialEq, Message)]
pub struct Replication {
    #[prost(string, tag = "1")]
    pub topic: String,
    #[prost(int32, tag = "2")]
    pub factor: i32,
}

/// Steps of moves, each with its move's id.
#[derive(Clone, PartialEq, Message)]
pub struct Advances {
    #[prost(message, repeated, tag = "1")]
    pub(super) shifts: Vec<Shift>,
    #[prost(uint64, repeated, tag = "2")]
    pub(super) ids: Vec<u64>,
}

impl From<&[Advance]> for Advances {
    fn from(advances: &[Advance]) -> Self {
        let (shifts, ids) = advances.iter().map(|advance| (advance.shift(), advance.id)).unzip();
        Self { shifts, ids }
    }
}

/// Takes the next steps towards the cluster that is wanted: moves, voters, fewer lanes, forgotten nodes.
#[derive(Clone, PartialEq, Message)]
pub struct Tend {
    /// The nodes that have a vote in the control lane now.
    #[prost(int32, repeated, tag = "1")]
    pub voters: Vec<i32>,
    /// Whether no node has joined, left, died or come back for a while.
    #[prost(bool, tag = "2")]
    pub calm: bool,
}

/// A topic by name or by id.
#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct TopicRef {
    #[prost(string, optional, tag = "1")]
    pub(super) name: Option<String>,
    #[prost(bytes = "vec", tag = "2")]
    pub(super) id: Vec<u8>,
}

impl TopicRef {
    pub fn by_name(name: &str) -> Self {
        Self { name: Some(name.into()), id: Vec::new() }
    }

    pub fn by_id(id: TopicId) -> Self {
        Self { name: None, id: id.0.as_bytes().to_vec() }
    }

    pub fn as_name(&self) -> Option<&str> {
        self.name.as_deref()
    }
}

/// What a request did. Fields that do not concern it are empty.
#[derive(Clone, PartialEq, Message)]
pub struct Outcome {
    /// A metadata version that includes the change.
    #[prost(uint64, tag = "1")]
    pub version: u64,
    #[prost(string, tag = "2")]
    pub topic: String,
    #[prost(bytes = "vec", tag = "3")]
    pub(super) id: Vec<u8>,
    #[prost(int32, tag = "4")]
    pub partitions: i32,
    #[prost(int32, tag = "5")]
    pub replication_factor: i32,
    /// The lanes that the topic has partitions in.
    #[prost(uint32, repeated, tag = "6")]
    pub lanes: Vec<u32>,
    #[prost(int64, tag = "7")]
    pub first_producer_id: i64,
}

impl Outcome {
    pub fn topic_id(&self) -> TopicId {
        TopicId(Uuid::from_slice(&self.id).unwrap_or_default())
    }
}

/// Why a request changed nothing.
#[derive(Clone, PartialEq, Eq, Message)]
pub struct Refusal {
    /// Read it with `kind()`.
    #[prost(enumeration = "RefusalKind", tag = "1")]
    kind: i32,
    #[prost(string, tag = "2")]
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum RefusalKind {
    InvalidRequest = 0,
    InvalidTopic = 1,
    TopicExists = 2,
    UnknownTopic = 3,
    UnknownTopicId = 4,
    InvalidPartitions = 5,
    InvalidReplicationFactor = 6,
    InvalidReplicaAssignment = 7,
    InvalidConfig = 8,
    DeletionDisabled = 9,
    /// The cluster would have more partitions, lanes or group configs than it allows.
    OverLimit = 10,
    UnknownNode = 11,
    NoReassignment = 12,
    ReassignmentInProgress = 13,
    ElectionNotNeeded = 14,
    PreferredLeaderUnavailable = 15,
    UnknownUser = 30,
    UnacceptableCredential = 31,
    /// ACLs would have no effect.
    SecurityDisabled = 32,
}

impl RefusalKind {
    pub fn because(self, message: impl ToString) -> Refusal {
        Refusal { kind: self.into(), message: message.to_string() }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Refusal {}
