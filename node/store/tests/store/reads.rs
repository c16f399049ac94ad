//! Reading by offset: limits, the tail cache, and reads from disk.

use bytes::Bytes;
use loglane_io::{Backend, Chunk};
use loglane_records::{LogIndex, Offset};
use loglane_store::{Error, LaneStore, Read, Store};

use crate::support::*;

/// Commits `rounds` entries with one batch for each of `partitions`, and returns the size of a batch.
fn interleave(lane: &LaneStore, partitions: u32, rounds: i64) -> usize {
    for offset in 0..rounds {
        let batch = batch(offset, 1, offset, &[1; 100]);
        commit(lane, &(0..partitions).map(|index| (partition(index), batch.clone())).collect::<Vec<_>>());
    }
    batch(0, 1, 0, &[1; 100]).len()
}

async fn ends(store: &Store, reads: &[Read], max_bytes: usize) -> Vec<i64> {
    store.read(reads, max_bytes).await.into_iter().map(|records| records.unwrap().next.0).collect()
}

#[tokio::test]
async fn cached_reads_are_filled_in_order_without_waiting_or_copying() {
    let rig = Rig::simulated(0);
    let store = rig.open().await;
    let lane = store.lane(LANE);
    let size = interleave(&lane, 3, 10);
    checkpoint(&store).await;
    let reads: Vec<_> = (0..3).map(|index| read_from(&lane, partition(index), 0)).collect();
    assert_eq!(at_once(ends(&store, &reads, 14 * size)).unwrap(), [10, 4, 0]);

    let entries = at_once(lane.entries(LogIndex(0)..LogIndex(1), 0)).unwrap().unwrap();
    let records = at_once(read_one(&store, reads[0].clone())).unwrap().unwrap();
    assert!(
        matches!(&records.chunks[0], Chunk::Memory(bytes) if bytes.as_ptr() == entries[0].payload.as_ptr())
    );
}

#[tokio::test]
async fn only_the_first_batch_of_a_call_ignores_the_limits() {
    let rig = Rig::simulated(0);
    let store = rig.open().await;
    let lane = store.lane(LANE);
    interleave(&lane, 3, 2);
    let read = |index, from| Read { max_bytes: 1, ..read_from(&lane, partition(index), from) };
    let reads = [read(0, 2), read(1, 0), read(2, 0)];
    for _cached_then_cold in 0..2 {
        assert_eq!(ends(&store, &reads, 0).await, [2, 1, 0]);
        assert_eq!(ends(&store, &reads, usize::MAX).await, [2, 1, 0]);
        move_on(&store).await;
    }
}

#[tokio::test]
async fn cold_reads_of_interleaved_partitions_advance_together() {
    let rig = Rig::real(Backend::detect());
    let store = rig.open().await;
    let lane = store.lane(LANE);
    let size = interleave(&lane, 20, 600);
    move_on(&store).await;
    checkpoint(&store).await;
    let reads: Vec<_> = (0..20).map(|index| read_from(&lane, partition(index), 0)).collect();
    assert_eq!(ends(&store, &reads, 20 * 300 * size).await, [300; 20]);

    let records = read_one(&store, read_from(&lane, partition(7), 200)).await.unwrap();
    assert_eq!(records.chunks.len(), 1);
    assert!(
        bytes_of(&records) == (200..600).map(|at| batch(at, 1, at, &[1; 100])).collect::<Vec<_>>().concat()
    );
    assert_eq!(
        lane.find_time_from(partition(7), 513, Offset(0), Offset(600)).await.unwrap(),
        Some(Offset(513))
    );
}

#[tokio::test]
async fn run_of_small_adjacent_batches_stays_in_its_file_only_if_that_is_allowed() {
    let rig = Rig::real(Backend::Plain);
    let store = rig.open().await;
    let lane = store.lane(LANE);
    let pulled = Bytes::from((0..100).map(|at| batch(at, 1, 0, &[2; 50_000])).collect::<Vec<_>>().concat());
    lane.append_pulled(partition(0), pulled.clone()).unwrap();
    move_on(&store).await;
    for zero_copy in [true, false] {
        let records =
            read_one(&store, Read { zero_copy, ..read_from(&lane, partition(0), 0) }).await.unwrap();
        assert_eq!(
            records.chunks.iter().map(|chunk| matches!(chunk, Chunk::File(_))).collect::<Vec<_>>(),
            [zero_copy]
        );
        assert!(bytes_of(&records) == pulled);
    }
}

/// Eight batches of 600 kB, of which none is cached. `direct_bytes` may be on their way to readers.
async fn large_batches(mut rig: Rig, direct_bytes: usize) -> (Rig, Store, Vec<Bytes>) {
    rig.options.tail_cache_bytes = 2 * direct_bytes;
    let store = rig.open().await;
    let batches: Vec<_> = (0..8).map(|at| batch(at, 1, 0, &vec![at as u8 + 1; 600_000])).collect();
    batches.iter().for_each(|batch| commit(&store.lane(LANE), &[(partition(0), batch.clone())]));
    settle(&store).await;
    store.close().await;
    let store = rig.open().await;
    (rig, store, batches)
}

