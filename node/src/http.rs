//! The HTTP port: liveness, readiness, metrics and the console. It answers from the start, also while a cluster
//! is founded.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::serve::Listener;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use loglane_console::Console;
use loglane_grpc::{Peer, Services};
use loglane_io::Backend;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::metrics::{Member, Snapshot};

/// Beyond this the oldest connection is closed, so that clients which stall take neither the store's file
/// descriptors nor a probe's place.
const MAX_CONNECTIONS: usize = 64;

/// What the pages show.
pub struct Page {
    backend: Backend,
    stopping: CancellationToken,
    member: OnceLock<Member>,
    console: Arc<Console>,
}

impl Page {
    pub fn new(backend: Backend, stopping: CancellationToken, console: Console) -> Self {
        Self { backend, stopping, member: OnceLock::new(), console: Arc::new(console) }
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
        let ((socket, peer), routes) = (Listener::accept(&mut listener).await, routes.clone());
        // An answer's last piece must not wait for the acknowledgement of the one before.
        socket.set_nodelay(true).ok();
        let service = service_fn(move |mut request: Request<Incoming>| {
            request.extensions_mut().insert(Peer(peer));
            routes.call(request)
        });
        let connection = http1::Builder::new().serve_connection(TokioIo::new(socket), service);
        connections.retain(|connection: &AbortOnDropHandle<_>| !connection.is_finished());
        if connections.len() == MAX_CONNECTIONS {
            connections.pop_front();
        }
        connections.push_back(AbortOnDropHandle::new(tokio::spawn(connection)));
    }
}

async fn readiness(State(page): State<Arc<Page>>) -> impl IntoResponse {
    page.why_not_ready().map_or((StatusCode::OK, "ready\n"), |why| (StatusCode::SERVICE_UNAVAILABLE, why))
}

async fn metrics(State(page): State<Arc<Page>>) -> impl IntoResponse {
    let figures = match page.member.get() {
        Some(member) => Some(member.figures().await),
        None => None,
    };
    let snapshot = Snapshot { backend: page.backend, ready: page.why_not_ready().is_none(), figures };
    (
        [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")],
        snapshot.render(),
    )
}
