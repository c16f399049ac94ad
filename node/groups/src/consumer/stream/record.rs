//! What Loglane's field in a stream member's records holds.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use loglane_coordination::codec::{
    Malformed, Reader, put_compact, put_compact_nullable, put_millis, put_varint,
};

use crate::consumer::Partition;

/// What only a stream member says about itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct StreamDetails {
    /// In place of the group's.
    pub session_timeout: Option<Duration>,
    pub processing_timeout: Duration,
    pub custom_assignor: Option<Arc<str>>,
    pub user_data: Bytes,
    /// The member that its client had been, and could not resume.
    pub predecessor: Arc<str>,
}

impl StreamDetails {
    pub fn bytes(&self) -> usize {
        32 + self.custom_assignor.as_deref().map_or(0, str::len)
            + self.user_data.len()
            + self.predecessor.len()
    }

    pub fn decode(mut field: Reader<'_>) -> Result<Self, Malformed> {
        Ok(Self {
            session_timeout: Some(field.millis()?).filter(|it| !it.is_zero()),
            processing_timeout: field.millis()?,
            custom_assignor: field.compact_nullable_string()?.map(Arc::from),
            user_data: Bytes::copy_from_slice(field.compact_bytes()?),
            predecessor: field.compact_string()?.into(),
        })
    }

    pub fn encode(&self) -> BytesMut {
        let mut out = BytesMut::new();
        put_millis(&mut out, self.session_timeout.unwrap_or_default());
        put_millis(&mut out, self.processing_timeout);
        put_compact_nullable(&mut out, self.custom_assignor.as_deref());
        put_compact(&mut out, &self.user_data);
        put_compact(&mut out, self.predecessor.as_bytes());
        out
    }
}

/// What goes with a stream member's partitions.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct StreamState {
    /// The stream that may speak for the member.
    pub id: u64,
    /// How many times it has been asked to give partitions up.
    pub revocations: u32,
    /// How many times each partition's ownership has been renewed.
    pub turns: BTreeMap<Partition, u32>,
    /// These change without a write, and are stored along with the next.
    pub acknowledged: BTreeMap<Partition, i64>,
}

impl StreamState {
    pub fn forget(&mut self, partition: &Partition) {
        self.turns.remove(partition);
        self.acknowledged.remove(partition);
    }

    pub fn decode(field: &mut Reader<'_>) -> Result<Self, Malformed> {
        let partition = |it: &mut Reader<'_>| Ok((it.topic_id()?, it.u32()?));
        Ok(Self {
            id: field.i64()?.cast_unsigned(),
            revocations: field.u32()?,
            turns: field.compact_array(|it| Ok((partition(it)?, it.u32()?)))?,
            acknowledged: field.compact_array(|it| Ok((partition(it)?, it.i64()?)))?,
        })
    }

    pub fn encode(&self, out: &mut BytesMut) {
        out.put_u64(self.id);
        out.put_u32(self.revocations);
        put_map(out, &self.turns, BytesMut::put_u32);
        put_map(out, &self.acknowledged, BytesMut::put_i64);
    }
}

fn put_map<T: Copy>(out: &mut BytesMut, map: &BTreeMap<Partition, T>, put: fn(&mut BytesMut, T)) {
    put_varint(out, map.len() + 1);
    for (&(topic, index), &value) in map {
        out.put_slice(topic.0.as_bytes());
        out.put_u32(index);
        put(out, value);
    }
}
