//! Flipped bits, short files and missing ones: what is reported, repaired and salvaged.

use std::path::{Path, PathBuf};

use bytes::Bytes;
use loglane_io::{BLOCK, Backend};
use loglane_records::{Batch, LogIndex, Offset};
use loglane_store::{Cleaned, Error, Store};

use crate::support::*;

fn numbered(offset: i64) -> Bytes {
    batch(offset, 1, 0, format!("record {offset:03} ").repeat(200).as_bytes())
}

fn all(offsets: std::ops::Range<i64>) -> Vec<u8> {
    offsets.map(numbered).collect::<Vec<_>>().concat()
}

/// A store with batches 0 to 9 in its first segment, which is sealed, and their entries applied.
async fn ten_batches(rig: &Rig) -> Store {
    let store = rig.open().await;
    let lane = store.lane(LANE);
    (0..10).for_each(|offset| commit(&lane, &[(partition(0), numbered(offset))]));
    move_on(&store).await;
    let mut checkpoint = store.checkpoint().await;
    checkpoint.capture(&lane, vec![(vec![1], Some(vec![1]))]);
    checkpoint.cover(&lane, LogIndex(9));
    checkpoint.commit().await.unwrap();
    store
}

fn damaged_offsets(store: &Store) -> Vec<i64> {
    store.damage().into_iter().flat_map(|damage| damage.offsets.start.0..damage.offsets.end.0).collect()
}

#[tokio::test]
async fn scrub_names_the_exact_offsets_and_the_rest_is_served_and_moved_until_they_are_repaired() {
    let mut rig = Rig::simulated(0);
    let store = ten_batches(&rig).await;
    let lane = store.lane(LANE);
    rig.flip_bit_in(b"record 004");
    store.scrub(u64::MAX).await.unwrap();
    store.damage_found().await;
    assert_eq!(damaged_offsets(&store), [4]);

    lane.index().trim(partition(0), Offset(1));
    tidy(&store, &eager()).await;
    assert_eq!(damaged_offsets(&store), [4], "the damage has been moved or dropped");
    for (from, rest) in [(0, 1..4), (5, 5..10)] {
        assert!(
            bytes_of(&read_one(&store, read_from(&lane, partition(0), from)).await.unwrap()) == all(rest)
        );
    }

    let repair =
        async |batches| lane.repair(partition(0), Offset(4)..Offset(5), batches, Cleaned::default()).await;
    let mut rotten = numbered(4).to_vec();
    rotten[100] ^= 1;
    assert!(matches!(repair(rotten.into()).await, Err(Error::BadPull(_))));
    assert!(!repair(Bytes::new()).await.unwrap(), "a peer that merely lacks the batch had it dropped");
    assert!(!repair(numbered(5)).await.unwrap());
    assert!(repair(numbered(4)).await.unwrap());
    assert_eq!(store.damage(), []);
    let store = rig.power_cycle(store).await;
    assert!(read_all(&store, &store.lane(LANE), partition(0)).await.unwrap() == all(1..10));
}

#[tokio::test]
async fn old_segment_that_is_short_or_missing_costs_no_promise_and_is_repaired() {
    for kept_blocks in [None, Some(3)] {
        let rig = Rig::real(Backend::detect());
        ten_batches(&rig).await.close().await;
        let path = rig.segments()[0].0.clone();
        kept_blocks
            .map_or_else(|| rig.disk.remove(&path), |it| rig.disk.cut(&path, it * BLOCK as u64))
            .unwrap();

        let store = rig.open().await;
        let lane = store.lane(LANE);
        assert_eq!((lane.purged(), lane.last()), (Some(id(1, 9)), Some(id(1, 9))));
        store.scrub_suspects(u64::MAX).await.unwrap();
        let first = damaged_offsets(&store)[0];
        assert_eq!((first > 0, damaged_offsets(&store)), (kept_blocks.is_some(), (first..10).collect()));
        assert!(
            lane.repair(partition(0), Offset(0)..Offset(10), all(0..10).into(), Cleaned::default())
                .await
                .unwrap()
        );
        tidy(&store, &eager()).await;
        assert!(!path.exists() && read_all(&store, &lane, partition(0)).await.unwrap() == all(0..10));
    }
}

