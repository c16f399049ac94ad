//! When the node checkpoints, and how much of each lane's Raft log it keeps.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use loglane_records::LaneId;
use openraft::LogIdOptionExt;
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

use crate::Replica;
use crate::lane::Core;
use crate::node::Node;
use crate::raft::LogId;

const ROUND: Duration = Duration::from_millis(100);
/// Bounds what recovery replays, and so what openraft reads into memory to apply again.
const EVERY_BYTES: u64 = 128 << 20;
const EVERY: Duration = Duration::from_secs(10);
/// While the disk is nearly full, or an entry is damaged.
const EVERY_IN_NEED: Duration = Duration::from_secs(1);
/// By then a node that has started has opened its lanes.
const SETTLING: Duration = Duration::from_secs(60);
const PURGE_TIMEOUT: Duration = Duration::from_secs(1);
pub(crate) const RAFT_LOG_AGE: Duration = Duration::from_secs(300);
/// For a follower that is catching up, a leader keeps up to this many times the usual bytes.
const CATCH_UP_FACTOR: u64 = 4;

/// Runs until a checkpoint fails, which the store reports.
pub(crate) async fn keep_up(node: Arc<Node>, retention_bytes: u64) {
    let (mut last_at, mut last_bytes) = (Instant::now(), node.store.written_bytes());
    let mut histories = BTreeMap::<LaneId, History>::new();
    let mut healed_at = Some(Instant::now() + SETTLING);
    loop {
        sleep(ROUND).await;
        node.link.directory.announce_room(node.store.has_room());
        let is_damaged = |core: &Arc<Core>| core.shared.spent_damage().is_some();
        let is_in_need = !node.store.has_room() || node.lanes.read().values().any(is_damaged);
        let every = if is_in_need { EVERY_IN_NEED } else { EVERY };
        let (bytes, age) = (node.store.written_bytes() - last_bytes, *node.raft_log_age.read());
        if bytes < EVERY_BYTES.min(retention_bytes.max(1))
            && last_at.elapsed() < every.min(age).max(EVERY_IN_NEED)
        {
            continue;
        }
        (last_at, last_bytes) = (Instant::now(), last_bytes + bytes);
        let is_new = |core: &Arc<Core>| !histories.contains_key(&core.id);
        let changed = |core: &Arc<Core>| is_new(core) || !core.shared.state.lock().is_captured();
        if bytes > 0 || node.store.has_uncaptured_deletions() || node.cores().iter().any(changed) {
            let Ok(covered) = take(&node).await else { return };
            for (lane, applied) in covered {
                histories.entry(lane).or_default().note(applied);
            }
        }
        if healed_at.take_if(|at| *at <= Instant::now() && is_healed(&node)).is_some()
            && let Err(error) = node.store.discard_set_aside().await
        {
            warn!("{error}");
        }
        histories.retain(|&lane, _| node.core(lane).is_some());
        for (&lane, history) in &mut histories {
            let Some(core) = node.core(lane) else { continue };
            // A lane whose Raft is busy is purged in a later round.
            timeout(PURGE_TIMEOUT, purge(&core, history, retention_bytes, age)).await.ok();
        }
    }
}

/// Whether files that a salvage has set aside can hold nothing that this node has not got back.
fn is_healed(node: &Node) -> bool {
    let votes_with_others = |core: &Arc<Core>| {
        let voters: Vec<_> = core.metrics(|metrics| metrics.membership_config.voter_ids().collect());
        core.id == LaneId::CONTROL || (voters.len() > 1 && voters.contains(&node.link.me.to_bits()))
    };
    let is_forced = !node.link.roster.lock().identity.book.written_off.is_empty();
    !is_forced && node.cores().iter().all(|core| core.is_caught_up() && votes_with_others(core))
}

/// The last entry that each recent checkpoint covered of one lane, oldest first.
#[derive(Default)]
struct History(VecDeque<(Instant, LogId)>);

impl History {
    fn note(&mut self, applied: Option<LogId>) {
        if let Some(applied) = applied.filter(|_| applied != self.checkpointed()) {
            self.0.push_back((Instant::now(), applied));
        }
    }

    fn checkpointed(&self) -> Option<LogId> {
        self.0.back().map(|&(_, id)| id)
    }

    /// The index after the last entry that was checkpointed at least `age` ago.
    fn end_before(&mut self, age: Duration) -> u64 {
        let old = self.0.partition_point(|(at, _)| at.elapsed() >= age);
        self.0.drain(..old.saturating_sub(1));
        self.0.front().filter(|_| old > 0).map_or(0, |(_, id)| id.index + 1)
    }
}

/// Returns the last entry that the checkpoint covers of each lane.
pub(crate) async fn take(node: &Node) -> Result<Vec<(LaneId, Option<LogId>)>, loglane_store::Error> {
    let mut checkpoint = node.store.checkpoint().await;
    let mut capture = |core: &Core| core.shared.state.lock().capture(&core.shared.store, &mut checkpoint);
    let covered = node.cores().iter().map(|core| (core.id, capture(core))).collect();
    let marks = node.link.roster.lock().marks.rows().map(|(key, value)| (key, Some(value))).collect();
    checkpoint.capture(&node.store.lane(LaneId::ROSTER), marks);
    checkpoint.commit().await?;
    Ok(covered)
}

/// The limit counts bytes of the shared log, so a quiet lane cannot pin old segments, and neither can a
/// follower that is away.
async fn purge(core: &Core, history: &mut History, retention_bytes: u64, age: Duration) -> Option<()> {
    let (store, checkpointed) = (&core.shared.store, history.checkpointed()?);
    let end_before = |bytes| store.last_before(bytes).map_or(0, |index| index.0 + 1);
    let purged_end = store.purged().map_or(0, |purged| purged.index.0 + 1);
    let end = if core.link.store.has_room() {
        let due = end_before(retention_bytes).max(history.end_before(age));
        let forced = end_before(retention_bytes.saturating_mul(CATCH_UP_FACTOR));
        let forced = forced.max(core.shared.spent_damage().map_or(0, |index| index.0 + 1));
        due.min(needed_from(core, purged_end).unwrap_or(u64::MAX)).max(forced)
    } else {
        u64::MAX
    };
    let through =
        end.checked_sub(1).map(|last| last.min(checkpointed.index)).filter(|&it| it >= purged_end)?;
    core.raft.trigger().snapshot().await.ok()?;
    core.raft.watch_snapshot_progress().wait_until_ge(&Some(checkpointed)).await.ok()?;
    core.raft.trigger().purge_log(through).await.ok()
}

/// The first entry that a connected follower has yet to get, counting a state that it has been offered.
fn needed_from(core: &Core, purged_end: u64) -> Option<u64> {
    core.metrics(|metrics| {
        let followers = metrics.replication.as_ref()?.iter();
        let ends =
            followers.filter(|(id, _)| core.is_present(Replica::from_bits(**id))).map(|(id, matched)| {
                let offered = core.followers.lock().get(id).map(|it| it.offered_end.load(Ordering::Relaxed));
                matched.next_index().max(offered.unwrap_or(0))
            });
        ends.filter(|&end| end >= purged_end).min()
    })
}
