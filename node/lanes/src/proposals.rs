//! A leader's proposals, from the draft to the news of their fate.
//!
//! A *run* is an unbroken chain of proposals within one term. It starts with an opening entry; once that
//! is applied, nothing proposed earlier can still take effect, so the applied state is a sound base for
//! the leader's working state. Any refusal ends the run.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, BytesMut};
use loglane_records::Term;
use loglane_telemetry::TIMINGS;
use tokio::sync::SetOnce;
use tokio::time::Instant;

use crate::raft::codec::Proposal;
use crate::transfer::Requirement;

/// Only this many entries are uncommitted at once; what arrives meanwhile gathers in the draft.
const IN_FLIGHT: usize = 2;
/// A draft this long gains nothing from growing, so it goes out whatever is in flight.
const FULL_ENTRY_BYTES: usize = 512 << 10;
/// Beyond this many unapplied bytes, callers wait for room.
const BACKLOG_BYTES: usize = 16 << 20;
/// Drafts are cut from buffers of this size.
const DRAFT_BUFFER_BYTES: usize = 128 << 10;
/// How long a former leader waits to learn what became of its last proposals.
const ORPHAN_PATIENCE: Duration = Duration::from_secs(2);
/// A run whose oldest proposal has been under way for this long is given up.
const RUN_PATIENCE: Duration = Duration::from_secs(10);

/// Why a proposal is not known to be committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("this node lost the lane's leadership, and the write did not happen")]
    NotLeader,
    #[error("this node lost touch with the lane, and the write may or may not have happened")]
    Unknown,
}

type Outcome = Arc<SetOnce<Result<(), Failure>>>;

/// Tells what became of an entry, and so of every entry before it in the same run.
#[derive(Clone, Debug)]
pub struct Ticket(Option<Outcome>);

impl Ticket {
    /// Resolves once the entry is synced on a majority and applied here, or within seconds if it is not.
    pub async fn committed(&self) -> Result<(), Failure> {
        match &self.0 {
            Some(outcome) => *outcome.wait().await,
            None => Ok(()),
        }
    }

    /// What `committed` would give, if it would not wait.
    pub fn outcome(&self) -> Option<Result<(), Failure>> {
        self.0.as_ref().map_or(Some(Ok(())), |outcome| outcome.get().copied())
    }
}

/// Orders proposals as the log does. Sequence numbers start at 1 and go on across runs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, prost::Message)]
pub(crate) struct ProposalId {
    #[prost(uint64, tag = "1")]
    term: u64,
    #[prost(uint64, tag = "2")]
    sequence: u64,
}

impl ProposalId {
    pub fn new(term: Term, sequence: u64) -> Self {
        Self { term: term.0, sequence }
    }

    pub fn next(self) -> Self {
        Self { sequence: self.sequence + 1, ..self }
    }

    pub fn term(self) -> Term {
        Term(self.term)
    }
}

#[derive(Default)]
pub(crate) struct Proposals {
    run: Option<Run>,
    last_sequence: u64,
    /// Proposals of runs that have ended, which may still commit, with the time to stop waiting.
    orphans: VecDeque<(Sealed, Instant)>,
    /// Leadership is being handed over: no run starts, and the present one takes nothing new.
    pub paused: bool,
}

#[derive(Default)]
struct Run {
    opening: ProposalId,
    /// The opening has been applied.
    established: bool,
    draft: BytesMut,
    draft_requirements: Vec<Requirement>,
    draft_outcome: Outcome,
    /// Oldest first. The last `unsent.len()` of them have not been given to Raft.
    sealed: VecDeque<Sealed>,
    sealed_bytes: usize,
    unsent: VecDeque<Proposal>,
}

struct Sealed {
    id: ProposalId,
    bytes: usize,
    outcome: Outcome,
    at: Instant,
}

impl Proposals {
    /// The term of the present run, established or not.
    pub fn term(&self) -> Option<Term> {
        self.run.as_ref().map(|run| run.opening.term())
    }

    /// The term in which commands may be drafted now.
    pub fn open_term(&self) -> Option<Term> {
        self.run.as_ref().filter(|run| run.established && !self.paused).map(|run| run.opening.term())
    }

    pub fn is_of_this_run(&self, id: ProposalId) -> bool {
        self.run.as_ref().is_some_and(|run| id.term == run.opening.term && id >= run.opening)
    }

    pub fn has_room(&self) -> bool {
        self.run.as_ref().is_none_or(|run| run.sealed_bytes + run.draft.len() < BACKLOG_BYTES)
    }

    pub fn is_drained(&self) -> bool {
        self.run.as_ref().is_none_or(|run| run.sealed.is_empty() && !run.has_draft())
    }

    /// Whether `next` has something.
    pub fn is_due(&self) -> bool {
        self.run.as_ref().is_some_and(|run| !run.unsent.is_empty() || run.is_draft_due())
    }

    pub fn start_run(&mut self, term: Term) {
        assert!(self.run.is_none(), "one run at a time");
        self.last_sequence += 1;
        let opening = ProposalId::new(term, self.last_sequence);
        let mut run = Run { opening, ..Run::default() };
        run.push(Proposal::opening(opening.sequence));
        self.run = Some(run);
    }

