//! Connections to a cluster's nodes, and the choice among them.
//!
//! Any node serves any call, so a connection to the right node is only ever a shortcut. Each connection
//! starts by asking who is there: behind a proxy or a port forward, the address that a node advertises may
//! lead nowhere, or to another cluster.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use loglane_proto::v1::admin_service_client::AdminServiceClient;
use loglane_proto::v1::{LocateRequest, LocateResponse, Node, TopicLeaders};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::task::AbortOnDropHandle;
use tonic::transport::Endpoint;
use tonic::{Response, Status};

use crate::backoff::Backoff;
use crate::channel::{Channel, Identity, Login};
use crate::error::cause;
use crate::tls::Connector;
use crate::{Error, ErrorKind, Result};

/// The head start that each address has over the next, and that a shortcut has over the long way.
const HEAD_START: Duration = Duration::from_millis(200);
/// How long after one attempt at a node's own address the next may start.
const REDIAL_AFTER: Duration = Duration::from_secs(2);
const STREAM_WINDOW: u32 = 8 << 20;
const CONNECTION_WINDOW: u32 = 64 << 20;
const FRAME_BYTES: u32 = 1 << 20;
/// A batch can be as large as the largest request that a Kafka producer may send.
pub(crate) const MAX_RESPONSE_BYTES: usize = 128 << 20;

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub client_id: String,
    pub timeout: Duration,
    pub silence: Duration,
    pub is_direct: bool,
    pub tls: Option<Connector>,
    pub login: Option<Login>,
}

#[derive(Debug)]
pub(crate) struct Cluster {
    pub settings: Settings,
    servers: Vec<String>,
    state: Mutex<State>,
    /// Held while looking for any node at all.
    searching: tokio::sync::Mutex<()>,
    /// Told when an attempt at a shortcut ends.
    dialled: Arc<Notify>,
}

#[derive(Debug, Default)]
struct State {
    /// That of the first node to answer.
    cluster_id: Option<String>,
    /// The oldest first.
    live: Vec<Connection>,
    nodes: HashMap<i32, Shortcut>,
    /// The node on which a call last failed.
    suspect: Option<i32>,
    connections_made: u64,
}

#[derive(Debug, Default)]
struct Shortcut {
    address: String,
    /// The last attempt, and when it began.
    attempt: Option<(Instant, AbortOnDropHandle<()>)>,
}

#[derive(Clone, Debug)]
pub(crate) struct Connection {
    pub id: u64,
    pub address: Arc<str>,
    pub channel: Channel,
    node: i32,
}

impl Cluster {
    pub fn new(servers: Vec<String>, settings: Settings) -> Self {
        Self {
            settings,
            servers,
            state: Mutex::default(),
            searching: <_>::default(),
            dialled: <_>::default(),
        }
    }

    pub async fn connect(&self, patience: Duration) -> Result<()> {
        let (began, mut backoff) = (Instant::now(), Backoff::default());
        loop {
            match self.any().await {
                Err(error) if error.is_retriable() && began.elapsed() < patience => {
                    sleep(backoff.next()).await
                }
                other => return other.map(drop),
            }
        }
    }

    /// A connection to whichever node answers.
    pub async fn any(&self) -> Result<Connection> {
        let live = || self.state.lock().live.first().cloned();
        if let Some(connection) = live() {
            return Ok(connection);
        }
        let _searching = self.searching.lock().await;
        match live() {
            Some(connection) => Ok(connection),
            None => self.search().await,
        }
    }

    /// Dials one address after another, each once the one before has failed or had its head start.
    async fn search(&self) -> Result<Connection> {
        let addresses = self.state.lock().candidates(&self.servers);
        let (mut addresses, mut attempts, mut failure) = (addresses.iter(), FuturesUnordered::new(), None);
        loop {
            attempts.extend(addresses.next().map(|address| async move {
                let (channel, answer) = dial(address, &self.settings).await?;
                self.admit(address, channel, &answer)
            }));
            match timeout(HEAD_START, attempts.next()).await {
                Ok(Some(Ok(connection))) => return Ok(connection),
                Ok(Some(Err(error))) => failure = failure.or(Some(error)),
                Ok(None) => return Err(failure.expect("there is at least one server")),
                Err(_) => {}
            }
        }
    }

