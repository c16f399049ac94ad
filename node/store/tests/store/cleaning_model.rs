//! Random histories of retention, compaction, rewriting, damage, repair and crashes. Whatever has been
//! cleaned, each key must read as its newest record says; and in the end nothing deleted may be on disk.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use loglane_io::SimDisk;
use loglane_records::{Batch, Offset, batches};
use loglane_store::{Cleaned, Compaction, Error, Keep, LaneStore, Reclaim, Store};
use tokio::task::JoinSet;

use crate::support::*;

/// The first two are compacted.
const PARTITIONS: usize = 4;
const MARK: &str = "value ";

#[tokio::test(start_paused = true)]
async fn cleaning_agrees_with_the_model_through_crashes() {
    SimDisk::offload_in_place();
    for seed in seeds(0..6) {
        println!("seed {seed}");
        World::run(seed).await;
    }
}

#[derive(Clone, Default)]
struct Log {
    /// Every batch ever added, as it was added.
    batches: Vec<Bytes>,
    records: Vec<Keyed>,
    start: i64,
    clean: i64,
}

/// What a checkpoint holds, and the number by which it is known again.
#[derive(Clone, Default)]
struct State {
    stamp: u64,
    logs: [Log; PARTITIONS],
    values: BTreeSet<String>,
}

struct World {
    random: Rng,
    rig: Rig,
    store: Store,
    now: State,
    captured: State,
    committed: State,
    /// Counts values and checkpoints, and is the time.
    serial: u64,
    jobs: JoinSet<Result<bool, Error>>,
}

impl World {
    async fn run(seed: u64) {
        let (mut rig, mut random) = (Rig::simulated(seed), Rng::with_seed(seed));
        rig.options.segment_bytes = [16 << 10, 64 << 10][random.usize(..2)];
        rig.options.tail_cache_bytes = [0, 64 << 10][random.usize(..2)];
        let (now, captured, committed, jobs) = Default::default();
        let mut world =
            Self { random, store: rig.open().await, rig, now, captured, committed, serial: 0, jobs };
        for _ in 0..5 {
            world.rig.sim().cut_power_after(world.random.u64(..600));
            for _ in 0..150 {
                if let Err(error) = world.step().await {
                    world.excuse(error);
                    break;
                }
            }
            world.restart().await;
        }
        world.check_disk().await;
        world.store.close().await;
    }

    fn lane(&self) -> LaneStore {
        self.store.lane(LANE)
    }

    fn excuse(&self, error: Error) {
        assert!(self.rig.disk.space(self.rig.dir.path()).is_err(), "on a sound disk: {error}");
    }

    async fn step(&mut self) -> Result<(), Error> {
        let place = self.random.usize(..PARTITIONS);
        match self.random.u8(..100) {
            0..40 => self.append(),
            40..43 => {
                let start = self.random.i64(0..=self.now.logs[place].records.len() as i64);
                self.trim(place, start);
            }
            43 => {
                self.lane().index().remove(partition(place as u32));
                self.now.logs[place] = Log::default();
            }
            44..58 => self.checkpoint().await?,
            58..68 => self.start_compaction(place % 2),
            68..74 => {
                let erase_delay = Duration::from_secs([0, 600][self.random.usize(..2)]);
                let (store, how) = (self.store.clone(), Reclaim { erase_delay, ..eager() });
                self.jobs.spawn(async move { store.reclaim(&how).await });
            }
            74..78 => self.retain(place).await?,
            78..81 => self.damage_and_repair(place).await?,
            81..90 => _ = self.check(place).await?,
            _ => tokio::time::sleep(Duration::from_millis(self.random.u64(..30))).await,
        }
        Ok(())
    }

    fn append(&mut self) {
        let mut contents = Vec::new();
        for _ in 0..self.random.usize(1..6) {
            let place = self.random.usize(..PARTITIONS);
            let log = &mut self.now.logs[place];
            let first = log.records.len();
            for offset in first..first + self.random.usize(1..4) {
                self.serial += 1;
                let value = (self.random.u8(..5) > 0).then(|| format!("{MARK}{:08}", self.serial));
                self.now.values.extend(value.clone());
                let padded = value.map(|value| value + &".".repeat(self.random.usize(..400)));
                log.records.push((offset as i64, format!("key {}", self.random.u8(..12)), padded));
            }
            let batch = keyed(self.serial as i64 + self.random.i64(0..20), &log.records[first..]);
            log.batches.push(batch.clone());
            contents.push((partition(place as u32), batch));
        }
        commit(&self.lane(), &contents);
    }

