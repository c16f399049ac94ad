//! This node's disk: giving space back, scrubbing, and saying what takes how much.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use loglane_records::{Offset, PartitionId};
use loglane_state::Topic;
use loglane_state::config::{Retention, TopicConfig};
use loglane_store::{Damage, Reclaim};
use tokio::time::{Instant, sleep};
use tracing::warn;

use crate::Broker;

/// How often the store is asked whether a file is worth emptying.
const RECLAIM_INTERVAL: Duration = Duration::from_secs(2);

/// A node that has just started has enough to read.
const FIRST_SCRUB_DELAY: Duration = Duration::from_secs(600);

/// How soon the rest of a file is scrubbed once damage has been found in it.
const SUSPECTS_INTERVAL: Duration = Duration::from_secs(1);

/// This node's one directory of records.
#[derive(Clone, Debug)]
pub struct LogDir {
    pub path: PathBuf,
    /// Of the file system.
    pub total_bytes: u64,
    pub free_bytes: u64,
    /// Each topic with a replica here.
    pub partitions: Vec<(Arc<Topic>, Sizes)>,
}

/// Partitions by index, each with its bytes.
pub type Sizes = Vec<(i32, u64)>;

impl Broker {
    pub fn log_dirs(&self) -> LogDir {
        let (lanes, store) = (self.lanes.read().clone(), self.host.store());
        let topics: Vec<_> = self.metadata().topics().cloned().collect();
        let sizes = |topic: Arc<Topic>| {
            let size = |index| {
                let (id, lane) = topic.partition(index)?;
                Some((index, lanes.get(&lane)?.store().index().size(id)))
            };
            let sizes: Vec<_> = (0..topic.lanes.len() as i32).filter_map(size).collect();
            (!sizes.is_empty()).then_some((topic, sizes))
        };
        let usage = store.usage();
        LogDir {
            path: std::path::absolute(store.dir()).unwrap_or_else(|_| store.dir().into()),
            total_bytes: usage.total_bytes,
            free_bytes: usage.free_bytes,
            partitions: topics.into_iter().filter_map(sizes).collect(),
        }
    }

    /// The records on this node that are known to be damaged and are not repaired yet, by topic and partition.
    pub fn damage(&self) -> Vec<(Arc<Topic>, i32, Range<Offset>)> {
        let (found, metadata) = (self.host.store().damage(), self.metadata());
        let named = |Damage { partition, offsets, .. }| {
            Some((metadata.topic_by_serial(partition.topic)?.clone(), partition.index as i32, offsets))
        };
        let mut damage: Vec<_> = found.into_iter().filter_map(named).collect();
        damage.dedup_by(|(topic, index, later), (earlier_topic, earlier_index, earlier)| {
            let joins =
                (topic.serial, *index, later.start) == (earlier_topic.serial, *earlier_index, earlier.end);
            if joins {
                earlier.end = later.end;
            }
            joins
        });
        damage
    }

    pub(super) async fn reclaim(self: Arc<Self>) {
        let (broker, store) = (self.clone(), self.host.store());
        let class = move |id: PartitionId| {
            broker.metadata().topic_by_serial(id.topic).map_or(0, |it| class(&it.config))
        };
        let how = Reclaim {
            erase_delay: self.settings.erase_delay,
            bytes_per_second: self.settings.cleaner_bytes_per_second,
            class: Arc::new(class),
        };
        loop {
            // The store learns what is dead from checkpoints. One that fails stops the node.
            if store.has_uncaptured_deletions() && self.host.checkpoint().await.is_err() {
                return;
            }
            let has_moved =
                store.reclaim(&how).await.inspect_err(|cause| warn!(%cause, "cannot give space back"));
            if !has_moved.unwrap_or(false) {
                self.pause(RECLAIM_INTERVAL.min(how.erase_delay.max(RECLAIM_INTERVAL / 20))).await;
            }
        }
    }

    pub(super) async fn scrub(self: Arc<Self>) {
        sleep(FIRST_SCRUB_DELAY.min(self.settings.scrub_interval)).await;
        loop {
            let began = Instant::now();
            if let Err(cause) = self.host.store().scrub(self.settings.scrub_bytes_per_second).await {
                warn!(%cause, "cannot scrub");
            }
            sleep(self.settings.scrub_interval.saturating_sub(began.elapsed())).await;
        }
    }

    pub(super) async fn scrub_suspects(self: Arc<Self>) {
        loop {
            // Repair waits for this, so it may go as fast as the cleaner.
            if let Err(cause) = self.host.store().scrub_suspects(self.settings.cleaner_bytes_per_second).await
            {
                warn!(%cause, "cannot scrub");
            }
            sleep(SUSPECTS_INTERVAL).await;
        }
    }
}

/// Topics of one class keep records for times within a factor of four, or lose them in the same way.
fn class(config: &TopicConfig) -> u8 {
    match config.retention {
        _ if config.compaction.is_some() => 13,
        Retention { bytes: Some(_), .. } => 14,
        Retention { time: None, .. } => 15,
        Retention { time: Some(time), .. } => (time.as_secs().max(1).ilog(4) as u8).min(12),
    }
}
