//! Looks at every node: whether the cluster has healed, and at the end, all that each replica holds.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use kafka_protocol::messages::{FetchRequest, ListOffsetsRequest};
use kafka_protocol::records::RecordBatchDecoder;
use loglane_checkers::{Action, Offset, Record};
use tokio::time::{Instant, sleep};

use crate::cluster::{NodeId, System};
use crate::payload;
use crate::run::Run;
use crate::wire::{Wire, check, only, text, topic_name};

const LEAST_SURVEYS: u32 = 5;

type Topics = BTreeMap<String, Vec<MetadataResponsePartition>>;

/// Fails unless every node is ready and has every replica of every partition in sync.
pub async fn healed(run: &Run) -> Result<()> {
    run.cluster.all_ready().await?;
    let mut wire = Wire::default();
    for node in run.cluster.members() {
        if run.plan.system == System::Loglane {
            // Kafka's metadata does not show the control lane.
            let safety = run.cluster.grpc()?.admin().safe_to_stop(node).await?;
            ensure!(safety.safe, "node {node} is not safe to stop: {:?}", safety.reasons);
        }
        for (topic, partitions) in topics(&mut wire, node).await? {
            for MetadataResponsePartition { partition_index, leader_id, replica_nodes, isr_nodes, .. } in
                partitions
            {
                ensure!(
                    leader_id.0 >= 0 && replica_nodes.iter().all(|replica| isr_nodes.contains(replica)),
                    "node {node} says that {topic}-{partition_index} has leader {leader_id:?}, \
                     and {isr_nodes:?} of {replica_nodes:?} in sync"
                );
            }
        }
    }
    Ok(())
}

async fn topics(wire: &mut Wire, node: NodeId) -> Result<Topics> {
    let topics = wire.metadata(node, None).await?.topics.into_iter();
    Ok(topics.filter_map(|topic| Some((topic.name?.to_string(), topic.partitions))).collect())
}

/// What the nodes hold at one time.
#[derive(Default, PartialEq)]
struct Survey {
    topics: BTreeMap<NodeId, BTreeMap<String, i32>>,
    replicas: BTreeMap<(String, i32, NodeId), Vec<Record>>,
    /// Why it may be too early to judge.
    unsettled: Option<String>,
}

/// Records every node's topics and every replica's records.
///
/// A survey counts once the next one finds the same: a write that timed out may land late, and a scan that overlaps
/// a compaction may see a value without its tombstone.
pub async fn record_the_end(run: &Run, patience: Duration) {
    let deadline = Instant::now() + patience;
    let mut wire = Wire::default();
    let mut survey = Survey::take(run, &mut wire).await;
    for round in 1.. {
        let previous = std::mem::replace(&mut survey, Survey::take(run, &mut wire).await);
        if survey.unsettled.is_none() && survey == previous {
            break;
        }
        // On a starved machine one survey can outlast the patience.
        if Instant::now() > deadline && round >= LEAST_SURVEYS {
            let why = survey.unsettled.as_deref().unwrap_or("they keep changing");
            run.recorder.breakdown(format!("the replicas did not settle within {patience:?}: {why}"));
            break;
        }
        sleep(Duration::from_millis(500)).await;
    }

    let process = run.recorder.new_process("the last reader");
    for (node, topics) in survey.topics {
        run.recorder.observe(process, Action::ListTopics { node, topics });
    }
    for ((topic, index, node), records) in survey.replicas {
        run.recorder.observe(process, Action::Scan { key: run.recorder.key(&topic, index), node, records });
    }
}

impl Survey {
    async fn take(run: &Run, wire: &mut Wire) -> Self {
        let mut survey = Self::default();
        for node in run.cluster.members() {
            if let Err(error) = survey.visit(wire, node).await {
                survey.unsettled.get_or_insert(format!("node {node}: {error:#}"));
            }
        }
        let first = survey.topics.values().next();
        if survey.topics.values().any(|topics| Some(topics) != first) {
            survey.unsettled.get_or_insert("the nodes list different topics".to_owned());
        }
        survey
    }

