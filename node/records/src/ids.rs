//! The numbers that name things. Each is its own type, so that one cannot stand in for another.

use std::fmt;
use std::ops::{Add, Sub};

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

number! {
    /// A node, which is also its Kafka broker id.
    NodeId(i32)
}
number! {
    /// One Raft group.
    LaneId(u32)
}
number! {
    /// An entry's place in its lane's Raft log.
    LogIndex(u64)
}
number! {
    /// A lane's Raft term.
    Term(u64)
}
number! {
    /// A topic's id as clients see it.
    TopicId(uuid::Uuid)
}
number! {
    /// The short form of a topic's id inside the cluster. Serials count up and are never reused, so a
    /// recreated topic shares nothing with its namesake.
    TopicSerial(u32)
}
number! {
    /// A record's place in its partition.
    Offset(i64)
}
number! {
    /// Counts a partition's leaders.
    LeaderEpoch(i32)
}
number! {
    /// An idempotent producer.
    ProducerId(i64)
}
number! {
    /// Counts the lives of one producer id; a newer one fences the older.
    ProducerEpoch(i16)
}

impl LaneId {
    /// The lane that holds the cluster's metadata.
    pub const CONTROL: Self = Self(0);
    /// It has no Raft group. Under it a node stores how far it has seen its peers come.
    pub const ROSTER: Self = Self(u32::MAX);
}

impl From<Term> for LeaderEpoch {
    fn from(term: Term) -> Self {
        Self(i32::try_from(term.0).expect("a lane holds fewer than 2^31 elections"))
    }
}

impl Add<i64> for Offset {
    type Output = Self;

    fn add(self, records: i64) -> Self {
        Self(self.0 + records)
    }
}

impl Sub for Offset {
    type Output = i64;

    fn sub(self, earlier: Self) -> i64 {
        self.0 - earlier.0
    }
}

/// One partition of one topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PartitionId {
    pub topic: TopicSerial,
    pub index: u32,
}

impl PartitionId {
    /// The form used in stored and peer formats. It sorts as the id does.
    pub fn to_bits(self) -> u64 {
        u64::from(self.topic.0) << 32 | u64::from(self.index)
    }

    pub fn from_bits(bits: u64) -> Self {
        Self { topic: TopicSerial((bits >> 32) as u32), index: bits as u32 }
    }
}

impl fmt::Display for PartitionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#{}-{}", self.topic, self.index)
    }
}
