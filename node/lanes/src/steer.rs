//! The tasks that keep a lane's run in step with Raft: starting it, feeding it, and handing it over.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use loglane_records::{NodeId, Term};
use loglane_telemetry::COUNTERS;
use openraft::async_runtime::WatchReceiver;
use openraft::impls::OneshotResponder;
use openraft::{Instant as _, LogIdOptionExt, type_config::alias};
use tokio::time::{Instant, sleep, timeout};
use tracing::info;

use crate::lane::Core;
use crate::link::Target;
use crate::raft::{HEARTBEAT, LEASE, Membership, Types};
use crate::{Fatal, Replica};

/// How long the other members leave it to the preferred one to start a new lane.
const HEAD_START: Duration = Duration::from_millis(500);
/// A run outlasts its lease by this long. It takes nothing new meanwhile, but keeps its working state.
const LAPSE_PATIENCE: Duration = Duration::from_secs(1);
/// How often a follower with a live leader looks around, besides when its vote or the directory changes.
const DOZE: Duration = Duration::from_millis(500);
const REFUSAL_PAUSE: Duration = Duration::from_millis(10);
/// How often a follower whose leader has gone looks whether its turn to campaign has come.
const VIGIL: Duration = Duration::from_millis(10);
/// Followers campaign this far apart, so that they do not split the vote.
const CAMPAIGN_STAGGER: Duration = Duration::from_millis(60);
/// A voter is in sync while it holds what the leader held between one and two of these ago.
const IN_SYNC_LAG: Duration = Duration::from_secs(2);
/// For each of a handover's two waits: the successor catching up, and its election.
const HANDOVER_PATIENCE: Duration = Duration::from_secs(1);

/// Writes a new lane's first entry. Every first member would write the same one.
pub(crate) async fn initialize(core: Arc<Core>) {
    let Some(place) = core.first_members.iter().position(|&member| member == core.link.me) else { return };
    if place > 0 {
        sleep(HEAD_START).await;
    }
    if core.shared.store.last().is_none() {
        let voters: BTreeSet<_> = core.first_members.iter().map(|member| member.to_bits()).collect();
        // Refused if a leader or a candidate has reached this replica first, which is as good.
        core.raft.initialize(Membership::new_with_defaults(vec![voters], [])).await.ok();
    }
}

/// Gives Raft each proposal that falls due, and ends the run when one is refused.
pub(crate) async fn propose(core: Arc<Core>) {
    let mut replies = FuturesOrdered::new();
    loop {
        let next = core.shared.state.lock().proposals.next();
        if let Some((id, proposal)) = next {
            let (responder, reply) = OneshotResponder::new_pair();
            let leader = alias::CommittedLeaderIdOf::<Types>::new(id.term().0);
            // If Raft has stopped the responder is dropped, which reads as a refusal.
            core.raft.write(proposal).with_leader(leader).responder(responder).await.ok();
            replies.push_back(async move { (id, matches!(reply.await, Ok(Ok(_)))) });
            continue;
        }
        tokio::select! {
            biased;
            Some((id, accepted)) = replies.next() => if !accepted {
                // The entry may commit even so. Only applying the log can tell.
                if core.shared.state.lock().proposals.is_of_this_run(id) {
                    core.shared.change(|state| state.end_run());
                    sleep(REFUSAL_PAUSE).await;
                }
            },
            () = core.shared.work.notified() => {}
        }
    }
}

