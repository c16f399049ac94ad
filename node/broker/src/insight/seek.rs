//! Moving a group, running or not, to another place in its topics.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use loglane_groups::Position;
use loglane_records::Offset;
use loglane_state::Topic;

use super::sounding::{Probe, Sounding};
use crate::fetch::Isolation;
use crate::{Broker, Error};

/// Where a seek goes on each partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Earliest,
    Latest,
    /// Or the nearer end, if it is outside the log.
    Offset(Offset),
    /// The first record with this timestamp or a later one, or else the end.
    Time(i64),
}

/// Some partitions of a topic.
#[derive(Clone, Copy, Debug)]
pub struct Scope<'a> {
    pub topic: &'a str,
    /// Empty for all.
    pub partitions: &'a [i32],
}

/// What a seek did, or would do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sought {
    /// By topic name and partition.
    pub shifts: Vec<Shift>,
    /// The members that have to join again before they can commit. Empty after a dry run.
    pub fenced: Vec<Arc<str>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shift {
    pub topic: Arc<str>,
    pub partition: i32,
    pub owner: Option<Arc<str>>,
    /// The committed offset when the seek began.
    pub from: Option<Offset>,
    pub to: Offset,
}

/// A place in a partition, and the partition's ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Located {
    pub offset: Offset,
    pub start: Offset,
    pub end: Offset,
    pub last_stable: Offset,
}

impl Located {
    /// The place, or the last stable offset if a reader with this isolation cannot get that far yet.
    pub fn within(&self, isolation: Isolation) -> Offset {
        match isolation {
            Isolation::Uncommitted => self.offset,
            Isolation::Committed => self.offset.min(self.last_stable),
        }
    }
}

impl Target {
    fn offset_in(self, log: &Sounding) -> Offset {
        Offset(match self {
            Self::Earliest => log.start,
            Self::Latest => log.end,
            Self::Offset(offset) => offset.0.max(log.start).min(log.end),
            Self::Time(_) => log.offset_at_time.unwrap_or(log.end),
        })
    }
}

impl Broker {
    /// Asks each partition's leader where `target` lies. Any node takes this.
    pub async fn locate(
        &self,
        partitions: Vec<(Arc<Topic>, i32)>,
        target: Target,
    ) -> Vec<Result<Located, Error>> {
        let time_ms = if let Target::Time(time_ms) = target { Some(time_ms) } else { None };
        let probes = partitions
            .into_iter()
            .map(|(topic, partition)| (topic, Probe { partition, time_ms, ..Probe::default() }));
        let located = |log: Sounding| Located {
            offset: target.offset_in(&log),
            start: Offset(log.start),
            end: Offset(log.end),
            last_stable: Offset(log.stable.unwrap_or(log.end)),
        };
        self.sound(probes.collect()).await.into_iter().map(|log| log.map(located)).collect()
    }

    /// Moves all the partitions in `scopes`, or none of them. No scope means every partition that the group
    /// subscribes to or has an offset for.
    pub async fn seek(
        &self,
        group: &str,
        scopes: &[Scope<'_>],
        target: Target,
        dry_run: bool,
    ) -> Result<Sought, Error> {
        let places = self.standing(group).await?.places;
        let mut chosen = BTreeMap::new();
        if scopes.is_empty() {
            chosen.extend(places.iter().map(|(key, place)| (key.clone(), place.topic.clone())));
        }
        let mut whole = HashSet::new();
        for Scope { topic, partitions } in scopes {
            let topic = self.topic(topic).ok_or(Error::UnknownPartition)?;
            let all = if partitions.is_empty() && whole.insert(topic.serial) {
                0..topic.lanes.len() as i32
            } else {
                0..0
            };
            for index in partitions.iter().copied().chain(all) {
                topic.partition(index).ok_or(Error::UnknownPartition)?;
                chosen.insert((topic.name.clone(), index), topic.clone());
                tokio::task::coop::consume_budget().await;
            }
        }

        let partitions: Vec<_> =
            chosen.iter().map(|(&(_, partition), topic)| (topic.clone(), partition)).collect();
        let located = self.locate(partitions, target).await;
        let shifts = chosen.into_keys().zip(located).map(|(key, located)| {
            let place = places.get(&key);
            Ok(Shift {
                topic: key.0,
                partition: key.1,
                owner: place.and_then(|place| place.owner.clone()),
                from: place.and_then(|place| Some(place.committed.as_ref()?.offset)),
                to: located?.offset,
            })
        });
        let shifts = shifts.collect::<Result<Vec<_>, Error>>()?;
        if dry_run || shifts.is_empty() {
            return Ok(Sought { shifts, fenced: Vec::new() });
        }
        let positions =
            shifts.iter().map(|it| Position { topic: &it.topic, partition: it.partition, offset: it.to });
        let fenced = self.seek_group(group, &positions.collect::<Vec<_>>()).await?;
        Ok(Sought { shifts, fenced })
    }
}
