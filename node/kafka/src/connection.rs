//! One client's connection. A single task reads, works and sends, so a request costs no task of its own.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use loglane_turns::{ALLOWANCE_BYTES, Charge};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep, sleep, sleep_until, timeout};
use tokio_util::sync::{CancellationToken, WaitForCancellationFuture};

use crate::api::Order;
use crate::context::{Session, Shared};
use crate::error::Fault;
use crate::inbox::{Frame, Inbox};
use crate::listener::Listener;
use crate::login::{self, Admitted};
use crate::pipeline::{Outgoing, Pipeline};
use crate::socket::{self, Writer};
use crate::watchdog::{Next, Sample, TICK, Watchdog};

/// A connection lets other tasks run once it has handled this many bytes of requests and answers in one go.
const TURN_BYTES: usize = 256 << 10;
/// What even the smallest request counts for in a turn.
const REQUEST_BYTES: usize = 1 << 10;
/// Keeps a deadline within what the clock can add when idle connections are never closed.
const LONGEST_REST: Duration = Duration::from_secs(24 * 3600);

/// Serves a connection until it ends. Whatever is still in flight then is dropped.
pub(crate) async fn serve(
    shared: Arc<Shared>,
    listener: Arc<Listener>,
    socket: TcpStream,
    peer: SocketAddr,
    stop: CancellationToken,
) {
    // In a box, so that the task does not keep the room that a login takes.
    let login = Box::pin(login::admit(&shared, listener, socket, peer, stop.clone()));
    let Admitted { session, reader, mut writer, unread } = match stop.run_until_cancelled(login).await {
        Some(Ok(admitted)) => admitted,
        Some(Err(fault)) => return fault.log(peer),
        None => return,
    };
    let settings = shared.broker.settings();
    let mut connection = Connection {
        shared: &shared,
        session: &session,
        inbox: Inbox::new(reader, unread, shared.budget, settings.socket_request_max_bytes),
        next: None,
        mute: None,
        pipeline: Pipeline::new(&shared, &session),
        ending: None,
        sends: 0,
        turn_bytes: 0,
        stopped: Box::pin(session.stop.cancelled()),
        watchdog: Watchdog::new(settings.connections_max_idle),
        timer: Box::pin(sleep(TICK)),
        resting: false,
    };
    let fault = connection.run(&mut writer).await;
    fault.log(peer);

    // Closing a socket that has unread bytes resets it, which destroys answers that are still on their way.
    let answered = connection.sends > 0;
    let mut inbox = connection.into_inbox();
    if answered && fault.owes_answers() {
        let close = async {
            if writer.shutdown().await.is_ok() {
                poll_fn(|cx| inbox.poll_discard(cx)).await;
            }
        };
        let _ = timeout(4 * TICK, close).await;
    }
}

struct Connection<'a> {
    shared: &'a Shared,
    session: &'a Session,
    inbox: Inbox<'a>,
    /// A frame that waits for its turn.
    next: Option<Frame<'a>>,
    /// Wakes the connection when it may be read again.
    mute: Option<Pin<Box<Sleep>>>,
    pipeline: Pipeline<'a>,
    /// Why no more requests are read. The connection ends once those before are answered.
    ending: Option<Fault>,
    sends: u64,
    /// What has been handled since the task last let others run.
    turn_bytes: usize,
    stopped: Pin<Box<WaitForCancellationFuture<'a>>>,
    watchdog: Watchdog,
    timer: Pin<Box<Sleep>>,
    /// Whether the timer is set for the idle time, and not for the next tick.
    resting: bool,
}

impl<'a> Connection<'a> {
    async fn run(&mut self, writer: &mut Writer) -> Fault {
        loop {
            let mut outgoing = match poll_fn(|cx| self.poll_answers(cx)).await {
                Ok(outgoing) => outgoing,
                Err(fault) => return fault,
            };
            self.sends += 1;
            let sent = if outgoing.chunks.is_empty() { Ok(()) } else { self.send(writer, &outgoing).await };
            if let Some(fault) = sent.err().or(outgoing.fault.take()) {
                return fault;
            }
            self.pipeline.mark_sent();
            self.turn_bytes += outgoing.charge.bytes();
            drop(outgoing);
            if self.turn_bytes >= TURN_BYTES {
                self.turn_bytes = 0;
                tokio::task::yield_now().await;
            }
        }
    }

