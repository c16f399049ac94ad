//! Mutated frames and identity files, through the frame reader and every decoder behind it. The checksums
//! are made right again, or nothing would get past them. `LOGLANE_SEEDS=0..500` runs 1,000 cases a seed.
//! The same samples are also read as a node reads them that knows nothing of traces.

use std::collections::BTreeSet;
use std::io::Cursor;

use bytes::{BufMut, Bytes, BytesMut};
use fastrand::Rng;
use loglane_records::{NodeId, Offset, PartitionId};
use openraft::{EntryPayload, StoredMembership};
use prost::Message as _;

use super::message::*;
use super::roster::Roster;
use super::wire::{Event, Frame, Wire};
use crate::Holding;
use crate::identity::Identity;
use crate::raft::codec::{self, Proposal};
use crate::raft::network::decode_append;
use crate::raft::{Entry, LogId, Membership, SnapshotMeta, Vote};
use crate::transfer::Requirement;
use crate::transfer::install::ImageMsg;

const CASES_PER_SEED: usize = 1000;

#[tokio::test(start_paused = true)]
async fn fuzzed_frames_are_read_or_refused() {
    let (samples, mut read, mut refused) = (samples(), 0, 0);
    for mut rng in seeds() {
        for _ in 0..CASES_PER_SEED {
            let (mut header, mut body) = rng.choice(&samples).unwrap().clone();
            let (other_header, other_body) = rng.choice(&samples).unwrap();
            match rng.bool() || body.is_empty() {
                true => mutate(&mut rng, &mut header, other_header),
                false => mutate(&mut rng, &mut body, other_body),
            }
            let mut bytes = frame(&header, &body);
            if rng.u8(..10) == 0 {
                mutate(&mut rng, &mut bytes, other_header);
            }
            let len = bytes.len();
            match Wire::new(Box::new(tokio::io::join(Cursor::new(bytes), tokio::io::sink()))).next().await {
                Ok(Event::Frame(Frame { header, body })) => {
                    assert!(body.len() < len);
                    header.message.into_iter().for_each(|message| interpret(message, body.clone()));
                    read += 1;
                }
                _ => refused += 1,
            }
        }
    }
    assert!(read > refused / 10 && refused > read / 10, "{read} were read and {refused} refused");
}

#[test]
fn a_node_from_before_tracing_and_this_one_read_each_other() {
    /// The two messages that now carry a trace, as format 2 was released with them.
    #[derive(prost::Message)]
    struct ReleasedHeader {
        #[prost(message, tag = "6")]
        append: Option<ReleasedAppend>,
        #[prost(message, tag = "15")]
        call: Option<()>,
    }
    #[derive(prost::Message)]
    struct ReleasedAppend {
        #[prost(message, required, tag = "1")]
        vote: codec::VoteMsg,
        #[prost(message, tag = "2")]
        previous: Option<codec::LogIdMsg>,
        #[prost(message, tag = "3")]
        committed: Option<codec::LogIdMsg>,
        #[prost(message, repeated, tag = "4")]
        entries: Vec<EntryHead>,
    }

    let mut compared = 0;
    for (traced, _) in samples() {
        let untraced = match Header::decode(&traced[..]).unwrap().message {
            Some(Message::Append(append)) => Message::Append(Append { traces: Vec::new(), ..append }),
            Some(Message::Call(_)) => Message::Call(Call::default()),
            _ => continue,
        };
        // It keeps all but the trace, and what it writes is what this node writes when it does not trace.
        let released = ReleasedHeader::decode(&traced[..]).unwrap().encode_to_vec();
        assert_eq!(released, Header { message: Some(untraced), ..Header::default() }.encode_to_vec());
        compared += 1;
    }
    assert_eq!(compared, 2);
}

