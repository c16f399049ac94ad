//! What compaction does with transactions.

use std::ops::ControlFlow;

use bytes::BytesMut;
use loglane_records::{
    Aborted, BatchBuilder, LeaderEpoch, Marker, Offset, Outcome, ProducerEpoch, ProducerId, batches,
};
use loglane_store::{Compaction, Store};

use crate::support::*;

const PRODUCER: ProducerId = ProducerId(7);

/// Commits a batch for each word: `commit`, `abort`, or a transactional record whose key is its first letter.
async fn write(store: &Store, words: &str) {
    let (lane, epoch) = (store.lane(LANE), ProducerEpoch(0));
    let marker = |outcome| Marker { producer: PRODUCER, epoch, outcome, coordinator_epoch: LeaderEpoch(1) };
    for word in words.split(' ') {
        let batch = match word {
            "commit" => marker(Outcome::Commit).to_batch(0),
            "abort" => marker(Outcome::Abort).to_batch(0),
            _ => {
                let (mut builder, word) = (BatchBuilder::new(), word.as_bytes());
                builder.transactional(PRODUCER, epoch, 0).push(0, Some(&word[..1]), Some(word));
                builder.finish()
            }
        };
        let (mut bytes, offset) = (BytesMut::new(), lane.index().end(partition(0)));
        batch.write_to(&mut bytes, offset, LeaderEpoch(3));
        commit(&lane, &[(partition(0), bytes.freeze())]);
    }
    checkpoint(store).await;
}

/// Returns what is left, with `-` for an empty batch. `aborted` has first offsets and markers.
async fn compact(store: &Store, clean: i64, stable: i64, aborted: &[(i64, i64)]) -> String {
    let lane = store.lane(LANE);
    let abort =
        |&(first, marker): &_| Aborted { producer: PRODUCER, first: Offset(first), marker: Offset(marker) };
    let (stable, aborted) = (Offset(stable), aborted.iter().map(abort).collect());
    let rules = Compaction { stable, aborted, ..compaction(&lane, partition(0), clean) };
    let due = Vec::from_iter(Some(rules).filter(Compaction::may_be_due));
    store.compact(due, 1000, 1 << 20, u64::MAX).await.unwrap();
    let stored = read_all(store, &lane, partition(0)).await.unwrap();
    let words = batches(&stored).map(Result::unwrap).map(|batch| match batch.marker() {
        Some(marker) => format!("{:?}", marker.outcome).to_lowercase(),
        None => {
            let value =
                batch.for_each_record(|it| ControlFlow::Break(it.value.unwrap().escape_ascii().to_string()));
            value.unwrap().unwrap_or("-".into())
        }
    });
    words.collect::<Vec<_>>().join(" ")
}

#[tokio::test]
async fn only_committed_records_replace_others() {
    let rig = Rig::simulated(0);
    let store = rig.open().await;
    write(&store, "a1 b1 c1 commit a2 abort b2 commit c2").await;
    assert_eq!(compact(&store, 0, 8, &[(4, 5)]).await, "a1 c1 abort b2 commit c2");
    write(&store, "commit").await;
    assert_eq!(compact(&store, 0, 10, &[(4, 5)]).await, "a1 abort b2 c2 commit");
}

#[tokio::test]
async fn abort_marker_outlasts_its_abort_and_then_goes_as_a_tombstone_does() {
    let rig = Rig::simulated(0);
    let store = rig.open().await;
    let lane = store.lane(LANE);
    write(&store, "a1 abort b1 commit").await;
    assert_eq!(compact(&store, 0, 4, &[(0, 1)]).await, "abort b1 commit");
    write(&store, "b2 commit").await;
    assert_eq!(compact(&store, 4, 6, &[(0, 1)]).await, "abort b2 commit", "readers are told of it");
    assert_eq!(lane.tombstones_before(partition(0), 1000), Offset(0));

    write(&store, "b3 commit").await;
    assert_eq!(compact(&store, 0, 8, &[]).await, "abort b3 commit");
    assert_eq!(lane.tombstones_before(partition(0), 1000), Offset(2));
    assert_eq!(compact(&store, 2, 8, &[]).await, "b3 commit");
}

#[tokio::test]
async fn batch_before_an_open_transaction_stays_so_that_readers_get_there() {
    let rig = Rig::simulated(0);
    let store = rig.open().await;
    write(&store, "a1 a2 b1 abort").await;
    assert_eq!(compact(&store, 0, 2, &[(0, 3)]).await, "- b1 abort");
}
