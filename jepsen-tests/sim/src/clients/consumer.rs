//! Reading committed records: a consumer of one partition, and the scan of a replica at the end of a run.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use loglane_broker::fetch::{Cursor, FetchLimits, Isolation, ReadFrom, Room, Subscription, TopicKey};
use loglane_broker::offsets::{Query, Seek};
use loglane_broker::{Broker, Error};
use loglane_checkers::{Action, Key, Outcome, Partition, Process, Record};
use loglane_io::Chunk;
use loglane_records::{LeaderEpoch, NodeId, Offset, batches};
use tokio_util::sync::CancellationToken;

use super::{Guess, topic_of};
use crate::world::{Miss, World};

/// A process's place in one partition.
pub struct Reader {
    key: Key,
    pub next: i64,
    leader: Guess,
}

struct Page {
    records: Vec<Record>,
    next: i64,
}

struct Unlimited(usize);

impl Room for Unlimited {
    fn bytes(&self) -> usize {
        self.0
    }
}

/// Follows a partition, now and then from its start again.
pub async fn assigned(world: Rc<World>, key: Key) {
    let process = world.number();
    while world.goes_on(0..100).await {
        let partition = world.partition(key);
        let node = Guess::default().leader(&world, &partition).await;
        let Ok(start) = world
            .ask(node, |broker| {
                find(broker, &partition, Seek::Earliest, Isolation::Committed, ReadFrom::Leader)
            })
            .await
        else {
            continue;
        };
        world.note(
            process,
            world.now(),
            Action::Assign { key, from: Some(start), group: None, epoch: None },
            Outcome::Ok,
        );
        let mut reader = Reader::new(key, start);
        while world.goes_on(50..300).await && fastrand::u8(..20) > 0 {
            if let Err(Miss::Refused(Error::OffsetOutOfRange)) = reader.poll(&world, process).await {
                break;
            }
        }
    }
}

impl Reader {
    pub fn new(key: Key, next: i64) -> Self {
        Self { key, next, leader: Guess::default() }
    }

    /// Reads on, from the leader or from whichever node.
    pub async fn poll(&mut self, world: &World, process: Process) -> Result<Vec<Record>, Miss> {
        let (start, partition) = (world.now(), world.partition(self.key));
        let (node, from) = match fastrand::u8(..3) {
            0 => (world.any_node(), ReadFrom::AnyReplica),
            _ => (self.leader.leader(world, &partition).await, ReadFrom::Leader),
        };
        let page = world.ask(node, |broker| fetch(broker, &partition, self.next, from)).await;
        self.leader.learn(&page);
        let Page { records, next } = page?;
        self.next = next;
        world.note(process, start, Action::Poll { key: self.key, records: records.clone() }, Outcome::Ok);
        Ok(records)
    }
}

/// The offsets that a partition's leader has for a reader with this isolation.
pub async fn bounds(world: &World, partition: &Partition, isolation: Isolation) -> Result<(i64, i64), Miss> {
    let leader = Guess::default().leader(world, partition).await;
    let end =
        |seek| world.ask(leader, move |broker| find(broker, partition, seek, isolation, ReadFrom::Leader));
    Ok((end(Seek::Earliest).await?, end(Seek::Latest).await?))
}

/// Notes a leader's last stable offset once that has reached the end, or else once it is `overdue`. Returns whether it has.
pub async fn note_stable(world: &World, key: Key, overdue: Duration) -> bool {
    let (start, partition) = (world.now(), &world.partition(key));
    let Some(leader) = Guess::default().leader(world, partition).await else { return false };
    let ends = |broker: Arc<Broker>| async move {
        let end = |isolation| find(broker.clone(), partition, Seek::Latest, isolation, ReadFrom::Leader);
        Ok((end(Isolation::Uncommitted).await?, end(Isolation::Committed).await?))
    };
    match world.ask(Some(leader), ends).await {
        Ok((end, below)) if below >= end || start > overdue => {
            world.note(0, start, Action::Stable { key, node: leader.0, below, end }, Outcome::Ok);
            true
        }
        _ => false,
    }
}

