//! The network between nodes, under mutual TLS. Nothing reaches the peer link before its handshake is over.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::serve::Listener;
use futures_util::future::BoxFuture;
use loglane_guard::Guard;
use loglane_lanes::{Connection, Network};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Mutex, mpsc};
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::address::Address;

/// Peers dial many times a second, so a certificate that they refuse is reported only this often.
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);
/// Connections that have proved themselves and wait for the link. Further ones are closed, and dial again.
const BACKLOG: usize = 256;

pub struct PeerTls {
    guard: Arc<Guard>,
    accepted: Mutex<mpsc::Receiver<Box<dyn Connection>>>,
    complaints: Complaints,
    _listening: AbortOnDropHandle<()>,
}

impl PeerTls {
    pub fn start(listener: TcpListener, guard: Arc<Guard>) -> Self {
        let (sender, accepted) = mpsc::channel(BACKLOG);
        let listening = AbortOnDropHandle::new(tokio::spawn(listen(listener, guard.clone(), sender)));
        Self {
            guard,
            accepted: Mutex::new(accepted),
            complaints: Complaints::default(),
            _listening: listening,
        }
    }
}

/// Handshakes run side by side, so that a stranger who stalls holds up no peer.
async fn listen(mut listener: TcpListener, guard: Arc<Guard>, accepted: mpsc::Sender<Box<dyn Connection>>) {
    let (mut handshakes, complaints) = (JoinSet::new(), Complaints::default());
    loop {
        tokio::select! {
            (socket, peer) = Listener::accept(&mut listener) => {
                socket.set_nodelay(true).ok();
                let guard = guard.clone();
                handshakes.spawn(async move { (peer, guard.accept_peer(socket).await) });
            }
            Some(Ok((peer, outcome))) = handshakes.join_next() => match outcome {
                Ok(stream) => drop(accepted.try_send(Box::new(stream))),
                Err(error) => complaints.make(&peer, &error),
            },
        }
    }
}

impl Network for PeerTls {
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Connection>>> {
        Box::pin(async move {
            let Address { host, .. } = address.parse().map_err(io::Error::other::<String>)?;
            let socket = TcpStream::connect(address).await?;
            socket.set_nodelay(true)?;
            let stream = self
                .guard
                .dial_peer(&host, socket)
                .await
                .inspect_err(|error| self.complaints.make(&address, error))?;
            Ok(Box::new(stream) as Box<dyn Connection>)
        })
    }

    fn accept(&self) -> BoxFuture<'_, io::Result<Box<dyn Connection>>> {
        Box::pin(async { self.accepted.lock().await.recv().await.ok_or(io::ErrorKind::BrokenPipe.into()) })
    }
}

/// When the last was made.
#[derive(Default)]
struct Complaints(parking_lot::Mutex<Option<Instant>>);

impl Complaints {
    /// Only for a fault of TLS itself. The link reports a peer that is down.
    fn make(&self, peer: &dyn std::fmt::Display, error: &io::Error) {
        let mut last = self.0.lock();
        if error.kind() == io::ErrorKind::InvalidData
            && last.is_none_or(|last| last.elapsed() >= COMPLAINT_INTERVAL)
        {
            *last = Some(Instant::now());
            tracing::warn!(%peer, "a TLS handshake on the peer link failed: {error}");
        }
    }
}
