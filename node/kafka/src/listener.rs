//! Accepts connections and owns their tasks.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use loglane_broker::Broker;
use loglane_io::Sender;
use rustix::process::{Resource, getrlimit};
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::connection;
use crate::context::Shared;
use crate::turns::Turns;
use crate::watchdog::LINGER;

/// The pause after an accept has failed for want of file descriptors or memory.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
const MAX_RESERVED_FILES: usize = 16 << 10;

/// Serves Kafka clients until `stop` is cancelled, then sends the answers that are owed, for a few
/// seconds at most.
pub async fn serve(listener: TcpListener, broker: Arc<Broker>, sender: Sender, stop: CancellationToken) {
    let shared = Arc::new(Shared::new(broker, sender));
    let (turns, mut connections) = (Turns::start(), FuturesUnordered::new());
    let (mut failing, mut was_full) = (false, false);
    loop {
        let is_full = connections.len() >= max_connections();
        if is_full && !std::mem::replace(&mut was_full, true) {
            let open = connections.len();
            tracing::warn!(open, "new Kafka connections wait until others close; raise `ulimit -n` for more");
        }
        let accepted = tokio::select! {
            biased;
            () = stop.cancelled() => break,
            Some(()) = connections.next() => continue,
            accepted = listener.accept(), if !is_full => accepted,
        };
        match accepted {
            Ok((socket, peer)) => {
                failing = false;
                // This fails only on a socket that is dead already, as its first read will find.
                let _ = socket.set_nodelay(true);
                let connection = connection::serve(Arc::clone(&shared), socket, peer, stop.child_token());
                connections.push(turns.spawn(connection));
            }
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
            Err(error) => {
                if !std::mem::replace(&mut failing, true) {
                    let open = connections.len();
                    tracing::warn!(%error, open, "cannot accept Kafka connections for now; check `ulimit -n`");
                }
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }

    drop(listener);
    let drained = async { while connections.next().await.is_some() {} };
    if timeout(LINGER, drained).await.is_err() {
        tracing::info!(
            connections = connections.len(),
            "closing Kafka connections that are still owed answers"
        );
    }
}

/// Clients must not take the file descriptors that the store and the peers need.
fn max_connections() -> usize {
    let limit = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize);
    limit - (limit / 4).min(MAX_RESERVED_FILES)
}