/// Notes all that `node` holds of a partition, unless it has yet to catch up with its leader.
pub async fn scan(world: &World, key: Key, node: NodeId) -> Result<(), Miss> {
    let (began, partition) = (world.now(), world.partition(key));
    let ((start, end), mut records) = (bounds(world, &partition, Isolation::Committed).await?, Vec::new());
    let own_start = world
        .ask(Some(node), |broker| {
            find(broker, &partition, Seek::Earliest, Isolation::Committed, ReadFrom::AnyReplica)
        })
        .await?;
    let mut next = own_start;
    while next < end {
        let page =
            world.ask(Some(node), |broker| fetch(broker, &partition, next, ReadFrom::AnyReplica)).await?;
        if page.next == next || own_start != start {
            return Err(Miss::Unanswered);
        }
        records.extend(page.records);
        next = page.next;
    }
    world.note(world.number(), began, Action::Scan { key, node: node.0, records }, Outcome::Ok);
    Ok(())
}

async fn find(
    broker: Arc<Broker>,
    partition: &Partition,
    question: Seek,
    isolation: Isolation,
    from: ReadFrom,
) -> Result<i64, Error> {
    let topic = topic_of(&broker, partition).await?;
    let query = Query { topic, partition: partition.index, current_epoch: None, question };
    Ok(broker
        .list_offsets(isolation, &[query], from)
        .await
        .remove(0)?
        .expect("a log has a start and an end")
        .offset
        .0)
}

async fn fetch(
    broker: Arc<Broker>,
    partition: &Partition,
    offset: i64,
    from: ReadFrom,
) -> Result<Page, Error> {
    let max_bytes = 1 << fastrand::u8(12..20);
    let mut subscription = Subscription::in_memory(broker);
    subscription.isolate(Isolation::Committed);
    let cursor = Cursor { offset: Offset(offset), max_bytes, current_epoch: None, last_fetched_epoch: None };
    subscription.set(&TopicKey::Name(partition.topic.as_str().into()), partition.index, cursor);
    let limits = FetchLimits { min_bytes: 1, max_bytes, max_wait: Duration::from_millis(20), from };
    let fetched =
        subscription.fetch(limits, &CancellationToken::new(), |bytes| async move { Unlimited(bytes) }).await;

    let (mut page, mut epoch) = (Page { records: Vec::new(), next: offset }, LeaderEpoch(0));
    let served = fetched.into_iter().next().ok_or(Error::NotLeader)?.outcome?;
    // Kafka's consumer is told only where an aborted transaction begins, and goes by its marker from there.
    let (mut ahead, mut aborting) = (served.aborted.iter().peekable(), BTreeSet::new());
    for chunk in served.records {
        let Chunk::Memory(bytes) = chunk else { unreachable!("the subscription reads into memory") };
        for batch in batches(&bytes).map(|batch| batch.expect("a node serves whole batches")) {
            assert!(batch.crc_matches(), "a node served a damaged batch of {partition}");
            assert!(batch.leader_epoch() >= epoch, "the leader epoch of {partition} went back");
            epoch = batch.leader_epoch();
            page.next = batch.last_offset().0 + 1;
            while let Some(aborted) = ahead.next_if(|aborted| aborted.first <= batch.last_offset()) {
                aborting.insert(aborted.producer);
            }
            if batch.marker().is_some_and(|marker| marker.outcome == loglane_records::Outcome::Abort) {
                aborting.remove(&batch.producer_id());
            }
            if batch.is_control() || batch.is_transactional() && aborting.contains(&batch.producer_id()) {
                continue;
            }
            let read = batch.for_each_record(|mut record| {
                let value = record.headers.next().and_then(|(_, value)| value?.try_into().ok());
                let value = u64::from_be_bytes(value.expect("every record carries its value"));
                page.records.extend((record.offset.0 >= offset).then_some((record.offset.0, value)));
                ControlFlow::<()>::Continue(())
            });
            read.expect("a node serves readable batches");
        }
    }
    Ok(page)
}
