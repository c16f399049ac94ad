//! Questions about offsets: where a log starts and ends, where a time falls, and where an epoch ended.

use std::sync::Arc;

use bytes::Bytes;
use loglane_io::Chunk;
use loglane_records::{Batch, Compression, LeaderEpoch, Offset, PartitionId, TimedOffset};
use loglane_state::Topic;
use loglane_state::partition::Partition;
use loglane_store::Read;
use tokio::sync::Semaphore;
use tokio::task::coop::consume_budget;

use crate::fetch::replicas::{Replica, Replicas, Role};
use crate::fetch::{Isolation, ReadFrom};
use crate::{Broker, Error};

/// An uncompressed batch up to this size is searched in well under a millisecond.
const SEARCH_IN_PLACE_BYTES: usize = 256 << 10;

/// Searches of other batches, each on a blocking thread and with a decompressor's memory.
static SLOW_SEARCHES: Semaphore = Semaphore::const_new(2);

/// A question about one partition.
#[derive(Clone, Debug)]
pub struct Query<Q> {
    pub topic: Arc<Topic>,
    pub partition: i32,
    /// The partition's leader epoch as the reader knows it.
    pub current_epoch: Option<LeaderEpoch>,
    pub question: Q,
}

/// Which offset a reader is looking for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seek {
    Earliest,
    /// The high watermark, or the last stable offset for a reader of committed records.
    Latest,
    /// The first record whose timestamp is this or later.
    Time(i64),
    /// The first of the records with the greatest timestamp.
    MaxTime,
    /// A place in tiered storage. There is none, so nothing is found.
    Tiered,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Found {
    pub offset: Offset,
    /// That of the record, if the search was by time.
    pub timestamp: Option<i64>,
    pub epoch: LeaderEpoch,
}

/// The newest epoch that is no newer than the one asked about, and the offset that follows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EpochEnd {
    pub epoch: LeaderEpoch,
    pub end: Offset,
}

impl EpochEnd {
    pub(crate) fn find(partition: &Partition, asked: LeaderEpoch, current: LeaderEpoch) -> Option<Self> {
        partition.end_of_epoch(asked, current).map(|(epoch, end)| Self { epoch, end })
    }
}

impl Broker {
    /// Answers each query in order; `None` if no record matches. Each log ends where it does for a reader with
    /// this isolation.
    pub async fn list_offsets(
        &self,
        isolation: Isolation,
        queries: &[Query<Seek>],
        from: ReadFrom,
    ) -> Vec<Result<Option<Found>, Error>> {
        let mut replicas = self.replicas_for(queries, from).await;
        let mut answers = Vec::with_capacity(queries.len());
        for query in queries {
            consume_budget().await;
            answers.push(self.list_offset(&mut replicas, query, from, isolation).await);
        }
        answers
    }

    /// Says where each query's epoch ended; `None` if the partition knows no such epoch.
    pub async fn epoch_ends(&self, queries: &[Query<LeaderEpoch>]) -> Vec<Result<Option<EpochEnd>, Error>> {
        let mut replicas = self.replicas_for(queries, ReadFrom::Leader).await;
        let mut answer = |query: &Query<LeaderEpoch>| {
            let (replica, id, epoch) = admit(&mut replicas, query, ReadFrom::Leader, Error::NotLeader)?;
            let machine = replica.lane.lock();
            Ok(EpochEnd::find(machine.partitions.get(id).ok_or(Error::NotLeader)?, query.question, epoch))
        };
        let mut answers = Vec::with_capacity(queries.len());
        for query in queries {
            consume_budget().await;
            answers.push(answer(query));
        }
        answers
    }

