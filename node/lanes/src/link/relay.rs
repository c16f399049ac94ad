//! Pulls and calls go round a broken link, through one peer that reaches both ends.

use std::io;

use bytes::Bytes;
use loglane_records::{LaneId, NodeId};

use super::message::{Channel, Errand, Message, Relay};
use super::{Incoming, Link, Outgoing, Target};
use crate::Unreachable;

impl Link {
    pub async fn run_errand(
        &self,
        node: NodeId,
        lane: LaneId,
        errand: Errand,
        body: Vec<Bytes>,
    ) -> Result<Incoming, Unreachable> {
        let (first_hop, message) = match self.directory.go_between(node) {
            Some(peer) => (peer, Message::Relay(Relay { to: node.0, errand: Some(errand) })),
            None => (node, errand.into()),
        };
        let reply = self.request(Target::Node(first_hop), Channel::Bulk, lane, (message, body)).await;
        reply.map_err(|_| Unreachable(node))
    }

    /// Never relays again, so no request can go in a circle.
    pub async fn answer_relay(&self, lane: LaneId, relay: Relay, body: Bytes) -> io::Result<Outgoing> {
        let errand = relay.errand.ok_or_else(|| io::Error::other("nothing to pass on"))?;
        let reply =
            self.request(Target::Node(NodeId(relay.to)), Channel::Bulk, lane, (errand.into(), vec![body]));
        let (message, body) = reply.await.map_err(io::Error::other)?;
        Ok((message, vec![body]))
    }
}
