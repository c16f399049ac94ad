//! Moving partitions between lanes. The control lane records each move and its stage, and the leader of the
//! new lane carries it out:
//!
//! | Stage | What happens |
//! |---|---|
//! | Copying | The new lane expects the partition, and its replicas copy it while the old lane serves it. |
//! | Sealing | The old lane seals it. A majority of the new one copies the rest, and then adopts it. |
//! | Adopted | Once the new replicas have checkpointed it, the old lane lets go of its copy. |
//!
//! The driver keeps no state of its own and every step can be repeated, so the next leader goes on from
//! wherever the last one stopped.

mod call;
mod driver;
mod replica;
mod source;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use loglane_lanes::{Lane, Leader};
use loglane_records::{LaneId, PartitionId};
use loglane_state::partition::Standing;

use crate::Broker;
use crate::data::{DataMachine, transit};

const RETRY_PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Route {
    /// From an old lane to a new one.
    Between(LaneId, LaneId),
    /// Into this lane, by moves that are gone.
    Cancelled(LaneId),
}

impl Broker {
    pub(crate) fn start_moves(self: &Arc<Self>) {
        self.tasks.spawn(self.stop.clone().run_until_cancelled_owned(self.clone().drive_moves()));
    }

    /// Runs a round for each route that has work, and for one route only one at a time.
    async fn drive_moves(self: Arc<Self>) {
        let (mut rounds, mut busy) = (FuturesUnordered::new(), BTreeSet::new());
        loop {
            let mut due = BTreeSet::new();
            let find_due = self.until(|| {
                due = &self.routes() - &busy;
                !due.is_empty()
            });
            tokio::select! {
                biased;
                Some(route) = rounds.next() => busy.retain(|other| *other != route),
                () = find_due => {}
            }
            rounds.extend(due.iter().map(|&route| self.round(route)));
            busy.extend(due);
        }
    }

    /// The routes with work into the lanes that this node leads.
    fn routes(&self) -> BTreeSet<Route> {
        let mut routes: BTreeSet<_> =
            self.metadata().moves().map(|(_, it)| Route::Between(it.from, it.to)).collect();
        let lanes: Vec<_> = self.lanes.read().values().cloned().collect();
        let untidy = lanes.iter().filter(|lane| !self.cancelled(&lane.lock()).is_empty());
        routes.extend(untidy.map(|lane| Route::Cancelled(lane.id())));
        routes.retain(|&(Route::Between(_, to) | Route::Cancelled(to))| {
            self.host.leadership(to).is_some_and(|known| known.leader == self.node_id())
        });
        routes
    }

    async fn round(&self, route: Route) -> Route {
        let done = match route {
            Route::Between(from, to) => self.drive(from, to).await,
            Route::Cancelled(lane) => self.release_cancelled(lane).await,
        };
        if done.is_none() {
            tokio::time::sleep(RETRY_PAUSE).await;
        }
        route
    }

    /// The partitions that a lane expects although their moves have been cancelled.
    fn cancelled(&self, machine: &DataMachine) -> Vec<(PartitionId, u64)> {
        let metadata = self.metadata();
        // A move's id is the version that began it, so a node that has come that far would know of it.
        let is_gone = |partition, by| {
            metadata.version() >= by && metadata.move_of(partition).is_none_or(|it| it.id != by)
        };
        let expected =
            machine.partitions.in_transit().filter(|(_, standing, _)| *standing == Standing::Expected);
        expected
            .map(|(partition, _, by)| (partition, by))
            .filter(|&(partition, by)| is_gone(partition, by))
            .collect()
    }

    async fn release_cancelled(&self, lane: LaneId) -> Option<()> {
        let lane = self.lane(lane)?;
        let release = self.commit_step(&lane, |leader| {
            let (machine, draft) = leader.split();
            self.cancelled(machine)
                .into_iter()
                .for_each(|(partition, by)| transit::draft_release(draft, partition, by));
            Some(())
        });
        release.await
    }

    /// Drafts as the lane's leader, and waits for the commit.
    async fn commit_step<T>(
        &self,
        lane: &Lane<DataMachine>,
        draft: impl FnOnce(&mut Leader<'_, DataMachine>) -> Option<T>,
    ) -> Option<T> {
        lane.ready().await;
        let (drafted, ticket) = {
            let mut leader = lane.lead().ok()?;
            (draft(&mut leader)?, leader.ticket())
        };
        ticket.committed().await.ok().map(|()| drafted)
    }
}
