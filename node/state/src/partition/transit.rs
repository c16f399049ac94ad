//! A partition on its way from one lane to another.
//!
//! Every step names its move, so that one which is repeated, or comes late, changes nothing.

use loglane_records::PartitionId;

use super::{Partition, Partitions, RowError};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Standing {
    #[default]
    Served = 0,
    /// It is to come, and the replicas may copy its records ahead.
    Expected = 1,
    /// It is leaving, and no longer changes.
    Sealed = 2,
}

impl Partitions {
    /// Where a partition stands, and the last move that concerned it here.
    pub fn standing(&self, id: PartitionId) -> Option<(Standing, u64)> {
        self.by_id.get(&id).map(|partition| (partition.standing, partition.moved_by))
    }

    /// The partition, whether it is served or in transit.
    pub fn find(&self, id: PartitionId) -> Option<&Partition> {
        self.by_id.get(&id)
    }

    /// The partitions that are expected or sealed, each with its move.
    pub fn in_transit(&self) -> impl Iterator<Item = (PartitionId, Standing, u64)> {
        self.in_transit.iter().map(|id| (*id, self.by_id[id].standing, self.by_id[id].moved_by))
    }

    /// Makes room for a partition. Like the other steps, it returns whether it took effect.
    ///
    /// A sealed copy from an earlier move gives way: that move ended while this lane could not release it.
    pub fn expect(&mut self, id: PartitionId, by: u64) -> bool {
        let is_new =
            self.standing(id).is_none_or(|(standing, last)| standing != Standing::Served && last < by);
        if is_new {
            self.put(id, Partition { standing: Standing::Expected, moved_by: by, ..Partition::default() });
        }
        is_new
    }

    pub fn can_seal(&self, id: PartitionId, by: u64) -> bool {
        self.get(id).is_some_and(|partition| partition.moved_by < by)
    }

    pub fn seal(&mut self, id: PartitionId, by: u64) -> bool {
        let can_seal = self.can_seal(id, by);
        if can_seal && let Some(partition) = self.change(id) {
            (partition.standing, partition.moved_by) = (Standing::Sealed, by);
            self.in_transit.insert(id);
        }
        can_seal
    }

    /// Takes in a page of an expected partition's aborted transactions. Pages come in order, and may come again.
    pub fn stow_aborts(&mut self, id: PartitionId, by: u64, page: &[u8]) -> Result<(), RowError> {
        let is_expected = self.standing(id) == Some((Standing::Expected, by));
        if let Some(partition) = self.by_id.get_mut(&id).filter(|_| is_expected) {
            self.changed_pages.extend(partition.aborts.extend_from(page)?.map(|page| (id, page)));
        }
        Ok(())
    }

    /// Starts serving an expected partition from `state`, which is its [`Partition::encode`] once sealed, and
    /// the aborted transactions that have been stowed.
    pub fn adopt(
        &mut self,
        id: PartitionId,
        by: u64,
        state: &[u8],
        epoch_base: i32,
    ) -> Result<bool, RowError> {
        let is_expected = self.standing(id) == Some((Standing::Expected, by));
        if let Some(expected) = self.by_id.get_mut(&id).filter(|_| is_expected) {
            let (sealed, aborts) = (Partition::decode(state)?, std::mem::take(&mut expected.aborts));
            self.put(id, Partition { standing: Standing::Served, epoch_base, aborts, ..sealed });
        }
        Ok(is_expected)
    }

    /// Lets go of a partition that has left, or that will not come after all.
    pub fn release(&mut self, id: PartitionId, by: u64) -> bool {
        let is_in_transit =
            self.standing(id).is_some_and(|(standing, last)| standing != Standing::Served && last == by);
        if is_in_transit {
            self.remove(id);
        }
        is_in_transit
    }
}
