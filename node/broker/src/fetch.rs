//! Reading records, and waiting for them.
//!
//! A reader keeps a [`Subscription`] for as long as it likes, one request or a whole fetch session. A
//! fetch looks only at the partitions that are *due*: those that the reader has moved, that their lane
//! has reported a change in, or that had records or an error last time. Idle partitions cost nothing.

mod aborted;
mod pass;
pub(crate) mod replicas;
mod slots;
mod watchers;

use std::sync::Arc;
use std::time::Duration;

use loglane_io::Chunk;
use loglane_records::{Aborted, LeaderEpoch, Offset, TopicId};
use loglane_state::Topic;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use self::pass::Pass;
pub use self::replicas::ReadFrom;
use self::slots::{Slot, SlotList, Slots};
use self::watchers::Inbox;
pub(crate) use self::watchers::Watchers;
use crate::offsets::EpochEnd;
use crate::{Broker, Error};

/// How often a fetch looks at a lane without a leader. A lease can lapse and resume unannounced.
const ELECTION_POLL: Duration = Duration::from_millis(50);

/// The partitions that one reader follows, and where it stands in each.
pub struct Subscription {
    broker: Arc<Broker>,
    slots: Slots,
    /// In the order in which they get their turn.
    due: SlotList,
    inbox: Arc<Inbox>,
    leaderships: watch::Receiver<()>,
    zero_copy: bool,
    isolation: Isolation,
}

/// What a reader is to see of transactions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    /// Every record, whatever becomes of its transaction.
    Uncommitted,
    /// Records below the last stable offset, with the aborted transactions to pass over.
    Committed,
}

/// How a reader names a topic. A name stands for whichever topic has it at the time.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TopicKey {
    Name(Arc<str>),
    Id(TopicId),
}

/// What a reader wants of one partition.
#[derive(Clone, Copy, Debug)]
pub struct Cursor {
    pub offset: Offset,
    pub max_bytes: usize,
    /// The partition's leader epoch as the reader knows it.
    pub current_epoch: Option<LeaderEpoch>,
    /// The epoch of the last record that the reader has, if it wants its copy checked against the log.
    pub last_fetched_epoch: Option<LeaderEpoch>,
}

/// When a fetch answers, and with how much.
#[derive(Clone, Copy, Debug)]
pub struct FetchLimits {
    pub min_bytes: usize,
    /// The first batch is returned even if it is larger than this, or than its cursor's limit.
    pub max_bytes: usize,
    pub max_wait: Duration,
    pub from: ReadFrom,
}

/// Memory set aside for an answer, given back on drop.
pub trait Room {
    fn bytes(&self) -> usize;
}

/// News of one partition.
#[derive(Debug)]
pub struct Fetched {
    pub topic: TopicKey,
    pub partition: i32,
    pub outcome: Result<Served, Error>,
}

#[derive(Debug)]
pub struct Served {
    pub bounds: Bounds,
    /// Whole batches, from the one that holds the cursor's offset.
    pub records: Vec<Chunk>,
    /// For a reader of committed records: the aborted transactions among them, by their first offset.
    pub aborted: Vec<Aborted>,
    /// Set, in place of records, if the reader's copy parts from the log.
    pub diverged: Option<EpochEnd>,
}

/// The offsets that a partition holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    pub log_start: Offset,
    pub high_watermark: Offset,
    /// Below this every transaction has ended.
    pub last_stable: Offset,
}

impl Subscription {
    pub fn new(broker: Arc<Broker>) -> Self {
        let leaderships = broker.host.changes();
        Self {
            broker,
            slots: Slots::default(),
            due: SlotList::default(),
            inbox: Arc::default(),
            leaderships,
            zero_copy: true,
            isolation: Isolation::Uncommitted,
        }
    }

    /// For a reader that looks into the records: it only ever gets a [`Chunk::Memory`].
    pub fn in_memory(broker: Arc<Broker>) -> Self {
        let mut subscription = Self::new(broker);
        subscription.zero_copy = false;
        subscription
    }

