//! The peer link: a few connections from this node to each other one, shared by all lanes.

mod admission;
mod dial;
#[cfg(test)]
mod fuzz;
mod handshake;
pub(crate) mod marks;
pub(crate) mod message;
pub(crate) mod network;
mod peers;
mod relay;
pub(crate) mod roster;
mod serve;
mod wire;

use std::collections::{BTreeMap, BTreeSet};
use std::iter::once;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use loglane_records::{LaneId, NodeId};
use loglane_store::Store;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub(crate) use self::admission::admit;
use self::marks::Boot;
use self::message::{Channel, Header, Message};
use self::network::Network;
use self::roster::Roster;
use self::wire::{Event, Frame, Wire};
use crate::directory::Directory;
use crate::identity::DataDir;
use crate::tasks::Tasks;
use crate::{Replica, Unreachable};

pub(crate) struct Link {
    pub me: Replica,
    /// How many lines to each peer carry entries.
    pub width: usize,
    pub roster: Mutex<Roster>,
    /// Turns true once the roster's identity is that of a founded cluster.
    pub founded: watch::Sender<bool>,
    pub directory: Directory,
    pub dir: DataDir,
    pub tasks: Tasks,
    peers: RwLock<BTreeMap<NodeId, Arc<Peer>>>,
    book_changed: Notify,
    started: Instant,
    /// The peers that have not been dialled since then.
    unasked: watch::Sender<BTreeSet<NodeId>>,
    network: Arc<dyn Network>,
    pub store: Store,
}

struct Peer {
    node: NodeId,
    /// It has left the cluster.
    dropped: CancellationToken,
    heartbeats: Socket,
    /// One task checksums and sends all that a line carries, and one receives it.
    entries: Vec<Socket>,
    bulk: Socket,
    /// The peer has been heard from, so dialling it need not wait.
    redial: Notify,
    /// Why it was last refused, so that the log says it once.
    complaint: Mutex<String>,
}

/// Where a line is while it is open.
type Socket = Arc<Mutex<Option<Line>>>;

/// An open connection. Its queue is bounded by those who call: each waits for replies within a window.
struct Line {
    incarnation: u32,
    requests: mpsc::UnboundedSender<Request>,
}

struct Request {
    lane: LaneId,
    outgoing: Outgoing,
    reply: oneshot::Sender<Incoming>,
}

/// A request or a reply on its way out.
pub(crate) type Outgoing = (Message, Vec<Bytes>);
pub(crate) type Incoming = (Message, Bytes);

/// Answers requests. The futures are first polled in the order in which the requests arrived.
pub(crate) type Handler =
    Arc<dyn Fn(Replica, LaneId, Incoming) -> BoxFuture<'static, Outgoing> + Send + Sync>;

/// Whom a request is for. Raft's must not reach a later incarnation of the node.
#[derive(Clone, Copy)]
pub(crate) enum Target {
    Node(NodeId),
    Replica(Replica),
}

impl Target {
    pub fn node(self) -> NodeId {
        match self {
            Self::Node(node) | Self::Replica(Replica { node, .. }) => node,
        }
    }
}

impl Link {
    pub fn new(roster: Roster, dir: DataDir, network: Arc<dyn Network>, store: Store, width: usize) -> Self {
        assert!(width > 0, "entries need a line");
        let (me, founded) = (roster.identity.me, watch::Sender::new(roster.identity.founded));
        let (directory, (tasks, peers, book_changed)) = (Directory::new(me.node), Default::default());
        directory.announce_width(width);
        Self {
            me,
            width,
            started: Instant::now(),
            unasked: watch::Sender::new(roster.peers()),
            roster: roster.into(),
            founded,
            directory,
            dir,
            tasks,
            peers,
            book_changed,
            network,
            store,
        }
    }

    /// Starts to listen, and to keep every line open.
    pub fn start(self: &Arc<Self>, handler: Handler) {
        self.tasks.spawn(serve::listen(self.clone(), handler));
        self.tasks.spawn(peers::follow_book(self.clone()));
    }

