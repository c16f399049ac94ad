//! Records between `send` and their outcome: the open batch of each partition, and the memory of them all.

use std::collections::HashMap;
use std::sync::Arc;

use loglane_proto::MAX_REQUEST_BYTES;
use loglane_proto::v1::TopicLeaders;
use loglane_records::{BatchBuilder, HEADER_BYTES, partition_of};
use tokio::time::Instant;

use super::builder::Settings;
use super::delivery::Receipt;
use super::{Compression, Delivered, Delivery, Message, Totals};
use crate::{Error, ErrorReason, Result};

/// What a batch costs in memory beyond its records.
const BATCH_OVERHEAD: usize = 512;
/// Leaves room in a request for the topic's name and the framing.
const LARGEST_BATCH: usize = MAX_REQUEST_BYTES - (64 << 10);

pub(super) struct Buffer {
    settings: Settings,
    topics: Vec<Topic>,
    by_name: HashMap<Arc<str>, usize>,
    /// The topic of the last record, which is usually that of the next.
    recent: usize,
    /// Batches that take no more records, in order.
    pub sealed: Vec<(Slot, Filled)>,
    /// Partitions that have opened a batch since the sender last looked.
    pub opened: Vec<Slot>,
    /// Whether the sender needs waking.
    pub has_news: bool,
    used_bytes: usize,
    pub is_closed: bool,
    pub totals: Totals,
    pub first_failure: Option<Error>,
}

/// A partition, by its topic's place in the buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Slot {
    pub topic: usize,
    pub partition: usize,
}

struct Topic {
    name: Arc<str>,
    /// Never shrinks. Records go to the first `count`, which is 0 once the topic is known to be gone.
    partitions: Vec<Partition>,
    count: usize,
    max_batch_bytes: usize,
    /// Where records without a key go, until that batch is sealed.
    sticky: usize,
}

#[derive(Default)]
pub(super) struct Partition {
    pub open: Option<Filled>,
    pub leader: i32,
    /// Whether its batches are being retried, so that records which can go anywhere should avoid it.
    pub is_failing: bool,
    newest: Option<Arc<Receipt>>,
}

pub(super) struct Filled {
    pub builder: BatchBuilder,
    pub ticket: Ticket,
}

/// A batch's claim on the buffer, and the promise of an outcome to its records.
pub(super) struct Ticket {
    pub opened: Instant,
    pub records: u32,
    bytes: usize,
    receipt: Arc<Receipt>,
}

pub(super) enum Refusal {
    Full,
    /// The error stands unless the topic turns out to have changed.
    Unless(Error),
    Never(Error),
}

