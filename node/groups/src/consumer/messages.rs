//! What members of a consumer group ask and are told.

use std::time::Duration;

use loglane_coordination::codec::MAX_STRING_BYTES;
use loglane_records::TopicId;

use super::Partition;
use crate::context::Config;
use crate::error::Error;
use crate::view::TopicPartitions;

pub(super) const JOIN: i32 = 0;
pub(super) const LEAVE: i32 = -1;
/// A static member stops for a while, and keeps its partitions until its session ends.
pub(super) const AWAY: i32 = -2;

/// A member's only request. A field that is `None` has not changed since its last one.
#[derive(Clone, Debug, Default)]
pub struct Heartbeat<'a> {
    pub member_id: &'a str,
    /// 0 to join, -1 to leave, and -2 for a static member that will be back.
    pub member_epoch: i32,
    pub instance_id: Option<&'a str>,
    pub rack_id: Option<&'a str>,
    pub client_id: &'a str,
    pub client_host: &'a str,
    /// How long the member may take to give partitions up.
    pub rebalance_timeout: Option<Duration>,
    pub topics: Option<Vec<&'a str>>,
    /// The empty one ends a subscription by pattern.
    pub regex: Option<&'a str>,
    pub assignor: Option<&'a str>,
    pub owned: Option<Vec<(TopicId, &'a [i32])>>,
}

/// The answer to a [`Heartbeat`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Standing {
    pub member_epoch: i32,
    /// When to send the next heartbeat.
    pub interval: Duration,
    /// What the member may own, unless it has already reported just that.
    pub assignment: Option<Vec<TopicPartitions>>,
}

impl Heartbeat<'_> {
    /// Checks what can be checked without the group.
    pub fn check(&self, group: &str, config: &Config) -> Result<(), Error> {
        let is_blank = |text: &str| text.trim().is_empty();
        let joins = self.member_epoch == JOIN;
        let ids = [group, self.member_id, self.client_id].into_iter().chain(self.instance_id);
        let mut names = ids.chain(self.rack_id).chain(self.topics.iter().flatten().copied());
        let fault = if is_blank(self.member_id) {
            "the member id is empty"
        } else if is_blank(group) {
            "the group id is empty"
        } else if self.instance_id.is_some_and(is_blank) {
            "the instance id is empty"
        } else if self.rack_id.is_some_and(is_blank) {
            "the rack id is empty"
        } else if names.any(|name| name.len() > MAX_STRING_BYTES) {
            "an id or a topic's name is too long"
        } else if joins && self.rebalance_timeout.is_none() && self.owned.is_none() {
            // librdkafka, unsubscribed in the middle of a revocation and then subscribed again, takes itself
            // for a member still. An invalid request is fatal to it; on this error it joins properly.
            return Err(Error::UnknownMember);
        } else if joins && self.rebalance_timeout.is_none() {
            "a member that joins must give its rebalance timeout"
        } else if joins && self.owned.as_ref().is_none_or(|owned| !owned.is_empty()) {
            "a member that joins must say that it owns no partitions"
        } else if joins && self.topics.is_none() && self.regex.is_none() {
            "a member that joins must subscribe to topics or to a pattern"
        } else if self.member_epoch == AWAY && self.instance_id.is_none() {
            "only a static member can leave for a while"
        } else if self.member_epoch < AWAY {
            "the member epoch is invalid"
        } else {
            let is_offered = |name| config.assignors.iter().any(|it| it.name() == name);
            return if self.assignor.is_none_or(is_offered) {
                Ok(())
            } else {
                Err(Error::UnsupportedAssignor)
            };
        };
        Err(Error::InvalidHeartbeat(fault))
    }

    /// Whether it may change what is stored about the member itself.
    pub fn has_details(&self) -> bool {
        self.rebalance_timeout.is_some()
            || self.topics.is_some()
            || self.regex.is_some()
            || self.rack_id.is_some()
            || self.assignor.is_some()
    }

    /// A client sends everything when it joins, and after an error or a lost answer.
    pub(super) fn is_full(&self) -> bool {
        self.rebalance_timeout.is_some()
            && self.owned.is_some()
            && (self.topics.is_some() || self.regex.is_some())
    }

    pub(super) fn owned(&self) -> Option<impl Iterator<Item = Partition> + Clone> {
        let topics = self.owned.as_ref()?.iter();
        Some(topics.flat_map(|&(id, indexes)| indexes.iter().map(move |index| (id, index.cast_unsigned()))))
    }
}
