//! What the rules of the group and transaction coordinators share.
//!
//! Each coordinates the keys that hash to one partition of an internal topic, which is called a shard. Like
//! those rules, this crate does no I/O and reads no clock.

pub mod codec;
mod deadlines;

use std::time::Instant;

use bytes::Bytes;
use loglane_records::{ProducerEpoch, ProducerId};

pub use codec::Malformed;
pub use deadlines::Deadlines;

/// The state of one shard on one replica.
pub trait Replicated {
    /// Applies a committed record, or a row of a checkpoint.
    fn apply(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), Malformed>;

    /// Ends a run as leader. Requests that are still waiting get no reply from here.
    fn follow(&mut self);

    /// The rows that rebuild the applied state.
    fn rows(&self) -> Box<dyn Iterator<Item = Record> + '_>;

    /// The changes to [`rows`](Self::rows) since the last call, one for each key.
    fn take_changes(&mut self) -> Vec<Record>;

    /// Declares that what has been applied so far is in a checkpoint already.
    fn forget_changes(&mut self);
}

/// One record to append, or one row of a checkpoint. Without a value it is a tombstone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub key: Bytes,
    pub value: Option<Bytes>,
}

/// One moment on both clocks.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// For deadlines, which must not jump when the wall clock is set.
    pub instant: Instant,
    /// For the timestamps in records.
    pub unix_ms: i64,
}

/// A producer in one of its epochs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Producer {
    pub id: ProducerId,
    pub epoch: ProducerEpoch,
}

impl Producer {
    pub const fn new(id: i64, epoch: i16) -> Self {
        Self { id: ProducerId(id), epoch: ProducerEpoch(epoch) }
    }

    /// Whether no later epoch can be given to a client. The very last is kept for fencing.
    pub fn is_exhausted(self) -> bool {
        self.epoch.0 >= i16::MAX - 1
    }
}

/// The partition that holds a key, by the hash that Kafka uses: Java's, over UTF-16 units.
pub fn shard_of(key: &str, shards: u32) -> u32 {
    let hash = key.encode_utf16().fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0).cast_unsigned() % shards
}

#[cfg(test)]
mod tests {
    use super::shard_of;

    #[test]
    fn keys_land_where_kafka_puts_them() {
        assert_eq!(shard_of("my-group", 50), 12);
        assert_eq!(shard_of("orders", 50), 31);
        // Its hash is `i32::MIN`, which has no absolute value.
        assert_eq!(shard_of("polygenelubricants", 50), 0);
        // One character, but the two units 0xd83d and 0xde00.
        assert_eq!(shard_of("\u{1f600}", 50), (0xd83d * 31 + 0xde00) % 50);
    }
}
