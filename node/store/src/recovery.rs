//! Replays the log from the last checkpoint and decides where it ends. The table of cases is in
//! `docs/storage.md`. Nothing is changed until the log is known to be sound.

use std::sync::Arc;

use bytes::Bytes;
use loglane_io::{BLOCK, ReadFile, Stage};
use loglane_records::{LaneId, LogIndex};

use crate::db::{Db, Saved};
use crate::frame::{Frame, HEADER_BYTES, Header};
use crate::segments::{Segment, Segments};
use crate::{Error, Position};

pub(crate) const WINDOW_BYTES: usize = 1 << 20;

/// Applies every frame after the checkpoint to its logs, makes them durable, removes what follows them and
/// returns their end.
pub(crate) fn recover(segments: &Segments, db: &Db, saved: &mut Saved) -> Result<Position, Error> {
    let numbers = segments.log_numbers();
    let mut replay = Replay { segments, db, end: saved.end, durable: saved.end, saved };
    let mut ends = Vec::new();
    loop {
        let next = replay.end.segment() + 1;
        let limit = if numbers.binary_search(&next).is_ok() { previous_end(segments, next)? } else { None };
        // Segments count from 1: an empty log ends in segment 0, which has no file.
        if replay.end.segment() > 0 {
            replay.rest_of_segment(limit)?;
            ends.push(replay.end);
        }
        if limit != Some(replay.end) {
            check_only_torn(segments, &numbers, replay.end, limit.is_some())?;
            break;
        }
        replay.end = Position::new(next, 0);
    }

    if let Some((_, _, error)) = check_entries(segments, replay.saved)?.pop() {
        return Err(error);
    }

    // After `kill -9`, what could be read is not yet sure to survive a power cut.
    for &end in ends.iter().filter(|end| end.segment() >= replay.durable.segment()) {
        segments.cut(end)?;
    }
    let beyond = &numbers[numbers.partition_point(|&number| number <= replay.end.segment())..];
    beyond.iter().try_for_each(|&number| segments.remove(number))?;
    if !numbers.is_empty() {
        segments.sync_dir()?;
    }
    Ok(replay.end)
}

/// Looks at the entries that replay has not read. Applied ones in a missing or short file are purged. Returns
/// each lane's first damaged one among those not applied.
pub(crate) fn check_entries(
    segments: &Segments,
    saved: &mut Saved,
) -> Result<Vec<(LaneId, LogIndex, Error)>, Error> {
    let (mut damaged, mut purges) = (Vec::new(), Vec::new());
    for (&lane, log) in &saved.logs.lanes {
        let covered = saved.covered.get(&lane).copied();
        for slot in log.slots(LogIndex(0)..LogIndex(u64::MAX), usize::MAX).filter(|slot| slot.at <= saved.end)
        {
            let number = slot.at.segment();
            if Some(slot.id.index) <= covered {
                if !segments.get(number).is_ok_and(|file| slot.at.offset() + u64::from(slot.len) <= file.len)
                {
                    purges.push(Frame::Purge(lane, slot.id));
                }
                continue;
            }
            // The page cache must not see the segment that was open, whose end may yet be cut.
            let stage = if number < saved.end.segment() { Stage::Sealed } else { Stage::Growing };
            match segments.entry(segments.open(number, stage).as_deref().map_err(Error::clone), lane, slot) {
                Ok(_) => {}
                Err(error) if error.is_damage() => {
                    damaged.push((lane, slot.id.index, error));
                    break;
                }
                Err(error) => return Err(error),
            }
        }
    }
    purges.into_iter().for_each(|purge| saved.logs.apply(purge, Position::default(), &[]));
    Ok(damaged)
}

struct Replay<'a> {
    segments: &'a Segments,
    db: &'a Db,
    saved: &'a mut Saved,
    end: Position,
    /// The highest position known to have been durable.
    durable: Position,
}

impl Replay<'_> {
    fn rest_of_segment(&mut self, limit: Option<Position>) -> Result<(), Error> {
        let mut reader = Reader::open(self.segments, self.end.segment(), WINDOW_BYTES)?;
        if self.end.offset() > reader.segment.len {
            return Err(self.segments.damaged(Position::new(self.end.segment(), reader.segment.len)));
        }
        while limit.is_none_or(|limit| self.end < limit)
            && let Some(header) = reader.header(self.end)?
            && let Some(payload) = reader.bytes(self.end + HEADER_BYTES, header.len)?
            && header.matches(payload)
        {
            self.db.check_sequence(header.frame, self.saved.sequence)?;
            self.saved.logs.apply(header.frame, self.end + HEADER_BYTES, payload);
            self.end = self.end + HEADER_BYTES + header.len;
            self.durable = self.durable.max(header.durable);
        }
        Ok(())
    }
}

