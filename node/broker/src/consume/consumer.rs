//! One client's consumer: how it starts, takes requests, waits, and ends.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use loglane_groups::consumer::stream::Update;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, sleep_until};
use uuid::Uuid;

use super::buffer::Buffer;
use super::delivery::Gate;
use super::desk::{USUAL_SESSION_TIMEOUT, coordinator_patience};
use super::link::{Errand, Link};
use super::membership::Membership;
use super::placing::Placed;
use super::reader::Reader;
use super::track::{Key, Load, Paused, Phase, Track};
use super::{Event, Exit, Fault, FaultKind, Mark, Options, Request, Source, Start, Started};
use crate::Broker;

/// While this many partitions' worth of events wait for a client that does not read, so do its requests.
const MAX_EVENT_WEIGHT: usize = 1 << 16;
const MAX_PLACINGS: usize = 1024;
/// The longest time between two updates of a member. Topics that appear or grow are noticed at the next.
pub(super) const BEAT: Duration = Duration::from_secs(1);

/// A listener drives it: it keeps calling [`work`](Self::work), hands requests in while they are
/// [accepted](Self::accepts_requests), and takes events out as fast as the client reads. When the client is
/// gone it asks for an exit, and works on until there is an [`outcome`](Self::outcome).
pub struct Consumer {
    pub(super) broker: Arc<Broker>,
    pub(super) options: Options,
    pub(super) tracks: BTreeMap<Key, Track>,
    pub(super) paused: Paused,
    pub(super) reader: Reader,
    pub(super) buffer: Buffer,
    pub(super) gate: Gate,
    /// Since when the client has had no room for records.
    pub(super) blocked_since: Option<Instant>,
    /// What has been delivered and not acknowledged.
    pub(super) outstanding: Load,
    /// `None` without a group.
    pub(super) link: Option<Link>,
    pub(super) membership: Membership,
    /// The partitions with acknowledgements that the coordinator has not heard of.
    pub(super) unreported: BTreeSet<Key>,
    /// The topics in which its group has given it partitions since the listener last asked.
    pub(super) gained: BTreeSet<Arc<str>>,
    pub(super) placings: FuturesUnordered<BoxFuture<'static, Placed>>,
    /// Numbers moves and, outside a group, epochs.
    pub(super) counter: u64,
    /// A client's seek is under way. Its later requests must see the outcome.
    pub(super) is_seeking: bool,
    /// Drawn for each consumer.
    pub(super) nonce: u64,
    pub(super) session_timeout: Duration,
    pub(super) beat_at: Instant,
    pub(super) commit_at: Option<Instant>,
    /// Set once the client has promised heartbeats.
    silent_at: Option<Instant>,
    events: VecDeque<Event>,
    event_weight: usize,
    pub(super) is_ending: bool,
    outcome: Option<Result<(), Fault>>,
    _permit: OwnedSemaphorePermit,
}

