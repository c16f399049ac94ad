//! Sequences that would lose or corrupt data if one of the store's rules were broken.

use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use loglane_io::{BLOCK, Backend, Chunk};
use loglane_records::{LogIndex, Offset};
use loglane_store::Error;

use crate::support::*;

#[tokio::test]
async fn checkpoint_never_indexes_bytes_that_were_applied_but_not_synced() {
    let mut rig = Rig::simulated(1);
    let store = rig.open().await;
    checkpoint(&store).await;
    // A checkpoint ends with a frame, whose write would be the one to stall.
    store.sync().await;
    let (lane, writes) = (store.lane(LANE), rig.sim().writes());
    rig.sim().stall_syncs(true);
    commit(&lane, &[(partition(0), batch(0, 1, 0, b"applied early"))]);
    let mut checkpoint = store.checkpoint().await;
    checkpoint.capture(&lane, vec![(b"applied".to_vec(), Some(vec![1]))]);
    let committing = tokio::spawn(checkpoint.commit());
    until(|| rig.sim().writes() > writes).await;
    let early = tokio::time::timeout(std::time::Duration::from_millis(50), store.checkpoint()).await;
    assert!(early.is_err(), "the checkpoint did not wait for the sync");

    let store = rig.power_cycle(store).await;
    assert!(committing.await.unwrap().is_err());
    assert_eq!(store.lane(LANE).rows().unwrap(), []);
    assert_eq!(store.lane(LANE).index().end(partition(0)), Offset(0));
}

#[tokio::test]
async fn idle_lanes_only_vote_outlives_its_segment() {
    let mut rig = Rig::simulated(2);
    let store = rig.open().await;
    store.lane(LANE).save_vote(Bytes::from("the only vote")).await;
    move_on(&store).await;
    store.checkpoint().await.commit().await.unwrap();
    assert_eq!(rig.find(b"the only vote"), None);

    let store = rig.power_cycle(store).await;
    assert_eq!(store.lane(LANE).vote().unwrap(), "the only vote");
}

#[tokio::test]
async fn truncated_entries_stay_gone_and_were_never_fetchable() {
    for checkpointed in [false, true] {
        let mut rig = Rig::simulated(3);
        let store = rig.open().await;
        let lane = store.lane(LANE);
        lane.append(vec![entry(1, 0, "kept"), entry(1, 1, batch(0, 1, 0, b"never committed"))], || ());
        assert_eq!(read_one(&store, read_from(&lane, partition(0), 0)).await.unwrap().len, 0);
        if checkpointed {
            checkpoint(&store).await;
        }
        lane.truncate_from(LogIndex(1));
        store.sync().await;

        let store = rig.power_cycle(store).await;
        assert_eq!(all_entries(&store.lane(LANE)).await, [entry(1, 0, "kept")]);
        assert_eq!(store.lane(LANE).index().partitions(), []);
    }
}

#[tokio::test]
async fn unpurged_entry_keeps_its_segment_until_the_byte_budget_names_it() {
    let rig = Rig::simulated(4);
    let store = rig.open().await;
    let quiet = store.lane(LANE);
    quiet.append(vec![entry(1, 0, "for a slow follower")], || ());
    assert_eq!(quiet.last_before(SEGMENT_BYTES as u64), None);
    move_on(&store).await;
    quiet.append(vec![entry(1, 1, "recent")], || ());
    assert_eq!(quiet.last_before(SEGMENT_BYTES as u64), Some(LogIndex(0)));
    checkpoint(&store).await;
    assert_eq!(all_entries(&quiet).await[0].payload, "for a slow follower");

    quiet.purge(id(1, 0));
    checkpoint(&store).await;
    assert_eq!(rig.find(b"for a slow follower"), None);
}

