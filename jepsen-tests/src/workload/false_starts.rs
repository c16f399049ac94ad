//! The partitions that librdkafka may begin to read too early, with any broker.
//!
//! If it loses a partition while it is asking where the log starts, it takes the answer for outdated and asks again.
//! The stopped partition is then active at that offset. Given back, it is read from there until the committed offset
//! is known, and then from that.

use std::collections::{BTreeMap, BTreeSet};

use loglane_checkers::{Key, Offset};

#[derive(Default)]
pub struct FalseStarts {
    last: BTreeMap<Key, Offset>,
    /// Lost before their first record came.
    suspects: BTreeSet<Key>,
}

impl FalseStarts {
    pub fn lost(&mut self, keys: &[Key]) {
        self.suspects.extend(keys.iter().filter(|key| !self.last.contains_key(key)));
    }

    /// Takes note of a polled record, and returns whether it may be where the true start follows a false one.
    pub fn may_restart(&mut self, key: Key, offset: Offset) -> bool {
        self.last.insert(key, offset).is_some_and(|last| offset != last + 1) && self.suspects.contains(&key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_partition_that_was_lost_unread_may_start_twice() {
        let mut starts = FalseStarts::default();
        starts.may_restart(1, 0);
        starts.lost(&[1, 2]);
        assert_eq!([1, 0].map(|offset| starts.may_restart(1, offset)), [false, false]);
        assert_eq!([86, 87, 16, 17].map(|offset| starts.may_restart(2, offset)), [false, false, true, false]);
    }
}