impl Consumer {
    pub async fn open(broker: Arc<Broker>, start: Start) -> Result<(Self, Started), Fault> {
        let permit = broker.consume.consumers.clone().try_acquire_owned();
        let permit = permit
            .map_err(|_| Fault::new(FaultKind::Overloaded, "the node runs as many consumers as it can"))?;
        broker.caught_up().await;
        let (options, now) = (start.options, Instant::now());
        let session_timeout = options.session_timeout_ms.map(|ms| Duration::from_millis(ms.into()));
        let mut consumer = Self {
            options,
            tracks: BTreeMap::new(),
            paused: Paused::default(),
            reader: Reader::new(broker.clone(), options.isolation),
            buffer: Buffer::default(),
            gate: Gate::Shut,
            blocked_since: None,
            outstanding: Load::default(),
            link: None,
            membership: Membership::default(),
            unreported: BTreeSet::new(),
            gained: BTreeSet::new(),
            placings: FuturesUnordered::new(),
            counter: 0,
            is_seeking: false,
            nonce: Uuid::new_v4().as_u64_pair().1,
            session_timeout: session_timeout.unwrap_or(USUAL_SESSION_TIMEOUT),
            beat_at: now + BEAT,
            commit_at: options.auto_commit.map(|interval| now + interval),
            silent_at: None,
            events: VecDeque::new(),
            event_weight: 0,
            is_ending: false,
            outcome: None,
            _permit: permit,
            broker,
        };
        consumer.set_paused(&start.paused, true)?;
        let (member_id, coordinator) = match &start.source {
            Source::Member(interest) => {
                consumer.join(&start, interest).await.map(|(id, node)| (id, Some(node)))?
            }
            Source::Manual(chosen) => {
                let patience = coordinator_patience(consumer.session_timeout.max(USUAL_SESSION_TIMEOUT));
                let link = |group| Link::new(consumer.broker.clone(), group, None, patience);
                consumer.link = start.group.map(link);
                consumer.assign("assignment", chosen, &start.acknowledged).await?;
                (String::new(), None)
            }
        };
        if consumer.tracks.is_empty() {
            consumer.emit(Event::Assigned(Vec::new()));
        }
        // A script opens a consumer for each poll, and must not always get the same partition first.
        if let Some(key) = consumer.tracks.keys().nth(consumer.nonce as usize % consumer.tracks.len().max(1))
        {
            consumer.buffer.start_after(key);
            consumer.reader.first_turn = Some(key.clone());
        }
        consumer.tracks.values_mut().for_each(|track| track.is_told = true);
        let started = Started {
            is_resumed: !member_id.is_empty() && member_id == start.resume,
            member_id,
            session_timeout: consumer.session_timeout,
            coordinator,
            owned: consumer.tracks.iter().map(|(key, track)| track.mark(key)).collect(),
        };
        Ok((consumer, started))
    }

    pub fn accepts_requests(&self) -> bool {
        !self.is_ending
            && !self.is_seeking
            && self.event_weight < MAX_EVENT_WEIGHT
            && self.placings.len() < MAX_PLACINGS
            && self.link.as_ref().is_none_or(Link::has_room)
    }

    /// An exit is taken at any time. After an error the listener is to ask for one.
    pub async fn request(&mut self, request: Request) -> Result<(), Fault> {
        if self.silent_at.is_some() || matches!(request, Request::Heartbeat) {
            self.silent_at = Some(Instant::now() + self.session_timeout);
        }
        let is_member = self.is_member();
        let update = match request {
            Request::Subscribe(interest) if is_member => {
                Update { interest: Some(interest), ..Update::default() }
            }
            Request::Plan(plan) if is_member => Update { plan: Some(plan), ..Update::default() },
            Request::Subscribe(_) => {
                return Err(Fault::invalid("subscribe", "the consumer has an assignment"));
            }
            Request::Plan(_) => return Err(Fault::invalid("plan", "the consumer is no member of a group")),
            Request::Assign(_) if is_member => {
                return Err(Fault::invalid("assign", "the consumer has a subscription"));
            }
            Request::Assign(chosen) => return self.assign("assign", &chosen, &[]).await,
            Request::Commit { id, marks } => return self.commit(id, marks),
            Request::Pause(shares) => return self.set_paused(&shares, true),
            Request::Resume(shares) => return self.set_paused(&shares, false),
            other => {
                match other {
                    Request::Ack(marks) => self.acknowledge(&marks),
                    Request::Release { claims, marks } => self.release(&claims, marks),
                    Request::Seek { id, shares, to } => self.seek(id, &shares, to),
                    Request::Exit(exit) => self.exit(exit),
                    _ => {}
                }
                return Ok(());
            }
        };
        self.link
            .iter_mut()
            .for_each(|link| link.push(Errand { update: update.clone(), ..Errand::default() }));
        Ok(())
    }

