//! Key compaction: only the newest record of each key stays.
//!
//! A pass over a partition first maps the keys of its dirty part to their newest offsets, as many as fit in
//! memory. Then it sweeps from the start, oldest first, and rewrites the batches that lose records. A
//! tombstone goes only in a later pass than the values before it, and only below the replicated clean offset.
//!
//! A pass stops at the last stable offset, so it knows how each transaction ended. Aborted records go, and
//! replace nothing. A commit's marker goes too. An abort's stays while readers are told of the abort, and from
//! then on counts as a tombstone.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::ops::ControlFlow;

use loglane_io::BLOCK;
use loglane_records::{AbortedSet, Batch, Offset, Outcome, PartitionId, Record, Retained};
use rustc_hash::FxHashMap;

use crate::cursor::Cursor;
use crate::index::Partition;
use crate::pack::{self, Finish, Job, Pack, Revision};
use crate::residents::Stored;
use crate::store::Shared;
use crate::upkeep::{Horizon, Upkeep};
use crate::{Error, LaneStore, Store, damage};

/// A dirty part this large is compacted however young it is.
const RIPE_BYTES: u64 = 1 << 20;

/// What a key costs at most: 25 bytes a slot in a table that may be under half full, and has just grown.
const KEY_BYTES: usize = 88;

/// The rules for one partition. Times are compared with the highest timestamp of a batch.
#[derive(Clone)]
pub struct Compaction {
    pub lane: LaneStore,
    pub partition: PartitionId,
    /// Every replica may drop the tombstones under this.
    pub clean: Offset,
    /// The last stable offset. Records from here on are left as they are.
    pub stable: Offset,
    /// All of the aborted transactions that readers are told of.
    pub aborted: AbortedSet,
    /// The first batch that is later than this, and all after it, are left as they are.
    pub cleanable_ms: i64,
    /// A small dirty part waits until it begins with a batch no later than this.
    pub ripe_ms: i64,
    /// A dirty part that begins with a batch no later than this is compacted whatever its size.
    pub overdue_ms: Option<i64>,
    /// Otherwise it must be this share of the bytes.
    pub min_dirty_ratio: f64,
}

impl Compaction {
    /// False if memory alone can tell that there is nothing to do.
    pub fn may_be_due(&self) -> bool {
        let index = self.lane.index.lock();
        let Some(state) = index.get(self.partition) else { return false };
        let upkeep = state.upkeep();
        let dirty_bytes = state.size().saturating_sub(upkeep.compacted_bytes as u64);
        let is_dirty = upkeep.cleaned.compacted.max(state.start) < state.stored_end.min(self.stable)
            && (self.overdue_ms.is_some() || self.is_dirty_enough(dirty_bytes, &upkeep));
        // The keys of a damaged batch are unknown.
        (is_dirty || self.is_behind_clean(state))
            && index.damage(self.partition, state.start..state.stored_end).next().is_none()
    }

    fn is_dirty_enough(&self, dirty_bytes: u64, upkeep: &Upkeep) -> bool {
        dirty_bytes as f64 >= self.min_dirty_ratio * (dirty_bytes as f64 + upkeep.compacted_bytes as f64)
    }

    /// Whether tombstones under the clean offset may be left, or values that they delete.
    fn is_behind_clean(&self, state: &Partition) -> bool {
        let Upkeep { cleaned, first_tombstone, .. } = state.upkeep();
        cleaned.compacted.max(state.start) < self.clean.min(state.stored_end)
            || first_tombstone.is_some_and(|first| first < self.clean)
    }
}

impl Store {
    /// Compacts those of the partitions that are due, with at most `key_bytes` of memory for keys. Only
    /// batches that a checkpoint has stored are touched. Returns whether some partition had more keys
    /// than fitted, so that another call has work at once.
    pub async fn compact(
        &self,
        partitions: Vec<Compaction>,
        now_ms: i64,
        key_bytes: usize,
        bytes_per_second: u64,
    ) -> Result<bool, Error> {
        let keys = Keys {
            hashers: Default::default(),
            newest: FxHashMap::default(),
            limit: (key_bytes / KEY_BYTES).max(1),
        };
        // The rules may no longer hold for records that are stored later.
        let with_limit = |rules: Compaction| {
            let limit = rules.lane.index.lock().get(rules.partition).map_or(Offset(0), |it| it.stored_end);
            let limit = limit.min(rules.stable);
            (rules, limit)
        };
        let job = Compactor {
            waiting: partitions.into_iter().map(with_limit).collect(),
            pass: None,
            has_left_keys: false,
            keys,
            now_ms,
        };
        Ok(pack::run(&self.shared, job, bytes_per_second).await?.has_left_keys)
    }
}

impl LaneStore {
    /// Whether the partition has batches that no pass can touch before the next checkpoint.
    pub fn awaits_checkpoint(&self, partition: PartitionId) -> bool {
        self.index.lock().get(partition).is_some_and(|state| state.stored_end < state.summary.end)
    }

