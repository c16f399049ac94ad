//! What can go wrong, sorted by who can act on it.

use std::io;
use std::path::PathBuf;

use loglane_records::{LaneId, NodeId};

use crate::BadRow;

/// This node does not lead the lane, or cannot be sure that it does. Nothing was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("this node does not lead the lane")]
pub struct NotLeader;

/// A peer gave no answer. It may have acted on the request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("node {0} is unreachable")]
pub struct Unreachable(pub NodeId);

/// Why a node cannot start. The operator has to act.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("the data directory {dir:?} is in use by another process; stop it or choose another directory")]
    InUse { dir: PathBuf },
    #[error(
        "the data directory {dir:?} has format {found}, which is newer than the format {known} that this \
         version reads; run the version of Loglane that wrote it"
    )]
    NewerFormat { dir: PathBuf, found: u32, known: u32 },
    #[error("the data directory {dir:?} belongs to node {found}, not to node {expected}")]
    OtherNode { dir: PathBuf, found: NodeId, expected: NodeId },
    #[error(
        "the data directory {dir:?} belongs to another cluster, founded by nodes {found}, but the peers \
         given are nodes {expected}"
    )]
    OtherFounders { dir: PathBuf, found: String, expected: String },
    #[error(
        "the data directory {dir:?} belongs to another cluster: its cluster id is {found}, but most of the \
         peers are in cluster {expected:?}; give this node its own directory or an empty one"
    )]
    OtherCluster { dir: PathBuf, found: String, expected: String },
    #[error(
        "{file:?} and its copy are missing or damaged; empty the data directory to rejoin as a new replica"
    )]
    BadIdentity { file: PathBuf },
    #[error(
        "the data directory {dir:?} belongs to another cluster than the one at {address}; give this node an \
         empty directory to join that one"
    )]
    CannotJoin { dir: PathBuf, address: String },
    #[error("cannot join through {address}: {reason}")]
    JoinRefused { address: String, reason: String },
    #[error("node id {node} is in use by the running node at {address:?}; give this node an id of its own")]
    IdInUse { node: NodeId, address: String },
    #[error("node {0} was decommissioned, and its id is never used again; give this node a new id")]
    RetiredId(NodeId),
    #[error("nothing was changed: {0}")]
    CannotRecover(String),
    #[error("node {0} is not among the peers")]
    NotAPeer(NodeId),
    #[error("cannot use {path:?}: {source}")]
    Io { path: PathBuf, source: io::Error },
    #[error(transparent)]
    Store(#[from] loglane_store::Error),
    #[error(
        "{0}, so acknowledged writes may be lost, and there is no other node to get them from; restore a backup, \
         or run `loglane unsafe-recover` to go on with what is left"
    )]
    DamagedAlone(loglane_store::Error),
    #[error("the checkpoint of lane {lane} cannot be read: {source}")]
    Checkpoint { lane: LaneId, source: BadRow },
    #[error("lane {lane} cannot start: {reason}")]
    Raft { lane: LaneId, reason: String },
    #[error(transparent)]
    Founding(Fatal),
    #[error("stopped before the cluster was founded")]
    Stopped,
}

/// Why a running node has to stop.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fatal {
    /// The new incarnation is already stored, so starting again is all it takes.
    #[error(
        "this node's disk has lost writes that it had acknowledged; it starts again as a new replica and \
         catches up from its peers"
    )]
    Reborn,
    #[error("this node's disk is damaged ({0}); it starts again to heal from its peers")]
    Damaged(String),
    #[error(
        "this node has been decommissioned; to add the machine again, join with a new node id and an empty \
         data directory"
    )]
    Decommissioned,
    #[error("{0}")]
    Failed(String),
}

impl Fatal {
    /// Whether the node should start again at once.
    pub fn restarts(&self) -> bool {
        matches!(self, Self::Reborn | Self::Damaged(_))
    }
}

impl From<loglane_store::Error> for Fatal {
    fn from(error: loglane_store::Error) -> Self {
        if error.is_damage() { Self::Damaged(error.to_string()) } else { Self::Failed(error.to_string()) }
    }
}
