//! The records of `__consumer_offsets`, in Kafka's format.
//!
//! Values are of version 4, the first with tagged fields. What Loglane adds travels in a tagged field
//! of its own, which Kafka's tools skip.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use loglane_records::{LeaderEpoch, Offset, TopicId, TopicSerial};

use crate::codec::{
    Malformed, Reader, put_compact, put_compact_nullable, put_string, put_tagged_field, put_varint,
};

/// The most that one request may write. Its records commit together, so they must fit one Raft entry.
pub const MAX_WRITE_BYTES: usize = 32 << 20;

const SCRATCH_BYTES: usize = 4096;
const OFFSET_KEY: i16 = 1;
const GROUP_KEY: i16 = 2;
const VALUE_VERSION: i16 = 4;
const TOPIC_ID_TAG: usize = 0;
/// Far above the tags that Kafka hands out, which count up from 0.
const LOGLANE_TAG: usize = 0x4c4c;

/// One record to append. Without a value it is a tombstone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub key: Bytes,
    pub value: Option<Bytes>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Key<'a> {
    Offset { group: &'a str, topic: &'a str, partition: i32 },
    Group(&'a str),
}

impl<'a> Key<'a> {
    pub fn decode(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut key = Reader(bytes);
        match key.i16()? {
            OFFSET_KEY => {
                Ok(Self::Offset { group: key.string()?, topic: key.string()?, partition: key.i32()? })
            }
            GROUP_KEY => Ok(Self::Group(key.string()?)),
            _ => Err(Malformed),
        }
    }

    /// Encodes at the start of `scratch`, whose allocation many records share.
    pub fn encode(self, scratch: &mut BytesMut) -> Bytes {
        if scratch.capacity() < SCRATCH_BYTES / 16 {
            scratch.reserve(SCRATCH_BYTES);
        }
        match self {
            Self::Offset { group, topic, partition } => {
                scratch.put_i16(OFFSET_KEY);
                put_string(scratch, group);
                put_string(scratch, topic);
                scratch.put_i32(partition);
            }
            Self::Group(group) => {
                scratch.put_i16(GROUP_KEY);
                put_string(scratch, group);
            }
        }
        scratch.split().freeze()
    }
}

/// No less than the size of an offset's record in a batch.
pub(crate) fn offset_record_bytes(group: &str, topic: &str, metadata: &str) -> usize {
    96 + group.len() + topic.len() + metadata.len()
}

/// Kafka's `OffsetCommitValue`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct OffsetValue<'a> {
    pub offset: Offset,
    pub leader_epoch: LeaderEpoch,
    pub metadata: &'a str,
    pub committed_at_ms: i64,
    /// Tells the topic from an earlier or later one of the same name.
    pub serial: TopicSerial,
}

impl<'a> OffsetValue<'a> {
    pub fn decode(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut value = open_value(bytes)?;
        Ok(Self {
            offset: Offset(value.i64()?),
            leader_epoch: LeaderEpoch(value.i32()?),
            metadata: value.compact_string()?,
            committed_at_ms: value.i64()?,
            serial: TopicSerial(value.tagged_field(LOGLANE_TAG)?.ok_or(Malformed)?.u32()?),
        })
    }

    /// The topic's id is for those who read the log with Kafka's tools. Checkpoints leave it out.
    pub fn encode(&self, topic_id: Option<TopicId>, scratch: &mut BytesMut) -> Bytes {
        scratch.put_i16(VALUE_VERSION);
        scratch.put_i64(self.offset.0);
        scratch.put_i32(self.leader_epoch.0);
        put_compact(scratch, self.metadata.as_bytes());
        scratch.put_i64(self.committed_at_ms);
        put_varint(scratch, 1 + usize::from(topic_id.is_some()));
        if let Some(id) = topic_id {
            put_tagged_field(scratch, TOPIC_ID_TAG, id.0.as_bytes());
        }
        put_tagged_field(scratch, LOGLANE_TAG, &self.serial.0.to_be_bytes());
        scratch.split().freeze()
    }
}

/// Kafka's `GroupMetadataValue`: one generation of a classic group, with its assignment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct GroupValue {
    pub protocol_type: Arc<str>,
    pub generation: i32,
    pub protocol: Option<Arc<str>>,
    pub leader: Option<Arc<str>>,
    pub stored_at_ms: i64,
    pub members: Vec<MemberValue>,
    /// The subscribed topics and their partition counts when the generation began.
    pub assigned_topics: BTreeMap<TopicSerial, u32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct MemberValue {
    pub id: Arc<str>,
    pub instance_id: Option<Arc<str>>,
    pub client_id: Arc<str>,
    pub client_host: Arc<str>,
    pub rebalance_timeout: Duration,
    pub session_timeout: Duration,
    pub subscription: Bytes,
    pub assignment: Bytes,
}

impl GroupValue {
    /// Reads only the protocol type, which comes first.
    pub fn protocol_type(bytes: &[u8]) -> Result<&str, Malformed> {
        open_value(bytes)?.compact_string()
    }

