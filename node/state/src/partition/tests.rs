mod transactions;

use std::collections::VecDeque;

use bytes::BytesMut;
use loglane_records::{BatchBuilder, ProducerEpoch, ValidBatch};

use super::*;

const ID: PartitionId = PartitionId { topic: TopicSerial(1), index: 0 };

/// One partition on a leader whose proposals commit when the test says so.
struct Log {
    partitions: Partitions,
    pending: Pending,
    /// A marker comes with its moment.
    proposed: VecDeque<(BytesMut, Option<Moment>)>,
    epoch: LeaderEpoch,
}

impl Log {
    fn new() -> Self {
        let mut partitions = Partitions::default();
        partitions.create(ID);
        Self { partitions, pending: Pending::default(), proposed: VecDeque::new(), epoch: LeaderEpoch(1) }
    }

    /// Gives the base offset, and whether the batch was a duplicate.
    fn produce(&mut self, epoch: i16, sequence: i32, records: usize) -> Result<(i64, bool), SequenceError> {
        let mut builder = BatchBuilder::new();
        builder.producer(ProducerId(7), ProducerEpoch(epoch), sequence);
        for _ in 0..records {
            builder.push(1000, None, Some(b"v"));
        }
        self.propose(&builder.finish())
    }

    fn propose(&mut self, batch: &ValidBatch) -> Result<(i64, bool), SequenceError> {
        let admission = self.pending.admit(ID, self.partitions.get(ID).unwrap(), batch)?;
        if !admission.is_duplicate {
            self.push(batch, admission.base, None);
        }
        Ok((admission.base.0, admission.is_duplicate))
    }

    fn push(&mut self, batch: &ValidBatch, base: Offset, decided: Option<Moment>) {
        let mut bytes = BytesMut::new();
        batch.write_to(&mut bytes, base, self.epoch);
        self.proposed.push_back((bytes, decided));
    }

    fn commit(&mut self, batches: usize) {
        for (bytes, decided) in self.proposed.drain(..batches) {
            let batch = Batch::parse(&bytes).unwrap();
            match decided {
                Some(decided) => self.partitions.mark(ID, batch, decided),
                None => self.partitions.append(ID, batch),
            };
            self.pending.applied(ID, batch);
        }
    }

    /// A replica that has only the checkpoint takes over.
    fn fail_over(&mut self, epoch: i32) {
        let partitions = Partitions::from_rows(&self.partitions.rows()).unwrap();
        *self = Self { partitions, epoch: LeaderEpoch(epoch), ..Self::new() };
    }
}

#[test]
fn a_retry_of_the_last_five_batches_gets_its_first_offset_in_flight_and_after_failover() {
    let mut log = Log::new();
    for n in 0..6 {
        assert_eq!(log.produce(0, 2 * n, 2), Ok((2 * i64::from(n), false)));
    }
    let retries = |log: &mut Log| {
        assert_eq!(log.produce(0, 0, 2), Err(SequenceError::OutOfOrder { got: 0, expected: 12 }));
        for n in 1..6 {
            assert_eq!(log.produce(0, 2 * n, 2), Ok((2 * i64::from(n), true)));
        }
    };
    retries(&mut log);
    log.commit(3);
    retries(&mut log);
    log.commit(3);
    assert!(!log.pending.knows(ID, ProducerId(7)), "nothing is kept once it is applied");
    log.fail_over(2);
    retries(&mut log);
}

#[test]
fn a_batch_that_was_lost_with_its_leader_is_no_duplicate() {
    let mut log = Log::new();
    log.produce(0, 0, 1).unwrap();
    log.commit(1);
    log.produce(0, 1, 1).unwrap();
    log.fail_over(2);
    assert_eq!(log.produce(0, 2, 1), Err(SequenceError::OutOfOrder { got: 2, expected: 1 }));
    assert_eq!(log.produce(0, 1, 1), Ok((1, false)));
}

#[test]
fn a_new_epoch_starts_at_zero_and_fences_the_old() {
    let mut log = Log::new();
    assert_eq!(log.produce(3, 40, 1), Ok((0, false)), "an unknown producer starts anywhere");
    assert_eq!(log.produce(4, 41, 1), Err(SequenceError::OutOfOrder { got: 41, expected: 0 }));
    assert_eq!(log.produce(4, 0, 1), Ok((1, false)));
    let stale = SequenceError::StaleEpoch { got: ProducerEpoch(3), current: ProducerEpoch(4) };
    assert_eq!(log.produce(3, 41, 1), Err(stale));
}

#[test]
fn sequences_wrap_to_zero() {
    let mut log = Log::new();
    log.produce(0, i32::MAX - 1, 3).unwrap();
    assert_eq!(log.produce(0, 1, 1), Ok((3, false)));
}

