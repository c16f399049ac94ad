//! Reading from the segments, for one cold read. It blocks.

use std::sync::Arc;

use bytes::Bytes;
use loglane_io::ReadFile;
use loglane_records::LaneId;

use crate::frame::{Frame, HEADER_BYTES};
use crate::lane_log::Slot;
use crate::store::Shared;
use crate::{Error, Position};

/// Keeps the last segment open, since reads come in order of position.
pub(crate) struct Files<'a> {
    shared: &'a Shared,
    last: Option<(u32, Arc<dyn ReadFile>)>,
}

impl<'a> Files<'a> {
    pub fn new(shared: &'a Shared) -> Self {
        Self { shared, last: None }
    }

    pub fn open(&mut self, segment: u32) -> Result<&dyn ReadFile, Error> {
        let open = match self.last.take() {
            Some(last) if last.0 == segment => last,
            _ => {
                let stage = self.shared.log.lock().stage(segment);
                (segment, self.shared.segments.open(segment, stage)?)
            }
        };
        Ok(&*self.last.insert(open).1)
    }

    pub fn view(&mut self, at: Position, len: usize) -> Result<Bytes, Error> {
        self.open(at.segment())?
            .view(at.offset(), len)
            .map_err(|cause| self.shared.segments.unreadable(at, cause))
    }

    /// An entry's payload, verified.
    pub fn entry(&mut self, lane: LaneId, slot: &Slot) -> Result<Bytes, Error> {
        let segments = &self.shared.segments;
        let at = Position(slot.at.0 - HEADER_BYTES as u64);
        let frame = self.open(at.segment())?.read(at.offset(), HEADER_BYTES + slot.len as usize);
        let frame = frame.map_err(|cause| segments.unreadable(at, cause))?;
        let payload = frame.slice(HEADER_BYTES..);
        match segments.header(&frame, at, segments.get(at.segment())?.salt)? {
            Some(header) if header.frame == Frame::Entry(lane, slot.id) && header.matches(&payload) => {
                Ok(payload)
            }
            _ => Err(segments.damaged(at)),
        }
    }
}
