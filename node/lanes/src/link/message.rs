//! The peer protocol's headers. Entries, rows and batches follow them as the frame's body.

use std::collections::BTreeMap;

use crate::book::BookMsg;
use crate::raft::codec::{LogIdMsg, SnapshotMetaMsg, VoteMsg};

/// The versions of the peer protocol that this node speaks.
pub(crate) const VERSIONS: std::ops::RangeInclusive<u32> = 1..=1;

/// With no message, a sign of life.
#[derive(prost::Message)]
pub(crate) struct Header {
    /// Pairs a reply with its request.
    #[prost(uint64, tag = "1")]
    pub id: u64,
    /// How many entries and votes the sender has ever synced.
    #[prost(uint64, tag = "2")]
    pub progress: u64,
    #[prost(uint32, tag = "3")]
    pub lane: u32,
    #[prost(oneof = "Message", tags = "4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19")]
    pub message: Option<Message>,
}

#[derive(prost::Oneof)]
pub(crate) enum Message {
    #[prost(message, tag = "4")]
    Hello(Hello),
    #[prost(message, tag = "5")]
    Status(Status),
    #[prost(message, tag = "6")]
    Append(Append),
    #[prost(message, tag = "7")]
    Appended(Appended),
    #[prost(message, tag = "8")]
    Canvass(Canvass),
    #[prost(message, tag = "9")]
    Ballot(Ballot),
    #[prost(message, tag = "10")]
    Transfer(Transfer),
    #[prost(message, tag = "11")]
    Install(Install),
    #[prost(message, tag = "12")]
    Installed(VoteMsg),
    #[prost(message, tag = "13")]
    Pull(Pull),
    #[prost(message, tag = "14")]
    Pulled(Pulled),
    /// The body is for the peer's `Service`.
    #[prost(message, tag = "15")]
    Call(Call),
    #[prost(message, tag = "16")]
    Done(()),
    #[prost(string, tag = "17")]
    Refused(String),
    /// Asks how far a replica's log goes. The reply is a ballot.
    #[prost(message, tag = "18")]
    Survey(()),
    /// Only for a peer that has said whom it reaches. The reply is that of the node behind it.
    #[prost(message, tag = "19")]
    Relay(Relay),
}

/// Each purpose has connections of its own, so that a heartbeat never waits behind records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub(crate) enum Channel {
    /// Only asks who is there.
    Probe = 0,
    Heartbeats = 1,
    Entries = 2,
    /// Catch-up and calls.
    Bulk = 3,
}

/// The first frame in each direction.
#[derive(Clone, prost::Message)]
pub(crate) struct Hello {
    #[prost(uint32, tag = "1")]
    pub oldest_version: u32,
    #[prost(uint32, tag = "2")]
    pub newest_version: u32,
    #[prost(fixed64, tag = "3")]
    pub replica: u64,
    #[prost(enumeration = "Channel", tag = "4")]
    pub channel: i32,
    /// The founders, or the nodes that the sender was told to found the cluster with.
    #[prost(int32, repeated, tag = "5")]
    pub peers: Vec<i32>,
    /// Empty until the sender has stored a manifest.
    #[prost(string, tag = "6")]
    pub cluster_id: String,
    #[prost(fixed64, repeated, tag = "7")]
    pub founders: Vec<u64>,
    #[prost(bool, tag = "8")]
    pub founded: bool,
    /// Differs each time the sender starts.
    #[prost(fixed64, tag = "9")]
    pub boot: u64,
    /// The sender's progress as recovery found it.
    #[prost(uint64, tag = "10")]
    pub boot_progress: u64,
    /// In a reply: the dialler's disk is older than the sender has known it to be.
    #[prost(bool, tag = "11")]
    pub you_are_behind: bool,
    #[prost(message, required, tag = "12")]
    pub book: BookMsg,
    /// In a reply: the address of another node that is running with the dialler's id.
    #[prost(string, optional, tag = "13")]
    pub your_id_is_at: Option<String>,
}

