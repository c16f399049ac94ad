//! The part of each of the new lane's replicas in a move.

use std::time::Duration;

use loglane_lanes::{Lane, Pace};
use loglane_records::{LaneId, NodeId};
use loglane_state::partition::Standing;
use tokio::time::{Instant, sleep, timeout};

use super::call::{Answer, Call, Cargo};
use crate::Broker;
use crate::data::DataMachine;

/// A long copy is made in slices, between which the driver looks at the move and the leadership again.
const SLICE: Duration = Duration::from_secs(1);
const LONGEST_SLICE: Duration = Duration::from_secs(4);
/// A follower hears of a commit with the next heartbeat at the latest.
const APPLY_PATIENCE: Duration = Duration::from_millis(500);
const APPLY_POLL: Duration = Duration::from_millis(10);

impl Broker {
    /// Copies within the throttle. Answers once the replica holds all that was asked.
    pub(super) async fn copy_ahead(&self, call: &Call) -> Option<Answer> {
        self.copy(call, Pace::Throttled).await?;
        Some(Answer::new())
    }

    /// Copies the last records at full speed. Answers once they would outlast a restart.
    pub(super) async fn copy_rest(&self, call: &Call) -> Option<Answer> {
        self.copy(call, Pace::Urgent).await?;
        self.host.checkpoint().await.ok()?;
        Some(Answer::new())
    }

    /// Answers once the replica has adopted the partitions and would not need the old lane after a restart.
    pub(super) async fn secure(&self, call: &Call) -> Option<Answer> {
        until_all_stand(&self.lane(call.new_lane())?, &call.cargo, &[Standing::Served]).await?;
        self.host.checkpoint().await.ok()?;
        Some(Answer::new())
    }

    pub(super) fn nodes_of(&self, lane: LaneId) -> Option<Vec<NodeId>> {
        Some(self.metadata().lane(lane)?.nodes().collect())
    }

    async fn copy(&self, call: &Call, pace: Pace) -> Option<()> {
        let (lane, sources) = (self.lane(call.new_lane())?, self.nodes_of(call.old_lane())?);
        // Applying the expectation clears whatever was copied before it.
        until_all_stand(&lane, &call.cargo, &[Standing::Expected, Standing::Served]).await?;
        let mut holdings: Vec<_> = call.cargo.iter().map(Cargo::holding).collect();
        holdings.retain(|it| lane.lock().partitions.get(it.partition).is_none());
        let ends = || holdings.iter().map(|it| lane.store().index().end(it.partition)).collect::<Vec<_>>();
        let (before, deadline) = (ends(), Instant::now() + LONGEST_SLICE);
        let mut copying = Box::pin(self.host.copy(lane.id(), call.old_lane(), &sources, &holdings, pace));
        // A slice that ends before its first round does would throw that round away, every time.
        let copied = loop {
            match timeout(SLICE, &mut copying).await {
                Err(_) if ends() == before && Instant::now() < deadline => {}
                copied => break copied,
            }
        };
        drop(copying);

        // Records that arrived after their move was cancelled or their topic deleted would stay for ever.
        let machine = lane.lock();
        for it in holdings.iter().filter(|it| machine.partitions.standing(it.partition).is_none()) {
            lane.store().index().remove(it.partition);
        }
        copied.ok()?.inspect_err(|cause| tracing::debug!(%cause, "a move cannot copy yet")).ok()
    }
}

async fn until_all_stand(lane: &Lane<DataMachine>, cargo: &[Cargo], standings: &[Standing]) -> Option<()> {
    let deadline = Instant::now() + APPLY_PATIENCE;
    let stands = |it: &Cargo| {
        lane.lock()
            .partitions
            .standing(it.id())
            .is_some_and(|(standing, by)| by == it.by && standings.contains(&standing))
    };
    while !cargo.iter().all(stands) {
        if Instant::now() >= deadline {
            return None;
        }
        sleep(APPLY_POLL).await;
    }
    Some(())
}
