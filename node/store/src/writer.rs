//! The task that takes groups to disk and reports them durable.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use loglane_io::{BLOCK, WriteFile, Writing, offload};
use loglane_telemetry::TIMINGS;
use tokio::task::JoinHandle;
use tokio::time::{Instant, MissedTickBehavior};

use crate::frame::Salt;
use crate::group::Group;
use crate::log::Waiter;
use crate::store::{Shared, joined};
use crate::zeros::ZeroAhead;
use crate::{Error, Position};

/// While a group is being synced, the next one starts only if it is this large. A sync costs per call, so
/// smaller ones do better to wait and grow.
const OVERLAP_BYTES: usize = 256 << 10;

const MAX_WRITES: usize = 4;

/// A log that has not grown from one tick to the next is idle.
const TICK: Duration = Duration::from_millis(250);

/// How soon a full disk is tried again.
const FULL_PAUSE: Duration = Duration::from_millis(100);

/// A segment's file, and how much space is set aside for it.
pub(crate) struct Output {
    file: Arc<dyn WriteFile>,
    allocated: u64,
    /// The size that it is meant to reach.
    whole: u64,
}

impl Output {
    /// On a disk that is short of room the file starts empty, and grows by steps. It blocks.
    pub fn create(shared: &Shared, number: u32, salt: Salt, whole: u64) -> Result<Self, Error> {
        shared.room.measure()?;
        let allocated = if shared.room.has(whole) { whole } else { 0 };
        shared.room.make(allocated)?;
        Ok(Self { file: shared.segments.create(number, salt, allocated)?, allocated, whole })
    }
}

pub(crate) struct Writer {
    shared: Arc<Shared>,
    salt: Salt,
    segment: u32,
    output: Output,
    /// The next segment, made ahead of need.
    spare: Option<JoinHandle<Result<Output, Error>>>,
    /// Gives back what a sealed segment has not used of its space.
    shortening: Option<JoinHandle<Result<(), Error>>>,
    writes: VecDeque<Write>,
    zeros: ZeroAhead,
}

struct Write {
    writing: Writing,
    began: Instant,
    end: Position,
    progress: u64,
    /// If it is the first in its segment, what was set aside for the segment before.
    allocated_before: Option<u64>,
}

impl Writer {
    pub fn new(shared: Arc<Shared>, salt: Salt, segment: u32, output: Output) -> Self {
        let zeros = ZeroAhead::new(shared.options.segment_bytes);
        Self { shared, salt, segment, output, spare: None, shortening: None, writes: VecDeque::new(), zeros }
    }

    /// Ends when the store closes or fails, with nothing of its own still touching the disk.
    pub async fn run(mut self) {
        if let Err(error) = self.write_until_closed().await {
            self.shared.fail(error);
        }
        let never_synced = self.shared.log.lock().stop();
        drop(never_synced);
        for write in self.writes {
            // Whatever became of it, nobody is told that it is durable.
            let _ = write.writing.await;
        }
        // The zeros lie beyond the log, so their fate does not matter either.
        let _ = self.zeros.clear_up_to(Position::new(self.segment + 1, 0)).await;
        if let Some(spare) = self.spare {
            // An unused segment is removed at the next start.
            let _ = spare.await;
        }
        if let Some(shortening) = self.shortening {
            // The segment is durable and sound whether or not this works.
            let _ = shortening.await;
        }
    }

