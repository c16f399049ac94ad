//! Pulls the records that a replica must hold before it applies its next entry.

use std::sync::Arc;
use std::time::Duration;

use loglane_records::{LaneId, LogIndex, NodeId};
use loglane_store::Damage;
use tokio::time::sleep;

use super::copies::Demand;
use super::pull::Puller;
use super::{Holding, Pace, Source};
use crate::lane::Core;
use crate::node::Node;

const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// Records can pass from a source not yet asked to one already asked, so one empty pass proves nothing.
const EMPTY_PASSES: usize = 3;

pub(crate) async fn keep_open(node: Arc<Node>, core: Arc<Core>) {
    loop {
        let wants = {
            let state = core.shared.state.lock();
            state.copies.is_wanting().then(|| {
                let owed = state.copies.owed.iter().filter_map(|&partition| state.machine.holding(partition));
                let applied = state.meta.last_log_id.map(|id| LogIndex(id.index));
                (owed.collect(), applied, state.copies.demand.clone(), state.copies.drops)
            })
        };
        node.link.directory.announce_waiting(core.id, wants.is_some());
        let Some((owed, applied, demand, mut drops)) = wants else {
            core.shared.wanting.notified().await;
            continue;
        };

        drops += insist(&node, &core, owed, applied, Vec::new()).await;
        let demanded = demand.as_ref().map(|demand| demand.index);
        for requirement in demand.into_iter().flat_map(|demand| demand.requirements) {
            let source = |node| Source { node: NodeId(node), lane: LaneId(requirement.lane) };
            let others = requirement.nodes.into_iter().map(source).collect();
            let holdings = requirement.holdings.into_iter().map(Into::into).collect();
            drops += insist(&node, &core, holdings, demanded, others).await;
        }
        core.shared.change(|state| {
            // Another transfer may have dropped a copy meanwhile, or an install changed what is owed.
            if state.copies.drops == drops && state.meta.last_log_id.map(|id| LogIndex(id.index)) == applied {
                state.copies.owed.clear();
                if let Some(Demand { index, is_met, .. }) = &mut state.copies.demand {
                    *is_met = Some(*index) == demanded;
                }
            }
        });
    }
}

/// Pulls until the replica has the records, or every source has said that it has not. Returns how many
/// copies it dropped.
async fn insist(
    node: &Node,
    core: &Core,
    mut wanted: Vec<Holding>,
    as_of: Option<LogIndex>,
    others: Vec<Source>,
) -> u64 {
    let (mut drops, mut empty_passes) = (0, 0);
    while empty_passes < EMPTY_PASSES {
        let sources = [core.sources(), others.clone()].concat();
        let outcome = Puller::new(node, core, Pace::Urgent, as_of).run(sources, wanted).await;
        (wanted, drops) = (outcome.lacking, drops + outcome.drops);
        if wanted.is_empty() {
            break;
        }
        let is_empty = outcome.failure.is_none() && !outcome.is_early && outcome.bytes == 0;
        empty_passes = if is_empty { empty_passes + 1 } else { 0 };
        sleep(RETRY_PAUSE).await;
    }
    for Holding { partition, offsets, .. } in wanted {
        let from = core.shared.store.index().end(partition).max(offsets.start);
        node.note_lost(Damage { lane: core.id, partition, offsets: from..offsets.end });
    }
    drops
}
