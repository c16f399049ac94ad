//! What a coordinator does unasked. Each tick does a bounded share, so that none holds up its lane.

use std::sync::Arc;

use crate::context::Topics;
use crate::coordinator::Coordinator;
use crate::record::offset_record_bytes;
use crate::stored::{Place, StoredOffset};

const GROUPS_PER_TICK: usize = 64;
/// Counted as if every offset looked at were written.
const OFFSET_BYTES_PER_TICK: usize = 256 << 10;

/// The walks that are under way.
pub(crate) struct Upkeep {
    /// The last stored group whose sessions were started. No group's id is empty.
    adopted_through: Option<Arc<str>>,
    /// The version of the topics that was last checked for deletions.
    topics_version: Option<u64>,
    /// How far the search for offsets of deleted topics has come.
    purge_from: Option<Place>,
}

impl Default for Upkeep {
    fn default() -> Self {
        Self { adopted_through: Some(Arc::default()), topics_version: None, purge_from: None }
    }
}

impl Upkeep {
    pub fn is_due(&self, topics: &dyn Topics) -> bool {
        self.adopted_through.is_some()
            || self.purge_from.is_some()
            || self.topics_version != Some(topics.version())
    }
}

impl Coordinator<'_> {
    /// Acts on deadlines that have passed. Call it at [`Shard::next_deadline`](crate::Shard::next_deadline).
    pub fn tick(&mut self) {
        for _ in 0..GROUPS_PER_TICK {
            let Some(group) = self.working.deadlines.pop_due(self.cx.now.instant) else { break };
            self.with_group(&group, |group, step| group.expire(step));
        }
        self.adopt_groups();
        self.purge_deleted_topics();
    }

    /// A group whose members all died with the last coordinator sends no request that would start
    /// their sessions here, and would keep them for ever.
    fn adopt_groups(&mut self) {
        for _ in 0..GROUPS_PER_TICK {
            let cursor = &mut self.working.upkeep.adopted_through;
            *cursor = cursor.as_ref().and_then(|last| self.stored.occupied_after(last)).cloned();
            let Some(group) = cursor.clone() else { break };
            self.with_group(&group, |_, _| ());
        }
    }

    /// Reads ignore these offsets from the moment that the topic is deleted. This frees their room.
    fn purge_deleted_topics(&mut self) {
        let (topics, upkeep) = (self.cx.topics, &mut self.working.upkeep);
        if upkeep.purge_from.is_none()
            && upkeep.topics_version.replace(topics.version()) != Some(topics.version())
            && self.stored.serials().any(|serial| topics.is_deleted(serial))
        {
            upkeep.purge_from = Some(Place::FIRST);
        }
        let Some(first) = upkeep.purge_from.take() else { return };

        let on_their_way = self.working.unapplied.offsets();
        let (mut dead, mut bytes) = (Vec::new(), 0);
        for (place, group, StoredOffset { topic, partition, value }) in self.stored.offsets_from(first) {
            if bytes >= OFFSET_BYTES_PER_TICK {
                upkeep.purge_from = Some(place);
                break;
            }
            bytes += offset_record_bytes(group, topic, "");
            if !topics.is_deleted(value.serial) {
                continue;
            }
            if on_their_way.contains_key(&(group, &**topic, partition)) {
                // That record may be for a new topic of the same name. Look again once it is applied.
                upkeep.topics_version = None;
            } else {
                dead.push((group, topic, partition));
            }
        }
        for (group, topic, partition) in dead {
            self.working.unapplied.delete_offset(group, topic, partition);
        }
    }
}