/// Starts and ends runs as Raft's leadership comes and goes, and tells the cluster.
pub(crate) async fn follow_raft(core: Arc<Core>) {
    let (mut metrics, mut votes) = (core.raft.metrics(), core.raft.watch_vote_progress());
    let (mut in_sync, mut changes, mut is_calm) = (InSync::default(), core.link.directory.changes(), false);
    let (mut announced, mut membership, mut last_campaign) = (None, None, Instant::now());
    let mut is_quiet = false;
    loop {
        let settled = core.shared.settled.notified();
        if let Err(error) = &metrics.borrow_and_update().running_state {
            let damage = core.shared.damaged_entry.lock().take().map(|(_, damage)| damage.into());
            let stopped = || Fatal::Failed(format!("lane {} has stopped: {error}", core.id));
            return core.link.tasks.fail(damage.unwrap_or_else(stopped));
        }
        align_run(&core);
        let applied = *core.shared.state.lock().meta.last_membership.log_id();
        if std::mem::replace(&mut membership, applied) != applied {
            core.link.directory.touch();
        }

        let term = core.leading_term();
        core.note_room();
        let claim = term.map(|term| (term, in_sync.update(&core, term)));
        core.in_sync_count.store(claim.as_ref().map_or(0, |(_, nodes)| nodes.len()), Ordering::Relaxed);
        core.link.directory.announce(core.id, claim);
        if let Some(term) = term
            && announced.replace(term) != Some(term)
        {
            COUNTERS.elections_won.add(1);
            info!(lane = %core.id, %term, "leading");
        }

        // Heartbeats that reach only a minority keep it from voting, and the majority may need its votes.
        if is_quiet != is_cut_off(&core) {
            is_quiet = !is_quiet;
            core.raft.runtime_config().heartbeat(!is_quiet);
        }

        let turn = turn_to_campaign(&core);
        if turn == Some(Duration::ZERO) && last_campaign.elapsed() >= 2 * CAMPAIGN_STAGGER {
            last_campaign = Instant::now();
            core.raft.trigger().elect(true).await.ok();
        }

        // Metrics change with every entry, so they are watched only while a run is about to start.
        let starting = term.is_none() && core.metrics(|m| m.state.is_leader() || m.state.is_candidate());
        // Metrics lag behind the vote, so only a quiet round shows that this replica merely follows.
        let follows = is_calm && core.metrics(|m| m.current_leader.is_some_and(|leader| leader != m.id));
        let pause = if turn.is_some() {
            VIGIL
        } else if follows {
            DOZE
        } else {
            HEARTBEAT
        };
        is_calm = tokio::select! {
            biased;
            () = sleep(pause) => true,
            Ok(()) = votes.changed() => false,
            Ok(()) = changes.changed(), if follows => false,
            Ok(()) = metrics.changed(), if starting => false,
            () = settled, if starting => false,
        };
    }
}

fn align_run(core: &Core) {
    let mut state = core.shared.state.lock();
    #[cfg(debug_assertions)]
    if loglane_records::flaw::Flaw::CommitWithoutMajority.is_on()
        && core.id != loglane_records::LaneId::CONTROL
    {
        state.proposals.pretend_committed(HEARTBEAT);
    }
    let stuck = state.proposals.expire(Instant::now());
    if state.proposals.term().is_some_and(|term| stuck || !core.has_lease(term, LAPSE_PATIENCE)) {
        state.end_run();
        core.shared.settled.notify_waiters();
    }
    if let Some((term, _)) = core.confirmation()
        && core.has_lease(term, Duration::ZERO)
        && state.proposals.term().is_none()
        && !state.proposals.paused
    {
        state.proposals.start_run(term);
        core.shared.work.notify_one();
    }
}

/// Whether Raft calls this node the leader, though it has no lease and too few connections to get one.
fn is_cut_off(core: &Core) -> bool {
    let is_out_of_reach = |voters: &BTreeSet<u64>| {
        let replicas = voters.iter().map(|&voter| Replica::from_bits(voter));
        let reached = replicas.filter(|&it| it == core.link.me || core.link.reaches(Target::Replica(it)));
        reached.count() <= voters.len() / 2
    };
    core.confirmation().is_some_and(|(term, _)| !core.has_lease(term, Duration::ZERO))
        && core.metrics(|metrics| metrics.membership_config.get_joint_config().iter().any(is_out_of_reach))
}

/// How long until this follower should campaign, if the leader's connection has closed: there is nothing
/// to wait for then but the end of its lease.
fn turn_to_campaign(core: &Core) -> Option<Duration> {
    let directory = &core.link.directory;
    core.metrics(|metrics| {
        let leader =
            metrics.current_leader.filter(|&leader| !directory.is_alive(Replica::from_bits(leader).node))?;
        let mut heirs: Vec<_> =
            metrics.membership_config.voter_ids().filter(|&voter| voter != leader).collect();
        // A different heir goes first in each lane, which spreads the dead node's load.
        let shift = core.id.0 as usize % heirs.len().max(1);
        heirs.rotate_left(shift);
        let rank = heirs.iter().position(|&heir| heir == metrics.id).filter(|_| !directory.is_stopping())?;
        let silence = metrics.last_leader_contact?.elapsed();
        Some((LEASE + VIGIL + CAMPAIGN_STAGGER * rank as u32).saturating_sub(silence))
    })
}

/// Where the leader's log ended at its last two looks.
#[derive(Default)]
struct InSync {
    looked: Option<(Term, Instant)>,
    recent_end: u64,
    required_end: u64,
}

