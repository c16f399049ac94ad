//! One HTTP/2 connection, and the way of each of its calls to a service.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::header::{AUTHORIZATION, HeaderValue};
use hyper::rt::Executor;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioIo, TokioTimer};
use loglane_guard::{Caller, LoginError, Transport, Visitor};
use loglane_proto::MAX_REQUEST_BYTES;
use loglane_proto::v1::{Error, ErrorReason};
use loglane_telemetry::Serving;
use loglane_turns::{Commons, LINGER};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::Service;
use tonic::service::Routes;
use tracing::{Instrument, Span};

use crate::error::from_login;
use crate::intake::{Arrival, Intake, Source};
use crate::outflow::{Outflow, Traffic};
use crate::quota::Account;
use crate::{Shared, observe};

const MAX_STREAMS: u32 = 256;
/// What a client may send ahead. Windows shrink as their pool fills, so that it takes many clients to fill it.
const LEAST_WINDOW_BYTES: usize = 128 << 10;
const MOST_WINDOW_BYTES: usize = 4 << 20;
/// With HTTP/2's default of 16 KiB, every batch would take several frames.
const FRAME_BYTES: u32 = 128 << 10;
const PING_INTERVAL: Duration = Duration::from_secs(30);
/// How long a client may sit on answers when there is no memory for others'.
const STALL: Duration = Duration::from_secs(2);
/// The only service that needs no login.
const HEALTH: &str = "/grpc.health.v1.Health/";
/// A health check needs no login, so it must take none of the memory that requests share.
const MAX_PROBE_BYTES: usize = 1 << 10;
/// Their answers are small, so they go on however full the pool of answers is.
const FRUGAL_SERVICES: [&str; 2] = ["/loglane.v1.ProducerService/", HEALTH];
/// How the paths of the calls that bring records begin.
const PRODUCE_CALLS: &str = "/loglane.v1.ProducerService/Produce";

/// What all connections share.
pub(crate) struct Door {
    pub shared: Arc<Shared>,
    pub routes: Routes,
    pub calls: Arc<Semaphore>,
    /// The same for health checks, which strangers can make.
    pub probes: Arc<Semaphore>,
}

pub(crate) async fn serve(door: Arc<Door>, socket: TcpStream, peer: SocketAddr) {
    let Shared { commons, stop, .. } = &*door.shared;
    let arrival = commons.guard.receive(socket, peer, Transport::TlsHttp2, commons.guard.needs_login());
    let Some((socket, visitor)) = stop.run_until_cancelled(arrival).await.flatten() else { return };
    let visitor = Arc::new(visitor);
    let windows = &commons.budget.windows;
    let window = windows.force((windows.free() / 16).clamp(LEAST_WINDOW_BYTES, MOST_WINDOW_BYTES));
    let traffic = Arc::new(Traffic::default());
    let service = service_fn(|request| door.clone().log_in(visitor.clone(), request, traffic.clone()));
    let connection = http2::Builder::new(InTurns(commons.clone()))
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_INTERVAL)
        .auto_date_header(false)
        .max_concurrent_streams(MAX_STREAMS)
        .max_frame_size(FRAME_BYTES)
        .initial_connection_window_size(window.bytes() as u32)
        // A stream that waits for memory leaves the others half.
        .initial_stream_window_size(window.bytes() as u32 / 2)
        .serve_connection(TokioIo::new(socket), service);
    let mut connection = pin!(connection);
    tokio::select! {
        biased;
        ended = &mut connection => return tracing::debug!(%peer, ?ended, "gRPC connection ended"),
        () = stop.cancelled() => {}
        () = visitor.overstayed() => {}
        verdict = door.watch(&traffic) => if verdict == Verdict::Stalled {
            return tracing::info!(%peer, "closing a gRPC connection: memory is short and the client does not read");
        },
    }
    connection.as_mut().graceful_shutdown();
    timeout(LINGER, connection).await.ok();
}

