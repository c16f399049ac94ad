//! Raft's requests over the peer link: sending them, and answering them.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, Stream, StreamExt, stream};
use loglane_records::{LaneId, LogIndex, Term};
use loglane_store::EntryId;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, ConflictHint, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{AnyError, EmptyNode, LogIdOptionExt, RaftNetworkFactory, RaftNetworkV2};
use tokio::sync::oneshot;
use tokio::time::{Instant, Sleep};
use tracing::Span;

use super::apply::{Image, Shared, Snapshot};
use super::{LogId, Raft, Types, Vote, codec};
use crate::lane::Core;
use crate::link::message::{
    Append, Appended, Ballot, Canvass, Channel, EntryHead, Install, Message, Transfer,
};
use crate::link::{Incoming, Link, Outgoing, Target};
use crate::transfer::install::make_image;
use crate::{Replica, trace};

/// How much may be on its way to one follower of one lane.
const WINDOW_BYTES: usize = 16 << 20;
const WINDOW_REQUESTS: usize = 64;
/// A follower that is connected but answers nothing for this long has a stuck disk. Giving up on it
/// frees the log for purging.
const STALL: Duration = Duration::from_secs(10);
const INSTALL_PAUSE: Duration = Duration::from_millis(500);
/// Slows down a leader that keeps sending entries for which there is no room.
const FULL_PAUSE: Duration = Duration::from_millis(500);

type RpcResult<T> = Result<T, RPCError<Types>>;

pub(crate) struct Clients {
    pub link: Arc<Link>,
    pub shared: Arc<Shared>,
    pub followers: Followers,
}

/// What a leader knows of its followers beyond what Raft does, by Raft id.
pub(crate) type Followers = Arc<parking_lot::Mutex<BTreeMap<u64, Arc<Follower>>>>;

#[derive(Default)]
pub(crate) struct Follower {
    is_tailed: AtomicBool,
    /// The index after the last entry of the state last offered to it.
    pub offered_end: AtomicU64,
}

impl Clients {
    fn client(&self, target: u64, channel: Channel) -> Client {
        Client {
            link: self.link.clone(),
            shared: self.shared.clone(),
            follower: self.followers.lock().entry(target).or_default().clone(),
            lane: self.shared.store.id(),
            target: Target::Replica(Replica::from_bits(target)),
            channel,
        }
    }
}

impl RaftNetworkFactory<Types> for Clients {
    type Network = Client;

    async fn new_client(&mut self, target: u64, _: &EmptyNode) -> Client {
        self.client(target, Channel::Entries)
    }

    async fn new_heartbeat_client(&mut self, target: u64, _: &EmptyNode) -> Client {
        self.client(target, Channel::Heartbeats)
    }
}

pub(crate) struct Client {
    link: Arc<Link>,
    shared: Arc<Shared>,
    follower: Arc<Follower>,
    lane: LaneId,
    target: Target,
    /// Where appends go.
    channel: Channel,
}

impl Client {
    async fn request(&self, channel: Channel, message: Message) -> RpcResult<Message> {
        Ok(self.link.request(self.target, channel, self.lane, (message, vec![])).await.map_err(failed)?.0)
    }

    /// The state offered can be newer than the snapshot that Raft asked for, which does no harm: the
    /// follower skips the entries that it has.
    async fn offer(&self, vote: Vote) -> RpcResult<Vote> {
        if !self.link.reaches(self.target) {
            self.link.directory.changes().wait_for(|()| self.link.reaches(self.target)).await.ok();
            // Raft would count the follower as no further than the snapshot that it asked for long ago.
            return Err(failed("the follower was away"));
        }
        let (meta, image) = make_image(&self.shared, &self.link.store).await.map_err(failed)?;
        if meta.last_log_id.is_some_and(|last| last.leader_id.term > vote.leader_id.term) {
            return Err(failed("this node no longer leads"));
        }
        self.follower.offered_end.store(meta.last_log_id.next_index(), Ordering::Relaxed);
        let offer = (Message::Install(Install { vote: vote.into(), meta: (&meta).into() }), vec![image]);
        match self.link.request(self.target, Channel::Bulk, self.lane, offer).await.map_err(failed)?.0 {
            Message::Installed(vote) => Ok(vote.into()),
            other => Err(refused(other)),
        }
    }

    async fn canvass(&self, request: VoteRequest<Types>, pre_vote: bool) -> RpcResult<VoteResponse<Types>> {
        let canvass = Canvass {
            vote: request.vote.into(),
            last: request.last_log_id.map(Into::into),
            handed_over_by: request.leadership_transfer_from.map(Into::into),
            pre_vote,
        };
        match self.request(Channel::Heartbeats, Message::Canvass(canvass)).await? {
            Message::Ballot(Ballot { vote, last, granted }) => {
                Ok(VoteResponse::new(Vote::from(vote), last.map(Into::into), granted))
            }
            other => Err(refused(other)),
        }
    }
}

