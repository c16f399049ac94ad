//! Cuts a socket's bytes into frames, holding memory only for bytes that have come.

use std::cell::RefCell;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, Interest, ReadBuf};
use tokio::net::tcp::OwnedReadHalf;
use tokio::sync::SemaphorePermit;

use crate::api::Api;
use crate::budget::{ALLOWANCE_BYTES, Budget, Charge};
use crate::error::Fault;

const SIZE_BYTES: usize = 4;
/// The API key, its version and the correlation id.
const LEAST_FRAME_BYTES: usize = 8;

thread_local! {
    /// Reads land here first, so that a connection with nothing to read needs no buffer.
    static SCRATCH: RefCell<Box<[u8]>> = RefCell::new(vec![0; ALLOWANCE_BYTES].into());
}

/// A whole request, without its size.
pub(crate) struct Frame<'a> {
    pub api: &'static Api,
    pub bytes: Bytes,
    /// Accounts for a large frame until it starts.
    claim: Option<Claim<'a>>,
}

impl Frame<'_> {
    pub fn holds_wanted_memory(&self) -> bool {
        self.claim.as_ref().is_some_and(|claim| claim.charge.is_wanted())
    }
}

/// The reading side of a connection.
pub(crate) struct Inbox<'a> {
    socket: OwnedReadHalf,
    budget: &'a Budget,
    max_frame_bytes: usize,
    /// Bytes that are not part of a frame yet; at most the allowance.
    buffered: BytesMut,
    large: Option<Box<LargeFrame<'a>>>,
    received_bytes: u64,
}

impl<'a> Inbox<'a> {
    pub fn new(socket: OwnedReadHalf, budget: &'a Budget, max_frame_bytes: usize) -> Self {
        Self { socket, budget, max_frame_bytes, buffered: BytesMut::new(), large: None, received_bytes: 0 }
    }

    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Frame<'a>, Fault>> {
        loop {
            if let Some(large) = &mut self.large {
                self.received_bytes += ready!(large.poll_read(&mut self.socket, self.budget, cx))? as u64;
                if let Some(large) = self.large.take_if(|large| large.bytes.len() == large.size) {
                    let LargeFrame { api, bytes, claim, .. } = *large;
                    return Poll::Ready(Ok(Frame { api, bytes: bytes.into(), claim: Some(claim) }));
                }
                continue;
            }
            match self.announced()? {
                Some((api, size)) if self.buffered.len() >= SIZE_BYTES + size => {
                    return Poll::Ready(Ok(Frame { api, bytes: self.cut(size), claim: None }));
                }
                // A size alone claims no memory: the client must fill its allowance first.
                Some((api, size)) if self.buffered.len() == ALLOWANCE_BYTES => {
                    let mut start = std::mem::take(&mut self.buffered);
                    start.advance(SIZE_BYTES);
                    self.large = Some(Box::new(LargeFrame::new(api, size, &start, self.budget)));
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
        self.large.as_ref().is_some_and(|large| large.growth.is_some())
    }

    /// Whether memory that others need waits for this client's bytes.
    pub fn holds_wanted_memory(&self) -> bool {
        self.large.as_ref().is_some_and(|large| large.growth.is_none() && large.claim.charge.is_wanted())
    }

    /// Whether the client has closed its side, though unread bytes may lie before that.
    pub fn client_has_closed(&self) -> bool {
        let ready = self.socket.ready(Interest::READABLE).now_or_never();
        ready.is_some_and(|ready| ready.map_or(true, |ready| ready.is_read_closed()))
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

/// A frame beyond the allowance, read straight into a buffer of its own.
struct LargeFrame<'a> {
    api: &'static Api,
    size: usize,
    bytes: Vec<u8>,
    /// Its charge is the number of bytes that `bytes` may hold.
    claim: Claim<'a>,
    /// The wait for more memory, during which the socket is not read.
    growth: Option<BoxFuture<'a, Claim<'a>>>,
}

struct Claim<'a> {
    charge: Charge<'a>,
    overdraft: Option<SemaphorePermit<'a>>,
}

impl<'a> LargeFrame<'a> {
    fn new(api: &'static Api, size: usize, start: &[u8], budget: &'a Budget) -> Self {
        // While memory is plentiful a frame gets all of its own at once, which saves copying as it grows.
        let pool = &budget.arriving;
        let whole = (pool.free() >= size + pool.limit() / 2).then(|| pool.force(size));
        let mut bytes = Vec::with_capacity(if whole.is_some() { size } else { start.len() });
        bytes.extend_from_slice(start);
        let claim = Claim { charge: whole.unwrap_or_else(|| pool.force(0)), overdraft: None };
        Self { api, size, bytes, claim, growth: None }
    }

    fn poll_read(
        &mut self,
        socket: &mut OwnedReadHalf,
        budget: &'a Budget,
        cx: &mut Context<'_>,
    ) -> Poll<Result<usize, Fault>> {
        if self.claim.charge.bytes() <= self.bytes.len() {
            ready!(self.poll_grow(budget, cx));
        }
        let room = self.claim.charge.bytes() - self.bytes.len();
        let mut buffer = (&mut self.bytes).limit(room);
        match ready!(tokio_util::io::poll_read_buf(Pin::new(socket), cx, &mut buffer))? {
            0 => Poll::Ready(Err(Fault::Closed)),
            read => Poll::Ready(Ok(read)),
        }
    }

    /// Doubles the buffer, so that a client that stalls holds at most twice what it has sent.
    fn poll_grow(&mut self, budget: &'a Budget, cx: &mut Context<'_>) -> Poll<()> {
        let step = self.size.min(2 * self.bytes.len()) - self.claim.charge.bytes();
        if self.claim.overdraft.is_some() {
            self.claim.charge.absorb(budget.arriving.force(step));
        } else {
            let growth = self.growth.get_or_insert_with(|| Claim::wait(budget, step).boxed());
            let granted = ready!(growth.poll_unpin(cx));
            self.growth = None;
            self.claim.charge.absorb(granted.charge);
            self.claim.overdraft = granted.overdraft;
        }
        self.bytes.reserve_exact(self.claim.charge.bytes() - self.bytes.len());
        Poll::Ready(())
    }
}

impl<'a> Claim<'a> {
    async fn wait(budget: &'a Budget, bytes: usize) -> Self {
        tokio::select! {
            biased;
            charge = budget.arriving.take(bytes) => Self { charge, overdraft: None },
            Ok(permit) = budget.overdraft.acquire() => {
                Self { charge: budget.arriving.force(bytes), overdraft: Some(permit) }
            }
        }
    }
}
