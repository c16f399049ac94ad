//! Listing, describing and deleting groups.

use std::sync::Arc;

use bytes::Bytes;

use crate::classic::record::GroupValue;
use crate::coordinator::Coordinator;
use crate::embedded::CONSUMER;
use crate::error::Error;
use crate::group::Group;
use crate::history::Rebalance;
use crate::record::{Part, offset_record_bytes};
use crate::view::View;

/// How many bytes of tombstones one step of a deletion writes.
const DELETION_STEP_BYTES: usize = 512 << 10;

/// Who computes a group's assignment: one of its members, or the coordinator (KIP-848).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Classic,
    Consumer,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Consumer => "consumer",
        }
    }
}

/// A group's state, as Kafka's tools show it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Empty,
    PreparingRebalance,
    CompletingRebalance,
    Assigning,
    Reconciling,
    Stable,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::PreparingRebalance => "PreparingRebalance",
            Self::CompletingRebalance => "CompletingRebalance",
            Self::Assigning => "Assigning",
            Self::Reconciling => "Reconciling",
            Self::Stable => "Stable",
        }
    }
}

/// A group in a list.
#[derive(Clone, Debug)]
pub struct Listing {
    pub group: Arc<str>,
    pub kind: Kind,
    pub state: State,
    /// Empty for a group that only ever stored offsets.
    pub protocol_type: Arc<str>,
}

/// A classic group in full. The protocol, subscriptions and assignments are given only while it is stable.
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
    pub fn list(&mut self) -> Vec<Listing> {
        let mut groups: Vec<_> = self.working.groups.values().map(Group::listing).collect();
        for id in self.stored.group_ids() {
            if self.working.groups.contains_key(id) {
                continue;
            } else if self.is_occupied(id) {
                groups.push(self.with_group(id, |group, _| group.listing()));
                continue;
            }
            let log = self.log();
            let classic =
                log.part(id, &Part::Classic).and_then(|value| GroupValue::protocol_type(value).ok());
            let (kind, protocol_type) = match log.part(id, &Part::Epoch) {
                Some(_) => (Kind::Consumer, CONSUMER),
                None => (Kind::Classic, classic.unwrap_or_default()),
            };
            groups.push(Listing {
                group: id.clone(),
                kind,
                state: State::Empty,
                protocol_type: protocol_type.into(),
            });
        }
        groups
    }

    /// A consumer group counts as not found, as it does for Kafka's DescribeGroups.
    pub fn describe(&mut self, group: &str) -> Result<Description, Error> {
        self.with_existing(group, |group, _| match group {
            Group::Classic(group) => Ok(group.describe()),
            Group::Consumer(_) => Err(Error::GroupNotFound),
        })?
    }

    pub fn view(&mut self, group: &str) -> Result<View, Error> {
        self.with_existing(group, |group, step| group.view(step))
    }

    /// The group's last rebalances, oldest first.
    pub fn history(&mut self, group: &str) -> Result<Vec<Rebalance>, Error> {
        self.with_existing(group, |group, step| step.history(group.id()))
    }

    /// Deletes a group without members, and its offsets.
    pub fn delete(&mut self, group: &str) -> Result<Deletion, Error> {
        self.drop_overdue_members(group);
        let on_their_way = self.working.unapplied.commits_of(group, self.stored);
        if !self.exists(group) && on_their_way.is_empty() {
            return Err(Error::GroupNotFound);
        }
        self.with_group(group, |group, _| group.dissolve())?;

        let stored = self.stored.offsets.of_group(group).map(|offset| (offset.topic, offset.partition));
        let mut bytes = 0;
        for (topic, partition) in stored.chain(on_their_way.iter().map(|(topic, index)| (topic, *index))) {
            if bytes >= DELETION_STEP_BYTES {
                return Ok(Deletion::Partial);
            }
            bytes += offset_record_bytes(group, topic, "");
            self.working.unapplied.delete_offset(group, topic, partition);
        }
        self.erase_parts(&group.into());
        Ok(Deletion::Done)
    }

    /// Deletes what is left of an empty group without offsets.
    pub(crate) fn erase_parts(&mut self, group: &Arc<str>) {
        let mut log = self.log();
        for part in log.parts(group).into_keys() {
            log.erase(group, part);
        }
        self.working.expiries.clear(group);
    }
}