#[test]
fn a_fuzzed_identity_is_read_or_refused() {
    let text = founded().identity.to_text().into_bytes();
    for mut rng in seeds() {
        for _ in 0..CASES_PER_SEED / 4 {
            let mut mutated = text.clone();
            mutate(&mut rng, &mut mutated, &text);
            if let Ok(Some(identity)) = Identity::parse(&String::from_utf8_lossy(&mutated)) {
                assert_eq!(Identity::parse(&identity.to_text()).unwrap().map(|it| it.me), Some(identity.me));
                let given = [(identity.me.node, "a:1".into())].into();
                Roster::new(identity, given, false).hello(Channel::Probe);
            }
        }
    }
}

fn seeds() -> impl Iterator<Item = Rng> {
    let seeds = std::env::var("LOGLANE_SEEDS").unwrap_or("0..8".into());
    let (first, end) = seeds.split_once("..").unwrap();
    (first.parse().unwrap()..end.parse().unwrap()).inspect(|seed| println!("seed {seed}")).map(Rng::with_seed)
}

fn mutate(rng: &mut Rng, bytes: &mut Vec<u8>, other: &[u8]) {
    for _ in 0..rng.usize(1..4) {
        let (at, from) = (rng.usize(..=bytes.len()), rng.usize(..=other.len()));
        let end = (at + rng.usize(..10)).min(bytes.len());
        match rng.u8(..6) {
            0 | 1 => bytes[at..].iter_mut().take(1).for_each(|byte| *byte ^= 1 << rng.u8(..8)),
            2 => bytes[at..end].fill(rng.choice([0, 0x7f, 0xff]).unwrap()),
            3 => bytes.truncate(at),
            4 => drop(bytes.splice(at..end, [0xff; 9].into_iter().chain([1]))),
            _ => drop(bytes.splice(at..end, other[from..].iter().copied().take(rng.usize(..40)))),
        }
    }
}

fn frame(header: &[u8], body: &[u8]) -> Vec<u8> {
    let content = [header, body].concat();
    let prefix = [header.len() as u32, body.len() as u32, crc_fast::crc32_iscsi(&content)];
    [prefix.map(u32::to_be_bytes).concat(), content].concat()
}

/// Does with a message all that a node does before it gives the message to Raft or the store.
fn interpret(message: Message, body: Bytes) {
    match message {
        Message::Hello(hello) => {
            for mut roster in [founded(), roster(1..=3, false), roster(1..=1, true)] {
                if roster.is_recalled_by(&hello) {
                    roster.adopt(&hello);
                }
                roster.is_news(&hello);
                roster.learn(&hello);
                roster.standing().ok();
                roster.check_cluster("dir".as_ref()).ok();
            }
        }
        Message::Status(status) => founded().read_book(&status.book),
        Message::Append(append) => {
            for entry in decode_append(append, body).into_iter().flat_map(|request| request.entries) {
                if let EntryPayload::Normal(proposal) = entry.payload {
                    assert!(proposal.body().len() < proposal.bytes(), "{proposal}");
                    let holdings = proposal.requirements().into_iter().flatten().flat_map(|it| it.holdings);
                    holdings.map(Holding::from).for_each(drop);
                }
            }
        }
        Message::Install(Install { meta, .. }) => drop((SnapshotMeta::from(meta), ImageMsg::decode(body))),
        Message::Canvass(Canvass { vote, last, .. }) | Message::Ballot(Ballot { vote, last, .. }) => {
            _ = (Vote::from(vote), last.map(LogId::from));
        }
        // The others are plain fields once the header is decoded.
        _ => {}
    }
}

fn roster(nodes: std::ops::RangeInclusive<i32>, is_joining: bool) -> Roster {
    let mut identity = Identity::fresh(NodeId(*nodes.start()));
    identity.me.incarnation = 7;
    Roster::new(identity, nodes.map(|node| (NodeId(node), format!("n{node}:1"))).collect(), is_joining)
}

