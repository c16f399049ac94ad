//! Running work that blocks away from the thread that serves requests.

use std::cell::Cell;
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::sleep;

/// The simulated time that passes before and after work that is done in place.
const LAG: Duration = Duration::from_millis(1);

thread_local! {
    pub(crate) static IN_PLACE: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work` on a helper thread, or on this one after [`SimDisk::offload_in_place`](crate::SimDisk).
pub fn offload<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    if !IN_PLACE.get() {
        return tokio::task::spawn_blocking(work);
    }
    tokio::spawn(async move {
        sleep(LAG).await;
        let outcome = work();
        sleep(LAG).await;
        outcome
    })
}
