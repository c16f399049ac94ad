//! The values of a consumer group's records. All but the topics have Kafka's format.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use loglane_assignors::Assignor;
use loglane_coordination::codec::{
    LOGLANE_TAG, Malformed, Reader, new_value, open_value, put_compact, put_compact_nullable, put_millis,
    put_tagged_field, put_varint,
};
use loglane_records::{TopicId, TopicSerial};

use super::Partition;
use super::stream::{StreamDetails, StreamState};
use crate::classic::Protocol;
use crate::history::Story;
use crate::step::Counts;

const VERSION: i16 = 0;
const CLASSIC_TAG: usize = 0;
/// Keeps the record of a group's topics within one write. A new coordinator takes any others for new.
const MAX_STORED_TOPICS: usize = 20_000;

/// Kafka's `ConsumerGroupMetadataValue`.
pub(crate) struct EpochValue {
    pub epoch: i32,
    pub stored_at_ms: i64,
    /// The rebalance under way.
    pub story: Option<Story>,
}

impl EpochValue {
    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut value = open_value(bytes, VERSION)?;
        let epoch = value.i32()?;
        let mut field = value.tagged_field(LOGLANE_TAG)?.ok_or(Malformed)?;
        let stored_at_ms = field.i64()?;
        let story = (!field.0.is_empty()).then(|| Story::decode(&mut field)).transpose()?;
        Ok(Self { epoch, stored_at_ms, story })
    }

    pub fn encode(epoch: i32, now_ms: i64, story: Option<&Story>) -> Bytes {
        let (mut out, mut field) = (new_value(VERSION), BytesMut::new());
        out.put_i32(epoch);
        field.put_i64(now_ms);
        if let Some(story) = story {
            story.encode(&mut field);
        }
        put_varint(&mut out, 1);
        put_tagged_field(&mut out, LOGLANE_TAG, &field);
        out.freeze()
    }
}

/// Kafka's `ConsumerGroupMemberMetadataValue`: what a member has said about itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Details {
    pub instance_id: Option<Arc<str>>,
    pub rack_id: Option<Arc<str>>,
    pub client_id: Arc<str>,
    pub client_host: Arc<str>,
    /// Sorted.
    pub topics: Vec<Arc<str>>,
    pub regex: Option<Arc<str>>,
    pub rebalance_timeout: Duration,
    pub assignor: Option<Assignor>,
    /// Set if the member speaks the classic protocol.
    pub classic: Option<ClassicDetails>,
    /// Set if a node runs the member for a stream.
    pub stream: Option<StreamDetails>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ClassicDetails {
    pub session_timeout: Duration,
    /// No name occurs twice.
    pub protocols: Vec<Protocol>,
}

impl Details {
    pub fn protocols(&self) -> &[Protocol] {
        self.classic.as_ref().map_or(&[], |classic| &classic.protocols)
    }

    pub fn custom_assignor(&self) -> Option<&Arc<str>> {
        self.stream.as_ref()?.custom_assignor.as_ref()
    }

    /// Whether an assignor could tell the two apart.
    pub fn subscribes_like(&self, other: &Self) -> bool {
        let data = |it: &Self| it.stream.as_ref().map(|it| it.user_data.clone()).unwrap_or_default();
        (&self.topics, &self.regex, self.assignor) == (&other.topics, &other.regex, other.assignor)
            && (self.custom_assignor(), data(self)) == (other.custom_assignor(), data(other))
    }

    /// No less than the size of its fields in the record.
    pub fn bytes(&self) -> usize {
        let optional = [&self.instance_id, &self.rack_id, &self.regex].into_iter().flatten();
        let names = optional.chain([&self.client_id, &self.client_host]).chain(&self.topics);
        let protocols = self.protocols().iter().map(|it| it.name.len() + it.metadata.len());
        let stream = self.stream.as_ref().map(StreamDetails::bytes);
        names.map(|name| name.len()).chain(protocols).chain(stream).map(|len| len + 16).sum()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut value = open_value(bytes, VERSION)?;
        Ok(Self {
            instance_id: value.compact_nullable_string()?.map(Arc::from),
            rack_id: value.compact_nullable_string()?.map(Arc::from),
            client_id: value.compact_string()?.into(),
            client_host: value.compact_string()?.into(),
            topics: value.compact_array(|it| it.compact_string().map(Arc::from))?,
            regex: value.compact_nullable_string()?.map(Arc::from),
            rebalance_timeout: value.millis()?,
            assignor: value.compact_nullable_string()?.and_then(Assignor::from_name),
            stream: Reader(value.0).tagged_field(LOGLANE_TAG)?.map(StreamDetails::decode).transpose()?,
            classic: value.tagged_field(CLASSIC_TAG)?.map_or(Ok(None), ClassicDetails::decode)?,
        })
    }

