//! Getting a consumer's batches: from this node's replica where it has one that keeps up, and else from
//! the leader. A partition changes its route whenever one fails, so moves and failovers need no other care.

use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::mem;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use loglane_lanes::Tailing;
use loglane_records::{LaneId, NodeId, TopicId};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::desk::{Call, Question};
use super::piece::{Piece, Trouble, Wanted, fetch, follow, split};
use super::track::{Key, topic_id, turns};
use super::{Job, outcome};
use crate::Broker;
use crate::fetch::{Isolation, ReadFrom, Subscription, TopicKey};

const LOCAL_WAIT: Duration = Duration::from_secs(60);
/// How long a replica has to repair a batch, before the client is told.
const REPAIR_PATIENCE: Duration = Duration::from_secs(15);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Reader {
    broker: Arc<Broker>,
    isolation: Isolation,
    cursors: BTreeMap<Key, Cursor>,
    local: Local,
    remotes: BTreeMap<NodeId, Remote>,
    /// Those without their best route, which try for it again at `retry_at`.
    astray: BTreeSet<Key>,
    retry_at: Instant,
    leaderships: watch::Receiver<()>,
    /// The partition after which a new source starts its first round.
    pub first_turn: Option<Key>,
}

struct Cursor {
    topic: TopicId,
    offset: i64,
    route: Route,
    /// This node has known its topic.
    was_found: bool,
    /// Since when its next batch has been damaged wherever it was tried.
    damaged_since: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Route {
    Nowhere,
    Local,
    Leader(NodeId),
}

struct Local {
    /// `None` while the job has it.
    subscription: Option<Subscription>,
    job: Job<(Subscription, Vec<Piece>)>,
    interrupt: CancellationToken,
    /// Those whose cursor the subscription has yet to hear of, with the topic that it knows them under.
    changed: BTreeMap<Key, TopicId>,
    /// Has leaders tell this node of each commit at once, and not with their next heartbeat.
    tailing: BTreeMap<LaneId, Tailing>,
}

#[derive(Default)]
struct Remote {
    keys: BTreeSet<Key>,
    last_served: Option<Key>,
    job: Job<Option<Vec<Piece>>>,
}

/// What has become of one partition. After any but `Batches` it is read no more.
pub(super) enum Reading {
    Batches { from: i64, high_watermark: i64, batches: Vec<Bytes> },
    OutOfRange,
    Garbled,
    Deleted,
}

impl Reader {
    pub fn new(broker: Arc<Broker>, isolation: Isolation) -> Self {
        let mut subscription = Subscription::in_memory(broker.clone());
        subscription.isolate(isolation);
        Self {
            isolation,
            cursors: BTreeMap::new(),
            local: Local {
                subscription: Some(subscription),
                job: None,
                interrupt: CancellationToken::new(),
                changed: BTreeMap::new(),
                tailing: BTreeMap::new(),
            },
            remotes: BTreeMap::new(),
            astray: BTreeSet::new(),
            retry_at: Instant::now(),
            leaderships: broker.host.changes(),
            first_turn: None,
            broker,
        }
    }

    pub fn start(&mut self, key: &Key, topic: TopicId, offset: i64) {
        self.stop(key);
        self.cursors.insert(
            key.clone(),
            Cursor { topic, offset, route: Route::Nowhere, was_found: false, damaged_since: None },
        );
        self.find_route(key, true);
    }

    pub fn stop(&mut self, key: &Key) {
        self.set_route(key, Route::Nowhere);
        self.cursors.remove(key);
        self.astray.remove(key);
    }

