//! Retention, compaction, and keeping the disk in order.
//!
//! What readers can see is decided by a lane's leader and replicated: the log start, the clean offset and
//! which producers and aborts are forgotten. Compacting, giving space back and scrubbing are each replica's own work.

mod aborts;
mod clock;
mod compaction;
mod disk;
mod retention;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use loglane_lanes::Lane;
use loglane_records::{LaneId, PartitionId};
use loglane_state::Topic;
use tokio::time::sleep;

pub use self::disk::{LogDir, Sizes};
use crate::Broker;
use crate::data::DataMachine;

/// How many partitions are looked at before the thread's other tasks get a turn.
const STEP: usize = 1024;

/// Each of a lane's partitions with the rule that its topic has for it.
type Ruled<R> = Vec<(PartitionId, R)>;

impl Broker {
    pub(crate) fn start_cleaner(self: &Arc<Self>) {
        self.spawn_when_ready(self.clone().enforce_retention());
        self.spawn_when_ready(self.clone().expire_producers());
        self.spawn_when_ready(self.clone().compact());
        self.spawn_when_ready(self.clone().scrub());
        self.spawn_when_ready(self.clone().scrub_suspects());
        // A node may need room before it can become ready.
        self.tasks.spawn(self.stop.clone().run_until_cancelled_owned(self.clone().reclaim()));
    }

    pub(crate) async fn answer_cleaner(&self, mut call: Bytes) -> Option<Bytes> {
        match call.try_get_u8().ok()? {
            clock::ASK_TIME => Some(clock::answer_time()),
            aborts::ASK_COMPACTED => self.answer_compacted(call),
            _ => None,
        }
    }

    /// Until then the node may have stale configs.
    pub(crate) fn spawn_when_ready(self: &Arc<Self>, task: impl Future<Output = ()> + Send + 'static) {
        let broker = self.clone();
        self.tasks.spawn(self.stop.clone().run_until_cancelled_owned(async move {
            broker.ready().await;
            task.await;
        }));
    }

    /// Waits for `interval`, or for a second if the disk is short of room.
    async fn pause(&self, interval: Duration) {
        let urgent = async {
            sleep(Duration::from_secs(1)).await;
            while self.host.store().has_room() {
                sleep(Duration::from_secs(1)).await;
            }
        };
        tokio::time::timeout(interval, urgent).await.ok();
    }

    /// The partitions whose topic has a `rule`, by the lanes here that are `wanted`.
    async fn partitions_with<R: Copy>(
        &self,
        wanted: impl Fn(&Lane<DataMachine>) -> bool,
        rule: impl Fn(&Topic) -> Option<R>,
    ) -> Vec<(Lane<DataMachine>, Ruled<R>)> {
        let lanes: Vec<_> = self.lanes.read().values().cloned().collect();
        let version = self.metadata().version();
        // A lane that has seen later metadata than this node may have seen a longer retention.
        let is_wanted = |lane: &Lane<DataMachine>| lane.lock().metadata_version() <= version && wanted(lane);
        let mut found: BTreeMap<LaneId, _> =
            lanes.into_iter().filter(is_wanted).map(|lane| (lane.id(), (lane, Vec::new()))).collect();
        let topics: Vec<_> =
            self.metadata().topics().filter_map(|it| Some((rule(it)?, it.clone()))).collect();
        for (rule, topic) in topics {
            tokio::task::coop::consume_budget().await;
            for (lane, index) in topic.lanes.iter().zip(0..) {
                if let Some((_, partitions)) = found.get_mut(lane) {
                    partitions.push((PartitionId { topic: topic.serial, index }, rule));
                }
            }
        }
        found.into_values().filter(|(_, partitions)| !partitions.is_empty()).collect()
    }
}

/// The time `age` before `now_ms`.
fn before(now_ms: i64, age: Duration) -> i64 {
    now_ms.saturating_sub(age.as_millis().try_into().unwrap_or(i64::MAX))
}