#[tokio::test(start_paused = true)]
async fn stuck_lanes_tail_is_copied_forward_and_lets_its_segment_go() {
    let mut rig = Rig::simulated(4);
    let store = rig.open().await;
    let stuck = [entry(1, 0, "never committed"), entry(1, 1, "nor this")];
    store.lane(LANE).append(stuck.to_vec(), || ());
    move_on(&store).await;
    let first = rig.segments()[0].0.clone();
    store.reclaim(&eager()).await.unwrap();
    assert_eq!(rig.segments()[0].0, first, "a lane that is only slow had its tail copied");

    tokio::time::sleep(std::time::Duration::from_secs(100)).await;
    store.reclaim(&eager()).await.unwrap();
    assert_ne!(rig.segments()[0].0, first);
    assert_eq!(all_entries(&store.lane(LANE)).await, stuck);
    assert_eq!(all_entries(&rig.power_cycle(store).await.lane(LANE)).await, stuck);
}

#[tokio::test]
async fn discarded_lane_leaves_nothing_behind() {
    let mut rig = Rig::simulated(4);
    let store = rig.open().await;
    let lane = store.lane(LANE);
    lane.save_vote(Bytes::from("vote")).await;
    commit(&lane, &[(partition(0), batch(0, 1, 0, b"retired"))]);
    let mut checkpoint = store.checkpoint().await;
    checkpoint.capture(&lane, vec![(vec![1], Some(vec![1]))]);
    checkpoint.commit().await.unwrap();
    lane.discard().await.unwrap();
    assert_eq!(store.lanes(), []);

    let store = rig.power_cycle(store).await;
    assert_eq!(store.lanes(), []);
    tidy(&store, &eager()).await;
    let lane = store.lane(LANE);
    assert_eq!((lane.vote(), lane.last(), lane.rows().unwrap()), (None, None, Vec::new()));
    assert_eq!(rig.find(b"retired"), None);
}

#[tokio::test]
async fn torn_write_never_takes_an_acknowledged_frame_with_it() {
    for seed in 0..32 {
        println!("seed {seed}");
        let mut rig = Rig::simulated(seed);
        let store = rig.open().await;
        store.lane(LANE).append(vec![entry(1, 0, "acknowledged")], || ());
        store.sync().await;
        let writes = rig.sim().writes();
        rig.sim().stall_syncs(true);
        store.lane(LANE).append(vec![entry(1, 1, vec![7; 2000])], || ());
        until(|| rig.sim().writes() > writes).await;

        // The simulated disk panics if the recovered store writes to a block of the old one.
        let store = rig.power_cycle(store).await;
        store.lane(OTHER_LANE).save_vote(Bytes::from("after recovery")).await;
        assert_eq!(all_entries(&store.lane(LANE)).await[0], entry(1, 0, "acknowledged"));
        assert_ne!(rig.find(b"after recovery").unwrap().0, rig.find(b"acknowledged").unwrap().0);
    }
}

#[tokio::test]
async fn group_that_is_synced_behind_a_failed_one_is_not_reported() {
    let mut rig = Rig::simulated(5);
    rig.options.segment_bytes = 8 << 20;
    let store = rig.open().await;
    store.sync().await;
    let (reported, writes) = (Arc::new(AtomicUsize::new(0)), rig.sim().writes());
    let append = |index, len| {
        let reported = reported.clone();
        store
            .lane(LANE)
            .append(vec![entry(1, index, vec![1; len])], move || _ = reported.fetch_add(1, Ordering::SeqCst));
    };
    rig.sim().stall_syncs(true);
    rig.sim().fail_next_sync();
    append(0, 10);
    until(|| rig.sim().writes() == writes + 1).await;
    append(1, 512 << 10);
    until(|| rig.sim().writes() == writes + 2).await;
    rig.sim().stall_syncs(false);

    assert!(matches!(store.failed().await, Error::Io { action: "write", .. }));
    append(2, 10);
    assert!(store.checkpoint().await.commit().await.is_err());
    store.close().await;
    assert_eq!((reported.load(Ordering::SeqCst), store.progress()), (0, 0));
    assert_eq!(rig.sim().writes(), writes + 2, "a failed write was tried again");
}