#[test]
fn an_epoch_ends_where_the_next_written_one_starts() {
    let mut log = Log::new();
    for (epoch, sequence) in [(2, 0), (5, 10)] {
        log.fail_over(epoch);
        log.produce(0, sequence, 10).unwrap();
        log.commit(1);
    }
    let partition = log.partitions.get(ID).unwrap();
    let end = |asked| partition.end_of_epoch(LeaderEpoch(asked), LeaderEpoch(7)).map(|(e, o)| (e.0, o.0));
    let expected = [None, Some((1, 0)), Some((2, 10)), Some((2, 10)), Some((5, 20)), Some((7, 20)), None];
    assert_eq!([-1, 1, 2, 4, 6, 7, 8].map(end), expected);
    let epoch_at = |offset| partition.epoch_at(Offset(offset)).map(|epoch| epoch.0);
    assert_eq!([0, 9, 10, 19, 20].map(epoch_at), [Some(2), Some(2), Some(5), Some(5), None]);
}

#[test]
fn a_checkpoint_gets_each_change_once() {
    let mut log = Log::new();
    log.produce(0, 0, 1).unwrap();
    log.commit(1);
    assert!(matches!(log.partitions.changed_rows()[..], [(_, Some(_))]));
    assert!(log.partitions.changed_rows().is_empty());
    assert_eq!(log.partitions.delete_topic(ID.topic), [ID]);
    assert!(matches!(log.partitions.changed_rows()[..], [(_, None)]));
}

#[test]
fn the_start_and_the_clean_offset_only_go_forward_and_never_past_the_end() {
    let mut log = Log::new();
    for (epoch, sequence) in [(2, 0), (5, 10)] {
        log.fail_over(epoch);
        log.produce(0, sequence, 10).unwrap();
        log.commit(1);
    }
    let starts = [12, 3].map(|start| log.partitions.trim(ID, Offset(start)));
    assert_eq!(starts, [Some(Offset(12)); 2]);
    [99, 4].into_iter().for_each(|clean| log.partitions.set_clean(ID, Offset(clean)));
    log.fail_over(6);
    let partition = log.partitions.get(ID).unwrap();
    assert_eq!((partition.start(), partition.clean()), (Offset(12), Offset(20)));
    assert_eq!(partition.epochs, [(LeaderEpoch(5), Offset(10))]);
    assert_eq!(log.partitions.trim(ID, Offset(99)), Some(Offset(20)));
    assert_eq!(log.produce(0, 10, 10), Ok((10, true)), "a producer outlasts its records");
}

#[test]
fn a_producer_expires_only_after_a_whole_period_without_a_batch() {
    let mut log = Log::new();
    let sweep = |log: &mut Log, now| {
        log.partitions.expire_producers(now, now - 100);
        log.fail_over(1);
        log.partitions.get(ID).unwrap().knows(ProducerId(7))
    };
    log.produce(0, 0, 1).unwrap();
    log.commit(1);
    assert!(sweep(&mut log, 5000), "its records' timestamps do not count");
    assert!(sweep(&mut log, 5090));
    log.produce(0, 1, 1).unwrap();
    log.commit(1);
    assert!(sweep(&mut log, 5200));
    assert!(!sweep(&mut log, 5301));
}

#[test]
fn a_moved_partition_keeps_its_producers_and_late_steps_change_nothing() {
    let (mut old, mut new) = (Log::new(), Log { partitions: Partitions::default(), ..Log::new() });
    old.produce(0, 0, 3).unwrap();
    old.commit(1);
    assert!(new.partitions.expect(ID, 8) && new.partitions.expect(ID, 9) && !new.partitions.expect(ID, 8));
    assert!(!old.partitions.release(ID, 9), "a served partition is never released");
    assert!(old.partitions.seal(ID, 9));
    old.fail_over(2);
    assert!(old.partitions.get(ID).is_none() && old.partitions.trim(ID, Offset(1)).is_none());
    assert_eq!(old.partitions.in_transit().collect::<Vec<_>>(), [(ID, Standing::Sealed, 9)]);

    let state = old.partitions.find(ID).unwrap().encode();
    let mut adopt = |by| new.partitions.adopt(ID, by, &state, 1000).unwrap();
    assert_eq!([8, 9, 9].map(&mut adopt), [false, true, false]);
    assert!(!new.partitions.expect(ID, 10) && !new.partitions.release(ID, 9) && !new.partitions.seal(ID, 9));
    new.fail_over(1);
    assert_eq!(new.partitions.get(ID).unwrap().epoch(Term(3)), LeaderEpoch(1003));
    assert_eq!((new.produce(0, 0, 3), new.produce(0, 3, 1)), (Ok((0, true)), Ok((3, false))));

    assert!(!old.partitions.release(ID, 8) && old.partitions.release(ID, 9));
    assert!(matches!(old.partitions.changed_rows()[..], [(_, None)]));
    assert_eq!((old.partitions.topics().count(), old.partitions.in_transit().count()), (0, 0));
}

#[test]
fn a_sealed_copy_that_was_never_released_gives_way_to_a_later_move() {
    let mut partitions = Log::new().partitions;
    assert!(partitions.seal(ID, 5) && !partitions.expect(ID, 5));
    assert!(partitions.expect(ID, 9) && !partitions.release(ID, 5));
}
