//! A coordinator keeps looking at its groups, at a fixed effort: the more there are, the more seldom at each.

use std::collections::{HashMap, HashSet};
use std::mem::discriminant;
use std::sync::Arc;
use std::time::Duration;

use loglane_coordination::shard_of;
use loglane_groups::{Listing, View};
use loglane_state::OFFSETS_TOPIC;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use super::diagnosis::Case;
use super::trend::{Sample, Trend};
use super::{Finding, Lag, Patience, Reread, elapsed};
use crate::{Broker, now_ms};

/// The groups are listed this often, and none is looked at twice meanwhile.
const ROUND: Duration = Duration::from_secs(5);
/// A round is longer where listing takes long.
const ROUND_PER_GROUP: Duration = Duration::from_millis(2);
/// The pause after a look at a group, which keeps the survey near a hundredth of a core.
const PAUSE_PER_GROUP: Duration = Duration::from_millis(100);
const PAUSE_PER_PARTITION: Duration = Duration::from_millis(1);
/// By how much it is shorter for a group of which nothing is known yet.
const FIRST_LOOK_HASTE: u32 = 10;
const OUTLINE_SPAN_MS: i64 = 900_000;
const OUTLINE_SAMPLES: usize = 16;

/// A group at the last look.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    pub measured_ago: Duration,
    pub members: usize,
    pub partitions: usize,
    /// How many of them lack a committed offset or a leader, and so have no lag.
    pub unmeasured: usize,
    pub records: u64,
    pub age: Duration,
    pub overtaken_in: Option<Duration>,
    /// One of each kind that it has.
    pub findings: Vec<Finding>,
    /// An outline of the last 15 minutes, oldest first.
    pub trend: Vec<Sample>,
}

/// The part of a [`Summary`] that is cheap enough to give for all groups at once.
#[derive(Clone, Debug)]
pub struct GroupLag {
    pub group: Arc<str>,
    pub members: usize,
    pub records: u64,
    pub age: Duration,
    pub overtaken_in: Option<Duration>,
}

#[derive(Default)]
pub(super) struct Memory(Mutex<HashMap<Arc<str>, Entry>>);

#[derive(Default)]
struct Entry {
    measured_ms: i64,
    /// Its findings include the longest stall however short, since each listing says how long is too long.
    summary: Summary,
    settled_for: Duration,
    trend: Trend,
}

impl Memory {
    pub fn note(&self, group: &str, view: &View, lag: &Lag, case: &Case<'_>, now_ms: i64) {
        let summary = Summary {
            members: view.members.len(),
            partitions: lag.partitions.len(),
            unmeasured: lag.partitions.iter().filter(|it| it.backlog.is_none()).count(),
            records: lag.records(),
            age: lag.age(),
            overtaken_in: lag.overtaken_in(),
            findings: one_of_each(case.findings(Patience { stall: Duration::ZERO, ..Patience::default() })),
            ..Summary::default()
        };
        let mut entries = self.0.lock();
        let entry = entries.entry(group.into()).or_default();
        // A slow look has been overtaken by a later one.
        if now_ms < entry.measured_ms && entry.measured_ms <= crate::now_ms() {
            return;
        }
        // A partition without a leader would show as a dip.
        if lag.partitions.iter().all(|it| it.end.is_ok()) {
            entry.trend.add(Sample { time_ms: now_ms, records: summary.records, age: summary.age });
        }
        (entry.measured_ms, entry.summary, entry.settled_for) = (now_ms, summary, case.settled_for());
    }

    /// Forgets the groups that are not listed. Gives the others with the time of their last look, oldest first.
    fn plan(&self, listed: Vec<Listing>) -> Vec<(Option<i64>, Arc<str>)> {
        let listed: HashSet<_> = listed.into_iter().map(|it| it.group).collect();
        let mut entries = self.0.lock();
        entries.retain(|group, _| listed.contains(group));
        let mut plan: Vec<_> =
            listed.into_iter().map(|group| (entries.get(&group).map(|it| it.measured_ms), group)).collect();
        plan.sort_unstable();
        plan
    }
}

/// The first finding of each kind, except that of stalls it is the longest.
fn one_of_each(findings: Vec<Finding>) -> Vec<Finding> {
    let mut kept: Vec<Finding> = Vec::new();
    for finding in findings {
        match kept.iter_mut().find(|it| discriminant(*it) == discriminant(&finding)) {
            Some(rival) if stall(&finding) > stall(rival) => *rival = finding,
            Some(_) => {}
            None => kept.push(finding),
        }
    }
    kept
}

fn stall(finding: &Finding) -> Option<Duration> {
    match finding {
        Finding::Stalled { still_for, .. } | Finding::Blocked { still_for, .. } => Some(*still_for),
        _ => None,
    }
}

impl Broker {
    /// What this node last saw of a group that it coordinates, with `patience` as [`Patience::stall`].
    pub fn group_summary(&self, group: &str, patience: Duration) -> Option<Summary> {
        let (entries, now_ms) = (self.insight.survey.0.lock(), now_ms());
        let entry = entries.get(group)?;
        let mut summary = Summary {
            measured_ago: elapsed(entry.measured_ms, now_ms),
            trend: entry.trend.outline(now_ms - OUTLINE_SPAN_MS, OUTLINE_SAMPLES),
            ..entry.summary.clone()
        };
        summary.findings.retain(|it| stall(it).is_none_or(|still| still.min(entry.settled_for) >= patience));
        Some(summary)
    }

    /// What this node last saw of each group that it still coordinates.
    pub fn group_lags(&self) -> Vec<GroupLag> {
        let Some(topic) = self.topic(OFFSETS_TOPIC) else { return Vec::new() };
        let is_mine = |&lane| self.live_leadership(lane).is_some_and(|led| led.leader == self.node_id());
        let is_led: Vec<_> = topic.lanes.iter().map(is_mine).collect();
        let lag = |(group, entry): (&Arc<str>, &Entry)| {
            let Summary { members, records, age, overtaken_in, .. } = entry.summary;
            is_led[shard_of(group, is_led.len() as u32) as usize].then(|| GroupLag {
                group: group.clone(),
                members,
                records,
                age,
                overtaken_in,
            })
        };
        self.insight.survey.0.lock().iter().filter_map(lag).collect()
    }

    /// The lag of a group that this node coordinates, over the last hour and oldest first.
    pub fn group_trend(&self, group: &str) -> Vec<Sample> {
        self.insight.survey.0.lock().get(group).map(|entry| entry.trend.all()).unwrap_or_default()
    }

    pub(super) async fn survey_groups(self: Arc<Self>) {
        loop {
            let plan = self.list_groups().await.map(|it| self.insight.survey.plan(it)).unwrap_or_default();
            let end = Instant::now() + ROUND.max(ROUND_PER_GROUP * plan.len() as u32);
            for (measured_ms, group) in plan.into_iter().take_while(|_| Instant::now() < end) {
                let diagnosis = self.examine(&group, Patience::default(), Reread::Moved).await;
                let partitions = diagnosis.map_or(0, |it| it.lag.partitions.len());
                let pause = PAUSE_PER_GROUP + PAUSE_PER_PARTITION * partitions as u32;
                sleep(if measured_ms.is_some() { pause } else { pause / FIRST_LOOK_HASTE }).await;
            }
            sleep_until(end).await;
        }
    }
}
