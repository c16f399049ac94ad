//! The spans of a sampled write, on its way through the leader's log and to the followers.
//!
//! An entry is shared by many requests and handled by Raft's own tasks, so no span reaches it by itself. The
//! leader notes which requests each entry carries. That stays in memory: the log holds nothing of it.

use std::collections::VecDeque;

use loglane_records::{LaneId, NodeId};
use loglane_telemetry::{Parent, span};
use openraft::EntryPayload;
use tracing::Span;

use crate::proposals::ProposalId;
use crate::raft::{Entry, codec};

/// How many of a lane's newest sampled writes are remembered. One may be committed before a slow follower is
/// sent it, so they are not forgotten at that point.
const MAX_WRITES: usize = 64;

#[derive(Default)]
pub(crate) struct Traces(VecDeque<Write>);

struct Write {
    proposal: ProposalId,
    request: Parent,
    /// `append` until the entry is in the leader's log, then `commit` until it is applied.
    stage: Span,
}

impl Traces {
    /// A request has added to the draft, which will become `proposal`.
    pub fn drafted(&mut self, lane: LaneId, proposal: ProposalId, request: Parent) {
        if self.0.len() == MAX_WRITES {
            self.0.pop_front();
        }
        let stage = span!(Some(request), "append", loglane.lane = i64::from(lane.0));
        self.0.push_back(Write { proposal, request, stage });
    }

    /// An entry is going into this node's log. The spans are to be dropped once that has synced it.
    pub fn appended(&mut self, lane: LaneId, entry: &Entry) -> Vec<Span> {
        let (lane, index) = (i64::from(lane.0), entry.log_id.index as i64);
        let begin_sync = |write: &mut Write| {
            write.stage = span!(Some(write.request), "commit", loglane.lane = lane, loglane.index = index);
            span!(Some(write.request), "sync", loglane.lane = lane)
        };
        self.writes(proposal_in(entry)).map(begin_sync).collect()
    }

    /// An entry is being sent. The spans are to be dropped at the follower's answer.
    pub fn sent(&mut self, lane: LaneId, follower: NodeId, entry: &Entry) -> Vec<Span> {
        let replicate = |write: &mut Write| {
            let (request, lane) = (Some(write.request), i64::from(lane.0));
            span!(request, "replicate", otel.kind = "client", loglane.lane = lane, loglane.peer = follower.0)
        };
        self.writes(proposal_in(entry)).map(replicate).collect()
    }

    pub fn applied(&mut self, proposal: ProposalId) {
        self.writes(Some(proposal)).for_each(|write| write.stage = Span::none());
    }

    /// They are in the order of their proposals, and most entries are newer than all of them.
    fn writes(&mut self, proposal: Option<ProposalId>) -> impl Iterator<Item = &mut Write> {
        let newer =
            self.0.iter_mut().rev().take_while(move |write| proposal.is_some_and(|it| write.proposal >= it));
        newer.filter(move |write| Some(write.proposal) == proposal)
    }
}

fn proposal_in(entry: &Entry) -> Option<ProposalId> {
    let EntryPayload::Normal(proposal) = &entry.payload else { return None };
    Some(ProposalId::new(codec::entry_id(entry.log_id).term, proposal.sequence()))
}

/// What a peer needs to put its own spans below these.
pub(crate) fn for_peer(spans: &[Span]) -> Vec<Vec<u8>> {
    spans.iter().filter_map(Parent::of).map(Parent::to_bytes).collect()
}

/// A follower's spans, from the arrival of entries until it has synced them.
pub(crate) fn follow(lane: LaneId, parents: &[Vec<u8>]) -> Vec<Span> {
    let sync = |parent| span!(Some(parent), "sync", otel.kind = "server", loglane.lane = i64::from(lane.0));
    parents.iter().take(MAX_WRITES).filter_map(|it| Parent::from_bytes(it)).map(sync).collect()
}
