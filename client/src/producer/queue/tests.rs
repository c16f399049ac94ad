//! The queue against a model of a partition, over a network that loses, delays and refuses.

use std::ops::ControlFlow;

use futures_util::FutureExt;

use super::*;
use crate::Message;
use crate::producer::buffer::tests::buffer;

/// A partition's rules for one producer whose batches hold one record each.
#[derive(Default)]
struct Partition {
    log: Vec<i64>,
    epoch: i16,
    /// The sequence and offset of the newest batches.
    recent: VecDeque<(i32, i64)>,
}

impl Partition {
    fn write(&mut self, bytes: &[u8]) -> Result<i64> {
        let batch = Batch::parse(bytes).unwrap();
        assert!(batch.crc_matches());
        let (epoch, sequence) = (batch.producer_epoch().0, batch.base_sequence());
        let expected = match self.recent.back() {
            None => sequence,
            _ if epoch < self.epoch => return Err(Error::cluster(ErrorReason::ProducerFenced, "fenced")),
            _ if epoch > self.epoch => 0,
            Some((last, _)) => match self.recent.iter().find(|(known, _)| *known == sequence) {
                Some(&(_, offset)) => return Ok(offset),
                None => last + 1,
            },
        };
        if sequence != expected {
            return Err(Error::cluster(ErrorReason::OutOfOrderSequence, "out of order"));
        }
        self.recent.retain(|&(known, _)| epoch == self.epoch && known > sequence - WINDOW as i32);
        self.epoch = epoch;
        self.recent.push_back((sequence, self.log.len() as i64));
        self.log.extend(batch.for_each_record(|record| ControlFlow::Break(record.timestamp)).unwrap());
        Ok(self.log.len() as i64 - 1)
    }
}

/// Sends records numbered by their timestamps, and checks each outcome against the partition.
fn run(seed: u64, delivery_timeout: Duration, refusals: bool) -> crate::Totals {
    const RECORDS: i64 = 60;
    let mut random = fastrand::Rng::with_seed(seed);
    let settings = Settings { delivery_timeout, ..Settings::default() };
    let (mut buffer, mut queue) = (buffer(settings, 1), Queue::new(settings, ProducerId(7)));
    let (mut partition, mut wire, mut strays) = (Partition::default(), VecDeque::new(), Vec::new());
    let (mut now, mut deliveries) = (Instant::now(), Vec::new());
    let slot = crate::producer::buffer::Slot { topic: 0, partition: 0 };

    while (deliveries.len() as i64) < RECORDS || !queue.is_empty() {
        // Long enough for any backoff, so that its jitter does not change the run.
        now += Duration::from_secs(1);
        if (deliveries.len() as i64) < RECORDS && random.bool() {
            deliveries.push(buffer.append(&Message::to("t"), deliveries.len() as i64).ok().unwrap());
            let mut filled = buffer.partition(slot).open.take().unwrap();
            filled.ticket.opened = now;
            queue.push(filled);
        }
        while let Some((place, _)) = queue.sendable(now) {
            wire.push_back(queue.send(place));
        }
        if !strays.is_empty() && random.u8(..4) == 0 {
            let stray: Bytes = strays.swap_remove(random.usize(..strays.len()));
            partition.write(&stray).ok();
        }
        if let Some(bytes) = wire.pop_front() {
            let answer = match random.u8(..16) {
                0 => Err(Error::cluster(ErrorReason::NotLeader, "an election")),
                1 => partition.write(&bytes).and(Err(Error::unanswered("a node"))),
                2 => {
                    strays.push(bytes);
                    Err(Error::unanswered("a node"))
                }
                3 if refusals => Err(Error::cluster(ErrorReason::InvalidRecord, "no key")),
                _ => partition.write(&bytes),
            };
            queue.answer(answer, now);
        }
        queue.advance(now, None, &mut |ticket, outcome| buffer.settle(slot, ticket, outcome));
    }
    strays.iter().for_each(|stray| drop(partition.write(stray)));

    assert!(partition.log.is_sorted_by(|a, b| a < b), "seed {seed}: {:?}", partition.log);
    for (number, delivery) in (0..).zip(deliveries) {
        match delivery.now_or_never().unwrap() {
            Ok(delivered) => assert_eq!(partition.log[delivered.offset as usize], number, "seed {seed}"),
            Err(error) => {
                assert!(error.is_outcome_unknown() || !partition.log.contains(&number), "seed {seed}")
            }
        }
    }
    buffer.totals
}

#[test]
fn with_time_to_retry_every_record_is_written_once_and_in_order() {
    for seed in 0..200 {
        assert_eq!(run(seed, Duration::from_secs(86_400), false).written, 60, "seed {seed}");
    }
}

#[test]
fn a_record_that_definitely_failed_is_never_written() {
    let totals: Vec<_> = (0..500).map(|seed| run(seed, Duration::from_secs(8), true)).collect();
    assert!(totals.iter().any(|totals| totals.written > 0 && totals.failed > 0 && totals.unknown > 0));
}
