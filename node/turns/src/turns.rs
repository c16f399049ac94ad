//! Runs connections in short turns, so that no number of busy clients can starve the node's own work.
//!
//! tokio runs tasks first come, first served. If each connection were a task, every step of a heartbeat
//! or a commit would queue behind a round of all busy connections, and a few hundred of them would cause
//! elections without end. Here they queue only behind each other.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_executor::Executor;
pub use async_executor::Task;
use tokio::runtime::Handle;
use tokio::task::{JoinSet, coop, yield_now};

/// After this long, whatever else is ready runs until it is not.
const TURN: Duration = Duration::from_micros(500);

pub struct Turns {
    executor: Arc<Executor<'static>>,
    _takers: JoinSet<()>,
}

impl Turns {
    /// Takes turns on as many threads as the runtime has.
    pub fn start() -> Self {
        let executor = Arc::new(Executor::new());
        let threads = Handle::current().metrics().num_workers();
        Self { _takers: (0..threads).map(|_| take_turns(executor.clone())).collect(), executor }
    }

    /// Dropping the task cancels it.
    pub fn spawn<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> Task<T> {
        self.executor.spawn(work)
    }
}

async fn take_turns(executor: Arc<Executor<'static>>) {
    loop {
        // `tick` waits and then runs one connection, so the turn starts at the poll that finds one.
        let (mut first, mut end) = (pin!(executor.tick()), Instant::now());
        poll_fn(|cx| {
            end = Instant::now() + TURN;
            first.as_mut().poll(cx)
        })
        .await;
        loop {
            // Once tokio's budget is spent every socket claims to be busy until this task yields.
            if !coop::has_budget_remaining() || Instant::now() >= end {
                yield_now().await;
                break;
            }
            if !executor.try_tick() {
                break;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
    use std::task::Poll;

    use super::*;

    #[tokio::test]
    async fn other_tasks_run_between_any_two_long_turns() {
        let (turns, taken) = (Turns::start(), Arc::new(AtomicUsize::new(0)));
        let hog = |taken: Arc<AtomicUsize>| {
            poll_fn(move |cx| {
                std::thread::sleep(TURN);
                taken.fetch_add(1, Relaxed);
                cx.waker().wake_by_ref();
                Poll::<()>::Pending
            })
        };
        let _hogs: Vec<_> = (0..100).map(|_| turns.spawn(hog(taken.clone()))).collect();
        while taken.load(Relaxed) < 10 {
            let before = taken.load(Relaxed);
            yield_now().await;
            assert!(taken.load(Relaxed) - before <= 2, "this task waited for a round of the hogs");
        }
    }
}
