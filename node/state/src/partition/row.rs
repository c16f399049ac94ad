//! Partitions as rows of a checkpoint or a snapshot.
//!
//! The key is `p` and the partition id. The value is a version byte, the standing, the last move, the
//! epoch base, the start, end and clean offsets, and then the epochs and the producers, each list after its
//! length. All numbers are big-endian.
//!
//! In version 2 the offset below which aborts are forgotten follows the version, and each producer is followed
//! by its open transaction and its last marker. Only a partition that has had transactions needs that version,
//! so a cluster at format 1 writes none.
//!
//! The pages of aborted transactions are rows of their own. Their key is `a`, the partition id and the page.

use bytes::{Buf, BufMut, TryGetError};
use loglane_records::{LeaderEpoch, Offset, PartitionId, ProducerId};

use super::{Page, Partition, Partitions, Producer, Standing};

const KEY: u8 = b'p';
const PAGE_KEY: u8 = b'a';
const PLAIN: u8 = 1;
const TRANSACTIONAL: u8 = 2;

#[derive(Debug, thiserror::Error)]
pub enum RowError {
    #[error("a partition's row has the unknown version {0}")]
    Version(u8),
    #[error("a partition's row has the unknown standing {0}")]
    Standing(u8),
    #[error("a row of aborted transactions belongs to no partition")]
    StrayPage,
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
        let mut rows: Vec<_> = std::mem::take(&mut self.changed).into_iter().map(row).collect();
        for (id, page) in std::mem::take(&mut self.changed_pages) {
            rows.push((page_key(id, page), self.by_id.get(&id).and_then(|it| it.aborts.encode(page))));
        }
        rows
    }

    pub fn rows(&self) -> Vec<(Vec<u8>, Vec<u8>)> {
        let mut rows = Vec::with_capacity(self.by_id.len());
        for (id, partition @ Partition { aborts, .. }) in self.held() {
            rows.push((key(id), partition.encode()));
            rows.extend(aborts.pages().filter_map(|page| Some((page_key(id, page), aborts.encode(page)?))));
        }
        rows
    }

    /// Reads the partitions' rows, and passes over any others. A partition's pages must be in order.
    pub fn from_rows(rows: &[(Vec<u8>, Vec<u8>)]) -> Result<Self, RowError> {
        let mut partitions = Self::default();
        for (key, value) in rows {
            if let Some(mut id) = key.strip_prefix(&[KEY]) {
                partitions.insert(PartitionId::from_bits(id.try_get_u64()?), Partition::decode(value)?);
            }
        }
        for (key, value) in rows {
            if let Some(mut id) = key.strip_prefix(&[PAGE_KEY]) {
                let partition = partitions.by_id.get_mut(&PartitionId::from_bits(id.try_get_u64()?));
                partition.ok_or(RowError::StrayPage)?.aborts.extend_from(value)?;
            }
        }
        Ok(partitions)
    }

    /// The partitions here of which `rows`, a later state, has forgotten more aborts, and up to where.
    pub fn forgotten_since(&self, rows: &[(Vec<u8>, Vec<u8>)]) -> Vec<(PartitionId, Offset)> {
        let newly = |(key, value): &(Vec<u8>, Vec<u8>)| {
            let id = PartitionId::from_bits(key.strip_prefix(&[KEY])?.try_get_u64().ok()?);
            let (_, forgotten) = take_head(&mut &value[..]).ok()?;
            (self.find(id)?.forgotten < forgotten).then_some((id, forgotten))
        };
        rows.iter().filter_map(newly).collect()
    }
}

/// A row's version, and the offset below which its aborts are forgotten.
fn take_head(row: &mut &[u8]) -> Result<(u8, Offset), RowError> {
    match row.try_get_u8()? {
        PLAIN => Ok((PLAIN, Offset(0))),
        TRANSACTIONAL => Ok((TRANSACTIONAL, Offset(row.try_get_i64()?))),
        unknown => Err(RowError::Version(unknown)),
    }
}

fn key(id: PartitionId) -> Vec<u8> {
    [&[KEY][..], &id.to_bits().to_be_bytes()].concat()
}

fn page_key(id: PartitionId, Page(first): Page) -> Vec<u8> {
    [&[PAGE_KEY][..], &id.to_bits().to_be_bytes(), &first.0.to_be_bytes()].concat()
}

impl Partition {
    /// All but its aborted transactions.
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(64 + self.producers.len() * size_of::<(ProducerId, Producer)>());
        let is_plain =
            self.forgotten == Offset(0) && !self.producers.values().any(Producer::is_transactional);
        let version = if is_plain { PLAIN } else { TRANSACTIONAL };
        out.put_u8(version);
        if version == TRANSACTIONAL {
            out.put_i64(self.forgotten.0);
        }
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
            if version == TRANSACTIONAL {
                producer.encode_transactions(&mut out);
            }
        }
        out
    }

    pub(super) fn decode(mut row: &[u8]) -> Result<Self, RowError> {
        let (version, forgotten) = take_head(&mut row)?;
        let mut partition = Self {
            forgotten,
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
            let (id, mut producer) = (ProducerId(row.try_get_i64()?), Producer::decode(&mut row)?);
            if version == TRANSACTIONAL {
                producer.decode_transactions(&mut row)?;
            }
            partition.open.extend(producer.open.map(|first| (first, id)));
            partition.producers.insert(id, producer);
        }
        Ok(partition)
    }
}
