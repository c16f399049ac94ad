//! The commands in a data lane's entries. Each starts with a byte for its kind; numbers are big-endian.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use loglane_records::{Batch, LeaderEpoch, Offset, PartitionId, TopicSerial, ValidBatch};
use loglane_state::partition::Moment;
use prost::{Enumeration, Message};

/// The partition id, then the batch exactly as consumers get it.
const APPEND: u8 = 1;
/// A `u32` length, then a `Topics` message.
const TOPICS: u8 = 2;
/// The partition id and its new log start.
const TRIM: u8 = 3;
/// The partition id and its new clean offset.
const CLEAN: u8 = 4;
/// The leader's time, and the time before which an idle producer is forgotten, in milliseconds.
const EXPIRE_PRODUCERS: u8 = 5;
/// A `u32` length, then a `Transit` message.
const TRANSIT: u8 = 6;
/// From format 2. The epoch and the offset at which a marker was decided, and then what follows `APPEND`.
const MARK: u8 = 7;
/// From format 2. The partition id, and the offset up to which every replica has compacted it.
const FORGET_ABORTS: u8 = 8;

pub(super) enum Command<'a> {
    /// With `decided`, the batch is a marker.
    Append {
        partition: PartitionId,
        batch: Batch<'a>,
        decided: Option<Moment>,
    },
    Topics(Topics),
    Trim {
        partition: PartitionId,
        start: Offset,
    },
    Clean {
        partition: PartitionId,
        below: Offset,
    },
    ExpireProducers {
        now_ms: i64,
        before_ms: i64,
    },
    Transit(Transit),
    ForgetAborts {
        partition: PartitionId,
        below: Offset,
    },
}

/// One step of a partition's move, in the lane that it leaves or enters.
#[derive(Message)]
pub(super) struct Transit {
    #[prost(enumeration = "Step", tag = "1")]
    pub step: i32,
    #[prost(uint64, tag = "2")]
    pub partition: u64,
    /// The move.
    #[prost(uint64, tag = "3")]
    pub by: u64,
    #[prost(message, repeated, tag = "4")]
    pub shard_rows: Vec<ShardRow>,
    /// The partition as it was sealed, or a page of its aborted transactions.
    #[prost(bytes = "bytes", tag = "5")]
    pub state: Bytes,
    #[prost(int32, tag = "6")]
    pub epoch_base: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub(super) enum Step {
    Expect = 0,
    /// Brings some of an expected partition's groups or transactions, all of which may not fit in one entry.
    Stow = 1,
    Adopt = 2,
    Seal = 3,
    Release = 4,
    /// From format 2. Brings some of an expected partition's aborted transactions.
    StowAborts = 5,
}

/// A row of a coordinator's state in one partition of an internal topic.
#[derive(Clone, Message)]
pub(crate) struct ShardRow {
    #[prost(bytes = "bytes", tag = "1")]
    pub key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    pub value: Bytes,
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
            APPEND => Self::take_append(body, None),
            MARK => {
                let decided = Moment { epoch: LeaderEpoch(body.get_i32()), offset: Offset(body.get_i64()) };
                Self::take_append(body, Some(decided))
            }
            TOPICS => Self::Topics(take_message(body)),
            TRIM => Self::Trim {
                partition: PartitionId::from_bits(body.get_u64()),
                start: Offset(body.get_i64()),
            },
            CLEAN => Self::Clean {
                partition: PartitionId::from_bits(body.get_u64()),
                below: Offset(body.get_i64()),
            },
            EXPIRE_PRODUCERS => Self::ExpireProducers { now_ms: body.get_i64(), before_ms: body.get_i64() },
            TRANSIT => Self::Transit(take_message(body)),
            FORGET_ABORTS => Self::ForgetAborts {
                partition: PartitionId::from_bits(body.get_u64()),
                below: Offset(body.get_i64()),
            },
            kind => panic!("a data lane's entry holds a command of unknown kind {kind}"),
        }
    }

    #[inline]
    fn take_append(body: &mut &'a [u8], decided: Option<Moment>) -> Self {
        let partition = PartitionId::from_bits(body.get_u64());
        let batch = Batch::parse(body).expect("an entry holds whole batches");
        body.advance(batch.bytes().len());
        Self::Append { partition, batch, decided }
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

pub(super) fn draft_mark(
    draft: &mut BytesMut,
    partition: PartitionId,
    decided: Moment,
    marker: &ValidBatch,
    offset: Offset,
    epoch: LeaderEpoch,
) {
    draft.put_u8(MARK);
    draft.put_i32(decided.epoch.0);
    draft.put_i64(decided.offset.0);
    draft.put_u64(partition.to_bits());
    marker.write_to(draft, offset, epoch);
}

/// Drafts that the aborted transactions which end under `below` are forgotten.
pub(crate) fn draft_forget_aborts(draft: &mut BytesMut, partition: PartitionId, below: Offset) {
    draft.put_u8(FORGET_ABORTS);
    draft.put_u64(partition.to_bits());
    draft.put_i64(below.0);
}

/// Drafts the creation of each topic's listed partitions, or its deletion if it lists none.
pub(crate) fn draft_topics(draft: &mut BytesMut, version: u64, topics: &[(TopicSerial, Vec<u32>)]) {
    let topic = |(serial, partitions): &(TopicSerial, Vec<u32>)| TopicPartitions {
        serial: serial.0,
        partitions: partitions.clone(),
    };
    put_message(draft, TOPICS, &Topics { version, topics: topics.iter().map(topic).collect() });
}

/// Drafts a move of the log start. It never goes back, nor past the end.
pub(crate) fn draft_trim(draft: &mut BytesMut, partition: PartitionId, start: Offset) {
    draft.put_u8(TRIM);
    draft.put_u64(partition.to_bits());
    draft.put_i64(start.0);
}

/// Drafts a move of the clean offset. It never goes back, nor past the end.
pub(crate) fn draft_clean(draft: &mut BytesMut, partition: PartitionId, below: Offset) {
    draft.put_u8(CLEAN);
    draft.put_u64(partition.to_bits());
    draft.put_i64(below.0);
}

/// Drafts a sweep of all partitions. One sweep notes the time on each producer that has written since the
/// last, and a later one forgets it if that time lies before `before_ms`.
pub(crate) fn draft_expire_producers(draft: &mut BytesMut, now_ms: i64, before_ms: i64) {
    draft.put_u8(EXPIRE_PRODUCERS);
    draft.put_i64(now_ms);
    draft.put_i64(before_ms);
}

impl Transit {
    pub fn new(step: Step, partition: PartitionId, by: u64) -> Self {
        Self { step: step.into(), partition: partition.to_bits(), by, ..Self::default() }
    }

    pub fn draft(&self, draft: &mut BytesMut) {
        put_message(draft, TRANSIT, self);
    }
}

fn put_message(draft: &mut BytesMut, kind: u8, message: &impl Message) {
    draft.put_u8(kind);
    draft.put_u32(message.encoded_len() as u32);
    message.encode_raw(draft);
}

fn take_message<M: Message + Default>(body: &mut &[u8]) -> M {
    let len = body.get_u32() as usize;
    M::decode(body.take(len)).expect("an entry holds whole commands")
}