    fn admit(&self, address: &str, channel: Channel, answer: &LocateResponse) -> Result<Connection> {
        let mut state = self.state.lock();
        if *state.cluster_id.get_or_insert_with(|| answer.cluster_id.clone()) != answer.cluster_id {
            return Err(Error::new(ErrorKind::Connection, format!("{address} belongs to another cluster")));
        }
        state.connections_made += 1;
        let connection =
            Connection { id: state.connections_made, address: address.into(), channel, node: answer.node_id };
        state.live.retain(|older| older.address != connection.address);
        state.live.push(connection.clone());
        drop(state);
        self.learn(&answer.nodes);
        Ok(connection)
    }

    pub fn learn(&self, nodes: &[Node]) {
        let mut state = self.state.lock();
        for node in nodes.iter().filter(|node| self.settings.is_direct && !node.grpc_address.is_empty()) {
            state.nodes.entry(node.id).or_default().address.clone_from(&node.grpc_address);
        }
    }

    /// The connection to `node` if there is one, or else to any other. It never waits, but dials the node
    /// for next time.
    pub fn nearest(self: &Arc<Self>, node: i32) -> Option<Connection> {
        let mut state = self.state.lock();
        if let Some(connection) = state.live.iter().find(|connection| connection.node == node) {
            return Some(connection.clone());
        }
        let is_due = |(began, task): &(Instant, AbortOnDropHandle<()>)| {
            task.is_finished() && began.elapsed() > REDIAL_AFTER
        };
        if let Some(shortcut) = state.nodes.get_mut(&node)
            && shortcut.attempt.as_ref().is_none_or(is_due)
        {
            let (cluster, address, settings) =
                (Arc::downgrade(self), shortcut.address.clone(), self.settings.clone());
            let dialled = self.dialled.clone();
            let attempt = tokio::spawn(async move {
                let reached = dial(&address, &settings).await;
                let Some(cluster) = cluster.upgrade() else { return };
                if let Err(error) =
                    reached.and_then(|(channel, answer)| cluster.admit(&address, channel, &answer))
                {
                    tracing::debug!(node, %error, "reaching the node through another");
                }
                dialled.notify_waiters();
            });
            shortcut.attempt = Some((Instant::now(), AbortOnDropHandle::new(attempt)));
        }
        state.live.first().cloned()
    }

    /// For a stream that is to last: waits a moment for the connection to `node`.
    pub async fn toward(self: &Arc<Self>, node: i32) -> Result<Connection> {
        let dialled = self.dialled.notified();
        if self.nearest(node).is_none_or(|connection| connection.node != node) && self.is_dialling(node) {
            timeout(HEAD_START, dialled).await.ok();
        }
        match self.nearest(node) {
            Some(connection) => Ok(connection),
            None => self.any().await,
        }
    }

    pub fn is_live(&self, connection: u64) -> bool {
        self.state.lock().live.iter().any(|live| live.id == connection)
    }

    fn is_dialling(&self, node: i32) -> bool {
        let state = self.state.lock();
        let attempt = state.nodes.get(&node).and_then(|shortcut| shortcut.attempt.as_ref());
        attempt.is_some_and(|(began, task)| !task.is_finished() && began.elapsed() < HEAD_START)
    }

    /// Takes note of a failure on a connection, so that the next attempt goes elsewhere if that may help.
    pub fn failed(&self, connection: &Connection, error: &Error) {
        use loglane_proto::v1::ErrorReason::{
            CoordinatorNotAvailable, NotCoordinator, NotLeader, TimedOut, Unavailable,
        };
        tracing::debug!(address = &*connection.address, %error, "a call failed");
        // A node that answers so may be cut off from the others. Searching again also gives a proxy a new choice.
        if let ErrorKind::Connection
        | ErrorKind::Cluster(
            Unavailable | TimedOut | NotLeader | NotCoordinator | CoordinatorNotAvailable,
        ) = error.kind()
        {
            let mut state = self.state.lock();
            state.live.retain(|live| live.id != connection.id);
            state.suspect = Some(connection.node);
        }
    }

