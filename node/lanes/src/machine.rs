//! The state that a lane replicates.

use std::ops::Range;

use bytes::Bytes;
use loglane_records::{LogIndex, Offset, PartitionId, Term};
use loglane_store::{Position, Row, RowChange};

use crate::Holding;

/// A lane's replicated state, and the working state of its leader.
///
/// `apply` reads nothing but the entry and the machine itself: no clock, no randomness, no other lane.
/// Row keys must not start with a zero byte, which the lane keeps for itself.
pub trait Machine: Send + 'static {
    /// Applies the commands that the leader drafted into one entry.
    fn apply(&mut self, body: &Bytes, at: Applied);

    /// A run as leader starts. Whatever was proposed before has been applied or never will be.
    fn lead(&mut self, _term: Term) {}

    /// The run is over, and its working state with it.
    fn follow(&mut self) {}

    /// The rows that changed since the last call, for a checkpoint.
    fn changed_rows(&mut self) -> Vec<RowChange>;

    /// All of the applied state, for a replica that is too far behind.
    fn rows(&self) -> Vec<Row>;

    /// Replaces the applied state with the one that `rows` describe.
    fn restore(&mut self, rows: Vec<Row>) -> Result<(), BadRow>;

    /// The records that a replica must hold to take over `rows`. A partition listed with an empty range
    /// from 0 is being copied here, and its copy is kept.
    fn partitions(&self) -> Vec<(PartitionId, Range<Offset>)> {
        Vec::new()
    }

    /// The partitions whose records here do not go with `rows`, a later state, and must be pulled anew.
    fn outdated_copies(&self, _rows: &[Row]) -> Vec<PartitionId> {
        Vec::new()
    }

    /// One of `partitions`, with its clean offset.
    fn holding(&self, _partition: PartitionId) -> Option<Holding> {
        None
    }
}

/// Where an applied entry lies.
#[derive(Clone, Copy, Debug)]
pub struct Applied {
    pub index: LogIndex,
    pub term: Term,
    /// The body's first byte in this node's log.
    pub position: Position,
}

/// A stored row that this version cannot read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadRow(pub String);

impl BadRow {
    pub fn new(cause: impl ToString) -> Self {
        Self(cause.to_string())
    }
}
