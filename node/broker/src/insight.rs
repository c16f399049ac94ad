//! How a group is doing, why it is stuck, and moving it elsewhere in its topics.
//!
//! The group's coordinator answers; other nodes say [`Error::NotCoordinator`]. It asks the partitions' leaders
//! (`sounding`), remembers what it saw for the next time (`progress`), and leaves the judging to plain rules
//! (`retention`, `diagnosis`). In the background each node keeps looking at the groups that it coordinates
//! (`survey`, `trend`) and at the partitions that it leads (`usage`), so that listings need measure nothing.

mod diagnosis;
mod finding;
mod progress;
mod retention;
mod seek;
pub(crate) mod sounding;
mod survey;
mod trend;
mod usage;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use loglane_groups::{Committed, View};
use loglane_records::{Offset, ProducerId};
use loglane_state::Topic;
use loglane_state::partition::Open;
use tokio::task::coop::consume_budget;

pub use self::diagnosis::Patience;
pub use self::finding::{Finding, Who};
pub use self::seek::{Located, Scope, Shift, Sought, Target};
use self::sounding::Probe;
pub use self::survey::{GroupLag, Summary};
pub use self::trend::Sample;
pub use self::usage::{Amount, Usage};
use crate::coordinator::OffsetQuery;
use crate::{Broker, Error, now_ms};

/// How far behind a group is on each partition that it subscribes to or has an offset for.
#[derive(Clone, Debug, Default)]
pub struct Lag {
    /// By topic name and partition.
    pub partitions: Vec<PartitionLag>,
}

#[derive(Clone, Debug)]
pub struct PartitionLag {
    pub topic: Arc<str>,
    pub partition: i32,
    /// Whether a member subscribes to the topic.
    pub subscribed: bool,
    /// The member that has the partition, even if it is giving it up.
    pub owner: Option<Arc<str>>,
    pub committed: Option<Offset>,
    /// The high watermark, or why the partition's leader did not give it.
    pub end: Result<Offset, Error>,
    /// The transaction that keeps the last stable offset below the end, with that offset.
    pub open: Option<Open>,
    /// `None` unless both offsets are known.
    pub backlog: Option<Backlog>,
}

/// The records from the committed offset to the end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Backlog {
    pub records: u64,
    /// The lag in time: how old the oldest unread record is.
    pub age: Duration,
    /// For how long, at least, records have waited with the offset standing still.
    pub still_for: Duration,
    /// When retention deletes an unread record if things go on as they are. `None` is never.
    pub overtaken_in: Option<Duration>,
}

/// A group, its lag, and what is wrong with it.
#[derive(Clone, Debug)]
pub struct Diagnosis {
    pub view: View,
    pub lag: Lag,
    /// Empty for a healthy group.
    pub findings: Vec<Finding>,
}

/// What a node remembers of what it has seen. None of it is stored.
#[derive(Default)]
pub(crate) struct Memory {
    progress: progress::Memory,
    survey: survey::Memory,
    usage: usage::Memory,
}

/// For which partitions the first unread batch is read, to learn its age.
#[derive(Clone, Copy, PartialEq)]
enum Reread {
    All,
    /// Those whose offset has moved since the last look. An abandoned group then costs no disk reads.
    Moved,
}

/// A group as its coordinator has it.
struct Standing {
    view: View,
    places: BTreeMap<(Arc<str>, i32), Place>,
}

/// What a group has to do with one partition.
struct Place {
    topic: Arc<Topic>,
    subscribed: bool,
    owner: Option<Arc<str>>,
    committed: Option<Committed>,
}

impl Lag {
    pub fn records(&self) -> u64 {
        self.backlogs().map(|backlog| backlog.records).sum()
    }

    /// That of the partition that is furthest behind.
    pub fn age(&self) -> Duration {
        self.backlogs().map(|backlog| backlog.age).max().unwrap_or_default()
    }

    /// The soonest over all partitions. `None` is never.
    pub fn overtaken_in(&self) -> Option<Duration> {
        self.backlogs().filter_map(|backlog| backlog.overtaken_in).min()
    }

    fn backlogs(&self) -> impl Iterator<Item = Backlog> {
        self.partitions.iter().filter_map(|partition| partition.backlog)
    }
}

