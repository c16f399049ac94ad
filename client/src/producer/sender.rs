//! The task that moves a producer's batches from its buffer to the cluster.

use std::collections::{HashMap, VecDeque};
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use loglane_proto::v1::{self, BatchResult, LocateRequest, LocateResponse, ProduceBatchesRequest};
use loglane_records::ProducerId;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use super::buffer::Slot;
use super::builder::Settings;
use super::link::Link;
use super::queue::Queue;
use super::{Acks, Shared};
use crate::backoff::Backoff;
use crate::{Error, Result};

/// A request takes no further batch beyond this size.
const REQUEST_BYTES: usize = 1 << 20;
/// How long a node may work on a request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// Answers tell of new leaders at once. Asking is for new partitions and limits.
const REFRESH_EVERY: Duration = Duration::from_secs(30);
/// An idle stream is closed before a proxy closes it, perhaps just as a batch sets out.
const IDLE_LINK: Duration = Duration::from_secs(20);

pub(super) struct Sender {
    shared: Arc<Shared>,
    settings: Settings,
    id: ProducerId,
    routes: HashMap<Slot, Route>,
    /// The partitions that have records, the longest unserved first.
    active: VecDeque<Slot>,
    /// By the id of their connection.
    links: HashMap<u64, Link>,
    /// At most one task each.
    reconnecting: JoinSet<Result<()>>,
    refreshing: JoinSet<Result<LocateResponse>>,
    refreshed: Instant,
    /// Why there is no connection.
    outage: Option<Error>,
    backoff: Backoff,
}

struct Route {
    topic: Arc<str>,
    queue: Queue,
    leader: i32,
    /// The link of the batches in flight. They share one, to stay in order.
    link: u64,
    is_active: bool,
}

/// A request that is being put together.
#[derive(Default)]
struct Draft {
    batches: Vec<v1::Batch>,
    slots: Vec<Slot>,
    bytes: usize,
}

impl Sender {
    pub fn new(shared: Arc<Shared>, settings: Settings, id: ProducerId) -> Self {
        Self {
            shared,
            settings,
            id,
            routes: HashMap::new(),
            active: VecDeque::new(),
            links: HashMap::new(),
            reconnecting: JoinSet::new(),
            refreshing: JoinSet::new(),
            refreshed: Instant::now(),
            outage: None,
            backoff: Backoff::default(),
        }
    }

    /// Runs until the producer is closed and every record has its outcome.
    pub async fn run(mut self) {
        let mut timer = std::pin::pin!(sleep(Duration::ZERO));
        loop {
            let now = Instant::now();
            self.close_links(now);
            let (is_closed, linger_ends) = self.collect(now);
            if is_closed && self.active.is_empty() {
                return;
            }
            while self.dispatch(now) {}
            self.refresh(now);

            let wake_at =
                self.wake_at(now).into_iter().chain(linger_ends).fold(now + IDLE_LINK, Instant::min);
            // Waking early costs less than moving the timer for every batch.
            if timer.is_elapsed() || wake_at < timer.deadline() {
                timer.set(sleep_until(wake_at));
            }
            let shared = self.shared.clone();
            tokio::select! {
                biased;
                () = poll_fn(|context| self.poll_news(context)) => {}
                () = shared.work.notified() => {}
                () = &mut timer => {}
            }
        }
    }

