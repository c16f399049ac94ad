use loglane_records::{Marker, NO_SEQUENCE, Outcome};

use super::*;

const A: ProducerId = ProducerId(7);
const B: ProducerId = ProducerId(8);

fn at(offset: i64) -> Moment {
    Moment { epoch: LeaderEpoch(1), offset: Offset(offset) }
}

fn marker(producer: ProducerId, epoch: i16, outcome: Outcome) -> Marker {
    Marker { producer, epoch: ProducerEpoch(epoch), outcome, coordinator_epoch: LeaderEpoch(1) }
}

impl Log {
    fn partition(&self) -> &Partition {
        self.partitions.get(ID).unwrap()
    }

    /// Drafts a transactional record, for which the coordinator has vouched at `enlisted`, if at all.
    fn write(
        &mut self,
        id: ProducerId,
        epoch: i16,
        sequence: i32,
        enlisted: Option<i64>,
    ) -> Result<i64, SequenceError> {
        let (partition, epoch) = (self.partitions.get(ID).unwrap(), ProducerEpoch(epoch));
        self.pending.check_transactional((ID, partition), id, epoch, enlisted.map(at))?;
        let mut builder = BatchBuilder::new();
        builder.transactional(id, epoch, sequence).push(1000, None, Some(b"v"));
        Ok(self.propose(&builder.finish())?.0)
    }

    /// Drafts a coordinator's marker, and gives its offset unless it is dropped.
    fn end(&mut self, marker: Marker, decided: i64) -> Option<i64> {
        let offset =
            self.pending.admit_marker((ID, self.partitions.get(ID).unwrap()), marker, at(decided))?;
        self.push(&marker.to_batch(2000), offset, Some(at(decided)));
        Some(offset.0)
    }

    fn abort_as_operator(&mut self, marker: Marker) -> Result<Option<i64>, SequenceError> {
        let admitted = self.pending.admit_abort((ID, self.partitions.get(ID).unwrap()), marker)?;
        admitted
            .into_iter()
            .for_each(|(offset, decided)| self.push(&marker.to_batch(0), offset, Some(decided)));
        Ok(admitted.map(|(offset, _)| offset.0))
    }

    /// Commits everything, and has another replica take over.
    fn settle(&mut self) {
        self.commit(self.proposed.len());
        self.fail_over(1);
    }

    /// Aborts so many transactions of one record each.
    fn abort_many(&mut self, count: i64) {
        for _ in 0..count {
            let now = self.partition().end().0;
            self.write(A, 0, NO_SEQUENCE, Some(now)).unwrap();
            self.end(marker(A, 0, Outcome::Abort), now + 1).unwrap();
            self.commit(2);
        }
    }

    fn aborted(&self, from: i64, below: i64) -> Vec<(ProducerId, i64)> {
        let aborted = self.partition().aborts().overlapping(Offset(from), Offset(below));
        aborted.iter().map(|it| (it.producer, it.first.0)).collect()
    }
}

#[test]
fn the_oldest_open_transaction_holds_the_stable_offset_until_its_marker_commits() {
    let mut log = Log::new();
    let offsets = [log.write(A, 0, 0, Some(1)), log.write(B, 0, 0, Some(1)), log.write(A, 0, 1, None)];
    assert_eq!(offsets, [Ok(0), Ok(1), Ok(2)]);
    log.settle();
    assert_eq!(log.end(marker(A, 0, Outcome::Commit), 2), Some(3));
    assert_eq!(log.partition().stable(), Offset(0));
    log.settle();
    assert_eq!(log.partition().oldest_open(), Some(Open { producer: B, first: Offset(1) }));
    log.partitions.trim(ID, Offset(2));
    assert_eq!(log.partition().stable(), Offset(2), "it is never below the start");
    log.end(marker(B, 0, Outcome::Abort), 2);
    log.settle();
    assert_eq!((log.partition().stable(), log.aborted(2, 5)), (Offset(5), vec![(B, 1)]));
}

