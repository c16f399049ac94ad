//! The HTTP port: liveness, readiness, metrics and the console. It answers from the start, also while a cluster
//! is founded.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use axum::extract::State;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::serve::Listener;
use axum::{Extension, Router};
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use loglane_console::Console;
use loglane_grpc::Services;
use loglane_guard::{Caller, Guard, LoginError, Transport, Visitor};
use loglane_io::Backend;
use loglane_state::access::{Operation, Resource};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::metrics::{GuardFigures, Member, Snapshot};

/// Beyond this the oldest connection is closed, so that clients which stall take neither the store's file
/// descriptors nor a probe's place.
const MAX_CONNECTIONS: usize = 64;
/// The only paths that need no login.
const PROBES: [&str; 2] = ["/healthz", "/readyz"];

type Routes = TowerToHyperService<Router>;

/// What the pages show.
pub struct Page {
    backend: Backend,
    started: SystemTime,
    stopping: CancellationToken,
    member: OnceLock<Member>,
    console: Arc<Console>,
    guard: Arc<Guard>,
}

impl Page {
    pub fn new(backend: Backend, stopping: CancellationToken, console: Console, guard: Arc<Guard>) -> Self {
        Self {
            backend,
            started: SystemTime::now(),
            stopping,
            member: OnceLock::new(),
            console: Arc::new(console),
            guard,
        }
    }

    pub fn show(&self, member: Member, services: Services) {
        self.console.connect(services);
        self.member.get_or_init(|| member);
    }

    fn why_not_ready(&self) -> Option<&'static str> {
        match self.member.get() {
            _ if self.stopping.is_cancelled() => Some("stopping\n"),
            None => Some("recovering, joining, or waiting for the other founders\n"),
            Some(member) if !member.broker.is_ready() => Some("catching up\n"),
            Some(_) => None,
        }
    }
}

pub async fn serve(mut listener: TcpListener, page: Arc<Page>) {
    let routes = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
        .with_state(page.clone())
        .merge(page.console.clone().routes());
    let routes = TowerToHyperService::new(routes);
    let mut connections = VecDeque::new();
    loop {
        let (socket, peer) = Listener::accept(&mut listener).await;
        // An answer's last piece must not wait for the acknowledgement of the one before.
        socket.set_nodelay(true).ok();
        let connection = converse(page.guard.clone(), socket, peer, routes.clone());
        connections.retain(|connection: &AbortOnDropHandle<_>| !connection.is_finished());
        if connections.len() == MAX_CONNECTIONS {
            connections.pop_front();
        }
        connections.push_back(AbortOnDropHandle::new(tokio::spawn(connection)));
    }
}

async fn converse(guard: Arc<Guard>, socket: TcpStream, peer: SocketAddr, routes: Routes) {
    let Some((stream, visitor)) = guard.receive(socket, peer, Transport::Tls, guard.needs_login()).await
    else {
        return;
    };
    let visitor = Arc::new(visitor);
    let service = service_fn(|request| answer(routes.clone(), visitor.clone(), request));
    tokio::select! {
        _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service) => {}
        () = visitor.overstayed() => {}
    }
}

/// The login comes before the routes, so that none can be added without it.
async fn answer(
    routes: Routes,
    visitor: Arc<Visitor>,
    mut request: Request<Incoming>,
) -> Result<Response, Infallible> {
    if !PROBES.contains(&request.uri().path()) {
        let authorization = request.headers_mut().remove(header::AUTHORIZATION);
        match visitor.by_header(authorization.as_ref().map(HeaderValue::as_bytes)).await {
            Ok(caller) => drop(request.extensions_mut().insert(caller)),
            Err(error @ LoginError::Busy) => {
                return Ok((StatusCode::SERVICE_UNAVAILABLE, format!("{error}\n")).into_response());
            }
            Err(error) => {
                let challenge = [(header::WWW_AUTHENTICATE, r#"Basic realm="Loglane", charset="UTF-8""#)];
                return Ok((StatusCode::UNAUTHORIZED, challenge, format!("{error}\n")).into_response());
            }
        }
    }
    routes.call(request).await
}

async fn readiness(State(page): State<Arc<Page>>) -> impl IntoResponse {
    page.why_not_ready().map_or((StatusCode::OK, "ready\n"), |why| (StatusCode::SERVICE_UNAVAILABLE, why))
}

async fn metrics(State(page): State<Arc<Page>>, Extension(caller): Extension<Caller>) -> Response {
    if let Err(denial) = caller.check(Operation::Describe, Resource::Cluster) {
        return (StatusCode::FORBIDDEN, format!("{denial}\n")).into_response();
    }
    let figures = match page.member.get() {
        Some(member) => Some(member.figures().await),
        None => None,
    };
    let snapshot = Snapshot {
        backend: page.backend,
        ready: page.why_not_ready().is_none(),
        guard: GuardFigures::read(&page.guard),
        figures,
    };
    (
        [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")],
        snapshot.render(page.started),
    )
        .into_response()
}
