//! A disk in memory that fails on demand, for tests.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;

use crate::{BLOCK, Disk, ReadFile, Space, Stage, WriteFile, Writing};

/// What a real disk writes whole or not at all.
const SECTOR: usize = 512;

/// A seeded, simulated disk. Clones are the same disk. It panics at a write that is not aligned, or that
/// covers anything but durable zeros.
///
/// After a power cut every operation fails. [`restart`](Self::restart) gives the disk as the next boot
/// finds it, while whoever holds the old one stays cut off.
#[derive(Clone)]
pub struct SimDisk(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    stalled: watch::Sender<bool>,
}

#[derive(Clone)]
struct State {
    random: fastrand::Rng,
    files: Vec<Content>,
    names: BTreeMap<PathBuf, usize>,
    synced_names: BTreeMap<PathBuf, usize>,
    powered: bool,
    changes_until_cut: Option<u64>,
    failing_write: Option<u64>,
    space: Space,
    writes: u64,
}

#[derive(Clone, Default)]
struct Content {
    len: u64,
    blocks: BTreeMap<u64, Bytes>,
    /// The blocks of each write that is not durable yet, by the write's number.
    unsynced: BTreeMap<u64, std::ops::Range<u64>>,
}

impl SimDisk {
    pub fn new(seed: u64) -> Self {
        Self::with(State {
            random: fastrand::Rng::with_seed(seed),
            files: Vec::new(),
            names: BTreeMap::new(),
            synced_names: BTreeMap::new(),
            powered: true,
            changes_until_cut: None,
            failing_write: None,
            space: Space { total_bytes: 1 << 50, free_bytes: 1 << 50 },
            writes: 0,
        })
    }

    fn with(state: State) -> Self {
        Self(Arc::new(Shared { state: Mutex::new(state), stalled: watch::Sender::new(false) }))
    }

    pub fn cut_power(&self) {
        self.0.state.lock().powered = false;
        self.stall_syncs(false);
    }

    /// Lets `changes` more writes, syncs and directory operations through, and cuts the power at the next.
    pub fn cut_power_after(&self, changes: u64) {
        self.0.state.lock().changes_until_cut = Some(changes);
    }

    /// Cuts the power and returns what survived: each unsynced write is kept, lost or torn by itself, and
    /// each unsynced change to a directory is kept or lost.
    pub fn restart(&self) -> Self {
        let disk = self.restart_process();
        disk.0.state.lock().lose_unsynced();
        disk
    }

    /// As after `kill -9`: everything written is still there, but what was unsynced still is.
    pub fn restart_process(&self) -> Self {
        self.cut_power();
        let state = self.0.state.lock().clone();
        Self::with(State { powered: true, changes_until_cut: None, failing_write: None, ..state })
    }

    /// While set, writes reach the disk but do not become durable or finish.
    pub fn stall_syncs(&self, stalled: bool) {
        self.0.stalled.send_replace(stalled);
    }

    /// Makes the next write that starts fail at its sync. Later ones succeed, as they do on Linux.
    pub fn fail_next_sync(&self) {
        let mut state = self.0.state.lock();
        state.failing_write = Some(state.writes + 1);
    }

    /// As when another program takes space or gives it back. Files go on using and freeing it from there.
    pub fn set_free_bytes(&self, bytes: u64) {
        self.0.state.lock().space.free_bytes = bytes;
    }

    /// Sets the size of a disk that is still empty.
    pub fn set_total_bytes(&self, bytes: u64) {
        self.0.state.lock().space = Space { total_bytes: bytes, free_bytes: bytes };
    }

    /// Makes [`offload`](crate::offload) use the calling thread from now on, so that a simulation on that
    /// thread is repeatable.
    pub fn offload_in_place() {
        crate::offload::IN_PLACE.set(true);
    }

    /// How many writes have been started.
    pub fn writes(&self) -> u64 {
        self.0.state.lock().writes
    }

    /// Inverts one bit of a byte that has been written.
    pub fn flip_bit(&self, path: &Path, at: u64) {
        let state = &mut *self.0.state.lock();
        state.flip_bit(state.names[path], at);
    }

