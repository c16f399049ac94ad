//! What the node that runs a stream member asks of its coordinator, and is told. These travel between nodes.

use bytes::Bytes;
use prost::{Enumeration, Message};

use crate::error::Error;
use crate::history::Cause;

/// Joins a group, or takes a membership up again. Sending it twice does no more than sending it once.
#[derive(Clone, Message)]
pub struct Attach {
    /// The id to have if this is a new member.
    #[prost(string, tag = "1")]
    pub member_id: String,
    /// The member to resume, or empty.
    #[prost(string, tag = "2")]
    pub resume: String,
    /// Drawn for each stream.
    #[prost(uint64, tag = "3")]
    pub stream: u64,
    #[prost(string, optional, tag = "4")]
    pub instance_id: Option<String>,
    #[prost(string, tag = "5")]
    pub client_id: String,
    #[prost(string, tag = "6")]
    pub client_host: String,
    #[prost(message, required, tag = "7")]
    pub interest: Interest,
    /// In place of the group's.
    #[prost(uint32, optional, tag = "8")]
    pub session_timeout_ms: Option<u32>,
    #[prost(uint32, tag = "9")]
    pub processing_timeout_ms: u32,
    #[prost(uint32, tag = "10")]
    pub revoke_timeout_ms: u32,
    #[prost(message, repeated, tag = "11")]
    pub acknowledged: Vec<Mark>,
}

/// What a member wants to read, and who is to share it out. An empty string is none.
#[derive(Clone, Message)]
pub struct Interest {
    #[prost(string, repeated, tag = "1")]
    pub topics: Vec<String>,
    #[prost(string, tag = "2")]
    pub pattern: String,
    #[prost(string, tag = "3")]
    pub assignor: String,
    #[prost(string, tag = "4")]
    pub custom_assignor: String,
    #[prost(bytes = "bytes", tag = "5")]
    pub user_data: Bytes,
}

/// An offset in a partition, under an ownership epoch.
#[derive(Clone, PartialEq, Eq, Message)]
pub struct Mark {
    #[prost(string, tag = "1")]
    pub topic: String,
    #[prost(int32, tag = "2")]
    pub partition: i32,
    #[prost(int64, tag = "3")]
    pub epoch: i64,
    #[prost(int64, tag = "4")]
    pub offset: i64,
}

#[derive(Clone, Message)]
pub struct Attached {
    #[prost(message, required, tag = "1")]
    pub caller: Caller,
    #[prost(uint32, tag = "2")]
    pub session_timeout_ms: u32,
    #[prost(message, required, tag = "3")]
    pub holdings: Holdings,
}

/// Who asks.
#[derive(Clone, Message)]
pub struct Caller {
    #[prost(string, tag = "1")]
    pub member_id: String,
    #[prost(string, optional, tag = "2")]
    pub instance_id: Option<String>,
    /// `None` for a commit that comes beside the member's stream.
    #[prost(uint64, optional, tag = "3")]
    pub stream: Option<u64>,
}

/// A member's heartbeat, and all that it has to say. The fields take effect in this order. Sending one
/// again changes nothing, though commits are then refused if its seeks or its release have voided them.
#[derive(Clone, Message)]
pub struct Update {
    #[prost(message, optional, tag = "1")]
    pub interest: Option<Interest>,
    #[prost(message, optional, tag = "2")]
    pub plan: Option<Plan>,
    /// Where a resumed stream is to go on.
    #[prost(message, repeated, tag = "3")]
    pub acknowledged: Vec<Mark>,
    /// None of these lowers an offset.
    #[prost(message, repeated, tag = "4")]
    pub commits: Vec<Mark>,
    /// Each is committed, and ends its epoch.
    #[prost(message, repeated, tag = "5")]
    pub seeks: Vec<Mark>,
    /// The revocation whose partitions the member has let go.
    #[prost(uint32, optional, tag = "6")]
    pub released: Option<u32>,
    /// Whether records are outstanding, if the stream can tell yet.
    #[prost(bool, optional, tag = "7")]
    pub is_busy: Option<bool>,
    #[prost(enumeration = "Exit", optional, tag = "8")]
    pub exit: Option<i32>,
    /// An answer may have been lost, so the holdings are wanted even if they are no news.
    #[prost(bool, tag = "9")]
    pub wants_holdings: bool,
}

/// How a stream ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Exit {
    /// The member stays, and may be resumed.
    Detach = 0,
    /// A static member keeps its place for its successor, and any other leaves.
    Stop = 1,
    Leave = 2,
    /// The client has stopped sending heartbeats.
    Silent = 3,
}