#[test]
fn a_reader_is_told_of_exactly_the_aborts_that_reach_into_its_offsets() {
    let mut log = Log::new();
    log.write(B, 0, 0, Some(0)).unwrap();
    log.commit(1);
    log.abort_many(2);
    log.end(marker(B, 0, Outcome::Abort), 1);
    log.commit(1);
    log.abort_many(1);
    assert_eq!(log.end(marker(B, 1, Outcome::Abort), 2), Some(8), "this one had no records here");
    log.settle();
    assert_eq!(log.aborted(0, 9), [(B, 0), (A, 1), (A, 3), (A, 6)]);
    assert_eq!(log.aborted(0, 1), [(B, 0)]);
    assert_eq!(log.aborted(3, 6), [(B, 0), (A, 3)]);
    assert_eq!(log.aborted(8, 9), []);
}

#[test]
fn a_batch_that_its_marker_has_overtaken_opens_nothing_and_joins_no_later_transaction() {
    let mut log = Log::new();
    assert_eq!(log.write(A, 0, 0, None), Err(SequenceError::NoTransaction));
    log.end(marker(A, 0, Outcome::Abort), 6);
    assert_eq!(log.write(A, 0, 0, Some(5)), Err(SequenceError::NoTransaction), "the marker is drafted");
    log.settle();
    assert_eq!(log.write(A, 0, 0, Some(5)), Err(SequenceError::NoTransaction), "it is committed");
    assert_eq!(log.write(A, 0, 0, Some(6)), Ok(1));
    assert_eq!(log.write(A, 0, 1, Some(5)), Err(SequenceError::NoTransaction));
}

#[test]
fn a_marker_that_comes_again_does_not_end_the_next_transaction() {
    let mut log = Log::new();
    log.write(A, 0, 0, Some(1)).unwrap();
    let commit = marker(A, 0, Outcome::Commit);
    assert_eq!([log.end(commit, 3), log.end(commit, 3)], [Some(1), None]);
    log.write(A, 0, 1, Some(4)).unwrap();
    log.settle();
    assert_eq!([log.end(commit, 3), log.end(commit, 2)], [None, None]);
    assert_eq!(log.partition().stable(), Offset(2));
}

#[test]
fn a_marker_that_was_lost_with_its_leader_is_no_repeat() {
    let mut log = Log::new();
    log.write(A, 0, 0, Some(1)).unwrap();
    log.commit(1);
    log.end(marker(A, 0, Outcome::Commit), 3);
    log.fail_over(2);
    assert_eq!(log.end(marker(A, 0, Outcome::Commit), 3), Some(1));
}

#[test]
fn a_markers_epoch_fences_the_old_one_and_starts_the_sequence_again() {
    let mut log = Log::new();
    log.write(A, 4, 0, Some(1)).unwrap();
    assert_eq!(log.write(A, 5, 0, Some(2)), Err(SequenceError::NoTransaction), "epoch 4 has not ended");
    log.end(marker(A, 5, Outcome::Commit), 2);
    log.settle();
    let stale = SequenceError::StaleEpoch { got: ProducerEpoch(4), current: ProducerEpoch(5) };
    assert_eq!(log.write(A, 4, 1, Some(3)), Err(stale));
    assert_eq!(log.write(A, 5, 1, Some(3)), Err(SequenceError::OutOfOrder { got: 1, expected: 0 }));
    assert_eq!(log.write(A, 5, 0, Some(3)), Ok(2));
    assert_eq!(log.end(marker(A, 4, Outcome::Abort), 9), None);
    assert_eq!(log.produce(5, 1, 1), Err(SequenceError::InTransaction));
}

#[test]
fn a_producer_does_not_expire_while_its_transaction_is_open() {
    let mut log = Log::new();
    let sweep_twice = |log: &mut Log| {
        log.settle();
        [0, 1000].into_iter().for_each(|now| log.partitions.expire_producers(now, now - 100));
        log.partition().producers()
    };
    log.write(A, 2, 0, Some(1)).unwrap();
    let view = ProducerView {
        id: A,
        epoch: ProducerEpoch(2),
        last_sequence: Some(0),
        last_timestamp: 1000,
        coordinator_epoch: None,
        open: Some(Offset(0)),
    };
    assert_eq!(sweep_twice(&mut log), [view]);
    log.end(marker(A, 2, Outcome::Commit), 2);
    assert_eq!(sweep_twice(&mut log), []);
}

