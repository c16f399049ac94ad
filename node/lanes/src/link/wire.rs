//! Frames on one peer connection.
//!
//! A frame is the header's length, the body's length and the CRC-32C of both (each a big-endian `u32`),
//! then the header, then the body.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use crc_fast::{CrcAlgorithm, Digest};
use prost::Message as _;
use tokio::io::AsyncWrite;
use tokio::time::{Instant, Interval, MissedTickBehavior};

use super::message::Header;
use super::network::Connection;

const PREFIX_BYTES: usize = 12;
/// The most that a stranger can make this node buffer.
const HELLO_LIMIT_BYTES: usize = 64 << 10;
const READ_BYTES: usize = 64 << 10;
/// A longer frame's buffer grows as its bytes arrive.
const RESERVE_LIMIT_BYTES: usize = 64 << 20;
/// Shorter bodies are copied behind their header, which is cheaper than another element to send.
const COPY_BELOW_BYTES: usize = 1 << 10;
const PULSE: Duration = Duration::from_millis(250);
/// After this many pulses without a byte the peer counts as gone.
const SILENT_PULSES: u32 = 6;

pub(crate) struct Frame {
    pub header: Header,
    pub body: Bytes,
}

#[expect(clippy::large_enum_variant, reason = "nearly every event is a frame")]
pub(crate) enum Event {
    Frame(Frame),
    /// Nothing has been sent for a while: the peer expects a sign of life.
    Quiet,
}

pub(crate) struct Wire {
    connection: Box<dyn Connection>,
    inbox: BytesMut,
    limit_bytes: usize,
    outbox: VecDeque<Bytes>,
    /// Goes out after `outbox`.
    outbox_tail: BytesMut,
    pulse: Interval,
    silent_pulses: u32,
    spoke: bool,
}

impl Wire {
    pub fn new(connection: Box<dyn Connection>) -> Self {
        let mut pulse = tokio::time::interval_at(Instant::now() + PULSE, PULSE);
        // Time during which this process stood still is not the peer's silence.
        pulse.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self {
            connection,
            inbox: BytesMut::new(),
            limit_bytes: HELLO_LIMIT_BYTES,
            outbox: VecDeque::new(),
            outbox_tail: BytesMut::new(),
            pulse,
            silent_pulses: 0,
            spoke: false,
        }
    }

    /// The other end is a member of the cluster, and may send frames of any size.
    pub fn trust(&mut self) {
        self.limit_bytes = usize::MAX;
    }

    /// Queues a frame, which `next` or `flush` sends.
    pub fn queue(&mut self, header: &Header, body: Vec<Bytes>) {
        let length = |len: usize| u32::try_from(len).expect("a peer frame is shorter than 4 GiB");
        let (header_len, tail) = (header.encoded_len(), &mut self.outbox_tail);
        if tail.capacity() - tail.len() < PREFIX_BYTES + header_len {
            tail.reserve((PREFIX_BYTES + header_len).max(8 << 10));
        }
        tail.put_u32(length(header_len));
        tail.put_u32(length(body.iter().map(Bytes::len).sum()));
        tail.put_u32(0);
        let start = tail.len();
        header.encode_raw(tail);

        let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        digest.update(&tail[start..]);
        body.iter().for_each(|part| digest.update(part));
        tail[start - 4..start].copy_from_slice(&(digest.finalize() as u32).to_be_bytes());

        for part in body {
            if part.len() < COPY_BELOW_BYTES {
                self.outbox_tail.put_slice(&part);
            } else {
                self.seal_tail();
                self.outbox.push_back(part);
            }
        }
        self.spoke = true;
    }

    /// Sends what is queued while waiting for the next event. Safe to cancel.
    pub async fn next(&mut self) -> io::Result<Event> {
        poll_fn(|cx| {
            if let Poll::Ready(Err(error)) = self.poll_flush(cx) {
                return Poll::Ready(Err(error));
            }
            // A node that only listens is heard too, however busy the other direction is.
            while self.pulse.poll_tick(cx).is_ready() {
                self.silent_pulses += 1;
                if self.silent_pulses > SILENT_PULSES {
                    return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
                }
                if !std::mem::take(&mut self.spoke) && self.outbox.is_empty() {
                    return Poll::Ready(Ok(Event::Quiet));
                }
            }
            self.poll_frame(cx).map_ok(Event::Frame)
        })
        .await
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        poll_fn(|cx| self.poll_flush(cx)).await
    }

