//! Produce.
//!
//! A request may name hundreds of partitions with one record each, so the answer is encoded by hand, with
//! no struct or allocation per partition.

use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::NodeEndpoint;
use kafka_protocol::protocol::{Encodable, StrBytes};
use loglane_broker::produce::{Acks, Appended, ProduceSession, Transaction, Write};
use loglane_broker::{Broker, Error};
use loglane_records::{Batch, BatchError, Compression, LeaderEpoch, NodeId, TopicId};
use loglane_state::Topic;
use loglane_state::access::{Flow, Operation, Resource};
use uuid::Uuid;

use crate::body::{Body, Reply, put_varint};
use crate::context::Context;
use crate::error::{Code, Fault, kind};
use crate::leader_hint::Hints;
use crate::wire;

/// Kafka applies a request's timeout only to `acks=all`, so other producers may send any value.
const LEADER_ACK_TIMEOUT: Duration = Duration::from_secs(30);
/// The longest encoding of a partition that has no error.
const PARTITION_BYTES: usize = 36;

const FIRST_WITH_ABORTABLE: i16 = 11;
/// A transactional producer uses this version only if it leaves the adding of partitions to the broker.
const FIRST_THAT_ADDS_PARTITIONS: i16 = 12;

pub(crate) async fn handle(mut cx: Context<'_>, mut request: ProduceRequest) -> Reply {
    let partitions = request.topic_data.iter().flat_map(|topic| &topic.partition_data);
    let bytes = partitions.flat_map(|partition| &partition.records).map(Bytes::len).sum();
    let throttle_time_ms = cx.throttle(cx.meter(Flow::Produce).record(bytes));
    cx.forget_client_id();
    // A copy, so that the frame is not kept for it.
    let transactional_id = request.transactional_id.take().map(|id| id.as_str().to_owned());
    // Without an id that the client may use, transactional batches are refused.
    let transactional_id = transactional_id
        .filter(|id| cx.caller.check(Operation::Write, Resource::TransactionalId(id)).is_ok());
    let adds_partitions = cx.version >= FIRST_THAT_ADDS_PARTITIONS;
    let transaction = transactional_id.as_deref().map(|id| Transaction { id, adds_partitions });
    let (acks, timeout) = match request.acks {
        0 => (Some(Acks::None), LEADER_ACK_TIMEOUT),
        1 => (Some(Acks::Leader), LEADER_ACK_TIMEOUT),
        -1 => (Some(Acks::All), wire::timeout(request.timeout_ms)),
        _ => (None, Duration::ZERO),
    };
    let mut session = cx.produce_session().await;
    let (plan, writes) = Plan::new(&cx, &mut session, request, acks.is_some()).await;
    let outcomes = match acks {
        Some(acks) => {
            let produced = cx.broker.produce_in(transaction, &mut session, acks, writes).await;
            drop(session);
            cx.ordered();
            produced.outcomes(timeout).await
        }
        None => Vec::new(),
    };

    if matches!(acks, Some(Acks::None)) {
        // Closing the connection is the only way to make such a producer look for the leader again.
        let refused = plan.partitions.iter().find_map(|partition| partition.refused);
        let failed = refused.or_else(|| outcomes.iter().find_map(|outcome| outcome.as_ref().err().map(kind)));
        return failed.map_or(Reply::Nothing, |code| Reply::Close(Fault::Unacknowledged(code)));
    }
    Reply::Send(plan.answer(&cx, &outcomes, throttle_time_ms))
}

/// The shape of a request, which its answer repeats. It holds no part of the frame.
struct Plan {
    topics: Vec<PlannedTopic>,
    /// Of all topics, in order. Those that are not refused are the writes.
    partitions: Vec<PlannedPartition>,
}

struct PlannedTopic {
    topic: Result<Arc<Topic>, UnknownTopic>,
    partitions: usize,
}

struct UnknownTopic {
    name: Box<str>,
    id: Uuid,
}

struct PlannedPartition {
    index: i32,
    refused: Option<Code>,
}

