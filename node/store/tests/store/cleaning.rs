//! What retention, compaction and rewriting promise beyond what the models check.

use std::time::Duration;

use bytes::BytesMut;
use loglane_io::Backend;
use loglane_records::{
    Batch, BatchBuilder, Compression, LeaderEpoch, NO_TIMESTAMP, Offset, ProducerEpoch, ProducerId,
};
use loglane_store::{Compaction, Keep, LaneStore, Reclaim, Store};
use tokio::time::{Instant, sleep};

use crate::support::*;

const DELAY: Duration = Duration::from_secs(300);

fn patient() -> Reclaim {
    Reclaim { erase_delay: DELAY, ..eager() }
}

/// Commits one batch for each `key=value`, or `key` for a tombstone, with the offset as its time.
async fn write(store: &Store, records: &str) {
    let lane = store.lane(LANE);
    for record in records.split(' ') {
        let (key, value) =
            record.split_once('=').map_or((record, None), |(key, value)| (key, Some(value.into())));
        let offset = lane.index().end(partition(0)).0;
        commit(&lane, &[(partition(0), keyed(offset, &[(offset, key.into(), value)]))]);
    }
    checkpoint(store).await;
}

/// Compacts at time 1000, and returns the records that are left.
async fn compact(store: &Store, rules: Compaction) -> String {
    let lane = rules.lane.clone();
    let due = Vec::from_iter(Some(rules).filter(Compaction::may_be_due));
    assert!(!store.compact(due, 1000, 1 << 20, u64::MAX).await.unwrap());
    let show = |(_, key, value): Keyed| value.map_or(key.clone(), |value| format!("{key}={value}"));
    let records = records_of(&read_all(store, &lane, partition(0)).await.unwrap());
    records.into_iter().map(show).collect::<Vec<_>>().join(" ")
}

fn rules(lane: &LaneStore, clean: i64) -> Compaction {
    compaction(lane, partition(0), clean)
}

#[tokio::test]
async fn tombstone_goes_only_below_the_clean_offset_and_a_pass_after_its_values() {
    let mut rig = Rig::simulated(0);
    let store = rig.open().await;
    write(&store, "a=1 b=1 a c=1 b=2 c d=1").await;
    // As on a replica that was away while the leader compacted and the clean offset rose.
    let lane = store.lane(LANE);
    assert_eq!(compact(&store, rules(&lane, 3)).await, "a b=2 c d=1");
    assert_eq!(compact(&store, rules(&lane, 3)).await, "b=2 c d=1");
    assert!(!rules(&lane, 3).may_be_due());

    let lane = rig.power_cycle(store).await.lane(LANE);
    assert_eq!(lane.index().cleaned(partition(0)).swept, Offset(3));
    assert_eq!([999, 1000].map(|since| lane.tombstones_before(partition(0), since)), [Offset(0), Offset(6)]);
}

#[tokio::test]
async fn last_batch_stays_without_its_tombstone_until_another_follows() {
    let rig = Rig::simulated(0);
    let store = rig.open().await;
    let lane = store.lane(LANE);
    write(&store, "a=1 a").await;
    assert_eq!(compact(&store, rules(&lane, 0)).await, "a");
    assert_eq!(compact(&store, rules(&lane, 2)).await, "");
    assert_eq!(read_one(&store, read_from(&lane, partition(0), 0)).await.unwrap().next, Offset(2));

    write(&store, "b=1").await;
    assert_eq!(compact(&store, rules(&lane, 2)).await, "b=1");
    let first = read_all(&store, &lane, partition(0)).await.unwrap();
    assert_eq!(Batch::parse(&first).unwrap().base_offset(), Offset(2));
}