#[test]
fn an_operator_aborts_only_what_is_open_and_does_not_shut_the_coordinator_out() {
    let mut log = Log::new();
    let abort = |epoch| Marker { coordinator_epoch: LeaderEpoch(epoch), ..marker(A, 0, Outcome::Abort) };
    log.end(abort(1), 2);
    assert_eq!(log.abort_as_operator(abort(1)), Ok(None));
    log.write(A, 0, 0, Some(3)).unwrap();
    let stale = SequenceError::StaleCoordinator { got: LeaderEpoch(0), current: LeaderEpoch(1) };
    assert_eq!([0, 99].map(|epoch| log.abort_as_operator(abort(epoch))), [Err(stale), Ok(Some(2))]);
    log.settle();
    log.write(A, 0, 1, Some(3)).unwrap();
    assert_eq!(log.end(abort(1), 4), Some(4));
}

#[test]
fn checkpoints_write_only_the_pages_of_aborts_that_change_and_leave_none_behind() {
    let (mut log, mut stored) = (Log::new(), BTreeMap::new());
    let mut checkpoint = |log: &mut Log| {
        let changed = log.partitions.changed_rows();
        for (key, value) in changed.clone() {
            _ = match value {
                Some(value) => stored.insert(key, value),
                None => stored.remove(&key),
            };
        }
        assert_eq!(stored, BTreeMap::from_iter(log.partitions.rows()));
        changed.len()
    };
    log.abort_many(7000);
    assert_eq!(checkpoint(&mut log), 5);
    log.abort_many(1);
    assert_eq!(checkpoint(&mut log), 2);
    log.partitions.trim(ID, Offset(4099));
    assert_eq!((checkpoint(&mut log), log.aborted(0, 4100)), (3, vec![(A, 4098)]));

    let before = Partitions::from_rows(&log.partitions.rows()).unwrap();
    log.partitions.forget_aborts(ID, Offset(4102));
    assert_eq!((checkpoint(&mut log), log.aborted(0, 4104)), (2, vec![(A, 4102)]));
    assert_eq!(before.forgotten_since(&log.partitions.rows()), [(ID, Offset(4102))]);
    assert_eq!(log.partitions.forgotten_since(&before.rows()), []);
    log.partitions.delete_topic(ID.topic);
    assert_eq!(checkpoint(&mut log), 4);
}

#[test]
fn a_moved_partition_keeps_its_open_and_aborted_transactions_though_pages_come_twice() {
    let (mut old, mut new) = (Log::new(), Log { partitions: Partitions::default(), ..Log::new() });
    old.abort_many(3000);
    old.write(B, 0, 0, Some(1)).unwrap();
    old.settle();
    new.partitions.expect(ID, 9);
    for _ in 0..2 {
        let mut from = Offset(0);
        while let Some((page, next)) = old.partition().aborts().page_from(from) {
            new.partitions.stow_aborts(ID, 9, &page).unwrap();
            new.fail_over(1);
            from = next;
        }
    }
    assert!(new.partitions.adopt(ID, 9, &old.partition().encode(), 1000).unwrap());
    new.fail_over(1);
    assert_eq!((new.partition().stable(), new.aborted(0, 6000)), (Offset(6000), old.aborted(0, 6000)));
    assert_eq!(new.end(marker(A, 0, Outcome::Abort), 5999), None, "it knows the last marker");
}

#[test]
fn a_row_of_format_1_is_read_and_is_written_the_same_until_a_transaction_comes() {
    let row: &[u8] = b"\x01\x00\0\0\0\0\0\0\0\0\0\0\0\0\
        \0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x03\0\0\0\0\0\0\0\0\
        \0\0\0\x01\0\0\0\x01\0\0\0\0\0\0\0\0\
        \0\0\0\x01\0\0\0\0\0\0\0\x07\0\x02\x01\x80\0\0\0\0\0\0\0\
        \0\0\0\0\0\0\0\0\0\0\0\0\0\0\x03\xe8\0\0\0\x28\0\0\0\x03";
    let rows = vec![(b"p\0\0\0\x01\0\0\0\0".to_vec(), row.to_vec())];
    let mut log = Log { partitions: Partitions::from_rows(&rows).unwrap(), ..Log::new() };
    assert_eq!((log.produce(2, 40, 3), log.partition().stable()), (Ok((0, true)), Offset(3)));
    assert_eq!(log.partitions.rows(), rows);
    log.write(B, 0, 0, Some(1)).unwrap();
    log.settle();
    assert_eq!((log.partition().encode()[0], log.produce(2, 40, 3)), (2, Ok((0, true))));
}
