//! The memory that all connections of a node share.
//!
//! It is split by what the memory waits for, so that clients that hold up one kind cannot hold up
//! another: those that never read do not stop producers, and long polls stop neither.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use loglane_broker::fetch::Room;
use loglane_state::Settings;
use tokio::sync::{Mutex, Notify};

/// What a connection may hold at each stage without asking, so that small requests pass at any load.
pub const ALLOWANCE_BYTES: usize = 32 << 10;
/// Above what clients send on their default settings.
const HUGE_FRAME_BYTES: usize = 8 << 20;

/// A node's pools.
pub struct Budget {
    /// Frames that are still arriving. One huge frame can fill a pool, so those have their own.
    arriving: Pool,
    arriving_huge: Pool,
    /// Produce requests that have started and have no answer yet.
    pub produce: Pool,
    /// The same for every other API.
    pub other: Pool,
    /// Answers that are being gathered or wait for their socket.
    pub answers: Pool,
    /// What gRPC clients may send before it is read.
    pub windows: Pool,
    /// Requests that take milliseconds to decode do so one at a time.
    slow_decode: Mutex<()>,
}

impl Budget {
    pub fn new(settings: &Settings) -> Self {
        let eighth = settings.request_bytes() / 8;
        Self {
            arriving: Pool::new(2 * eighth),
            arriving_huge: Pool::new(eighth),
            produce: Pool::new(3 * eighth),
            other: Pool::new(2 * eighth),
            answers: Pool::new(settings.response_bytes()),
            windows: Pool::new(3 * eighth),
            slow_decode: Mutex::new(()),
        }
    }

    /// Each with its name in metrics.
    pub fn pools(&self) -> [(&'static str, &Pool); 6] {
        let Self { arriving, arriving_huge, produce, other, answers, windows, slow_decode: _ } = self;
        [
            ("arriving", arriving),
            ("arriving_huge", arriving_huge),
            ("produce", produce),
            ("other", other),
            ("answers", answers),
            ("windows", windows),
        ]
    }

    pub fn arriving(&self, frame_bytes: usize) -> &Pool {
        if frame_bytes > HUGE_FRAME_BYTES { &self.arriving_huge } else { &self.arriving }
    }

    /// Lets every other task run between two slow decodes. Back to back, those of a few clients would
    /// keep the thread from Raft's heartbeats for long enough to cause an election.
    pub async fn slow_decode_turn(&self) {
        let _turn = self.slow_decode.lock().await;
        tokio::task::yield_now().await;
    }
}

/// A count of bytes with a limit. A pool that is not full grants any amount, so nothing is too large
/// to ever start, and the pool is overdrawn by one grant at most.
///
/// Turns go to the oldest and to the newest waiter in alternation. Oldest first alone would put a client
/// behind any number of others that will each stall until they are closed; newest first alone would
/// starve the rest under steady load.
pub struct Pool {
    limit: usize,
    used: AtomicUsize,
    waiting: AtomicUsize,
    turn: Notify,
    newest_is_next: AtomicBool,
}

impl Pool {
    fn new(limit: usize) -> Self {
        Self {
            limit,
            used: AtomicUsize::new(0),
            waiting: AtomicUsize::new(0),
            turn: Notify::new(),
            newest_is_next: AtomicBool::new(false),
        }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn used(&self) -> usize {
        self.used.load(SeqCst)
    }

    pub fn waiters(&self) -> usize {
        self.waiting.load(SeqCst)
    }

    pub fn free(&self) -> usize {
        self.limit.saturating_sub(self.used())
    }

    pub fn is_full(&self) -> bool {
        self.free() == 0
    }

    fn has_waiters(&self) -> bool {
        self.waiters() > 0
    }

    /// Counts memory that is in use already, whether or not there is room for it.
    pub fn force(&self, bytes: usize) -> Charge<'_> {
        self.used.fetch_add(bytes, SeqCst);
        Charge { pool: self, bytes }
    }

    /// Grants `bytes` if there is room and nobody waits for it.
    pub fn try_take(&self, bytes: usize) -> Option<Charge<'_>> {
        (!self.has_waiters() && !self.is_full()).then(|| self.force(bytes))
    }

    /// Grants `bytes` once there is room.
    pub async fn take(&self, bytes: usize) -> Charge<'_> {
        self.take_share(|_| bytes).await
    }

    /// Like [`Self::take`], with the amount worked out from what is free when the turn comes.
    pub async fn take_share(&self, share: impl FnOnce(usize) -> usize) -> Charge<'_> {
        let mut must_queue = self.waiting.fetch_add(1, SeqCst) > 0;
        let _waiter = Waiter(self);
        while std::mem::take(&mut must_queue) || self.is_full() {
            self.turn.notified().await;
        }
        self.force(share(self.free()))
    }

    /// A turn that finds its waiter between its check and its wait is kept for it.
    fn give_turn(&self) {
        if self.has_waiters() && !self.is_full() {
            let newest = self.newest_is_next.fetch_not(SeqCst);
            if newest { self.turn.notify_last() } else { self.turn.notify_one() }
        }
    }
}

/// Passes the turn on when a waiter has its grant or gives up.
struct Waiter<'a>(&'a Pool);

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.0.waiting.fetch_sub(1, SeqCst);
        self.0.give_turn();
    }
}

/// Bytes of a pool, given back on drop.
pub struct Charge<'a> {
    pool: &'a Pool,
    bytes: usize,
}

impl Charge<'_> {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether somebody waits for room in its pool.
    pub fn is_wanted(&self) -> bool {
        self.pool.has_waiters()
    }

    /// Joins another charge on the same pool to this one.
    pub fn absorb(&mut self, mut other: Self) {
        debug_assert!(std::ptr::eq(self.pool, other.pool));
        self.bytes += std::mem::take(&mut other.bytes);
    }
}

impl Room for Charge<'_> {
    fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Charge<'_> {
    fn drop(&mut self) {
        if self.bytes > 0 && self.pool.used.fetch_sub(self.bytes, SeqCst) >= self.pool.limit {
            self.pool.give_turn();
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
    fn turns_alternate_between_the_oldest_and_the_newest() {
        let pool = Pool::new(100);
        let mut held = pool.force(100);
        let mut waiters: Vec<_> = (100..105).map(|bytes| Box::pin(pool.take(bytes)).fuse()).collect();
        let mut granted = || waiters.iter_mut().find_map(|waiter| waiter.now_or_never());
        for expected in [100, 104, 101, 103, 102] {
            assert!(granted().is_none());
            drop(held);
            held = granted().unwrap();
            assert_eq!(held.bytes(), expected);
        }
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
