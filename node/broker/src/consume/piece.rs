//! One fetch for a consumer, from this node's replicas. Its outcome has one form, whether it stays on this node or
//! goes to the one that has the consumer.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use loglane_io::Chunk;
use loglane_records::{Aborted, AbortedSet, Batch, Offset, TopicId, batches};
use prost::{Enumeration, Message};
use tokio_util::sync::CancellationToken;

use super::MESSAGE_BYTES;
use super::track::topic_id;
use crate::fetch::{self, FetchLimits, Fetched, Isolation, ReadFrom, Room, Subscription, TopicKey};
use crate::{Broker, Error};

/// A leader waits this long for a caller that may have lost interest.
const REMOTE_WAIT: Duration = Duration::from_secs(2);

/// What a leader is asked for, in the order of the partitions' turns.
#[derive(Message)]
pub(super) struct Wanted {
    #[prost(message, repeated, tag = "1")]
    pub partitions: Vec<Piece>,
    #[prost(bool, tag = "2")]
    pub reads_uncommitted: bool,
}

/// News of one partition or, in a request, where to read it.
#[derive(Message)]
pub(super) struct Piece {
    #[prost(bytes = "vec", tag = "1")]
    pub topic: Vec<u8>,
    #[prost(int32, tag = "2")]
    pub partition: i32,
    /// The high watermark or, in a request, the first offset.
    #[prost(int64, tag = "3")]
    pub offset: i64,
    /// Each holds whole batches.
    #[prost(bytes = "bytes", repeated, tag = "4")]
    pub chunks: Vec<Bytes>,
    #[prost(enumeration = "Trouble", optional, tag = "5")]
    pub trouble: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub(super) enum Trouble {
    AskElsewhere = 0,
    OutOfRange = 1,
    Unreadable = 2,
}

/// Each batch on its own, and the offset after the last if there is one. `None` if they do not parse.
pub(super) fn split(chunks: &[Bytes]) -> Option<(Vec<Bytes>, Option<i64>)> {
    let (mut all, mut next) = (Vec::new(), None);
    for chunk in chunks {
        for batch in batches(chunk) {
            let batch = batch.ok()?;
            next = Some(batch.last_offset().0 + 1);
            all.push(chunk.slice_ref(batch.bytes()));
        }
    }
    Some((all, next))
}

/// Empties the batches of aborted transactions, which then only take a consumer past their offsets.
fn without(aborted: Vec<Aborted>, chunks: &[Bytes]) -> Vec<Bytes> {
    // What does not parse is left for `Reader::take_in` to report.
    let Some((batches, _)) = split(chunks) else { return chunks.to_vec() };
    let aborted = AbortedSet::from_iter(aborted);
    let hide = |bytes: Bytes| match Batch::parse(&bytes) {
        Ok(batch) if aborted.contains(batch) => batch.emptied(),
        _ => bytes,
    };
    batches.into_iter().map(hide).collect()
}

impl Broker {
    /// A leader's side.
    pub(super) async fn fetch_for_peer(self: &Arc<Self>, wanted: Wanted) -> Vec<Piece> {
        let mut subscription = Subscription::in_memory(self.clone());
        subscription.isolate(if wanted.reads_uncommitted {
            Isolation::Uncommitted
        } else {
            Isolation::Committed
        });
        for Piece { topic, partition, offset, .. } in wanted.partitions {
            follow(&mut subscription, topic_id(&topic), partition, offset);
        }
        fetch(&mut subscription, ReadFrom::Leader, REMOTE_WAIT, &self.stop).await
    }
}

pub(super) fn follow(subscription: &mut Subscription, topic: TopicId, partition: i32, offset: i64) {
    let (offset, max_bytes) = (Offset(offset), MESSAGE_BYTES);
    let cursor = fetch::Cursor { offset, max_bytes, current_epoch: None, last_fetched_epoch: None };
    subscription.set(&TopicKey::Id(topic), partition, cursor);
}

/// A consumer bounds its memory by when it fetches, so a fetch has all the room that it asks for.
struct Asked(usize);

impl Room for Asked {
    fn bytes(&self) -> usize {
        self.0
    }
}

pub(super) async fn fetch(
    subscription: &mut Subscription,
    from: ReadFrom,
    max_wait: Duration,
    stop: &CancellationToken,
) -> Vec<Piece> {
    let limits = FetchLimits { min_bytes: 1, max_bytes: MESSAGE_BYTES, max_wait, from };
    let fetched = subscription.fetch(limits, stop, |bytes| ready(Asked(bytes))).await;
    let pieces = fetched.into_iter().filter_map(|Fetched { topic, partition, outcome }| {
        let TopicKey::Id(topic) = topic else { unreachable!("topics are followed by id") };
        let mut piece = Piece { topic: topic.0.as_bytes().into(), partition, ..Piece::default() };
        match outcome {
            Ok(served) if served.records.is_empty() => return None,
            Ok(served) => {
                piece.offset = served.bounds.high_watermark.0;
                piece.chunks.extend(served.records.into_iter().map(|chunk| match chunk {
                    Chunk::Memory(bytes) => bytes,
                    _ => unreachable!("the subscription reads into memory"),
                }));
                if !served.aborted.is_empty() {
                    piece.chunks = without(served.aborted, &piece.chunks);
                }
            }
            Err(Error::OffsetOutOfRange) => piece.set_trouble(Trouble::OutOfRange),
            Err(Error::Unreadable) => piece.set_trouble(Trouble::Unreadable),
            Err(_) => piece.set_trouble(Trouble::AskElsewhere),
        }
        Some(piece)
    });
    pieces.collect()
}
