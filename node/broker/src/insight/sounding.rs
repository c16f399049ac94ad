//! Asks partitions' leaders where their logs start and end and what lies at a place, in one call to each node.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use loglane_io::Chunk;
use loglane_records::{Batch, NodeId, Offset, TopicSerial};
use loglane_state::Topic;
use loglane_store::Read;
use prost::Message;
use tokio::time::{Instant, sleep, timeout};

use crate::calls::Desk;
use crate::fetch::{Isolation, ReadFrom};
use crate::offsets::{Query, Seek};
use crate::{Broker, Error};

/// For how long a partition without a leader is asked for again. It covers an election.
const ELECTION_PATIENCE: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// A call may read one batch from disk for each partition.
const CALL_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Message)]
pub(crate) struct Probe {
    /// The topic's serial, which `sound` fills in.
    #[prost(uint32, tag = "1")]
    pub topic: u32,
    #[prost(int32, tag = "2")]
    pub partition: i32,
    /// Asks about the first batch with a record from this offset on.
    #[prost(int64, optional, tag = "3")]
    pub unread: Option<i64>,
    /// Asks for the first record with this timestamp or a later one.
    #[prost(int64, optional, tag = "4")]
    pub time_ms: Option<i64>,
}

#[derive(Clone, Copy, Message)]
pub(crate) struct Sounding {
    #[prost(int64, tag = "1")]
    pub start: i64,
    #[prost(int64, tag = "2")]
    pub end: i64,
    /// The greatest timestamp in the first unread batch, if there is one and it has timestamps.
    #[prost(int64, optional, tag = "3")]
    pub unread_time_ms: Option<i64>,
    /// The mean size of that batch's records as stored.
    #[prost(uint64, tag = "4")]
    pub record_bytes: u64,
    #[prost(int64, optional, tag = "5")]
    pub offset_at_time: Option<i64>,
    /// The last stable offset, if a transaction is open.
    #[prost(int64, optional, tag = "6")]
    pub stable: Option<i64>,
    /// That of the oldest open transaction.
    #[prost(int64, tag = "7")]
    pub open_producer: i64,
    /// All that is unread is a transaction's marker. Many consumers never commit past one.
    #[prost(bool, tag = "8")]
    pub is_at_last_marker: bool,
}

#[derive(Message)]
struct Probes {
    #[prost(message, repeated, tag = "1")]
    probes: Vec<Probe>,
}

/// One answer for each probe.
#[derive(Message)]
struct Answers {
    #[prost(message, repeated, tag = "1")]
    answers: Vec<Answer>,
}

#[derive(Message)]
struct Answer {
    /// Missing if the node does not lead the partition or cannot read it.
    #[prost(message, optional, tag = "1")]
    sounding: Option<Sounding>,
}

