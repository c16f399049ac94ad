//! How much disk the store takes beyond its batches, and what moving them may cost.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use loglane_store::{Options, Reclaim};

use crate::support::*;

#[tokio::test]
async fn store_that_holds_little_sets_little_aside() {
    let mut rig = Rig::simulated(0);
    rig.options = Options::default();
    let store = rig.open().await;
    let lane = store.lane(LANE);
    for offset in 0..20 {
        commit(&lane, &[(partition(0), batch(offset, 1, 0, &vec![1; 1_000_000]))]);
        store.sync().await;
    }
    let lengths = Vec::from_iter(rig.segments().into_iter().map(|(_, len)| len));
    assert!(lengths.len() == 2 && lengths.iter().all(|&len| len <= 16 << 20), "{lengths:?}");
}

#[tokio::test]
async fn partition_whose_class_changes_during_a_rewrite_stays_whole() {
    let rig = Rig::simulated(0);
    let store = rig.open().await;
    let lane = store.lane(LANE);
    let of = |index: u32, offset| batch(offset, 1, 0, &[index as u8; 5000]);
    for offset in 0..60 {
        commit(&lane, &[0, 1, 2].map(|index| (partition(index), of(index, offset))));
        checkpoint(&store).await;
    }
    lane.index().remove(partition(2));
    let calls = AtomicU8::new(0);
    let fickle = move |_| calls.fetch_add(1, Ordering::Relaxed) % 3;
    tidy(&store, &Reclaim { class: Arc::new(fickle), ..eager() }).await;

    assert_eq!(rig.find(&[2; 5000]), None);
    for index in [0, 1] {
        let written = Vec::from_iter((0..60).map(|offset| of(index, offset))).concat();
        assert!(read_all(&store, &lane, partition(index)).await.unwrap() == written);
    }
}

#[tokio::test]
async fn compaction_leaves_the_last_of_the_reserve_alone() {
    let rig = Rig::simulated(0);
    let store = rig.open().await;
    let lane = store.lane(LANE);
    let twice = [0, 1].map(|offset| (offset, "key".to_string(), Some(offset.to_string())));
    commit(&lane, &[(partition(0), keyed(0, &twice))]);
    checkpoint(&store).await;
    for (free_bytes, records) in [(rig.options.reserve_bytes / 4, 2), (64 << 20, 1)] {
        rig.sim().set_free_bytes(free_bytes);
        store.compact(vec![compaction(&lane, partition(0), 0)], 0, 1 << 20, u64::MAX).await.unwrap();
        assert_eq!(records_of(&read_all(&store, &lane, partition(0)).await.unwrap()).len(), records);
    }
}
