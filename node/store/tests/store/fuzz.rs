//! Mutated segments, packs and index rows, through recovery, reading and cleaning. Half of the mutations come
//! with checksums that hold. Any error will do; a panic, a hang or a batch that was never written will not.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::time::Duration;

use fastrand::Rng;
use loglane_io::{BLOCK, Backend};
use loglane_records::{LogIndex, Offset, batches};
use loglane_store::{Keep, Store};

use crate::support::*;

const FRAME_HEADER_BYTES: usize = 42;

#[tokio::test]
async fn fuzz_files_and_index_rows() {
    let (original, written) = lived_in().await;
    for seed in seeds(0..16) {
        println!("seed {seed}");
        let (mut rig, mut random) = (Rig::real(Backend::Plain), Rng::with_seed(seed));
        rig.options = original.options.clone();
        ["log", "index"]
            .iter()
            .for_each(|dir| copy(&original.dir.path().join(dir), &rig.dir.path().join(dir)));
        match seed % 4 {
            0 | 1 => (0..random.usize(1..4)).for_each(|_| mutate_file(&rig, &mut random)),
            2 => mutate_frame(&rig, &mut random),
            _ => mutate_rows(&rig, &mut random),
        }
        tokio::time::timeout(Duration::from_secs(300), exercise(&rig, &written)).await.expect("it hangs");
    }
}

/// A closed store with every kind of file and row, and every batch that a read of it may give.
async fn lived_in() -> (Rig, BTreeSet<Vec<u8>>) {
    let mut rig = Rig::real(Backend::Plain);
    rig.options.segment_bytes = 32 << 10;
    let (store, mut written) = (rig.open().await, BTreeSet::new());
    let lane = store.lane(LANE);
    for offset in 0..24 {
        let of = |index| keyed(offset, &[(offset, format!("{}", offset % 5), Some(format!("{index:300}")))]);
        commit(&lane, &[0, 1, 2].map(|index| (partition(index), of(index))));
        written.extend((0..3).map(|index| of(index).to_vec()));
        lane.save_vote("vote".into()).await;
        if offset == 10 {
            lane.index().trim(partition(1), Offset(4));
            checkpoint(&store).await;
            store.compact(vec![compaction(&lane, partition(0), 0)], 0, 1 << 20, u64::MAX).await.unwrap();
            tidy(&store, &eager()).await;
        } else if offset == 18 {
            checkpoint(&store).await;
        }
    }
    store.close().await;
    (rig, written)
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir(to).unwrap();
    for file in fs::read_dir(from).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), to.join(file.file_name())).unwrap();
    }
}

fn mutate(bytes: &mut Vec<u8>, random: &mut Rng) {
    if bytes.is_empty() {
        return;
    }
    let at = random.usize(..bytes.len());
    let run = at..bytes.len().min(at + random.usize(1..10));
    match random.u8(..6) {
        0 | 1 => bytes[at] ^= 1 << random.u8(..8),
        2 => bytes[at] = random.u8(..12),
        3 => bytes[run].fill([0, 0x7f, 0xff][random.usize(..3)]),
        4 => bytes.truncate(at),
        _ => {
            let (to, len) = (random.usize(..bytes.len()), 1 << random.u8(..13));
            let len = len.min(bytes.len() - at.max(to));
            bytes.copy_within(at..at + len, to);
        }
    }
}

fn mutate_file(rig: &Rig, random: &mut Rng) {
    let (path, _) = random.choice(rig.segments()).unwrap();
    let mut bytes = fs::read(&path).unwrap();
    // Most of a block is padding, which means nothing.
    let start = random.usize(..=bytes.len() / BLOCK) * BLOCK;
    let mut rest = bytes.split_off(start);
    let after = rest.split_off(rest.len().min([100, 1200, usize::MAX][random.usize(..3)]));
    mutate(&mut rest, random);
    if random.u8(..20) == 0 { fs::remove_file(path) } else { fs::write(path, [bytes, rest, after].concat()) }
        .unwrap();
}

/// Changes the fields of a frame that replay reads, and seals it again.
fn mutate_frame(rig: &Rig, random: &mut Rng) {
    let mut frames = Vec::new();
    for (path, bytes) in rig.contents().filter(|(path, _)| path.extension().unwrap() == "log1") {
        let mut at = 0;
        while bytes.get(at + 4).is_some_and(|&format| format != 0) {
            frames.push((path.clone(), at));
            at += FRAME_HEADER_BYTES + u32::from_le_bytes(*bytes[at + 10..].first_chunk().unwrap()) as usize;
        }
    }
    let (path, at) = &frames[frames.len() - 1 - random.usize(..frames.len().min(30))];
    let mut bytes = fs::read(path).unwrap();
    let mut fields = bytes[at + 4..at + FRAME_HEADER_BYTES].to_vec();
    mutate(&mut fields, random);
    fields.resize(FRAME_HEADER_BYTES - 4, 0);

    let (number, salt) = path.file_stem().unwrap().to_str().unwrap().split_once('-').unwrap();
    let position = number.parse::<u64>().unwrap() << 32 | *at as u64;
    let salt = u32::from_str_radix(salt, 16).unwrap();
    let crc = crc_fast::crc32_iscsi(&[&fields[..], &position.to_le_bytes(), &salt.to_le_bytes()].concat());
    bytes[*at..at + FRAME_HEADER_BYTES].copy_from_slice(&[&crc.to_le_bytes(), &fields[..]].concat());
    fs::write(path, bytes).unwrap();
}

fn mutate_rows(rig: &Rig, random: &mut Rng) {
    let db = rocksdb::DB::open_default(rig.dir.path().join("index")).unwrap();
    let rows: Vec<_> = db.iterator(rocksdb::IteratorMode::Start).map(Result::unwrap).collect();
    let (key, value) = random.choice(rows).unwrap();
    db.delete(&key).unwrap();
    let (mut key, mut value) = (key.into_vec(), value.into_vec());
    mutate(if random.u8(..5) == 0 { &mut key } else { &mut value }, random);
    db.put(key, value).unwrap();
}

/// Does all that a node would, whatever fails.
async fn exercise(rig: &Rig, written: &BTreeSet<Vec<u8>>) {
    let opened = match rig.try_open().await {
        Err(error) if error.is_damage() => {
            Store::salvage(rig.disk.clone(), rig.dir.path(), rig.options.clone()).await
        }
        opened => opened,
    };
    let store = match opened {
        Ok(store) => store,
        Err(error) => {
            return assert!(error.to_string().contains("has format"), "salvage has failed: {error}");
        }
    };
    let lane = store.lane(LANE);
    lane.entries(LogIndex(0)..LogIndex(u64::MAX), usize::MAX).await.ok();
    for id in (0..3).map(partition) {
        let bytes = read_all(&store, &lane, id).await.unwrap_or_default();
        assert!(
            batches(&bytes).all(|batch| written.contains(batch.unwrap().bytes())),
            "{id} has a strange batch"
        );
        lane.find_max_time(id, Offset(i64::MAX)).await.ok();
        lane.overdue(vec![(id, Keep { since_ms: Some(8), bytes: Some(3000) })], 0).await.ok();
    }
    store.scrub(u64::MAX).await.ok();
    store.compact(vec![compaction(&lane, partition(0), 0)], 0, 1 << 20, u64::MAX).await.ok();
    lane.index().trim(partition(1), Offset(7));
    lane.index().remove(partition(2));
    let mut checkpoint = store.checkpoint().await;
    checkpoint.capture(&lane, Vec::new());
    checkpoint.commit().await.ok();
    store.reclaim(&eager()).await.ok();
    store.close().await;
}
