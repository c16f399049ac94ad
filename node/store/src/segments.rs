//! The log's segments and the packs: their names, their lengths and a few open handles.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use loglane_io::{Disk, ReadFile, Stage, WriteFile};
use loglane_records::LaneId;
use parking_lot::Mutex;

use crate::frame::{BadHeader, FORMAT, Frame, HEADER_BYTES, Header, Salt};
use crate::lane_log::Slot;
use crate::position::{FIRST_PACK, is_pack};
use crate::{Error, Position};

/// How many sealed segments stay open between reads.
const OPEN_FILES: usize = 64;

/// Everything that touches the disk here blocks.
pub(crate) struct Segments {
    disk: Arc<dyn Disk>,
    dir: PathBuf,
    table: Mutex<BTreeMap<u32, Segment>>,
    open: Mutex<VecDeque<(u32, Arc<dyn ReadFile>)>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Segment {
    pub salt: Salt,
    /// The file's length as found at start, or as far as it has been written since.
    pub len: u64,
}

impl Segments {
    /// Finds the segments in `dir`, and changes nothing if one has a newer format.
    pub fn find(disk: Arc<dyn Disk>, dir: &Path) -> Result<Self, Error> {
        disk.create_dir(dir).map_err(Error::io("create", dir))?;
        let mut table = BTreeMap::new();
        for (name, len) in disk.list(dir).map_err(Error::io("list", dir))? {
            let Some((stem, format)) = name.rsplit_once(".log").or(name.rsplit_once(".pack")) else {
                continue;
            };
            let Ok(found) = format.parse::<u32>() else { continue };
            if found > u32::from(FORMAT) {
                return Err(Error::NewerFormat { path: dir.join(name), found });
            }
            if let Some((number, salt)) = stem.split_once('-')
                && let (Ok(number), Ok(salt)) = (number.parse(), u32::from_str_radix(salt, 16))
                && table.insert(number, Segment { salt: Salt(salt), len }).is_some()
            {
                return Err(Error::Damaged { path: dir.join(name), at: 0 });
            }
        }
        Ok(Self { disk, dir: dir.to_owned(), table: Mutex::new(table), open: Mutex::default() })
    }

    pub fn log_numbers(&self) -> Vec<u32> {
        self.table.lock().range(..FIRST_PACK).map(|(&number, _)| number).collect()
    }

    /// Every file's number and length.
    pub fn lengths(&self) -> Vec<(u32, u64)> {
        self.table.lock().iter().map(|(&number, segment)| (number, segment.len)).collect()
    }

    pub fn get(&self, number: u32) -> Result<Segment, Error> {
        self.table
            .lock()
            .get(&number)
            .copied()
            .ok_or_else(|| Error::Missing { dir: self.dir.clone(), number })
    }

    pub fn path(&self, number: u32) -> Result<PathBuf, Error> {
        Ok(self.path_with(number, self.get(number)?.salt))
    }

    pub fn path_with(&self, number: u32, salt: Salt) -> PathBuf {
        let kind = if is_pack(number) { "pack" } else { "log" };
        self.dir.join(format!("{number:010}-{:08x}.{kind}{FORMAT}", salt.0))
    }

    /// Leaves no file if there is no room for `len` bytes.
    pub fn create(&self, number: u32, salt: Salt, len: u64) -> Result<Arc<dyn WriteFile>, Error> {
        let path = self.path_with(number, salt);
        let file = self.disk.create(&path).map_err(Error::io("create", &path))?;
        self.table.lock().insert(number, Segment { salt, len: 0 });
        match self.allocate(number, len).and_then(|()| self.sync_dir()) {
            Ok(()) => Ok(file),
            Err(error) => self.remove(number).and(Err(error)),
        }
    }

    pub fn allocate(&self, number: u32, len: u64) -> Result<(), Error> {
        let path = self.path(number)?;
        self.disk.allocate(&path, len).map_err(Error::io("grow", &path))
    }

    pub fn note_end(&self, end: Position) {
        if let Some(segment) = self.table.lock().get_mut(&end.segment()) {
            segment.len = end.offset();
        }
    }