    fn find_route(&mut self, key: &Key, may_be_local: bool) {
        let Some(cursor) = self.cursors.get_mut(key) else { return };
        let (broker, me) = (&self.broker, self.broker.node_id());
        let lane = broker.topic_by_id(cursor.topic).and_then(|topic| topic.partition(key.index));
        cursor.was_found |= lane.is_some();
        let route = match lane.and_then(|(_, lane)| Some((broker.lane(lane), broker.live_leadership(lane)?)))
        {
            Some((Some(lane), known)) if may_be_local && known.in_sync.contains(&me) => {
                self.local.tailing.insert(lane.id(), lane.tail());
                Route::Local
            }
            Some((_, known)) if may_be_local || known.leader != me => Route::Leader(known.leader),
            _ => Route::Nowhere,
        };
        self.set_route(key, route);
        if route == Route::Nowhere || !may_be_local {
            self.retry_later(key);
        }
    }

    fn retry_later(&mut self, key: &Key) {
        if self.astray.is_empty() {
            self.retry_at = Instant::now() + RETRY_PAUSE;
        }
        self.astray.insert(key.clone());
    }

    fn set_route(&mut self, key: &Key, route: Route) {
        let Some(cursor) = self.cursors.get_mut(key).filter(|cursor| cursor.route != route) else { return };
        for (touched, is_new) in [(mem::replace(&mut cursor.route, route), false), (route, true)] {
            match touched {
                Route::Nowhere => {}
                Route::Local => {
                    self.local.changed.entry(key.clone()).or_insert(cursor.topic);
                    self.local.interrupt.cancel();
                }
                Route::Leader(node) => {
                    let remote = self.remotes.entry(node).or_default();
                    remote.job = None;
                    _ = if is_new { remote.keys.insert(key.clone()) } else { remote.keys.remove(key) };
                }
            }
        }
    }

    /// Starts a fetch from each source that has none under way.
    pub fn fetch(&mut self) {
        self.fetch_locally();
        self.remotes.retain(|_, remote| !remote.keys.is_empty());
        for (&node, remote) in self.remotes.iter_mut().filter(|(_, remote)| remote.job.is_none()) {
            let last = remote.last_served.as_ref().or(self.first_turn.as_ref());
            let partitions = turns(last, |range| remote.keys.range(range)).map(|key| {
                let Cursor { topic, offset, .. } = self.cursors[key];
                Piece { topic: topic.0.as_bytes().into(), partition: key.index, offset, ..Piece::default() }
            });
            let reads_uncommitted = self.isolation == Isolation::Uncommitted;
            let question =
                Some(Question::Fetch(Wanted { partitions: partitions.collect(), reads_uncommitted }));
            let (broker, call) = (self.broker.clone(), Call { question, ..Call::default() });
            remote.job = Some(Box::pin(async move { Some(broker.ask_node(node, &call).await?.pieces) }));
        }
    }

    fn fetch_locally(&mut self) {
        let Some(subscription) = &mut self.local.subscription else { return };
        let changed = mem::take(&mut self.local.changed);
        for (key, &known_as) in turns(self.first_turn.as_ref(), |range| changed.range(range)) {
            let cursor = self.cursors.get(key).filter(|cursor| cursor.route == Route::Local);
            if cursor.is_none_or(|cursor| cursor.topic != known_as) {
                subscription.remove(&TopicKey::Id(known_as), key.index);
            }
            if let Some(cursor) = cursor {
                follow(subscription, cursor.topic, key.index, cursor.offset);
            }
        }
        let Some(mut subscription) = self.local.subscription.take_if(|it| !it.is_empty()) else { return };
        self.local.interrupt = CancellationToken::new();
        let interrupt = self.local.interrupt.clone();
        self.local.job = Some(Box::pin(async move {
            let pieces = fetch(&mut subscription, ReadFrom::AnyReplica, LOCAL_WAIT, &interrupt).await;
            (subscription, pieces)
        }));
    }

