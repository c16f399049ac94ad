//! Giving space back: which files are worth emptying, and moving their live batches into packs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use loglane_io::BLOCK;
use loglane_records::{Batch, LogIndex, PartitionId};
use tokio::time::Instant;

use crate::frame::{Frame, Payload};
use crate::ledger::Ledger;
use crate::pack::{self, Job, Pack};
use crate::position::is_pack;
use crate::residents::Residents;
use crate::store::Shared;
use crate::{Checkpoint, Error, Store, damage};

/// Dead bytes are put up with to this share of the live ones.
const WASTE_PERCENT: u64 = 10;

/// A file that lost records more recently than this may be about to die by itself.
const SETTLE: Duration = Duration::from_secs(30);

/// Small files are joined once there are this many. It must exceed the number of classes in use.
const SMALL_FILES: usize = 32;

/// The most files that are emptied together, and in one call.
const GROUP_FILES: usize = 64;
const CALL_FILES: usize = 4 * GROUP_FILES;

/// How much of one lane's stuck entries is copied forward in one call.
const CARRY_BYTES: usize = 16 << 20;

/// How [`Store::reclaim`] goes about it.
#[derive(Clone)]
pub struct Reclaim {
    /// A file is emptied once it has held deleted records for this long, however much else it holds.
    pub erase_delay: Duration,
    pub bytes_per_second: u64,
    /// Partitions of one class keep their records about equally long, and only they share a pack. There
    /// should be at most 16. It is called on a helper thread.
    pub class: Arc<dyn Fn(PartitionId) -> u8 + Send + Sync>,
}

/// A file that could be emptied.
#[derive(Clone, Copy)]
struct Candidate {
    number: u32,
    len: u64,
    /// In whole blocks, as in a pack of its own.
    live_bytes: u64,
    is_overdue: bool,
    is_settled: bool,
}

impl Candidate {
    fn waste(&self) -> u64 {
        self.len.saturating_sub(self.live_bytes)
    }

    fn is_sparse(&self) -> bool {
        self.waste() > 3 * self.live_bytes
    }
}

#[derive(Default)]
struct Plan {
    /// Whether the log should leave the segment that it is in.
    seals: bool,
    has_dead: bool,
    /// Segments that only their unpurged entries keep.
    held: BTreeSet<u32>,
    victims: Vec<Candidate>,
}

impl Store {
    /// Empties and unlinks the files where that pays or is due. It knows what was deleted as of the last
    /// checkpoint. Returns whether it moved anything, in which case more may be waiting.
    pub async fn reclaim(&self, how: &Reclaim) -> Result<bool, Error> {
        let shared = &self.shared;
        let (ledger, erase_delay) = (shared.ledger.clone().lock_owned().await, how.erase_delay);
        let Plan { seals, has_dead, held, mut victims } =
            shared.offload(move |shared| Plan::make(shared, &ledger, erase_delay)).await;
        if seals {
            shared.append(|log| log.seal(), None);
        }
        if self.carry_forward(&held).await || seals || has_dead {
            Checkpoint::begin(shared).await.commit().await?;
        }

        // A full disk has room for one pack at a time, so the cheapest go first. Otherwise neighbours do.
        let is_short = !shared.room.has(shared.segment_bytes());
        let group_bytes = if is_short { shared.options.pack_bytes() as u64 } else { shared.segment_bytes() };
        if !is_short {
            victims.sort_unstable_by_key(|victim| victim.number);
        }
        let rewritten = shared.rewritten();
        let mut victims = victims.into_iter().peekable();
        while let Some(first) = victims.next() {
            let mut bytes = first.live_bytes;
            let fits = || {
                let next = victims.next_if(|next| bytes + next.live_bytes <= group_bytes)?;
                bytes += next.live_bytes;
                Some(next.number)
            };
            let files = std::iter::from_fn(fits).take(GROUP_FILES - 1).chain([first.number]).collect();
            let class = how.class.clone();
            let mover = shared.read_cold(move |shared| Mover::new(shared, files, class)).await?;
            pack::run(shared, mover, how.bytes_per_second).await?;
            Checkpoint::begin(shared).await.commit().await?;
        }
        Ok(shared.rewritten() > rewritten)
    }

    /// Appends anew the entries in `held` segments that a lane has long failed to purge.
    async fn carry_forward(&self, held: &BTreeSet<u32>) -> bool {
        let Some(stuck_before) = self.shared.log.lock().stuck_before() else { return false };
        let mut has_carried = false;
        for id in self.lanes().into_iter().filter(|_| !held.is_empty()) {
            let stuck: Vec<_> = self.shared.log.lock().lanes.lanes.get(&id).map_or(Vec::new(), |lane| {
                let slots = lane.slots(LogIndex(0)..LogIndex(u64::MAX), usize::MAX);
                let stuck = slots.filter(|slot| slot.at < stuck_before && held.contains(&slot.at.segment()));
                stuck.map(|slot| slot.id.index).collect()
            });
            let (lane, mut bytes) = (self.lane(id), 0);
            for index in stuck {
                // One that cannot be read stays where it is, for its lane to find.
                let Ok(entries) = lane.entries(index..LogIndex(index.0 + 1), 0).await else { continue };
                for entry in entries {
                    let payload = Payload::new(&entry.payload);
                    self.shared.append(|log| log.append(Frame::Carried(id, entry.id), payload), None);
                    (bytes, has_carried) = (bytes + entry.payload.len(), true);
                }
                if bytes >= CARRY_BYTES {
                    break;
                }
            }
        }
        has_carried
    }
}