impl Hello {
    pub fn check_version(&self) -> Result<(), String> {
        let (oldest, newest) = (self.oldest_version, self.newest_version);
        if oldest > *VERSIONS.end() || newest < *VERSIONS.start() {
            return Err(format!("it speaks peer protocol {oldest}..={newest}, not {VERSIONS:?}"));
        }
        Ok(())
    }
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Status {
    /// The lanes that the sender leads.
    #[prost(btree_map = "uint32, message", tag = "1")]
    pub claims: BTreeMap<u32, Claim>,
    #[prost(bool, tag = "2")]
    pub stopping: bool,
    /// The lanes in which the sender applies nothing until it has pulled records.
    #[prost(uint32, repeated, tag = "3")]
    pub waiting: Vec<u32>,
    #[prost(message, required, tag = "4")]
    pub book: BookMsg,
    #[prost(bool, tag = "5")]
    pub lacks_room: bool,
    /// The sender's `HostConfig::width`. A node that leaves it out has a width of 1.
    #[prost(uint32, tag = "6")]
    pub width: u32,
    /// The peers that are connected to the sender. A node that leaves them out does not relay.
    #[prost(int32, repeated, tag = "7")]
    pub reaches: Vec<i32>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Claim {
    #[prost(uint64, tag = "1")]
    pub term: u64,
    #[prost(int32, repeated, tag = "2")]
    pub in_sync: Vec<i32>,
}

/// The body holds the entries' payloads, one after another.
#[derive(prost::Message)]
pub(crate) struct Append {
    #[prost(message, required, tag = "1")]
    pub vote: VoteMsg,
    #[prost(message, tag = "2")]
    pub previous: Option<LogIdMsg>,
    #[prost(message, tag = "3")]
    pub committed: Option<LogIdMsg>,
    #[prost(message, repeated, tag = "4")]
    pub entries: Vec<EntryHead>,
    /// The sender's spans for the sampled writes among them.
    #[prost(bytes, repeated, tag = "5")]
    pub traces: Vec<Vec<u8>>,
}

#[derive(prost::Message)]
pub(crate) struct EntryHead {
    #[prost(uint64, tag = "1")]
    pub term: u64,
    #[prost(uint32, tag = "2")]
    pub len: u32,
}

#[derive(prost::Message)]
pub(crate) struct Appended {
    #[prost(message, tag = "1")]
    pub matched: Option<LogIdMsg>,
    #[prost(message, tag = "2")]
    pub conflict: Option<LogIdMsg>,
    #[prost(message, repeated, tag = "3")]
    pub conflict_hint: Vec<LogIdMsg>,
    #[prost(message, tag = "4")]
    pub higher_vote: Option<VoteMsg>,
    /// Someone reads from this follower, so it wants to hear of each commit at once.
    #[prost(bool, tag = "5")]
    pub is_tailed: bool,
}

#[derive(prost::Message)]
pub(crate) struct Canvass {
    #[prost(message, required, tag = "1")]
    pub vote: VoteMsg,
    #[prost(message, tag = "2")]
    pub last: Option<LogIdMsg>,
    #[prost(message, tag = "3")]
    pub handed_over_by: Option<VoteMsg>,
    #[prost(bool, tag = "4")]
    pub pre_vote: bool,
}

#[derive(prost::Message)]
pub(crate) struct Ballot {
    #[prost(message, required, tag = "1")]
    pub vote: VoteMsg,
    #[prost(message, tag = "2")]
    pub last: Option<LogIdMsg>,
    #[prost(bool, tag = "3")]
    pub granted: bool,
}

#[derive(prost::Message)]
pub(crate) struct Transfer {
    #[prost(message, required, tag = "1")]
    pub from: VoteMsg,
    #[prost(fixed64, tag = "2")]
    pub to: u64,
    #[prost(message, tag = "3")]
    pub last: Option<LogIdMsg>,
}

#[derive(prost::Message)]
pub(crate) struct Call {
    /// The sender's span, if the call is for a sampled request.
    #[prost(bytes, tag = "1")]
    pub trace: Vec<u8>,
}

/// A request to pass on, with its lane and its body, to a node that the sender cannot reach.
#[derive(prost::Message)]
pub(crate) struct Relay {
    #[prost(int32, tag = "1")]
    pub to: i32,
    #[prost(oneof = "Errand", tags = "2, 3")]
    pub errand: Option<Errand>,
}

/// The requests whose answer does not depend on who asks.
#[derive(prost::Oneof)]
pub(crate) enum Errand {
    #[prost(message, tag = "2")]
    Pull(Pull),
    #[prost(message, tag = "3")]
    Call(Call),
}

impl From<Errand> for Message {
    fn from(errand: Errand) -> Self {
        match errand {
            Errand::Pull(pull) => Self::Pull(pull),
            Errand::Call(call) => Self::Call(call),
        }
    }
}

/// Asks a replica to take over the state in the body, once it has pulled the records.
#[derive(prost::Message)]
pub(crate) struct Install {
    #[prost(message, required, tag = "1")]
    pub vote: VoteMsg,
    #[prost(message, required, tag = "2")]
    pub meta: SnapshotMetaMsg,
}

/// A range of one partition's offsets.
#[derive(Clone, Copy, prost::Message)]
pub(crate) struct Span {
    #[prost(uint64, tag = "1")]
    pub partition: u64,
    #[prost(int64, tag = "2")]
    pub from: i64,
    #[prost(int64, tag = "3")]
    pub below: i64,
}

#[derive(prost::Message)]
pub(crate) struct Pull {
    #[prost(message, repeated, tag = "1")]
    pub spans: Vec<Span>,
    /// The first batch is sent whatever its size.
    #[prost(uint32, tag = "2")]
    pub max_bytes: u32,
    /// A repair is no copy, so the source need not hold its compaction still.
    #[prost(bool, tag = "3")]
    pub is_repair: bool,
}

/// The body holds whole batches from the start of each span asked for.
#[derive(prost::Message)]
pub(crate) struct Pulled {
    /// One for each span.
    #[prost(message, repeated, tag = "1")]
    pub stocks: Vec<Stock>,
    /// The index after the last entry that the source had applied.
    #[prost(uint64, tag = "2")]
    pub applied_end: u64,
    /// The source's log has later entries, and it waits for no records itself.
    #[prost(bool, tag = "3")]
    pub has_more_to_apply: bool,
}

/// What a source has of one partition.
#[derive(Clone, Copy, prost::Message)]
pub(crate) struct Stock {
    /// Its bytes in the body.
    #[prost(uint32, tag = "1")]
    pub len: u32,
    /// Below this offset the source has every batch that is neither deleted nor compacted away.
    #[prost(int64, tag = "2")]
    pub end: i64,
    #[prost(int64, tag = "3")]
    pub clean: i64,
    /// The source's applied state has the partition, as opposed to a mere copy of it or nothing.
    #[prost(bool, tag = "4")]
    pub is_claimed: bool,
    #[prost(bool, tag = "5")]
    pub has_failed: bool,
    /// The first batch, if it failed because that is damaged. Tag 6 is not to be used.
    #[prost(message, optional, tag = "10")]
    pub damaged: Option<loglane_store::Outline>,
    /// How far the source has compacted the partition, and dropped its tombstones.
    #[prost(int64, tag = "7")]
    pub compacted: i64,
    #[prost(int64, tag = "8")]
    pub swept: i64,
    /// Its copy has no aborted records below this offset, nor below `compacted`.
    #[prost(int64, tag = "9")]
    pub forgotten: i64,
}
