//! A node's own ext4 file system, on a loop device, and the harm that can come to it.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use fastrand::Rng;
use rustix::fs::{FallocateFlags, fallocate, statvfs};

use super::NodeId;
use crate::sandbox::SCRATCH;
use crate::shell;

/// The image is sparse: it takes memory only as it is written.
const SIZE: u64 = 2 << 30;

#[derive(Clone, Copy)]
pub struct Disk(pub NodeId);

impl Disk {
    fn root(self) -> String {
        format!("{SCRATCH}/disk{}", self.0)
    }

    fn image(self) -> String {
        self.root() + ".img"
    }

    fn ballast(self) -> String {
        self.root() + "/ballast"
    }

    pub fn data(self) -> String {
        self.root() + "/data"
    }

    pub(super) async fn make(self) -> Result<()> {
        fs::create_dir_all(self.root())?;
        File::create(self.image())?.set_len(SIZE)?;
        let options = "-q -b 4096 -m 0 -N 8192 -J size=8 -E lazy_journal_init,nodiscard";
        shell::run(&format!("mkfs.ext4 {options} {}", self.image())).await?;
        self.mount().await
    }

    pub(super) fn exists(self) -> bool {
        Path::new(&self.image()).exists()
    }

    pub(super) async fn discard(self) -> Result<()> {
        self.unmount().await?;
        Ok(fs::remove_file(self.image())?)
    }

    async fn mount(self) -> Result<()> {
        shell::run(&format!("mount -t ext4 -o loop,noinit_itable,discard {} {}", self.image(), self.root()))
            .await
    }

    async fn unmount(self) -> Result<()> {
        // io_uring lets go of a dead process's files a little later.
        let line = format!("umount {}", self.root());
        shell::retry(Duration::from_secs(120), || shell::run(&line)).await
    }

    /// Stops the file system dead. What is not synced is lost, and every later call fails.
    #[allow(unsafe_code)]
    pub fn cut_power(self) -> Result<()> {
        const EXT4_IOC_SHUTDOWN: libc::Ioctl = libc::_IOR::<u32>(b'X' as u32, 125);
        const NO_LOG_FLUSH: u32 = 2;
        let root = File::open(self.root())?;
        // SAFETY: the kernel only reads the u32, and only during the call.
        if unsafe { libc::ioctl(root.as_raw_fd(), EXT4_IOC_SHUTDOWN, &NO_LOG_FLUSH) } != 0 {
            return Err(io::Error::last_os_error()).context("cannot shut the file system down");
        }
        Ok(())
    }

    /// Replays the journal and forgets the page cache, as a reboot does.
    pub async fn remount(self) -> Result<()> {
        self.unmount().await?;
        self.mount().await
    }

    /// Takes all the free space but `leave` bytes.
    pub fn fill(self, leave: u64) -> Result<()> {
        let ballast = File::create(self.ballast())?;
        let space = statvfs(self.root())?;
        let length = (space.f_bavail * space.f_frsize).saturating_sub(leave).max(1);
        match fallocate(ballast, FallocateFlags::empty(), 0, length) {
            Ok(()) | Err(rustix::io::Errno::NOSPC) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    pub fn make_room(self) -> Result<()> {
        Ok(fs::remove_file(self.ballast())?)
    }

    pub async fn back_up(self) -> Result<()> {
        shell::run(&format!("cp -a {} {}.backup", self.data(), self.root())).await
    }

    pub async fn restore(self) -> Result<()> {
        fs::remove_dir_all(self.data())?;
        shell::run(&format!("mv {}.backup {}", self.root(), self.data())).await?;
        self.remount().await
    }

    /// Flips a bit of some file, and says which. It aims for a byte that is not zero, since those are mostly padding.
    pub fn flip_bit(self, random: &mut Rng) -> Result<String> {
        let (path, length) = self.some_file(random)?;
        let file = File::options().read(true).write(true).open(&path)?;
        let start = random.u64(..length);
        let mut window = vec![0; (length - start).min(8192) as usize];
        file.read_exact_at(&mut window, start)?;
        let candidates: Vec<_> = (0..window.len()).filter(|&at| window[at] != 0).collect();
        let at = random.choice(candidates).unwrap_or(0);
        file.write_all_at(&[window[at] ^ 1 << random.u8(..8)], start + at as u64)?;
        file.sync_all()?;
        Ok(format!("byte {} of {}", start + at as u64, path.display()))
    }

    /// Cuts some file short, and says which.
    pub fn truncate_file(self, random: &mut Rng) -> Result<String> {
        let (path, length) = self.some_file(random)?;
        let kept = random.u64(..length);
        let file = File::options().write(true).open(&path)?;
        file.set_len(kept)?;
        file.sync_all()?;
        Ok(format!("{} from {length} to {kept} bytes", path.display()))
    }

    /// Mostly a file chosen by its size, as by a failing disk; otherwise any, so that small ones get their turn.
    fn some_file(self, random: &mut Rng) -> Result<(PathBuf, u64)> {
        let mut files = Vec::new();
        list_files(Path::new(&self.data()), &mut files)?;
        // Loglane's reserve is only there to take up room.
        files.retain(|(path, _)| !path.ends_with("reserve"));
        files.sort();
        let by_size = random.u8(..4) != 0;
        let weight = |length: u64| if by_size { length } else { 1 };
        let mut point = random.u64(..files.iter().map(|file| weight(file.1)).sum::<u64>().max(1));
        let hit = files
            .into_iter()
            .find(|file| point.checked_sub(weight(file.1)).map(|rest| point = rest).is_none());
        hit.context("the data directory is empty")
    }
}

fn list_files(directory: &Path, files: &mut Vec<(PathBuf, u64)>) -> Result<()> {
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        match entry.metadata()? {
            found if found.is_dir() => list_files(&entry.path(), files)?,
            found if found.len() > 0 => files.push((entry.path(), found.len())),
            _ => {}
        }
    }
    Ok(())
}
