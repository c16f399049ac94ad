//! A machine with one partition of numbers, and a sum that only its rows carry.

use std::cell::Cell;
use std::ops::{ControlFlow, Range};

use bytes::{Buf, BufMut, Bytes};
use loglane_io::Chunk;
use loglane_lanes::{Applied, BadRow, Holding, Lane, Leader, Machine, NotLeader, Ticket};
use loglane_records::{Batch, BatchBuilder, Offset, PartitionId, Term, TopicSerial, batches};
use loglane_store::{Error, LaneStore, Read, Row, RowChange, Store};

pub const PARTITION: PartitionId = PartitionId { topic: TopicSerial(1), index: 0 };

/// No batch starts with this byte.
const COMMAND: u8 = 0xff;

pub struct Journal {
    pub start: Offset,
    pub end: Offset,
    pub clean: Offset,
    pub sum: u64,
    /// How often an image has been made for another replica.
    pub images: Cell<usize>,
    drafted_end: Offset,
    store: LaneStore,
}

impl Journal {
    pub fn new(store: LaneStore) -> Self {
        let (start, end, clean, drafted_end) = Default::default();
        Self { start, end, clean, sum: 0, images: Cell::new(0), drafted_end, store }
    }

    pub fn whole(&self) -> Holding {
        Holding {
            partition: PARTITION,
            offsets: self.start..self.end,
            clean: self.clean,
            forgotten: Offset(0),
        }
    }

    fn decode(&mut self, mut state: &[u8]) {
        [self.start, self.end, self.clean] = [(); 3].map(|()| Offset(state.get_i64()));
        self.sum = state.get_u64();
    }
}

impl Machine for Journal {
    fn apply(&mut self, body: &Bytes, at: Applied) {
        if body[0] == COMMAND {
            self.decode(&body[1..]);
            self.drafted_end = self.end;
            return match self.end {
                Offset(0) => self.store.index().remove(PARTITION),
                _ => self.store.index().trim(PARTITION, self.start),
            };
        }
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
        vec![(b"journal".into(), encode(&self.whole(), self.sum))]
    }

    fn restore(&mut self, rows: Vec<Row>) -> Result<(), BadRow> {
        rows.iter().for_each(|(_, value)| self.decode(value));
        Ok(())
    }

    fn partitions(&self) -> Vec<(PartitionId, Range<Offset>)> {
        self.images.update(|images| images + 1);
        vec![(PARTITION, self.start..self.end)]
    }

    fn holding(&self, partition: PartitionId) -> Option<Holding> {
        (partition == PARTITION).then(|| self.whole())
    }
}

fn encode(Holding { offsets, clean, .. }: &Holding, sum: u64) -> Vec<u8> {
    [offsets.start.0, offsets.end.0, clean.0, sum as i64].map(i64::to_be_bytes).concat()
}

/// Drafts a new state, alone in its entry. That trims, cleans or adopts the partition, or with an end of 0
/// drops it.
pub fn draft_state(leader: &mut Leader<'_, Journal>, holding: &Holding, sum: u64) -> Ticket {
    let (_, draft) = leader.split();
    draft.put_u8(COMMAND);
    draft.put_slice(&encode(holding, sum));
    leader.ticket()
}

/// Commits a change of the partition's offsets.
pub async fn change(lane: &Lane<Journal>, change: impl FnOnce(&mut Holding)) {
    let ticket = {
        let mut leader = lane.lead().unwrap();
        let (mut holding, sum) = (leader.whole(), leader.sum);
        change(&mut holding);
        draft_state(&mut leader, &holding, sum)
    };
    ticket.committed().await.unwrap();
}

/// Drafts a record of `bytes` bytes that starts with `number`.
pub fn draft(lane: &Lane<Journal>, number: u64, bytes: usize) -> Result<(Offset, Ticket), NotLeader> {
    draft_record(lane, None, Some(&value(number, bytes)))
}

pub fn draft_record(
    lane: &Lane<Journal>,
    key: Option<&[u8]>,
    value: Option<&[u8]>,
) -> Result<(Offset, Ticket), NotLeader> {
    let mut leader = lane.lead()?;
    let epoch = leader.term().into();
    let (journal, draft) = leader.split();
    let offset = journal.drafted_end;
    journal.drafted_end = offset + 1;
    let mut builder = BatchBuilder::new();
    builder.push(0, key, value);
    builder.finish().write_to(draft, offset, epoch);
    Ok((offset, leader.ticket()))
}

pub fn value(number: u64, bytes: usize) -> Vec<u8> {
    let mut value = number.to_be_bytes().to_vec();
    value.resize(bytes.max(8), 0xa5);
    value
}

/// Every committed number, as this replica's store gives it.
pub async fn read(store: &Store, lane: &Lane<Journal>) -> Vec<u64> {
    let offsets = lane.lock().whole().offsets;
    let numbers = read_range(store, lane, offsets.clone()).await.unwrap();
    assert_eq!(offsets.start + numbers.len() as i64, offsets.end, "there is a hole");
    numbers
}

pub async fn read_from(store: &Store, lane: &Lane<Journal>, from: Offset) -> Result<Vec<u64>, Error> {
    let end = lane.lock().end;
    read_range(store, lane, from..end).await
}

async fn read_range(store: &Store, lane: &Lane<Journal>, offsets: Range<Offset>) -> Result<Vec<u64>, Error> {
    let (mut numbers, Range { start: mut from, end: below }) = (Vec::new(), offsets);
    while from < below {
        let lane = lane.store().clone();
        let read = Read { lane, partition: PARTITION, from, below, max_bytes: 1 << 20, zero_copy: false };
        let records = store.read(&[read], 1 << 20).await.remove(0)?;
        assert!(records.len > 0, "nothing from offset {from} on");
        let mut bytes = Vec::new();
        for chunk in records.chunks {
            let Chunk::Memory(part) = chunk else { panic!("the read was not zero-copy") };
            bytes.extend_from_slice(&part);
        }
        numbers.extend(batches(&bytes).map(|batch| number(batch.unwrap())));
        from = records.next;
    }
    Ok(numbers)
}

/// 0 for a tombstone.
fn number(batch: Batch<'_>) -> u64 {
    batch
        .for_each_record(|record| ControlFlow::Break(record.value.map_or(0, |mut value| value.get_u64())))
        .unwrap()
        .unwrap()
}
