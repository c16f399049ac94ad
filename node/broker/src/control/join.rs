//! A node's first moments: it registers, catches up with the control lane, and then with its data lanes.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use loglane_records::LaneId;
use loglane_state::access::FIRST_FORMAT;
use loglane_state::metadata::Action;
use tokio::time::{Instant, sleep, timeout};

use crate::Broker;

/// How long clients wait for fresh metadata. Data lanes work without a control leader, so the wait must end.
const CATCH_UP_PATIENCE: Duration = Duration::from_secs(3);
/// A follower's progress is not announced. Only readiness waits for it, never a client.
const RECHECK: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    /// The metadata may be from before a restart, so clients wait.
    Starting,
    Serving,
    Ready,
}

impl Broker {
    /// Whether the node has joined, and has caught up with every lane that it holds.
    pub fn is_ready(&self) -> bool {
        *self.control.stage.borrow() == Stage::Ready
    }

    /// Resolves once [`Self::is_ready`].
    pub async fn ready(&self) {
        self.reach(Stage::Ready).await;
    }

    /// Just after a start, waits a bounded time for the metadata to be current. Otherwise returns at once.
    pub async fn caught_up(&self) {
        if *self.control.stage.borrow() == Stage::Starting {
            self.stop.run_until_cancelled(self.reach(Stage::Serving)).await;
        }
    }

    async fn reach(&self, wanted: Stage) {
        let mut stage = self.control.stage.subscribe();
        stage.wait_for(|stage| *stage >= wanted).await.expect("the broker holds the sender");
    }

    pub(super) async fn join(self: Arc<Self>) {
        let mut registered = pin!(self.register());
        if timeout(CATCH_UP_PATIENCE, &mut registered).await.is_err() {
            // A node that has just joined or lost its disk has no metadata, and would call every topic unknown.
            if self.metadata().node(self.node_id()).is_some() {
                tracing::warn!("not caught up with the cluster's metadata yet; serving what this node has");
                self.control.stage.send_replace(Stage::Serving);
            }
            registered.await;
        }
        self.control.stage.send_replace(Stage::Serving);
        if self.metadata().has_other_defaults(&self.control.me) {
            tracing::warn!(
                given = ?self.control.me.topic_defaults,
                "this node's defaults for topic configs differ from the cluster's; they count once every node has them"
            );
        }

        let lanes = self.own_lanes();
        // Nothing can be caught up from a lane without a leader. It must not keep the node unready for good.
        let led = || lanes.iter().all(|lane| self.has_settled(lane.id, 0));
        self.until_or(Instant::now() + CATCH_UP_PATIENCE, led).await;
        while !lanes.iter().all(|lane| self.is_current(lane.id)) {
            sleep(RECHECK).await;
        }
        self.control.stage.send_replace(Stage::Ready);

        if self.has_unannounced_listeners() {
            self.until(|| self.metadata().format() >= FIRST_FORMAT).await;
            self.announce().await;
        }
    }

    fn is_current(&self, id: LaneId) -> bool {
        self.host.leadership(id).is_none_or(|led| {
            led.in_sync.contains(&self.node_id()) && self.lane(id).is_some_and(|lane| lane.is_caught_up())
        })
    }

    /// Older nodes would drop the named listeners, so those wait for the cluster's format.
    async fn announce(&self) {
        let mut me = self.control.me.clone();
        if self.metadata().format() < FIRST_FORMAT {
            me.listeners.clear();
        }
        let version = self.insist(Action::Register(me)).await.version;
        self.until(|| self.metadata().version() >= version).await;
    }

    fn has_unannounced_listeners(&self) -> bool {
        self.metadata().node(self.node_id()).is_some_and(|known| known.listeners != self.control.me.listeners)
    }

    async fn register(&self) {
        self.announce().await;
        // A new cluster's first client should see all its nodes, and its first topic all their racks.
        let all_known = || {
            let metadata = self.metadata();
            self.roster(&metadata).ids().all(|node| metadata.node(node).is_some())
        };
        self.until_or(Instant::now() + CATCH_UP_PATIENCE, all_known).await;
        if self.has_unannounced_listeners() {
            self.announce().await;
        }
    }
}
