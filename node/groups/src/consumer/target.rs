//! The group epoch, and the target assignment that follows it.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use loglane_assignors::Assignor;

use super::record::{Topics, counts_of};
use super::{Group, Partition};
use crate::admin::Kind;
use crate::history::{Cause, Move, Phase, Story};
use crate::step::Step;

/// The rest after a run of the assignor, for each member and each partition. A fleet that joins one by one
/// then shares its assignments, and the assignor takes a small part of the thread.
const REST_PER_ITEM: Duration = Duration::from_micros(10);
/// A group this small takes no rest.
const FEW_ITEMS: usize = 1000;

impl Group {
    /// Declares that the target assignment is out of date.
    pub(super) fn next_epoch(&mut self, cause: Cause, step: &mut Step<'_>) {
        self.epoch = self.epoch.checked_add(1).unwrap_or(1);
        self.story.get_or_insert_with(|| Story::new(cause, step));
        step.enter(&self.id, Phase::Assign);
        if self.members.is_empty() {
            (self.assignment_epoch, self.assign_after) = (self.epoch, None);
            self.store_target_epoch(step);
            self.end_story_if_settled(step);
        } else {
            self.store_epoch(step);
        }
    }

    /// Catches up with the topics, and computes a target if one is due. Cheap if nothing has changed.
    pub(super) fn update_target(&mut self, step: &mut Step<'_>) {
        if let Some(before) = self.subscriptions.refresh(step.cx.catalog) {
            self.topics_changed(before, step);
        }
        if self.epoch == self.assignment_epoch {
            return;
        }
        if self.members.custom_assignor().is_some() {
            return self.ask_for_plan(step);
        }
        self.planning = None;
        if self.assign_after.is_none_or(|at| at <= step.cx.now.instant) {
            self.set_targets(self.compute_targets(step), step);
        }
    }

    fn topics_changed(&mut self, mut before: Topics, step: &mut Step<'_>) {
        let topics = self.subscriptions.topics();
        let (mut seen, read) = (mem::take(&mut self.unread), counts_of(topics).collect());
        seen.extend(counts_of(&before));
        step.start_added_partitions(&self.id, &seen, &read);
        self.unread = step.unread_topics(&self.id, seen, &read);
        self.store_topics(step);
        if self.epoch == self.assignment_epoch {
            let changed = topics.iter().chain(&before).find(|(id, _)| topics.get(id) != before.get(id));
            let name = changed.map(|(_, topic)| topic.name.clone()).unwrap_or_default();
            self.next_epoch(Cause::TopicChanged(name), step);
        }
        before.retain(|id, _| !self.subscriptions.topics().contains_key(id));
        self.dropped_topics.append(&mut before);
    }

    /// The assignor that most members ask for. A tie goes to the first in the broker's list.
    pub(super) fn assignor(&self, step: &Step<'_>) -> Assignor {
        let offered = step.cx.config.assignors.iter().rev().copied();
        offered.max_by_key(|&it| self.members.votes(it)).unwrap_or(Assignor::Uniform)
    }

    /// Takes a sorted list for each member, in their order.
    pub(super) fn set_targets(&mut self, targets: Vec<Vec<Partition>>, step: &mut Step<'_>) {
        let items = targets.len() + targets.iter().map(Vec::len).sum::<usize>();
        for (member, target) in self.members.iter_mut().zip(targets) {
            if member.target != target {
                member.target = target;
                member.store_target(&self.id, step);
            }
        }
        (self.assignment_epoch, self.planning) = (self.epoch, None);
        self.assign_after = (items > FEW_ITEMS).then(|| step.cx.now.instant + REST_PER_ITEM * items as u32);
        self.store_target_epoch(step);
        step.enter(&self.id, Phase::Reconcile);
        self.find_unsettled();
    }

    fn compute_targets(&self, step: &Step<'_>) -> Vec<Vec<Partition>> {
        // Members that subscribe alike share one list.
        let (resolve, mut lists, mut known) = (self.subscriptions.resolver(), Vec::new(), HashMap::new());
        let list_of = self.members.iter().map(|member| {
            *known.entry((&member.details.topics, &member.details.regex)).or_insert_with(|| {
                lists.push(resolve(&member.details));
                lists.len() - 1
            })
        });
        let list_of: Vec<usize> = list_of.collect();
        let members = self.members.iter().zip(list_of).map(|(member, list)| loglane_assignors::Member {
            id: &member.id,
            instance_id: member.details.instance_id.as_deref(),
            topics: &lists[list],
            current: &member.target,
        });
        let topics = self.subscriptions.topics().iter().map(|(&id, topic)| (id, topic.partitions));
        self.assignor(step).assign(&Vec::from_iter(topics), &Vec::from_iter(members))
    }

    /// Notes for the history that a member has given a partition up, or got it.
    pub(super) fn note_move(&mut self, partition: Partition, from: Option<&Arc<str>>, to: Option<&Arc<str>>) {
        self.is_stirred |= from.is_some();
        if self.story.is_some() {
            self.moves.entry(partition).or_insert_with(|| [from.cloned(), None])[1] = to.cloned();
        }
    }

    pub(super) fn end_story_if_settled(&mut self, step: &mut Step<'_>) {
        let is_settled = self.epoch == self.assignment_epoch && self.unsettled.is_empty();
        let Some(story) = self.story.take_if(|_| is_settled) else { return };
        let (topics, dropped) = (self.subscriptions.topics(), mem::take(&mut self.dropped_topics));
        let moves = mem::take(&mut self.moves).into_iter().filter_map(|((id, index), [from, to])| {
            Some(Move {
                topic: topics.get(&id).or(dropped.get(&id))?.name.clone(),
                partition: index.cast_signed(),
                from,
                to,
            })
        });
        step.tell(&self.id, story, Kind::Consumer, self.epoch, self.members.len(), moves);
        self.store_epoch(step);
    }
}