impl Plan {
    async fn new(
        cx: &Context<'_>,
        session: &mut ProduceSession,
        request: ProduceRequest,
        valid_acks: bool,
    ) -> (Self, Vec<Write>) {
        let count = request.topic_data.iter().map(|topic| topic.partition_data.len()).sum();
        let mut plan = Self {
            topics: Vec::with_capacity(request.topic_data.len()),
            partitions: Vec::with_capacity(count),
        };
        let mut writes = Vec::with_capacity(count);
        let mut caught_up = false;
        for data in request.topic_data {
            let mut topic = find(cx, &data);
            if topic.is_none() && !std::mem::replace(&mut caught_up, true) {
                cx.broker.caught_up().await;
                topic = find(cx, &data);
            }
            let partitions = data.partition_data.len();
            let name =
                topic.as_ref().map(|topic| &*topic.name).or((cx.version < 13).then_some(data.name.as_str()));
            let is_denied =
                name.is_some_and(|name| cx.caller.check(Operation::Write, Resource::Topic(name)).is_err());
            for PartitionProduceData { index, records, .. } in data.partition_data {
                let records = records.unwrap_or_default();
                let refused = match &topic {
                    _ if is_denied => Some(Code::TopicAuthorizationFailed),
                    None => {
                        session.unknown_topic(&data.name, TopicId(data.topic_id), index, &records);
                        Some(if cx.version >= 13 {
                            Code::UnknownTopicId
                        } else {
                            Code::UnknownTopicOrPartition
                        })
                    }
                    Some(_) if !valid_acks => Some(Code::InvalidRequiredAcks),
                    Some(_) if cx.version < 7 && is_zstd(&records) => Some(Code::UnsupportedCompressionType),
                    Some(topic) => {
                        writes.push(Write { topic: Arc::clone(topic), partition: index, records });
                        None
                    }
                };
                plan.partitions.push(PlannedPartition { index, refused });
            }
            let topic =
                topic.ok_or_else(|| UnknownTopic { name: data.name.as_str().into(), id: data.topic_id });
            plan.topics.push(PlannedTopic { topic, partitions });
        }
        (plan, writes)
    }

    fn answer(&self, cx: &Context<'_>, outcomes: &[Result<Appended, Error>], throttle_time_ms: i32) -> Body {
        let names: usize = self.topics.iter().map(|topic| topic.label().0.len() + 24).sum();
        let mut answer = Answer {
            body: cx.body(16 + names + PARTITION_BYTES * self.partitions.len()),
            version: cx.version,
            hints: Hints::default(),
        };
        let (mut partitions, mut outcomes) = (self.partitions.iter(), outcomes.iter());
        answer.body.count(self.topics.len());
        for planned in &self.topics {
            let (name, id) = planned.label();
            if cx.version >= 13 {
                answer.body.buf().put_slice(id.as_bytes())
            } else {
                answer.body.string(Some(name))
            }
            answer.body.count(planned.partitions);
            for &PlannedPartition { index, refused } in partitions.by_ref().take(planned.partitions) {
                match (refused, &planned.topic) {
                    (None, Ok(topic)) => match outcomes.next().expect("every write has an outcome") {
                        Ok(appended) => answer.appended(index, appended),
                        Err(error) => answer.failed(cx.broker, topic, index, error),
                    },
                    _ => answer.refused(index, refused.expect("an unknown topic's partitions are refused")),
                }
            }
            answer.body.no_tags();
        }
        answer.finish(cx, throttle_time_ms)
    }
}

impl PlannedTopic {
    fn label(&self) -> (&str, Uuid) {
        match &self.topic {
            Ok(topic) => (&topic.name, topic.id.0),
            Err(unknown) => (&unknown.name, unknown.id),
        }
    }
}

fn find(cx: &Context<'_>, data: &TopicProduceData) -> Option<Arc<Topic>> {
    if cx.version >= 13 { cx.broker.topic_by_id(TopicId(data.topic_id)) } else { cx.broker.topic(&data.name) }
}