    async fn visit(&mut self, wire: &mut Wire, node: NodeId) -> Result<()> {
        let mut topics = topics(wire, node).await?;
        topics.retain(|name, _| !name.starts_with("__"));
        self.topics.insert(node, topics.iter().map(|(name, all)| (name.clone(), all.len() as i32)).collect());
        let mut result = Ok(());
        for (topic, partitions) in &topics {
            for partition in
                partitions.iter().filter(|partition| partition.replica_nodes.contains(&node.into()))
            {
                let scanned = self.scan(wire, node, topic, partition).await;
                result =
                    result.and(scanned.with_context(|| format!("{topic}-{}", partition.partition_index)));
            }
        }
        result
    }

    async fn scan(
        &mut self,
        wire: &mut Wire,
        node: NodeId,
        topic: &str,
        partition: &MetadataResponsePartition,
    ) -> Result<()> {
        let (index, leader) = (partition.partition_index, partition.leader_id.0);
        ensure!(leader >= 0, "no leader");
        let start = list_offset(wire, leader, topic, index, EARLIEST).await?;
        let end = list_offset(wire, leader, topic, index, LATEST).await?;
        let (mut next, mut records) = (start, Vec::new());
        loop {
            let (batches, high_watermark) = fetch(wire, node, topic, index, next).await?;
            let reached = decode(batches, next, &mut records)?;
            if reached == next || reached >= high_watermark {
                self.replicas.insert((topic.to_owned(), index, node), records);
                ensure!(high_watermark == end, "it ends at {high_watermark}, and its leader at {end}");
                return Ok(());
            }
            next = reached;
        }
    }
}

const EARLIEST: i64 = -2;
const LATEST: i64 = -1;

async fn list_offset(wire: &mut Wire, node: NodeId, topic: &str, index: i32, which: i64) -> Result<Offset> {
    let partition = ListOffsetsPartition::default().with_partition_index(index).with_timestamp(which);
    let topic = ListOffsetsTopic::default().with_name(topic_name(topic)).with_partitions(vec![partition]);
    let request = ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![topic]);
    let answer = only(only(wire.call(node, 7, &request).await?.topics)?.partitions)?;
    check(answer.error_code)?;
    Ok(answer.offset)
}

/// At this version a follower answers too.
async fn fetch(
    wire: &mut Wire,
    node: NodeId,
    topic: &str,
    index: i32,
    from: Offset,
) -> Result<(Bytes, Offset)> {
    let partition = FetchPartition::default()
        .with_partition(index)
        .with_fetch_offset(from)
        .with_partition_max_bytes(1 << 20);
    let topic = FetchTopic::default().with_topic(topic_name(topic)).with_partitions(vec![partition]);
    let answer = wire.call(node, 12, &FetchRequest::default().with_topics(vec![topic])).await?;
    let answer = only(only(answer.responses)?.partitions)?;
    check(answer.error_code)?;
    Ok((answer.records.unwrap_or_default(), answer.high_watermark))
}

/// Adds the records from `from` on, and returns the offset after the last whole batch, which may have been emptied.
fn decode(mut batches: Bytes, from: Offset, records: &mut Vec<Record>) -> Result<Offset> {
    let int =
        |header: &[u8], at: usize| i32::from_be_bytes(header[at..at + 4].try_into().expect("four bytes"));
    let mut next = from;
    while let Some(header) = batches.get(..27)
        && let Some(length) =
            usize::try_from(int(header, 8)).ok().filter(|length| 12 + length <= batches.len())
    {
        next = i64::from_be_bytes(header[..8].try_into()?) + i64::from(int(header, 23)) + 1;
        let batch = RecordBatchDecoder::decode(&mut batches.split_to(12 + length))?;
        records.extend(batch.records.iter().filter(|record| record.offset >= from).map(|record| {
            let header = record.headers.get(&text(payload::HEADER)).and_then(Option::as_deref);
            (record.offset, payload::read(header, record.value.as_deref()))
        }));
    }
    Ok(next)
}
