//! Looks at every node: whether the cluster has healed, and at the end, all that each replica holds.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{FetchRequest, ListOffsetsRequest, OffsetFetchRequest};
use kafka_protocol::records::RecordBatchDecoder;
use loglane_checkers::{Action, Offset, Record};
use tokio::time::{Instant, sleep};

use crate::cluster::{NodeId, System};
use crate::payload;
use crate::run::Run;
use crate::wire::{Wire, check, group_id, only, text, topic_name};
use crate::workload::{COPIER_GROUP, LONGEST_TRANSACTION, QUEUE};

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
    replicas: BTreeMap<(String, i32, NodeId), Replica>,
    /// The copiers' offset on each partition of the queue, and whether it is stable.
    progress: BTreeMap<i32, (Option<Offset>, bool)>,
    /// Why it may be too early to judge.
    unsettled: Option<String>,
}

#[derive(PartialEq)]
struct Replica {
    records: Vec<Record>,
    stable: Offset,
    end: Offset,
}

/// Records every node's topics, every replica's committed records, and the copiers' offsets.
///
/// A survey counts once the next one finds the same: a write that timed out may land late, and a scan that overlaps
/// a compaction may see a value without its tombstone. Open transactions get their timeout and the time for recovery.
pub async fn record_the_end(run: &Run, patience: Duration) {
    let timed_out = Instant::now() + LONGEST_TRANSACTION;
    let (deadline, overdue) = (timed_out + patience, timed_out + run.plan.recovery);
    let mut wire = Wire::default();
    let mut survey = Survey::take(run, &mut wire).await;
    for round in 1.. {
        let is_overdue = Instant::now() > overdue;
        let previous = std::mem::replace(&mut survey, Survey::take(run, &mut wire).await);
        let (is_settled, is_open) =
            (survey.unsettled.is_none() && survey == previous, survey.has_open_transaction());
        if is_settled && (!is_open || is_overdue) {
            break;
        }
        // On a starved machine one survey can outlast the patience.
        if !is_settled && Instant::now() > deadline && round >= LEAST_SURVEYS {
            let why = survey.unsettled.as_deref().unwrap_or("they keep changing");
            run.recorder.breakdown(format!("the replicas did not settle within {patience:?}: {why}"));
            break;
        }
        sleep(Duration::from_millis(if is_open { 3000 } else { 500 })).await;
    }

    let process = run.recorder.new_process("the last reader");
    for (node, topics) in survey.topics {
        run.recorder.observe(process, Action::ListTopics { node, topics });
    }
    for ((topic, index, node), Replica { records, stable, end }) in survey.replicas {
        let key = run.recorder.key(&topic, index);
        run.recorder.observe(process, Action::Scan { key, node, records });
        run.recorder.observe(process, Action::Stable { key, node, below: stable, end });
    }
    for (index, (offset, is_stable)) in survey.progress {
        let (group, key) = (COPIER_GROUP.to_owned(), run.recorder.key(QUEUE.name, index));
        run.recorder.observe(process, Action::Progress { group, key, offset, is_stable });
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
        if run.plan.has_transactions()
            && let Err(error) = survey.ask_for_progress(wire, run.cluster.anyone()).await
        {
            survey.unsettled.get_or_insert(format!("group {COPIER_GROUP}: {error:#}"));
        }
        survey
    }

    fn has_open_transaction(&self) -> bool {
        self.replicas.values().any(|replica| replica.stable < replica.end)
            || self.progress.values().any(|(_, is_stable)| !is_stable)
    }

    async fn ask_for_progress(&mut self, wire: &mut Wire, node: NodeId) -> Result<()> {
        let topic = OffsetFetchRequestTopic::default()
            .with_name(topic_name(QUEUE.name))
            .with_partition_indexes((0..QUEUE.partitions).collect());
        let request = OffsetFetchRequest::default()
            .with_group_id(group_id(COPIER_GROUP))
            .with_topics(Some(vec![topic]))
            .with_require_stable(true);
        let coordinator = wire.coordinator(node, COPIER_GROUP).await?;
        let answer = wire.call(coordinator, 7, &request).await?;
        check(answer.error_code)?;
        for partition in only(answer.topics)?.partitions {
            let is_stable = partition.error_code != ResponseError::UnstableOffsetCommit.code();
            if is_stable {
                check(partition.error_code)?;
            }
            let offset = Some(partition.committed_offset).filter(|offset| *offset >= 0);
            self.progress.insert(partition.partition_index, (offset, is_stable));
        }
        Ok(())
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
            let answer = fetch(wire, node, topic, index, next).await?;
            let (high_watermark, stable) = (answer.high_watermark, answer.last_stable_offset);
            let reached = decode(answer, next, &mut records)?;
            if reached == next || reached >= high_watermark {
                self.replicas.insert(
                    (topic.to_owned(), index, node),
                    Replica { records, stable, end: high_watermark },
                );
                ensure!(high_watermark == end, "it ends at {high_watermark}, and its leader at {end}");
                return Ok(());
            }
            next = reached;
        }
    }
}

const EARLIEST: i64 = -2;
const LATEST: i64 = -1;
const READ_COMMITTED: i8 = 1;
/// The key of a marker that aborts: its version and its type.
const ABORT: &[u8] = &[0; 4];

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
) -> Result<PartitionData> {
    let partition = FetchPartition::default()
        .with_partition(index)
        .with_fetch_offset(from)
        .with_partition_max_bytes(1 << 20);
    let topic = FetchTopic::default().with_topic(topic_name(topic)).with_partitions(vec![partition]);
    let request = FetchRequest::default().with_isolation_level(READ_COMMITTED).with_topics(vec![topic]);
    let answer = wire.call(node, 12, &request).await?;
    let answer = only(only(answer.responses)?.partitions)?;
    check(answer.error_code)?;
    Ok(answer)
}

/// Adds the committed records from `from` on, by the rules of Kafka's consumer. Returns the offset after the last whole
/// batch, which may have been emptied.
fn decode(answer: PartitionData, from: Offset, records: &mut Vec<Record>) -> Result<Offset> {
    let int =
        |header: &[u8], at: usize| i32::from_be_bytes(header[at..at + 4].try_into().expect("four bytes"));
    let (mut next, mut batches) = (from, answer.records.unwrap_or_default());
    let (mut ahead, mut aborting) = (answer.aborted_transactions.unwrap_or_default(), BTreeSet::new());
    while let Some(header) = batches.get(..27)
        && let Some(length) =
            usize::try_from(int(header, 8)).ok().filter(|length| 12 + length <= batches.len())
    {
        next = i64::from_be_bytes(header[..8].try_into()?) + i64::from(int(header, 23)) + 1;
        let batch = RecordBatchDecoder::decode(&mut batches.split_to(12 + length))?;
        aborting.extend(ahead.extract_if(.., |it| it.first_offset < next).map(|it| it.producer_id.0));
        for record in batch.records {
            let is_aborted = record.transactional && aborting.contains(&record.producer_id);
            if record.control && record.key.as_deref() == Some(ABORT) {
                aborting.remove(&record.producer_id);
            } else if !record.control && !is_aborted && record.offset >= from {
                let header = record.headers.get(&text(payload::HEADER)).and_then(Option::as_deref);
                records.push((record.offset, payload::read(header, record.value.as_deref())));
            }
        }
    }
    Ok(next)
}