    /// Waits for something to happen, and acts on it. It may be cancelled at any time. `can_send` says
    /// whether the listener could take an event now.
    pub async fn work(&mut self, can_send: bool) {
        if self.outcome.is_some() {
            return std::future::pending().await;
        }
        self.send_errand();
        let sheds_at = self.keep_flowing(can_send);
        let beat_at = self.is_member().then_some(self.beat_at);
        let deadlines = [beat_at, self.commit_at, self.silent_at, self.gate.opens_at(), sheds_at];
        let deadline = deadlines.into_iter().flatten().min().filter(|_| !self.is_ending);
        let link = async {
            match &mut self.link {
                Some(link) => link.listen().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            heard = link => self.hear(heard),
            Some(placed) = self.placings.next() => self.placed(placed),
            () = self.buffer.decoded() => {}
            readings = self.reader.next() => self.take_in(readings),
            () = sleep_until(deadline.unwrap_or(self.beat_at)), if deadline.is_some() => self.keep_time(),
        }
    }

    fn keep_time(&mut self) {
        let now = Instant::now();
        if self.commit_at.is_some_and(|at| at <= now) {
            self.commit_at = self.options.auto_commit.map(|interval| now + interval);
            // Otherwise commits would pile up behind a coordinator that does not answer.
            if !self.link.as_ref().is_some_and(Link::has_waiting) {
                self.commit_automatically();
            } else {
                self.commit_at = self.commit_at.min(Some(now + BEAT / 10));
            }
        }
        if self.beat_at <= now {
            self.beat();
        }
        if self.silent_at.is_some_and(|at| at <= now) {
            if self.accepts_requests() {
                self.exit(Exit::Silent);
            }
            self.silent_at = Some(now + self.session_timeout);
        }
    }

    fn exit(&mut self, exit: Exit) {
        if std::mem::replace(&mut self.is_ending, true) {
            return;
        }
        self.buffer = Buffer::default();
        self.reader = Reader::new(self.broker.clone(), self.options.isolation);
        self.placings.clear();
        self.commit_automatically();
        let Some(link) = &mut self.link else { return self.exited(exit) };
        // A leave that is repeated finds no member, and could not tell whether its commits had been made.
        if exit != Exit::Detach {
            link.push(Errand::default());
        }
        link.for_ending().update.set_exit(exit);
    }

    pub(super) fn exited(&mut self, exit: Exit) {
        match exit {
            Exit::Silent => self.lose(super::Loss::SessionTimeout),
            _ => self.end(Ok(())),
        }
    }

    pub(super) fn end(&mut self, outcome: Result<(), Fault>) {
        self.is_ending = true;
        self.outcome.get_or_insert(outcome);
    }

    /// How the consumer has ended, if it has. Events may still be waiting.
    pub fn outcome(&self) -> Option<&Result<(), Fault>> {
        self.outcome.as_ref()
    }

    pub(super) fn is_member(&self) -> bool {
        self.link.as_ref().is_some_and(Link::is_member)
    }

    pub(super) fn emit(&mut self, event: Event) {
        if let Event::PlanRequest(_) = event {
            let before = self.events.len();
            self.events.retain(|earlier| !matches!(earlier, Event::PlanRequest(_)));
            self.event_weight -= before - self.events.len();
        }
        self.event_weight += event.weight();
        self.events.push_back(event);
    }

    /// Notices come before records.
    pub fn next_event(&mut self) -> Option<Event> {
        // A partition may turn out to be halted in place of having records.
        self.next_notice().or_else(|| self.next_records()).or_else(|| self.next_notice())
    }

    /// The next event other than records. These need no room in the window.
    pub fn next_notice(&mut self) -> Option<Event> {
        self.events.pop_front().inspect(|event| self.event_weight -= event.weight())
    }

    /// Whether it knows where to read each of its partitions, or that it cannot.
    pub fn is_placed(&self) -> bool {
        !self.is_seeking && !self.tracks.values().any(|track| matches!(track.phase, Phase::Moving(_)))
    }

    /// The topics in which it has been given partitions since the last call.
    pub fn take_gained(&mut self) -> BTreeSet<Arc<str>> {
        std::mem::take(&mut self.gained)
    }

    /// Each partition that has a position, with the offset that follows what has been delivered.
    pub fn positions(&self) -> Vec<Mark> {
        self.tracks
            .iter()
            .filter(|(_, track)| track.position.is_some())
            .map(|(key, track)| track.mark(key))
            .collect()
    }
}
