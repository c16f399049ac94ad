//! The web console: its files, and a way for them into the node's gRPC services.
//!
//! It knows nothing of the broker. The page sends gRPC's own messages as HTTP/1 requests, which pass to the
//! services as they are, so the console can do exactly what the command line can.

mod assets;
mod guard;

use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::middleware::from_fn_with_state;
use axum::response::Response;
use axum::routing::{get, post};
use loglane_grpc::Services;
use loglane_proto::v1::{Error, ErrorReason};
use tonic::Status;

use self::assets::ASSETS;
pub use self::guard::Hosts;

/// The calls that the page can make. All are unary, so a failure is in the answer's headers and needs no trailers.
const CALLS: [&str; 3] = [
    "/loglane.v1.AdminService/{method}",
    "/loglane.v1.ConsumerService/Poll",
    "/loglane.v1.ProducerService/Produce",
];

pub struct Console {
    hosts: Hosts,
    services: OnceLock<Services>,
}

/// The path of every route, as a pattern.
pub fn paths() -> impl Iterator<Item = &'static str> {
    ASSETS.iter().map(|asset| asset.path).chain(CALLS)
}

impl Console {
    pub fn new(hosts: Hosts) -> Self {
        Self { hosts, services: OnceLock::new() }
    }

    /// Until this is called the page loads, and says that the node is starting.
    pub fn connect(&self, services: Services) {
        self.services.get_or_init(|| services);
    }

    /// Requests must have their `Caller` among their extensions.
    pub fn routes(self: Arc<Self>) -> Router {
        let files = ASSETS.iter().fold(Router::new(), |routes, asset| {
            routes.route(asset.path, get(([(CONTENT_TYPE, asset.media_type())], asset.bytes)))
        });
        CALLS
            .into_iter()
            .fold(files, |routes, path| routes.route(path, post(call)))
            .route_layer(from_fn_with_state(self.clone(), guard::check))
            .with_state(self)
    }
}

async fn call(State(console): State<Arc<Console>>, request: Request) -> Response {
    let Some(services) = console.services.get() else {
        let why = "the node is recovering, joining, or waiting for the other founders";
        return Status::from(Error::new(ErrorReason::Unavailable, why)).into_http();
    };
    services.call(request.map(tonic::body::Body::new)).await.map(Body::new)
}
