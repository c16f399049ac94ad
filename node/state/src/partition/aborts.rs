//! A partition's aborted transactions, for as long as some replica may hold their records.
//!
//! They are stored in pages, each for the markers in one span of offsets, so a checkpoint writes only the
//! pages that have changed. A page is a version byte and then each abort's four numbers, big-endian.

use std::collections::VecDeque;

use bytes::{Buf, BufMut};
use loglane_records::{Aborted, Offset, ProducerId};

use super::RowError;

const VERSION: u8 = 1;
/// An abort takes two offsets or more, so a page holds at most 64 KiB.
const PAGE_OFFSETS: i64 = 4096;

/// In the order of their markers.
#[derive(Debug, Default)]
pub struct Aborts(VecDeque<Abort>);

#[derive(Clone, Copy, Debug)]
pub(super) struct Abort {
    pub aborted: Aborted,
    /// No transaction that ends later begins below this.
    pub stable: Offset,
}

/// Names a page by the lowest offset of its span.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Page(pub Offset);

impl Page {
    pub fn of(marker: Offset) -> Self {
        Self(Offset(marker.0 - marker.0 % PAGE_OFFSETS))
    }

    fn end(self) -> Offset {
        self.0 + PAGE_OFFSETS
    }
}

impl Aborts {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = Aborted> {
        self.0.iter().map(|it| it.aborted)
    }

    /// The first whose marker is at `offset` or later.
    pub fn first_from(&self, offset: Offset) -> Option<Aborted> {
        self.ending_from(offset).next().map(|it| it.aborted)
    }

    /// Those that a reader of the offsets from `from` to `below` must know of, by their first offset.
    pub fn overlapping(&self, from: Offset, below: Offset) -> Vec<Aborted> {
        let mut found = Vec::new();
        for Abort { aborted, stable } in self.ending_from(from) {
            found.extend((aborted.first < below).then_some(aborted));
            if *stable >= below {
                break;
            }
        }
        found.sort_unstable_by_key(|it: &Aborted| it.first);
        found
    }

    /// The first page with a marker from `offset` on, and the offset from which to ask for the next.
    pub fn page_from(&self, offset: Offset) -> Option<(Vec<u8>, Offset)> {
        let page = Page::of(self.first_from(offset)?.marker);
        Some((self.encode(page)?, page.end()))
    }

    pub(super) fn push(&mut self, abort: Abort) {
        self.0.push_back(abort);
    }

    /// Drops those whose markers lie under `below`, and returns the pages that this changes.
    pub(super) fn forget(&mut self, below: Offset) -> Vec<Page> {
        if self.0.front().is_none_or(|it| it.aborted.marker >= below) {
            return Vec::new();
        }
        let count = self.0.partition_point(|it| it.aborted.marker < below);
        let mut pages: Vec<_> = self.0.drain(..count).map(|it| Page::of(it.aborted.marker)).collect();
        pages.dedup();
        if self.0.len() <= self.0.capacity() / 4 {
            self.0.shrink_to(self.0.len() * 2);
        }
        pages
    }

    pub(super) fn pages(&self) -> impl Iterator<Item = Page> {
        let first_from = |offset| self.first_from(offset).map(|it| Page::of(it.marker));
        std::iter::successors(first_from(Offset(0)), move |page| first_from(page.end()))
    }

    /// `None` if the page is empty.
    pub(super) fn encode(&self, page: Page) -> Option<Vec<u8>> {
        let mut out = vec![VERSION];
        for Abort { aborted, stable } in
            self.ending_from(page.0).take_while(|it| it.aborted.marker < page.end())
        {
            [aborted.producer.0, aborted.first.0, aborted.marker.0, stable.0]
                .into_iter()
                .for_each(|number| out.put_i64(number));
        }
        (out.len() > 1).then_some(out)
    }

    /// Adds those of a page's aborts that follow the last one here, and returns the page if there were any.
    pub(super) fn extend_from(&mut self, mut page: &[u8]) -> Result<Option<Page>, RowError> {
        let version = page.try_get_u8()?;
        if version != VERSION {
            return Err(RowError::Version(version));
        }
        let mut changed = None;
        while page.has_remaining() {
            let producer = ProducerId(page.try_get_i64()?);
            let mut offset = || page.try_get_i64().map(Offset);
            let (first, marker, stable) = (offset()?, offset()?, offset()?);
            if self.0.back().is_none_or(|last| last.aborted.marker < marker) {
                self.push(Abort { aborted: Aborted { producer, first, marker }, stable });
                changed = Some(Page::of(marker));
            }
        }
        Ok(changed)
    }

    fn ending_from(&self, offset: Offset) -> impl Iterator<Item = &Abort> {
        self.0.range(self.0.partition_point(|it| it.aborted.marker < offset)..)
    }
}
