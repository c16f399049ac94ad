//! A disk that fills up, by the store's own records or by another program.

use std::time::Duration;

use bytes::Bytes;
use loglane_records::Offset;
use loglane_store::Options;
use tokio::time::{sleep, timeout};

use crate::support::*;

/// Longer than the store takes to notice a change in free space.
const NOTICE: Duration = Duration::from_secs(2);

fn small_disk() -> Rig {
    let mut rig = Rig::simulated(0);
    rig.options = Options { tail_cache_bytes: 64 << 10, ..Options::default() };
    rig.sim().set_total_bytes(16 << 20);
    rig
}

#[tokio::test(start_paused = true)]
async fn store_that_has_filled_its_disk_takes_votes_and_deletes_and_makes_room_by_rewriting() {
    let rig = small_disk();
    let store = rig.open().await;
    let (lane, mut end) = (store.lane(LANE), 0);
    while store.has_room() {
        commit(&lane, &[0, 1].map(|index| (partition(index), batch(end, 1, 0, &[1; 50_000]))));
        store.sync().await;
        end += 1;
    }
    assert!(end > 120 && store.takes_copies(), "it was full after {end} rounds");

    lane.save_vote(Bytes::from("vote")).await;
    // No segment is dead as a whole.
    lane.index().trim(partition(0), Offset(end));
    tidy(&store, &eager()).await;
    assert!(store.has_room() && store.usage().free_bytes > 7 << 20, "{:?}", store.usage());
    assert_eq!(
        read_all(&store, &lane, partition(1)).await.unwrap().len() as u64,
        lane.index().size(partition(1))
    );
}

#[tokio::test(start_paused = true)]
async fn disk_that_another_program_has_filled_takes_endless_small_writes_and_a_restart() {
    let mut rig = small_disk();
    let store = rig.open().await;
    rig.sim().set_free_bytes(0);
    sleep(NOTICE).await;
    assert!(!store.has_room() && !store.takes_copies());

    // Their padding comes to several times what the store had set aside.
    for offset in 0..600 {
        commit(&store.lane(LANE), &[(partition(0), batch(offset, 1, 0, b"a commit"))]);
        store.sync().await;
        if offset % 20 == 0 {
            tidy(&store, &eager()).await;
        }
    }
    checkpoint(&store).await;
    rig.sim().set_free_bytes(0);
    let store = rig.power_cycle(store).await;
    store.lane(LANE).save_vote(Bytes::from("vote")).await;
    assert_eq!(store.lane(LANE).index().end(partition(0)), Offset(600));

    rig.sim().set_free_bytes(8 << 20);
    sleep(NOTICE).await;
    assert!(store.has_room());
}

#[tokio::test(start_paused = true)]
async fn space_that_is_set_aside_outlasts_a_power_cut() {
    for seed in 0..8 {
        let mut rig = Rig::simulated(seed);
        let store = rig.open().await;
        rig.cut_power(store).await;
        let files = rig.disk.list(rig.dir.path()).unwrap();
        assert!(files.iter().any(|(name, len)| name == "reserve" && *len > 0), "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn append_that_finds_no_room_at_all_waits_for_it() {
    let mut rig = small_disk();
    let store = rig.open().await;
    rig.sim().set_free_bytes(0);
    let large = entry(1, 0, vec![1; 4 << 20]);
    store.lane(LANE).append(vec![large.clone()], || ());
    assert!(timeout(NOTICE, store.sync()).await.is_err() && at_once(store.failed()).is_none());

    rig.sim().set_free_bytes(8 << 20);
    store.sync().await;
    assert!(all_entries(&rig.power_cycle(store).await.lane(LANE)).await == [large]);
}
