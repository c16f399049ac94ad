//! Makes the data lanes follow the metadata: opens and closes this node's, and creates and deletes partitions
//! in those that it leads. The changes are entries of the data lane, so its replicas see them at one position.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use loglane_lanes::{Fatal, Lane, Replica, Ticket};
use loglane_records::LaneId;
use loglane_state::metadata::{DataLane, Member};

use crate::Broker;
use crate::data::{self, DataMachine};

/// While a lane is behind, how soon to look again without being told: a lease can come back unannounced.
const RECHECK: Duration = Duration::from_millis(50);

impl Broker {
    /// The data lanes that this node is a replica of.
    pub(super) fn own_lanes(&self) -> Vec<DataLane> {
        self.metadata().lanes().iter().filter(|lane| lane.has(self.node_id())).cloned().collect()
    }

    /// Whether waiting is over for a lane to serve the topics of `version`: it has a leader, which has
    /// applied them if it is this node; or it cannot elect one.
    pub(crate) fn has_settled(&self, id: LaneId, version: u64) -> bool {
        match self.live_leadership(id) {
            Some(lane) if lane.leader == self.node_id() => {
                self.lane(id).is_some_and(|lane| !self.is_behind(&lane, version))
            }
            Some(_) => true,
            None => !self.metadata().lane(id).is_some_and(|lane| {
                lane.nodes().filter(|node| self.host.is_alive(*node)).count() > lane.members.len() / 2
            }),
        }
    }

    /// Resolves if the cluster refuses this node, or a data lane cannot be opened or closed. The node must
    /// then stop.
    pub async fn failed(&self) -> Fatal {
        let mut failure = self.control.failure.subscribe();
        let failure = failure.wait_for(Option::is_some).await.ok().and_then(|failure| failure.clone());
        failure.expect("the broker holds the sender")
    }

    pub(super) async fn keep_data_lanes(self: Arc<Self>) {
        // Lanes are only made and retired, so these two tell one set of them from any other.
        let known = || {
            let metadata = self.metadata();
            Some((metadata.lanes().len(), metadata.next_lane()))
        };
        let mut seen = None;
        // Opening is not cut short by a stop: the host must know every lane that it has to close.
        while self.stop.run_until_cancelled(self.until(|| known() != seen)).await.is_some() {
            seen = known();
            if let Err(error) = self.open_and_close_lanes().await {
                self.control.failure.send_replace(Some(Fatal::Failed(error.to_string())));
                return;
            }
        }
    }

    async fn open_and_close_lanes(self: &Arc<Self>) -> Result<(), Box<dyn Error + Send + Sync>> {
        for lane in self.own_lanes().into_iter().filter(|lane| self.lane(lane.id).is_none()) {
            let replica = |member: &Member| Replica { node: member.id(), incarnation: member.incarnation };
            self.open_lane(lane.id, lane.members.iter().map(replica).collect()).await?;
            if let Some(lane) = self.lane(lane.id) {
                self.spawn_until_stopped(self.clone().reconcile_until_retired(lane));
            }
        }
        // The store also knows a lane whose closing a crash cut short.
        for id in self.host.store().lanes().into_iter().filter(|id| self.metadata().is_retired(*id)) {
            self.lanes.write().remove(&id);
            self.stop.run_until_cancelled(self.host.close_lane(id)).await.transpose()?;
        }
        Ok(())
    }

    async fn reconcile_until_retired(self: Arc<Self>, lane: Lane<DataMachine>) {
        tokio::select! {
            () = self.until(|| self.metadata().is_retired(lane.id())) => {}
            () = self.reconcile(&lane) => {}
        }
    }

    async fn reconcile(&self, lane: &Lane<DataMachine>) {
        let mut host = self.host.changes();
        loop {
            self.control.reconciled.send_replace(());
            self.until(|| self.is_behind(lane, u64::MAX)).await;
            host.mark_unchanged();
            lane.ready().await;
            let applied = match self.draft_changes(lane) {
                Some(ticket) => ticket.committed().await.is_ok(),
                None => false,
            };
            if !applied {
                tokio::select! {
                    Ok(()) = host.changed() => {}
                    () = tokio::time::sleep(RECHECK) => {}
                }
            }
        }
    }

    /// Whether the lane has yet to apply a change that this node knows of, up to `version`.
    fn is_behind(&self, lane: &Lane<DataMachine>, version: u64) -> bool {
        let applied = lane.lock().metadata_version();
        self.metadata().lane(lane.id()).is_some_and(|known| applied < known.changed.min(version))
    }

    fn draft_changes(&self, lane: &Lane<DataMachine>) -> Option<Ticket> {
        let mut leader = lane.lead().ok()?;
        let (machine, draft) = leader.split();
        let metadata = self.metadata();
        let changes = metadata.lane_changes(lane.id(), machine.metadata_version())?;
        data::draft_topics(draft, metadata.version(), &changes);
        Some(leader.ticket())
    }
}
