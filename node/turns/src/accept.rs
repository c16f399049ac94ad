//! Accepts connections and owns their tasks.

use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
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
            let is_full = open >= self.max_connections();
            if is_full && !std::mem::replace(&mut was_full, true) {
                tracing::warn!(
                    open,
                    "new {protocol} connections wait until others close; raise `ulimit -n` or max.connections for more"
                );
            }
            let accepted = tokio::select! {
                biased;
                () = stop.cancelled() => break,
                Some(address) = connections.next() => {
                    self.count_out(address);
                    continue;
                }
                _ = count.changed() => continue,
                accepted = listener.accept(), if !is_full => accepted,
            };
            match accepted {
                Ok((_, peer)) if !self.count_in(peer.ip()) => {
                    tracing::info!(%peer, "closing a {protocol} connection beyond max.connections.per.ip");
                }
                Ok((socket, peer)) => {
                    failing = false;
                    // This fails only on a socket that is dead already, as its first read will find.
                    let _ = socket.set_nodelay(true);
                    connections.push(self.turns.spawn(serve(socket, peer)).map(move |()| peer.ip()));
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

    /// False if the address has all the connections that it may.
    fn count_in(&self, address: IpAddr) -> bool {
        let mut by_address = self.by_address.lock();
        let open = by_address.entry(address).or_default();
        let has_room = *open < self.max_connections_per_ip;
        if has_room {
            *open += 1;
            self.connections.send_modify(|open| *open += 1);
        }
        has_room
    }

    fn count_out(&self, address: IpAddr) {
        let mut by_address = self.by_address.lock();
        if let Some(open @ 2..) = by_address.remove(&address) {
            by_address.insert(address, open - 1);
        }
        self.connections.send_modify(|open| *open -= 1);
    }

    /// How many connections the listeners have together.
    pub fn connections(&self) -> usize {
        *self.connections.borrow()
    }

    /// How many they may have. Clients must not take the file descriptors that the store and the peers need.
    pub fn max_connections(&self) -> usize {
        let limit = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize);
        self.max_connections.min(limit - (limit / 4).min(MAX_RESERVED_FILES))
    }
}