#[tokio::test]
async fn damage_in_the_last_group_of_an_idle_log_is_not_taken_for_a_torn_tail() {
    let mut rig = Rig::simulated(6);
    let store = rig.open().await;
    store.lane(LANE).append(vec![entry(1, 0, "the last entry")], || ());
    store.sync().await;
    let writes = rig.sim().writes();
    until(|| rig.sim().writes() > writes).await;
    store.sync().await;
    rig.cut_power(store).await;

    let (path, at) = rig.find(b"the last entry").unwrap();
    rig.sim().flip_bit(&path, at);
    assert!(matches!(rig.try_open().await, Err(Error::Damaged { path: named, .. }) if named == path));
}

#[tokio::test]
async fn only_sealed_files_are_spliced_and_they_outlive_their_unlinking() {
    let mut rig = Rig::real(Backend::detect());
    rig.options.tail_cache_bytes = 0;
    let store = rig.open().await;
    let (lane, large) = (store.lane(LANE), batch(0, 1, 0, &[5; 100_000]));
    commit(&lane, &[(partition(0), large.clone())]);
    store.sync().await;
    let growing = read_one(&store, read_from(&lane, partition(0), 0)).await.unwrap();
    assert!(matches!(growing.chunks[..], [Chunk::Memory(_)]));

    move_on(&store).await;
    let sealed = read_one(&store, read_from(&lane, partition(0), 0)).await.unwrap();
    assert!(matches!(sealed.chunks[..], [Chunk::File(_)]));
    let first = rig.segments()[0].0.clone();
    checkpoint(&store).await;
    lane.purge(id(1, 0));
    checkpoint(&store).await;
    assert!(first.exists(), "a segment with an indexed batch is gone");
    lane.index().remove(partition(0));
    checkpoint(&store).await;
    move_on(&store).await;
    assert!(!first.exists());
    assert_eq!(bytes_of(&sealed), large);
}

#[tokio::test]
async fn damaged_batch_is_never_spliced() {
    let rig = Rig::real(Backend::detect());
    let store = rig.open().await;
    let lane = store.lane(LANE);
    commit(&lane, &[(partition(0), batch(0, 1, 0, &[5; 100_000]))]);
    move_on(&store).await;
    let path = rig.segments()[0].0.clone();
    std::fs::File::options().write(true).open(&path).unwrap().write_all_at(&[4], 10 * BLOCK as u64).unwrap();

    let read = read_one(&store, read_from(&lane, partition(0), 0)).await;
    assert!(matches!(read, Err(Error::Damaged { path: named, .. }) if named == path));
}

#[tokio::test]
async fn damaged_pull_is_refused_whole() {
    let rig = Rig::simulated(8);
    let store = rig.open().await;
    let mut pulled = [batch(0, 1, 0, b"good"), batch(1, 1, 0, b"bad")].concat();
    *pulled.last_mut().unwrap() ^= 1;
    assert!(matches!(store.lane(LANE).append_pulled(partition(0), pulled.into()), Err(Error::BadPull(_))));
    assert_eq!(store.lane(LANE).index().end(partition(0)), Offset(0));
}

#[tokio::test]
async fn pulled_batches_keep_their_segment_until_their_lane_is_captured() {
    let rig = Rig::simulated(9);
    let store = rig.open().await;
    let (lane, pulled) = (store.lane(LANE), batch(40, 2, 0, b"pulled"));
    lane.append_pulled(partition(0), pulled.clone()).unwrap();
    move_on(&store).await;
    store.checkpoint().await.commit().await.unwrap();
    assert_eq!(bytes_of(&read_one(&store, read_from(&lane, partition(0), 0)).await.unwrap()), pulled);
}