impl RaftNetworkV2<Types> for Client {
    type SnapshotData = Image;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> RpcResult<AppendResult<Types>> {
        let reply = Pipeline::new(self, stream::iter([request])).next().await;
        reply.expect("a pipeline's first request is answered")
    }

    fn stream_append<'s, S>(
        &'s mut self,
        input: S,
        _: RPCOption,
    ) -> BoxFuture<'s, RpcResult<BoxStream<'s, RpcResult<AppendResult<Types>>>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        Box::pin(async move { Ok(Pipeline::new(self, input).boxed()) })
    }

    async fn vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> RpcResult<VoteResponse<Types>> {
        self.canvass(request, false).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> RpcResult<VoteResponse<Types>> {
        self.canvass(request, true).await
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        _: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let install = async {
            let installed = self.offer(vote).await;
            if installed.is_err() {
                tokio::time::sleep(INSTALL_PAUSE).await;
            }
            Ok(SnapshotResponse::new(installed?))
        };
        tokio::select! {
            biased;
            closed = cancel => Err(closed.into()),
            installed = install => installed,
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> RpcResult<TransferLeaderResponse<Types>> {
        let transfer = Transfer {
            from: (*request.from_leader()).into(),
            to: *request.to_node_id(),
            last: request.last_log_id().map(|&id| id.into()),
        };
        match self.request(Channel::Heartbeats, Message::Transfer(transfer)).await? {
            Message::Done(()) => Ok(Ok(())),
            other => Err(refused(other)),
        }
    }
}

/// Sends appends without waiting for the replies to earlier ones, and yields the replies in order.
struct Pipeline<'c, S> {
    client: &'c Client,
    /// `None` once it has ended.
    input: Option<S>,
    sent_any: bool,
    waiting: VecDeque<Sent>,
    waiting_bytes: usize,
    stall: Pin<Box<Sleep>>,
}

struct Sent {
    reply: oneshot::Receiver<Incoming>,
    bytes: usize,
    at: Instant,
    _spans: Vec<Span>,
}

impl<'c, S> Pipeline<'c, S> {
    fn new(client: &'c Client, input: S) -> Self {
        let stall = Box::pin(tokio::time::sleep(STALL));
        Self {
            client,
            input: Some(input),
            sent_any: false,
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            stall,
        }
    }

    fn send(&mut self, request: AppendEntriesRequest<Types>) -> RpcResult<()> {
        let Client { link, lane, target, channel, follower, shared } = self.client;
        // Raft does not purge what a stream is about to send.
        if *channel == Channel::Entries && request.entries.is_empty() && shared.spent_damage().is_some() {
            return Err(failed("an entry is damaged"));
        }
        // openraft follows each commit with an empty append to say so, which would double the messages of
        // a lightly loaded lane. The next entry or heartbeat says it too. Only metadata, and a follower
        // that is being read from, cannot wait for that.
        if std::mem::replace(&mut self.sent_any, true)
            && request.entries.is_empty()
            && *lane != LaneId::CONTROL
            && !follower.is_tailed.load(Ordering::Relaxed)
        {
            return Ok(());
        }
        let spans: Vec<_> = (request.entries.iter())
            .flat_map(|entry| shared.trace(|traces| traces.sent(*lane, target.node(), entry)))
            .collect();
        let (entries, body): (_, Vec<_>) = (request.entries.into_iter().map(codec::encode_entry))
            .map(|entry| {
                (EntryHead { term: entry.id.term.0, len: entry.payload.len() as u32 }, entry.payload)
            })
            .unzip();
        let append = Append {
            vote: request.vote.into(),
            previous: request.prev_log_id.map(Into::into),
            committed: request.leader_commit.map(Into::into),
            entries,
            traces: trace::for_peer(&spans),
        };
        let bytes = body.iter().map(Bytes::len).sum();
        let reply = link.send(*target, *channel, *lane, (Message::Append(append), body)).map_err(failed)?;
        self.waiting.push_back(Sent { reply, bytes, at: Instant::now(), _spans: spans });
        self.waiting_bytes += bytes;
        Ok(())
    }
}

impl<S: Stream<Item = AppendEntriesRequest<Types>> + Unpin> Stream for Pipeline<'_, S> {
    type Item = RpcResult<AppendResult<Types>>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        while this.waiting_bytes < WINDOW_BYTES
            && this.waiting.len() < WINDOW_REQUESTS
            && let Some(input) = &mut this.input
            && let Poll::Ready(request) = input.poll_next_unpin(cx)
        {
            match request.map(|request| this.send(request)) {
                Some(Ok(())) => {}
                Some(Err(error)) => return this.fail(error),
                None => this.input = None,
            }
        }
        let Some(oldest) = this.waiting.front_mut() else {
            return if this.input.is_some() { Poll::Pending } else { Poll::Ready(None) };
        };
        let Poll::Ready(reply) = oldest.reply.poll_unpin(cx) else {
            while this.stall.deadline() < oldest.at + STALL {
                ready!(this.stall.poll_unpin(cx));
                this.stall.as_mut().reset(oldest.at + STALL);
            }
            ready!(this.stall.poll_unpin(cx));
            return this.fail(failed("the follower has stopped answering"));
        };
        this.waiting_bytes -= oldest.bytes;
        this.waiting.pop_front();
        match reply {
            Ok((Message::Appended(appended), _)) => {
                this.client.follower.is_tailed.store(appended.is_tailed, Ordering::Relaxed);
                Poll::Ready(Some(Ok(append_result(appended))))
            }
            Ok((other, _)) => this.fail(refused(other)),
            Err(closed) => this.fail(failed(closed)),
        }
    }
}