impl Buffer {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            topics: Vec::new(),
            by_name: HashMap::new(),
            recent: 0,
            sealed: Vec::new(),
            opened: Vec::new(),
            has_news: false,
            used_bytes: 0,
            is_closed: false,
            totals: Totals::default(),
            first_failure: None,
        }
    }

    #[inline]
    pub fn append(&mut self, message: &Message<'_>, timestamp: i64) -> Result<Delivery, Refusal> {
        let size = message.size();
        let slot = self.place(message, size)?;
        // A record larger than the whole buffer has it to itself.
        if self.used_bytes > 0 && self.used_bytes + size > self.settings.buffer_bytes {
            if !self.settings.linger.is_zero() {
                self.seal_all();
            }
            return Err(Refusal::Full);
        }
        if !self.has_room(slot, size) {
            self.seal(slot);
        }

        let partition = &mut self.topics[slot.topic].partitions[slot.partition];
        let Filled { builder, ticket } = partition.open.get_or_insert_with(|| {
            let receipt = partition.newest.insert(Arc::default()).clone();
            self.opened.push(slot);
            self.has_news = true;
            self.used_bytes += BATCH_OVERHEAD;
            let ticket = Ticket { opened: Instant::now(), records: 0, bytes: BATCH_OVERHEAD, receipt };
            Filled { builder: BatchBuilder::new(), ticket }
        });
        let before = builder.len();
        let headers = message.headers.iter().map(|(name, value)| (name.as_bytes(), value.as_deref()));
        builder.push_with_headers(timestamp, message.key.as_deref(), message.value.as_deref(), headers);
        ticket.bytes += builder.len() - before;
        self.used_bytes += builder.len() - before;
        ticket.records += 1;
        Ok(ticket.receipt.delivery(ticket.records - 1))
    }

    #[inline]
    fn place(&mut self, message: &Message<'_>, size: usize) -> Result<Slot, Refusal> {
        let name = message.topic;
        let missing = || {
            Refusal::Unless(Error::cluster(ErrorReason::UnknownTopic, format!("there is no topic {name}")))
        };
        if self.is_closed {
            return Err(Refusal::Never(Error::closed("producer")));
        }
        if self.topics.get(self.recent).is_none_or(|topic| *topic.name != *name) {
            self.recent = *self.by_name.get(name).ok_or_else(missing)?;
        }
        let Topic { count, max_batch_bytes, .. } = self.topics[self.recent];
        if count == 0 {
            return Err(missing());
        }
        // Of a record that may fit, the node is the judge.
        let limit =
            if self.settings.compression == Compression::None { max_batch_bytes } else { LARGEST_BATCH };
        if size > limit && HEADER_BYTES + message.payload_bytes() > limit {
            let why = format!(
                "the record has {} bytes, and {name} takes batches of up to {limit}",
                message.payload_bytes()
            );
            return Err(Refusal::Unless(Error::cluster(ErrorReason::RecordTooLarge, why)));
        }
        let partition = match (message.partition, &message.key) {
            (Some(chosen), _) => {
                usize::try_from(chosen).ok().filter(|&chosen| chosen < count).ok_or_else(|| {
                    let why = format!("{name} has no partition {chosen}; its last is {}", count - 1);
                    Refusal::Unless(Error::cluster(ErrorReason::UnknownPartition, why))
                })?
            }
            (None, Some(key)) => partition_of(key, count as u32) as usize,
            (None, None) => self.sticky(size),
        };
        Ok(Slot { topic: self.recent, partition })
    }

    #[inline]
    fn sticky(&mut self, size: usize) -> usize {
        let slot = Slot { topic: self.recent, partition: self.topics[self.recent].sticky };
        if self.has_room(slot, size) && !self.partition(slot).is_failing {
            return slot.partition;
        }
        let Topic { partitions, count, sticky, .. } = &mut self.topics[slot.topic];
        let mut later = (1..=*count).map(|step| (*sticky + step) % *count);
        *sticky = later.find(|&next| !partitions[next].is_failing).unwrap_or(*sticky);
        *sticky
    }

    /// Whether the partition has an open batch that takes `size` more bytes.
    #[inline]
    fn has_room(&self, slot: Slot, size: usize) -> bool {
        let topic = &self.topics[slot.topic];
        // Compression can make random bytes a little longer.
        let limit = self.settings.batch_bytes.min(topic.max_batch_bytes - topic.max_batch_bytes / 8);
        topic.partitions[slot.partition].open.as_ref().is_some_and(|open| open.builder.len() + size <= limit)
    }

    fn seal(&mut self, slot: Slot) {
        if let Some(filled) = self.partition(slot).open.take() {
            self.sealed.push((slot, filled));
            self.has_news = true;
        }
    }

    fn seal_all(&mut self) {
        for topic in 0..self.topics.len() {
            (0..self.topics[topic].partitions.len())
                .for_each(|partition| self.seal(Slot { topic, partition }));
        }
    }

    /// Seals every batch, and gives the newest of each partition, whose outcome comes last.
    pub fn flush(&mut self) -> Vec<Delivery> {
        self.seal_all();
        let partitions = self.topics.iter().flat_map(|topic| &topic.partitions);
        partitions.filter_map(|partition| Some(partition.newest.as_ref()?.delivery(0))).collect()
    }

    pub fn close(&mut self) {
        self.is_closed = true;
        self.seal_all();
    }

    pub fn learn(&mut self, located: &TopicLeaders) {
        let name: Arc<str> = located.topic.as_str().into();
        let place = *self.by_name.entry(name.clone()).or_insert_with(|| {
            let sticky = fastrand::usize(..);
            self.topics.push(Topic { name, partitions: Vec::new(), count: 0, max_batch_bytes: 0, sticky });
            self.topics.len() - 1
        });
        let topic = &mut self.topics[place];
        topic.count = located.leaders.len();
        topic.sticky %= topic.count.max(1);
        topic.max_batch_bytes = usize::try_from(located.max_message_bytes).unwrap_or(0).min(LARGEST_BATCH);
        topic.partitions.resize_with(topic.count.max(topic.partitions.len()), Partition::default);
        topic
            .partitions
            .iter_mut()
            .zip(&located.leaders)
            .for_each(|(partition, &leader)| partition.leader = leader);
    }

    pub fn topic_names(&self) -> Vec<String> {
        self.topics.iter().filter(|topic| topic.count > 0).map(|topic| topic.name.to_string()).collect()
    }

    pub fn name(&self, slot: Slot) -> Arc<str> {
        self.topics[slot.topic].name.clone()
    }

    pub fn partition(&mut self, slot: Slot) -> &mut Partition {
        &mut self.topics[slot.topic].partitions[slot.partition]
    }

    /// Gives a batch its outcome, which is the offset of its first record.
    pub fn settle(&mut self, slot: Slot, ticket: Ticket, outcome: Result<i64>) {
        let topic = &mut self.topics[slot.topic];
        let outcome = outcome
            .map_err(|error| error.context(format_args!("partition {} of {}", slot.partition, topic.name)));
        let total = match &outcome {
            Ok(_) => &mut self.totals.written,
            Err(error) if error.is_outcome_unknown() => &mut self.totals.unknown,
            Err(_) => &mut self.totals.failed,
        };
        *total += u64::from(ticket.records);
        if let Err(error) = &outcome {
            self.first_failure.get_or_insert_with(|| error.clone());
            if error.is(ErrorReason::UnknownTopic) || error.is(ErrorReason::UnknownPartition) {
                topic.count = 0;
            }
        }
        self.used_bytes -= ticket.bytes;
        ticket.receipt.settle(outcome.map(|offset| Delivered { partition: slot.partition as i32, offset }));
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn buffer(settings: Settings, partitions: usize) -> Buffer {
        let mut buffer = Buffer::new(settings);
        let leaders = vec![1; partitions];
        buffer.learn(&TopicLeaders { topic: "t".into(), error: None, leaders, max_message_bytes: 10_000 });
        buffer
    }

    fn append(buffer: &mut Buffer, bytes: usize) -> Result<Delivery, Refusal> {
        buffer.append(&Message::to("t").value(vec![0; bytes]), 0)
    }

    #[test]
    fn a_full_buffer_takes_records_again_once_a_batch_has_its_outcome() {
        let mut buffer = buffer(Settings { buffer_bytes: 5000, batch_bytes: 1, ..Settings::default() }, 1);
        assert_eq!((0..10).filter(|_| append(&mut buffer, 1000).is_ok()).count(), 3);
        assert!(matches!(append(&mut buffer, 1000), Err(Refusal::Full)));
        let (slot, filled) = buffer.sealed.remove(0);
        buffer.settle(slot, filled.ticket, Ok(0));
        assert!(append(&mut buffer, 1000).is_ok());
    }

    #[test]
    fn batches_stay_within_the_topics_limit_and_avoid_a_failing_partition() {
        let mut buffer = buffer(Settings::default(), 3);
        buffer.partition(Slot { topic: 0, partition: 1 }).is_failing = true;
        (0..100).for_each(|_| assert!(append(&mut buffer, 1000).is_ok()));
        buffer.flush();
        assert!(buffer.sealed.iter().all(|(_, filled)| filled.builder.len() <= 10_000));
        let used: std::collections::BTreeSet<_> =
            buffer.sealed.iter().map(|(slot, _)| slot.partition).collect();
        assert_eq!(used, [0, 2].into());
        assert!(
            matches!(append(&mut buffer, 10_000), Err(Refusal::Unless(error)) if error.is(ErrorReason::RecordTooLarge))
        );
    }
}
