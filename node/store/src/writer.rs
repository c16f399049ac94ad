//! The task that takes groups to disk and reports them durable.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use loglane_io::{WriteFile, Writing};
use tokio::task::JoinHandle;
use tokio::time::MissedTickBehavior;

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

pub(crate) struct Writer {
    shared: Arc<Shared>,
    salt: Salt,
    segment: u32,
    file: Arc<dyn WriteFile>,
    /// The next segment, made ahead of need.
    spare: Option<JoinHandle<Result<Arc<dyn WriteFile>, Error>>>,
    writes: VecDeque<Write>,
    zeros: ZeroAhead,
}

struct Write {
    writing: Writing,
    end: Position,
    progress: u64,
}

impl Writer {
    pub fn new(shared: Arc<Shared>, salt: Salt, segment: u32, file: Arc<dyn WriteFile>) -> Self {
        let zeros = ZeroAhead::new(shared.options.segment_bytes);
        Self { shared, salt, segment, file, spare: None, writes: VecDeque::new(), zeros }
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
    }

    async fn write_until_closed(&mut self) -> Result<(), Error> {
        let shared = self.shared.clone();
        let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + TICK, TICK);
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
        if group.start.segment() != self.segment {
            let spare = self.spare.take().unwrap_or_else(|| self.make_spare());
            self.file = joined(spare).await?;
            self.segment += 1;
        }
        let writing = self.file.clone().write(group.start.offset(), group.pieces);
        self.writes.push_back(Write { writing, end: group.end, progress: group.progress });
        self.zeros.follow(&self.file, group.end, group.end.since(group.start));
        if self.spare.is_none() && group.end.offset() > self.shared.options.segment_bytes / 8 {
            self.spare = Some(self.make_spare());
        }
        Ok(())
    }

    fn finish(&mut self, written: std::io::Result<()>) -> Result<(), Error> {
        let Write { end, progress, .. } = self.writes.pop_front().expect("a write has finished");
        written.map_err(|cause| self.unwritable(end.segment(), cause))?;
        self.shared.segments.note_end(end);
        self.shared.progress.store(progress, Ordering::Release);
        let mut log = self.shared.log.lock();
        log.durable = end;
        log.tail.evict(end);
        Ok(())
    }

    fn unwritable(&self, segment: u32, cause: std::io::Error) -> Error {
        Error::io("write", &self.shared.segments.path_with(segment, self.salt))(cause)
    }

    fn make_spare(&self) -> JoinHandle<Result<Arc<dyn WriteFile>, Error>> {
        let (shared, number, salt) = (self.shared.clone(), self.segment + 1, self.salt);
        tokio::task::spawn_blocking(move || {
            let file = shared.segments.create(number, salt, shared.options.segment_bytes)?;
            shared.measure_room()?;
            Ok(file)
        })
    }
}
