//! Leader hints (KIP-951), which save a client a Metadata request after a failover.

use loglane_broker::{Broker, Error};
use loglane_records::{LeaderEpoch, NodeId};
use loglane_state::Topic;
use loglane_state::metadata::Node;

use crate::context::Context;
use crate::error::{Code, kind};

/// The leaders that one response has named.
#[derive(Default)]
pub(crate) struct Hints {
    named: Vec<NodeId>,
}

impl Hints {
    /// The partition's leader, if `error` is one that carries a hint and there is a leader to name.
    pub fn leader(
        &mut self,
        broker: &Broker,
        topic: &Topic,
        partition: i32,
        error: &Error,
    ) -> Option<(NodeId, LeaderEpoch)> {
        let (leader, epoch) = match kind(error) {
            // A client retries a hint at once, so one that points back here would make it spin.
            Code::NotLeaderOrFollower => {
                broker.leader_of(topic, partition).filter(|&(leader, _)| leader != broker.node_id())?
            }
            Code::FencedLeaderEpoch => broker.leader_of(topic, partition)?,
            _ => return None,
        };
        if !self.named.contains(&leader) {
            self.named.push(leader);
        }
        Some((leader, epoch))
    }

    /// The addresses of the leaders that were named.
    pub fn nodes(&self, cx: &Context<'_>) -> Vec<Node> {
        self.named.iter().filter_map(|&id| cx.broker.node(id)).map(|node| cx.reachable(node)).collect()
    }
}
