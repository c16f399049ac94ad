//! Raft's values as they are stored and sent.
//!
//! An entry's payload starts with a byte for its kind. A membership follows as protobuf. A proposal
//! follows as its sequence number (a big-endian `u64`) and the machine's commands. One that requires
//! records ends with its requirements as protobuf, and their length as a big-endian `u32`.

use std::{fmt, io};

use bytes::{Buf, BufMut, Bytes};
use loglane_records::{LogIndex, Term};
use loglane_store::EntryId;
use openraft::vote::RaftLeaderId;
use openraft::{EntryPayload, StoredMembership, type_config::alias};
use prost::Message;

use super::{Entry, LogId, Membership, SnapshotMeta, Types, Vote};
use crate::transfer::Requirement;

const BLANK: u8 = 0;
const MEMBERSHIP: u8 = 1;
const OPENING: u8 = 2;
const COMMANDS: u8 = 3;
const REQUIRING: u8 = 4;

/// An entry that a leader's run made, as opposed to one of Raft's own.
#[derive(Clone)]
pub(crate) struct Proposal(Bytes);

#[derive(Message)]
struct Requirements {
    #[prost(message, repeated, tag = "1")]
    all: Vec<Requirement>,
}

impl Proposal {
    pub const HEADER_BYTES: usize = 9;

    /// The first proposal of a run. It needs no predecessor.
    pub fn opening(sequence: u64) -> Self {
        let mut payload = vec![OPENING];
        payload.put_u64(sequence);
        Self(payload.into())
    }

    /// `draft` holds `HEADER_BYTES` of room, then the commands.
    pub fn commands(sequence: u64, mut draft: bytes::BytesMut, requirements: Vec<Requirement>) -> Self {
        let kind = if requirements.is_empty() { COMMANDS } else { REQUIRING };
        if kind == REQUIRING {
            let trailer = Requirements { all: requirements }.encode_to_vec();
            draft.put_slice(&trailer);
            draft.put_u32(trailer.len() as u32);
        }
        let mut header = &mut draft[..Self::HEADER_BYTES];
        header.put_u8(kind);
        header.put_u64(sequence);
        Self(draft.freeze())
    }

    pub fn is_opening(&self) -> bool {
        self.0[0] == OPENING
    }

    pub fn sequence(&self) -> u64 {
        (&self.0[1..]).get_u64()
    }

    pub fn body(&self) -> Bytes {
        let trailer_bytes = self.trailer().map_or(0, |trailer| trailer.len() + size_of::<u32>());
        self.0.slice(Self::HEADER_BYTES..self.0.len() - trailer_bytes)
    }

    pub fn requirements(&self) -> io::Result<Vec<Requirement>> {
        match self.trailer() {
            Some(trailer) => Ok(Requirements::decode(trailer)?.all),
            None if self.0[0] == REQUIRING => Err(io::Error::other("an entry's requirements are cut off")),
            None => Ok(Vec::new()),
        }
    }

    fn trailer(&self) -> Option<&[u8]> {
        let rest = self.0.get(Self::HEADER_BYTES..).filter(|_| self.0[0] == REQUIRING)?;
        let (rest, len) = rest.split_last_chunk()?;
        rest.get(rest.len().checked_sub(u32::from_be_bytes(*len) as usize)?..)
    }

    pub fn bytes(&self) -> usize {
        self.0.len()
    }
}

impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "proposal {} of {} bytes", self.sequence(), self.bytes())
    }
}

impl fmt::Debug for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

pub(crate) fn encode_entry(entry: Entry) -> loglane_store::Entry {
    let payload = match entry.payload {
        EntryPayload::Blank => Bytes::from_static(&[BLANK]),
        EntryPayload::Membership(membership) => {
            [vec![MEMBERSHIP], MembershipMsg::from(&membership).encode_to_vec()].concat().into()
        }
        EntryPayload::Normal(proposal) => proposal.0,
    };
    loglane_store::Entry { id: entry_id(entry.log_id), payload }
}

