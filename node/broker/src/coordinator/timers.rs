//! The one task that acts on all coordinators' deadlines.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use loglane_groups::Config;
use loglane_lanes::Lane;
use loglane_records::PartitionId;
use loglane_state::{OFFSETS_SERIAL, TRANSACTIONS_SERIAL};
use tokio::sync::Notify;
use tokio::time;

use super::Shards;
use super::seat::Seat;
use super::shards::Shard;
use crate::Broker;
use crate::data::DataMachine;

/// A gained or lapsed leadership and a deleted topic set no deadline, and are noticed within this time.
const LONGEST_SLEEP: Duration = Duration::from_millis(500);
/// Leaves the thread to others while a long walk goes on.
const SHORTEST_SLEEP: Duration = Duration::from_millis(1);

/// What a node's coordinators share.
#[derive(Default)]
pub(crate) struct Runtime {
    alarm: Notify,
    pub(super) config: OnceLock<Config>,
}

impl Runtime {
    /// Sees to it that the timer task looks at a lane's shards no later than `deadline`.
    pub(super) fn wake_by(&self, deadline: Instant, shards: &mut Shards) {
        if shards.wake_at.is_none_or(|planned| deadline < planned) {
            shards.wake_at = Some(deadline);
            self.alarm.notify_one();
        }
    }
}

impl Broker {
    /// Runs until the broker stops.
    pub(crate) async fn run_coordinator_timers(self: Arc<Self>) {
        let timers = async {
            loop {
                let mut wake_at = time::Instant::now().into_std() + LONGEST_SLEEP;
                for lane in self.lanes_of(&[OFFSETS_SERIAL, TRANSACTIONS_SERIAL]) {
                    wake_at = self.tick_lane(lane, wake_at).await;
                }
                time::sleep(SHORTEST_SLEEP).await;
                time::timeout_at(wake_at.into(), self.coordinator.alarm.notified()).await.ok();
            }
        };
        self.stop.run_until_cancelled(timers).await;
    }

    /// Ticks the shards that are due. Returns when to come back, which is no later than `latest`.
    async fn tick_lane(self: &Arc<Self>, lane: Lane<DataMachine>, latest: Instant) -> Instant {
        let Some((due, wake_at)) = self.plan(&lane, latest) else {
            // A leader that is cut off from its majority never hears that it has been replaced.
            lane.lock().shards.release_parked();
            return latest;
        };
        for partition in due {
            lane.ready().await;
            let seat = Seat { lane: lane.clone(), partition };
            match seat.lead() {
                // Whoever gets a reply waits for the commit.
                Ok(mut leader) if partition.topic == OFFSETS_SERIAL => {
                    drop(self.step(&seat, &mut leader, |it| it.tick()))
                }
                Ok(mut leader) => drop(self.step_transactions(&seat, &mut leader, |it| it.tick())),
                Err(_) => continue,
            }
            tokio::task::yield_now().await;
        }
        wake_at
    }

    /// The shards that are due and the first deadline of the others, if the lane is led here.
    fn plan(&self, lane: &Lane<DataMachine>, latest: Instant) -> Option<(Vec<PartitionId>, Instant)> {
        let mut leader = lane.lead().ok()?;
        let (mut due, mut wake_at) = (Vec::new(), latest);
        self.with_context(|cx| {
            for (&partition, shard) in &leader.shards.served {
                let deadline = match shard {
                    Shard::Groups(shard) => shard.next_deadline(cx),
                    Shard::Transactions(shard) => Some(shard.next_deadline(cx.now)),
                };
                match deadline {
                    Some(deadline) if deadline <= cx.now.instant => due.push(partition),
                    Some(deadline) => wake_at = wake_at.min(deadline),
                    None => {}
                }
            }
        });
        leader.shards.wake_at = Some(wake_at);
        Some((due, wake_at))
    }
}
