//! Service returns within a bound once a majority can talk.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use crate::{Action, Anomaly, History, Key, Kind, Op};

/// A longer pause between two attempts means that clients had stopped asking, not that service was down.
const STILL_TRYING: Duration = Duration::from_secs(2);

/// A time in which clients kept asking for a service, no fault excused it, and nobody got it.
#[derive(Clone, Debug)]
pub struct Outage {
    /// Such as `sends to orders-3`.
    pub service: String,
    pub during: Range<Duration>,
    /// An op that went unserved.
    pub op: usize,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Service<'a> {
    Sends(Key),
    Commits(&'a str),
    Transactions,
}

impl Outage {
    pub fn length(&self) -> Duration {
        self.during.end - self.during.start
    }
}

pub(crate) fn check(history: &History, bound: Duration, found: &mut Vec<Anomaly>) {
    for outage in outages(history, bound) {
        let summary = format!(
            "no {} succeeded for {:.1?} from {:.3?} on, although a majority could talk",
            outage.service,
            outage.length(),
            outage.during.start
        );
        found.push(Anomaly::new(Kind::Unavailable, summary, [outage.op]));
    }
}

/// The outages that are longer than `least`: of each partition's sends, of each group's commits, and of transactions.
pub fn outages(history: &History, least: Duration) -> Vec<Outage> {
    let deleted = history.maybe_deleted();
    let mut attempts = BTreeMap::<Service, Vec<(usize, &Op)>>::new();
    for (index, op) in history.by_start() {
        let service = match &op.action {
            // A transaction that has failed has its further sends refused.
            Action::Send { key, transaction: None, .. } if !deleted[*key] => Service::Sends(*key),
            // A member's commit is rightly refused for as long as it is fenced.
            Action::Commit { group, key, epoch: None, .. } if !deleted[*key] => Service::Commits(group),
            Action::InitTransactions { .. }
            | Action::CommitTransaction { .. }
            | Action::AbortTransaction { .. } => Service::Transactions,
            _ => continue,
        };
        attempts.entry(service).or_default().push((index, op));
    }

    let excuses = history.faults.iter().filter(|fault| fault.excuses_outage);
    let excuses = merged(excuses.map(|fault| fault.during.clone()).collect());
    let mut outages = Vec::new();
    for (service, attempts) in attempts {
        for (wait, op) in waits(&attempts) {
            for during in outside(wait, &excuses).into_iter().filter(|part| part.end - part.start > least) {
                let service = match service {
                    Service::Sends(key) => format!("sends to {}", history.partitions[key]),
                    Service::Commits(group) => format!("commits of group {group}"),
                    Service::Transactions => "starts or ends of transactions".to_owned(),
                };
                outages.push(Outage { service, during, op });
            }
        }
    }
    outages
}

/// The times in which somebody was trying and nobody succeeded, each with an op from its beginning.
fn waits(attempts: &[(usize, &Op)]) -> Vec<(Range<Duration>, usize)> {
    let mut successes: Vec<_> = attempts.iter().filter(|(_, op)| op.is_ok()).map(|(_, op)| op.end).collect();
    successes.sort_unstable();
    let mut waits: Vec<(Range<Duration>, usize)> = Vec::new();
    let mut awaited = None;
    for &(index, op) in attempts {
        let next = successes.partition_point(|&success| success < op.start);
        let end = successes.get(next).map_or(op.end, |&success| success.min(op.end));
        match waits.last_mut() {
            Some((wait, _)) if awaited == Some(next) && op.start <= wait.end + STILL_TRYING => {
                wait.end = wait.end.max(end);
            }
            _ => waits.push((op.start..end, index)),
        }
        awaited = Some(next);
    }
    waits
}

fn merged(mut ranges: Vec<Range<Duration>>) -> Vec<Range<Duration>> {
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|later, earlier| {
        let overlap = later.start <= earlier.end;
        if overlap {
            earlier.end = earlier.end.max(later.end);
        }
        overlap
    });
    ranges
}

/// The parts of `range` that none of the sorted, disjoint `holes` covers.
fn outside(mut range: Range<Duration>, holes: &[Range<Duration>]) -> Vec<Range<Duration>> {
    let mut parts = Vec::new();
    let first = holes.partition_point(|hole| hole.end <= range.start);
    for hole in holes[first..].iter().take_while(|hole| hole.start < range.end) {
        parts.push(range.start..hole.start);
        range.start = hole.end;
    }
    parts.push(range);
    parts.retain(|part| !part.is_empty());
    parts
}