#[tokio::test]
async fn read_reports_damage_and_deleting_the_records_ends_it() {
    let rig = Rig::simulated(0);
    let store = ten_batches(&rig).await;
    let lane = store.lane(LANE);
    rig.flip_bit_in(b"record 002");
    rig.flip_bit_in(b"record 007");
    assert!(read_all(&store, &lane, partition(0)).await.is_err_and(|error| error.is_damage()));
    assert_eq!(damaged_offsets(&store), [2, 7]);
    assert!(!compaction(&lane, partition(0), 0).may_be_due());
    lane.index().trim(partition(0), Offset(3));
    assert_eq!(damaged_offsets(&store), [7]);
    lane.index().remove(partition(0));
    assert_eq!(store.damage(), []);
}

#[tokio::test]
async fn repair_never_brings_back_a_value_whose_tombstone_is_gone() {
    let rig = Rig::simulated(0);
    let store = rig.open().await;
    let lane = store.lane(LANE);
    let record = |offset, key: &str, value: Option<&str>| (offset, key.to_string(), value.map(String::from));
    let first = keyed(0, &[record(0, "gone", Some("old")), record(1, "kept", Some("about to rot"))]);
    let second = keyed(0, &[record(2, "gone", None), record(3, "last", Some("1"))]);
    commit(&lane, &[(partition(0), first.clone()), (partition(0), second)]);
    checkpoint(&store).await;
    for _ in 0..2 {
        store.compact(vec![compaction(&lane, partition(0), 3)], 0, 1 << 20, u64::MAX).await.unwrap();
    }
    tidy(&store, &eager()).await;
    rig.flip_bit_in(b"about to rot");
    store.scrub(u64::MAX).await.unwrap();

    let repair = async |batches, compacted| {
        let source = Cleaned { compacted: Offset(compacted), swept: Offset(0) };
        lane.repair(partition(0), Offset(0)..Offset(2), batches, source).await.unwrap()
    };
    assert!(!repair(first.clone(), 0).await);
    // A peer that has compacted further may have lost the other record to a later one too.
    assert!(repair(Batch::parse(&first).unwrap().emptied(), 9).await);
    assert_eq!(
        records_of(&read_all(&store, &lane, partition(0)).await.unwrap()),
        [record(3, "last", Some("1"))]
    );
}

#[tokio::test]
async fn one_repair_from_a_peer_that_has_compacted_further_does_not_stand_in_the_way_of_the_next() {
    let rig = Rig::simulated(0);
    let store = rig.open().await;
    let lane = store.lane(LANE);
    let values = ["first to rot", "second to rot", "sound"];
    let record = |at: usize| (at as i64, format!("key {at}"), Some(values[at].to_string()));
    (0..3).for_each(|at| commit(&lane, &[(partition(0), keyed(0, &[record(at)]))]));
    checkpoint(&store).await;
    store.compact(vec![compaction(&lane, partition(0), 0)], 0, 1 << 20, u64::MAX).await.unwrap();
    tidy(&store, &eager()).await;
    values[..2].iter().for_each(|value| rig.flip_bit_in(value.as_bytes()));
    store.scrub(u64::MAX).await.unwrap();
    assert_eq!(store.damage().len(), 2);

    // There, later records have replaced both.
    let source = Cleaned { compacted: Offset(9), swept: Offset(3) };
    for at in 0..2 {
        assert!(lane.repair(partition(0), Offset(at)..Offset(at + 1), Bytes::new(), source).await.unwrap());
    }
    assert_eq!(records_of(&read_all(&store, &lane, partition(0)).await.unwrap()), [record(2)]);
}

