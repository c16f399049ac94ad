//! Making a store that recovery refuses fit to open again, with as much as can be trusted. It blocks.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use loglane_io::Disk;
use loglane_records::LaneId;

use crate::db::{Changes, Saved};
use crate::frame::{Frame, HEADER_BYTES, Salt};
use crate::lane_log::LaneLogs;
use crate::recovery::{self, Reader, WINDOW_BYTES};
use crate::store::Parts;
use crate::{Error, Position};

/// Where the files of a store with a damaged index go.
const ASIDE: &str = "damaged";

/// Writes a checkpoint that lies beyond all damage to the log.
pub(crate) fn skip_damage(parts: &Parts) -> Result<(), Error> {
    let Parts { segments, db, room } = parts;
    let mut saved = db.load()?;
    let numbers = segments.log_numbers();
    let mut replay = Replay { saved: &mut saved, sound: None };
    let mut end = replay.saved.end;
    for &number in numbers.iter().filter(|&&number| number >= end.segment()).collect::<Vec<_>>() {
        if number > end.segment() {
            if recovery::previous_end(segments, number)? != Some(end) {
                replay.sound = Some(BTreeSet::new());
            }
            end = Position::new(number, 0);
        }
        end = replay.rest_of_segment(parts, end)?;
        segments.cut(Position::new(number, segments.get(number)?.len))?;
    }
    for (lane, first, _) in recovery::check_entries(segments, &mut saved)? {
        saved.logs.apply(Frame::Truncate(lane, first), Position::default(), &[]);
    }

    // Numbers that the index still names must not come back with other contents.
    let next = numbers.last().copied().unwrap_or(0).max(end.segment()) + 1;
    room.make(0)?;
    segments.create(next, Salt(0), 0)?;
    let mut changes = Changes::default();
    changes.head(Position::new(next, 0), saved.logs.progress, saved.sequence);
    saved.logs.lanes.iter_mut().for_each(|(&id, lane)| changes.log(id, &lane.take_changes()));
    db.write(&changes)
}

struct Replay<'a> {
    saved: &'a mut Saved,
    /// Once frames are lost: the lanes whose logs are known to go on without a hole.
    sound: Option<BTreeSet<LaneId>>,
}

impl Replay<'_> {
    /// Returns the end of the last frame.
    fn rest_of_segment(&mut self, parts: &Parts, mut end: Position) -> Result<Position, Error> {
        let mut reader = Reader::open(&parts.segments, end.segment(), WINDOW_BYTES)?;
        while let Some((at, header)) = reader.next_header(end)? {
            let payload =
                reader.bytes(at + HEADER_BYTES, header.len)?.filter(|payload| header.matches(payload));
            if at != end || payload.is_none() {
                self.sound = Some(BTreeSet::new());
            }
            parts.db.check_sequence(header.frame, self.saved.sequence)?;
            if let Some(payload) = payload
                && self.follows(header.frame)
            {
                self.saved.logs.apply(header.frame, at + HEADER_BYTES, payload);
            }
            end = at + HEADER_BYTES + header.len;
        }
        Ok(end)
    }

    /// One leader makes one entry for each index. So an entry is safe to add after that leader's previous one,
    /// whatever was lost in between.
    fn follows(&mut self, frame: Frame) -> bool {
        let (Some(sound), Frame::Entry(lane, id)) = (&mut self.sound, frame) else { return true };
        let logs: &mut LaneLogs = &mut self.saved.logs;
        if logs
            .lane(lane)
            .last()
            .is_some_and(|last| last.term == id.term && last.index.0.checked_add(1) == Some(id.index.0))
        {
            sound.insert(lane);
        }
        sound.contains(&lane)
    }
}

/// Moves every file out of the way, for the store to start empty. If it is cut short, the index is still
/// found damaged and the next call goes on.
pub(crate) fn set_aside(disk: &dyn Disk, dir: &Path) -> Result<(), Error> {
    let (log, aside, marker) = (dir.join("log"), dir.join(ASIDE), crate::db::marker(dir));
    let move_all = || {
        crate::db::leave_marker(disk, dir)?;
        disk.create_dir(&aside)?;
        for (name, _) in disk.list(&log)? {
            disk.rename(&log.join(&name), &aside.join(name))?;
        }
        disk.sync_dir(&aside)?;
        disk.sync_dir(&log)?;
        // RocksDB's files are on the real file system whatever the disk.
        let (index, index_aside) = (dir.join("index"), index_aside(dir));
        if index.exists() {
            remove_tree(&index_aside)?;
            std::fs::rename(index, index_aside)?;
        }
        disk.sync_dir(dir)?;
        disk.remove(&marker)?;
        disk.sync_dir(dir)
    };
    move_all().map_err(Error::io("set aside", dir))
}

pub(crate) fn discard_set_aside(disk: &dyn Disk, dir: &Path) -> Result<(), Error> {
    let aside = dir.join(ASIDE);
    let remove_all = || {
        let files = match disk.list(&aside) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Vec::new(),
            files => files?,
        };
        files.into_iter().try_for_each(|(name, _)| disk.remove(&aside.join(name)))?;
        remove_tree(&aside)?;
        remove_tree(&index_aside(dir))
    };
    remove_all().map_err(Error::io("remove", &aside))
}

fn index_aside(dir: &Path) -> PathBuf {
    dir.join("damaged-index")
}

fn remove_tree(dir: &Path) -> io::Result<()> {
    match std::fs::remove_dir_all(dir) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}
