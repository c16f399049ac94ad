use std::io::Write;

use loglane_telemetry::COUNTERS;
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpSocket};

use super::*;

/// Runs each story on the backend that this machine offers, and on the plain one.
macro_rules! on_both_backends {
    ($($story:ident),* $(,)?) => {
        mod detected {
            $(#[tokio::test] async fn $story() { super::$story(crate::Backend::detect()).await })*
        }
        mod plain {
            $(#[tokio::test] async fn $story() { super::$story(crate::Backend::Plain).await })*
        }
    };
}

on_both_backends! {
    any_mix_of_chunks_arrives_in_order,
    file_bytes_are_counted,
    clients_that_never_read_hold_nothing,
    range_beyond_its_file_is_an_error,
    closed_peer_is_an_error,
    abandoned_send_reaches_no_other_socket,
}

const FILE_BYTES: usize = 6 << 20;

struct Sample {
    file: Arc<File>,
    content: Bytes,
}

impl Sample {
    fn new() -> Self {
        let content: Vec<u8> = (0..FILE_BYTES as u32 / 4).flat_map(u32::to_be_bytes).collect();
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&content).unwrap();
        Self { file: Arc::new(file), content: content.into() }
    }

    fn range(&self, at: usize, len: usize) -> Chunk {
        Chunk::File(FileRange { file: self.file.clone(), at: at as u64, len })
    }
}

/// The sending half of a connection and its peer. Small buffers make most rounds end part-way.
async fn connection(buffer_bytes: u32) -> (OwnedWriteHalf, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_send_buffer_size(buffer_bytes).unwrap();
    socket.set_nodelay(true).unwrap();
    let stream = socket.connect(listener.local_addr().unwrap()).await.unwrap();
    (stream.into_split().1, listener.accept().await.unwrap().0)
}

async fn deliver(sender: &Sender, chunks: &[Chunk], buffer_bytes: u32) -> Vec<u8> {
    let (socket, mut peer) = connection(buffer_bytes).await;
    let mut received = Vec::new();
    let sending = async move { sender.send(&socket, chunks).await };
    tokio::try_join!(sending, peer.read_to_end(&mut received)).unwrap();
    received
}

async fn any_mix_of_chunks_arrives_in_order(backend: Backend) {
    let seed = fastrand::u64(..);
    println!("seed {seed}");
    let mut rng = fastrand::Rng::with_seed(seed);
    let (sender, sample) = (Sender::new(backend, 1), Sample::new());
    for _ in 0..24 {
        let (count, max_len) = rng.choice([(600, 3), (600, 9_000), (40, 100_000), (4, 3 << 20)]).unwrap();
        let (mut chunks, mut expected) = (Vec::new(), Vec::new());
        for _ in 0..rng.usize(..count) {
            let len = rng.usize(..max_len);
            let at = rng.usize(..FILE_BYTES - len);
            let bytes = sample.content.slice(at..at + len);
            expected.extend_from_slice(&bytes);
            let kinds = [Chunk::Memory(bytes.clone()), Chunk::Pages(bytes), sample.range(at, len)];
            chunks.extend(rng.choice(kinds));
        }
        let buffer_bytes = rng.choice([128 << 10, 4 << 20]).unwrap();
        assert!(deliver(&sender, &chunks, buffer_bytes).await == expected);
    }
}

async fn file_bytes_are_counted(backend: Backend) {
    let counter = match backend {
        Backend::Uring => &COUNTERS.spliced_bytes,
        Backend::Plain => &COUNTERS.sendfile_bytes,
    };
    let before = counter.get();
    let sample = Sample::new();
    sample.file.sync_all().unwrap();
    rustix::fs::fadvise(&sample.file, 0, None, rustix::fs::Advice::DontNeed).unwrap();
    assert!(
        deliver(&Sender::new(backend, 1), &[sample.range(0, FILE_BYTES)], 1 << 20).await == sample.content
    );
    assert!(counter.get() - before >= FILE_BYTES as u64);
}

async fn clients_that_never_read_hold_nothing(backend: Backend) {
    let (sender, sample) = (Sender::new(backend, 1), Sample::new());
    let mut stalled = Vec::new();
    for _ in 0..3 * MAX_ROUNDS {
        let (socket, peer) = connection(128 << 10).await;
        let (sender, chunks) = (sender.clone(), [sample.range(0, FILE_BYTES)]);
        let task = tokio::spawn(async move { sender.send(&socket, &chunks).await });
        peer.readable().await.unwrap();
        stalled.push((task, peer));
    }
    assert!(deliver(&sender, &[sample.range(0, FILE_BYTES)], 1 << 20).await == sample.content);
    drop(sender.rounds.acquire_many(MAX_ROUNDS as u32).await.unwrap());
    assert!(stalled.iter().all(|(task, _)| !task.is_finished()));

    let (task, mut peer) = stalled.swap_remove(0);
    let mut received = Vec::new();
    peer.read_to_end(&mut received).await.unwrap();
    task.await.unwrap().unwrap();
    assert!(received == sample.content);
}

async fn range_beyond_its_file_is_an_error(backend: Backend) {
    let (sender, sample) = (Sender::new(backend, 1), Sample::new());
    for at in [FILE_BYTES - 10, FILE_BYTES + 10] {
        let (socket, _peer) = connection(1 << 20).await;
        let chunks = [sample.range(0, 10), sample.range(at, 100), sample.range(0, 10)];
        assert_eq!(sender.send(&socket, &chunks).await.unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
    }
    // Nothing of the failed rounds is left in a pipe.
    assert_eq!(deliver(&sender, &[sample.range(400, 8)], 1 << 20).await, sample.content[400..408]);
}

async fn closed_peer_is_an_error(backend: Backend) {
    let (sender, sample) = (Sender::new(backend, 1), Sample::new());
    let content = || sample.content.clone();
    for chunk in [sample.range(0, FILE_BYTES), Chunk::Memory(content()), Chunk::Pages(content())] {
        let (socket, peer) = connection(128 << 10).await;
        drop(peer);
        let error = sender.send(&socket, &[chunk]).await.unwrap_err();
        assert!(
            matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset),
            "{error}"
        );
    }
}

async fn abandoned_send_reaches_no_other_socket(backend: Backend) {
    let (sender, sample) = (Sender::new(backend, 1), Sample::new());
    for _ in 0..50 {
        let (socket, _peer) = connection(4 << 20).await;
        let chunks = [sample.range(0, FILE_BYTES)];
        tokio::select! {
            biased;
            _ = sender.send(&socket, &chunks) => {}
            () = tokio::task::yield_now() => {}
        }
        drop(socket);
        // This connection takes over the descriptor's number while the round may still be running.
        assert_eq!(deliver(&sender, &[sample.range(40, 4)], 1 << 20).await, sample.content[40..44]);
    }
}
