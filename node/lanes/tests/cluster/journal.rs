//! A machine with one partition of numbers, and a sum that only its rows carry.

use std::cell::Cell;
use std::ops::{ControlFlow, Range};

use bytes::{Buf, Bytes};
use loglane_io::Chunk;
use loglane_lanes::{Applied, BadRow, Holding, Lane, Machine, NotLeader, Ticket};
use loglane_records::{Batch, BatchBuilder, Offset, PartitionId, Term, TopicSerial, batches};
use loglane_store::{LaneStore, Read, Row, RowChange, Store};

pub const PARTITION: PartitionId = PartitionId { topic: TopicSerial(1), index: 0 };

pub struct Journal {
    pub end: Offset,
    pub sum: u64,
    /// How often an image has been made for another replica.
    pub images: Cell<usize>,
    drafted_end: Offset,
    store: LaneStore,
}

impl Journal {
    pub fn new(store: LaneStore) -> Self {
        Self { end: Offset(0), sum: 0, images: Cell::new(0), drafted_end: Offset(0), store }
    }
}

impl Machine for Journal {
    fn apply(&mut self, body: &Bytes, at: Applied) {
        let mut position = at.position;
        for batch in batches(body).map(Result::unwrap) {
            assert_eq!(batch.base_offset(), self.end);
            self.store.index().add(PARTITION, batch, position);
            position = position + batch.bytes().len();
            self.end = self.end + 1;
            self.sum += number(batch);
        }
    }

    fn lead(&mut self, _: Term) {
        self.drafted_end = self.end;
    }

    fn changed_rows(&mut self) -> Vec<RowChange> {
        self.rows().into_iter().map(|(key, value)| (key, Some(value))).collect()
    }

    fn rows(&self) -> Vec<Row> {
        vec![(b"journal".into(), [self.end.0.to_be_bytes(), self.sum.to_be_bytes()].concat())]
    }

    fn restore(&mut self, rows: Vec<Row>) -> Result<(), BadRow> {
        if let Some(mut row) = rows.first().map(|(_, value)| &value[..]) {
            (self.end, self.sum) = (Offset(row.get_i64()), row.get_u64());
        }
        Ok(())
    }

    fn partitions(&self) -> Vec<(PartitionId, Range<Offset>)> {
        self.images.update(|images| images + 1);
        vec![(PARTITION, Offset(0)..self.end)]
    }

    fn holding(&self, partition: PartitionId) -> Option<Holding> {
        Some(Holding { partition, offsets: Offset(0)..self.end, clean: Offset(0) })
    }
}

/// Drafts a record of `bytes` bytes that starts with `number`.
pub fn draft(lane: &Lane<Journal>, number: u64, bytes: usize) -> Result<(Offset, Ticket), NotLeader> {
    let mut leader = lane.lead()?;
    let epoch = leader.term().into();
    let (journal, draft) = leader.split();
    let offset = journal.drafted_end;
    journal.drafted_end = offset + 1;
    let mut value = number.to_be_bytes().to_vec();
    value.resize(bytes.max(8), 0);
    let mut builder = BatchBuilder::new();
    builder.push(0, None, Some(&value));
    builder.finish().write_to(draft, offset, epoch);
    Ok((offset, leader.ticket()))
}

/// Every committed number, as this replica's store gives it.
pub async fn read(store: &Store, lane: &Lane<Journal>) -> Vec<u64> {
    let (mut numbers, below) = (Vec::new(), lane.lock().end);
    while (numbers.len() as i64) < below.0 {
        let (lane, from) = (lane.store().clone(), Offset(numbers.len() as i64));
        let read = Read { lane, partition: PARTITION, from, below, max_bytes: 1 << 20, zero_copy: false };
        let records = store.read(&[read], 1 << 20).await.remove(0).unwrap();
        assert!(records.len > 0, "a hole at offset {from}");
        let mut bytes = Vec::new();
        for chunk in records.chunks {
            let Chunk::Memory(part) = chunk else { panic!("the read was not zero-copy") };
            bytes.extend_from_slice(&part);
        }
        for batch in batches(&bytes).map(Result::unwrap) {
            assert_eq!(batch.base_offset().0, numbers.len() as i64);
            numbers.push(number(batch));
        }
    }
    numbers
}

fn number(batch: Batch<'_>) -> u64 {
    batch.for_each_record(|record| ControlFlow::Break(record.value.unwrap().get_u64())).unwrap().unwrap()
}
