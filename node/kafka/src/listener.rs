//! The listeners' entry point.

use std::sync::Arc;

use futures_util::future::join_all;
use loglane_broker::Broker;
use loglane_guard::Guard;
use loglane_io::Sender;
use loglane_turns::Commons;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::connection;
use crate::context::Shared;

/// One of a node's Kafka ports.
#[derive(Clone, Debug)]
pub struct Listener {
    /// Its clients are told the address that each node has under this name, or else the node's main one.
    pub name: String,
    pub protocol: Protocol,
}

/// Kafka's `security.protocol`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Plaintext,
    Ssl,
    SaslPlaintext,
    SaslSsl,
}

impl Protocol {
    pub const ALL: [Self; 4] = [Self::Plaintext, Self::Ssl, Self::SaslPlaintext, Self::SaslSsl];

    pub fn name(self) -> &'static str {
        match self {
            Self::Plaintext => "PLAINTEXT",
            Self::Ssl => "SSL",
            Self::SaslPlaintext => "SASL_PLAINTEXT",
            Self::SaslSsl => "SASL_SSL",
        }
    }

    pub fn has_tls(self) -> bool {
        matches!(self, Self::Ssl | Self::SaslSsl)
    }

    pub fn has_sasl(self) -> bool {
        matches!(self, Self::SaslPlaintext | Self::SaslSsl)
    }

    /// Whether clients must say who they are, by SASL or by a certificate.
    pub fn needs_login(self, guard: &Guard) -> bool {
        self.has_sasl() || (self.has_tls() && guard.takes_client_certificates())
    }
}

/// Serves Kafka clients until `stop` is cancelled, then sends the answers that are owed, for a few
/// seconds at most.
pub async fn serve(
    listeners: Vec<(Listener, TcpListener)>,
    broker: Arc<Broker>,
    commons: Arc<Commons>,
    sender: Sender,
    stop: CancellationToken,
) {
    let (shared, stop) = (&Arc::new(Shared::new(broker, commons, sender)), &stop);
    let accept = |(listener, socket)| {
        let listener = Arc::new(listener);
        shared.commons.accept("Kafka", socket, stop, move |socket, peer| {
            connection::serve(Arc::clone(shared), Arc::clone(&listener), socket, peer, stop.child_token())
        })
    };
    join_all(listeners.into_iter().map(accept).collect::<Vec<_>>()).await;
}