    fn seal_tail(&mut self) {
        if !self.outbox_tail.is_empty() {
            self.outbox.push_back(self.outbox_tail.split().freeze());
        }
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.seal_tail();
        while !self.outbox.is_empty() {
            let mut slices = [IoSlice::new(&[]); 32];
            let count = slices.iter_mut().zip(&self.outbox).map(|(s, part)| *s = IoSlice::new(part)).count();
            let mut sent = ready!(Pin::new(&mut self.connection).poll_write_vectored(cx, &slices[..count]))?;
            if sent == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            while let Some(part) = self.outbox.front_mut() {
                if sent < part.len() {
                    part.advance(sent);
                    break;
                }
                sent -= part.len();
                self.outbox.pop_front();
            }
        }
        // TLS may hold the last bytes back.
        Pin::new(&mut self.connection).poll_flush(cx)
    }

    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Frame>> {
        loop {
            let mut frame_len = PREFIX_BYTES;
            if let Some(mut prefix) = self.inbox.get(..PREFIX_BYTES) {
                let (header_len, body_len) = (prefix.get_u32() as usize, prefix.get_u32() as usize);
                let crc = prefix.get_u32();
                frame_len += header_len + body_len;
                if frame_len > self.limit_bytes {
                    return Poll::Ready(Err(garbled("the first frame is not a Loglane peer's")));
                }
                if self.inbox.len() >= frame_len {
                    let mut body = self.inbox.split_to(frame_len).freeze().split_off(PREFIX_BYTES);
                    if crc_fast::crc32_iscsi(&body) != crc {
                        return Poll::Ready(Err(garbled("a frame's checksum is wrong")));
                    }
                    let header = Header::decode(&body[..header_len]).map_err(garbled)?;
                    body.advance(header_len);
                    return Poll::Ready(Ok(Frame { header, body }));
                }
            }
            let missing = (frame_len - self.inbox.len()).min(RESERVE_LIMIT_BYTES);
            if self.inbox.capacity() - self.inbox.len() < missing.max(READ_BYTES / 16) {
                // Little room beyond a long frame: what is read of the next long one has to be moved.
                self.inbox.reserve((missing + READ_BYTES / 16).max(READ_BYTES));
            }
            if ready!(tokio_util::io::poll_read_buf(Pin::new(&mut self.connection), cx, &mut self.inbox))?
                == 0
            {
                return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
            }
            self.silent_pulses = 0;
        }
    }
}

pub(crate) fn garbled(cause: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.to_string())
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    async fn encoded(body: Vec<Bytes>) -> Vec<u8> {
        let (near, mut far) = duplex(1 << 20);
        let mut wire = Wire::new(Box::new(near));
        wire.queue(&Header { id: 7, ..Header::default() }, body);
        wire.flush().await.unwrap();
        drop(wire);
        let mut bytes = Vec::new();
        far.read_to_end(&mut bytes).await.unwrap();
        bytes
    }

    async fn decoded(bytes: Vec<u8>) -> io::Result<Frame> {
        let (near, mut far) = duplex(5);
        tokio::spawn(async move { far.write_all(&bytes).await });
        let mut wire = Wire::new(Box::new(near));
        loop {
            if let Event::Frame(frame) = wire.next().await? {
                return Ok(frame);
            }
        }
    }

    #[tokio::test]
    async fn a_frame_arrives_whole_however_it_is_cut() {
        let parts = vec![Bytes::from(vec![1; 3]), Bytes::from(vec![2; 5000]), Bytes::from(vec![3; 9])];
        let frame = decoded(encoded(parts.clone()).await).await.unwrap();
        assert_eq!((frame.header.id, frame.body.to_vec()), (7, parts.concat()));
    }

    #[tokio::test]
    async fn any_flipped_bit_ends_the_connection() {
        let bytes = encoded(vec![Bytes::from_static(b"payload")]).await;
        for bit in 0..bytes.len() * 8 {
            let mut damaged = bytes.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(decoded(damaged).await.is_err(), "bit {bit}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_peer_times_out() {
        let (near, _far) = duplex(1 << 10);
        let mut wire = Wire::new(Box::new(near));
        let error = loop {
            if let Err(error) = wire.next().await {
                break error;
            }
        };
        assert_eq!(error.kind(), io::ErrorKind::TimedOut);
    }
}
