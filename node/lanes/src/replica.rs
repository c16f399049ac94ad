//! A node as Raft knows it.

use std::fmt;

use loglane_records::NodeId;

/// One life of one node's disk. A node that has lost a vote or an entry gets a new incarnation, and so
/// never votes under the id that made the promises it has forgotten.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Replica {
    pub node: NodeId,
    pub incarnation: u32,
}

impl Replica {
    /// The Raft id, which is also the form used in stored and peer formats.
    pub fn to_bits(self) -> u64 {
        u64::from(self.node.0 as u32) << 32 | u64::from(self.incarnation)
    }

    pub fn from_bits(bits: u64) -> Self {
        Self { node: NodeId((bits >> 32) as i32), incarnation: bits as u32 }
    }
}

impl fmt::Display for Replica {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.node, self.incarnation)
    }
}