impl Broker {
    /// Answers each probe in order, or with [`Error::OffsetNotAvailable`] if no leader does.
    pub(crate) async fn sound(&self, probes: Vec<(Arc<Topic>, Probe)>) -> Vec<Result<Sounding, Error>> {
        let deadline = Instant::now() + ELECTION_PATIENCE;
        let mut soundings = vec![None; probes.len()];
        loop {
            let mut by_leader = BTreeMap::<NodeId, (Vec<usize>, Probes)>::new();
            for (at, (topic, probe)) in probes.iter().enumerate().filter(|(at, _)| soundings[*at].is_none()) {
                if let Some((leader, _)) = self.leader_of(topic, probe.partition) {
                    let (places, call) = by_leader.entry(leader).or_default();
                    places.push(at);
                    call.probes.push(Probe { topic: topic.serial.0, ..*probe });
                }
            }
            let calls = by_leader.into_iter().map(|(leader, (places, call))| async move {
                let call = call.encode_to_vec();
                let reply =
                    timeout(CALL_PATIENCE, self.call(leader, Desk::Insight, &call)).await.ok().flatten();
                places
                    .into_iter()
                    .zip(reply.and_then(|reply| Answers::decode(reply).ok()).unwrap_or_default().answers)
            });
            for (at, answer) in join_all(calls).await.into_iter().flatten() {
                soundings[at] = answer.sounding;
            }
            if soundings.iter().all(Option::is_some) || Instant::now() >= deadline {
                return soundings
                    .into_iter()
                    .map(|sounding| sounding.ok_or(Error::OffsetNotAvailable))
                    .collect();
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    /// The leader's side.
    pub(crate) async fn answer_insight(&self, call: Bytes) -> Option<Bytes> {
        let Probes { probes } = Probes::decode(call).ok()?;
        let topic = |probe: &Probe| self.metadata().topic_by_serial(TopicSerial(probe.topic)).cloned();
        let topics: Vec<_> = probes.iter().map(topic).collect();
        // Listed together, so that each lane's leadership is confirmed once.
        let mut queries = Vec::new();
        for (&Probe { partition, time_ms, .. }, topic) in probes.iter().zip(&topics) {
            let Some(topic) = topic else { continue };
            let questions =
                [Some(Seek::Earliest), time_ms.map(Seek::Time), Some(Seek::Latest)].into_iter().flatten();
            queries.extend(questions.map(|question| Query {
                topic: topic.clone(),
                partition,
                current_epoch: None,
                question,
            }));
        }
        let listed = self.list_offsets(Isolation::Uncommitted, &queries, ReadFrom::Leader).await;
        let mut listed = listed.into_iter().map(|found| Some(found.ok()?.map(|found| found.offset.0)));

        let mut answers = Vec::with_capacity(probes.len());
        for (probe, topic) in probes.iter().zip(&topics) {
            let sounding = async {
                let topic = topic.as_ref()?;
                let mut next = || listed.next().flatten();
                let (start, at_time, end) = (next(), probe.time_ms.map_or(Some(None), |_| next()), next());
                let bounds =
                    Sounding { start: start??, end: end??, offset_at_time: at_time?, ..Sounding::default() };
                self.with_first_unread(topic, probe, self.with_open_transaction(topic, probe, bounds)?).await
            };
            answers.push(Answer { sounding: sounding.await });
            tokio::task::coop::consume_budget().await;
        }
        Some(Answers { answers }.encode_to_vec().into())
    }

    fn with_open_transaction(&self, topic: &Topic, probe: &Probe, bounds: Sounding) -> Option<Sounding> {
        let (id, lane) = topic.partition(probe.partition)?;
        let lane = self.lane(lane)?;
        let machine = lane.lock();
        let partition = machine.partitions.get(id)?;
        let (stable, open) = (partition.stable().0, partition.oldest_open());
        Some(match open.filter(|_| stable < bounds.end) {
            Some(open) => Sounding { stable: Some(stable), open_producer: open.producer.0, ..bounds },
            None => bounds,
        })
    }

    /// Looks at the batch's header only, so nothing is decompressed.
    async fn with_first_unread(&self, topic: &Topic, probe: &Probe, bounds: Sounding) -> Option<Sounding> {
        let Some(from) =
            probe.unread.map(|offset| offset.max(bounds.start)).filter(|&from| from < bounds.end)
        else {
            return Some(bounds);
        };
        let (partition, lane) = topic.partition(probe.partition)?;
        let (lane, from, below) = (self.lane(lane)?.store().clone(), Offset(from), Offset(bounds.end));
        let read = Read { lane, partition, from, below, max_bytes: 0, zero_copy: false };
        let records = self.host.store().read(&[read], 0).await.pop()?;
        let mut records = records.map_err(|error| Error::unreadable(partition, &error)).ok()?;
        let Chunk::Memory(bytes) = records.chunks.pop()? else { return None };
        let batch = Batch::parse(&bytes).ok()?;
        Some(Sounding {
            unread_time_ms: Some(batch.max_timestamp()).filter(|&time| time >= 0),
            record_bytes: batch.bytes().len() as u64 / batch.record_count().max(1) as u64,
            is_at_last_marker: batch.is_control() && batch.last_offset() + 1 == below,
            ..bounds
        })
    }
}
