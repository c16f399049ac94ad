//! Packs: files of bare batches, which moving, compacting and repairing all write.
//!
//! A job works in steps. Each fills one pack in memory, writes and syncs it, and then points the index at it
//! in one write. A pack that the index does not name is removed at the next start.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use loglane_io::{BLOCK, Pool};
use loglane_records::{Batch, LaneId, Offset, PartitionId};
use tokio::time::{Instant, sleep};

use crate::db::Changes;
use crate::extent::Extent;
use crate::frame::Salt;
use crate::ledger::Ledger;
use crate::store::{Shared, joined};
use crate::tally::Tally;
use crate::upkeep::Upkeep;
use crate::{Error, Position};

/// The most batches that one step handles, which bounds its bookkeeping to about 10 MB.
pub(crate) const STEP_BATCHES: usize = 64 << 10;

/// A pack goes out in writes of this size, so that the log's own never queue behind much.
const WRITE_BYTES: usize = 1 << 20;

const BACKLOG_PAUSE: Duration = Duration::from_millis(20);

/// Work on stored batches that is done in steps.
pub(crate) trait Job: Send + 'static {
    /// Does the next step, and says whether more follow. It blocks. Nothing else moves a batch meanwhile.
    fn fill(&mut self, shared: &Shared, pack: &mut Pack) -> Result<bool, Error>;
}

/// The outcome of one step.
pub(crate) struct Pack {
    number: u32,
    bytes: Vec<u8>,
    edits: Vec<Edit>,
    /// What the step may still read.
    bytes_left: usize,
    batches_left: usize,
}

/// The changes to one partition, which has at most one of these in a pack.
pub(crate) struct Edit {
    lane: LaneId,
    partition: PartitionId,
    /// Each extent with what replaces it, in order. One that is no longer stored is passed over.
    swaps: Vec<(Extent, Option<Extent>)>,
    /// Present if records change, and not only their place.
    pub revision: Option<Revision>,
}

/// A change to records, which holds only for the partition as it was seen.
pub(crate) struct Revision {
    pub born: u64,
    pub repairs: i64,
    /// The offset after the last tombstone that it drops.
    pub swept: Offset,
    pub finish: Option<Finish>,
}

/// What else a revision changes in the partition's upkeep.
pub(crate) type Finish = Box<dyn FnOnce(&mut Upkeep) + Send + Sync>;

impl Pack {
    /// Counts a batch that the step reads; false if it is for the next step.
    pub fn admit(&mut self, bytes: usize) -> bool {
        let has_room = !self.is_full();
        if has_room {
            (self.bytes_left, self.batches_left) =
                (self.bytes_left.saturating_sub(bytes), self.batches_left - 1);
        }
        has_room
    }

    pub fn is_full(&self) -> bool {
        self.bytes_left == 0 || self.batches_left == 0
    }

    /// A partition's changes must be made one after another, in order of offset.
    pub fn edit(&mut self, lane: LaneId, partition: PartitionId) -> &mut Edit {
        if self.edits.last().is_none_or(|last| (last.lane, last.partition) != (lane, partition)) {
            self.edits.push(Edit { lane, partition, swaps: Vec::new(), revision: None });
        }
        self.edits.last_mut().expect("one was just added")
    }

    /// Puts `new` in the place of `old`, or drops that.
    pub fn swap(&mut self, lane: LaneId, partition: PartitionId, old: Extent, new: Option<Batch<'_>>) {
        let at = Position::new(self.number, self.bytes.len() as u64);
        self.bytes.extend_from_slice(new.map_or(&[], |batch| batch.bytes()));
        self.edit(lane, partition).swaps.push((old, new.map(|batch| Extent::of(batch, at, old.max_time))));
    }

    async fn write(&self, shared: &Arc<Shared>) -> Result<(), Error> {
        let (number, len) = (self.number, self.bytes.len().next_multiple_of(BLOCK) as u64);
        let create = move |shared: &Shared| {
            shared.room.make(len)?;
            shared.segments.create(number, Salt(0), len)
        };
        let (file, pool) = (shared.offload(create).await?, Pool::new(WRITE_BYTES.min(len as usize), 1));
        for (piece, at) in self.bytes.chunks(WRITE_BYTES).zip((0..).step_by(WRITE_BYTES)) {
            let (mut slab, padded) = (pool.take(0), piece.len().next_multiple_of(BLOCK));
            slab.push(piece);
            slab.push(&[0; BLOCK][..padded - piece.len()]);
            let written = file.clone().write(at, vec![slab.share(0..padded)]).await;
            let path = shared.segments.path_with(number, Salt(0));
            written.map_err(Error::io("write", &path)).inspect_err(|error| shared.fail(error.clone()))?;
        }
        shared.segments.note_end(Position::new(number, len));
        shared.rewritten_bytes.fetch_add(len, Ordering::Relaxed);
        Ok(())
    }

