//! Kafka's protocol, one request at a time and never retried, for what librdkafka hides: which node answered, how
//! often a request was sent, and under which epoch.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{
    FindCoordinatorRequest, GroupId, MetadataRequest, MetadataResponse, RequestHeader, ResponseHeader,
    TopicName,
};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};
use loglane_checkers::Outcome;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::cluster::network::address;
use crate::cluster::{KAFKA_PORT, NodeId};

pub struct Wire {
    timeout: Duration,
    idle: BTreeMap<NodeId, TcpStream>,
}

impl Default for Wire {
    fn default() -> Self {
        Self::with_timeout(Duration::from_secs(10))
    }
}

impl Wire {
    pub fn with_timeout(timeout: Duration) -> Self {
        Self { timeout, idle: BTreeMap::new() }
    }

    pub async fn call<R: Request>(&mut self, node: NodeId, version: i16, request: &R) -> Result<R::Response> {
        let mut frame = BytesMut::new();
        frame.put_u32(0);
        RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_client_id(Some(text("jepsen")))
            .encode(&mut frame, R::header_version(version))?;
        request.encode(&mut frame, version)?;
        let size = frame.len() as u32 - 4;
        frame[..4].copy_from_slice(&size.to_be_bytes());

        let mut answer = tokio::time::timeout(self.timeout, self.exchange(node, &frame))
            .await
            .with_context(|| format!("node {node} did not answer"))?
            .with_context(|| format!("node {node}"))?;
        ResponseHeader::decode(&mut answer, R::Response::header_version(version))?;
        R::Response::decode(&mut answer, version)
    }

    /// A connection is kept only after a whole exchange, so no answer is ever taken for another request's.
    async fn exchange(&mut self, node: NodeId, frame: &[u8]) -> std::io::Result<Bytes> {
        let mut stream = match self.idle.remove(&node) {
            Some(stream) => stream,
            None => TcpStream::connect((address(node), KAFKA_PORT)).await?,
        };
        stream.set_nodelay(true)?;
        stream.write_all(frame).await?;
        let mut answer = vec![0; stream.read_u32().await? as usize];
        stream.read_exact(&mut answer).await?;
        self.idle.insert(node, stream);
        Ok(answer.into())
    }

    /// Of some topics, or of all.
    pub async fn metadata(&mut self, node: NodeId, topics: Option<&[&str]>) -> Result<MetadataResponse> {
        let entry = |name: &&str| MetadataRequestTopic::default().with_name(Some(topic_name(name)));
        let request = MetadataRequest::default()
            .with_topics(topics.map(|topics| topics.iter().map(entry).collect()))
            .with_allow_auto_topic_creation(false);
        self.call(node, 12, &request).await
    }

    /// Whom `node` takes for a partition's leader.
    pub async fn leader(&mut self, node: NodeId, topic: &str, index: i32) -> Result<NodeId> {
        let metadata = self.metadata(node, Some(&[topic])).await?;
        let mut partitions = metadata.topics.iter().flat_map(|topic| &topic.partitions);
        let leader =
            partitions.find(|partition| partition.partition_index == index).map(|found| found.leader_id.0);
        leader.filter(|leader| *leader >= 0).with_context(|| format!("{topic}-{index} has no leader"))
    }

    /// Whom `node` takes for a group's coordinator.
    pub async fn coordinator(&mut self, node: NodeId, group: &str) -> Result<NodeId> {
        let found = self.call(node, 3, &FindCoordinatorRequest::default().with_key(text(group))).await?;
        check(found.error_code)?;
        Ok(found.node_id.0)
    }
}

pub fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

pub fn topic_name(name: &str) -> TopicName {
    TopicName(text(name))
}

pub fn group_id(name: &str) -> GroupId {
    GroupId(text(name))
}

/// Turns an error code into an error, which [`code`] gives back.
pub fn check(code: i16) -> Result<()> {
    match ResponseError::try_from_code(code) {
        Some(error) => bail!(error),
        None => Ok(()),
    }
}

pub fn code(error: &anyhow::Error) -> Option<ResponseError> {
    error.downcast_ref().copied()
}

/// The outcome of a request that got an error, given which error codes say that it had no effect.
pub fn outcome(error: &anyhow::Error, is_refusal: impl Fn(ResponseError) -> bool) -> Outcome {
    let message = format!("{error:#}");
    if code(error).is_some_and(is_refusal) { Outcome::Failed(message) } else { Outcome::Unknown(message) }
}

/// The one item of an answer to a request for one.
pub fn only<T>(items: Vec<T>) -> Result<T> {
    items.into_iter().next().context("the answer is empty")
}