    /// Gives the buffer the outcomes that are final, and takes the batches that are due. Returns whether
    /// the producer is closed, and when an open batch has next lingered enough.
    fn collect(&mut self, now: Instant) -> (bool, Option<Instant>) {
        let Self { shared, settings, id, routes, active, outage, .. } = self;
        let mut buffer = shared.buffer.lock();
        let sealed =
            std::mem::take(&mut buffer.sealed).into_iter().map(|(slot, filled)| (slot, Some(filled)));
        for (slot, filled) in
            sealed.chain(std::mem::take(&mut buffer.opened).into_iter().map(|slot| (slot, None)))
        {
            let route = routes.entry(slot).or_insert_with(|| Route {
                topic: buffer.name(slot),
                queue: Queue::new(*settings, *id),
                leader: -1,
                link: 0,
                is_active: false,
            });
            filled.into_iter().for_each(|filled| route.queue.push(filled));
            if !std::mem::replace(&mut route.is_active, true) {
                active.push_back(slot);
            }
        }

        let (totals, mut linger_ends) = (buffer.totals, None);
        active.retain(|&slot| {
            let route = routes.get_mut(&slot).expect("an active partition has a route");
            route
                .queue
                .advance(now, outage.as_ref(), &mut |ticket, outcome| buffer.settle(slot, ticket, outcome));
            let partition = buffer.partition(slot);
            (route.leader, partition.is_failing) = (partition.leader, route.queue.is_failing());
            // While earlier batches are under way, the open one grows.
            if route.queue.is_empty() {
                let lingered = partition
                    .open
                    .take_if(|open| settings.linger.is_zero() || open.ticket.opened + settings.linger <= now);
                lingered.into_iter().for_each(|filled| route.queue.push(filled));
                let ends = partition.open.as_ref().map(|open| open.ticket.opened + settings.linger);
                linger_ends = linger_ends.into_iter().chain(ends).min();
            }
            route.is_active = !route.queue.is_empty() || partition.open.is_some();
            route.is_active
        });
        if buffer.totals != totals {
            shared.room.notify_waiters();
        }
        (buffer.is_closed, linger_ends)
    }

    /// Sends a request on each link that has room and something to send. Returns whether there was one.
    fn dispatch(&mut self, now: Instant) -> bool {
        let (mut drafts, mut served) = (HashMap::<u64, Draft>::new(), Vec::new());
        // Thousands of partitions may be waiting, and they share a few leaders.
        let (mut nearest, mut is_stranded) = (HashMap::new(), false);
        self.active.retain(|&slot| {
            let route = self.routes.get_mut(&slot).expect("an active partition has a route");
            let Some((place, size)) = route.queue.sendable(now) else { return true };
            let nearest =
                nearest.entry(route.leader).or_insert_with(|| self.shared.cluster.nearest(route.leader));
            let Some(connection) = nearest else {
                is_stranded = true;
                return true;
            };
            // To change links, the partition first lets its batches in flight land.
            if connection.id != route.link && route.queue.has_in_flight() {
                return true;
            }
            route.link = connection.id;
            let link = self.links.entry(connection.id).or_insert_with(|| Link::open(connection.clone(), now));
            let draft = drafts.entry(route.link).or_default();
            if !link.has_room() || (draft.bytes > 0 && draft.bytes + size > REQUEST_BYTES) {
                return true;
            }
            let (topic, raw) = (route.topic.to_string(), route.queue.send(place));
            draft.bytes += topic.len() + raw.len();
            draft.batches.push(v1::Batch {
                topic,
                partition: slot.partition as i32,
                raw,
                ..v1::Batch::default()
            });
            draft.slots.push(slot);
            served.push(slot);
            false
        });
        self.active.extend(&served);

        let acks = if self.settings.acks == Acks::All { v1::Acks::All } else { v1::Acks::Leader }.into();
        let timeout_ms = self.request_timeout().as_millis() as u32;
        for (id, Draft { batches, slots, .. }) in drafts.into_iter().filter(|(_, draft)| draft.bytes > 0) {
            let link = self.links.get_mut(&id).expect("a draft has its link");
            link.send(ProduceBatchesRequest { batches, acks, timeout_ms }, slots, now);
        }
        if is_stranded {
            self.reconnect();
        }
        !served.is_empty()
    }

    fn request_timeout(&self) -> Duration {
        REQUEST_TIMEOUT.min(self.settings.delivery_timeout)
    }

    /// A proxy may go on answering pings for a node that is silent.
    fn patience(&self) -> Duration {
        self.request_timeout() + self.shared.cluster.settings.silence
    }

    fn wake_at(&self, now: Instant) -> Option<Instant> {
        let queues = self.active.iter().filter_map(|slot| self.routes[slot].queue.wake_at(now));
        queues.chain(self.links.values().filter_map(|link| link.deadline(self.patience()))).min()
    }

    fn reconnect(&mut self) {
        if self.reconnecting.is_empty() {
            let (cluster, pause) = (self.shared.cluster.clone(), self.backoff.next());
            self.reconnecting.spawn(async move {
                sleep(pause).await;
                cluster.any().await.map(drop)
            });
        }
    }

