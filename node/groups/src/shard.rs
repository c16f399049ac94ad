//! One partition of `__consumer_offsets`, and the groups that belong to it.

use std::time::Instant;

use crate::codec::Malformed;
use crate::context::Context;
use crate::coordinator::{Coordinator, Working};
use crate::record::Record;
use crate::stored::Stored;

/// The partition that holds a group, by the hash that Kafka uses: Java's, over UTF-16 units.
pub fn shard_of(group: &str, shards: u32) -> u32 {
    let hash = group.encode_utf16().fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0).cast_unsigned() % shards
}

/// The state of one partition's groups on one replica.
#[derive(Default)]
pub struct Shard {
    stored: Stored,
    /// Only on the leader, and only for one run of its leadership.
    working: Option<Box<Working>>,
}

impl Shard {
    /// Applies a committed record, or a row of a checkpoint.
    pub fn apply(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), Malformed> {
        if let Some(working) = &mut self.working {
            working.unapplied.applied(key);
        }
        self.stored.apply(key, value)
    }

    /// Takes requests as the leader. This costs the same however much is stored.
    ///
    /// All records of earlier leaders must have been applied. Until [`follow`](Self::follow), the
    /// records applied must be those of the coordinator's effects, in order.
    pub fn coordinate<'a>(&'a mut self, cx: Context<'a>) -> Coordinator<'a> {
        Coordinator::new(&self.stored, self.working.get_or_insert_default(), cx)
    }

    /// Ends a run as leader. Requests that are still waiting get no reply from here.
    pub fn follow(&mut self) {
        self.working = None;
    }

    /// When [`Coordinator::tick`] next has something to do, unless topics change before that.
    pub fn next_deadline(&self, cx: Context<'_>) -> Option<Instant> {
        match &self.working {
            Some(working) if !working.upkeep.is_due(cx.catalog) => {
                working.deadlines.earliest().into_iter().chain(working.expiries.earliest()).min()
            }
            _ => Some(cx.now.instant),
        }
    }

    /// The rows that rebuild the applied state.
    pub fn rows(&self) -> impl Iterator<Item = Record> {
        self.stored.rows()
    }

    /// The changes to [`rows`](Self::rows) since the last call, one for each key.
    pub fn take_changes(&mut self) -> Vec<Record> {
        self.stored.take_changes()
    }

    /// Declares that what has been applied so far is in a checkpoint already.
    pub fn forget_changes(&mut self) {
        self.stored.forget_changes();
    }
}

#[cfg(test)]
mod tests {
    use super::shard_of;

    #[test]
    fn groups_land_where_kafka_puts_them() {
        assert_eq!(shard_of("my-group", 50), 12);
        assert_eq!(shard_of("orders", 50), 31);
        // Its hash is `i32::MIN`, which has no absolute value.
        assert_eq!(shard_of("polygenelubricants", 50), 0);
        // One character, but the two units 0xd83d and 0xde00.
        assert_eq!(shard_of("\u{1f600}", 50), (0xd83d * 31 + 0xde00) % 50);
    }
}
