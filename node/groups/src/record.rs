//! The records of `__consumer_offsets`, in Kafka's format.
//!
//! What Loglane adds travels in a tagged field or under a type of key of its own, both of which Kafka's
//! tools skip. This file has the keys, and the value of an offset. Each kind of group has its own values.

use std::sync::Arc;

use bytes::{BufMut, Bytes, BytesMut};
use loglane_coordination::codec::{
    LOGLANE_TAG, Malformed, Reader, open_value, put_compact, put_string, put_tagged_field, put_varint,
};
use loglane_records::{LeaderEpoch, Offset, TopicId, TopicSerial};

use crate::classic::record::GroupValue;
use crate::history::Rebalance;
use crate::{consumer, steering};

/// The most that one request may write. Its records commit together, so they must fit one Raft entry.
pub const MAX_WRITE_BYTES: usize = 32 << 20;

const SCRATCH_BYTES: usize = 4096;
/// The first with tagged fields.
const VALUE_VERSION: i16 = 4;
const TOPIC_ID_TAG: usize = 0;

/// The types of keys. Kafka's count up from 0.
mod key_type {
    pub const OFFSET: i16 = 1;
    pub const CLASSIC: i16 = 2;
    pub const EPOCH: i16 = 3;
    pub const MEMBER: i16 = 5;
    pub const TARGET_EPOCH: i16 = 6;
    pub const TARGET: i16 = 7;
    pub const CURRENT: i16 = 8;
    pub const TOPICS: i16 = 0x4c00;
    pub const HISTORY: i16 = 0x4c01;
    pub const FENCE: i16 = 0x4c02;
    pub const BLOCK: i16 = 0x4c03;
    pub const PENDING: i16 = 0x4c04;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Key<'a> {
    Offset {
        group: &'a str,
        topic: &'a str,
        partition: i32,
    },
    /// The offsets of neighbouring partitions. Only in checkpoints.
    Block {
        group: &'a str,
        topic: &'a str,
        block: i32,
    },
    /// The offsets that open transactions have for a partition. Only in checkpoints.
    Pending {
        group: &'a str,
        topic: &'a str,
        partition: i32,
    },
    Part(&'a str, Part),
}

/// One of a group's records, other than an offset.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Part {
    /// All of a classic group.
    Classic,
    /// Its presence makes the group a consumer group.
    Epoch,
    TargetEpoch,
    Topics,
    Fence,
    History(u8),
    Member(Arc<str>),
    Target(Arc<str>),
    Current(Arc<str>),
}

impl<'a> Key<'a> {
    pub fn decode(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut key = Reader(bytes);
        let (key_type, group) = (key.i16()?, key.string()?);
        let part = match key_type {
            key_type::OFFSET => {
                return Ok(Self::Offset { group, topic: key.string()?, partition: key.i32()? });
            }
            key_type::BLOCK => return Ok(Self::Block { group, topic: key.string()?, block: key.i32()? }),
            key_type::PENDING => {
                return Ok(Self::Pending { group, topic: key.string()?, partition: key.i32()? });
            }
            key_type::CLASSIC => Part::Classic,
            key_type::EPOCH => Part::Epoch,
            key_type::TARGET_EPOCH => Part::TargetEpoch,
            key_type::TOPICS => Part::Topics,
            key_type::FENCE => Part::Fence,
            key_type::HISTORY => Part::History(key.u8()?),
            key_type::MEMBER => Part::Member(key.string()?.into()),
            key_type::TARGET => Part::Target(key.string()?.into()),
            key_type::CURRENT => Part::Current(key.string()?.into()),
            _ => return Err(Malformed),
        };
        Ok(Self::Part(group, part))
    }

    /// Encodes at the start of `scratch`, whose allocation many records share.
    pub fn encode(&self, scratch: &mut BytesMut) -> Bytes {
        if scratch.capacity() < SCRATCH_BYTES / 16 {
            scratch.reserve(SCRATCH_BYTES);
        }
        let (key_type, group) = match self {
            Self::Offset { group, .. } => (key_type::OFFSET, group),
            Self::Block { group, .. } => (key_type::BLOCK, group),
            Self::Pending { group, .. } => (key_type::PENDING, group),
            Self::Part(group, part) => (part.key_type(), group),
        };
        scratch.put_i16(key_type);
        put_string(scratch, group);
        match self {
            Self::Offset { topic, partition: index, .. }
            | Self::Block { topic, block: index, .. }
            | Self::Pending { topic, partition: index, .. } => {
                put_string(scratch, topic);
                scratch.put_i32(*index);
            }
            Self::Part(_, Part::Member(id) | Part::Target(id) | Part::Current(id)) => put_string(scratch, id),
            Self::Part(_, Part::History(slot)) => scratch.put_u8(*slot),
            Self::Part(..) => {}
        }
        scratch.split().freeze()
    }
}