impl Plan {
    fn make(shared: &Shared, ledger: &Ledger, erase_delay: Duration) -> Self {
        let (end, with_entries) = {
            let log = shared.log.lock();
            (log.end(), log.lanes.segments())
        };
        let (mut pinned, mut damaged_bytes) = (with_entries.clone(), BTreeMap::<u32, u64>::new());
        for (_, index) in shared.indexes() {
            let index = index.lock();
            pinned.extend(&index.pinned);
            for extent in index.damaged.values() {
                *damaged_bytes.entry(extent.at.segment()).or_default() += u64::from(extent.len);
            }
        }
        let has_dead = !ledger.dead(shared, end.segment(), &pinned).is_empty();
        let (mut plan, mut free) = (Self { has_dead, ..Self::default() }, Vec::new());
        let (now, is_short) = (Instant::now(), !shared.room.has(0));
        for (number, len) in shared.segments.lengths() {
            let occupancy = ledger.files.get(&number).copied().unwrap_or_default();
            let file = Candidate {
                number,
                len,
                live_bytes: occupancy.live_bytes.next_multiple_of(BLOCK as u64),
                is_overdue: occupancy.deleted.is_some_and(|(first, _)| now - first >= erase_delay),
                is_settled: is_short || occupancy.deleted.is_none_or(|(_, last)| now - last >= SETTLE),
            };
            if !is_pack(number) && number >= end.segment() {
                let pays = (is_short || occupancy.deleted.is_some())
                    && file.is_sparse()
                    && len >= shared.segment_bytes() / 16;
                plan.seals |= number == end.segment() && (pays || file.is_overdue);
            } else if with_entries.contains(&number) {
                plan.held.extend((file.is_sparse() || file.is_overdue).then_some(number));
            } else if !pinned.contains(&number)
                && occupancy.live_bytes > damaged_bytes.get(&number).copied().unwrap_or(0)
            {
                free.push(file);
            }
        }
        plan.choose(shared, free, ledger.live_bytes());
        plan
    }

    /// Takes the emptiest files first.
    fn choose(&mut self, shared: &Shared, mut files: Vec<Candidate>, live_bytes: u64) {
        files.sort_by_key(|file| file.live_bytes * 1024 / file.len.max(1));
        let is_short = !shared.room.has(0);
        let is_small = |file: &Candidate| file.len < shared.options.pack_bytes() as u64 / 4;
        let joins_small = !is_short && files.iter().filter(|file| is_small(file)).count() >= SMALL_FILES;
        let allowed = if is_short { 0 } else { live_bytes / 100 * WASTE_PERCENT };
        let mut waste: u64 = files.iter().map(Candidate::waste).sum();
        for file in files {
            let slack = if file.is_settled { 0 } else { shared.segment_bytes() };
            // A byte freed costs at most three bytes copied.
            let pays = 3 * file.waste() > file.live_bytes && waste > allowed + slack;
            if pays
                || file.is_overdue
                || (file.is_sparse() && file.is_settled)
                || (joins_small && is_small(&file))
            {
                waste -= file.waste();
                self.victims.push(file);
            }
        }
        self.victims.truncate(CALL_FILES);
    }
}

/// Copies the live batches out of some files.
struct Mover {
    residents: Residents,
    class: Arc<dyn Fn(PartitionId) -> u8 + Send + Sync>,
}

impl Mover {
    fn new(
        shared: &Shared,
        files: BTreeSet<u32>,
        class: Arc<dyn Fn(PartitionId) -> u8 + Send + Sync>,
    ) -> Result<Self, Error> {
        let mut residents = Residents::of(shared, files)?;
        residents.group_by(&*class);
        Ok(Self { residents, class })
    }
}

impl Job for Mover {
    fn fill(&mut self, shared: &Shared, pack: &mut Pack) -> Result<bool, Error> {
        let mut last: Option<(PartitionId, u8)> = None;
        let batches = self.residents.take(shared, |next| {
            let class = match last {
                Some((partition, class)) if partition == next.partition => class,
                _ => (self.class)(next.partition),
            };
            last.replace((next.partition, class)).is_none_or(|(_, before)| before == class)
                && pack.admit(next.extent.size())
        })?;
        // A damaged batch stays where it is until it is repaired.
        damage::load(shared, &batches, false, |stored, batch: Option<Batch<'_>>| {
            if batch.is_some() {
                pack.swap(stored.lane, stored.partition, stored.extent, batch);
            }
            Ok(())
        })?;
        Ok(self.residents.next_partition().is_some())
    }
}
