//! When a compacted partition may forget an aborted transaction: once no copy anywhere has its records.
//!
//! Until then every replica needs the abort to hide them. A replica that is down only delays this.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use futures_util::future::join_all;
use loglane_lanes::Lane;
use loglane_records::{LaneId, Offset, PartitionId};
use loglane_state::metadata::{Action, Request};
use tokio::time::Instant;

use crate::Broker;
use crate::calls::Desk;
use crate::data::{self, DataMachine};

/// Starts a call that has a lane and some of its partitions. The answer is how far the replica has compacted
/// each. All are big-endian.
pub(super) const ASK_COMPACTED: u8 = 2;

const PATIENCE: Duration = Duration::from_secs(2);

impl Broker {
    /// Does nothing unless this node leads the lane.
    pub(super) async fn forget_aborts(
        &self,
        lane: &Lane<DataMachine>,
        mut ids: Vec<PartitionId>,
    ) -> Option<()> {
        let can_forget = |machine: &DataMachine, id, below| {
            let oldest = machine.partitions.get(id).and_then(|it| it.aborts().first_from(Offset(0)));
            oldest.is_some_and(|oldest| oldest.marker < below)
        };
        {
            let leader = lane.lead().ok()?;
            ids.retain(|&id| can_forget(&leader, id, lane.store().index().cleaned(id).compacted));
        }
        if ids.is_empty() {
            return None;
        }
        let deadline = Instant::now() + PATIENCE;
        let compacted = self.within(deadline, self.compacted_everywhere(lane.id(), &ids)).await??;
        // A move that is known by now may have copied the records. One that begins later cannot.
        self.catch_up_with_metadata(deadline).await?;

        let mut leader = lane.lead().ok()?;
        let (machine, draft) = leader.split();
        for (id, below) in ids.into_iter().zip(compacted) {
            if machine.serves(id) && can_forget(machine, id, below) && self.metadata().move_of(id).is_none() {
                data::draft_forget_aborts(draft, id, below);
            }
        }
        Some(())
    }

    /// For each partition, the offset that every replica has compacted up to.
    async fn compacted_everywhere(&self, lane: LaneId, ids: &[PartitionId]) -> Option<Vec<Offset>> {
        let mut call = vec![ASK_COMPACTED];
        call.put_u32(lane.0);
        ids.iter().for_each(|id| call.put_u64(id.to_bits()));
        let nodes: Vec<_> = self.metadata().lane(lane)?.nodes().collect();
        let mut least = vec![Offset(i64::MAX); ids.len()];
        for answer in join_all(nodes.into_iter().map(|node| self.call(node, Desk::Cleaner, &call))).await {
            let mut answer = answer?;
            for least in &mut least {
                *least = Offset(answer.try_get_i64().ok()?).min(*least);
            }
        }
        Some(least)
    }

    pub(super) fn answer_compacted(&self, mut call: Bytes) -> Option<Bytes> {
        let lane = self.lane(LaneId(call.try_get_u32().ok()?))?;
        let (index, mut answer) = (lane.store().index(), Vec::new());
        while let Ok(id) = call.try_get_u64() {
            answer.put_i64(index.cleaned(PartitionId::from_bits(id)).compacted.0);
        }
        Some(answer.into())
    }

    /// Succeeds once this node has all the metadata that was committed before the call.
    async fn catch_up_with_metadata(&self, deadline: Instant) -> Option<()> {
        // Registering again changes nothing, and is answered with the control leader's version.
        let request = Request::new(Action::Register(self.control.me.clone()));
        let version = self.submit(vec![request], deadline).await.pop()?.ok()?.version;
        (self.metadata().version() >= version).then_some(())
    }
}
