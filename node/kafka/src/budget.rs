//! The memory that all connections of a node share.
//!
//! It is split by what the memory waits for, so that clients that hold up one kind cannot hold up
//! another: those that never read do not stop producers, and long polls stop neither.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use loglane_state::Settings;
use tokio::sync::{Mutex, Notify, Semaphore};

/// What a connection may hold at each stage without asking, so that small requests pass at any load.
pub(crate) const ALLOWANCE_BYTES: usize = 32 << 10;

/// A node's pools.
pub(crate) struct Budget {
    /// Frames that are still arriving.
    pub arriving: Pool,
    /// Lets one frame at a time outgrow `arriving`. Without it, half-read frames could fill the pool
    /// and wait for each other for ever.
    pub overdraft: Semaphore,
    /// Produce requests that have started and have no answer yet.
    pub produce: Pool,
    /// The same for every other API.
    pub other: Pool,
    /// Answers that are being gathered or wait for their socket.
    pub answers: Pool,
}

impl Budget {
    pub fn new(settings: &Settings) -> Self {
        Self {
            arriving: Pool::new(settings.request_bytes() / 4),
            overdraft: Semaphore::new(1),
            produce: Pool::new(settings.request_bytes() / 2),
            other: Pool::new(settings.request_bytes() / 4),
            answers: Pool::new(settings.response_bytes()),
        }
    }
}

/// A count of bytes with a limit. A pool that is not full grants any amount, so nothing is too large
/// to ever start, and the pool is overdrawn by one grant at most.
pub(crate) struct Pool {
    limit: usize,
    used: AtomicUsize,
    /// Held by the waiter whose turn it is. Tokio's mutex is fair, which makes it a queue.
    queue: Mutex<()>,
    freed: Notify,
}

impl Pool {
    fn new(limit: usize) -> Self {
        Self { limit, used: AtomicUsize::new(0), queue: Mutex::new(()), freed: Notify::new() }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn free(&self) -> usize {
        self.limit.saturating_sub(self.used.load(SeqCst))
    }

    pub fn is_full(&self) -> bool {
        self.free() == 0
    }

    /// Counts memory that is in use already, whether or not there is room for it.
    pub fn force(&self, bytes: usize) -> Charge<'_> {
        self.used.fetch_add(bytes, SeqCst);
        Charge { pool: self, bytes }
    }

    /// Grants `bytes` if there is room and nobody waits for it.
    pub fn try_take(&self, bytes: usize) -> Option<Charge<'_>> {
        let _turn = self.queue.try_lock().ok()?;
        (!self.is_full()).then(|| self.force(bytes))
    }

    /// Grants `bytes` once there is room, first come first served.
    pub async fn take(&self, bytes: usize) -> Charge<'_> {
        self.take_share(|_| bytes).await
    }

    /// Like [`Self::take`], with the amount worked out from what is free when the turn comes.
    pub async fn take_share(&self, share: impl FnOnce(usize) -> usize) -> Charge<'_> {
        let _turn = self.queue.lock().await;
        while self.is_full() {
            self.freed.notified().await;
        }
        self.force(share(self.free()))
    }
}

/// Bytes of a pool, given back on drop.
pub(crate) struct Charge<'a> {
    pool: &'a Pool,
    bytes: usize,
}

impl Charge<'_> {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether this is a part of a full pool.
    pub fn is_wanted(&self) -> bool {
        self.pool.is_full()
    }

    /// Joins another charge on the same pool to this one.
    pub fn absorb(&mut self, mut other: Self) {
        debug_assert!(std::ptr::eq(self.pool, other.pool));
        self.bytes += std::mem::take(&mut other.bytes);
    }
}

impl Drop for Charge<'_> {
    fn drop(&mut self) {
        if self.bytes > 0 && self.pool.used.fetch_sub(self.bytes, SeqCst) >= self.pool.limit {
            // This leaves a permit if the waiter is between its check and its wait.
            self.pool.freed.notify_one();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn pool_with_room_grants_any_size_and_then_nothing() {
        let pool = Pool::new(100);
        let large = pool.try_take(1000).unwrap();
        assert!(pool.try_take(1).is_none());
        drop(large);
        assert_eq!(pool.free(), 100);
    }

    #[test]
    fn newcomer_does_not_pass_a_waiter() {
        let pool = Pool::new(100);
        let held = pool.force(100);
        let mut waiter = pin!(pool.take(10));
        assert!(waiter.as_mut().now_or_never().is_none());
        drop(held);
        assert!(pool.try_take(1).is_none());
        assert_eq!(waiter.now_or_never().unwrap().bytes(), 10);
    }

    #[test]
    fn waiter_that_gives_up_passes_its_turn_on() {
        let pool = Pool::new(100);
        let held = pool.force(100);
        let mut first = Box::pin(pool.take(10));
        let mut second = pin!(pool.take(20));
        assert!(first.as_mut().now_or_never().is_none());
        assert!(second.as_mut().now_or_never().is_none());
        drop(held);
        drop(first);
        assert_eq!(second.now_or_never().unwrap().bytes(), 20);
    }

    #[test]
    fn joined_charges_are_given_back_once() {
        let pool = Pool::new(100);
        let mut charge = pool.force(30);
        charge.absorb(pool.force(20));
        assert_eq!(pool.free(), 50);
        drop(charge);
        assert_eq!(pool.free(), 100);
    }
}
