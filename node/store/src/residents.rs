//! Walking the stored batches that lie in some files, partition by partition. It blocks.

use std::collections::{BTreeMap, BTreeSet};

use loglane_records::{LaneId, PartitionId};

use crate::Error;
use crate::extent::Extent;
use crate::store::Shared;
use crate::tally::Resident;

/// A stored batch, and whose it is.
#[derive(Clone, Copy)]
pub(crate) struct Stored {
    pub lane: LaneId,
    pub partition: PartitionId,
    pub extent: Extent,
}

pub(crate) struct Residents {
    files: BTreeSet<u32>,
    /// What is left to walk, the next one last. A partition's ranges do not overlap.
    left: Vec<Resident>,
}

impl Residents {
    pub fn of(shared: &Shared, files: BTreeSet<u32>) -> Result<Self, Error> {
        let mut left = Vec::new();
        files.iter().try_for_each(|&number| shared.db.residents(number, &mut left))?;
        left.sort_unstable_by_key(|it| (it.lane, it.partition, it.offsets.start));
        left.dedup_by(|later, earlier| {
            let joins = (later.lane, later.partition) == (earlier.lane, earlier.partition)
                && later.offsets.start <= earlier.offsets.end;
            if joins {
                earlier.offsets.end = earlier.offsets.end.max(later.offsets.end);
            }
            joins
        });
        left.reverse();
        Ok(Self { files, left })
    }

    /// Puts the partitions of one class together.
    pub fn group_by(&mut self, class: impl Fn(PartitionId) -> u8) {
        // A class can change at any time, and a partition's ranges must stay together.
        let mut classes = BTreeMap::new();
        self.left
            .sort_by_cached_key(|it| *classes.entry(it.partition).or_insert_with(|| class(it.partition)));
    }

    pub fn next_partition(&self) -> Option<PartitionId> {
        self.left.last().map(|resident| resident.partition)
    }

    /// The next batches, until one is not admitted.
    pub fn take(
        &mut self,
        shared: &Shared,
        mut admit: impl FnMut(&Stored) -> bool,
    ) -> Result<Vec<Stored>, Error> {
        let (mut taken, mut row) = (Vec::new(), Vec::new());
        while let Some(&mut Resident { lane, partition, ref mut offsets }) = self.left.last_mut() {
            shared.db.extents(lane, partition, offsets.start, |extent| row.push(extent))?;
            let next = row.last().map_or(offsets.end, |last| last.last + 1);
            for extent in row.drain(..) {
                let stored = Stored { lane, partition, extent };
                if offsets.contains(&extent.last) && self.files.contains(&extent.at.segment()) {
                    if !admit(&stored) {
                        offsets.start = extent.last;
                        return Ok(taken);
                    }
                    taken.push(stored);
                }
            }
            offsets.start = next;
            if offsets.is_empty() {
                self.left.pop();
            }
        }
        Ok(taken)
    }
}