#[tokio::test]
async fn salvage_keeps_records_votes_and_every_entry_that_follows_a_sound_one() {
    // In an entry's payload, in its header, and in a segment's opening frame.
    for place in [Some(0), Some(20), None] {
        let mut rig = Rig::simulated(0);
        let store = ten_batches(&rig).await;
        let (lane, other) = (store.lane(LANE), store.lane(OTHER_LANE));
        other.append(vec![entry(1, 0, "before")], || ());
        move_on(&store).await;
        lane.append(vec![entry(1, 10, "about to rot"), entry(1, 11, "behind the hole")], || ());
        other.append(vec![entry(1, 1, "after"), entry(2, 2, "of the next leader")], || ());
        lane.save_vote(Bytes::from("vote")).await;
        store.close().await;
        let (path, at) = rig.find(b"about to rot").unwrap();
        rig.sim().flip_bit(&path, place.map_or(0, |back| at - back));

        let store = rig.salvage().await;
        let store = rig.power_cycle(store).await;
        let lane = store.lane(LANE);
        assert_eq!(lane.last(), Some(id(1, if place.is_some() { 9 } else { 11 })));
        assert_eq!((lane.vote().unwrap(), lane.rows().unwrap().len()), ("vote".into(), 1));
        assert_eq!(all_entries(&store.lane(OTHER_LANE)).await.len(), 3);
        assert!(read_all(&store, &lane, partition(0)).await.unwrap() == all(0..10));
    }
}

#[tokio::test]
async fn damage_to_an_unapplied_entry_before_the_checkpoint_is_a_lost_promise() {
    let rig = Rig::simulated(0);
    let store = ten_batches(&rig).await;
    store.lane(LANE).append(vec![entry(1, 10, "about to rot"), entry(1, 11, "next")], || ());
    store.checkpoint().await.commit().await.unwrap();
    store.close().await;
    rig.flip_bit_in(b"record 003");
    rig.open().await.close().await;

    rig.flip_bit_in(b"about to rot");
    assert_eq!(rig.salvage().await.lane(LANE).last(), Some(id(1, 9)));
}

#[tokio::test]
async fn salvage_goes_on_without_the_segment_of_the_checkpoint() {
    for is_missing in [false, true] {
        let rig = Rig::real(Backend::Plain);
        let store = ten_batches(&rig).await;
        commit(&store.lane(LANE), &[(partition(0), numbered(10))]);
        settle(&store).await;
        store.close().await;
        let (path, _) = rig.find(b"record 010").unwrap();
        if is_missing { rig.disk.remove(&path) } else { rig.disk.cut(&path, 0) }.unwrap();

        let store = rig.salvage().await;
        store.scrub_suspects(u64::MAX).await.unwrap();
        assert_eq!(damaged_offsets(&store), [10]);
        assert!(
            bytes_of(&read_one(&store, read_from(&store.lane(LANE), partition(0), 0)).await.unwrap())
                == all(0..10)
        );
    }
}

fn index_files(rig: &Rig) -> Vec<PathBuf> {
    let files = std::fs::read_dir(rig.dir.path().join("index")).unwrap().map(|file| file.unwrap().path());
    let mut files: Vec<_> = files.filter(|path| path.metadata().unwrap().len() > 0).collect();
    files.sort();
    files
}

