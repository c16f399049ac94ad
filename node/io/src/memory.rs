//! Page-aligned memory: slabs that are filled once and shared, and views of files.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;

const HUGE_PAGE: usize = 2 << 20;

/// A view this long is read in huge pages, with the kernel reading on beyond it. That takes a fraction of
/// the processor time of small pages, but for a shorter view it would read too much that nobody wants.
pub(crate) const READ_AHEAD_BYTES: usize = 2 * HUGE_PAGE;

/// Slabs that are taken this soon after one another get huge pages, which are cheaper to fault in and to pin for
/// a direct write. But one such fault can take milliseconds in a virtual machine, so a light load does without.
const BUSY: Duration = Duration::from_millis(100);

/// A source of [`Slab`]s. It keeps a few used ones, because fresh memory costs a fault and a clearing per page.
pub struct Pool {
    slab_bytes: usize,
    max_idle: usize,
    idle: Mutex<Vec<Mapping>>,
    last_taken: Mutex<Option<Instant>>,
    in_use: AtomicUsize,
}

impl Pool {
    pub fn new(slab_bytes: usize, max_idle: usize) -> Arc<Self> {
        let (idle, last_taken, in_use) = Default::default();
        Arc::new(Self { slab_bytes, max_idle, idle, last_taken, in_use })
    }

    /// An empty slab of the pool's size, or of `at_least` bytes if that is more.
    pub fn take(self: &Arc<Self>, at_least: usize) -> Slab {
        let len = at_least.max(self.slab_bytes);
        let used = if len == self.slab_bytes { self.idle.lock().pop() } else { None };
        let is_busy = self.last_taken.lock().replace(Instant::now()).is_some_and(|it| it.elapsed() < BUSY);
        let huge = is_busy && len >= HUGE_PAGE;
        let mapping = used.filter(|it| it.is_huge || !huge).unwrap_or_else(|| Mapping::anonymous(len, huge));
        self.in_use.fetch_add(len, Ordering::Relaxed);
        Slab { lease: Arc::new(Lease { mapping, pool: Arc::downgrade(self) }), len: 0 }
    }

    /// The size of all slabs that still exist or of which a slice does.
    pub fn bytes_in_use(&self) -> usize {
        self.in_use.load(Ordering::Relaxed)
    }
}

/// An append-only buffer that starts on a page boundary. What is in it can be shared while it grows.
pub struct Slab {
    lease: Arc<Lease>,
    len: usize,
}

impl Slab {
    pub fn capacity(&self) -> usize {
        self.lease.mapping.len
    }

    pub fn filled(&self) -> &[u8] {
        // SAFETY: the first `len` bytes are mapped, and are not written again during this lease.
        unsafe { std::slice::from_raw_parts(self.lease.mapping.start, self.len) }
    }

    pub fn room(&self) -> usize {
        self.capacity() - self.len
    }

    pub fn push(&mut self, bytes: &[u8]) {
        assert!(bytes.len() <= self.room());
        // SAFETY: the target is inside the mapping, and nothing beyond `len` has been shared.
        unsafe {
            self.lease.mapping.start.add(self.len).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len())
        };
        self.len += bytes.len();
    }

    /// Appends `len` bytes of the file, from `at`.
    pub(crate) fn read_from(&mut self, file: &File, at: u64, len: usize) -> io::Result<()> {
        assert!(len <= self.room());
        // SAFETY: the target is inside the mapping, and nothing beyond `self.len` has been shared.
        let target = unsafe { std::slice::from_raw_parts_mut(self.lease.mapping.start.add(self.len), len) };
        file.read_exact_at(target, at)?;
        self.len += len;
        Ok(())
    }

    /// Counts `bytes` more as filled, with whatever they held before.
    pub fn skip(&mut self, bytes: usize) {
        assert!(bytes <= self.room());
        self.len += bytes;
    }

    /// A part of [`filled`](Self::filled), which keeps the whole slab alive.
    pub fn share(&self, range: Range<usize>) -> Bytes {
        assert!(range.start <= range.end && range.end <= self.len);
        Bytes::from_owner(Shared { lease: self.lease.clone(), range })
    }
}

struct Shared {
    lease: Arc<Lease>,
    range: Range<usize>,
}

impl AsRef<[u8]> for Shared {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: `share` checked that the range was filled, so it is not written again during the lease.
        unsafe {
            std::slice::from_raw_parts(self.lease.mapping.start.add(self.range.start), self.range.len())
        }
    }
}

struct Lease {
    mapping: Mapping,
    pool: Weak<Pool>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Some(pool) = self.pool.upgrade() else { return };
        pool.in_use.fetch_sub(self.mapping.len, Ordering::Relaxed);
        let mut idle = pool.idle.lock();
        if self.mapping.len == pool.slab_bytes && idle.len() < pool.max_idle {
            let nothing = Mapping { start: std::ptr::null_mut(), len: 0, is_huge: false };
            idle.push(std::mem::replace(&mut self.mapping, nothing));
        }
    }
}

/// The page cache's own copy of a range inside `file`, which nobody may write or shorten any more.
pub(crate) fn map_file(file: &File, at: u64, len: usize) -> io::Result<Bytes> {
    // SAFETY: `sysconf` has no preconditions.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64;
    let lead = (at % page) as usize;
    let mapping =
        Mapping::new(lead + len, libc::PROT_READ, libc::MAP_SHARED, file.as_raw_fd(), at - at % page)?;
    if len >= READ_AHEAD_BYTES {
        // Only a hint.
        let _ = mapping.advise(libc::MADV_HUGEPAGE);
    }
    // Reading the pages now makes a bad sector an error here, not a SIGBUS on first touch.
    mapping.advise(libc::MADV_POPULATE_READ)?;
    Ok(Bytes::from_owner(FileView(mapping)).slice(lead..))
}

struct FileView(Mapping);

impl AsRef<[u8]> for FileView {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the mapping is readable, lives as long as `self`, and shows a file that no longer changes.
        unsafe { std::slice::from_raw_parts(self.0.start, self.0.len) }
    }
}

struct Mapping {
    start: *mut u8,
    len: usize,
    is_huge: bool,
}

// SAFETY: a mapping belongs to no thread.
unsafe impl Send for Mapping {}
// SAFETY: the only writer is the one `Slab`, through `&mut self`, to bytes that nobody else can see yet.
unsafe impl Sync for Mapping {}

impl Mapping {
    fn new(len: usize, protection: i32, flags: i32, fd: i32, at: u64) -> io::Result<Self> {
        // SAFETY: the kernel picks the address, so no existing memory is affected.
        let start =
            unsafe { libc::mmap(std::ptr::null_mut(), len, protection, flags, fd, at as libc::off_t) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        Ok(Self { start: start.cast(), len, is_huge: false })
    }

    fn anonymous(len: usize, huge: bool) -> Self {
        let private = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        let mut mapping =
            Self::new(len, libc::PROT_READ | libc::PROT_WRITE, private, -1, 0).expect("out of memory");
        // Only a hint.
        let _ = mapping.advise(if huge { libc::MADV_HUGEPAGE } else { libc::MADV_NOHUGEPAGE });
        mapping.is_huge = huge;
        mapping
    }

    fn advise(&self, advice: i32) -> io::Result<()> {
        // SAFETY: the range is this mapping, and the advice used here leaves its contents alone.
        match unsafe { libc::madvise(self.start.cast(), self.len, advice) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.len > 0 {
            // SAFETY: every slice of the mapping borrows from its owner, which is going away.
            unsafe { libc::munmap(self.start.cast(), self.len) };
        }
    }
}
