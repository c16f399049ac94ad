//! Partitions as rows of a checkpoint or a snapshot.
//!
//! The key is `p` and the partition id. The value is a version byte, the standing, the last move, the
//! epoch base, the start, end and clean offsets, and then the epochs and the producers, each list after its
//! length. All numbers are big-endian.

use bytes::{Buf, BufMut, TryGetError};
use loglane_records::{LeaderEpoch, Offset, PartitionId, ProducerId};

use super::{Partition, Partitions, Producer, Standing};

const KEY: u8 = b'p';
const VERSION: u8 = 1;

#[derive(Debug, thiserror::Error)]
pub enum RowError {
    #[error("a partition's row has the unknown version {0}")]
    Version(u8),
    #[error("a partition's row has the unknown standing {0}")]
    Standing(u8),
    #[error("a partition's row is cut short")]
    Short(#[from] TryGetError),
}

impl Partitions {
    /// The rows that changed since the last call; `None` for a partition that is gone.
    pub fn changed_rows(&mut self) -> Vec<(Vec<u8>, Option<Vec<u8>>)> {
        let row = |id| {
            let partition = self.by_id.get_mut(&id);
            let value = partition.map(|partition| {
                partition.changed = false;
                partition.encode()
            });
            (key(id), value)
        };
        std::mem::take(&mut self.changed).into_iter().map(row).collect()
    }

    pub fn rows(&self) -> Vec<(Vec<u8>, Vec<u8>)> {
        self.held().map(|(id, partition)| (key(id), partition.encode())).collect()
    }

    /// Reads the partitions' rows, and passes over any others.
    pub fn from_rows(rows: &[(Vec<u8>, Vec<u8>)]) -> Result<Self, RowError> {
        let mut partitions = Self::default();
        for (key, value) in rows {
            if let Some(mut id) = key.strip_prefix(&[KEY]) {
                partitions.insert(PartitionId::from_bits(id.try_get_u64()?), Partition::decode(value)?);
            }
        }
        Ok(partitions)
    }
}

fn key(id: PartitionId) -> Vec<u8> {
    [&[KEY][..], &id.to_bits().to_be_bytes()].concat()
}

impl Partition {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(64 + self.producers.len() * size_of::<(ProducerId, Producer)>());
        out.put_u8(VERSION);
        out.put_u8(self.standing as u8);
        out.put_u64(self.moved_by);
        out.put_i32(self.epoch_base);
        [self.start, self.end, self.clean].into_iter().for_each(|offset| out.put_i64(offset.0));
        out.put_u32(self.epochs.len() as u32);
        for (epoch, first) in &self.epochs {
            out.put_i32(epoch.0);
            out.put_i64(first.0);
        }
        out.put_u32(self.producers.len() as u32);
        for (id, producer) in &self.producers {
            out.put_i64(id.0);
            producer.encode(&mut out);
        }
        out
    }

    pub(super) fn decode(mut row: &[u8]) -> Result<Self, RowError> {
        let version = row.try_get_u8()?;
        if version != VERSION {
            return Err(RowError::Version(version));
        }
        let mut partition = Self {
            standing: match row.try_get_u8()? {
                0 => Standing::Served,
                1 => Standing::Expected,
                2 => Standing::Sealed,
                unknown => return Err(RowError::Standing(unknown)),
            },
            moved_by: row.try_get_u64()?,
            epoch_base: row.try_get_i32()?,
            start: Offset(row.try_get_i64()?),
            end: Offset(row.try_get_i64()?),
            clean: Offset(row.try_get_i64()?),
            ..Self::default()
        };
        for _ in 0..row.try_get_u32()? {
            partition.epochs.push((LeaderEpoch(row.try_get_i32()?), Offset(row.try_get_i64()?)));
        }
        for _ in 0..row.try_get_u32()? {
            partition.producers.insert(ProducerId(row.try_get_i64()?), Producer::decode(&mut row)?);
        }
        Ok(partition)
    }
}
