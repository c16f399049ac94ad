//! Where librdkafka steps back of its own accord, with any broker. Its debug log shows both ways, which tells them
//! from a step back that a broker has caused.
//!
//! - A consumer that is out of range asks where the log starts. If a former leader answers, it asks again half a
//!   second later and goes there, however far it has read since.
//! - At a new leader epoch it asks where the epoch of its position ended. If a fetch takes it further meanwhile, it
//!   compares the answer with the new position, and takes it for a truncation.

use std::collections::BTreeMap;

use loglane_checkers::{Key, Offset};

/// What a line of the log says about a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sign {
    AsksForStartAgain,
    /// It asks whether this position is still in the log.
    Validates(Offset),
    /// It will compare the answer with this position.
    Awaits(Offset),
}

/// The topic, the partition and the sign.
pub fn sign_in(line: &str) -> Option<(&str, i32, Sign)> {
    let (partition, said) = line.rsplit_once("]: ")?;
    let offset_after = |words| said.strip_prefix(words)?.split(' ').next()?.parse().ok();
    let sign = if said.starts_with("outdated offset response") {
        Sign::AsksForStartAgain
    } else if said.ends_with("validation is already ongoing") {
        Sign::Awaits(offset_after("skipping offset validation for offset ")?)
    } else {
        Sign::Validates(offset_after("querying broker for epoch validation of offset ")?)
    };
    let (before, index) = partition.rsplit_once(" [")?;
    Some((before.rsplit(' ').next()?, index.parse().ok()?, sign))
}

#[derive(Default)]
pub struct Restarts {
    last: BTreeMap<Key, Offset>,
    validating: BTreeMap<Key, Offset>,
    /// How far back a correct broker's answer can take the consumer.
    announced: BTreeMap<Key, Offset>,
}

impl Restarts {
    /// Returns whether the sign announces a step back.
    pub fn note(&mut self, key: Key, sign: Sign) -> bool {
        let floor = match sign {
            Sign::AsksForStartAgain => Some(0),
            Sign::Validates(asked) => {
                self.validating.insert(key, asked);
                None
            }
            Sign::Awaits(position) => self.validating.get(&key).copied().filter(|&asked| asked < position),
        };
        self.announced.extend(floor.map(|floor| (key, floor)));
        floor.is_some()
    }

    /// Takes note of a polled record, and returns whether it is the step back that was announced.
    pub fn is_restart(&mut self, key: Key, offset: Offset) -> bool {
        self.last.insert(key, offset).is_some_and(|last| offset <= last)
            && self.announced.remove(&key).is_some_and(|floor| floor <= offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_outdated_answer_is_a_sign_of_a_restart() {
        let line = |reason| format!("[thrd:main]: trimmed [0]: {reason}: (re)starting offset query timer");
        assert_eq!(sign_in(&line("outdated offset response")), Some(("trimmed", 0, Sign::AsksForStartAgain)));
        assert_eq!(sign_in(&line("no current leader for partition")), None);
    }

    #[test]
    fn a_validation_shows_the_position_that_it_asks_about_and_the_one_that_it_compares() {
        let asks = "[thrd:main]: b:9092/2: t [3]: querying broker for epoch validation of offset 2 (leader epoch 1): why";
        let skips = |why| {
            format!("[thrd:main]: t [3]: skipping offset validation for offset 5 (leader epoch 2): {why}")
        };
        assert_eq!(sign_in(asks), Some(("t", 3, Sign::Validates(2))));
        assert_eq!(sign_in(&skips("validation is already ongoing")), Some(("t", 3, Sign::Awaits(5))));
        assert_eq!(sign_in(&skips("no leader epoch set")), None);
    }

    #[test]
    fn an_announcement_excuses_one_step_back_in_its_partition() {
        let mut restarts = Restarts::default();
        assert!(restarts.note(1, Sign::AsksForStartAgain));
        assert_eq!([421, 379].map(|offset| restarts.is_restart(2, offset)), [false, false]);
        let steps = [420, 421, 379, 380, 379].map(|offset| restarts.is_restart(1, offset));
        assert_eq!(steps, [false, false, true, false, false]);
    }

    #[test]
    fn a_validation_excuses_a_step_back_only_if_it_was_overtaken_and_only_as_far_as_it_asked() {
        let is_excused = |compared, back_to| {
            let mut restarts = Restarts::default();
            restarts.note(1, Sign::Validates(256));
            restarts.note(1, Sign::Awaits(compared));
            !restarts.is_restart(1, 258) && restarts.is_restart(1, back_to)
        };
        assert_eq!([is_excused(259, 256), is_excused(256, 256), is_excused(259, 255)], [true, false, false]);
    }
}