    /// Points the index at the pack, which is durable. It blocks.
    fn install(self, shared: &Shared, ledger: &mut Ledger) -> Result<(), Error> {
        let (mut changes, mut tally, mut done) = (Changes::default(), Tally::default(), Vec::new());
        for mut edit in self.edits {
            let Some(index) = shared.find_index(edit.lane) else { continue };
            let mut upkeep = None;
            if let Some(Revision { born, repairs, swept, .. }) = edit.revision {
                let mut index = index.lock();
                let state = index.get_same(edit.partition, born).map(|state| state.upkeep_mut());
                let Some(current) = state.filter(|current| current.repairs == repairs) else { continue };
                // A peer that pulls must learn of this no later than it could miss the tombstone.
                current.cleaned.swept = current.cleaned.swept.max(swept);
                upkeep = Some(*current);
            }
            let dropped_bytes = edit.swap_rows(shared, &mut changes, &mut tally)?;
            if let (Some(upkeep), Some(revision)) = (&mut upkeep, &mut edit.revision) {
                upkeep.dropped_bytes += dropped_bytes;
                revision.finish.take().into_iter().for_each(|finish| finish(upkeep));
                changes.upkeep(edit.lane, edit.partition, upkeep);
            }
            done.push((index, edit, upkeep));
        }
        if tally.growth(self.number) < self.bytes.len() as i64 {
            tally.taint(self.number);
        }
        tally.settle(&shared.db, &mut ledger.files, ledger.sequence, &mut changes)?;
        ledger.write(shared, &changes)?;

        for (index, Edit { partition, swaps, revision, .. }, upkeep) in done {
            let mut index = index.lock();
            if let Some((last, _)) = swaps.last() {
                index.get_mut(partition).into_iter().for_each(|state| state.forget(last.last + 1));
            }
            if let Some((revision, upkeep)) = revision.zip(upkeep)
                && let Some(state) = index.get_same(partition, revision.born)
            {
                *state.upkeep_mut() = upkeep;
            }
            if !index.damaged.is_empty() {
                swaps.iter().for_each(|(old, _)| _ = index.damaged.remove(&(partition, old.last)));
            }
        }
        Ok(())
    }
}

impl Edit {
    /// Returns by how many bytes the partition shrinks.
    fn swap_rows(&self, shared: &Shared, changes: &mut Changes, tally: &mut Tally) -> Result<i64, Error> {
        let (mut swaps, mut dropped_bytes) = (self.swaps.iter().peekable(), 0);
        let wanted = self.swaps.iter().map(|(old, _)| old.last..old.last + 1);
        shared.db.edit_extents(changes, self.lane, self.partition, wanted, |stored| {
            while swaps.next_if(|(old, _)| old.last < stored.last).is_some() {}
            let Some(&(_, new)) = swaps.next_if(|(old, _)| *old == stored) else { return Some(stored) };
            dropped_bytes += i64::from(stored.len) - new.map_or(0, |new| i64::from(new.len));
            tally.remove(&stored);
            tally.add(self.lane, self.partition, new.as_slice());
            new
        })?;
        Ok(dropped_bytes)
    }
}

/// Runs a job to its end, reading and writing at most `bytes_per_second` in all unless the disk is short of
/// room. If the future is dropped, the job ends after the step under way.
pub(crate) async fn run<J: Job>(shared: &Arc<Shared>, mut job: J, bytes_per_second: u64) -> Result<J, Error> {
    loop {
        let (began, log_bytes) = (Instant::now(), shared.log.lock().written_bytes);
        let (bytes, has_more);
        (job, bytes, has_more) = joined(tokio::spawn(step(shared.clone(), job))).await?;
        if bytes_per_second < u64::MAX && shared.room.has(0) {
            // While records arrive, the job takes no more than half of the time.
            let is_shared = shared.log.lock().written_bytes > log_bytes;
            let share = if is_shared { began.elapsed() } else { Duration::ZERO };
            sleep(share.max(time_for(bytes, bytes_per_second).saturating_sub(began.elapsed()))).await;
            while shared.log.lock().tail.is_overfull() && !shared.has_failed() {
                sleep(BACKLOG_PAUSE).await;
            }
        }
        if !has_more {
            return Ok(job);
        }
    }
}

pub(crate) fn time_for(bytes: usize, bytes_per_second: u64) -> Duration {
    Duration::from_secs_f64(bytes as f64 / bytes_per_second.max(1) as f64)
}

/// Returns the job, the bytes read and written, and whether there is more to do.
async fn step<J: Job>(shared: Arc<Shared>, mut job: J) -> Result<(J, usize, bool), Error> {
    let mut next_number = shared.next_pack.lock().await;
    shared.check_running()?;
    let (number, bytes_left, batches_left) = (*next_number, shared.options.pack_bytes(), STEP_BATCHES);
    let mut pack = Pack { number, bytes: Vec::new(), edits: Vec::new(), bytes_left, batches_left };
    let fill = move |shared: &Shared| job.fill(shared, &mut pack).map(|has_more| (job, pack, has_more));
    let (job, pack, has_more) = shared.read_cold(fill).await?;
    let bytes = bytes_left - pack.bytes_left + pack.bytes.len();
    if !pack.bytes.is_empty() {
        *next_number += 1;
        pack.write(&shared).await?;
    }
    if !pack.edits.is_empty() {
        let mut ledger = shared.ledger.clone().lock_owned().await;
        let installed = shared.offload(move |shared| pack.install(shared, &mut ledger)).await;
        installed.inspect_err(|error| shared.fail(error.clone()))?;
    }
    Ok((job, bytes, has_more))
}