    pub fn encode(&self) -> Bytes {
        let mut out = new_value(VERSION);
        put_compact_nullable(&mut out, self.instance_id.as_deref());
        put_compact_nullable(&mut out, self.rack_id.as_deref());
        put_compact(&mut out, self.client_id.as_bytes());
        put_compact(&mut out, self.client_host.as_bytes());
        put_varint(&mut out, self.topics.len() + 1);
        self.topics.iter().for_each(|topic| put_compact(&mut out, topic.as_bytes()));
        put_compact_nullable(&mut out, self.regex.as_deref());
        put_millis(&mut out, self.rebalance_timeout);
        put_compact_nullable(&mut out, self.assignor.map(Assignor::name));
        // Kafka would read a missing field as a classic member without protocols.
        put_varint(&mut out, 1 + usize::from(self.stream.is_some()));
        match &self.classic {
            Some(classic) => put_tagged_field(&mut out, CLASSIC_TAG, &classic.encode()),
            None => put_tagged_field(&mut out, CLASSIC_TAG, &[ClassicDetails::NULL]),
        }
        if let Some(stream) = &self.stream {
            put_tagged_field(&mut out, LOGLANE_TAG, &stream.encode());
        }
        out.freeze()
    }
}

impl ClassicDetails {
    /// The first byte of a struct that could be null.
    const NULL: u8 = 0;
    const PRESENT: u8 = 1;

    fn decode(mut field: Reader<'_>) -> Result<Option<Self>, Malformed> {
        if field.u8()? == Self::NULL {
            return Ok(None);
        }
        let session_timeout = field.millis()?;
        let protocols = field.compact_array(|it| {
            let (name, metadata) = (it.compact_string()?.into(), Bytes::copy_from_slice(it.compact_bytes()?));
            it.tagged_field(LOGLANE_TAG).map(|_| Protocol { name, metadata })
        })?;
        Ok(Some(Self { session_timeout, protocols }))
    }

    fn encode(&self) -> BytesMut {
        let mut out = BytesMut::new();
        out.put_u8(Self::PRESENT);
        put_millis(&mut out, self.session_timeout);
        put_varint(&mut out, self.protocols.len() + 1);
        for protocol in &self.protocols {
            put_compact(&mut out, protocol.name.as_bytes());
            put_compact(&mut out, &protocol.metadata);
            put_varint(&mut out, 0);
        }
        put_varint(&mut out, 0);
        out
    }
}

/// Kafka's `ConsumerGroupCurrentMemberAssignmentValue`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Current {
    pub epoch: i32,
    /// The last epoch that the member is known to have heard of.
    pub previous_epoch: i32,
    /// The epoch at which it last joined.
    pub join_epoch: i32,
    /// Each with the member's epoch when it got the partition.
    pub assigned: BTreeMap<Partition, i32>,
    pub revoking: BTreeMap<Partition, i32>,
    pub stream: StreamState,
}

impl Current {
    pub fn held(&self) -> impl Iterator<Item = &Partition> {
        self.assigned.keys().chain(self.revoking.keys())
    }

    /// The epoch since which the member has had the partition.
    pub fn held_since(&self, partition: &Partition) -> Option<i32> {
        self.assigned.get(partition).or(self.revoking.get(partition)).copied()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut value = open_value(bytes, VERSION)?;
        let (epoch, previous_epoch, _state) = (value.i32()?, value.i32()?, value.u8()?);
        let lists = [read_partitions(&mut value)?, read_partitions(&mut value)?];
        let mut since = value.tagged_field(LOGLANE_TAG)?.ok_or(Malformed)?;
        let [assigned, revoking] =
            lists.map(|list| list.into_iter().map(|it| Ok((it, since.i32()?))).collect::<Result<_, _>>());
        let join_epoch = since.i32()?;
        let stream =
            if since.0.is_empty() { StreamState::default() } else { StreamState::decode(&mut since)? };
        Ok(Self { epoch, previous_epoch, join_epoch, assigned: assigned?, revoking: revoking?, stream })
    }

    pub fn encode(&self, is_waiting: bool, is_stream: bool) -> Bytes {
        let (mut out, mut since) = (new_value(VERSION), BytesMut::new());
        out.put_i32(self.epoch);
        out.put_i32(self.previous_epoch);
        // Kafka's UNREVOKED_PARTITIONS, UNRELEASED_PARTITIONS and STABLE.
        out.put_u8(if self.revoking.is_empty() { 2 * u8::from(is_waiting) } else { 1 });
        for list in [&self.assigned, &self.revoking] {
            put_partitions(&mut out, &Vec::from_iter(list.keys().copied()));
            list.values().for_each(|&epoch| since.put_i32(epoch));
        }
        since.put_i32(self.join_epoch);
        if is_stream {
            self.stream.encode(&mut since);
        }
        put_varint(&mut out, 1);
        put_tagged_field(&mut out, LOGLANE_TAG, &since);
        out.freeze()
    }
}

