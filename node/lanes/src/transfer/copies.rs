//! Where a replica's records differ from what its applied state says, and what transfers remember.

use std::collections::BTreeSet;
use std::time::Duration;

use loglane_records::{LogIndex, NodeId, Offset, PartitionId};
use loglane_store::{LaneStore, Row};
use rustc_hash::FxHashMap;
use tokio::time::Instant;

use super::{Holding, Requirement};
use crate::Machine;
use crate::raft::apply::State;

/// A partition counts as being copied for this long after a pull.
const COPY_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct Copies {
    /// The state claims records of these that the replica lacks. No entry is applied meanwhile, since its
    /// batches would land behind a hole.
    pub owed: BTreeSet<PartitionId>,
    /// What the next entry to apply requires.
    pub demand: Option<Demand>,
    /// A later entry drops these, and their records could no longer be had. They may have holes, so they
    /// are given to nobody.
    pub forfeited: BTreeSet<PartitionId>,
    /// How many copies have been dropped to be pulled again.
    pub drops: u64,
    /// Copies that end below their clean offset and may be continued even so.
    pub begun: FxHashMap<PartitionId, Begun>,
    served: FxHashMap<PartitionId, Instant>,
}

#[derive(Clone)]
pub(crate) struct Demand {
    pub index: LogIndex,
    pub requirements: Vec<Requirement>,
    pub is_met: bool,
}

/// A copy is consistent if all of it comes from one source, which dropped no tombstones meanwhile.
#[derive(Clone, Copy)]
pub(crate) struct Begun {
    pub source: NodeId,
    pub clean: Offset,
    pub swept: Offset,
}

impl Copies {
    /// Whether records have to be pulled before the next entry is applied.
    pub fn is_wanting(&self) -> bool {
        !self.owed.is_empty() || self.demand.as_ref().is_some_and(|demand| !demand.is_met)
    }

    pub fn note_served(&mut self, partition: PartitionId) {
        self.served.insert(partition, Instant::now());
    }

    pub fn is_being_served(&self, partition: PartitionId) -> bool {
        self.served.get(&partition).is_some_and(|at| at.elapsed() < COPY_PATIENCE)
    }
}

impl<M: Machine + ?Sized> State<M> {
    /// All that a replica must hold to have this state.
    pub fn holdings(&self) -> Vec<Holding> {
        let holding = |(partition, offsets)| {
            self.machine.holding(partition).unwrap_or(Holding {
                partition,
                offsets,
                clean: Offset(0),
                forgotten: Offset(0),
            })
        };
        self.machine.partitions().into_iter().map(holding).collect()
    }

    /// Finds the records that a restored state claims and the store lacks.
    pub fn find_owed(&mut self, store: &LaneStore) {
        let (claimed, index) = (self.machine.partitions(), store.index());
        let short =
            claimed.into_iter().filter(|(id, offsets)| offsets.start.max(index.end(*id)) < offsets.end);
        self.copies.owed = short.map(|(id, _)| id).collect();
    }

    /// Drops a partition's records, to pull them again from the start.
    pub fn drop_copy(&mut self, store: &LaneStore, partition: PartitionId) {
        store.index().remove(partition);
        let copies = &mut self.copies;
        copies.drops += 1;
        copies.forfeited.remove(&partition);
        copies.begun.remove(&partition);
        if self.machine.holding(partition).is_some_and(|holding| !holding.offsets.is_empty()) {
            copies.owed.insert(partition);
        }
        if let Some(demand) = &mut copies.demand {
            demand.is_met = false;
        }
    }

    /// Drops the copies that a later state cannot use, and says whether there were any.
    pub fn drop_outdated(&mut self, store: &LaneStore, rows: &[Row]) -> bool {
        let mut outdated = self.machine.outdated_copies(rows);
        // An earlier attempt has dropped these, and what it pulled is good.
        outdated.retain(|partition| !self.copies.owed.contains(partition));
        outdated.iter().for_each(|&partition| self.drop_copy(store, partition));
        !outdated.is_empty()
    }

    /// Deletes the records that a later state, with these holdings, no longer has.
    pub fn delete_ahead(&mut self, store: &LaneStore, holdings: &[Holding]) {
        let starts: FxHashMap<_, _> = holdings.iter().map(|it| (it.partition, it.offsets.start)).collect();
        let mut index = store.index();
        for partition in index.partitions() {
            match starts.get(&partition) {
                Some(Offset(0)) => {}
                Some(&start) => index.trim(partition, start),
                None => {
                    index.remove(partition);
                    self.copies.forfeited.insert(partition);
                }
            }
        }
    }

    /// Forgets what no longer matters of earlier transfers.
    pub fn tidy_copies(&mut self, store: &LaneStore) {
        let (Copies { forfeited, begun, served, demand, .. }, index) = (&mut self.copies, store.index());
        let has_records = |partition| index.end(partition) > Offset(0);
        forfeited.retain(|&id| demand.is_some() || has_records(id) || self.machine.holding(id).is_some());
        begun.retain(|&id, begun| has_records(id) && index.end(id) < begun.clean);
        served.retain(|_, at| at.elapsed() < COPY_PATIENCE);
        served.shrink_to_fit();
    }
}
