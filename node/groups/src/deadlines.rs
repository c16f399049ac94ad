//! Deadlines in order of time, at most one for each key.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A client may ask for a rebalance timeout of 0, but no member can answer in no time.
pub(crate) const MIN_PATIENCE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(crate) struct Deadlines {
    by_time: BTreeSet<(Instant, Arc<str>)>,
    by_key: HashMap<Arc<str>, Instant>,
}

impl Deadlines {
    pub fn set(&mut self, key: &Arc<str>, at: Instant) {
        match self.by_key.insert(key.clone(), at) {
            Some(old) if old == at => return,
            Some(old) => _ = self.by_time.remove(&(old, key.clone())),
            None => {}
        }
        self.by_time.insert((at, key.clone()));
    }

    /// Sets the deadline, unless the key has an earlier one.
    pub fn lower(&mut self, key: &str, at: Instant) {
        if self.by_key.get(key).is_none_or(|&planned| at < planned) {
            self.set(&key.into(), at);
        }
    }

    pub fn contains(&self, key: &str) -> bool {
        self.by_key.contains_key(key)
    }

    /// Returns whether the key had a deadline.
    pub fn clear(&mut self, key: &str) -> bool {
        self.by_key.remove_entry(key).is_some_and(|(key, at)| self.by_time.remove(&(at, key)))
    }

    pub fn len(&self) -> usize {
        self.by_key.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_key.is_empty()
    }

    pub fn earliest(&self) -> Option<Instant> {
        self.by_time.first().map(|&(at, _)| at)
    }

    /// Removes and returns a key whose time has come.
    pub fn pop_due(&mut self, now: Instant) -> Option<Arc<str>> {
        if self.earliest()? > now {
            return None;
        }
        let (_, key) = self.by_time.pop_first()?;
        self.by_key.remove(&key);
        Some(key)
    }
}