    /// Sets what later fetches see. At first that is every record.
    pub fn isolate(&mut self, isolation: Isolation) {
        if std::mem::replace(&mut self.isolation, isolation) != isolation {
            self.due.extend(self.slots.iter().map(|(number, _)| number));
        }
    }

    /// Starts following a partition, or moves its cursor. Only this moves one; a fetch does not.
    pub fn set(&mut self, topic: &TopicKey, partition: i32, cursor: Cursor) {
        self.due.push(self.slots.set(topic, partition, cursor));
    }

    pub fn remove(&mut self, topic: &TopicKey, partition: i32) {
        if let Some((number, slot)) = self.slots.remove(topic, partition) {
            unwatch(&self.broker, &self.inbox, number, &slot);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.slots.len() == 0
    }

    /// About how much memory the subscription holds.
    pub fn memory_bytes(&self) -> usize {
        self.slots.memory_bytes()
    }

    /// Waits for records as `limits` allow, or until `stop`. Returns the partitions that have records, an
    /// error, or bounds that the reader has not been told.
    ///
    /// `room` is asked for memory before each read, and may grant less. None is held while waiting for
    /// records. If the future is dropped, nothing counts as told.
    pub async fn fetch<F: Future<Output: Room>>(
        &mut self,
        limits: FetchLimits,
        stop: &CancellationToken,
        room: impl Fn(usize) -> F,
    ) -> Vec<Fetched> {
        self.broker.caught_up().await;
        let max_bytes = limits.max_bytes.min(self.broker.settings().fetch_max_bytes);
        let min_bytes = limits.min_bytes.min(max_bytes);
        let deadline = Instant::now() + limits.max_wait;
        let mut is_late = limits.max_wait.is_zero();
        loop {
            if self.leaderships.borrow_and_update().has_changed() {
                self.due.extend(self.slots.iter().map(|(number, _)| number));
            }
            self.inbox.collect(min_bytes, &mut self.due);
            let mut pass = Pass::look(self, limits.from).await;
            let granted = match pass.wanted_bytes() {
                Some(wanted) => Some(room(wanted.min(max_bytes)).await),
                None => None,
            };
            let found_bytes = match granted.as_ref().map(Room::bytes) {
                Some(bytes) => pass.read(self.broker.host.store(), bytes).await,
                None => 0,
            };
            if found_bytes >= min_bytes || is_late || pass.cannot_wait(self.slots.len()) {
                return pass.settle(self);
            }
            let has_election = pass.has_election();
            drop((pass, granted));
            tokio::select! {
                biased;
                () = stop.cancelled() => is_late = true,
                () = sleep_until(deadline) => is_late = true,
                () = self.inbox.wait_for(min_bytes - found_bytes) => {}
                Ok(()) = self.leaderships.changed() => self.leaderships.mark_changed(),
                () = sleep(ELECTION_POLL), if has_election => {}
            }
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        for (number, slot) in self.slots.iter() {
            unwatch(&self.broker, &self.inbox, number, slot);
        }
    }
}

fn unwatch(broker: &Broker, inbox: &Arc<Inbox>, number: usize, slot: &Slot) {
    if let Some((lane, partition)) = slot.watched
        && let Some(lane) = broker.lane(lane)
    {
        lane.lock().watchers.unwatch(partition, inbox, number);
    }
}

impl TopicKey {
    pub fn resolve(&self, broker: &Broker) -> Result<Arc<Topic>, Error> {
        match self {
            Self::Name(name) => broker.topic(name).ok_or(Error::UnknownPartition),
            Self::Id(id) => broker.topic_by_id(*id).ok_or(Error::UnknownTopicId),
        }
    }

    fn name_len(&self) -> usize {
        match self {
            Self::Name(name) => name.len(),
            Self::Id(_) => 0,
        }
    }
}
