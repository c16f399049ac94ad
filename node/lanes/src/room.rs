//! What a lane does while some of its disks are nearly full.

use std::sync::atomic::Ordering;

use loglane_records::{LaneId, NodeId};

use crate::Replica;
use crate::lane::Core;

/// More than deletions and offset commits need, for which the reserve is kept.
const SMALL_APPEND_BYTES: usize = 64 << 10;

impl Core {
    pub(crate) fn lacks_room(&self, node: NodeId) -> bool {
        match self.link.directory.presence(node) {
            Some(presence) => presence.lacks_room,
            None => node == self.link.me.node && !self.link.store.has_room(),
        }
    }

    /// Records that only a minority can store would never commit, and would block the deletions behind them.
    pub(crate) fn note_room(&self) {
        self.has_room.store(self.has_majority(|node| !self.lacks_room(node)), Ordering::Relaxed);
    }

    /// A follower that has used half its reserve drops out, and catches up when it has room again. If the
    /// lane cannot do without it, it still takes small entries, since those may be what frees the room.
    pub(crate) fn turns_away(&self, entry_bytes: usize) -> bool {
        if entry_bytes == 0 || self.id == LaneId::CONTROL || self.link.store.takes_copies() {
            return false;
        }
        let can_commit = |node| self.link.directory.is_alive(node) && !self.lacks_room(node);
        entry_bytes > SMALL_APPEND_BYTES || self.has_majority(can_commit)
    }

    /// Whether the lane would lose its room for records if `node` led it in place of this one.
    pub(crate) fn is_fuller(&self, node: NodeId) -> bool {
        self.id != LaneId::CONTROL && self.lacks_room(node) && self.link.store.has_room()
    }

    /// A voter with room, if this node has none and the lane could take records again under that one.
    pub(crate) fn roomier_successor(&self) -> Option<Replica> {
        if self.id == LaneId::CONTROL || self.link.store.has_room() || !self.has_room.load(Ordering::Relaxed)
        {
            return None;
        }
        let with_room = self.successors().into_iter().filter(|(voter, _)| !self.lacks_room(voter.node));
        with_room.max_by_key(|&(_, end)| end).map(|(voter, _)| voter)
    }

    fn has_majority(&self, counts: impl Fn(NodeId) -> bool) -> bool {
        self.metrics(|metrics| {
            metrics.membership_config.get_joint_config().iter().all(|voters| {
                voters.iter().filter(|&&id| counts(Replica::from_bits(id).node)).count() > voters.len() / 2
            })
        })
    }
}
