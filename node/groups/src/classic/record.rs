//! The value of a classic group's record, in Kafka's format.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use loglane_coordination::codec::{
    LOGLANE_TAG, Malformed, Reader, new_value, open_value, put_compact, put_compact_nullable, put_millis,
    put_tagged_field, put_varint,
};
use loglane_records::TopicSerial;

use crate::history::Story;

/// The first with tagged fields.
const VALUE_VERSION: i16 = 4;

/// Kafka's `GroupMetadataValue`: one generation of a classic group, with its assignment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct GroupValue {
    pub protocol_type: Arc<str>,
    pub generation: i32,
    pub protocol: Option<Arc<str>>,
    pub leader: Option<Arc<str>>,
    pub stored_at_ms: i64,
    pub members: Vec<MemberValue>,
    /// The subscribed topics and their partition counts when the generation began. An empty group keeps
    /// the last, to tell which partitions were added in its absence.
    pub assigned_topics: BTreeMap<TopicSerial, u32>,
    /// The rebalance that a consumer group was in when it became this one.
    pub unfinished: Option<Story>,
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
        open_value(bytes, VALUE_VERSION)?.compact_string()
    }

    pub fn decode(bytes: &Bytes) -> Result<Self, Malformed> {
        let mut value = open_value(bytes, VALUE_VERSION)?;
        let mut group = Self {
            protocol_type: value.compact_string()?.into(),
            generation: value.i32()?,
            protocol: value.compact_nullable_string()?.map(Arc::from),
            leader: value.compact_nullable_string()?.map(Arc::from),
            stored_at_ms: value.i64()?,
            members: value.compact_array(|it| MemberValue::decode(it, bytes))?,
            ..Self::default()
        };
        let mut field = value.tagged_field(LOGLANE_TAG)?.ok_or(Malformed)?;
        group.assigned_topics = field.compact_array(|it| Ok((TopicSerial(it.u32()?), it.u32()?)))?;
        group.unfinished = (!field.0.is_empty()).then(|| Story::decode(&mut field)).transpose()?;
        Ok(group)
    }

    pub fn encode(&self) -> Bytes {
        let mut out = new_value(VALUE_VERSION);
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
        if let Some(story) = &self.unfinished {
            story.encode(&mut field);
        }
        put_varint(&mut out, 1);
        put_tagged_field(&mut out, LOGLANE_TAG, &field);
        out.freeze()
    }
}

impl MemberValue {
    fn decode(value: &mut Reader<'_>, whole: &Bytes) -> Result<Self, Malformed> {
        let member = Self {
            id: value.compact_string()?.into(),
            instance_id: value.compact_nullable_string()?.map(Arc::from),
            client_id: value.compact_string()?.into(),
            client_host: value.compact_string()?.into(),
            rebalance_timeout: value.millis()?,
            session_timeout: value.millis()?,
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
        put_millis(out, self.rebalance_timeout);
        put_millis(out, self.session_timeout);
        put_compact(out, &self.subscription);
        put_compact(out, &self.assignment);
        put_varint(out, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
            unfinished: None,
        };
        let bytes = value.encode();
        assert_eq!(GroupValue::decode(&bytes), Ok(value));
        for len in 0..bytes.len() {
            assert_eq!(GroupValue::decode(&bytes.slice(..len)), Err(Malformed));
        }
    }
}
