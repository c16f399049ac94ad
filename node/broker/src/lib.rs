//! The broker core: produce, fetch, coordinate and administer, each written once for every listener.
//!
//! It joins the rules of `loglane-state` and `loglane-groups` to the lanes and the store. It does not
//! know which listener asked, and none of its types is a wire type.

pub mod admin;
mod calls;
pub mod cleaner;
mod clock;
pub mod cluster;
pub mod consume;
mod control;
pub mod coordinator;
mod data;
mod error;
pub mod fetch;
pub mod insight;
mod markers;
mod moves;
pub mod offsets;
pub mod produce;

use std::sync::Arc;

use loglane_lanes::{Host, Lane, Replica, StartError};
use loglane_records::{LaneId, MAX_DECOMPRESSED_BYTES};
use loglane_state::Settings;
use parking_lot::RwLock;
use rustc_hash::FxHashMap;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::clock::now_ms;
use self::cluster::Listeners;
use self::control::Control;
use self::data::DataMachine;
pub use self::error::Error;
pub use loglane_lanes::Service;

/// The part of the memory budget that allows one more set of threads for slow decompression.
const BUDGET_PER_CODEC_WIDTH: usize = 4 * MAX_DECOMPRESSED_BYTES;

/// One node's broker.
pub struct Broker {
    host: Host,
    settings: Settings,
    consume: consume::Runtime,
    control: Control,
    door: calls::Door,
    coordinator: coordinator::Runtime,
    insight: insight::Memory,
    validator: produce::Validator,
    /// The data lanes of which this node has a replica.
    lanes: RwLock<FxHashMap<LaneId, Lane<DataMachine>>>,
    tasks: TaskTracker,
    stop: CancellationToken,
}

impl Broker {
    pub async fn start(
        host: Host,
        settings: Settings,
        me: impl Into<Listeners>,
    ) -> Result<Arc<Self>, StartError> {
        let width = codec_width(host.width(host.me().node).unwrap_or(1), &settings);
        let broker = Arc::new(Self {
            control: Control::open(&host, &settings, me).await?,
            host,
            settings,
            consume: consume::Runtime::new(width),
            door: calls::Door::default(),
            coordinator: coordinator::Runtime::default(),
            insight: insight::Memory::default(),
            validator: produce::Validator::new(width),
            lanes: RwLock::default(),
            tasks: TaskTracker::new(),
            stop: CancellationToken::new(),
        });
        broker.host.serve(calls::service(&broker));
        broker.start_control();
        broker.start_cleaner();
        broker.start_moves();
        broker.tasks.spawn(broker.clone().run_coordinator_timers());
        Ok(broker)
    }

    /// Ends the broker's own tasks. The lanes run until the host is closed.
    pub async fn stop(&self) {
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    fn lane(&self, id: LaneId) -> Option<Lane<DataMachine>> {
        self.lanes.read().get(&id).cloned()
    }

    async fn open_lane(&self, id: LaneId, first_members: Vec<Replica>) -> Result<(), StartError> {
        let machine = DataMachine::new(self.host.store().lane(id));
        let lane = self.host.open_lane(id, first_members, machine).await?;
        self.lanes.write().insert(id, lane);
        Ok(())
    }
}

/// The threads that decompress follow the node's width, as far as it has the memory for what they may hold.
fn codec_width(width: usize, settings: &Settings) -> usize {
    width.min(settings.memory_budget_bytes / BUDGET_PER_CODEC_WIDTH).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_that_decompress_follow_the_width_within_the_memory_budget() {
        let of = |(width, mib): (usize, usize)| {
            let budget = (mib << 20).to_string();
            codec_width(width, &Settings::parse([("memory.budget.bytes", &*budget)]).unwrap())
        };
        assert_eq!([(1, 4096), (8, 64), (8, 1024), (8, 4096)].map(of), [1, 1, 4, 8]);
    }
}
