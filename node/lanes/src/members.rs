//! What a leader does about its lane's members: it adds and removes nodes, replaces lost incarnations,
//! passes the lead to a better connected or the preferred node, and gives it up when it is unfit itself.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use loglane_records::{LaneId, NodeId};
use openraft::{ChangeMembers, EmptyNode, LogIdOptionExt};
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use crate::Replica;
use crate::lane::Core;
use crate::raft::{Membership, Metrics};

const ROUND: Duration = Duration::from_millis(250);
/// A better leader keeps up for this long before it gets the lead, so that a node that keeps
/// crashing does not get it each time.
const PROBATION: Duration = Duration::from_secs(1);
/// A failed handover has stalled writes, so the next try waits.
const HANDOVER_BACKOFF: Duration = Duration::from_secs(10);
/// How long a leader's own disk may sync nothing while entries wait for it.
const DISK_PATIENCE: Duration = Duration::from_secs(2);
const CHANGE_TIMEOUT: Duration = Duration::from_secs(5);

/// The nodes that hold a lane.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Members {
    pub voters: Vec<NodeId>,
    pub learners: Vec<NodeId>,
}

impl From<&Membership> for Members {
    fn from(membership: &Membership) -> Self {
        let voters: BTreeSet<_> = membership.voter_ids().map(node_of).collect();
        let all: BTreeSet<_> = membership.nodes().map(|(&id, _)| node_of(id)).collect();
        Self { learners: all.difference(&voters).copied().collect(), voters: voters.into_iter().collect() }
    }
}

impl Core {
    /// Unless told otherwise a data lane wants its first members' nodes, and the control lane those it has.
    pub(crate) fn wanted_members(&self) -> Members {
        if let Some(wanted) = &*self.wanted.borrow() {
            return wanted.clone();
        }
        let first = self.first_members.iter().map(|member| member.node);
        if self.id != LaneId::CONTROL {
            return Members { voters: first.collect(), learners: Vec::new() };
        }
        let mut members = self.metrics(|metrics| Members::from(metrics.membership_config.membership()));
        members.voters.sort_by_key(|&node| node != self.link.me.node);
        members
    }

    /// The Raft id of the node's running incarnation.
    pub(crate) fn present(&self, node: NodeId) -> Option<u64> {
        let me = Some(self.link.me).filter(|me| me.node == node);
        me.or_else(|| Some(self.link.directory.presence(node)?.replica)).map(Replica::to_bits)
    }
}

pub(crate) async fn tend(core: Arc<Core>) {
    let (mut return_at, mut asked) = (Instant::now() + PROBATION, core.wanted.subscribe());
    loop {
        // A replica has caught up when it holds what was committed a round ago.
        let required_end = core.metrics(|metrics| metrics.local_committed.next_index());
        timeout(ROUND, asked.changed()).await.ok();
        if core.leading_term().is_none() {
            return_at = return_at.max(Instant::now() + PROBATION);
            continue;
        }
        let wanted = core.wanted_members();
        if let Some(change) = core.metrics(|metrics| next_change(&core, metrics, &wanted, required_end)) {
            info!(lane = %core.id, "changing members: {}", describe(&change));
            // Whatever comes of it, the next round starts from the membership as it then is.
            timeout(CHANGE_TIMEOUT, core.raft.change_membership(change, true)).await.ok();
        }

        match better_leader(&core, &wanted, required_end) {
            None => return_at = return_at.max(Instant::now() + PROBATION),
            Some(successor) if return_at <= Instant::now() && !core.hand_over(successor).await => {
                return_at = Instant::now() + HANDOVER_BACKOFF;
            }
            Some(_) => {}
        }
    }
}

/// Leaders call each other, and a node tells clients only of the leaders that it reaches. So being connected
/// to more nodes counts first, and being preferred second.
fn better_leader(core: &Core, wanted: &Members, required_end: u64) -> Option<Replica> {
    // A leader that is to lose its vote makes way for any voter that stays.
    let heirs = if wanted.voters.contains(&core.link.me.node) { &wanted.voters[..1] } else { &wanted.voters };
    let fit = core.successors().into_iter().filter(|&(voter, end)| {
        wanted.voters.contains(&voter.node) && end >= required_end && !core.is_fuller(voter.node)
    });
    let rank = |voter: Replica| (core.link.directory.lead_in_reach(voter.node), heirs.contains(&voter.node));
    let (best, voter) = fit.map(|(voter, _)| (rank(voter), voter)).max_by_key(|&(rank, _)| rank)?;
    (best > (0, false)).then_some(voter)
}

pub(crate) async fn watch_fitness(core: Arc<Core>) {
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
        } else if let Some(successor) = core.leading_term().and_then(|_| core.roomier_successor()) {
            info!(lane = %core.id, "this node's disk is nearly full; handing over");
            core.hand_over(successor).await;
        }
    }
}

/// One step towards the wanted members, each with its present incarnation.
fn next_change(
    core: &Core,
    metrics: &Metrics,
    wanted: &Members,
    required_end: u64,
) -> Option<ChangeMembers<u64, EmptyNode>> {
    let membership = metrics.membership_config.membership();
    let voters = match &membership.get_joint_config()[..] {
        [voters] => voters,
        // An earlier leader stopped half-way through a change.
        [.., voters] => return Some(ChangeMembers::ReplaceAllVoters(voters.clone())),
        [] => return None,
    };
    let wanted_nodes = || wanted.voters.iter().chain(&wanted.learners).copied();
    let is_superseded = |id: u64| core.present(node_of(id)).is_some_and(|present| present != id);
    let is_spare = |&id: &u64| is_superseded(id) || wanted_nodes().all(|node| node != node_of(id));
    let spare: BTreeSet<_> = membership.non_write_voter_ids().filter(is_spare).collect();
    if !spare.is_empty() {
        return Some(ChangeMembers::RemoveNodes(spare));
    }
    let present = wanted_nodes().filter_map(|node| core.present(node));
    let new: BTreeMap<_, _> =
        present.filter(|id| membership.get_node(id).is_none()).map(|id| (id, EmptyNode {})).collect();
    if !new.is_empty() {
        return Some(ChangeMembers::AddNodes(new));
    }

    let has_caught_up = |id: &u64| {
        let matched = metrics.replication.as_ref().and_then(|all| *all.get(id)?);
        matched.next_index() >= required_end && !core.link.directory.is_waiting(node_of(*id), core.id)
    };
    let mut target = voters.clone();
    for ready in wanted.voters.iter().filter_map(|&node| core.present(node)).filter(has_caught_up) {
        target.retain(|&voter| node_of(voter) != node_of(ready));
        target.insert(ready);
    }
    // A running voter leaves only once those that replace it are in. So does one that is down, if fewer than three
    // would be left: a disk that is lost during the change to two voters would take the lane with it.
    let is_running = |id: u64| core.present(node_of(id)) == Some(id);
    let is_complete = wanted.voters.iter().all(|&node| target.iter().any(|&voter| node_of(voter) == node));
    let stays = |&id: &u64| {
        id == metrics.id || wanted.voters.contains(&node_of(id)) || (is_running(id) && !is_complete)
    };
    if is_complete || target.iter().copied().filter(stays).count() >= 3 {
        target.retain(stays);
    }
    let has_majority = target.iter().filter(|&&id| is_running(id)).count() > target.len() / 2;
    (target != *voters && has_majority).then_some(ChangeMembers::ReplaceAllVoters(target))
}

fn node_of(id: u64) -> NodeId {
    Replica::from_bits(id).node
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
