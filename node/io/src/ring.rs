//! An io_uring driven by tokio's own event loop.

use std::any::Any;
use std::collections::HashMap;
use std::future::Future;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use io_uring::{IoUring, squeue};
use parking_lot::Mutex;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::oneshot;

/// Submits operations and awaits their results. Completions are collected by a task that polls the
/// ring's descriptor, so no thread exists only to wait for them.
pub struct Ring {
    queues: Arc<Mutex<Queues>>,
    /// Dropping it tells the collecting task to end once the kernel has finished everything.
    _open: oneshot::Sender<()>,
}

struct Queues {
    ring: IoUring,
    submissions: HashMap<u64, Submission>,
    next_id: u64,
}

type Kept = Box<dyn Any + Send>;

struct Submission {
    results: Vec<i32>,
    outstanding: usize,
    kept: Kept,
    done: oneshot::Sender<(Vec<i32>, Kept)>,
}

impl Ring {
    /// The most entries that one submission may hold.
    pub const MAX_ENTRIES: usize = 256;

    /// Must be called on the tokio runtime that will use the ring.
    pub fn new() -> io::Result<Self> {
        let ring = IoUring::new(Self::MAX_ENTRIES as u32)?;
        // SAFETY: the collector owns both, and drops the registration before the ring.
        let descriptor = unsafe { AsyncFd::register_with_interest(ring.as_raw_fd(), Interest::READABLE) }?;
        let queues = Arc::new(Mutex::new(Queues { ring, submissions: HashMap::new(), next_id: 0 }));
        let (open, closed) = oneshot::channel();
        tokio::spawn(Collector { descriptor, queues: queues.clone() }.run(closed));
        Ok(Self { queues, _open: open })
    }

    /// Hands `entries` to the kernel now, in one system call, so they may be linked. The future gives each
    /// entry's raw result (a negated errno on failure) in order, and `kept` back, once all are complete.
    ///
    /// # Safety
    /// Every buffer and descriptor that the entries name must stay valid for as long as `kept` lives,
    /// even if `kept` is moved. The ring holds `kept` until the kernel is done, also when the future is
    /// dropped. No entry may skip its completion or complete more than once.
    pub unsafe fn submit<T: Send + 'static>(
        &self,
        entries: &[squeue::Entry],
        kept: T,
    ) -> impl Future<Output = (Vec<i32>, T)> + Send + use<T> {
        assert!((1..=Self::MAX_ENTRIES).contains(&entries.len()));
        let (done, results) = oneshot::channel();
        let mut queues = self.queues.lock();
        let id = queues.next_id;
        queues.next_id += 1;
        let outstanding = entries.len();
        let submission =
            Submission { results: vec![0; outstanding], outstanding, kept: Box::new(kept), done };
        queues.submissions.insert(id, submission);
        for (place, entry) in entries.iter().enumerate() {
            let entry = entry.clone().user_data(id * Self::MAX_ENTRIES as u64 + place as u64);
            // SAFETY: the caller ties what the entry names to `kept`, which `submissions` now holds.
            unsafe { queues.ring.submission().push(&entry) }.expect("every submission empties the queue");
        }
        queues.enter();
        queues.collect();
        async move {
            let (results, kept) = results.await.expect("the ring outlives its submissions");
            (results, *kept.downcast().expect("a submission gets its own value back"))
        }
    }
}

impl Queues {
    /// Passes every queued entry to the kernel, and has it post completions that had overflowed.
    fn enter(&mut self) {
        loop {
            match self.ring.submit() {
                Ok(_) if self.ring.submission().is_empty() => return,
                Ok(_) => {}
                Err(error) => match error.raw_os_error() {
                    Some(libc::EINTR | libc::EAGAIN | libc::EBUSY) => self.collect_posted(),
                    _ => panic!("io_uring refused a well-formed submission: {error}"),
                },
            }
        }
    }

    fn collect(&mut self) {
        self.collect_posted();
        while self.ring.submission().cq_overflow() {
            self.enter();
            self.collect_posted();
        }
    }

    fn collect_posted(&mut self) {
        for completion in self.ring.completion() {
            let id = completion.user_data() / Ring::MAX_ENTRIES as u64;
            let submission = self.submissions.get_mut(&id).expect("an entry completes once");
            submission.results[completion.user_data() as usize % Ring::MAX_ENTRIES] = completion.result();
            submission.outstanding -= 1;
            if submission.outstanding == 0
                && let Some(Submission { results, kept, done, .. }) = self.submissions.remove(&id)
            {
                // If the future was dropped, this is where its buffers are freed.
                let _ = done.send((results, kept));
            }
        }
    }
}

impl Drop for Queues {
    fn drop(&mut self) {
        // Only a runtime shutting down leaves submissions here. Closing a ring does not wait for them,
        // so their buffers must never be freed.
        for (_, submission) in self.submissions.drain() {
            std::mem::forget(submission);
        }
    }
}

struct Collector {
    /// Declared first, so that it leaves the event loop before `queues` closes it.
    descriptor: AsyncFd<i32>,
    queues: Arc<Mutex<Queues>>,
}

impl Collector {
    async fn run(self, mut closed: oneshot::Receiver<()>) {
        let mut open = true;
        while open || !self.queues.lock().submissions.is_empty() {
            tokio::select! {
                ready = self.descriptor.readable() => {
                    let Ok(mut ready) = ready else { return };
                    ready.clear_ready();
                    self.queues.lock().collect();
                }
                _ = &mut closed, if open => open = false,
            }
        }
    }
}
