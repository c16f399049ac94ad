//! Moving partitions between lanes.

use std::sync::Arc;

use bytes::Bytes;

use crate::Broker;

impl Broker {
    pub(crate) fn start_moves(self: &Arc<Self>) {}

    pub(crate) async fn answer_moves(self: &Arc<Self>, _call: Bytes) -> Option<Bytes> {
        None
    }
}
