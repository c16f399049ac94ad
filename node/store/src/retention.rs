//! Finding where a partition should start, if only so much of it is to be kept.

use loglane_records::{Offset, PartitionId};

use crate::cursor::Cursor;
use crate::index::Partition;
use crate::{Error, LaneStore};

/// The most batches of one partition that one call passes, since checkpoints wait meanwhile.
const MAX_BATCHES: usize = 1 << 20;

/// How much of a partition is to be kept. A batch goes if it is the first and either limit says so.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Keep {
    /// A batch goes if all its timestamps are lower.
    pub since_ms: Option<i64>,
    /// A batch goes if those after it hold at least this much.
    pub bytes: Option<u64>,
}

impl Keep {
    /// What memory alone can tell.
    fn may_cut(&self, state: &Partition) -> bool {
        let oldest =
            state.oldest.filter(|(start, _)| *start == state.start).map_or(i64::MIN, |(_, time)| time);
        state.start < state.summary.end
            && (self.since_ms.is_some_and(|since| oldest < since)
                || self.bytes.is_some_and(|bytes| state.size() > bytes))
    }
}

impl LaneStore {
    /// The new start of each partition that holds more than it should keep. One that does not costs a lookup
    /// in memory. A batch without timestamps counts as made at the `now_ms` of the first call that met it.
    pub async fn overdue(
        &self,
        mut limits: Vec<(PartitionId, Keep)>,
        now_ms: i64,
    ) -> Result<Vec<(PartitionId, Offset)>, Error> {
        {
            let index = self.index.lock();
            limits.retain(|(partition, keep)| index.get(*partition).is_some_and(|state| keep.may_cut(state)));
        }
        if limits.is_empty() {
            return Ok(Vec::new());
        }
        // A partition's size must be that of the very batches that are walked, or too many would go.
        let (lane, ledger) = (self.clone(), self.shared.ledger.clone().lock_owned().await);
        let find = move |_: &_| {
            let cut = |(partition, keep)| {
                Some(lane.cut(partition, keep, now_ms).transpose()?.map(|at| (partition, at)))
            };
            let cuts = limits.into_iter().filter_map(cut).collect();
            drop(ledger);
            cuts
        };
        self.shared.read_cold(find).await
    }

    fn cut(&self, partition: PartitionId, keep: Keep, now_ms: i64) -> Result<Option<Offset>, Error> {
        let index = self.index.lock();
        let Some(state) = index.get(partition) else { return Ok(None) };
        let (born, start, end, mut size) = (state.born, state.start, state.summary.end, state.size());
        let (counted_from, mut undated) = (state.upkeep().start, index.undated.get(&partition).copied());
        drop(index);

        let mut cursor = Cursor::over(&self.shared, self.id(), &self.index, partition, counted_from..end);
        cursor.shows_trimmed = true;
        let (mut cut, mut oldest) = (start, None);
        for _ in 0..MAX_BATCHES {
            let Some(extent) = cursor.peek()? else { break };
            let time = match undated {
                _ if extent.time >= 0 || extent.last < start => extent.time,
                Some((below, met_ms)) if extent.last < below => met_ms,
                _ => undated.insert((end, now_ms)).1,
            };
            size = size.saturating_sub(extent.len.into());
            let goes = keep.since_ms.is_some_and(|since| time < since)
                || keep.bytes.is_some_and(|bytes| size >= bytes);
            if extent.last >= start && !goes {
                oldest = Some((cut, time));
                break;
            }
            cut = cut.max(extent.last + 1);
            cursor.advance();
        }

        let mut index = self.index.lock();
        let Some(state) = index.get_same(partition, born) else { return Ok(None) };
        state.oldest = oldest;
        index.undated.extend(undated.map(|undated| (partition, undated)));
        Ok((cut > start).then_some(cut))
    }
}
