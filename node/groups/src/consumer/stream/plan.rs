//! Custom assignors: one member computes the target, and the coordinator checks it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use super::{Plan, PlanMember, PlanRequest, Share};
use crate::MIN_PATIENCE;
use crate::consumer::member::Member;
use crate::consumer::{Group, Partition};
use crate::step::Step;

/// A plan that a member has been asked for. A new coordinator asks again.
pub(in crate::consumer) struct Planning {
    pub planner: Arc<str>,
    epoch: i32,
    /// The planner is removed if it has sent no plan by then.
    pub due: Instant,
}

impl Group {
    /// Sees to it that a member has been asked for a plan of the present epoch.
    pub(in crate::consumer) fn ask_for_plan(&mut self, step: &mut Step<'_>) {
        let is_there = |id: &str| self.members.get(id).is_some_and(|it| !it.feed.is_detached);
        let asked = self.planning.take().filter(|it| is_there(&it.planner));
        let is_news = asked.as_ref().is_none_or(|it| it.epoch != self.epoch);
        self.planning = asked.map(|it| Planning { epoch: self.epoch, ..it }).or_else(|| {
            // One that is at work on records answers later than one that is idle.
            let attached = self.members.iter().filter(|member| !member.feed.is_detached);
            let Member { id, details, .. } =
                attached.min_by_key(|it| (!it.feed.is_informed, it.feed.progress_by.is_some()))?;
            let due = step.cx.now.instant + details.rebalance_timeout.max(MIN_PATIENCE);
            Some(Planning { planner: id.clone(), epoch: self.epoch, due })
        });
        if let Some(planning) = self.planning.as_ref().filter(|_| is_news) {
            self.members.present(&planning.planner).feed.announce(step);
        }
    }

    pub(super) fn plan_request(&self, id: &Arc<str>, step: &Step<'_>) -> Option<PlanRequest> {
        let planning = self.planning.as_ref().filter(|it| it.planner == *id)?;
        let (topics, resolve) = (self.subscriptions.topics(), self.subscriptions.resolver());
        let members = self.members.iter().map(|Member { id, details, target, .. }| {
            let mut names: Vec<_> = resolve(details).iter().map(|id| topics[id].name.to_string()).collect();
            names.sort_unstable();
            names.dedup();
            let current = self.by_topic(target).into_iter();
            PlanMember {
                id: id.to_string(),
                instance_id: details.instance_id.as_deref().map(String::from),
                topics: names,
                user_data: details.stream.as_ref().map(|it| it.user_data.clone()).unwrap_or_default(),
                current: current
                    .map(|it| Share { topic: it.name.to_string(), partitions: it.partitions })
                    .collect(),
            }
        });
        Some(PlanRequest {
            epoch: planning.epoch,
            members: members.collect(),
            topics: topics.values().map(|topic| (topic.name.to_string(), topic.partitions)).collect(),
            timeout_ms: super::millis_until(planning.due, step),
        })
    }

    /// Makes the plan the target, unless it is out of date or nobody asked this member. Fails with what is
    /// wrong with it.
    pub(super) fn take_plan(
        &mut self,
        id: &Arc<str>,
        plan: &Plan,
        step: &mut Step<'_>,
    ) -> Result<(), String> {
        self.update_target(step);
        let Some(planning) = self.planning.as_mut().filter(|it| it.planner == *id) else { return Ok(()) };
        if plan.epoch != self.epoch {
            // It has had the next request only since about now.
            planning.due =
                step.cx.now.instant + self.members.present(id).details.rebalance_timeout.max(MIN_PATIENCE);
            return Ok(());
        }
        let targets = self.check_plan(plan)?;
        self.set_targets(targets, step);
        Ok(())
    }

    /// The members' targets, in their order.
    fn check_plan(&self, plan: &Plan) -> Result<Vec<Vec<Partition>>, String> {
        let topics = self.subscriptions.topics().iter();
        let topics: BTreeMap<_, _> = topics.map(|(&id, it)| (&*it.name, (id, it.partitions))).collect();
        let (mut targets, mut given) = (HashMap::<&str, Vec<Partition>>::new(), HashSet::new());
        for PlanMember { id, current, .. } in &plan.members {
            let member = self.members.get(id).ok_or_else(|| format!("{id:?} is no member of the group"))?;
            for Share { topic, partitions } in current.iter().filter(|it| !it.partitions.is_empty()) {
                let read =
                    topics.get(&**topic).filter(|it| self.subscriptions.includes(&member.details, &it.0));
                let &(topic_id, count) =
                    read.ok_or_else(|| format!("{id:?} does not subscribe to {topic:?}"))?;
                for &index in partitions {
                    let partition = (topic_id, index.cast_unsigned());
                    if partition.1 >= count {
                        return Err(format!("{topic:?} has no partition {index}"));
                    } else if !given.insert(partition) {
                        return Err(format!("partition {index} of {topic:?} is given out twice"));
                    }
                    targets.entry(id).or_default().push(partition);
                }
            }
        }
        for (topic, (id, count)) in topics {
            if let Some(index) = (0..count).find(|&index| !given.contains(&(id, index))) {
                return Err(format!("partition {index} of {topic:?} is given to nobody"));
            }
        }
        targets.values_mut().for_each(|target| target.sort_unstable());
        Ok(self.members.iter().map(|member| targets.remove(&*member.id).unwrap_or_default()).collect())
    }
}
