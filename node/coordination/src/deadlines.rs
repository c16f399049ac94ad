//! Deadlines in order of time, at most one for each key.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Instant;

/// Every commit and heartbeat puts a deadline off, so that only notes the new time. The key keeps its
/// place in the queue until the old time comes.
#[derive(Default)]
pub struct Deadlines {
    by_time: BTreeSet<(Instant, Arc<str>)>,
    by_key: HashMap<Arc<str>, Deadline>,
}

struct Deadline {
    due: Instant,
    /// Its time in `by_time`, which is never after `due`.
    queued: Instant,
}

impl Deadlines {
    pub fn set(&mut self, key: &Arc<str>, at: Instant) {
        match self.by_key.get_mut(key) {
            Some(deadline) if deadline.queued <= at => deadline.due = at,
            _ => self.requeue(key.clone(), at),
        }
    }

    fn requeue(&mut self, key: Arc<str>, at: Instant) {
        if let Some(old) = self.by_key.insert(key.clone(), Deadline { due: at, queued: at }) {
            self.by_time.remove(&(old.queued, key.clone()));
        }
        self.by_time.insert((at, key));
    }

    /// Sets the deadline, unless the key has an earlier one.
    pub fn lower(&mut self, key: &str, at: Instant) {
        if self.by_key.get(key).is_none_or(|planned| at < planned.due) {
            self.set(&key.into(), at);
        }
    }

    pub fn contains(&self, key: &str) -> bool {
        self.by_key.contains_key(key)
    }

    /// Returns whether the key had a deadline.
    pub fn clear(&mut self, key: &str) -> bool {
        self.by_key.remove_entry(key).is_some_and(|(key, it)| self.by_time.remove(&(it.queued, key)))
    }

    pub fn len(&self) -> usize {
        self.by_key.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_key.is_empty()
    }

    /// When to call `pop_due` next. It may then find that every deadline has been put off.
    pub fn earliest(&self) -> Option<Instant> {
        self.by_time.first().map(|&(at, _)| at)
    }

    /// Removes and returns a key whose time has come.
    pub fn pop_due(&mut self, now: Instant) -> Option<Arc<str>> {
        while self.earliest()? <= now {
            let (_, key) = self.by_time.pop_first()?;
            match self.by_key.remove(&key)?.due {
                due if due <= now => return Some(key),
                due => self.requeue(key, due),
            }
        }
        None
    }
}
