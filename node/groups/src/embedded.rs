//! The subscriptions and assignments that consumers put inside the classic protocol's messages.

use bytes::{BufMut, Bytes, BytesMut};
use loglane_coordination::codec::{Malformed, Reader, put_string};

use crate::view::TopicPartitions;

/// The protocol type of consumers.
pub(crate) const CONSUMER: &str = "consumer";

/// Partitions by the name of their topic.
pub(crate) type Partitions<'a> = Vec<(&'a str, Vec<i32>)>;

#[derive(Default)]
pub(crate) struct Subscription<'a> {
    pub topics: Vec<&'a str>,
    pub owned: Partitions<'a>,
    pub rack_id: Option<&'a str>,
}

impl<'a> Subscription<'a> {
    /// Every version starts with its number and its topics.
    pub fn topics(bytes: &'a [u8]) -> Result<Vec<&'a str>, Malformed> {
        let mut reader = Reader(bytes);
        reader.i16()?;
        reader.array_of(Reader::string)
    }

    /// Later versions only add fields at the end.
    pub fn decode(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut reader = Reader(bytes);
        let version = reader.i16()?;
        let mut subscription = Self { topics: reader.array_of(Reader::string)?, ..Self::default() };
        if version >= 1 {
            let _user_data = reader.nullable_bytes()?;
            subscription.owned = read_partitions(&mut reader)?;
        }
        if version >= 3 {
            let _generation = reader.i32()?;
            subscription.rack_id = reader.nullable_string()?.filter(|rack| !rack.is_empty());
        }
        Ok(subscription)
    }
}

#[derive(Default)]
pub(crate) struct Assignment<'a> {
    pub partitions: Partitions<'a>,
    pub has_user_data: bool,
}

impl<'a> Assignment<'a> {
    /// A member that was assigned nothing may have no bytes at all.
    pub fn decode(bytes: &'a [u8]) -> Result<Self, Malformed> {
        if bytes.is_empty() {
            return Ok(Self::default());
        }
        let mut reader = Reader(bytes);
        reader.i16()?;
        let partitions = read_partitions(&mut reader)?;
        Ok(Self { partitions, has_user_data: !reader.nullable_bytes()?.is_empty() })
    }
}

/// In version 0, which every client reads. Later ones have the same fields.
pub(crate) fn encode_assignment(topics: &[TopicPartitions]) -> Bytes {
    let mut out = BytesMut::new();
    out.put_i16(0);
    out.put_u32(topics.len() as u32);
    for topic in topics {
        put_string(&mut out, &topic.name);
        out.put_u32(topic.partitions.len() as u32);
        topic.partitions.iter().for_each(|&index| out.put_i32(index));
    }
    out.put_i32(-1);
    out.freeze()
}

fn read_partitions<'a>(reader: &mut Reader<'a>) -> Result<Partitions<'a>, Malformed> {
    reader.array_of(|topic| Ok((topic.string()?, topic.array_of(Reader::i32)?)))
}