/// Reads Kafka's `ConsumerGroupTargetAssignmentMemberValue`.
pub(crate) fn decode_target(bytes: &[u8]) -> Result<Vec<Partition>, Malformed> {
    read_partitions(&mut open_value(bytes, VERSION)?)
}

pub(super) fn encode_target(target: &[Partition]) -> Bytes {
    let mut out = new_value(VERSION);
    put_partitions(&mut out, target);
    put_varint(&mut out, 0);
    out.freeze()
}

/// Reads Kafka's `ConsumerGroupTargetAssignmentMetadataValue`.
pub(crate) fn decode_target_epoch(bytes: &[u8]) -> Result<i32, Malformed> {
    open_value(bytes, VERSION)?.i32()
}

pub(super) fn encode_target_epoch(epoch: i32) -> Bytes {
    let mut out = new_value(VERSION);
    out.put_i32(epoch);
    put_varint(&mut out, 0);
    out.freeze()
}

/// A subscribed topic, as the group last saw it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Topic {
    pub name: Arc<str>,
    pub serial: TopicSerial,
    pub partitions: u32,
}

pub(crate) type Topics = BTreeMap<TopicId, Topic>;

pub(super) fn counts_of(topics: &Topics) -> impl Iterator<Item = (TopicSerial, u32)> {
    topics.values().map(|topic| (topic.serial, topic.partitions))
}

/// Reads the subscribed topics, and the counts of those that the group has stopped reading.
pub(crate) fn decode_topics(bytes: &[u8]) -> Result<(Topics, Counts), Malformed> {
    let mut value = open_value(bytes, VERSION)?;
    let topics = value.compact_array(|it| {
        let (id, name) = (it.topic_id()?, it.compact_string()?.into());
        Ok((id, Topic { name, serial: TopicSerial(it.u32()?), partitions: it.u32()? }))
    })?;
    Ok((topics, value.compact_array(|it| Ok((TopicSerial(it.u32()?), it.u32()?)))?))
}

/// Reads the group's epoch when the record of its topics was written, which is the record's last field.
pub(super) fn decode_topics_epoch(bytes: &[u8]) -> i32 {
    bytes.last_chunk().copied().map_or(0, i32::from_be_bytes)
}

pub(super) fn encode_topics(topics: &Topics, unread: &Counts, epoch: i32) -> Bytes {
    let mut out = new_value(VERSION);
    let topics = topics.iter().take(MAX_STORED_TOPICS);
    put_varint(&mut out, topics.len() + 1);
    for (id, topic) in topics {
        out.put_slice(id.0.as_bytes());
        put_compact(&mut out, topic.name.as_bytes());
        out.put_u32(topic.serial.0);
        out.put_u32(topic.partitions);
    }
    let unread = unread.iter().take(MAX_STORED_TOPICS);
    put_varint(&mut out, unread.len() + 1);
    for (serial, &partitions) in unread {
        out.put_u32(serial.0);
        out.put_u32(partitions);
    }
    out.put_i32(epoch);
    out.freeze()
}

fn read_partitions(value: &mut Reader<'_>) -> Result<Vec<Partition>, Malformed> {
    let mut partitions = Vec::new();
    for _ in 0..value.compact_len()? {
        let id = value.topic_id()?;
        for _ in 0..value.compact_len()? {
            partitions.push((id, value.u32()?));
        }
        value.tagged_field(LOGLANE_TAG)?;
    }
    Ok(partitions)
}

fn put_partitions(out: &mut BytesMut, sorted: &[Partition]) {
    let topics = sorted.chunk_by(|a, b| a.0 == b.0);
    put_varint(out, topics.clone().count() + 1);
    for topic in topics {
        out.put_slice(topic[0].0.0.as_bytes());
        put_varint(out, topic.len() + 1);
        topic.iter().for_each(|&(_, index)| out.put_u32(index));
        put_varint(out, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn member_record_has_kafkas_layout() {
        let details = Details {
            client_id: "c".into(),
            topics: vec!["t".into()],
            rebalance_timeout: Duration::from_millis(9),
            ..Details::default()
        };
        let bytes = details.encode();
        assert_eq!(bytes, b"\0\0\0\0\x02c\x01\x02\x02t\0\0\0\0\x09\0\x01\0\x01\0"[..]);
        assert_eq!(Details::decode(&bytes), Ok(details));
    }
}