    async fn write_until_closed(&mut self) -> Result<(), Error> {
        let shared = self.shared.clone();
        let mut ticks = tokio::time::interval_at(Instant::now() + TICK, TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut end_at_tick = Position::default();
        let mut satisfied: Vec<Waiter> = Vec::new();
        loop {
            if shared.has_failed() {
                return Ok(());
            }
            satisfied.extend(shared.log.lock().take_satisfied());
            // The disk gets its next group before anyone is told of the last.
            while let Some(group) = self.next_group() {
                self.start(group).await?;
            }
            satisfied.drain(..).for_each(|waiter| waiter());
            if self.writes.is_empty() && shared.closing.load(Ordering::Acquire) {
                if !self.add_witness() {
                    return Ok(());
                }
                continue;
            }
            tokio::select! {
                biased;
                // Only the oldest write counts: a later one is not durable while there is a hole before it.
                written = async { (&mut self.writes[0].writing).await }, if !self.writes.is_empty() => {
                    self.finish(written)?;
                }
                () = shared.wake_writer.notified() => {}
                _ = ticks.tick() => {
                    if shared.room.has(0) {
                        shared.log.lock().append_memo();
                    }
                    shared.log.lock().note_time();
                    let end = shared.log.lock().end();
                    if std::mem::replace(&mut end_at_tick, end) == end && self.writes.is_empty() {
                        self.add_witness();
                    }
                }
            }
        }
    }

    fn next_group(&self) -> Option<Group> {
        #[cfg(debug_assertions)]
        if loglane_records::flaw::Flaw::AnswerBeforeSync.is_on()
            && !self.shared.closing.load(Ordering::Acquire)
            && !self.shared.log.lock().is_awaited()
        {
            return None;
        }
        match self.writes.len() {
            0 => self.shared.log.lock().take_group(1),
            MAX_WRITES.. => None,
            _ => self.shared.log.lock().take_group(OVERLAP_BYTES),
        }
    }

    fn add_witness(&self) -> bool {
        let mut log = self.shared.log.lock();
        let lacking = log.lacks_witness();
        if lacking {
            log.add_witness();
        }
        lacking
    }

    async fn start(&mut self, group: Group) -> Result<(), Error> {
        self.zeros.clear_up_to(group.end).await.map_err(|cause| self.unwritable(self.segment, cause))?;
        let allocated_before = (group.start.segment() != self.segment).then_some(self.output.allocated);
        if allocated_before.is_some() {
            let spare = self.spare.take().unwrap_or_else(|| self.make_spare());
            self.output = joined(spare).await?;
            self.segment += 1;
        }
        if group.end.offset() > self.output.allocated {
            self.grow(group.end.offset()).await?;
        }
        let began = Instant::now();
        let writing = self.output.file.clone().write(group.start.offset(), group.pieces);
        self.writes.push_back(Write {
            writing,
            began,
            end: group.end,
            progress: group.progress,
            allocated_before,
        });
        self.zeros.follow(&self.output.file, group.end, group.end.since(group.start), self.output.allocated);
        if self.spare.is_none() && group.end.offset() > self.output.whole / 4 * 3 {
            self.spare = Some(self.make_spare());
        }
        Ok(())
    }

    fn finish(&mut self, written: std::io::Result<()>) -> Result<(), Error> {
        let Write { began, end, progress, allocated_before, .. } =
            self.writes.pop_front().expect("a write has finished");
        written.map_err(|cause| self.unwritable(end.segment(), cause))?;
        TIMINGS.sync_seconds.observe(began.elapsed());
        self.shared.segments.note_end(end);
        self.shared.progress.store(progress, Ordering::Release);
        let mut log = self.shared.log.lock();
        let before = std::mem::replace(&mut log.durable, end);
        log.tail.evict(end);
        self.shared.note_backlog(&log);
        drop(log);
        if allocated_before.is_some_and(|bytes| (1..bytes - bytes / 32).contains(&before.offset()))
            && self.shortening.as_ref().is_none_or(JoinHandle::is_finished)
        {
            let shared = self.shared.clone();
            self.shortening = Some(offload(move || shared.segments.cut(before)));
        }
        Ok(())
    }

    fn unwritable(&self, segment: u32, cause: std::io::Error) -> Error {
        Error::io("write", &self.shared.segments.path_with(segment, self.salt))(cause)
    }

    /// A write never finds the disk full, since a failed one stops the store. It waits here instead.
    async fn grow(&mut self, needed: u64) -> Result<(), Error> {
        let step = (self.shared.options.segment_bytes / 64).next_multiple_of(BLOCK as u64).max(BLOCK as u64);
        let (number, len) = (self.segment, needed.next_multiple_of(step));
        let more = len - self.output.allocated;
        with_room(self.shared.clone(), move |shared| {
            shared.room.make(more)?;
            shared.segments.allocate(number, len)?;
            shared.room.measure()
        })
        .await?;
        self.output.allocated = len;
        Ok(())
    }

    fn make_spare(&self) -> JoinHandle<Result<Output, Error>> {
        let (number, salt, whole) = (self.segment + 1, self.salt, self.shared.segment_bytes());
        self.shared.log.lock().next_segment_bytes = whole;
        tokio::spawn(with_room(self.shared.clone(), move |shared| {
            Output::create(shared, number, salt, whole)
        }))
    }
}

/// Makes the attempt on a helper thread, again and again while the disk is full.
async fn with_room<T: Send + 'static>(
    shared: Arc<Shared>,
    attempt: impl Fn(&Shared) -> Result<T, Error> + Copy + Send + 'static,
) -> Result<T, Error> {
    loop {
        match shared.offload(attempt).await {
            Err(error) if error.is_full() && shared.check_running().is_ok() => {
                tokio::time::sleep(FULL_PAUSE).await
            }
            outcome => return outcome,
        }
    }
}
