//! The machine's own file system.

use std::fs::{self, File, OpenOptions};
use std::io::{self, IoSlice};
use std::num::NonZeroU64;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::{Arc, Once, OnceLock};

use bytes::Bytes;
use io_uring::{opcode, types};
use loglane_telemetry::COUNTERS;
use parking_lot::Mutex;
use rustix::fs::{Advice, FallocateFlags, SeekFrom};
use rustix::io::Errno;

use crate::memory::{READ_AHEAD_BYTES, map_file};
use crate::{BLOCK, Backend, Disk, ReadFile, Ring, Slab, Space, Stage, WriteFile, Writing};

/// Below this, copying a range is cheaper than mapping it.
const MAP_BYTES: usize = 64 << 10;

/// The kernel cuts each hint short at the largest request of the device, which may be this small.
const PREFETCH_STEP_BYTES: usize = 256 << 10;

/// Writes with O_DIRECT, through io_uring or on helper threads. Where the file system refuses O_DIRECT,
/// writes go through the page cache.
pub struct RealDisk {
    ring: Option<Arc<LazyRing>>,
}

/// Made at the first write, which is the first time that a runtime is sure to be there.
type LazyRing = OnceLock<Option<Ring>>;

impl RealDisk {
    pub fn new(backend: Backend) -> Self {
        Self { ring: (backend == Backend::Uring).then(Arc::default) }
    }
}

impl Disk for RealDisk {
    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        if dir.is_dir() {
            return Ok(());
        }
        let parent = dir.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        self.create_dir(parent)?;
        fs::create_dir(dir)?;
        self.sync_dir(parent)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<(String, u64)>> {
        let describe = |entry: io::Result<fs::DirEntry>| {
            let entry = entry?;
            Ok((entry.file_name().to_string_lossy().into_owned(), entry.metadata()?.len()))
        };
        fs::read_dir(dir)?.map(describe).collect()
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn WriteFile>> {
        let created = File::create_new(path)?;
        Ok(Arc::new(match open_direct(File::options().write(true), path)? {
            Some(file) => Output { file, ring: self.ring.clone(), buffered: None },
            None => Output { file: created, ring: None, buffered: Some(Mutex::new(())) },
        }))
    }

    fn allocate(&self, path: &Path, len: u64) -> io::Result<()> {
        let file = File::options().write(true).open(path)?;
        let before = file.metadata()?.len();
        if len <= before {
            return Ok(());
        }
        let allocate = || rustix::fs::fallocate(&file, FallocateFlags::empty(), before, len - before);
        match rustix::io::retry_on_intr(allocate) {
            Ok(()) | Err(Errno::OPNOTSUPP) => Ok(()),
            // ext4 keeps what it got before it ran out, which is all that was left.
            Err(error) => file.set_len(before).and(Err(error.into())),
        }
    }

    fn open(&self, path: &Path, stage: Stage) -> io::Result<Arc<dyn ReadFile>> {
        if stage == Stage::Growing {
            let file = open_direct(File::options().read(true), path)?.map_or_else(|| File::open(path), Ok)?;
            return Ok(Arc::new(Growing(file)));
        }
        Ok(Arc::new(Sealed(Arc::new(File::open(path)?))))
    }

    fn cut(&self, path: &Path, len: u64) -> io::Result<()> {
        let file = File::options().write(true).open(path)?;
        file.set_len(len)?;
        file.sync_all()
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        File::open(dir)?.sync_all()
    }

    fn space(&self, dir: &Path) -> io::Result<Space> {
        let space = rustix::fs::statvfs(dir)?;
        let bytes = |blocks: u64| blocks.saturating_mul(space.f_frsize);
        Ok(Space { total_bytes: bytes(space.f_blocks), free_bytes: bytes(space.f_bavail) })
    }
}

/// `None` if the file system has no O_DIRECT.
fn open_direct(options: &mut OpenOptions, path: &Path) -> io::Result<Option<File>> {
    match options.custom_flags(libc::O_DIRECT).open(path) {
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {
            static SAID: Once = Once::new();
            SAID.call_once(|| {
                tracing::warn!(?path, "the file system refuses O_DIRECT; using the page cache")
            });
            Ok(None)
        }
        opened => opened.map(Some),
    }
}

struct Output {
    file: File,
    ring: Option<Arc<LazyRing>>,
    /// Buffered writes take turns: the kernel reports a write-back error to one sync only, and that must
    /// be the sync of the write that was lost.
    buffered: Option<Mutex<()>>,
}

impl WriteFile for Output {
    fn write(self: Arc<Self>, at: u64, pieces: Vec<Bytes>) -> Writing {
        let len: usize = pieces.iter().map(Bytes::len).sum();
        COUNTERS.written_bytes.add(len as u64);
        COUNTERS.syncs.add(1);
        let Some(ring) = self.ring() else { return self.write_on_helper(at, pieces) };
        COUNTERS.uring_writes.add(1);
        let vectors = Vectors::of(&pieces);
        let entry =
            opcode::Writev::new(types::Fd(self.file.as_raw_fd()), vectors.0.as_ptr(), pieces.len() as u32)
                .offset(at)
                .rw_flags(libc::RWF_DSYNC)
                .build();
        // SAFETY: the ring keeps the file, the pieces and the vectors that point to them until the kernel
        // is done. All three are on the heap, so moving them changes no address.
        let written = unsafe { ring.submit(&[entry], (self.clone(), pieces, vectors)) };
        Box::pin(async move {
            let (results, _) = written.await;
            match usize::try_from(results[0]) {
                Ok(written) if written == len => Ok(()),
                Ok(written) => Err(io::Error::other(format!("the disk took only {written} of {len} bytes"))),
                Err(_) => Err(io::Error::from_raw_os_error(-results[0])),
            }
        })
    }
}

impl Output {
    fn ring(&self) -> Option<&Ring> {
        let warn = |error: &io::Error| tracing::warn!(%error, "cannot make an io_uring; using pwrite");
        self.ring.as_ref()?.get_or_init(|| Ring::new().inspect_err(warn).ok()).as_ref()
    }

