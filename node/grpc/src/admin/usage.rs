//! Topics' size and throughput, added up over the nodes that lead their partitions.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use loglane_proto::v1::{Error, Usage};
use loglane_records::TopicSerial;
use loglane_state::Topic;
use prost::Message;
use tokio::time::timeout;

use super::REPORT_PATIENCE;
use crate::Shared;
use crate::forward::Local;

/// Two minutes.
const LISTED_STEPS: u32 = 24;

/// Asks a node for its share.
#[derive(Clone, Message)]
pub(crate) struct Question {
    /// By serial.
    #[prost(uint32, repeated, tag = "1")]
    topics: Vec<u32>,
    #[prost(uint32, tag = "2")]
    steps: u32,
    /// Those of the first topic whose size is wanted.
    #[prost(int32, repeated, tag = "3")]
    partitions: Vec<i32>,
}

#[derive(Message)]
pub(crate) struct Share {
    /// One for each topic.
    #[prost(message, repeated, tag = "1")]
    usages: Vec<Usage>,
    /// By partition.
    #[prost(btree_map = "int32, uint64", tag = "2")]
    sizes: BTreeMap<i32, u64>,
}

pub(super) async fn of_topics(shared: &Shared, topics: &[&Arc<Topic>]) -> Vec<Usage> {
    let topics = topics.iter().map(|topic| topic.serial.0).collect();
    gather(shared, Question { topics, steps: LISTED_STEPS, partitions: Vec::new() }).await.usages
}

/// Also gives the sizes of those `partitions` whose leader answers.
pub(super) async fn of_topic(
    shared: &Shared,
    topic: &Topic,
    partitions: &[i32],
) -> (Option<Usage>, BTreeMap<i32, u64>) {
    let question = Question { topics: vec![topic.serial.0], steps: u32::MAX, partitions: partitions.into() };
    let Share { mut usages, sizes } = gather(shared, question).await;
    (usages.pop(), sizes)
}

async fn gather(shared: &Shared, question: Question) -> Share {
    let nodes = shared.broker.describe_cluster().await.nodes;
    let calls = nodes.iter().map(|node| timeout(REPORT_PATIENCE, shared.ask(node.id(), question.clone())));
    let shares: Vec<_> = join_all(calls).await.into_iter().flatten().flatten().collect();
    let nothing = Usage { partial: shares.len() < nodes.len(), ..Usage::default() };
    let mut all = Share { usages: vec![nothing; question.topics.len()], sizes: BTreeMap::new() };
    for share in shares {
        all.sizes.extend(share.sizes);
        for (sum, usage) in all.usages.iter_mut().zip(share.usages) {
            sum.bytes += usage.bytes;
            sum.records += usage.records;
            add(&mut sum.records_written, usage.records_written);
            add(&mut sum.bytes_written, usage.bytes_written);
        }
    }
    all
}

fn add(sums: &mut Vec<u64>, more: Vec<u64>) {
    sums.resize(sums.len().max(more.len()), 0);
    sums.iter_mut().zip(more).for_each(|(sum, more)| *sum += more);
}

impl Local for Question {
    type Answer = Share;

    async fn answer(self, shared: &Shared) -> Result<Share, Error> {
        let broker = &shared.broker;
        let usages = self.topics.iter().map(|&serial| {
            let usage = broker.topic_usage(TopicSerial(serial), self.steps as usize);
            Usage {
                bytes: usage.held.bytes,
                records: usage.held.records,
                records_written: usage.written.iter().map(|it| it.records).collect(),
                bytes_written: usage.written.iter().map(|it| it.bytes).collect(),
                partial: false,
            }
        });
        let sizes =
            self.topics.first().map(|&topic| broker.partition_sizes(TopicSerial(topic), &self.partitions));
        Ok(Share { usages: usages.collect(), sizes: sizes.unwrap_or_default() })
    }
}
