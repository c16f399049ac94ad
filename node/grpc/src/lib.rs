//! The gRPC listener: it decodes requests, calls the broker and encodes the answers.
//!
//! It knows nothing of storage or Raft. A `connection` runs its calls in the node's turns, and charges what
//! they bring (`intake`) and take away (`outflow`) to the node's memory. A call that needs another node is
//! passed to the listener there (`forward`), once the node that took it has checked that its caller may.

#![recursion_limit = "256"]

mod admin;
mod connection;
mod consumer;
mod error;
mod forward;
mod intake;
mod listener;
mod observe;
mod outflow;
mod producer;
mod quota;

use std::sync::Arc;

use loglane_broker::Broker;
use loglane_guard::Caller;
use loglane_proto::v1;
use loglane_records::NodeId;
use loglane_state::metadata::Node;
use loglane_turns::Commons;
use tokio_util::sync::CancellationToken;

pub use self::listener::Services;
use self::observe::Endpoints;

/// What all calls of a listener share.
pub(crate) struct Shared {
    pub broker: Arc<Broker>,
    pub commons: Arc<Commons>,
    pub endpoints: Endpoints,
    /// Cancelled when the node shuts down. Streams end then.
    pub stop: CancellationToken,
}

/// Who makes a call, which is among the extensions of every request that gets to a service.
pub(crate) fn caller<T>(request: &tonic::Request<T>) -> Caller {
    request.extensions().get::<Caller>().expect("the door lets no other call in").clone()
}

impl Shared {
    /// Where a client could go to save a hop. `None` for this node.
    pub fn hint(&self, node: NodeId) -> Option<v1::Node> {
        self.broker.node(node).filter(|_| node != self.broker.node_id()).map(describe_node)
    }
}

pub(crate) fn describe_node(node: Node) -> v1::Node {
    let Node { host, port, .. } = &node;
    v1::Node {
        id: node.id().0,
        kafka_address: if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") },
        grpc_address: node.grpc.unwrap_or_default(),
        rack: node.rack.unwrap_or_default(),
    }
}