#[derive(Clone, Message)]
pub struct Updated {
    /// The places in [`Update::commits`] of those whose epoch is not the member's.
    #[prost(uint32, repeated, tag = "1")]
    pub refused: Vec<u32>,
    /// If they have changed.
    #[prost(message, optional, tag = "2")]
    pub holdings: Option<Holdings>,
}

/// All that a member has, and what it is asked to do.
#[derive(Clone, Message)]
pub struct Holdings {
    #[prost(message, repeated, tag = "1")]
    pub assigned: Vec<Holding>,
    /// A topic that the group no longer reads may be missing.
    #[prost(message, repeated, tag = "2")]
    pub revoking: Vec<Holding>,
    /// Set while the member has partitions to give up, which are all that are not `assigned`.
    #[prost(uint32, optional, tag = "3")]
    pub revocation: Option<u32>,
    #[prost(uint32, tag = "4")]
    pub revoke_timeout_ms: u32,
    #[prost(message, optional, tag = "5")]
    pub plan_request: Option<PlanRequest>,
}

#[derive(Clone, Message)]
pub struct Holding {
    #[prost(string, tag = "1")]
    pub topic: String,
    #[prost(bytes = "vec", tag = "2")]
    pub topic_id: Vec<u8>,
    #[prost(int32, tag = "3")]
    pub partition: i32,
    #[prost(int64, tag = "4")]
    pub epoch: i64,
    #[prost(int64, optional, tag = "5")]
    pub committed: Option<i64>,
    /// The greater of that and of what the member has acknowledged.
    #[prost(int64, optional, tag = "6")]
    pub position: Option<i64>,
    /// An open transaction may yet change the committed offset, so reading must not begin.
    #[prost(bool, tag = "7")]
    pub is_unstable: bool,
}

/// Whether two ownership epochs of a partition differ by no more than seeks.
pub fn is_same_tenure(one: i64, other: i64) -> bool {
    one >> u32::BITS == other >> u32::BITS
}

/// What a custom assignor has to go by.
#[derive(Clone, Message)]
pub struct PlanRequest {
    #[prost(int32, tag = "1")]
    pub epoch: i32,
    #[prost(message, repeated, tag = "2")]
    pub members: Vec<PlanMember>,
    /// Each topic's partition count.
    #[prost(btree_map = "string, uint32", tag = "3")]
    pub topics: std::collections::BTreeMap<String, u32>,
    #[prost(uint32, tag = "4")]
    pub timeout_ms: u32,
}

#[derive(Clone, Message)]
pub struct PlanMember {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, optional, tag = "2")]
    pub instance_id: Option<String>,
    #[prost(string, repeated, tag = "3")]
    pub topics: Vec<String>,
    #[prost(bytes = "bytes", tag = "4")]
    pub user_data: Bytes,
    /// Its target so far.
    #[prost(message, repeated, tag = "5")]
    pub current: Vec<Share>,
}

/// Partitions of one topic.
#[derive(Clone, Message)]
pub struct Share {
    #[prost(string, tag = "1")]
    pub topic: String,
    #[prost(int32, repeated, tag = "2")]
    pub partitions: Vec<i32>,
}

/// A custom assignor's answer. Of each member only `id` and `current` count.
#[derive(Clone, Message)]
pub struct Plan {
    #[prost(int32, tag = "1")]
    pub epoch: i32,
    #[prost(message, repeated, tag = "2")]
    pub members: Vec<PlanMember>,
}

/// Why a member is no longer one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Loss {
    Unknown = 0,
    SessionTimeout = 1,
    ProcessingTimeout = 2,
    RevokeTimeout = 3,
    Evicted = 4,
    Seek = 5,
    /// Another process has its instance id.
    Replaced = 6,
}

impl From<&Cause> for Loss {
    fn from(cause: &Cause) -> Self {
        match cause {
            Cause::SessionExpired(_) => Self::SessionTimeout,
            Cause::Stalled(_) => Self::ProcessingTimeout,
            Cause::TooSlow(_) => Self::RevokeTimeout,
            Cause::Evicted(_) => Self::Evicted,
            Cause::Seek => Self::Seek,
            _ => Self::Unknown,
        }
    }
}

/// Why a stream's request is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Group(#[from] Error),
    #[error("another stream has resumed the member")]
    Superseded,
    /// The member has been removed, so that another is asked.
    #[error("{0}")]
    BadPlan(String),
}
