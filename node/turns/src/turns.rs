//! Runs connections in short turns, so that no number of busy clients can starve the node's own work.
//!
//! tokio runs tasks first come, first served. If each connection were a task, every step of a heartbeat
//! or a commit would queue behind a round of all busy connections, and a few hundred of them would cause
//! elections without end. Here they queue only behind each other.

use std::future::poll_fn;
use std::hash::{BuildHasher, RandomState};
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_executor::Executor;
pub use async_executor::Task;
use tokio::runtime::Handle;
use tokio::task::{JoinSet, coop, yield_now};

/// After this long, whatever else is ready runs until it is not.
const TURN: Duration = Duration::from_micros(500);
/// Every wake-up of a connection goes through its queue's lock, so no more threads than these share one.
const THREADS_PER_QUEUE: usize = 8;

pub struct Turns {
    queues: Vec<Arc<Executor<'static>>>,
    _takers: JoinSet<()>,
}

impl Turns {
    /// Takes turns on as many threads as the runtime has.
    pub fn start() -> Self {
        let threads = Handle::current().metrics().num_workers();
        let queues: Vec<_> = (0..threads.div_ceil(THREADS_PER_QUEUE)).map(|_| Arc::default()).collect();
        Self { _takers: queues.iter().cycle().take(threads).cloned().map(take_turns).collect(), queues }
    }

    /// Dropping the task cancels it.
    pub fn spawn<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> Task<T> {
        // Not in rotation: clients open connections in a pattern, which could put all the busy ones together.
        let place = RandomState::new().hash_one(()) as usize % self.queues.len();
        self.queues[place].spawn(work)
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

    use futures_util::future::join_all;
    use tokio_util::sync::CancellationToken;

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

    #[tokio::test(flavor = "multi_thread", worker_threads = 17)]
    async fn many_threads_have_several_queues_and_each_gets_work_and_does_it() {
        let (turns, gate) = (Turns::start(), CancellationToken::new());
        let tasks: Vec<_> = (0..200).map(|_| turns.spawn(gate.clone().cancelled_owned())).collect();
        assert_eq!(Vec::from_iter(turns.queues.iter().map(|queue| queue.is_empty())), [false; 3]);
        gate.cancel();
        join_all(tasks).await;
    }
}