    /// The offset under which tombstones have stood alone since `since_ms`: what the clean offset may become.
    pub fn tombstones_before(&self, partition: PartitionId, since_ms: i64) -> Offset {
        let horizons =
            self.index.lock().get(partition).map(|state| state.upkeep().horizons).unwrap_or_default();
        horizons.iter().filter(|it| it.since_ms <= since_ms).map(|it| it.below).max().unwrap_or_default()
    }
}

/// Keys are known by 128 bits of a hash that producers cannot predict.
struct Keys {
    hashers: [RandomState; 2],
    newest: FxHashMap<[u64; 2], Offset>,
    limit: usize,
}

impl Keys {
    fn hash(&self, key: &[u8]) -> [u64; 2] {
        self.hashers.each_ref().map(|hasher| hasher.hash_one(key))
    }

    /// False if there is no room for another key.
    fn insert(&mut self, key: &[u8], offset: Offset) -> bool {
        let hash = self.hash(key);
        let fits = self.newest.len() < self.limit || self.newest.contains_key(&hash);
        if fits {
            self.newest.insert(hash, offset);
        }
        fits
    }

    fn has_later(&self, key: &[u8], offset: Offset) -> bool {
        self.newest.get(&self.hash(key)).is_some_and(|&newest| newest > offset)
    }
}

struct Compactor {
    /// Each with the offset from which its records are left alone.
    waiting: VecDeque<(Compaction, Offset)>,
    pass: Option<Pass>,
    has_left_keys: bool,
    keys: Keys,
    now_ms: i64,
}

impl Job for Compactor {
    fn fill(&mut self, shared: &Shared, pack: &mut Pack) -> Result<bool, Error> {
        // Compacting takes room before it frees any, and emptying files needs the rest.
        shared.room.measure()?;
        if !shared.room.has_half_the_reserve() {
            self.has_left_keys = false;
            return Ok(false);
        }
        while !pack.is_full() {
            let Some(pass) = &mut self.pass else {
                let Some((rules, limit)) = self.waiting.pop_front() else { return Ok(false) };
                pack.admit(BLOCK);
                self.pass = Pass::begin(rules, limit)?;
                self.keys.newest = FxHashMap::default();
                continue;
            };
            if !pass.advance(shared, &mut self.keys, pack, self.now_ms)? {
                self.has_left_keys |= pass.is_cut_short && pass.is_sound;
                self.pass = None;
            }
        }
        Ok(true)
    }
}

struct Pass {
    rules: Compaction,
    born: u64,
    before: Upkeep,
    stored_end: Offset,
    /// Records from here on are left as they are.
    below: Offset,
    /// The next batch is the one that holds this offset.
    next: Offset,
    is_sweeping: bool,
    is_cut_short: bool,
    is_sound: bool,
    kept_bytes: i64,
    /// The first and the last tombstone that stay.
    tombstones: Option<(Offset, Offset)>,
    swept: Offset,
}

impl Pass {
    /// `None` if the partition is not due.
    fn begin(rules: Compaction, limit: Offset) -> Result<Option<Self>, Error> {
        let index = rules.lane.index.lock();
        let Some(state) = index.get(rules.partition) else { return Ok(None) };
        let (born, before, stored_end) = (state.born, state.upkeep(), state.stored_end);
        let (next, is_behind) = (before.cleaned.compacted.max(state.start), rules.is_behind_clean(state));
        drop(index);

        let (mut below, mut dirty_bytes, mut first_time) = (next, 0, None);
        let mut cursor = Cursor::new(&rules.lane, rules.partition, next, stored_end.min(limit));
        while let Some(extent) = cursor.peek()?
            && (extent.time <= rules.cleanable_ms || extent.base() < rules.clean)
        {
            (below, dirty_bytes) = (extent.last + 1, dirty_bytes + u64::from(extent.len));
            first_time.get_or_insert(extent.time);
            cursor.advance();
        }
        let is_due = first_time.is_some_and(|time| {
            let is_ripe = dirty_bytes >= RIPE_BYTES || time <= rules.ripe_ms;
            rules.overdue_ms.is_some_and(|overdue| time <= overdue)
                || (is_ripe && rules.is_dirty_enough(dirty_bytes, &before))
        });
        Ok((is_due || is_behind).then_some(Self {
            rules,
            born,
            before,
            stored_end,
            below,
            next,
            is_sweeping: false,
            is_cut_short: false,
            is_sound: true,
            kept_bytes: 0,
            tombstones: None,
            swept: Offset(0),
        }))
    }

