//! The Fetch response. It is encoded here because `kafka-protocol` would copy the records.

use bytes::BufMut;
use kafka_protocol::messages::BrokerId;
use kafka_protocol::messages::fetch_response::NodeEndpoint;
use kafka_protocol::protocol::{Encodable, StrBytes};
use loglane_broker::Error;
use loglane_broker::fetch::{Bounds, Fetched, Served, TopicKey};
use loglane_broker::offsets::EpochEnd;
use loglane_io::Chunk;
use loglane_records::{Aborted, LeaderEpoch, NodeId};
use loglane_state::metadata::Node;

use super::FIRST_WITH_FOLLOWERS;
use super::racks::Referrals;
use crate::body::Body;
use crate::context::Context;
use crate::error::{Code, kind};
use crate::leader_hint::Hints;

const FIRST_WITH_LOG_START: i16 = 5;
/// Older clients take KAFKA_STORAGE_ERROR for a fatal, unknown error.
const FIRST_WITH_STORAGE_ERROR: i16 = 6;
const FIRST_WITH_SESSIONS: i16 = 7;
const FIRST_FLEXIBLE: i16 = 12;
const FIRST_WITH_HINTS: i16 = 16;

const DIVERGING_EPOCH_TAG: u32 = 0;
const CURRENT_LEADER_TAG: u32 = 1;
const NODE_ENDPOINTS_TAG: u32 = 0;

/// About what the fields of a response, or of one of its partitions, take.
const FIELD_BYTES: usize = 48;

pub(super) struct Response {
    pub throttle_time_ms: i32,
    pub error: Option<Code>,
    pub session_id: i32,
    pub partitions: Vec<Fetched>,
    pub referrals: Referrals,
    pub is_read_committed: bool,
}

impl Response {
    pub fn encode(mut self, cx: &Context<'_>) -> Body {
        let mut body = cx.body(FIELD_BYTES * (1 + self.partitions.len()));
        body.buf().put_i32(self.throttle_time_ms);
        if cx.version >= FIRST_WITH_SESSIONS {
            body.put_error(self.error.map_or(0, |error| error.code()));
            body.buf().put_i32(self.session_id);
        }
        let mut encoder = Encoder {
            cx,
            body,
            hints: Hints::default(),
            referrals: self.referrals,
            is_read_committed: self.is_read_committed,
        };
        // As from Kafka, partitions come in the order of their turn, so a topic may appear more than once.
        let same_topic = |one: &Fetched, next: &Fetched| one.topic == next.topic;
        encoder.body.count(self.partitions.chunk_by(same_topic).count());
        for run in self.partitions.chunk_by_mut(same_topic) {
            encoder.topic(run);
        }
        encoder.finish()
    }
}

struct Encoder<'a> {
    cx: &'a Context<'a>,
    body: Body,
    hints: Hints,
    referrals: Referrals,
    is_read_committed: bool,
}

