//! The two halves of a client's socket, with or without TLS.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use loglane_guard::{Encrypted, Stream};
use loglane_io::{Chunk, Sender};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, Interest, ReadBuf};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio_util::either::Either;

/// How many chunks one write is offered.
const MAX_SLICES: usize = 64;
/// A long send lets other tasks run after encrypting this much.
const TURN_BYTES: usize = 512 << 10;

pub(crate) type Reader = Either<OwnedReadHalf, Half>;
pub(crate) type Writer = Either<OwnedWriteHalf, Half>;

/// Both halves belong to one task, so the lock is never contended.
#[derive(Clone)]
pub(crate) struct Half(Arc<Mutex<Encrypted>>);

pub(crate) fn split(stream: Stream) -> (Reader, Writer) {
    match stream {
        Either::Left(socket) => {
            let (reader, writer) = socket.into_split();
            (Either::Left(reader), Either::Left(writer))
        }
        Either::Right(stream) => {
            let half = Half(Arc::new(Mutex::new(stream)));
            (Either::Right(half.clone()), Either::Right(half))
        }
    }
}

/// Whether the client has closed its side, though unread bytes may lie before that.
pub(crate) fn client_has_closed(reader: &Reader) -> bool {
    let ready = match reader {
        Either::Left(socket) => socket.ready(Interest::READABLE).now_or_never(),
        Either::Right(half) => half.0.lock().get_ref().0.ready(Interest::READABLE).now_or_never(),
    };
    ready.is_some_and(|ready| ready.map_or(true, |ready| ready.is_read_closed()))
}

pub(crate) async fn send(sender: &Sender, writer: &mut Writer, chunks: &[Chunk]) -> io::Result<()> {
    match writer {
        Either::Left(socket) => sender.send(socket, chunks).await,
        Either::Right(half) => encrypt(half, chunks).await,
    }
}

/// Files cannot be spliced through TLS, so fetches on such a connection read them into memory.
async fn encrypt(half: &mut Half, chunks: &[Chunk]) -> io::Result<()> {
    let slices = chunks.iter().filter(|chunk| !chunk.is_empty()).map(|chunk| match chunk {
        Chunk::Memory(bytes) | Chunk::Pages(bytes) => Ok(IoSlice::new(bytes)),
        Chunk::File(_) => Err(io::Error::other("a file cannot be sent over TLS")),
    });
    let mut slices = slices.collect::<io::Result<Vec<_>>>()?;
    let (mut unsent, mut turn_bytes) = (&mut slices[..], 0);
    while !unsent.is_empty() {
        let sent = half.write_vectored(&unsent[..unsent.len().min(MAX_SLICES)]).await?;
        if sent == 0 {
            return Err(io::ErrorKind::WriteZero.into());
        }
        IoSlice::advance_slices(&mut unsent, sent);
        turn_bytes += sent;
        if turn_bytes >= TURN_BYTES {
            turn_bytes = 0;
            tokio::task::yield_now().await;
        }
    }
    half.flush().await
}

impl AsyncRead for Half {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0.lock()).poll_read(cx, buf)
    }
}

impl AsyncWrite for Half {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.0.lock()).poll_write_vectored(cx, slices)
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0.lock()).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0.lock()).poll_shutdown(cx)
    }
}
