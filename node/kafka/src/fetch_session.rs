//! Incremental fetch sessions (KIP-227), which let a request and its answer name only what has changed.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use loglane_broker::fetch::Subscription;
use loglane_state::Settings;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::error::Code;
use crate::fetch::Terms;

pub(crate) const NO_SESSION: i32 = 0;
/// A request with this epoch asks for a new session.
pub(crate) const INITIAL_EPOCH: i32 = 0;
/// A request with this epoch wants no session.
pub(crate) const FINAL_EPOCH: i32 = -1;

/// As in Kafka, only a session unused for this long gives way to another. A client without a session still
/// gets its records, whereas evicting live ones would have them all take turns to start over.
const STALE_AFTER: Duration = Duration::from_secs(120);

pub(crate) struct Session {
    subscription: Subscription,
    next_epoch: i32,
    uses_topic_ids: bool,
}

impl Session {
    pub fn new(subscription: Subscription, uses_topic_ids: bool) -> Self {
        Self { subscription, next_epoch: next_epoch(INITIAL_EPOCH), uses_topic_ids }
    }

    /// Admits the session's next request.
    pub fn advance(&mut self, epoch: i32, uses_topic_ids: bool) -> Result<&mut Subscription, Code> {
        if epoch != self.next_epoch {
            return Err(Code::InvalidFetchSessionEpoch);
        }
        if uses_topic_ids != self.uses_topic_ids {
            return Err(Code::FetchSessionTopicIdError);
        }
        self.next_epoch = next_epoch(epoch);
        Ok(&mut self.subscription)
    }
}

fn next_epoch(epoch: i32) -> i32 {
    epoch.checked_add(1).unwrap_or(1)
}

pub(crate) struct SharedSession {
    /// The lock is fair, so the pipelined requests of a session are served one by one, in order.
    pub session: tokio::sync::Mutex<Session>,
    /// Cancelled when the session leaves the cache. Its requests end then, or they would keep memory that
    /// is no longer counted.
    pub ended: CancellationToken,
    pub terms: Terms,
}

/// A node's sessions. One that is dropped takes lanes' locks, while no lane ever takes this one.
pub(crate) struct Sessions(Mutex<Cache<(Arc<SharedSession>, DropGuard)>>);

impl Sessions {
    /// Takes a sixteenth of the node's memory budget.
    pub fn new(settings: &Settings) -> Self {
        Self(Mutex::new(Cache::new(settings.fetch_session_slots, settings.memory_budget_bytes / 16)))
    }

    /// Returns the session's id, if there is room for it.
    pub fn start(&self, session: Session, terms: Terms) -> Option<i32> {
        let bytes = session.subscription.memory_bytes();
        let shared =
            Arc::new(SharedSession { session: session.into(), ended: CancellationToken::new(), terms });
        let ender = shared.ended.clone().drop_guard();
        self.0.lock().insert((shared, ender), bytes, Instant::now())
    }

    pub fn get(&self, id: i32) -> Option<Arc<SharedSession>> {
        self.0.lock().entries.get(&id).map(|entry| entry.value.0.clone())
    }

    /// Notes a use of the session and its new size. False if it is gone, or has outgrown the cache.
    pub fn touch(&self, id: i32, bytes: usize) -> bool {
        self.0.lock().touch(id, bytes, Instant::now())
    }

    pub fn remove(&self, id: i32) {
        if id != NO_SESSION {
            self.0.lock().remove(id);
        }
    }
}

/// Values under random ids, bounded in number and in bytes.
struct Cache<T> {
    entries: HashMap<i32, Entry<T>>,
    by_last_use: BTreeSet<(Instant, i32)>,
    bytes: usize,
    max_entries: usize,
    max_bytes: usize,
}

struct Entry<T> {
    value: T,
    bytes: usize,
    last_use: Instant,
}

impl<T> Cache<T> {
    fn new(max_entries: usize, max_bytes: usize) -> Self {
        Self { entries: HashMap::new(), by_last_use: BTreeSet::new(), bytes: 0, max_entries, max_bytes }
    }

    /// Ids are random so that a client from before a restart is unlikely to meet another's session.
    fn insert(&mut self, value: T, bytes: usize, now: Instant) -> Option<i32> {
        let id = std::iter::repeat_with(|| fastrand::i32(1..)).find(|id| !self.entries.contains_key(id))?;
        self.put(id, Entry { value, bytes, last_use: now }).then_some(id)
    }

    fn touch(&mut self, id: i32, bytes: usize, now: Instant) -> bool {
        self.remove(id).is_some_and(|value| self.put(id, Entry { value, bytes, last_use: now }))
    }

    fn put(&mut self, id: i32, entry: Entry<T>) -> bool {
        if entry.bytes > self.max_bytes {
            return false;
        }
        while self.entries.len() >= self.max_entries || self.bytes + entry.bytes > self.max_bytes {
            match self.by_last_use.first() {
                Some(&(last_use, stale)) if last_use + STALE_AFTER < entry.last_use => self.remove(stale),
                _ => return false,
            };
        }
        self.bytes += entry.bytes;
        self.by_last_use.insert((entry.last_use, id));
        self.entries.insert(id, entry);
        true
    }

    fn remove(&mut self, id: i32) -> Option<T> {
        let entry = self.entries.remove(&id)?;
        self.bytes -= entry.bytes;
        self.by_last_use.remove(&(entry.last_use, id));
        Some(entry.value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn full_cache_gives_up_only_a_stale_session() {
        let (mut cache, start) = (Cache::new(2, 1000), Instant::now());
        let [busy, idle] = [(); 2].map(|()| cache.insert((), 10, start).unwrap());
        assert_eq!(cache.insert((), 10, start + SECOND), None);

        assert!(cache.touch(busy, 10, start + STALE_AFTER));
        let later = start + STALE_AFTER + SECOND;
        assert!(cache.insert((), 10, later).is_some());
        assert_eq!(cache.insert((), 10, later), None);
        assert!(cache.touch(busy, 10, later));
        assert!(!cache.touch(idle, 10, later));
    }

    #[test]
    fn session_that_outgrows_the_cache_is_the_one_to_go() {
        let (mut cache, now) = (Cache::new(10, 1000), Instant::now());
        let [small, growing] = [(); 2].map(|()| cache.insert((), 400, now).unwrap());
        assert_eq!(cache.insert((), 201, now), None);
        assert!(cache.touch(growing, 600, now));
        assert!(!cache.touch(growing, 601, now));
        assert!(cache.touch(small, 400, now));
        assert_eq!((cache.bytes, cache.entries.len(), cache.by_last_use.len()), (400, 1, 1));
    }

    #[test]
    fn no_slots_means_no_sessions() {
        assert_eq!(Cache::new(0, 1000).insert((), 1, Instant::now()), None);
    }

    #[test]
    fn epoch_wraps_past_the_special_values() {
        assert_eq!([INITIAL_EPOCH, 7, i32::MAX].map(next_epoch), [1, 8, 1]);
    }
}
