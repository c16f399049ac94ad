//! Places in the shared log.

use std::fmt;
use std::ops::Add;

/// Files are numbered from here if they are packs, and from 1 if they are segments of the log.
pub(crate) const FIRST_PACK: u32 = 1 << 31;

pub(crate) fn is_pack(number: u32) -> bool {
    number >= FIRST_PACK
}

/// A byte of the store: a file's number and an offset in it. Later bytes of the log compare greater.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position(pub(crate) u64);

impl Position {
    pub(crate) fn new(segment: u32, offset: u64) -> Self {
        Self(u64::from(segment) << 32 | offset)
    }

    pub(crate) fn segment(self) -> u32 {
        (self.0 >> 32) as u32
    }

    pub(crate) fn offset(self) -> u64 {
        self.0 & u64::from(u32::MAX)
    }

    /// Whether `bytes` from here would still be in the same file.
    pub(crate) fn has_room_for(self, bytes: usize) -> bool {
        self.offset() + bytes as u64 <= u64::from(u32::MAX)
    }

    /// Sorts packs before the log, whose batches are younger.
    pub(crate) fn age_order(self) -> u64 {
        self.0 ^ u64::from(FIRST_PACK) << 32
    }

    /// Whether it is in the log, at `floor` or later.
    pub(crate) fn is_from(self, floor: Option<Self>) -> bool {
        floor.is_some_and(|floor| floor.age_order() <= self.age_order())
    }

    /// The distance from an earlier byte of the same segment.
    pub(crate) fn since(self, earlier: Self) -> usize {
        (self.0 - earlier.0) as usize
    }
}

/// Meaningful within one payload.
impl Add<usize> for Position {
    type Output = Self;

    fn add(self, bytes: usize) -> Self {
        Self(self.0 + bytes as u64)
    }
}

impl fmt::Debug for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.segment(), self.offset())
    }
}
