//! Metadata.
//!
//! It is encoded by hand: it may list 100,000 partitions, and a struct with three vectors for each
//! would hold the thread for longer than a Raft heartbeat.

use bytes::BufMut;
use kafka_protocol::messages::MetadataRequest;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use loglane_broker::Error;
use loglane_broker::cluster::{Cluster, LaneView, Topics};
use loglane_guard::Caller;
use loglane_records::{LeaderEpoch, NodeId, TopicId};
use loglane_state::access::Resource;
use loglane_state::metadata::TopicRef;
use loglane_state::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC, Topic};
use rustc_hash::FxHashMap;
use uuid::Uuid;

use crate::body::Body;
use crate::cluster::{OPERATIONS_OMITTED, cluster_operations};
use crate::context::Context;
use crate::error::{Code, kind};

/// About what a partition with three replicas, or a topic without its partitions, takes in an answer.
const ITEM_BYTES: usize = 56;

pub(crate) async fn handle(cx: Context<'_>, request: MetadataRequest) -> Body {
    let asked = request.topics.as_deref().filter(|topics| cx.version > 0 || !topics.is_empty());
    // Versions 10 and 11 have fields for asking by id, but Kafka refuses their use.
    let is_valid = |topic: &MetadataRequestTopic| match cx.version {
        ..12 => topic.name.is_some() && topic.topic_id.is_nil(),
        _ => topic.name.is_some() || !topic.topic_id.is_nil(),
    };
    let valid = asked.unwrap_or_default().iter().all(is_valid);
    let wanted = asked.map(Wanted::distinct);
    let refs: Option<Vec<_>> =
        wanted.as_ref().map(|all| all.iter().filter(|_| valid).map(Wanted::reference).collect());
    let mut described =
        cx.caller.describe_topics(cx.broker, refs.as_deref(), request.allow_auto_topic_creation).await;
    cx.broker.add_lately_lost(&mut described.cluster.nodes);
    described.cluster.nodes = described.cluster.nodes.drain(..).map(|node| cx.reachable(node)).collect();

    let partitions: usize = described.topics.iter().flatten().map(|topic| topic.lanes.len()).sum();
    let capacity = ITEM_BYTES * (1 + described.cluster.nodes.len() + described.topics.len() + partitions);
    let _room = cx.room_if_large(capacity).await;

    let operations_of = request.include_topic_authorized_operations.then_some(cx.caller);
    let mut answer = Answer { body: cx.body(capacity), version: cx.version, operations_of };
    answer.cluster(cx.broker.cluster_id(), &described.cluster);
    let wanted = wanted.unwrap_or_default();
    if valid {
        answer.topics(&described, &wanted);
    } else {
        answer.body.count(wanted.len());
        wanted.iter().for_each(|&topic| answer.missing(topic, Code::InvalidRequest));
    }
    if (8..=10).contains(&cx.version) {
        answer.body.buf().put_i32(cluster_operations(&cx, request.include_cluster_authorized_operations));
    }
    if cx.version >= 13 {
        answer.body.put_error(if valid { 0 } else { Code::InvalidRequest.code() });
    }
    answer.body.no_tags();
    answer.body
}

/// A topic as a request names it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Wanted<'a> {
    Name(&'a str),
    Id(Uuid),
}

impl<'a> Wanted<'a> {
    /// Without repeats, or a small request could ask for a huge answer.
    fn distinct(topics: &'a [MetadataRequestTopic]) -> Vec<Self> {
        let mut seen = std::collections::HashSet::new();
        let wanted = topics.iter().map(|topic| match &topic.name {
            Some(name) if topic.topic_id.is_nil() => Self::Name(name),
            _ => Self::Id(topic.topic_id),
        });
        wanted.filter(|&topic| seen.insert(topic)).collect()
    }

    fn reference(&self) -> TopicRef {
        match *self {
            Self::Name(name) => TopicRef::by_name(name),
            Self::Id(id) => TopicRef::by_id(TopicId(id)),
        }
    }
}

/// A MetadataResponse being written.
struct Answer<'a> {
    body: Body,
    version: i16,
    /// The client, if it asks what it may do to each topic.
    operations_of: Option<&'a Caller>,
}

