//! Damaged batches: finding them, listing them and replacing them with a peer's.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use loglane_io::{BLOCK, Stage};
use loglane_records::{Batch, LaneId, Offset, PartitionId};

use crate::cursor::Cursor;
use crate::extent::Extent;
use crate::files::Files;
use crate::lane::intact_batches;
use crate::pack::{self, Job, Pack, Revision, STEP_BATCHES};
use crate::residents::{Residents, Stored};
use crate::store::Shared;
use crate::upkeep::Upkeep;
use crate::{Cleaned, Error, LaneStore, Store};

/// The most damaged batches that are listed for one lane. The rest are found again once those are repaired.
const MAX_LISTED: usize = 16 << 10;

/// How much the scrub reads between two pauses.
const SCRUB_STEP_BYTES: u64 = 2 << 20;

/// One batch that cannot be read from this node's disk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    pub lane: LaneId,
    pub partition: PartitionId,
    pub offsets: Range<Offset>,
}

impl Store {
    /// What reads and scrubs have found since the start and is neither repaired nor deleted, in order.
    pub fn damage(&self) -> Vec<Damage> {
        let mut all = Vec::new();
        for (lane, index) in self.shared.indexes() {
            let describe = |(&(partition, last), extent): (&(PartitionId, Offset), &Extent)| Damage {
                lane,
                partition,
                offsets: extent.base()..last + 1,
            };
            all.extend(index.lock().damaged.iter().map(describe));
        }
        all
    }

    /// Resolves when damage has been found since it last did. It is for one waiter.
    pub async fn damage_found(&self) {
        self.shared.damage_found.notified().await;
    }

    /// Verifies every stored batch once, reading past the page cache.
    pub async fn scrub(&self, bytes_per_second: u64) -> Result<(), Error> {
        let ledger = self.shared.ledger.lock().await;
        let mut files: Vec<_> = ledger.files.keys().copied().collect();
        // A node that restarts more often than a pass takes would otherwise never reach the last files.
        let first = (ledger.sequence.wrapping_mul(0x9e37_79b9) % files.len().max(1) as u64) as usize;
        drop(ledger);
        files.rotate_left(first);
        for number in files {
            self.scrub_file(number, bytes_per_second).await?;
        }
        Ok(())
    }

    /// Verifies the files that are missing, too short or known to hold damage that is not all listed.
    pub async fn scrub_suspects(&self, bytes_per_second: u64) -> Result<(), Error> {
        if self.shared.indexes().iter().any(|(_, index)| index.lock().damaged.len() >= MAX_LISTED) {
            return Ok(());
        }
        let suspects = std::mem::take(&mut *self.shared.suspects.lock());
        for number in suspects {
            self.scrub_file(number, bytes_per_second).await?;
        }
        Ok(())
    }

    async fn scrub_file(&self, number: u32, bytes_per_second: u64) -> Result<(), Error> {
        let shared = &self.shared;
        let mut residents =
            shared.read_cold(move |shared| Residents::of(shared, BTreeSet::from([number]))).await?;
        while residents.next_partition().is_some() {
            let take = move |shared: &Shared| {
                let mut places = 0..STEP_BATCHES;
                let mut batches = residents.take(shared, |_| places.next().is_some())?;
                batches.sort_unstable_by_key(|stored| stored.extent.at);
                Ok((residents, batches))
            };
            let batches;
            (residents, batches) = shared.read_cold(take).await?;
            let stretch = |stored: &Stored| stored.extent.at.offset() / SCRUB_STEP_BYTES;
            for step in batches.chunk_by(|a, b| stretch(a) == stretch(b)) {
                let (step, bytes) =
                    (step.to_vec(), step[step.len() - 1].extent.end().since(step[0].extent.at));
                shared.read_cold(move |shared| load(shared, &step, true, |_, _| Ok(()))).await?;
                shared.scrubbed_bytes.fetch_add(bytes as u64, Ordering::Relaxed);
                tokio::time::sleep(pack::time_for(bytes.max(BLOCK), bytes_per_second)).await;
            }
        }
        Ok(())
    }
}

