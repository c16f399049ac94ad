//! Listing transactional ids.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use loglane_records::ProducerId;
use regex::{Regex, RegexBuilder};

use crate::coordinator::Coordinator;
use crate::error::Error;
use crate::transaction::{State, Transaction};

/// A pattern is compiled and run on the thread that serves everything else.
const MAX_PATTERN_BYTES: usize = 1 << 10;
const MAX_COMPILED_BYTES: usize = 512 << 10;
/// Kafka's names for states that pass at once, and that no list shows.
const PASSING_STATES: [&str; 2] = ["Dead", "PrepareEpochFence"];

/// Which ids to list. The default admits all.
#[derive(Debug, Default)]
pub struct Filter {
    states: Option<Vec<State>>,
    /// None means any.
    pub producers: HashSet<ProducerId>,
    /// How long ago the last transaction must have begun.
    pub older_than: Option<Duration>,
    pattern: Option<Regex>,
}

/// An id in a list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listing {
    pub id: Arc<str>,
    pub producer: ProducerId,
    pub state: State,
}

impl Filter {
    /// Admits only the states that are named this way. Returns whether Kafka knows the name.
    pub fn allow_state(&mut self, name: &str) -> bool {
        let (states, state) =
            (self.states.get_or_insert_default(), State::ALL.iter().find(|it| it.name() == name));
        if let Some(&state) = state.filter(|it| !states.contains(it)) {
            states.push(state);
        }
        state.is_some() || PASSING_STATES.contains(&name)
    }

    /// Admits only the ids that match as a whole.
    pub fn set_pattern(&mut self, pattern: &str) -> Result<(), Error> {
        if pattern.len() > MAX_PATTERN_BYTES {
            return Err(Error::InvalidPattern);
        }
        let build = |text: &str| RegexBuilder::new(text).size_limit(MAX_COMPILED_BYTES).build();
        // By itself first, or `a)|(b` would pass.
        let whole = build(pattern).and_then(|_| build(&format!("^(?:{pattern})$")));
        self.pattern = Some(whole.map_err(|_| Error::InvalidPattern)?);
        Ok(())
    }
}

impl Coordinator<'_> {
    /// The applied state of the ids that the filter admits, in their order.
    pub fn list(&self, filter: &Filter) -> Vec<Listing> {
        let admits = |&(id, it): &(&Arc<str>, &Transaction)| {
            filter.states.as_ref().is_none_or(|states| states.contains(&it.state))
                && (filter.producers.is_empty() || filter.producers.contains(&it.producer.id))
                && filter.older_than.is_none_or(|age| self.time_since(it.started_at_ms) > age)
                && filter.pattern.as_ref().is_none_or(|pattern| pattern.is_match(id))
        };
        let admitted = self.stored.transactions.iter().filter(admits);
        admitted
            .map(|(id, it)| Listing { id: id.clone(), producer: it.producer.id, state: it.state })
            .collect()
    }
}