impl InSync {
    fn update(&mut self, core: &Core, term: Term) -> Vec<NodeId> {
        let now = Instant::now();
        core.metrics(|metrics| {
            let end = metrics.local_committed.next_index();
            match self.looked {
                Some((then, at)) if then == term && now < at + IN_SYNC_LAG => {}
                looked => {
                    let same_term = looked.is_some_and(|(then, _)| then == term);
                    let required_end = if same_term { self.recent_end } else { 0 };
                    *self = Self { looked: Some((term, now)), recent_end: end, required_end };
                }
            }
            let keeps_up = |voter: &u64| {
                let matched = metrics.replication.as_ref().and_then(|all| *all.get(voter)?);
                core.is_present(Replica::from_bits(*voter)) && matched.next_index() >= self.required_end
            };
            let voters =
                metrics.membership_config.voter_ids().filter(|voter| *voter == metrics.id || keeps_up(voter));
            voters.map(|voter| Replica::from_bits(voter).node).collect()
        })
    }
}

impl Core {
    /// Whether this very incarnation of a peer is connected.
    pub(crate) fn is_present(&self, replica: Replica) -> bool {
        self.link.directory.presence(replica.node).is_some_and(|presence| presence.replica == replica)
    }

    fn is_willing(&self, replica: Replica) -> bool {
        let presence = self.link.directory.presence(replica.node);
        presence.is_some_and(|p| p.replica == replica && !p.stopping)
            && !self.link.directory.is_waiting(replica.node, self.id)
            && self.link.reaches(Target::Replica(replica))
    }

    /// The voters that could take over, with the index after their last entry.
    pub(crate) fn successors(&self) -> Vec<(Replica, u64)> {
        self.metrics(|metrics| {
            let end = |voter| Some(metrics.replication.as_ref()?.get(&voter)?.next_index());
            let voters =
                metrics.membership_config.voter_ids().map(Replica::from_bits).filter(|&v| self.is_willing(v));
            voters.filter_map(|voter| Some((voter, end(voter.to_bits())?))).collect()
        })
    }

    /// Hands over to the voter that is furthest ahead, if there is one.
    pub(crate) async fn step_down(&self) {
        // Among equals, a different one for each lane.
        let rank = |&(voter, end): &(Replica, u64)| (end, (voter.node.0 as u32 ^ self.id.0) & 1);
        if let Some((successor, _)) = self.successors().into_iter().max_by_key(rank) {
            self.hand_over(successor).await;
        }
    }

    /// Lets the proposals under way finish, then passes the lead to `successor`, so that no write is left
    /// with an unknown outcome. Returns whether another node leads now.
    pub(crate) async fn hand_over(&self, successor: Replica) -> bool {
        let _one_at_a_time = self.handing_over.lock().await;
        let Some((term, _)) = self.confirmation() else { return true };
        self.shared.change(|state| state.proposals.paused = true);
        self.link.directory.announce(self.id, None);
        let mut changes = self.link.directory.changes();
        let transferred = tokio::select! {
            biased;
            transferred = self.transfer(successor, term) => transferred,
            _ = changes.wait_for(|()| !self.is_willing(successor)) => false,
        };
        self.shared.change(|state| state.proposals.paused = false);
        transferred
    }

    async fn transfer(&self, successor: Replica, term: Term) -> bool {
        let level = async {
            self.wait_until(|| self.shared.state.lock().proposals.is_drained()).await;
            let holds_all = |metrics: &crate::raft::Metrics| {
                let matched = metrics.replication.as_ref().and_then(|all| *all.get(&successor.to_bits())?);
                matched.index() == metrics.last_log_index
            };
            self.raft.wait(None).metrics(holds_all, "the successor holds every entry").await
        };
        if !matches!(timeout(HANDOVER_PATIENCE, level).await, Ok(Ok(_))) {
            return false;
        }
        // The transfer frees the followers of their lease, so the run has to end first.
        self.shared.change(|state| state.end_run());
        let mut changes = self.link.directory.changes();
        self.raft.trigger().transfer_leader(successor.to_bits()).await.ok();
        let next = || self.link.directory.leadership(self.id).filter(|new| new.term > term);
        timeout(HANDOVER_PATIENCE, changes.wait_for(|()| next().is_some())).await.ok();
        // A successor that reaches no majority loses its election, and this node may win the next.
        next().is_some_and(|new| new.leader != self.link.me.node)
    }
}
