//! Bounds the number of connections that have not logged in, and the time that they take.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

/// Beyond this the oldest must go. Were the newest refused, clients that stall could lock all others out.
const SEATS: usize = 1024;

pub(crate) struct Lobby {
    patience: Duration,
    seats: Mutex<Seats>,
}

#[derive(Default)]
struct Seats {
    taken: BTreeMap<u64, CancellationToken>,
    last: u64,
}

/// A connection's place in the lobby, given up on drop.
pub(crate) struct Seat {
    lobby: Arc<Lobby>,
    number: u64,
    deadline: Instant,
    evicted: CancellationToken,
    left: CancellationToken,
}

impl Lobby {
    pub fn new(patience: Duration) -> Self {
        Self { patience, seats: Mutex::default() }
    }

    pub fn enter(self: &Arc<Self>) -> Seat {
        let (mut seats, evicted) = (self.seats.lock(), CancellationToken::new());
        if seats.taken.len() >= SEATS
            && let Some((_, oldest)) = seats.taken.pop_first()
        {
            oldest.cancel();
        }
        seats.last += 1;
        let number = seats.last;
        seats.taken.insert(number, evicted.clone());
        let deadline = Instant::now() + self.patience;
        Seat { lobby: self.clone(), number, deadline, evicted, left: CancellationToken::new() }
    }
}

impl Seat {
    /// Resolves when the connection must be closed, and never once it has left the lobby.
    pub async fn lost(&self) {
        timeout_at(self.deadline, self.evicted.cancelled()).await.ok();
        if self.left.is_cancelled() {
            std::future::pending().await
        }
    }

    pub fn leave(&self) {
        if !self.left.is_cancelled() {
            self.left.cancel();
            self.lobby.seats.lock().taken.remove(&self.number);
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.leave();
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::timeout;

    use super::*;

    const PATIENCE: Duration = Duration::from_secs(10);

    #[tokio::test(start_paused = true)]
    async fn the_oldest_stranger_makes_room_and_the_others_run_out_of_time() {
        let (lobby, began) = (Arc::new(Lobby::new(PATIENCE)), Instant::now());
        let known = lobby.enter();
        known.leave();
        let strangers: Vec<_> = (0..=SEATS).map(|_| lobby.enter()).collect();
        strangers[0].lost().await;
        assert_eq!(began.elapsed(), Duration::ZERO);
        strangers[1].lost().await;
        assert_eq!(began.elapsed(), PATIENCE);
        assert!(timeout(100 * PATIENCE, known.lost()).await.is_err());
        drop(strangers);
        assert!(lobby.seats.lock().taken.is_empty());
    }
}