#[tokio::test]
async fn lags_and_the_dirty_ratio_say_when_and_how_far() {
    let rig = Rig::simulated(0);
    let store = rig.open().await;
    let any = || rules(&store.lane(LANE), 0);
    write(&store, "a=1 b=1 c=1 a=2 b=2").await;
    assert_eq!(compact(&store, Compaction { ripe_ms: -1, ..any() }).await, "a=1 b=1 c=1 a=2 b=2");
    assert_eq!(compact(&store, Compaction { cleanable_ms: 3, ..any() }).await, "b=1 c=1 a=2 b=2");

    let choosy = |overdue_ms| Compaction { min_dirty_ratio: 0.5, overdue_ms, ..any() };
    assert_eq!(compact(&store, choosy(None)).await, "b=1 c=1 a=2 b=2");
    assert_eq!(compact(&store, choosy(Some(3))).await, "b=1 c=1 a=2 b=2");
    assert_eq!(compact(&store, choosy(Some(4))).await, "c=1 a=2 b=2");
}

#[tokio::test]
async fn more_keys_than_fit_in_memory_take_more_passes_even_within_one_batch() {
    let rig = Rig::simulated(0);
    let store = rig.open().await;
    let lane = store.lane(LANE);
    let records: Vec<Keyed> =
        (0..200).map(|at| (at, format!("key {}", at % 100), Some(at.to_string()))).collect();
    commit(&lane, &[(partition(0), keyed(0, &records))]);
    checkpoint(&store).await;
    let mut passes = 1;
    while store.compact(vec![rules(&lane, 0)], 0, 2000, u64::MAX).await.unwrap() {
        passes += 1;
    }
    assert!(passes > 5, "{passes} passes");
    assert_eq!(records_of(&read_all(&store, &lane, partition(0)).await.unwrap()), records[100..]);
}

#[tokio::test]
async fn compacted_batch_keeps_its_producer_offsets_and_codec() {
    let rig = Rig::real(Backend::detect());
    let store = rig.open().await;
    let (lane, mut builder, mut bytes) = (store.lane(LANE), BatchBuilder::new(), BytesMut::new());
    builder.producer(ProducerId(7), ProducerEpoch(2), 40);
    for key in [b"a", b"b", b"a", b"c"] {
        builder.push(5, Some(key), Some(b"1"));
    }
    let valid = builder.finish().recompress(Compression::Zstd, usize::MAX).unwrap();
    valid.write_to(&mut bytes, Offset(0), LeaderEpoch(3));
    commit(&lane, &[(partition(0), bytes.freeze())]);
    write(&store, "c=2").await;
    assert_eq!(compact(&store, rules(&lane, 0)).await, "b=1 a=1 c=2");

    let bytes = read_all(&store, &lane, partition(0)).await.unwrap();
    let batch = Batch::parse(&bytes).unwrap();
    assert_eq!(
        (batch.producer_id(), batch.producer_epoch(), batch.base_sequence()),
        (ProducerId(7), ProducerEpoch(2), 40)
    );
    assert_eq!(
        (batch.base_offset(), batch.last_offset(), batch.compression()),
        (Offset(0), Offset(3), Compression::Zstd)
    );
}

#[tokio::test]
async fn batches_without_timestamps_age_from_when_retention_first_met_them() {
    let rig = Rig::simulated(0);
    let store = rig.open().await;
    let lane = store.lane(LANE);
    let overdue = async |now_ms| {
        let keep = Keep { since_ms: Some(now_ms - 100), bytes: None };
        lane.overdue(vec![(partition(0), keep)], now_ms).await.unwrap().pop().map(|(_, start)| start.0)
    };
    commit(&lane, &[(partition(0), batch(0, 1, NO_TIMESTAMP, b"first"))]);
    assert_eq!(overdue(1000).await, None);
    commit(&lane, &[(partition(0), batch(1, 1, NO_TIMESTAMP, b"second"))]);
    assert_eq!([overdue(1100).await, overdue(1101).await], [None, Some(1)]);
    lane.index().trim(partition(0), Offset(1));
    assert_eq!([overdue(1201).await, overdue(1202).await], [None, Some(2)]);
}

