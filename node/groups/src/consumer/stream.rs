//! Members that a node runs for a client's stream: the third way into a consumer group.
//!
//! Nothing waits for their heartbeats. The coordinator moves them towards their targets as soon as it can,
//! and wakes the node that watches for news. That node then asks what the member holds, so a lost or
//! repeated message does no harm.
//!
//! They are fenced by partition, not by member epoch. A partition's *ownership epoch* is the member's epoch
//! when it got the partition, followed by a count of the seeks and restarts since.

mod attach;
mod messages;
mod plan;
mod record;
mod update;

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::time::Instant;

pub use self::messages::{
    Attach, Attached, Caller, Exit, Holding, Holdings, Interest, Loss, Mark, Plan, PlanMember, PlanRequest,
    Refusal, Share, Update, Updated, is_same_tenure,
};
pub(super) use self::plan::Planning;
pub(crate) use self::record::{StreamDetails, StreamState};
use super::member::Member;
use super::messages::AWAY;
use super::record::Current;
use super::{Group, Partition};
use crate::effects::{Reply, Waiter};
use crate::error::Error;
use crate::step::Step;

/// The leader's own knowledge of a member's stream, which is not stored.
#[derive(Default)]
pub(super) struct Feed {
    /// Its node has been told of all that it holds.
    is_informed: bool,
    /// No stream runs it at the moment.
    is_detached: bool,
    watcher: Option<Waiter>,
    /// While it has records outstanding, by when it must acknowledge some.
    pub progress_by: Option<Instant>,
}

impl Feed {
    pub fn announce(&mut self, step: &mut Step<'_>) {
        self.is_informed = false;
        self.wake(Reply::News, step);
    }

    pub fn wake(&mut self, reply: Reply, step: &mut Step<'_>) {
        if let Some(watcher) = self.watcher.take() {
            step.reply(watcher, reply);
        }
    }
}

impl Current {
    fn ownership_epoch(&self, partition: &Partition) -> Option<i64> {
        let turn = self.stream.turns.get(partition).copied().unwrap_or(0);
        Some(i64::from(self.held_since(partition)?) << u32::BITS | i64::from(turn))
    }

    /// Voids what was acknowledged of the partition, and all that is still on its way.
    fn renew_ownership(&mut self, partition: Partition) {
        let turn = self.stream.turns.entry(partition).or_default();
        *turn = turn.wrapping_add(1);
        self.stream.acknowledged.remove(&partition);
    }

    /// The partition that a mark names, if the member holds it in the mark's epoch.
    fn owned(&self, mark: &Mark, step: &Step<'_>) -> Option<Partition> {
        let partition = (step.cx.catalog.find(&mark.topic)?.id, mark.partition.cast_unsigned());
        (self.ownership_epoch(&partition)? == mark.epoch).then_some(partition)
    }
}

impl Group {
    /// Takes every step that stream members can take without a word from them.
    pub fn advance_streams(&mut self, step: &mut Step<'_>) {
        if !self.members.has_streams() {
            return;
        }
        self.assign_after.take_if(|at| *at <= step.cx.now.instant);
        self.update_target(step);
        if mem::take(&mut self.is_stirred) {
            let can_move = |member: &Member| member.is_stream() && member.current.epoch != AWAY;
            let movers = self.unsettled.iter().filter(|id| self.members.get(id).is_some_and(can_move));
            for id in movers.cloned().collect::<Vec<_>>() {
                self.move_stream(&id, None, step);
            }
        }
        self.end_story_if_settled(step);
    }

    /// `kept` is what the member says that it still has, if it says.
    fn move_stream(&mut self, id: &Arc<str>, kept: Option<Vec<Partition>>, step: &mut Step<'_>) {
        let (epoch, has_released) = (self.members.present(id).current.epoch, kept.is_some());
        let change = self.reconcile(id, epoch, kept.as_ref().map(|it| it.iter().copied()), step);
        if change.has_lost || change.has_gained || has_released {
            self.members.present(id).feed.announce(step);
        }
    }

    /// Answers the waiter once the member has news, or is gone.
    pub fn watch(&mut self, caller: &Caller, waiter: Waiter, step: &mut Step<'_>) {
        let Ok(id) = self.stream_of(caller) else { return step.reply(waiter, Reply::News) };
        let feed = &mut self.members.present(&id).feed;
        feed.wake(Reply::News, step);
        feed.watcher = Some(waiter);
        if !feed.is_informed {
            feed.announce(step);
        }
    }

    fn stream_of(&self, caller: &Caller) -> Result<Arc<str>, Refusal> {
        match self.members.identify(&caller.member_id, caller.instance_id.as_deref()) {
            Ok(member) if !member.is_stream() || member.current.epoch == AWAY => {
                Err(Error::UnknownMember.into())
            }
            Ok(member) if caller.stream.is_some_and(|it| it != member.current.stream.id) => {
                Err(Refusal::Superseded)
            }
            Ok(member) => Ok(member.id.clone()),
            Err(error) => Err(error.into()),
        }
    }

    fn holdings(&mut self, id: &Arc<str>, step: &Step<'_>) -> Holdings {
        self.members.present(id).feed.is_informed = true;
        let Member { current, act_by, .. } = self.members.get(id).expect("it has been identified");
        let (offsets, topics) = (step.committed_offsets(&self.id), self.subscriptions.topics());
        let unstable = step.log.unapplied.unstable_of(&self.id, step.log.stored);
        let list = |partitions: &BTreeMap<Partition, i32>| {
            let holdings = partitions.keys().filter_map(|partition @ (id, index)| {
                let topic = topics.get(id).or(self.dropped_topics.get(id))?;
                let committed = offsets.get(&topic.name, topic.serial, index.cast_signed());
                Some(Holding {
                    topic: topic.name.to_string(),
                    topic_id: id.0.as_bytes().into(),
                    partition: index.cast_signed(),
                    epoch: current.ownership_epoch(partition)?,
                    committed,
                    position: committed.max(current.stream.acknowledged.get(partition).copied()),
                    is_unstable: unstable.contains(&(topic.name.clone(), index.cast_signed())),
                })
            });
            holdings.collect()
        };
        Holdings {
            assigned: list(&current.assigned),
            revoking: list(&current.revoking),
            revocation: (!current.revoking.is_empty()).then_some(current.stream.revocations),
            revoke_timeout_ms: act_by.map_or(0, |at| millis_until(at, step)),
            plan_request: self.plan_request(id, step),
        }
    }
}

fn millis_until(at: Instant, step: &Step<'_>) -> u32 {
    u32::try_from(at.saturating_duration_since(step.cx.now.instant).as_millis()).unwrap_or(u32::MAX)
}
