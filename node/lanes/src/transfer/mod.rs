//! The transfer that catch-up and moves share: pulling committed batches by offset from other replicas.
//!
//! Committed batches are the same on every replica, so whatever an interrupted transfer has pulled is
//! kept, and the next goes on from there. A copy only ever grows at its end, or is dropped whole.

pub(crate) mod copies;
pub(crate) mod gate;
pub(crate) mod install;
pub(crate) mod pull;
pub(crate) mod repair;
pub(crate) mod serve;
pub(crate) mod throttle;

use std::ops::Range;

use loglane_records::{LaneId, NodeId, Offset, PartitionId};

/// The records of one partition that a replica has to hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holding {
    pub partition: PartitionId,
    pub offsets: Range<Offset>,
    /// Tombstones below this offset may be gone, so a copy that ends below it cannot be continued.
    pub clean: Offset,
    /// Aborted records below this offset are no longer known as such, so a copy that has them is no source.
    pub forgotten: Offset,
}

/// Whether a transfer keeps to the node's transfer rate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    Throttled,
    /// Clients are waiting for it.
    Urgent,
}

/// One node's replica of one lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Source {
    pub node: NodeId,
    pub lane: LaneId,
}

/// Records that a replica must hold before it applies an entry, and another lane that has them.
#[derive(Clone, prost::Message)]
pub(crate) struct Requirement {
    #[prost(message, repeated, tag = "1")]
    pub holdings: Vec<HoldingMsg>,
    #[prost(uint32, tag = "2")]
    pub lane: u32,
    #[prost(int32, repeated, tag = "3")]
    pub nodes: Vec<i32>,
}

#[derive(Clone, Copy, prost::Message)]
pub(crate) struct HoldingMsg {
    #[prost(uint64, tag = "1")]
    partition: u64,
    #[prost(int64, tag = "2")]
    start: i64,
    #[prost(int64, tag = "3")]
    end: i64,
    #[prost(int64, tag = "4")]
    clean: i64,
    #[prost(int64, tag = "5")]
    forgotten: i64,
}

impl From<Holding> for HoldingMsg {
    fn from(Holding { partition, offsets, clean, forgotten }: Holding) -> Self {
        let (start, end) = (offsets.start.0, offsets.end.0);
        Self { partition: partition.to_bits(), start, end, clean: clean.0, forgotten: forgotten.0 }
    }
}

impl From<HoldingMsg> for Holding {
    fn from(HoldingMsg { partition, start, end, clean, forgotten }: HoldingMsg) -> Self {
        let (partition, offsets) = (PartitionId::from_bits(partition), Offset(start)..Offset(end));
        Self { partition, offsets, clean: Offset(clean), forgotten: Offset(forgotten) }
    }
}
