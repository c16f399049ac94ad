//! What a handler knows besides its request.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use kafka_protocol::protocol::StrBytes;
use loglane_broker::produce::ProduceSession;
use loglane_broker::{Broker, Error};
use loglane_guard::Caller;
use loglane_io::Sender;
use loglane_state::Topic;
use loglane_state::access::{Flow, Operation, Resource};
use loglane_state::metadata::Node;
use loglane_turns::{ALLOWANCE_BYTES, Budget, Charge, Commons, Meter};
use tokio::sync::{Mutex, MutexGuard, Notify};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::body::{Body, Envelope};
use crate::fetch_session::Sessions;
use crate::listener::Listener;

/// The least room that an answer is given, so that consumers get on at any load.
const LEAST_ROOM_BYTES: usize = 1 << 20;

/// What all connections of a listener share.
pub(crate) struct Shared {
    pub broker: Arc<Broker>,
    pub sender: Sender,
    pub commons: Arc<Commons>,
    pub budget: &'static Budget,
    pub fetch_sessions: Sessions,
}

impl Shared {
    pub fn new(broker: Arc<Broker>, commons: Arc<Commons>, sender: Sender) -> Self {
        Self {
            budget: commons.budget,
            commons,
            fetch_sessions: Sessions::new(broker.settings()),
            sender,
            broker,
        }
    }
}

/// What all requests of a connection share.
pub(crate) struct Session {
    pub caller: Caller,
    listener: Arc<Listener>,
    pub stop: CancellationToken,
    /// The serial of the newest request that has called [`Context::ordered`].
    ordered: AtomicU64,
    /// How many requests have had their answers sent.
    answered: AtomicU64,
    answer_sent: Notify,
    /// Never contended: a Produce holds it only until it is ordered, and no other starts before that.
    produce: Mutex<ProduceSession>,
    opened: Instant,
    /// Until this many milliseconds after that, no request is read. 0 unless a quota has been passed.
    muted_ms: AtomicU64,
}

impl Session {
    pub fn new(caller: Caller, listener: Arc<Listener>, stop: CancellationToken) -> Self {
        Self {
            caller,
            listener,
            stop,
            ordered: AtomicU64::new(0),
            answered: AtomicU64::new(0),
            answer_sent: Notify::new(),
            produce: Mutex::default(),
            opened: Instant::now(),
            muted_ms: AtomicU64::new(0),
        }
    }

    /// The end of a mute, if that is still to come.
    pub fn muted_until(&self) -> Option<Instant> {
        let muted_ms = Some(self.muted_ms.load(Relaxed)).filter(|ms| *ms > 0)?;
        Some(self.opened + Duration::from_millis(muted_ms)).filter(|end| *end > Instant::now())
    }

    pub fn is_ordered(&self, serial: u64) -> bool {
        self.ordered.load(Relaxed) >= serial
    }

    pub fn set_answered(&self, count: u64) {
        self.answered.store(count, Relaxed);
        self.answer_sent.notify_waiters();
    }

    /// Waits until every answer before that to `serial` has been sent. Only the connection's own task calls
    /// this and `set_answered`, so no notice falls between the check and the wait.
    async fn await_turn(&self, serial: u64) {
        while self.answered.load(Relaxed) + 1 < serial {
            self.answer_sent.notified().await;
        }
    }
}

/// One request's place on its node and its connection.
#[derive(Clone, Copy)]
pub(crate) struct Origin<'a> {
    pub shared: &'a Shared,
    pub session: &'a Session,
    /// Counts the connection's requests from 1.
    pub serial: u64,
}

/// A handler's first argument.
#[derive(Clone)]
pub(crate) struct Context<'a> {
    pub broker: &'a Arc<Broker>,
    pub shared: &'a Shared,
    pub caller: &'a Caller,
    pub version: i16,
    origin: Origin<'a>,
    envelope: Envelope,
    client_id: Option<StrBytes>,
}

impl<'a> Context<'a> {
    pub fn new(origin: Origin<'a>, envelope: Envelope, client_id: Option<StrBytes>) -> Self {
        let shared = origin.shared;
        Self {
            broker: &shared.broker,
            shared,
            caller: &origin.session.caller,
            version: envelope.version,
            origin,
            envelope,
            client_id,
        }
    }

    pub fn client_id(&self) -> &str {
        self.client_id.as_deref().unwrap_or_default()
    }

    /// The client id is a slice of the frame, and would keep all of it in memory.
    pub fn forget_client_id(&mut self) {
        self.client_id = None;
    }

    pub fn listener(&self) -> &Listener {
        &self.origin.session.listener
    }

    /// With the address at which this client's listener is found there.
    pub fn reachable(&self, node: Node) -> Node {
        node.at(&self.listener().name)
    }

    /// The topic, if the client may do this to it. One that may not does not learn whether it exists.
    pub fn topic(&self, operation: Operation, name: &str) -> Result<Arc<Topic>, Error> {
        self.caller.check(operation, Resource::Topic(name))?;
        self.broker.topic(name).ok_or(Error::UnknownPartition)
    }

    pub fn meter(&self, flow: Flow) -> Meter<'_> {
        let (commons, broker) = (&*self.shared.commons, &**self.broker);
        Meter { commons, broker, flow, user: &self.caller.user, client_id: self.client_id() }
    }

    /// Reads no request of this connection for as long as it has to `wait`, whether or not its client heeds the
    /// `throttle_time_ms` that this gives.
    pub fn throttle(&self, wait: Duration) -> i32 {
        if !wait.is_zero() {
            let session = self.origin.session;
            session.muted_ms.fetch_max((session.opened.elapsed() + wait).as_millis() as u64, Relaxed);
        }
        wait.as_millis() as i32
    }

    /// Cancelled when the node shuts down. A request that waits by choice answers then.
    pub fn stop(&self) -> &'a CancellationToken {
        &self.origin.session.stop
    }

    /// Says that this write has its place in the log, so that the connection's next write may start.
    pub fn ordered(&self) {
        self.origin.session.ordered.fetch_max(self.origin.serial, Relaxed);
    }

    pub async fn produce_session(&self) -> MutexGuard<'a, ProduceSession> {
        self.origin.session.produce.lock().await
    }

    /// Starts an answer that is encoded by hand, with room for `capacity` bytes of fields.
    pub fn body(&self, capacity: usize) -> Body {
        Body::new(self.envelope, capacity)
    }

    /// Sets memory aside for an answer that may be much larger than its request. Grants shrink as the
    /// pool fills, so that it takes many clients to fill it.
    ///
    /// A request asks only once the answers before its own have left, so a client that does not read holds
    /// one grant and no place in the queue, however many requests it has sent.
    pub async fn room(&self, wanted_bytes: usize) -> Charge<'a> {
        self.origin.session.await_turn(self.origin.serial).await;
        let share = |free: usize| wanted_bytes.min((free / 4).max(LEAST_ROOM_BYTES));
        self.shared.budget.answers.take_share(share).await
    }

    /// [`Self::room`], unless the answer is so small that it needs none.
    pub async fn room_if_large(&self, bytes: usize) -> Option<Charge<'a>> {
        if bytes > ALLOWANCE_BYTES { Some(self.room(bytes).await) } else { None }
    }
}
