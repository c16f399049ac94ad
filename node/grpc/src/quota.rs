//! Quotas for gRPC clients. A producer's next message is not read, and a consumer gets no more records, until
//! what it owes has drained.

use std::sync::Arc;

use hyper::HeaderMap;
use loglane_guard::Caller;
use loglane_proto::CLIENT_ID_HEADER;
use loglane_state::access::Flow;
use loglane_turns::Meter;

use crate::Shared;

/// Whose quota a call counts against.
#[derive(Clone)]
pub(crate) struct Account {
    shared: Arc<Shared>,
    pub caller: Caller,
    client_id: Arc<str>,
}

impl Account {
    pub fn new(shared: Arc<Shared>, caller: Caller, headers: &HeaderMap) -> Self {
        let client_id = headers.get(CLIENT_ID_HEADER).map(|id| String::from_utf8_lossy(id.as_bytes()));
        Self { shared, caller, client_id: client_id.unwrap_or_default().into() }
    }

    /// A consumer may name itself in its request.
    pub fn named(self, client_id: &str) -> Self {
        if client_id.is_empty() { self } else { Self { client_id: client_id.into(), ..self } }
    }

    pub fn meter(&self, flow: Flow) -> Meter<'_> {
        let Shared { commons, broker, .. } = &*self.shared;
        Meter { commons, broker, flow, user: &self.caller.user, client_id: &self.client_id }
    }
}
