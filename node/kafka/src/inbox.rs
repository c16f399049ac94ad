//! Cuts a socket's bytes into frames. An idle connection holds no buffer.

use std::cell::RefCell;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use loglane_turns::{ALLOWANCE_BYTES, Budget, Charge};
use tokio::io::{AsyncRead, ReadBuf};

use crate::api::Api;
use crate::error::Fault;
use crate::socket::{self, Reader};

const SIZE_BYTES: usize = 4;
/// The API key, its version and the correlation id.
pub(crate) const LEAST_FRAME_BYTES: usize = 8;

thread_local! {
    /// Reads land here first, so that a connection with nothing to read needs no buffer.
    static SCRATCH: RefCell<Box<[u8]>> = RefCell::new(vec![0; ALLOWANCE_BYTES].into());
}

/// A whole request, without its size.
pub(crate) struct Frame<'a> {
    pub api: &'static Api,
    pub bytes: Bytes,
    /// Accounts for a large frame until it starts.
    charge: Option<Charge<'a>>,
}

impl Frame<'_> {
    pub fn holds_wanted_memory(&self) -> bool {
        self.charge.as_ref().is_some_and(Charge::is_wanted)
    }
}

/// The reading side of a connection.
pub(crate) struct Inbox<'a> {
    socket: Reader,
    budget: &'a Budget,
    max_frame_bytes: usize,
    /// Bytes that are not part of a frame yet; at most the allowance.
    buffered: BytesMut,
    large: Option<Box<LargeFrame<'a>>>,
    received_bytes: u64,
}

impl<'a> Inbox<'a> {
    pub fn new(socket: Reader, buffered: BytesMut, budget: &'a Budget, max_frame_bytes: usize) -> Self {
        Self { socket, budget, max_frame_bytes, buffered, large: None, received_bytes: 0 }
    }

    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Frame<'a>, Fault>> {
        loop {
            if let Some(large) = &mut self.large {
                self.received_bytes += ready!(large.poll_read(&mut self.socket, cx))? as u64;
                if let Some(large) = self.large.take_if(|large| large.bytes.len() == large.size) {
                    let LargeFrame { api, bytes, charge, .. } = *large;
                    return Poll::Ready(Ok(Frame { api, bytes: bytes.into(), charge }));
                }
                continue;
            }
            match self.announced()? {
                Some((api, size)) if self.buffered.len() >= SIZE_BYTES + size => {
                    return Poll::Ready(Ok(Frame { api, bytes: self.cut(size), charge: None }));
                }
                // A size alone claims no memory: the client must fill its allowance first.
                Some((api, size)) if self.buffered.len() == ALLOWANCE_BYTES => {
                    let bytes = std::mem::take(&mut self.buffered)[SIZE_BYTES..].to_vec();
                    let wait = self.budget.arriving(size).take(size).boxed();
                    self.large = Some(Box::new(LargeFrame { api, size, bytes, wait, charge: None }));
                }
                _ => ready!(self.poll_fill(cx))?,
            }
        }
    }

    /// Reads and drops bytes until the client closes its side.
    pub fn poll_discard(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.abandon();
        loop {
            self.buffered.clear();
            if ready!(self.poll_fill(cx)).is_err() {
                return Poll::Ready(());
            }
        }
    }

    /// Gives up a frame that is on its way, with its memory.
    pub fn abandon(&mut self) {
        self.large = None;
    }

    pub fn received_bytes(&self) -> u64 {
        self.received_bytes
    }

    /// Whether a large frame is on its way.
    pub fn is_busy(&self) -> bool {
        self.large.is_some()
    }

    pub fn awaits_memory(&self) -> bool {
        self.large.as_ref().is_some_and(|large| large.charge.is_none())
    }

    /// Whether memory that others need waits for this client's bytes.
    pub fn holds_wanted_memory(&self) -> bool {
        self.large.as_ref().and_then(|large| large.charge.as_ref()).is_some_and(Charge::is_wanted)
    }

    pub fn client_has_closed(&self) -> bool {
        socket::client_has_closed(&self.socket)
    }

    /// The API and size of the next frame, once enough of it is here to tell.
    fn announced(&self) -> Result<Option<(&'static Api, usize)>, Fault> {
        let mut start = &self.buffered[..];
        let Ok(announced) = start.try_get_i32() else { return Ok(None) };
        let size = usize::try_from(announced)
            .ok()
            .filter(|size| (LEAST_FRAME_BYTES..=self.max_frame_bytes).contains(size))
            .ok_or(Fault::FrameSize(announced))?;
        let (Ok(key), Ok(version)) = (start.try_get_i16(), start.try_get_i16()) else { return Ok(None) };
        let api = Api::find(key, version)?;
        if size > api.limits.frame_bytes {
            return Err(Fault::FrameSize(announced));
        }
        Ok(Some((api, size)))
    }

    fn cut(&mut self, size: usize) -> Bytes {
        let mut frame = if self.buffered.len() == SIZE_BYTES + size {
            std::mem::take(&mut self.buffered).freeze()
        } else {
            self.buffered.split_to(SIZE_BYTES + size).freeze()
        };
        frame.advance(SIZE_BYTES);
        frame
    }

    /// Tokio takes a short read as proof that the socket is drained, so a small request costs one call.
    fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Fault>> {
        SCRATCH.with_borrow_mut(|scratch| {
            let mut read = ReadBuf::new(&mut scratch[self.buffered.len()..]);
            ready!(Pin::new(&mut self.socket).poll_read(cx, &mut read))?;
            if read.filled().is_empty() {
                return Poll::Ready(Err(Fault::Closed));
            }
            self.received_bytes += read.filled().len() as u64;
            self.buffered.extend_from_slice(read.filled());
            Poll::Ready(Ok(()))
        })
    }
}

/// A frame beyond the allowance, read straight into a buffer of its own. It gets all of its memory at
/// once: half-read frames that waited for more could fill the pool and wait for each other.
struct LargeFrame<'a> {
    api: &'static Api,
    size: usize,
    bytes: Vec<u8>,
    /// Gives `charge`. Until then the socket is not read.
    wait: BoxFuture<'a, Charge<'a>>,
    charge: Option<Charge<'a>>,
}

impl LargeFrame<'_> {
    fn poll_read(&mut self, socket: &mut Reader, cx: &mut Context<'_>) -> Poll<Result<usize, Fault>> {
        let missing = self.size - self.bytes.len();
        if self.charge.is_none() {
            self.charge = Some(ready!(self.wait.poll_unpin(cx)));
            self.bytes.reserve_exact(missing);
        }
        let mut buffer = (&mut self.bytes).limit(missing);
        match ready!(tokio_util::io::poll_read_buf(Pin::new(socket), cx, &mut buffer))? {
            0 => Poll::Ready(Err(Fault::Closed)),
            read => Poll::Ready(Ok(read)),
        }
    }
}