pub(crate) fn decode_entry(loglane_store::Entry { id, payload }: loglane_store::Entry) -> io::Result<Entry> {
    let payload = match payload.first() {
        Some(&BLANK) => EntryPayload::Blank,
        Some(&MEMBERSHIP) => EntryPayload::Membership(MembershipMsg::decode(&payload[1..])?.into()),
        Some(&(OPENING | COMMANDS | REQUIRING)) if payload.len() >= Proposal::HEADER_BYTES => {
            EntryPayload::Normal(Proposal(payload))
        }
        kind => return Err(io::Error::other(format!("entry {} is of unknown kind {kind:?}", id.index))),
    };
    Ok(Entry { log_id: log_id(id), payload })
}

pub(crate) fn entry_id(id: LogId) -> EntryId {
    EntryId { term: Term(id.leader_id.term), index: LogIndex(id.index) }
}

pub(crate) fn log_id(id: EntryId) -> LogId {
    new_log_id(id.term.0, id.index.0)
}

pub(crate) fn new_log_id(term: u64, index: u64) -> LogId {
    LogIdMsg { term, index }.into()
}

#[derive(Clone, Copy, Message)]
pub(crate) struct LogIdMsg {
    #[prost(uint64, tag = "1")]
    term: u64,
    #[prost(uint64, tag = "2")]
    index: u64,
}

impl From<LogId> for LogIdMsg {
    fn from(id: LogId) -> Self {
        Self { term: id.leader_id.term, index: id.index }
    }
}

impl From<LogIdMsg> for LogId {
    fn from(id: LogIdMsg) -> Self {
        Self::new(alias::CommittedLeaderIdOf::<Types>::new(id.term), id.index)
    }
}

#[derive(Clone, Copy, Message)]
pub(crate) struct VoteMsg {
    #[prost(uint64, tag = "1")]
    term: u64,
    #[prost(fixed64, tag = "2")]
    replica: u64,
    #[prost(bool, tag = "3")]
    committed: bool,
}

impl From<Vote> for VoteMsg {
    fn from(Vote { leader_id, committed }: Vote) -> Self {
        Self { term: leader_id.term, replica: leader_id.voted_for, committed }
    }
}

impl From<VoteMsg> for Vote {
    fn from(vote: VoteMsg) -> Self {
        Self { leader_id: RaftLeaderId::new(vote.term, vote.replica), committed: vote.committed }
    }
}

#[derive(Message)]
struct MembershipMsg {
    /// Two sets while the membership changes, otherwise one.
    #[prost(message, repeated, tag = "1")]
    voters: Vec<VotersMsg>,
    #[prost(fixed64, repeated, tag = "2")]
    learners: Vec<u64>,
}

#[derive(Message)]
struct VotersMsg {
    #[prost(fixed64, repeated, tag = "1")]
    replicas: Vec<u64>,
}

impl From<&Membership> for MembershipMsg {
    fn from(membership: &Membership) -> Self {
        let sets = membership.get_joint_config().iter();
        Self {
            voters: sets.map(|set| VotersMsg { replicas: set.iter().copied().collect() }).collect(),
            learners: membership.non_write_voter_ids().collect(),
        }
    }
}

impl From<MembershipMsg> for Membership {
    fn from(membership: MembershipMsg) -> Self {
        let sets = membership.voters.into_iter().map(|set| set.replicas.into_iter().collect()).collect();
        Self::new_with_defaults(sets, membership.learners)
    }
}

#[derive(Message)]
pub(crate) struct SnapshotMetaMsg {
    #[prost(message, tag = "1")]
    applied: Option<LogIdMsg>,
    #[prost(message, tag = "2")]
    membership_id: Option<LogIdMsg>,
    #[prost(message, required, tag = "3")]
    membership: MembershipMsg,
}

impl From<&SnapshotMeta> for SnapshotMetaMsg {
    fn from(meta: &SnapshotMeta) -> Self {
        Self {
            applied: meta.last_log_id.map(Into::into),
            membership_id: meta.last_membership.log_id().map(Into::into),
            membership: meta.last_membership.membership().into(),
        }
    }
}

impl From<SnapshotMetaMsg> for SnapshotMeta {
    fn from(meta: SnapshotMetaMsg) -> Self {
        Self {
            last_log_id: meta.applied.map(Into::into),
            last_membership: StoredMembership::new(
                meta.membership_id.map(Into::into),
                meta.membership.into(),
            ),
        }
    }
}