    pub fn decode(bytes: &Bytes) -> Result<Self, Malformed> {
        let mut value = open_value(bytes)?;
        Ok(Self {
            protocol_type: value.compact_string()?.into(),
            generation: value.i32()?,
            protocol: value.compact_nullable_string()?.map(Arc::from),
            leader: value.compact_nullable_string()?.map(Arc::from),
            stored_at_ms: value.i64()?,
            members: (0..value.compact_len()?)
                .map(|_| MemberValue::decode(&mut value, bytes))
                .collect::<Result<_, _>>()?,
            assigned_topics: {
                let mut field = value.tagged_field(LOGLANE_TAG)?.ok_or(Malformed)?;
                (0..field.compact_len()?)
                    .map(|_| Ok((TopicSerial(field.u32()?), field.u32()?)))
                    .collect::<Result<_, _>>()?
            },
        })
    }

    pub fn encode(&self) -> Bytes {
        let mut out = BytesMut::new();
        out.put_i16(VALUE_VERSION);
        put_compact(&mut out, self.protocol_type.as_bytes());
        out.put_i32(self.generation);
        put_compact_nullable(&mut out, self.protocol.as_deref());
        put_compact_nullable(&mut out, self.leader.as_deref());
        out.put_i64(self.stored_at_ms);
        put_varint(&mut out, self.members.len() + 1);
        for member in &self.members {
            member.encode(&mut out);
        }
        let mut field = BytesMut::new();
        put_varint(&mut field, self.assigned_topics.len() + 1);
        for (serial, &partitions) in &self.assigned_topics {
            field.put_u32(serial.0);
            field.put_u32(partitions);
        }
        put_varint(&mut out, 1);
        put_tagged_field(&mut out, LOGLANE_TAG, &field);
        out.freeze()
    }
}

impl MemberValue {
    fn decode(value: &mut Reader<'_>, whole: &Bytes) -> Result<Self, Malformed> {
        let duration = |ms: u32| Duration::from_millis(ms.into());
        let member = Self {
            id: value.compact_string()?.into(),
            instance_id: value.compact_nullable_string()?.map(Arc::from),
            client_id: value.compact_string()?.into(),
            client_host: value.compact_string()?.into(),
            rebalance_timeout: duration(value.u32()?),
            session_timeout: duration(value.u32()?),
            subscription: whole.slice_ref(value.compact_bytes()?),
            assignment: whole.slice_ref(value.compact_bytes()?),
        };
        value.tagged_field(LOGLANE_TAG)?;
        Ok(member)
    }

    fn encode(&self, out: &mut BytesMut) {
        put_compact(out, self.id.as_bytes());
        put_compact_nullable(out, self.instance_id.as_deref());
        put_compact(out, self.client_id.as_bytes());
        put_compact(out, self.client_host.as_bytes());
        for timeout in [self.rebalance_timeout, self.session_timeout] {
            out.put_i32(i32::try_from(timeout.as_millis()).unwrap_or(i32::MAX));
        }
        put_compact(out, &self.subscription);
        put_compact(out, &self.assignment);
        put_varint(out, 0);
    }
}

fn open_value(bytes: &[u8]) -> Result<Reader<'_>, Malformed> {
    let mut value = Reader(bytes);
    if value.i16()? == VALUE_VERSION { Ok(value) } else { Err(Malformed) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offset_record_has_kafkas_layout() {
        let mut scratch = BytesMut::new();
        let key = Key::Offset { group: "g", topic: "to", partition: 3 };
        let bytes = key.encode(&mut scratch);
        assert_eq!(bytes, b"\0\x01\0\x01g\0\x02to\0\0\0\x03"[..]);
        assert_eq!(Key::decode(&bytes), Ok(key));

        let value = OffsetValue {
            offset: Offset(5),
            leader_epoch: LeaderEpoch(2),
            metadata: "m",
            committed_at_ms: 9,
            serial: TopicSerial(7),
        };
        let bytes = value.encode(Some(TopicId(uuid::Uuid::from_bytes([1; 16]))), &mut scratch);
        let fields = b"\0\x04\0\0\0\0\0\0\0\x05\0\0\0\x02\x02m\0\0\0\0\0\0\0\x09";
        assert_eq!(bytes, [&fields[..], b"\x02\0\x10", &[1; 16], b"\xcc\x98\x01\x04\0\0\0\x07"].concat());
        assert_eq!(OffsetValue::decode(&bytes), Ok(value));
    }

    #[test]
    fn group_record_round_trips_and_every_truncation_is_malformed() {
        let value = GroupValue {
            protocol_type: "consumer".into(),
            generation: 4,
            protocol: Some("range".into()),
            leader: Some("a".into()),
            stored_at_ms: 77,
            members: vec![MemberValue {
                id: "a".into(),
                instance_id: None,
                client_id: "client".into(),
                client_host: "/127.0.0.1".into(),
                rebalance_timeout: Duration::from_secs(300),
                session_timeout: Duration::from_secs(45),
                subscription: vec![1; 200].into(),
                assignment: Bytes::new(),
            }],
            assigned_topics: [(TopicSerial(3), 12)].into(),
        };
        let bytes = value.encode();
        assert_eq!(GroupValue::decode(&bytes), Ok(value));
        for len in 0..bytes.len() {
            assert_eq!(GroupValue::decode(&bytes.slice(..len)), Err(Malformed));
        }
    }
}
