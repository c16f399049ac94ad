//! Free space: the reserve that records may not use, and a file that holds part of it against other programs.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use loglane_io::{BLOCK, Disk, Space};
use parking_lot::Mutex;

use crate::Error;

const BALLAST: &str = "reserve";

/// What measures or changes the disk blocks.
pub(crate) struct Room {
    disk: Arc<dyn Disk>,
    dir: PathBuf,
    reserve_bytes: u64,
    /// The length of the ballast, which is given up bit by bit when nothing else is free.
    ballast_bytes: Mutex<u64>,
    total_bytes: AtomicU64,
    free_bytes: AtomicU64,
}

impl Room {
    pub fn new(disk: Arc<dyn Disk>, dir: &Path, reserve_bytes: u64) -> Result<Self, Error> {
        let files = disk.list(dir).map_err(Error::io("list", dir))?;
        let ballast = files.into_iter().find(|(name, _)| name == BALLAST).map_or(0, |(_, len)| len);
        let space = space(&*disk, dir)?;
        Ok(Self {
            disk,
            dir: dir.to_owned(),
            reserve_bytes: reserve_bytes.min(space.total_bytes / 8),
            ballast_bytes: Mutex::new(ballast),
            total_bytes: space.total_bytes.into(),
            free_bytes: space.free_bytes.into(),
        })
    }

    /// As last measured.
    pub fn space(&self) -> Space {
        Space {
            total_bytes: self.total_bytes.load(Ordering::Relaxed),
            free_bytes: self.free_bytes.load(Ordering::Relaxed),
        }
    }

    /// Whether the reserve would be whole after `bytes` more.
    pub fn has(&self, bytes: u64) -> bool {
        self.space().free_bytes >= self.reserve_bytes + bytes
    }

    pub fn has_half_the_reserve(&self) -> bool {
        self.space().free_bytes >= self.reserve_bytes / 2
    }

    /// Looks at the disk, and makes the ballast whole if there is room for it.
    pub fn measure(&self) -> Result<(), Error> {
        let mut ballast = self.ballast_bytes.lock();
        let mut space = space(&*self.disk, &self.dir)?;
        let (path, whole) = (self.dir.join(BALLAST), self.whole_ballast());
        if *ballast < whole && space.free_bytes >= self.reserve_bytes / 2 {
            let created = match self.disk.create(&path) {
                Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => Ok(()),
                // Or a power cut could hand its space to whoever has filled the disk.
                created => created.and_then(|_| self.disk.sync_dir(&self.dir)),
            };
            match created.and_then(|()| self.disk.allocate(&path, whole)).map_err(Error::io("grow", &path)) {
                Ok(()) => space.free_bytes -= whole - std::mem::replace(&mut *ballast, whole),
                Err(error) if error.is_full() => {}
                Err(error) => return Err(error),
            }
        }
        self.total_bytes.store(space.total_bytes, Ordering::Relaxed);
        let before = self.free_bytes.swap(space.free_bytes, Ordering::Relaxed);
        match (before >= self.reserve_bytes, space.free_bytes >= self.reserve_bytes) {
            (true, false) => tracing::warn!(
                space.free_bytes,
                "the disk is nearly full; records are refused until there is more room"
            ),
            (false, true) => tracing::info!(space.free_bytes, "the disk has room for records again"),
            _ => {}
        }
        Ok(())
    }

    /// Gives up as much of the ballast as it takes for `bytes` to be free, with a margin for RocksDB.
    pub fn make(&self, bytes: u64) -> Result<(), Error> {
        let mut ballast = self.ballast_bytes.lock();
        let wanted = bytes + self.whole_ballast() / 8;
        let lacking = wanted.saturating_sub(space(&*self.disk, &self.dir)?.free_bytes);
        if lacking > 0 && *ballast > 0 {
            *ballast = ballast.saturating_sub(lacking.next_multiple_of(BLOCK as u64));
            let path = self.dir.join(BALLAST);
            match self.disk.cut(&path, *ballast) {
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => *ballast = 0,
                cut => cut.map_err(Error::io("shorten", &path))?,
            }
        }
        Ok(())
    }

    /// A small disk gets a larger share, since the index needs much the same on any.
    fn whole_ballast(&self) -> u64 {
        (self.reserve_bytes / 4).min(32 << 20).next_multiple_of(BLOCK as u64)
    }
}

fn space(disk: &dyn Disk, dir: &Path) -> Result<Space, Error> {
    disk.space(dir).map_err(Error::io("measure the free space of", dir))
}