fn is_zstd(records: &[u8]) -> bool {
    Batch::parse(records).is_ok_and(|batch| batch.compression() == Compression::Zstd)
}

/// A ProduceResponse being written.
struct Answer {
    body: Body,
    version: i16,
    hints: Hints,
}

impl Answer {
    fn appended(&mut self, index: i32, appended: &Appended) {
        self.numbers(index, 0, [appended.base.0, appended.append_time.unwrap_or(-1), appended.log_start.0]);
        self.details(None, None);
        self.body.no_tags();
    }

    fn refused(&mut self, index: i32, code: Code) {
        self.numbers(index, code.code(), [-1; 3]);
        self.details(None, None);
        self.body.no_tags();
    }

    fn failed(&mut self, broker: &Broker, topic: &Topic, index: i32, error: &Error) {
        let code = match kind(error) {
            // Producers can recover from the one, and not from the other.
            Code::ProducerFenced => Code::InvalidProducerEpoch,
            Code::TransactionAbortable if self.version < FIRST_WITH_ABORTABLE => Code::InvalidTxnState,
            code => code,
        };
        self.numbers(index, code.code(), [-1; 3]);
        match error {
            Error::Batch(error) => self.details(Some(error), Some(&error.to_string())),
            Error::Transaction(_) | Error::Unverified => self.details(None, Some(&error.to_string())),
            _ => self.details(None, None),
        }
        let leader = if self.version >= 10 { self.hints.leader(broker, topic, index, error) } else { None };
        match leader {
            Some((NodeId(leader), LeaderEpoch(epoch))) => {
                let mut field = [0; 9];
                field[..4].copy_from_slice(&leader.to_be_bytes());
                field[4..8].copy_from_slice(&epoch.to_be_bytes());
                self.only_tag(&field);
            }
            None => self.body.no_tags(),
        }
    }

    fn numbers(&mut self, index: i32, code: i16, [base, append_time, log_start]: [i64; 3]) {
        self.body.note_error(code);
        let mut fields = [0; 30];
        fields[..4].copy_from_slice(&index.to_be_bytes());
        fields[4..6].copy_from_slice(&code.to_be_bytes());
        fields[6..14].copy_from_slice(&base.to_be_bytes());
        fields[14..22].copy_from_slice(&append_time.to_be_bytes());
        fields[22..].copy_from_slice(&log_start.to_be_bytes());
        self.body.buf().put_slice(if self.version >= 5 { &fields } else { &fields[..22] });
    }

    /// The records at fault and the error message.
    fn details(&mut self, error: Option<&BatchError>, message: Option<&str>) {
        if self.version < 8 {
            return;
        }
        let first = error.and_then(BatchError::record_index).map(|record| (record, message));
        let others = error.map_or(&[][..], BatchError::other_records);
        self.body.count(usize::from(first.is_some()) + others.len());
        for (record, message) in first.into_iter().chain(others.iter().map(|&record| (record, None))) {
            self.body.buf().put_i32(record);
            self.body.string(message);
            self.body.no_tags();
        }
        self.body.string(message);
    }

    /// Ends a struct whose one tagged field has tag 0.
    fn only_tag(&mut self, field: &[u8]) {
        self.body.buf().put_slice(&[1, 0]);
        self.body.varint(field.len() as u32);
        self.body.buf().put_slice(field);
    }

    fn finish(mut self, cx: &Context<'_>, throttle_time_ms: i32) -> Body {
        self.body.buf().put_i32(throttle_time_ms);
        let nodes = self.hints.nodes(cx);
        if nodes.is_empty() {
            self.body.no_tags();
            return self.body;
        }
        let mut field = BytesMut::new();
        put_varint(&mut field, nodes.len() as u32 + 1);
        for node in nodes {
            NodeEndpoint::default()
                .with_node_id(node.id().0.into())
                .with_host(node.host.into())
                .with_port(node.port)
                .with_rack(node.rack.map(StrBytes::from))
                .encode(&mut field, self.version)
                .expect("leaders are named only in versions that have endpoints");
        }
        self.only_tag(&field);
        self.body
    }
}