#[tokio::test]
async fn no_harm_to_any_file_of_the_index_goes_unnoticed_and_nothing_is_deleted_for_it() {
    let harms: [fn(&Path, Vec<u8>); 3] = [
        |path, _| std::fs::remove_file(path).unwrap(),
        |path, bytes| std::fs::write(path, &bytes[..bytes.len() / 2]).unwrap(),
        |path, mut bytes| {
            let at = bytes.len() / 8;
            bytes[at] ^= 4;
            std::fs::write(path, bytes).unwrap();
        },
    ];
    let mut salvaged = 0;
    for (harm, kind) in
        harms.iter().flat_map(|harm| [".sst", ".log", "MANIFEST", "CURRENT"].map(|it| (harm, it)))
    {
        let rig = Rig::simulated(0);
        ten_batches(&rig).await.close().await;
        // The first checkpoint is now in a table, and the next ones in RocksDB's log.
        let store = rig.open().await;
        commit(&store.lane(LANE), &[(partition(0), numbered(10))]);
        settle(&store).await;
        store.close().await;
        let is_of_kind = |path: &PathBuf| path.file_name().unwrap().to_string_lossy().contains(kind);
        let path = index_files(&rig).into_iter().rfind(is_of_kind).unwrap();
        harm(&path, std::fs::read(&path).unwrap());

        if let Ok(store) = rig.try_open().await {
            let read = read_all(&store, &store.lane(LANE), partition(0)).await;
            store.close().await;
            if let Ok(bytes) = read {
                assert!(bytes == all(0..11), "{path:?}");
                continue;
            }
        }
        println!("salvaging after harm to {path:?}");
        let store = rig.salvage().await;
        assert_eq!((store.lanes(), store.progress()), (Vec::new(), 0));
        let aside = || rig.disk.list(&rig.dir.path().join("damaged")).unwrap().len();
        assert!(aside() >= 2);
        store.discard_set_aside().await.unwrap();
        assert_eq!(aside(), 0);
        store.close().await;
        rig.open().await.close().await;
        salvaged += 1;
    }
    assert!(salvaged >= 9, "only {salvaged} of the harms mattered");
}

/// RocksDB takes a short manifest for a torn write, forgets the tables that it named last, and goes on with its log.
#[tokio::test]
async fn index_that_has_lost_earlier_writes_but_not_its_last_is_damaged() {
    for restarts in 1..=3 {
        let rig = Rig::simulated(0);
        for key in 0..=restarts {
            // Opening moves the earlier rows into a table.
            let store = rig.open().await;
            let mut checkpoint = store.checkpoint().await;
            checkpoint.capture(&store.lane(LANE), vec![(vec![key], Some(vec![key]))]);
            checkpoint.commit().await.unwrap();
            store.close().await;
        }
        let manifest =
            index_files(&rig).into_iter().rfind(|path| path.to_string_lossy().contains("MANIFEST"));
        let manifest = std::fs::File::options().write(true).open(manifest.unwrap()).unwrap();
        manifest.set_len(manifest.metadata().unwrap().len() - 40).unwrap();
        for _ in 0..2 {
            match rig.try_open().await {
                Err(Error::DamagedIndex { reason, .. }) => assert_eq!(reason, "it has lost earlier writes"),
                Err(error) => panic!("{error}"),
                Ok(store) => panic!("it opens with the rows {:?}", store.lane(LANE).rows()),
            }
        }
    }
}

#[tokio::test]
async fn damage_among_a_machines_rows_is_found_when_the_store_opens() {
    let rig = Rig::simulated(0);
    let store = ten_batches(&rig).await;
    let mut checkpoint = store.checkpoint().await;
    // Enough for blocks that hold nothing else.
    checkpoint.capture(&store.lane(LANE), (0..100).map(|key| (vec![key], Some(vec![key; 1000]))).collect());
    checkpoint.commit().await.unwrap();
    store.close().await;
    // RocksDB moves its log into a table as it opens.
    rig.open().await.close().await;
    let table = index_files(&rig).into_iter().rfind(|path| path.extension().is_some_and(|it| it == "sst"));
    let (table, mut bytes) = table.map(|table| (table.clone(), std::fs::read(table).unwrap())).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 4;
    std::fs::write(table, bytes).unwrap();

    assert!(matches!(rig.try_open().await, Err(Error::DamagedIndex { .. })));
    assert_eq!(rig.salvage().await.lanes(), []);
}