/// Node 2's, which counts node 1 as a member.
fn hello() -> Hello {
    let mut caller = roster(2..=2, false);
    caller.read_book(&(&roster(1..=1, false).identity.book).into());
    let (cluster_id, founders) = ("cluster".into(), (1..=3).map(|node| node << 32 | 7).collect());
    Hello {
        cluster_id,
        founders,
        peers: vec![1, 2, 3],
        founded: true,
        boot: 1,
        ..caller.hello(Channel::Entries)
    }
}

fn founded() -> Roster {
    let mut member = roster(1..=3, false);
    member.adopt(&hello());
    member
}

/// The header and body of one message of each kind.
fn samples() -> Vec<(Vec<u8>, Vec<u8>)> {
    let (vote, log_id) = (Vote::new_committed(3, 7).into(), codec::new_log_id(3, 9));
    let (last, membership) =
        (Some(log_id.into()), Membership::new_with_defaults(vec![BTreeSet::from([7, 8])], [9]));
    let meta = SnapshotMeta {
        last_log_id: Some(log_id),
        last_membership: StoredMembership::new(None, membership.clone()),
    };
    let holding = Holding {
        partition: PartitionId::from_bits(5),
        offsets: Offset(1)..Offset(9),
        clean: Offset(2),
        forgotten: Offset(1),
    };
    let requirement = Requirement { holdings: vec![holding.clone().into()], lane: 1, nodes: vec![1, 2] };
    let mut draft = BytesMut::new();
    draft.put_bytes(1, Proposal::HEADER_BYTES + 5);
    let payloads = [
        EntryPayload::Blank,
        EntryPayload::Membership(membership),
        EntryPayload::Normal(Proposal::opening(1)),
        EntryPayload::Normal(Proposal::commands(2, draft, vec![requirement])),
    ]
    .map(|payload| codec::encode_entry(Entry { log_id, payload }).payload);
    let entries = payloads.iter().map(|payload| EntryHead { term: 3, len: payload.len() as u32 }).collect();
    let claims = [(1, Claim { term: 3, in_sync: vec![1, 2] })].into();
    let image = ImageMsg::new(vec![holding], vec![(b"key".into(), b"value".into())]);
    let spans = vec![Span { partition: 5, from: 1, below: 9 }];
    [
        (Message::Hello(hello()), vec![]),
        (
            Message::Status(Status { claims, book: hello().book, waiting: vec![1], ..Status::default() }),
            vec![],
        ),
        (
            Message::Append(Append {
                vote,
                previous: last,
                committed: last,
                entries,
                traces: vec![vec![7; 24]],
            }),
            payloads.concat(),
        ),
        (
            Message::Appended(Appended { matched: last, higher_vote: Some(vote), ..Appended::default() }),
            vec![],
        ),
        (Message::Canvass(Canvass { vote, last, handed_over_by: Some(vote), pre_vote: true }), vec![]),
        (Message::Ballot(Ballot { vote, last, granted: true }), vec![]),
        (Message::Transfer(Transfer { from: vote, to: 8, last }), vec![]),
        (Message::Install(Install { vote, meta: (&meta).into() }), image.encode_to_vec()),
        (Message::Installed(vote), vec![]),
        (Message::Pull(Pull { spans, max_bytes: 1 << 20, is_repair: true }), vec![]),
        (
            Message::Pulled(Pulled {
                stocks: vec![Stock { len: 3, ..Stock::default() }],
                applied_end: 9,
                has_more_to_apply: true,
            }),
            vec![0; 3],
        ),
        (Message::Call(Call { trace: vec![7; 24] }), vec![1; 3]),
        (Message::Done(()), vec![]),
        (Message::Refused("no".into()), vec![]),
        (Message::Survey(()), vec![]),
        (Message::Relay(Relay { to: 3, errand: Some(Errand::Call(Call::default())) }), vec![1; 3]),
    ]
    .map(|(message, body)| {
        (Header { id: 1, progress: 2, lane: 1, message: Some(message) }.encode_to_vec(), body)
    })
    .into()
}
