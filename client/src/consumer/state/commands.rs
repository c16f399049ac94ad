//! What the application asks of a consumer, besides records.

use std::collections::HashSet;

use loglane_proto::v1::{self, consume_request::Request, start::Source};
use tokio::time::Instant;

use super::{Leaving, Pending, Reply, State};
use crate::partition::sets;
use crate::{Error, ErrorReason, Event, Position, Result, Subscription, TopicPartition};

const MAX_PENDING: usize = 1024;

impl State {
    pub fn commit(&mut self, reply: Reply) {
        self.check_session(Instant::now());
        let positions: Vec<_> = self.progress().map(|claim| claim.to_position()).collect();
        let outcome = if self.start.group.is_empty() {
            Err(Error::invalid("a consumer without a group has nowhere to commit"))
        } else if self.has_unseen_loss() {
            Err(lost())
        } else if positions.is_empty() {
            Ok(Vec::new())
        } else {
            return self.ask(|id| Request::Commit(v1::Commit { id, positions }), reply);
        };
        self.effects.replies.push((reply, outcome));
    }

    pub fn seek(&mut self, partitions: &[TopicPartition], to: Position, reply: Reply) {
        // To the cluster, no partitions would mean all of them.
        if partitions.is_empty() {
            return self.effects.replies.push((reply, Ok(Vec::new())));
        }
        if let Position::Offset(..0) | Position::Time(..0) = to {
            return self
                .effects
                .replies
                .push((reply, Err(Error::invalid("an offset or a time cannot be negative"))));
        }
        self.ask(
            |id| Request::Seek(v1::Seek { id, partitions: sets(partitions), to: Some(to.into()) }),
            reply,
        );
    }

    fn ask(&mut self, request: impl FnOnce(u64) -> Request, reply: Reply) {
        let refusal = match &self.ended {
            Some(error) => error.clone().unknown_outcome(false),
            None if self.leaving.is_some() => Error::closed("consumer"),
            None if self.pending.len() >= MAX_PENDING => Error::cluster(
                ErrorReason::Overloaded,
                format!("{MAX_PENDING} commits are under way already"),
            ),
            None => {
                self.serial += 1;
                let (request, deadline) = (request(self.serial), Instant::now() + self.timeout);
                self.send(request.clone());
                self.pending.insert(self.serial, Pending { request, reply, deadline, is_repeat: false });
                return;
            }
        };
        self.effects.replies.push((reply, Err(refusal)));
    }

    pub fn pause(&mut self, mut partitions: Vec<TopicPartition>) {
        partitions.retain(|partition| self.paused.insert(partition.clone()));
        if partitions.is_empty() {
            return;
        }
        // Records that were sent and will not be acknowledged would fill the window, and run down the
        // processing timeout.
        let is_held =
            |partition| self.owned.get(partition).is_some_and(|owned| owned.processed < owned.handed);
        self.wants_new_stream |= (!self.acks_itself && partitions.iter().any(is_held))
            || self.chunks.iter().any(|chunk| self.paused.contains(&chunk.origin.partition));
        self.prune();
        self.send(Request::Pause(v1::Pause { partitions: sets(&partitions) }));
    }

    pub fn resume(&mut self, partitions: &[TopicPartition]) {
        let partitions = sets(partitions.iter().filter(|partition| self.paused.remove(partition)));
        if !partitions.is_empty() {
            self.send(Request::Resume(v1::Resume { partitions }));
        }
    }

    pub fn subscribe(&mut self, Subscription { topics, pattern }: Subscription) -> Result<()> {
        let Some(Source::Subscription(subscription)) = &mut self.start.source else {
            return Err(Error::invalid(
                "a consumer that chose its own partitions cannot subscribe; build another",
            ));
        };
        (subscription.topics, subscription.pattern) = (topics, pattern);
        let request = Request::Subscribe(subscription.clone());
        self.send(request);
        Ok(())
    }

    /// Takes effect on a new stream, so that nothing which was sent for the old assignment can be mistaken.
    pub fn assign(&mut self, topics: Vec<v1::AssignedPartitions>) -> Result<()> {
        if self.is_member() {
            return Err(Error::invalid(
                "a group member cannot choose its own partitions; build another consumer",
            ));
        }
        self.finish_handed();
        let named = |with_start: bool| -> HashSet<(&str, Option<i32>)> {
            let entries = topics.iter().filter(|entry| entry.from.is_some() == with_start);
            let pairs = entries.flat_map(|entry| {
                let whole = entry.partitions.is_empty().then_some(None);
                entry
                    .partitions
                    .iter()
                    .copied()
                    .map(Some)
                    .chain(whole)
                    .map(|partition| (entry.topic.as_str(), partition))
            });
            pairs.collect()
        };
        let (kept, moved) = (named(false), named(true));
        let goes = |TopicPartition { topic, partition }: &TopicPartition| {
            let is_in = |set: &HashSet<_>| {
                set.contains(&(&**topic, None)) || set.contains(&(&**topic, Some(*partition)))
            };
            is_in(&moved) || !is_in(&kept)
        };
        let gone = self.progress().filter(|claim| goes(&claim.partition));
        let positions: Vec<_> = gone.map(|claim| claim.to_position()).collect();
        self.owned.retain(|partition, _| !goes(partition));
        self.prune();
        // The old stream commits these as it ends.
        self.send(Request::Ack(v1::Ack { positions }));
        self.start.source = Some(Source::Assignment(v1::Assignment { topics }));
        self.wants_new_stream = true;
        Ok(())
    }

    /// What a listener has yet to hear before the consumer closes.
    pub fn last_changes(&mut self) -> Vec<Event> {
        self.finish_handed();
        self.release();
        self.check_session(Instant::now());
        // The unseen ones stay, so that `leave` knows of a loss.
        let mut changes: Vec<_> = (self.changes.iter().flatten())
            .filter_map(|change| match change {
                Event::Assigned(claims) => Some(Event::Assigned(claims.clone())),
                Event::Lost(claims) => Some(Event::Lost(claims.clone())),
                _ => None,
            })
            .collect();
        let owned: Vec<_> = self
            .owned
            .iter()
            .map(|(partition, owned)| owned.claim(partition, owned.acknowledged()))
            .collect();
        changes.extend((!owned.is_empty()).then_some(Event::Revoked(owned)));
        changes
    }

    pub fn leave(&mut self, reply: Option<Reply>) {
        if let Some(error) = &self.ended {
            return self.effects.replies.extend(reply.map(|reply| (reply, Err(error.clone()))));
        }
        let deadline = Instant::now() + self.timeout;
        self.leaving.get_or_insert(Leaving { reply, deadline, is_sent: false });
        self.effects.wakes_driver = true;
    }
}

pub(super) fn lost() -> Error {
    Error::cluster(ErrorReason::MemberLost, "the consumer lost its partitions before it could commit")
}