    fn trim(&mut self, place: usize, start: i64) {
        self.lane().index().trim(partition(place as u32), Offset(start));
        self.now.logs[place].start = self.now.logs[place].start.max(start);
    }

    async fn checkpoint(&mut self) -> Result<(), Error> {
        let (mut checkpoint, lane) = (self.store.checkpoint().await, self.lane());
        self.serial += 1;
        self.now.stamp = self.serial;
        checkpoint.capture(&lane, vec![(vec![1], Some(self.serial.to_be_bytes().into()))]);
        let last = lane.last();
        last.iter().for_each(|last| checkpoint.cover(&lane, last.index));
        self.captured = self.now.clone();
        checkpoint.commit().await?;
        self.committed = self.captured.clone();
        last.into_iter().for_each(|last| lane.purge(last));
        Ok(())
    }

    /// Like a node, it runs one compaction at a time.
    fn start_compaction(&mut self, place: usize) {
        while self.jobs.try_join_next().is_some_and(|job| job.unwrap().map_err(|it| self.excuse(it)).is_ok())
        {
        }
        if !self.jobs.is_empty() {
            return;
        }
        let (lane, id, now_ms) = (self.lane(), partition(place as u32), self.serial as i64);
        let log = &mut self.now.logs[place];
        log.clean = log.clean.max(lane.tombstones_before(id, now_ms - self.random.i64(0..50)).0);
        let rules = Compaction {
            cleanable_ms: now_ms + self.random.i64(-30..30),
            ..compaction(&lane, id, log.clean)
        };
        let (store, key_bytes) = (self.store.clone(), [500, 1 << 20][self.random.usize(..2)]);
        self.jobs.spawn(async move { store.compact(vec![rules], now_ms, key_bytes, 1 << 20).await });
    }

    async fn finish_jobs(&mut self) -> Result<(), Error> {
        while let Some(job) = self.jobs.join_next().await {
            job.unwrap()?;
        }
        Ok(())
    }