#[tokio::test]
async fn large_batch_passes_the_page_cache_for_its_first_reader_only() {
    let (_rig, store, batches) = large_batches(Rig::real(Backend::Plain), 32 << 20).await;
    let (lane, mut held) = (store.lane(LANE), Vec::new());
    for is_first in [true, false] {
        for (at, batch) in batches.iter().enumerate() {
            let zero_copy = at % 2 == 0;
            let read = Read { max_bytes: 1, zero_copy, ..read_from(&lane, partition(0), at as i64) };
            let records = read_one(&store, read).await.unwrap();
            match records.chunks[..] {
                [Chunk::Pages(_)] => assert!(zero_copy && is_first),
                [Chunk::File(_)] => assert!(zero_copy && !is_first),
                _ => assert!(!zero_copy),
            }
            held.push((records, batch));
        }
    }
    assert!(held.iter().all(|(records, batch)| bytes_of(records) == **batch));
}

#[tokio::test]
async fn large_batches_beyond_their_memory_stay_in_their_files() {
    let (_rig, store, batches) = large_batches(Rig::real(Backend::Plain), 1 << 20).await;
    let records = read_one(&store, read_from(&store.lane(LANE), partition(0), 0)).await.unwrap();
    assert!(matches!(records.chunks[..], [Chunk::Pages(_), .., Chunk::File(_)]));
    assert!(bytes_of(&records) == batches.concat());
}

#[tokio::test]
async fn damaged_large_batch_is_not_served_even_when_it_is_read_ahead() {
    let (rig, store, batches) = large_batches(Rig::simulated(0), 32 << 20).await;
    rig.flip_bit_in(&[2; 64]);
    let read = |at| Read { max_bytes: 1, ..read_from(&store.lane(LANE), partition(0), at) };
    assert!(bytes_of(&read_one(&store, read(0)).await.unwrap()) == batches[0]);
    assert!(matches!(read_one(&store, read(1)).await, Err(Error::Damaged { .. })));
}

#[tokio::test]
async fn damage_fails_only_the_read_that_starts_at_it() {
    let bad = batch(1, 1, 0, b"about to rot");
    for byte in 0..bad.len() as u64 {
        let rig = Rig::simulated(byte);
        let store = rig.open().await;
        let lane = store.lane(LANE);
        let good = |offset| batch(offset, 1, 0, b"good");
        let (mine, other) = (partition(0), partition(1));
        commit(&lane, &[(mine, good(0)), (mine, bad.clone()), (mine, good(2)), (other, good(0))]);
        move_on(&store).await;
        let (path, at) = rig.find(&bad).unwrap();
        rig.sim().flip_bit(&path, at + byte);

        let reads =
            [(mine, 0), (mine, 1), (mine, 2), (other, 0)].map(|(id, from)| read_from(&lane, id, from));
        let results = store.read(&reads, usize::MAX).await;
        assert!(matches!(&results[1], Err(Error::Damaged { at: named, .. }) if *named == at), "byte {byte}");
        for (place, offset) in [(0, 0), (2, 2), (3, 0)] {
            assert_eq!(bytes_of(results[place].as_ref().unwrap()), good(offset));
        }
        assert!(matches!(lane.entries(LogIndex(0)..LogIndex(1), 0).await, Err(Error::DamagedEntry { .. })));
    }
}

#[tokio::test]
async fn padding_of_small_commits_takes_no_room_in_the_cache() {
    let rig = Rig::simulated(0);
    let store = rig.open().await;
    let lane = store.lane(LANE);
    // 800 KiB of log, against 64 KiB of cache.
    for offset in 0..200 {
        commit(&lane, &[(partition(0), batch(offset, 1, 0, &[1; 100]))]);
        store.sync().await;
    }
    assert_eq!(at_once(ends(&store, &[read_from(&lane, partition(0), 0)], usize::MAX)).unwrap(), [200]);
}

#[tokio::test]
async fn readers_that_never_let_go_get_copies_once_they_pin_a_caches_worth() {
    let rig = Rig::simulated(0);
    let store = rig.open().await;
    let lane = store.lane(LANE);
    let is_shared = |index| {
        let payload = || {
            at_once(lane.entries(LogIndex(index)..LogIndex(index + 1), 0)).unwrap().unwrap().remove(0).payload
        };
        let (first, second) = (payload(), payload());
        (first.as_ptr() == second.as_ptr(), first)
    };
    let mut held = Vec::new();
    for index in 0..40 {
        lane.append(vec![entry(1, index, vec![index as u8; 8000])], || ());
        store.sync().await;
        held.push(is_shared(index));
    }
    let shared = held.iter().filter(|(shared, _)| *shared).count();
    assert!((8..=17).contains(&shared), "{shared} slabs of 8 KiB are pinned");
    assert!(held.iter().enumerate().all(|(index, (_, payload))| payload[..] == [index as u8; 8000]));
    drop(held);
    assert!(is_shared(39).0);
}

#[tokio::test]
async fn hundred_thousand_partitions_are_stored_found_again_and_deleted() {
    let mut rig = Rig::simulated(0);
    let store = rig.open().await;
    let only = batch(0, 1, 0, b"only");
    let batches: Vec<_> = (0..100_000).map(|index| (partition(index), only.clone())).collect();
    batches.chunks(1000).for_each(|batches| commit(&store.lane(LANE), batches));
    checkpoint(&store).await;

    let store = rig.power_cycle(store).await;
    let lane = store.lane(LANE);
    assert_eq!(bytes_of(&read_one(&store, read_from(&lane, partition(54_321), 0)).await.unwrap()), only);
    let partitions = lane.index().partitions();
    assert_eq!(partitions.len(), batches.len());
    partitions.into_iter().for_each(|partition| lane.index().remove(partition));
    lane.purge(lane.last().unwrap());
    checkpoint(&store).await;
    assert_eq!(rig.segments().len(), 1);
    assert_eq!(rig.power_cycle(store).await.lane(LANE).index().partitions(), []);
}
