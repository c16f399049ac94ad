//! The commands in a data lane's entries. Each starts with a byte for its kind; numbers are big-endian.

use bytes::{Buf, BufMut, BytesMut};
use loglane_records::{Batch, LeaderEpoch, Offset, PartitionId, TopicSerial, ValidBatch};
use prost::Message;

/// The partition id, then the batch exactly as consumers get it.
const APPEND: u8 = 1;
/// A `u32` length, then a `Topics` message.
const TOPICS: u8 = 2;

pub(super) enum Command<'a> {
    Append { partition: PartitionId, batch: Batch<'a> },
    Topics(Topics),
}

/// Brings the lane's set of partitions up to a version of the metadata.
#[derive(Message)]
pub(super) struct Topics {
    #[prost(uint64, tag = "1")]
    pub version: u64,
    #[prost(message, repeated, tag = "2")]
    pub topics: Vec<TopicPartitions>,
}

#[derive(Message)]
pub(super) struct TopicPartitions {
    #[prost(uint32, tag = "1")]
    pub serial: u32,
    /// Those in this lane. None means that the topic is deleted.
    #[prost(uint32, repeated, tag = "2")]
    pub partitions: Vec<u32>,
}

impl<'a> Command<'a> {
    /// Takes the first command off `body`. Entries are checksummed and made by a leader that speaks this
    /// node's version, so one that does not parse is a broken invariant.
    pub fn take(body: &mut &'a [u8]) -> Self {
        match body.get_u8() {
            APPEND => {
                let partition = PartitionId::from_bits(body.get_u64());
                let batch = Batch::parse(body).expect("an entry holds whole batches");
                body.advance(batch.bytes().len());
                Self::Append { partition, batch }
            }
            TOPICS => {
                let len = body.get_u32() as usize;
                Self::Topics(Topics::decode(body.take(len)).expect("an entry holds whole commands"))
            }
            kind => panic!("a data lane's entry holds a command of unknown kind {kind}"),
        }
    }
}

pub(super) fn draft_append(
    draft: &mut BytesMut,
    partition: PartitionId,
    batch: &ValidBatch,
    base: Offset,
    epoch: LeaderEpoch,
) {
    draft.put_u8(APPEND);
    draft.put_u64(partition.to_bits());
    batch.write_to(draft, base, epoch);
}

/// Drafts the creation of each topic's listed partitions, or its deletion if it lists none.
pub(crate) fn draft_topics(draft: &mut BytesMut, version: u64, topics: &[(TopicSerial, Vec<u32>)]) {
    let topic = |(serial, partitions): &(TopicSerial, Vec<u32>)| TopicPartitions {
        serial: serial.0,
        partitions: partitions.clone(),
    };
    let topics = Topics { version, topics: topics.iter().map(topic).collect() };
    draft.put_u8(TOPICS);
    draft.put_u32(topics.encoded_len() as u32);
    topics.encode_raw(draft);
}
