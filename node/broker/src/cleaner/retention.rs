//! What a leader deletes: records by age, by size and on request, and the state of idle producers.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use loglane_lanes::{Lane, Ticket};
use loglane_records::{LaneId, Offset, PartitionId};
use loglane_state::Topic;
use loglane_state::config::Retention;
use loglane_store::Keep;
use tokio::task::yield_now;
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::{STEP, before};
use crate::data::{self, DataMachine};
use crate::{Broker, Error};

/// A partition, and the offset that it is to start at; `None` for its end.
type Cut = (PartitionId, Option<Offset>);

impl Broker {
    /// Deletes each partition's records before an offset, or all that it has. Returns its log start, once
    /// that is committed. This node must lead it.
    pub async fn delete_records(
        &self,
        requests: &[(Arc<Topic>, i32, Option<Offset>)],
        deadline: Instant,
    ) -> Vec<Result<Offset, Error>> {
        let mut answers = vec![Err(Error::TimedOut); requests.len()];
        let mut by_lane = BTreeMap::<LaneId, (Vec<usize>, Vec<Cut>)>::new();
        for (place, (topic, index, start)) in requests.iter().enumerate() {
            match topic.partition(*index) {
                None => answers[place] = Err(Error::UnknownPartition),
                Some(_) if topic.internal => answers[place] = Err(Error::InternalTopic),
                Some(_) if !topic.config.deletes => answers[place] = Err(Error::PolicyViolation),
                Some((partition, lane)) => {
                    let (places, cuts) = by_lane.entry(lane).or_default();
                    places.push(place);
                    cuts.push((partition, *start));
                }
            }
        }
        let trims =
            by_lane.iter().map(|(&lane, (_, cuts))| self.within(deadline, self.trim_in_steps(lane, cuts)));
        for ((places, _), starts) in by_lane.values().zip(join_all(trims).await) {
            places
                .iter()
                .zip(starts.into_iter().flatten())
                .for_each(|(&place, start)| answers[place] = start);
        }
        answers
    }

    async fn trim_in_steps(&self, lane: LaneId, cuts: &[Cut]) -> Vec<Result<Offset, Error>> {
        let mut starts = Vec::with_capacity(cuts.len());
        for cuts in cuts.chunks(STEP) {
            let trimmed = async { trim(&self.lane(lane).ok_or(Error::NotLeader)?, cuts).await };
            starts.extend(trimmed.await.unwrap_or_else(|error| vec![Err(error); cuts.len()]));
        }
        starts
    }

    pub(super) async fn enforce_retention(self: Arc<Self>) {
        loop {
            self.pause(self.settings.retention_check_interval).await;
            let limited = |topic: &Topic| {
                Some(topic.config.retention)
                    .filter(|retention| retention.time.is_some() || retention.bytes.is_some())
            };
            let lanes = self.partitions_with(|lane| lane.lead().is_ok(), limited).await;
            if !lanes.is_empty()
                && let Some(now_ms) = self.agreed_ms().await
            {
                // Side by side, since a lane that cannot commit takes a while to say so.
                join_all(lanes.iter().map(|(lane, partitions)| enforce(lane, partitions, now_ms))).await;
            }
        }
    }

    pub(super) async fn expire_producers(self: Arc<Self>) {
        loop {
            sleep(self.settings.producer_id_expiration_check_interval).await;
            let Some(now_ms) = self.agreed_ms().await else { continue };
            let lanes: Vec<_> = self.lanes.read().values().cloned().collect();
            for lane in lanes {
                if let Ok(mut leader) = lane.lead()
                    && leader.partitions.iter().any(|(_, partition)| partition.has_producers())
                {
                    let before_ms = before(now_ms, self.settings.producer_id_expiration);
                    data::draft_expire_producers(leader.split().1, now_ms, before_ms);
                }
                yield_now().await;
            }
        }
    }
}

async fn enforce(lane: &Lane<DataMachine>, partitions: &[(PartitionId, Retention)], now_ms: i64) {
    for step in partitions.chunks(STEP) {
        let keep = |&(partition, Retention { time, bytes })| {
            (partition, Keep { since_ms: time.map(|time| before(now_ms, time)), bytes })
        };
        let cuts: Vec<_> = match lane.store().overdue(step.iter().map(keep).collect(), now_ms).await {
            Ok(cuts) => cuts.into_iter().map(|(partition, start)| (partition, Some(start))).collect(),
            Err(cause) => return warn!(lane = %lane.id(), %cause, "cannot apply retention"),
        };
        // Whoever leads next finds the same.
        if !cuts.is_empty() && trim(lane, &cuts).await.is_err() {
            return;
        }
        yield_now().await;
    }
}

/// Moves the log starts forward, and returns them once they are committed.
async fn trim(lane: &Lane<DataMachine>, cuts: &[Cut]) -> Result<Vec<Result<Offset, Error>>, Error> {
    lane.ready().await;
    let (starts, ticket) = draft_trims(lane, cuts)?;
    ticket.committed().await?;
    Ok(starts)
}

fn draft_trims(
    lane: &Lane<DataMachine>,
    cuts: &[Cut],
) -> Result<(Vec<Result<Offset, Error>>, Ticket), Error> {
    let mut leader = lane.lead()?;
    let (machine, draft) = leader.split();
    let cut = |&(id, start): &Cut| {
        let partition = machine.partitions.get(id).filter(|_| machine.serves(id)).ok_or(Error::NotLeader)?;
        let start = start.unwrap_or(partition.end());
        if !(Offset(0)..=partition.end()).contains(&start) {
            return Err(Error::OffsetOutOfRange);
        }
        if start > partition.start() {
            data::draft_trim(draft, id, start);
        }
        Ok(start.max(partition.start()))
    };
    Ok((cuts.iter().map(cut).collect(), leader.ticket()))
}
