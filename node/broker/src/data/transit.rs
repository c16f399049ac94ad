//! The steps of a partition's move, as a lane's leader drafts them and its replicas apply them.

use bytes::{Bytes, BytesMut};
use loglane_records::PartitionId;
use loglane_state::partition::Standing;
use loglane_store::IndexWriter;

use super::DataMachine;
use super::command::{ShardRow, Step, Transit};

pub(crate) fn draft_expect(draft: &mut BytesMut, id: PartitionId, by: u64) {
    Transit::new(Step::Expect, id, by).draft(draft);
}

pub(crate) fn draft_stow(draft: &mut BytesMut, id: PartitionId, by: u64, shard_rows: Vec<ShardRow>) {
    Transit { shard_rows, ..Transit::new(Step::Stow, id, by) }.draft(draft);
}

pub(crate) fn draft_stow_aborts(draft: &mut BytesMut, id: PartitionId, by: u64, page: Bytes) {
    Transit { state: page, ..Transit::new(Step::StowAborts, id, by) }.draft(draft);
}

pub(crate) fn draft_adopt(draft: &mut BytesMut, id: PartitionId, by: u64, state: Bytes, epoch_base: i32) {
    Transit { state, epoch_base, ..Transit::new(Step::Adopt, id, by) }.draft(draft);
}

pub(crate) fn draft_release(draft: &mut BytesMut, id: PartitionId, by: u64) {
    Transit::new(Step::Release, id, by).draft(draft);
}

impl DataMachine {
    /// As leader, takes no more writes for the partition.
    pub fn seal(&mut self, draft: &mut BytesMut, id: PartitionId, by: u64) {
        if self.serves(id) && self.partitions.can_seal(id, by) {
            self.pending.seal(id);
            Transit::new(Step::Seal, id, by).draft(draft);
        }
    }

    pub(super) fn apply_transit(&mut self, transit: Transit, index: &mut IndexWriter<'_>) {
        let (id, by) = (PartitionId::from_bits(transit.partition), transit.by);
        match transit.step() {
            Step::Expect if self.partitions.expect(id, by) => self.clear(id, index),
            Step::Release if self.partitions.release(id, by) => self.clear(id, index),
            Step::Stow if self.partitions.standing(id) == Some((Standing::Expected, by)) => {
                self.shards.stow(id, &transit.shard_rows);
            }
            Step::StowAborts => {
                let stowed = self.partitions.stow_aborts(id, by, &transit.state);
                stowed.expect("a partition moves between nodes that share a format");
            }
            Step::Adopt => {
                let adopted = self.partitions.adopt(id, by, &transit.state, transit.epoch_base);
                if adopted.expect("a partition moves between nodes that share a format") {
                    // The copy may have begun before the old lane last moved the start.
                    self.partitions.get(id).into_iter().for_each(|it| index.trim(id, it.start()));
                    self.shards.adopt(id);
                }
            }
            Step::Seal if self.partitions.seal(id, by) => {
                self.pending.forget(id);
                self.shards.seal(id);
                self.watchers.gone(id);
            }
            Step::Expect | Step::Release | Step::Stow | Step::Seal => {}
        }
    }

    fn clear(&mut self, id: PartitionId, index: &mut IndexWriter<'_>) {
        index.remove(id);
        self.shards.release(id);
    }
}
