//! Carrying out a transaction's outcome: a marker in each of its partitions, then the record that says so.

use std::sync::Arc;
use std::time::Duration;

use loglane_lanes::{Leader, Ticket};
use loglane_transactions::Decision;
use tokio_util::sync::CancellationToken;

use super::Shards;
use super::seat::Seat;
use crate::Broker;
use crate::data::DataMachine;
use crate::markers::Ending;

/// How soon to look again whether a lease that has lapsed is back.
const LEASE_PAUSE: Duration = Duration::from_millis(25);

impl Broker {
    /// The task goes on for as long as this node coordinates the id. The next coordinator starts its own.
    pub(super) fn start_ending(
        self: &Arc<Self>,
        seat: &Seat,
        shards: &mut Shards,
        decision: Decision,
        prepared: Ticket,
    ) {
        let wanted = self.stop.child_token();
        shards.endings.insert(decision.id.clone(), (seat.partition, wanted.clone().drop_guard()));
        let ending = self.clone().carry_out(seat.clone(), decision, prepared, wanted.clone());
        self.tasks.spawn(wanted.run_until_cancelled_owned(ending));
    }

    async fn carry_out(
        self: Arc<Self>,
        seat: Seat,
        Decision { id, producer, outcome, partitions }: Decision,
        prepared: Ticket,
        wanted: CancellationToken,
    ) -> Option<()> {
        prepared.committed().await.ok()?;
        // Whoever was let into the transaction was so before this moment, and the next one begins after it.
        let decided = as_leader(&seat, &wanted, |leader| leader.moment(seat.partition)).await?;
        let ending = Ending { producer: producer.id, epoch: producer.epoch, outcome, decided };
        #[cfg(debug_assertions)]
        if let ([_, .., last], true) =
            (&partitions[..], loglane_records::flaw::Flaw::AbortLastPartition.is_on())
        {
            self.write_markers(Ending { outcome: loglane_records::Outcome::Abort, ..ending }, &[*last]).await;
        }
        self.write_markers(ending, &partitions).await;
        let complete = as_leader(&seat, &wanted, |leader| {
            // Woken ahead of the lane, a request that waits gets its record into the same entry as this one.
            leader.shards.endings.remove(&id);
            drop(self.step_transactions(&seat, leader, |coordinator| coordinator.complete(&id)));
        });
        complete.await
    }
}

/// Acts under the lane's lock, unless the run as leader that `wanted` belongs to has ended.
async fn as_leader<T>(
    seat: &Seat,
    wanted: &CancellationToken,
    act: impl FnOnce(&mut Leader<'_, DataMachine>) -> T,
) -> Option<T> {
    loop {
        if let Ok(mut leader) = seat.lead() {
            return (!wanted.is_cancelled()).then(|| act(&mut leader));
        }
        tokio::time::sleep(LEASE_PAUSE).await;
    }
}
