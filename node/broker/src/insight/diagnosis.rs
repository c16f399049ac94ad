//! The rules that turn a group's members, history and lag into findings.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use loglane_groups::{MemberView, Rebalance, View};

use super::{Finding, Lag, PartitionLag, Who, elapsed};

/// How much is normal.
#[derive(Clone, Copy, Debug)]
pub struct Patience {
    /// For an offset to move while there are records to read.
    pub stall: Duration,
    /// For a rebalance to end.
    pub rebalance: Duration,
    /// This many rebalances within `churn_window` are too many.
    pub churn: usize,
    pub churn_window: Duration,
}

impl Default for Patience {
    fn default() -> Self {
        Self {
            stall: Duration::from_mins(1),
            rebalance: Duration::from_secs(10),
            churn: 5,
            churn_window: Duration::from_mins(5),
        }
    }
}

/// The facts that the rules go by.
pub(super) struct Case<'a> {
    members: Vec<Who>,
    /// False where the members share out something other than partitions, as Kafka Connect's do.
    consumes: bool,
    ongoing: Option<(Round, Vec<&'a str>)>,
    /// Oldest first.
    past: Vec<Round>,
    lag: &'a Lag,
}

/// A rebalance.
struct Round {
    /// Since it ended, or for one under way since it began.
    ago: Duration,
    members: usize,
    cause: String,
}

impl<'a> Case<'a> {
    pub fn new(view: &'a View, history: &[Rebalance], lag: &'a Lag, now_ms: i64) -> Self {
        let who = |it: &MemberView| Who {
            id: it.id.clone(),
            client_id: it.client_id.clone(),
            host: it.client_host.clone(),
        };
        let ongoing = view.rebalance.as_ref().map(|it| {
            let round = Round {
                ago: elapsed(it.since_ms, now_ms),
                members: view.members.len(),
                cause: it.cause.to_string(),
            };
            (round, it.waiting_for.iter().map(|id| &**id).collect())
        });
        let past = history.iter().map(|it| Round {
            ago: elapsed(it.started_ms, now_ms).saturating_sub(it.took),
            members: it.members,
            cause: it.cause.to_string(),
        });
        Self {
            members: view.members.iter().map(who).collect(),
            consumes: view.members.is_empty() || &*view.protocol_type == "consumer",
            ongoing,
            past: past.collect(),
            lag,
        }
    }

    /// Causes come before what they may explain.
    pub fn findings(&self, patience: Patience) -> Vec<Finding> {
        let members: HashMap<&str, &Who> = self.members.iter().map(|who| (&*who.id, who)).collect();
        let mut findings = Vec::new();
        let overdue = self.ongoing.as_ref().filter(|(round, _)| round.ago >= patience.rebalance);
        if let Some((round, awaited)) = overdue {
            findings.extend(awaited.iter().filter_map(|id| members.get(id)).map(|&member| {
                Finding::Waiting { member: member.clone(), waited: round.ago, cause: round.cause.clone() }
            }));
        }
        findings.extend(self.churn(patience));
        // Partitions change hands in any rebalance, and members pause for it.
        if self.consumes && (self.ongoing.is_none() || overdue.is_some()) {
            findings.extend(self.lag.partitions.iter().filter_map(|it| self.stall(it, &members, patience)));
            findings.extend(self.unowned());
        }
        if self.consumes && self.ongoing.is_none() {
            findings.extend(self.crowding());
        }
        findings
    }

    /// How long ago the last rebalance ended.
    pub fn settled_for(&self) -> Duration {
        self.past.last().map_or(Duration::MAX, |round| round.ago)
    }

    /// A rebalance that makes the group larger than it has lately been is a fleet starting, and does not count.
    fn churn(&self, patience: Patience) -> Option<Finding> {
        let recent = self.past.iter().filter(|round| round.ago <= patience.churn_window);
        let mut largest = 0;
        let grows = |round: &Round, largest: &mut usize| {
            round.members > std::mem::replace(largest, round.members.max(*largest))
        };
        let rebalances = recent.filter(|round| !grows(round, &mut largest)).count();
        let last_cause = self.past.last()?.cause.clone();
        (rebalances >= patience.churn).then_some(Finding::Churning {
            rebalances,
            within: patience.churn_window,
            last_cause,
        })
    }

    fn stall(&self, it: &PartitionLag, members: &HashMap<&str, &Who>, patience: Patience) -> Option<Finding> {
        let backlog =
            it.backlog.filter(|backlog| backlog.records > 0 && backlog.still_for >= patience.stall)?;
        // The owner may have had the partition only since the last rebalance.
        if self.settled_for() < patience.stall {
            return None;
        }
        // The offset before an open transaction is often the last one's marker, which need not be committed.
        if let Some(open) =
            it.open.filter(|open| it.committed.is_some_and(|at| (open.first + -1..=open.first).contains(&at)))
        {
            return Some(Finding::Blocked {
                topic: it.topic.clone(),
                partition: it.partition,
                producer: open.producer,
                offset: open.first,
                still_for: backlog.still_for,
            });
        }
        Some(Finding::Stalled {
            topic: it.topic.clone(),
            partition: it.partition,
            member: (*members.get(it.owner.as_deref()?)?).clone(),
            offset: it.committed?,
            records: backlog.records,
            still_for: backlog.still_for,
        })
    }

    /// A group with members is judged by their subscriptions, and one without by what it has left unread.
    fn unowned(&self) -> impl Iterator<Item = Finding> {
        let records = |it: &PartitionLag| it.backlog.map_or(0, |backlog| backlog.records);
        let is_wanted =
            move |it: &PartitionLag| if self.members.is_empty() { records(it) > 0 } else { it.subscribed };
        self.lag.partitions.chunk_by(|a, b| a.topic == b.topic).filter_map(move |topic| {
            let unowned: Vec<_> = topic.iter().filter(|it| it.owner.is_none() && is_wanted(it)).collect();
            Some(Finding::Unowned {
                topic: unowned.first()?.topic.clone(),
                partitions: unowned.iter().map(|it| it.partition).collect(),
                records: unowned.into_iter().map(records).sum(),
            })
        })
    }

    fn crowding(&self) -> Option<Finding> {
        let partitions = self.lag.partitions.iter().filter(|it| it.subscribed).count();
        let owners: HashSet<_> = self.lag.partitions.iter().filter_map(|it| it.owner.as_ref()).collect();
        let idle = self.members.iter().filter(|who| !owners.contains(&who.id)).cloned();
        let members = self.members.len();
        (members > partitions).then(|| Finding::Crowded { members, partitions, idle: idle.collect() })
    }
}

#[cfg(test)]
mod tests;
