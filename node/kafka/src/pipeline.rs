//! A connection's requests in flight: started in order, worked on together, answered in order.

use std::collections::VecDeque;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use loglane_io::Chunk;
use loglane_turns::{ALLOWANCE_BYTES, Charge};

use crate::api::Order;
use crate::body::Reply;
use crate::context::{Origin, Session, Shared};
use crate::error::Fault;
use crate::inbox::Frame;

const MAX_REQUESTS: usize = 64;
/// No request starts while this much in answers waits behind the current send.
const MAX_WAITING_ANSWER_BYTES: usize = 1 << 20;

pub(crate) struct Pipeline<'a> {
    shared: &'a Shared,
    session: &'a Session,
    slots: VecDeque<Slot<'a>>,
    started: u64,
    unfinished_writes: usize,
    waiting_answer_bytes: usize,
    /// The next request's wait for memory, or for its turn to be decoded.
    admission: Option<BoxFuture<'a, Charge<'a>>>,
}

enum Slot<'a> {
    Working { work: BoxFuture<'a, Reply>, order: Order, charge: Option<Charge<'a>> },
    Done { reply: Reply, charge: Charge<'a> },
}

/// Answers that leave in one send.
pub(crate) struct Outgoing<'a> {
    pub chunks: Vec<Chunk>,
    pub charge: Charge<'a>,
    /// Why the connection ends after them.
    pub fault: Option<Fault>,
}

impl<'a> Pipeline<'a> {
    pub fn new(shared: &'a Shared, session: &'a Session) -> Self {
        Self {
            shared,
            session,
            slots: VecDeque::new(),
            started: 0,
            unfinished_writes: 0,
            waiting_answer_bytes: 0,
            admission: None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    pub fn has_unfinished_writes(&self) -> bool {
        self.unfinished_writes > 0
    }

    /// Whether the next request waits in the queue of a full pool.
    pub fn awaits_memory(&self) -> bool {
        self.admission.is_some()
    }

    pub fn waiting_answer_bytes(&self) -> usize {
        self.waiting_answer_bytes
    }

    /// Whether these requests, or answers stuck behind them, hold much of a pool that others wait for.
    pub fn holds_wanted_memory(&self) -> bool {
        let charges = self.slots.iter().filter_map(|slot| match slot {
            Slot::Working { charge, .. } => charge.as_ref(),
            Slot::Done { charge, .. } => Some(charge),
        });
        charges.filter(|charge| charge.is_wanted()).map(Charge::bytes).sum::<usize>() > ALLOWANCE_BYTES
    }

    /// Whether any request could start. It turns true only through `poll_work` and `take_answers`.
    fn has_room(&self) -> bool {
        let last_is_unordered = matches!(self.slots.back(), Some(Slot::Working { order: Order::Writes, .. }))
            && !self.session.is_ordered(self.started);
        self.slots.len() < MAX_REQUESTS
            && self.waiting_answer_bytes < MAX_WAITING_ANSWER_BYTES
            && !last_is_unordered
    }

    fn must_wait(&self, order: Order) -> bool {
        let mut unfinished = self.slots.iter().filter_map(|slot| match slot {
            Slot::Working { order, .. } => Some(*order),
            Slot::Done { .. } => None,
        });
        match order {
            Order::Writes => false,
            Order::Reads => self.has_unfinished_writes(),
            Order::Fetches => unfinished.any(|earlier| earlier != Order::Fetches),
            Order::Locates => unfinished.any(|earlier| matches!(earlier, Order::Writes | Order::Fetches)),
        }
    }

    /// Starts `frame` when its turn has come and there is memory for it. Until then, the caller must
    /// come back with the same frame.
    pub fn poll_start(&mut self, frame: &Frame<'a>, cx: &mut Context<'_>) -> Poll<Result<(), Fault>> {
        let order = frame.api.order;
        if !self.has_room() || self.must_wait(order) {
            // A place in the queue that is not polled would hold up everybody behind it.
            self.admission = None;
            return Poll::Pending;
        }
        let origin = Origin { shared: self.shared, session: self.session, serial: self.started + 1 };
        let budget = self.shared.budget;
        let pool = frame.api.pool(budget);
        let (work, charge) = loop {
            if let Some(admission) = &mut self.admission {
                let _estimate = ready!(admission.poll_unpin(cx));
                self.admission = None;
                let prepared = frame.api.prepare(origin, &frame.bytes)?;
                break (prepared.work, Some(pool.force(prepared.memory_bytes)));
            }
            // A request that has to wait does so as a frame, which is accounted for, and is decoded again.
            self.admission = Some(match frame.api.prepare_quickly(origin, &frame.bytes)? {
                Some(quick) if self.is_empty() && quick.memory_bytes <= ALLOWANCE_BYTES => {
                    break (quick.work, None);
                }
                Some(quick) => match pool.try_take(quick.memory_bytes) {
                    Some(charge) => break (quick.work, Some(charge)),
                    None => pool.take(quick.memory_bytes).boxed(),
                },
                None => {
                    let estimate = pool.take(frame.api.worst_memory_bytes(&frame.bytes));
                    Box::pin(async move {
                        let estimate = estimate.await;
                        budget.slow_decode_turn().await;
                        estimate
                    })
                }
            });
        };
        self.started += 1;
        self.unfinished_writes += usize::from(order == Order::Writes);
        self.slots.push_back(Slot::Working { work, order, charge });
        self.poll_slot(self.slots.len() - 1, cx);
        Poll::Ready(Ok(()))
    }

    /// Gives up the wait that `poll_start` began.
    pub fn cancel_start(&mut self) {
        self.admission = None;
    }

    /// Moves every unfinished request on.
    pub fn poll_work(&mut self, cx: &mut Context<'_>) {
        for index in 0..self.slots.len() {
            self.poll_slot(index, cx);
        }
    }

    fn poll_slot(&mut self, index: usize, cx: &mut Context<'_>) {
        let slot = &mut self.slots[index];
        let Slot::Working { work, order, .. } = slot else { return };
        let Poll::Ready(reply) = work.poll_unpin(cx) else { return };
        let bytes = if let Reply::Send(body) = &reply { body.memory_bytes() } else { 0 };
        self.unfinished_writes -= usize::from(*order == Order::Writes);
        self.waiting_answer_bytes += bytes;
        *slot = Slot::Done { reply, charge: self.shared.budget.answers.force(bytes) };
    }

    pub fn has_answers(&self) -> bool {
        matches!(self.slots.front(), Some(Slot::Done { .. }))
    }

    /// Takes the answers that have no unfinished request before them.
    pub fn take_answers(&mut self) -> Outgoing<'a> {
        let mut out =
            Outgoing { chunks: Vec::new(), charge: self.shared.budget.answers.force(0), fault: None };
        while self.has_answers() && out.fault.is_none() {
            let Some(Slot::Done { reply, charge }) = self.slots.pop_front() else { break };
            self.waiting_answer_bytes -= charge.bytes();
            out.charge.absorb(charge);
            match reply {
                Reply::Send(body) => body.finish(&mut out.chunks),
                Reply::Nothing => {}
                Reply::Close(fault) => out.fault = Some(fault),
            }
        }
        out
    }

    /// Notes that the answers taken so far have been sent.
    pub fn mark_sent(&self) {
        self.session.set_answered(self.started - self.slots.len() as u64);
    }

    /// Frees what a past burst of requests has left allocated.
    pub fn shrink(&mut self) {
        self.slots.shrink_to_fit();
    }
}
