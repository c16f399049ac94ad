//! Gives new voters to a lane whose old ones can never form a majority again.
//!
//! Raft cannot commit such a change. One replica writes it into its own log instead, as if a lost voter
//! had led one more term and sent it. The new voters then hold an ordinary election.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use loglane_records::{LaneId, NodeId};
use openraft::raft::AppendEntriesRequest;
use openraft::{EntryPayload, LogIdOptionExt};
use tokio::time::{sleep, timeout};
use tracing::warn;

use crate::Replica;
use crate::lane::Core;
use crate::link::message::{Ballot, Channel, Message};
use crate::link::{Outgoing, Target};
use crate::raft::{Entry, LogId, Membership, Vote, codec};

const ROUND: Duration = Duration::from_millis(500);
/// The lost voters may have told clients of terms that no survivor saw.
const FORCED_TERM_GAP: u64 = 100;

#[derive(PartialEq)]
struct Plan {
    lost: u64,
    term: u64,
    previous: Option<LogId>,
    voters: BTreeSet<u64>,
    learners: BTreeSet<u64>,
}

/// What one replica has of the lane.
#[derive(Clone, Copy)]
struct Standing {
    last: Option<LogId>,
    term: u64,
}

pub(crate) async fn watch(core: Arc<Core>) {
    let mut earlier = None;
    loop {
        sleep(ROUND).await;
        let plan = match core.link.directory.leadership(core.id) {
            Some(_) => None,
            None => match replace_partner(&core) {
                None => replace_written_off(&core).await,
                plan => plan,
            },
        };
        // The same plan twice shows that the logs have come to rest.
        match plan {
            Some(plan) if earlier.as_ref() == Some(&plan) => carry_out(&core, plan).await,
            plan => earlier = plan,
        }
    }
}

/// With two voters nothing is committed, and nobody elected, without this one. So it has all that was
/// ever acknowledged, and can safely name the other node's new incarnation in place of the lost one.
fn replace_partner(core: &Core) -> Option<Plan> {
    let Standing { last, term } = standing(core);
    core.metrics(|metrics| {
        let memberships = [&metrics.committed_membership_config, &metrics.membership_config];
        let sets = || memberships.iter().flat_map(|membership| membership.get_joint_config());
        if !sets().all(|voters| voters.len() <= 2 && voters.contains(&metrics.id)) {
            return None;
        }
        let successor = |id: u64| core.present(Replica::from_bits(id).node).filter(|&present| present != id);
        let lost = metrics.membership_config.voter_ids().find(|&voter| successor(voter).is_some())?;
        let voters: BTreeSet<_> = sets().last()?.iter().map(|&id| successor(id).unwrap_or(id)).collect();
        let learners = metrics.membership_config.membership().non_write_voter_ids().collect();
        Some(Plan { lost, term: term + 1, previous: last, voters, learners })
    })
}

/// After an unsafe recovery the lane goes on from the best log that is left, whose holder makes the plan.
async fn replace_written_off(core: &Core) -> Option<Plan> {
    let (book, me) = (core.link.roster.lock().identity.book.clone(), core.link.me);
    let mut sets = core.metrics(|metrics| metrics.membership_config.get_joint_config().clone());
    if sets.is_empty() {
        sets.push(core.first_members.iter().map(|member| member.to_bits()).collect());
    }
    let voters = sets.iter().find(|voters| lacks_majority(voters, &book.written_off))?;
    let lost = *voters.iter().find(|&&voter| book.written_off.contains(&Replica::from_bits(voter)))?;

    let is_control = core.id == LaneId::CONTROL;
    let holds = |node: &&NodeId| is_control || core.first_members.iter().any(|member| member.node == **node);
    let holders: Vec<_> = book.entries.keys().filter(holds).filter_map(|&node| book.replica(node)).collect();
    let standings = join_all(holders.iter().map(|&holder| survey(core, holder))).await;
    let standings: Vec<_> = standings.into_iter().collect::<Option<_>>()?;
    let (heir, best) = holders.iter().zip(&standings).max_by_key(|(holder, it)| (it.last, **holder))?;
    if *heir != me || (is_control && best.last.is_none()) {
        return None;
    }
    let has_voted = |node| sets.iter().flatten().any(|&voter| Replica::from_bits(voter).node == node);
    let votes = |&id: &u64| id == me.to_bits() || has_voted(Replica::from_bits(id).node);
    let (voters, learners) = holders.iter().map(|holder| holder.to_bits()).partition(votes);
    let term = standings.iter().map(|it| it.term).max()? + FORCED_TERM_GAP;
    Some(Plan { lost, term, previous: best.last, voters, learners })
}

pub(crate) fn lacks_majority(voters: &BTreeSet<u64>, lost: &BTreeSet<Replica>) -> bool {
    voters.iter().filter(|&&voter| !lost.contains(&Replica::from_bits(voter))).count() <= voters.len() / 2
}

async fn carry_out(core: &Core, Plan { lost, term, previous, voters, learners }: Plan) {
    let names: Vec<_> = voters.iter().map(|&voter| Replica::from_bits(voter).to_string()).collect();
    warn!(lane = %core.id, "the lane has lost its majority for good; its voters become {}", names.join(" "));
    let membership = Membership::new_with_defaults(vec![voters], learners);
    let log_id = codec::new_log_id(term, previous.next_index());
    let request = AppendEntriesRequest {
        vote: Vote::new_committed(term, lost),
        prev_log_id: previous,
        entries: vec![Entry { log_id, payload: EntryPayload::Membership(membership) }],
        leader_commit: None,
    };
    // If Raft has moved on and refuses, a later round plans again.
    core.raft.append_entries(request).await.ok();
}

fn standing(core: &Core) -> Standing {
    let term = core.metrics(|metrics| metrics.current_term).max(core.link.directory.last_term(core.id).0);
    Standing { last: core.shared.store.last().map(codec::log_id), term }
}

async fn survey(core: &Core, holder: Replica) -> Option<Standing> {
    if holder == core.link.me {
        return Some(standing(core));
    }
    let request = (Message::Survey(()), vec![]);
    let reply = core.link.request(Target::Replica(holder), Channel::Heartbeats, core.id, request);
    let (Message::Ballot(ballot), _) = timeout(ROUND, reply).await.ok()?.ok()? else { return None };
    Some(Standing { last: ballot.last.map(Into::into), term: Vote::from(ballot.vote).leader_id.term })
}

pub(crate) fn answer_survey(core: &Core) -> io::Result<Outgoing> {
    let Standing { last, term } = standing(core);
    let vote = Vote::new(term, core.link.me.to_bits()).into();
    Ok((Message::Ballot(Ballot { vote, last: last.map(Into::into), granted: false }), vec![]))
}