    /// Inverts one bit in any block that holds more than zeros, if there is such a block.
    pub fn flip_any_bit(&self) {
        let state = &mut *self.0.state.lock();
        let mut blocks = Vec::new();
        for &file in state.names.values() {
            let used = state.files[file].blocks.iter().filter(|(_, bytes)| **bytes != [0; BLOCK][..]);
            blocks.extend(used.map(|(&block, _)| (file, block)));
        }
        if let Some((file, block)) = state.random.choice(blocks) {
            let at = block * BLOCK as u64 + state.random.u64(..BLOCK as u64);
            state.flip_bit(file, at);
        }
    }

    fn powered(&self) -> io::Result<MutexGuard<'_, State>> {
        let state = self.0.state.lock();
        if state.powered { Ok(state) } else { Err(io::Error::other("the power is cut")) }
    }

    fn change(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.0.state.lock();
        match &mut state.changes_until_cut {
            Some(0) => state.powered = false,
            Some(left) => *left -= 1,
            None => {}
        }
        drop(state);
        self.powered()
    }
}

impl State {
    fn find(&self, path: &Path) -> io::Result<usize> {
        self.names.get(path).copied().ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    fn flip_bit(&mut self, file: usize, at: u64) {
        let block = self.files[file].blocks.get_mut(&(at / BLOCK as u64)).expect("the byte has been written");
        let mut bytes = block.to_vec();
        bytes[at as usize % BLOCK] ^= 1 << self.random.u8(..8);
        *block = bytes.into();
    }

    fn resize(&mut self, file: usize, len: u64) -> io::Result<()> {
        let available = self.space.free_bytes.saturating_add(self.files[file].len);
        self.space.free_bytes = available.checked_sub(len).ok_or(io::ErrorKind::StorageFull)?;
        self.files[file].len = len;
        Ok(())
    }

    fn grow(&mut self, file: usize, len: u64) -> io::Result<()> {
        self.resize(file, len.max(self.files[file].len))
    }

    fn lose_unsynced(&mut self) {
        let random = &mut self.random;
        for file in &mut self.files {
            for blocks in std::mem::take(&mut file.unsynced).into_values() {
                let percent_lost = [0, 3, 50, 100][random.usize(..4)];
                for (_, block) in file.blocks.range_mut(blocks) {
                    let mut bytes = block.to_vec();
                    let lost = bytes.chunks_mut(SECTOR).filter(|_| random.u8(..100) < percent_lost);
                    lost.for_each(|sector| sector.fill(0));
                    *block = bytes.into();
                }
            }
        }
        self.names.retain(|path, file| self.synced_names.get(path) == Some(file) || random.bool());
        for (path, &file) in &self.synced_names {
            if !self.names.contains_key(path) && random.bool() {
                self.names.insert(path.clone(), file);
            }
        }
        self.synced_names = self.names.clone();
    }
}

impl Disk for SimDisk {
    fn create_dir(&self, _dir: &Path) -> io::Result<()> {
        self.powered().map(drop)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<(String, u64)>> {
        let state = self.powered()?;
        let describe = |(path, &file): (&PathBuf, &usize)| {
            Some((path.strip_prefix(dir).ok()?.to_string_lossy().into_owned(), state.files[file].len))
        };
        Ok(state.names.iter().filter_map(describe).collect())
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn WriteFile>> {
        let mut state = self.change()?;
        if state.names.contains_key(path) {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        let file = state.files.len();
        state.files.push(Content::default());
        state.names.insert(path.to_owned(), file);
        Ok(Arc::new(SimFile { disk: self.clone(), file }))
    }

    fn allocate(&self, path: &Path, len: u64) -> io::Result<()> {
        let mut state = self.change()?;
        let file = state.find(path)?;
        state.grow(file, len)
    }

    fn open(&self, path: &Path, _stage: Stage) -> io::Result<Arc<dyn ReadFile>> {
        Ok(Arc::new(SimFile { disk: self.clone(), file: self.powered()?.find(path)? }))
    }

    fn cut(&self, path: &Path, len: u64) -> io::Result<()> {
        let mut state = self.change()?;
        let file = state.find(path)?;
        state.resize(file, len)?;
        let content = &mut state.files[file];
        content.blocks.retain(|&block, _| block * (BLOCK as u64) < len);
        content.unsynced.clear();
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let state = &mut *self.change()?;
        let file = state.names.remove(path).ok_or(io::ErrorKind::NotFound)?;
        state.space.free_bytes = state.space.free_bytes.saturating_add(state.files[file].len);
        Ok(())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let state = &mut *self.change()?;
        let file = state.names.remove(from).ok_or(io::ErrorKind::NotFound)?;
        state.names.insert(to.to_owned(), file);
        Ok(())
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        let state = &mut *self.change()?;
        state.synced_names.retain(|path, _| path.parent() != Some(dir));
        let inside = state.names.iter().filter(|(path, _)| path.parent() == Some(dir));
        state.synced_names.extend(inside.map(|(path, &file)| (path.clone(), file)));
        Ok(())
    }

    fn space(&self, _dir: &Path) -> io::Result<Space> {
        Ok(self.powered()?.space)
    }

    fn write_beside(&self, write: Box<dyn FnOnce() -> io::Result<()> + '_>) -> io::Result<()> {
        // Holding the state keeps a cut from landing in the middle, where it could not stop the write.
        let state = self.change()?;
        write()?;
        drop(state);
        self.change().map(drop)
    }
}

struct SimFile {
    disk: SimDisk,
    file: usize,
}

impl SimFile {
    /// Returns the write's number, and for how many turns of the scheduler its sync lags.
    fn start(&self, at: u64, pieces: &[Bytes]) -> io::Result<(u64, u8)> {
        let state = &mut *self.disk.change()?;
        state.grow(self.file, at + pieces.iter().map(|piece| piece.len() as u64).sum::<u64>())?;
        let content = &mut state.files[self.file];
        assert!(at.is_multiple_of(BLOCK as u64), "a write starts inside a block");
        let first = at / BLOCK as u64;
        let mut next = first;
        for piece in pieces {
            assert!((piece.as_ptr().addr() | piece.len()).is_multiple_of(BLOCK), "a buffer is not aligned");
            for block in piece.chunks(BLOCK) {
                let earlier = content.blocks.insert(next, Bytes::copy_from_slice(block));
                let was_free = earlier.is_none_or(|earlier| earlier == [0; BLOCK][..]);
                let is_settled = !content.unsynced.values().any(|blocks| blocks.contains(&next));
                assert!(was_free && is_settled, "block {next} is written twice");
                next += 1;
            }
        }
        state.writes += 1;
        content.unsynced.insert(state.writes, first..next);
        Ok((state.writes, state.random.u8(..4)))
    }

    fn sync(&self, write: u64) -> io::Result<()> {
        let mut state = self.disk.change()?;
        if state.failing_write == Some(write) {
            return Err(io::Error::from_raw_os_error(libc::EIO));
        }
        state.files[self.file].unsynced.remove(&write);
        Ok(())
    }
}

impl WriteFile for SimFile {
    fn write(self: Arc<Self>, at: u64, pieces: Vec<Bytes>) -> Writing {
        let started = self.start(at, &pieces);
        let synced = tokio::spawn(async move {
            let (write, lag) = started?;
            for _ in 0..lag {
                tokio::task::yield_now().await;
            }
            self.disk.0.stalled.subscribe().wait_for(|stalled| !stalled).await.map_err(io::Error::other)?;
            self.sync(write)
        });
        Box::pin(async move { synced.await? })
    }
}

impl ReadFile for SimFile {
    fn read(&self, at: u64, len: usize) -> io::Result<Bytes> {
        let state = self.disk.powered()?;
        let content = &state.files[self.file];
        if at + len as u64 > content.len {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let (first, lead) = (at / BLOCK as u64, at as usize % BLOCK);
        let mut bytes = Vec::with_capacity(lead + len + BLOCK);
        for block in first..(at + len as u64).div_ceil(BLOCK as u64) {
            bytes.extend_from_slice(content.blocks.get(&block).map_or(&[0; BLOCK], |block| &block[..]));
        }
        Ok(Bytes::from(bytes).slice(lead..lead + len))
    }

    fn next_written(&self, at: u64) -> Option<u64> {
        let state = self.disk.0.state.lock();
        let (block, _) = state.files[self.file].blocks.range(at / BLOCK as u64..).next()?;
        Some(at.max(block * BLOCK as u64))
    }
}
