//! Reading large batches past the page cache, the first time that each is wanted. It blocks.
//!
//! Other lanes' entries lie between a reader's batches, so the kernel would cache them in 4 KiB pages, at
//! several times the cost of a direct read into huge ones. A batch that is wanted again has more than one
//! reader, and those share it through the page cache.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use loglane_io::{BLOCK, Pool, Slab, Stage};
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use tokio::time::Instant;

use crate::Position;
use crate::extent::Extent;
use crate::segments::Segments;

/// Direct reads are made one after another, so only long ones keep a disk busy.
const LARGE_BYTES: usize = 512 << 10;

const SLAB_BYTES: usize = 4 << 20;

/// A batch that was read ahead is dropped if nobody has come for it in this time.
const PATIENCE: Duration = Duration::from_secs(10);

/// At least this many batches are remembered as served, which is 16 GiB of them or more.
const SERVED_BATCHES: usize = 32 << 10;

pub(crate) struct Direct {
    /// It keeps no slab for reuse, since a socket may still hold its pages.
    pool: Arc<Pool>,
    /// Once slabs take this much, those in answers included, reads go through the page cache.
    limit_bytes: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Those that have room left and are not being read into.
    slabs: Vec<Slab>,
    ahead: FxHashMap<Position, (Instant, Loading)>,
    served: FxHashSet<Position>,
    served_earlier: FxHashSet<Position>,
}

/// Whoever comes first reads the batch, and the other waits.
type Loading = Arc<OnceLock<Option<Bytes>>>;

pub(crate) fn is_large(extent: &Extent) -> bool {
    extent.size() >= LARGE_BYTES
}

impl Direct {
    pub fn new(limit_bytes: usize) -> Self {
        Self { pool: Pool::new(SLAB_BYTES, 0), limit_bytes, state: Mutex::default() }
    }

    /// The batch, verified, in memory that is never written again. With `None` the caller reads it in the
    /// ordinary way, which also names any damage.
    pub fn take(&self, segments: &Segments, extent: &Extent) -> Option<Bytes> {
        if !is_large(extent) {
            return None;
        }
        let loading = self.state.lock().serve(extent.at)?;
        loading.get_or_init(|| self.load(segments, extent)).clone()
    }

    /// Returns the batches that it leaves to the page cache.
    pub fn read_ahead(&self, segments: &Segments, extents: Vec<Extent>) -> Vec<Extent> {
        let mut state = self.state.lock();
        let expected: Vec<_> = extents.iter().map(|extent| state.expect(extent)).collect();
        drop(state);
        let is_left = |(extent, loading): &(Extent, Option<Loading>)| {
            loading.as_ref().is_none_or(|it| it.get_or_init(|| self.load(segments, extent)).is_none())
        };
        extents.into_iter().zip(expected).filter(is_left).map(|(extent, _)| extent).collect()
    }

    fn load(&self, segments: &Segments, extent: &Extent) -> Option<Bytes> {
        let file = segments.open(extent.at.segment(), Stage::Growing).ok()?;
        let needed = (extent.at.offset() as usize % BLOCK + extent.size()).next_multiple_of(BLOCK);
        let mut slab = self.slab(needed)?;
        let bytes = file.read_into(&mut slab, extent.at.offset(), extent.size()).ok()?;
        self.state.lock().slabs.push(slab);
        extent.matches(&bytes).then_some(bytes)
    }

    fn slab(&self, needed: usize) -> Option<Slab> {
        let mut state = self.state.lock();
        let used = state.slabs.pop();
        let abandoned: Vec<_> = state.ahead.extract_if(|_, (since, _)| since.elapsed() > PATIENCE).collect();
        drop(state);
        drop(abandoned);
        let fresh = || (self.pool.bytes_in_use() < self.limit_bytes).then(|| self.pool.take(needed));
        used.filter(|slab| slab.room() >= needed).or_else(fresh)
    }
}

impl State {
    fn was_served(&self, at: Position) -> bool {
        self.served.contains(&at) || self.served_earlier.contains(&at)
    }

    /// `None` unless this is the first time.
    fn serve(&mut self, at: Position) -> Option<Loading> {
        let is_first = !self.was_served(at);
        if self.served.len() >= SERVED_BATCHES {
            self.served_earlier = std::mem::take(&mut self.served);
        }
        self.served.insert(at);
        is_first.then(|| self.ahead.remove(&at).map(|(_, loading)| loading).unwrap_or_default())
    }

    fn expect(&mut self, extent: &Extent) -> Option<Loading> {
        (is_large(extent) && !self.was_served(extent.at)).then(|| {
            self.ahead.entry(extent.at).or_insert_with(|| (Instant::now(), Loading::default())).1.clone()
        })
    }
}
