//! How much of each file is live, and whose batches it holds.

use std::collections::BTreeMap;
use std::ops::Range;

use loglane_records::{LaneId, Offset, PartitionId};
use tokio::time::Instant;

use crate::Error;
use crate::db::{Changes, Db};
use crate::extent::Extent;

/// What the stored index has in one file.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Occupancy {
    pub live_bytes: u64,
    /// The file must be at least this long.
    pub reach: u64,
    /// When records in it were first and last deleted. A restart counts as both.
    pub deleted: Option<(Instant, Instant)>,
}

/// Some of a partition's batches that end within `offsets` were put in a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Resident {
    pub lane: LaneId,
    pub partition: PartitionId,
    pub offsets: Range<Offset>,
}

/// What one write to the index changes for each file.
#[derive(Default)]
pub(crate) struct Tally(BTreeMap<u32, Change>);

#[derive(Default)]
struct Change {
    growth: i64,
    reach: u64,
    has_deletions: bool,
    residents: Vec<Resident>,
}

impl Tally {
    /// A partition's extents must come in order.
    pub fn add(&mut self, lane: LaneId, partition: PartitionId, extents: &[Extent]) {
        for run in extents.chunk_by(|a, b| a.at.segment() == b.at.segment()) {
            let (change, end) = (self.0.entry(run[0].at.segment()).or_default(), run[run.len() - 1].last + 1);
            for extent in run {
                change.growth += i64::from(extent.len);
                change.reach = change.reach.max(extent.end().offset());
            }
            match change.residents.last_mut() {
                Some(last) if (last.lane, last.partition) == (lane, partition) => last.offsets.end = end,
                _ => change.residents.push(Resident { lane, partition, offsets: run[0].last..end }),
            }
        }
    }

    /// The batch is no longer read from there. A stale copy counts as deleted, for it could outlive the new one.
    pub fn remove(&mut self, extent: &Extent) {
        let change = self.0.entry(extent.at.segment()).or_default();
        change.growth -= i64::from(extent.len);
        change.has_deletions = true;
    }

    /// The file holds deleted records that were never counted as live.
    pub fn taint(&mut self, number: u32) {
        self.0.entry(number).or_default().has_deletions = true;
    }

    pub fn growth(&self, number: u32) -> i64 {
        self.0.get(&number).map_or(0, |change| change.growth)
    }

    /// `sequence` must differ between writes that add to the same file.
    pub fn settle(
        self,
        db: &Db,
        files: &mut BTreeMap<u32, Occupancy>,
        sequence: u64,
        changes: &mut Changes,
    ) -> Result<(), Error> {
        let now = Instant::now();
        for (number, change) in self.0 {
            let file = files.entry(number).or_default();
            file.live_bytes = file
                .live_bytes
                .checked_add_signed(change.growth)
                .ok_or_else(|| db.damaged("it has batches that it has not counted"))?;
            file.reach = file.reach.max(change.reach);
            if change.has_deletions {
                file.deleted = Some((file.deleted.map_or(now, |(first, _)| first), now));
            }
            changes.occupancy(number, file);
            if !change.residents.is_empty() {
                changes.residents(number, sequence, &change.residents);
            }
        }
        Ok(())
    }
}