    /// Makes a call until it succeeds, fails for good, or the timeout is over.
    pub async fn call<T, F>(&self, mut attempt: impl FnMut(Channel) -> F) -> Result<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let deadline = Instant::now() + self.settings.timeout;
        let (mut backoff, mut is_unknown) = (Backoff::default(), false);
        loop {
            let error = match timeout_at(deadline, self.any()).await {
                Ok(Ok(connection)) => {
                    let error = match timeout_at(deadline, attempt(connection.channel.clone())).await {
                        Ok(Ok(response)) => return Ok(response.into_inner()),
                        Ok(Err(status)) => Error::from_status(&connection.address, &status),
                        Err(_) => Error::unanswered(&connection.address),
                    };
                    self.failed(&connection, &error);
                    is_unknown |= error.is_outcome_unknown();
                    error
                }
                Ok(Err(error)) => error,
                Err(_) => Error::unanswered(&self.servers.join(", ")),
            };
            let retry_at = Instant::now() + backoff.next();
            if !error.is_retriable() || retry_at >= deadline {
                return Err(error.unknown_outcome(is_unknown));
            }
            tokio::time::sleep_until(retry_at).await;
        }
    }

    pub async fn locate(&self, request: LocateRequest) -> Result<LocateResponse> {
        let located = self.call(|channel| {
            let request = request.clone();
            async move { admin_service(channel).locate(request).await }
        });
        let answer = located.await.map_err(|error| error.unknown_outcome(false))?;
        self.learn(&answer.nodes);
        Ok(answer)
    }

    /// Creates the topic if it is missing and the cluster allows that.
    pub async fn locate_or_create(&self, topic: &str) -> Result<TopicLeaders> {
        let located = self.call(|channel| async move {
            let request = LocateRequest { topics: vec![topic.into()], auto_create: true, groups: Vec::new() };
            let mut answer = admin_service(channel).locate(request).await?.into_inner();
            self.learn(&answer.nodes);
            let mut topic =
                answer.topics.pop().ok_or_else(|| Status::internal("the answer lacks the topic"))?;
            topic.error.take().map_or(Ok(Response::new(topic)), |error| Err(error.into()))
        });
        located.await.map_err(|error| error.unknown_outcome(false))
    }
}

impl State {
    /// The given servers and then the known nodes, but the suspect last.
    fn candidates(&self, servers: &[String]) -> Vec<String> {
        let known =
            self.nodes.values().map(|node| &node.address).filter(|address| !servers.contains(address));
        let mut addresses: Vec<_> = servers.iter().chain(known).cloned().collect();
        fastrand::shuffle(&mut addresses);
        let suspect = self.suspect.and_then(|node| self.nodes.get(&node)).map(|node| &node.address);
        addresses.sort_by_key(|address| (Some(address) == suspect, !servers.contains(address)));
        addresses
    }
}

pub(crate) fn admin_service(channel: Channel) -> AdminServiceClient<Channel> {
    AdminServiceClient::new(channel).max_decoding_message_size(MAX_RESPONSE_BYTES)
}

async fn dial(address: &str, settings: &Settings) -> Result<(Channel, LocateResponse)> {
    let silence = settings.silence;
    let unreachable = |error: tonic::transport::Error| {
        Error::new(ErrorKind::Connection, format!("cannot connect to {address}: {}", cause(&error)))
    };
    let endpoint = Endpoint::from_shared(format!("http://{address}"))
        .map_err(unreachable)?
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(FRAME_BYTES)
        .http2_keep_alive_interval(silence / 4)
        .keep_alive_timeout(silence - silence / 4);
    let greeting = async {
        let channel = match settings.tls.clone() {
            // Told of `https` in any other way, tonic would want to do the TLS itself.
            Some(connector) => {
                let origin = Endpoint::from_shared(format!("https://{address}")).map_err(unreachable)?;
                endpoint.origin(origin.uri().clone()).connect_with_connector(connector).await
            }
            None => endpoint.connect().await,
        };
        let channel = Channel::new(channel.map_err(unreachable)?, Identity::new(settings));
        match admin_service(channel.clone()).locate(LocateRequest::default()).await {
            Ok(answer) => Ok((channel, answer.into_inner())),
            Err(status) => Err(Error::from_status(address, &status)),
        }
    };
    let greeted = timeout(silence, greeting).await.unwrap_or_else(|_| Err(Error::unanswered(address)));
    greeted.map_err(|error| error.unknown_outcome(false))
}
