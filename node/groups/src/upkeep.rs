//! What a coordinator does unasked. Each tick does a bounded share, so that none holds up its lane.

use std::sync::Arc;

use crate::context::Catalog;
use crate::coordinator::Coordinator;
use crate::group::Group;
use crate::record::offset_record_bytes;
use crate::table::{Place, StoredOffset};

const GROUPS_PER_TICK: usize = 64;
const OFFSETS_PER_TICK: usize = 50_000;
/// A tick turns to no further group once it has written this much.
const WRITE_BYTES_PER_TICK: usize = 256 << 10;
/// Counted as if every offset looked at were written.
const OFFSET_BYTES_PER_TICK: usize = 256 << 10;

/// The walks that are under way.
pub(crate) struct Upkeep {
    census: Option<Census>,
    /// The version of the topics that was last checked for deletions.
    topics_version: Option<u64>,
    /// How far the search for offsets of deleted topics has come.
    purge_from: Option<Place>,
}

/// How far a new leader's one walk over its groups has come.
enum Census {
    /// The groups with members, after this one. Only a group without members can have the empty id.
    Occupied(Arc<str>),
    /// All groups with records besides offsets, after this one.
    Recorded(Arc<str>),
    /// The groups with offsets, from this place on.
    Offsets(Place),
}

impl Default for Upkeep {
    fn default() -> Self {
        Self { census: Some(Census::Occupied(Arc::default())), topics_version: None, purge_from: None }
    }
}

impl Upkeep {
    pub fn is_due(&self, topics: &dyn Catalog) -> bool {
        self.census.is_some() || self.purge_from.is_some() || self.topics_version != Some(topics.version())
    }
}

impl Coordinator<'_> {
    /// Acts on deadlines that have passed. Call it at [`Shard::next_deadline`](crate::Shard::next_deadline).
    pub fn tick(&mut self) {
        let (now, mut offsets) = (self.cx.now.instant, 0);
        for _ in 0..GROUPS_PER_TICK {
            if self.working.unapplied.fresh_bytes() >= WRITE_BYTES_PER_TICK || offsets >= OFFSETS_PER_TICK {
                return;
            } else if let Some(group) = self.working.deadlines.pop_due(now) {
                self.with_group(&group, |group, step| group.expire(step));
            } else if let Some(group) = self.working.expiries.pop_due(now) {
                offsets += self.expire_offsets(&group);
            } else if let Some(census) = self.working.upkeep.census.take() {
                self.working.upkeep.census = self.count_next(census);
            } else {
                break;
            }
        }
        self.purge_deleted_topics();
    }

    /// Does for one group what a tick would, ahead of a request that members stand in the way of. Members'
    /// own requests do without, so that a coordinator that was held up hears them before it drops them.
    pub(crate) fn drop_overdue_members(&mut self, group: &str) {
        let deadline = self.working.groups.get(group).and_then(Group::next_deadline);
        if deadline.is_some_and(|at| at <= self.cx.now.instant) {
            self.with_group(group, |group, step| group.expire(step));
        }
    }

    /// Starts the sessions of one group, or its expiry. A group whose members all died with the last
    /// coordinator sends no request that would.
    fn count_next(&mut self, census: Census) -> Option<Census> {
        let stored = self.stored;
        let (group, next) = match census {
            Census::Occupied(last) => {
                let Some(group) = stored.occupied_after(&last) else {
                    // Their first offsets may come with a marker, of which the working state does not hear.
                    stored.pending.groups().for_each(|it| self.working.expiries.set(it, self.cx.now.instant));
                    return Some(Census::Recorded(Arc::default()));
                };
                self.with_group(group, |_, _| ());
                return Some(Census::Occupied(group.clone()));
            }
            Census::Recorded(last) => match stored.recorded_after(&last) {
                Some(group) => (group, Census::Recorded(group.clone())),
                None => return Some(Census::Offsets(Place::FIRST)),
            },
            Census::Offsets(first) => {
                stored.offsets.group_from(first).map(|(group, next)| (group, Census::Offsets(next)))?
            }
        };
        self.working.expiries.set(group, self.cx.now.instant);
        Some(next)
    }

    /// Reads ignore these offsets from the moment that the topic is deleted. This frees their room.
    fn purge_deleted_topics(&mut self) {
        let (topics, upkeep) = (self.cx.catalog, &mut self.working.upkeep);
        if upkeep.purge_from.is_none()
            && upkeep.topics_version.replace(topics.version()) != Some(topics.version())
            && self.stored.offsets.serials().any(|serial| topics.is_deleted(serial))
        {
            upkeep.purge_from = Some(Place::FIRST);
        }
        let Some(first) = upkeep.purge_from.take() else { return };

        let on_their_way = self.working.unapplied.offsets();
        let (mut dead, mut bytes) = (Vec::new(), 0);
        for (place, group, block) in self.stored.offsets.blocks_from(first) {
            if bytes >= OFFSET_BYTES_PER_TICK {
                upkeep.purge_from = Some(place);
                break;
            }
            for StoredOffset { topic, partition, value } in block {
                bytes += offset_record_bytes(group, topic, "");
                // A tombstone would also erase what a transaction has for a new topic of the same name.
                if !topics.is_deleted(value.serial) || self.stored.pending.contains(group, topic, partition) {
                    continue;
                }
                if on_their_way.contains(&(group, &**topic, partition)) {
                    // That record may be for a new topic of the same name. Look again once it is applied.
                    upkeep.topics_version = None;
                } else {
                    dead.push((group, topic, partition));
                }
            }
        }
        for (group, topic, partition) in dead {
            self.working.unapplied.delete_offset(group, topic, partition);
        }
    }
}
