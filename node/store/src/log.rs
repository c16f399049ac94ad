//! The end of the shared log, in memory: frames become groups here, and the writer takes them away.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use loglane_io::{BLOCK, Stage};
use loglane_records::LaneId;
use tokio::time::Instant;

use crate::frame::{Frame, HEADER_BYTES, Header, Payload, Salt};
use crate::group::{Group, GroupBuilder};
use crate::lane_log::LaneLogs;
use crate::position::is_pack;
use crate::tail::Tail;
use crate::{Options, Position};

/// A group ends once it is this large, so that a vote never waits long behind records.
const MAX_GROUP_BYTES: usize = 4 << 20;

/// Room for the padding of a segment's last group.
const MAX_PAD_BYTES: usize = BLOCK + HEADER_BYTES;

/// An entry this old belongs to a lane that cannot purge.
const STUCK_AGE: Duration = Duration::from_secs(90);

pub(crate) type Waiter = Box<dyn FnOnce() + Send>;

pub(crate) struct Log {
    pub lanes: LaneLogs,
    pub tail: Tail,
    /// The end of the contiguous synced prefix.
    pub durable: Position,
    /// Bytes appended for the lanes since the store was opened, with their padding.
    pub written_bytes: u64,
    /// Goes out with the next group.
    pub memo: Option<Bytes>,
    /// Whether the open group has a frame of a lane.
    is_counted: bool,
    /// Where the log has ended lately, and when.
    ends: VecDeque<(Instant, Position)>,
    /// Set once the writer has ended.
    stopped: bool,
    salt: Salt,
    segment_bytes: u64,
    /// The size of the file that the writer has made ready.
    pub next_segment_bytes: u64,
    open: GroupBuilder,
    full: VecDeque<Group>,
    waiters: VecDeque<(Position, Waiter)>,
    /// The end of the last frame that matters, and the highest durable position that a frame has carried.
    needs_witness: Position,
    witnessed: Position,
}

impl Log {
    /// Continues a log that is durable up to `end`, in the next segment.
    pub fn resume(end: Position, lanes: LaneLogs, salt: Salt, segment_bytes: u64, options: &Options) -> Self {
        let mut log = Self {
            lanes,
            tail: Tail::new(options.tail_cache_bytes),
            durable: end,
            written_bytes: 0,
            memo: None,
            is_counted: false,
            ends: [(Instant::now(), end)].into(),
            stopped: false,
            salt,
            segment_bytes,
            next_segment_bytes: segment_bytes,
            open: GroupBuilder::new(end),
            full: VecDeque::new(),
            waiters: VecDeque::new(),
            needs_witness: end,
            witnessed: end,
        };
        log.start_segment();
        log
    }

    pub fn end(&self) -> Position {
        self.open.end()
    }

    pub fn stage(&self, segment: u32) -> Stage {
        if is_pack(segment) || segment < self.durable.segment() { Stage::Sealed } else { Stage::Growing }
    }

    /// Notes where the log ends now.
    pub fn note_time(&mut self) {
        let (now, end) = (Instant::now(), self.end());
        if self.ends.back().is_none_or(|&(_, last)| last < end) {
            self.ends.push_back((now, end));
        }
        while self.ends.get(1).is_some_and(|&(at, _)| now - at >= STUCK_AGE) {
            self.ends.pop_front();
        }
    }

    /// Entries before this position belong to lanes that are stuck.
    pub fn stuck_before(&self) -> Option<Position> {
        self.ends.front().filter(|(at, _)| at.elapsed() >= STUCK_AGE).map(|&(_, end)| end)
    }

    /// Goes on in a new segment.
    pub fn seal(&mut self) {
        self.close_group();
        self.start_segment();
    }