#[tokio::test(start_paused = true)]
async fn short_and_long_lived_records_that_share_segments_stay_within_half_again_their_size() {
    let rig = Rig::simulated(0);
    let store = rig.open().await;
    let (lane, mut produced) = (store.lane(LANE), 0);
    for second in 0..240 {
        let batches = [0, 1].map(|index| (partition(index), batch(second, 1, second, &[1; 30_000])));
        produced += 2 * batches[0].1.len() as u64;
        commit(&lane, &batches);
        lane.index().trim(partition(0), Offset(second - 10));
        lane.index().trim(partition(1), Offset(second - 80));
        settle(&store).await;
        store.reclaim(&patient()).await.unwrap();
        sleep(Duration::from_secs(1)).await;
        let usage = store.usage();
        assert!(second < 80 || 2 * usage.file_bytes < 3 * usage.live_bytes, "at {second}: {usage:?}");
        assert!(usage.files < 60, "at {second}: {usage:?}");
    }
    // Each long-lived record is moved once, and hardly anything else is.
    assert!(store.usage().rewritten_bytes < produced / 10 * 6, "{:?}", store.usage());
}

#[tokio::test(start_paused = true)]
async fn a_little_deleted_data_leaves_the_open_segment_of_a_quiet_store_after_the_delay() {
    let mut rig = Rig::simulated(0);
    rig.options.segment_bytes = 4 << 20;
    let store = rig.open().await;
    let (lane, kept) = (store.lane(LANE), batch(0, 1, 0, &[1; 100_000]));
    commit(&lane, &[(partition(0), batch(0, 1, 0, b"a secret")), (partition(1), kept.clone())]);
    lane.index().remove(partition(0));
    tidy(&store, &patient()).await;
    assert!(rig.find(b"a secret").is_some(), "so little was worth a rewrite");

    sleep(DELAY).await;
    tidy(&store, &patient()).await;
    assert_eq!(rig.find(b"a secret"), None);
    assert!(read_all(&store, &lane, partition(1)).await.unwrap() == kept);
}

#[tokio::test(start_paused = true)]
async fn packs_hold_one_class_sorted_by_partition_and_are_written_at_the_given_rate() {
    let mut rig = Rig::simulated(0);
    rig.options.segment_bytes = 1 << 20;
    let store = rig.open().await;
    let lane = store.lane(LANE);
    let of = |index: u32, offset| batch(offset, 1, 0, &[index as u8; 1000]);
    for offset in 0..50 {
        commit(&lane, &Vec::from_iter((0..5).map(|index| (partition(index), of(index, offset)))));
    }
    lane.index().remove(partition(4));
    let began = Instant::now();
    tidy(&store, &Reclaim { bytes_per_second: 10_000, ..eager() }).await;
    assert!(
        began.elapsed() > Duration::from_secs(40),
        "200 KB were read and written in {:?}",
        began.elapsed()
    );

    let class =
        |indexes: [u32; 2]| Vec::from_iter(indexes.iter().flat_map(|&it| (0..50).map(move |at| of(it, at))));
    let (even, odd) =
        (rig.find(&class([0, 2]).concat()).unwrap(), rig.find(&class([1, 3]).concat()).unwrap());
    assert_ne!(even.0, odd.0);
}

#[tokio::test]
async fn small_packs_are_joined() {
    let rig = Rig::simulated(0);
    let store = rig.open().await;
    let lane = store.lane(LANE);
    for index in 0..40 {
        let twice = [0, 1].map(|offset| (offset, "key".to_string(), Some(offset.to_string())));
        commit(&lane, &[(partition(index), keyed(0, &twice))]);
    }
    checkpoint(&store).await;
    for index in 0..40 {
        store.compact(vec![compaction(&lane, partition(index), 0)], 0, 1 << 20, u64::MAX).await.unwrap();
    }
    assert!(store.usage().files > 40);
    tidy(&store, &patient()).await;
    assert!(store.usage().files <= 4, "{:?}", store.usage());
    assert_eq!(records_of(&read_all(&store, &lane, partition(39)).await.unwrap()).len(), 1);
}
