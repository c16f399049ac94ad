//! The partitions of internal topics in one lane: their coordinators' state, and what waits on it.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Deref, DerefMut};
use std::sync::Arc;
use std::time::Instant;

use loglane_coordination::{Malformed, Replicated};
use loglane_groups::{Reply, Waiter};
use loglane_lanes::{BadRow, Ticket};
use loglane_records::{Batch, PartitionId, TopicSerial};
use loglane_state::{OFFSETS_SERIAL, TRANSACTIONS_SERIAL};
use loglane_store::{Row, RowChange};
use rustc_hash::FxHashMap;
use tokio::sync::oneshot;
use tokio_util::sync::DropGuard;

use super::Pending;
use super::rebalances::Rebalances;
use crate::data::ShardRow;

/// A row's key is its topic's byte, the partition's index and the shard's key. Its value is the shard's,
/// which starts with its version.
const ROW_PREFIXES: [(TopicSerial, u8); 2] = [(OFFSETS_SERIAL, b'g'), (TRANSACTIONS_SERIAL, b'x')];

/// The coordinators' part of a data lane's machine.
#[derive(Default)]
pub(crate) struct Shards {
    pub(super) served: BTreeMap<PartitionId, Shard>,
    /// Those of partitions that are on their way in or out.
    in_transit: BTreeMap<PartitionId, Shard>,
    /// The rows of those that have left since the last checkpoint.
    released_keys: Vec<Vec<u8>>,
    /// At most two for each member, with their partition. Dropping one tells its request that the
    /// coordinator has moved.
    parked: FxHashMap<Waiter, (PartitionId, oneshot::Sender<Pending<Reply>>)>,
    last_waiter: u64,
    /// The transactional ids whose markers are being written. Dropping one stops that, and wakes the requests
    /// that wait for it.
    pub(super) endings: BTreeMap<Arc<str>, (PartitionId, DropGuard)>,
    pub(super) rebalances: Rebalances,
    /// When the timer task will next look at this lane, if it knows that it is led here.
    pub(super) wake_at: Option<Instant>,
}

pub(super) enum Shard {
    Groups(Box<loglane_groups::Shard>),
    Transactions(loglane_transactions::Shard),
}