/// Where the log leaves the segment before `number`, if `number` was ever started.
pub(crate) fn previous_end(segments: &Segments, number: u32) -> Result<Option<Position>, Error> {
    Ok(match Reader::open(segments, number, BLOCK)?.header(Position::new(number, 0))? {
        Some(Header { frame: Frame::Start { previous_end }, .. }) => Some(previous_end),
        _ => None,
    })
}

/// Fails if some frame after `end` says that more than `end` was durable. Every group starts on a block
/// boundary, so that is where to look.
fn check_only_torn(segments: &Segments, numbers: &[u32], end: Position, has_next: bool) -> Result<(), Error> {
    for &number in numbers.iter().filter(|&&number| number >= end.segment()) {
        let mut reader = Reader::open(segments, number, WINDOW_BYTES)?;
        let is_later = number > end.segment();
        let mut offset = if is_later { 0 } else { end.offset().next_multiple_of(BLOCK as u64) };
        while let Some(written) = reader.next_written_block(offset) {
            offset = written + BLOCK as u64;
            if reader.header(Position::new(number, written))?.is_some_and(|header| header.durable > end) {
                let start_is_lost = is_later && !has_next;
                let at = if start_is_lost { Position::new(end.segment() + 1, 0) } else { end };
                return Err(segments.damaged(at));
            }
        }
    }
    Ok(())
}

/// Reads one segment forwards, a window at a time.
pub(crate) struct Reader<'a> {
    segments: &'a Segments,
    segment: Segment,
    file: Arc<dyn ReadFile>,
    window_bytes: usize,
    window_start: u64,
    window: Bytes,
}

impl<'a> Reader<'a> {
    pub fn open(segments: &'a Segments, number: u32, window_bytes: usize) -> Result<Self, Error> {
        let mut segment = segments.get(number)?;
        segment.len -= segment.len % BLOCK as u64;
        let file = segments.open(number, Stage::Growing)?;
        Ok(Self { segments, segment, file, window_bytes, window_start: 0, window: Bytes::new() })
    }

    /// Most of a segment is often space that was only set aside.
    fn next_written_block(&self, from: u64) -> Option<u64> {
        let is_in_window = from < self.window_start + self.window.len() as u64;
        let written = if is_in_window { from } else { self.file.next_written(from)? };
        Some(written - written % BLOCK as u64).filter(|&block| block < self.segment.len)
    }

    fn header(&mut self, at: Position) -> Result<Option<Header>, Error> {
        let (segments, salt) = (self.segments, self.segment.salt);
        self.bytes(at, HEADER_BYTES)?.map_or(Ok(None), |bytes| segments.header(bytes, at, salt))
    }

    /// The first header at `from` or later, at whatever byte it lies.
    pub fn next_header(&mut self, mut from: Position) -> Result<Option<(Position, Header)>, Error> {
        while let Some(block) = self.next_written_block(from.offset()) {
            from = from.max(Position::new(from.segment(), block));
            let len = (BLOCK + HEADER_BYTES).min(self.segment.len.saturating_sub(from.offset()) as usize);
            let Some(bytes) = self.bytes(from, len)?.filter(|_| len >= HEADER_BYTES) else { break };
            let Some(skipped) = bytes.windows(HEADER_BYTES).position(Header::is_plausible) else {
                from = from + (len - HEADER_BYTES + 1);
                continue;
            };
            if let Some(header) = self.header(from + skipped)? {
                return Ok(Some((from + skipped, header)));
            }
            from = from + skipped + 1;
        }
        Ok(None)
    }

    /// `None` if the file ends too soon.
    pub fn bytes(&mut self, at: Position, len: usize) -> Result<Option<&[u8]>, Error> {
        let (start, end) = (at.offset(), at.offset() + len as u64);
        if end > self.segment.len {
            return Ok(None);
        }
        if end > self.window_start + self.window.len() as u64 {
            let wanted = len.max(self.window_bytes).min((self.segment.len - start) as usize);
            self.window =
                self.file.read(start, wanted).map_err(|cause| self.segments.unreadable(at, cause))?;
            self.window_start = start;
        }
        Ok(Some(&self.window[(start - self.window_start) as usize..][..len]))
    }
}
