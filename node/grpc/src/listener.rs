//! The listener's entry point, and its services.

use std::sync::Arc;

use hyper::{Request, Response};
use loglane_broker::{Broker, Service};
use loglane_proto::DESCRIPTORS;
use loglane_turns::Commons;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tonic::body::Body;
use tonic::service::Routes;
use tonic_health::ServingStatus;
use tonic_health::server::{HealthReporter, health_reporter};

use crate::connection::{self, Door};
use crate::error::stopping;
use crate::observe::Endpoints;
use crate::{Shared, admin, consumer, producer};

/// The names that health checks can ask for. The empty one is the node as a whole.
const SERVICES: [&str; 4] =
    ["", "loglane.v1.AdminService", "loglane.v1.ConsumerService", "loglane.v1.ProducerService"];
/// The node takes a call at a time for each of these in its memory budget.
const BYTES_PER_CALL: usize = 64 << 10;
const MAX_PROBES: usize = 4096;

/// A node's gRPC services. They take calls from the listener, and from within the process.
#[derive(Clone)]
pub struct Services {
    door: Arc<Door>,
    health: HealthReporter,
}

impl Services {
    /// Streams end when `stop` is cancelled.
    pub async fn new(broker: Arc<Broker>, commons: Arc<Commons>, stop: CancellationToken) -> Self {
        let shared = Arc::new(Shared { broker, commons, endpoints: Endpoints::new(), stop });
        let broker = &shared.broker;
        broker.answer_forwarded(Arc::downgrade(&(shared.clone() as Arc<dyn Service>)));

        let (health, checks) = health_reporter();
        report(&health, ServingStatus::NotServing).await;
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let routes = Routes::new(checks)
            .add_service(reflection().build_v1().expect("the descriptors are valid"))
            .add_service(reflection().build_v1alpha().expect("the descriptors are valid"));
        let routes = [admin::routes, consumer::routes, producer::routes]
            .iter()
            .fold(routes, |routes, add| add(routes, &shared));
        let calls = Arc::new(Semaphore::new(broker.settings().memory_budget_bytes / BYTES_PER_CALL));
        let probes = Arc::new(Semaphore::new(MAX_PROBES));
        Self { door: Arc::new(Door { shared, routes: routes.prepare(), calls, probes }), health }
    }

    /// Serves gRPC clients until the stop, then sends the answers that are owed, for a few seconds at most.
    /// Health checks pass from when the broker is ready until `leaving` is cancelled.
    pub async fn serve(self, listener: TcpListener, leaving: CancellationToken) {
        let Self { door, health } = self;
        let Shared { broker, commons, stop, .. } = &*door.shared;
        let keep_health = async {
            if leaving.run_until_cancelled(broker.ready()).await.is_some() {
                report(&health, ServingStatus::Serving).await;
                leaving.cancelled().await;
                report(&health, ServingStatus::NotServing).await;
            }
        };
        let serve = |socket, peer| connection::serve(door.clone(), socket, peer);
        tokio::join!(commons.accept("gRPC", listener, stop, serve), stop.run_until_cancelled(keep_health));
    }

    /// Takes a call that came by another port, under the same rules and limits. Its extensions hold its
    /// [`loglane_guard::Caller`].
    pub async fn call(&self, request: Request<Body>) -> Response<Body> {
        let Shared { commons, stop, .. } = &*self.door.shared;
        if stop.is_cancelled() {
            return stopping().into_http();
        }
        let Ok(response) = commons.turns.spawn(self.door.clone().call(request, Arc::default())).await;
        response
    }
}

async fn report(health: &HealthReporter, status: ServingStatus) {
    for service in SERVICES {
        health.set_service_status(service, status).await;
    }
}