    async fn replicas_for<Q>(&self, queries: &[Query<Q>], from: ReadFrom) -> Replicas<'_> {
        let mut replicas = Replicas::new(self);
        if from == ReadFrom::Leader {
            let partitions = queries.iter().filter_map(|query| query.topic.partition(query.partition));
            let lanes = partitions.map(|(_, lane)| lane).collect();
            replicas.confirm(lanes).await;
        }
        replicas
    }

    async fn list_offset(
        &self,
        replicas: &mut Replicas<'_>,
        query: &Query<Seek>,
        from: ReadFrom,
        isolation: Isolation,
    ) -> Result<Option<Found>, Error> {
        let (replica, id, epoch) = admit(replicas, query, from, Error::OffsetNotAvailable)?;
        let (start, start_epoch, end) = {
            let machine = replica.lane.lock();
            let partition = machine.partitions.get(id).ok_or(Error::NotLeader)?;
            let end = if isolation == Isolation::Committed { partition.stable() } else { partition.end() };
            (partition.start(), partition.epoch_at(partition.start()), end)
        };
        let store = replica.lane.store();
        let unreadable = |error| Error::unreadable(id, &error);
        let batch_at = |from| {
            self.read_batch(Read {
                lane: store.clone(),
                partition: id,
                from,
                below: end,
                max_bytes: 0,
                zero_copy: false,
            })
        };
        match query.question {
            Seek::Earliest => {
                Ok(Some(Found { offset: start, timestamp: None, epoch: start_epoch.unwrap_or(epoch) }))
            }
            Seek::Latest => Ok(Some(Found { offset: end, timestamp: None, epoch })),
            Seek::Tiered => Ok(None),
            Seek::Time(timestamp) => {
                let mut from = start;
                // The records that made a batch match may lie below the log start.
                while let Some(base) =
                    store.find_time_from(id, timestamp, from, end).await.map_err(unreadable)?
                {
                    match search(id, batch_at(base).await?, Some(timestamp), from).await? {
                        Ok(found) => return Ok(Some(found)),
                        Err(next) => from = next,
                    }
                }
                Ok(None)
            }
            Seek::MaxTime => match store.find_max_time(id, end).await.map_err(unreadable)? {
                Some(base) => Ok(search(id, batch_at(base).await?, None, base).await?.ok()),
                None => Ok(None),
            },
        }
    }

    async fn read_batch(&self, read: Read) -> Result<Bytes, Error> {
        let partition = read.partition;
        let records = self.host.store().read(&[read], 0).await.pop().expect("a result for each read");
        match records.map_err(|error| Error::unreadable(partition, &error))?.chunks.pop() {
            Some(Chunk::Memory(batch)) => Ok(batch),
            // The partition has been deleted meanwhile.
            _ => Err(Error::NotLeader),
        }
    }
}

/// The replica that may answer `query`, with the partition's id and its current epoch. A leader that no
/// majority has confirmed fails with `unconfirmed`.
fn admit<'a, Q>(
    replicas: &'a mut Replicas<'_>,
    query: &Query<Q>,
    from: ReadFrom,
    unconfirmed: Error,
) -> Result<(&'a Replica, PartitionId, LeaderEpoch), Error> {
    let (id, lane) = query.topic.partition(query.partition).ok_or(Error::UnknownPartition)?;
    let replica = replicas.get(lane)?;
    match replica.admit((&query.topic, id.index), query.current_epoch, from)? {
        (Role::Leader, _) if from == ReadFrom::Leader => Err(unconfirmed),
        (_, epoch) => Ok((replica, id, epoch)),
    }
}

/// Finds the first record in `bytes` from `timestamp` on, or else from the batch's max timestamp. If there is
/// none from offset `from` on, gives the offset after the batch.
async fn search(
    partition: PartitionId,
    bytes: Bytes,
    timestamp: Option<i64>,
    from: Offset,
) -> Result<Result<Found, Offset>, Error> {
    let is_quick = bytes.len() <= SEARCH_IN_PLACE_BYTES
        && Batch::parse(&bytes).is_ok_and(|batch| batch.compression() == Compression::None);
    let search = move || {
        let batch = Batch::parse(&bytes)?;
        let first = batch
            .first_at_or_after(timestamp.unwrap_or(batch.max_timestamp()), from)?
            .ok_or(batch.last_offset() + 1);
        let epoch = batch.leader_epoch();
        Ok(first.map(|TimedOffset { offset, timestamp }| Found { offset, timestamp: Some(timestamp), epoch }))
    };
    let found: Result<_, loglane_records::BatchError> = if is_quick {
        search()
    } else {
        let permit = SLOW_SEARCHES.acquire().await.expect("the semaphore is never closed");
        let task = loglane_io::offload(move || {
            let _permit = permit;
            search()
        });
        // The task fails only if the runtime is shutting down.
        task.await.map_err(|_| Error::NotLeader)?
    };
    found.map_err(|error| Error::unreadable(partition, &error))
}
