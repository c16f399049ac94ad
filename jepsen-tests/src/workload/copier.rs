//! A group of librdkafka consumers that copies the queue, with its offsets in the transactions that hold the copies.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use loglane_checkers::{Input, Offset};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerGroupMetadata};
use rdkafka::{Message, TopicPartitionList};

use super::librdkafka::{Witness, close, member_config};
use super::transactions::Instance;
use super::{COPIER_GROUP, COPIES, Client, LONGEST_TRANSACTION, QUEUE};

/// How long records are gathered for one transaction, and how many at most.
const ROUND: Duration = Duration::from_millis(500);
const LARGEST_BATCH: usize = 50;

/// Runs one member after another. Each starts from the committed offsets, which is how it recovers from any error.
pub fn copy(mut client: Client, seat: usize) -> Result<()> {
    let run = client.run.clone();
    let protocol = if run.plan.seed.is_multiple_of(3) { "consumer" } else { "classic" };
    while client.block(200) {
        let Some(producer) = Instance::start(&client, &format!("copier-{seat}"), LONGEST_TRANSACTION)? else {
            continue;
        };
        let mut config = member_config(&run, protocol);
        let consumer = Witness::consumer(&run, COPIER_GROUP, config.set("enable.auto.commit", "false"))?;
        consumer.subscribe(&[QUEUE.name])?;
        let until = client.leaving_time();
        let mut copier = Copier { client: &mut client, seat, until, producer, consumer, batch: Vec::new() };
        while copier.round()? {}
        close(copier.consumer);
    }
    Ok(())
}

struct Copier<'a> {
    client: &'a mut Client,
    seat: usize,
    until: Duration,
    producer: Instance,
    consumer: BaseConsumer<Witness>,
    /// What has been polled and not yet copied, by partition and offset.
    batch: Vec<(i32, Offset)>,
}

impl Copier<'_> {
    /// Returns whether this member can go on.
    fn round(&mut self) -> Result<bool> {
        // Taken before polling: a member that has been expelled may give an empty one, which no broker can fence.
        let membership = self.consumer.group_metadata().context("the consumer has no group")?;
        if !self.gather() || self.batch.is_empty() {
            return Ok(!self.is_due());
        }
        let went = self.write(membership);
        // It dies with its copies and offsets in an open transaction.
        if self.is_due() {
            return Ok(false);
        }
        if went.is_ok() && self.client.random.u8(..6) == 0 {
            return Ok(self.producer.abort());
        }
        let recorder = &self.client.run.recorder;
        let records = self.batch.drain(..).map(|(index, offset)| (recorder.key(QUEUE.name, index), offset));
        let input = Input { group: COPIER_GROUP.to_owned(), records: records.collect() };
        Ok(self.producer.finish(went, Some(input)))
    }

    fn is_due(&self) -> bool {
        !self.client.run.is_on() || self.client.run.recorder.now() > self.until
    }

    /// Adds to the batch. Returns false if partitions have changed hands.
    fn gather(&mut self) -> bool {
        let recorder = &self.client.run.recorder;
        let until = recorder.now() + ROUND;
        loop {
            let message = Witness::poll(&self.consumer);
            let moved = std::mem::take(&mut *self.consumer.context().moved.lock());
            self.batch.retain(|(index, _)| !moved.contains(&recorder.key(QUEUE.name, *index)));
            self.batch.extend(message.map(|message| (message.partition(), message.offset())));
            if !moved.is_empty() || recorder.now() > until || self.batch.len() >= LARGEST_BATCH {
                return moved.is_empty();
            }
        }
    }

    /// A pause before the offsets are sent makes this member a zombie. One after makes its successor wait for them.
    fn write(&mut self, membership: ConsumerGroupMetadata) -> Result<()> {
        self.producer.begin()?;
        self.producer.send(self.client, vec![(&COPIES, 0); self.batch.len()])?;
        if self.client.random.bool() {
            self.sit_out_a_pause();
        }
        let mut offsets = TopicPartitionList::new();
        let mut lasts = BTreeMap::new();
        lasts.extend(self.batch.iter().copied());
        for (index, last) in lasts {
            offsets.add_partition_offset(QUEUE.name, index, rdkafka::Offset::Offset(last + 1))?;
        }
        self.producer.send_offsets(offsets, membership)?;
        self.sit_out_a_pause();
        Ok(())
    }

    fn sit_out_a_pause(&mut self) {
        while self.client.is_paused(self.seat) && self.client.block(100) {}
    }
}