    /// Waits until something has happened, which may be of no interest to the caller.
    pub async fn next(&mut self) -> Vec<(Key, Reading)> {
        let remote = poll_fn(|cx| {
            for (&node, remote) in &mut self.remotes {
                if let Some(Poll::Ready(pieces)) = remote.job.as_mut().map(|job| job.poll_unpin(cx)) {
                    remote.job = None;
                    return Poll::Ready((node, pieces));
                }
            }
            Poll::Pending
        });
        let (route, pieces) = tokio::select! {
            biased;
            Ok(()) = self.leaderships.changed() => {
                Vec::from_iter(self.cursors.keys().cloned()).iter().for_each(|key| self.find_route(key, true));
                return Vec::new();
            }
            () = sleep_until(self.retry_at), if !self.astray.is_empty() => {
                let astray = mem::take(&mut self.astray);
                let deleted = self.forsake(astray.iter());
                astray.iter().for_each(|key| self.find_route(key, true));
                return deleted;
            }
            (node, pieces) = remote => (Route::Leader(node), pieces),
            (subscription, pieces) = outcome(&mut self.local.job) => {
                self.local.subscription = Some(subscription);
                (Route::Local, Some(pieces))
            }
        };
        if let (Route::Leader(node), None) = (route, &pieces) {
            self.remotes[&node].keys.clone().iter().for_each(|key| self.fail(key, route));
        }
        let pieces = pieces.unwrap_or_default();
        let is_deleted = |piece: &Piece| self.broker.topic_by_id(topic_id(&piece.topic)).is_none();
        let suspects = pieces.iter().any(is_deleted).then(|| Vec::from_iter(self.cursors.keys().cloned()));
        let mut readings = self.forsake(suspects.iter().flatten());
        readings.extend(pieces.into_iter().filter_map(|piece| self.take_in(piece, route)));
        readings
    }

    fn take_in(&mut self, piece: Piece, route: Route) -> Option<(Key, Reading)> {
        let id = topic_id(&piece.topic);
        let topic = self.broker.topic_by_id(id)?;
        let key = Key { topic: topic.name.clone(), index: piece.partition };
        let cursor = self.cursors.get_mut(&key).filter(|it| (it.topic, it.route) == (id, route))?;
        if route == Route::Local && self.local.changed.contains_key(&key) {
            return None;
        }
        let reading = match (piece.trouble.map(|_| piece.trouble()), split(&piece.chunks)) {
            (Some(Trouble::Unreadable), _)
                if cursor.damaged_since.get_or_insert_with(Instant::now).elapsed() >= REPAIR_PATIENCE =>
            {
                Reading::Garbled
            }
            (Some(Trouble::AskElsewhere | Trouble::Unreadable), _) => {
                self.fail(&key, route);
                return None;
            }
            (Some(Trouble::OutOfRange), _) => Reading::OutOfRange,
            (None, None) => Reading::Garbled,
            (None, Some((batches, next))) => {
                cursor.damaged_since = None;
                let from = mem::replace(&mut cursor.offset, next?);
                match route {
                    Route::Leader(node) => self.remotes.get_mut(&node)?.last_served = Some(key.clone()),
                    _ => _ = self.local.changed.insert(key.clone(), id),
                }
                return Some((key, Reading::Batches { from, high_watermark: piece.offset, batches }));
            }
        };
        self.stop(&key);
        Some((key, reading))
    }

    fn fail(&mut self, key: &Key, route: Route) {
        if route == Route::Local {
            self.find_route(key, false);
        } else {
            self.set_route(key, Route::Nowhere);
            self.retry_later(key);
        }
    }

    /// Stops reading those whose topic has been deleted: this node knew it, and does no longer.
    fn forsake<'a>(&mut self, suspects: impl Iterator<Item = &'a Key>) -> Vec<(Key, Reading)> {
        let is_gone = |it: &Cursor| it.was_found && self.broker.topic_by_id(it.topic).is_none();
        let keys = Vec::from_iter(suspects.filter(|key| self.cursors.get(key).is_some_and(is_gone)).cloned());
        keys.iter().for_each(|key| self.stop(key));
        keys.into_iter().map(|key| (key, Reading::Deleted)).collect()
    }
}
