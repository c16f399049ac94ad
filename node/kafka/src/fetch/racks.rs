//! Sends a consumer to a follower in its own rack (KIP-392).

use kafka_protocol::messages::FetchRequest;
use loglane_broker::fetch::TopicKey;
use loglane_records::NodeId;
use rustc_hash::FxHashMap;

use super::topic_key;
use crate::context::Context;

/// The partitions of a request that its consumer should read elsewhere.
#[derive(Default)]
pub(super) struct Referrals(FxHashMap<(TopicKey, i32), NodeId>);

impl Referrals {
    pub fn new(cx: &Context<'_>, request: &FetchRequest) -> Self {
        let mut referrals = Self::default();
        if request.rack_id.is_empty() {
            return referrals;
        }
        let mut by_lane = FxHashMap::default();
        for asked in &request.topics {
            let key = topic_key(cx, &asked.topic, asked.topic_id);
            let Ok(topic) = key.resolve(cx.broker) else { continue };
            for index in asked.partitions.iter().map(|partition| partition.partition) {
                if let Some((_, lane)) = topic.partition(index)
                    && let Some(node) = *by_lane
                        .entry(lane)
                        .or_insert_with(|| cx.broker.follower_in_rack(lane, &request.rack_id))
                {
                    referrals.0.insert((key.clone(), index), node);
                }
            }
        }
        referrals
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, topic: &TopicKey, partition: i32) -> Option<NodeId> {
        if self.is_empty() { None } else { self.0.get(&(topic.clone(), partition)).copied() }
    }
}
