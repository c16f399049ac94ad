//! When the node checkpoints, and how much of each lane's Raft log it keeps.

use std::sync::Arc;
use std::time::Duration;

use loglane_records::LaneId;
use tokio::time::{Instant, sleep, timeout};

use crate::host::Node;
use crate::lane::Core;
use crate::raft::LogId;

/// Its rows hold the peers' marks. It has no Raft group.
pub(crate) const ROSTER_LANE: LaneId = LaneId(u32::MAX);

const ROUND: Duration = Duration::from_millis(100);
/// Bounds what recovery replays, and so what openraft reads into memory to apply again.
const EVERY_BYTES: u64 = 128 << 20;
const EVERY: Duration = Duration::from_secs(10);
const PURGE_TIMEOUT: Duration = Duration::from_secs(1);

/// Runs until a checkpoint fails, which the store reports.
pub(crate) async fn keep_up(node: Arc<Node>, retention_bytes: u64) {
    let (mut last_at, mut last_bytes) = (Instant::now(), node.store.written_bytes());
    loop {
        sleep(ROUND).await;
        let bytes = node.store.written_bytes() - last_bytes;
        let changed = || bytes > 0 || node.cores().iter().any(|core| !core.shared.state.lock().is_captured());
        if bytes >= EVERY_BYTES.min(retention_bytes.max(1)) || (last_at.elapsed() >= EVERY && changed()) {
            (last_at, last_bytes) = (Instant::now(), last_bytes + bytes);
            let Ok(covered) = take(&node).await else { return };
            for (core, applied) in covered {
                // A lane whose Raft is busy is purged after a later checkpoint.
                timeout(PURGE_TIMEOUT, purge(&core, applied, retention_bytes)).await.ok();
            }
        }
    }
}

/// Returns the last entry that the checkpoint covers of each lane.
pub(crate) async fn take(node: &Node) -> Result<Vec<(Arc<Core>, LogId)>, loglane_store::Error> {
    let mut checkpoint = node.store.checkpoint().await;
    let cores = node.cores().into_iter();
    let covered =
        cores.filter_map(|core| core.shared.capture(&mut checkpoint).map(|id| (core, id))).collect();
    let marks = node.link.roster.lock().rows().into_iter().map(|(key, value)| (key, Some(value))).collect();
    checkpoint.capture(&node.store.lane(ROSTER_LANE), marks);
    checkpoint.commit().await?;
    Ok(covered)
}

/// The limit counts bytes of the shared log, so a quiet lane cannot pin old segments, and neither can a
/// follower that is away.
async fn purge(core: &Core, checkpointed: LogId, retention_bytes: u64) -> Option<()> {
    let store = &core.shared.store;
    let through = store.last_before(retention_bytes)?.0.min(checkpointed.index);
    if store.purged().is_some_and(|purged| purged.index.0 >= through) {
        return None;
    }
    core.raft.trigger().snapshot().await.ok()?;
    core.raft.watch_snapshot_progress().wait_until_ge(&Some(checkpointed)).await.ok()?;
    core.raft.trigger().purge_log(through).await.ok()
}
