//! What the store asks of a disk. Only [`WriteFile::write`] is asynchronous; the rest blocks, and belongs
//! on a helper thread.

use std::fs::File;
use std::future::Future;
use std::io;
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;

use crate::Slab;

/// The unit of writing: positions, lengths and buffer addresses are multiples of it.
pub const BLOCK: usize = 4096;

/// A write under way. It goes on whether or not it is polled.
pub type Writing = Pin<Box<dyn Future<Output = io::Result<()>> + Send>>;

/// A file system.
pub trait Disk: Send + Sync + 'static {
    /// Makes the directory, durably, unless it exists.
    fn create_dir(&self, dir: &Path) -> io::Result<()>;

    /// The name and length of each file in `dir`.
    fn list(&self, dir: &Path) -> io::Result<Vec<(String, u64)>>;

    /// Makes a new, empty file. The name is durable after [`sync_dir`](Self::sync_dir).
    fn create(&self, path: &Path) -> io::Result<Arc<dyn WriteFile>>;

    /// Sets space aside for a file to be `len` bytes long, so that writes there cannot find the disk full.
    /// Unwritten parts read as zeros. If there is not that much, the file stays as it is.
    fn allocate(&self, path: &Path, len: u64) -> io::Result<()>;

    fn open(&self, path: &Path, stage: Stage) -> io::Result<Arc<dyn ReadFile>>;

    /// Shortens a file to `len` bytes and makes those durable.
    fn cut(&self, path: &Path, len: u64) -> io::Result<()>;

    fn remove(&self, path: &Path) -> io::Result<()>;

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    fn sync_dir(&self, dir: &Path) -> io::Result<()>;

    fn space(&self, dir: &Path) -> io::Result<Space>;

    /// Runs an atomic, synced write that a library makes by its own means, unless the disk has stopped.
    fn write_beside(&self, write: Box<dyn FnOnce() -> io::Result<()> + '_>) -> io::Result<()> {
        write()
    }
}

/// The size of a file system, and how much of it this process may still use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Space {
    pub total_bytes: u64,
    pub free_bytes: u64,
}

/// Whether a file is still being written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Reads avoid the page cache, where readahead would keep blocks from before they were written.
    Growing,
    /// The file will never change again.
    Sealed,
}

pub trait WriteFile: Send + Sync {
    /// Starts writing `pieces` one after another from `at`, all aligned to [`BLOCK`]. They are durable
    /// when the future succeeds. Several writes may be under way, and finish in any order.
    fn write(self: Arc<Self>, at: u64, pieces: Vec<Bytes>) -> Writing;
}

pub trait ReadFile: Send + Sync {
    /// Exactly these bytes, in memory of their own.
    fn read(&self, at: u64, len: usize) -> io::Result<Bytes>;

    /// The same bytes for a brief look, without a copy where that is cheaper.
    fn view(&self, at: u64, len: usize) -> io::Result<Bytes> {
        self.read(at, len)
    }

    /// The same bytes, in `slab` where that is cheaper. It is filled by whole blocks, and has room for those
    /// that hold the bytes.
    fn read_into(&self, _slab: &mut Slab, at: u64, len: usize) -> io::Result<Bytes> {
        self.read(at, len)
    }

    /// Skips what is known never to have been written: `None` if that is all from `at` on.
    fn next_written(&self, at: u64) -> Option<u64> {
        Some(at)
    }

    /// Starts fetching bytes that will be wanted soon.
    fn prefetch(&self, _at: u64, _len: usize) {}

    /// The file itself, if the kernel may send from it.
    fn spliceable(&self) -> Option<Arc<File>> {
        None
    }
}