    /// Returns the position of the payload.
    pub fn append(&mut self, frame: Frame, payload: Payload<'_>) -> Position {
        let Payload { bytes, crc } = payload;
        let offset = self.end().offset();
        let needed = HEADER_BYTES + bytes.len() + MAX_PAD_BYTES;
        // A payload larger than a segment gets one to itself, which grows.
        if offset + needed as u64 > self.segment_bytes && offset > HEADER_BYTES as u64 {
            self.seal();
        }
        // A checkpoint's own frame must not make the next checkpoint due.
        let is_of_a_lane = !matches!(frame, Frame::Checkpoint(_));
        self.is_counted |= is_of_a_lane;
        self.put_header(frame, bytes.len(), crc);
        let at = self.end();
        if !bytes.is_empty() {
            match self.tail.insert(at, bytes) {
                Some(cached) => self.open.lend(&cached),
                None => self.open.copy(bytes),
            }
            self.tail.evict(self.durable);
        }
        self.lanes.apply(frame, at, bytes);
        if is_of_a_lane {
            self.needs_witness = self.end();
        }
        if self.open.len() >= MAX_GROUP_BYTES {
            self.close_group();
        }
        at
    }

    pub fn append_memo(&mut self) {
        if let Some(memo) = self.memo.take() {
            self.append(Frame::Vote(LaneId::ROSTER), Payload::new(&memo));
        }
    }

    /// Has the writer call `waiter` once all that is appended is durable. If that will never be, gives it back.
    pub fn wait(&mut self, waiter: Waiter) -> Option<Waiter> {
        if self.stopped {
            return Some(waiter);
        }
        self.waiters.push_back((self.end(), waiter));
        None
    }

    #[cfg(debug_assertions)]
    pub fn is_awaited(&self) -> bool {
        !self.waiters.is_empty() || self.tail.is_overfull()
    }

    /// The next group to write, if it has at least `min_bytes` or can grow no more.
    pub fn take_group(&mut self, min_bytes: usize) -> Option<Group> {
        if self.full.is_empty() && self.open.len() >= min_bytes {
            self.append_memo();
            self.close_group();
        }
        self.full.pop_front()
    }

    pub fn take_satisfied(&mut self) -> impl Iterator<Item = Waiter> {
        let satisfied = self.waiters.partition_point(|(end, _)| *end <= self.durable);
        self.waiters.drain(..satisfied).map(|(_, waiter)| waiter)
    }

    /// Whether damage to the newest frames would look like a torn write, for want of a later frame that
    /// says they were durable.
    pub fn lacks_witness(&self) -> bool {
        self.witnessed < self.needs_witness
    }

    /// Appends an empty frame, for the durable position that it carries.
    pub fn add_witness(&mut self) {
        self.pad();
    }

    /// Returns the waiters that will never be called.
    pub fn stop(&mut self) -> Vec<Waiter> {
        self.stopped = true;
        self.waiters.drain(..).map(|(_, waiter)| waiter).collect()
    }

    fn start_segment(&mut self) {
        let previous_end = self.end();
        self.segment_bytes = self.next_segment_bytes;
        self.open.move_to(Position::new(previous_end.segment() + 1, 0));
        self.put_header(Frame::Start { previous_end }, 0, 0);
    }

    fn close_group(&mut self) {
        if self.open.to_boundary() > 0 {
            self.pad();
        }
        if self.open.len() > 0 {
            self.full.push_back(self.open.finish(self.lanes.progress));
        }
        self.is_counted = false;
    }

    /// Padding is a frame, since plain zeros could also be frames lost in a torn write.
    fn pad(&mut self) {
        let len = (self.open.to_boundary() + BLOCK - HEADER_BYTES) % BLOCK;
        self.put_header(Frame::Pad, len, 0);
        self.open.copy(&[0; BLOCK][..len]);
    }

    fn put_header(&mut self, frame: Frame, len: usize, payload_crc: u32) {
        // Recovery looks for witnesses at block boundaries only.
        if self.open.to_boundary() == 0 {
            self.witnessed = self.durable;
        }
        let header = Header { frame, len, payload_crc, durable: self.durable };
        self.open.copy(&header.encode(self.end(), self.salt));
        if self.is_counted {
            self.written_bytes += (HEADER_BYTES + len) as u64;
        }
    }
}
