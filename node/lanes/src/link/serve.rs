//! The end of a connection that answers requests.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::Semaphore;
use tokio::task::unconstrained;
use tracing::warn;

use super::marks::Boot;
use super::message::{Channel, Message};
use super::wire::Wire;
use super::{Handler, Link};

/// Connections that have not yet shown a hello.
const MAX_STRANGERS: usize = 256;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(super) async fn listen(link: Arc<Link>, handler: Handler) {
    let strangers = Arc::new(Semaphore::new(MAX_STRANGERS));
    for number in 0.. {
        let place = strangers.clone().acquire_owned().await;
        let mut wire = match link.network.accept().await {
            Ok(connection) => Wire::new(connection),
            Err(error) => {
                warn!("cannot accept a peer connection: {error}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            }
        };
        let (link, handler) = (link.clone(), handler.clone());
        link.tasks.clone().spawn(async move {
            let Some((peer, channel)) = link.greet(&mut wire).await else { return };
            drop(place);
            if link.is_cleared().await {
                answer(&link, wire, peer, number, handler).await;
            }
            if channel == Channel::Heartbeats {
                link.directory.lose(peer.replica.node, number);
            }
        });
    }
}

async fn answer(link: &Link, mut wire: Wire, peer: Boot, number: u64, handler: Handler) {
    let mut working = FuturesUnordered::new();
    loop {
        tokio::select! {
            biased;
            Some((id, lane, reply)) = working.next() => link.queue(&mut wire, id, lane, reply),
            received = link.receive(&mut wire, peer) => match received {
                Ok((_, _, (Message::Status(status), _))) => {
                    link.change_book(|roster| roster.read_book(&status.book));
                    link.directory.hear(peer.replica, number, &status);
                }
                // Unconstrained, or tokio's budget could hold one append back and let the next pass it.
                Ok((id, lane, request)) => {
                    working.push(unconstrained(handler(peer.replica, lane, request)).map(move |reply| (id, lane, reply)));
                }
                Err(_) => return,
            },
        }
    }
}
