//! A group of either kind, as an operator sees it.

use std::sync::Arc;

use loglane_records::TopicId;

use crate::admin::{Kind, State};
use crate::history::Cause;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct View {
    pub kind: Kind,
    pub state: State,
    pub protocol_type: Arc<str>,
    /// In a classic group both epochs are its generation.
    pub epoch: i32,
    pub assignment_epoch: i32,
    pub assignor: Option<Arc<str>>,
    /// The topics that exist and that some member subscribes to, by name or by pattern. Sorted.
    pub topics: Vec<Arc<str>>,
    pub members: Vec<MemberView>,
    pub rebalance: Option<Ongoing>,
}

/// A classic member that is no consumer shows no topics and no partitions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberView {
    pub id: Arc<str>,
    pub client_id: Arc<str>,
    pub client_host: Arc<str>,
    pub instance_id: Option<Arc<str>>,
    pub rack_id: Option<Arc<str>>,
    pub regex: Option<Arc<str>>,
    /// The protocol that it speaks.
    pub kind: Kind,
    /// Whether a node runs it for a stream, which makes its kind [`Kind::Consumer`].
    pub is_stream: bool,
    pub epoch: i32,
    /// The topics that it names.
    pub topics: Vec<Arc<str>>,
    pub assigned: Vec<TopicPartitions>,
    /// What it has been told to give up, and still owns.
    pub revoking: Vec<TopicPartitions>,
    /// What it will own once the group has settled, as far as the coordinator knows.
    pub target: Vec<TopicPartitions>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicPartitions {
    pub id: TopicId,
    pub name: Arc<str>,
    pub partitions: Vec<i32>,
}

/// A rebalance under way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ongoing {
    pub cause: Cause,
    pub since_ms: i64,
    /// The members whose turn it is.
    pub waiting_for: Vec<Arc<str>>,
}
