//! Where librdkafka goes back to a log's start of its own accord, with any broker.
//!
//! A consumer that is out of range asks where the log starts. If a former leader answers, it asks again half a second
//! later and goes there, however far it has read since. Its debug log says so, which tells this step back from one
//! that a broker has caused.

use std::collections::{BTreeMap, BTreeSet};

use loglane_checkers::{Key, Offset};

/// The topic and partition of which a line of the log announces a restart.
pub fn announced_in(line: &str) -> Option<(&str, i32)> {
    let (partition, _) = line.split_once("]: outdated offset response")?;
    let (before, index) = partition.rsplit_once(" [")?;
    Some((before.rsplit(' ').next()?, index.parse().ok()?))
}

#[derive(Default)]
pub struct Restarts {
    last: BTreeMap<Key, Offset>,
    pub announced: BTreeSet<Key>,
}

impl Restarts {
    /// Takes note of a polled record, and returns whether it is the step back that was announced.
    pub fn is_restart(&mut self, key: Key, offset: Offset) -> bool {
        self.last.insert(key, offset).is_some_and(|last| offset <= last) && self.announced.remove(&key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_outdated_answer_announces_a_restart() {
        let line = |reason| format!("[thrd:main]: trimmed [0]: {reason}: (re)starting offset query timer");
        assert_eq!(announced_in(&line("outdated offset response")), Some(("trimmed", 0)));
        assert_eq!(announced_in(&line("no current leader for partition")), None);
    }

    #[test]
    fn an_announcement_excuses_one_step_back_in_its_partition() {
        let mut restarts = Restarts::default();
        restarts.announced.insert(1);
        assert_eq!([421, 379].map(|offset| restarts.is_restart(2, offset)), [false, false]);
        let steps = [420, 421, 379, 380, 379].map(|offset| restarts.is_restart(1, offset));
        assert_eq!(steps, [false, false, true, false, false]);
    }
}
