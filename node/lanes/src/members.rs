//! What a leader does about its lane's members: it replaces lost incarnations, gives the lead back to
//! the preferred node, and gives it up when its own disk is stuck.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use openraft::{ChangeMembers, EmptyNode, LogIdOptionExt};
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use crate::Replica;
use crate::lane::Core;
use crate::raft::Metrics;

const ROUND: Duration = Duration::from_millis(250);
/// The preferred node keeps up for this long before it gets the lead, so that a node that keeps
/// crashing does not get it each time.
const PROBATION: Duration = Duration::from_secs(1);
/// A failed handover has stalled writes, so the next try waits.
const HANDOVER_BACKOFF: Duration = Duration::from_secs(10);
/// How long a leader's own disk may sync nothing while entries wait for it.
const DISK_PATIENCE: Duration = Duration::from_secs(2);
const CHANGE_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) async fn tend(core: Arc<Core>) {
    let mut return_at = Instant::now() + PROBATION;
    loop {
        // A replica has caught up when it holds what was committed a round ago.
        let required_end = core.metrics(|metrics| metrics.local_committed.next_index());
        sleep(ROUND).await;
        let leading = core.leading_term().is_some();
        if leading && let Some(change) = core.metrics(|metrics| next_change(&core, metrics, required_end)) {
            info!(lane = %core.id, "changing members: {}", describe(&change));
            // Whatever comes of it, the next round starts from the membership as it then is.
            timeout(CHANGE_TIMEOUT, core.raft.change_membership(change, false)).await.ok();
        }

        let preferred = core.first_members.first().map(|member| member.node);
        let fit =
            |&(voter, end): &(Replica, u64)| leading && Some(voter.node) == preferred && end >= required_end;
        match core.successors().into_iter().find(fit) {
            None => return_at = return_at.max(Instant::now() + PROBATION),
            Some((successor, _)) if return_at <= Instant::now() && !core.hand_over(successor).await => {
                return_at = Instant::now() + HANDOVER_BACKOFF;
            }
            Some(_) => {}
        }
    }
}

pub(crate) async fn watch_disk(core: Arc<Core>) {
    let store = &core.link.store;
    loop {
        let (progress, was_backlogged) = (store.progress(), store.is_backlogged());
        let is_wanting = || core.shared.state.lock().copies.is_wanting();
        let was_wanting = is_wanting();
        sleep(DISK_PATIENCE).await;
        if was_backlogged && store.progress() == progress && core.leading_term().is_some() {
            warn!(lane = %core.id, "this node's disk has stopped syncing; handing over");
            core.step_down().await;
        } else if was_wanting && is_wanting() && core.confirmation().is_some() {
            info!(lane = %core.id, "this node still lacks records; handing over");
            core.step_down().await;
        }
    }
}

/// One step towards a membership in which each node votes with its present incarnation.
fn next_change(core: &Core, metrics: &Metrics, required_end: u64) -> Option<ChangeMembers<u64, EmptyNode>> {
    let membership = metrics.membership_config.membership();
    let voters = match &membership.get_joint_config()[..] {
        [voters] => voters,
        // An earlier leader stopped half-way through a change.
        [.., voters] => return Some(ChangeMembers::ReplaceAllVoters(voters.clone())),
        [] => return None,
    };
    let present =
        |id: u64| core.link.directory.presence(Replica::from_bits(id).node).map(|p| p.replica.to_bits());
    let superseded = |id: &u64| present(*id).is_some_and(|present| present != *id);

    let dead_learners: BTreeSet<_> = membership.non_write_voter_ids().filter(superseded).collect();
    if !dead_learners.is_empty() {
        return Some(ChangeMembers::RemoveNodes(dead_learners));
    }
    voters.iter().copied().filter(superseded).find_map(|old| {
        let new = present(old)?;
        if membership.get_node(&new).is_none() {
            return Some(ChangeMembers::AddNodes([(new, EmptyNode {})].into()));
        }
        let matched = *metrics.replication.as_ref()?.get(&new)?;
        let replaced = voters.iter().map(|&voter| if voter == old { new } else { voter });
        (matched.next_index() >= required_end).then(|| ChangeMembers::ReplaceAllVoters(replaced.collect()))
    })
}

fn describe(change: &ChangeMembers<u64, EmptyNode>) -> String {
    let (verb, ids): (_, Vec<_>) = match change {
        ChangeMembers::AddNodes(learners) => ("adding the learner", learners.keys().collect()),
        ChangeMembers::RemoveNodes(learners) => ("dropping the learner", learners.iter().collect()),
        ChangeMembers::ReplaceAllVoters(voters) => ("the voters become", voters.iter().collect()),
        other => return other.to_string(),
    };
    ids.into_iter().fold(verb.into(), |text, &id| format!("{text} {}", Replica::from_bits(id)))
}
