//! The ring, slabs, and what the simulated disk does to unsynced data.

#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use io_uring::{opcode, types};
use loglane_io::{BLOCK, Backend, Disk, Pool, RealDisk, Ring, SimDisk, Stage};
use loglane_telemetry::COUNTERS;

fn blocks(count: usize, byte: u8) -> Bytes {
    let mut slab = Pool::new(BLOCK, 0).take(count * BLOCK);
    slab.push(&vec![byte; count * BLOCK]);
    slab.share(0..count * BLOCK)
}

#[tokio::test]
async fn ring_keeps_a_dropped_futures_buffer_until_the_kernel_is_done() {
    if Backend::detect() == Backend::Plain {
        return;
    }
    let ring = Ring::new().unwrap();
    let (reader, mut writer) = std::io::pipe().unwrap();
    let (mut buffer, alive) = (vec![0; 8], Arc::new(()));
    let entry = opcode::Read::new(types::Fd(reader.as_raw_fd()), buffer.as_mut_ptr(), 8).build();
    // SAFETY: the ring keeps the pipe and the buffer.
    drop(unsafe { ring.submit(&[entry], (reader, buffer, alive.clone())) });
    drop(ring);
    tokio::task::yield_now().await;
    assert_eq!(Arc::strong_count(&alive), 2);

    writer.write_all(b"late").unwrap();
    while Arc::strong_count(&alive) > 1 {
        tokio::task::yield_now().await;
    }
}

#[tokio::test]
async fn each_backend_writes_pieces_in_order_and_is_counted() {
    for backend in [Backend::detect(), Backend::Plain] {
        let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let (disk, path) = (RealDisk::new(backend), dir.path().join("file"));
        let counter = if backend == Backend::Uring { &COUNTERS.uring_writes } else { &COUNTERS.plain_writes };
        let before = counter.get();
        let file = disk.create(&path).unwrap();
        disk.allocate(&path, 2 * BLOCK as u64).unwrap();
        file.write(BLOCK as u64, vec![blocks(1, 1), blocks(32, 2)]).await.unwrap();
        assert_eq!(counter.get(), before + 1);

        let expected = [blocks(1, 0), blocks(1, 1), blocks(32, 2)].concat();
        for stage in [Stage::Growing, Stage::Sealed] {
            let file = disk.open(&path, stage).unwrap();
            assert!(file.read(5, expected.len() - 9).unwrap() == expected[5..expected.len() - 4]);
            assert!(file.view(5, expected.len() - 9).unwrap() == expected[5..expected.len() - 4]);
            assert!(file.view(0, expected.len() + BLOCK).is_err());
        }
    }
}

#[test]
fn slab_is_not_reused_while_a_slice_of_it_lives() {
    let pool = Pool::new(BLOCK, 1);
    let mut slab = pool.take(0);
    slab.push(b"first");
    let slice = slab.share(0..5);
    drop(slab);
    let mut other = pool.take(0);
    other.push(b"other");
    assert_eq!((&slice[..], pool.bytes_in_use()), (&b"first"[..], 2 * BLOCK));

    let address = slice.as_ptr();
    drop(slice);
    assert_eq!((pool.bytes_in_use(), pool.take(0).filled().as_ptr()), (BLOCK, address));
}

#[tokio::test]
async fn power_cut_keeps_loses_or_tears_only_what_is_unsynced() {
    let (synced, unsynced) = (Path::new("/dir/synced"), Path::new("/dir/unsynced"));
    let (mut fates, mut listed) = (BTreeSet::new(), BTreeSet::new());
    for seed in 0..64 {
        let disk = SimDisk::new(seed);
        let file = disk.create(synced).unwrap();
        disk.sync_dir(Path::new("/dir")).unwrap();
        disk.create(unsynced).unwrap();
        file.clone().write(0, vec![blocks(1, 1)]).await.unwrap();
        disk.stall_syncs(true);
        let cut_short = file.write(BLOCK as u64, vec![blocks(1, 1)]);
        let disk = disk.restart();
        assert!(cut_short.await.is_err());

        let bytes = disk.open(synced, Stage::Sealed).unwrap().read(0, 2 * BLOCK).unwrap();
        assert!(bytes[..BLOCK] == blocks(1, 1), "seed {seed}");
        fates.insert((bytes[BLOCK..].contains(&0), bytes[BLOCK..].contains(&1)));
        listed.insert(disk.open(unsynced, Stage::Sealed).is_ok());
    }
    assert_eq!((fates.len(), listed.len()), (3, 2));
}