impl<S> Pipeline<'_, S> {
    fn fail<T>(&mut self, error: RPCError<Types>) -> Poll<Option<RpcResult<T>>> {
        self.input = None;
        self.waiting.clear();
        Poll::Ready(Some(Err(error)))
    }
}

fn append_result(appended: Appended) -> AppendResult<Types> {
    if let Some(vote) = appended.higher_vote {
        return Err(AppendError::HigherVote(vote.into()));
    }
    let Some(conflict) = appended.conflict else { return Ok(appended.matched.map(Into::into)) };
    let hint: Vec<_> = appended.conflict_hint.into_iter().map(Into::into).collect();
    Err(AppendError::Conflict { log_id: conflict.into(), hint: Some(ConflictHint::new(hint)) })
}

fn failed(cause: impl ToString) -> RPCError<Types> {
    openraft::errors::Unreachable::new(&AnyError::error(cause.to_string())).into()
}

fn refused(reply: Message) -> RPCError<Types> {
    match reply {
        Message::Refused(reason) => failed(reason),
        _ => failed("the reply does not fit the request"),
    }
}

pub(crate) fn decode_append(append: Append, mut body: Bytes) -> io::Result<AppendEntriesRequest<Types>> {
    let prev_log_id: Option<LogId> = append.previous.map(Into::into);
    if prev_log_id.is_some_and(|previous| previous.index > i64::MAX as u64) {
        return Err(io::Error::other("an append's index is out of range"));
    }
    let entry = |(head, index): (EntryHead, u64)| {
        if body.len() < head.len as usize {
            return Err(io::Error::other("an append's body is too short"));
        }
        let id = EntryId { term: Term(head.term), index: LogIndex(index) };
        codec::decode_entry(loglane_store::Entry { id, payload: body.split_to(head.len as usize) })
    };
    Ok(AppendEntriesRequest {
        vote: append.vote.into(),
        prev_log_id,
        entries: append
            .entries
            .into_iter()
            .zip(prev_log_id.next_index()..)
            .map(entry)
            .collect::<Result<_, _>>()?,
        leader_commit: append.committed.map(Into::into),
    })
}

pub(crate) async fn answer_append(core: &Core, append: Append, body: Bytes) -> io::Result<Outgoing> {
    if core.turns_away(body.len()) {
        Box::pin(tokio::time::sleep(FULL_PAUSE)).await;
        return Err(io::Error::other("the follower's disk is nearly full"));
    }
    let _spans = trace::follow(core.id, &append.traces);
    let request = decode_append(append, body)?;
    let mut appended = Appended { is_tailed: core.is_tailed(), ..Appended::default() };
    match core.raft.append_entries(request).await.map_err(io::Error::other)? {
        Ok(matched) => appended.matched = matched.map(Into::into),
        Err(AppendError::HigherVote(vote)) => appended.higher_vote = Some(vote.into()),
        Err(AppendError::Conflict { log_id, hint }) => {
            appended.conflict = Some(log_id.into());
            appended.conflict_hint = hint.into_iter().flat_map(|hint| hint.log_ids).map(Into::into).collect();
        }
    }
    Ok((Message::Appended(appended), vec![]))
}

pub(crate) async fn answer_canvass(raft: &Raft, canvass: Canvass) -> io::Result<Outgoing> {
    let request = VoteRequest {
        vote: canvass.vote.into(),
        last_log_id: canvass.last.map(Into::into),
        leadership_transfer_from: canvass.handed_over_by.map(Into::into),
    };
    let response = if canvass.pre_vote { raft.pre_vote(request).await } else { raft.vote(request).await };
    let VoteResponse { vote, vote_granted, last_log_id } = response.map_err(io::Error::other)?;
    let ballot = Ballot { vote: vote.into(), last: last_log_id.map(Into::into), granted: vote_granted };
    Ok((Message::Ballot(ballot), vec![]))
}

pub(crate) async fn answer_transfer(raft: &Raft, transfer: Transfer) -> io::Result<Outgoing> {
    let request =
        TransferLeaderRequest::new(transfer.from.into(), transfer.to, transfer.last.map(Into::into));
    raft.handle_transfer_leader(request).await.map_err(io::Error::other)?.map_err(io::Error::other)?;
    Ok((Message::Done(()), vec![]))
}
