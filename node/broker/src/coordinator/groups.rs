//! What a listener can ask of groups.

use std::sync::Arc;

use loglane_groups::classic::{Identity, Join, Leaver, Sync};
use loglane_groups::consumer::{Heartbeat, Standing};
use loglane_groups::{
    Commit, Committer, Coordinator, Deletion, Description, Listing, Position, Rebalance, Reply, TopicOffsets,
    View, Waiter,
};
use loglane_records::LaneId;
use loglane_state::OFFSETS_SERIAL;
use loglane_state::metadata::Node;
use loglane_transactions::Protocol;
use rustc_hash::FxHashMap;

use super::{Pending, Transactor};
use crate::{Broker, Error};

/// What the rules said about each member or partition of a request.
type Outcomes = Vec<Result<(), loglane_groups::Error>>;

/// The offsets wanted of one group.
#[derive(Debug)]
pub struct OffsetQuery<'a> {
    pub group: &'a str,
    /// Partitions by topic, or `None` for all that have an offset.
    pub topics: Option<Vec<(&'a str, Vec<i32>)>>,
    /// The id and epoch of the member that asks, if it says.
    pub member: Option<(&'a str, i32)>,
}

impl Broker {
    /// The coordinator of each group. The first call in a cluster creates `__consumer_offsets`.
    pub async fn find_group_coordinators(&self, groups: &[&str]) -> Vec<Result<Node, Error>> {
        self.coordinators(self.offsets_topic().await, groups).await
    }

    /// Joins a classic group, and waits for its next generation.
    pub async fn join_group(&self, group: &str, join: Join<'_>) -> Result<Reply, Error> {
        self.park_rule(group, |coordinator, waiter| coordinator.join(group, join, waiter)).await
    }

    /// Waits for a classic member's assignment to be stored.
    pub async fn sync_group(&self, group: &str, sync: Sync<'_>) -> Result<Reply, Error> {
        self.park_rule(group, |coordinator, waiter| coordinator.sync(group, sync, waiter)).await
    }

    /// Tells nothing that is stored, so it waits neither for room in the lane nor for a commit.
    pub async fn group_heartbeat(&self, group: &str, who: Identity<'_>) -> Result<(), Error> {
        Ok(self.run_rule_at_once(group, |coordinator| coordinator.heartbeat(group, who)).await?.outcome?)
    }

    /// Joins, stays in or leaves a consumer group. Only an answer with news waits, for its commit.
    pub async fn consumer_heartbeat(&self, group: &str, beat: Heartbeat<'_>) -> Result<Standing, Error> {
        // As in Kafka, any node says that a request is invalid.
        beat.check(group, self.group_settings())?;
        let rule = |coordinator: &mut Coordinator<'_>| coordinator.consumer_heartbeat(group, &beat);
        let pending = match beat.has_details() {
            true => self.run_rule(group, rule).await?,
            false => self.run_rule_at_once(group, rule).await?,
        };
        match pending.outcome {
            Ok(standing @ Standing { member_epoch: 1.., assignment: None, .. })
                if standing.member_epoch == beat.member_epoch
                    && !beat.has_details()
                    && beat.owned.is_none() =>
            {
                Ok(standing)
            }
            _ => Ok(pending.committed().await??),
        }
    }

    pub async fn leave_group(&self, group: &str, leavers: &[Leaver<'_>]) -> Result<Outcomes, Error> {
        Ok(self.run_rule(group, |coordinator| coordinator.leave(group, leavers)).await?.committed().await??)
    }

    /// Returns once the commit has its place in the log.
    pub async fn commit_offsets(
        &self,
        group: &str,
        by: Committer<'_>,
        commits: &[Commit<'_>],
    ) -> Result<Pending<Outcomes>, Error> {
        self.run_rule(group, |coordinator| coordinator.commit(group, by, commits)).await
    }

    /// Commits offsets that count only if the producer's transaction does.
    pub async fn commit_offsets_in_transaction(
        &self,
        group: &str,
        (Transactor { id, producer }, protocol): (Transactor<'_>, Protocol),
        who: Identity<'_>,
        commits: &[Commit<'_>],
    ) -> Result<Outcomes, Error> {
        let (seat, mut enlisted) = (self.seat(OFFSETS_SERIAL, group).await?, None);
        let pending = loop {
            seat.lane.ready().await;
            {
                let mut leader = seat.lead()?;
                if enlisted.is_some() || leader.is_in_transaction(seat.partition, producer.id, producer.epoch)
                {
                    leader.check_transactional(seat.partition, producer.id, producer.epoch, enlisted)?;
                    break self.step(&seat, &mut leader, |it| {
                        it.commit_in_transaction(group, producer, who, commits)
                    });
                }
            }
            let add = protocol == Protocol::OwnEpoch;
            enlisted = self
                .enlist(id, producer.id, producer.epoch, &[seat.partition], add)
                .await
                .pop()
                .transpose()?;
        };
        pending.committed().await
    }

    /// Reads behind a barrier: an old offset from a deposed coordinator would rewind a consumer.
    pub async fn fetch_offsets(&self, queries: &[OffsetQuery<'_>]) -> Vec<Result<Vec<TopicOffsets>, Error>> {
        let mut barriers = FxHashMap::default();
        let mut answers = Vec::with_capacity(queries.len());
        for query in queries {
            answers.push(self.fetch_group_offsets(query, &mut barriers).await);
        }
        answers
    }

    async fn fetch_group_offsets(
        &self,
        OffsetQuery { group, topics, member }: &OffsetQuery<'_>,
        barriers: &mut FxHashMap<LaneId, bool>,
    ) -> Result<Vec<TopicOffsets>, Error> {
        let seat = self.seat(OFFSETS_SERIAL, group).await?;
        let confirmed = match barriers.get(&seat.lane.id()) {
            Some(&confirmed) => confirmed,
            None => self.confirm_leadership(&seat).await,
        };
        barriers.insert(seat.lane.id(), confirmed);
        if !confirmed {
            return Err(Error::NotCoordinator);
        }
        let read = |coordinator: &mut Coordinator<'_>| {
            if let Some((id, epoch)) = *member {
                coordinator.admit_fetch(group, id, epoch)?;
            }
            Ok(match topics {
                Some(topics) => {
                    topics.iter().map(|(name, wanted)| coordinator.offsets(group, name, wanted)).collect()
                }
                None => coordinator.all_offsets(group),
            })
        };
        self.step(&seat, &mut seat.lead()?, read).outcome
    }

    pub async fn delete_offsets(&self, group: &str, partitions: &[(&str, i32)]) -> Result<Outcomes, Error> {
        let pending =
            self.run_rule(group, |coordinator| coordinator.delete_offsets(group, partitions)).await?;
        Ok(pending.committed().await??)
    }

    /// The groups that this node coordinates.
    pub async fn list_groups(&self) -> Result<Vec<Listing>, Error> {
        self.list_led(OFFSETS_SERIAL, |seat, leader| self.step(seat, leader, |it| it.list()).outcome).await
    }

    pub async fn describe_group(&self, group: &str) -> Result<Description, Error> {
        Ok(self.run_rule(group, |coordinator| coordinator.describe(group)).await?.outcome?)
    }

    pub async fn view_group(&self, group: &str) -> Result<View, Error> {
        Ok(self.run_rule(group, |coordinator| coordinator.view(group)).await?.outcome?)
    }

    /// The group's last rebalances, oldest first.
    pub async fn group_history(&self, group: &str) -> Result<Vec<Rebalance>, Error> {
        Ok(self.run_rule(group, |coordinator| coordinator.history(group)).await?.committed().await??)
    }

    /// Moves a group, running or not, to all of these offsets or to none. Returns the members that it fenced.
    pub async fn seek_group(&self, group: &str, positions: &[Position<'_>]) -> Result<Vec<Arc<str>>, Error> {
        Ok(self
            .run_rule(group, |coordinator| coordinator.seek(group, positions))
            .await?
            .committed()
            .await??)
    }

    /// Removes the member that has this member id or instance id.
    pub async fn evict_member(&self, group: &str, member: &str) -> Result<(), Error> {
        Ok(self.run_rule(group, |coordinator| coordinator.evict(group, member)).await?.committed().await??)
    }

    /// Deletes a group without members, and its offsets.
    pub async fn delete_group(&self, group: &str) -> Result<(), Error> {
        let mut progress = self.delete_some(group).await?;
        while progress == Deletion::Partial {
            progress = match self.delete_some(group).await {
                Ok(progress) => progress,
                Err(Error::Group(loglane_groups::Error::GroupNotFound)) => Deletion::Done,
                // Some offsets are gone, and any other error would say that nothing has changed.
                Err(_) => return Err(Error::CoordinatorNotAvailable),
            };
        }
        Ok(())
    }

    async fn delete_some(&self, group: &str) -> Result<Deletion, Error> {
        Ok(self.run_rule(group, |coordinator| coordinator.delete(group)).await?.committed().await??)
    }

    pub(crate) async fn run_rule<T>(
        &self,
        group: &str,
        rule: impl FnOnce(&mut Coordinator<'_>) -> T,
    ) -> Result<Pending<T>, Error> {
        let seat = self.seat(OFFSETS_SERIAL, group).await?;
        seat.lane.ready().await;
        Ok(self.step(&seat, &mut seat.lead()?, rule))
    }

    /// Does not queue behind producers. The lease keeps a deposed coordinator from telling a member that it
    /// still owns its partitions.
    async fn run_rule_at_once<T>(
        &self,
        group: &str,
        rule: impl FnOnce(&mut Coordinator<'_>) -> T,
    ) -> Result<Pending<T>, Error> {
        let seat = self.seat(OFFSETS_SERIAL, group).await?;
        if seat.lead().is_err() {
            seat.lane.ready().await;
        }
        Ok(self.step(&seat, &mut seat.lead()?, rule))
    }

    pub(crate) async fn park_rule(
        &self,
        group: &str,
        rule: impl FnOnce(&mut Coordinator<'_>, Waiter),
    ) -> Result<Reply, Error> {
        let seat = self.seat(OFFSETS_SERIAL, group).await?;
        seat.lane.ready().await;
        let reply = {
            let mut leader = seat.lead()?;
            let (waiter, reply) = leader.shards.park_on(seat.partition);
            drop(self.step(&seat, &mut leader, |coordinator| rule(coordinator, waiter)));
            reply
        };
        reply.await.map_err(|_| Error::NotCoordinator)?.committed().await
    }
}