impl Encoder<'_> {
    fn topic(&mut self, partitions: &mut [Fetched]) {
        match &partitions[0].topic {
            TopicKey::Name(name) => self.body.string(Some(name)),
            TopicKey::Id(id) => self.body.buf().put_slice(id.0.as_bytes()),
        }
        self.body.count(partitions.len());
        for Fetched { topic, partition, outcome } in partitions {
            self.body.buf().put_i32(*partition);
            match outcome {
                Ok(served) => self.served(served, self.referrals.get(topic, *partition)),
                Err(error) => self.failed(topic, *partition, error),
            }
        }
        self.body.no_tags();
    }

    fn served(&mut self, served: &mut Served, referral: Option<NodeId>) {
        if referral.is_some() {
            served.records.clear();
            served.aborted.clear();
        }
        self.fields(0, Some(served.bounds), &served.aborted, referral);
        self.body.bytes_len(served.records.iter().map(Chunk::len).sum());
        for chunk in served.records.drain(..) {
            self.body.push(chunk);
        }
        // Only a flexible request can ask for the check that finds a divergence.
        let Some(EpochEnd { epoch, end }) = served.diverged else { return self.body.no_tags() };
        self.only_tag(DIVERGING_EPOCH_TAG, 4 + 8 + 1);
        self.body.buf().put_i32(epoch.0);
        self.body.buf().put_i64(end.0);
        self.body.no_tags();
    }

    fn failed(&mut self, topic: &TopicKey, partition: i32, error: &Error) {
        let code = match kind(error) {
            Code::KafkaStorageError if self.cx.version < FIRST_WITH_STORAGE_ERROR => {
                Code::NotLeaderOrFollower
            }
            code => code,
        };
        self.fields(code.code(), None, &[], None);
        self.body.bytes_len(0);
        let Some((leader, epoch)) = self.hint(topic, partition, error) else { return self.body.no_tags() };
        self.only_tag(CURRENT_LEADER_TAG, 4 + 4 + 1);
        self.body.buf().put_i32(leader.0);
        self.body.buf().put_i32(epoch.0);
        self.body.no_tags();
    }

    fn hint(&mut self, topic: &TopicKey, partition: i32, error: &Error) -> Option<(NodeId, LeaderEpoch)> {
        if self.cx.version < FIRST_WITH_HINTS {
            return None;
        }
        let topic = topic.resolve(self.cx.broker).ok()?;
        self.hints.leader(self.cx.broker, &topic, partition, error)
    }

    /// A partition's fields between its index and its records.
    fn fields(
        &mut self,
        error_code: i16,
        bounds: Option<Bounds>,
        aborted: &[Aborted],
        referral: Option<NodeId>,
    ) {
        let version = self.cx.version;
        let [high_watermark, last_stable, log_start] =
            bounds.map_or([-1; 3], |it| [it.high_watermark.0, it.last_stable.0, it.log_start.0]);
        self.body.put_error(error_code);
        let buf = self.body.buf();
        buf.put_i64(high_watermark);
        buf.put_i64(last_stable);
        if version >= FIRST_WITH_LOG_START {
            buf.put_i64(log_start);
        }
        match (self.is_read_committed, version >= FIRST_FLEXIBLE) {
            (true, _) => self.body.count(aborted.len()),
            (false, true) => self.body.varint(0), // Null.
            (false, false) => buf.put_i32(-1),
        }
        for Aborted { producer, first, .. } in aborted {
            self.body.buf().put_i64(producer.0);
            self.body.buf().put_i64(first.0);
            self.body.no_tags();
        }
        if version >= FIRST_WITH_FOLLOWERS {
            self.body.buf().put_i32(referral.map_or(-1, |node| node.0));
        }
    }

    /// Ends a struct with one tagged field, whose `len` bytes must follow.
    fn only_tag(&mut self, tag: u32, len: usize) {
        for varint in [1, tag, len as u32] {
            self.body.varint(varint);
        }
    }

    fn finish(mut self) -> Body {
        let nodes = self.hints.nodes(self.cx);
        if nodes.is_empty() {
            self.body.no_tags();
            return self.body;
        }
        let mut endpoints = Vec::new();
        for node in &nodes {
            endpoint(node)
                .encode(&mut endpoints, self.cx.version)
                .expect("a version with hints has endpoints");
        }
        let count_bytes = (nodes.len() + 1).ilog2() as usize / 7 + 1;
        self.only_tag(NODE_ENDPOINTS_TAG, count_bytes + endpoints.len());
        self.body.count(nodes.len());
        self.body.buf().put_slice(&endpoints);
        self.body
    }
}

fn endpoint(node: &Node) -> NodeEndpoint {
    NodeEndpoint::default()
        .with_node_id(BrokerId(node.id().0))
        .with_host(StrBytes::from_string(node.host.clone()))
        .with_port(node.port)
        .with_rack(node.rack.clone().map(StrBytes::from_string))
}