impl Part {
    fn key_type(&self) -> i16 {
        match self {
            Self::Classic => key_type::CLASSIC,
            Self::Epoch => key_type::EPOCH,
            Self::TargetEpoch => key_type::TARGET_EPOCH,
            Self::Topics => key_type::TOPICS,
            Self::Fence => key_type::FENCE,
            Self::History(_) => key_type::HISTORY,
            Self::Member(_) => key_type::MEMBER,
            Self::Target(_) => key_type::TARGET,
            Self::Current(_) => key_type::CURRENT,
        }
    }

    /// Whether a leader will be able to read the value.
    pub fn check(&self, value: &Bytes) -> Result<(), Malformed> {
        match self {
            Self::Classic => GroupValue::decode(value).map(drop),
            Self::Epoch => consumer::record::EpochValue::decode(value).map(drop),
            Self::TargetEpoch => consumer::record::decode_target_epoch(value).map(drop),
            Self::Topics => consumer::record::decode_topics(value).map(drop),
            Self::Fence => steering::decode_fence(value).map(drop),
            Self::History(_) => Rebalance::decode(value).map(drop),
            Self::Member(_) => consumer::record::Details::decode(value).map(drop),
            Self::Target(_) => consumer::record::decode_target(value).map(drop),
            Self::Current(_) => consumer::record::Current::decode(value).map(drop),
        }
    }
}

/// No less than the size of an offset's record in a batch.
pub(crate) fn offset_record_bytes(group: &str, topic: &str, metadata: &str) -> usize {
    104 + group.len() + topic.len() + metadata.len()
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
    /// Set by an old client that chose its own retention.
    pub expires_at_ms: Option<i64>,
}

impl<'a> OffsetValue<'a> {
    pub fn decode(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut value = open_value(bytes, VALUE_VERSION)?;
        let (offset, leader_epoch) = (Offset(value.i64()?), LeaderEpoch(value.i32()?));
        let (metadata, committed_at_ms) = (value.compact_string()?, value.i64()?);
        let mut field = value.tagged_field(LOGLANE_TAG)?.ok_or(Malformed)?;
        let (serial, expires_at_ms) = (TopicSerial(field.u32()?), field.i64().ok());
        Ok(Self { offset, leader_epoch, metadata, committed_at_ms, serial, expires_at_ms })
    }

    /// The topic's id is for those who read the log with Kafka's tools.
    pub fn encode(&self, topic_id: TopicId, scratch: &mut BytesMut) -> Bytes {
        scratch.put_i16(VALUE_VERSION);
        scratch.put_i64(self.offset.0);
        scratch.put_i32(self.leader_epoch.0);
        put_compact(scratch, self.metadata.as_bytes());
        scratch.put_i64(self.committed_at_ms);
        put_varint(scratch, 2);
        put_tagged_field(scratch, TOPIC_ID_TAG, topic_id.0.as_bytes());
        put_varint(scratch, LOGLANE_TAG);
        put_varint(scratch, if self.expires_at_ms.is_some() { 12 } else { 4 });
        scratch.put_u32(self.serial.0);
        self.expires_at_ms.into_iter().for_each(|at| scratch.put_i64(at));
        scratch.split().freeze()
    }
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
            expires_at_ms: None,
        };
        let bytes = value.encode(TopicId(uuid::Uuid::from_bytes([1; 16])), &mut scratch);
        let fields = b"\0\x04\0\0\0\0\0\0\0\x05\0\0\0\x02\x02m\0\0\0\0\0\0\0\x09";
        assert_eq!(bytes, [&fields[..], b"\x02\0\x10", &[1; 16], b"\xcc\x98\x01\x04\0\0\0\x07"].concat());
        assert_eq!(OffsetValue::decode(&bytes), Ok(value));
    }
}
