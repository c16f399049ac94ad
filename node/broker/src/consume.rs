//! Consumers that the server runs.

use std::sync::Arc;

use bytes::Bytes;

use crate::Broker;

#[derive(Default)]
pub(crate) struct Runtime {}

impl Broker {
    pub(crate) fn start_consume(self: &Arc<Self>) {}

    pub(crate) async fn answer_consume(self: &Arc<Self>, _call: Bytes) -> Option<Bytes> {
        None
    }
}