impl Answer<'_> {
    fn cluster(&mut self, id: &str, cluster: &Cluster) {
        let Self { body, version, .. } = self;
        if *version >= 3 {
            let throttle_time_ms = 0;
            body.buf().put_i32(throttle_time_ms);
        }
        body.count(cluster.nodes.len());
        for node in &cluster.nodes {
            body.buf().put_i32(node.id().0);
            body.string(Some(&node.host));
            body.buf().put_i32(node.port);
            if *version >= 1 {
                body.string(node.rack.as_deref());
            }
            body.no_tags();
        }
        if *version >= 2 {
            body.string(Some(id));
        }
        if *version >= 1 {
            body.buf().put_i32(cluster.controller.0);
        }
    }

    /// `wanted` lines up with `described`, or is empty if all topics were asked for.
    fn topics(&mut self, described: &Topics, wanted: &[Wanted<'_>]) {
        // All partitions of a lane differ only in their index, unless they have moved, so each repeats the bytes of the first.
        let mut encoded = FxHashMap::default();
        self.body.count(described.topics.len());
        for (at, topic) in described.topics.iter().enumerate() {
            let topic = match topic {
                Ok(topic) => topic,
                // The topic may be on its way. Clients ask again on this code.
                Err(Error::TimedOut) => {
                    self.missing(wanted[at], Code::LeaderNotAvailable);
                    continue;
                }
                Err(error) => {
                    self.missing(wanted[at], kind(error));
                    continue;
                }
            };
            self.found(topic);
            for (index, &lane) in topic.lanes.iter().enumerate() {
                let start = self.body.buf().len();
                let kind = (lane, topic.epoch_base(index as u32));
                if let Some(bytes) = encoded.get(&kind) {
                    self.body.buf().put_slice(Vec::as_slice(bytes));
                } else {
                    let lane = described.lane(lane);
                    self.partition(lane, lane.epoch_of(topic, index as u32));
                    encoded.insert(kind, self.body.buf()[start..].to_vec());
                }
                self.body.buf()[start + 2..start + 6].copy_from_slice(&(index as i32).to_be_bytes());
            }
            self.end_topic(Some(&topic.name));
        }
    }

    fn found(&mut self, topic: &Topic) {
        self.start_topic(0, Some(&topic.name), topic.id.0, topic.internal);
        self.body.count(topic.lanes.len());
    }

    fn missing(&mut self, topic: Wanted<'_>, code: Code) {
        match topic {
            Wanted::Name(name) => {
                let is_internal = [OFFSETS_TOPIC, TRANSACTIONS_TOPIC].contains(&name);
                self.start_topic(code.code(), Some(name), Uuid::nil(), is_internal)
            }
            Wanted::Id(id) => self.start_topic(code.code(), (self.version < 12).then_some(""), id, false),
        }
        self.body.count(0);
        self.end_topic(match topic {
            Wanted::Name(name) if code != Code::TopicAuthorizationFailed => Some(name),
            _ => None,
        });
    }

    fn start_topic(&mut self, code: i16, name: Option<&str>, id: Uuid, internal: bool) {
        self.body.put_error(code);
        self.body.string(name);
        if self.version >= 10 {
            self.body.buf().put_slice(id.as_bytes());
        }
        if self.version >= 1 {
            self.body.buf().put_u8(internal.into());
        }
    }

    /// With a `name`, the client may learn what it may do to the topic.
    fn end_topic(&mut self, name: Option<&str>) {
        if self.version >= 8 {
            let operations =
                self.operations_of.zip(name).map(|(caller, name)| caller.operations(Resource::Topic(name)));
            self.body.buf().put_i32(operations.unwrap_or(OPERATIONS_OMITTED));
        }
        self.body.no_tags();
    }

    /// Partition 0 as it would be in `lane`.
    fn partition(&mut self, lane: &LaneView, epoch: LeaderEpoch) {
        let (code, leader) = match lane.leader {
            Some(leader) => (0, leader.0),
            None => (Code::LeaderNotAvailable.code(), -1),
        };
        self.body.put_error(code);
        self.body.buf().put_i32(0);
        self.body.buf().put_i32(leader);
        if self.version >= 7 {
            self.body.buf().put_i32(epoch.0);
        }
        self.nodes(&lane.replicas);
        self.nodes(&lane.in_sync);
        if self.version >= 5 {
            self.nodes(&lane.offline);
        }
        self.body.no_tags();
    }

    fn nodes(&mut self, nodes: &[NodeId]) {
        self.body.count(nodes.len());
        nodes.iter().for_each(|node| self.body.buf().put_i32(node.0));
    }
}