    /// Queues a request behind its lane's earlier ones on the channel. The reply is dropped if the line breaks.
    pub fn send(
        &self,
        target: Target,
        channel: Channel,
        lane: LaneId,
        outgoing: Outgoing,
    ) -> Result<oneshot::Receiver<Incoming>, Unreachable> {
        let unreachable = Unreachable(target.node());
        let peers = self.peers.read();
        let line = peers.get(&target.node()).ok_or(unreachable)?.socket(channel, lane).lock();
        let line = line.as_ref().filter(|line| line.leads_to(target)).ok_or(unreachable)?;
        let (reply, replied) = oneshot::channel();
        line.requests.send(Request { lane, outgoing, reply }).map_err(|_| unreachable)?;
        Ok(replied)
    }

    pub async fn request(
        &self,
        target: Target,
        channel: Channel,
        lane: LaneId,
        outgoing: Outgoing,
    ) -> Result<Incoming, Unreachable> {
        self.send(target, channel, lane, outgoing)?.await.map_err(|_| Unreachable(target.node()))
    }

    /// Whether every line to `target` is open.
    pub fn reaches(&self, target: Target) -> bool {
        let is_open =
            |(_, socket): (_, &Socket)| socket.lock().as_ref().is_some_and(|it| it.leads_to(target));
        self.peers.read().get(&target.node()).is_some_and(|peer| peer.sockets().all(is_open))
    }

    /// Every frame tells how far this node's disk has come, so a peer never counts an acknowledgement
    /// that it could not later hold against a disk that has forgotten it.
    fn queue(&self, wire: &mut Wire, id: u64, lane: LaneId, (message, body): Outgoing) {
        wire.queue(
            &Header { id, progress: self.store.progress(), lane: lane.0, message: Some(message) },
            body,
        );
    }

    /// The next frame that carries a message, exchanging signs of life meanwhile. Safe to cancel.
    async fn receive(&self, wire: &mut Wire, peer: Boot) -> std::io::Result<(u64, LaneId, Incoming)> {
        loop {
            match wire.next().await? {
                Event::Quiet => {
                    wire.queue(&Header { progress: self.store.progress(), ..Header::default() }, vec![])
                }
                Event::Frame(Frame { header, body }) => {
                    let mut roster = self.roster.lock();
                    if roster.identity.book.bars(peer.replica) {
                        return Err(std::io::Error::other("it is out of the cluster"));
                    }
                    // Whatever this node stores because of the frame takes the mark to the disk with it.
                    if roster.marks.advance(peer, header.progress) {
                        self.store.set_memo(roster.marks.memo());
                    }
                    if let Some(message) = header.message {
                        return Ok((header.id, LaneId(header.lane), (message, body)));
                    }
                }
            }
        }
    }
}

impl Line {
    fn leads_to(&self, target: Target) -> bool {
        !matches!(target, Target::Replica(replica) if replica.incarnation != self.incarnation)
    }
}

impl Peer {
    fn new(node: NodeId, width: usize) -> Self {
        let (dropped, heartbeats, bulk, redial, complaint) = Default::default();
        let entries = (0..width).map(|_| Socket::default()).collect();
        Self { node, dropped, heartbeats, entries, bulk, redial, complaint }
    }

    /// A lane keeps to one line, so its appends arrive in order. The lanes of a replica list are numbered in a
    /// row, so each has its own.
    fn socket(&self, channel: Channel, lane: LaneId) -> &Socket {
        match channel {
            Channel::Heartbeats => &self.heartbeats,
            Channel::Entries => &self.entries[lane.0 as usize % self.entries.len()],
            Channel::Bulk => &self.bulk,
            Channel::Probe => unreachable!("a probe ends with its hello"),
        }
    }

    fn sockets(&self) -> impl Iterator<Item = (Channel, &Socket)> {
        let entries = self.entries.iter().map(|socket| (Channel::Entries, socket));
        once((Channel::Heartbeats, &self.heartbeats)).chain(entries).chain(once((Channel::Bulk, &self.bulk)))
    }
}
