//! Places in a topic's partitions.

use std::sync::Arc;

use loglane_broker::insight::Target;
use loglane_proto::v1::place::Place as Kind;
use loglane_proto::v1::{Error, ListOffsetsRequest, ListOffsetsResponse, PartitionOffset, Place};
use loglane_records::Offset;
use loglane_state::Topic;

use super::topics::find;
use crate::Shared;
use crate::error::{Reported, no_partition};

pub(super) async fn list(shared: &Shared, request: ListOffsetsRequest) -> Result<ListOffsetsResponse, Error> {
    let target = target(request.place, "place")?;
    let partitions = choose(shared, &request.topic, request.partitions).await?;
    let located = shared.broker.locate(partitions.clone(), target).await;
    let answers = partitions.iter().zip(located).map(|((_, partition), located)| {
        answer(*partition, located.map(|located| located.offset).reported())
    });
    Ok(ListOffsetsResponse { partitions: answers.collect() })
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