impl Broker {
    /// Starts to keep track of groups' lag and of topics' usage.
    pub fn start_surveys(self: &Arc<Self>) {
        self.spawn_when_ready(self.clone().survey_groups());
        self.spawn_when_ready(self.clone().survey_topics());
    }

    pub async fn diagnose_group(&self, group: &str, patience: Patience) -> Result<Diagnosis, Error> {
        self.examine(group, patience, Reread::All).await
    }

    async fn examine(&self, group: &str, patience: Patience, reread: Reread) -> Result<Diagnosis, Error> {
        let Standing { view, places } = self.standing(group).await?;
        let (history, now_ms) = (self.group_history(group).await?, now_ms());
        let lag = self.measure(group, places, reread).await;
        let case = diagnosis::Case::new(&view, &history, &lag, now_ms);
        self.insight.survey.note(group, &view, &lag, &case, now_ms);
        Ok(Diagnosis { findings: case.findings(patience), view, lag })
    }

    async fn standing(&self, group: &str) -> Result<Standing, Error> {
        let view = self.view_group(group).await?;
        let offsets =
            self.fetch_offsets(&[OffsetQuery { group, topics: None, member: None }]).await.remove(0)?;
        let place = |topic: &Arc<Topic>, subscribed| Place {
            topic: topic.clone(),
            subscribed,
            owner: None,
            committed: None,
        };

        let mut places = BTreeMap::new();
        for topic in view.topics.iter().filter_map(|name| self.topic(name)) {
            for index in 0..topic.lanes.len() as i32 {
                places.insert((topic.name.clone(), index), place(&topic, true));
                // A group may have a hundred thousand partitions.
                consume_budget().await;
            }
        }
        for offsets in offsets {
            let Some(topic) = self.topic(&offsets.topic) else { continue };
            for (index, committed) in offsets.partitions {
                places.entry((topic.name.clone(), index)).or_insert_with(|| place(&topic, false)).committed =
                    committed;
                consume_budget().await;
            }
        }
        for member in &view.members {
            for share in member.assigned.iter().chain(&member.revoking) {
                for &index in &share.partitions {
                    if let Some(place) = places.get_mut(&(share.name.clone(), index)) {
                        place.owner = Some(member.id.clone());
                    }
                    consume_budget().await;
                }
            }
        }
        Ok(Standing { view, places })
    }

    async fn measure(&self, group: &str, places: BTreeMap<(Arc<str>, i32), Place>, reread: Reread) -> Lag {
        let mut trail = self.insight.progress.recall(group, now_ms());
        let probes = places.iter().map(|(&(_, partition), place)| {
            let unread = place.committed.as_ref().map(|committed| committed.offset);
            let is_known = |offset| trail.first_batch((place.topic.serial, partition), offset).is_some();
            let unread = unread.filter(|&it| reread == Reread::All || !is_known(it)).map(|offset| offset.0);
            (place.topic.clone(), Probe { partition, unread, ..Probe::default() })
        });
        let soundings = self.sound(probes.collect()).await;

        trail.now_ms = now_ms();
        let mut partitions = Vec::with_capacity(places.len());
        for (((topic, partition), place), sounding) in places.into_iter().zip(soundings) {
            let known = place.committed.as_ref().zip(sounding.as_ref().ok());
            let backlog = known.map(|(committed, sounding)| {
                let seen = progress::Seen {
                    offset: if sounding.is_at_last_marker { Offset(sounding.end) } else { committed.offset },
                    committed_at_ms: committed.committed_at_ms,
                    sounding,
                };
                trail.follow((place.topic.serial, partition), seen, place.topic.config.retention)
            });
            partitions.push(PartitionLag {
                topic,
                partition,
                subscribed: place.subscribed,
                owner: place.owner,
                committed: place.committed.map(|committed| committed.offset),
                open: sounding.as_ref().ok().and_then(|it| {
                    Some(Open { producer: ProducerId(it.open_producer), first: Offset(it.stable?) })
                }),
                end: sounding.map(|sounding| Offset(sounding.end)),
                backlog,
            });
            consume_budget().await;
        }
        self.insight.progress.keep(group, trail);
        Lag { partitions }
    }
}

/// Zero if `then_ms` lies ahead, as a producer's or another node's clock can make it.
fn elapsed(then_ms: i64, now_ms: i64) -> Duration {
    Duration::from_millis(now_ms.saturating_sub(then_ms).try_into().unwrap_or(0))
}
