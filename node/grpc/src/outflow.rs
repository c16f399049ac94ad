//! An answer's body, whose messages are charged to the node's memory until they have been sent.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hyper::body::{Body, Frame};
use loglane_turns::{ALLOWANCE_BYTES, Charge, Pool};
use tokio::sync::OwnedSemaphorePermit;
use tonic::Status;

/// What a connection has done since it opened.
#[derive(Default)]
pub(crate) struct Traffic {
    opened: AtomicU64,
    closed: AtomicU64,
    /// Large messages.
    queued: AtomicU64,
    sent: AtomicU64,
}

/// [`Traffic`] at one moment.
#[derive(Clone, Copy)]
pub(crate) struct Sample {
    opened: u64,
    closed: u64,
    queued: u64,
    sent: u64,
}

/// A call that is open.
pub(crate) struct Call {
    traffic: Arc<Traffic>,
    _place: OwnedSemaphorePermit,
}

impl Traffic {
    pub fn open(self: Arc<Self>, place: OwnedSemaphorePermit) -> Call {
        self.opened.fetch_add(1, Relaxed);
        Call { traffic: self, _place: place }
    }

    pub fn sample(&self) -> Sample {
        let [opened, closed, queued, sent] =
            [&self.opened, &self.closed, &self.queued, &self.sent].map(|count| count.load(Relaxed));
        Sample { opened, closed, queued, sent }
    }
}

impl Sample {
    pub fn is_idle_since(self, earlier: Self) -> bool {
        self.opened == earlier.closed
    }

    /// Whether messages were waiting then, and not as many have left since.
    pub fn is_stalled_since(self, earlier: Self) -> bool {
        self.sent < earlier.queued
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.traffic.closed.fetch_add(1, Relaxed);
    }
}

pub(crate) struct Outflow {
    body: tonic::body::Body,
    pool: &'static Pool,
    call: Call,
    is_frugal: bool,
    room: Option<BoxFuture<'static, Charge<'static>>>,
}

impl Outflow {
    /// Unless the call `is_frugal`, it makes no message while the pool is full.
    pub fn new(body: tonic::body::Body, pool: &'static Pool, call: Call, is_frugal: bool) -> Self {
        Self { body, pool, call, is_frugal, room: None }
    }

    fn charged(&self, bytes: Bytes) -> Bytes {
        if bytes.len() <= ALLOWANCE_BYTES {
            return bytes;
        }
        let traffic = self.call.traffic.clone();
        traffic.queued.fetch_add(1, Relaxed);
        Bytes::from_owner(Unsent { _charge: self.pool.force(bytes.len()), bytes, traffic })
    }
}

impl Body for Outflow {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let this = self.get_mut();
        if this.room.is_some() || !this.is_frugal && this.pool.is_full() {
            ready!(this.room.get_or_insert_with(|| this.pool.take(0).boxed()).poll_unpin(cx));
            this.room = None;
        }
        Pin::new(&mut this.body).poll_frame(cx).map_ok(|frame| frame.map_data(|bytes| this.charged(bytes)))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}

struct Unsent {
    bytes: Bytes,
    traffic: Arc<Traffic>,
    _charge: Charge<'static>,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        self.traffic.sent.fetch_add(1, Relaxed);
    }
}
