//! The one record that librdkafka may repeat, with any broker.
//!
//! Before an incremental rebalance its own thread pauses every partition at the application's position. A record that
//! `poll` has taken from the queue, and not yet counted in that position, is then both returned and fetched again.
//! That can only be the last record before the rebalance, and it comes again as the next of its partition.

use std::collections::BTreeMap;

use loglane_checkers::{Key, Record};

#[derive(Default)]
pub struct Echoes {
    last: Option<(Key, Record)>,
    possible: BTreeMap<Key, Record>,
}

impl Echoes {
    /// A partition that has `moved` starts again from a committed offset, so none of its records is an echo.
    pub fn rebalanced(&mut self, moved: &[Key]) {
        self.possible.extend(self.last.take());
        self.possible.retain(|key, _| !moved.contains(key));
    }

    /// Takes note of a polled record, and returns whether it is such a repetition.
    pub fn is_echo(&mut self, key: Key, record: Record) -> bool {
        self.last = Some((key, record));
        self.possible.remove(&key) == Some(record)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RECORD: Record = (901, 7);

    fn after_a_rebalance(moved: &[Key]) -> Echoes {
        let mut echoes = Echoes::default();
        assert!(!echoes.is_echo(2, (40, 6)) && !echoes.is_echo(1, RECORD));
        echoes.rebalanced(moved);
        echoes
    }

    #[test]
    fn the_last_record_before_a_rebalance_may_come_once_more() {
        let mut echoes = after_a_rebalance(&[3]);
        assert!(!echoes.is_echo(2, (41, 8)));
        assert!(echoes.is_echo(1, RECORD));
        assert!(!echoes.is_echo(1, RECORD));
    }

    #[test]
    fn any_other_repetition_is_left_to_the_checkers() {
        assert!(!after_a_rebalance(&[3]).is_echo(2, (40, 6)), "not the last record");
        assert!(!after_a_rebalance(&[3]).is_echo(1, (901, 8)), "another value");
        assert!(!after_a_rebalance(&[1]).is_echo(1, RECORD), "the partition has moved");
        let mut echoes = after_a_rebalance(&[3]);
        assert!(!echoes.is_echo(1, (902, 8)) && !echoes.is_echo(1, RECORD), "not the next record");
    }
}
