//! A request's body, which lets a large message in only when there is memory for it, and a producer's only within
//! its quota.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hyper::body::{Body, Frame};
use loglane_proto::v1::{Error, ErrorReason};
use loglane_state::access::Flow;
use loglane_turns::{ALLOWANCE_BYTES, Budget, Charge};
use parking_lot::Mutex;
use tokio::time::{Sleep, sleep};
use tonic::Status;
use tonic::codegen::StdError;

use crate::quota::Account;

/// A flag and a length precede each message.
const PREFIX_BYTES: usize = 5;
/// A client that sends less than this in a `STALL` loses memory that others wait for.
const LEAST_PROGRESS_BYTES: usize = 128 << 10;
const STALL: Duration = Duration::from_secs(2);

/// The memory of a call's latest message. A unary call keeps it until it is answered. A stream keeps it until
/// the message is whole, unless its handler holds on to this.
#[derive(Clone, Default)]
pub(crate) struct Arrival(Arc<Mutex<Option<Charge<'static>>>>);

impl Arrival {
    /// For a handler that has charged the message elsewhere.
    pub fn release(&self) {
        self.0.lock().take();
    }
}

/// A request's body, from whichever port.
pub(crate) trait Source: Body<Data = Bytes, Error: Into<StdError>> + Unpin + Send + 'static {}

impl<B: Body<Data = Bytes, Error: Into<StdError>> + Unpin + Send + 'static> Source for B {}

pub(crate) struct Intake<B> {
    body: B,
    budget: &'static Budget,
    max_message_bytes: usize,
    arrival: Arrival,
    /// What has been received and not passed on. Each piece that is passed on lies within one message.
    rest: Bytes,
    prefix: Vec<u8>,
    /// How much of the current message is still to be passed on.
    missing: usize,
    /// Of a call that brings records.
    account: Option<Account>,
    /// The wait for its quota, which comes before that for memory so that it holds none.
    throttle: Option<BoxFuture<'static, ()>>,
    admission: Option<BoxFuture<'static, Charge<'static>>>,
    /// When to look at the client's progress, and what was missing at the last look.
    stall: Option<(Pin<Box<Sleep>>, usize)>,
}

type Polled = Poll<Option<Result<Frame<Bytes>, Status>>>;

impl<B> Intake<B> {
    pub fn new(
        body: B,
        budget: &'static Budget,
        max_message_bytes: usize,
        arrival: Arrival,
        account: Option<Account>,
    ) -> Self {
        let (rest, prefix) = (Bytes::new(), Vec::new());
        Self {
            body,
            budget,
            max_message_bytes,
            arrival,
            rest,
            prefix,
            missing: 0,
            account,
            throttle: None,
            admission: None,
            stall: None,
        }
    }

    fn begin_message(&mut self) -> Result<(), Status> {
        let (bytes, limit) = ((&self.prefix[1..]).get_u32() as usize, self.max_message_bytes);
        if bytes > limit {
            let problem = format!("the request has {bytes} bytes; the limit is {limit}");
            return Err(Error::new(ErrorReason::OverLimit, problem).into());
        }
        self.arrival.release();
        (self.missing, self.stall) = (bytes, None);
        if let Some(account) = self.account.clone() {
            self.throttle = Some(Box::pin(async move {
                let meter = account.meter(Flow::Produce);
                meter.settled().await;
                meter.record(bytes);
            }));
        }
        if bytes > ALLOWANCE_BYTES {
            self.admission = Some(self.budget.arriving(bytes).take(bytes).boxed());
        }
        Ok(())
    }

    /// The client owes bytes, and has sent none.
    fn poll_stall(&mut self, cx: &mut Context<'_>) -> Polled {
        if self.missing == 0 {
            self.arrival.release();
        }
        let is_wanted = || self.arrival.0.lock().as_ref().map(Charge::is_wanted);
        while let Some(is_wanted) = is_wanted() {
            let (timer, earlier) = self.stall.get_or_insert_with(|| (Box::pin(sleep(STALL)), self.missing));
            ready!(timer.poll_unpin(cx));
            if is_wanted && *earlier - self.missing < LEAST_PROGRESS_BYTES {
                self.arrival.release();
                let problem = "memory is short, and the request stopped arriving";
                return Poll::Ready(Some(Err(Error::new(ErrorReason::Overloaded, problem).into())));
            }
            self.stall = None;
        }
        Poll::Pending
    }
}

impl<B: Source> Body for Intake<B> {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let this = self.get_mut();
        let pass = |bytes| Poll::Ready(Some(Ok(Frame::data(bytes))));
        loop {
            if let Some(throttle) = &mut this.throttle {
                ready!(throttle.poll_unpin(cx));
                this.throttle = None;
            }
            if let Some(admission) = &mut this.admission {
                *this.arrival.0.lock() = Some(ready!(admission.poll_unpin(cx)));
                this.admission = None;
            }
            // tonic sets a message's memory aside as soon as it has the prefix.
            if this.prefix.len() == PREFIX_BYTES {
                return pass(std::mem::take(&mut this.prefix).into());
            }
            if this.rest.is_empty() {
                match Pin::new(&mut this.body).poll_frame(cx) {
                    Poll::Pending => return this.poll_stall(cx),
                    // A gRPC request has no trailers.
                    Poll::Ready(Some(Ok(frame))) => this.rest = frame.into_data().unwrap_or_default(),
                    Poll::Ready(Some(Err(error))) => {
                        return Poll::Ready(Some(Err(Status::from_error(error.into()))));
                    }
                    Poll::Ready(None) => return Poll::Ready(None),
                }
            } else if this.missing > 0 {
                let piece = this.rest.split_to(this.missing.min(this.rest.len()));
                this.missing -= piece.len();
                if this.missing == 0 && Arc::strong_count(&this.arrival.0) == 1 {
                    this.arrival.release();
                }
                return pass(piece);
            } else {
                let wanted = (PREFIX_BYTES - this.prefix.len()).min(this.rest.len());
                this.prefix.extend_from_slice(&this.rest.split_to(wanted));
                if this.prefix.len() == PREFIX_BYTES {
                    this.begin_message()?;
                }
            }
        }
    }
}
