//! What the driver of a move asks of other nodes.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use loglane_lanes::Holding;
use loglane_records::{LaneId, NodeId, Offset, PartitionId};
use prost::{Enumeration, Message};

use crate::Broker;
use crate::calls::Desk;
use crate::data::ShardRow;

/// Goes up when an older node would misread a call.
const FORMAT: u32 = 1;
/// Every answer is given well within this, unless its node is stuck.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Message)]
pub(super) struct Call {
    #[prost(uint32, tag = "1")]
    format: u32,
    #[prost(enumeration = "Ask", tag = "2")]
    ask: i32,
    #[prost(uint32, tag = "3")]
    from: u32,
    #[prost(uint32, tag = "4")]
    to: u32,
    #[prost(message, repeated, tag = "5")]
    pub cargo: Vec<Cargo>,
    /// For `ShardRows`: the last key of the page before.
    #[prost(bytes = "bytes", tag = "6")]
    pub after: Bytes,
    /// For `Release`: a version of the metadata in which the partitions have left.
    #[prost(uint64, tag = "7")]
    pub version: u64,
    /// For `Aborts`: the offset from which markers are wanted.
    #[prost(int64, tag = "8")]
    pub aborts_from: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub(super) enum Ask {
    // Of the old lane's leader.
    Survey = 0,
    Seal = 1,
    ShardRows = 2,
    Release = 3,
    Aborts = 7,
    // Of each replica of the new lane.
    CopyAhead = 4,
    CopyRest = 5,
    Secure = 6,
}

/// One partition of a move, and as much as is known of it.
#[derive(Clone, Message)]
pub(super) struct Cargo {
    #[prost(uint64, tag = "1")]
    partition: u64,
    /// The move.
    #[prost(uint64, tag = "2")]
    pub by: u64,
    #[prost(int64, tag = "3")]
    start: i64,
    #[prost(int64, tag = "4")]
    end: i64,
    #[prost(int64, tag = "5")]
    clean: i64,
    #[prost(int64, tag = "6")]
    forgotten: i64,
}

/// The answer to a call that succeeded. One that failed gets none.
#[derive(Message)]
pub(super) struct Answer {
    /// Keeps every answer from being empty.
    #[prost(uint32, tag = "1")]
    format: u32,
    #[prost(message, repeated, tag = "2")]
    pub cargo: Vec<Cargo>,
    /// For `Seal`: one for each of `cargo`.
    #[prost(message, repeated, tag = "3")]
    pub sealed: Vec<Sealed>,
    #[prost(message, repeated, tag = "4")]
    pub shard_rows: Vec<ShardRow>,
    /// For `Aborts`: some pages, and where to ask for more unless they are the last.
    #[prost(bytes = "bytes", repeated, tag = "5")]
    pub abort_pages: Vec<Bytes>,
    #[prost(int64, optional, tag = "6")]
    pub more_aborts_from: Option<i64>,
}

#[derive(Message)]
pub(super) struct Sealed {
    #[prost(bytes = "bytes", tag = "1")]
    pub state: Bytes,
    /// The partition's epoch in the old lane's present term.
    #[prost(int32, tag = "2")]
    pub epoch: i32,
    #[prost(bool, tag = "3")]
    pub has_aborts: bool,
}

impl Call {
    pub fn new(ask: Ask, from: LaneId, to: LaneId, cargo: Vec<Cargo>) -> Self {
        Self { format: FORMAT, ask: ask.into(), from: from.0, to: to.0, cargo, ..Self::default() }
    }

    pub fn old_lane(&self) -> LaneId {
        LaneId(self.from)
    }

    pub fn new_lane(&self) -> LaneId {
        LaneId(self.to)
    }
}

impl Cargo {
    pub fn new(partition: PartitionId, by: u64) -> Self {
        Self { partition: partition.to_bits(), by, ..Self::default() }
    }

    pub fn of(Holding { partition, offsets, clean, forgotten }: Holding, by: u64) -> Self {
        Self {
            start: offsets.start.0,
            end: offsets.end.0,
            clean: clean.0,
            forgotten: forgotten.0,
            ..Self::new(partition, by)
        }
    }

    pub fn id(&self) -> PartitionId {
        PartitionId::from_bits(self.partition)
    }

    pub fn holding(&self) -> Holding {
        Holding {
            partition: self.id(),
            offsets: Offset(self.start)..Offset(self.end),
            clean: Offset(self.clean),
            forgotten: Offset(self.forgotten),
        }
    }
}

impl Answer {
    pub fn new() -> Self {
        Self { format: FORMAT, ..Self::default() }
    }
}

impl Broker {
    pub(super) async fn ask(&self, node: NodeId, call: &Call) -> Option<Answer> {
        let reply = tokio::time::timeout(PATIENCE, self.call(node, Desk::Moves, &call.encode_to_vec())).await;
        Answer::decode(reply.ok()??).ok().filter(|answer| answer.format == FORMAT)
    }

    pub(crate) async fn answer_moves(self: &Arc<Self>, call: Bytes) -> Option<Bytes> {
        let call = Call::decode(call).ok().filter(|call| call.format == FORMAT)?;
        let answer = match Ask::try_from(call.ask).ok()? {
            Ask::Survey => self.survey(&call),
            Ask::Seal => self.seal(&call).await,
            Ask::ShardRows => self.sealed_shard_rows(&call),
            Ask::Aborts => self.sealed_aborts(&call),
            Ask::Release => self.release(&call).await,
            Ask::CopyAhead => self.copy_ahead(&call).await,
            Ask::CopyRest => self.copy_rest(&call).await,
            Ask::Secure => self.secure(&call).await,
        };
        Some(answer?.encode_to_vec().into())
    }
}
