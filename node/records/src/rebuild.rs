//! A batch made anew from another: without some records, or in another codec.

use std::ops::ControlFlow;

use bytes::Bytes;

use crate::batch::{field, set};
use crate::builder::seal;
use crate::{Batch, BatchError, Compression, HEADER_BYTES, NO_TIMESTAMP, Record, ValidBatch};

/// What is left of a batch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Retained {
    All,
    Some(Bytes),
    None,
}

impl Batch<'_> {
    /// Drops the records that `keep` refuses. The others keep their offsets, and the batch keeps its first
    /// and last offset, its producer and its codec, as under Kafka's compaction.
    pub fn retain(&self, keep: impl FnMut(&Record<'_>) -> bool) -> Result<Retained, BatchError> {
        Ok(match self.unpack(keep)? {
            (_, count) if count == self.record_count() => Retained::All,
            (_, 0) => Retained::None,
            (bytes, count) => Retained::Some(seal(bytes, count, self.compression())),
        })
    }

    /// The batch without any record. It still takes a reader past its offsets.
    pub fn emptied(&self) -> Bytes {
        seal(self.bytes[..HEADER_BYTES].to_vec(), 0, Compression::None)
    }

    /// The header and the kept records without compression, and their number.
    fn unpack(&self, mut keep: impl FnMut(&Record<'_>) -> bool) -> Result<(Vec<u8>, i32), BatchError> {
        let (mut bytes, mut count, mut max_timestamp) =
            (self.bytes[..HEADER_BYTES].to_vec(), 0, NO_TIMESTAMP);
        self.for_each_record(|record| {
            if keep(&record) {
                bytes.extend_from_slice(record.encoded);
                (count, max_timestamp) = (count + 1, max_timestamp.max(record.timestamp));
            }
            ControlFlow::<()>::Continue(())
        })?;
        set(&mut bytes, field::MAX_TIMESTAMP, max_timestamp.to_be_bytes());
        Ok((bytes, count))
    }
}

impl ValidBatch {
    /// The same records in another codec, unless the batch is then larger than `max_bytes`.
    pub fn recompress(self, codec: Compression, max_bytes: usize) -> Result<Self, BatchError> {
        let (plain, count) = self.batch().unpack(|_| true)?;
        match seal(plain, count, codec) {
            bytes if bytes.len() > max_bytes => {
                Err(BatchError::TooLarge { bytes: bytes.len(), limit: max_bytes })
            }
            bytes => Ok(Self { bytes, ..self }),
        }
    }
}
