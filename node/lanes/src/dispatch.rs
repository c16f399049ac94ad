//! Takes each peer's request to the lane or the service that it is for.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use loglane_records::LaneId;
use loglane_telemetry::{Parent, span};
use tokio::time::timeout;
use tracing::{Instrument, warn};

use crate::lane::Core;
use crate::link::message::Message;
use crate::link::{Incoming, Outgoing};
use crate::node::Node;
use crate::raft::network::{answer_append, answer_canvass, answer_transfer};
use crate::transfer::{install, serve};
use crate::{Replica, rescue};

/// Members learn of a new lane a moment apart. Holding its first vote request saves an election timeout.
const OPENING_PATIENCE: Duration = Duration::from_millis(300);

pub(crate) async fn answer(node: Arc<Node>, peer: Replica, lane: LaneId, request: Incoming) -> Outgoing {
    route(&node, peer, lane, request)
        .await
        .unwrap_or_else(|error| (Message::Refused(error.to_string()), vec![]))
}

async fn route(node: &Node, peer: Replica, lane: LaneId, (message, body): Incoming) -> io::Result<Outgoing> {
    let core = || node.open_core(lane);
    match message {
        Message::Append(append) => answer_append(&*core()?, append, body).await,
        // The rest is rare, and boxed to keep this future small for appends.
        Message::Canvass(canvass) => {
            Box::pin(async {
                timeout(OPENING_PATIENCE, opened(node, lane)).await.ok();
                answer_canvass(&core()?.raft, canvass).await
            })
            .await
        }
        Message::Transfer(transfer) => Box::pin(answer_transfer(&core()?.raft, transfer)).await,
        Message::Install(offer) => Box::pin(install::install(node, &*core()?, peer, offer, body))
            .await
            .inspect_err(|error| warn!(%lane, "catch-up will be tried again: {error}")),
        Message::Pull(pull) => Box::pin(serve::answer_pull(node, lane, pull)).await,
        Message::Relay(relay) => Box::pin(node.link.answer_relay(lane, relay, body)).await,
        Message::Survey(()) => rescue::answer_survey(&*core()?),
        Message::Call(call) => {
            let service =
                node.service().ok_or_else(|| io::Error::other("the node is starting or stopping"))?;
            let span = span!(Parent::from_bytes(&call.trace), "answer", otel.kind = "server");
            Ok((Message::Done(()), vec![service.call(body).instrument(span).await]))
        }
        _ => Err(io::Error::other("not a request")),
    }
}

async fn opened(node: &Node, lane: LaneId) -> Option<Arc<Core>> {
    node.link.directory.changes().wait_for(|()| node.core(lane).is_some()).await.ok()?;
    node.core(lane)
}