    fn write_on_helper(self: Arc<Self>, mut at: u64, pieces: Vec<Bytes>) -> Writing {
        COUNTERS.plain_writes.add(1);
        let written = tokio::task::spawn_blocking(move || {
            let _turn = self.buffered.as_ref().map(Mutex::lock);
            let mut slices: Vec<_> = pieces.iter().map(|piece| IoSlice::new(piece)).collect();
            let mut rest = &mut slices[..];
            while !rest.is_empty() {
                let written = rustix::io::retry_on_intr(|| rustix::io::pwritev(&self.file, rest, at))?;
                if written == 0 {
                    return Err(io::ErrorKind::WriteZero.into());
                }
                at += written as u64;
                IoSlice::advance_slices(&mut rest, written);
            }
            self.file.sync_data()
        });
        Box::pin(async move { written.await? })
    }
}

struct Vectors(Vec<libc::iovec>);

// SAFETY: only the kernel follows the pointers, and they lead into `Bytes`, which any thread may read.
unsafe impl Send for Vectors {}

impl Vectors {
    fn of(pieces: &[Bytes]) -> Self {
        let vector = |piece: &Bytes| libc::iovec { iov_base: piece.as_ptr() as *mut _, iov_len: piece.len() };
        Self(pieces.iter().map(vector).collect())
    }
}

struct Growing(File);

impl ReadFile for Growing {
    fn read(&self, at: u64, len: usize) -> io::Result<Bytes> {
        let lead = at as usize % BLOCK;
        let whole = (lead + len).next_multiple_of(BLOCK);
        let mut buffer = vec![0; whole + BLOCK];
        let start = buffer.as_ptr().align_offset(BLOCK);
        self.0.read_exact_at(&mut buffer[start..start + whole], at - lead as u64)?;
        COUNTERS.read_bytes.add(whole as u64);
        Ok(Bytes::from(buffer).slice(start + lead..start + lead + len))
    }

    fn read_into(&self, slab: &mut Slab, at: u64, len: usize) -> io::Result<Bytes> {
        let lead = at as usize % BLOCK;
        let (start, whole) = (slab.filled().len() + lead, (lead + len).next_multiple_of(BLOCK));
        slab.read_from(&self.0, at - lead as u64, whole)?;
        COUNTERS.direct_bytes.add(whole as u64);
        Ok(slab.share(start..start + len))
    }

    fn next_written(&self, at: u64) -> Option<u64> {
        match rustix::fs::seek(&self.0, SeekFrom::Data(at)) {
            Err(Errno::NXIO) => None,
            found => Some(found.unwrap_or(at)),
        }
    }
}

struct Sealed(Arc<File>);

impl ReadFile for Sealed {
    fn read(&self, at: u64, len: usize) -> io::Result<Bytes> {
        let mut buffer = vec![0; len];
        self.0.read_exact_at(&mut buffer, at)?;
        COUNTERS.read_bytes.add(len as u64);
        Ok(buffer.into())
    }

    fn view(&self, at: u64, len: usize) -> io::Result<Bytes> {
        // Where mapping fails, a read either works (kernels before 5.14) or names the real error.
        if len >= MAP_BYTES
            && let Ok(view) = map_file(&self.0, at, len)
        {
            COUNTERS.mapped_bytes.add(len as u64);
            return Ok(view);
        }
        self.read(at, len)
    }

    fn prefetch(&self, at: u64, len: usize) {
        if len >= READ_AHEAD_BYTES {
            return;
        }
        for done in (0..len).step_by(PREFETCH_STEP_BYTES) {
            let step = NonZeroU64::new(PREFETCH_STEP_BYTES.min(len - done) as u64);
            // Only a hint; the read that follows reports any error.
            let _ = rustix::fs::fadvise(&self.0, at + done as u64, step, Advice::WillNeed);
        }
    }

    fn spliceable(&self) -> Option<Arc<File>> {
        Some(self.0.clone())
    }
}
