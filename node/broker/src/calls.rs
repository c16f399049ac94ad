//! Calls between brokers. A node has one service for its peers, and a call's first byte says whom it is for.

use std::sync::{Arc, OnceLock, Weak};

use bytes::{Buf, Bytes};
use futures_util::future::BoxFuture;
use loglane_lanes::Service;
use loglane_records::NodeId;

use crate::Broker;

/// The part of the broker that answers a call. Each versions its own messages.
#[derive(Clone, Copy)]
pub(crate) enum Desk {
    Control = 1,
    Insight = 2,
    Moves = 3,
    Cleaner = 4,
    Consume = 5,
    Door = 6,
    Transactions = 7,
    Markers = 8,
}

impl Desk {
    const ALL: [Self; 8] = [
        Self::Control,
        Self::Insight,
        Self::Moves,
        Self::Cleaner,
        Self::Consume,
        Self::Door,
        Self::Transactions,
        Self::Markers,
    ];
}

/// The listener that takes the requests which its like on other nodes forward.
#[derive(Default)]
pub(crate) struct Door(OnceLock<Weak<dyn Service>>);

impl Broker {
    /// Calls a node, which may be this one. `None` if it cannot be reached or dies meanwhile; the call may
    /// then have taken effect or not. A desk that has no answer gives empty bytes.
    pub(crate) async fn call(&self, node: NodeId, desk: Desk, call: &[u8]) -> Option<Bytes> {
        tokio::select! {
            biased;
            reply = self.host.call(node, [&[desk as u8], call].concat().into()) => reply.ok(),
            () = self.until(|| !self.host.is_within_reach(node)) => None,
        }
    }

    /// Names the listener that answers [`Broker::forward`] on this node, for as long as it lives.
    pub fn answer_forwarded(&self, listener: Weak<dyn Service>) {
        assert!(self.door.0.set(listener).is_ok(), "one listener takes forwarded requests");
    }

    /// Hands a listener's request to the same listener on `node`. `None` if the outcome is unknown; empty
    /// bytes if that listener is not running.
    pub async fn forward(&self, node: NodeId, request: &[u8]) -> Option<Bytes> {
        self.call(node, Desk::Door, request).await
    }

    async fn answer(self: Arc<Self>, mut call: Bytes) -> Option<Bytes> {
        let first = call.try_get_u8().ok()?;
        match Desk::ALL.into_iter().find(|desk| *desk as u8 == first)? {
            Desk::Control => self.answer_control(call).await,
            Desk::Insight => self.answer_insight(call).await,
            Desk::Moves => self.answer_moves(call).await,
            Desk::Cleaner => self.answer_cleaner(call).await,
            Desk::Consume => self.answer_consume(call).await,
            Desk::Transactions => self.answer_enlist(call).await,
            Desk::Markers => self.answer_markers(call).await,
            Desk::Door => Some(self.door.0.get()?.upgrade()?.call(call).await),
        }
    }
}

/// Weak, because the broker owns the host that keeps the service.
struct Answering(Weak<Broker>);

pub(crate) fn service(broker: &Arc<Broker>) -> Arc<dyn Service> {
    Arc::new(Answering(Arc::downgrade(broker)))
}

impl Service for Answering {
    fn call(self: Arc<Self>, request: Bytes) -> BoxFuture<'static, Bytes> {
        Box::pin(async move {
            let Some(broker) = self.0.upgrade() else { return Bytes::new() };
            broker.answer(request).await.unwrap_or_default()
        })
    }
}
