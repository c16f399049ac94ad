//! Random histories of appends, votes, truncations, purges, pulls, trims, checkpoints and crashes. After a crash
//! the Raft logs must be as they were after some step no older than the last one reported synced, and the
//! rows and the index as they were at a checkpoint. `LOGLANE_SEEDS=100..5000` runs other seeds.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use fastrand::Rng;
use loglane_io::Backend;
use loglane_records::{Batch, LaneId, LogIndex, Offset, PartitionId};
use loglane_store::{Entry, EntryId, LaneStore, Read, Store};

use crate::support::*;

const LANES: usize = 3;
const PARTITIONS: u32 = 4;

#[tokio::test]
async fn simulated_disk_agrees_with_the_model_through_crashes() {
    for seed in seeds(0..8) {
        World::run(Rig::simulated(seed), seed).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn real_disk_agrees_with_the_model_on_the_detected_backend() {
    for seed in 0..2 {
        World::run(Rig::real(Backend::detect()), seed).await;
    }
}

#[tokio::test]
async fn real_disk_agrees_with_the_model_on_plain_calls() {
    for seed in 0..2 {
        World::run(Rig::real(Backend::Plain), seed).await;
    }
}

/// What the log holds for all lanes.
#[derive(Clone, Default, PartialEq)]
struct Logs {
    lanes: [RaftLog; LANES],
    progress: u64,
}

#[derive(Clone, Default, PartialEq)]
struct RaftLog {
    vote: Option<Bytes>,
    purged: Option<EntryId>,
    entries: Vec<Entry>,
}

impl RaftLog {
    fn next(&self) -> u64 {
        self.entries.last().map(|last| last.id).or(self.purged).map_or(0, |last| last.index.0 + 1)
    }
}

/// What a checkpoint holds for one lane.
#[derive(Clone, Default)]
struct Machine {
    /// The index of the next entry to apply.
    applied: u64,
    rows: BTreeMap<Vec<u8>, Vec<u8>>,
    partitions: BTreeMap<PartitionId, Vec<Bytes>>,
    starts: BTreeMap<PartitionId, i64>,
}

impl Machine {
    fn end(&self, partition: PartitionId) -> i64 {
        self.partitions
            .get(&partition)
            .map_or(0, |batches| view(&batches[batches.len() - 1]).last_offset().0 + 1)
    }

    fn add(&mut self, partition: PartitionId, batch: &Bytes) {
        if view(batch).base_offset().0 >= self.end(partition) {
            self.partitions.entry(partition).or_default().push(batch.clone());
        }
    }
}

fn view(batch: &[u8]) -> Batch<'_> {
    Batch::parse(batch).unwrap()
}

struct World {
    random: Rng,
    rig: Rig,
    store: Store,
    /// The logs after each frame since the store was opened, and the last of them reported synced.
    history: Vec<Logs>,
    synced: Arc<AtomicUsize>,
    /// Each entry's batches, by its term, which no other entry has.
    contents: Vec<Vec<(PartitionId, Bytes)>>,
    next_offsets: BTreeMap<(usize, PartitionId), i64>,
    machines: [Machine; LANES],
    /// The machines as last captured, and as in the last checkpoint known to be committed.
    captured: [Machine; LANES],
    committed: [Machine; LANES],
    captures: u64,
}

impl World {
    async fn run(mut rig: Rig, seed: u64) {
        println!("seed {seed}");
        let mut random = Rng::with_seed(seed);
        rig.options.segment_bytes = [32 << 10, 128 << 10, 1 << 20][random.usize(..3)];
        rig.options.tail_cache_bytes = [0, 32 << 10, 1 << 20][random.usize(..3)];
        let mut world = Self {
            random,
            store: rig.open().await,
            rig,
            history: vec![Logs::default()],
            synced: Arc::default(),
            contents: Vec::new(),
            next_offsets: BTreeMap::new(),
            machines: Default::default(),
            captured: Default::default(),
            committed: Default::default(),
            captures: 0,
        };
        for _ in 0..5 {
            if let Some(sim) = &world.rig.sim {
                sim.cut_power_after(world.random.u64(..150));
            }
            for _ in 0..world.random.usize(..200) {
                if world.step().await.is_none() {
                    break;
                }
            }
            world.restart().await;
        }
        world.store.close().await;
    }

    fn lane(&self, lane: usize) -> LaneStore {
        self.store.lane(LaneId(lane as u32))
    }

    fn log(&self, lane: usize) -> &RaftLog {
        &self.history[self.history.len() - 1].lanes[lane]
    }

    fn record(&mut self, lane: usize, progress: u64, change: impl FnOnce(&mut RaftLog)) {
        let mut logs = self.history[self.history.len() - 1].clone();
        logs.progress += progress;
        change(&mut logs.lanes[lane]);
        self.history.push(logs);
    }

    /// `None` once the power is cut.
    async fn step(&mut self) -> Option<()> {
        let lane = self.random.usize(..LANES);
        let partition = partition(self.random.u32(..PARTITIONS));
        match self.random.u8(..100) {
            0..30 => self.append(lane),
            30..45 => self.apply(lane),
            45..49 => self.vote(lane).await?,
            49..52 => self.truncate(lane),
            52..60 => self.purge(lane),
            60..63 => self.pull(lane, partition),
            63..66 => {
                self.lane(lane).index().remove(partition);
                self.machines[lane].partitions.remove(&partition);
                self.machines[lane].starts.remove(&partition);
            }
            90..94 => self.trim(lane, partition),
            94..97 => self.reclaim().await?,
            66..72 => self.checkpoint().await?,
            72..80 => self.synced_by(self.store.sync()).await?,
            80..88 => self.check_partition(lane, partition).await?,
            88..90 => self.check_entries(lane).await?,
            _ => tokio::task::yield_now().await,
        }
        Some(())
    }

    async fn synced_by(&self, sync: impl Future<Output = ()>) -> Option<()> {
        tokio::select! {
            () = sync => self.synced.store(self.history.len() - 1, Ordering::SeqCst),
            _ = self.store.failed() => return self.cut_off(),
        }
        Some(())
    }

    /// The only excuse for an error is that the simulated power is cut.
    fn cut_off<T>(&self) -> Option<T> {
        assert!(self.rig.disk.space(self.rig.dir.path()).is_err(), "an error on a sound disk");
        None
    }

    fn new_batch(&mut self, lane: usize, partition: PartitionId) -> Bytes {
        let is_large = self.random.u8(..25) == 0;
        let (records, len) = if is_large {
            (1, self.random.usize(..100_000))
        } else {
            (self.random.usize(1..4), self.random.usize(..300))
        };
        let next = self.next_offsets.entry((lane, partition)).or_default();
        *next += records as i64;
        batch(*next - records as i64, records, self.random.i64(0..1000), &vec![self.random.u8(..); len])
    }

    fn append(&mut self, lane: usize) {
        let mut entries = Vec::new();
        for _ in 0..self.random.usize(..3) {
            let partitions: Vec<_> =
                (0..self.random.u8(..5)).map(|_| partition(self.random.u32(..PARTITIONS))).collect();
            let batches: Vec<_> = partitions.into_iter().map(|id| (id, self.new_batch(lane, id))).collect();
            let payload = batches.iter().map(|(_, batch)| &batch[..]).collect::<Vec<_>>().concat();
            // Gaps take the indexes across the pages in which they are checkpointed.
            let index = self.log(lane).next() + if self.random.u8(..8) == 0 { 100 } else { 0 };
            let entry = entry(self.contents.len() as u64, index, payload);
            self.contents.push(batches);
            self.record(lane, 1, |log| log.entries.push(entry.clone()));
            entries.push(entry);
        }
        let (synced, step) = (self.synced.clone(), self.history.len() - 1);
        self.lane(lane).append(entries, move || assert!(synced.swap(step, Ordering::SeqCst) <= step));
    }

    fn apply(&mut self, lane: usize) {
        let applied = self.machines[lane].applied;
        let unapplied =
            self.log(lane).entries.iter().map(|entry| entry.id).filter(|id| id.index.0 >= applied);
        let ids: Vec<_> = unapplied.collect();
        for id in ids.into_iter().take(self.random.usize(1..10)) {
            let batches = &self.contents[id.term.0 as usize];
            apply(&self.lane(lane), id.index, batches);
            let machine = &mut self.machines[lane];
            batches.iter().for_each(|(partition, batch)| machine.add(*partition, batch));
            machine.applied = id.index.0 + 1;
        }
    }

    async fn vote(&mut self, lane: usize) -> Option<()> {
        let vote = Bytes::from(self.random.u64(..).to_string());
        self.record(lane, 1, |log| log.vote = Some(vote.clone()));
        self.synced_by(self.lane(lane).save_vote(vote)).await
    }

    fn truncate(&mut self, lane: usize) {
        let from =
            self.log(lane).next().saturating_sub(self.random.u64(..120)).max(self.machines[lane].applied);
        self.record(lane, 0, |log| log.entries.retain(|entry| entry.id.index.0 < from));
        self.lane(lane).truncate_from(LogIndex(from));
    }

    fn purge(&mut self, lane: usize) {
        let applied = self.committed[lane].applied;
        let allowed =
            self.log(lane).entries.iter().rev().map(|entry| entry.id).filter(|id| id.index.0 < applied);
        let allowed: Vec<_> = allowed.take(2).collect();
        let Some(through) = self.random.choice(allowed) else { return };
        self.record(lane, 0, |log| {
            log.entries.retain(|entry| entry.id.index > through.index);
            log.purged = Some(through);
        });
        self.lane(lane).purge(through);
    }

    fn pull(&mut self, lane: usize, partition: PartitionId) {
        let batches: Vec<_> = (0..self.random.usize(1..5)).map(|_| self.new_batch(lane, partition)).collect();
        self.lane(lane).append_pulled(partition, batches.concat().into()).unwrap();
        batches.iter().for_each(|batch| self.machines[lane].add(partition, batch));
    }

    fn trim(&mut self, lane: usize, partition: PartitionId) {
        let start = self.random.i64(0..=self.machines[lane].end(partition));
        self.lane(lane).index().trim(partition, Offset(start));
        let known = self.machines[lane].starts.entry(partition).or_default();
        *known = start.max(*known);
    }

    async fn checkpoint(&mut self) -> Option<()> {
        let mut checkpoint = self.store.checkpoint().await;
        for _ in 0..self.random.usize(..5) {
            let lane = self.random.usize(..LANES);
            self.captures += 1;
            let stamp = self.captures.to_be_bytes().to_vec();
            let changes = vec![
                (Vec::new(), Some(stamp.clone())),
                (vec![self.random.u8(..4)], self.random.bool().then_some(stamp)),
            ];
            let (store, machine) = (self.lane(lane), &mut self.machines[lane]);
            let replaces = self.random.u8(..4) == 0;
            if replaces {
                machine.rows.clear();
            }
            for (key, value) in changes.clone() {
                match value {
                    Some(value) => machine.rows.insert(key, value),
                    None => machine.rows.remove(&key),
                };
            }
            if replaces {
                checkpoint.capture_all(&store, machine.rows.clone().into_iter().collect());
            } else {
                checkpoint.capture(&store, changes);
            }
            self.captured[lane] = machine.clone();
            self.apply(lane);
        }
        if self.random.u8(..5) == 0 {
            return Some(());
        }
        checkpoint.commit().await.ok().or_else(|| self.cut_off())?;
        self.committed = self.captured.clone();
        self.synced.store(self.history.len() - 1, Ordering::SeqCst);
        Some(())
    }

    /// It may commit a checkpoint of its own, and with it captures that were left waiting.
    async fn reclaim(&mut self) -> Option<()> {
        self.store.checkpoint().await.commit().await.ok().or_else(|| self.cut_off())?;
        self.committed = self.captured.clone();
        self.store.reclaim(&eager()).await.ok().map(drop).or_else(|| self.cut_off())
    }

    async fn check_entries(&mut self, lane: usize) -> Option<()> {
        let start = self.random.u64(..=self.log(lane).next());
        let (end, max_bytes) = (start + self.random.u64(..300), self.random.usize(..5000));
        let found = self.lane(lane).entries(LogIndex(start)..LogIndex(end), max_bytes).await;
        let found = found.ok().or_else(|| self.cut_off())?;
        let (mut expected, mut total) = (Vec::new(), 0);
        for entry in self.log(lane).entries.iter().filter(|entry| (start..end).contains(&entry.id.index.0)) {
            total += entry.payload.len();
            if expected.is_empty() || total <= max_bytes {
                expected.push(entry.clone());
            }
        }
        assert!(found == expected, "entries {start}..{end} of lane {lane} differ");
        Some(())
    }

    /// Reads a random range in random steps, and looks up times in it.
    async fn check_partition(&mut self, lane: usize, partition: PartitionId) -> Option<()> {
        let (store, machine) = (self.lane(lane), &self.machines[lane]);
        let (start, end) = (machine.starts.get(&partition).copied().unwrap_or(0), machine.end(partition));
        assert_eq!(store.index().end(partition), Offset(end));
        let is_whole = self.random.bool();
        let (from, below) =
            if is_whole { (0, end) } else { (self.random.i64(0..=end), self.random.i64(0..=end + 1)) };
        let all = machine.partitions.get(&partition).into_iter().flatten().map(|batch| view(batch));
        let visible: Vec<_> = all.filter(|batch| (start..below).contains(&batch.last_offset().0)).collect();

        let (mut read, mut found) =
            (Read { below: Offset(below), ..read_from(&store, partition, from) }, Vec::new());
        loop {
            (read.max_bytes, read.zero_copy) = (1 << self.random.u8(..20), self.random.bool());
            let records = read_one(&self.store, read.clone()).await.ok().or_else(|| self.cut_off())?;
            if records.len == 0 {
                break;
            }
            let bytes = bytes_of(&records);
            assert!(bytes.len() <= read.max_bytes.max(view(&bytes).bytes().len()));
            found.extend(bytes);
            read.from = records.next;
        }
        let wanted = visible.iter().filter(|batch| batch.last_offset().0 >= from);
        assert!(
            found == wanted.map(Batch::bytes).collect::<Vec<_>>().concat(),
            "{partition} of lane {lane} differs"
        );

        let first_from =
            |time| visible.iter().find(|batch| batch.max_timestamp() >= time).map(Batch::base_offset);
        let time = self.random.i64(0..1100);
        let found = store
            .find_time_from(partition, time, Offset(0), Offset(below))
            .await
            .ok()
            .or_else(|| self.cut_off())?;
        assert_eq!(found, first_from(time));
        let found = store.find_max_time(partition, Offset(below)).await.ok().or_else(|| self.cut_off())?;
        assert_eq!(found, visible.iter().map(Batch::max_timestamp).max().and_then(first_from));
        Some(())
    }

    async fn restart(&mut self) {
        let progress = self.store.progress();
        self.store = self.crash_and_open().await;

        let mut found = Logs { progress: self.store.progress(), ..Logs::default() };
        for (place, log) in found.lanes.iter_mut().enumerate() {
            let lane = self.lane(place);
            *log = RaftLog { vote: lane.vote(), purged: lane.purged(), entries: all_entries(&lane).await };
            assert_eq!(lane.last().map_or(0, |last| last.index.0 + 1), log.next());
        }
        assert!(found.progress >= progress, "progress went back");
        let synced = self.synced.load(Ordering::SeqCst);
        assert!(
            self.history[synced..].contains(&found),
            "the logs are not as after any step since the last sync"
        );
        (self.history, self.synced) = (vec![found], Arc::default());

        // A checkpoint that the crash interrupted is there as a whole or not at all.
        let rows: Vec<_> =
            (0..LANES).map(|lane| BTreeMap::from_iter(self.lane(lane).rows().unwrap())).collect();
        let has_rows = |machines: &&[Machine; LANES]| machines.iter().map(|machine| &machine.rows).eq(&rows);
        self.machines =
            [&self.committed, &self.captured].into_iter().find(has_rows).expect("unknown rows").clone();
        (self.captured, self.committed) = (self.machines.clone(), self.machines.clone());
        for lane in 0..LANES {
            assert!(self.lane(lane).index().partitions().iter().eq(self.machines[lane].partitions.keys()));
            for index in 0..PARTITIONS {
                self.check_partition(lane, partition(index)).await.unwrap();
            }
        }
    }

    async fn crash_and_open(&mut self) -> Store {
        if self.rig.sim.is_none() {
            self.store.close().await;
            self.synced.store(self.history.len() - 1, Ordering::SeqCst);
            return self.rig.open().await;
        }
        let mut store = Some(self.store.clone());
        loop {
            let sim = self.rig.sim();
            let sim = if self.random.u8(..3) == 0 { sim.restart_process() } else { sim.restart() };
            self.rig.replace(sim);
            if let Some(store) = store.take() {
                store.close().await;
            }
            if self.random.bool() {
                return self.rig.open().await;
            }
            // Recovery itself is cut short, or the first writes after it.
            self.rig.sim().cut_power_after(self.random.u64(..8));
            store = self.rig.try_open().await.ok().or_else(|| self.cut_off());
            tokio::task::yield_now().await;
        }
    }
}
