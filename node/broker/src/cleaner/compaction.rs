//! Compacted topics: each replica compacts its own copy, and the leader says when tombstones may go.

use std::sync::Arc;
use std::time::Duration;

use loglane_lanes::Lane;
use loglane_records::{AbortedSet, PartitionId};
use loglane_state::Topic;
use loglane_state::config::Compaction as Config;
use loglane_store::Compaction;
use tokio::task::yield_now;
use tokio::time::sleep;
use tracing::warn;

use super::{STEP, before};
use crate::Broker;
use crate::data::{self, DataMachine};

/// The longest that a partition with few new records waits for more, whatever its `segment.ms`.
const MAX_RIPENING: Duration = Duration::from_secs(600);

impl Broker {
    pub(super) async fn compact(self: Arc<Self>) {
        loop {
            sleep(self.settings.cleaner_backoff).await;
            // A checkpoint that fails stops the node.
            if self.needs_early_checkpoint().await && self.host.checkpoint().await.is_err() {
                return;
            }
            while self.compact_once().await {}
        }
    }

    /// Whether records would miss this pass for want of a checkpoint, and be overdue before the next.
    async fn needs_early_checkpoint(&self) -> bool {
        let backoff = self.settings.cleaner_backoff;
        let short_lag = |topic: &Topic| topic.config.compaction?.max_lag.filter(|&lag| lag < backoff);
        let lanes = self.partitions_with(|_| true, short_lag).await;
        lanes
            .iter()
            .any(|(lane, partitions)| partitions.iter().any(|(id, _)| lane.store().awaits_checkpoint(*id)))
    }

    /// Returns whether a partition has more keys waiting than one pass could take.
    async fn compact_once(&self) -> bool {
        let lanes = self.partitions_with(|_| true, |topic| topic.config.compaction).await;
        if lanes.is_empty() {
            return false;
        }
        let Some(now_ms) = self.agreed_ms().await else { return false };
        let mut due = Vec::new();
        for (lane, partitions) in &lanes {
            for step in partitions.chunks(STEP) {
                // A copy that is under way would have to start again.
                let step: Vec<_> =
                    step.iter().copied().filter(|(id, _)| !lane.is_being_copied(*id)).collect();
                advance_clean_offsets(lane, &step, now_ms);
                self.forget_aborts(lane, step.iter().map(|(id, _)| *id).collect()).await;
                due.extend(step.iter().filter_map(|(id, config)| rules_if_due(lane, *id, config, now_ms)));
                yield_now().await;
            }
        }
        if due.is_empty() {
            return false;
        }
        let (key_bytes, rate) = (self.settings.cleaner_buffer_bytes, self.settings.cleaner_bytes_per_second);
        let compacted = self.host.store().compact(due, now_ms, key_bytes, rate).await;
        compacted.inspect_err(|cause| warn!(%cause, "cannot compact")).unwrap_or(false)
    }
}

/// As leader, lets the tombstones go that have stood alone for `delete.retention.ms`.
fn advance_clean_offsets(lane: &Lane<DataMachine>, partitions: &[(PartitionId, Config)], now_ms: i64) {
    let Ok(mut leader) = lane.lead() else { return };
    let (machine, draft) = leader.split();
    for &(id, config) in partitions {
        let below = lane.store().tombstones_before(id, before(now_ms, config.delete_retention));
        if machine.serves(id) && machine.partitions.get(id).is_some_and(|partition| partition.clean() < below)
        {
            data::draft_clean(draft, id, below);
        }
    }
}

fn rules_if_due(
    lane: &Lane<DataMachine>,
    partition: PartitionId,
    config: &Config,
    now_ms: i64,
) -> Option<Compaction> {
    let machine = lane.lock();
    let state = machine.partitions.get(partition)?;
    let rules = Compaction {
        clean: state.clean(),
        stable: state.stable(),
        aborted: AbortedSet::default(),
        lane: lane.store().clone(),
        partition,
        // Without a lag, a timestamp in the future holds nothing up.
        cleanable_ms: if config.min_lag.is_zero() { i64::MAX } else { before(now_ms, config.min_lag) },
        ripe_ms: before(now_ms, config.segment_time.min(MAX_RIPENING)),
        overdue_ms: config.max_lag.map(|lag| before(now_ms, lag)),
        min_dirty_ratio: config.min_dirty_ratio,
    };
    rules.may_be_due().then(|| Compaction { aborted: state.aborts().iter().collect(), ..rules })
}
