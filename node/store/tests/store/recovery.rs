//! The rows of the recovery table in `docs/storage.md` that the model does not reach.

use std::os::unix::fs::FileExt;

use bytes::Bytes;
use loglane_io::{BLOCK, Backend, Stage};
use loglane_store::{Error, MAX_PAYLOAD_BYTES};

use crate::support::*;

/// A closed store with one entry in each of three segments.
async fn three_segments() -> Rig {
    let rig = Rig::simulated(0);
    for (index, payload) in (0..).zip(["first", "second", "third"]) {
        let store = rig.open().await;
        store.lane(LANE).append(vec![entry(1, index, payload)], || ());
        store.close().await;
    }
    rig
}

#[tokio::test]
async fn damage_to_any_byte_of_a_durable_frame_is_reported_and_nothing_is_changed() {
    let mut rig = three_segments().await;
    let (files, sound) = (rig.segments(), rig.sim().restart());
    for payload in [&b"first"[..], b"second", b"third"] {
        rig.replace(sound.restart());
        let (path, start) = rig.find(payload).unwrap();
        // The segment's opening frame, the entry's header and its payload.
        for at in (0..42).chain(start - 42..start + payload.len() as u64) {
            rig.replace(sound.restart());
            rig.sim().flip_bit(&path, at);
            let frame = if at < 42 { 0 } else { start - 42 };
            match rig.try_open().await {
                Err(Error::Damaged { path: named, at }) => assert_eq!((named, at), (path.clone(), frame)),
                other => panic!("byte {at} of {path:?}: {:?}", other.err()),
            }
            assert_eq!(rig.segments(), files);
        }
    }
}

#[tokio::test]
async fn damage_on_a_real_disk_is_told_from_a_torn_tail_by_a_frame_far_behind_it() {
    let mut rig = Rig::real(Backend::detect());
    rig.options.segment_bytes = 16 << 20;
    let store = rig.open().await;
    store.lane(LANE).append(vec![entry(1, 0, vec![1; 3 << 20])], || ());
    store.close().await;
    let path = rig.segments()[0].0.clone();
    std::fs::File::options().write(true).open(&path).unwrap().write_all_at(&[0], 2 * BLOCK as u64).unwrap();
    assert!(matches!(rig.try_open().await, Err(Error::Damaged { path: named, .. }) if named == path));
}

#[tokio::test]
async fn missing_segment_is_reported() {
    for checkpointed in [false, true] {
        let rig = three_segments().await;
        if checkpointed {
            let store = rig.open().await;
            checkpoint(&store).await;
            store.close().await;
        }
        rig.disk.remove(&rig.segments()[1].0).unwrap();
        let error = rig.try_open().await.err().unwrap();
        assert!(error.is_damage() && error.to_string().contains("file 2 is missing"), "{error}");
    }
}

#[tokio::test]
async fn newer_format_is_refused_untouched() {
    let rig = three_segments().await;
    rig.disk.create(&rig.dir.path().join("log/0000000004-0badcafe.log2")).unwrap();
    let files = rig.segments();
    assert!(matches!(rig.try_open().await, Err(Error::NewerFormat { found: 2, .. })));
    assert_eq!(rig.segments(), files);
    assert_eq!(std::fs::read_dir(rig.dir.path()).unwrap().count(), 0);
}

#[tokio::test]
async fn record_that_holds_another_logs_frames_cannot_make_a_torn_tail_look_like_damage() {
    let donor = Rig::simulated(0);
    let store = donor.open().await;
    for index in 0..8 {
        store.lane(LANE).append(vec![entry(1, index, "donor")], || ());
        store.sync().await;
    }
    let frames = donor.disk.open(&donor.segments()[0].0, Stage::Growing).unwrap().read(0, 8 * BLOCK).unwrap();

    // The donor's frames land on the very positions that they were made for.
    let mut rig = Rig::simulated(0);
    let store = rig.open().await;
    store.sync().await;
    rig.sim().stall_syncs(true);
    store.lane(LANE).append(vec![entry(1, 0, frames.slice(BLOCK + 42..))], || ());
    until(|| rig.sim().writes() == 2).await;
    rig.replace(rig.sim().restart_process());
    store.close().await;
    rig.sim().flip_bit(&rig.segments()[0].0, BLOCK as u64);
    assert_eq!(rig.open().await.lane(LANE).last(), None);
}

#[tokio::test]
async fn purge_beyond_the_last_entry_survives_with_or_without_a_checkpoint() {
    for checkpointed in [false, true] {
        let mut rig = Rig::simulated(0);
        let store = rig.open().await;
        store.lane(LANE).append(vec![entry(1, 0, "old")], || ());
        checkpoint(&store).await;
        store.lane(LANE).purge(id(4, 1000));
        assert_eq!(store.lane(LANE).last(), Some(id(4, 1000)));
        store.lane(LANE).append(vec![entry(4, 1001, "new")], || ());
        if checkpointed {
            checkpoint(&store).await
        } else {
            store.sync().await
        }

        let lane = rig.power_cycle(store).await.lane(LANE);
        assert_eq!(
            (lane.purged(), all_entries(&lane).await),
            (Some(id(4, 1000)), vec![entry(4, 1001, "new")])
        );
    }
}

#[tokio::test]
async fn largest_entry_is_one_piece_of_the_log() {
    let rig = Rig::real(Backend::detect());
    let store = rig.open().await;
    let largest = entry(1, 0, Bytes::from(b"0123456789abcdef".repeat(MAX_PAYLOAD_BYTES / 16)));
    store.lane(LANE).append(vec![largest.clone(), entry(1, 1, "next")], || ());
    store.close().await;
    assert!(all_entries(&rig.open().await.lane(LANE)).await == [largest, entry(1, 1, "next")]);
}

#[tokio::test]
async fn appends_during_a_sync_share_the_next_one() {
    let rig = Rig::simulated(0);
    let store = rig.open().await;
    rig.sim().stall_syncs(true);
    until(|| rig.sim().writes() == 1).await;
    for index in 0..100 {
        store.lane([LANE, OTHER_LANE][index as usize % 2]).append(vec![entry(1, index / 2, "small")], || ());
        tokio::task::yield_now().await;
    }
    assert_eq!(store.progress(), 0);
    rig.sim().stall_syncs(false);
    store.sync().await;
    assert_eq!((store.progress(), rig.sim().writes()), (100, 2));
}

#[tokio::test]
async fn zeros_written_ahead_of_small_groups_never_land_on_frames() {
    for mut rig in [Rig::simulated(0), Rig::real(Backend::detect()), Rig::real(Backend::Plain)] {
        rig.options.segment_bytes = 1 << 20;
        let store = rig.open().await;
        let len = |index| if index % 37 == 36 { 150_000 } else { 100 };
        let entries: Vec<_> = (0..200).map(|index| entry(1, index, vec![1; len(index)])).collect();
        for entry in &entries {
            store.lane(LANE).append(vec![entry.clone()], || ());
            store.sync().await;
        }
        store.close().await;
        assert!(rig.sim.as_ref().is_none_or(|sim| sim.writes() > 203), "no zeros were written");
        assert!(all_entries(&rig.open().await.lane(LANE)).await == entries);
    }
}
