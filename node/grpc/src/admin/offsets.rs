//! Places in a topic's partitions.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use loglane_broker::Error::NotLeader;
use loglane_broker::fetch::Isolation;
use loglane_broker::insight::Target;
use loglane_proto::v1::place::Place as Kind;
use loglane_proto::v1::{
    DeleteRecordsRequest, DeleteRecordsResponse, Error, ErrorReason, ListOffsetsRequest, ListOffsetsResponse,
    PartitionOffset, Place,
};
use loglane_records::Offset;
use loglane_state::Topic;
use tokio::time::Instant;

use super::topics::find;
use super::{ELECTION_PATIENCE, PATIENCE};
use crate::Shared;
use crate::error::{Reported, no_partition};
use crate::forward::{Local, Retries};

pub(super) async fn list(shared: &Shared, request: ListOffsetsRequest) -> Result<ListOffsetsResponse, Error> {
    let target = target(request.place, "place")?;
    let isolation = if request.stable { Isolation::Committed } else { Isolation::Uncommitted };
    let partitions = choose(shared, &request.topic, request.partitions).await?;
    let located = shared.broker.locate(partitions.clone(), target).await;
    let answers = partitions.iter().zip(located).map(|((_, partition), located)| {
        answer(*partition, located.map(|located| located.within(isolation)).reported())
    });
    Ok(ListOffsetsResponse { partitions: answers.collect() })
}

/// Each partition's leader deletes; one that meets an election is asked for again.
pub(super) async fn delete_records(
    shared: &Shared,
    request: DeleteRecordsRequest,
) -> Result<DeleteRecordsResponse, Error> {
    target(request.before, "before")?;
    let (mut done, mut left) = (Vec::new(), request.partitions.clone());
    let mut retries = Retries::within(ELECTION_PATIENCE);
    loop {
        let mut by_leader = BTreeMap::<_, Vec<_>>::new();
        for (topic, index) in choose(shared, &request.topic, left).await? {
            by_leader
                .entry(shared.broker.leader_of(&topic, index).map(|(leader, _)| leader))
                .or_default()
                .push(index);
        }
        let calls = by_leader.into_iter().map(|(leader, partitions)| {
            let share = DeleteRecordsRequest {
                topic: request.topic.clone(),
                partitions: partitions.clone(),
                before: request.before,
            };
            async move {
                let answered = match leader {
                    Some(leader) => shared.ask(leader, share).await,
                    None => Err(NotLeader).reported(),
                };
                let all_failed = |error: Error| {
                    partitions.into_iter().map(|index| answer(index, Err(error.clone()))).collect()
                };
                answered.map_or_else(all_failed, |answered| answered.partitions)
            }
        });
        let answers = join_all(calls).await.into_iter().flatten();
        let (again, settled): (Vec<_>, Vec<_>) = answers
            .partition(|it| it.error.as_ref().is_some_and(|error| error.reason() == ErrorReason::NotLeader));
        done.extend(settled);
        if again.is_empty() || !retries.again(shared).await {
            done.extend(again);
            done.sort_unstable_by_key(|it| it.partition);
            return Ok(DeleteRecordsResponse { partitions: done });
        }
        left = again.into_iter().map(|it| it.partition).collect();
    }
}

impl Local for DeleteRecordsRequest {
    type Answer = DeleteRecordsResponse;

    async fn answer(self, shared: &Shared) -> Result<Self::Answer, Error> {
        let (broker, partitions) = (&shared.broker, choose(shared, &self.topic, self.partitions).await?);
        let starts = match target(self.before, "before")? {
            Target::Offset(offset) => vec![Ok(offset); partitions.len()],
            target => {
                broker.locate(partitions.clone(), target).await.into_iter().map(|it| Ok(it?.offset)).collect()
            }
        };
        let cuts = partitions.iter().zip(&starts);
        let cuts: Vec<_> = cuts
            .filter_map(|((topic, index), start)| Some((topic.clone(), *index, Some(*start.as_ref().ok()?))))
            .collect();
        let mut outcomes = broker.delete_records(&cuts, Instant::now() + PATIENCE).await.into_iter();
        let answers = partitions.iter().zip(starts).map(|((_, index), start)| {
            answer(*index, start.and_then(|_| outcomes.next().expect("an outcome for each cut")).reported())
        });
        Ok(DeleteRecordsResponse { partitions: answers.collect() })
    }
}

pub(super) fn target(place: Option<Place>, field: &str) -> Result<Target, Error> {
    match place.and_then(|place| place.place) {
        Some(Kind::Earliest(true)) => Ok(Target::Earliest),
        Some(Kind::Latest(true)) => Ok(Target::Latest),
        Some(Kind::Offset(offset @ 0..)) => Ok(Target::Offset(Offset(offset))),
        Some(Kind::TimestampMs(time_ms @ 0..)) => Ok(Target::Time(time_ms)),
        Some(Kind::Offset(_) | Kind::TimestampMs(_)) => Err(Error::invalid(field, "it cannot be negative")),
        _ => Err(Error::invalid(field, "give earliest, latest, offset or timestamp_ms")),
    }
}

/// The partitions that a request names, in order and once each; or else all.
async fn choose(
    shared: &Shared,
    topic: &str,
    mut indexes: Vec<i32>,
) -> Result<Vec<(Arc<Topic>, i32)>, Error> {
    let (topic, _) = find(shared, topic).await?;
    if indexes.is_empty() {
        indexes.extend(0..topic.lanes.len() as i32);
    }
    indexes.sort_unstable();
    indexes.dedup();
    let known = |index| {
        topic.partition(index).map(|_| (topic.clone(), index)).ok_or_else(|| no_partition(&topic, index))
    };
    indexes.into_iter().map(known).collect()
}

fn answer(partition: i32, offset: Result<Offset, Error>) -> PartitionOffset {
    PartitionOffset { partition, offset: offset.as_ref().map_or(-1, |offset| offset.0), error: offset.err() }
}
