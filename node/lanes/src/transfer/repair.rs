//! Replaces damaged batches with a peer's. The replica keeps its id: it has lost no promise.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use loglane_records::{Offset, PartitionId};
use loglane_store::{Cleaned, Damage};
use tokio::time::{sleep, timeout};
use tracing::{error, info, warn};

use super::pull::request;
use super::throttle::Throttle;
use crate::checkpoint;
use crate::lane::Core;
use crate::link::message::{Pull, Span};
use crate::node::Node;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

pub(crate) async fn keep_repairing(node: Arc<Node>) {
    let (mut pause, mut reported) = (FIRST_PAUSE, Vec::new());
    loop {
        let damage = node.store.damage();
        if damage.is_empty() {
            node.store.damage_found().await;
            pause = FIRST_PAUSE;
            continue;
        }
        // The store replaces only what a checkpoint has stored.
        if damage != reported && checkpoint::take(&node).await.is_err() {
            return;
        }
        for batches in damage.chunk_by(adjoin) {
            let Damage { lane, partition, .. } = batches[0];
            let is_kept = |core: &Arc<Core>| !core.shared.state.lock().copies.owed.contains(&partition);
            if let Some(core) = node.core(lane).filter(is_kept) {
                repair_run(&node, &core, batches).await;
            }
        }

        let left = node.store.damage();
        let key = |it: &Damage| (it.lane, it.partition, it.offsets.end);
        let [tried, known] = [&damage, &reported].map(|list| BTreeSet::from_iter(list.iter().map(key)));
        let is_news = |it: &Damage| tried.contains(&key(it)) && !known.contains(&key(it));
        for run in left.chunk_by(adjoin).filter(|run| is_news(&run[0])) {
            let (Damage { lane, partition, offsets }, last) = (&run[0], run[run.len() - 1].offsets.end.0 - 1);
            error!(%lane, %partition, "offsets {} to {last} are damaged; no good copy is in reach", offsets.start);
        }
        sleep(FIRST_PAUSE).await;
        if left == damage {
            timeout(pause, node.store.damage_found()).await.ok();
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
        reported = damage;
    }
}

fn adjoin(a: &Damage, b: &Damage) -> bool {
    (a.lane, a.partition, a.offsets.end) == (b.lane, b.partition, b.offsets.start)
}

/// Any peer may lack any of the batches, so each one that fails is passed over.
async fn repair_run(node: &Node, core: &Core, mut batches: &[Damage]) {
    while let [first, .., last] | [first @ last] = batches {
        let reached = repair_some(node, core, first, first.offsets.start..last.offsets.end).await;
        let done = batches.partition_point(|batch| Some(batch.offsets.end) <= reached);
        batches = &batches[done.max(1)..];
    }
}

/// Repairs the start of `offsets`, and returns how far it came.
async fn repair_some(node: &Node, core: &Core, damage: &Damage, offsets: Range<Offset>) -> Option<Offset> {
    let (lane, partition, mut is_outrun) = (damage.lane, damage.partition, false);
    for source in core.sources().into_iter().filter(|source| source.node != node.link.me.node) {
        let span = Span { partition: partition.to_bits(), from: offsets.start.0, below: offsets.end.0 };
        let pull =
            Pull { spans: vec![span], max_bytes: Throttle::URGENT_ROUND_BYTES as u32, is_repair: true };
        let Ok((pulled, body)) = request(node, source, pull).await else { continue };
        let stock = pulled.stocks[0];
        let end = match loglane_records::batches(&body).flatten().last() {
            Some(last) => offsets.end.min(last.last_offset() + 1),
            None if stock.end >= offsets.end.0 => offsets.end,
            None => continue,
        };
        // A pulled copy may lack any tombstone under its clean offset, whatever it has swept itself.
        let clean = core.shared.state.lock().machine.holding(partition).map_or(0, |it| it.clean.0);
        let swept = if stock.compacted < clean { i64::MAX } else { stock.swept.max(stock.clean) };
        let cleaned = Cleaned { compacted: Offset(stock.compacted), swept: Offset(swept) };
        if let Ok(true) = core.shared.store.repair(partition, offsets.start..end, body, cleaned).await {
            info!(%lane, %partition, from = %source.node, "repaired offsets {} to {}", offsets.start, end.0 - 1);
            return Some(end);
        }
        is_outrun |= swept < i64::MAX && core.shared.store.index().cleaned(partition).compacted.0 < swept;
    }
    (is_outrun && node.store.has_room() && start_over(core, partition).await).then_some(offsets.end)
}

/// A peer has dropped tombstones whose values this replica may still hold, and damage keeps this one from compacting.
/// So their batches will never fit together, and the whole copy has to be pulled again. Returns whether it will be.
async fn start_over(core: &Core, partition: PartitionId) -> bool {
    core.step_down().await;
    if core.confirmation().is_some() {
        return false;
    }
    warn!(lane = %core.id, %partition, "the peers have compacted past the damage; copying the partition again");
    core.shared.state.lock().drop_copy(&core.shared.store, partition);
    core.shared.wanting.notify_one();
    true
}
