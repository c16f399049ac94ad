//! What a listener tells a consumer, and hears from it.

use std::time::Duration;

use bytes::Bytes;
use loglane_records::NodeId;

use super::{Exit, Interest, Loss, Mark, PartitionFault, Plan, PlanRequest, Share};
use crate::fetch::Isolation;

/// The size that a message of records stays under, unless it has only one.
pub const MESSAGE_BYTES: usize = 1 << 20;

/// Opens a consumer. In a [`Share`] of any request, no partitions means all.
#[derive(Debug)]
pub struct Start {
    /// A member must have one.
    pub group: Option<String>,
    pub source: Source,
    /// The member to resume, or empty.
    pub resume: String,
    pub acknowledged: Vec<Mark>,
    pub instance_id: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub paused: Vec<Share>,
    pub options: Options,
}

#[derive(Debug)]
pub enum Source {
    Member(Interest),
    Manual(Vec<Chosen>),
}

/// Partitions that a client has chosen for itself.
#[derive(Debug)]
pub struct Chosen {
    pub partitions: Share,
    pub from: Option<Target>,
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub reset: Reset,
    /// How often what is acknowledged is committed, unless only requests do that.
    pub auto_commit: Option<Duration>,
    /// In place of the group's.
    pub session_timeout_ms: Option<u32>,
    pub processing_timeout_ms: u32,
    pub revoke_timeout_ms: u32,
    /// No more than [`MESSAGE_BYTES`].
    pub min_bytes: usize,
    pub max_wait: Duration,
    pub max_records: usize,
    pub window_records: usize,
    pub window_bytes: usize,
    pub max_message_bytes: usize,
    pub is_raw: bool,
    pub isolation: Isolation,
}

/// Where to read a partition that has no offset, or one outside its log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reset {
    Earliest,
    Latest,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    Offset(i64),
    /// The first record with this timestamp or a later one, or else the end.
    Time(i64),
    Earliest,
    /// This many offsets before the end, which for a reader of committed records is the last stable offset.
    FromEnd(u64),
}

/// Where a [`Mark`] only names a partition and its epoch, its offset means nothing.
#[derive(Debug)]
pub enum Request {
    Ack(Vec<Mark>),
    /// No marks means all that is acknowledged.
    Commit {
        id: u64,
        marks: Vec<Mark>,
    },
    Release {
        claims: Vec<Mark>,
        marks: Vec<Mark>,
    },
    /// No shares means all that the consumer owns.
    Seek {
        id: u64,
        shares: Vec<Share>,
        to: Target,
    },
    Pause(Vec<Share>),
    Resume(Vec<Share>),
    Subscribe(Interest),
    Assign(Vec<Chosen>),
    Plan(Plan),
    Heartbeat,
    Exit(Exit),
}

#[derive(Debug)]
pub struct Started {
    /// Empty for a consumer that is no member.
    pub member_id: String,
    pub is_resumed: bool,
    pub session_timeout: Duration,
    pub coordinator: Option<NodeId>,
    pub owned: Vec<Mark>,
}

#[derive(Debug)]
pub enum Event {
    Records(Vec<Delivery>),
    Assigned(Vec<Mark>),
    Revoke { claims: Vec<Mark>, timeout_ms: u32 },
    Lost { claims: Vec<Mark>, loss: Loss },
    Committed { id: u64, refused: Vec<PartitionFault> },
    Sought { id: u64, marks: Vec<Mark>, refused: Vec<PartitionFault> },
    Halted(PartitionFault),
    PlanRequest(PlanRequest),
}

/// The next records of one partition, decoded or as whole batches.
#[derive(Debug, Default)]
pub struct Delivery {
    pub from: i64,
    pub next: Mark,
    pub high_watermark: i64,
    pub records: Vec<Record>,
    pub batches: Vec<Bytes>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Record {
    pub offset: i64,
    pub timestamp: i64,
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    /// As in Kafka's clients, bytes of a key that are not UTF-8 are replaced.
    pub headers: Vec<(String, Option<Bytes>)>,
}

impl Event {
    /// About how much memory it holds while it waits to be sent, in partitions.
    pub(super) fn weight(&self) -> usize {
        1 + match self {
            Self::Assigned(marks) | Self::Revoke { claims: marks, .. } | Self::Lost { claims: marks, .. } => {
                marks.len()
            }
            Self::Committed { refused, .. } => refused.len(),
            Self::Sought { marks, refused, .. } => marks.len() + refused.len(),
            Self::Records(_) | Self::Halted(_) | Self::PlanRequest(_) => 0,
        }
    }
}
