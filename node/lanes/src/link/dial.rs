//! The end of a connection that sends requests.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use loglane_records::LaneId;
use rustc_hash::FxHashMap;
use tokio::sync::mpsc;
use tracing::info;

use super::marks::Boot;
use super::message::{Channel, Message};
use super::wire::Wire;
use super::{Line, Link, Peer, Request, Socket};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
pub(super) const LONGEST_PAUSE: Duration = Duration::from_millis(60);

/// Keeps one line to one peer open for as long as both are in the cluster.
pub(super) async fn keep_open(link: Arc<Link>, peer: Arc<Peer>, channel: Channel, socket: Socket) {
    peer.dropped.run_until_cancelled(redial(&link, &peer, channel, &socket)).await;
}

async fn redial(link: &Link, peer: &Peer, channel: Channel, socket: &Socket) {
    let mut pause = FIRST_PAUSE;
    loop {
        let redial = peer.redial.notified();
        let dialled = link.dial(peer, channel, pause == LONGEST_PAUSE).await;
        link.unasked.send_if_modified(|unasked| unasked.remove(&peer.node));
        if let Some((wire, boot)) = dialled
            && link.is_cleared().await
        {
            let (requests, queue) = mpsc::unbounded_channel();
            *socket.lock() = Some(Line { incarnation: boot.replica.incarnation, requests });
            link.directory.touch();
            let Err(error) = converse(link, wire, boot, channel, queue).await;
            *socket.lock() = None;
            if channel == Channel::Heartbeats {
                info!(node = %peer.node, "lost a peer: {error}");
            }
            pause = FIRST_PAUSE;
            tokio::time::sleep(pause).await;
        } else {
            tokio::time::timeout(pause, redial).await.ok();
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }
}

async fn converse(
    link: &Link,
    mut wire: Wire,
    peer: Boot,
    channel: Channel,
    mut queue: mpsc::UnboundedReceiver<Request>,
) -> io::Result<Infallible> {
    let mut status = link.directory.own_status();
    status.mark_changed();
    let mut waiting = FxHashMap::default();
    let mut last_id = 0;
    loop {
        // Biased, so that all queued requests leave in one send.
        tokio::select! {
            biased;
            Some(Request { lane, outgoing, reply }) = queue.recv() => {
                last_id += 1;
                waiting.insert(last_id, reply);
                link.queue(&mut wire, last_id, lane, outgoing);
            }
            Ok(()) = status.changed(), if channel == Channel::Heartbeats => {
                let message = Message::Status(status.borrow_and_update().clone());
                link.queue(&mut wire, 0, LaneId::CONTROL, (message, vec![]));
            }
            received = link.receive(&mut wire, peer) => {
                let (id, _, incoming) = received?;
                if let Some(reply) = waiting.remove(&id) {
                    reply.send(incoming).ok();
                }
            }
        }
    }
}