    /// Handles as many batches as the pack admits. Returns false once the pass is over.
    fn advance(
        &mut self,
        shared: &Shared,
        keys: &mut Keys,
        pack: &mut Pack,
        now_ms: i64,
    ) -> Result<bool, Error> {
        let (lane, partition) = (self.rules.lane.clone(), self.rules.partition);
        // The batches of a successor may not even be on disk yet.
        if lane.index.lock().get_same(partition, self.born).is_none() {
            return Ok(false);
        }
        let (mut cursor, mut batches) =
            (Cursor::new(&lane, partition, self.next, self.stored_end), Vec::new());
        let has_more = loop {
            match cursor.peek()?.filter(|extent| extent.base() < self.below) {
                Some(extent) if pack.admit(extent.size()) => {
                    batches.push(Stored { lane: lane.id(), partition, extent })
                }
                next => break next.is_some(),
            }
            cursor.advance();
        };
        damage::load(shared, &batches, false, |stored, batch| {
            self.next = stored.extent.last + 1;
            self.is_sound = self.is_sound
                && batch.is_some_and(|batch| match self.is_sweeping {
                    true => self.sweep(stored, batch, keys, pack),
                    false => self.map(batch, keys),
                });
            Ok(())
        })?;

        if !self.is_sweeping {
            if !has_more {
                (self.is_sweeping, self.next) = (true, Offset(0));
            }
            return Ok(self.is_sound);
        }
        let finish = (self.is_sound && !has_more).then(|| self.finish(now_ms));
        let revision = Revision { born: self.born, repairs: self.before.repairs, swept: self.swept, finish };
        pack.edit(lane.id(), partition).revision = Some(revision);
        Ok(self.is_sound && has_more)
    }

    /// False if the batch's records cannot be read.
    fn map(&mut self, batch: Batch<'_>, keys: &mut Keys) -> bool {
        let dirty = self.before.cleaned.compacted..self.below;
        let note = |record: Record<'_>| match record.key {
            Some(key) if dirty.contains(&record.offset) && !keys.insert(key, record.offset) => {
                ControlFlow::Break(record.offset)
            }
            _ => ControlFlow::Continue(()),
        };
        let counts = !batch.is_control() && !self.rules.aborted.contains(batch);
        let mapped = if counts { batch.for_each_record(note) } else { Ok(None) };
        if let Ok(Some(first_left_out)) = mapped {
            (self.below, self.is_cut_short) = (first_left_out, true);
        }
        mapped.is_ok()
    }

    /// False if the batch's records cannot be read.
    fn sweep(&mut self, stored: &Stored, batch: Batch<'_>, keys: &Keys, pack: &mut Pack) -> bool {
        let expired_below = self.rules.clean.min(self.before.cleaned.compacted);
        let (below, mut swept) = (self.below, self.swept);
        let keeps = |record: &Record<'_>| {
            let Some(key) = record.key.filter(|_| record.offset < below) else { return true };
            if !batch.is_control() && keys.has_later(key, record.offset) {
                return false;
            }
            let is_tombstone = record.value.is_none() || batch.is_control();
            if is_tombstone && record.offset < expired_below {
                swept = record.offset + 1;
                return false;
            }
            if is_tombstone {
                self.tombstones =
                    Some((self.tombstones.map_or(record.offset, |(first, _)| first), record.offset));
            }
            true
        };
        // A consumer learns from the last batch that it may read that it has reached the end.
        let is_last = [self.stored_end, self.rules.stable].contains(&(stored.extent.last + 1));
        let retained = match (batch.marker().map(|marker| marker.outcome), self.rules.aborted.contains(batch))
        {
            // Without the marker of an abort that it is told of, a reader would skip the producer's later records.
            (Some(_), is_aborted) if is_aborted || is_last => Ok(Retained::All),
            (Some(Outcome::Commit), _) | (None, true) => Ok(Retained::None),
            (Some(Outcome::Abort), _) | (None, false) => batch.retain(keeps),
        };
        let Ok(retained) = retained else { return false };
        let kept = match retained {
            Retained::All if batch.record_count() > 0 => {
                self.kept_bytes += i64::from(stored.extent.len);
                return true;
            }
            Retained::Some(kept) => Some(kept),
            _ => is_last.then(|| batch.emptied()),
        };
        let kept = kept.as_deref().map(|kept| Batch::parse(kept).expect("a batch was just built"));
        self.kept_bytes += kept.map_or(0, |kept| kept.bytes().len() as i64);
        self.swept = swept;
        if kept != Some(batch) {
            pack.swap(stored.lane, stored.partition, stored.extent, kept);
        }
        true
    }

    fn finish(&self, now_ms: i64) -> Finish {
        let (below, kept_bytes, tombstones, clean) =
            (self.below, self.kept_bytes, self.tombstones, self.rules.clean);
        Box::new(move |upkeep| {
            (upkeep.cleaned.compacted, upkeep.compacted_bytes) = (below, kept_bytes);
            upkeep.first_tombstone = tombstones.map(|(first, _)| first);
            let [older, newer] = &mut upkeep.horizons;
            if older.below <= clean {
                *older = *newer;
            }
            if let Some((_, last)) = tombstones.filter(|(_, last)| *last >= newer.below) {
                *newer = Horizon { below: last + 1, since_ms: now_ms };
            }
            if older.below <= clean {
                *older = *newer;
            }
        })
    }
}
