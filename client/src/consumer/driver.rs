//! The task that keeps a consumer's stream open, and opens another when it breaks.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use loglane_proto::v1::consume_request::Request;
use loglane_proto::v1::consume_response::Response;
use loglane_proto::v1::consumer_service_client::ConsumerServiceClient;
use loglane_proto::v1::{ConsumeRequest, Heartbeat};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_stream::wrappers::ReceiverStream;

use super::state::State;
use super::{Assignor, Shared, assignor};
use crate::backoff::Backoff;
use crate::cluster::{Cluster, Connection, MAX_RESPONSE_BYTES};
use crate::{Error, Result};

/// How finely the consumer's timeouts are kept.
const TICK: Duration = Duration::from_millis(200);
/// Progress is reported no more often than this.
const ACK_EVERY: Duration = Duration::from_millis(4);
/// Stands in for the keepalive interval until the cluster has named it.
const FIRST_ANSWER: Duration = Duration::from_secs(10);
/// A node that leaves this many requests unread has stopped working.
const MAX_UNSENT: usize = 4096;

pub(super) struct Driver {
    pub cluster: Arc<Cluster>,
    pub shared: Arc<Shared>,
    pub assignor: Option<Arc<dyn Assignor>>,
}

impl Driver {
    /// Runs until the consumer has left, or has failed for good.
    pub async fn run(self) {
        let clock = async {
            while !self.shared.with(|state| state.has_ended()) {
                sleep(TICK).await;
                self.shared.with(|state| state.tick(Instant::now()));
            }
        };
        tokio::select! {
            () = clock => {}
            () = self.stay_connected() => {}
        }
    }

    async fn stay_connected(&self) {
        let mut backoff = Backoff::default();
        while !self.shared.with(|state| state.has_ended()) {
            if !self.shared.with(|state| state.may_connect()) {
                self.shared.work.notified().await;
                continue;
            }
            let ended = match self.connect().await {
                Ok(connection) => {
                    let ended = self.stream(&connection, &mut backoff).await;
                    ended.inspect_err(|error| self.cluster.failed(&connection, error))
                }
                Err(error) => Err(error),
            };
            let has_failed = ended.is_err();
            self.shared.with(|state| state.closed(ended.err(), Instant::now()));
            if has_failed {
                sleep(backoff.next()).await;
            }
        }
    }

    async fn connect(&self) -> Result<Connection> {
        let (question, partition) = self.shared.with(|state| state.whereabouts());
        // Finds a connection first, so that an outage is noted at once and not after the call's timeout.
        self.cluster.any().await?;
        let located = self.cluster.locate(question).await?;
        let leader = || located.topics.first()?.leaders.get(partition);
        self.cluster.toward(located.coordinators.first().or_else(leader).copied().unwrap_or(-1)).await
    }

    /// Runs one stream. It ends without an error if the consumer has left or wants another.
    async fn stream(&self, connection: &Connection, backoff: &mut Backoff) -> Result<()> {
        let silent = || Error::unanswered(&connection.address);
        let (requests, outgoing) = mpsc::channel(MAX_UNSENT);
        let send =
            |request| requests.try_send(ConsumeRequest { request: Some(request) }).map_err(|_| silent());
        send(Request::Start(self.shared.with(State::open)))?;
        // A stream that is closed says why in its responses.
        let send =
            |request| send(request).or_else(|error| if requests.is_closed() { Ok(()) } else { Err(error) });
        let mut service = ConsumerServiceClient::new(connection.channel.clone())
            .max_decoding_message_size(MAX_RESPONSE_BYTES);
        let opened = stream::once(service.consume(ReceiverStream::new(outgoing)));
        let mut responses = pin!(opened.map_ok(tonic::Response::into_inner).try_flatten());

        let began = Instant::now();
        let (mut keepalive, mut has_started) = (FIRST_ANSWER, false);
        let (mut heard, mut beat_at, mut ack_at) = (began, began + FIRST_ANSWER, began);
        let mut timer = pin!(sleep_until(beat_at));
        loop {
            tokio::select! {
                biased;
                () = self.shared.work.notified() => {}
                response = responses.next() => {
                    heard = Instant::now();
                    let response = response.transpose().map_err(|status| Error::from_status(&connection.address, &status))?;
                    let Some(response) = response else {
                        return if self.shared.with(State::left) { Ok(()) } else { Err(silent()) };
                    };
                    match (response.response, &self.assignor) {
                        (Some(Response::PlanRequest(request)), Some(assignor)) => {
                            send(Request::Plan(assignor::plan(assignor.as_ref(), request)))?;
                        }
                        (Some(response), _) => {
                            if let Response::Started(started) = &response {
                                keepalive = Duration::from_millis(started.keepalive_interval_ms.into()).max(TICK);
                                (has_started, beat_at) = (true, heard);
                            }
                            self.shared.with(|state| state.receive(response, heard));
                        }
                        // From a newer server.
                        (None, _) => {}
                    }
                }
                () = &mut timer => {}
            }

            let (now, silent_at) = (Instant::now(), heard + keepalive + self.cluster.settings.silence);
            if now >= silent_at {
                return Err(silent());
            }
            let mut wake_at = silent_at;
            if has_started {
                if now >= ack_at || self.shared.with(|state| state.has_urgent_requests()) {
                    let (due, wants_new_stream) = self.shared.with(State::requests);
                    if !due.is_empty() {
                        ack_at = now + ACK_EVERY;
                    }
                    due.into_iter().try_for_each(send)?;
                    if wants_new_stream {
                        return Ok(());
                    }
                } else {
                    wake_at = ack_at;
                }
                if now >= beat_at {
                    send(Request::Heartbeat(Heartbeat {}))?;
                    beat_at = now + keepalive;
                }
                wake_at = wake_at.min(beat_at);
                // A stream that fails as soon as it has started is no reason to hurry.
                if now > began + TICK {
                    backoff.reset();
                }
            }
            if timer.is_elapsed() || wake_at < timer.deadline() {
                timer.as_mut().reset(wake_at);
            }
        }
    }
}

/// Whether the runtime has shut down or an assignor has panicked, nobody must be left waiting.
impl Drop for Driver {
    fn drop(&mut self) {
        self.shared.with(|state| state.end(Err(Error::closed("consumer's background task"))));
    }
}
