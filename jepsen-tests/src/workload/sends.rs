//! Producers: the loop that drives a client library, and a plain one that sends each record once.

use std::collections::BTreeMap;
use std::time::SystemTime;

use anyhow::Result;
use bytes::{Bytes, BytesMut};
use fastrand::Rng;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::records::{Compression, Record, RecordBatchEncoder, RecordEncodeOptions, TimestampType};
use loglane_checkers::{Action, Key, Offset, Outcome, Process, Row, TransactionId, Value};
use tokio::task::JoinSet;

use super::{Client, REQUEST_TIMEOUT, Topic, standing_partitions};
use crate::cluster::{NodeId, System};
use crate::payload;
use crate::recorder::Pending;
use crate::run::Run;
use crate::wire::{self, Wire, check, only, text, topic_name};

/// The most unanswered sends of one producer to one partition.
const WINDOW: usize = 16;

/// A record to send.
pub struct Draft<'a> {
    pub topic: &'a str,
    pub index: i32,
    pub value: Value,
    row: Option<Row>,
    pub transaction: Option<TransactionId>,
}

impl<'a> Draft<'a> {
    pub fn new(run: &Run, topic: &'a str, index: i32, compacted: bool, random: &mut Rng) -> Self {
        let value = run.recorder.new_value();
        // Rows go out of use as the run goes on, so that many end deleted or with an old value.
        let row = compacted
            .then(|| Row { id: (value / 100) as u32 + random.u32(..4), tombstone: random.u8(..4) == 0 });
        Self { topic, index, value, row, transaction: None }
    }

    pub fn key(&self) -> Option<Vec<u8>> {
        self.row.map(|row| row.id.to_string().into_bytes())
    }

    pub fn body(&self) -> Option<Vec<u8>> {
        self.row.is_none_or(|row| !row.tombstone).then(|| payload::body(self.value))
    }

    pub fn begin(&self, run: &Run, process: Process) -> Pending {
        let key = run.recorder.key(self.topic, self.index);
        let Self { value, row, transaction, .. } = *self;
        run.recorder.begin(process, Action::Send { key, value, row, offset: None, transaction })
    }
}

/// The offset of a send, if its answer names it.
pub type Sent = Result<Option<Offset>, Outcome>;

/// A client library's idempotent producer, set never to give up on a record.
pub trait Producer {
    const ROLE: &str;

    /// Returns once the record has its place in the producer's queue.
    async fn enqueue(&self, draft: &Draft<'_>) -> Result<impl Future<Output = Sent> + Send + use<Self>>;
}

/// Sends small bursts, so that batches and requests overlap.
pub async fn send_bursts<P: Producer + 'static>(mut client: Client, producer: P) -> Result<()> {
    let run = client.run.clone();
    let (process, partitions) = (run.recorder.new_process(P::ROLE), standing_partitions(&run));
    let (mut answers, mut unanswered) = (JoinSet::new(), BTreeMap::<Key, usize>::new());
    while client.pace(200).await {
        while let Some(answered) = answers.try_join_next() {
            *unanswered.entry(answered?).or_default() -= 1;
        }
        let (topic, index) = partitions[client.random.usize(..partitions.len())];
        let key = run.recorder.key(topic.name, index);
        let waiting = unanswered.entry(key).or_default();
        for _ in 0..client.random.usize(1..=6).min(WINDOW - *waiting) {
            let draft = Draft::new(&run, topic.name, index, topic.compacted, &mut client.random);
            let (pending, run) = (draft.begin(&run, process), run.clone());
            let answer = producer.enqueue(&draft).await?;
            *waiting += 1;
            answers.spawn(async move {
                run.recorder.end(pending, answer.await);
                key
            });
            if client.random.u8(..3) == 0 {
                client.pace(2).await;
            }
        }
    }
    answers.join_all().await;
    Ok(())
}

/// Sends to one partition, a record at a time.
pub async fn send_plainly(mut client: Client, topic: &Topic, index: i32) -> Result<()> {
    let mut producer = Plain::new(&client.run);
    while client.pace(400).await {
        producer.send(&mut client, topic.name, index, topic.compacted).await;
    }
    Ok(())
}

/// A producer without idempotence or retries. Only such a one learns that a write was refused. It stays with a leader
/// until that fails it, so it also finds any that goes on serving after it was deposed.
pub struct Plain {
    process: Process,
    wire: Wire,
    leader: Option<(Key, NodeId)>,
}

impl Plain {
    pub fn new(run: &Run) -> Self {
        let process = run.recorder.new_process("a plain producer");
        Self { process, wire: Wire::with_timeout(REQUEST_TIMEOUT), leader: None }
    }

    pub async fn send(&mut self, client: &mut Client, topic: &str, index: i32, compacted: bool) {
        let run = &client.run;
        let key = run.recorder.key(topic, index);
        let draft = Draft::new(run, topic, index, compacted, &mut client.random);
        let pending = draft.begin(run, self.process);
        let leader = match self.leader.take() {
            Some((known, leader)) if known == key => Ok(leader),
            _ => self.wire.leader(run.cluster.anyone(), topic, index).await,
        };
        let sent = match leader {
            Ok(leader) => match self.produce(run.plan.system, leader, &draft).await {
                Ok(offset) => {
                    self.leader = Some((key, leader));
                    Ok(Some(offset))
                }
                Err(error) => Err(wire::outcome(&error, |code| is_refusal(run.plan.system, code))),
            },
            Err(error) => Err(Outcome::Failed(format!("not sent: {error:#}"))),
        };
        run.recorder.end(pending, sent);
    }

    async fn produce(&mut self, system: System, leader: NodeId, draft: &Draft<'_>) -> Result<Offset> {
        let partition =
            PartitionProduceData::default().with_index(draft.index).with_records(Some(batch(draft)?));
        let topic = TopicProduceData::default()
            .with_name(topic_name(draft.topic))
            .with_partition_data(vec![partition]);
        // The weakest setting with which each system promises to keep a record.
        let acks = if system == System::Loglane { 1 } else { -1 };
        let request =
            ProduceRequest::default().with_acks(acks).with_timeout_ms(2500).with_topic_data(vec![topic]);
        let answer = only(only(self.wire.call(leader, 9, &request).await?.responses)?.partition_responses)?;
        check(answer.error_code)?;
        Ok(answer.base_offset)
    }
}

/// Loglane promises that only a timeout leaves the outcome open. Kafka gives most errors after an append too.
fn is_refusal(system: System, code: ResponseError) -> bool {
    match system {
        System::Loglane => code != ResponseError::RequestTimedOut,
        System::Kafka => code == ResponseError::NotEnoughReplicas,
    }
}

fn batch(draft: &Draft<'_>) -> Result<Bytes> {
    let record = Record {
        transactional: false,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: -1,
        producer_id: -1,
        producer_epoch: -1,
        timestamp_type: TimestampType::Creation,
        offset: 0,
        sequence: -1,
        timestamp: SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as i64,
        key: draft.key().map(Bytes::from),
        value: draft.body().map(Bytes::from),
        headers: [(text(payload::HEADER), Some(payload::header(draft.value).into()))].into_iter().collect(),
    };
    let mut batch = BytesMut::new();
    RecordBatchEncoder::encode(
        &mut batch,
        [&record],
        &RecordEncodeOptions { version: 2, compression: Compression::None },
    )?;
    Ok(batch.freeze())
}