impl Shards {
    /// Applies a committed batch of a partition of an internal topic.
    pub fn apply(&mut self, id: PartitionId, batch: Batch<'_>) {
        let shard = shard_in(&mut self.served, id);
        if batch.is_control() {
            if let (Shard::Groups(groups), Some(marker)) = (shard, batch.marker()) {
                groups.apply_marker(marker.producer, marker.outcome);
            }
            return;
        }
        let outcome = batch.for_each_record(|record| {
            let applied = match (&mut *shard, record.key, record.value) {
                (Shard::Groups(groups), Some(key), Some(value)) if batch.is_transactional() => {
                    groups.apply_pending(batch.producer_id(), key, value)
                }
                (shard, Some(key), value) => shard.apply(key, value),
                (_, None, _) => Err(Malformed),
            };
            if applied.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(record.offset) }
        });
        // Only coordinators write here, and to skip a record would be to lose a commit.
        assert!(matches!(outcome, Ok(None)), "cannot read the internal partition {id}: {outcome:?}");
    }

    pub fn follow(&mut self) {
        self.served.values_mut().for_each(|shard| shard.follow());
        self.release_parked();
        self.endings.clear();
        self.rebalances = Rebalances::default();
        self.wake_at = None;
    }

    pub fn changed_rows(&mut self) -> Vec<RowChange> {
        let changes = self.served.iter_mut().chain(&mut self.in_transit).flat_map(|(&id, shard)| {
            shard.take_changes().into_iter().map(move |it| (row_key(id, &it.key), it.value.map(Vec::from)))
        });
        // Of two changes to a key the later holds, and a partition may have left and come back.
        self.released_keys.drain(..).map(|key| (key, None)).chain(changes).collect()
    }

    pub fn rows(&self) -> Vec<Row> {
        let rows = self.served.iter().chain(&self.in_transit).flat_map(|(&id, shard)| {
            shard.rows().filter_map(move |it| Some((row_key(id, &it.key), it.value?.into())))
        });
        rows.collect()
    }

    /// Replaces all state with that of `rows`, passing over those that are not the coordinators'.
    pub fn restore(&mut self, rows: &[Row], is_served: impl Fn(PartitionId) -> bool) -> Result<(), BadRow> {
        *self = Self { last_waiter: self.last_waiter, ..Self::default() };
        for (key, value) in rows {
            let Some(&(topic, _)) = ROW_PREFIXES.iter().find(|(_, it)| key.first() == Some(it)) else {
                continue;
            };
            let (index, key) = key[1..].split_first_chunk().ok_or_else(|| BadRow::new(Malformed))?;
            let id = PartitionId { topic, index: u32::from_be_bytes(*index) };
            shard_in(&mut self.served, id).apply(key, Some(value)).map_err(BadRow::new)?;
        }
        self.served.values_mut().for_each(|shard| shard.forget_changes());
        self.in_transit = self.served.extract_if(.., |&id, _| !is_served(id)).collect();
        Ok(())
    }

    /// Stops coordinating a partition that is leaving.
    pub fn seal(&mut self, id: PartitionId) {
        if let Some(mut shard) = self.served.remove(&id) {
            self.parked.retain(|_, (of, _)| *of != id);
            self.endings.retain(|_, (of, _)| *of != id);
            self.rebalances.abandon(id);
            shard.follow();
            self.in_transit.insert(id, shard);
        }
    }

    /// A sealed partition's rows with keys above `after`, in order, until they pass `max_bytes`.
    pub fn sealed_rows(&self, id: PartitionId, after: &[u8], max_bytes: usize) -> Vec<ShardRow> {
        let rows = self.in_transit.get(&id).into_iter().flat_map(|shard| shard.rows());
        let rows = rows.filter(|it| *it.key > *after);
        let mut rows: Vec<_> =
            rows.filter_map(|it| Some(ShardRow { key: it.key, value: it.value? })).collect();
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
    pub fn stow(&mut self, id: PartitionId, rows: &[ShardRow]) {
        let shard = shard_in(&mut self.in_transit, id);
        for ShardRow { key, value } in rows {
            shard.apply(key, Some(value)).expect("a partition moves between nodes that share a format");
        }
    }

    pub fn adopt(&mut self, id: PartitionId) {
        self.served.extend(self.in_transit.remove_entry(&id));
    }

    /// Drops the state of a partition in transit.
    pub fn release(&mut self, id: PartitionId) {
        if let Some(mut shard) = self.in_transit.remove(&id) {
            let rows = shard.take_changes().into_iter().chain(shard.rows());
            self.released_keys.extend(rows.map(|it| row_key(id, &it.key)));
        }
    }

    pub(super) fn groups(&mut self, id: PartitionId) -> &mut loglane_groups::Shard {
        match shard_in(&mut self.served, id) {
            Shard::Groups(shard) => shard,
            Shard::Transactions(_) => panic!("partition {id} holds no groups"),
        }
    }

    pub(super) fn transactions(&mut self, id: PartitionId) -> &mut loglane_transactions::Shard {
        match shard_in(&mut self.served, id) {
            Shard::Transactions(shard) => shard,
            Shard::Groups(_) => panic!("partition {id} holds no transactions"),
        }
    }

    pub(super) fn park_on(&mut self, id: PartitionId) -> (Waiter, oneshot::Receiver<Pending<Reply>>) {
        self.last_waiter += 1;
        let (waiter, (sender, receiver)) = (Waiter(self.last_waiter), oneshot::channel());
        self.parked.insert(waiter, (id, sender));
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

impl Deref for Shard {
    type Target = dyn Replicated;

    fn deref(&self) -> &Self::Target {
        match self {
            Self::Groups(shard) => &**shard,
            Self::Transactions(shard) => shard,
        }
    }
}

impl DerefMut for Shard {
    fn deref_mut(&mut self) -> &mut Self::Target {
        match self {
            Self::Groups(shard) => &mut **shard,
            Self::Transactions(shard) => shard,
        }
    }
}

/// A partition that has had no record has an empty shard.
fn shard_in(shards: &mut BTreeMap<PartitionId, Shard>, id: PartitionId) -> &mut Shard {
    shards.entry(id).or_insert_with(|| match id.topic {
        TRANSACTIONS_SERIAL => Shard::Transactions(Default::default()),
        _ => Shard::Groups(Box::default()),
    })
}

fn row_key(id: PartitionId, key: &[u8]) -> Vec<u8> {
    let prefix = ROW_PREFIXES.iter().find(|(topic, _)| *topic == id.topic);
    [&[prefix.expect("only internal topics have shards").1][..], &id.index.to_be_bytes(), key].concat()
}
