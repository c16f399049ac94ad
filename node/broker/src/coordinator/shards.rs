//! The partitions of `__consumer_offsets` in one lane: their groups, and the requests parked on them.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::time::Instant;

use loglane_groups::{Malformed, Reply, Shard, Waiter};
use loglane_lanes::{BadRow, Ticket};
use loglane_records::Batch;
use loglane_store::{Row, RowChange};
use rustc_hash::FxHashMap;
use tokio::sync::oneshot;

use super::Pending;
use crate::data::GroupRow;

/// A row's key is this byte, the partition's index and the shard's key. Its value is the shard's,
/// which starts with its version.
const ROW_PREFIX: u8 = b'g';

/// The groups' part of a data lane's machine.
#[derive(Default)]
pub(crate) struct Shards {
    pub(super) by_index: BTreeMap<u32, Shard>,
    /// Those of partitions that are on their way in or out.
    in_transit: BTreeMap<u32, Shard>,
    /// The rows of those that have left since the last checkpoint.
    released_keys: Vec<Vec<u8>>,
    /// At most two for each member, with their partition. Dropping one tells its request that the
    /// coordinator has moved.
    parked: FxHashMap<Waiter, (u32, oneshot::Sender<Pending<Reply>>)>,
    last_waiter: u64,
    /// When the timer task will next look at this lane, if it knows that it is led here.
    pub(super) wake_at: Option<Instant>,
}

impl Shards {
    /// Applies a committed batch of the partition `index`.
    pub fn apply(&mut self, index: u32, batch: Batch<'_>) {
        let shard = self.by_index.entry(index).or_default();
        let outcome = batch.for_each_record(|record| {
            match record.key.ok_or(Malformed).and_then(|key| shard.apply(key, record.value)) {
                Ok(()) => ControlFlow::Continue(()),
                Err(Malformed) => ControlFlow::Break(record.offset),
            }
        });
        // Only coordinators write here, and to skip a record would be to lose a commit.
        assert!(matches!(outcome, Ok(None)), "cannot read partition {index} of the offsets: {outcome:?}");
    }

    pub fn follow(&mut self) {
        self.by_index.values_mut().for_each(Shard::follow);
        self.release_parked();
        self.wake_at = None;
    }

    pub fn changed_rows(&mut self) -> Vec<RowChange> {
        let changes = self.by_index.iter_mut().chain(&mut self.in_transit).flat_map(|(&index, shard)| {
            shard.take_changes().into_iter().map(move |it| (row_key(index, &it.key), it.value.map(Vec::from)))
        });
        // Of two changes to a key the later holds, and a partition may have left and come back.
        self.released_keys.drain(..).map(|key| (key, None)).chain(changes).collect()
    }

    pub fn rows(&self) -> Vec<Row> {
        let rows = self.by_index.iter().chain(&self.in_transit).flat_map(|(&index, shard)| {
            shard.rows().filter_map(move |it| Some((row_key(index, &it.key), it.value?.into())))
        });
        rows.collect()
    }

    /// Replaces all state with that of `rows`, passing over those that are not the groups'.
    pub fn restore(&mut self, rows: &[Row], is_served: impl Fn(u32) -> bool) -> Result<(), BadRow> {
        *self = Self { last_waiter: self.last_waiter, ..Self::default() };
        for (key, value) in rows {
            let Some((&ROW_PREFIX, key)) = key.split_first() else { continue };
            let (index, key) = key.split_first_chunk().ok_or_else(|| BadRow::new(Malformed))?;
            let shard = self.by_index.entry(u32::from_be_bytes(*index)).or_default();
            shard.apply(key, Some(value)).map_err(BadRow::new)?;
        }
        self.by_index.values_mut().for_each(Shard::forget_changes);
        self.in_transit = self.by_index.extract_if(.., |&index, _| !is_served(index)).collect();
        Ok(())
    }

    /// Stops coordinating the groups of a partition that is leaving.
    pub fn seal(&mut self, index: u32) {
        self.parked.retain(|_, (parked_on, _)| *parked_on != index);
        if let Some(mut shard) = self.by_index.remove(&index) {
            shard.follow();
            self.in_transit.insert(index, shard);
        }
    }

    /// A sealed partition's rows with keys above `after`, in order, until they pass `max_bytes`.
    pub fn sealed_rows(&self, index: u32, after: &[u8], max_bytes: usize) -> Vec<GroupRow> {
        let rows =
            self.in_transit.get(&index).into_iter().flat_map(Shard::rows).filter(|it| *it.key > *after);
        let mut rows: Vec<_> =
            rows.filter_map(|it| Some(GroupRow { key: it.key, value: it.value? })).collect();
        rows.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        let mut bytes = 0;
        rows.retain(|row| {
            let fits = bytes < max_bytes;
            bytes += row.key.len() + row.value.len();
            fits
        });
        rows
    }

    /// Takes in some rows of a partition that is to come.
    pub fn stow(&mut self, index: u32, rows: &[GroupRow]) {
        let shard = self.in_transit.entry(index).or_default();
        for GroupRow { key, value } in rows {
            shard.apply(key, Some(value)).expect("a partition moves between nodes that share a format");
        }
    }

    pub fn adopt(&mut self, index: u32) {
        self.by_index.extend(self.in_transit.remove_entry(&index));
    }

    /// Drops the groups of a partition in transit.
    pub fn release(&mut self, index: u32) {
        if let Some(mut shard) = self.in_transit.remove(&index) {
            let rows = shard.take_changes().into_iter().chain(shard.rows());
            self.released_keys.extend(rows.map(|it| row_key(index, &it.key)));
        }
    }

    pub(super) fn park_on(&mut self, index: u32) -> (Waiter, oneshot::Receiver<Pending<Reply>>) {
        self.last_waiter += 1;
        let (waiter, (sender, receiver)) = (Waiter(self.last_waiter), oneshot::channel());
        self.parked.insert(waiter, (index, sender));
        (waiter, receiver)
    }

    pub(super) fn answer(&mut self, waiter: Waiter, reply: Reply, ticket: Ticket) {
        if let Some((_, sender)) = self.parked.remove(&waiter) {
            // The client may have hung up. Its member stays until a timeout says otherwise.
            sender.send(Pending { outcome: reply, ticket }).ok();
        }
    }

    pub(super) fn release_parked(&mut self) {
        self.parked.clear();
    }
}

fn row_key(index: u32, key: &[u8]) -> Vec<u8> {
    [&[ROW_PREFIX][..], &index.to_be_bytes(), key].concat()
}