    fn refresh(&mut self, now: Instant) {
        if !self.active.is_empty() && self.refreshing.is_empty() && now >= self.refreshed + REFRESH_EVERY {
            self.refreshed = now;
            let (cluster, topics) = (self.shared.cluster.clone(), self.shared.buffer.lock().topic_names());
            self.refreshing
                .spawn(async move { cluster.locate(LocateRequest { topics, ..<_>::default() }).await });
        }
    }

    /// Takes in all answers that have arrived. Ready if there was any.
    fn poll_news(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let (mut answers, mut broken, mut has_news) = (Vec::new(), Vec::new(), false);
        for (&id, link) in &mut self.links {
            while let Poll::Ready(answer) = link.poll_answer(context) {
                has_news = true;
                match answer {
                    Ok(results) => {
                        answers.extend(results.into_iter().map(|(slot, result)| (id, slot, result)))
                    }
                    Err(error) => {
                        broken.push((id, error));
                        break;
                    }
                }
            }
        }
        let now = Instant::now();
        answers.into_iter().for_each(|(link, slot, result)| self.answer(link, slot, result, now));
        broken.into_iter().for_each(|(link, error)| self.break_link(link, error, now));

        if let Poll::Ready(Some(Ok(reconnected))) = self.reconnecting.poll_join_next(context) {
            self.outage = reconnected.err();
            has_news = true;
        }
        if let Poll::Ready(Some(Ok(Ok(located)))) = self.refreshing.poll_join_next(context) {
            let mut buffer = self.shared.buffer.lock();
            located.topics.iter().filter(|topic| topic.error.is_none()).for_each(|topic| buffer.learn(topic));
        }
        if has_news { Poll::Ready(()) } else { Poll::Pending }
    }

    fn answer(&mut self, link: u64, slot: Slot, result: BatchResult, now: Instant) {
        let answer = result.error.map_or(Ok(result.base_offset), |error| Err(Error::from(error)));
        match (result.leader, &answer) {
            (Some(leader), _) => {
                self.shared.buffer.lock().partition(slot).leader = leader.id;
                self.shared.cluster.learn(&[leader]);
            }
            // A node that knows of no leader may be the one that is cut off.
            (None, Err(error)) => self.shared.cluster.failed(&self.links[&link].connection, error),
            (None, Ok(_)) => {}
        }
        if answer.is_ok() {
            self.backoff.reset();
            self.outage = None;
        }
        self.routes.get_mut(&slot).expect("a batch in flight has a route").queue.answer(answer, now);
    }

    fn break_link(&mut self, id: u64, error: Error, now: Instant) {
        let Some(link) = self.links.remove(&id) else { return };
        self.shared.cluster.failed(&link.connection, &error);
        // Whatever ended the stream, the node may have started on any of these.
        let error = error.unknown_outcome(true);
        for slot in link.into_unanswered() {
            self.routes
                .get_mut(&slot)
                .expect("a batch in flight has a route")
                .queue
                .answer(Err(error.clone()), now);
        }
    }

    fn close_links(&mut self, now: Instant) {
        self.links.retain(|&id, link| {
            !link.is_idle() || (now < link.since + IDLE_LINK && self.shared.cluster.is_live(id))
        });
        let is_silent = |link: &&Link| link.deadline(self.patience()).is_some_and(|deadline| deadline <= now);
        let silent: Vec<_> =
            self.links.values().filter(is_silent).map(|link| link.connection.clone()).collect();
        for connection in silent {
            self.break_link(connection.id, Error::unanswered(&connection.address), now);
        }
    }
}

/// If the runtime shuts down under the task, nobody must be left waiting.
impl Drop for Sender {
    fn drop(&mut self) {
        self.shared.close();
        let (mut buffer, error) = (self.shared.buffer.lock(), Error::closed("producer's runtime"));
        for (&slot, route) in &mut self.routes {
            route.queue.abandon(&error, &mut |ticket, outcome| buffer.settle(slot, ticket, outcome));
        }
        for (slot, filled) in std::mem::take(&mut buffer.sealed) {
            buffer.settle(slot, filled.ticket, Err(error.clone()));
        }
    }
}