/// Reads and verifies batches, and visits them in the order given: a damaged one, which is also listed, as
/// `None`. It blocks, and holds all of them in memory.
pub(crate) fn load(
    shared: &Shared,
    batches: &[Stored],
    is_direct: bool,
    mut visit: impl FnMut(&Stored, Option<Batch<'_>>) -> Result<(), Error>,
) -> Result<(), Error> {
    let (mut places, mut len) = (Vec::with_capacity(batches.len()), 0);
    for (place, stored) in batches.iter().enumerate() {
        places.push((place, len));
        len += stored.extent.size();
    }
    places.sort_unstable_by_key(|&(place, _)| batches[place].extent.at);
    let (mut bytes, mut is_intact, mut failure) = (vec![0; len], vec![false; batches.len()], None);
    let mut files = Files::new(shared);
    files.stage = is_direct.then_some(Stage::Growing);
    files.copies = true;
    files.verify(
        &places,
        |&(place, _)| batches[place].extent,
        |&(place, at), found| match found {
            Ok(batch) => {
                bytes[at..at + batch.len()].copy_from_slice(batch);
                is_intact[place] = true;
            }
            Err(error) if error.is_damage() => report(shared, &batches[place], &error),
            Err(error) => failure = Some(error),
        },
    );
    failure.map_or(Ok(()), Err)?;
    let mut rest = &bytes[..];
    batches.iter().zip(is_intact).try_for_each(|(stored, is_intact)| {
        let batch = rest.split_off(..stored.extent.size()).filter(|_| is_intact);
        visit(stored, batch.and_then(|batch| Batch::parse(batch).ok()))
    })
}

/// Lists a batch as damaged, unless it has been moved or deleted since it was looked up. It blocks.
pub(crate) fn report(shared: &Shared, &Stored { lane, partition, extent }: &Stored, cause: &Error) {
    let Some(index) = shared.find_index(lane) else { return };
    let (is_listed, listed) = {
        let index = index.lock();
        (index.damaged.get(&(partition, extent.last)) == Some(&extent), index.damaged.len())
    };
    if is_listed {
        return;
    }
    if listed < MAX_LISTED {
        let mut cursor = Cursor::over(shared, lane, &index, partition, extent.last..extent.last + 1);
        if !cursor.peek().is_ok_and(|current| current == Some(extent)) {
            return;
        }
        index.lock().damaged.insert((partition, extent.last), extent);
        shared.damage_found.notify_one();
    }
    if shared.suspects.lock().insert(extent.at.segment()) {
        let (first, last) = (extent.base().0, extent.last.0);
        tracing::warn!(%lane, %partition, first, last, %cause, "found damaged records");
    }
}

impl LaneStore {
    /// Replaces the damaged batches within `offsets`. `batches` is all that a peer has there, and `source`
    /// how far that peer had compacted. Returns false if some of the damage remains.
    pub async fn repair(
        &self,
        partition: PartitionId,
        offsets: Range<Offset>,
        batches: Bytes,
        source: Cleaned,
    ) -> Result<bool, Error> {
        intact_batches(partition, &batches)?;
        let job = Repair { lane: self.clone(), partition, offsets: offsets.clone(), batches, source };
        match pack::run(&self.shared, job, u64::MAX).await {
            Err(error) if !error.is_full() => Err(error),
            _ => Ok(self.index.lock().damage(partition, offsets).next().is_none()),
        }
    }
}

struct Repair {
    lane: LaneStore,
    partition: PartitionId,
    offsets: Range<Offset>,
    batches: Bytes,
    source: Cleaned,
}

impl Job for Repair {
    fn fill(&mut self, _: &Shared, pack: &mut Pack) -> Result<bool, Error> {
        let Self { lane, partition, source, .. } = &*self;
        let index = lane.index.lock();
        let Some(state) = index.get(*partition) else { return Ok(false) };
        let (born, Upkeep { cleaned: own, repairs, .. }) = (state.born, state.upkeep());
        let stored = self.offsets.start..self.offsets.end.min(state.stored_end);
        let damaged: Vec<_> = index.damage(*partition, stored).copied().collect();
        drop(index);

        // Otherwise one side could have a value whose tombstone the other has dropped.
        let agree_on_tombstones = source.compacted >= own.swept && own.compacted >= source.swept;
        let offered = intact_batches(*partition, &self.batches)?;
        let mut first_changed = None;
        for old in damaged {
            if Cursor::new(lane, *partition, old.last, old.last + 1).peek()? != Some(old) {
                lane.index.lock().clear_damage(*partition, old.last..old.last + 1);
                continue;
            }
            let place = offered.partition_point(|batch| batch.last_offset() < old.base());
            let new = offered.get(place).copied().filter(|batch| batch.base_offset() <= old.last);
            let is_same = new.is_some_and(|batch| old.matches(batch.bytes()));
            let is_compacted_form = match new {
                Some(batch) => old.is_version(batch),
                None => old.last < source.compacted,
            };
            if is_same || (is_compacted_form && agree_on_tombstones) {
                pack.swap(lane.id(), *partition, old, new);
                first_changed = first_changed.or((!is_same).then_some(old.base()));
            }
        }
        if let Some(first) = first_changed {
            let compacted = first.max(source.compacted);
            let finish = move |upkeep: &mut Upkeep| {
                upkeep.repairs += 1;
                // The peer's form may have tombstones and values that this replica had compacted away.
                if first < upkeep.cleaned.compacted {
                    upkeep.first_tombstone = Some(upkeep.first_tombstone.map_or(first, |it| it.min(first)));
                }
                if compacted < upkeep.cleaned.compacted {
                    (upkeep.cleaned.compacted, upkeep.compacted_bytes) = (compacted, 0);
                }
            };
            let revision = Revision { born, repairs, swept: Offset(0), finish: Some(Box::new(finish)) };
            pack.edit(lane.id(), *partition).revision = Some(revision);
        }
        Ok(false)
    }
}