    /// Makes a segment durable up to `end`, and gives back the blocks after it.
    pub fn cut(&self, end: Position) -> Result<(), Error> {
        let path = self.path(end.segment())?;
        let len = end.offset().next_multiple_of(loglane_io::BLOCK as u64);
        self.disk.cut(&path, len).map_err(Error::io("sync", &path))?;
        self.note_end(Position::new(end.segment(), len));
        Ok(())
    }

    /// Whoever has the file open keeps it. One that is gone already is no error.
    pub fn remove(&self, number: u32) -> Result<(), Error> {
        let Some(segment) = self.table.lock().remove(&number) else { return Ok(()) };
        let path = self.path_with(number, segment.salt);
        self.open.lock().retain(|(open, _)| *open != number);
        match self.disk.remove(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.map_err(Error::io("remove", &path)),
        }
    }

    pub fn sync_dir(&self) -> Result<(), Error> {
        self.disk.sync_dir(&self.dir).map_err(Error::io("sync", &self.dir))
    }

    pub fn open(&self, number: u32, stage: Stage) -> Result<Arc<dyn ReadFile>, Error> {
        if stage == Stage::Sealed
            && let Some((_, file)) = self.open.lock().iter().find(|(open, _)| *open == number)
        {
            return Ok(file.clone());
        }
        let path = self.path(number)?;
        let file = self.disk.open(&path, stage).map_err(Error::io("open", &path))?;
        if stage == Stage::Sealed {
            let mut open = self.open.lock();
            open.truncate(OPEN_FILES - 1);
            open.push_front((number, file.clone()));
        }
        Ok(file)
    }

    /// The header that `bytes`, read from `at`, begin with; `None` if they are not one.
    pub fn header(&self, bytes: &[u8], at: Position, salt: Salt) -> Result<Option<Header>, Error> {
        match Header::decode(bytes, at, salt) {
            Ok(header) => Ok(Some(header)),
            Err(BadHeader::Checksum) => Ok(None),
            Err(BadHeader::Format(found)) => {
                Err(Error::NewerFormat { path: self.path_with(at.segment(), salt), found: found.into() })
            }
        }
    }

    /// An entry's payload, verified. `file` is its segment, or why that did not open.
    pub fn entry(
        &self,
        file: Result<&dyn ReadFile, Error>,
        lane: LaneId,
        slot: &Slot,
    ) -> Result<Bytes, Error> {
        let at = Position(slot.at.0 - HEADER_BYTES as u64);
        let read = || {
            let frame = file?.read(at.offset(), HEADER_BYTES + slot.len as usize);
            let frame = frame.map_err(|cause| self.unreadable(at, cause))?;
            let payload = frame.slice(HEADER_BYTES..);
            let is_it = |header: &Header| {
                [Frame::Entry(lane, slot.id), Frame::Carried(lane, slot.id)].contains(&header.frame)
                    && header.matches(&payload)
            };
            let header = self.header(&frame, at, self.get(at.segment())?.salt)?.filter(is_it);
            header.map(|_| payload).ok_or_else(|| self.damaged(at))
        };
        read().map_err(|cause| match cause.is_damage() {
            true => Error::DamagedEntry { lane, index: slot.id.index, cause: Box::new(cause) },
            false => cause,
        })
    }

    pub fn damaged(&self, at: Position) -> Error {
        self.path(at.segment())
            .map_or_else(|missing| missing, |path| Error::Damaged { path, at: at.offset() })
    }

    pub fn unreadable(&self, at: Position, cause: std::io::Error) -> Error {
        self.path(at.segment()).map_or_else(|missing| missing, |path| Error::io("read", &path)(cause))
    }

    /// The position `bytes` before `end`, counting only segments that still exist.
    pub fn behind(&self, end: Position, mut bytes: u64) -> Option<Position> {
        let table = self.table.lock();
        let earlier = table.range(..end.segment()).rev().map(|(&number, segment)| (number, segment.len));
        for (number, len) in [(end.segment(), end.offset())].into_iter().chain(earlier) {
            if bytes <= len {
                return Some(Position::new(number, len - bytes));
            }
            bytes -= len;
        }
        None
    }
}