#[derive(PartialEq)]
enum Verdict {
    Idle,
    Stalled,
}

impl Door {
    /// Each call has its own login, since a proxy may put many clients on one connection.
    async fn log_in(
        self: Arc<Self>,
        visitor: Arc<Visitor>,
        mut request: Request<Incoming>,
        traffic: Arc<Traffic>,
    ) -> Result<Response<Body>, Infallible> {
        let authorization = request.headers_mut().remove(AUTHORIZATION);
        let caller = match request.uri().path().starts_with(HEALTH) {
            true => Ok(visitor.stranger()),
            false => visitor.by_header(authorization.as_ref().map(HeaderValue::as_bytes)).await,
        };
        match caller {
            Ok(caller) => drop(request.extensions_mut().insert(caller)),
            Err(error) => return Ok(from_login(error).into_http()),
        }
        self.call(request, traffic).await
    }

    pub async fn call(
        self: Arc<Self>,
        request: Request<impl Source>,
        traffic: Arc<Traffic>,
    ) -> Result<Response<Body>, Infallible> {
        let serving = self.shared.endpoints.begin(&request);
        let span = serving.as_ref().map_or_else(Span::none, Serving::span);
        let response = self.route(request, traffic).instrument(span).await?;
        if let Some(serving) = serving {
            observe::end(serving, response.headers());
        }
        Ok(response)
    }

    async fn route(
        self: Arc<Self>,
        request: Request<impl Source>,
        traffic: Arc<Traffic>,
    ) -> Result<Response<Body>, Infallible> {
        let Some(caller) = request.extensions().get::<Caller>().cloned() else {
            return Ok(from_login(LoginError::Missing).into_http());
        };
        let (places, limit) = match request.uri().path().starts_with(HEALTH) {
            true => (&self.probes, MAX_PROBE_BYTES),
            false => (&self.calls, MAX_REQUEST_BYTES),
        };
        let Ok(place) = places.clone().try_acquire_owned() else {
            let error =
                Error::new(ErrorReason::Overloaded, "the node has as many calls as its memory allows");
            return Ok(Status::from(error).into_http());
        };
        let budget = self.shared.commons.budget;
        let is_frugal = FRUGAL_SERVICES.iter().any(|service| request.uri().path().starts_with(service));
        let call = traffic.open(place);
        if !is_frugal && budget.answers.is_full() {
            budget.answers.take(0).await;
        }
        let arrival = Arrival::default();
        let produces = request.uri().path().starts_with(PRODUCE_CALLS);
        let account = produces.then(|| Account::new(self.shared.clone(), caller, request.headers()));
        let mut request = request.map(|body| Intake::new(body, budget, limit, arrival.clone(), account));
        request.extensions_mut().insert(arrival.clone());
        let response = self.routes.clone().call(request).await?;
        drop(arrival);
        Ok(response.map(|body| Body::new(Outflow::new(body, &budget.answers, call, is_frugal))))
    }

    /// Returns when the connection should end.
    async fn watch(&self, traffic: &Traffic) -> Verdict {
        let max_idle = self.shared.broker.settings().connections_max_idle;
        let (mut earlier, mut active) = (traffic.sample(), Instant::now());
        loop {
            sleep(STALL.min(max_idle)).await;
            let now = traffic.sample();
            if now.is_stalled_since(earlier) && self.shared.commons.budget.answers.is_full() {
                return Verdict::Stalled;
            }
            if !now.is_idle_since(earlier) {
                active = Instant::now();
            } else if active.elapsed() >= max_idle {
                return Verdict::Idle;
            }
            earlier = now;
        }
    }
}

/// Runs each call as a task of its own. hyper ends it when its stream or its connection ends.
#[derive(Clone)]
struct InTurns(Arc<Commons>);

impl<F: Future<Output = ()> + Send + 'static> Executor<F> for InTurns {
    fn execute(&self, call: F) {
        self.0.turns.spawn(call).detach();
    }
}