    /// Returns whether there was an established run.
    pub fn end_run(&mut self) -> bool {
        let Some(mut run) = self.run.take() else { return false };
        let never_sent = run.sealed.split_off(run.sealed.len() - run.unsent.len());
        for outcome in never_sent.into_iter().map(|sealed| sealed.outcome).chain([run.draft_outcome]) {
            outcome.set(Err(Failure::NotLeader)).ok();
        }
        let deadline = Instant::now() + ORPHAN_PATIENCE;
        self.orphans.extend(run.sealed.into_iter().map(|sealed| (sealed, deadline)));
        run.established
    }

    /// The buffer that the next entry's commands go into. Only for an established run.
    pub fn draft(&mut self) -> &mut BytesMut {
        let run = self.run.as_mut().expect("only a leader drafts");
        // A requirement and the commands that it guards belong in one entry, in whichever order they come.
        if run.draft.len() >= FULL_ENTRY_BYTES && run.draft_requirements.is_empty() {
            run.seal(&mut self.last_sequence);
        }
        if run.draft.is_empty() {
            if run.draft.capacity() < DRAFT_BUFFER_BYTES / 8 {
                run.draft = BytesMut::with_capacity(DRAFT_BUFFER_BYTES);
            }
            run.draft.put_bytes(0, Proposal::HEADER_BYTES);
        }
        &mut run.draft
    }

    /// What the draft will be proposed as, if it has commands.
    pub fn draft_id(&self) -> Option<ProposalId> {
        let run = self.run.as_ref().filter(|run| run.has_draft())?;
        Some(ProposalId::new(run.opening.term(), self.last_sequence + 1))
    }

    /// Holds for the present draft, which keeps its requirements until it has commands.
    pub fn require(&mut self, requirement: Requirement) {
        self.run.as_mut().expect("only a leader drafts").draft_requirements.push(requirement);
    }

    pub fn ticket(&self) -> Ticket {
        let run = self.run.as_ref().expect("only a leader asks for tickets");
        let newest = run.sealed.back().map(|sealed| &sealed.outcome);
        Ticket(if run.has_draft() { Some(&run.draft_outcome) } else { newest }.cloned())
    }

    /// The next proposal to give to Raft.
    pub fn next(&mut self) -> Option<(ProposalId, Proposal)> {
        let run = self.run.as_mut()?;
        if run.is_draft_due() {
            run.seal(&mut self.last_sequence);
        }
        run.unsent
            .pop_front()
            .map(|proposal| (ProposalId::new(run.opening.term(), proposal.sequence()), proposal))
    }

    /// The log has been applied through the place of `id`, so any proposal before it that is still
    /// waiting never made it. Returns whether this established the run.
    pub fn settle(&mut self, id: ProposalId, took_effect: bool) -> bool {
        let verdict =
            |own: ProposalId| if own == id && took_effect { Ok(()) } else { Err(Failure::NotLeader) };
        while let Some((orphan, _)) = self.orphans.pop_front_if(|(orphan, _)| orphan.id <= id) {
            orphan.outcome.set(verdict(orphan.id)).ok();
        }
        let Some(run) = &mut self.run else { return false };
        if let Some(sealed) = run.sealed.pop_front_if(|sealed| sealed.id == id) {
            run.sealed_bytes -= sealed.bytes;
            TIMINGS.commit_seconds.observe(sealed.at.elapsed());
            sealed.outcome.set(verdict(sealed.id)).ok();
        }
        run.established |= run.opening == id;
        run.opening == id
    }

    /// Stops waiting for orphans whose time is up. Returns whether the run should end for being stuck.
    pub fn expire(&mut self, now: Instant) -> bool {
        while let Some((orphan, _)) = self.orphans.pop_front_if(|(_, deadline)| *deadline <= now) {
            orphan.outcome.set(Err(Failure::Unknown)).ok();
        }
        let oldest = self.run.as_ref().filter(|run| run.established).and_then(|run| run.sealed.front());
        oldest.is_some_and(|sealed| sealed.at + RUN_PATIENCE <= now)
    }

    /// Acknowledges whatever has waited for `patience`, committed or not.
    #[cfg(debug_assertions)]
    pub fn pretend_committed(&self, patience: Duration) {
        let Some(run) = self.run.as_ref().filter(|run| run.established) else { return };
        if run.sealed.front().is_some_and(|oldest| oldest.at.elapsed() >= patience) {
            let draft = run.has_draft().then_some(&run.draft_outcome);
            run.sealed.iter().map(|sealed| &sealed.outcome).chain(draft).for_each(|it| _ = it.set(Ok(())));
        }
    }

    /// This node will not see its orphans' part of the log.
    pub fn give_up(&mut self) {
        self.expire(Instant::now() + ORPHAN_PATIENCE);
    }
}

impl Run {
    fn has_draft(&self) -> bool {
        self.draft.len() > Proposal::HEADER_BYTES
    }

    fn is_draft_due(&self) -> bool {
        self.has_draft() && (self.sealed.len() < IN_FLIGHT || self.draft.len() >= FULL_ENTRY_BYTES)
    }

    fn seal(&mut self, last_sequence: &mut u64) {
        *last_sequence += 1;
        let draft = self.draft.split();
        let requirements = std::mem::take(&mut self.draft_requirements);
        self.push(Proposal::commands(*last_sequence, draft, requirements));
    }

    fn push(&mut self, proposal: Proposal) {
        let (id, bytes) = (ProposalId::new(self.opening.term(), proposal.sequence()), proposal.bytes());
        let outcome = std::mem::take(&mut self.draft_outcome);
        self.sealed.push_back(Sealed { id, bytes, outcome, at: Instant::now() });
        self.sealed_bytes += bytes;
        self.unsent.push_back(proposal);
    }
}
