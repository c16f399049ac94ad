//! Stand-ins for batches that a replica needs and no peer can read.
//!
//! A stand-in is zeros under the index entry of the real batch, so it is damaged like the peers' copies: a read of it
//! fails, and a repair replaces it once some peer has the batch again. A mere gap would look like compaction.

use loglane_records::{HEADER_BYTES, LeaderEpoch, Offset, PartitionId};

use crate::cursor::Cursor;
use crate::extent::{Extent, MAX_COUNT};
use crate::frame::{Frame, Payload};
use crate::log::Log;
use crate::store::Shared;
use crate::{Error, LaneStore, MAX_PAYLOAD_BYTES};

/// What the index knows of a batch, apart from its place. Peers exchange it in this encoding.
#[derive(Clone, Copy, prost::Message)]
pub struct Outline {
    #[prost(int64, tag = "1")]
    pub last: i64,
    #[prost(int32, tag = "2")]
    last_offset_delta: i32,
    #[prost(int32, tag = "3")]
    epoch: i32,
    #[prost(int64, tag = "4")]
    time: i64,
    #[prost(uint32, tag = "5")]
    pub len: u32,
}

impl Outline {
    pub fn base(&self) -> Offset {
        Offset(self.last.saturating_sub(self.last_offset_delta.into()))
    }
}

impl LaneStore {
    /// The batch that a read from `from` starts with.
    pub async fn outline(&self, partition: PartitionId, from: Offset) -> Option<Outline> {
        let lane = self.clone();
        let find = move |_: &Shared| Cursor::new(&lane, partition, from, Offset(MAX_COUNT)).peek();
        let Extent { last, last_offset_delta, epoch, time, len, .. } =
            self.shared.read_cold(find).await.ok()??;
        Some(Outline { last: last.0, last_offset_delta, epoch: epoch.0, time, len })
    }

    /// Like [`append_pulled`](Self::append_pulled), for a stand-in, which it also lists as damage.
    pub fn append_stand_in(&self, partition: PartitionId, outline: Outline) -> Result<(), Error> {
        let Outline { last, last_offset_delta, epoch, time, len } = outline;
        let is_possible = last < MAX_COUNT
            && (0..=last).contains(&last_offset_delta.into())
            && (HEADER_BYTES..=MAX_PAYLOAD_BYTES).contains(&(len as usize));
        let zeros = is_possible.then(|| vec![0; len as usize]).ok_or(Error::BadPull(partition))?;
        let payload = Payload::new(&zeros);
        let mut index = self.index();
        let append = |log: &mut Log| {
            let at = log.append(Frame::Pulled(self.id()), payload);
            // What is cached is served unchecked.
            log.tail.withhold_last();
            at
        };
        let (at, last, epoch) = (self.shared.append(append, None), Offset(last), LeaderEpoch(epoch));
        let extent = Extent { last, at, time, max_time: time, len, last_offset_delta, epoch };
        if let Some(extent) = index.add_extent(partition, extent) {
            index.0.damaged.insert((partition, last), extent);
            self.shared.damage_found.notify_one();
        }
        Ok(())
    }
}
