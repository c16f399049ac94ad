//! The listener's entry point.

use std::sync::Arc;

use loglane_broker::Broker;
use loglane_io::Sender;
use loglane_turns::Commons;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::connection;
use crate::context::Shared;

/// Serves Kafka clients until `stop` is cancelled, then sends the answers that are owed, for a few
/// seconds at most.
pub async fn serve(
    listener: TcpListener,
    broker: Arc<Broker>,
    commons: Arc<Commons>,
    sender: Sender,
    stop: CancellationToken,
) {
    let shared = Arc::new(Shared::new(broker, commons.clone(), sender));
    let serve = |socket, peer| connection::serve(Arc::clone(&shared), socket, peer, stop.child_token());
    commons.accept("Kafka", listener, &stop, serve).await;
}
