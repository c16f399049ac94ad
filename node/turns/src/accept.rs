//! Accepts connections and owns their tasks.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::Commons;

/// How long an ending connection waits for the outcome of its writes.
pub const LINGER: Duration = Duration::from_secs(3);
/// The pause after an accept has failed for want of file descriptors or memory.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
const MAX_RESERVED_FILES: usize = 16 << 10;

impl Commons {
    /// Runs `serve` in turns for each connection until `stop` is cancelled, then gives those that are open
    /// [`LINGER`] to end.
    pub async fn accept<F: Future<Output = ()> + Send + 'static>(
        &self,
        protocol: &str,
        listener: TcpListener,
        stop: &CancellationToken,
        serve: impl Fn(TcpStream, SocketAddr) -> F,
    ) {
        let (mut connections, mut count) = (FuturesUnordered::new(), self.connections.subscribe());
        let (mut failing, mut was_full) = (false, false);
        loop {
            let open = *count.borrow_and_update();
            let is_full = open >= max_connections();
            if is_full && !std::mem::replace(&mut was_full, true) {
                tracing::warn!(
                    open,
                    "new {protocol} connections wait until others close; raise `ulimit -n` for more"
                );
            }
            let accepted = tokio::select! {
                biased;
                () = stop.cancelled() => break,
                Some(()) = connections.next() => {
                    self.connections.send_modify(|open| *open -= 1);
                    continue;
                }
                _ = count.changed() => continue,
                accepted = listener.accept(), if !is_full => accepted,
            };
            match accepted {
                Ok((socket, peer)) => {
                    failing = false;
                    // This fails only on a socket that is dead already, as its first read will find.
                    let _ = socket.set_nodelay(true);
                    self.connections.send_modify(|open| *open += 1);
                    connections.push(self.turns.spawn(serve(socket, peer)));
                }
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    if !std::mem::replace(&mut failing, true) {
                        tracing::warn!(%error, open, "cannot accept {protocol} connections for now; check `ulimit -n`");
                    }
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }

        drop(listener);
        let drained = async { while connections.next().await.is_some() {} };
        if timeout(LINGER, drained).await.is_err() {
            let connections = connections.len();
            tracing::info!(connections, "closing {protocol} connections that are still owed answers");
        }
    }

    /// How many connections the listeners have together.
    pub fn connections(&self) -> usize {
        *self.connections.borrow()
    }
}

/// Clients must not take the file descriptors that the store and the peers need.
fn max_connections() -> usize {
    let limit = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize);
    limit - (limit / 4).min(MAX_RESERVED_FILES)
}
