//! The node's background tasks.

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::Fatal;

/// The owner of the node's background tasks, and the way for one of them to stop the node.
#[derive(Clone, Default)]
pub(crate) struct Tasks {
    tracker: TaskTracker,
    stop: CancellationToken,
    fatal: watch::Sender<Option<Fatal>>,
}

impl Tasks {
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tracker.spawn(self.stop.clone().run_until_cancelled_owned(task));
    }

    /// For a part of the node that can stop before the whole does.
    pub fn child(&self) -> Self {
        Self { tracker: TaskTracker::new(), stop: self.stop.child_token(), fatal: self.fatal.clone() }
    }

    pub fn stop_token(&self) -> CancellationToken {
        self.stop.clone()
    }

    /// The first cause is the one that counts.
    pub fn fail(&self, fatal: Fatal) {
        self.fatal.send_modify(|first| {
            first.get_or_insert(fatal);
        });
    }

    pub fn has_failed(&self) -> bool {
        self.fatal.borrow().is_some()
    }

    pub async fn failed(&self) -> Fatal {
        let mut fatal = self.fatal.subscribe();
        let fatal = fatal.wait_for(Option::is_some).await.expect("the sender is in self");
        fatal.clone().expect("waited for")
    }

    pub async fn stop(&self) {
        self.stop.cancel();
        self.tracker.close();
        self.tracker.wait().await;
    }
}
