//! The topics that a group of consumers reads. Other protocol types keep theirs to themselves.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Group, Phase};
use crate::embedded::{CONSUMER, Subscription};
use crate::error::Error;
use crate::step::Step;

impl Group {
    /// `None` unless every member is a consumer with a readable subscription.
    pub(super) fn subscribed_topics(&self) -> Option<BTreeSet<&str>> {
        if *self.protocol_type != *CONSUMER {
            return None;
        }
        let mut topics = BTreeSet::new();
        let mut previous = None;
        for member in self.members.iter() {
            // During a rebalance a newcomer need not support the protocol of the last generation.
            let chosen = member.protocols.iter().find(|it| Some(&it.name) == self.protocol.as_ref());
            let subscription = &chosen.or(member.protocols.first())?.metadata;
            if previous.replace(subscription) != Some(subscription) {
                topics.extend(Subscription::topics(subscription).ok()?);
            }
        }
        Some(topics)
    }

    /// The topics whose offsets must not be deleted. `None` stands for all.
    pub fn topics_in_use(&self) -> Result<Option<BTreeSet<Box<str>>>, Error> {
        if matches!(self.phase, Phase::Empty) {
            Ok(Some(BTreeSet::new()))
        } else if *self.protocol_type == *CONSUMER {
            Ok(self.subscribed_topics().map(|topics| topics.into_iter().map(Box::from).collect()))
        } else {
            Err(Error::NonEmptyGroup)
        }
    }

    /// Remembers the subscribed topics as they are before the leader computes an assignment.
    pub(super) fn note_topics(&mut self, step: &Step<'_>) {
        let topics = step.cx.catalog;
        self.topics_version = Some(topics.version());
        let existing = self.subscribed_topics().into_iter().flatten().filter_map(|name| topics.find(name));
        self.assigned_topics = existing.map(|topic| (topic.serial, topic.partitions)).collect();
    }

    /// A subscribed topic that has appeared or grown since then. A consumer that joined just before
    /// its topic was created got nothing, and some clients never ask again.
    pub(super) fn changed_topic(&mut self, step: &Step<'_>) -> Option<Arc<str>> {
        let topics = step.cx.catalog;
        if self.topics_version.replace(topics.version()) == Some(topics.version()) {
            return None;
        }
        let has_grown = |name: &&str| {
            topics.find(name).is_some_and(|topic| {
                topic.partitions > self.assigned_topics.get(&topic.serial).copied().unwrap_or(0)
            })
        };
        self.subscribed_topics()?.into_iter().find(has_grown).map(Arc::from)
    }
}