    async fn retain(&mut self, place: usize) -> Result<(), Error> {
        self.finish_jobs().await?;
        let bytes = self.check(place).await?;
        let since_ms = self.random.bool().then(|| self.serial as i64 - self.random.i64(50..400));
        let keep = Keep { since_ms, bytes: self.random.bool().then(|| self.random.u64(..20_000)) };
        let mut left = bytes.len() as u64;
        let goes = |batch: &Batch<'_>| {
            left -= batch.bytes().len() as u64;
            Some(batch.max_timestamp()) < keep.since_ms || keep.bytes.is_some_and(|bytes| left >= bytes)
        };
        let last_gone = batches(&bytes).map(Result::unwrap).take_while(goes).last();
        let expected = last_gone.map(|batch| (partition(place as u32), batch.last_offset() + 1));
        let found = self.lane().overdue(vec![(partition(place as u32), keep)], 0).await?;
        assert_eq!(found, Vec::from_iter(expected), "{keep:?}");
        found.into_iter().for_each(|(_, start)| self.trim(place, start.0));
        Ok(())
    }

    /// The peer has the batch as this replica had it or, if no tombstone is gone, as it was first written.
    async fn damage_and_repair(&mut self, place: usize) -> Result<(), Error> {
        self.finish_jobs().await?;
        self.checkpoint().await?;
        let (bytes, lane, id) = (self.check(place).await?, self.lane(), partition(place as u32));
        let all: Vec<_> = batches(&bytes).map(Result::unwrap).collect();
        let Some(victim) = self.random.choice(all) else { return Ok(()) };
        // A cut now would leave damage that the model does not know of.
        self.rig.sim().cut_power_after(u64::MAX);
        self.store.checkpoint().await.commit().await?;
        for (path, contents) in self.rig.contents() {
            if let Some(at) = contents.windows(victim.bytes().len()).position(|it| it == victim.bytes()) {
                self.rig.sim().flip_bit(&path, (at + self.random.usize(..victim.bytes().len())) as u64);
            }
        }
        self.store.scrub(u64::MAX).await?;
        let offsets = victim.base_offset()..victim.last_offset() + 1;
        let found: Vec<_> = self.store.damage().into_iter().map(|it| (it.partition, it.offsets)).collect();
        // An emptied batch can look the same in two partitions.
        assert!(found.contains(&(id, offsets.clone())) && (found.len() == 1 || victim.record_count() == 0));

        let is_victim = |batch: &&Bytes| Batch::parse(batch).unwrap().base_offset() == offsets.start;
        let original = self.now.logs[place].batches.iter().find(is_victim).unwrap().clone();
        if !(self.random.bool() && lane.repair(id, offsets.clone(), original, Cleaned::default()).await?) {
            for (id, offsets) in found {
                assert!(lane.repair(id, offsets, victim.bytes().to_vec().into(), Cleaned::default()).await?);
            }
        }
        assert_eq!(self.store.damage(), []);
        self.rig.sim().cut_power_after(self.random.u64(..300));
        Ok(())
    }

    /// Returns the partition's batches.
    async fn check(&self, place: usize) -> Result<Vec<u8>, Error> {
        let (lane, id, log) = (self.lane(), partition(place as u32), &self.now.logs[place]);
        assert_eq!(lane.index().end(id).0, log.records.len() as i64);
        // A read that a sweep overtakes may have a value without its tombstone, as a pull may.
        let (bytes, swept) = loop {
            let swept = lane.index().cleaned(id).swept;
            let bytes = read_all(&self.store, &lane, id).await?;
            if lane.index().cleaned(id).swept == swept {
                break (bytes, swept.0);
            }
        };
        assert!(swept <= log.clean, "tombstones above the clean offset are gone");
        let last = batches(&bytes).last().map(|batch| batch.unwrap().last_offset().0 + 1);
        assert_eq!(last, Some(log.records.len() as i64).filter(|&end| end > log.start), "the last batch");

        let mut found = records_of(&bytes);
        found.retain(|(offset, ..)| *offset >= log.start);
        let kept = &log.records[log.start as usize..];
        assert!(
            found.is_sorted_by(|a, b| a.0 < b.0) && found.iter().all(|it| log.records[it.0 as usize] == *it)
        );
        assert!(place < 2 || found == kept, "partition {place} has lost records");
        let newest =
            |records: &[Keyed]| -> BTreeMap<_, _> { records.iter().map(|it| (it.1.clone(), it.0)).collect() };
        let found = newest(&found);
        for (key, offset) in newest(kept) {
            let may_be_gone = log.records[offset as usize].2.is_none() && offset < swept;
            assert!(found.get(&key).map_or(may_be_gone, |&it| it == offset), "{key} of partition {place}");
        }
        Ok(bytes)
    }

    async fn restart(&mut self) {
        let sim = self.rig.sim();
        let sim = if self.random.u8(..3) == 0 { sim.restart_process() } else { sim.restart() };
        self.jobs.shutdown().await;
        self.store.close().await;
        self.rig.replace(sim);
        self.store = self.rig.open().await;

        let stamp =
            self.lane().rows().unwrap().pop().map_or(0, |(_, it)| u64::from_be_bytes(it.try_into().unwrap()));
        self.now =
            [&self.committed, &self.captured].into_iter().find(|it| it.stamp == stamp).unwrap().clone();
        for (place, log) in self.now.logs.iter_mut().enumerate() {
            // The lane would apply again the entry that raised it.
            log.clean = log.clean.max(self.store.lane(LANE).index().cleaned(partition(place as u32)).swept.0);
        }
        (self.captured, self.committed) = (self.now.clone(), self.now.clone());
        for place in 0..PARTITIONS {
            self.check(place).await.unwrap();
        }
    }

    async fn check_disk(&mut self) {
        tidy(&self.store, &eager()).await;
        let (mut deleted, mut live_bytes) = (self.now.values.clone(), 0);
        for place in 0..PARTITIONS {
            let bytes = self.check(place).await.unwrap();
            assert_eq!(self.lane().index().size(partition(place as u32)), bytes.len() as u64);
            live_bytes += bytes.len() as u64;
            values_in(&bytes).for_each(|value| _ = deleted.remove(value));
        }
        assert_eq!(self.store.usage().live_bytes, live_bytes);
        for (path, bytes) in self.rig.contents() {
            assert_eq!(values_in(&bytes).find(|value| deleted.contains(*value)), None, "in {path:?}");
        }
    }
}

fn values_in(bytes: &[u8]) -> impl Iterator<Item = &str> {
    let marked = bytes.windows(MARK.len() + 8).filter(|window| window.starts_with(MARK.as_bytes()));
    marked.filter_map(|value| std::str::from_utf8(value).ok())
}
