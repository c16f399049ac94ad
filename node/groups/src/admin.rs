//! Listing, describing and deleting groups.

use std::sync::Arc;

use bytes::Bytes;

use crate::coordinator::Coordinator;
use crate::error::Error;
use crate::record::{GroupValue, offset_record_bytes};

/// How many bytes of tombstones one step of a deletion writes.
const DELETION_STEP_BYTES: usize = 512 << 10;

/// A group's state, as Kafka's tools show it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Empty,
    PreparingRebalance,
    CompletingRebalance,
    Stable,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::PreparingRebalance => "PreparingRebalance",
            Self::CompletingRebalance => "CompletingRebalance",
            Self::Stable => "Stable",
        }
    }
}

/// A group in a list.
#[derive(Clone, Debug)]
pub struct Listing {
    pub group: Arc<str>,
    pub state: State,
    /// Empty for a group that only ever stored offsets.
    pub protocol_type: Arc<str>,
}

/// A group in full. The protocol, subscriptions and assignments are given only while it is stable.
#[derive(Clone, Debug)]
pub struct Description {
    pub state: State,
    pub generation: i32,
    pub protocol_type: Arc<str>,
    pub protocol: Option<Arc<str>>,
    pub members: Vec<MemberDescription>,
}

#[derive(Clone, Debug)]
pub struct MemberDescription {
    pub id: Arc<str>,
    pub instance_id: Option<Arc<str>>,
    pub client_id: Arc<str>,
    pub client_host: Arc<str>,
    pub subscription: Bytes,
    pub assignment: Bytes,
}

/// How far the deletion of a group has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deletion {
    Done,
    /// The group has more offsets than one step removes. Ask again once this step is applied.
    Partial,
}

impl Coordinator<'_> {
    /// The shard's groups, in no order.
    pub fn list(&self) -> Vec<Listing> {
        let active = &self.working.groups;
        let resting = self.stored.group_ids().filter(|&id| !active.contains_key(id)).map(|id| {
            // A group that has left the working state with a record on its way has become empty.
            let occupied = self.stored.is_occupied(id) && self.working.unapplied.group(id).is_none();
            let protocol_type = self.last_record(id).and_then(|value| GroupValue::protocol_type(value).ok());
            Listing {
                group: id.clone(),
                state: if occupied { State::Stable } else { State::Empty },
                protocol_type: protocol_type.unwrap_or_default().into(),
            }
        });
        active.values().map(|group| group.listing()).chain(resting).collect()
    }

    pub fn describe(&mut self, group: &str) -> Result<Description, Error> {
        if !self.exists(group) {
            return Err(Error::GroupNotFound);
        }
        Ok(self.with_group(group, |group, _| group.describe()))
    }

    /// Deletes a group without members, and its offsets.
    pub fn delete(&mut self, group: &str) -> Result<Deletion, Error> {
        let on_their_way = self.unapplied_offsets(group);
        if !self.exists(group) && on_their_way.is_empty() {
            return Err(Error::GroupNotFound);
        }
        self.with_group(group, |group, _| group.dissolve())?;

        let stored = self.stored.offsets_of(group).map(|offset| (offset.topic, offset.partition));
        let mut bytes = 0;
        for (topic, partition) in stored.chain(on_their_way.iter().map(|(topic, index)| (topic, *index))) {
            if bytes >= DELETION_STEP_BYTES {
                return Ok(Deletion::Partial);
            }
            bytes += offset_record_bytes(group, topic, "");
            self.working.unapplied.delete_offset(group, topic, partition);
        }
        self.working.unapplied.write_group(&group.into(), None);
        Ok(Deletion::Done)
    }
}