    fn into_inbox(self) -> Inbox<'a> {
        self.inbox
    }

    fn poll_answers(&mut self, cx: &mut Context<'_>) -> Poll<Result<Outgoing<'a>, Fault>> {
        self.poll_requests(cx);
        self.poll_watchdog(None, cx)?;
        if self.pipeline.has_answers() {
            return Poll::Ready(Ok(self.pipeline.take_answers()));
        }
        if let Some(fault) = self.ending.take_if(|_| self.pipeline.is_empty()) {
            return Poll::Ready(Err(fault));
        }
        self.turn_bytes = 0;
        Poll::Pending
    }

    /// Sends, and while the socket is full keeps the connection's other requests going.
    async fn send(&mut self, writer: &mut Writer, outgoing: &Outgoing<'a>) -> Result<(), Fault> {
        let shared = self.shared;
        let mut send = pin!(socket::send(&shared.sender, writer, &outgoing.chunks));
        let first = poll_fn(|cx| Poll::Ready(send.as_mut().poll(cx))).await;
        if let Poll::Ready(sent) = first {
            return Ok(sent?);
        }

        let task = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        let progress = Arc::new(Progress { woken: AtomicBool::new(true), task });
        let waker = Waker::from(Arc::clone(&progress));
        poll_fn(|cx| {
            if progress.woken.swap(false, Relaxed) {
                self.sends += 1;
                if let Poll::Ready(sent) = send.as_mut().poll(&mut Context::from_waker(&waker)) {
                    return Poll::Ready(Ok(sent?));
                }
            }
            self.poll_requests(cx);
            self.poll_watchdog(Some(&outgoing.charge), cx)?;
            self.turn_bytes = 0;
            Poll::Pending
        })
        .await
    }

    /// Moves the requests in flight on, and starts as many more as may start.
    fn poll_requests(&mut self, cx: &mut Context<'_>) {
        self.pipeline.poll_work(cx);
        if self.ending.is_none()
            && let Err(fault) = self.start_requests(cx)
        {
            self.inbox.abandon();
            self.next = None;
            self.pipeline.cancel_start();
            self.ending = Some(fault);
        }
    }

    fn start_requests(&mut self, cx: &mut Context<'_>) -> Result<(), Fault> {
        if self.stopped.as_mut().poll(cx).is_ready() {
            return Err(Fault::Shutdown);
        }
        while self.turn_bytes < TURN_BYTES {
            // The next frame is read even if it cannot start: half a frame that nobody reads would hold
            // its memory, and its place in the queue for more.
            let frame = match self.next.take() {
                Some(frame) => frame,
                None if !self.inbox.is_busy() && self.is_muted(cx) => return Ok(()),
                None => match self.inbox.poll_frame(cx)? {
                    Poll::Ready(frame) => frame,
                    Poll::Pending => return Ok(()),
                },
            };
            if self.pipeline.poll_start(&frame, cx)?.is_pending() {
                self.next = Some(frame);
                return Ok(());
            }
            self.turn_bytes += REQUEST_BYTES + frame.bytes.len();
        }
        cx.waker().wake_by_ref();
        Ok(())
    }

    fn is_muted(&mut self, cx: &mut Context<'_>) -> bool {
        self.mute = self.session.muted_until().map(|end| Box::pin(sleep_until(end)));
        self.mute.as_mut().is_some_and(|mute| mute.as_mut().poll(cx).is_pending())
    }

    fn poll_watchdog(&mut self, sending: Option<&Charge<'a>>, cx: &mut Context<'_>) -> Result<(), Fault> {
        // Anything that wakes a resting connection, except the timer, is activity.
        if std::mem::take(&mut self.resting) && !self.timer.is_elapsed() {
            self.timer.as_mut().reset(Instant::now() + TICK);
        }
        while self.timer.as_mut().poll(cx).is_ready() {
            let now = Instant::now();
            let wait = match self.watchdog.check(self.sample(sending), now)? {
                Next::Tick => TICK,
                Next::Rest(wait) => {
                    self.resting = true;
                    self.pipeline.shrink();
                    wait.min(LONGEST_REST)
                }
            };
            self.timer.as_mut().reset(now + wait);
        }
        Ok(())
    }

    fn sample(&self, sending: Option<&Charge<'a>>) -> Sample {
        let next = self.next.as_ref();
        let unsent_bytes = sending.map_or(0, |charge| charge.bytes() + self.pipeline.waiting_answer_bytes());
        // A frame that waits only for memory is not at fault; one behind its own connection's requests is.
        let next_hogs = next.is_some_and(Frame::holds_wanted_memory) && !self.pipeline.awaits_memory();
        Sample {
            received_bytes: self.inbox.received_bytes(),
            sends: self.sends,
            // Requests behind a send that is stuck wait for the client, not for the node.
            working: sending.is_none()
                && (!self.pipeline.is_empty() || next.is_some() || self.inbox.awaits_memory()),
            writing: self.pipeline.has_unfinished_writes()
                || next.is_some_and(|next| next.api.order == Order::Writes),
            transferring: self.inbox.is_busy() || sending.is_some(),
            // A client that was muted may have left writes with acks=0 behind.
            ending: self.ending.is_some() || (self.mute.is_none() && self.inbox.client_has_closed()),
            frame_hogs: self.inbox.holds_wanted_memory()
                || (next_hogs && !self.pipeline.has_unfinished_writes()),
            send_hogs: unsent_bytes > ALLOWANCE_BYTES && self.shared.budget.answers.is_full(),
            work_hogs: next_hogs || self.pipeline.holds_wanted_memory(),
        }
    }
}

/// A waker for one send. The socket wakes it only when the client has read a good part of what was
/// sent, which tells a slow client from one that has stopped.
struct Progress {
    woken: AtomicBool,
    task: Waker,
}

impl Wake for Progress {
    fn wake(self: Arc<Self>) {
        self.woken.store(true, Relaxed);
        self.task.wake_by_ref();
    }
}
